//! The keys of one component, as it reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::Bound;

use crate::{MAX_PROBLEMS, Place, Problem, Severity, Value, nearest};

/// A value in a configuration file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Trimmed, and never empty.
    pub value: String,
    /// Where it was set.
    pub place: Place,
}

/// Something that only one component can have, such as a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// The key that asks for it, in full.
    pub key: String,
    /// What it is, for people to read.
    pub thing: String,
}

/// The entries under one prefix, such as `a1.sinks.k1.`. It remembers which were asked for.
pub struct Section<'a> {
    prefix: String,
    entries: &'a BTreeMap<String, Entry>,
    /// Where a problem is shown whose key is not set.
    anchor: Place,
    asked: BTreeSet<String>,
    claims: Vec<Claim>,
    problems: &'a mut Vec<Problem>,
}

impl<'a> Section<'a> {
    /// The part of `entries` under `prefix`, which ends with a dot.
    pub fn new(
        prefix: String,
        entries: &'a BTreeMap<String, Entry>,
        anchor: Place,
        problems: &'a mut Vec<Problem>,
    ) -> Self {
        let anchor = entries.get(&format!("{prefix}type")).map_or(anchor, |entry| entry.place.clone());
        Self { prefix, entries, anchor, asked: BTreeSet::new(), claims: Vec::new(), problems }
    }

    /// The component's name in full, such as `a1.sinks.k1`.
    pub fn name(&self) -> &str {
        self.prefix.trim_end_matches('.')
    }

    /// Reads a key that may be unset. `None` once a bad value has been reported.
    pub fn get<T: Value>(&mut self, key: &str) -> Option<Option<T>> {
        self.asked.insert(key.to_owned());
        let Some(entry) = self.entry(key) else { return Some(None) };
        match T::parse(&entry.value) {
            Ok(value) => Some(Some(value)),
            Err(message) if entry.value.contains('#') || entry.value.contains(" //") => {
                self.refuse(key, format_args!("{message} (a comment needs a line of its own)"))
            }
            Err(message) => self.refuse(key, message),
        }
    }

    /// The keys that are set and begin with `start`.
    pub fn keys_under(&self, start: &str) -> Vec<String> {
        let start = format!("{}{start}", self.prefix);
        let keys =
            self.entries.range::<str, _>((Bound::Included(&*start), Bound::Unbounded)).map(|(key, _)| key);
        keys.take_while(|key| key.starts_with(&start))
            .map(|key| key[self.prefix.len()..].to_owned())
            .collect()
    }

    /// Reads the keys under `prefix`, which ends with a dot, as a section of their own.
    pub fn within<T>(&mut self, prefix: &str, read: impl FnOnce(&mut Section<'_>) -> T) -> T {
        self.ignore(&format!("{prefix}*"));
        let prefix = format!("{}{prefix}", self.prefix);
        let mut inner = Section::new(prefix, self.entries, self.anchor.clone(), self.problems);
        let result = read(&mut inner);
        self.claims.extend(inner.finish());
        result
    }

    /// Accepts a key without reading it. With a final `*`, all keys that begin so.
    pub fn ignore(&mut self, key: &str) {
        match key.strip_suffix('*') {
            Some(start) => self.asked.extend(self.keys_under(start)),
            None => drop(self.asked.insert(key.to_owned())),
        }
    }

    /// Reports an error, which stops the start. Returns `None`, for the caller to pass on.
    pub fn refuse<T>(&mut self, key: &str, message: impl Display) -> Option<T> {
        self.report(Severity::Error, key, message);
        None
    }

    /// Reports `result` as an error of `key`, if it is one.
    pub fn check<T>(&mut self, key: &str, result: Result<T, impl Display>) -> Option<T> {
        result.map_or_else(|message| self.refuse(key, message), Some)
    }

    /// Reports something that the user should know.
    pub fn warn(&mut self, key: &str, message: impl Display) {
        self.report(Severity::Warning, key, message);
    }

    /// Says how a key differs from Flume's.
    pub fn note(&mut self, key: &str, message: impl Display) {
        self.report(Severity::Note, key, message);
    }

    /// Whether a key has a value.
    pub fn is_set(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// Asks for something that no other component may have too.
    pub fn claim(&mut self, key: &str, thing: impl Display) {
        self.claims.push(Claim { key: format!("{}{key}", self.prefix), thing: thing.to_string() });
    }

    /// Warns of each key that nothing asked for, and returns the claims.
    pub fn finish(mut self) -> Vec<Claim> {
        let mut unknown = self.keys_under("");
        unknown.retain(|key| !self.asked.contains(key));
        let reported = self.problems.iter().filter(|problem| problem.severity > Severity::Note).count();
        for key in unknown.iter().take(MAX_PROBLEMS.saturating_sub(reported)) {
            let hint = nearest(key, &self.asked);
            self.warn(key, format_args!("unknown key, ignored{hint}"));
        }
        self.claims
    }

    fn entry(&self, key: &str) -> Option<&'a Entry> {
        self.entries.get(&format!("{}{key}", self.prefix))
    }

    fn report(&mut self, severity: Severity, key: &str, message: impl Display) {
        let place = self.entry(key).map_or(&self.anchor, |entry| &entry.place).clone();
        self.problems.push(Problem {
            severity,
            place,
            key: format!("{}{key}", self.prefix),
            message: message.to_string(),
        });
    }
}
