//! The lines of a pipe, or of anything else that is read once from front to back.

use std::io::{self, ErrorKind, Read};

use flumen_wal::Batch;

use crate::lines::{self, BYTE_ORDER_MARK, CHUNK_BYTES, Front, MaxLine, SPLIT_HEADER};

/// Cuts a stream into batches by the rules for a file's lines, as they arrive.
pub struct Lines<R> {
    input: R,
    max_line: MaxLine,
    buffer: Vec<u8>,
    /// The buffer holds input up to `filled`, and the last batch took the first `taken` bytes of it.
    filled: usize,
    taken: usize,
    is_at_start: bool,
    has_ended: bool,
}

impl<R: Read> Lines<R> {
    /// Reads from `input`.
    pub fn new(input: R) -> Self {
        Self::with_limit(input, MaxLine::DEFAULT)
    }

    pub(crate) fn with_limit(input: R, max_line: MaxLine) -> Self {
        let buffer = Vec::new();
        Self { input, max_line, buffer, filled: 0, taken: 0, is_at_start: true, has_ended: false }
    }

    /// Waits for a line, and returns all that have come. The last needs no ending.
    pub fn next_batch(&mut self) -> io::Result<Option<Batch<'_>>> {
        self.buffer.copy_within(self.taken..self.filled, 0);
        self.filled -= std::mem::take(&mut self.taken);
        let mut searched = 0;
        let is_split = loop {
            // A long line is searched once, not again with each read.
            let (text, may_be_too_long) = (&self.buffer[..self.filled], self.filled > self.max_line.0);
            let may_have_line = may_be_too_long || memchr::memchr(b'\n', &text[searched..]).is_some();
            searched = self.filled;
            match if may_have_line { self.max_line.front(text) } else { Front::Unfinished } {
                Front::Lines(len) => self.taken = len,
                Front::TooLong => {
                    self.taken = self.max_line.part_len(text);
                    break true;
                }
                Front::Unfinished if self.has_ended => self.taken = self.filled,
                Front::Unfinished => {
                    self.read()?;
                    continue;
                }
            }
            break false;
        };
        let mut text = &self.buffer[..self.taken];
        if std::mem::take(&mut self.is_at_start) {
            text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        }
        let mut batch = lines::batch(text);
        if is_split {
            batch.share_header(SPLIT_HEADER, "true");
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    fn read(&mut self) -> io::Result<()> {
        let end = self.filled + CHUNK_BYTES;
        self.buffer.resize(self.buffer.len().max(end), 0);
        match self.input.read(&mut self.buffer[self.filled..end]) {
            Ok(read) => (self.filled, self.has_ended) = (self.filled + read, read == 0),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives its bytes a few at a time.
    struct Trickle(&'static [u8], fastrand::Rng);

    impl Read for Trickle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..self.1.usize(1..6)])
        }
    }

    #[test]
    fn the_way_that_a_stream_arrives_changes_no_count() {
        for seed in 0..200 {
            let input = Trickle(b"\xEF\xBB\xBFa\r\n\n0123456789abcdefg\nend", fastrand::Rng::with_seed(seed));
            let (mut lines, mut events) = (Lines::with_limit(input, MaxLine(8)), 0);
            while let Some(batch) = lines.next_batch().unwrap() {
                events += batch.len();
            }
            assert_eq!(events, 6, "seed {seed}");
        }
    }
}
