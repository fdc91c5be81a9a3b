//! Gathers a file's bytes into blocks, and has those compressed on other cores, in order.
//!
//! Both the buffers and the threads are bounded for the whole process, and neither outlives its use.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::{io, mem};

use flumen_host::sim;
use flumen_host::thread::{self, JoinHandle};

/// All blocks that are being filled share this much. So the more files are open, the smaller their blocks.
const SHARED_BYTES: usize = 4 << 20;
const MIN_BLOCK_BYTES: usize = 64 << 10;

/// A smaller block is not worth a thread.
const BACKGROUND_BYTES: usize = 32 << 10;

/// One for each core. A worker of bzip2 takes 7 MiB, so there is a limit.
static MAX_WORKERS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get).min(4));

static WORKERS: Mutex<usize> = Mutex::new(0);
static WORKER_ENDED: Condvar = Condvar::new();
static FILLING: AtomicUsize = AtomicUsize::new(0);

/// The blocks of one file. Each comes out as a `T`.
pub(super) struct Blocks<T> {
    /// The one that is being filled.
    pub buffer: Vec<u8>,
    max_bytes: usize,
    share: Option<Share>,
    jobs: VecDeque<Job<T>>,
}

enum Job<T> {
    Done(io::Result<T>),
    Running(JoinHandle<io::Result<T>>),
}

impl<T: Send + 'static> Blocks<T> {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { buffer: Vec::new(), max_bytes, share: Some(Share::take()), jobs: VecDeque::new() }
    }

    /// The size at which a block should end.
    pub(super) fn limit(&self) -> usize {
        (SHARED_BYTES / FILLING.load(Ordering::Relaxed).max(1)).max(MIN_BLOCK_BYTES).min(self.max_bytes)
    }

    /// Ends the block, and has it packed. That waits for a core if it `is_costly`.
    pub(super) fn end(
        &mut self,
        is_costly: bool,
        pack: impl FnOnce(&[u8]) -> io::Result<T> + Send + 'static,
    ) {
        // Simulated threads cannot wait for real ones.
        if !is_costly || self.buffer.len() < BACKGROUND_BYTES || sim::is_running() {
            self.jobs.push_back(Job::Done(pack(&self.buffer)));
            return self.buffer.clear();
        }
        let (worker, block) = (Worker::wait(), mem::take(&mut self.buffer));
        let spawned = thread::spawn("compress", move || {
            let _worker = worker;
            pack(&{ block })
        });
        self.jobs.push_back(spawned.map_or_else(|error| Job::Done(Err(error)), Job::Running));
    }

    /// The next block of the file, if it is packed by now, or if `waits`.
    pub(super) fn next(&mut self, waits: bool) -> io::Result<Option<T>> {
        let is_ready = |job: &mut Job<T>| match job {
            Job::Running(thread) => waits || thread.is_finished(),
            Job::Done(_) => true,
        };
        let packed = self.jobs.pop_front_if(is_ready).map(|job| match job {
            Job::Running(thread) => thread.join().expect("packing does not panic"),
            Job::Done(packed) => packed,
        });
        packed.transpose()
    }

    /// Leaves its share of the buffers to other files.
    pub(super) fn close(&mut self) {
        self.share = None;
        self.buffer.shrink_to_fit();
    }
}

/// Counts in [`FILLING`] while it lives.
struct Share;

impl Share {
    fn take() -> Self {
        FILLING.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        FILLING.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Counts in [`WORKERS`] while it lives.
struct Worker;

impl Worker {
    fn wait() -> Self {
        let workers = WORKERS.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = WORKER_ENDED.wait_while(workers, |workers| *workers >= *MAX_WORKERS);
        *waited.unwrap_or_else(PoisonError::into_inner) += 1;
        Self
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        *WORKERS.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        WORKER_ENDED.notify_one();
    }
}
