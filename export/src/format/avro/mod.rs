//! Avro's object container files, of Flume's events or of bodies that are Avro already.

mod datum;
mod schema;

use std::io::{self, Write};
use std::sync::Arc;

use flumen_component::{Kind, Section, choice, settings};
use flumen_wal::Event;
use flumen_wire::avro::{put_bytes, put_event, put_map, put_size};
use lzma_rust2::{XzOptions, XzWriter};

use super::Serializer;
use super::codec::{Codec, LAST_DEFLATE_BLOCK, deflate};
use super::container::{Container, draw_marker};
pub(super) use datum::{AvroDatum, DATUM};

const EVENT_SCHEMA: &str = r#"{"type":"record","name":"Event","fields":[{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}"#;

/// The encoder takes eleven times its dictionary, which is 8 MiB at the default level.
const XZ_DICTIONARY_BYTES: u32 = 512 << 10;

choice! {
    enum BlockCodec {
        Null = "null", Deflate = "deflate", Snappy = "snappy", Bzip2 = "bzip2", Xz = "xz", Zstandard = "zstandard",
    }
}

settings! {
    struct Settings {
        /// A block ends at this size before compression, or earlier while many files are open.
        block_bytes: usize = "syncIntervalBytes" or "2048000",
        /// Compresses each block.
        codec: BlockCodec = "compressionCodec" or "null",
    }
}

pub(super) const EVENT: Kind<Box<dyn Serializer>> = Kind {
    names: &["avro_event", "org.apache.flume.serialization.FlumeEventAvroEventSerializer$Builder"],
    about: "An Avro file of records with `headers` and `body`.",
    keys: Settings::KEYS,
    ignored: &[],
    build: |section, _| Some(Box::new(AvroEvent(Settings::checked(section)?))),
};

impl Settings {
    fn checked(section: &mut Section<'_>) -> Option<Self> {
        let settings = Self::read(section)?;
        if settings.block_bytes < 32 {
            return section.refuse("syncIntervalBytes", "must be 32 or more");
        }
        Some(settings)
    }

    fn container(&self, schema: Arc<str>) -> Arc<dyn Container> {
        Arc::new(Framing { schema, block_bytes: self.block_bytes, codec: self.codec, marker: draw_marker() })
    }
}

pub(super) struct AvroEvent(Settings);

impl AvroEvent {
    pub(super) fn container(&self) -> Arc<dyn Container> {
        self.0.container(EVENT_SCHEMA.into())
    }
}

impl Serializer for AvroEvent {
    fn write(&self, event: Event<'_>, out: &mut Vec<u8>) {
        put_event(event.headers().count(), event.headers(), event.body(), out);
    }
}

struct Framing {
    schema: Arc<str>,
    block_bytes: usize,
    codec: BlockCodec,
    marker: [u8; 16],
}

impl Container for Framing {
    fn head(&self) -> Vec<u8> {
        let (mut head, codec) = (b"Obj\x01".to_vec(), format!("{:?}", self.codec).to_lowercase());
        put_map(2, [("avro.schema", &*self.schema), ("avro.codec", &codec)], &mut head);
        head.extend(self.marker);
        head
    }

    fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    fn is_compressed(&self) -> bool {
        self.codec != BlockCodec::Null
    }

    fn pack(&self, count: usize, records: &[u8]) -> io::Result<Vec<u8>> {
        let stored: &[u8] = match self.codec {
            BlockCodec::Null => records,
            BlockCodec::Deflate => &[&deflate(records)?[..], &LAST_DEFLATE_BLOCK].concat(),
            BlockCodec::Snappy => {
                let compressed = snap::raw::Encoder::new().compress_vec(records)?;
                &[&compressed[..], &crc32fast::hash(records).to_be_bytes()].concat()
            }
            BlockCodec::Bzip2 => &Codec::Bzip2.compress(records)?,
            BlockCodec::Xz => &xz(records)?,
            BlockCodec::Zstandard => &zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL)?,
        };
        let mut block = Vec::with_capacity(stored.len() + 36);
        put_size(count, &mut block);
        put_bytes(stored, &mut block);
        block.extend(self.marker);
        Ok(block)
    }
}

fn xz(raw: &[u8]) -> io::Result<Vec<u8>> {
    let mut options = XzOptions::with_preset(6);
    options.lzma_options.dict_size = (raw.len() as u32).clamp(4096, XZ_DICTIONARY_BYTES);
    let mut writer = XzWriter::new(Vec::new(), options)?;
    writer.write_all(raw)?;
    writer.finish()
}
