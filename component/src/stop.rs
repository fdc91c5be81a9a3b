//! A signal that, once raised, stays raised.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError};
use std::task::{Poll, Waker};

use flumen_host::sync::Mutex;

/// Tells threads and tasks to end. Clones share the signal.
#[derive(Debug, Clone, Default)]
pub struct Stop(Arc<Signal>);

#[derive(Debug, Default)]
struct Signal {
    is_raised: AtomicBool,
    wakers: Mutex<Vec<Waker>>,
}

impl Stop {
    /// Raises the signal.
    pub fn raise(&self) {
        self.0.is_raised.store(true, Ordering::SeqCst);
        self.0.wakers.lock().unwrap_or_else(PoisonError::into_inner).drain(..).for_each(Waker::wake);
    }

    /// Whether it has been raised.
    pub fn is_raised(&self) -> bool {
        self.0.is_raised.load(Ordering::SeqCst)
    }

    /// Wakes `waker` when the signal is raised. Look at [`Self::is_raised`] after this, not before.
    pub fn notify(&self, waker: &Waker) {
        let mut wakers = self.0.wakers.lock().unwrap_or_else(PoisonError::into_inner);
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
    }

    /// Completes when the signal is raised. The task stays registered, so await this in few tasks.
    pub async fn raised(&self) {
        poll_fn(|context| {
            self.notify(context.waker());
            if self.is_raised() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
