//! Notices when another program takes or cuts a file that is being written.
//!
//! Lines can be read as soon as they are written, and from any line on. Other formats hold events back in a
//! block, and need their head. So what goes into such a file after it was taken or cut reaches nobody.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flumen_host::disk::{Disk, File, Purpose};

use super::Tail;
use crate::store::or_absent;

/// What another program has done to the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Upset {
    /// Its name is gone, or is another file's.
    Taken,
    Cut,
}

pub(super) struct Watch {
    expected: Arc<Expected>,
    /// Still reaches the file once its name does not.
    handle: Box<dyn File>,
}

struct Expected {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    identity: (u64, u64),
    length: AtomicU64,
}

impl Watch {
    /// Begins to watch a new file, which must then be written through the one that is returned.
    pub(super) fn begin(
        disk: &Arc<dyn Disk>,
        path: &Path,
        file: Box<dyn File>,
    ) -> io::Result<(Self, Box<dyn File>)> {
        let (handle, stat) = (disk.edit(path)?, disk.stat(path)?);
        let expected = Arc::new(Expected {
            disk: Arc::clone(disk),
            path: path.to_owned(),
            identity: (stat.device, stat.inode),
            length: AtomicU64::new(0),
        });
        Ok((Self { expected: Arc::clone(&expected), handle }, Box::new(Watched { expected, file })))
    }

    pub(super) fn upset(&self) -> io::Result<Option<Upset>> {
        self.expected.upset()
    }

    /// Completes the file at its recorded length, since it may only have been moved.
    pub(super) fn end_at(mut self, tail: &Tail) -> io::Result<()> {
        let length = tail.length.unwrap_or(0);
        self.handle.truncate(length)?;
        if !tail.trailer.is_empty() {
            self.handle.write_at(&tail.trailer, length)?;
        }
        self.handle.sync("roll-tail")
    }
}

impl Expected {
    fn upset(&self) -> io::Result<Option<Upset>> {
        // Before the look, since a write may be under way.
        let length = self.length.load(Ordering::Acquire);
        Ok(match or_absent(self.disk.stat(&self.path).map(Some))? {
            Some(stat) if (stat.device, stat.inode) == self.identity => {
                (stat.len < length).then_some(Upset::Cut)
            }
            _ => Some(Upset::Taken),
        })
    }
}

struct Watched {
    expected: Arc<Expected>,
    file: Box<dyn File>,
}

impl File for Watched {
    fn write_at(&mut self, bytes: &[u8], position: u64) -> io::Result<()> {
        // The write would restore the length, and so hide the cut.
        if self.expected.upset()? == Some(Upset::Cut) {
            return Err(io::Error::other("another program has truncated it"));
        }
        self.file.write_at(bytes, position)?;
        self.expected.length.fetch_max(position + bytes.len() as u64, Ordering::Release);
        Ok(())
    }

    fn read_at(&mut self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.file.read_at(buffer, position)
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.expected.length.fetch_min(length, Ordering::Release);
        self.file.truncate(length)
    }

    fn allocate(&mut self, length: u64) -> io::Result<()> {
        self.file.allocate(length)
    }

    fn sync(&mut self, purpose: Purpose) -> io::Result<()> {
        self.file.sync(purpose)
    }
}
