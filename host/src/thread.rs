//! Threads.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use crate::sim;

/// A thread that was started, like [`std::thread::JoinHandle`].
pub struct JoinHandle<T>(Handle<T>);

enum Handle<T> {
    Real(thread::JoinHandle<T>),
    Simulated(Arc<Mutex<Option<thread::Result<T>>>>),
}

/// Starts a thread.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    if !sim::is_running() {
        return Ok(JoinHandle(Handle::Real(thread::Builder::new().name(name.into()).spawn(work)?)));
    }
    let slot = Arc::new(Mutex::new(None));
    let theirs = Arc::clone(&slot);
    sim::spawn(name, move || {
        let result = panic::catch_unwind(AssertUnwindSafe(work));
        *theirs.lock().expect("nothing panics under this lock") = Some(result);
        sim::unpark_all(sim::Spot::of(&*theirs));
    })?;
    Ok(JoinHandle(Handle::Simulated(slot)))
}

impl<T> JoinHandle<T> {
    /// Whether [`Self::join`] would return at once.
    pub fn is_finished(&self) -> bool {
        match &self.0 {
            Handle::Real(thread) => thread.is_finished(),
            Handle::Simulated(slot) => slot.lock().is_ok_and(|result| result.is_some()),
        }
    }

    /// Waits for the thread's result, or its panic.
    pub fn join(self) -> thread::Result<T> {
        match self.0 {
            Handle::Real(thread) => thread.join(),
            Handle::Simulated(slot) => loop {
                if let Some(result) = slot.lock().ok().and_then(|mut result| result.take()) {
                    return result;
                }
                sim::park(Some(sim::Spot::of(&*slot)), None);
            },
        }
    }
}

/// Pauses this thread.
pub fn sleep(span: Duration) {
    if sim::is_running() { sim::park(None, Some(span)) } else { thread::sleep(span) }
}

/// Lets this thread run only when a core is idle.
pub fn lower_priority() {
    if !sim::is_running() {
        // On Linux this lowers one thread, not the process.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19);
    }
}
