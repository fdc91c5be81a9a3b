//! Writes one Parquet file.
//!
//! The sink's thread fills a block with rows while a worker adds the block before to the row group.
//! The group goes to the worker with each block and comes back, so it needs no lock.

use std::io::{self, Write};
use std::sync::Arc;

use flumen_wal::Events;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::properties::DEFAULT_CREATED_BY;

use super::budget::{FOOTERS, Hold, ROW_GROUPS};
use super::group::RowGroup;
use super::{MAGIC, Parquet};
use crate::format::blocks::Blocks;

const BLOCK_BYTES: usize = 512 << 10;

/// What is known of one column in one row group, with its statistics.
const CHUNK_BYTES: usize = size_of::<ColumnChunkMetaData>() + 256;

pub(in crate::format) struct FileWriter {
    parquet: Parquet,
    blocks: Blocks<RowGroup>,
    /// Unless a worker has it.
    group: Option<RowGroup>,
    written: Vec<RowGroupMetaData>,
    /// The end of the last of those.
    position: usize,
    /// Its parts of the budgets. A small file has none, since all its rows are one block.
    holds: Option<Holds>,
    /// All its rows so far, as cells.
    pub raw_bytes: u64,
}

struct Holds {
    group: Hold,
    footer: Hold,
}

impl FileWriter {
    /// For a file that has its head.
    pub(in crate::format) fn new(parquet: &Parquet) -> Self {
        Self {
            parquet: parquet.clone(),
            blocks: Blocks::new(BLOCK_BYTES),
            group: None,
            written: Vec::new(),
            position: MAGIC.len(),
            holds: Some(Holds { group: ROW_GROUPS.join(), footer: FOOTERS.join() }),
            raw_bytes: 0,
        }
    }

    /// Makes it a small file, if there are any `bytes`. Those have been counted elsewhere.
    pub(in crate::format) fn expect(&mut self, bytes: usize) {
        self.holds.take_if(|_| bytes > 0);
        self.blocks.buffer.reserve_exact(bytes);
    }

    pub(in crate::format) fn write(&mut self, mut events: Events<'_>, out: &mut dyn Write) -> io::Result<()> {
        let limit = if self.holds.is_some() { self.blocks.limit() } else { usize::MAX };
        while !events.is_empty() {
            let before = self.blocks.buffer.len();
            let taken =
                self.parquet.put_rows(events, limit, &mut self.blocks.buffer).map_err(io::Error::other)?;
            events = events.within(taken.offsets().end..u64::MAX);
            self.raw_bytes += (self.blocks.buffer.len() - before) as u64;
            if self.blocks.buffer.len() >= limit {
                self.pass_on(out)?;
                self.end_block(false);
            }
        }
        Ok(())
    }

    /// Whether [`Self::rest`] would free memory that other files need.
    pub(in crate::format) fn is_hoarding(&self) -> bool {
        self.holds.as_ref().is_some_and(|holds| holds.group.must_give_way())
    }

    /// Whether it must end, for the size of its footer.
    pub(in crate::format) fn is_full(&self) -> bool {
        self.holds.as_ref().is_some_and(|holds| holds.footer.must_give_way())
    }

    pub(in crate::format) fn rest(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.blocks.buffer.shrink_to_fit();
        self.pass_on(out)
    }

    /// Has the last rows encoded, while the file waits to be finished.
    pub(in crate::format) fn close(&mut self) {
        self.end_block(true);
        self.blocks.close();
    }

    /// Writes all rows, and returns the footer.
    pub(in crate::format) fn settle(&mut self, out: &mut dyn Write) -> io::Result<Vec<u8>> {
        if !self.blocks.buffer.is_empty() {
            self.end_block(true);
        }
        self.group = self.take_group()?;
        self.write_group(out)?;
        let (rows, descriptor) =
            (self.written.iter().map(RowGroupMetaData::num_rows).sum(), &self.parquet.layout.descriptor);
        // Readers trust statistics by the name and version of the library.
        let file =
            FileMetaData::new(1, rows, Some(DEFAULT_CREATED_BY.into()), None, Arc::clone(descriptor), None);
        let (all, mut footer) = (ParquetMetaData::new(file, self.written.clone()), Vec::new());
        ParquetMetaDataWriter::new(&mut footer, &all).finish()?;
        Ok(footer)
    }

    fn take_group(&mut self) -> io::Result<Option<RowGroup>> {
        Ok(self.blocks.next(true)?.or(self.group.take()))
    }

    fn end_block(&mut self, is_last: bool) {
        let (group, layout) = (self.take_group(), Arc::clone(&self.parquet.layout));
        if matches!(group, Ok(None)) && self.blocks.buffer.is_empty() {
            return;
        }
        self.blocks.end(true, move |rows| {
            let mut group = group?.unwrap_or_else(|| RowGroup::new(&layout, ROW_GROUPS.share_bytes()));
            group.add(rows)?;
            if is_last {
                group.seal()?;
            }
            Ok(group)
        });
    }

    /// Waits for the row group, and writes it if memory is short.
    fn pass_on(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.group = self.take_group()?;
        self.count();
        if self.is_hoarding() { self.write_group(out) } else { Ok(()) }
    }

    fn write_group(&mut self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(group) = self.group.take() {
            self.written.push(group.write(&mut self.position, out)?);
            self.count();
        }
        Ok(())
    }

    fn count(&mut self) {
        if let Some(Holds { group, footer }) = &mut self.holds {
            group.set(self.group.as_ref().map_or(0, RowGroup::bytes));
            footer.set(self.written.len() * self.parquet.leaves() * CHUNK_BYTES);
        }
    }
}
