//! Bytes as text to search, with the way back from a place in the text to its place in the bytes.

use std::borrow::Cow;

use regex_automata::util::primitives::NonMaxUsize;

const STAND_IN: &str = "\u{fffd}";

pub(super) struct Text<'a> {
    bytes: &'a [u8],
    /// Has a stand-in for each byte that is not UTF-8.
    text: Cow<'a, str>,
    /// The place that was last asked for, in the text and in the bytes. The next one is near it.
    cursor: (usize, usize),
}

impl<'a> Text<'a> {
    pub(super) fn of(bytes: &'a [u8]) -> Self {
        let repaired = |_| {
            let chunks = bytes.utf8_chunks();
            chunks
                .flat_map(|chunk| [chunk.valid()].into_iter().chain(chunk.invalid().iter().map(|_| STAND_IN)))
                .collect()
        };
        Self { bytes, text: str::from_utf8(bytes).map_or_else(repaired, Cow::Borrowed), cursor: (0, 0) }
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    /// Turns offsets in the text into offsets in the bytes.
    pub(super) fn locate_in_bytes(&mut self, offsets: &mut [Option<NonMaxUsize>]) {
        if self.text.len() != self.bytes.len() {
            for offset in offsets {
                *offset = offset.and_then(|offset| NonMaxUsize::new(self.seek(offset.get())));
            }
        }
    }

    fn seek(&mut self, wanted: usize) -> usize {
        let (text, stand_in) = (self.text.as_bytes(), STAND_IN.as_bytes());
        let (in_text, in_bytes) = &mut self.cursor;
        while *in_text < wanted {
            let stands_in =
                text[*in_text..].starts_with(stand_in) && !self.bytes[*in_bytes..].starts_with(stand_in);
            *in_text += if stands_in { stand_in.len() } else { 1 };
            *in_bytes += 1;
        }
        while *in_text > wanted {
            let stands_in =
                text[..*in_text].ends_with(stand_in) && !self.bytes[..*in_bytes].ends_with(stand_in);
            *in_text -= if stands_in { stand_in.len() } else { 1 };
            *in_bytes -= 1;
        }
        *in_bytes
    }
}
