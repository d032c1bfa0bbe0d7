//! Reads a Parquet file into memory on all cores.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use arrow::array::{ArrayRef, AsArray, DictionaryArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};

/// One batch for each row group. The batches of a string column share one dictionary.
pub fn load(path: &Path) -> Result<Vec<RecordBatch>> {
    let metadata = with_dictionaries(&File::open(path)?)?;
    let groups: Vec<usize> = (0..metadata.metadata().num_row_groups()).collect();
    let share = groups
        .len()
        .div_ceil(thread::available_parallelism()?.get());
    let shares = thread::scope(|scope| {
        let readers: Vec<_> = groups
            .chunks(share.max(1))
            .map(|groups| scope.spawn(|| read(path, &metadata, groups)))
            .collect();
        let results = readers.into_iter().map(|reader| reader.join());
        results
            .map(|result| result.expect("the reader does not panic"))
            .collect::<Result<Vec<_>>>()
    })?;

    let mut batches: Vec<Vec<ArrayRef>> = shares.into_iter().flatten().collect();
    let schema = metadata.schema();
    for (index, field) in schema.fields().iter().enumerate() {
        if field.data_type() == &dictionary_type() {
            share_dictionary(batches.iter_mut().map(|batch| &mut batch[index]).collect());
        }
    }
    let batches = batches.into_iter();
    batches
        .map(|columns| Ok(RecordBatch::try_new(Arc::clone(schema), columns)?))
        .collect()
}

fn dictionary_type() -> DataType {
    DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))
}

fn with_dictionaries(file: &File) -> Result<ArrowReaderMetadata> {
    let plain = ArrowReaderMetadata::load(file, ArrowReaderOptions::new())?;
    let fields = plain.schema().fields().iter().map(|field| {
        let field = field.as_ref().clone();
        match field.data_type() {
            DataType::Utf8 | DataType::LargeUtf8 => field.with_data_type(dictionary_type()),
            _ => field,
        }
    });
    let schema = Schema::new(fields.collect::<Vec<Field>>());
    let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
    let metadata = Arc::clone(plain.metadata());
    Ok(ArrowReaderMetadata::try_new(metadata, options)?)
}

fn read(
    path: &Path,
    metadata: &ArrowReaderMetadata,
    groups: &[usize],
) -> Result<Vec<Vec<ArrayRef>>> {
    let mut batches = Vec::new();
    for &group in groups {
        let rows = metadata.metadata().row_group(group).num_rows() as usize;
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(path)?, metadata.clone())
                .with_row_groups(vec![group])
                .with_batch_size(rows)
                .build()?;
        for batch in reader {
            batches.push(batch?.columns().to_vec());
        }
    }
    Ok(batches)
}

fn share_dictionary(chunks: Vec<&mut ArrayRef>) {
    let mut codes: HashMap<String, i32> = HashMap::new();
    let mut names = Vec::new();
    let mut code_of = |name: &str| match codes.get(name) {
        Some(&code) => code,
        None => {
            let code = names.len() as i32;
            names.push(name.to_owned());
            codes.insert(name.to_owned(), code);
            code
        }
    };
    let recoded: Vec<Int32Array> = chunks
        .iter()
        .map(|chunk| {
            let chunk = chunk.as_dictionary::<Int32Type>();
            let values = chunk.values().as_string::<i32>().iter();
            let shared: Vec<i32> = values.flatten().map(&mut code_of).collect();
            // The key under a NULL is arbitrary.
            let recode = |key: i32| shared.get(key as usize).copied().unwrap_or_default();
            chunk.keys().unary(recode)
        })
        .collect();
    let names: ArrayRef = Arc::new(StringArray::from(names));
    for (chunk, keys) in chunks.into_iter().zip(recoded) {
        *chunk = Arc::new(DictionaryArray::new(keys, Arc::clone(&names)));
    }
}
