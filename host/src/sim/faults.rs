//! What can go wrong on a simulated disk while it has power.

use fastrand::Rng;

use crate::Instant;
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
    /// When those failures end, if ever.
    pub until: Option<Instant>,
    /// Syncs for this purpose do nothing and report success, which a harness must notice.
    pub ignored_sync: Option<Purpose>,
}

impl Faults {
    /// Whether any call can fail.
    pub fn are_any(&self) -> bool {
        self.short_write + self.failed_sync + self.failed_read > 0.0
    }

    pub(super) fn strike(&self, probability: f64, rng: &mut Rng) -> bool {
        probability > 0.0 && rng.f64() < probability && self.until.is_none_or(|until| Instant::now() < until)
    }
}
