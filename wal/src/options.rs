//! How a log is sized. Nothing here trades away durability.

use std::sync::Arc;
use std::time::Duration;

use crate::disk::{Disk, OsDisk, Space};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// The settings of a [`Log`](crate::Log).
#[derive(Debug, Clone)]
pub struct Options {
    /// Where the files live.
    pub disk: Arc<dyn Disk>,
    /// A segment is sealed once it holds this much. Start-up reads one segment.
    pub segment_bytes: u64,
    /// Synced frames that no consumer has claimed yet stay in memory up to this size.
    pub cache_bytes: usize,
    /// Intake stops when the segments take this much.
    pub max_bytes: Option<u64>,
    /// Intake stops when free space falls to this. Unset: 5% of the disk, within 500 MiB and 5 GiB.
    pub min_free_bytes: Option<u64>,
    /// Delivered events stay this long.
    pub retention_time: Duration,
    /// Delivered events take at most this much. Unset: the lesser of 10 GiB and a tenth of the disk.
    pub retention_bytes: Option<u64>,
    /// Whether a thread compresses, expires and checkpoints. Without it, call
    /// [`Log::maintain`](crate::Log::maintain).
    pub maintain_in_background: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            disk: Arc::new(OsDisk),
            segment_bytes: 64 * MIB,
            cache_bytes: 16 << 20,
            max_bytes: None,
            min_free_bytes: None,
            retention_time: Duration::from_secs(7 * 24 * 3600),
            retention_bytes: None,
            maintain_in_background: true,
        }
    }
}

impl Options {
    /// Space is freed a segment at a time, so a small log needs small segments.
    pub(crate) fn segment_limit(&self) -> u64 {
        self.max_bytes.map_or(self.segment_bytes, |max| self.segment_bytes.min(max / 8))
    }

    /// Room for the records of some ten thousand files.
    pub(crate) fn reserve_bytes(&self, space: Space) -> u64 {
        self.segment_limit().min(8 * MIB).min(space.total_bytes / 16)
    }

    /// How much a log of `used_bytes` may still grow.
    pub fn room(&self, space: Space, used_bytes: u64) -> u64 {
        let floor = self.min_free_bytes.unwrap_or((space.total_bytes / 20).clamp(500 * MIB, 5 * GIB));
        let on_disk = space.free_bytes.saturating_sub(floor);
        self.max_bytes.map_or(on_disk, |max| on_disk.min(max.saturating_sub(used_bytes)))
    }

    pub(crate) fn retention_limit(&self, space: Space) -> u64 {
        self.retention_bytes.unwrap_or((space.total_bytes / 10).min(10 * GIB))
    }
}
