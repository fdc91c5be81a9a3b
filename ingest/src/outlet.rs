//! A source's way into its channels, and the keeper of its positions.
//!
//! Every channel stores every position, in the same frame as the events before it. A crash can
//! leave the channels at different positions. The source then resumes from the lowest, ends a batch
//! at each of the others, and each channel skips what it has.
//!
//! A key is added or removed only while all channels agree on it. So a channel that lacks a key
//! has missed no events.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use flumen_component::{SourceMeter, Stop};
use flumen_wal::{Ack, Batch, Change, Error, Events, Log, LogId, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How often a source looks whether a full log has room again.
pub(crate) const FULL_LOG_POLL: Duration = Duration::from_millis(20);

/// Keeps a frame of positions well below the log's limit.
const MAX_UPDATES_PER_FRAME: usize = 4096;

/// Where a source stands in one of its inputs.
pub trait Position: Clone + Serialize + DeserializeOwned {
    /// A number that grows with every event that is read.
    fn progress(&self) -> u64;
}

/// A position as the channels have it.
pub struct Stored<P> {
    /// Its key.
    pub key: String,
    /// The furthest that any has, which says most about the input.
    pub furthest: P,
    /// The lowest, if they differ. Reading goes on from there.
    pub behind: Option<P>,
}

/// Writes a source's batches to all its channels.
pub struct Outlet {
    source_name: String,
    logs: Vec<Arc<Log>>,
    agent_logs: Vec<LogId>,
    stop: Stop,
    meter: Arc<SourceMeter>,
    /// For the keys on which the channels disagree: each channel's progress.
    uneven: HashMap<String, Vec<u64>>,
}

impl Outlet {
    /// An outlet into `logs`, which are some of the agent's.
    pub fn new(source_name: String, logs: Vec<Arc<Log>>, agent_logs: Vec<LogId>, stop: Stop) -> Self {
        Self { source_name, logs, agent_logs, stop, meter: Arc::default(), uneven: HashMap::new() }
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

    /// Whether every channel would take a batch now.
    pub fn has_room(&self) -> bool {
        self.logs.iter().all(|log| log.has_room())
    }

    /// Sends a batch that has no position. It is durable once all the acknowledgements say so.
    pub fn send(&self, batch: &Batch<'_>) -> Result<Vec<Ack>> {
        self.count(batch, || self.logs.iter().map(|log| self.submit(log, batch, &[])).collect())
    }

    /// Sends a batch with the position after it, without waiting for the sync.
    pub fn send_to(&mut self, batch: &Batch<'_>, key: &str, position: &impl Position) -> Result<()> {
        let change = [Change::put(key, position)];
        let lacks_it = |(channel, _): &(usize, _)| self.stored_progress(key, *channel) < position.progress();
        let mut logs = self.logs.iter().enumerate().filter(lacks_it);
        self.count(batch, || logs.try_for_each(|(_, log)| self.submit(log, batch, &change).map(drop)))?;
        if self.next_stop(key, position.progress()).is_none() {
            self.uneven.remove(key);
        }
        Ok(())
    }

    /// Adds, changes or, with `None`, removes positions, without events.
    pub fn update<P: Position>(&mut self, updates: &[(String, Option<P>)]) -> Result<()> {
        if updates.is_empty() {
            return Ok(());
        }
        self.level()?;
        for (channel, log) in self.logs.iter().enumerate() {
            let changes = updates.iter().filter_map(|(key, position)| match position {
                Some(position) if self.stored_progress(key, channel) > position.progress() => None,
                Some(position) => Some(Change::put(key, position)),
                None => Some(Change::Delete(key.clone())),
            });
            for frame in changes.collect::<Vec<_>>().chunks(MAX_UPDATES_PER_FRAME) {
                drop(log.record(frame)?);
            }
        }
        self.level()
    }

    /// The stored positions whose keys begin with `prefix`.
    pub fn resume<P: Position>(&mut self, prefix: &str) -> Result<Vec<Stored<P>>> {
        let mut by_key = BTreeMap::<String, Vec<Option<P>>>::new();
        for (channel, log) in self.logs.iter().enumerate() {
            for (key, position) in log.state().under::<P>(prefix)? {
                by_key.entry(key).or_insert_with(|| vec![None; self.logs.len()])[channel] = Some(position);
            }
        }
        let (mut stored, mut missing) = (Vec::new(), Vec::new());
        for (key, positions) in &by_key {
            let known = || positions.iter().flatten();
            let ends = known()
                .min_by_key(|known| known.progress())
                .zip(known().max_by_key(|known| known.progress()));
            let (lowest, furthest) = ends.expect("a channel has it");
            if known().count() < positions.len() {
                missing.push((key.clone(), Some(lowest.clone())));
            }
            let behind = (lowest.progress() < furthest.progress()).then(|| lowest.clone());
            if behind.is_some() {
                let progress =
                    positions.iter().map(|position| position.as_ref().unwrap_or(lowest).progress());
                self.uneven.insert(key.clone(), progress.collect());
            }
            stored.push(Stored { key: key.clone(), furthest: furthest.clone(), behind });
        }
        self.update(&missing)?;
        Ok(stored)
    }

    /// Visits the batches that were sent with `key` since then, as far as the log still has them.
    pub fn replay<P: Position, E: From<Error>>(
        &self,
        key: &str,
        since_ms: i64,
        mut visit: impl FnMut(P, Events<'_>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let furthest = (0..self.logs.len()).max_by_key(|&channel| {
            (self.stored_progress(key, channel), self.logs[channel].offsets().count())
        });
        let Some(mut reader) = furthest.map(|channel| self.logs[channel].reader()) else { return Ok(()) };
        reader.seek_time(since_ms)?;
        loop {
            match reader.read() {
                Ok(Some(events)) => {
                    events.stored_with(key)?.map_or(Ok(()), |position| visit(position, events))?
                }
                Ok(None) => return Ok(()),
                Err(Error::Damaged(_)) => {}
                Err(Error::Expired { oldest, .. }) => reader.seek(oldest),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Takes the channels that are past `position` back to it, since the input has lost what followed.
    pub fn rewind(&mut self, key: &str, position: &impl Position) -> Result<()> {
        for (channel, log) in self.logs.iter().enumerate() {
            let progress = self.uneven.get_mut(key).map(|progress| &mut progress[channel]);
            if progress.as_ref().is_none_or(|progress| **progress > position.progress()) {
                drop(log.record(&[Change::put(key, position)])?);
                progress.into_iter().for_each(|progress| *progress = position.progress());
            }
        }
        self.level()
    }

    /// The progress at which the next batch must end, because a channel has stored up to there.
    pub fn next_stop(&self, key: &str, progress: u64) -> Option<u64> {
        self.uneven.get(key)?.iter().copied().filter(|stored| *stored > progress).min()
    }

    /// Returns once all that was sent is durable.
    pub fn flush(&self) -> Result<()> {
        self.logs.iter().try_for_each(|log| log.flush())
    }

    /// Brings all channels to the same durable point. One channel needs no waiting for that.
    fn level(&self) -> Result<()> {
        if self.logs.len() > 1 { self.flush() } else { Ok(()) }
    }

    fn stored_progress(&self, key: &str, channel: usize) -> u64 {
        self.uneven.get(key).map_or(0, |progress| progress[channel])
    }

    fn count<T>(&self, batch: &Batch<'_>, send: impl FnOnce() -> Result<T>) -> Result<T> {
        let (meter, events) = (&self.meter, batch.len() as u64);
        meter.received.add(events);
        meter.received_batches.add(1);
        let sent = send().inspect_err(|_| meter.write_failures.add(1))?;
        meter.accepted.add(events);
        meter.accepted_batches.add(1);
        Ok(sent)
    }

    /// Sources ask for room first. If it went meanwhile, this waits: other channels have the batch.
    fn submit(&self, log: &Log, batch: &Batch<'_>, changes: &[Change]) -> Result<Ack> {
        loop {
            match log.submit(batch, changes) {
                Err(Error::Full) if !self.stop.is_raised() => flumen_host::thread::sleep(FULL_LOG_POLL),
                submitted => return submitted,
            }
        }
    }
}
