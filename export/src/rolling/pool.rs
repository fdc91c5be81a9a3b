//! The bounded pool of open files: who gets one, and what a failure of one costs.

use std::mem;
use std::time::Duration;

use anyhow::Result;
use bytes::BytesMut;
use flumen_host::Instant;
use flumen_wal::{Error, Events};
use itertools::Itertools;

use super::bucket::Bucket;
use super::closer::{Closer, Ended};
use super::gathered::carve;
use super::policy::Size;
use super::{Blueprint, Destination, Ledger};
use crate::store::{concerns_one_path, is_refused_for_good};

/// Buckets that stream. As many again can be read back in one pass over the log.
const MAX_STREAMS: usize = 32;

/// One pass also serves as many small buckets as fit in this much memory.
const GATHERED_BYTES: u64 = 10 << 20;

/// What a gathered file takes beside its bytes.
const GATHERED_FILE_BYTES: u64 = 2 << 10;

/// Files that are being synced and closed at once.
const MAX_CLOSING: usize = 16;

/// No file is begun after a turn has taken this long, so that files get committed and a stop is heard.
const TURN: Duration = Duration::from_millis(500);

/// What comes of a failure that concerns one folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnRefusal {
    /// Its bucket waits, and the others go on.
    Wait,
    /// The writer fails.
    Fail,
}

pub(super) struct Pool {
    on_refusal: OnRefusal,
    /// Those failures, since they were last counted.
    pub refusals: u64,
    pub destination: Destination,
    pub closer: Closer,
    /// Set when a turn ran out of time, and left events for the next.
    pub is_behind: bool,
    /// When the turn began its first file. Every turn gets that far.
    turn_began: Option<Instant>,
    open: usize,
    max_streams: usize,
}

/// A waiting bucket that should be written.
pub(super) struct Demand<'a> {
    pub key: &'a str,
    pub bucket: &'a mut Bucket,
    /// All of it, now. Otherwise only whole files, unless it can go on to stream.
    pub is_due: bool,
}

impl Pool {
    pub(super) fn new(blueprint: &Blueprint, on_refusal: OnRefusal) -> Self {
        let share = (blueprint.max_open_files / 3).max(1);
        Self {
            on_refusal,
            refusals: 0,
            destination: blueprint.destination.clone(),
            closer: Closer::new(share.min(MAX_CLOSING)),
            is_behind: false,
            turn_began: None,
            open: 0,
            max_streams: share
                .min(blueprint.max_buckets)
                .min(MAX_STREAMS)
                .min(blueprint.destination.format.max_streams()),
        }
    }

    pub(super) fn waits_for(&self, error: &anyhow::Error) -> bool {
        self.on_refusal == OnRefusal::Wait && concerns_one_path(error)
    }

    pub(super) fn begin_turn(&mut self) {
        self.turn_began = None;
    }

    fn is_out_of_time(&mut self) -> bool {
        let is_out = self.turn_began.get_or_insert_with(Instant::now).elapsed() > TURN;
        self.is_behind |= is_out;
        is_out
    }

    /// Writes new events if their bucket has a file or can get one. Returns the rest.
    pub(super) fn stream<'a>(
        &mut self,
        key: &str,
        bucket: &mut Bucket,
        events: Events<'a>,
        ledger: &mut dyn Ledger,
    ) -> Result<Events<'a>> {
        if bucket.is_gathered() {
            return Ok(events);
        }
        let may_open = bucket.is_open() || self.open < self.max_streams;
        self.write(key, bucket, events, ledger, |_, _| may_open)
    }

    /// Writes events, through as many files as that takes while `may_open` agrees, and returns the
    /// rest. `may_open` is told how much has been written so far.
    fn write<'a>(
        &mut self,
        key: &str,
        bucket: &mut Bucket,
        mut events: Events<'a>,
        ledger: &mut dyn Ledger,
        may_open: impl Fn(&Bucket, Size) -> bool,
    ) -> Result<Events<'a>> {
        let mut written = Size::default();
        while !events.is_empty() && bucket.waiting.is_empty() {
            if !bucket.is_open()
                && (bucket.retry.resting_until().is_some()
                    || bucket.refusal.is_some()
                    || !may_open(bucket, written)
                    || self.is_out_of_time())
            {
                break;
            }
            let step = self.attempt(bucket, |bucket, destination| {
                if !bucket.is_open() {
                    bucket.open(key, events, destination, ledger)?;
                }
                bucket.write(events, destination)
            })?;
            let Some(taken) = step else { break };
            written += Size::of(taken);
            events = events.within(taken.offsets().end..u64::MAX);
            if bucket.is_full(&self.destination) {
                self.finish(key, bucket);
                bucket.first_event_at = Instant::now();
            }
        }
        Ok(events)
    }

    pub(super) fn finish(&mut self, key: &str, bucket: &mut Bucket) {
        if let Some((file, finish)) = bucket.end_file(key, &self.destination) {
            self.open -= 1;
            self.closer.close(file, finish);
        }
    }

    /// Finishes a gathered file if the turn has time for that. A stop has none, and gives it up.
    pub(super) fn hand_over(&mut self, key: &str, bucket: &mut Bucket, is_stopping: bool) {
        if is_stopping {
            self.give_up_gathered(bucket);
        } else if !self.is_out_of_time() {
            self.finish(key, bucket);
        }
    }

    fn give_up_gathered(&mut self, bucket: &mut Bucket) {
        bucket.void();
        self.open -= 1;
    }

    /// Deals with a file that could not be closed. Its bucket's open file is void too, being later.
    pub(super) fn take_back(
        &mut self,
        bucket: &mut Bucket,
        file: Ended,
        error: Option<anyhow::Error>,
    ) -> Result<()> {
        bucket.take_back(file.intent, file.size);
        self.attempt(bucket, |_, _| error.map_or(Ok(()), Err)).map(drop)
    }

    pub(super) fn flush(&mut self, bucket: &mut Bucket) -> Result<()> {
        self.attempt(bucket, |bucket, _| bucket.flush()).map(drop)
    }

    pub(super) fn remove_strays(&mut self, bucket: &mut Bucket) -> Result<()> {
        self.attempt(bucket, Bucket::remove_strays).map(drop)
    }

    /// Runs a step on a bucket. A failure that concerns its folder alone voids its file, rests the
    /// bucket and gives `None`. Any other failure is the whole sink's.
    fn attempt<T>(
        &mut self,
        bucket: &mut Bucket,
        step: impl FnOnce(&mut Bucket, &Destination) -> Result<T>,
    ) -> Result<Option<T>> {
        self.open -= usize::from(bucket.is_open());
        let outcome = match step(bucket, &self.destination) {
            Err(error) if self.waits_for(&error) => {
                bucket.void();
                self.refusals += 1;
                if is_refused_for_good(&error) {
                    bucket.refusal = Some(format!("{error:#}"));
                } else {
                    bucket.retry.failed_quietly(error);
                }
                Ok(None)
            }
            outcome => outcome.map(Some),
        };
        self.open += usize::from(bucket.is_open());
        outcome
    }

    /// Reads waiting buckets back from the log, oldest first, several in each pass.
    pub(super) fn catch_up(&mut self, mut demands: Vec<Demand<'_>>, ledger: &mut dyn Ledger) -> Result<()> {
        demands.sort_by_cached_key(|demand| demand.bucket.oldest_offset());
        let mut rest = &mut demands[..];
        while !rest.is_empty() && (self.turn_began.is_none() || !self.is_out_of_time()) {
            let count = self.plan_pass(rest);
            let pass = rest.split_off_mut(..count).expect("it has counted them");
            let passed = self.pass(pass, ledger);
            pass.iter_mut().for_each(|demand| demand.bucket.memory = None);
            passed?;
        }
        Ok(())
    }

    /// Says how many of `demands` the next pass serves, and gives memory to those whose files it gathers.
    fn plan_pass(&self, demands: &mut [Demand<'_>]) -> usize {
        let copies = 1 + u64::from(self.destination.format.has_blocks());
        // In one piece, which goes back to the system. Hundreds would leave holes that the next ones do not fit.
        let mut memory = BytesMut::with_capacity((GATHERED_BYTES / copies) as usize);
        let (mut files, mut room) = (0, GATHERED_BYTES);
        for (index, Demand { bucket, is_due, .. }) in demands.iter_mut().enumerate() {
            let bytes = copies * bucket.waiting_bytes() + GATHERED_FILE_BYTES;
            let goes_on_streaming = !*is_due && index < self.free_streams();
            // A folder that has failed is tried before its events are read.
            if bytes <= room.min(GATHERED_BYTES / self.max_streams as u64)
                && !goes_on_streaming
                && !bucket.retry.is_failing()
            {
                bucket.memory = Some(carve(&mut memory, bucket.waiting_bytes() as usize));
                room -= bytes;
            } else if files < self.max_streams {
                files += 1;
            } else {
                return index;
            }
        }
        demands.len()
    }

    /// So many of the first demands of a pass can keep their files open afterwards.
    fn free_streams(&self) -> usize {
        self.max_streams.saturating_sub(self.open)
    }

    fn pass(&mut self, demands: &mut [Demand<'_>], ledger: &mut dyn Ledger) -> Result<()> {
        let announcements: Vec<_> =
            demands.iter_mut().filter_map(|demand| demand.bucket.announcement()).collect();
        if !announcements.is_empty() {
            ledger.announce(&announcements)?;
        }
        let free_streams = self.free_streams();
        let may_stream = |index: usize| index < free_streams;
        // A bucket that failed is written out in full, since only that shows whether it works again.
        demands.iter_mut().for_each(|demand| demand.is_due |= demand.bucket.retry.is_failing());

        let sets: Vec<_> = demands.iter_mut().map(|demand| mem::take(&mut demand.bucket.waiting)).collect();
        let runs = sets.iter().enumerate().map(|(index, set)| set.runs().map(move |run| (index, run)));
        let (mut reader, roll) = (ledger.reader()?, self.destination.roll);
        for (index, run) in runs.kmerge_by(|(_, a), (_, b)| a.start < b.start) {
            let Demand { key, bucket, is_due } = &mut demands[index];
            let takes_all = *is_due || may_stream(index);
            let mut next = run.start;
            while next < run.end && bucket.waiting.is_empty() {
                reader.seek(next);
                let events = match reader.read_before(run.end) {
                    Ok(events) => events.expect("claimed events are synced"),
                    Err(Error::Damaged(mut damage)) => {
                        damage.offsets.end = damage.offsets.end.min(run.end);
                        ledger.write_off(&damage)?;
                        next = damage.offsets.end;
                        continue;
                    }
                    Err(error) => return Err(error.into()),
                };
                let rest = self.write(key, bucket, events, ledger, |bucket, written| {
                    let mut left = bucket.waiting_size;
                    left -= written;
                    takes_all || roll.is_full(left)
                })?;
                next = rest.offsets().start;
                bucket.waiting_size -= Size::of(events.within(0..next));
                if bucket.correct_estimate() {
                    self.give_up_gathered(bucket);
                    self.is_behind = true;
                }
                if !rest.is_empty() {
                    break;
                }
            }
            if next < run.end {
                bucket.waiting.insert(next..run.end);
            }
        }

        for (index, Demand { key, bucket, is_due }) in demands.iter_mut().enumerate() {
            if bucket.waiting.is_empty() {
                bucket.waiting_size = Size::default();
            }
            if bucket.is_gathered() {
                self.hand_over(key, bucket, false);
            } else if *is_due || !may_stream(index) {
                self.finish(key, bucket);
            }
        }
        Ok(())
    }

    /// Forgets the open files, which their buckets have given up.
    pub(super) fn abandon(&mut self) {
        self.open = 0;
    }
}
