//! Events on their way into the log, already in the layout that a frame stores.

use std::borrow::{Borrow, Cow};

use crate::events::{Pairs, as_text};
use crate::varint;

/// Events that are stored, and survive a crash, all together or not at all.
///
/// Each body is kept with a line feed after it, so a run of events is also a run of text lines.
/// A body may hold any bytes, line feeds too.
#[derive(Debug, Clone, Default)]
pub struct Batch<'a> {
    count: usize,
    pub(crate) time_ms: Option<i64>,
    shared_headers: Vec<u8>,
    /// For each event a count and that many pairs, or nothing if no event has any.
    own_headers: Vec<u8>,
    body_lengths: Vec<u8>,
    text: Cow<'a, [u8]>,
}

impl<'a> Batch<'a> {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty batch with room for so many bytes of bodies.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { text: Vec::with_capacity(bytes).into(), ..Self::default() }
    }

    /// One event for each line of `text` that a line feed ends, without copying it.
    pub fn of_lines(text: &'a [u8]) -> Self {
        let mut batch = Self { body_lengths: Vec::with_capacity(text.len() / 64), ..Self::default() };
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text) {
            varint::put(&mut batch.body_lengths, end - start);
            batch.count += 1;
            start = end + 1;
        }
        batch.text = Cow::Borrowed(&text[..start]);
        batch
    }

    /// One event, without copying it.
    pub fn of_body(mut body: Vec<u8>) -> Self {
        let mut body_lengths = Vec::new();
        varint::put(&mut body_lengths, body.len());
        body.push(b'\n');
        Self { count: 1, body_lengths, text: body.into(), ..Self::default() }
    }

    /// Adds an event.
    pub fn push(&mut self, body: &[u8]) {
        if !self.own_headers.is_empty() {
            self.own_headers.push(0);
        }
        self.push_body(body);
    }

    /// Adds an event with headers of its own, which override shared ones of the same name.
    pub fn push_with_headers<'h>(
        &mut self,
        body: &[u8],
        headers: impl IntoIterator<Item: Borrow<(&'h str, &'h str)>>,
    ) {
        let mut headers = headers.into_iter().map(|header| *header.borrow());
        let Some(first) = headers.next() else { return self.push(body) };
        let own = &mut self.own_headers;
        if own.is_empty() {
            own.resize(self.count, 0);
        }
        let start = own.len();
        own.push(0);
        put_header(own, first);
        match 1 + headers.map(|header| put_header(own, header)).count() {
            count @ ..0x80 => own[start] = count as u8,
            count => {
                let mut prefix = Vec::new();
                varint::put(&mut prefix, count);
                own.splice(start..=start, prefix);
            }
        }
        self.push_body(body);
    }

    /// Gives every event a header, which is stored once. Each name may be given once.
    pub fn share_header(&mut self, name: &str, value: &str) {
        put_header(&mut self.shared_headers, (name, value));
    }

    /// The same events without their shared headers. The bodies are not copied.
    pub fn without_shared_headers(&self) -> Batch<'_> {
        let (own_headers, body_lengths) = (self.own_headers.clone(), self.body_lengths.clone());
        let text = Cow::Borrowed(&*self.text);
        Batch { shared_headers: Vec::new(), own_headers, body_lengths, text, ..*self }
    }

    /// The same with its own copy of any bodies that it has borrowed.
    pub fn into_owned(self) -> Batch<'static> {
        let Self { count, time_ms, shared_headers, own_headers, body_lengths, text } = self;
        Batch { count, time_ms, shared_headers, own_headers, body_lengths, text: text.into_owned().into() }
    }

    /// The headers that every event has, unless it overrides them.
    pub fn shared_headers(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        headers_in(&self.shared_headers)
    }

    /// Whether no event has headers of its own.
    pub fn shares_all_headers(&self) -> bool {
        self.own_headers.is_empty()
    }

    /// Each event's body and own headers.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], impl Iterator<Item = (&str, &str)> + Clone)> {
        let (mut own, mut lengths, mut text) =
            (&self.own_headers[..], &self.body_lengths[..], &self.text[..]);
        std::iter::from_fn(move || {
            let len = varint::take(&mut lengths)?;
            let (pairs, rest) = (varint::take(&mut own).unwrap_or(0), own);
            (0..2 * pairs).try_for_each(|_| varint::take_bytes(&mut own).map(drop))?;
            Some((&text.split_off(..=len)?[..len], headers_in(&rest[..rest.len() - own.len()])))
        })
    }

    /// About what it takes in a frame.
    pub fn bytes(&self) -> usize {
        self.shared_headers.len() + self.own_headers.len() + self.body_lengths.len() + self.text.len()
    }

    /// States the append time, for events that were first appended elsewhere or earlier.
    pub fn set_time(&mut self, time_ms: i64) {
        self.time_ms = Some(time_ms);
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn push_body(&mut self, body: &[u8]) {
        varint::put(&mut self.body_lengths, body.len());
        let text = self.text.to_mut();
        text.extend_from_slice(body);
        text.push(b'\n');
        self.count += 1;
    }

    /// Appends what precedes the large parts to `head`, and returns those parts.
    pub(crate) fn encode(&self, head: &mut Vec<u8>) -> [&[u8]; 3] {
        if self.is_empty() {
            return [&[]; 3];
        }
        varint::put_bytes(head, &self.shared_headers);
        varint::put(head, self.own_headers.len());
        [&self.own_headers, &self.body_lengths, &self.text]
    }
}

#[inline]
fn put_header(out: &mut Vec<u8>, (name, value): (&str, &str)) {
    varint::put_bytes(out, name.as_bytes());
    varint::put_bytes(out, value.as_bytes());
}

fn headers_in(bytes: &[u8]) -> impl Iterator<Item = (&str, &str)> + Clone {
    Pairs(bytes).filter_map(as_text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_gives_back_what_was_put_in_however_many_the_headers() {
        let names: Vec<_> = (0..300).map(|number| number.to_string()).collect();
        let events =
            [("a\nb", 0), ("", 127), ("c", 0), ("d", 128), ("e", 300), ("f", 1)].map(|(body, count)| {
                (body.as_bytes(), Vec::from_iter(names[..count].iter().map(|name| (&**name, "v"))))
            });
        let mut batch = Batch::new();
        events.iter().for_each(|(body, headers)| batch.push_with_headers(body, headers.iter().copied()));
        assert_eq!(Vec::from_iter(batch.iter().map(|(body, own)| (body, Vec::from_iter(own)))), events);
    }
}
