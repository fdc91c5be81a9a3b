//! Rows on their way from a sink's thread to the columns.
//!
//! A row is a run of cells: at least one for each leaf, with Parquet's two levels worked out. Leaves
//! may come in any order, as the fields of JSON do. So a body is read in one pass, and a row that
//! turns out not to fit is taken back by cutting the buffer.

use std::iter;

pub(super) const HEAD_BYTES: usize = 8;

pub(super) struct Cell<'a> {
    pub leaf: u16,
    /// How much of the way to the leaf is there. Only at its highest does the value count.
    pub definition: u8,
    /// The depth of the list that it goes on with, or 0 if it begins a row.
    pub repetition: u8,
    pub value: &'a [u8],
}

impl Cell<'_> {
    pub(super) fn put(&self, rows: &mut Vec<u8>) {
        let ([a, b], [c, d, e, f]) = (self.leaf.to_le_bytes(), (self.value.len() as u32).to_le_bytes());
        rows.extend_from_slice(&[a, b, self.definition, self.repetition, c, d, e, f]);
        rows.extend_from_slice(self.value);
    }
}

pub(super) fn cells(mut rows: &[u8]) -> impl Iterator<Item = Cell<'_>> {
    iter::from_fn(move || {
        let (&[a, b, definition, repetition, c, d, e, f], rest) = rows.split_first_chunk::<HEAD_BYTES>()?;
        let value;
        (value, rows) = rest.split_at(u32::from_le_bytes([c, d, e, f]) as usize);
        Some(Cell { leaf: u16::from_le_bytes([a, b]), definition, repetition, value })
    })
}
