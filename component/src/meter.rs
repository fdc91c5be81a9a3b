//! What components count while they run. Nothing here is stored.

use std::sync::atomic::{AtomicU64, Ordering};

/// A number that one thread changes and another shows.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Raises it.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    /// Raises it, and returns its value if that has reached another power of two. A flood that is
    /// reported only then takes few lines.
    pub fn add_until_doubled(&self, amount: u64) -> Option<u64> {
        let before = self.0.fetch_add(amount, Ordering::Relaxed);
        Some(before + amount).filter(|now| now.leading_zeros() < before.leading_zeros())
    }

    /// Replaces it.
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// Its value.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// A source's counts since it started.
#[derive(Debug, Default)]
pub struct SourceMeter {
    /// Events that it has read.
    pub received: Counter,
    /// Those that all its channels have taken.
    pub accepted: Counter,
    /// Batches that it has read.
    pub received_batches: Counter,
    /// Those that all its channels have taken.
    pub accepted_batches: Counter,
    /// Events that an interceptor has dropped, or that the selector was told to discard.
    pub filtered: Counter,
    /// Events that it has made dead letters.
    pub refused: Counter,
    /// Events that another Flumen has sent again, and that were dropped for that.
    pub repeated: Counter,
    /// Events that an optional channel has missed, since it was full.
    pub skipped: Counter,
    /// Messages that came and were not stored: datagrams that the kernel dropped, and those over a limit.
    pub lost: Counter,
    /// Failures to read its input.
    pub read_failures: Counter,
    /// Failures of a channel.
    pub write_failures: Counter,
    /// Connections that are open now.
    pub connections: Counter,
}

/// A sink's counts since it started.
#[derive(Debug, Default)]
pub struct SinkMeter {
    /// Events that it has taken, each as often as it did.
    pub taken: Counter,
    /// Events that it has delivered.
    pub delivered: Counter,
    /// Times that it found events to take.
    pub batches: Counter,
    /// Times that it found none.
    pub empty_batches: Counter,
    /// Files that it has begun.
    pub opened_files: Counter,
    /// Files that it has completed.
    pub closed_files: Counter,
    /// Failures to read its channel.
    pub read_failures: Counter,
    /// Failures of its destination.
    pub write_failures: Counter,
}
