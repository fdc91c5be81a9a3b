//! Flume's configuration files: from bytes to the entries of one agent.

mod filters;
mod properties;
mod substitute;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flumen_component::{Entry, Problem, Severity};

use crate::plan::Invalid;
pub use properties::parse;
pub use substitute::{Lookups, substitute};

/// Keys in full, with their values.
pub type Entries = BTreeMap<String, Entry>;

/// What can follow the agent's name in a key.
pub(crate) const KINDS: [&str; 5] = ["sources", "channels", "sinks", "sinkgroups", "configfilters"];

/// Far above any real file, which has a few kilobytes.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Adds the entries of a file. An empty value unsets its key, unless it `keeps_empty` ones.
pub(crate) fn load(
    file: &Path,
    keeps_empty: bool,
    entries: &mut Entries,
    problems: &mut Vec<Problem>,
) -> Result<(), Invalid> {
    let bytes = read(file).map_err(|error| Invalid(format!("cannot read {}: {error}", file.display())))?;
    properties::parse_with(&bytes, file, keeps_empty, entries, problems);
    Ok(())
}

pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!(
            "it has over {} MiB, so it is no configuration",
            MAX_FILE_BYTES >> 20
        )));
    }
    Ok(bytes)
}

/// The agents that list any components.
pub(crate) fn agents(entries: &Entries) -> BTreeSet<&str> {
    let lists = entries.keys().filter_map(|key| key.split_once('.')).filter(|(_, kind)| KINDS.contains(kind));
    lists.map(|(agent, _)| agent).collect()
}

fn problem(severity: Severity, key: &str, entry: &Entry, message: impl Into<String>) -> Problem {
    Problem { severity, place: entry.place.clone(), key: key.to_owned(), message: message.into() }
}

/// As Java trims: all up to the space, and nothing above.
fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}
