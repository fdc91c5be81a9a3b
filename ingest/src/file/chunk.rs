//! Reads the next lines of a file, and makes sure that they follow the ones before.

use std::io;

use flumen_component::{Counter, Printable};
use flumen_host::disk::Followed;
use flumen_wal::Batch;

use super::layout::Text;
use super::mark::{Head, Mark};
use crate::lines::{CHUNK_BYTES, Front, SPLIT_HEADER};

/// Where the lines of a chunk may end, other than at a line feed.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Bounds {
    /// A channel has stored up to here, so a batch must end here.
    pub stop_at: Option<u64>,
    /// The mark of the channel that is furthest, which the file must bear out as well.
    pub proof: Option<Mark>,
    /// Nothing more will be written, so an unfinished line counts.
    pub is_final: bool,
    /// Nothing has been written for a while, so an event of several lines is over.
    pub is_idle: bool,
    /// No line feed was found before here at the last look.
    pub searched_to: u64,
}

#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub(crate) enum Chunk<'a> {
    Lines {
        batch: Batch<'a>,
        /// The mark after them.
        mark: Mark,
        /// The file's modification time by then.
        modified_ns: i64,
    },
    /// Nothing to take, up to the file's `end`. `unfinished` is the held line, if it is short.
    Nothing { end: u64, unfinished: &'a [u8] },
    /// The file no longer has the bytes that were taken from it.
    Replaced,
}

#[derive(Default)]
pub(crate) struct ChunkReader {
    buffer: Vec<u8>,
    /// How much less than a chunk the next read asks for. Among lines that are split, most would be left.
    spared: usize,
    splits: Counter,
}

impl ChunkReader {
    pub(crate) fn read(
        &mut self,
        file: &dyn Followed,
        text: Text<'_>,
        mark: Mark,
        bounds: Bounds,
    ) -> io::Result<Chunk<'_>> {
        let mark = if mark.is_fresh() { Mark::before(Head::read(file)?.start) } else { mark };
        if let Some(end) = self.long_line_goes_on(file, text, mark, bounds)? {
            return Ok(if mark.holds_for(file)? {
                Chunk::Nothing { end, unfinished: &[] }
            } else {
                Chunk::Replaced
            });
        }
        let (filled, taken, is_split) = self.fill(file, text, mark, bounds)?;
        let (window, new) = self.buffer[..filled].split_at(mark.window_len().min(filled));
        self.spared =
            if is_split { CHUNK_BYTES.saturating_sub(4 * taken) } else { self.spared.saturating_sub(taken) };
        let advanced = (taken > 0).then(|| mark.advanced(&self.buffer[..window.len() + taken]));

        let modified_ns = file.stat()?.modified_ns;

        // Checked after the read, which so cannot straddle a truncation unnoticed.
        let witness = if mark.is_fresh() { advanced.unwrap_or(mark) } else { mark };
        Ok(match advanced {
            _ if !bounds.proof.unwrap_or(witness).holds_for(file)? => Chunk::Replaced,
            Some(advanced) => {
                let mut batch = text.batch(&new[..taken], mark.next());
                if is_split {
                    batch.share_header(SPLIT_HEADER, "true");
                    if let Some(count) = self.splits.add_until_doubled(1) {
                        let (path, limit) = (file.path().unwrap_or_default(), text.layout.max_line.0);
                        let path = Printable(path.display());
                        tracing::warn!(
                            "split a line that is longer than {limit} in {path} ({count} splits so far)"
                        );
                    }
                }
                Chunk::Lines { batch, mark: advanced, modified_ns }
            }
            None => {
                let unfinished = if new.len() < CHUNK_BYTES { new } else { &[] };
                Chunk::Nothing { end: mark.next() + new.len() as u64, unfinished }
            }
        })
    }

    /// Reads until there is something to take or the file ends. Returns the bytes in the buffer,
    /// those to take after the mark's window, and whether that splits a line.
    fn fill(
        &mut self,
        file: &dyn Followed,
        text: Text<'_>,
        mark: Mark,
        bounds: Bounds,
    ) -> io::Result<(usize, usize, bool)> {
        let (window_len, max_line) = (mark.window_len(), text.layout.max_line);
        let to_stop = bounds.stop_at.map_or(usize::MAX, |stop| stop.saturating_sub(mark.next()) as usize);
        let (mut filled, mut wanted) = (0, CHUNK_BYTES - self.spared);
        loop {
            let end = window_len + wanted.min(to_stop);
            if self.buffer.len() < end {
                self.buffer.resize(end, 0);
            }
            filled += file.read_at(&mut self.buffer[filled..end], mark.window_start() + filled as u64)?;
            let new = self.buffer.get(window_len..filled).unwrap_or_default();
            let (mut outline, is_at_end, is_at_stop) =
                (text.outline(new, mark.next()), filled < end, new.len() == to_stop);
            let is_all =
                |rest: &[u8]| is_at_end && bounds.is_final && max_line.front(rest) == Front::Unfinished;
            let mut front = max_line.front(&outline);
            if let (Front::TooLong, Some(transcoding)) = (front, text.transcoding) {
                transcoding.mark_characters(outline.to_mut(), max_line.bytes() + 2);
                front = max_line.front(&outline);
            }
            let taken = match front {
                Front::TooLong => return Ok((filled, max_line.part_len(&outline), true)),
                Front::Unfinished if is_at_stop => {
                    return Ok((filled, new.len(), new.len() + 3 >= max_line.0));
                }
                Front::Unfinished if is_at_end => Some(if bounds.is_final { new.len() } else { 0 }),
                Front::Unfinished => None,
                Front::Lines(len) if is_all(&outline[len..]) => Some(new.len()),
                Front::Lines(len) if is_at_stop || is_at_end && bounds.is_idle => Some(len),
                Front::Lines(len) => match text.whole_events(&new[..len], mark.next()) {
                    // A line that has to be split joins no event.
                    0 if new.len() > max_line.bytes()
                        || max_line.front(&outline[len..]) == Front::TooLong =>
                    {
                        Some(len)
                    }
                    0 if !is_at_end => None,
                    whole => Some(whole),
                },
            };
            match taken {
                Some(taken) => return Ok((filled, taken, false)),
                None => wanted = (4 * wanted).min(max_line.bytes() + 2),
            }
        }
    }

    /// Spares reading a long unfinished line again each time that it grows. Returns the file's end
    /// if the line still has none.
    fn long_line_goes_on(
        &mut self,
        file: &dyn Followed,
        text: Text<'_>,
        mark: Mark,
        bounds: Bounds,
    ) -> io::Result<Option<u64>> {
        if bounds.is_final
            || bounds.is_idle
            || bounds.searched_to < mark.next() + CHUNK_BYTES as u64
            || mark.is_fresh()
        {
            return Ok(None);
        }
        self.buffer.resize(self.buffer.len().max(CHUNK_BYTES), 0);
        let read = file.read_at(&mut self.buffer[..CHUNK_BYTES], bounds.searched_to)?;
        let end = bounds.searched_to + read as u64;
        let goes_on = read < CHUNK_BYTES && end - mark.next() <= text.layout.max_line.0 as u64;
        Ok((goes_on && !text.outline(&self.buffer[..read], bounds.searched_to).contains(&b'\n'))
            .then_some(end))
    }

    /// Frees what a long line made the buffer grow by.
    pub(crate) fn shrink(&mut self) {
        if self.buffer.len() > 2 * CHUNK_BYTES {
            self.buffer = Vec::new();
        }
    }
}
