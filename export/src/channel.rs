//! One sink's view of its channel, and the ledger of the events that it holds.

use std::iter::Sum;
use std::sync::Arc;

use anyhow::Result;
use flumen_host::disk::Disk;
use flumen_wal::{Change, Consumer, Damage, Log, OffsetSet, Reader};

/// How much was delivered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// Events.
    pub events: u64,
    /// Files that were completed.
    pub files: u64,
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, next| Self {
            events: sum.events + next.events,
            files: sum.files + next.files,
        })
    }
}

/// What a sink can ask of the log that it reads.
pub struct Channel<'a> {
    log: &'a Log,
    sink_name: &'a str,
    claims: Consumer,
    /// Claimed by this sink, and given back if it fails.
    pub(crate) held: OffsetSet,
    pub(crate) tally: Tally,
}

impl<'a> Channel<'a> {
    pub(crate) fn new(log: &'a Log, sink_name: &'a str) -> Self {
        Self { log, sink_name, claims: log.consumer(), held: OffsetSet::default(), tally: Tally::default() }
    }

    /// The local disk.
    pub fn disk(&self) -> &'a Arc<dyn Disk> {
        self.log.disk()
    }

    /// The name of the sink.
    pub fn sink_name(&self) -> &'a str {
        self.sink_name
    }

    /// Records that events are durable at their destination, in one frame with `changes`.
    pub fn deliver(&mut self, offsets: OffsetSet, mut changes: Vec<Change>) -> Result<()> {
        self.held.subtract(&offsets);
        self.tally.events += offsets.len();
        if !offsets.is_empty() {
            changes.push(Change::Deliver(offsets));
        }
        self.record(&changes)
    }

    /// Stores changes without waiting. They become durable in order.
    pub fn record(&self, changes: &[Change]) -> Result<()> {
        if !changes.is_empty() {
            drop(self.log.record(changes)?);
        }
        Ok(())
    }

    /// Stores changes, and returns once they are durable.
    pub fn record_durably(&self, changes: &[Change]) -> Result<()> {
        Ok(self.log.append(&flumen_wal::Batch::new(), changes).map(drop)?)
    }

    /// Keeps events with this sink even if it fails: it is past the point of writing them again.
    pub fn keep(&mut self, offsets: &OffsetSet) {
        self.held.subtract(offsets);
    }

    /// Gives events back, to be claimed again.
    pub fn give_back(&mut self, offsets: &OffsetSet) {
        self.held.subtract(offsets);
        self.claims.release(offsets);
    }

    /// A reader, for a sink that holds events by their offsets alone.
    pub fn reader(&self) -> Reader {
        self.log.reader()
    }

    /// Gives up on held events that can no longer be read.
    pub fn write_off(&mut self, damage: &Damage) -> Result<()> {
        self.claims.write_off(damage)?;
        self.held.remove(damage.offsets.clone());
        tracing::error!("{damage}");
        Ok(())
    }
}
