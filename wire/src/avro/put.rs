//! Writes Avro's binary encoding.

/// Appends a `long` that is not negative.
#[inline]
pub fn put_size(size: usize, out: &mut Vec<u8>) {
    crate::varint::put((size as u64) << 1, out);
}

/// Appends `bytes` or a `string`.
#[inline]
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_size(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// Appends a map of `count` strings.
pub fn put_map<'a>(count: usize, pairs: impl IntoIterator<Item = (&'a str, &'a str)>, out: &mut Vec<u8>) {
    if count > 0 {
        put_size(count, out);
    }
    for (name, value) in pairs {
        put_bytes(name.as_bytes(), out);
        put_bytes(value.as_bytes(), out);
    }
    out.push(0);
}
