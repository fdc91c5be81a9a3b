//! How many events go into one call.
//!
//! Flume answers a batch above its `transactionCapacity` as it does when its channel is full, and a link that
//! is too slow for a call looks like one that is down. So a call that fails is followed by one of a single
//! event. If that passes, the size was the cause.

/// Trying a size that has failed costs a call and a line in the peer's log, so it comes to be done this seldom.
const MAX_PATIENCE: u64 = 4096;

pub(super) struct Limit {
    configured: u64,
    count: u64,
    /// The size that has just failed, until a single event has shown why.
    suspect: Option<u64>,
    /// After so many full calls, the count is doubled.
    patience: u64,
    streak: u64,
    /// Whether no full call has passed since it was last doubled.
    is_untried: bool,
}

impl Limit {
    pub(super) fn new(configured: u64) -> Self {
        Self { configured, count: configured, suspect: None, patience: 1, streak: 0, is_untried: false }
    }

    pub(super) fn count(&self) -> u64 {
        if self.suspect.is_some() { 1 } else { self.count }
    }

    pub(super) fn stored(&mut self, count: u64) {
        if let Some(too_many) = self.suspect.take() {
            if std::mem::take(&mut self.is_untried) {
                self.patience = (4 * self.patience).min(MAX_PATIENCE);
            }
            (self.count, self.streak) = (too_many.div_ceil(2), 0);
        } else if count == self.count {
            if std::mem::take(&mut self.is_untried) {
                self.patience = 1;
            }
            self.streak += 1;
            if self.streak >= self.patience && count < self.configured {
                (self.count, self.streak, self.is_untried) = ((2 * count).min(self.configured), 0, true);
            }
        }
    }

    /// Takes a call of `count` events that was refused or has timed out. Returns whether its size may be the cause.
    pub(super) fn failed(&mut self, count: u64) -> bool {
        self.suspect = Some(count).filter(|count| *count > 1);
        self.suspect.is_some()
    }

    /// Forgets what it has learnt, since one event was to blame.
    pub(super) fn reset(&mut self) {
        *self = Self::new(self.configured);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes so many full calls to a peer that takes `capacity`. Returns how many failed, and how many of those
    /// were reported.
    fn call(limit: &mut Limit, calls: usize, capacity: u64) -> (usize, usize) {
        let (mut failed, mut reported) = (0, 0);
        for _ in 0..calls {
            match limit.count() {
                count if count <= capacity => limit.stored(count),
                count => (failed, reported) = (failed + 1, reported + usize::from(!limit.failed(count))),
            }
        }
        (failed, reported)
    }

    #[test]
    fn it_follows_a_capacity_quietly_and_seldom_tries_above_it() {
        let mut limit = Limit::new(10_000);
        for capacity in [100, 10, 1, 700, 10_000] {
            assert!(matches!(call(&mut limit, 10_000, capacity), (..20, 0)), "{capacity}");
            assert!(limit.count > capacity / 2);
        }
    }

    #[test]
    fn a_full_channel_is_reported_after_two_calls_and_leaves_no_trace() {
        let mut limit = Limit::new(100);
        limit.stored(1);
        for _ in 0..20 {
            assert_eq!(call(&mut limit, 2, 0), (2, 1));
            assert_eq!(limit.count(), 100);
        }
        // It gets room just between the two.
        call(&mut limit, 1, 0);
        call(&mut limit, 2, 100);
        assert_eq!(limit.count(), 100);
    }
}
