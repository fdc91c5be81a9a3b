//! The content of a JSON string.

/// `rest` has passed the scanner. Half a surrogate pair becomes U+FFFD.
pub(super) fn unescape<'a>(mut rest: &'a [u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    if !rest.contains(&b'\\') {
        return rest;
    }
    out.clear();
    while let Some(backslash) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..backslash]);
        rest = &rest[backslash..];
        if rest[1] == b'u' {
            for unit in char::decode_utf16(std::iter::from_fn(|| take_utf16(&mut rest))) {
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
    out
}

fn take_utf16(rest: &mut &[u8]) -> Option<u16> {
    let (hex, after) = rest.strip_prefix(br"\u")?.split_at_checked(4)?;
    *rest = after;
    u16::from_str_radix(str::from_utf8(hex).ok()?, 16).ok()
}
