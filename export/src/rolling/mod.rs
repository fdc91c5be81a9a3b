//! The rolling writer: sorts events into buckets, and ends and commits their files, on any store.
//!
//! A few buckets stream into open files. The others only note offsets, and read their events back
//! from the log when they are due. So the number of buckets costs neither buffers nor sockets, and
//! does not make files smaller. A bucket whose folder is refused waits in the same way, alone.

mod blueprint;
mod bucket;
mod closer;
mod commit;
mod gathered;
mod ledger;
mod policy;
mod pool;
mod refused;
mod sink;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use anyhow::Result;
use flumen_component::Retry;
use flumen_host::Instant;
use flumen_wal::Events;

use crate::Pace;
use crate::format::Shape;
pub use blueprint::Blueprint;
pub(crate) use blueprint::Destination;
use bucket::Bucket;
use closer::Ended;
pub(crate) use commit::{Attempt, Intent, publish, sync_folders};
pub(crate) use ledger::Ledger;
pub(crate) use policy::{Naming, Roll};
pub(crate) use pool::OnRefusal;
use pool::{Demand, Pool};
pub(crate) use refused::Refused;
pub(crate) use sink::RollingSink;

/// While events keep coming, the buckets are looked over this often. Files that have ended by then
/// share one commit.
const REVIEW_PERIOD: Duration = Duration::from_millis(20);

/// How soon an idle sink looks again at files that are being closed.
const CLOSER_POLL: Duration = Duration::from_millis(2);

/// An open file that has had no event for this long writes out its buffer, and frees it.
const FLUSH_AFTER: Duration = Duration::from_millis(250);

/// Bounds the memory for offsets, here and in the log's delivery state. When healthy buckets hold
/// half of it they roll; at all of it, which takes folders that are refused, the sink takes no more.
const MAX_OFFSET_BYTES: u64 = 24 << 20;

/// While there is a backlog, this many buckets may hold events whatever is configured. To end the least
/// recently used would make a file of each one's share of every few batches.
const BACKLOG_BUCKETS: usize = 10_000;

pub(crate) struct RollingWriter {
    /// By their keys: the stem, and the shape of their events if they have one.
    buckets: BTreeMap<String, Bucket>,
    max_buckets: usize,
    pool: Pool,
    /// Closed, and void should the commit fail.
    uncommitted: Vec<Ended>,
    /// Committed, and not yet renamed.
    intents: Vec<Intent>,
    rename_retry: Retry,
    review_at: Instant,
    turn_began: Instant,
    offset_bytes: u64,
    /// What is wrong with a folder that is being waited for.
    trouble: Option<String>,
}

impl RollingWriter {
    pub(crate) fn new(blueprint: &Blueprint, on_refusal: OnRefusal) -> Self {
        Self {
            buckets: BTreeMap::new(),
            max_buckets: blueprint.max_buckets,
            pool: Pool::new(blueprint, on_refusal),
            uncommitted: Vec::new(),
            intents: Vec::new(),
            rename_retry: Retry::default(),
            review_at: Instant::now(),
            turn_began: Instant::now(),
            offset_bytes: 0,
            trouble: None,
        }
    }

    /// Comes before the writes of each batch.
    pub(crate) fn begin_turn(&mut self) {
        self.turn_began = Instant::now();
        self.pool.begin_turn();
    }

    /// Takes events of one shape for the bucket of `stem`, which is its folder, a slash and its file prefix.
    pub(crate) fn write(
        &mut self,
        stem: &str,
        shape: Shape,
        events: Events<'_>,
        ledger: &mut dyn Ledger,
    ) -> Result<()> {
        // No path has a NUL.
        let key = if shape == 0 { stem } else { &format!("{stem}\0{shape:x}") };
        let bucket = match self.buckets.get_mut(key) {
            Some(bucket) => bucket,
            None => self.buckets.entry(key.to_owned()).or_insert(Bucket::new(key, &self.pool.destination)),
        };
        bucket.note_arrival(events.offsets(), self.turn_began);
        let unwritten = self.pool.stream(key, bucket, events, ledger)?;
        bucket.wait(unwritten, &self.pool.destination);
        Ok(())
    }

    /// Does what is due, and returns when more will be.
    pub(crate) fn tend(&mut self, pace: Pace, ledger: &mut dyn Ledger) -> Result<Option<Instant>> {
        if pace == Pace::Busy && Instant::now() < self.review_at {
            return Ok(None);
        }
        self.roll(pace, ledger)?;
        self.commit(pace, ledger)?;
        let due = self.tidy(ledger)?;
        ledger.meter().write_failures.add(mem::take(&mut self.pool.refusals));
        self.review_at = Instant::now() + REVIEW_PERIOD;
        Ok(if mem::take(&mut self.pool.is_behind) { Some(Instant::now()) } else { due })
    }

    pub(crate) fn has_room(&self) -> bool {
        self.offset_bytes < MAX_OFFSET_BYTES
    }

    /// Whether any event is in no file yet, or in one that has not ended.
    pub(crate) fn holds_events(&self) -> bool {
        self.buckets.values().any(Bucket::holds_events)
    }

    /// The files that have ended and are not committed, whether they are closed yet or not.
    pub(crate) fn ended_files(&self) -> Vec<Intent> {
        self.uncommitted.iter().chain(self.pool.closer.closing()).map(|file| file.intent.clone()).collect()
    }

    /// Voids every file that is not committed, and forgets its events.
    fn abandon(&mut self) {
        let _ = self.collect(true);
        for Ended { key, intent, size } in self.uncommitted.drain(..) {
            self.buckets.get_mut(&key).expect("a bucket outlives its files").take_back(intent, size);
        }
        self.buckets.values_mut().for_each(Bucket::abandon);
        self.pool.abandon();
        (self.offset_bytes, self.review_at) = (0, Instant::now());
    }

    /// Ends the files that are due, and writes those of the waiting buckets.
    fn roll(&mut self, pace: Pace, ledger: &mut dyn Ledger) -> Result<()> {
        let (now, roll) = (Instant::now(), self.pool.destination.roll);
        let healthy = self.buckets.values().filter(|bucket| !bucket.retry.is_failing());
        let is_scattered = healthy.map(Bucket::offset_bytes).sum::<u64>() > MAX_OFFSET_BYTES / 2;
        let mut live: Vec<_> = self.buckets.iter_mut().filter(|(_, bucket)| bucket.holds_events()).collect();
        let allowed =
            if pace == Pace::Busy { self.max_buckets.max(BACKLOG_BUCKETS) } else { self.max_buckets };
        let surplus = live.len().saturating_sub(allowed);
        if surplus > 0 {
            live.select_nth_unstable_by_key(surplus, |(_, bucket)| bucket.last_event_at);
        }

        let mut behind = Vec::new();
        self.pool.begin_turn();
        for (rank, (key, bucket)) in live.into_iter().enumerate() {
            let deadline = roll.deadline(bucket.first_event_at, bucket.last_event_at);
            let is_forced =
                is_scattered || bucket.oldest_offset().is_some_and(|oldest| pace.wants_delivered(oldest));
            let is_due = is_forced || rank < surplus || deadline.is_some_and(|deadline| deadline <= now);
            if !bucket.is_open() {
                let is_wanted = is_due || bucket.retry.is_failing() || roll.is_full(bucket.waiting_size);
                if is_wanted && pace != Pace::Stop && bucket.retry.resting_until().is_none() {
                    match bucket.refusal {
                        Some(_) => bucket.give_up(ledger)?,
                        None => behind.push(Demand { key, bucket, is_due }),
                    }
                }
            } else if bucket.is_gathered() {
                self.pool.hand_over(key, bucket, pace == Pace::Stop);
            } else if is_due {
                self.pool.finish(key, bucket);
            } else if bucket.is_hoarding()
                || bucket.needs_flush() && now - bucket.last_event_at >= FLUSH_AFTER
            {
                self.pool.flush(bucket)?;
            }
        }
        self.pool.catch_up(behind, ledger)
    }

    /// Takes in the files that have been closed. Those that could not be go back to their buckets.
    fn collect(&mut self, waits: bool) -> Result<()> {
        let (synced, failed) = self.pool.closer.collect(waits);
        let mut outcome = Ok(());
        for file in &synced {
            let bucket = self.buckets.get_mut(&file.key).expect("a bucket outlives its files");
            bucket.retry = Retry::default();
        }
        for (file, error) in failed {
            let bucket = self.buckets.get_mut(&file.key).expect("a bucket outlives its files");
            outcome = outcome.and(self.pool.take_back(bucket, file, error));
        }
        self.uncommitted.extend(synced);
        outcome
    }

    fn commit(&mut self, pace: Pace, ledger: &mut dyn Ledger) -> Result<()> {
        self.collect(pace == Pace::Stop)?;
        let store = &*self.pool.destination.store;
        if !self.uncommitted.is_empty() && (pace == Pace::Stop || ledger.is_ready()) {
            commit::sync_folders(self.uncommitted.iter().map(|file| &file.intent), store, "in-use-name")?;
            // No longer void after a failure: an intent that the log refuses may be durable all the same.
            let files: Vec<_> = self.uncommitted.drain(..).map(|file| file.intent).collect();
            ledger.intend(&files, store)?;
            self.intents.extend(files);
        } else if self.intents.is_empty() || self.rename_retry.resting_until().is_some() {
            return Ok(());
        }
        match ledger.publish(&mut self.intents, store) {
            Ok(()) => self.rename_retry = Retry::default(),
            Err(error) if self.pool.waits_for(&error) => self.rename_retry.failed_quietly(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Forgets the buckets that have nothing left, and returns when another will be due.
    fn tidy(&mut self, ledger: &mut dyn Ledger) -> Result<Option<Instant>> {
        for bucket in self.buckets.values_mut() {
            if bucket.retry.resting_until().is_none() {
                self.pool.remove_strays(bucket)?;
            }
        }
        let (closer, busy) =
            (&self.pool.closer, BTreeSet::from_iter(self.uncommitted.iter().map(|file| &file.key)));
        let ended = self.buckets.extract_if(.., |key, bucket| {
            !bucket.holds_events()
                && bucket.strays.is_empty()
                && !closer.is_closing_for(key)
                && !busy.contains(key)
        });
        ledger.dismiss(&ended.filter_map(|(_, bucket)| bucket.farewell()).collect::<Vec<_>>())?;
        let mut retries = self.buckets.values().map(|bucket| &bucket.retry).chain([&self.rename_retry]);
        self.trouble = retries.find_map(Retry::cause).map(str::to_owned);
        self.offset_bytes = self.buckets.values().map(Bucket::offset_bytes).sum();

        let roll = self.pool.destination.roll;
        let deadlines = self.buckets.values().flat_map(|bucket| match bucket.retry.resting_until() {
            Some(until) => [Some(until), None],
            None if !bucket.holds_events() => [None, None],
            None if bucket.retry.is_failing() && !bucket.is_open() => [Some(Instant::now()), None],
            None => [
                roll.deadline(bucket.first_event_at, bucket.last_event_at),
                bucket.needs_flush().then(|| bucket.last_event_at + FLUSH_AFTER),
            ],
        });
        let closed_at = (!closer.is_idle()).then(|| Instant::now() + CLOSER_POLL);
        Ok(deadlines.chain([self.rename_retry.resting_until(), closed_at]).flatten().min())
    }
}
