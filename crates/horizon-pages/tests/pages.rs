//! Any rows of a random column equal those that were written, however it is stored.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, TimeUnit};
use bytes::Bytes;
use horizon_pages::{ColumnReader, Rows};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use rand::prelude::*;

fn pick<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

/// The bytes and footer entry of a file's only column.
fn write(values: &ArrayRef, properties: WriterPropertiesBuilder) -> (Bytes, ColumnChunkMetaData) {
    let nullable = values.null_count() > 0 || values.len().is_multiple_of(2);
    let batch = RecordBatch::try_from_iter_with_nullable([("v", Arc::clone(values), nullable)]);
    let (batch, mut file) = (batch.unwrap(), Vec::new());
    let mut writer =
        ArrowWriter::try_new(&mut file, batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    let file = Bytes::from(file);
    let footer = ParquetMetaDataReader::new()
        .parse_and_finish(&file)
        .unwrap();
    let column = footer.row_group(0).column(0).clone();
    let (start, len) = column.byte_range();
    let chunk = file.slice(start as usize..(start + len) as usize);
    (chunk, column)
}

/// Values and NULLs both come in runs, to mix repeated and bit-packed codes.
fn random_values(rng: &mut StdRng) -> ArrayRef {
    let rows = pick(rng, &[1, 9, 500, 4_000]) + rng.random_range(0..2);
    let distinct = 1 << rng.random_range(0..13);
    let (repeats, nulls) = (
        pick(rng, &[0.0, 0.9]),
        pick(rng, &[0.0, 0.0, 0.01, 0.5, 1.0]),
    );
    let mut value = None;
    let values = (0..rows).map(|row| {
        if row == 0 || !rng.random_bool(repeats) {
            value = (!rng.random_bool(nulls)).then(|| rng.random_range(0..distinct) * 257);
        }
        value
    });
    let values = Int64Array::from_iter(values);
    let types = [
        DataType::Int32,
        DataType::UInt32,
        DataType::Float32,
        DataType::Date32,
        DataType::Int64,
        DataType::Float64,
        DataType::Timestamp(TimeUnit::Nanosecond, Some("+01:00".into())),
        DataType::Utf8,
        DataType::Utf8View,
        DataType::LargeUtf8,
    ];
    cast(&values, &pick(rng, &types)).unwrap()
}

fn random_storage(rng: &mut StdRng, strings: bool) -> WriterPropertiesBuilder {
    let page_rows = pick(rng, &[7, 100, 1_000, 20_000]);
    let version = pick(
        rng,
        &[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0],
    );
    let compression = pick(rng, &[Compression::UNCOMPRESSED, Compression::SNAPPY]);
    let properties = WriterProperties::builder()
        .set_writer_version(version)
        .set_compression(compression)
        .set_encoding(Encoding::PLAIN)
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows);
    match strings {
        true => properties,
        // A small dictionary fills, and plain pages follow the coded ones.
        false => (properties.set_dictionary_enabled(rng.random_bool(0.8)))
            .set_dictionary_page_size_limit(pick(rng, &[200, 1 << 20])),
    }
}

/// Reads runs and picks, with gaps between, from the first row to the last.
fn check_reads(rng: &mut StdRng, mut reader: ColumnReader, values: &ArrayRef) {
    let mut start = 0;
    while start < values.len() {
        let end = rng.random_range(start..=values.len());
        let share = pick(rng, &[0.0, 0.01, 0.5, 1.0, 1.0]);
        let rows = (start as u32..end as u32).filter(|_| rng.random_bool(share));
        let rows: Vec<u32> = rows.collect();
        let found = match rows.len() == end - start && rng.random_bool(0.8) {
            true => reader.read(Rows::Run(start..end)),
            false => reader.read(Rows::Picked(&rows)),
        };
        let found = found.unwrap();
        found.to_data().validate_full().unwrap();
        let expected = take(values, &UInt32Array::from(rows), None).unwrap();
        assert_eq!(&cast(&found, values.data_type()).unwrap(), &expected);
        start = end;
    }
}

fn type_to_read(rng: &mut StdRng, values: &ArrayRef) -> DataType {
    let plain = values.data_type().clone();
    match plain.is_string() && rng.random() {
        true => DataType::Dictionary(Box::new(DataType::Int32), Box::new(plain)),
        false => plain,
    }
}

#[test]
fn any_rows_equal_those_written() {
    for seed in 0..1_500 {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        let values = random_values(rng);
        let (chunk, column) = write(&values, random_storage(rng, values.data_type().is_string()));
        let data_type = type_to_read(rng, &values);
        assert!(ColumnReader::suits(&column, &data_type));
        let reader = ColumnReader::new(chunk, &column, &data_type).unwrap();
        check_reads(rng, reader.unwrap(), &values);
    }
}

#[test]
fn codes_of_every_width_are_unpacked() {
    let rng = &mut StdRng::seed_from_u64(0);
    for width in 0..=18 {
        let values = (0..(1 << width) + 99).map(|row| row % (1 << width));
        let values: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
        let properties = WriterProperties::builder().set_dictionary_page_size_limit(1 << 24);
        let (chunk, column) = write(&values, properties);
        let reader = ColumnReader::new(chunk, &column, &DataType::Int64).unwrap();
        check_reads(rng, reader.unwrap(), &values);
    }
}

#[test]
fn picked_strings_do_not_keep_their_dictionary_alive() {
    let strings = (0..5_000).map(|row| format!("{row:0100}"));
    let values: ArrayRef = Arc::new(StringViewArray::from_iter_values(strings));
    let (chunk, column) = write(&values, WriterProperties::builder());
    let reader = ColumnReader::new(chunk, &column, &DataType::Utf8View).unwrap();
    let picked = reader.unwrap().read(Rows::Picked(&[7, 4_000])).unwrap();
    assert!(picked.get_buffer_memory_size() < 1_000);
}

#[test]
fn other_encodings_and_types_are_declined_whatever_the_footer_says() {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..100));
    let as_type = |data_type| cast(&numbers, &data_type).unwrap();
    let plain = || WriterProperties::builder().set_dictionary_enabled(false);
    let overflowing = WriterProperties::builder()
        .set_dictionary_page_size_limit(16)
        .set_write_batch_size(10);
    for (values, properties) in [
        (
            as_type(DataType::Int64),
            plain().set_encoding(Encoding::DELTA_BINARY_PACKED),
        ),
        (
            as_type(DataType::Float64),
            plain().set_encoding(Encoding::BYTE_STREAM_SPLIT),
        ),
        (as_type(DataType::Utf8), plain()),
        (as_type(DataType::Utf8), overflowing),
    ] {
        let (chunk, column) = write(&values, properties);
        assert!(!ColumnReader::suits(&column, values.data_type()));
        let reader = ColumnReader::new(chunk, &column, values.data_type());
        assert!(reader.unwrap().is_none());
    }
    for data_type in [
        DataType::Int16,
        DataType::Boolean,
        DataType::Decimal128(9, 2),
    ] {
        let (_, column) = write(&as_type(data_type.clone()), plain());
        assert!(!ColumnReader::suits(&column, &data_type));
    }
}

#[test]
fn a_damaged_chunk_gives_an_error_or_a_valid_array() {
    let mut errors = 0;
    for seed in 0..3_000 {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        let values = random_values(rng);
        let values = values.slice(0, values.len().min(300));
        let (chunk, column) = write(&values, random_storage(rng, values.data_type().is_string()));
        let mut damaged = chunk.to_vec();
        *damaged.choose_mut(rng).unwrap() = rng.random();
        let picked: Vec<u32> = (0..values.len() as u32).step_by(3).collect();
        let rows = pick(rng, &[Rows::Run(0..values.len()), Rows::Picked(&picked)]);
        let read = ColumnReader::new(damaged.into(), &column, &type_to_read(rng, &values))
            .and_then(|reader| reader.map(|mut reader| reader.read(rows)).transpose());
        match read {
            Ok(Some(found)) => found.to_data().validate_full().unwrap(),
            Ok(None) => {}
            Err(_) => errors += 1,
        }
    }
    assert!(errors > 100, "{errors}");
}
