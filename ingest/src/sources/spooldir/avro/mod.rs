//! Avro container files, as the bytes of each record.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};

use apache_avro::Codec;
use flumen_component::choice;
use flumen_host::disk::{Followed, Stream};
use flumen_wal::Batch;
pub(super) use flumen_wire::avro::take_long;
use flumen_wire::avro::{Schema, take_blocks, take_bytes};

use crate::lines::CHUNK_BYTES;

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;
const MAX_HEADER_BYTES: u64 = 4 << 20;

/// Packed or not. Writers make blocks of 64 KB, unless one record is larger.
const MAX_BLOCK_BYTES: u64 = 100 << 20;

choice! {
    pub(super) enum SchemaHeader { Hash = "hash", Literal = "literal" }
}

fn malformed(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is not a whole Avro container: {why}"))
}

fn read(file: &dyn Followed, position: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Stream(file, position).take(len).read_to_end(&mut bytes).map(|_| bytes)
}

/// A file's header, and its next block.
pub(super) struct Container {
    pub metadata: HashMap<String, String>,
    sync: Vec<u8>,
    position: u64,
}

/// Where the data of a block is.
pub(super) struct Block {
    pub records: u64,
    start: u64,
    len: u64,
}

impl Container {
    pub(super) fn open(file: &dyn Followed) -> io::Result<Self> {
        let parse = |bytes: Vec<u8>| {
            let (mut rest, mut metadata) = (bytes.strip_prefix(MAGIC)?, HashMap::new());
            let text = |input: &mut &[u8]| Some(String::from_utf8_lossy(take_bytes(input)?).into_owned());
            take_blocks(&mut rest, |count, input| {
                (0..count)
                    .try_for_each(|_| text(input).zip(text(input)).map(|entry| metadata.extend([entry])))
            })?;
            let sync = rest.split_off(..SYNC_BYTES)?.to_vec();
            Some(Self { metadata, sync, position: (bytes.len() - rest.len()) as u64 })
        };
        match parse(read(file, 0, 8 << 10)?) {
            Some(container) => Ok(container),
            None => parse(read(file, 0, MAX_HEADER_BYTES)?).ok_or_else(|| malformed("it has no header")),
        }
    }

    pub(super) fn next_block(&mut self, file: &dyn Followed) -> io::Result<Option<Block>> {
        let (head, at) = (read(file, self.position, 20)?, self.position);
        let mut rest = &head[..];
        if rest.is_empty() {
            return Ok(None);
        }
        let mut number =
            || u64::try_from(take_long(&mut rest)?).ok().filter(|number| *number <= MAX_BLOCK_BYTES);
        let cut = || malformed(format_args!("the block at byte {at} is cut, damaged or over 100 MiB"));
        let (records, len) = number().zip(number()).ok_or_else(cut)?;
        let start = at + (head.len() - rest.len()) as u64;
        if read(file, start + len, SYNC_BYTES as u64)? != self.sync {
            return Err(cut());
        }
        self.position = start + len + SYNC_BYTES as u64;
        Ok(Some(Block { records, start, len }))
    }

    pub(super) fn data(&self, file: &dyn Followed, block: &Block) -> io::Result<Vec<u8>> {
        let name = self.metadata.get("avro.codec").map_or("null", String::as_str);
        let unknown =
            |_| io::Error::new(ErrorKind::InvalidData, format!("its codec {name:.40} is not available"));
        let mut data = vec![0; block.len as usize];
        file.read_at(&mut data, block.start)?;
        apache_avro::util::max_allocation_bytes(MAX_BLOCK_BYTES as usize);
        name.parse::<Codec>().map_err(unknown)?.decompress(&mut data).map_err(malformed)?;
        Ok(data)
    }
}

/// The number of records in the blocks that end by `byte`.
pub(super) fn records_before(file: &dyn Followed, byte: u64) -> io::Result<u64> {
    let (mut container, mut records) = (Container::open(file)?, 0);
    while let Some(block) = container.next_block(file)?.filter(|_| container.position <= byte) {
        records += block.records;
    }
    Ok(records)
}

pub(super) struct Records {
    container: Container,
    schema: Schema,
    header: (&'static str, String),
    /// How many are still to be passed over.
    unwanted: u64,
    /// The present block, how much of it has been taken, and how many records it has left.
    data: Vec<u8>,
    taken: usize,
    left: u64,
}

impl Records {
    /// Goes on after so many.
    pub(super) fn open(file: &dyn Followed, unwanted: u64, header: SchemaHeader) -> io::Result<Self> {
        let container = Container::open(file)?;
        let text = container.metadata.get("avro.schema").ok_or_else(|| malformed("it has no schema"))?;
        let schema = Schema::parse(text)
            .map_err(|cause| malformed(format_args!("its schema is not valid: {cause:.200}")))?;
        let header = match header {
            SchemaHeader::Hash => ("flume.avro.schema.hash", schema.hash()),
            SchemaHeader::Literal => ("flume.avro.schema.literal", text.clone()),
        };
        Ok(Self { container, schema, header, unwanted, data: Vec::new(), taken: 0, left: 0 })
    }

    /// Up to `most` records, and the end of the block that the last is in.
    pub(super) fn next(
        &mut self,
        file: &dyn Followed,
        most: u64,
    ) -> io::Result<Option<(Batch<'static>, u64)>> {
        let mut batch = Batch::new();
        while batch.bytes() < CHUNK_BYTES && (batch.len() as u64) < most {
            if self.left == 0 {
                // Those before a damaged block come before its error.
                let position = self.container.position;
                match self.load(file) {
                    Ok(true) => continue,
                    Err(error) if batch.is_empty() => return Err(error),
                    Ok(false) => break,
                    Err(_) => {
                        self.container.position = position;
                        break;
                    }
                }
            }
            let datum = self.schema.take(&mut &self.data[self.taken..]).expect("the block was checked");
            (self.taken, self.left) = (self.taken + datum.len(), self.left - 1);
            match self.unwanted {
                0 => batch.push(datum),
                _ => self.unwanted -= 1,
            }
        }
        batch.share_header(self.header.0, &self.header.1);
        Ok((!batch.is_empty()).then_some((batch, self.container.position)))
    }

    pub(super) fn is_at_end(&self, file_len: u64) -> bool {
        self.left == 0 && self.container.position == file_len
    }

    /// Returns whether there was another block.
    fn load(&mut self, file: &dyn Followed) -> io::Result<bool> {
        let Some(block) = self.container.next_block(file)? else { return Ok(false) };
        if let Some(unwanted) = self.unwanted.checked_sub(block.records) {
            self.unwanted = unwanted;
            return Ok(true);
        }
        let data = self.container.data(file, &block)?;
        let mut rest = &data[..];
        if !((0..block.records).all(|_| self.schema.take(&mut rest).is_some()) && rest.is_empty()) {
            return Err(malformed(format_args!("the records at byte {} do not fit its schema", block.start)));
        }
        (self.data, self.taken, self.left) = (data, 0, block.records);
        Ok(true)
    }
}
