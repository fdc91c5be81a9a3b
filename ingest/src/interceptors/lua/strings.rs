//! The searches of Lua's `string` library, on a matcher that reads the clock.

use std::ops::Range;

use memchr::memmem;
use mlua::{Error, Lua, LuaString, MultiValue, Result, Table, Value};

use super::budget::{self, Clock, Limits};
use super::matcher::{Capture, Matcher, malformed};

/// The functions that `sandbox.lua` builds on.
pub(super) fn library(lua: &Lua, clock: &Clock, limits: Limits) -> Result<Table> {
    let [a, b, c, d] = [(); 4].map(|()| clock.clone());
    lua.create_table_from([
        ("find", lua.create_function(move |lua, arguments| find(lua, &a, arguments))?),
        ("match", lua.create_function(move |lua, arguments| first_match(lua, &b, arguments))?),
        ("next_match", lua.create_function(move |lua, arguments| next_match(lua, &c, arguments))?),
        ("replace", lua.create_function(move |lua, arguments| replace(lua, &d, limits, arguments))?),
    ])
}

fn find(
    lua: &Lua,
    clock: &Clock,
    (text, pattern, from, is_plain): (LuaString, LuaString, Option<i64>, bool),
) -> Result<MultiValue> {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let (mut matcher, from) = (Matcher::new(&text, &pattern, true, clock), offset(from, &text));
    let found = if is_plain || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
        let skipped = text.get(from..).and_then(|rest| memmem::find(rest, &pattern));
        skipped.map(|skipped| from + skipped..from + skipped + pattern.len())
    } else {
        matcher.find(from, None)?
    };
    let Some(found) = found else { return lua.pack_multi(Value::Nil) };
    lua.pack_multi((found.start + 1, found.end, values(lua, &text, &matcher.captures)?))
}

fn first_match(
    lua: &Lua,
    clock: &Clock,
    (text, pattern, from): (LuaString, LuaString, Option<i64>),
) -> Result<MultiValue> {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let mut matcher = Matcher::new(&text, &pattern, true, clock);
    let Some(found) = matcher.find(offset(from, &text), None)? else { return lua.pack_multi(Value::Nil) };
    values(lua, &text, captures_or_whole(&mut matcher, &found))
}

/// A step of `gmatch` or `gsub`: where the match is, then its captures.
fn next_match(
    lua: &Lua,
    clock: &Clock,
    (text, pattern, from, last_end, can_anchor): (LuaString, LuaString, Option<i64>, Option<usize>, bool),
) -> Result<MultiValue> {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let mut matcher = Matcher::new(&text, &pattern, can_anchor, clock);
    let Some(found) = matcher.find(offset(from, &text), last_end)? else { return lua.pack_multi(Value::Nil) };
    lua.pack_multi((found.start + 1, found.end, values(lua, &text, captures_or_whole(&mut matcher, &found))?))
}

/// `gsub` with a string.
fn replace(
    lua: &Lua,
    clock: &Clock,
    limits: Limits,
    (text, pattern, template, most): (LuaString, LuaString, LuaString, Option<i64>),
) -> Result<(LuaString, i64)> {
    let (bytes, pattern, template) = (text.as_bytes(), pattern.as_bytes(), template.as_bytes());
    let mut matcher = Matcher::new(&bytes, &pattern, true, clock);
    let most = most.unwrap_or(i64::MAX).min(if matcher.is_anchored() { 1 } else { i64::MAX });
    let (mut out, mut count, mut last_end) = (Vec::new(), 0, None);
    while count < most
        && let Some(found) = matcher.find(last_end.unwrap_or(0), last_end)?
    {
        matcher.spend(template.len())?;
        out.reserve(bytes.len().saturating_sub(out.len()));
        out.extend_from_slice(&bytes[last_end.unwrap_or(0)..found.start]);
        expand(&template, &bytes, &found, captures_or_whole(&mut matcher, &found), &mut |piece| {
            // It is copied into the interpreter, and for a moment is held twice.
            (2 * (out.len() + piece.len()) <= limits.memory_bytes).then(|| out.extend_from_slice(piece))
        })?;
        (count, last_end) = (count + 1, Some(found.end));
    }
    let Some(last_end) = last_end else { return Ok((text.clone(), 0)) };
    out.extend_from_slice(&bytes[last_end..]);
    Ok((lua.create_string(out)?, count))
}

/// `push` gives `None` when there is no more room.
fn expand(
    mut template: &[u8],
    text: &[u8],
    found: &Range<usize>,
    captures: &[Capture],
    push: &mut impl FnMut(&[u8]) -> Option<()>,
) -> Result<()> {
    let mut digits = itoa::Buffer::new();
    while !template.is_empty() {
        let piece;
        (piece, template) = match template {
            [b'%', b'%', rest @ ..] => (&b"%"[..], rest),
            [b'%', b'0', rest @ ..] => (&text[found.clone()], rest),
            [b'%', digit @ b'1'..=b'9', rest @ ..] => match captures.get(usize::from(digit - b'1')) {
                Some(Capture::Text(start, end)) => (&text[*start..*end], rest),
                Some(Capture::Position(at)) => (digits.format(at + 1).as_bytes(), rest),
                _ => return Err(Error::runtime("the replacement names a capture that the pattern lacks")),
            },
            [b'%', ..] => return Err(Error::runtime("a % in a replacement must come before % or a digit")),
            _ => template.split_at(memchr::memchr(b'%', template).unwrap_or(template.len())),
        };
        push(piece).ok_or_else(budget::out_of_memory)?;
    }
    Ok(())
}

/// Lua counts from 1, and from the end if negative.
fn offset(position: Option<i64>, text: &[u8]) -> usize {
    match position.unwrap_or(1) {
        back @ ..0 => text.len().saturating_sub(back.unsigned_abs() as usize),
        forward => (forward as usize).saturating_sub(1),
    }
}

fn captures_or_whole<'a>(matcher: &'a mut Matcher<'_>, found: &Range<usize>) -> &'a [Capture] {
    if matcher.captures.is_empty() {
        matcher.captures.push(Capture::Text(found.start, found.end));
    }
    &matcher.captures
}

fn values(lua: &Lua, text: &[u8], captures: &[Capture]) -> Result<MultiValue> {
    let value = |capture: &Capture| match *capture {
        Capture::Text(start, end) => lua.create_string(&text[start..end]).map(Value::String),
        Capture::Position(at) => Ok(Value::Integer(at as i64 + 1)),
        Capture::Open(_) => Err(malformed("a capture is not closed")),
    };
    captures.iter().map(value).collect()
}
