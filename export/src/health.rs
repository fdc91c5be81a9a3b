//! How a sink is doing. That is stored in its log, so it can be seen with no agent running.

use std::time::Duration;

use flumen_component::{Printable, Retry};
use flumen_host::{Instant, now_ms};
use flumen_wal::{Change, Log, State};
use serde::{Deserialize, Serialize};

/// A cause names a file, so it changes with every attempt. It is stored this often.
const STORE_PERIOD: Duration = Duration::from_secs(10);

/// A sink's last news. Times are milliseconds since 1970.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// When it last delivered.
    pub success_ms: Option<i64>,
    /// When it last failed, and why.
    pub error: Option<(i64, String)>,
    /// Since when it has been failing, in whole or in part, if it still is.
    pub stalled_since_ms: Option<i64>,
}

impl Health {
    /// Stands for a sink while what earlier runs left unfinished is taken up. No sink has a dot.
    pub const RECOVERY: &str = ".recovery";

    /// The health of `sink`.
    pub fn of(sink: &str, state: &State) -> flumen_wal::Result<Self> {
        Ok(state.get(&key(sink))?.unwrap_or_default())
    }
}

fn key(sink: &str) -> String {
    format!("sink/{sink}")
}

/// Keeps a sink's [`Health`], and says in one line that it has stalled and in one that it has recovered.
pub(crate) struct Reporter {
    sink: String,
    health: Health,
    outage: Retry,
    stored_at: Instant,
}

impl Reporter {
    pub(crate) fn new(sink: &str, log: &Log) -> Self {
        let health = log.inspect(|state| Health::of(sink, state)).unwrap_or_default();
        Self { sink: sink.to_owned(), health, outage: Retry::default(), stored_at: Instant::now() }
    }

    /// The change that goes with a delivery.
    pub(crate) fn success(&mut self) -> Change {
        self.health.success_ms = Some(now_ms());
        Change::put(key(&self.sink), &self.health)
    }

    /// Takes what is wrong now, if anything.
    pub(crate) fn report(&mut self, trouble: Option<&str>, log: &Log) {
        let subject = || match self.sink.as_str() {
            Health::RECOVERY => format!("recovery of {}", log.dir().display()),
            sink => format!("sink {sink}"),
        };
        match trouble {
            // By the stored time, since it may be a reload or a restart that has cured it.
            None => {
                let Some(since_ms) = self.health.stalled_since_ms.take() else { return };
                let seconds = (now_ms() - since_ms).max(0) as f64 / 1000.0;
                tracing::info!("{} has recovered after {seconds:.1} s", Printable(subject()));
                self.outage = Retry::default();
            }
            Some(_) if self.outage.is_failing() && self.stored_at.elapsed() < STORE_PERIOD => return,
            Some(cause) => {
                self.outage
                    .failed(subject(), format_args!("{cause} ({} events wait in the log)", log.backlog()));
                self.health.error = Some((now_ms(), cause.to_owned()));
                self.health.stalled_since_ms.get_or_insert_with(now_ms);
            }
        }
        self.stored_at = Instant::now();
        // A log that has failed is reported by those who need it.
        drop(log.record(&[Change::put(key(&self.sink), &self.health)]));
    }
}
