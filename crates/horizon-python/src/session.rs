//! Opens sources, names them and plans SQL.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, TableProvider,
};
use datafusion::common::{Result, ScalarValue, TableReference};
use datafusion::datasource::{MemTable, ViewTable, provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::prelude::SessionContext;
use datafusion_horizon::{HorizonExt, TimeOrderedTable};
use horizon_cli::{ClusterOptions, CsvOptions, SessionOptions, parse_size};
use pyo3::prelude::*;

use crate::exchange::Batches;
use crate::frame::Frame;
use crate::matching::{Rule, match_rows};
use crate::watch::{Engine, Watch, raise};

#[pyclass(frozen)]
pub struct Session(pub Arc<Engine>);

impl Session {
    fn scan(&self, table: Result<Arc<dyn TableProvider>>) -> PyResult<Frame> {
        let plan = table.and_then(|table| {
            LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(table), None)?.build()
        });
        Ok(Frame {
            engine: Arc::clone(&self.0),
            plan: plan.map_err(|error| raise(error, ""))?,
            sql: "".into(),
        })
    }

    /// A context with this one's settings and resources, in which only `tables` exist.
    fn private_context(&self, tables: HashMap<String, Py<Frame>>) -> Result<SessionContext> {
        let mut state = self.0.session.context().state();
        let defaults = state.config_options().catalog.clone();
        let catalog = MemoryCatalogProvider::new();
        catalog.register_schema(
            &defaults.default_schema,
            Arc::new(MemorySchemaProvider::new()),
        )?;
        let catalogs = MemoryCatalogProviderList::new();
        catalogs.register_catalog(defaults.default_catalog, Arc::new(catalog));
        state.register_catalog_list(Arc::new(catalogs));

        let context = SessionContext::new_with_state(state);
        for (name, frame) in tables {
            context.register_table(name, provider(frame.get())?)?;
        }
        Ok(context)
    }
}

/// The table that `frame` scans whole, or else a view of it.
fn provider(frame: &Frame) -> Result<Arc<dyn TableProvider>> {
    match &frame.plan {
        LogicalPlan::TableScan(scan) if frame.sql.is_empty() => source_as_provider(&scan.source),
        plan => Ok(Arc::new(ViewTable::new(plan.clone(), None))),
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        threads: Option<NonZeroUsize>,
        memory_limit: Option<&str>,
        progress: Option<Py<PyAny>>,
        workers: Vec<String>,
        tls_ca: Option<PathBuf>,
    ) -> PyResult<Self> {
        let session = memory_limit
            .map(parse_size)
            .transpose()
            .and_then(|memory_limit| {
                horizon_cli::Session::new(SessionOptions {
                    threads,
                    memory_limit,
                    cluster: ClusterOptions { workers, tls_ca },
                    ..SessionOptions::default()
                })
            });
        let session = session.map_err(|error| raise(error, ""))?;
        Ok(Self(Arc::new(Engine { session, progress })))
    }

    fn open(&self, py: Python<'_>, path: String, csv: Vec<(String, String)>) -> PyResult<Frame> {
        let state = self.0.session.context().state();
        let opening = async move {
            let mut options = CsvOptions::default();
            (csv.iter()).try_for_each(|(name, value)| options.set(name, value))?;
            horizon_cli::open(&state, &path, &options).await
        };
        let table = py.detach(|| Watch::new(&self.0, &"".into()).run(opening))?;
        self.scan(Ok(table))
    }

    #[pyo3(signature = (source, sorted_by = None))]
    fn load(&self, source: &Bound<'_, PyAny>, sorted_by: Option<&str>) -> PyResult<Frame> {
        let Batches { schema, batches } = Batches::import(source)?;
        self.scan(source.py().detach(|| {
            Ok(match sorted_by {
                Some(time) => Arc::new(TimeOrderedTable::try_new(schema, batches, time)?) as _,
                None => Arc::new(MemTable::try_new(schema, vec![batches])?) as _,
            })
        }))
    }

    /// Names a table, in place of any that had the name. With no `frame`, only drops the name.
    fn register(&self, name: &str, frame: Option<&Frame>) -> PyResult<()> {
        let (context, name) = (self.0.session.context(), TableReference::parse_str(name));
        let registered = frame.map(provider).transpose().and_then(|table| {
            context.deregister_table(name.clone())?;
            table
                .map(|table| context.register_table(name, table))
                .transpose()
        });
        registered.map(drop).map_err(|error| raise(error, ""))
    }

    fn match_rows(
        &self,
        left: &Bound<'_, PyAny>,
        right: &Bound<'_, PyAny>,
        rule: Rule,
    ) -> PyResult<Batches> {
        match_rows(&self.0, left, right, &rule)
    }

    /// Plans `sql`. `parameters` is one row, whose columns are named for the placeholders.
    #[pyo3(signature = (sql, parameters = None, tables = None))]
    fn sql(
        &self,
        py: Python<'_>,
        sql: &str,
        parameters: Option<&Bound<'_, PyAny>>,
        tables: Option<HashMap<String, Py<Frame>>>,
    ) -> PyResult<Frame> {
        let parameters = parameters.map(Batches::import).transpose()?;
        // The package's own SQL is not the user's to read, so errors do not point into it.
        let shown: Arc<str> = if tables.is_some() { "" } else { sql }.into();
        let context = match tables {
            Some(tables) => self
                .private_context(tables)
                .map_err(|error| raise(error, ""))?,
            None => self.0.session.context().clone(),
        };
        let sql = sql.to_owned();
        let planning = async move {
            let mut plan = context.horizon_plan(&sql).await?;
            if let Some(row) = parameters {
                plan = plan.with_param_values(values(&row)?)?;
            }
            Ok(context
                .execute_logical_plan(plan)
                .await?
                .into_unoptimized_plan())
        };
        Ok(Frame {
            plan: py.detach(|| Watch::new(&self.0, &shown).run(planning))?,
            engine: Arc::clone(&self.0),
            sql: shown,
        })
    }
}

fn values(row: &Batches) -> Result<HashMap<String, ScalarValue>> {
    let columns = row.batches.iter().flat_map(|batch| batch.columns());
    (row.schema.fields().iter().zip(columns))
        .map(|(field, column)| {
            Ok((
                field.name().clone(),
                ScalarValue::try_from_array(column, 0)?,
            ))
        })
        .collect()
}
