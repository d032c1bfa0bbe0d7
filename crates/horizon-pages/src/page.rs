//! Walks a column's pages, and turns rows into positions among a page's values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::runs::Runs;
use crate::{Rows, damaged, ends_early, snappy};

/// The values of a page. NULLs take no place among them.
pub(crate) enum Values {
    Plain(Bytes),
    Coded(Runs),
}

struct DataPage {
    rows: Range<usize>,
    valid: Option<BooleanBuffer>,
    values: Values,
}

pub(crate) struct Pages {
    reader: SerializedPageReader<Bytes>,
    /// Whether the reader leaves pages compressed, for [`snappy`].
    snappy: bool,
    nullable: bool,
    current: DataPage,
}

impl Pages {
    /// `None` unless every page is laid out as this crate expects. A footer may not say, or be wrong.
    pub fn new(chunk: Bytes, column: &ColumnChunkMetaData, plain_too: bool) -> Option<Self> {
        let reader = |compression| {
            let column = (column.clone().into_builder())
                .set_dictionary_page_offset(None)
                .set_data_page_offset(0)
                .set_compression(compression);
            SerializedPageReader::new(Arc::new(chunk.clone()), &column.build().ok()?, 0, None).ok()
        };
        let nullable = column.column_descr().max_def_level() > 0;
        let mut rows = 0;
        // Told that there is no compression, the reader parses the headers and copies nothing.
        for (index, page) in reader(Compression::UNCOMPRESSED)?.enumerate() {
            let page = page.ok()?;
            let usual = match (&page, page.encoding()) {
                (Page::DictionaryPage { .. }, encoding) => {
                    index == 0 && matches!(encoding, Encoding::PLAIN | Encoding::PLAIN_DICTIONARY)
                }
                (
                    Page::DataPage {
                        def_level_encoding, ..
                    },
                    _,
                ) if nullable && *def_level_encoding != Encoding::RLE => false,
                (_, Encoding::PLAIN) => plain_too,
                (_, encoding) => is_coded(encoding),
            };
            usual.then_some(())?;
            rows += i64::from(page.num_values()) * i64::from(page.is_data_page());
        }
        let current = DataPage {
            rows: 0..0,
            valid: None,
            values: Values::Plain(Bytes::new()),
        };
        let snappy =
            (column.compression(), column.column_type()) == (Compression::SNAPPY, Type::INT64);
        (rows == column.num_values()).then_some(Self {
            reader: reader(match snappy {
                true => Compression::UNCOMPRESSED,
                false => column.compression(),
            })?,
            snappy,
            nullable,
            current,
        })
    }

    /// The dictionary's plain values and their number. It comes before any rows are read.
    pub fn dictionary(&mut self) -> Result<(Bytes, usize)> {
        let is_next = self
            .reader
            .peek_next_page()?
            .is_some_and(|page| page.is_dict);
        let page = if is_next { self.next_page()? } else { None };
        Ok(page.map_or_else(Default::default, |page| {
            (page.buffer().clone(), page.num_values() as usize)
        }))
    }

    /// Gives `visit` each page that has some of `rows`, with the positions of those that are not
    /// NULL. Returns which those are.
    pub fn visit(
        &mut self,
        mut rows: Rows<'_>,
        mut visit: impl FnMut(&Values, Rows<'_>) -> Result<()>,
    ) -> Result<Option<NullBuffer>> {
        let (mut nulls, mut picked) = (NullBufferBuilder::new(rows.count()), Vec::new());
        while let Some(span) = rows.span() {
            let page = self.seek(span.start)?;
            let rows = rows.take_before(page.rows.end);
            visit(&page.values, page.positions(rows, &mut nulls, &mut picked))?;
        }
        Ok(nulls.finish().filter(|nulls| nulls.null_count() > 0))
    }

    fn next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.reader.get_next_page()?;
        let (bytes, levels) = match page.as_mut().filter(|_| self.snappy) {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => (buf, 0),
            Some(Page::DataPageV2 {
                buf,
                is_compressed: true,
                def_levels_byte_len,
                rep_levels_byte_len,
                ..
            }) => (buf, (*def_levels_byte_len + *rep_levels_byte_len) as usize),
            _ => return Ok(page),
        };
        // In the second version of a page, the levels are not compressed.
        let (levels, compressed) = bytes.split_at_checked(levels).ok_or_else(ends_early)?;
        let mut whole = levels.to_vec();
        snappy::decompress(compressed, &mut whole)?;
        *bytes = whole.into();
        Ok(page)
    }

    /// The page that holds `row`. Those before it are passed without decompressing them.
    fn seek(&mut self, row: usize) -> Result<&DataPage> {
        assert!(row >= self.current.rows.start, "rows are read in order");
        let short = || damaged("a column has fewer rows than its row group");
        let mut start = self.current.rows.end;
        while row >= self.current.rows.end {
            let next = self.reader.peek_next_page()?.ok_or_else(short)?;
            let len = next.num_levels.unwrap_or(0);
            if start + len <= row {
                self.reader.skip_next_page()?;
                start += len;
                continue;
            }
            let page = self.next_page()?.ok_or_else(short)?;
            self.current = DataPage::new(&page, start, self.nullable)?;
        }
        Ok(&self.current)
    }
}

pub(crate) fn is_coded(encoding: Encoding) -> bool {
    matches!(
        encoding,
        Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY
    )
}

impl DataPage {
    fn new(page: &Page, first_row: usize, nullable: bool) -> Result<Self> {
        let (bytes, rows) = (page.buffer(), page.num_values() as usize);
        let (levels_at, levels_len) = match *page {
            Page::DataPageV2 {
                rep_levels_byte_len,
                def_levels_byte_len,
                ..
            } => (rep_levels_byte_len, def_levels_byte_len),
            _ if nullable => (
                4,
                bytes
                    .first_chunk()
                    .map_or(0, |&len| u32::from_le_bytes(len)),
            ),
            _ => (0, 0),
        };
        let levels = levels_at as usize..levels_at as usize + levels_len as usize;
        if levels.end > bytes.len() {
            return Err(ends_early());
        }
        let values = bytes.slice(levels.end..);
        let valid = match nullable {
            true => Runs::new(bytes.slice(levels), 1, rows)?.into_bitmap(),
            false => None,
        };
        let values = if is_coded(page.encoding()) {
            let width = values.first().copied().unwrap_or(0);
            let count = valid.as_ref().map_or(rows, BooleanBuffer::count_set_bits);
            let codes = values.slice(values.len().min(1)..);
            Values::Coded(Runs::new(codes, width.into(), count)?)
        } else {
            Values::Plain(values)
        };
        Ok(Self {
            rows: first_row..first_row + rows,
            valid,
            values,
        })
    }

    /// Notes in `nulls` which of `rows` have a value, and returns where those values are.
    fn positions<'a>(
        &self,
        rows: Rows<'_>,
        nulls: &mut NullBufferBuilder,
        picked: &'a mut Vec<u32>,
    ) -> Rows<'a> {
        let first = self.rows.start;
        picked.clear();
        let Some(valid) = &self.valid else {
            nulls.append_n_non_nulls(rows.count());
            return match rows {
                Rows::Run(run) => Rows::Run(run.start - first..run.end - first),
                Rows::Picked(rows) => {
                    picked.extend(rows.iter().map(|&row| row - first as u32));
                    Rows::Picked(picked)
                }
            };
        };
        match rows {
            Rows::Run(run) => {
                let start = valid.slice(0, run.start - first).count_set_bits();
                let of_run = NullBuffer::new(valid.slice(run.start - first, run.len()));
                nulls.append_buffer(&of_run);
                Rows::Run(start..start + of_run.len() - of_run.null_count())
            }
            Rows::Picked(rows) => {
                let mut before = 0;
                let words: Vec<_> = (valid.bit_chunks().iter_padded())
                    .map(|word| {
                        before += word.count_ones();
                        (word, before)
                    })
                    .collect();
                for row in rows.iter().map(|&row| row as usize - first) {
                    let (word, through_word) = words[row / 64];
                    let from_row = word >> (row % 64);
                    nulls.append(from_row & 1 == 1);
                    picked
                        .extend((from_row & 1 == 1).then(|| through_word - from_row.count_ones()));
                }
                Rows::Picked(picked)
            }
        }
    }
}
