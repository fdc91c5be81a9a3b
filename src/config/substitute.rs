//! `${...}` in values.

use std::collections::HashMap;

use flumen_component::{DatePattern, Problem, Severity, Value};
use jiff::ZonedDateTime;

use super::filters::Filters;
use super::{Entries, problem, trim};

/// Real values nest two or three deep. These limits end cycles and runaway growth.
const MAX_DEPTH: usize = 32;
const MAX_REFERENCES: usize = 100_000;
const MAX_EXPANDED_BYTES: usize = 64 << 20;

/// What references can refer to, beside other keys.
#[derive(Debug, Clone)]
pub struct Lookups {
    /// For `${env:NAME}`.
    pub environment: HashMap<String, String>,
    /// For `${sys:name}`.
    pub system: HashMap<String, String>,
    /// For `${date:pattern}`.
    pub now: ZonedDateTime,
}

/// The entries of `agent`, with their references resolved. One that cannot be stays as it is.
pub fn substitute(all: &Entries, agent: &str, lookups: &Lookups, problems: &mut Vec<Problem>) -> Entries {
    let prefix = format!("{agent}.");
    let falls_back_to_environment = lookups
        .system
        .get("propertiesImplementation")
        .is_some_and(|class| class.ends_with("EnvVarResolverProperties"));
    let mut resolver =
        Resolver { all, lookups, falls_back_to_environment, references: 0, bytes: 0, unresolved: None };
    let mut entries = Entries::new();
    for (key, entry) in all.iter().filter(|(key, _)| key.starts_with(&prefix)) {
        let mut entry = entry.clone();
        match resolver.expand(&entry.value, 0) {
            Ok(value) => entry.value = trim(&value).to_owned(),
            Err(message) => {
                problems.push(problem(Severity::Error, key, &entry, message));
                return entries;
            }
        }
        if let Some(name) = resolver.unresolved.take().filter(|name| !is_regex_group(all, key, name)) {
            let hint = if lookups.environment.contains_key(&name) {
                format!("; the variable is ${{env:{name}}}")
            } else {
                String::new()
            };
            problems.push(problem(
                Severity::Warning,
                key,
                &entry,
                format!("${{{name}}} is not set, and stays as it is{hint}"),
            ));
        }
        entries.insert(key.clone(), entry);
    }
    Filters::declared(&entries, agent, problems).apply(&mut entries, lookups, problems);
    entries.retain(|_, entry| !entry.value.is_empty());
    entries
}

/// Whether `${name}` in `key` is a group of a `search_replace` interceptor's pattern.
fn is_regex_group(all: &Entries, key: &str, name: &str) -> bool {
    let pattern =
        key.strip_suffix(".replaceString").and_then(|start| all.get(&format!("{start}.searchPattern")));
    pattern.is_some_and(|pattern| pattern.value.contains(&format!("(?<{name}>")))
}

struct Resolver<'a> {
    all: &'a Entries,
    lookups: &'a Lookups,
    falls_back_to_environment: bool,
    references: usize,
    bytes: usize,
    unresolved: Option<String>,
}

impl Resolver<'_> {
    fn expand(&mut self, mut text: &str, depth: usize) -> Result<String, &'static str> {
        self.bytes += text.len();
        if depth > MAX_DEPTH {
            return Err("its references form a cycle, or nest more than 32 deep");
        }
        if self.references > MAX_REFERENCES || self.bytes > MAX_EXPANDED_BYTES {
            return Err("the file's references expand to more than 100,000 values or 64 MiB");
        }
        let mut out = String::new();
        while let Some((before, after)) = text.split_once("${") {
            out.push_str(before);
            text = after;
            if before.ends_with('$') {
                out.push('{');
                continue;
            }
            let Some(end) = closing_brace(after) else {
                out.push_str("${");
                break;
            };
            self.references += 1;
            let reference = self.expand(&after[..end], depth + 1)?;
            out.push_str(&self.resolve(&reference, depth)?);
            text = &after[end + 1..];
        }
        Ok(out + text)
    }

    fn resolve(&mut self, reference: &str, depth: usize) -> Result<String, &'static str> {
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        let Lookups { environment, system, now } = self.lookups;
        let found = match name.split_once(':').map(|(kind, rest)| (kind.to_ascii_lowercase(), rest)) {
            Some((kind, variable)) if kind == "env" => environment.get(variable).cloned(),
            Some((kind, property)) if kind == "sys" => system.get(property).cloned(),
            Some((kind, pattern)) if kind == "date" => {
                DatePattern::parse(pattern).ok().and_then(|pattern| pattern.format(now))
            }
            _ => match self.all.get(name) {
                Some(entry) => Some(self.expand(&entry.value, depth + 1)?),
                None => environment.get(name).filter(|_| self.falls_back_to_environment).cloned(),
            },
        };
        self.bytes += found.as_ref().map_or(0, String::len);
        Ok(found.or(default.map(str::to_owned)).unwrap_or_else(|| {
            // A configuration filter's turn comes later, and `${1}` belongs to a regular expression.
            if !name.ends_with(']') && name.parse::<u8>().is_err() {
                self.unresolved = Some(name.to_owned());
            }
            format!("${{{reference}}}")
        }))
    }
}

/// The brace that closes a reference whose inside begins `text`.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0usize;
    text.match_indices(['{', '}']).find_map(|(at, brace)| {
        match brace {
            "{" => open += usize::from(text[..at].ends_with('$')),
            _ if open == 0 => return Some(at),
            _ => open -= 1,
        }
        None
    })
}
