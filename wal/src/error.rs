//! What can go wrong, and whether the caller can go on.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// The result of the log's operations.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure of the log.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file operation failed. A read may be tried again.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// The operation, as a verb.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the disk answered.
        cause: io::Error,
    },
    /// Another writer has the log open. Nothing was written.
    #[error("the log in {} is in use by another process", .0.display())]
    Locked(PathBuf),
    /// The folder has no segment.
    #[error("{} holds no log", .0.display())]
    NotALog(PathBuf),
    /// A new log needs a folder of its own. Nothing was written.
    #[error("{} is in the way of a new log, which needs an empty folder", .0.display())]
    InTheWay(PathBuf),
    /// Nothing says which log the newest segment is of, or its numbers are beyond any log's. Nothing was written.
    #[error("{} is damaged beyond use; move it out of its folder", .0.display())]
    Unusable(PathBuf),
    /// The two newest segments are of different logs. Nothing was written.
    #[error("{} and {} are of different logs; move the one that does not belong out of the folder", .0.display(), .1.display())]
    Mixed(PathBuf, PathBuf),
    /// A later release wrote this file. Nothing was written.
    #[error("{} has format version {version}, which needs a newer release", path.display())]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// The version that it names.
        version: u32,
    },
    /// Nothing was stored. Try again once delivery has freed space.
    #[error("the log is full")]
    Full,
    /// Nothing was stored. Split the batch.
    #[error("a batch of {0} bytes exceeds the limit of {max} bytes", max = crate::MAX_FRAME_BYTES)]
    TooLarge(usize),
    /// Nothing was stored: a change calls an offset delivered that no event has yet.
    #[error("offset {0} cannot be delivered, since no event has it yet")]
    NotStored(u64),
    /// A write or sync failed. Unacknowledged batches may or may not survive, and nothing more
    /// is accepted until the log is opened again.
    #[error("the log stopped accepting writes: {0}")]
    Failed(Arc<Error>),
    /// The [`Log`](crate::Log) was dropped.
    #[error("the log is closed")]
    Closed,
    /// Retention has removed the offset that was asked for.
    #[error("offset {wanted} is no longer kept; the oldest is {oldest}")]
    Expired {
        /// The offset that was asked for.
        wanted: u64,
        /// The oldest that can be read.
        oldest: u64,
    },
    /// Synced events cannot be read back. The next read goes on after them.
    #[error("{0}")]
    Damaged(Damage),
    /// A stored value does not have the type that it was asked for as.
    #[error("the value stored under {0:?} has an unknown layout")]
    Undecodable(String),
}

/// Bytes that were synced, and are now wrong or missing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    /// The segment.
    pub path: PathBuf,
    /// Where in it. Empty if the bytes are missing altogether.
    pub bytes: Range<u64>,
    /// The events that are lost.
    pub offsets: Range<u64>,
}

impl Damage {
    /// Events that should begin at `position`, and of which no byte is there.
    pub(crate) fn gap(path: PathBuf, position: u64, offsets: Range<u64>) -> Self {
        Self { path, bytes: position..position, offsets }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, bytes, offsets } = self;
        if bytes.is_empty() {
            write!(f, "{} has a gap at byte {}: ", path.display(), bytes.start)?;
        } else {
            write!(f, "{} is damaged in bytes {} to {}: ", path.display(), bytes.start, bytes.end - 1)?;
        }
        if offsets.is_empty() {
            write!(f, "no events are lost")
        } else {
            write!(f, "offsets {} to {} are lost", offsets.start, offsets.end - 1)
        }
    }
}

impl Error {
    /// Whether the disk, or the user's quota on it, was full.
    pub fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match self {
            Self::Io { cause, .. } => matches!(cause.kind(), StorageFull | QuotaExceeded),
            Self::Failed(cause) => cause.is_out_of_space(),
            _ => false,
        }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// Names the operation and the path of a failed call.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }
}
