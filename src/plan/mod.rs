//! From the command line and the files to an agent that is ready to start.

mod builder;
mod setup;

use std::fmt;
use std::path::PathBuf;

use flumen_component::{Printable, Zone};
use flumen_export::Sink;
use flumen_ingest::Source;

use crate::channel::Channel;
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

/// An agent's components, built and wired. Nothing has been opened yet.
pub(crate) struct Plan {
    pub agent: String,
    pub zone: Zone,
    pub channels: Vec<PlannedChannel>,
    pub sources: Vec<PlannedSource>,
}

pub(crate) struct PlannedChannel {
    pub name: String,
    pub dir: PathBuf,
    pub channel: Channel,
    pub sinks: Vec<(String, Box<dyn Sink>)>,
}

pub(crate) struct PlannedSource {
    pub name: String,
    pub source: Box<dyn Source>,
    /// Indexes into the plan's channels.
    pub channels: Vec<usize>,
}

/// The flow, a component on each line.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |text: fmt::Arguments<'_>| writeln!(f, "{}", Printable(text));
        line(format_args!("agent {}, time zone {}", self.agent, self.zone))?;
        for PlannedSource { name, source, channels } in &self.sources {
            let channels: Vec<_> = channels.iter().map(|index| self.channels[*index].name.as_str()).collect();
            line(format_args!("source {name}: {} -> {}", source.origin(), channels.join(" ")))?;
        }
        for PlannedChannel { name, dir, sinks, .. } in &self.channels {
            line(format_args!("channel {name}: log in {}", dir.display()))?;
            for (sink_name, sink) in sinks {
                line(format_args!("sink {sink_name}: {name} -> {}", sink.destination()))?;
            }
        }
        Ok(())
    }
}
