//! A greedy compressor for LZO1X. The reference one is under the GPL, and the free ones search far longer.
//!
//! The stream is literals and copies in turn. Linux's `Documentation/staging/lzo.rst` describes it.

const HASH_BITS: u32 = 13;
const MIN_COPY: usize = 4;

/// How far back each of the three kinds of copy reaches.
const NEAR: usize = 2 << 10;
const MIDDLE: usize = 16 << 10;
const FAR: usize = (48 << 10) - 1;

/// A far copy from no distance.
const END: [u8; 3] = [0x11, 0, 0];

/// Short literals are copied in one move of this size.
const STRIDE: usize = 16;

/// Returns the compressed size. `out` must have room for a sixteenth more than `raw`, and 67 bytes.
pub(super) fn compress(raw: &[u8], out: &mut [u8]) -> usize {
    // Positions modulo 2^16. A stale one does no harm, since the bytes there are compared.
    let mut seen = [0u16; 1 << HASH_BITS];
    let mut out = Writer { bytes: out, len: 0 };
    let (mut literal_start, mut at) = (0, 1);
    while let Some(word) = raw.get(at..).and_then(<[u8]>::first_chunk) {
        // Of five bytes: on logs, fewer and longer copies are faster and take hardly more room.
        let hash = (u64::from_le_bytes(*word) << 24).wrapping_mul(0x9e37_79b1_85eb_ca87) >> (64 - HASH_BITS);
        let distance = usize::from((at as u16).wrapping_sub(seen[hash as usize]));
        seen[hash as usize] = at as u16;
        if !(1..=FAR).contains(&distance) || raw[at - distance..][..MIN_COPY] != word[..MIN_COPY] {
            // The longer nothing matches, the faster it is passed over.
            at += 1 + (at - literal_start) / 32;
            continue;
        }
        let length = MIN_COPY + common_prefix(&raw[at - distance + MIN_COPY..], &raw[at + MIN_COPY..]);
        out.literals(&raw[literal_start..], at - literal_start);
        out.copy(distance, length);
        at += length;
        literal_start = at;
    }
    out.literals(&raw[literal_start..], raw.len() - literal_start);
    out.put(END);
    out.len
}

#[inline(always)]
fn common_prefix(earlier: &[u8], later: &[u8]) -> usize {
    let mut length = 0;
    for (a, b) in earlier.as_chunks().0.iter().zip(later.as_chunks().0) {
        match u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b) {
            0 => length += 8,
            difference => return length + difference.trailing_zeros() as usize / 8,
        }
    }
    length + earlier[length..].iter().zip(&later[length..]).take_while(|(a, b)| a == b).count()
}

struct Writer<'a> {
    bytes: &'a mut [u8],
    len: usize,
}

impl Writer<'_> {
    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        self.bytes[self.len..][..N].copy_from_slice(&bytes);
        self.len += N;
    }

    /// The first `count` bytes of `from`.
    #[inline(always)]
    fn literals(&mut self, from: &[u8], count: usize) {
        match count {
            0 => return,
            1..=238 if self.len == 0 => self.put([17 + count as u8]),
            // Every copy has two bits for this, in its last byte but one.
            1..=3 => self.bytes[self.len - 2] |= count as u8,
            _ => self.instruction(0, 15, count - 3),
        }
        match from.first_chunk::<STRIDE>() {
            Some(stride) if count <= STRIDE => self.bytes[self.len..][..STRIDE].copy_from_slice(stride),
            _ => self.bytes[self.len..][..count].copy_from_slice(&from[..count]),
        }
        self.len += count;
    }

    #[inline(always)]
    fn copy(&mut self, distance: usize, length: usize) {
        if distance <= NEAR && length <= 8 {
            let back = distance - 1;
            return self.put([((length - 1) << 5 | (back & 7) << 2) as u8, (back >> 3) as u8]);
        }
        let (code, most, back) = match distance {
            ..=MIDDLE => (0x20, 31, distance - 1),
            _ => (0x10 | ((distance - MIDDLE) >> 14 << 3) as u8, 7, distance - MIDDLE),
        };
        self.instruction(code, most, length - 2);
        self.put(((back << 2) as u16).to_le_bytes());
    }

    /// `code` has bits for a number up to `most`. A larger one goes on after it, with a zero for each 255.
    #[inline(always)]
    fn instruction(&mut self, code: u8, most: usize, number: usize) {
        if number <= most {
            return self.put([code | number as u8]);
        }
        self.put([code]);
        let mut rest = number - most;
        while rest > 255 {
            self.put([0]);
            rest -= 255;
        }
        self.put([rest as u8]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// The sizes lie around those at which the encoding changes.
        #[test]
        fn another_decoder_gets_it_back_from_within_the_bound(
            seed: u64,
            steps in prop::collection::vec((
                prop_oneof![0..24usize, 235..280usize, 9000..9002usize],
                prop_oneof![1..9usize, NEAR - 1..NEAR + 2, MIDDLE - 1..MIDDLE + 2, 2 * MIDDLE - 1..2 * MIDDLE + 2, FAR - 1..FAR + 2],
                prop_oneof![0..40usize, 260..292usize, 16_000..16_002usize],
            ), 0..30),
        ) {
            let (mut raw, mut rng) = (Vec::new(), fastrand::Rng::with_seed(seed));
            for (literals, distance, length) in steps {
                raw.extend((0..literals).map(|_| rng.u8(..)));
                let from = raw.len().checked_sub(distance);
                from.into_iter().flat_map(|from| from..from + length).for_each(|at| raw.push(raw[at]));
            }
            let (mut out, mut back) = (vec![0; raw.len() + raw.len() / 16 + 67], vec![0; raw.len()]);
            let size = compress(&raw, &mut out);
            prop_assert_eq!(lzokay::decompress::decompress(&out[..size], &mut back), Ok(raw.len()));
            prop_assert!(back == raw);
        }
    }
}
