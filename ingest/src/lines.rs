//! The one line splitter. LF or CRLF ends a line, and all other bytes pass unchanged.

use std::ops::Range;

use flumen_component::Value;
use flumen_wal::Batch;

/// Small enough to stay in the processor's cache from the read to the log's buffer. It is also the
/// usual size of a frame, and so what one flipped bit can cost.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;

/// Marks each part of a split line but the last.
pub(crate) const SPLIT_HEADER: &str = "flumen.continued";

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A frame also holds the lines around a long one, and their headers.
const MAX_EVENT_BYTES: usize = flumen_wal::MAX_FRAME_BYTES - (28 << 20);

/// The most that becomes one event.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MaxBytes(pub usize);

impl Value for MaxBytes {
    const TYPE: &'static str = "bytes, up to 100 MiB";

    fn parse(text: &str) -> Result<Self, String> {
        match usize::parse(text)? {
            0 => Err("must be 1 or more".into()),
            // Flume's users write two billion to mean none.
            bytes => Ok(Self(bytes.min(MAX_EVENT_BYTES))),
        }
    }
}

/// The longest line that becomes one event, without its ending. As in Flume it counts characters.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MaxLine(pub usize);

impl Value for MaxLine {
    const TYPE: &'static str = "characters; from 16 MiB to 100 MiB, bytes";

    fn parse(text: &str) -> Result<Self, String> {
        MaxBytes::parse(text).map(|MaxBytes(most)| Self(most))
    }
}

/// What some input begins with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Front {
    /// This many bytes of whole lines, none of them too long.
    Lines(usize),
    /// A line over the limit, whatever follows.
    TooLong,
    /// Nothing, or a line that may yet end within the limit.
    Unfinished,
}

impl MaxLine {
    pub(crate) const DEFAULT: Self = Self(16 << 20);

    /// What such a line can take at the most.
    pub(crate) fn bytes(self) -> usize {
        (4 * self.0).min(self.0.max(Self::DEFAULT.0))
    }

    pub(crate) fn front(self, input: &[u8]) -> Front {
        let mut end = 0;
        loop {
            let rest = &input[end..];
            let reach = |len: usize| len + 1 + usize::from(rest.get(len) == Some(&b'\r'));
            let last_within = |len| memchr::memrchr(b'\n', &rest[..reach(len).min(rest.len())]).ok_or(len);
            // Characters are counted only in a line that has too many bytes.
            match last_within(self.0).or_else(|_| last_within(self.allowed(rest))) {
                Ok(line_feed) => end += line_feed + 1,
                Err(_) if end > 0 => return Front::Lines(end),
                Err(len) if rest.len() >= reach(len) => return Front::TooLong,
                Err(_) => return Front::Unfinished,
            }
        }
    }

    /// How many bytes the first line of `text` may have.
    fn allowed(self, text: &[u8]) -> usize {
        let most = self.bytes();
        let mut starts = (0..text.len().min(most)).filter(|at| starts_character(text[*at]));
        if most > self.0 && text.len() > self.0 { starts.nth(self.0).unwrap_or(most) } else { most }
    }

    /// How much of a line that is too long goes into its next part: not half a UTF-8 character.
    pub(crate) fn part_len(self, line: &[u8]) -> usize {
        let most = self.allowed(line);
        (most.saturating_sub(3).max(1)..=most).rev().find(|at| starts_character(line[*at])).unwrap_or(most)
    }
}

fn starts_character(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}

/// Where each line of `text` is, with its ending. The last needs none.
pub(crate) fn spans(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let unfinished = text.last().filter(|last| **last != b'\n').map(|_| text.len());
    let ends = memchr::memchr_iter(b'\n', text).map(|line_feed| line_feed + 1).chain(unfinished);
    ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end))
}

pub(crate) fn without_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

/// Each line's position in `text` and its body.
pub(crate) fn split(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    spans(text).map(|span| (span.start, without_ending(&text[span])))
}

/// One event for each line. Plain LF text, which is most, is not copied.
pub(crate) fn batch(text: &[u8]) -> Batch<'_> {
    if text.ends_with(b"\n") && memchr::memchr(b'\r', text).is_none() {
        return Batch::of_lines(text);
    }
    let mut batch = Batch::with_capacity(text.len() + 1);
    split(text).for_each(|(_, body)| batch.push(body));
    batch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_carriage_return_goes_with_its_line_feed_and_others_stay() {
        let lines: Vec<_> = split(b"a\r\n\nb\rc\n\r\r\nend\r").collect();
        assert_eq!(lines, [(0, &b"a"[..]), (3, b""), (4, b"b\rc"), (8, b"\r"), (11, b"end\r")]);
    }

    #[test]
    fn the_limit_counts_the_body_whichever_the_ending() {
        let limit = MaxLine(3);
        assert_eq!(limit.front(b"abc\nabc\r\nabcd\n"), Front::Lines(9));
        assert_eq!(limit.front(b"abc\r"), Front::Unfinished);
        assert_eq!(limit.front(b"abc\rd"), Front::TooLong);
        assert_eq!(limit.front(b"abcd"), Front::TooLong);
        assert_eq!(limit.front(b""), Front::Unfinished);
    }

    #[test]
    fn the_limit_counts_characters_and_a_long_line_is_split_between_them() {
        assert_eq!(MaxLine(3).front("日本語\r\n日本語です\n".as_bytes()), Front::Lines(11));
        assert_eq!(MaxLine(3).front("日本語".as_bytes()), Front::Unfinished);
        assert_eq!(MaxLine(2).front("日本語".as_bytes()), Front::TooLong);
        assert_eq!(MaxLine(2).part_len("日本語".as_bytes()), 6);
        assert_eq!(MaxLine(2).part_len(&[0x80; 9]), 8);
        assert_eq!(MaxLine::DEFAULT.part_len("日".repeat(6 << 20).as_bytes()), (16 << 20) - 1);
    }

    #[test]
    fn the_way_that_input_arrives_changes_no_line() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut input: Vec<u8> = (0..rng.usize(0..60)).map(|_| b"ab\r\n"[rng.usize(0..4)]).collect();
            input.push(b'\n');
            let (mut taken, mut arrived, mut lines) = (0, 0, Vec::new());
            while arrived < input.len() {
                arrived = input.len().min(arrived + rng.usize(1..8));
                if let Front::Lines(len) = MaxLine(100).front(&input[taken..arrived]) {
                    lines.extend(split(&input[taken..taken + len]).map(|(_, body)| body));
                    taken += len;
                }
            }
            let expected: Vec<_> = str::from_utf8(&input).unwrap().lines().map(str::as_bytes).collect();
            assert_eq!(lines, expected, "seed {seed}");
        }
    }
}
