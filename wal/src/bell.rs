//! Lets a plain thread wait for anything that takes a [`Waker`].

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use crate::lock;
use crate::sync::{Condvar, Mutex};

/// A wake-up call. A ring that comes before the wait is not lost.
#[derive(Debug, Clone, Default)]
pub struct Bell(Arc<Clapper>);

#[derive(Debug, Default)]
struct Clapper {
    has_rung: Mutex<bool>,
    rung: Condvar,
}

impl Wake for Clapper {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !std::mem::replace(&mut *lock(&self.has_rung), true) {
            self.rung.notify_one();
        }
    }
}

impl Bell {
    /// Ends the current wait, or else the next.
    pub fn ring(&self) {
        self.0.wake_by_ref();
    }

    /// A waker that rings this bell.
    pub fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }

    /// Waits for a ring, for `timeout` at the most.
    pub fn wait(&self, timeout: Duration) {
        let waited = self.0.rung.wait_timeout_while(lock(&self.0.has_rung), timeout, |has_rung| !*has_rung);
        *waited.expect("nothing panics while holding this lock").0 = false;
    }
}
