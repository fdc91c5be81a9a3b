//! One line of progress on standard error, if that is a terminal.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(100);

/// Clears its line when it is dropped.
pub(crate) struct Progress {
    /// `None` if it is hidden.
    due_at: Option<Instant>,
}

impl Progress {
    pub(crate) fn new(is_wanted: bool) -> Self {
        Self { due_at: (is_wanted && io::stderr().is_terminal()).then(Instant::now) }
    }

    pub(crate) fn show(&mut self, line: fmt::Arguments<'_>) {
        if let Some(due_at) = self.due_at.as_mut().filter(|due_at| **due_at <= Instant::now()) {
            *due_at = Instant::now() + PERIOD;
            let _ = write!(io::stderr(), "\x1b[K{line}\r");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.due_at.is_some() {
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
}
