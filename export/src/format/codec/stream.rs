//! Joins compressed pieces into a stream that can be completed after any of them.

use std::io::{self, Write};

use zlib_rs::adler32::adler32_combine;
use zlib_rs::crc32::crc32_combine;

use super::{Codec, LAST_DEFLATE_BLOCK, Piece, bzip, lzop};

/// Deflate, with no name and no time, from an unknown system.
const GZIP_HEAD: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

/// Deflate, with a window of 32 KiB, at the default level.
const ZLIB_HEAD: [u8; 2] = [0x78, 0x9c];

pub(in crate::format) struct Stream {
    pub codec: Codec,
    /// Where each of lzop's blocks begins, if that is asked for.
    pub index: Option<Vec<u8>>,
    written_bytes: u64,
    raw_bytes: u64,
    checksum: u32,
    bits: bzip::Bits,
}

impl Stream {
    pub(in crate::format) fn begin(codec: Codec, has_index: bool, out: &mut impl Write) -> io::Result<Self> {
        let head = match codec {
            Codec::Gzip => &GZIP_HEAD[..],
            Codec::Deflate => &ZLIB_HEAD,
            Codec::Bzip2 => bzip::HEAD,
            Codec::Lzop => &lzop::head(),
            Codec::Snappy | Codec::Lz4 | Codec::Zstd | Codec::Lzo => &[],
        };
        out.write_all(head)?;
        Ok(Self {
            codec,
            index: has_index.then(Vec::new),
            written_bytes: head.len() as u64,
            raw_bytes: 0,
            checksum: u32::from(codec == Codec::Deflate),
            bits: bzip::Bits::default(),
        })
    }

    pub(in crate::format) fn append(&mut self, piece: Piece, out: &mut impl Write) -> io::Result<()> {
        let Piece { mut bytes, unused_bits, raw_bytes, checksum } = piece;
        match self.codec {
            Codec::Gzip => self.checksum = crc32_combine(self.checksum, checksum, raw_bytes),
            Codec::Deflate => self.checksum = adler32_combine(self.checksum, checksum, raw_bytes),
            Codec::Bzip2 => {
                self.checksum = self.checksum.rotate_left(1) ^ checksum;
                self.bits.splice(&mut bytes, unused_bits);
            }
            Codec::Snappy | Codec::Lz4 | Codec::Zstd | Codec::Lzo | Codec::Lzop => {}
        }
        if let Some(index) = &mut self.index {
            lzop::extend_index(index, self.written_bytes, &bytes);
        }
        self.raw_bytes += raw_bytes;
        self.written_bytes += bytes.len() as u64;
        out.write_all(&bytes)
    }

    /// What completes the stream after the pieces so far.
    pub(in crate::format) fn trailer(&self) -> Vec<u8> {
        match self.codec {
            Codec::Gzip => {
                let size = self.raw_bytes as u32;
                [&LAST_DEFLATE_BLOCK[..], &self.checksum.to_le_bytes(), &size.to_le_bytes()].concat()
            }
            Codec::Deflate => [&LAST_DEFLATE_BLOCK[..], &self.checksum.to_be_bytes()].concat(),
            Codec::Bzip2 => self.bits.trailer(self.checksum),
            Codec::Lzop => lzop::TRAILER.to_vec(),
            Codec::Snappy | Codec::Lz4 | Codec::Zstd | Codec::Lzo => Vec::new(),
        }
    }
}
