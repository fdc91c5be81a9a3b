//! Turns input in another charset into UTF-8.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flumen_component::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Charset {
    /// Bytes pass unchanged, valid or not.
    Utf8,
    /// The real one. To `encoding_rs`, as to browsers, its name means windows-1252.
    Latin1,
    Other(&'static Encoding),
}

impl Charset {
    /// Whether a line feed is more than its one byte.
    pub(crate) fn is_wide(self) -> bool {
        [UTF_16BE, UTF_16LE].map(Self::Other).contains(&self)
    }
}

impl Value for Charset {
    const TYPE: &'static str = "charset";

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "iso88591" | "latin1" => Ok(Self::Latin1),
            "utf8" => Ok(Self::Utf8),
            "utf16le" | "unicodelittle" => Ok(Self::Other(UTF_16LE)),
            "cp936" | "ms936" => Ok(Self::Other(encoding_rs::GBK)),
            "cp949" | "ms949" => Ok(Self::Other(encoding_rs::EUC_KR)),
            "cp950" | "ms950" => Ok(Self::Other(encoding_rs::BIG5)),
            // Without a byte order mark, Java takes it for big-endian.
            "utf16" | "utf16be" | "unicode" => Ok(Self::Other(UTF_16BE)),
            _ => match [text, &text.replace('_', "-")]
                .iter()
                .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
            {
                Some(encoding) if encoding == UTF_8 => Ok(Self::Utf8),
                Some(encoding) => Ok(Self::Other(encoding)),
                None => Err(format!("{text:?} is not a known charset")),
            },
        }
    }
}

/// Decodes one stream, which may be cut anywhere.
pub(crate) struct Decoder(Option<encoding_rs::Decoder>);

impl Decoder {
    /// `None` if bytes pass unchanged.
    pub(crate) fn new(charset: Charset) -> Option<Self> {
        match charset {
            Charset::Utf8 => None,
            Charset::Latin1 => Some(Self(None)),
            Charset::Other(encoding) => Some(Self(Some(encoding.new_decoder()))),
        }
    }

    pub(crate) fn decode(&mut self, input: &[u8]) -> String {
        let Some(decoder) = &mut self.0 else { return encoding_rs::mem::decode_latin1(input).into_owned() };
        let room =
            decoder.max_utf8_buffer_length(input.len()).expect("a read is far from the address space's end");
        let mut text = String::with_capacity(room);
        let _all_was_read = decoder.decode_to_string(input, &mut text, false);
        text
    }
}
