//! The threads that a flow watches over.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow};
use flumen_host::thread::{self, JoinHandle};
use flumen_wal::Bell;

/// A thread that rings a bell when it ends, however it ends.
pub(super) struct Worker {
    name: String,
    thread: JoinHandle<Result<()>>,
    is_done: Arc<AtomicBool>,
}

impl Worker {
    pub(super) fn spawn(
        name: String,
        bell: &Bell,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let is_done = Arc::<AtomicBool>::default();
        let (done, bell) = (Arc::clone(&is_done), bell.clone());
        let thread = thread::spawn(&name.replace(' ', "-"), move || {
            let result =
                panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it panicked")));
            done.store(true, Ordering::Release);
            bell.ring();
            result
        })?;
        Ok(Self { name, thread, is_done })
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done.load(Ordering::Acquire)
    }

    pub(super) fn join(self) -> Result<()> {
        self.thread.join().expect("its panic was caught").context(self.name)
    }
}
