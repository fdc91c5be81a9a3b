//! What can go wrong on a simulated disk while it has power.

use crate::disk::Purpose;

/// How often calls fail, each as a probability from 0 to 1.
#[derive(Debug, Clone, Copy, Default)]
pub struct Faults {
    /// A write stores a part of its bytes, and fails.
    pub short_write: f64,
    /// A sync fails. A file's unsynced bytes may then never reach the device, yet still be read.
    pub failed_sync: f64,
    /// A read fails. The next may succeed.
    pub failed_read: f64,
    /// Syncs for this purpose do nothing and report success, which a harness must notice.
    pub ignored_sync: Option<Purpose>,
}

impl Faults {
    /// Whether any call can fail.
    pub fn are_any(&self) -> bool {
        self.short_write + self.failed_sync + self.failed_read > 0.0
    }
}
