//! The standard library's mutex and condition variable, for code that may be simulated.
//!
//! Simulated threads share one real thread. Blocking that would stop them all, so here they give
//! way to each other instead.

use std::ops::{Deref, DerefMut};
use std::sync::{self, LockResult, PoisonError, TryLockError};
use std::time::Duration;

use crate::{Instant, sim};

/// How soon a simulated thread tries a taken lock again.
const LOCK_POLL: Duration = Duration::from_micros(50);

/// Like [`std::sync::Mutex`].
#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

/// Like [`std::sync::MutexGuard`].
pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    guard: sync::MutexGuard<'a, T>,
}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    /// Waits for the lock.
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.wrap(if sim::is_running() { self.lock_in_turn() } else { self.0.lock() })
    }

    #[cold]
    fn lock_in_turn(&self) -> LockResult<sync::MutexGuard<'_, T>> {
        sim::perhaps_preempt();
        loop {
            match self.0.try_lock() {
                Ok(guard) => return Ok(guard),
                Err(TryLockError::Poisoned(poisoned)) => return Err(poisoned),
                Err(TryLockError::WouldBlock) => sim::park(None, Some(LOCK_POLL)),
            }
        }
    }

    fn wrap<'a>(&'a self, locked: LockResult<sync::MutexGuard<'a, T>>) -> LockResult<MutexGuard<'a, T>> {
        let wrap = |guard| MutexGuard { mutex: self, guard };
        locked.map(wrap).map_err(|poisoned| PoisonError::new(wrap(poisoned.into_inner())))
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// Like [`std::sync::Condvar`].
#[derive(Debug, Default)]
pub struct Condvar(sync::Condvar);

impl Condvar {
    /// Unlocks, waits for a notification, and locks again.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        if sim::is_running() { self.park(guard, None) } else { guard.mutex.wrap(self.0.wait(guard.guard)) }
    }

    /// Waits while `condition` holds, for `timeout` at the most. Also returns whether that ran out.
    pub fn wait_timeout_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> LockResult<(MutexGuard<'a, T>, bool)> {
        let began = Instant::now();
        while condition(&mut guard) {
            let left = timeout.saturating_sub(began.elapsed());
            if left.is_zero() {
                return Ok((guard, true));
            }
            let woken = if sim::is_running() {
                self.park(guard, Some(left))
            } else {
                let waited = self.0.wait_timeout(guard.guard, left).map(|(guard, _)| guard);
                guard.mutex.wrap(waited.map_err(|poisoned| PoisonError::new(poisoned.into_inner().0)))
            };
            guard = woken.map_err(|poisoned| PoisonError::new((poisoned.into_inner(), false)))?;
        }
        Ok((guard, false))
    }

    /// Wakes one waiter, if there is any.
    pub fn notify_one(&self) {
        if sim::is_running() { sim::unpark_one(sim::Spot::of(self)) } else { self.0.notify_one() }
    }

    /// Wakes all waiters.
    pub fn notify_all(&self) {
        if sim::is_running() { sim::unpark_all(sim::Spot::of(self)) } else { self.0.notify_all() }
    }

    fn park<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Option<Duration>,
    ) -> LockResult<MutexGuard<'a, T>> {
        let mutex = guard.mutex;
        drop(guard);
        sim::park(Some(sim::Spot::of(self)), timeout);
        mutex.lock()
    }
}
