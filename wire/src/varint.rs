//! Numbers in groups of seven bits, the lowest first, as both Avro and compact Thrift have them.

#[inline]
pub(crate) fn put(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Java reads no more than 5 bytes for an `int`, and 10 for a `long`.
#[inline]
pub(crate) fn take(input: &mut &[u8], max_bytes: u32) -> Option<u64> {
    let mut number = 0;
    for shift in (0..max_bytes).map(|index| 7 * index) {
        let byte = *input.split_off_first().filter(|byte| shift < 63 || **byte <= 1)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// The same in zigzag order: 0, -1, 1, -2.
#[inline]
pub(crate) fn take_signed(input: &mut &[u8], max_bytes: u32) -> Option<i64> {
    take(input, max_bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
