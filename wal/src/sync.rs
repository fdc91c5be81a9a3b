//! The log's locks. Its unit tests take shuttle's, which explores the orders that threads can run in.

#[cfg(not(test))]
pub(crate) use flumen_host::sync::{Condvar, Mutex, MutexGuard};
#[cfg(test)]
pub(crate) use shuttle::sync::{Condvar, Mutex, MutexGuard};

/// Poison means that one of our own threads panicked, which is passed on.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a thread panicked inside the log")
}
