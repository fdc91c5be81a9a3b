//! bzip2's blocks, which are independent but do not end at a byte's end.
//!
//! Each is cut out of a stream of its own, and spliced onto the last bit of the one before.

use std::io::{self, Write};

use bzip2::Compression;
use bzip2::write::BzEncoder;

use super::Piece;

pub(super) const HEAD: &[u8] = b"BZh9";

/// The format's first step can turn four bytes into five, and then 899,981 fit in a block.
pub(super) const BLOCK_BYTES: usize = 719_000;

/// The 48 bits before the checksum that ends a stream.
const END_MAGIC: u128 = 0x1772_4538_5090;
const TRAILER_BITS: u32 = 80;

/// Compresses up to [`BLOCK_BYTES`].
pub(super) fn block(raw: &[u8]) -> io::Result<Piece> {
    // The level only says how much memory to take, in blocks of 100,000.
    let level = (raw.len() * 5 / 4 + 1000).div_ceil(100_000);
    let mut encoder = BzEncoder::new(Vec::new(), Compression::new(level as u32));
    encoder.write_all(raw)?;
    let mut bytes = encoder.finish()?.split_off(HEAD.len());

    // After the block's own 48 bits of magic. With one block, the stream's checksum is the same.
    let checksum = u32::from_be_bytes(*bytes[6..].first_chunk().expect("a block has a header"));
    let end = u128::from_be_bytes(*bytes.last_chunk().expect("a stream has a block and a trailer"));
    let is_padding =
        |bits: &u32| (end >> bits) % (1 << TRAILER_BITS) == END_MAGIC << 32 | u128::from(checksum);
    let unused_bits = (0..8).find(is_padding).ok_or_else(|| io::Error::other("bzip2 made several blocks"))?;
    bytes.truncate(bytes.len() - TRAILER_BITS as usize / 8);
    Ok(Piece { bytes, unused_bits, raw_bytes: raw.len() as u64, checksum })
}

/// The last bits of a stream, which fill no byte yet.
#[derive(Default, Clone, Copy)]
pub(super) struct Bits {
    /// They are its highest, and the others are 0.
    byte: u8,
    count: u32,
}

impl Bits {
    /// Puts these bits before `bytes`, and keeps those that then fill no byte.
    pub(super) fn splice(&mut self, bytes: &mut Vec<u8>, unused_bits: u32) {
        let total = self.count as usize + 8 * bytes.len() - unused_bits as usize;
        bytes.push(0);
        for byte in bytes.iter_mut() {
            let [front, back] = (u16::from(*byte) << 8 >> self.count).to_be_bytes();
            (*byte, self.byte) = (self.byte | front, back);
        }
        self.count = (total % 8) as u32;
        self.byte = bytes[total / 8] & !(0xff >> self.count);
        bytes.truncate(total / 8);
    }

    pub(super) fn trailer(mut self, checksum: u32) -> Vec<u8> {
        let mut bytes = (END_MAGIC << 32 | u128::from(checksum)).to_be_bytes()[6..].to_vec();
        self.splice(&mut bytes, 0);
        bytes.extend((self.count > 0).then_some(self.byte));
        bytes
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::super::{Codec, Stream};

    #[test]
    fn the_stream_can_end_after_any_block_at_whatever_bit() {
        let (mut raw, mut out, mut rng) = (Vec::new(), Vec::new(), fastrand::Rng::with_seed(1));
        let mut stream = Stream::begin(Codec::Bzip2, false, &mut out).unwrap();
        for size in 1..100 {
            let part: Vec<_> = (0..size).map(|_| rng.u8(..)).collect();
            stream.append(Codec::Bzip2.piece(&part).unwrap(), &mut out).unwrap();
            raw.extend(part);
            // This decoder stops after one stream.
            let (file, mut back) = ([&out[..], &stream.trailer()].concat(), Vec::new());
            bzip2::read::BzDecoder::new(&file[..]).read_to_end(&mut back).unwrap();
            assert_eq!(back, raw);
        }
    }

    #[test]
    fn the_input_that_grows_most_is_still_one_block() {
        for size in [79_200, 80_000, super::BLOCK_BYTES] {
            let fours: Vec<_> = (0..size).map(|at| (at / 4 % 251) as u8).collect();
            assert!(super::block(&fours).is_ok(), "{size}");
        }
    }
}
