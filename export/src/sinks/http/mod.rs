//! The `http` sink: one POST for each event.
//!
//! | Part | Job |
//! |---|---|
//! | [`endpoint`] | The URL, and what every request says |
//! | [`exchange`] | One request and its answer, on a connection that is kept |
//! | [`rules`] | What each status means for the event |
//! | [`poster`] | The requests in flight, and the account of their events |

mod endpoint;
mod exchange;
mod poster;
mod rules;

use std::time::Duration;

use flumen_component::{Environment, Ignored, Kind, Section, join_keys, settings};
use flumen_wire::tls::ClientKeys;

use crate::Sink;
use endpoint::{Endpoint, RequestKeys};
use exchange::Client;
use poster::Poster;
use rules::{Rules, StatusKeys};

const MAX_IN_FLIGHT: usize = 256;

/// Keeps the arithmetic of deadlines from overflowing.
const LONGEST_TIMEOUT_MS: u64 = 24 * 3600 * 1000;

settings! {
    struct Limits {
        /// Milliseconds for the name's look-up, the connection and its handshake.
        connect_ms: u64 = "connectTimeout" or "5000",
        /// Milliseconds for the answer to a request, and one second more for each 16 KiB of its body.
        request_ms: u64 = "requestTimeout" or "5000",
        /// With more than 1, each has a connection of its own, and order is not kept. Not in Flume.
        in_flight: usize = "maxRequestsInFlight" or "1",
    }
}

pub(crate) const KIND: Kind<Box<dyn Sink>> = Kind {
    names: &["http", "org.apache.flume.sink.http.HttpSink"],
    about: "Posts the body of each event, without its headers. See [sinks.md](sinks.md).",
    keys: join_keys![RequestKeys::KEYS, Limits::KEYS, StatusKeys::KEYS, ClientKeys::KEYS],
    ignored: &[
        Ignored {
            keys: &["defaultBackoff", "backoff.*"],
            reason: "a pause follows each rollback, and nothing else",
        },
        Ignored {
            keys: &["defaultIncrementMetrics", "incrementMetrics.*"],
            reason: "the delivered events are the ones counted",
        },
    ],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Sink>> {
    let (endpoint, rules, limits) = (Endpoint::read(section), Rules::read(section), Limits::read(section)?);
    for (key, value, most) in [
        ("connectTimeout", limits.connect_ms, LONGEST_TIMEOUT_MS),
        ("requestTimeout", limits.request_ms, LONGEST_TIMEOUT_MS),
        ("maxRequestsInFlight", limits.in_flight as u64, MAX_IN_FLIGHT as u64),
    ] {
        if !(1..=most).contains(&value) {
            section.refuse::<()>(key, format_args!("must be between 1 and {most}"));
        }
    }
    let endpoint = endpoint?;
    let proxy = if endpoint.is_https { "https.proxyHost" } else { "http.proxyHost" };
    if environment.properties.contains_key(proxy) {
        section.warn("endpoint", format_args!("is reached directly: -D{proxy} has no effect"));
    }
    let tls =
        ClientKeys::read(section)?.by_scheme(endpoint.is_https, section)?.connector(section, environment)?;
    let [connect_time, request_time] = [limits.connect_ms, limits.request_ms].map(Duration::from_millis);
    let client = Client { endpoint, tls, connect_time, request_time };
    Some(Box::new(Poster::new(client, rules?, limits.in_flight.min(environment.max_open_files))))
}
