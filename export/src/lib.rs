//! Flumen's sinks: they claim events from a channel's log, and record when those are delivered.
//!
//! A sink is a type that implements [`Sink`], and a line in [`SINKS`]. [`deliver`] runs the sinks
//! of one channel, and does the waiting, retrying and reporting for all of them. A [`Group`] says
//! which of them takes what. A [`Backfill`] writes delivered events into files once more.

pub mod json;

mod backfill;
mod cap;
mod channel;
mod crew;
mod format;
mod group;
mod health;
mod leftovers;
mod letters;
mod rolling;
mod runner;
mod sinks;
mod store;
mod template;

use anyhow::Result;
use flumen_component::Registry;
use flumen_host::Instant;
use flumen_wal::Events;

pub use backfill::{Backfill, FolderCount, Outcome, Scope};
pub use cap::Cap;
pub use channel::Channel;
pub use crew::{Crew, Ending, NamedSink, deliver};
pub use format::{Format, SERIALIZERS, Serializer};
pub use group::{Group, PROCESSORS, Policy};
pub use health::{Health, Role};
pub use letters::{DeadLetters, Graveyard, Origin};
pub use rolling::Blueprint;
pub use sinks::kafka::{KAFKA_CHANNEL_KEYS, kafka_channel_sink};
pub use template::stated_time_ms;

/// Every type of sink.
pub static SINKS: Registry<Box<dyn Sink>> = Registry::new(
    &[
        sinks::hdfs::KIND,
        sinks::file_roll::KIND,
        sinks::rpc::AVRO,
        sinks::rpc::THRIFT,
        sinks::http::KIND,
        sinks::kafka::KIND,
        sinks::logger::KIND,
        sinks::null::KIND,
    ],
    &["hive", "hbase", "hbase2", "asynchbase", "irc", "morphline_solr", "elasticsearch"],
    "implement the Rust trait Sink, as in docs/extending.md",
);

/// What the channel has for a sink at the moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// More events are waiting.
    Busy,
    /// None are waiting that it may take now.
    Idle,
    /// None are waiting, and what is held from before this offset should be delivered now: the log
    /// is filling up, no more will come, or its group waits for the outcome.
    Flush(u64),
    /// The agent is stopping. Finish what is open, and begin nothing.
    Stop,
}

impl Pace {
    /// Whether the event at `offset` should not be held any longer.
    pub fn wants_delivered(self, offset: u64) -> bool {
        self == Self::Stop || matches!(self, Self::Flush(end) if offset < end)
    }
}

/// A destination for events.
///
/// After an error from any method, [`Sink::abandon`] is called and the events that the sink holds
/// go back to the channel. They come again, to this sink or another, after a pause.
pub trait Sink: Send {
    /// Where the events go, for people to read.
    fn destination(&self) -> String;

    /// Takes events. The sink holds them until it calls [`Channel::deliver`], now or later.
    fn write(&mut self, events: Events<'_>, channel: &mut Channel<'_>) -> Result<()>;

    /// Does what is due, and returns when it next needs to be called without an event.
    fn tend(&mut self, _pace: Pace, _channel: &mut Channel<'_>) -> Result<Option<Instant>> {
        Ok(None)
    }

    /// Whether it can hold more events.
    fn has_room(&self) -> bool {
        true
    }

    /// The most events that it wants in the next write.
    fn appetite(&self) -> u64 {
        u64::MAX
    }

    /// What is wrong with a part of it, which it goes on trying by itself.
    fn trouble(&self) -> Option<&str> {
        None
    }

    /// Forgets the events that it holds.
    fn abandon(&mut self) {}

    /// How a [`Backfill`] writes files like this sink's, if it writes files.
    fn blueprint(&self) -> Option<Blueprint> {
        None
    }
}
