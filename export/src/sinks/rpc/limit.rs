//! How many events go into one call.
//!
//! Flume answers a batch above its `transactionCapacity` as it does when its channel is full, so only a smaller
//! batch can tell the two apart. A slow link may also need smaller calls than its time-out allows.

/// Trying a size that was refused costs a call and a line in the peer's log, so it comes to be done this seldom.
const MAX_PATIENCE: u64 = 1 << 16;

pub(super) struct Limit {
    configured: u64,
    count: u64,
    /// The most that the peer has taken.
    proven: u64,
    /// The last count at which a call was stored, since the last failure.
    last_stored: u64,
    /// After so many calls that were stored, the count is doubled.
    patience: u64,
    streak: u64,
}

impl Limit {
    pub(super) fn new(configured: u64) -> Self {
        Self { configured, count: configured, proven: 0, last_stored: 0, patience: 1, streak: 0 }
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn stored(&mut self, count: u64) {
        if count > self.proven {
            (self.proven, self.patience) = (count, 1);
        }
        // A smaller call says nothing about the limit.
        if count == self.count {
            (self.last_stored, self.streak) = (count, self.streak + 1);
            if self.streak >= self.patience || 2 * count <= self.proven {
                (self.count, self.streak) = ((2 * count).min(self.configured), 0);
            }
        }
    }

    /// Forgets what it has learnt, since one event was to blame.
    pub(super) fn reset(&mut self) {
        *self = Self::new(self.configured);
    }

    /// Takes a call of `count` events that was refused or timed out. Returns whether its size may be the cause.
    pub(super) fn failed(&mut self, count: u64) -> bool {
        let is_suspect = count > self.proven.max(1);
        if is_suspect && self.proven > 0 {
            self.patience = (4 * self.patience).min(MAX_PATIENCE);
        }
        // It takes less and not this, so its capacity or its link has shrunk.
        if !is_suspect && (1..count).contains(&self.last_stored) {
            self.proven = self.last_stored;
        }
        (self.count, self.streak, self.last_stored) = (count.div_ceil(2), 0, 0);
        is_suspect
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
    fn it_finds_a_capacity_quietly_and_seldom_tries_above_it() {
        let mut limit = Limit::new(10_000);
        assert!(matches!(call(&mut limit, 10_000, 100), (..20, 0)));
        assert!(limit.count() > 50);
        assert!(matches!(call(&mut limit, 10_000, 10), (..20, _)), "the peer was restarted with less");
        assert!(limit.count() > 5);
    }

    #[test]
    fn a_full_channel_is_reported_at_once_and_leaves_no_trace() {
        let mut limit = Limit::new(100);
        for _ in 0..20 {
            assert_eq!(call(&mut limit, 10, 100), (0, 0));
            assert_eq!(limit.count(), 100);
            assert_eq!(call(&mut limit, 30, 0), (30, 30));
        }
    }
}
