//! A source's positions, as its channels store them.
//!
//! Every channel stores every position, in the same frame as the events before it. A crash can
//! leave the channels at different positions. The source then resumes from the lowest, ends a batch
//! at each of the others, and each channel skips what it has.
//!
//! A key is added or removed only while all channels agree on it. So a channel that lacks a key
//! has missed no events.

use std::collections::BTreeMap;

use flumen_wal::{Batch, Change, Error, Events, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::Outlet;

/// Keeps a frame of positions well below the log's limit.
const MAX_UPDATES_PER_FRAME: usize = 4096;

/// Where a source stands in one of its inputs.
pub trait Position: Clone + Serialize + DeserializeOwned {
    /// A number that grows with every event that is read.
    fn progress(&self) -> u64;
}

/// A count of events or bytes.
impl Position for u64 {
    fn progress(&self) -> u64 {
        *self
    }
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

/// Where a balancing selector's count of an input's events is stored, beside the input's position.
fn turn_key(key: &str) -> String {
    format!("turn/{key}")
}

impl Outlet {
    /// Sends a batch with the position after it, without waiting for the sync. The key must be one that
    /// was resumed or added, and the batch must not pass its [next stop](Self::next_stop).
    pub fn send_to(&mut self, batch: &Batch<'_>, key: &str, position: &impl Position) -> Result<()> {
        if !std::mem::replace(&mut self.has_stored_company, true) {
            self.store_company()?;
        }
        let (mut changes, mut turn) = (vec![Change::put(key, position)], 0);
        if self.routing.routes.balances() {
            // Inputs start at different channels, or many short ones would all fill the first.
            turn = self.turns.get(key).copied().unwrap_or_else(|| xxh3_64(key.as_bytes()) >> 32);
            self.turns.insert(key.to_owned(), turn + batch.len() as u64);
            changes.push(Change::put(turn_key(key), &self.turns[key]));
        }
        let lacks_it = |outlet: &Self, channel| outlet.stored_progress(key, channel) < position.progress();
        self.route(batch, turn, |outlet, channel| lacks_it(outlet, channel).then_some(&changes[..]))?;
        if self.next_stop(key, position.progress()).is_none() {
            self.uneven.remove(key);
        }
        Ok(())
    }

    /// Where to go on in the input of this key. One that is new is added, at `first`.
    pub fn position<P: Position>(&mut self, key: &str, first: P) -> Result<P> {
        match self.resume(key)?.into_iter().find(|stored| stored.key == key) {
            Some(Stored { furthest, behind, .. }) => Ok(behind.unwrap_or(furthest)),
            None => self.update(&[(key.to_owned(), Some(first.clone()))]).map(|()| first),
        }
    }

    /// Adds, changes or, with `None`, removes positions, without events.
    pub fn update<P: Position>(&mut self, updates: &[(String, Option<P>)]) -> Result<()> {
        if updates.is_empty() {
            return Ok(());
        }
        self.level()?;
        for (channel, log) in self.logs.iter().enumerate() {
            let changes = updates.iter().flat_map(|(key, position)| {
                let turn = self.turns.get(key);
                match position {
                    Some(position) if self.stored_progress(key, channel) > position.progress() => {
                        [None, None]
                    }
                    Some(position) => {
                        [turn.map(|turn| Change::put(turn_key(key), turn)), Some(Change::put(key, position))]
                    }
                    None => [Some(Change::Delete(key.clone())), turn.map(|_| Change::Delete(turn_key(key)))],
                }
            });
            for frame in changes.flatten().collect::<Vec<_>>().chunks(MAX_UPDATES_PER_FRAME) {
                drop(log.record(frame)?);
            }
        }
        for (key, _) in updates.iter().filter(|(_, position)| position.is_none()) {
            self.turns.remove(key);
        }
        self.level()
    }

    /// The stored positions whose keys begin with `prefix`.
    pub fn resume<P: Position>(&mut self, prefix: &str) -> Result<Vec<Stored<P>>> {
        let mut by_key = BTreeMap::<String, Vec<Option<P>>>::new();
        for (channel, log) in self.logs.iter().enumerate() {
            for (key, position) in log.inspect(|state| state.under::<P>(prefix))? {
                by_key.entry(key).or_insert_with(|| vec![None; self.logs.len()])[channel] = Some(position);
            }
        }
        let (mut stored, mut missing, skips) = (Vec::new(), Vec::new(), self.skipping_channels()?);
        for (key, positions) in &mut by_key {
            if positions.iter().zip(&skips).any(|(position, skips)| position.is_some() && !skips) {
                positions
                    .iter_mut()
                    .zip(&skips)
                    .filter(|(_, skips)| **skips)
                    .for_each(|(position, _)| *position = None);
            }
            let known = || positions.iter().flatten();
            let ends = known()
                .min_by_key(|known| known.progress())
                .zip(known().max_by_key(|known| known.progress()));
            let (lowest, furthest) = ends.expect("a channel has it");
            if known().count() < positions.len() {
                missing.push((key.clone(), Some(lowest.clone())));
            }
            let is_lowest =
                |position: &Option<P>| position.as_ref().map(P::progress) == Some(lowest.progress());
            let log = &self.logs[positions.iter().position(is_lowest).expect("it was found")];
            self.turns
                .extend(log.inspect(|state| state.get(&turn_key(key)))?.map(|turn| (key.clone(), turn)));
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

    /// Brings all channels to the same durable point. One channel needs no waiting for that.
    fn level(&self) -> Result<()> {
        if self.logs.len() > 1 { self.flush() } else { Ok(()) }
    }

    fn stored_progress(&self, key: &str, channel: usize) -> u64 {
        self.uneven.get(key).map_or(0, |progress| progress[channel])
    }
}
