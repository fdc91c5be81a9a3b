//! What Flumen's sources, channels and sinks share.
//!
//! A component declares its keys once, with [`settings!`]. Parsing, the warnings about unknown
//! keys and the reference page all come from that declaration.

mod date;
mod declare;
mod host_name;
mod meter;
mod printable;
mod problem;
mod registry;
mod retry;
mod section;
mod stop;
mod value;
mod zone;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use flumen_host::disk::Disk;

pub use date::DatePattern;
pub use declare::{Field, Ignored, Key, Kind};
pub use host_name::HostName;
pub use meter::{Counter, SinkMeter, SourceMeter};
pub use printable::{Printable, keep_secret};
pub use problem::{MAX_PROBLEMS, Place, Problem, Severity, nearest};
pub use registry::Registry;
pub use retry::{Retry, jittered};
pub use section::{Claim, Entry, Section};
pub use stop::Stop;
pub use value::{Family, Names, Seconds, Value};
pub use zone::Zone;

/// What a component may know of the process that it runs in.
#[derive(Debug, Clone)]
pub struct Environment {
    /// Where its files are.
    pub disk: Arc<dyn Disk>,
    /// The time zone of the agent.
    pub zone: Zone,
    /// The user's home folder.
    pub home: Option<PathBuf>,
    /// The folder given with `--conf`.
    pub conf_dir: Option<PathBuf>,
    /// The system properties, as `-D` sets them.
    pub properties: BTreeMap<String, String>,
    /// Whether the configuration is only being checked, perhaps for another host.
    pub is_check: bool,
    /// How many files one component may keep open.
    pub max_open_files: usize,
}

impl Environment {
    /// On UTC, and with nothing from the process's surroundings.
    pub fn bare(disk: Arc<dyn Disk>, max_open_files: usize) -> Self {
        let (zone, properties) = (Zone(jiff::tz::TimeZone::UTC), BTreeMap::new());
        Self { disk, zone, home: None, conf_dir: None, properties, is_check: false, max_open_files }
    }
}
