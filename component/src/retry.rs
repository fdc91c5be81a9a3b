//! The one retry policy: for ever, with growing pauses, and few words about it.

use std::fmt::Display;
use std::time::Duration;

use flumen_host::Instant;

use crate::Printable;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// An outage is reported when it begins, and again this often.
const REMINDER: Duration = Duration::from_secs(600);

/// Between half of `pause` and all of it, so that a fleet that lost one server does not come back in step.
pub fn jittered(pause: Duration) -> Duration {
    const STEPS: u64 = 1 << 20;
    pause.mul_f64((STEPS + flumen_host::random() % STEPS) as f64 / (2 * STEPS) as f64)
}

/// Paces the attempts at one thing, and reports its outages.
#[derive(Debug, Default)]
pub struct Retry(Option<Outage>);

#[derive(Debug)]
struct Outage {
    since: Instant,
    reported_at: Option<Instant>,
    cause: String,
    pause: Duration,
    next_attempt: Instant,
}

impl Outage {
    fn begin(since: Instant) -> Self {
        Self { since, reported_at: None, cause: String::new(), pause: FIRST_PAUSE, next_attempt: since }
    }
}

impl Retry {
    /// Takes up an outage of this age that an earlier run has reported. Its next failure is reported too.
    pub fn resumed(age: Duration) -> Self {
        let ago = |span| Instant::now().checked_sub(span);
        Self(Some(Outage { reported_at: ago(REMINDER), ..Outage::begin(ago(age).unwrap_or(Instant::now())) }))
    }

    /// Notes that an attempt at `subject` failed, and reports that if it is news.
    pub fn failed(&mut self, subject: impl Display, cause: impl Display) {
        let Outage { reported_at, cause, .. } = self.prolong(cause);
        if reported_at.is_none_or(|reported_at| reported_at.elapsed() >= REMINDER) {
            tracing::warn!(
                "{}",
                Printable(format_args!("{subject} is stalled and will keep trying: {cause}"))
            );
            *reported_at = Some(Instant::now());
        }
    }

    /// Notes that an attempt failed, for a part of something that does the reporting.
    pub fn failed_quietly(&mut self, cause: impl Display) {
        self.prolong(cause);
    }

    fn prolong(&mut self, cause: impl Display) -> &mut Outage {
        let now = Instant::now();
        let outage = self.0.get_or_insert_with(|| Outage::begin(now));
        outage.cause = Printable(format_args!("{cause:#}")).to_string();
        outage.next_attempt = now + jittered(outage.pause);
        outage.pause = (2 * outage.pause).min(LONGEST_PAUSE);
        outage
    }

    /// Notes that `subject` works.
    pub fn succeeded(&mut self, subject: impl Display) {
        if let Some(outage) = self.0.take().filter(|outage| outage.reported_at.is_some()) {
            let seconds = outage.since.elapsed().as_secs_f64();
            tracing::info!("{}", Printable(format_args!("{subject} has recovered after {seconds:.1} s")));
        }
    }

    /// Why the last attempt failed, if it did.
    pub fn cause(&self) -> Option<&str> {
        self.0.as_ref().map(|outage| outage.cause.as_str())
    }

    /// The same, once the outage has been reported.
    pub fn reported_cause(&self) -> Option<&str> {
        self.cause().filter(|_| self.0.as_ref().is_some_and(|outage| outage.reported_at.is_some()))
    }

    /// When the next attempt may be made, if that is not yet.
    pub fn resting_until(&self) -> Option<Instant> {
        self.0.as_ref().map(|outage| outage.next_attempt).filter(|next| *next > Instant::now())
    }

    /// Whether the last attempt failed.
    pub fn is_failing(&self) -> bool {
        self.0.is_some()
    }
}
