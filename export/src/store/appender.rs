//! Writes a local file from front to back, in blocks that bypass the page cache.
//!
//! Output is not read again here, so caching it would only push out the host application's pages.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use flumen_wal::disk::{AlignedBuf, File};

use super::Upload;

/// All appenders in the process share this much buffer, within the two limits for each.
const SHARED_BYTES: usize = 8 << 20;
const MIN_BUFFER_BYTES: usize = 64 << 10;
const MAX_BUFFER_BYTES: usize = 2 << 20;

static APPENDERS: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Appender {
    file: Box<dyn File>,
    /// Begins at a block boundary, so its start may be in the file already.
    buffer: AlignedBuf,
    buffer_position: u64,
    written_to: u64,
}

impl Appender {
    pub(crate) fn new(file: Box<dyn File>) -> Self {
        APPENDERS.fetch_add(1, Ordering::Relaxed);
        Self { file, buffer: AlignedBuf::default(), buffer_position: 0, written_to: 0 }
    }

    pub(crate) fn len(&self) -> u64 {
        self.buffer_position + self.buffer.len() as u64
    }

    /// Hands every byte to the file, so that readers see it.
    pub(crate) fn write_out(&mut self) -> io::Result<()> {
        if self.buffer.len() >= MIN_BUFFER_BYTES {
            self.write_whole_blocks()?;
        }
        let unwritten = &self.buffer[(self.written_to - self.buffer_position) as usize..];
        if !unwritten.is_empty() {
            self.file.write_at(unwritten, self.written_to)?;
            self.written_to = self.len();
        }
        self.drop_whole_blocks();
        Ok(())
    }

    pub(crate) fn sync(&mut self) -> io::Result<()> {
        self.write_out()?;
        self.file.sync()
    }

    fn write_whole_blocks(&mut self) -> io::Result<()> {
        self.file.write_at(&self.buffer[..self.buffer.whole_blocks_len()], self.buffer_position)?;
        self.drop_whole_blocks();
        self.written_to = self.buffer_position;
        Ok(())
    }

    fn drop_whole_blocks(&mut self) {
        self.buffer_position += self.buffer.whole_blocks_len() as u64;
        self.buffer.drop_whole_blocks();
    }
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let share =
            (SHARED_BYTES / APPENDERS.load(Ordering::Relaxed)).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES);
        let limit = 1 << share.ilog2();
        if self.buffer.len() >= limit {
            self.write_whole_blocks()?;
        }
        let taken = bytes.len().min(limit - self.buffer.len());
        self.buffer.extend(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_out()?;
        let large = std::mem::take(&mut self.buffer);
        self.buffer.extend(&large);
        Ok(())
    }
}

impl Upload for Appender {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.sync()
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        APPENDERS.fetch_sub(1, Ordering::Relaxed);
    }
}
