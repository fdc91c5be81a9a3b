//! Turns events into rows of cells, or says why they do not fit.

use flumen_wal::{Event, Events};
use flumen_wire::json::Invalid;

use super::cell::Cell;
use super::layout::{Content, Layout, Node};
use super::leaf::is_null;
use super::schema::Source;
use crate::stated_time_ms;

/// What a row may take beyond the size of its body. `[{},{},...]` in a wide schema has no bound of its own.
const MAX_GROWTH_BYTES: usize = 8 << 20;

pub(super) enum Misfit {
    Json(Invalid),
    Other(String),
}

impl From<Invalid> for Misfit {
    fn from(invalid: Invalid) -> Self {
        Self::Json(invalid)
    }
}

impl Node {
    /// The value is left out, since a reason is logged and shown.
    #[cold]
    pub(super) fn misfit(&self, fault: &str) -> Misfit {
        Misfit::Other(format!("the value of column {} {fault}", self.path))
    }
}

pub(super) struct Rows<'a> {
    pub(super) layout: &'a Layout,
    pub(super) out: &'a mut Vec<u8>,
    /// For each object that is being read, which of its fields have come.
    pub(super) seen: Vec<bool>,
    /// The size of `out` at which the row is too large.
    pub(super) max_bytes: usize,
    time_ms: i64,
}

impl<'a> Rows<'a> {
    pub(super) fn new(layout: &'a Layout, out: &'a mut Vec<u8>) -> Self {
        Self { layout, out, seen: Vec::new(), max_bytes: 0, time_ms: 0 }
    }

    /// Appends rows until the buffer has `full_bytes` or an event does not fit. Returns the events
    /// that it took, unless the very first does not fit.
    pub(super) fn fill<'e>(&mut self, events: Events<'e>, full_bytes: usize) -> Result<Events<'e>, String> {
        for event in events.iter() {
            let (before, taken) = (self.out.len(), events.within(0..event.offset()));
            if before >= full_bytes && !taken.is_empty() {
                return Ok(taken);
            }
            if let Err(misfit) = self.row(event) {
                self.out.truncate(before);
                return match misfit {
                    _ if !taken.is_empty() => Ok(taken),
                    Misfit::Json(invalid) => Err(invalid.to_string()),
                    Misfit::Other(reason) => Err(reason),
                };
            }
        }
        Ok(events)
    }

    fn row(&mut self, event: Event<'_>) -> Result<(), Misfit> {
        let (layout, mut digits) = (self.layout, itoa::Buffer::new());
        self.time_ms = event.time_ms();
        self.seen.clear();
        for (source, node) in &layout.others {
            match source {
                Source::Offset => self.text(node, digits.format(event.offset()).as_bytes(), 0)?,
                Source::Time => self.text(node, digits.format(stated_time_ms(event)).as_bytes(), 0)?,
                Source::Headers => self.headers(node, event)?,
                Source::Header(name) => match event.header(name) {
                    Some(value) => self.text(node, value.as_bytes(), 0)?,
                    None => self.null(node, 0)?,
                },
                _ => self.text(node, event.body(), 0)?,
            }
        }
        if layout.fields.named.is_empty() {
            return Ok(());
        }
        // Files that were joined together have byte order marks in the middle.
        let mut body = event.body().strip_prefix(b"\xEF\xBB\xBF").unwrap_or(event.body());
        while let [rest @ .., b'\r' | b'\n'] = body {
            body = rest;
        }
        if body.is_empty() {
            return Err(Misfit::Other("the body is empty".into()));
        }
        match &layout.options.delimiter {
            Some(delimiter) => self.delimited(body, delimiter),
            None => self.json_body(body),
        }
    }

    fn headers(&mut self, node: &Node, event: Event<'_>) -> Result<(), Misfit> {
        let Content::Map { key, value, repetition } = &node.content else {
            unreachable!("the schema was checked")
        };
        // Some readers fail on a key that a map has twice.
        let mut headers = Vec::from_iter(event.headers());
        headers.sort_by_key(|(name, _)| *name);
        headers.dedup_by_key(|(name, _)| *name);
        for (index, (name, text)) in headers.iter().enumerate() {
            let repetition = if index == 0 { 0 } else { *repetition };
            self.text(key, name.as_bytes(), repetition)?;
            self.text(value, text.as_bytes(), repetition)?;
        }
        if headers.is_empty() {
            self.without_values(node, node.definition, 0);
        }
        Ok(())
    }

    /// Adds the value that `text` spells. For a nested type, that is JSON.
    pub(super) fn text(&mut self, node: &Node, text: &[u8], repetition: u8) -> Result<(), Misfit> {
        let Content::Leaf(leaf) = &node.content else {
            return if is_null(text.trim_ascii()) {
                self.null(node, repetition)
            } else {
                self.json_text(node, text)
            };
        };
        let mut scratch = Default::default();
        let Some(value) = leaf.read(text, self.time_ms, &mut scratch).map_err(|fault| node.misfit(fault))?
        else {
            return self.null(node, repetition);
        };
        Cell { leaf: node.leaves.start, definition: node.definition, repetition, value }.put(self.out);
        Ok(())
    }

    pub(super) fn null(&mut self, node: &Node, repetition: u8) -> Result<(), Misfit> {
        if node.is_required {
            return Err(node.misfit("is missing or null"));
        }
        self.without_values(node, node.definition - 1, repetition);
        Ok(())
    }

    /// Says in each leaf under `node` that the way to it ends at this level.
    pub(super) fn without_values(&mut self, node: &Node, definition: u8, repetition: u8) {
        node.leaves.clone().for_each(|leaf| Cell { leaf, definition, repetition, value: &[] }.put(self.out));
    }

    /// Sets the bound for the cells that `json` makes.
    pub(super) fn allow_for(&mut self, json: &[u8]) {
        self.max_bytes = self.out.len() + json.len() + MAX_GROWTH_BYTES;
    }
}
