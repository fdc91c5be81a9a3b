//! Flume's configuration filters: `${name['key']}`, which keeps secrets out of the file.

use std::collections::HashMap;
use std::process::{Command, Stdio};

use flumen_component::{Problem, Severity, keep_secret};

use super::{Entries, Lookups, problem};

enum Filter {
    Environment,
    /// A command, which gets the key as its last argument and prints the value.
    External(String),
}

pub(super) struct Filters(HashMap<String, Filter>);

impl Filters {
    pub(super) fn declared(entries: &Entries, agent: &str, problems: &mut Vec<Problem>) -> Self {
        let list_key = format!("{agent}.configfilters");
        let Some(list) = entries.get(&list_key) else { return Self(HashMap::new()) };
        let declare = |name: &str| {
            let value =
                |key| entries.get(&format!("{list_key}.{name}.{key}")).map(|entry| entry.value.clone());
            match (value("type").map(|kind| kind.to_lowercase()).as_deref(), value("command")) {
                (Some("env"), _) => Some((name.to_owned(), Filter::Environment)),
                (Some("external"), Some(command)) => Some((name.to_owned(), Filter::External(command))),
                _ => {
                    let message =
                        format!("the filter {name} needs type = env, or type = external and a command");
                    problems.push(problem(Severity::Error, &list_key, list, message));
                    None
                }
            }
        };
        Self(list.value.split_whitespace().filter_map(declare).collect())
    }

    pub(super) fn apply(&self, entries: &mut Entries, lookups: &Lookups, problems: &mut Vec<Problem>) {
        for (key, entry) in entries.iter_mut().filter(|_| !self.0.is_empty()) {
            let mut parts = entry.value.split("${");
            let mut value = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                match self.reference(part).map(|(filter, name, rest)| (filter.get(name, lookups), rest)) {
                    Some((Ok(found), rest)) => {
                        keep_secret(&found);
                        value.extend([&found, rest]);
                    }
                    other => {
                        if let Some((Err(cause), _)) = other {
                            problems.push(problem(
                                Severity::Warning,
                                key,
                                entry,
                                format!("a filter's reference stays as it is: {cause}"),
                            ));
                        }
                        value.extend(["${", part]);
                    }
                }
            }
            entry.value = value;
        }
    }

    /// Takes `name['key']}` from the front of `text`.
    fn reference<'a>(&self, text: &'a str) -> Option<(&Filter, &'a str, &'a str)> {
        let (reference, rest) = text.split_once("]}")?;
        let (filter, key) = reference.split_once('[')?;
        let key = key.trim_matches(['\'', '"']);
        let is_key =
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        Some((self.0.get(filter).filter(|_| is_key)?, key, rest))
    }
}

impl Filter {
    fn get(&self, key: &str, lookups: &Lookups) -> Result<String, String> {
        let command = match self {
            Self::Environment => {
                return lookups.environment.get(key).cloned().ok_or_else(|| format!("{key} is not set"));
            }
            Self::External(command) => command,
        };
        let mut words = command.split_whitespace();
        let program = words.next().unwrap_or_default();
        let output = Command::new(program).args(words).arg(key).stderr(Stdio::null()).output();
        match output.map_err(|error| format!("cannot run {program}: {error}"))? {
            output if !output.status.success() => Err(format!("{program} ended with {}", output.status)),
            output => String::from_utf8_lossy(&output.stdout)
                .lines()
                .next()
                .map(str::to_owned)
                .ok_or_else(|| format!("{program} printed nothing")),
        }
    }
}
