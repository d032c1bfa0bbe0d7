//! Opens a file, a folder or a glob as a table.

mod catalog;
mod csv;
mod json;
mod listing;
mod stores;

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};

pub(crate) use self::catalog::context_with_paths;
pub use self::csv::CsvOptions;
use self::listing::{Kind, Listing};
pub(crate) use self::stores::Stores;

/// Opens `path`, which is a local or `s3://` file, folder or glob. The files' extension gives
/// their format and compression, and `name=value` folders become columns.
pub async fn open(
    state: &dyn Session,
    path: &str,
    options: &CsvOptions,
) -> Result<Arc<dyn TableProvider>> {
    let listing = Listing::of(state, path).await?;
    let Listing { store, files, .. } = &listing;
    let format: Arc<dyn FileFormat> = match listing.kind {
        Kind::Parquet => {
            Arc::new(ParquetFormat::new().with_options(state.default_table_options().parquet))
        }
        Kind::Arrow => Arc::new(ArrowFormat),
        Kind::Json => Arc::new(json::format(listing.compression)),
        Kind::Csv => Arc::new(csv::SniffedCsv::of(&listing, options).await?),
    };
    let mut schema = (format.infer_schema(state, store, files).await).map_err(|error| {
        let cause = error.find_root().message();
        plan_datafusion_err!("cannot read '{path}' as {}: {cause}", format.get_ext())
    })?;
    if listing.kind == Kind::Json {
        schema = json::with_times(&schema, &listing).await?;
    }

    let mut config = ListingTableConfig::new_with_multi_paths(listing.urls)
        .with_listing_options(ListingOptions::new(format).with_file_extension(listing.suffix));
    if config.table_paths[0].is_collection() {
        config = config.infer_partitions_from_path(state).await?;
    }
    // A writer may keep a folder's column in the files too.
    let in_folders = |name: &String| {
        let mut columns = config.options.iter().flat_map(|o| &o.table_partition_cols);
        columns.any(|(column, _)| column == name)
    };
    let fields = schema.fields().iter().filter(|f| !in_folders(f.name()));
    let schema = Schema::new(fields.cloned().collect::<Vec<_>>());

    let statistics = state.runtime_env().cache_manager.get_file_statistic_cache();
    let table = ListingTable::try_new(config.with_schema(Arc::new(schema)))?;
    Ok(Arc::new(table.with_cache(statistics)))
}
