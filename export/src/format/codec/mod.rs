//! Hadoop's codecs.
//!
//! Input is compressed in pieces that know nothing of each other, and a [`Stream`] joins those. For
//! gzip, deflate and bzip2 the result is one stream, not a chain of them: some readers stop after the first.

mod bzip;
mod lzo;
pub(super) mod lzop;
mod stream;

use std::cell::Cell;
use std::io;

use flate2::{Compress, Compression, FlushCompress};
use flumen_component::{Value, nearest};
use zlib_rs::adler32::adler32;

pub(super) use stream::Stream;

/// Hadoop's readers have fixed buffers of 256 KiB, which must hold a chunk that has not shrunk at all.
const BUFFER_BYTES: usize = 256 << 10;
const SNAPPY_CHUNK_BYTES: usize = BUFFER_BYTES - BUFFER_BYTES / 6 - 32;
const LZ4_CHUNK_BYTES: usize = BUFFER_BYTES - BUFFER_BYTES / 255 - 16;

/// hadoop-lzo's own default is 256 KiB too, but Hadoop 3's `core-default.xml` overrides it.
const LZO_BUFFER_BYTES: usize = 64 << 10;
const LZO_CHUNK_BYTES: usize = LZO_BUFFER_BYTES - LZO_BUFFER_BYTES / 16 - 67;

/// An empty block with the flag that ends a raw deflate stream.
pub(super) const LAST_DEFLATE_BLOCK: [u8; 2] = [3, 0];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    Gzip,
    Bzip2,
    Deflate,
    Snappy,
    Lz4,
    Zstd,
    Lzo,
    Lzop,
}

/// Each codec's class, extension and names.
const CODECS: [(Codec, &str, &str, &[&str]); 8] = [
    (Codec::Gzip, "org.apache.hadoop.io.compress.GzipCodec", ".gz", &["gzip", "gz"]),
    (Codec::Bzip2, "org.apache.hadoop.io.compress.BZip2Codec", ".bz2", &["bzip2", "bz2"]),
    (
        Codec::Deflate,
        "org.apache.hadoop.io.compress.DefaultCodec",
        ".deflate",
        &["deflate", "default", "zlib"],
    ),
    (Codec::Snappy, "org.apache.hadoop.io.compress.SnappyCodec", ".snappy", &["snappy"]),
    (Codec::Lz4, "org.apache.hadoop.io.compress.Lz4Codec", ".lz4", &["lz4"]),
    (Codec::Zstd, "org.apache.hadoop.io.compress.ZStandardCodec", ".zst", &["zstd", "zstandard", "zst"]),
    (Codec::Lzo, "com.hadoop.compression.lzo.LzoCodec", ".lzo_deflate", &["lzo"]),
    (Codec::Lzop, "com.hadoop.compression.lzo.LzopCodec", ".lzo", &["lzop"]),
];

/// The value of `codeC`.
pub(super) struct CodecName(pub Option<Codec>);

impl Value for CodecName {
    const TYPE: &'static str = "gzip, bzip2, deflate, snappy, lz4, zstd, lzo, lzop, none";

    fn parse(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let packages = ["org.apache.hadoop.io.compress.", "com.hadoop.compression.lzo."];
        let name = packages.iter().find_map(|package| lower.strip_prefix(package)).unwrap_or(&lower);
        let name = name.strip_suffix("codec").unwrap_or(name);
        match CODECS.iter().find(|(.., names)| names.contains(&name)) {
            None if name != "none" => {
                Err(format!("{text:?} is not one of {}{}", Self::TYPE, nearest(name, Self::TYPE.split(", "))))
            }
            found => Ok(Self(found.map(|(codec, ..)| *codec))),
        }
    }
}

/// A compressed part of a stream.
#[derive(Default)]
pub(super) struct Piece {
    bytes: Vec<u8>,
    /// Those at the end of the last byte, which bzip2 does not fill.
    unused_bits: u32,
    raw_bytes: u64,
    /// Of the input, as the stream's trailer needs it.
    checksum: u32,
}

impl Codec {
    pub(super) fn class(self) -> &'static str {
        CODECS[self as usize].1
    }

    pub(super) fn extension(self) -> &'static str {
        CODECS[self as usize].2
    }

    /// The most input for one piece.
    pub(super) fn piece_bytes(self) -> usize {
        match self {
            Self::Gzip | Self::Deflate | Self::Zstd => 1 << 20,
            Self::Bzip2 => bzip::BLOCK_BYTES,
            Self::Snappy => 4 * SNAPPY_CHUNK_BYTES,
            Self::Lz4 => 4 * LZ4_CHUNK_BYTES,
            Self::Lzo | Self::Lzop => 16 * LZO_CHUNK_BYTES,
        }
    }

    /// Compresses input that is not empty.
    pub(super) fn piece(self, raw: &[u8]) -> io::Result<Piece> {
        let (bytes, checksum) = match self {
            Self::Gzip => (deflate(raw)?, crc32fast::hash(raw)),
            Self::Deflate => (deflate(raw)?, adler32(1, raw)),
            Self::Bzip2 => return bzip::block(raw),
            Self::Zstd => (zstd_frame(raw)?, 0),
            Self::Snappy => {
                let mut encoder = snap::raw::Encoder::new();
                (hadoop_blocks(raw, SNAPPY_CHUNK_BYTES, |raw, out| Ok(encoder.compress(raw, out)?))?, 0)
            }
            Self::Lz4 => {
                let compress =
                    |raw: &_, out: &mut _| lz4_flex::block::compress_into(raw, out).map_err(io::Error::other);
                (hadoop_blocks(raw, LZ4_CHUNK_BYTES, compress)?, 0)
            }
            Self::Lzo => (hadoop_blocks(raw, LZO_CHUNK_BYTES, |raw, out| Ok(lzo::compress(raw, out)))?, 0),
            Self::Lzop => (lzop::blocks(raw), 0),
        };
        Ok(Piece { bytes, unused_bits: 0, raw_bytes: raw.len() as u64, checksum })
    }

    /// A complete stream.
    pub(super) fn compress(self, raw: &[u8]) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        let mut stream = Stream::begin(self, false, &mut out)?;
        raw.chunks(self.piece_bytes()).try_for_each(|part| stream.append(self.piece(part)?, &mut out))?;
        out.extend(stream.trailer());
        Ok(out)
    }
}

/// Raw deflate blocks that end at a byte's end, and leave the stream open.
pub(super) fn deflate(raw: &[u8]) -> io::Result<Vec<u8>> {
    let (mut compressor, mut out) = (Compress::new(Compression::default(), false), Vec::new());
    // The flush is complete once it leaves room.
    while out.len() == out.capacity() {
        out.reserve(raw.len() / 4 + 64);
        compressor.compress_vec(&raw[compressor.total_in() as usize..], &mut out, FlushCompress::Sync)?;
    }
    Ok(out)
}

pub(super) fn zstd_frame(raw: &[u8]) -> io::Result<Vec<u8>> {
    thread_local! {
        /// Its tables are over a MiB of memory, which is slow to touch when it is fresh.
        static COMPRESSOR: Cell<Option<zstd::bulk::Compressor<'static>>> = const { Cell::new(None) };
    }
    let new = || zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL);
    let mut compressor = COMPRESSOR.take().map_or_else(new, Ok)?;
    compressor.include_checksum(true)?;
    let frame = compressor.compress(raw)?;
    COMPRESSOR.set(Some(compressor));
    Ok(frame)
}

/// Hadoop's framing for codecs that have none: the raw size, the compressed size and the bytes of each chunk.
fn hadoop_blocks(
    raw: &[u8],
    chunk_bytes: usize,
    mut compress: impl FnMut(&[u8], &mut [u8]) -> io::Result<usize>,
) -> io::Result<Vec<u8>> {
    let (mut blocks, mut scratch) = (Vec::new(), scratch_for(raw.len().min(chunk_bytes)));
    for chunk in raw.chunks(chunk_bytes) {
        let size = compress(chunk, &mut scratch)?;
        blocks.extend([chunk.len(), size].iter().flat_map(|size| (*size as u32).to_be_bytes()));
        blocks.extend_from_slice(&scratch[..size]);
    }
    Ok(blocks)
}

/// Room for a chunk at its worst, which is Snappy's.
fn scratch_for(chunk_bytes: usize) -> Vec<u8> {
    vec![0; chunk_bytes + chunk_bytes / 6 + 128]
}
