//! Interceptors change, drop or refuse a source's events before they are routed.

mod event_time;
mod extraction;
mod host;
mod json;
mod json_filter;
mod json_headers;
mod lua;
mod misses;
mod regex_extractor;
mod regex_filter;
mod remove_header;
mod search_replace;
mod standard_time;
mod static_header;
mod timestamp;
mod uuid;

use flumen_component::Registry;

use crate::Event;
use crate::pattern::TooCostly;

/// Every type of interceptor.
pub static INTERCEPTORS: Registry<Box<dyn Interceptor>> = Registry::new(
    &[
        timestamp::KIND,
        host::KIND,
        static_header::KIND,
        remove_header::KIND,
        uuid::KIND,
        regex_filter::KIND,
        search_replace::KIND,
        regex_extractor::KIND,
        event_time::KIND,
        json_headers::KIND,
        json_filter::KIND,
        lua::KIND,
    ],
    &[],
    "a built-in or a lua script does the job of most, as docs/migrating.md shows, or implement the Rust trait Interceptor",
);

/// What becomes of an event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// It goes on to the next interceptor.
    Keep,
    /// It is counted and discarded.
    Drop,
    /// It becomes a dead letter as it is now, for this reason. The rest of its batch goes on.
    Refuse(String),
}

/// An event that could not be searched may hold what should have been dropped or masked.
impl From<TooCostly> for Verdict {
    fn from(cause: TooCostly) -> Self {
        Self::Refuse(cause.to_string())
    }
}

/// A step that each of a source's events goes through.
///
/// After a crash, events that only some channels have stored are read and intercepted again. So
/// whether an event is kept, and the header that routes it, should depend on that event alone.
pub trait Interceptor: Send {
    /// Looks at one event, and may change it.
    fn intercept(&mut self, event: &mut Event<'_>) -> Verdict;

    /// Whether it leaves bodies unread, and does the same to all events that have the same headers and
    /// time. It is then called once for a batch of such events.
    fn is_uniform(&self) -> bool {
        false
    }
}

/// Keeps one huge event from costing memory for good.
fn release_if_large(buffer: &mut Vec<u8>) {
    if buffer.capacity() > 1 << 20 {
        *buffer = Vec::new();
    }
}
