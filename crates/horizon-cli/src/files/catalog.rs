//! Sends `FROM 'path'` and `CREATE EXTERNAL TABLE` to the opener.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{
    DynamicFileCatalog, Session, TableProvider, TableProviderFactory, UrlTableFactory,
};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::SessionContext;
use parking_lot::RwLock;

use super::{CsvOptions, open};

/// A context in which a quoted path is a table, read with `options`.
pub fn context_with_paths(mut state: SessionState, options: CsvOptions) -> SessionContext {
    (state.table_factories_mut()).insert("CSV".into(), Arc::new(ExternalCsv));
    let tables = Arc::clone(state.catalog_list());
    let context = SessionContext::new_with_state(state);
    let state = context.state_weak_ref();
    let paths = Arc::new(Paths { state, options });
    context.register_catalog_list(Arc::new(DynamicFileCatalog::new(tables, paths)));
    context
}

#[derive(Debug)]
struct Paths {
    state: Weak<RwLock<SessionState>>,
    options: CsvOptions,
}

#[async_trait]
impl UrlTableFactory for Paths {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        // A plain name is never a path, so a folder cannot stand in for a mistyped table.
        if !name.contains(['.', '/', '\\', '*']) {
            return Ok(None);
        }
        match self.state.upgrade().map(|state| state.read().clone()) {
            Some(state) => open(&state, name, &self.options).await.map(Some),
            None => exec_err!("cannot open '{name}': the session has ended"),
        }
    }
}

/// Opens an external CSV table like any other CSV path, unless the statement asks for something
/// that only DataFusion's own tables have.
#[derive(Debug)]
struct ExternalCsv;

#[async_trait]
impl TableProviderFactory for ExternalCsv {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let given = (command.options.iter())
            .map(|(name, value)| (name.trim_start_matches("format."), value));
        let plain = command.schema.fields().is_empty()
            && command.order_exprs.is_empty()
            && command.table_partition_cols.is_empty()
            && !command.unbounded
            && (given.clone()).all(|(name, _)| CsvOptions::NAMES.contains(&name));
        let ([path], true) = (command.locations.as_slice(), plain) else {
            return DefaultTableFactory::new().create(state, command).await;
        };
        let mut options = CsvOptions::default();
        for (name, value) in given {
            options.set(name, value)?;
        }
        open(state, path, &options).await
    }
}
