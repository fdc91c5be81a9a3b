//! The two clocks.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{self, Duration, SystemTime, UNIX_EPOCH};

use crate::sim;

/// The time of day, which can be set back or ahead. Never for order or for timeouts.
pub fn since_epoch() -> Duration {
    sim::with_world(|world| world.time_of_day())
        .unwrap_or_else(|| SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// The same in milliseconds, as the log stores it.
pub fn now_ms() -> i64 {
    since_epoch().as_millis() as i64
}

/// A reading of the monotonic clock, like [`std::time::Instant`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(time::Instant);

impl Instant {
    /// The present.
    pub fn now() -> Self {
        static SIMULATED_BOOT: LazyLock<time::Instant> = LazyLock::new(time::Instant::now);
        Self(sim::with_world(|world| *SIMULATED_BOOT + world.uptime()).unwrap_or_else(time::Instant::now))
    }

    /// The time since then.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }

    /// The instant that much earlier, if the clock can express it.
    pub fn checked_sub(self, span: Duration) -> Option<Self> {
        self.0.checked_sub(span).map(Self)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0 + span)
    }
}

/// Zero if `earlier` is later.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_duration_since(earlier.0)
    }
}
