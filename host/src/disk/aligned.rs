//! A byte buffer that direct I/O accepts.

use std::ops::{Deref, DerefMut};

/// The alignment of direct I/O: the largest sector size in common use.
pub const BLOCK_BYTES: usize = 4096;

/// A growable buffer whose first byte is aligned to [`BLOCK_BYTES`].
#[derive(Default)]
pub struct AlignedBuf {
    storage: Vec<u8>,
    start: usize,
    len: usize,
}

impl AlignedBuf {
    /// The bytes that it can hold without moving.
    pub fn capacity(&self) -> usize {
        self.storage.len() - self.start
    }

    /// Sets the length. Bytes that this adds hold whatever they held before, for a read to overwrite.
    pub fn resize(&mut self, len: usize) {
        if len > self.capacity() {
            // Doubling suits small buffers; for large ones it would strand megabytes.
            let capacity = len.next_power_of_two().min(len.next_multiple_of(1 << 20));
            let mut storage = vec![0; capacity.max(BLOCK_BYTES) + BLOCK_BYTES];
            let start = storage.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
            storage.truncate(start + capacity.max(BLOCK_BYTES));
            storage[start..][..self.len].copy_from_slice(self);
            (self.storage, self.start) = (storage, start);
        }
        self.len = len;
    }

    /// Appends `bytes`.
    pub fn extend(&mut self, bytes: &[u8]) {
        let end = self.len;
        self.resize(end + bytes.len());
        self[end..].copy_from_slice(bytes);
    }

    /// The content, followed by zeros up to the end of its last block.
    pub fn padded(&mut self) -> &[u8] {
        let blocks = &mut self.storage[self.start..][..self.len.next_multiple_of(BLOCK_BYTES)];
        blocks[self.len..].fill(0);
        blocks
    }

    /// The length of the whole blocks at the front.
    pub fn whole_blocks_len(&self) -> usize {
        self.len - self.len % BLOCK_BYTES
    }

    /// Removes the whole blocks at the front, and keeps the partial one after them.
    pub fn drop_whole_blocks(&mut self) {
        let whole = self.whole_blocks_len();
        self.copy_within(whole.., 0);
        self.len -= whole;
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for AlignedBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..self.len]
    }
}
