//! The threads that compress blocks, for the whole process.
//!
//! They begin with the first block and end soon after the last. Meanwhile their buffers go round, since
//! touching fresh memory costs as much as the fast codecs do.

use std::collections::VecDeque;
use std::io;
use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// One for each core. A worker of bzip2 takes 7 MiB, so there is a limit.
static MAX_THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get).min(4));

/// Enough that no worker waits while a sink reads the log.
const MAX_QUEUED: usize = 2;

const MAX_SPARES: usize = 3;
const IDLE_LIFE: Duration = Duration::from_millis(250);

type Task = Box<dyn FnOnce(&[u8]) + Send>;

struct State {
    queue: VecDeque<(Vec<u8>, Task)>,
    threads: usize,
    spares: Vec<Vec<u8>>,
}

static STATE: Mutex<State> = Mutex::new(State { queue: VecDeque::new(), threads: 0, spares: Vec::new() });
static HAS_WORK: Condvar = Condvar::new();
static HAS_ROOM: Condvar = Condvar::new();

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `task` run on `block`, after waiting for room in the queue.
pub(super) fn submit(block: Vec<u8>, task: Task) -> io::Result<()> {
    let waited = HAS_ROOM.wait_while(state(), |state| state.queue.len() >= MAX_QUEUED);
    let mut state = waited.unwrap_or_else(PoisonError::into_inner);
    if state.threads < *MAX_THREADS {
        std::thread::Builder::new().name("compress".into()).spawn(work)?;
        state.threads += 1;
    }
    state.queue.push_back((block, task));
    HAS_WORK.notify_one();
    Ok(())
}

/// An empty buffer that has been used, if there is one that is not far larger than `bytes`.
pub(super) fn spare(bytes: usize) -> Vec<u8> {
    state().spares.pop().filter(|spare| spare.capacity() <= 3 * bytes).unwrap_or_default()
}

fn work() {
    loop {
        let waited = HAS_WORK.wait_timeout_while(state(), IDLE_LIFE, |state| state.queue.is_empty());
        let (mut locked, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Some((mut block, task)) = locked.queue.pop_front() else {
            locked.threads -= 1;
            return locked.spares.clear();
        };
        drop(locked);
        HAS_ROOM.notify_one();
        // Whoever waits for the task learns of a panic by getting no answer.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| task(&block)));
        block.clear();
        let spares = &mut state().spares;
        spares.extend((spares.len() < MAX_SPARES).then_some(block));
    }
}
