//! The content of a JSON string.

/// The text of a string that has passed the scanner. The error is the same with U+FFFD for each half
/// of a surrogate pair that stands alone.
#[inline]
pub fn unescape<'a>(content: &'a [u8], out: &'a mut Vec<u8>) -> Result<&'a [u8], &'a [u8]> {
    if content.contains(&b'\\') { replace_escapes(content, out) } else { Ok(content) }
}

fn replace_escapes<'a>(mut rest: &[u8], out: &'a mut Vec<u8>) -> Result<&'a [u8], &'a [u8]> {
    let mut is_whole = true;
    out.clear();
    while let Some(backslash) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..backslash]);
        rest = &rest[backslash..];
        if rest[1] == b'u' {
            for unit in char::decode_utf16(std::iter::from_fn(|| take_utf16(&mut rest))) {
                is_whole &= unit.is_ok();
                out.extend(unit.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]).bytes());
            }
            continue;
        }
        out.push(match rest[1] {
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            itself => itself,
        });
        rest = &rest[2..];
    }
    out.extend_from_slice(rest);
    if is_whole { Ok(out) } else { Err(out) }
}

fn take_utf16(rest: &mut &[u8]) -> Option<u16> {
    let (hex, after) = rest.strip_prefix(br"\u")?.split_at_checked(4)?;
    *rest = after;
    u16::from_str_radix(str::from_utf8(hex).ok()?, 16).ok()
}
