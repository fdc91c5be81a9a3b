//! Takes the events of a spooled file: its lines, its Avro records, or all of it as one.

use std::io::{self, ErrorKind, Read};

use flumen_component::{Section, Value, settings};
use flumen_host::disk::{Followed, Stream};
use flumen_wal::Batch;
use serde::{Deserialize, Serialize};

use super::avro::{self, SchemaHeader};
use crate::charset::Charset;
use crate::file::chunk::{Bounds, Chunk, ChunkReader};
use crate::file::gzip::{self, Gzip};
use crate::file::layout::Layout;
use crate::file::mark::Mark;
use crate::file::multiline::Multiline;
use crate::file::transcode::{OnError, Transcoding};
use crate::lines::{MaxBytes, MaxLine, SPLIT_HEADER};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Unit {
    Line,
    Avro,
    Blob,
}

impl Value for Unit {
    const TYPE: &'static str = "line, avro, blob";

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().trim_start_matches("org.apache.flume.").trim_end_matches("$builder") {
            "line" | "serialization.linedeserializer" => Ok(Self::Line),
            "avro" | "serialization.avroeventdeserializer" => Ok(Self::Avro),
            "blob" | "sink.solr.morphline.blobdeserializer" => Ok(Self::Blob),
            _ => Err(format!(
                "{text:?} is not one of {}; in place of a Java class, see multiline.start, or take blob and a lua interceptor",
                Self::TYPE
            )),
        }
    }
}

settings! {
    pub(super) struct DeserializerKeys {
        /// What an event is: a line, a record of an Avro container, or a whole file. Flume's class names work.
        unit: Unit = "deserializer" or "line",
        /// A longer line is split. Each part but the last has the header `flumen.continued`.
        max_line: MaxLine = "deserializer.maxLineLength" or "16777216",
        /// Its old name, which wins.
        old_max_line: Option<MaxLine> = "bufferMaxLineLength",
        /// A larger blob is split in the same way.
        max_blob: MaxBytes = "deserializer.maxBlobLength" or "100000000",
        /// The charset of the lines. If it is that of the events, any bytes pass unchanged.
        from: Charset = "inputCharset" or "utf-8",
        /// The charset of the events.
        to: Charset = "deserializer.outputCharset" or "utf-8",
        /// For bytes that are not of the charset. With `fail` their line stays as it is, and gets the header `flumen.undecoded`.
        on_error: OnError = "decodeErrorPolicy" or "fail",
        /// Whether an Avro record gets the header `flume.avro.schema.hash` or `flume.avro.schema.literal`.
        schema_header: SchemaHeader = "deserializer.schemaType" or "hash",
    }
}

/// How far a file has been read.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Place {
    pub unit: Unit,
    /// Bytes, or Avro records.
    pub taken: u64,
    /// Shows that it is still the same file.
    pub mark: Mark,
    /// Whether the file had no more.
    pub is_end: bool,
}

pub(super) struct Deserializer {
    pub unit: Unit,
    layout: Layout,
    max_blob: MaxBytes,
    schema_header: SchemaHeader,
    chunks: ChunkReader,
}

/// A file that is open for taking events.
pub(super) struct Opened {
    pub content: Box<dyn Followed>,
    /// Whether events can be taken while it is being written.
    pub is_plain: bool,
    container: Option<avro::Records>,
}

impl Deserializer {
    pub(super) fn read(section: &mut Section<'_>) -> Option<Self> {
        let (keys, multiline) = DeserializerKeys::read(section).zip(Multiline::read(section))?;
        let DeserializerKeys { unit, max_line, old_max_line, max_blob, from, to, on_error, schema_header } =
            keys;
        if to.is_wide() {
            return section.refuse(
                "deserializer.outputCharset",
                "UTF-16 would not survive a sink's line feeds; remove this key for UTF-8",
            );
        }
        if unit == Unit::Line && old_max_line.is_none() && !section.is_set("deserializer.maxLineLength") {
            section.note(
                "deserializer.maxLineLength",
                "is not set, which means 16 MiB here and 2,048 characters in Flume",
            );
        }
        let (max_line, transcoding) =
            (old_max_line.unwrap_or(max_line), Transcoding { from, to, on_error }.unless_idle());
        let layout = Layout { max_line, transcoding, multiline, has_byte_offset: false };
        Some(Self { unit, layout, max_blob, schema_header, chunks: ChunkReader::default() })
    }

    pub(super) fn start(&self) -> Place {
        Place { unit: self.unit, taken: 0, mark: Mark::default(), is_end: false }
    }

    pub(super) fn open(&self, file: Box<dyn Followed>) -> io::Result<Opened> {
        let is_packed = self.unit == Unit::Line && gzip::has_magic(&*file)?;
        let is_plain = self.unit == Unit::Line && !is_packed;
        Ok(Opened { content: if is_packed { Gzip::over(file) } else { file }, is_plain, container: None })
    }

    /// The place of a byte in Flume's tracker.
    pub(super) fn place_at(&self, file: &Opened, byte: u64) -> io::Result<Place> {
        let taken = if self.unit == Unit::Avro { avro::records_before(&*file.content, byte)? } else { byte };
        Ok(Place { taken, mark: Mark::at(&*file.content, byte)?, ..self.start() })
    }

    /// The next events, and the place after them. `bounds.stop_at` counts what a place does.
    pub(super) fn next(
        &mut self,
        file: &mut Opened,
        place: Place,
        bounds: Bounds,
    ) -> io::Result<Option<(Batch<'_>, Place)>> {
        let content = &*file.content;
        let len = content.stat()?.len;
        let (batch, taken, mark) = match self.unit {
            Unit::Line => {
                match self.chunks.read(content, self.layout.of_file(content)?, place.mark, bounds)? {
                    Chunk::Lines { batch, mark, .. } => (batch, mark.position, mark),
                    Chunk::Nothing { unfinished, .. } => {
                        assert!(
                            unfinished.is_empty() || !bounds.is_final,
                            "the file would be completed with lines unread"
                        );
                        return Ok(None);
                    }
                    Chunk::Replaced => {
                        return Err(io::Error::new(ErrorKind::Interrupted, "it has been rewritten"));
                    }
                }
            }
            Unit::Blob if place.taken >= len => return Ok(None),
            Unit::Blob => {
                let end = bounds.stop_at.unwrap_or(len).min(place.taken + self.max_blob.0 as u64);
                let mut body = Vec::with_capacity((end - place.taken) as usize + 1);
                Stream(content, place.taken).take(end - place.taken).read_to_end(&mut body)?;
                let (end, mut batch) = (place.taken + body.len() as u64, Batch::of_body(body));
                if end < len {
                    batch.share_header(SPLIT_HEADER, "true");
                }
                (batch, end, Mark::at(content, end)?)
            }
            Unit::Avro if len == 0 => return Ok(None),
            Unit::Avro => {
                let records = match &mut file.container {
                    Some(records) => records,
                    none => none.insert(avro::Records::open(content, place.taken, self.schema_header)?),
                };
                let Some((batch, end)) =
                    records.next(content, bounds.stop_at.map_or(u64::MAX, |stop| stop - place.taken))?
                else {
                    return Ok(None);
                };
                let taken = place.taken + batch.len() as u64;
                let is_end = records.is_at_end(len);
                return Ok(Some((batch, Place { taken, mark: Mark::at(content, end)?, is_end, ..place })));
            }
        };
        Ok(Some((batch, Place { taken, mark, is_end: taken == len, ..place })))
    }

    pub(super) fn shrink(&mut self) {
        self.chunks.shrink();
    }
}
