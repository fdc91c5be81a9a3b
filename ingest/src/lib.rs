//! Flumen's sources: they read files and sockets, and append to their channels' logs.
//!
//! A source is a type that implements [`Source`], and a line in [`SOURCES`].

mod charset;
mod event;
mod file;
mod gather;
mod interceptors;
mod lines;
mod outlet;
mod pattern;
mod socket;
mod sources;
mod stream;
mod tail;

use std::path::Path;

use anyhow::Result;

pub use event::{Event, Headers};
pub use interceptors::{INTERCEPTORS, Interceptor, Verdict};
pub use outlet::{LetterBox, Outlet, Position, Refusal, Routing, SELECTORS, Selector, Stored, source_stall};
pub use socket::link::Link;
pub use socket::listener::{Closing, Listener};
pub use sources::{SOURCES, kafka_channel_source};
pub use stream::Lines;
pub use tail::{Behind, FileLag, file_lags};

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

    /// Whether it has no end to be drained to, as when it waits for senders.
    fn is_endless(&self) -> bool {
        false
    }

    /// Whether it would take events from a local file of this path.
    fn would_read(&self, _path: &Path) -> bool {
        false
    }

    /// Does what can fail the agent's start. Every source starts before any runs, and one that
    /// never runs must leave its positions as they were.
    fn start(&mut self, _outlet: &mut Outlet) -> Result<()> {
        Ok(())
    }

    /// Sends events to the outlet, until its stop is raised at the latest. An error ends the agent.
    fn run(&mut self, outlet: Outlet, until: Until) -> Result<()>;
}

/// A start that fails because of how the agent was set up, and says what to change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misconfigured(pub String);
