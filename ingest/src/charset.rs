//! Turns input in another charset into UTF-8.

use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use flumen_component::Value;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Charset {
    /// Bytes pass unchanged, valid or not.
    Utf8,
    /// The real one. To `encoding_rs`, as to browsers, its name means windows-1252.
    Latin1,
    Other(&'static Encoding),
}

impl Value for Charset {
    const TYPE: &'static str = "charset";

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "iso88591" | "latin1" => Ok(Self::Latin1),
            // Without a byte order mark, Java takes it for big-endian.
            "utf16" => Ok(Self::Other(UTF_16BE)),
            _ => match Encoding::for_label_no_replacement(text.as_bytes()) {
                Some(encoding) if encoding == UTF_8 => Ok(Self::Utf8),
                Some(encoding) => Ok(Self::Other(encoding)),
                None => Err(format!("{text:?} is not a known charset")),
            },
        }
    }
}

/// Decodes one stream, which may be cut anywhere.
pub(crate) struct Decoder {
    charset: Charset,
    state: Option<encoding_rs::Decoder>,
}

impl Decoder {
    pub(crate) fn new(charset: Charset) -> Self {
        Self { charset, state: None }
    }

    /// Decodes the bytes of `buffer` from `start` on, in place.
    pub(crate) fn decode(&mut self, buffer: &mut Vec<u8>, start: usize) {
        let text = match self.charset {
            Charset::Utf8 => return,
            Charset::Latin1 => encoding_rs::mem::decode_latin1(&buffer[start..]).into_owned(),
            Charset::Other(encoding) => {
                let (decoder, input) =
                    (self.state.get_or_insert_with(|| encoding.new_decoder()), &buffer[start..]);
                let room = decoder
                    .max_utf8_buffer_length(input.len())
                    .expect("a read is far from the address space's end");
                let mut text = String::with_capacity(room);
                let _all_was_read = decoder.decode_to_string(input, &mut text, false);
                text
            }
        };
        buffer.truncate(start);
        buffer.extend_from_slice(text.as_bytes());
    }
}
