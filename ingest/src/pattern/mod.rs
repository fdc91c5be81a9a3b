//! Regular expressions in Java's syntax, over bytes that need not be UTF-8.
//!
//! Most run on automata, in time linear in the text. Look-around, back-references and possessive
//! quantifiers need backtracking, which gives up with [`TooCostly`].

mod backtracking;
mod classes;
mod replacement;
mod syntax;
#[cfg(test)]
mod tests;
mod text;

use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use flumen_component::Value;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Input, meta};

use backtracking::Backtracker;
pub(crate) use replacement::Replacement;
use syntax::Translation;
use text::Text;

/// How long one text may be searched.
const PATIENCE: Duration = Duration::from_secs(1);

/// A replacement may make a body this much longer.
const MAX_GROWTH_BYTES: usize = 16 << 20;

/// A search was given up, so whether the text matches is not known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TooCostly {
    #[error("the regular expression reached the limit on backtracking")]
    Backtracking,
    #[error("the regular expression reached the limit of {PATIENCE:?}")]
    Time,
    #[error("the replacements would add more than {MAX_GROWTH_BYTES} bytes")]
    Growth,
}

/// A Java regular expression that must cover the whole text.
#[derive(Debug, Clone)]
pub(crate) struct Pattern(Search);

impl Pattern {
    pub(crate) fn whole(java: &str) -> Result<Self, String> {
        Search::compile(java, Translation::anchored).map(Self)
    }

    /// A text that is too costly to search does not match.
    pub(crate) fn matches(&self, text: &str) -> bool {
        self.try_matches(text).unwrap_or(false)
    }

    pub(crate) fn try_matches(&self, text: &str) -> Result<bool, TooCostly> {
        self.0.is_found(text.as_bytes())
    }
}

impl Value for Pattern {
    const TYPE: &'static str = "regular expression";

    fn parse(text: &str) -> Result<Self, String> {
        Self::whole(text)
    }
}

/// A Java regular expression that may match anywhere. It sees a byte that is not UTF-8 as U+FFFD.
#[derive(Debug, Clone)]
pub(crate) struct Search {
    translation: Translation,
    automaton: Option<meta::Regex>,
    /// Beside an automaton, it is built for the first text whose line breaks call for it.
    backtracker: OnceLock<Result<Backtracker, String>>,
}

impl Value for Search {
    const TYPE: &'static str = "regular expression";

    fn parse(text: &str) -> Result<Self, String> {
        Self::compile(text, |translation| translation)
    }
}

/// Where a match and its groups are. It serves one search after another.
#[derive(Debug, Clone, Default)]
pub(crate) struct Groups(Vec<Option<NonMaxUsize>>);

impl Groups {
    /// Group 0 is the whole match. `None` for one that took no part in it.
    pub(crate) fn get(&self, group: usize) -> Option<Range<usize>> {
        let slot = |index: usize| Some(self.0.get(index).copied()??.get());
        Some(slot(2 * group)?..slot(2 * group + 1)?)
    }
}

impl Search {
    fn compile(java: &str, finish: fn(Translation) -> Translation) -> Result<Self, String> {
        let invalid = |cause: String| format!("{java:?} is not a regular expression: {cause}");
        let translation = finish(syntax::translate(java).map_err(invalid)?);
        let automaton = translation.linear.as_deref().and_then(|linear| meta::Regex::new(linear).ok());
        let search = Self { translation, automaton, backtracker: OnceLock::new() };
        if search.automaton.is_none() {
            search.backtracker().clone().map_err(invalid)?;
        }
        Ok(search)
    }

    /// How many capturing groups it has.
    pub(crate) fn group_count(&self) -> usize {
        self.translation.group_names.len()
    }

    pub(crate) fn is_found(&self, bytes: &[u8]) -> Result<bool, TooCostly> {
        let text = Text::of(bytes);
        match self.engine_for(text.as_str())? {
            Engine::Automaton(regex) => Ok(regex.is_match(text.as_str())),
            engine => engine.find(text.as_str(), 0, &mut [], &mut Deadline::default()),
        }
    }

    /// Whether it is found. If so, `groups` has the first match's ranges of `bytes`.
    pub(crate) fn captures(&self, bytes: &[u8], groups: &mut Groups) -> Result<bool, TooCostly> {
        let mut text = Text::of(bytes);
        groups.0.resize(2 * (self.group_count() + 1), None);
        let engine = self.engine_for(text.as_str())?;
        let is_found = engine.find(text.as_str(), 0, &mut groups.0, &mut Deadline::default())?;
        if is_found {
            text.locate_in_bytes(&mut groups.0);
        }
        Ok(is_found)
    }

    /// Whether it is found. If so, `out` is `bytes` with every match replaced.
    pub(crate) fn replace_all(
        &self,
        bytes: &[u8],
        replacement: &Replacement,
        groups: &mut Groups,
        out: &mut Vec<u8>,
    ) -> Result<bool, TooCostly> {
        let (mut text, mut deadline) = (Text::of(bytes), Deadline::default());
        let engine = self.engine_for(text.as_str())?;
        // With no group to fill in, the automaton takes a faster way.
        groups.0.resize(2 * (replacement.last_group() + 1), None);
        out.clear();
        let (mut from, mut copied) = (0, None);
        while from <= text.as_str().len() && engine.find(text.as_str(), from, &mut groups.0, &mut deadline)? {
            let found = groups.get(0).expect("it matched");
            let next_char = || text.as_str()[found.end..].chars().next().map_or(1, char::len_utf8);
            from = found.end + if found.is_empty() { next_char() } else { 0 };

            text.locate_in_bytes(&mut groups.0);
            let found = groups.get(0).expect("it matched");
            out.extend_from_slice(&bytes[copied.unwrap_or(0)..found.start]);
            for piece in replacement.pieces(bytes, groups) {
                if out.len() + piece.len() > found.end + MAX_GROWTH_BYTES {
                    return Err(TooCostly::Growth);
                }
                out.extend_from_slice(piece);
            }
            copied = Some(found.end);
            // Each search may have read to the end.
            deadline.spend(bytes.len() - found.start)?;
        }
        Ok(copied.inspect(|copied| out.extend_from_slice(&bytes[*copied..])).is_some())
    }

    fn backtracker(&self) -> &Result<Backtracker, String> {
        self.backtracker.get_or_init(|| Backtracker::new(&self.translation.exact))
    }

    fn engine_for(&self, text: &str) -> Result<Engine<'_>, TooCostly> {
        match &self.automaton {
            Some(regex) if self.translation.is_linear_on(text) => Ok(Engine::Automaton(regex)),
            _ => self.backtracker().as_ref().map(Engine::Backtracker).map_err(|_| TooCostly::Backtracking),
        }
    }
}

#[derive(Clone, Copy)]
enum Engine<'a> {
    Automaton(&'a meta::Regex),
    Backtracker(&'a Backtracker),
}

impl Engine<'_> {
    /// Fills as many `slots` as there are with the starts and ends of groups.
    fn find(
        self,
        text: &str,
        from: usize,
        slots: &mut [Option<NonMaxUsize>],
        deadline: &mut Deadline,
    ) -> Result<bool, TooCostly> {
        match self {
            Self::Automaton(regex) => {
                slots.fill(None);
                Ok(regex.search_slots(&Input::new(text).range(from..), slots).is_some())
            }
            Self::Backtracker(regex) => regex.find(text, from, slots, deadline),
        }
    }
}

/// The end of [`PATIENCE`]. The usual search ends before it has read the clock.
#[derive(Debug, Clone, Copy, Default)]
struct Deadline {
    unclocked_bytes: usize,
    at: Option<Instant>,
}

impl Deadline {
    const BYTES_PER_READING: usize = 1 << 20;

    /// Notes a step that read at most this many bytes.
    fn spend(&mut self, bytes: usize) -> Result<(), TooCostly> {
        self.unclocked_bytes += bytes + 1;
        if self.unclocked_bytes < Self::BYTES_PER_READING {
            return Ok(());
        }
        self.unclocked_bytes = 0;
        let now = Instant::now();
        if now < *self.at.get_or_insert(now + PATIENCE) { Ok(()) } else { Err(TooCostly::Time) }
    }
}
