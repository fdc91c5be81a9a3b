//! One row group: takes rows, and holds them as compressed pages.

use std::io::{self, Write};
use std::sync::Arc;

use itertools::Itertools;
use parquet::basic::Type as Physical;
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, ColumnWriterImpl, get_column_writer};
use parquet::data_type::{DataType, Int96};
use parquet::errors::Result;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::SchemaDescPtr;

use super::cell::{Cell, cells};
use super::layout::Layout;
use super::pages::Pages;

/// Values go to their column this many at a time, and its limits are checked as often.
const BATCH_VALUES: usize = 256;

/// What a column takes at the least for the page that it is filling, and the most that is of use.
pub(super) const MIN_PAGE_ROOM: usize = 8 << 10;
const MAX_ROOM: usize = 2 << 20;

/// The library's hash table starts at this size, however few the values.
const DICTIONARY_TABLE_BYTES: usize = 72 << 10;
const MIN_DICTIONARY_ROOM: usize = 128 << 10;

pub(super) struct RowGroup {
    descriptor: SchemaDescPtr,
    pages: Vec<Pages>,
    /// Each column has a writer, or when the group is sealed, what that has said.
    writers: Vec<ColumnWriter<'static>>,
    closed: Vec<ColumnCloseResult>,
    /// What the writers may take for unfinished pages and dictionaries.
    room_bytes: usize,
    /// For each column. It may be kept as both the least and the greatest.
    largest_values: Vec<usize>,
}

impl RowGroup {
    /// Of its share of the memory, a quarter goes to unfinished pages and a quarter to dictionaries.
    /// If that is not enough for all, text gets them first.
    pub(super) fn new(layout: &Layout, share_bytes: usize) -> Self {
        let (columns, quarter) = (layout.descriptor.columns(), share_bytes / 4);
        let page_room = (quarter / columns.len()).clamp(MIN_PAGE_ROOM, MAX_ROOM);
        let dictionary_room = (quarter / columns.len()).clamp(MIN_DICTIONARY_ROOM, MAX_ROOM);
        let ranked =
            (0..columns.len()).sorted_by_key(|leaf| columns[*leaf].physical_type() != Physical::BYTE_ARRAY);
        let with_dictionary = ranked.take(quarter / dictionary_room).collect_vec();

        // Buffers grow by doubling, an index takes 8 bytes, and a dictionary several times its page.
        let properties = [false, true].map(|has_dictionary| {
            let builder = WriterProperties::builder()
                .set_write_batch_size(BATCH_VALUES)
                .set_data_page_size_limit(page_room / 2)
                .set_data_page_row_count_limit(page_room / 16)
                .set_dictionary_enabled(has_dictionary)
                .set_dictionary_page_size_limit((dictionary_room - DICTIONARY_TABLE_BYTES) / 4)
                .set_statistics_enabled(EnabledStatistics::Chunk)
                .set_offset_index_disabled(true);
            Arc::new(builder.build())
        });
        let pages = columns.iter().map(|_| Pages::new(layout.options.codec)).collect_vec();
        let writers = columns.iter().zip(&pages).enumerate().map(|(leaf, (column, pages))| {
            let properties = &properties[usize::from(with_dictionary.contains(&leaf))];
            get_column_writer(Arc::clone(column), Arc::clone(properties), Box::new(pages.clone()))
        });
        Self {
            descriptor: Arc::clone(&layout.descriptor),
            writers: writers.collect(),
            pages,
            closed: Vec::new(),
            room_bytes: page_room * columns.len() + dictionary_room * with_dictionary.len(),
            largest_values: vec![0; columns.len()],
        }
    }

    /// About the most memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        self.room_bytes
            + 2 * self.largest_values.iter().sum::<usize>()
            + self.pages.iter().map(Pages::bytes).sum::<usize>()
    }

    pub(super) fn add(&mut self, rows: &[u8]) -> Result<()> {
        let mut batches =
            self.descriptor.columns().iter().map(|column| Batch::new(column.max_def_level())).collect_vec();
        for cell in cells(rows) {
            let leaf = usize::from(cell.leaf);
            // A batch is whole rows.
            if cell.repetition == 0 && batches[leaf].definitions.len() >= BATCH_VALUES {
                batches[leaf].write(&mut self.writers[leaf])?;
            }
            self.largest_values[leaf] = self.largest_values[leaf].max(cell.value.len());
            batches[leaf].push(cell);
        }
        batches.iter_mut().zip(&mut self.writers).try_for_each(|(batch, writer)| batch.write(writer))
    }

    /// Ends its pages. It takes no more rows.
    pub(super) fn seal(&mut self) -> Result<()> {
        for writer in self.writers.drain(..) {
            self.closed.push(writer.close()?);
        }
        Ok(())
    }

    /// Writes it at `position` of a file, and moves that on.
    pub(super) fn write(mut self, position: &mut usize, out: &mut dyn Write) -> io::Result<RowGroupMetaData> {
        self.seal()?;
        let mut group = RowGroupMetaData::builder(self.descriptor)
            .set_file_offset(*position as i64)
            .set_num_rows(self.closed[0].rows_written as i64)
            .set_total_byte_size(self.closed.iter().map(|column| column.metadata.uncompressed_size()).sum());
        for (column, pages) in self.closed.into_iter().zip(self.pages) {
            let bytes = pages.bytes();
            group = group.add_column_metadata(pages.write(column.metadata, *position, out)?);
            *position += bytes;
        }
        Ok(group.build()?)
    }
}

/// Cells of one leaf.
struct Batch<'a> {
    max_definition: i16,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    values: Vec<&'a [u8]>,
}

impl<'a> Batch<'a> {
    fn new(max_definition: i16) -> Self {
        Self { max_definition, definitions: Vec::new(), repetitions: Vec::new(), values: Vec::new() }
    }

    fn push(&mut self, cell: Cell<'a>) {
        self.definitions.push(cell.definition.into());
        self.repetitions.push(cell.repetition.into());
        if i16::from(cell.definition) == self.max_definition {
            self.values.push(cell.value);
        }
    }

    fn write(&mut self, writer: &mut ColumnWriter<'_>) -> Result<()> {
        fn fixed<const N: usize>(value: &[u8]) -> [u8; N] {
            value.try_into().expect("a leaf's values have the size of its type")
        }
        match writer {
            ColumnWriter::BoolColumnWriter(writer) => self.write_as(writer, |value| value == [1]),
            ColumnWriter::Int32ColumnWriter(writer) => {
                self.write_as(writer, |value| i32::from_le_bytes(fixed(value)))
            }
            ColumnWriter::Int64ColumnWriter(writer) => {
                self.write_as(writer, |value| i64::from_le_bytes(fixed(value)))
            }
            ColumnWriter::FloatColumnWriter(writer) => {
                self.write_as(writer, |value| f32::from_le_bytes(fixed(value)))
            }
            ColumnWriter::DoubleColumnWriter(writer) => {
                self.write_as(writer, |value| f64::from_le_bytes(fixed(value)))
            }
            ColumnWriter::Int96ColumnWriter(writer) => self.write_as(writer, |value| {
                Int96::from(value.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect_vec())
            }),
            // Each is a copy. A slice would keep its whole block alive from a dictionary or a statistic.
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                self.write_as(writer, |value| value.to_vec().into())
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                self.write_as(writer, |value| value.to_vec().into())
            }
        }
    }

    fn write_as<T: DataType>(
        &mut self,
        writer: &mut ColumnWriterImpl<'_, T>,
        read: impl Fn(&[u8]) -> T::T,
    ) -> Result<()> {
        let values = self.values.drain(..).map(read).collect_vec();
        let is_repeated = writer.get_descriptor().max_rep_level() > 0;
        writer.write_batch(&values, Some(&self.definitions), is_repeated.then_some(&self.repetitions))?;
        self.definitions.clear();
        self.repetitions.clear();
        Ok(())
    }
}
