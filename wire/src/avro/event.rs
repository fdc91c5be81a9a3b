//! Flume's event as an Avro datum: a map of headers, and then the body.

use super::{put_bytes, put_map, take_blocks, take_bytes};
use crate::Headers;

/// Appends an event that has `count` headers.
pub fn put_event<'a>(
    count: usize,
    headers: impl IntoIterator<Item = (&'a str, &'a str)>,
    body: &[u8],
    out: &mut Vec<u8>,
) {
    put_map(count, headers, out);
    put_bytes(body, out);
}

/// Takes an event from the front of `input`, and returns its body. `None` if the bytes are no event, or
/// it has over [`MAX_HEADERS`](crate::MAX_HEADERS).
#[inline]
pub fn take_event<'a>(input: &mut &'a [u8], headers: &mut Headers<'a>) -> Option<&'a [u8]> {
    headers.take(input, |headers, input| {
        take_blocks(input, |count, input| {
            (0..count).try_for_each(|_| headers.add(take_bytes(input)?, take_bytes(input)?))
        })
    })?;
    take_bytes(input)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_come_back_with_each_name_once() {
        let many: Vec<_> = (0..100).map(|number| (number % 50).to_string()).collect();
        let many: Vec<_> = many.iter().map(|name| (&**name, "v")).collect();
        let (one, twice) = ([("k", "v")], [("a", "1"), ("b", "2"), ("a", "3")]);
        let cases: [(&[_], &[_]); 6] =
            [(&one, &one), (&one, &one), (&[], &[]), (&twice, &twice[1..]), (&many, &many[50..]), (&[], &[])];
        let mut encoded = Vec::new();
        cases
            .iter()
            .for_each(|(given, _)| put_event(given.len(), given.iter().copied(), b"hi", &mut encoded));
        assert!(encoded.starts_with(b"\x02\x02k\x02v\0\x04hi"));

        let (mut input, mut headers) = (&encoded[..], Headers::default());
        for (_, wanted) in cases {
            assert_eq!(take_event(&mut input, &mut headers), Some(&b"hi"[..]));
            assert_eq!(Vec::from_iter(headers.iter()), wanted);
        }
        assert_eq!(take_event(&mut input, &mut headers), None);
    }
}
