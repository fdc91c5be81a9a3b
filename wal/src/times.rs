//! What is known of the append times without reading the events.
//!
//! Times mostly rise with the offsets. They do not when a clock is set back, or when a batch states
//! its own time, and a search by time has to know where that happened last.

use serde::{Deserialize, Serialize};

use crate::frame::Label;

/// Writers read the clock before they take their turn, so their frames can swap by a little.
pub(crate) const SLACK_MS: i64 = 1000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Times {
    /// The latest time of any event so far.
    pub peak_ms: i64,
    /// From this offset on, no event is earlier than one before it by more than the slack.
    pub orderly_from: u64,
    /// The latest time since there.
    recent_ms: i64,
}

impl Times {
    pub(crate) fn note(&mut self, Label { first_offset, count, time_ms, .. }: Label) {
        if count == 0 {
            return;
        }
        if time_ms < self.recent_ms.saturating_sub(SLACK_MS) {
            (self.orderly_from, self.recent_ms) = (first_offset, time_ms);
        }
        (self.peak_ms, self.recent_ms) = (self.peak_ms.max(time_ms), self.recent_ms.max(time_ms));
    }
}
