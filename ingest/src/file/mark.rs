//! A position in a file, with the hashes that confirm that it is still the same file.
//!
//! Device and inode are only hints: both change when a disk is mounted again or restored, an inode
//! comes back as another file, and truncation keeps it.

use std::io;

use flumen_host::disk::Followed;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::lines::BYTE_ORDER_MARK;

/// This much is hashed at the head of the file, and again before the position.
pub(crate) const WINDOW_BYTES: usize = 1024;
const MARKED_LINES: usize = 16;
const MAX_LEAD_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// Where the content begins, after any hole and byte order mark.
    pub start: u64,
    /// The byte after the last one taken, or 0 if none was.
    pub position: u64,
    /// The hash of the first line, by which copies are looked up.
    pub lead: u64,
    head: u64,
    /// Hashes from the start to the end of each of the first lines, or 0, for a copy that is
    /// shorter than the window.
    lines: [u32; MARKED_LINES],
    tail: u64,
}

impl Mark {
    /// The mark of a file that nothing was taken from, and whose content begins at `start`.
    pub(crate) fn before(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    /// The mark of `file` at `position`.
    pub(crate) fn at(file: &dyn Followed, position: u64) -> io::Result<Self> {
        let head = Head::read(file)?;
        if position <= head.start {
            return Ok(Self::default());
        }
        let mut mark = Self { position, ..Self::before(head.start) };
        mark.describe_head(&head.bytes[..head.bytes.len().min(mark.window_len())]);
        mark.tail = mark.hash_at(file, mark.window_start())?.unwrap_or_default();
        Ok(mark)
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.position == 0
    }

    /// Whether no more than the first line was taken, which many files have in common.
    pub(crate) fn is_one_line(&self) -> bool {
        self.lead == self.head
    }

    /// Where the next byte is taken from.
    pub(crate) fn next(&self) -> u64 {
        self.position.max(self.start)
    }

    pub(crate) fn window_start(&self) -> u64 {
        self.next() - self.window_len() as u64
    }

    pub(crate) fn window_len(&self) -> usize {
        (self.next() - self.start).min(WINDOW_BYTES as u64) as usize
    }

    /// The mark at the end of `bytes`, which are the file's from [`Self::window_start`] on.
    pub(crate) fn advanced(&self, bytes: &[u8]) -> Self {
        let mut mark = Self { position: self.window_start() + bytes.len() as u64, ..*self };
        mark.tail = xxh3_64(&bytes[bytes.len() - mark.window_len()..]);
        if self.window_len() < WINDOW_BYTES {
            mark.describe_head(&bytes[..mark.window_len()]);
        }
        mark
    }

    fn describe_head(&mut self, first: &[u8]) {
        (self.lead, self.head, self.lines) = (lead_of(first).0, xxh3_64(first), [0; MARKED_LINES]);
        self.lines.iter_mut().zip(line_hashes(first)).for_each(|(slot, hash)| *slot = hash);
    }

    /// Whether `file` has the bytes that were taken, as far as the hashes can tell.
    pub(crate) fn holds_for(&self, file: &dyn Followed) -> io::Result<bool> {
        Ok(self.is_fresh()
            || self.hash_at(file, self.window_start())? == Some(self.tail)
                && self.hash_at(file, self.start)? == Some(self.head))
    }

    /// Whether `file` begins with the same whole window.
    pub(crate) fn shares_full_head_with(&self, file: &dyn Followed) -> io::Result<bool> {
        Ok(self.window_len() == WINDOW_BYTES && self.hash_at(file, self.start)? == Some(self.head))
    }

    /// Whether a file that is shorter than the position begins as ours does, as far as can be told.
    pub(crate) fn begins_like(&self, head: &Head) -> bool {
        let has_same_lines = || line_hashes(&head.bytes).zip(self.lines).all(|(theirs, ours)| theirs == ours);
        self.start == head.start
            && self.lead == head.lead
            && head
                .bytes
                .get(..self.window_len())
                .map_or_else(has_same_lines, |first| xxh3_64(first) == self.head)
    }

    fn hash_at(&self, file: &dyn Followed, position: u64) -> io::Result<Option<u64>> {
        let window = &mut [0; WINDOW_BYTES][..self.window_len()];
        Ok((file.read_at(window, position)? == window.len()).then(|| xxh3_64(window)))
    }
}

/// How a file begins.
pub(crate) struct Head {
    pub start: u64,
    pub bytes: Vec<u8>,
    pub lead: u64,
    /// Whether `lead` is final, however the file grows.
    pub has_first_line: bool,
}

impl Head {
    pub(crate) fn read(file: &dyn Followed) -> io::Result<Self> {
        let start = content_start(file)?;
        let mut bytes = vec![0; WINDOW_BYTES];
        let read = file.read_at(&mut bytes, start)?;
        bytes.truncate(read);
        let (lead, has_first_line) = lead_of(&bytes);
        Ok(Self { start, bytes, lead, has_first_line })
    }
}

fn line_hashes(first: &[u8]) -> impl Iterator<Item = u32> {
    memchr::memchr_iter(b'\n', first).map(|line_feed| xxh3_64(&first[..=line_feed]) as u32)
}

fn lead_of(first: &[u8]) -> (u64, bool) {
    let first = &first[..first.len().min(MAX_LEAD_BYTES)];
    match memchr::memchr(b'\n', first) {
        Some(line_feed) => (xxh3_64(&first[..=line_feed]), true),
        None => (xxh3_64(first), first.len() == MAX_LEAD_BYTES),
    }
}

/// Skips the hole that a writer leaves who goes on at its old offset after a truncation, and a
/// byte order mark.
fn content_start(file: &dyn Followed) -> io::Result<u64> {
    let (mut start, mut block) = (0, [0; 4096]);
    loop {
        let read = file.read_at(&mut block, start)?;
        let zeros = block[..read].iter().take_while(|byte| **byte == 0).count();
        start += zeros as u64;
        if zeros == 0 {
            return Ok(start
                + if block[..read].starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() as u64 } else { 0 });
        }
        start = file.skip_hole(start);
    }
}
