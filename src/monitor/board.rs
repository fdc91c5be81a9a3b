//! What the agent shows to its monitor: the components that are running.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use flumen_component::{SinkMeter, SourceMeter};
use flumen_wal::Log;

use crate::control::Presence;
use crate::status::{Status, Subject};

/// Whoever looks keeps the lock, so no log stays open through this once it has been taken off.
#[derive(Default)]
pub(crate) struct Board(Mutex<View>);

#[derive(Default)]
pub(crate) struct View {
    pub agent: String,
    /// Why nothing is running.
    pub failure: Option<String>,
    /// A channel that is missing meanwhile is no failure.
    pub is_reloading: bool,
    pub sources: Vec<Shown<Arc<SourceMeter>>>,
    pub channels: Vec<Shown<ShownLog>>,
    pub sinks: Vec<Shown<Arc<SinkMeter>>>,
}

/// A running component.
#[derive(Clone)]
pub(crate) struct Shown<T> {
    pub name: String,
    pub started_ms: i64,
    pub gauges: T,
}

#[derive(Clone)]
pub(crate) struct ShownLog {
    pub log: Arc<Log>,
    /// The end of its offsets when it was opened, and how many of those were delivered.
    opened_at: (u64, u64),
}

impl<T> Shown<T> {
    pub(crate) fn now(name: &str, gauges: T) -> Self {
        Self { name: name.to_owned(), started_ms: flumen_host::now_ms(), gauges }
    }
}

impl ShownLog {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        Self { opened_at: progress(&log), log }
    }

    /// The events that it has taken in and given out since it was opened.
    pub(super) fn traffic(&self) -> (u64, u64) {
        let (end, delivered) = progress(&self.log);
        (end - self.opened_at.0, delivered.saturating_sub(self.opened_at.1))
    }
}

fn progress(log: &Log) -> (u64, u64) {
    let end = log.offsets().end;
    (end, log.inspect(|state| end - state.undelivered_before(end)))
}

impl Board {
    pub(crate) fn view(&self) -> MutexGuard<'_, View> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl View {
    pub(super) fn status(&self) -> Result<Status> {
        let mut status = Status::new();
        for Shown { name, gauges: ShownLog { log, .. }, .. } in &self.channels {
            let (dir, disk, summary, reader) = (log.dir(), &**log.disk(), log.summary(), log.reader());
            status.add(Subject { name, dir, disk, summary, reader, presence: Presence::Running })?;
        }
        if self.channels.is_empty() && !self.is_reloading {
            status.problems.push(format!(
                "the agent is not running: {}",
                self.failure.as_deref().unwrap_or("it is starting or stopping")
            ));
        }
        Ok(status)
    }
}
