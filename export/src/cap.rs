//! The cap on a sink's bytes a second.

use std::time::Duration;

use flumen_component::{Key, Section, settings};
use flumen_host::Instant;
use flumen_wal::Events;

/// One claim is this part of a second's bytes at the most, or else one event.
const CLAIMS_A_SECOND: u64 = 10;

/// A sink that was slow or idle may make up for this much time.
const MAX_CREDIT: Duration = Duration::from_millis(500);

settings! {
    struct Settings {
        /// The sink takes no more from its channel. An event counts as its body and one byte. 0: no cap. Not in Flume.
        bytes_per_second: u64 = "maxBytesPerSecond" or "0",
    }
}

/// Paces the claims of one sink. Each is paid for afterwards, by waiting, so any event can pass.
#[derive(Debug, Clone, Copy)]
pub struct Cap {
    bytes_per_second: u64,
    /// When all that was claimed is paid for.
    paid_at: Option<Instant>,
}

impl Cap {
    /// The keys that every sink has for it.
    pub const KEYS: &[Key] = Settings::KEYS;

    /// The cap that a sink's keys set, if any.
    pub fn read(section: &mut Section<'_>) -> Option<Self> {
        let bytes_per_second = Settings::read(section)?.bytes_per_second;
        (bytes_per_second > 0).then_some(Self { bytes_per_second, paid_at: None })
    }

    /// When the next claim may be made, if that is not yet.
    pub(crate) fn resting_until(&self) -> Option<Instant> {
        self.paid_at.filter(|paid_at| *paid_at > Instant::now())
    }

    /// How many of `events` fit in one claim.
    pub(crate) fn fitting(&self, events: Events<'_>) -> u64 {
        let mut room = self.bytes_per_second / CLAIMS_A_SECOND;
        let fits = |bytes: u64| room.checked_sub(bytes).map(|left| room = left);
        events.iter().map(|event| size(event.alone())).map_while(fits).count() as u64
    }

    pub(crate) fn charge(&mut self, events: Events<'_>) {
        let now = Instant::now();
        let since =
            self.paid_at.map_or(now, |paid_at| paid_at.max(now.checked_sub(MAX_CREDIT).unwrap_or(now)));
        self.paid_at = Some(since + Duration::from_secs(size(events)).div_f64(self.bytes_per_second as f64));
    }
}

/// With a byte for each, so that empty ones are not free.
fn size(events: Events<'_>) -> u64 {
    events.text().len() as u64
}
