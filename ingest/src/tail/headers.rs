//! Turns tailed lines into events.

use flumen_wal::Batch;

use super::file::Tracked;
use crate::lines;

/// The headers that tailed events get, beside their group's.
#[derive(Debug, Clone)]
pub(crate) struct Headers {
    pub file_key: Option<String>,
    pub has_byte_offset: bool,
}

impl Headers {
    /// The lines of `text`, which begins at `position` in the file.
    pub(super) fn batch<'a>(
        &self,
        text: &'a [u8],
        position: u64,
        file: &Tracked,
        fixed: &[(String, String)],
    ) -> Batch<'a> {
        let mut batch = if self.has_byte_offset { Batch::new() } else { lines::batch(text) };
        if self.has_byte_offset {
            let mut digits = itoa::Buffer::new();
            for (at, body) in lines::split(text) {
                batch.push_with_headers(body, &[("byteoffset", digits.format(position + at as u64))]);
            }
        }
        for (name, value) in fixed.iter().filter(|(name, _)| Some(name) != self.file_key.as_ref()) {
            batch.share_header(name, value);
        }
        if let Some(key) = &self.file_key {
            batch.share_header(key, &file.record.origin.to_string_lossy());
        }
        batch
    }
}
