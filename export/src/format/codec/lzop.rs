//! lzop's file, as hadoop-lzo reads it, and the index by which that splits one.

use std::io::{self, ErrorKind};

use flumen_host::disk::File;
use zlib_rs::adler32::adler32;

use super::{LZO_CHUNK_BYTES, lzo, scratch_for};

/// What the index has after its file's name.
pub(crate) const INDEX_SUFFIX: &str = ".index";

const MAGIC: &[u8] = b"\x89LZO\0\r\n\x1a\n";

/// Each block has an Adler-32 of its raw bytes. Flume writes none, and so hides damage.
const HAS_RAW_ADLER: u32 = 1;

/// A block's raw size, stored size and checksum.
const BLOCK_HEAD_BYTES: usize = 12;

/// A block of no size.
pub(super) const TRAILER: [u8; 4] = [0; 4];

pub(super) fn head() -> Vec<u8> {
    // Of lzop, of the library, and the oldest lzop that can read the file.
    let versions = [0x1010u16, 0x20a0, 0x0940].map(u16::to_be_bytes);
    let (method_and_level, name_length) = ([1, 5], [0]);
    let flags_mode_and_time = [HAS_RAW_ADLER, 0o100644, flumen_host::since_epoch().as_secs() as u32, 0];
    let numbers = flags_mode_and_time.map(u32::to_be_bytes);
    let fields = [versions.as_flattened(), &method_and_level, numbers.as_flattened(), &name_length].concat();
    [MAGIC, &fields, &adler32(1, &fields).to_be_bytes()].concat()
}

pub(super) fn blocks(raw: &[u8]) -> Vec<u8> {
    let (mut blocks, mut scratch) = (Vec::new(), scratch_for(raw.len().min(LZO_CHUNK_BYTES)));
    for chunk in raw.chunks(LZO_CHUNK_BYTES) {
        let size = lzo::compress(chunk, &mut scratch);
        // Readers take a block that is no smaller for a raw one.
        let stored = if size < chunk.len() { &scratch[..size] } else { chunk };
        let head = [chunk.len() as u32, stored.len() as u32, adler32(1, chunk)];
        blocks.extend_from_slice(head.map(u32::to_be_bytes).as_flattened());
        blocks.extend_from_slice(stored);
    }
    blocks
}

fn block_bytes(head: &[u8; BLOCK_HEAD_BYTES]) -> usize {
    BLOCK_HEAD_BYTES + u32::from_be_bytes(head.as_chunks().0[1]) as usize
}

/// Adds the blocks that are written at `position`.
pub(super) fn extend_index(index: &mut Vec<u8>, position: u64, blocks: &[u8]) {
    let mut at = 0;
    while let Some(head) = blocks[at..].first_chunk() {
        index.extend((position + at as u64).to_be_bytes());
        at += block_bytes(head);
    }
}

/// The index of a file of ours whose blocks end at `end`.
pub(crate) fn index_of(file: &mut dyn File, end: u64) -> io::Result<Vec<u8>> {
    let (mut index, mut position) = (Vec::new(), head().len() as u64);
    while position < end {
        let mut head = [0; BLOCK_HEAD_BYTES];
        if file.read_at(&mut head, position)? < head.len() {
            break;
        }
        index.extend(position.to_be_bytes());
        position += block_bytes(&head) as u64;
    }
    if position == end {
        Ok(index)
    } else {
        Err(io::Error::new(ErrorKind::InvalidData, "its blocks are damaged"))
    }
}
