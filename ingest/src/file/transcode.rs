//! Files whose charset is stated. Positions stay those of the file's own bytes.

use std::borrow::Cow;
use std::io;

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16LE};
use flumen_component::choice;
use flumen_host::disk::Followed;

use crate::charset::Charset;

choice! {
    pub(crate) enum OnError { Keep = "fail", Replace = "replace", Ignore = "ignore" }
}

/// From a file's charset to that of its events.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Transcoding {
    pub from: Charset,
    pub to: Charset,
    pub on_error: OnError,
}

impl Transcoding {
    /// `None` if bytes pass unchanged.
    pub(crate) fn unless_idle(self) -> Option<Self> {
        Some(self).filter(|_| self.from != self.to || self.on_error != OnError::Keep)
    }

    /// A file's byte order mark wins over the charset that was stated, if any was.
    pub(super) fn of_file(stated: Option<Self>, file: &dyn Followed) -> io::Result<Option<Self>> {
        let mut first = [0; 3];
        file.read_at(&mut first, 0)?;
        let Some((encoding, _)) = Encoding::for_bom(&first) else { return Ok(stated) };
        let from = if encoding == UTF_8 { Charset::Utf8 } else { Charset::Other(encoding) };
        let (to, on_error) =
            stated.map_or((Charset::Utf8, OnError::Keep), |stated| (stated.to, stated.on_error));
        Ok(Self { from, to, on_error }.unless_idle())
    }

    /// Makes the first `len` bytes of an outline show where characters begin, which in GBK and its like
    /// only decoding can tell.
    pub(super) fn mark_characters(self, outline: &mut [u8], len: usize) {
        let mut decoder = match self.from {
            Charset::Other(encoding) if !self.from.is_wide() => encoding.new_decoder_without_bom_handling(),
            _ => return,
        };
        let mut is_start = true;
        for byte in outline.iter_mut().take(len) {
            let (_, _, written, _) = decoder.decode_to_utf8(&[*byte], &mut [0; 16], false);
            if !b"\r\n".contains(byte) {
                *byte = if is_start { b'.' } else { 0x80 };
            }
            is_start = written > 0;
        }
    }

    /// For UTF-16: as many bytes as `text`, with a line feed where a line of it ends, and none elsewhere.
    /// A character's second half looks as it does in UTF-8, so that no split falls there.
    pub(super) fn outline<'a>(self, text: &'a [u8], position: u64) -> Cow<'a, [u8]> {
        if !self.from.is_wide() {
            return text.into();
        }
        // The zero that a file begins with is taken for a hole.
        let odd = (position % 2) as usize;
        let mut outline = Vec::with_capacity(text.len() + 1);
        outline.extend(
            text.iter().take(odd).map(|byte| if self.unit([0, *byte]) == 0x0A { b'\n' } else { 0x80 }),
        );
        let (units, rest) = text[odd.min(text.len())..].as_chunks();
        outline.extend(units.iter().flat_map(|unit| match self.unit(*unit) {
            0x0A => [0x80, b'\n'],
            0xDC00..=0xDFFF => [0x80, 0x80],
            _ => [b'.', 0x80],
        }));
        outline.extend(rest.iter().map(|_| b'.'));
        outline.into()
    }

    fn unit(self, bytes: [u8; 2]) -> u16 {
        if self.from == Charset::Other(UTF_16LE) {
            u16::from_le_bytes(bytes)
        } else {
            u16::from_be_bytes(bytes)
        }
    }

    /// Decodes one line into `out`. Returns false if it has bytes that are not of its charset, and is to be kept as it is.
    pub(super) fn decode(self, line: &[u8], position: u64, out: &mut String) -> bool {
        out.clear();
        let encoding = match self.from {
            Charset::Latin1 => {
                out.extend(line.iter().map(|byte| char::from(*byte)));
                return true;
            }
            Charset::Utf8 => UTF_8,
            Charset::Other(encoding) => encoding,
        };
        let mut decoder = match position {
            0 => encoding.new_decoder_with_bom_removal(),
            _ => encoding.new_decoder_without_bom_handling(),
        };
        let mut input = line;
        out.reserve(3 * line.len() + 16);
        if self.from.is_wide() && position % 2 == 1 {
            let _half_a_unit = decoder.decode_to_string_without_replacement(&[0], out, false);
        }
        loop {
            match (decoder.decode_to_string_without_replacement(input, out, true), self.on_error) {
                ((DecoderResult::InputEmpty, _), _) => return true,
                ((DecoderResult::Malformed(..), read), OnError::Replace | OnError::Ignore) => {
                    out.extend((self.on_error == OnError::Replace).then_some(char::REPLACEMENT_CHARACTER));
                    input = &input[read..];
                }
                _ => return false,
            }
        }
    }

    /// `None` if the text has a character that the events' charset lacks.
    pub(super) fn encode(self, text: &str) -> Option<Cow<'_, [u8]>> {
        match self.to {
            Charset::Utf8 => Some(text.as_bytes().into()),
            Charset::Latin1 => text.chars().map(|character| u8::try_from(character).ok()).collect(),
            Charset::Other(encoding) => {
                let (bytes, _, has_lacked) = encoding.encode(text);
                Some(bytes).filter(|_| !has_lacked)
            }
        }
    }
}
