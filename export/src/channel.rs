//! One sink's view of its channel, and the account of the events that it holds.

use std::sync::Arc;
use std::task::Waker;

use anyhow::Result;
use flumen_component::SinkMeter;
use flumen_host::disk::Disk;
use flumen_wal::{Batch, Bell, Change, Consumer, Damage, Log, OffsetSet, Reader};
use serde::{Deserialize, Serialize};

use crate::health::{Reporter, Role};
use crate::letters::Graveyard;

/// Says where events went. It stays in the log as long as they do, so an export can tell what is missing.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub sink: String,
    /// With its store, if they went into a file.
    pub file: Option<String>,
    pub offsets: OffsetSet,
}

impl Receipt {
    pub(crate) const TOPIC: &str = "receipt";
}

/// What a sink can ask of the log that it reads.
pub struct Channel<'a> {
    pub(crate) log: &'a Log,
    sink_name: &'a str,
    claims: Consumer,
    graveyard: &'a Graveyard,
    reporter: Reporter,
    /// Claimed by this sink, and given back if it fails.
    pub(crate) held: OffsetSet,
    pub(crate) meter: &'a SinkMeter,
    /// What the sink's thread waits on.
    pub(crate) bell: Bell,
}

impl<'a> Channel<'a> {
    pub(crate) fn new(
        log: &'a Log,
        sink_name: &'a str,
        graveyard: &'a Graveyard,
        meter: &'a SinkMeter,
    ) -> Self {
        let (claims, reporter) = (log.consumer(), Reporter::new(sink_name, log));
        let (held, bell) = (OffsetSet::default(), Bell::default());
        Self { log, sink_name, claims, graveyard, reporter, held, meter, bell }
    }

    /// Has the sink tended at once, as when a reply has come on another thread.
    pub fn waker(&self) -> Waker {
        self.bell.waker()
    }

    /// The local disk.
    pub fn disk(&self) -> &'a Arc<dyn Disk> {
        self.log.disk()
    }

    /// The name of the sink.
    pub fn sink_name(&self) -> &'a str {
        self.sink_name
    }

    /// Records that events are durable at their destination.
    pub fn deliver(&mut self, offsets: OffsetSet) -> Result<()> {
        self.deliver_into([(None, offsets)], Vec::new())
    }

    /// The same for the events of files, in one frame with `changes`.
    pub(crate) fn deliver_into(
        &mut self,
        files: impl IntoIterator<Item = (Option<String>, OffsetSet)>,
        mut changes: Vec<Change>,
    ) -> Result<()> {
        let mut delivered = OffsetSet::default();
        for (file, offsets) in files.into_iter().filter(|(_, offsets)| !offsets.is_empty()) {
            delivered.merge(&offsets);
            changes
                .push(Change::note(Receipt::TOPIC, &Receipt { sink: self.sink_name.into(), file, offsets }));
        }
        if !delivered.is_empty() {
            self.held.subtract(&delivered);
            self.meter.delivered.add(delivered.len());
            changes.push(Change::Deliver(delivered));
            changes.extend(self.reporter.success());
        }
        self.record(&changes)
    }

    /// Sets events aside as dead letters, since no further attempt could deliver them. Near the bound,
    /// some stay in `offsets`. `changes` is told which, and what it returns commits with the letters.
    pub fn bury(
        &mut self,
        offsets: &mut OffsetSet,
        reason: &str,
        changes: impl FnOnce(&OffsetSet) -> Vec<Change>,
    ) -> Result<()> {
        let mut buried = offsets.clone();
        self.graveyard.bury(self, offsets, reason, changes)?;
        buried.subtract(offsets);
        self.held.subtract(&buried);
        Ok(())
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
        Ok(self.log.append(&Batch::new(), changes).map(drop)?)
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
        self.meter.read_failures.add(1);
        tracing::error!("{damage}");
        Ok(())
    }

    /// Says what is wrong with the sink now, if anything.
    pub(crate) fn report(&mut self, trouble: Option<&str>) {
        self.reporter.report(trouble, self.log);
    }

    /// Says what part the sink has in its group now.
    pub(crate) fn report_role(&mut self, role: Role) {
        self.reporter.report_role(role, self.log);
    }

    /// Stores what has been held back of the reports, for when the sink ends.
    pub(crate) fn finish_reports(&mut self) {
        self.reporter.flush(self.log);
    }
}
