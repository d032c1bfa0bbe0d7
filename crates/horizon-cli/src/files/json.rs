//! Types the columns of JSON Lines.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonFormat;

use super::csv::iso_timestamp_type;
use super::listing::{Listing, sample};

/// Types come from every record, since Arrow would cut a late `1.5` in an integer column to `1`.
pub fn format(compression: FileCompressionType) -> JsonFormat {
    JsonFormat::default()
        .with_file_compression_type(compression)
        .with_schema_infer_max_rec(usize::MAX)
}

/// `schema`, with the text columns that begin with ISO 8601 times as timestamps.
pub async fn with_times(schema: &SchemaRef, listing: &Listing) -> Result<SchemaRef> {
    let text = sample(&listing.store, &listing.files[0], listing.compression).await?;
    let mut reader = arrow::json::ReaderBuilder::new(Arc::clone(schema)).build(&text[..])?;
    let Some(Ok(batch)) = reader.next() else {
        return Ok(Arc::clone(schema));
    };
    let fields = (schema.fields().iter().zip(batch.columns())).map(|(field, column)| {
        let time = (field.data_type() == &DataType::Utf8)
            .then(|| iso_timestamp_type(column.as_string::<i32>().iter().flatten()));
        let data_type = time.flatten().unwrap_or(field.data_type().clone());
        field.as_ref().clone().with_data_type(data_type)
    });
    Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}
