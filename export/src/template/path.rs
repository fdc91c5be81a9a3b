//! Builds a path that stays in its folder, is not hidden, and is valid, whatever the headers hold.

use std::fmt::{self, Write};

use xxhash_rust::xxh3::xxh3_64;

/// File systems allow 255 bytes in a name, and the last one still gets its number and suffixes.
const MAX_FOLDER_BYTES: usize = 255;
const MAX_PREFIX_BYTES: usize = 160;

/// HDFS allows 1,000 levels and 8,000 characters in a path, and Linux 4,096 bytes.
const MAX_VALUE_BYTES: usize = 512;

#[derive(Clone)]
pub(super) struct PathWriter {
    text: String,
    /// Where the last name begins.
    name_start: usize,
    /// Whether a header has had a say in the last name, even by being empty.
    is_name_untrusted: bool,
    allows_colons: bool,
}

impl PathWriter {
    pub(super) fn new(allows_colons: bool) -> Self {
        Self { text: String::new(), name_start: 0, is_name_untrusted: false, allows_colons }
    }

    pub(super) fn clear(&mut self) {
        self.text.clear();
        (self.name_start, self.is_name_untrusted) = (0, false);
    }

    pub(super) fn push_untrusted(&mut self, value: &str) {
        let (start, kept) = (self.text.len(), value.floor_char_boundary(MAX_VALUE_BYTES));
        let mut is_cut = kept < value.len();
        for character in value[..kept].chars() {
            if self.text.len() >= start + MAX_VALUE_BYTES {
                is_cut = true;
                break;
            }
            self.is_name_untrusted = true;
            self.push(character);
        }
        self.is_name_untrusted = true;
        if is_cut {
            self.push_digest(xxh3_64(value.as_bytes()));
        }
    }

    /// The folder, a slash and the file prefix.
    pub(super) fn finish(&mut self) -> &str {
        if self.text.len() == self.name_start {
            // The dot that follows an empty prefix would hide the file.
            self.text.push_str("FlumeData");
        }
        self.limit_name(MAX_PREFIX_BYTES);
        &self.text
    }

    fn push(&mut self, character: char) {
        let name = &self.text[self.name_start..];
        let would_hide_or_climb =
            || matches!((name, character), ("", '.' | '_') | (".", '.')) && self.is_name_untrusted;
        match character {
            '/' if name.is_empty() && self.name_start > 0 => {}
            '/' => {
                self.limit_name(MAX_FOLDER_BYTES);
                self.text.push('/');
                (self.name_start, self.is_name_untrusted) = (self.text.len(), false);
            }
            _ if character.is_control()
                || would_hide_or_climb()
                || character == ':' && !self.allows_colons =>
            {
                for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                    let _ = write!(self.text, "%{byte:02X}");
                }
            }
            _ => self.text.push(character),
        }
    }

    /// Cuts the last name, and keeps it apart from others that begin alike.
    fn limit_name(&mut self, max_bytes: usize) {
        let name = &self.text[self.name_start..];
        if name.len() > max_bytes {
            let (digest, kept) = (xxh3_64(name.as_bytes()), name.floor_char_boundary(max_bytes - 17));
            self.text.truncate(self.name_start + kept);
            self.push_digest(digest);
        }
    }

    fn push_digest(&mut self, digest: u64) {
        let _ = write!(self.text, "~{digest:016x}");
    }
}

impl Write for PathWriter {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().for_each(|character| self.push(character));
        Ok(())
    }
}
