//! What is wrong with a configuration, and where.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use crate::Printable;

/// No more are shown, or looked for at any cost: a file that is no configuration has one on every line.
pub const MAX_PROBLEMS: usize = 100;

/// A line of a configuration file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The file, as the user named it.
    pub file: Arc<Path>,
    /// Counted from 1.
    pub line: usize,
}

/// Whether a problem stops the start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// All is well, and not as in Flume. Only `check` shows it.
    Note,
    /// The agent runs.
    Warning,
    /// The agent does not run.
    Error,
}

/// One finding about a configuration.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// Whether it stops the start.
    pub severity: Severity,
    /// The line to edit.
    pub place: Place,
    /// The key, in full.
    pub key: String,
    /// The cause, and the edit to make.
    pub message: String,
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { severity, place: Place { file, line }, key, message } = self;
        let severity = match severity {
            Severity::Note => "note",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        Printable(format_args!("{}:{line}: {severity}: {key}: {message}", file.display())).fmt(f)
    }
}

/// Longer than any real name. Comparing costs the square of the length.
const MAX_COMPARED_BYTES: usize = 200;

/// "; did you mean X?" if a candidate is close to `name`, else nothing.
pub fn nearest<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let name = name.to_lowercase();
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let ends_with_part =
            |long: &str, short: &str| long.strip_suffix(short).is_some_and(|rest| rest.ends_with('.'));
        // A prefix such as `hdfs.` is left out, or added, more often than any letter.
        if ends_with_part(&candidate, &name) || ends_with_part(&name, &candidate) {
            return 1;
        }
        match name.len().max(candidate.len()) {
            ..=MAX_COMPARED_BYTES => strsim::osa_distance(&name, &candidate),
            _ => usize::MAX,
        }
    };
    let best = candidates
        .into_iter()
        .map(|candidate| (distance(candidate.as_ref()), candidate))
        .min_by_key(|(d, _)| *d);
    match best {
        Some((distance, candidate)) if distance <= (name.len() / 4).clamp(1, 3) => {
            format!("; did you mean {}?", candidate.as_ref())
        }
        _ => String::new(),
    }
}
