//! The rolling writer as a sink, which keeps its account in the log.

use anyhow::Result;
use flumen_component::SinkMeter;
use flumen_host::Instant;
use flumen_wal::{Change, Damage, Events, OffsetSet, Reader};

use super::{Attempt, Blueprint, Intent, Ledger, OnRefusal, Refused, RollingWriter, commit};
use crate::store::Store;
use crate::{Channel, Pace, Sink};

pub(crate) struct RollingSink {
    description: String,
    blueprint: Blueprint,
    writer: RollingWriter,
    refused: Refused,
}

impl RollingSink {
    pub(crate) fn new(description: String, blueprint: Blueprint) -> Self {
        Self {
            description,
            writer: RollingWriter::new(&blueprint, OnRefusal::Wait),
            blueprint,
            refused: Refused::default(),
        }
    }
}

impl Sink for RollingSink {
    fn destination(&self) -> String {
        self.description.clone()
    }

    fn write(&mut self, mut events: Events<'_>, channel: &mut Channel<'_>) -> Result<()> {
        self.writer.begin_turn();
        while let Some((stem, mut run)) = self.blueprint.router.route(events) {
            events = events.within(run.offsets().end..u64::MAX);
            while let Some((part, shape)) = self.refused.sift(&mut run, &self.blueprint.destination.format)? {
                self.writer.write(stem, shape, part, channel)?;
            }
        }
        Ok(())
    }

    fn tend(&mut self, pace: Pace, channel: &mut Channel<'_>) -> Result<Option<Instant>> {
        let due = [self.writer.tend(pace, channel)?, self.refused.tend(pace, channel)?];
        Ok(due.into_iter().flatten().min())
    }

    fn has_room(&self) -> bool {
        self.writer.has_room() && self.refused.has_room()
    }

    fn trouble(&self) -> Option<&str> {
        self.writer.trouble.as_deref().or(self.refused.trouble())
    }

    fn abandon(&mut self) {
        self.writer.abandon();
        self.refused = Refused::default();
    }

    fn blueprint(&self) -> Option<Blueprint> {
        Some(self.blueprint.clone())
    }
}

impl Ledger for Channel<'_> {
    fn announce(&mut self, attempts: &[&Attempt]) -> Result<()> {
        self.record_durably(
            &attempts.iter().map(|attempt| Change::put(attempt.key(), attempt)).collect::<Vec<_>>(),
        )
    }

    fn dismiss(&mut self, attempts: &[Attempt]) -> Result<()> {
        self.record(&attempts.iter().map(|attempt| Change::Delete(attempt.key())).collect::<Vec<_>>())
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn intend(&mut self, files: &[Intent], _: &dyn Store) -> Result<()> {
        commit::intend(files, self)
    }

    fn publish(&mut self, intents: &mut Vec<Intent>, store: &dyn Store) -> Result<()> {
        commit::publish(intents, store, self)
    }

    fn refuse(&mut self, offsets: &mut OffsetSet, reason: &str) -> Result<()> {
        self.bury(offsets, reason, |_| Vec::new())
    }

    fn write_off(&mut self, damage: &Damage) -> Result<()> {
        Channel::write_off(self, damage)
    }

    fn reader(&self) -> Result<Reader> {
        Ok(Channel::reader(self))
    }

    fn meter(&self) -> &SinkMeter {
        self.meter
    }
}
