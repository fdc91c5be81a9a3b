//! What goes wrong around the agent in one life, short of a crash.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use flumen_host::sim::Faults;

use crate::crash_test::scenario::pick;

/// Spans are measured from the start of the life.
#[derive(Debug, Clone, Default)]
pub(super) struct Weather {
    pub faults: Faults,
    /// Every call on the output fails, so a backlog builds up and is compressed.
    pub outage: Range<Duration>,
    /// Another program fills the logs' disk.
    pub full_disk: Range<Duration>,
    /// When the clock is set, and by how many seconds.
    pub clock_step: Option<(Duration, i64)>,
    /// Whether the agent runs on when all that is over, and has to catch up by itself.
    pub clears: bool,
    /// Whether parts of the agent are restarted by reloads.
    pub reloads: bool,
}

impl Weather {
    pub(super) fn draw(length: Duration, rng: &mut Rng) -> Self {
        let mut rate = || pick(rng, &[0.0, 0.0, 0.0, 0.0, 0.005, 0.03]);
        let faults =
            Faults { short_write: rate(), failed_sync: rate(), failed_read: rate(), ..Faults::default() };
        let mut spell = |one_in: u8| {
            let start = length.mul_f64((1.2 * rng.f64() - 0.4).max(0.0));
            if rng.u8(..one_in) == 0 {
                start..length.min(start + length.mul_f64(rng.f64()))
            } else {
                Range::default()
            }
        };
        let (outage, full_disk, clock) = (spell(3), spell(3), spell(6));
        let clock_step =
            (!clock.is_empty()).then(|| (clock.start, pick(rng, &[-86_400, -2, 2, 30 * 86_400])));
        Self { faults, outage, full_disk, clock_step, clears: rng.u8(..3) == 0, reloads: rng.u8(..3) == 0 }
    }
}
