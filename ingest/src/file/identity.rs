//! What can be told of a file without reading it.

use std::time::Duration;

use flumen_host::Instant;
use flumen_host::disk::Stat;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileId {
    pub device: u64,
    pub inode: u64,
    /// Where the file system keeps it, this tells a reused inode from the file that had it before.
    pub born: Option<Duration>,
}

impl FileId {
    pub(crate) fn of(stat: &Stat) -> Self {
        Self { device: stat.device, inode: stat.inode, born: stat.born }
    }

    /// All but the device, whose number can change while the agent is down.
    pub(crate) fn lasting(self) -> (u64, Option<Duration>) {
        (self.inode, self.born)
    }
}

/// What shows that a file has changed, without reading it. Times are nanoseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub modified_ns: i64,
    /// A rename moves this one too.
    pub changed_ns: i64,
    pub len: u64,
}

impl Stamp {
    pub(crate) fn of(stat: &Stat) -> Self {
        Self { modified_ns: stat.modified_ns, changed_ns: stat.changed_ns, len: stat.len }
    }

    /// When the file last changed, on the monotonic clock.
    pub(crate) fn changed_at(&self) -> Instant {
        Instant::now().checked_sub(age_of(self.changed_ns)).unwrap_or_else(Instant::now)
    }
}

/// How long ago a time of a stamp was. One in the future counts as now.
pub(crate) fn age_of(time_ns: i64) -> Duration {
    flumen_host::since_epoch().saturating_sub(Duration::from_nanos(time_ns.max(0) as u64))
}
