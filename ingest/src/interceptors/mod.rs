//! Interceptors change, drop or refuse a source's events before they are routed.

use flumen_component::Registry;

use crate::Event;

/// Every type of interceptor.
pub static INTERCEPTORS: Registry<Box<dyn Interceptor>> = Registry::new(
    &[],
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
