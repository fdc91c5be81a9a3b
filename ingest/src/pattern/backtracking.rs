//! The engine for what automata cannot do, with a bound on its work.
//!
//! The library's own limit counts backtracks. It misses a look-ahead that reads to the end of a long
//! text from every place in it, and stops a harmless search of a long text. But the library asks its
//! input for the bytes at every step, so the input can count the steps and end the search.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fancy_regex::{Input, Regex, RegexBuilder, RegexInput};
use regex_automata::util::primitives::NonMaxUsize;

use super::{Deadline, TooCostly};

const MAX_STEPS: usize = 10_000_000;
const MORE_STEPS_PER_BYTE: usize = 16;

/// For loops that read nothing, and for programs that cannot unwind.
const MAX_BACKTRACKS: usize = 40_000_000;

#[derive(Debug, Clone)]
pub(super) struct Backtracker(Regex);

impl Backtracker {
    pub(super) fn new(translated: &str) -> Result<Self, String> {
        let regex = RegexBuilder::new(translated).backtrack_limit(MAX_BACKTRACKS).build();
        regex.map(Self).map_err(|error| error.to_string())
    }

    pub(super) fn find(
        &self,
        text: &str,
        from: usize,
        slots: &mut [Option<NonMaxUsize>],
        deadline: &mut Deadline,
    ) -> Result<bool, TooCostly> {
        let steps_left = Cell::new(MAX_STEPS + MORE_STEPS_PER_BYTE * text.len());
        let metered = Metered { text, steps_left, deadline: Cell::from_mut(deadline) };
        let search = || self.search(RegexInput::new(&metered).from_pos(from), slots);
        match catch_unwind(AssertUnwindSafe(search)) {
            Ok(result) => result.map_err(|_| TooCostly::Backtracking),
            Err(payload) => Err(*payload.downcast().unwrap_or_else(|panic| resume_unwind(panic))),
        }
    }

    fn search(
        &self,
        input: RegexInput<'_, Metered<'_>>,
        slots: &mut [Option<NonMaxUsize>],
    ) -> fancy_regex::Result<bool> {
        if slots.is_empty() {
            return self.0.is_match_input(input);
        }
        let Some(captures) = self.0.captures_input(input)? else { return Ok(false) };
        for (index, slots) in slots.chunks_mut(2).enumerate() {
            let group = captures.get(index);
            slots[0] = group.as_ref().and_then(|group| NonMaxUsize::new(group.start));
            slots[1] = group.and_then(|group| NonMaxUsize::new(group.end));
        }
        Ok(true)
    }
}

struct Metered<'a> {
    text: &'a str,
    steps_left: Cell<usize>,
    deadline: &'a Cell<Deadline>,
}

impl Metered<'_> {
    fn step(&self) -> Result<(), TooCostly> {
        self.steps_left.set(self.steps_left.get().checked_sub(1).ok_or(TooCostly::Backtracking)?);
        let mut deadline = self.deadline.get();
        deadline.spend(self.text.len()).map(|()| self.deadline.set(deadline))
    }
}

impl Input for Metered<'_> {
    type Match<'t>
        = Range<usize>
    where
        Self: 't;

    fn as_bytes(&self) -> &[u8] {
        match self.step() {
            // Unlike a panic, this prints nothing.
            Err(cause) if cfg!(panic = "unwind") => resume_unwind(Box::new(cause)),
            _ => self.text.as_bytes(),
        }
    }

    fn len(&self) -> usize {
        self.text.len()
    }

    fn is_char_boundary(&self, at: usize) -> bool {
        self.text.is_char_boundary(at)
    }

    fn is_ascii(&self) -> bool {
        self.text.is_ascii()
    }

    fn prev_codepoint_ix(&self, at: usize) -> usize {
        self.text.prev_codepoint_ix(at)
    }

    fn make_match(&self, start: usize, end: usize) -> Range<usize> {
        start..end
    }

    fn advance_position(&self, at: usize) -> usize {
        self.text.advance_position(at)
    }
}
