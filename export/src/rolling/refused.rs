//! Events that a sink's format or destination cannot hold, on their way to becoming dead letters.

use std::time::Duration;

use anyhow::Result;
use flumen_component::Retry;
use flumen_host::Instant;
use flumen_wal::{Events, OffsetSet};

use crate::format::{Format, Shape};
use crate::store::concerns_one_path;
use crate::{Channel, Pace};

/// They are gathered for this long, since the list of dead letters has a limit on its entries.
const GATHERING: Duration = Duration::from_secs(30);

/// While no more dead letters fit, the sink stops at this many, which bounds their memory.
const MAX_EVENTS: u64 = 4 << 20;

#[derive(Default)]
pub(crate) struct Refused {
    offsets: OffsetSet,
    /// That of the first, and whether a later one had another.
    reason: String,
    has_other_reasons: bool,
    due_at: Option<Instant>,
    retry: Retry,
}

impl Refused {
    /// Takes runs off the front of `events`, keeps those that `format` refuses, and returns the first other one.
    pub(crate) fn sift<'a>(
        &mut self,
        events: &mut Events<'a>,
        format: &Format,
    ) -> Result<Option<(Events<'a>, Shape)>> {
        while !events.is_empty() {
            let (run, verdict) = format.judge(*events)?;
            *events = events.within(run.offsets().end..u64::MAX);
            match verdict {
                Ok(shape) => return Ok(Some((run, shape))),
                Err(reason) => self.add(&run.offsets().into(), reason),
            }
        }
        Ok(None)
    }

    pub(crate) fn add(&mut self, offsets: &OffsetSet, reason: String) {
        if self.offsets.is_empty() {
            *self = Self { reason, due_at: Some(Instant::now() + GATHERING), ..Self::default() };
        } else {
            self.has_other_reasons |= reason != self.reason;
        }
        self.offsets.merge(offsets);
    }

    /// How many they are, and why, if there are any.
    pub(crate) fn summary(&self) -> Option<(u64, String)> {
        let others = if self.has_other_reasons { ", among other reasons" } else { "" };
        (!self.offsets.is_empty()).then(|| (self.offsets.len(), format!("{}{others}", self.reason)))
    }

    /// Buries them if that is due, and returns when it next will be.
    pub(crate) fn tend(&mut self, pace: Pace, channel: &mut Channel<'_>) -> Result<Option<Instant>> {
        let (Some(oldest), Some(due_at)) = (self.offsets.first(), self.due_at) else { return Ok(None) };
        let is_due = due_at <= Instant::now() || pace.wants_delivered(oldest) || !self.has_room();
        if is_due && self.retry.resting_until().is_none() {
            let (_, reason) = self.summary().expect("there are some");
            match channel.bury(&mut self.offsets, &reason, |_| Vec::new()) {
                Err(error) if concerns_one_path(&error) => self.retry.failed_quietly(error),
                buried => buried.map(|()| self.retry = Retry::default())?,
            }
        }
        Ok(self.retry.resting_until().or(self.due_at).filter(|_| !self.offsets.is_empty()))
    }

    pub(crate) fn has_room(&self) -> bool {
        self.offsets.len() < MAX_EVENTS
    }

    pub(crate) fn trouble(&self) -> Option<&str> {
        self.retry.cause()
    }
}
