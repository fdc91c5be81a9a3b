//! The types that a key such as `type` can name.

use std::sync::{Mutex, PoisonError};

use crate::{Environment, Ignored, Kind, Section, nearest};

/// Every type of one role, such as source: those that are built in, and those that a program has added.
pub struct Registry<T: 'static> {
    built_in: &'static [Kind<T>],
    added: Mutex<Vec<&'static Kind<T>>>,
    /// Flume's other aliases, so that they are refused by name and not taken for slips.
    absent: &'static [&'static str],
    /// What does the job of a Java plug-in.
    advice: &'static str,
}

impl<T> Registry<T> {
    /// `absent` are the aliases that only Flume has. `advice` says what to use in place of a Java class.
    pub const fn new(
        built_in: &'static [Kind<T>],
        absent: &'static [&'static str],
        advice: &'static str,
    ) -> Self {
        Self { built_in, added: Mutex::new(Vec::new()), absent, advice }
    }

    /// Adds a type for the configurations that are read from now on. It hides a built-in one of its name.
    pub fn add(&self, kind: &'static Kind<T>) {
        self.added.lock().unwrap_or_else(PoisonError::into_inner).push(kind);
    }

    /// All the types.
    pub fn kinds(&self) -> Vec<&'static Kind<T>> {
        let added = self.added.lock().unwrap_or_else(PoisonError::into_inner);
        added.iter().copied().chain(self.built_in).collect()
    }

    /// The type of this name, in any letter case.
    pub fn get(&self, name: &str) -> Option<&'static Kind<T>> {
        self.kinds().into_iter().find(|kind| kind.names.iter().any(|known| known.eq_ignore_ascii_case(name)))
    }

    /// The type that `key` names, or else `default`. `None` once a problem has been reported.
    pub fn find(
        &self,
        section: &mut Section<'_>,
        key: &str,
        default: Option<&str>,
    ) -> Option<&'static Kind<T>> {
        let name = section.get::<String>(key)?;
        let name = name.as_deref().or(default);
        name.and_then(|name| self.get(name)).or_else(|| section.refuse(key, self.why_not(name)))
    }

    /// Builds the component whose keys, with `type`, are those under `prefix` in `section`.
    pub fn build_within(
        &self,
        section: &mut Section<'_>,
        prefix: &str,
        default: Option<&str>,
        environment: &Environment,
    ) -> Option<T> {
        section.within(prefix, |section| {
            let kind = self.find(section, "type", default);
            if kind.is_none() {
                section.ignore("*");
            }
            kind?.configure(section, environment)
        })
    }

    fn why_not(&self, name: Option<&str>) -> String {
        let names = self.kinds().into_iter().flat_map(|kind| kind.names).copied();
        let aliases: Vec<_> = names.filter(|name| !name.contains('.')).collect();
        let available = aliases.join(", ");
        let Some(name) = name else { return format!("must be set to one of {available}") };
        match name.to_lowercase().as_str() {
            _ if name.contains(['#', ' ']) => {
                format!("{name:?} is not a type; a comment needs a line of its own")
            }
            flume if self.absent.contains(&flume) || flume.starts_with("org.apache.flume.") => {
                format!("Flume's {name} is not available; the types are {available}")
            }
            class if class.contains('.') => format!(
                "the Java class {name} cannot be loaded, since there is no JVM; {}. The types are {available}",
                self.advice
            ),
            _ => format!("{name:?} is not one of {available}{}", nearest(name, &aliases)),
        }
    }
}

impl<T> Kind<T> {
    /// Builds a component from `section`, and notes the keys that have no effect.
    pub fn configure(&self, section: &mut Section<'_>, environment: &Environment) -> Option<T> {
        for key in self.keys.iter().map(|key| key.name) {
            section.ignore(&key.split_once('<').map_or(key.to_owned(), |(start, _)| format!("{start}*")));
        }
        self.ignored.iter().flat_map(|ignored| ignored.keys).for_each(|key| section.ignore(key));
        for key in section.keys_under("") {
            if let Some(Ignored { reason, .. }) = self.ignores(&key) {
                section.note(&key, format_args!("has no effect: {reason}"));
            }
        }
        (self.build)(section, environment)
    }

    /// Whether, and why, `key` has no effect.
    pub fn ignores(&self, key: &str) -> Option<&'static Ignored> {
        let covers =
            |name: &&str| name.strip_suffix('*').map_or(*name == key, |start| key.starts_with(start));
        self.ignored.iter().find(|ignored| ignored.keys.iter().any(covers))
    }
}
