//! Runs the `.slt` suites in `suites/` through `horizon_sql`.
//!
//! A suite gets a fresh context, and `__SCRATCH__` in its SQL stands for an empty folder. NULL
//! prints as `NULL`, and an empty string as `(empty)`. `SLT_FILTER=text` runs only the suites whose
//! file name holds that text.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use datafusion_horizon::HorizonExt;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

/// The paths of the suites, in name order.
pub fn suites() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("suites");
    let filter = std::env::var("SLT_FILTER").unwrap_or_default();
    let entries = folder.read_dir().expect("the suites ship with this crate");
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".slt") && name.contains(&filter)
    });
    paths.sort();
    paths
}

/// Runs each suite on a context from `new_context`, and gives a report of every failed record.
pub async fn run_suites(
    suites: &[PathBuf],
    new_context: impl AsyncFn() -> SessionContext,
) -> Result<(), String> {
    let mut failures = vec![];
    for suite in suites {
        let records = sqllogictest::parse_file(suite).map_err(|error| error.to_string())?;
        let scratch = tempfile::tempdir().map_err(|error| error.to_string())?;
        let session = Session {
            context: new_context().await,
            scratch: scratch.path().display().to_string(),
        };
        let mut runner = Runner::new(|| async { Ok::<_, DataFusionError>(session.clone()) });
        for record in records {
            if let Err(failure) = runner.run_async(record).await {
                failures.push(failure.display(false).to_string());
            }
        }
    }
    if failures.is_empty() {
        Ok(())
    } else {
        Err(failures.join("\n"))
    }
}

#[derive(Clone)]
struct Session {
    context: SessionContext,
    scratch: String,
}

#[async_trait]
impl AsyncDB for Session {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let frame = self
            .context
            .horizon_sql(&sql.replace("__SCRATCH__", &self.scratch))
            .await?;
        let types = vec![DefaultColumnType::Any; frame.schema().fields().len()];
        let options = FormatOptions::new().with_null("NULL");
        let mut rows = vec![];
        for batch in frame.collect().await? {
            let columns = batch
                .columns()
                .iter()
                .map(|column| ArrayFormatter::try_new(column, &options));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            for row in 0..batch.num_rows() {
                let cells = columns.iter().map(|column| column.value(row).to_string());
                rows.push(
                    cells
                        .map(|cell| {
                            if cell.is_empty() {
                                "(empty)".to_owned()
                            } else {
                                cell
                            }
                        })
                        .collect(),
                );
            }
        }
        Ok(if types.is_empty() && rows.is_empty() {
            DBOutput::StatementComplete(0)
        } else {
            DBOutput::Rows { types, rows }
        })
    }

    async fn shutdown(&mut self) {}
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct RustGuide;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
