//! Flume's note of how far it has got in the one file that it was reading.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use flumen_component::Printable;
use flumen_host::disk::Disk;

use super::avro::{Container, take_long};
use super::folder::Listed;

const NAME: &str = ".flumespool-main.meta";

/// An Avro container, whose metadata names the file and whose last record is the offset.
pub(super) struct Tracker {
    pub path: PathBuf,
    file: PathBuf,
    offset: u64,
    written_ns: i64,
}

impl Tracker {
    /// One that is damaged only costs repeats.
    pub(super) fn read(disk: &dyn Disk, tracker_dir: &Path) -> Option<Self> {
        let path = tracker_dir.join(NAME);
        let read = || {
            let handle = disk.follow(&path)?;
            let (mut container, mut last) = (Container::open(&*handle)?, None);
            // Flume does not sync it, so its end may be torn.
            while let Ok(Some(block)) = container.next_block(&*handle) {
                last = Some(block).filter(|block| block.records > 0).or(last);
            }
            let data = last.map(|block| container.data(&*handle, &block)).transpose()?.unwrap_or_default();
            let mut records = &data[..];
            let offset = std::iter::from_fn(|| take_long(&mut records)).last().unwrap_or(0).max(0) as u64;
            let file = container.metadata.get("file").ok_or_else(|| io::Error::other("it names no file"))?;
            let file = std::path::absolute(file)?.components().collect();
            io::Result::Ok(Self { path: path.clone(), file, offset, written_ns: handle.stat()?.modified_ns })
        };
        let report = |error: &io::Error| {
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
                tracing::warn!(
                    "{}",
                    Printable(format_args!("cannot read {}, which is ignored: {error}", path.display()))
                );
            }
        };
        read().inspect_err(report).ok()
    }

    pub(super) fn names(&self, path: &Path) -> bool {
        self.file == path
    }

    /// `None` unless it is the file that Flume was reading, and not a later one of that name.
    pub(super) fn offset_in(&self, file: &Listed) -> Option<u64> {
        let is_same = self.names(&file.path) && file.stamp.modified_ns <= self.written_ns;
        Some(self.offset).filter(|offset| is_same && (1..=file.stamp.len).contains(offset))
    }
}
