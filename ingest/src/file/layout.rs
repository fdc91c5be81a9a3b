//! How the bytes of a text file become events.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use flumen_host::disk::Followed;
use flumen_wal::Batch;

use super::multiline::Multiline;
use super::transcode::Transcoding;
use crate::lines::{self, MaxLine};

/// Marks an event whose bytes are the file's, since they are not all of the charset that was stated.
const UNDECODED_HEADER: &str = "flumen.undecoded";

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub max_line: MaxLine,
    pub transcoding: Option<Transcoding>,
    pub multiline: Option<Multiline>,
    /// Whether each event gets its position, as the header `byteoffset`.
    pub has_byte_offset: bool,
}

/// A layout for one file, whose own byte order may differ.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub layout: &'a Layout,
    pub transcoding: Option<Transcoding>,
}

impl Layout {
    /// A line is an event, as it is.
    pub(crate) const PLAIN: Self =
        Self { max_line: MaxLine::DEFAULT, transcoding: None, multiline: None, has_byte_offset: false };

    pub(crate) fn of_file(&self, file: &dyn Followed) -> io::Result<Text<'_>> {
        Ok(Text { layout: self, transcoding: Transcoding::of_file(self.transcoding, file)? })
    }
}

/// In all of these, `text` begins at `position` in the file.
impl Text<'_> {
    /// Bytes in which the line splitter finds the lines of `text`.
    pub(crate) fn outline(self, text: &[u8], position: u64) -> Cow<'_, [u8]> {
        self.transcoding.map_or(text.into(), |transcoding| transcoding.outline(text, position))
    }

    /// How much of some whole lines is whole events. What follows could still join the last one.
    pub(super) fn whole_events(self, text: &[u8], position: u64) -> usize {
        let Some(multiline) = &self.layout.multiline else { return text.len() };
        let (outline, mut end, mut scratch) = (self.outline(text, position), text.len(), String::new());
        for _ in 0..multiline.max_lines {
            let Some(start) = memchr::memrchr(b'\n', &outline[..end - 1]).map(|line_feed| line_feed + 1)
            else {
                return 0;
            };
            if multiline.begins_event(self.line(text, start..end, position, &mut scratch).0) {
                return start;
            }
            end = start;
        }
        text.len()
    }

    pub(crate) fn batch(self, text: &[u8], position: u64) -> Batch<'_> {
        let Layout { max_line, multiline, has_byte_offset, .. } = self.layout;
        if self.transcoding.is_none() && multiline.is_none() && !has_byte_offset {
            return lines::batch(text);
        }
        let (outline, mut scratch) = (self.outline(text, position), String::new());
        let mut events = Events {
            has_byte_offset: *has_byte_offset,
            batch: Batch::with_capacity(text.len()),
            ..Events::default()
        };
        for span in lines::spans(&outline) {
            let (line, is_decoded) = self.line(text, span.clone(), position, &mut scratch);
            if multiline.as_ref().is_none_or(|multiline| {
                events.lines >= multiline.max_lines
                    || events.body.len() + line.len() >= max_line.bytes()
                    || multiline.begins_event(line)
            }) {
                events.end();
            }
            let encoded = match self.transcoding {
                Some(transcoding) if is_decoded => {
                    str::from_utf8(line).ok().and_then(|line| transcoding.encode(line))
                }
                Some(_) => None,
                None => Some(line.into()),
            };
            let raw = || self.without_ending(&text[span.clone()]);
            events.add(
                encoded.as_deref().unwrap_or_else(raw),
                position + span.start as u64,
                encoded.is_none(),
            );
        }
        events.end();
        events.batch
    }

    /// A line without its ending, and whether that is in UTF-8 and not as the file has it.
    fn line<'a>(
        self,
        text: &'a [u8],
        span: Range<usize>,
        position: u64,
        scratch: &'a mut String,
    ) -> (&'a [u8], bool) {
        let (position, line) = (position + span.start as u64, &text[span]);
        match self.transcoding {
            Some(transcoding) if transcoding.decode(line, position, scratch) => {
                (lines::without_ending(scratch.as_bytes()), true)
            }
            _ => (self.without_ending(line), false),
        }
    }

    /// A line of UTF-16 keeps its ending, half of which would be a byte like any other.
    fn without_ending(self, line: &[u8]) -> &[u8] {
        if self.transcoding.is_some_and(|transcoding| transcoding.from.is_wide()) {
            line
        } else {
            lines::without_ending(line)
        }
    }
}

/// A batch, and the event that lines are being added to.
#[derive(Default)]
struct Events {
    batch: Batch<'static>,
    has_byte_offset: bool,
    body: Vec<u8>,
    lines: usize,
    position: u64,
    is_undecoded: bool,
}

impl Events {
    fn add(&mut self, line: &[u8], position: u64, is_undecoded: bool) {
        match self.lines {
            0 => self.position = position,
            _ => self.body.push(b'\n'),
        }
        self.body.extend_from_slice(line);
        self.lines += 1;
        self.is_undecoded |= is_undecoded;
    }

    fn end(&mut self) {
        if std::mem::take(&mut self.lines) > 0 {
            let mut digits = itoa::Buffer::new();
            let offset = self.has_byte_offset.then(|| ("byteoffset", digits.format(self.position)));
            let mark = std::mem::take(&mut self.is_undecoded).then_some((UNDECODED_HEADER, "true"));
            self.batch.push_with_headers(&self.body, offset.into_iter().chain(mark));
            self.body.clear();
        }
    }
}
