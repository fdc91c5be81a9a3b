//! Checks JSON and finds fields in it, in one pass that builds nothing.

use std::ops::Range;

use flumen_component::Value;
use flumen_wire::json::Scanner;
pub(super) use flumen_wire::json::{Invalid, MAX_DEPTH};

/// A set of paths is the bits of one word.
pub(super) const MAX_PATHS: usize = u64::BITS as usize;

/// Whether `body` is one value of RFC 8259.
pub(super) fn validate(body: &[u8]) -> Result<(), Invalid> {
    Finder::default().search(body)?;
    str::from_utf8(body).map(drop).map_err(|error| Invalid::Encoding(error.valid_up_to()))
}

/// Keys and indexes with dots between them. A key may have dots of its own, as `log.level` often has.
#[derive(Debug, Clone)]
pub(super) struct Path(String);

impl Value for Path {
    const TYPE: &'static str = "JSON path";

    fn parse(text: &str) -> Result<Self, String> {
        if text.split('.').any(str::is_empty) || text.starts_with("$.") || text.contains('[') {
            return Err(format!(
                "{text:?} is not keys and indexes with dots between them, such as items.0.id"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

/// The paths that lead into a value, which all have the same start behind them.
#[derive(Clone, Copy)]
struct Trail {
    paths: u64,
    walked_bytes: usize,
}

/// Looks for some paths in one body after another. Of a repeated key, the last counts.
#[derive(Debug, Default)]
pub(super) struct Finder {
    paths: Vec<Path>,
    found: Vec<Option<Range<usize>>>,
    unescaped: Vec<u8>,
}

impl Finder {
    pub(super) fn new(paths: Vec<Path>) -> Self {
        assert!(paths.len() <= MAX_PATHS);
        Self { found: vec![None; paths.len()], paths, unescaped: Vec::new() }
    }

    /// Strings may hold bytes that are not UTF-8.
    pub(super) fn search(&mut self, body: &[u8]) -> Result<(), Invalid> {
        self.found.fill(None);
        super::release_if_large(&mut self.unescaped);
        let mut scanner = Scanner::new(body);
        let paths = u64::MAX.unbounded_shr((MAX_PATHS - self.paths.len()) as u32);
        self.value(&mut scanner, Trail { paths, walked_bytes: 0 }, 0)?;
        scanner.end()
    }

    /// What a path leads to in the `body` that was just searched: a string's content, or any other
    /// value as it is written. `None` for null.
    pub(super) fn text<'a>(&'a mut self, path: usize, body: &'a [u8]) -> Option<&'a [u8]> {
        match &body[self.found[path].clone()?] {
            b"null" => None,
            [b'"', content @ .., b'"'] => Some(unescape(content, &mut self.unescaped)),
            other => Some(other),
        }
    }

    fn value(&mut self, scanner: &mut Scanner<'_>, trail: Trail, depth: usize) -> Result<(), Invalid> {
        let close = match scanner.peek() {
            Some(b'{') if trail.paths != 0 && depth < MAX_DEPTH => b'}',
            Some(b'[') if trail.paths != 0 && depth < MAX_DEPTH => b']',
            _ => return scanner.skip(depth),
        };
        let (mut more, mut index) = (scanner.enter(close), 0_usize);
        while more {
            let key = if close == b'}' { Some(scanner.key()?) } else { None };
            let (ending, onward) = match key {
                Some(key) => follow(&self.paths, trail, unescape(key, &mut self.unescaped)),
                None => follow(&self.paths, trail, itoa::Buffer::new().format(index).as_bytes()),
            };
            scanner.peek();
            let start = scanner.position();
            self.value(scanner, onward, depth + 1)?;
            bits(ending).for_each(|path| self.found[path] = Some(start..scanner.position()));
            (more, index) = (scanner.has_more(close)?, index + 1);
        }
        Ok(())
    }
}

/// Half a surrogate pair becomes U+FFFD.
fn unescape<'a>(content: &'a [u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    let (Ok(text) | Err(text)) = flumen_wire::json::unescape(content, out);
    text
}

/// The paths that end at `key`, and those that go on through it.
fn follow(paths: &[Path], trail: Trail, key: &[u8]) -> (u64, Trail) {
    let end = trail.walked_bytes + key.len();
    let (mut ending, mut onward) = (0, 0);
    for index in bits(trail.paths) {
        let path = paths[index].0.as_bytes();
        let is_named = || path[trail.walked_bytes..end] == *key;
        if path.len() == end && is_named() {
            ending |= 1 << index;
        } else if path.get(end) == Some(&b'.') && is_named() {
            onward |= 1 << index;
        }
    }
    (ending, Trail { paths: onward, walked_bytes: end + 1 })
}

fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}
