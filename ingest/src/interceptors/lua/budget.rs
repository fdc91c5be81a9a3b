//! A script's limits, and the clock that holds it to one of them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mlua::{Error, Result};
use rustix::time::{ClockId, clock_gettime};

/// Reading the processor's clock is a system call, so it is left alone for this long.
const UNCLOCKED: Duration = Duration::from_millis(1);

const MAX_REASON_CHARS: usize = 300;

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub time: Duration,
    pub memory_bytes: usize,
}

impl Limits {
    /// What went wrong, on one short line.
    pub(super) fn explain(&self, error: &Error) -> String {
        match cause(error) {
            Error::MemoryError(_) => {
                format!("the script needs more than maxMemory, {} bytes", self.memory_bytes)
            }
            Error::RuntimeError(message) | Error::SyntaxError { message, .. } => reason(message),
            other => reason(&other.to_string()),
        }
    }
}

pub(super) fn reason(message: &str) -> String {
    message.chars().take_while(|c| *c != '\n').take(MAX_REASON_CHARS).collect()
}

pub(super) fn out_of_memory() -> Error {
    Error::MemoryError(String::new())
}

pub(super) fn is_out_of_memory(error: &Error) -> bool {
    matches!(cause(error), Error::MemoryError(_))
}

fn cause(error: &Error) -> &Error {
    if let Error::CallbackError { cause: inner, .. } = error { cause(inner) } else { error }
}

/// Counts the thread's processor time, so that a busy or suspended host makes no dead letters.
#[derive(Debug, Clone, Default)]
pub(super) struct Clock(Arc<Mutex<Run>>);

#[derive(Debug, Default)]
struct Run {
    allowed: Duration,
    first_check: Option<Instant>,
    processor_start: Option<Duration>,
}

impl Clock {
    pub(super) fn restart(&self, allowed: Duration) {
        *self.run() = Run { allowed, ..Run::default() };
    }

    /// Once it has failed, it fails until the restart.
    pub(super) fn check(&self) -> Result<()> {
        let (mut run, now) = (self.run(), Instant::now());
        let elapsed = now - *run.first_check.get_or_insert(now);
        match run.processor_start {
            None if elapsed > UNCLOCKED => run.processor_start = Some(processor_time()),
            Some(start) if elapsed > run.allowed && processor_time().saturating_sub(start) > run.allowed => {
                return Err(Error::runtime(format_args!("the script ran for more than {:?}", run.allowed)));
            }
            _ => {}
        }
        Ok(())
    }

    fn run(&self) -> MutexGuard<'_, Run> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
