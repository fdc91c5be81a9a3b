//! Where a file is begun that was there before its group was first tailed. It is always a line's start.

use std::io;

use flumen_host::disk::Followed;

use crate::file::layout::Text;

/// Even, for files in UTF-16.
const STEP_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Begin {
    /// The line that has this byte, counted from 0.
    Byte(u64),
    /// After so many lines.
    AfterLines(u64),
    LastBytes(u64),
    LastLines(u64),
}

impl Begin {
    pub(crate) const START: Self = Self::Byte(0);
    /// A line that is being written arrives whole.
    pub(crate) const END: Self = Self::LastBytes(0);

    pub(super) fn position(self, file: &dyn Followed, text: Text<'_>) -> io::Result<u64> {
        let len = file.stat()?.len;
        let (steps, count) = match self {
            Self::Byte(byte) => (steps_to(byte.min(len)), 1),
            Self::LastBytes(bytes) => (steps_to(len.saturating_sub(bytes)), 1),
            Self::LastLines(0) => (steps_to(len), 1),
            // A line feed at the very end begins no line.
            Self::LastLines(lines) => (steps_to(len.saturating_sub(1)), lines),
            Self::AfterLines(0) => return Ok(0),
            Self::AfterLines(lines) => return after(steps_to(len), false, lines, file, text),
        };
        after(steps.rev(), true, count, file, text)
    }
}

fn steps_to(end: u64) -> impl DoubleEndedIterator<Item = (u64, usize)> {
    (0..end.div_ceil(STEP_BYTES))
        .map(move |step| (step * STEP_BYTES, (end - step * STEP_BYTES).min(STEP_BYTES) as usize))
}

/// The position after line feed number `count`. With fewer, as far as it gets: the last, or backwards the start.
fn after(
    steps: impl Iterator<Item = (u64, usize)>,
    is_backwards: bool,
    mut count: u64,
    file: &dyn Followed,
    text: Text<'_>,
) -> io::Result<u64> {
    let (mut buffer, mut last) = (vec![0; STEP_BYTES as usize], 0);
    for (start, len) in steps {
        let read = file.read_at(&mut buffer[..len], start)?;
        let mut line_feeds: Vec<_> =
            memchr::memchr_iter(b'\n', &text.outline(&buffer[..read], start)).collect();
        if is_backwards {
            line_feeds.reverse();
        }
        for line_feed in line_feeds {
            (last, count) = (start + line_feed as u64 + 1, count - 1);
            if count == 0 {
                return Ok(last);
            }
        }
    }
    Ok(if is_backwards { 0 } else { last })
}
