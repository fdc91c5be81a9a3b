//! Lua's patterns (section 6.4.1 of its manual). Lua's own matcher cannot be interrupted.

use std::ops::Range;

use mlua::{Error, Result};

use super::budget::Clock;

const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 200;
const STEPS_PER_CHECK: usize = 1 << 14;

#[derive(Debug, Clone, Copy)]
pub(super) enum Capture {
    Open(usize),
    Text(usize, usize),
    /// Of `()`.
    Position(usize),
}

pub(super) struct Matcher<'a> {
    text: &'a [u8],
    pattern: &'a [u8],
    is_anchored: bool,
    /// Those of the last match.
    pub captures: Vec<Capture>,
    clock: &'a Clock,
    unchecked_steps: usize,
}

impl<'a> Matcher<'a> {
    /// To `gmatch`, a leading `^` is a plain character.
    pub(super) fn new(text: &'a [u8], pattern: &'a [u8], can_anchor: bool, clock: &'a Clock) -> Self {
        let is_anchored = can_anchor && pattern.starts_with(b"^");
        let pattern = &pattern[usize::from(is_anchored)..];
        Self { text, pattern, is_anchored, captures: Vec::new(), clock, unchecked_steps: 0 }
    }

    pub(super) fn is_anchored(&self) -> bool {
        self.is_anchored
    }

    /// The first match from `from` on that does not end where the last one did.
    pub(super) fn find(&mut self, from: usize, last_end: Option<usize>) -> Result<Option<Range<usize>>> {
        let first_byte = self.first_byte().filter(|_| !self.is_anchored);
        let mut start = from;
        while start <= self.text.len() {
            if let Some(byte) = first_byte {
                let Some(skipped) = memchr::memchr(byte, &self.text[start..]) else { break };
                start += skipped;
            }
            self.captures.clear();
            match self.match_at(start, self.pattern, 0)? {
                Some(end) if Some(end) != last_end => return Ok(Some(start..end)),
                _ if self.is_anchored => break,
                _ => start += 1,
            }
        }
        Ok(None)
    }

    /// The byte that every match begins with, if that is plain to see.
    fn first_byte(&self) -> Option<u8> {
        let (byte, rest) = match self.pattern {
            [b'%', byte, rest @ ..] if !byte.is_ascii_alphanumeric() => (*byte, rest),
            [byte, rest @ ..] if !b"%()[.$".contains(byte) => (*byte, rest),
            _ => return None,
        };
        (!matches!(rest, [b'*' | b'?' | b'-', ..])).then_some(byte)
    }

    pub(super) fn spend(&mut self, steps: usize) -> Result<()> {
        self.unchecked_steps += steps;
        if self.unchecked_steps < STEPS_PER_CHECK {
            return Ok(());
        }
        self.unchecked_steps = 0;
        self.clock.check()
    }

    /// Where a match of `pattern` that begins `at` ends.
    fn match_at(&mut self, mut at: usize, mut pattern: &[u8], depth: usize) -> Result<Option<usize>> {
        if depth > MAX_DEPTH {
            return Err(Error::runtime("pattern too complex"));
        }
        loop {
            self.spend(1)?;
            let (len, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', rest @ ..] => return self.open(Capture::Position(at), at, rest, depth),
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced_len(at, *open, *close)?, rest),
                [b'%', b'b', ..] => return Err(malformed("%b needs two characters")),
                [b'%', b'f', rest @ ..] if rest.starts_with(b"[") => {
                    let (set, rest) = split_class(rest)?;
                    self.spend(set.len())?;
                    let has =
                        |at: Option<usize>| contains(set, *at.and_then(|at| self.text.get(at)).unwrap_or(&0));
                    ((!has(at.checked_sub(1)) && has(Some(at))).then_some(0), rest)
                }
                [b'%', b'f', ..] => return Err(malformed("%f needs a set")),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeated_len(at, *digit)?, rest),
                _ => match split_class(pattern)? {
                    (class, [quantifier @ (b'?' | b'*' | b'+' | b'-'), rest @ ..]) => {
                        if self.has(class, at)? {
                            return self.repeat(class, *quantifier, at, rest, depth);
                        }
                        ((*quantifier != b'+').then_some(0), rest)
                    }
                    (class, rest) => (self.has(class, at)?.then_some(1), rest),
                },
            };
            let Some(len) = len else { return Ok(None) };
            (at, pattern) = (at + len, rest);
        }
    }

    fn has(&mut self, class: &[u8], at: usize) -> Result<bool> {
        self.spend(class.len())?;
        Ok(self.text.get(at).is_some_and(|byte| contains(class, *byte)))
    }

    /// `class` is known to match `at`.
    fn repeat(
        &mut self,
        class: &[u8],
        quantifier: u8,
        at: usize,
        rest: &[u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        let mut end = at;
        if quantifier == b'-' {
            loop {
                match self.match_at(end, rest, depth + 1)? {
                    None if self.has(class, end)? => end += 1,
                    outcome => return Ok(outcome),
                }
            }
        }
        end += 1;
        while quantifier != b'?' && self.has(class, end)? {
            end += 1;
        }
        let ends = (at + usize::from(quantifier == b'+')..=end).rev();
        ends.map(|end| self.match_at(end, rest, depth + 1)).find_map(Result::transpose).transpose()
    }

    fn open(&mut self, capture: Capture, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        if self.captures.len() == MAX_CAPTURES {
            return Err(Error::runtime("too many captures"));
        }
        self.captures.push(capture);
        let end = self.match_at(at, rest, depth + 1)?;
        self.captures.pop_if(|_| end.is_none());
        Ok(end)
    }

    fn close(&mut self, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        let open = self.captures.iter().enumerate().rev().find_map(|(index, capture)| match capture {
            Capture::Open(start) => Some((index, *start)),
            _ => None,
        });
        let (index, start) = open.ok_or_else(|| malformed("a ) closes no capture"))?;
        self.captures[index] = Capture::Text(start, at);
        let end = self.match_at(at, rest, depth + 1)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    fn balanced_len(&mut self, at: usize, open: u8, close: u8) -> Result<Option<usize>> {
        let Some(inside) = self.text[at..].strip_prefix(&[open]) else { return Ok(None) };
        let mut depth = 1_usize;
        let end = inside.iter().position(|byte| {
            depth = if *byte == close { depth - 1 } else { depth + usize::from(*byte == open) };
            depth == 0
        });
        self.spend(end.unwrap_or(inside.len()))?;
        Ok(end.map(|end| end + 2))
    }

    fn repeated_len(&mut self, at: usize, digit: u8) -> Result<Option<usize>> {
        match digit.checked_sub(b'1').and_then(|index| self.captures.get(usize::from(index))) {
            Some(&Capture::Text(start, end)) => {
                self.spend(end - start)?;
                Ok(self.text[at..].starts_with(&self.text[start..end]).then_some(end - start))
            }
            Some(Capture::Position(_)) => Ok(None),
            _ => Err(malformed("it refers to a capture that is not complete")),
        }
    }
}

pub(super) fn malformed(why: &str) -> Error {
    Error::runtime(format_args!("malformed pattern: {why}"))
}

/// Splits off what stands for one character.
fn split_class(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let len = match pattern {
        [b'%', ..] => 2,
        [b'[', ..] => {
            // The first member may be a `]`.
            let mut at = if pattern.starts_with(b"[^") { 2 } else { 1 };
            loop {
                at += if pattern.get(at) == Some(&b'%') { 2 } else { 1 };
                if pattern.get(at).is_none_or(|byte| *byte == b']') {
                    break at + 1;
                }
            }
        }
        _ => 1,
    };
    pattern.split_at_checked(len).ok_or_else(|| malformed("it ends with % or lacks a ]"))
}

fn contains(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', letter] => is_of_kind(*letter, byte),
        [b'[', b'^', members @ .., b']'] => !is_member(members, byte),
        [b'[', members @ .., b']'] => is_member(members, byte),
        _ => class[0] == byte,
    }
}

fn is_member(mut members: &[u8], byte: u8) -> bool {
    loop {
        let is_found;
        (is_found, members) = match members {
            [] => return false,
            [b'%', letter, rest @ ..] => (is_of_kind(*letter, byte), rest),
            [first, b'-', last, rest @ ..] => ((*first..=*last).contains(&byte), rest),
            [single, rest @ ..] => (*single == byte, rest),
        };
        if is_found {
            return true;
        }
    }
}

fn is_of_kind(letter: u8, byte: u8) -> bool {
    let is_in = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'g' => byte.is_ascii_graphic(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return letter == byte,
    };
    is_in != letter.is_ascii_uppercase()
}
