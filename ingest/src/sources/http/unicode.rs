//! The three charsets that a JSON request can have.

use std::borrow::Cow;

use encoding_rs::{UTF_8, UTF_16BE};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unicode {
    Utf8,
    Utf16,
    Utf32,
}

impl Unicode {
    pub(super) fn of(content_type: &str) -> Result<Self, String> {
        let mut parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
        let charset = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
        let name = charset.map_or("utf-8", |(_, value)| value.trim().trim_matches('"'));
        match name.to_ascii_lowercase().replace('-', "").as_str() {
            "utf8" => Ok(Self::Utf8),
            "utf16" => Ok(Self::Utf16),
            "utf32" => Ok(Self::Utf32),
            _ => Err(format!("the charset {name:?} is not one of UTF-8, UTF-16 and UTF-32")),
        }
    }

    /// A byte order mark is heeded and dropped.
    pub(super) fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, String> {
        let text = match self {
            Self::Utf8 | Self::Utf16 => {
                let (text, _, has_errors) = if self == Self::Utf8 { UTF_8 } else { UTF_16BE }.decode(bytes);
                Some(text).filter(|_| !has_errors)
            }
            Self::Utf32 => {
                let read =
                    if bytes.starts_with(b"\xFF\xFE\0\0") { u32::from_le_bytes } else { u32::from_be_bytes };
                let units = bytes.chunks(4).map(|unit| char::from_u32(read(unit.try_into().ok()?)));
                units.skip_while(|unit| *unit == Some('\u{feff}')).collect::<Option<String>>().map(Cow::Owned)
            }
        };
        text.ok_or_else(|| {
            "the request is not valid in its charset, which is UTF-8 unless Content-Type names another".into()
        })
    }

    /// As Java does: big-endian, and UTF-16 with a byte order mark.
    pub(super) fn encode(self, text: &str) -> Cow<'_, [u8]> {
        match self {
            Self::Utf16 if !text.is_empty() => {
                [0xFEFF].into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes).collect()
            }
            Self::Utf32 => text.chars().flat_map(|character| u32::from(character).to_be_bytes()).collect(),
            _ => text.as_bytes().into(),
        }
    }
}
