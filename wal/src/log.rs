//! The log, open for writing.

use std::any::Any;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use flumen_host::thread::{self, JoinHandle};

use crate::commit::Commit;
use crate::consumer::Unclaimed;
use crate::delivery::Delivery;
use crate::disk::{Access, Disk};
use crate::error::During;
use crate::folder::Folder;
use crate::janitor::{Janitor, Signals};
use crate::opening::Opening;
use crate::segment::LogId;
use crate::sync::Mutex;
use crate::{
    Ack, Batch, Change, Consumer, Error, OffsetSet, Options, Reader, Recovery, Result, State, Summary, lock,
};

/// A log that is open for writing. Share it between threads by reference; they share its syncs.
///
/// Dropping it makes all that was submitted durable, and unlocks the folder.
pub struct Log {
    id: LogId,
    folder: Folder,
    recovery: Recovery,
    cache_bytes: usize,
    commit: Arc<Commit>,
    unclaimed: Arc<Mutex<Unclaimed>>,
    janitor: Arc<Mutex<Janitor>>,
    signals: Arc<Signals>,
    threads: Vec<JoinHandle<()>>,
    _folder_lock: Box<dyn Any + Send + Sync>,
}

impl Log {
    /// Opens the log in `dir`, creating it if need be, and recovers from any crash.
    pub fn open(dir: &Path, options: Options) -> Result<Self> {
        let folder = Folder::new(Arc::clone(&options.disk), dir);
        folder.disk.ensure_dir(dir, Access::Owner).during("create", dir)?;
        let folder_lock = folder.lock()?;
        let Opening { log: id, recovery, commit } = Opening::recover(&folder, &options)?;
        let unclaimed = Arc::new(Mutex::new(commit.inspect(|state, _| Unclaimed::new(&state.delivery))));
        let commit = Arc::new(commit);

        let signals = Arc::<Signals>::default();
        let Options { cache_bytes, maintain_in_background: has_janitor, .. } = options;
        let mut janitor =
            Janitor::new(folder.clone(), id, Arc::clone(&commit), options, Arc::clone(&signals));
        janitor.start()?;
        let mut log = Self {
            id,
            folder,
            recovery,
            cache_bytes,
            commit,
            unclaimed,
            janitor: Arc::new(Mutex::new(janitor)),
            signals,
            threads: Vec::new(),
            _folder_lock: folder_lock,
        };
        let commit = Arc::clone(&log.commit);
        log.spawn("wal-commit", move || commit.run_committer())?;
        if has_janitor {
            let (janitor, commit, signals) = (log.janitor.clone(), log.commit.clone(), log.signals.clone());
            log.spawn("wal-janitor", move || Janitor::run(&janitor, &commit, &signals))?;
        }
        Ok(log)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let thread = thread::spawn(name, work);
        self.threads.push(thread.during("start a thread for", &self.folder.dir)?);
        Ok(())
    }

    /// Stores a batch and its changes in one frame, and returns its offsets once that is durable.
    pub fn append(&self, batch: &Batch<'_>, changes: &[Change]) -> Result<Range<u64>> {
        self.commit.append(batch, changes)
    }

    /// Like [`Self::append`], but returns before the sync. It blocks only while 4 MiB are already
    /// waiting for one.
    pub fn submit(&self, batch: &Batch<'_>, changes: &[Change]) -> Result<Ack> {
        self.commit.submit(batch, changes)
    }

    /// Submits changes alone. These are accepted even when the log is full.
    pub fn record(&self, changes: &[Change]) -> Result<Ack> {
        self.submit(&Batch::new(), changes)
    }

    /// Returns once all that was submitted so far is durable.
    pub fn flush(&self) -> Result<()> {
        self.commit.flush()
    }

    /// A reader at the oldest event that is kept.
    pub fn reader(&self) -> Reader {
        let oldest = self.offsets().start;
        Reader::inside(self.folder.clone(), self.id, Arc::clone(&self.commit), oldest)
    }

    /// A consumer, which competes with the log's other consumers for undelivered events.
    pub fn consumer(&self) -> Consumer {
        lock(&self.commit.synced).cache.limit = self.cache_bytes;
        let (folder, commit, unclaimed) = (self.folder.clone(), self.commit.clone(), self.unclaimed.clone());
        Consumer { reader: self.reader(), folder, commit, unclaimed }
    }

    /// Has the events from `start` on delivered again, durably and in one frame with `changes`. Returns
    /// how many that adds.
    pub fn rewind(&self, start: u64, changes: &[Change]) -> Result<u64> {
        // Or retention could remove them in between.
        let _janitor = lock(&self.janitor);
        let oldest = self.offsets().start;
        if start < oldest {
            return Err(Error::Expired { wanted: start, oldest });
        }
        let mut before = Delivery::default();
        let look = |state: &State| before = state.delivery.clone();
        let now =
            self.commit.append_after(&Batch::new(), &[changes, &[Change::Rewind(start)]].concat(), look)?;
        let delivered = before.within(start..now.end);
        lock(&self.unclaimed).rewind(start, &delivered);
        self.commit.wake_consumers();
        Ok(delivered.len())
    }

    /// Ends the wait for the events before `end`, durably. Returns how many were waiting.
    pub fn skip(&self, end: u64) -> Result<u64> {
        let _janitor = lock(&self.janitor);
        let mut waiting = 0;
        let look = |state: &State| waiting = state.undelivered_before(end);
        self.commit.append_after(&Batch::new(), &[Change::Skip(end)], look)?;
        lock(&self.unclaimed).skip(end);
        self.commit.wake_consumers();
        Ok(waiting)
    }

    /// Ends the wait for these events, durably and in one frame with `changes`. Returns how many were waiting.
    pub fn dismiss(&self, mut offsets: OffsetSet, changes: &[Change]) -> Result<u64> {
        let _janitor = lock(&self.janitor);
        offsets
            .subtract(&self.inspect(|state| state.delivered(0..offsets.last().map_or(0, |last| last + 1))));
        self.append(&Batch::new(), &[changes, &[Change::Deliver(offsets.clone())]].concat())?;
        if !offsets.is_empty() {
            lock(&self.unclaimed).dismiss(&offsets);
            self.commit.wake_consumers();
        }
        Ok(offsets.len())
    }

    /// Asks the consumers to deliver the events before `end` now, and not to hold them back.
    pub fn hurry(&self, end: u64) {
        lock(&self.unclaimed).hurried_to = end;
        self.commit.wake_consumers();
    }

    /// The offset that was last given to [`Self::hurry`].
    pub fn hurried_to(&self) -> u64 {
        lock(&self.unclaimed).hurried_to
    }

    /// The oldest offset that is neither delivered nor held by a consumer.
    pub fn oldest_unclaimed(&self) -> u64 {
        lock(&self.unclaimed).first_run().start
    }

    /// The offset after the last event that was submitted.
    pub fn submitted_end(&self) -> u64 {
        self.commit.inspect(|_, end_offset| end_offset)
    }

    /// A copy of the state, with all changes that were submitted so far.
    pub fn state(&self) -> State {
        self.inspect(State::clone)
    }

    /// Looks at that state without copying it. Appends wait meanwhile.
    pub fn inspect<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        self.commit.inspect(|state, _| look(state))
    }

    /// The log at a glance.
    pub fn summary(&self) -> Summary {
        let (state, end_offset) = self.commit.inspect(|state, end_offset| (state.clone(), end_offset));
        let synced = lock(&self.commit.synced);
        let sizes =
            synced.segments.iter().map(|segment| (segment.name.first_offset, segment.bytes)).collect();
        Summary::new(self.id, state, end_offset, sizes, &self.recovery.damage)
    }

    /// The number of submitted events that are not recorded as delivered.
    pub fn backlog(&self) -> u64 {
        self.commit.inspect(|state, end_offset| end_offset.saturating_sub(state.delivery.count()))
    }

    /// The offsets that can be read.
    pub fn offsets(&self) -> Range<u64> {
        let synced = lock(&self.commit.synced);
        synced.segments[0].name.first_offset..synced.mark.end_offset
    }

    /// From the oldest event that is not durably delivered, to the end of what is synced.
    pub fn undelivered(&self) -> Range<u64> {
        let synced = lock(&self.commit.synced);
        synced.low_water..synced.mark.end_offset
    }

    /// Whether a batch would be accepted now, rather than refused with [`Error::Full`].
    pub fn has_room(&self) -> bool {
        self.commit.has_room()
    }

    /// How many groups of frames it has synced since it was opened.
    pub fn syncs(&self) -> u64 {
        self.commit.syncs()
    }

    /// The backlog's share, from 0 to 1, of the space that it could have.
    pub fn fill(&self) -> f64 {
        f64::from_bits(self.signals.fill.load(Ordering::Relaxed))
    }

    /// Fails if the log has stopped accepting writes, and has to be opened again.
    pub fn check(&self) -> Result<()> {
        self.commit.check()
    }

    /// Applies retention, compresses every sealed segment and writes the checkpoint, now.
    pub fn maintain(&self) -> Result<()> {
        lock(&self.janitor).catch_up()
    }

    /// Which log this is.
    pub fn id(&self) -> LogId {
        self.id
    }

    /// Its folder.
    pub fn dir(&self) -> &Path {
        &self.folder.dir
    }

    /// The disk that it is on.
    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.folder.disk
    }

    /// What was found wrong when it was opened.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.signals.is_closing.store(true, Ordering::Relaxed);
        self.commit.janitor.ring();
        // Whoever needs to know of a failure holds an `Ack`, and the checkpoint is optional.
        let _ = self.commit.close();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        if let Ok(mut janitor) = self.janitor.lock() {
            let _ = janitor.finish();
        }
    }
}
