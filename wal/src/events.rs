//! Events as they are read back: views into a frame's bytes.

use std::ops::Range;

use serde::de::DeserializeOwned;

use crate::{Change, Result, frame, state, varint};

/// Where each event of one frame lies in the frame's payload.
#[derive(Debug, Default)]
pub(crate) struct Index {
    shared_headers: Range<usize>,
    text_start: usize,
    /// Event `i` is `bounds[i]..bounds[i + 1]` of the text, with its line feed.
    body_bounds: Vec<u32>,
    /// The start and end in the payload of each event's own headers. Empty if no event has any.
    header_bounds: Vec<u32>,
}

impl Index {
    /// Indexes a payload of `count` events. `None` if it is malformed.
    pub(crate) fn build(&mut self, payload: &[u8], count: usize) -> Option<()> {
        let mut rest = payload;
        let at = |rest: &[u8]| payload.len() - rest.len();
        let _changes = varint::take_bytes(&mut rest)?;
        let shared_len = varint::take_bytes(&mut rest)?.len();
        self.shared_headers = at(rest) - shared_len..at(rest);

        let mut own = varint::take_bytes(&mut rest)?;
        self.header_bounds.clear();
        if !own.is_empty() {
            for _ in 0..count {
                let pairs = varint::take(&mut own)?;
                self.header_bounds.push((at(rest) - own.len()) as u32);
                (0..2 * pairs).try_for_each(|_| varint::take_bytes(&mut own).map(drop))?;
                self.header_bounds.push((at(rest) - own.len()) as u32);
            }
        }

        // Each event takes two bytes at the least, which bounds the allocation.
        if count > rest.len() / 2 {
            return None;
        }
        self.body_bounds.resize(count + 1, 0);
        let mut end = 0;
        for bound in &mut self.body_bounds[1..] {
            end += varint::take(&mut rest)? + 1;
            *bound = end as u32;
        }
        self.text_start = at(rest);
        (end == rest.len()).then_some(())
    }
}

/// Consecutive events from one frame.
#[derive(Debug, Clone, Copy)]
pub struct Events<'a> {
    pub(crate) payload: &'a [u8],
    pub(crate) index: &'a Index,
    /// The offset of the frame's first event.
    pub(crate) base: u64,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) time_ms: i64,
    pub(crate) epoch: u64,
}

impl<'a> Events<'a> {
    /// Their offsets.
    pub fn offsets(&self) -> Range<u64> {
        self.start..self.end
    }

    /// How many they are.
    pub fn len(&self) -> u64 {
        self.end - self.start
    }

    /// Whether they are none.
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// When they were appended, in milliseconds since 1970.
    pub fn time_ms(&self) -> i64 {
        self.time_ms
    }

    /// The random number of the opening that wrote them, or 0 if damage has erased it. An offset
    /// can be handed out twice, after a disk is restored, but not in the same epoch.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// All the bodies, each followed by a line feed.
    pub fn text(&self) -> &'a [u8] {
        let bound = |offset: u64| self.index.body_bounds[(offset - self.base) as usize] as usize;
        &self.payload[self.index.text_start..][bound(self.start)..bound(self.end)]
    }

    /// The size of the bodies alone.
    pub fn body_bytes(&self) -> u64 {
        self.text().len() as u64 - self.len()
    }

    /// Whether all of them are known to have the same headers.
    pub fn share_all_headers(&self) -> bool {
        self.index.header_bounds.is_empty()
    }

    /// The value that their frame stored under `key`, such as the position that they were read up to.
    pub fn stored_with<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value =
            frame::changes(self.payload).into_iter().flatten().rev().find_map(|change| match change {
                Change::Put(stored, value) if stored == key => Some(value),
                _ => None,
            });
        value.map(|value| state::decode(key, &value)).transpose()
    }

    /// Those of them that lie in `offsets`.
    pub fn within(&self, offsets: Range<u64>) -> Self {
        let start = offsets.start.clamp(self.start, self.end);
        Self { start, end: offsets.end.clamp(start, self.end), ..*self }
    }

    /// Each event in turn.
    pub fn iter(&self) -> impl Iterator<Item = Event<'a>> + use<'a> {
        let all = *self;
        self.offsets().map(move |offset| Event(Self { start: offset, end: offset + 1, ..all }))
    }
}

/// One stored event.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a>(Events<'a>);

impl<'a> Event<'a> {
    /// Its place in the log.
    pub fn offset(&self) -> u64 {
        self.0.start
    }

    /// When it was appended, in milliseconds since 1970.
    pub fn time_ms(&self) -> i64 {
        self.0.time_ms
    }

    /// Its bytes.
    pub fn body(&self) -> &'a [u8] {
        let line = self.0.text();
        &line[..line.len() - 1]
    }

    /// It, as a run of one.
    pub fn alone(&self) -> Events<'a> {
        self.0
    }

    /// The value of one header.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        let (_, value) = self.own().chain(self.shared()).find(|(key, _)| *key == name.as_bytes())?;
        str::from_utf8(value).ok()
    }

    /// All its headers, as names and values.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let event = *self;
        let shared = self.shared().filter(move |(name, _)| event.own().all(|(own, _)| own != *name));
        shared.chain(self.own()).filter_map(as_text)
    }

    fn shared(&self) -> Pairs<'a> {
        Pairs(&self.0.payload[self.0.index.shared_headers.clone()])
    }

    fn own(&self) -> Pairs<'a> {
        let slot = 2 * (self.0.start - self.0.base) as usize;
        match self.0.index.header_bounds.get(slot..slot + 2) {
            Some(&[start, end]) => Pairs(&self.0.payload[start as usize..end as usize]),
            _ => Pairs(&[]),
        }
    }
}

pub(crate) fn as_text<'a>((name, value): (&'a [u8], &'a [u8])) -> Option<(&'a str, &'a str)> {
    Some((str::from_utf8(name).ok()?, str::from_utf8(value).ok()?))
}

/// Stored headers.
#[derive(Clone)]
pub(crate) struct Pairs<'a>(pub &'a [u8]);

impl<'a> Iterator for Pairs<'a> {
    type Item = (&'a [u8], &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        Some((varint::take_bytes(&mut self.0)?, varint::take_bytes(&mut self.0)?))
    }
}
