//! A source's way into its channels.

mod company;
mod positions;
mod repeats;
mod routing;
mod selector;
mod stall;
mod topics;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use flumen_component::{Printable, Retry, SourceMeter, Stop};
use flumen_host::Instant;
use flumen_wal::{Ack, Batch, Bell, Change, Error, Log, LogId, Result};

pub use positions::{Position, Stored};
pub use routing::{Refusal, Routing};
pub use selector::{SELECTORS, Selector};
pub use stall::source_stall;

/// How often a source looks whether a full log has room again.
pub(crate) const FULL_LOG_POLL: Duration = Duration::from_millis(20);

/// After a stop, events that cannot be had again wait this long for room.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// Submits a frame to a channel, and makes refused events its dead letters in the same frame. After an
/// error, none of that has happened.
pub type LetterBox = Box<dyn Fn(&Batch<'_>, &[Change], &[Refusal]) -> anyhow::Result<Ack> + Send>;

/// Takes a source's batches through its interceptors and selector, into its channels.
pub struct Outlet {
    source_name: String,
    logs: Vec<Arc<Log>>,
    agent_logs: Vec<LogId>,
    routing: Routing,
    /// The channel that takes the dead letters, and how.
    letters: Option<(usize, LetterBox)>,
    letters_retry: Cell<Retry>,
    /// Whether a batch waits until its dead letters can be kept, or is refused as by a full channel.
    pub(crate) waits_for_letters: bool,
    stop: Stop,
    gives_up_at: Option<Instant>,
    bell: Bell,
    meter: Arc<SourceMeter>,
    /// For the keys on which the channels disagree: each channel's progress.
    uneven: HashMap<String, Vec<u64>>,
    /// For a balancing selector: how many events each key has had, and those with no key.
    turns: HashMap<String, u64>,
    keyless_turn: u64,
    has_stored_company: bool,
    has_too_many_topics: bool,
    /// How many more series of other agents may be added before they are counted again.
    room_for_series: usize,
}

impl Outlet {
    /// An outlet that copies every event into `logs`, which are some of the agent's.
    pub fn new(source_name: String, logs: Vec<Arc<Log>>, agent_logs: Vec<LogId>, stop: Stop) -> Self {
        let bell = Bell::default();
        stop.notify(&bell.waker());
        Self {
            source_name,
            routing: Routing::to_all(logs.len()),
            logs,
            agent_logs,
            letters: None,
            letters_retry: Cell::default(),
            waits_for_letters: true,
            stop,
            gives_up_at: None,
            bell,
            meter: Arc::default(),
            uneven: HashMap::new(),
            turns: HashMap::new(),
            keyless_turn: 0,
            has_stored_company: false,
            has_too_many_topics: false,
            room_for_series: 0,
        }
    }

    /// The same with interceptors and a selector. The first channel that is required gets the dead letters.
    pub fn routed(mut self, routing: Routing, letter_box_of: impl FnOnce(usize) -> LetterBox) -> Self {
        let keeper = routing.routes.is_optional.iter().position(|is_optional| !is_optional);
        (self.routing, self.letters) = (routing, keeper.map(|channel| (channel, letter_box_of(channel))));
        self
    }

    /// What the source has done.
    pub fn meter(&self) -> &Arc<SourceMeter> {
        &self.meter
    }

    /// The name of the source.
    pub fn source_name(&self) -> &str {
        &self.source_name
    }

    /// Raised when the source should end.
    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    pub(crate) fn logs(&self) -> &[Arc<Log>] {
        &self.logs
    }

    pub(crate) fn is_agents_log(&self, id: LogId) -> bool {
        self.agent_logs.contains(&id)
    }

    /// Whether every channel that is required would take a batch now.
    pub fn has_room(&self) -> bool {
        self.logs
            .iter()
            .zip(&self.routing.routes.is_optional)
            .all(|(log, is_optional)| *is_optional || log.has_room())
    }

    /// Waits until there is room. Returns false if the source should end instead.
    pub fn wait_for_room(&self) -> bool {
        while !self.has_room() && self.rest(FULL_LOG_POLL) {}
        !self.stop.is_raised()
    }

    /// Pauses. Returns false, and at once, if the source should end.
    pub fn rest(&self, time: Duration) -> bool {
        if !self.stop.is_raised() {
            self.bell.wait(time);
        }
        !self.stop.is_raised()
    }

    /// Sends a batch that has no position. It is durable once all the acknowledgements say so.
    pub fn send(&mut self, batch: &Batch<'_>) -> Result<Vec<Ack>> {
        let turn = self.keyless_turn;
        self.keyless_turn += batch.len() as u64;
        self.route(batch, turn, |_, _| Some(&[]))
    }

    /// Sends a batch whose writer will never learn what became of it. If there is no room by the end of a
    /// stop, it is counted and reported.
    pub(crate) fn send_unanswered(&mut self, batch: &Batch<'_>) -> Result<()> {
        while !self.has_room()
            && !self.rest(FULL_LOG_POLL)
            && Instant::now() < *self.gives_up_at.get_or_insert(Instant::now() + LAST_WAIT)
        {
            flumen_host::thread::sleep(FULL_LOG_POLL);
        }
        match self.send(batch) {
            Err(Error::Full) => self.report_lost(
                batch.len() as u64,
                "events came that a full channel had no room for before the stop",
            ),
            sent => drop(sent?),
        }
        Ok(())
    }

    /// Returns once all that was sent is durable.
    pub fn flush(&self) -> Result<()> {
        self.logs.iter().try_for_each(|log| log.flush())
    }

    /// Counts messages that came and could not be stored, and reports them as their number doubles.
    pub(crate) fn report_lost(&self, count: u64, what: impl std::fmt::Display) {
        if let Some(total) = self.meter.lost.add_until_doubled(count) {
            let name = &self.source_name;
            tracing::warn!(
                "{}",
                Printable(format_args!("source {name}: {what} ({total} not stored so far)"))
            );
        }
    }

    /// `changes_for` says what each channel stores with its share, or that it has the batch already.
    fn route<'c>(
        &mut self,
        batch: &Batch<'_>,
        turn: u64,
        changes_for: impl Fn(&Self, usize) -> Option<&'c [Change]>,
    ) -> Result<Vec<Ack>> {
        let (sorted, none, events) = (self.routing.sort(batch, turn), Batch::new(), batch.len() as u64);
        self.meter.received.add(events);
        self.meter.received_batches.add(1);
        let mut acks = Vec::new();
        // Dead letters first: if they are refused, no channel has anything yet.
        let (count, first) = (self.logs.len(), self.letters.as_ref().map_or(0, |(keeper, _)| *keeper));
        for channel in (first..count).chain(0..first) {
            let Some(changes) = changes_for(self, channel) else { continue };
            let share = sorted.share_of(channel).unwrap_or(&none);
            let submitted = match &self.letters {
                Some((keeper, letter_box)) if *keeper == channel && !sorted.refusals.is_empty() => {
                    self.post(letter_box, share, changes, &sorted.refusals)
                }
                _ if share.is_empty() && changes.is_empty() => continue,
                _ => self.submit(channel, share, changes),
            };
            acks.push(submitted.inspect_err(|_| self.meter.write_failures.add(1))?);
        }
        self.meter.accepted.add(events);
        self.meter.accepted_batches.add(1);
        self.meter.filtered.add(sorted.filtered);
        Ok(acks)
    }

    /// Sources ask for room first. If it went meanwhile, this waits: other channels have the batch.
    fn submit(&self, channel: usize, batch: &Batch<'_>, changes: &[Change]) -> Result<Ack> {
        let log = &self.logs[channel];
        loop {
            match log.submit(batch, changes) {
                Err(Error::Full) if self.routing.routes.is_optional[channel] => {
                    if let Some(total) = self.meter.skipped.add_until_doubled(batch.len() as u64) {
                        let (name, dir) = (&self.source_name, log.dir().display());
                        let what = format!("the optional channel in {dir} is full, and misses events");
                        tracing::warn!(
                            "{}",
                            Printable(format_args!("source {name}: {what} ({total} so far)"))
                        );
                    }
                    return log.record(changes);
                }
                Err(Error::Full) if self.rest(FULL_LOG_POLL) => {}
                submitted => return submitted,
            }
        }
    }

    /// Like [`Self::submit`], and waits as well while the dead letters cannot be kept.
    fn post(
        &self,
        letter_box: &LetterBox,
        batch: &Batch<'_>,
        changes: &[Change],
        refusals: &[Refusal],
    ) -> Result<Ack> {
        let (subject, mut retry) = (|| format!("source {}", self.source_name), self.letters_retry.take());
        let ack = loop {
            match letter_box(batch, changes, refusals).map_err(anyhow::Error::downcast) {
                Ok(ack) => break ack,
                Err(Ok(Error::Full)) => retry.failed_quietly(Error::Full),
                Err(Ok(error)) => return Err(error),
                Err(Err(error)) => retry.failed(subject(), error),
            }
            let pause = retry.resting_until().map(|until| until - Instant::now());
            if !self.waits_for_letters || !self.rest(pause.unwrap_or_default()) {
                self.letters_retry.set(retry);
                return Err(Error::Full);
            }
        };
        retry.succeeded(subject());
        for Refusal { step, reason, events } in refusals {
            if let Some(total) = self.meter.refused.add_until_doubled(events.len() as u64) {
                let what = format!("{step} has refused an event ({total} in flumen dead-letters so far)");
                tracing::error!("{}", Printable(format_args!("{}: {what}: {reason}", subject())));
            }
        }
        Ok(ack)
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        if let lost @ 1.. = self.meter.lost.get() {
            tracing::warn!(
                "source {} has ended, with {lost} messages not stored in all",
                Printable(&self.source_name)
            );
        }
    }
}
