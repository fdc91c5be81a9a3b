//! How a sink is doing. That is stored in its log, so it can be seen with no agent running.

use std::time::Duration;

use flumen_component::{Printable, Retry};
use flumen_host::{Instant, now_ms};
use flumen_wal::{Change, Log, State};
use serde::{Deserialize, Serialize};

/// A cause names a file, so it changes with every attempt. It is stored this often.
const STORE_PERIOD: Duration = Duration::from_secs(10);

/// A sink can deliver thousands of times a second. The time of that is stored this often.
const SUCCESS_PERIOD: Duration = Duration::from_secs(1);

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

/// The part that a sink has among the others of its channel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// It takes events, or tries to.
    #[default]
    Active,
    /// It takes none, since a sink of a higher priority works.
    Standby,
    /// It has failed, and others take its events.
    Relieved,
}

impl Role {
    /// The role of `sink`.
    pub fn of(sink: &str, state: &State) -> flumen_wal::Result<Self> {
        Ok(state.get(&role_key(sink))?.unwrap_or_default())
    }
}

fn role_key(sink: &str) -> String {
    format!("role/{sink}")
}

/// Keeps a sink's [`Health`] and [`Role`], and says in one line that it has stalled and in one that it
/// has recovered.
pub(crate) struct Reporter {
    sink: String,
    health: Health,
    role: Role,
    outage: Retry,
    cause_stored_at: Option<Instant>,
    success_stored_at: Option<Instant>,
    is_success_unstored: bool,
}

impl Reporter {
    pub(crate) fn new(sink: &str, log: &Log) -> Self {
        let (health, role) = log.inspect(|state| {
            (Health::of(sink, state).unwrap_or_default(), Role::of(sink, state).unwrap_or_default())
        });
        // It may be a reload or a restart that cures it.
        let age = health.stalled_since_ms.map(|since_ms| now_ms().saturating_sub(since_ms).max(0) as u64);
        Self {
            sink: sink.to_owned(),
            health,
            role,
            outage: age.map(Duration::from_millis).map(Retry::resumed).unwrap_or_default(),
            cause_stored_at: None,
            success_stored_at: None,
            is_success_unstored: false,
        }
    }

    /// The change that goes with a delivery, if one is due.
    pub(crate) fn success(&mut self) -> Option<Change> {
        (self.health.success_ms, self.is_success_unstored) = (Some(now_ms()), true);
        has_passed(self.success_stored_at, SUCCESS_PERIOD).then(|| {
            (self.success_stored_at, self.is_success_unstored) = (Some(Instant::now()), false);
            self.change()
        })
    }

    /// Takes what is wrong now, if anything.
    pub(crate) fn report(&mut self, trouble: Option<&str>, log: &Log) {
        let subject = || match self.sink.as_str() {
            Health::RECOVERY => format!("recovery of {}", log.dir().display()),
            sink => format!("sink {sink}"),
        };
        match trouble {
            None if self.outage.is_failing() => {
                self.outage.succeeded(subject());
                (self.health.stalled_since_ms, self.cause_stored_at) = (None, None);
            }
            Some(cause) if has_passed(self.cause_stored_at, STORE_PERIOD) => {
                self.outage
                    .failed(subject(), format_args!("{cause} ({} events wait in the log)", log.backlog()));
                self.health.error = Some((now_ms(), cause.to_owned()));
                self.health.stalled_since_ms.get_or_insert_with(now_ms);
                self.cause_stored_at = Some(Instant::now());
            }
            // Late enough that the next delivery of a busy sink comes first, and takes it along.
            _ if self.is_success_unstored && has_passed(self.success_stored_at, 2 * SUCCESS_PERIOD) => {}
            _ => return,
        }
        self.store(log);
    }

    pub(crate) fn report_role(&mut self, role: Role, log: &Log) {
        let news = match (std::mem::replace(&mut self.role, role), role) {
            (before, _) if before == role => return,
            (Role::Standby, Role::Active) => Some("takes over"),
            (Role::Active, Role::Standby) => Some("stands by"),
            _ => None,
        };
        news.inspect(|news| tracing::info!("sink {} {news}", Printable(&self.sink)));
        record(Change::put(role_key(&self.sink), &role), log);
    }

    /// Stores the time of the last delivery, if that has been put off.
    pub(crate) fn flush(&mut self, log: &Log) {
        if self.is_success_unstored {
            self.store(log);
        }
    }

    fn store(&mut self, log: &Log) {
        self.is_success_unstored = false;
        record(self.change(), log);
    }

    fn change(&self) -> Change {
        Change::put(key(&self.sink), &self.health)
    }
}

fn has_passed(since: Option<Instant>, period: Duration) -> bool {
    since.is_none_or(|since| since.elapsed() >= period)
}

/// A log that has failed is reported by those who need it.
fn record(change: Change, log: &Log) {
    drop(log.record(&[change]));
}
