//! Events on their way into the log, already in the layout that a frame stores.

use std::borrow::Cow;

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

    /// Adds an event.
    pub fn push(&mut self, body: &[u8]) {
        if !self.own_headers.is_empty() {
            self.own_headers.push(0);
        }
        self.push_body(body);
    }

    /// Adds an event with headers of its own, which override shared ones of the same name.
    pub fn push_with_headers(&mut self, body: &[u8], headers: &[(&str, &str)]) {
        if self.own_headers.is_empty() {
            self.own_headers.resize(self.count, 0);
        }
        varint::put(&mut self.own_headers, headers.len());
        for (name, value) in headers {
            put_header(&mut self.own_headers, name, value);
        }
        self.push_body(body);
    }

    /// Gives every event a header, which is stored once. Each name may be given once.
    pub fn share_header(&mut self, name: &str, value: &str) {
        put_header(&mut self.shared_headers, name, value);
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

fn put_header(out: &mut Vec<u8>, name: &str, value: &str) {
    varint::put_bytes(out, name.as_bytes());
    varint::put_bytes(out, value.as_bytes());
}
