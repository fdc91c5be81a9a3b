//! From the command line and the files to an agent that is ready to start.

mod builder;
mod groups;
mod kafka;
mod picture;
mod process;
mod setup;
mod traps;

use std::fmt;
use std::path::PathBuf;

use flumen_component::{Printable, Zone};
use flumen_export::{Cap, Group, Sink};
use flumen_ingest::{Routing, Source};

use crate::channel::Channel;
pub(crate) use process::Process;
pub(crate) use setup::Setup;

/// A command line or a configuration that cannot work.
#[derive(Debug)]
pub(crate) struct Invalid(pub String);

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

/// A component's keys and values. A reload restarts it if they differ.
pub(crate) type Keys = Vec<(String, String)>;

/// An agent's components, built and wired. Nothing has been opened yet.
pub(crate) struct Plan {
    pub agent: String,
    pub zone: Zone,
    pub channels: Vec<PlannedChannel>,
    pub sources: Vec<PlannedSource>,
}

pub(crate) struct PlannedChannel {
    pub name: String,
    pub keys: Keys,
    pub dir: PathBuf,
    pub channel: Channel,
    pub sinks: Vec<PlannedSink>,
    /// By their names, each with those of its sinks that take from this channel.
    pub groups: Vec<(String, Group)>,
}

pub(crate) struct PlannedSource {
    pub name: String,
    pub keys: Keys,
    pub source: Box<dyn Source>,
    pub channels: Vec<String>,
    pub routing: Routing,
    /// A channel whose events come round to this source. A drain empties that first.
    pub after: Option<String>,
}

pub(crate) struct PlannedSink {
    pub name: String,
    pub keys: Keys,
    pub sink: Box<dyn Sink>,
    pub channel: String,
    pub cap: Option<Cap>,
}

impl PlannedChannel {
    pub(crate) fn group_of(&self, sink: &String) -> Option<&(String, Group)> {
        self.groups.iter().find(|(_, group)| group.sinks.contains(sink))
    }
}

impl Plan {
    pub(crate) fn heading(&self) -> String {
        Printable(format_args!("agent {}, time zone {}", self.agent, self.zone)).to_string()
    }

    pub(crate) fn sources_of<'a>(&'a self, channel: &'a String) -> impl Iterator<Item = &'a PlannedSource> {
        self.sources.iter().filter(move |source| source.channels.contains(channel))
    }
}

/// A picture of the flow, and then a line for each component.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}", self.heading(), picture::draw(self))?;
        self.sources.iter().try_for_each(|source| writeln!(f, "{source}"))?;
        for channel in &self.channels {
            writeln!(f, "{channel}")?;
            channel.sinks.iter().try_for_each(|sink| writeln!(f, "{sink}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for PlannedSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(format_args!(
            "source {}: {} -> {}",
            self.name,
            self.source.origin(),
            self.channels.join(" ")
        ))
        .fmt(f)
    }
}

impl fmt::Display for PlannedChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(format_args!("channel {}: log in {}", self.name, self.dir.display())).fmt(f)
    }
}

impl fmt::Display for PlannedSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(format_args!("sink {}: {} -> {}", self.name, self.channel, self.sink.destination())).fmt(f)
    }
}
