//! Flumen's sources: they read files and sockets, and append to their channels' logs.
//!
//! A source is a type that implements [`Source`], and a line in [`SOURCES`].

mod charset;
mod event;
mod interceptors;
mod lines;
mod listener;
mod outlet;
mod pattern;
mod sources;
mod stream;
mod tail;

use std::path::Path;

use anyhow::Result;
use flumen_component::Registry;

pub use event::{Event, Headers};
pub use interceptors::{INTERCEPTORS, Interceptor, Verdict};
pub use listener::Listener;
pub use outlet::{Outlet, Position, Stored};
pub use stream::Lines;
pub use tail::{Behind, FileLag, file_lags};

/// Every type of source.
pub static SOURCES: Registry<Box<dyn Source>> = Registry::new(
    &[sources::taildir::KIND, sources::netcat::KIND],
    &["avro", "thrift", "jms"],
    "taildir or spooldir does the job of most, as docs/migrating.md shows, or implement the Rust trait Source",
);

/// How far a source reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Until the agent stops.
    Stopped,
    /// To the present end of its input.
    PresentEnd,
}

/// A supplier of events.
pub trait Source: Send {
    /// Where the events come from, for people to read.
    fn origin(&self) -> String;

    /// Whether it waits for senders, and so has no end to be drained to.
    fn listens(&self) -> bool {
        false
    }

    /// Whether it would take events from a local file of this path.
    fn would_read(&self, _path: &Path) -> bool {
        false
    }

    /// Does what can fail the agent's start. Every source starts before any runs, and one that
    /// never runs must leave its positions as they were.
    fn start(&mut self, outlet: &mut Outlet) -> Result<()>;

    /// Sends events to the outlet, until its stop is raised at the latest.
    fn run(&mut self, outlet: Outlet, until: Until) -> Result<()>;
}

/// A start that fails because of how the agent was set up, and says what to change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misconfigured(pub String);
