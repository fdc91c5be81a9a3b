//! Files that hold their records in blocks, between markers at which a reader can begin.

use std::io::{self, Write};
use std::mem;
use std::sync::Arc;

use flumen_wal::Events;

use super::Serializer;
use super::blocks::Blocks;

/// The framing of one file.
pub(super) trait Container: Send + Sync {
    fn head(&self) -> Vec<u8>;
    /// A block ends with the record that brings it to this size.
    fn block_bytes(&self) -> usize;
    fn is_compressed(&self) -> bool;
    /// The block of `count` records, as the file has it.
    fn pack(&self, count: usize, records: &[u8]) -> io::Result<Vec<u8>>;
}

/// Sixteen bytes that no event has, except by chance.
pub(super) fn draw_marker() -> [u8; 16] {
    (u128::from(flumen_host::random()) << 64 | u128::from(flumen_host::random())).to_be_bytes()
}

pub(super) struct ContainerWriter {
    container: Arc<dyn Container>,
    pub blocks: Blocks<Vec<u8>>,
    /// The records in the block that is being filled.
    count: usize,
    /// Its head and all records so far.
    pub raw_bytes: u64,
}

impl ContainerWriter {
    pub(super) fn new(container: Arc<dyn Container>, head_bytes: u64) -> Self {
        Self { blocks: Blocks::new(container.block_bytes()), container, count: 0, raw_bytes: head_bytes }
    }

    pub(super) fn write(
        &mut self,
        events: Events<'_>,
        serializer: &dyn Serializer,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let limit = self.blocks.limit();
        for event in events.iter() {
            let before = self.blocks.buffer.len();
            serializer.write(event, &mut self.blocks.buffer);
            self.raw_bytes += (self.blocks.buffer.len() - before) as u64;
            self.count += 1;
            if self.blocks.buffer.len() >= limit {
                self.end_block();
                self.pass_on(false, out)?;
            }
        }
        Ok(())
    }

    pub(super) fn end_block(&mut self) {
        // By the count, since an Avro record may have no bytes.
        if self.count > 0 {
            let (container, count) = (Arc::clone(&self.container), mem::take(&mut self.count));
            self.blocks.end(container.is_compressed(), move |records| container.pack(count, records));
        }
    }

    /// Writes the blocks that are packed, or all that have ended if it `waits`.
    pub(super) fn pass_on(&mut self, waits: bool, out: &mut impl Write) -> io::Result<()> {
        while let Some(block) = self.blocks.next(waits)? {
            out.write_all(&block)?;
        }
        Ok(())
    }
}
