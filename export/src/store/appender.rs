//! Writes a local file from front to back, in blocks that bypass the page cache.
//!
//! Output is not read again here, so caching it would only push out the host application's pages.

use std::io::{self, Write};
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};

use flumen_host::disk::{AlignedBuf, File, Purpose};
use flumen_host::thread::{self, JoinHandle};

use super::Upload;

/// All appenders in the process share this much buffer, within the two limits for each.
const SHARED_BYTES: usize = 4 << 20;
const MIN_BUFFER_BYTES: usize = 64 << 10;
const MAX_BUFFER_BYTES: usize = 2 << 20;

/// A write of this size is worth a thread, so that the next buffer fills meanwhile.
const BACKGROUND_BYTES: usize = 1 << 20;

static APPENDERS: AtomicUsize = AtomicUsize::new(0);

/// Gives back the file and the buffer.
type BackgroundWrite = JoinHandle<io::Result<(Box<dyn File>, AlignedBuf)>>;

pub(crate) struct Appender {
    /// Absent while a background write has it, and for good once one has failed.
    file: Option<Box<dyn File>>,
    background: Option<BackgroundWrite>,
    /// Begins at a block boundary, so its start may be in the file already.
    buffer: AlignedBuf,
    spare: AlignedBuf,
    buffer_position: u64,
    written_to: u64,
}

impl Appender {
    pub(crate) fn new(file: Box<dyn File>) -> Self {
        APPENDERS.fetch_add(1, Ordering::Relaxed);
        let (buffer, spare) = Default::default();
        Self { file: Some(file), background: None, buffer, spare, buffer_position: 0, written_to: 0 }
    }

    pub(crate) fn len(&self) -> u64 {
        self.buffer_position + self.buffer.len() as u64
    }

    /// Hands every byte to the file, so that readers see it.
    pub(crate) fn write_out(&mut self) -> io::Result<()> {
        let mut file = self.take_file()?;
        let mut from = (self.written_to - self.buffer_position) as usize;
        if self.buffer.len() - from >= MIN_BUFFER_BYTES {
            from = self.buffer.whole_blocks_len();
            file.write_at(&self.buffer[..from], self.buffer_position)?;
        }
        if from < self.buffer.len() {
            file.write_at(&self.buffer[from..], self.buffer_position + from as u64)?;
        }
        self.written_to = self.len();
        self.buffer_position += self.buffer.whole_blocks_len() as u64;
        self.buffer.drop_whole_blocks();
        self.file = Some(file);
        Ok(())
    }

    pub(crate) fn sync(&mut self, purpose: Purpose) -> io::Result<()> {
        self.write_out()?;
        self.file.as_mut().expect("it was just written").sync(purpose)
    }

    /// Writes a buffer that ends at a block boundary.
    fn write_in_background(&mut self) -> io::Result<()> {
        let (mut file, position) = (self.take_file()?, self.buffer_position);
        (self.buffer_position, self.written_to) = (self.len(), self.len());
        self.spare.resize(0);
        let full = mem::replace(&mut self.buffer, mem::take(&mut self.spare));
        self.background =
            Some(thread::spawn("append", move || file.write_at(&full, position).map(|()| (file, full)))?);
        Ok(())
    }

    fn take_file(&mut self) -> io::Result<Box<dyn File>> {
        let Some(background) = self.background.take() else {
            return self.file.take().ok_or_else(|| io::Error::other("an earlier write failed"));
        };
        let (file, spare) = background.join().expect("a write does not panic")?;
        self.spare = spare;
        Ok(file)
    }
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let share =
            (SHARED_BYTES / APPENDERS.load(Ordering::Relaxed)).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES);
        let limit = 1 << share.ilog2();
        if self.buffer.len() == limit && limit >= BACKGROUND_BYTES {
            self.write_in_background()?;
        } else if self.buffer.len() >= limit {
            self.write_out()?;
        }
        let taken = bytes.len().min(limit - self.buffer.len());
        self.buffer.extend(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_out()?;
        let large = mem::take(&mut self.buffer);
        self.buffer.extend(&large);
        self.spare = AlignedBuf::default();
        Ok(())
    }
}

impl Upload for Appender {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.sync("in-use-file")
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        APPENDERS.fetch_sub(1, Ordering::Relaxed);
        // Whoever cuts or removes the file next must not race with a write.
        let _ = self.take_file();
    }
}
