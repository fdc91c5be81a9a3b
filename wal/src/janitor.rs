//! The log's housekeeping: retention, compression and the checkpoint.
//!
//! Only the janitor renames or removes sealed segments, so those steps need no lock.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use flumen_host::thread::{self, JoinHandle};

use crate::checkpoint::{self, Mark};
use crate::commit::Commit;
use crate::folder::Folder;
use crate::pack::{OnDamage, pack};
use crate::segment::{LogId, Name};
use crate::sync::Mutex;
use crate::{Error, Options, Result, lock, retention};

const TICK: Duration = Duration::from_millis(500);

/// Delivery that keeps up never leaves a sealed segment waiting this long.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(1);

/// Delivered segments are packed only when none has been sealed for this long, which leaves the
/// disk to a flood while it lasts.
const CALM: Duration = Duration::from_secs(2);

const BACKLOG_DRAFT: &str = "backlog.tmp";
const RETAINED_DRAFT: &str = "retained.tmp";

/// What the janitor and its log both see.
#[derive(Default)]
pub(crate) struct Signals {
    pub is_closing: AtomicBool,
    /// The bits of an `f64`.
    pub fill: AtomicU64,
}

pub(crate) struct Janitor {
    folder: Folder,
    log: LogId,
    commit: Arc<Commit>,
    options: Options,
    signals: Arc<Signals>,
    /// The mark in the checkpoint file, and the one at the last tick.
    checkpointed: Mark,
    seen: Mark,
    /// Sequences of segments that are damaged, and so stay as they are.
    unpackable: HashSet<u64>,
    /// The packing of a delivered segment, on a thread that runs only when a core is idle.
    leisure: Option<(Name, JoinHandle<Result<u64>>)>,
}

impl Janitor {
    pub(crate) fn new(
        folder: Folder,
        log: LogId,
        commit: Arc<Commit>,
        options: Options,
        signals: Arc<Signals>,
    ) -> Self {
        let (checkpointed, seen, unpackable) = Default::default();
        Self { folder, log, commit, options, signals, checkpointed, seen, unpackable, leisure: None }
    }

    /// Clears away what an earlier opening left half done, and finds the room for intake.
    pub(crate) fn start(&mut self) -> Result<()> {
        self.folder.remove(BACKLOG_DRAFT)?;
        self.folder.remove(RETAINED_DRAFT)?;
        self.enforce_retention()
    }

    /// The janitor's thread. A failure is reported when it first appears, and the work tried again.
    pub(crate) fn run(janitor: &Mutex<Self>, commit: &Commit, signals: &Signals) {
        let mut last_failure = None;
        while !signals.is_closing.load(Ordering::Relaxed) && commit.check().is_ok() {
            let ticked = lock(janitor).tick();
            // Its open files would go on taking events that no opening could find.
            if ticked.as_ref().is_err_and(Error::is_not_found)
                && let Err(gone) = lock(janitor).folder.space()
                && gone.is_not_found()
            {
                return commit.fail(gone);
            }
            let failure = ticked.as_ref().err().map(Error::to_string);
            if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!("log maintenance failed and will be tried again: {failure}");
            }
            last_failure = failure;
            if !matches!(ticked, Ok(true)) {
                commit.janitor.wait(TICK);
            }
        }
    }

    /// Does all that can be done now, without waiting for anything to age.
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        self.enforce_retention()?;
        while let Some(name) = self.find_due(|_, _| true) {
            self.pack_now(name)?;
        }
        self.enforce_retention()?;
        self.checkpoint()
    }

    /// Returns whether there is more to do at once.
    fn tick(&mut self) -> Result<bool> {
        self.enforce_retention()?;

        let (mark, quiet_for) = {
            let synced = lock(&self.commit.synced);
            (synced.mark, synced.segments.back().map_or(Duration::ZERO, |active| active.written_at.elapsed()))
        };
        let has_settled = std::mem::replace(&mut self.seen, mark) == mark;
        if has_settled
            || mark.sequence >= self.checkpointed.sequence + 16
            || self.checkpointed == Mark::default()
        {
            self.checkpoint()?;
        }
        if quiet_for >= TICK {
            self.rest()?;
        }

        self.pack_at_leisure()?;
        let backlog =
            self.find_due(|is_delivered, sealed_for| !is_delivered && sealed_for >= BACKLOG_PATIENCE);
        backlog.map(|name| self.pack_now(name)).transpose().map(|packed| packed.is_some())
    }

    fn enforce_retention(&self) -> Result<()> {
        let fill = retention::enforce(&self.folder, &self.commit, &self.options)?;
        self.signals.fill.store(fill.to_bits(), Ordering::Relaxed);
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        let mark = lock(&self.commit.synced).mark;
        if mark != self.checkpointed {
            checkpoint::write(&self.folder, self.log, mark)?;
            self.checkpointed = mark;
        }
        Ok(())
    }

    /// While nothing is appended: frees memory, and seals a large backlog so that it can be packed.
    fn rest(&self) -> Result<()> {
        self.commit.shrink();
        let mut synced = lock(&self.commit.synced);
        synced.cache.clear();
        let active = synced.segments[synced.segments.len() - 1];
        let events = synced.mark.end_offset - active.name.first_offset;
        let waiting = events.min(synced.mark.end_offset.saturating_sub(synced.low_water));
        drop(synced);
        if active.bytes / events.max(1) * waiting > self.options.segment_limit() / 16 {
            self.commit.seal()?;
        }
        Ok(())
    }

    /// The newest sealed, unpacked segment that `is_due`: of a backlog, it will wait the longest.
    fn find_due(&self, is_due: impl Fn(bool, Duration) -> bool) -> Option<Name> {
        let synced = lock(&self.commit.synced);
        let busy = self.leisure.as_ref().map(|(name, _)| *name);
        synced.segments.iter().enumerate().rev().skip(1).find_map(|(index, segment)| {
            let (name, end_offset) = (segment.name, synced.end_offset_of(index));
            let is_open_to_it = !name.is_packed
                && end_offset > name.first_offset
                && Some(name) != busy
                && !self.unpackable.contains(&name.sequence);
            (is_open_to_it && is_due(end_offset <= synced.low_water, segment.written_at.elapsed()))
                .then_some(name)
        })
    }

    fn pack_now(&mut self, name: Name) -> Result<()> {
        let packed =
            pack(&self.folder, self.log, name, BACKLOG_DRAFT, OnDamage::Fail, &self.signals.is_closing);
        self.install(name, BACKLOG_DRAFT, packed)
    }

    fn pack_at_leisure(&mut self) -> Result<()> {
        if let Some((name, thread)) = self.leisure.take_if(|(_, thread)| thread.is_finished()) {
            self.install(name, RETAINED_DRAFT, thread.join().expect("packing does not panic"))?;
        }
        let last_sealed =
            lock(&self.commit.synced).segments.iter().rev().nth(1).map(|segment| segment.written_at);
        if self.leisure.is_some() || last_sealed.is_none_or(|sealed_at| sealed_at.elapsed() < CALM) {
            return Ok(());
        }
        let Some(name) = self.find_due(|is_delivered, _| is_delivered) else { return Ok(()) };
        let (folder, log) = (self.folder.clone(), self.log);
        let (commit, signals) = (Arc::clone(&self.commit), Arc::clone(&self.signals));
        let thread = thread::spawn("wal-pack", move || {
            thread::lower_priority();
            let packed = pack(&folder, log, name, RETAINED_DRAFT, OnDamage::Fail, &signals.is_closing);
            commit.janitor.ring();
            packed
        });
        self.leisure = thread.ok().map(|thread| (name, thread));
        Ok(())
    }

    /// Puts a packed segment in the place of the original, unless retention has removed that.
    fn install(&mut self, name: Name, draft: &str, packed: Result<u64>) -> Result<()> {
        let index = lock(&self.commit.synced).segments.binary_search_by_key(&name, |segment| segment.name);
        match (packed, index) {
            (Ok(bytes), Ok(index)) => {
                self.folder.publish_draft(draft, name.packed(), "packed-name")?;
                {
                    let segment = &mut lock(&self.commit.synced).segments[index];
                    (segment.name, segment.bytes) = (name.packed(), bytes);
                }
                self.folder.remove(name)
            }
            (Err(Error::Damaged(damage)), _) => {
                tracing::error!("{damage}; it stays uncompressed until it is repaired");
                self.unpackable.insert(name.sequence);
                self.folder.remove(draft)
            }
            (Err(Error::Closed), _) | (_, Err(_)) => self.folder.remove(draft),
            (Err(error), Ok(_)) => self.folder.remove(draft).and(Err(error)),
        }
    }

    /// Ends the work in progress, and leaves the mark of a clean shutdown.
    pub(crate) fn finish(&mut self) -> Result<()> {
        if let Some((name, thread)) = self.leisure.take() {
            self.install(name, RETAINED_DRAFT, thread.join().expect("packing does not panic"))?;
        }
        self.checkpoint()
    }
}
