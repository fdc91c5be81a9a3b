//! Hadoop's SequenceFile, version 6. The key is the event's time, and the value its body.

use std::io;
use std::sync::Arc;

use flumen_component::choice;
use flumen_wal::Event;

use super::container::{Container, draw_marker};
use super::{Codec, Serializer};
use crate::stated_time_ms;

/// Hadoop's `SYNC_INTERVAL`, and the default of its `io.seqfile.compress.blocksize`.
const PLAIN_BLOCK_BYTES: usize = 100 << 10;
const COMPRESSED_BLOCK_BYTES: usize = 1_000_000;

/// In place of a record's length, it says that a marker follows.
const ESCAPE: [u8; 4] = [0xff; 4];

const KEY_BYTES: usize = 8;

choice! {
    pub(super) enum WriteFormat { Writable = "Writable", Text = "Text" }
}

#[derive(Clone, Copy)]
pub(super) struct SequenceFile {
    pub values: WriteFormat,
    pub codec: Option<Codec>,
}

impl SequenceFile {
    pub(super) fn container(&self) -> Arc<dyn Container> {
        Arc::new(Framing { file: *self, marker: draw_marker() })
    }
}

/// A record is its size, its key's size, its key and its value.
impl Serializer for SequenceFile {
    fn write(&self, event: Event<'_>, out: &mut Vec<u8>) {
        let (start, body) = (out.len(), event.body());
        out.extend_from_slice(&(KEY_BYTES as u64).to_be_bytes());
        out.extend_from_slice(&stated_time_ms(event).to_be_bytes());
        match self.values {
            WriteFormat::Writable => out.extend_from_slice(&(body.len() as u32).to_be_bytes()),
            WriteFormat::Text => put_vint(body.len(), out),
        }
        out.extend_from_slice(body);
        let size = (out.len() - start - 8) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }
}

struct Framing {
    file: SequenceFile,
    marker: [u8; 16],
}

impl Container for Framing {
    fn head(&self) -> Vec<u8> {
        let SequenceFile { values, codec } = self.file;
        let mut head = b"SEQ\x06".to_vec();
        put_sized(b"org.apache.hadoop.io.LongWritable", &mut head);
        match values {
            WriteFormat::Writable => put_sized(b"org.apache.hadoop.io.BytesWritable", &mut head),
            WriteFormat::Text => put_sized(b"org.apache.hadoop.io.Text", &mut head),
        }
        // Whether it is compressed, and whether in blocks.
        head.extend([u8::from(codec.is_some()); 2]);
        codec.into_iter().for_each(|codec| put_sized(codec.class().as_bytes(), &mut head));
        // No metadata.
        head.extend([0; 4]);
        head.extend(self.marker);
        head
    }

    fn block_bytes(&self) -> usize {
        if self.is_compressed() { COMPRESSED_BLOCK_BYTES } else { PLAIN_BLOCK_BYTES }
    }

    fn is_compressed(&self) -> bool {
        self.file.codec.is_some()
    }

    fn pack(&self, count: usize, records: &[u8]) -> io::Result<Vec<u8>> {
        let Some(codec) = self.file.codec else { return Ok([&ESCAPE, &self.marker[..], records].concat()) };
        let mut block = [&ESCAPE, &self.marker[..]].concat();
        put_vint(count, &mut block);
        for column in columns(count, records) {
            put_sized(&codec.compress(&column)?, &mut block);
        }
        Ok(block)
    }
}

/// The four parts of a compressed block: the keys' sizes, the keys, the values' sizes, and the values.
fn columns(count: usize, mut records: &[u8]) -> [Vec<u8>; 4] {
    let [mut keys, mut value_sizes, mut values] =
        [count * KEY_BYTES, 2 * count, records.len()].map(Vec::with_capacity);
    while let Some((size, rest)) = records.split_first_chunk() {
        let record;
        (record, records) = rest[4..].split_at(u32::from_be_bytes(*size) as usize);
        let (key, value) = record.split_at(KEY_BYTES);
        keys.extend_from_slice(key);
        put_vint(value.len(), &mut value_sizes);
        values.extend_from_slice(value);
    }
    [vec![KEY_BYTES as u8; count], keys, value_sizes, values]
}

/// Hadoop's variable-length integer: one byte up to 127, or else a byte that counts those to follow.
fn put_vint(value: usize, out: &mut Vec<u8>) {
    if value < 0x80 {
        return out.push(value as u8);
    }
    let significant = &value.to_be_bytes()[value.leading_zeros() as usize / 8..];
    out.push(0x90 - significant.len() as u8);
    out.extend_from_slice(significant);
}

fn put_sized(bytes: &[u8], out: &mut Vec<u8>) {
    put_vint(bytes.len(), out);
    out.extend_from_slice(bytes);
}
