//! What librdkafka has to say.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use flumen_component::Printable;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

/// Each kind of warning is shown once in this time.
const REMINDER: Duration = Duration::from_secs(600);

/// Kinds of line that repeat an error, with every attempt of an outage.
const ERROR_LINES: [&str; 3] = ["FAIL", "ERROR", "FATAL"];

/// Kinds of line that stand for an error: a request has timed out, or a producer has got no identity.
const CAUSE_LINES: [&str; 2] = ["REQTMOUT", "GETPID"];

/// Shows a client's warnings, and keeps its last error.
///
/// An error is not shown: one broker of many that is down stops nothing. The client's owner knows whether
/// it is stalled, and gives [`Self::cause`] as the reason. A context with more to do passes
/// [`ClientContext::log`] and [`ClientContext::error`] on to this one.
#[derive(Debug)]
pub struct ClientLog {
    subject: String,
    heard: Mutex<Heard>,
}

#[derive(Debug, Default)]
struct Heard {
    cause: Option<String>,
    /// By kind of line, of which librdkafka has a fixed few.
    shown_at: HashMap<String, Instant>,
}

impl ClientLog {
    /// For the client of `subject`, such as `sink k1`.
    pub fn new(subject: String) -> Self {
        Self { subject, heard: Mutex::default() }
    }

    /// The last error, fit to be shown.
    pub fn cause(&self) -> Option<String> {
        self.heard().cause.clone()
    }

    /// Forgets the last error, since the client has worked after it.
    pub fn clear(&self) {
        self.heard().cause = None;
    }

    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_news(&self, kind: &str) -> bool {
        let shown_at = &mut self.heard().shown_at;
        let is_news = shown_at.get(kind).is_none_or(|at| at.elapsed() >= REMINDER);
        if is_news {
            shown_at.insert(kind.to_owned(), Instant::now());
        }
        is_news
    }
}

impl ClientContext for ClientLog {
    fn log(&self, level: RDKafkaLogLevel, kind: &str, message: &str) {
        let line = Printable(format!("{}: Kafka's client says: {message}", self.subject));
        match level {
            // Only the setting `debug` lets these through.
            RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice => {
                tracing::info!("{line}")
            }
            _ if CAUSE_LINES.contains(&kind) => self.heard().cause = Some(Printable(message).to_string()),
            _ if !ERROR_LINES.contains(&kind) && self.is_news(kind) => tracing::warn!("{line}"),
            _ => tracing::debug!("{line}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let cause = &mut self.heard().cause;
        // That all brokers are down follows the errors that say why.
        if cause.is_none() || error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *cause = Some(Printable(reason).to_string());
        }
    }
}
