//! How events become the bytes of a file.
//!
//! ```text
//! events -> serializer -> container -> codec stream -> file
//!           a record      blocks of    one compressed
//!           for each      records      stream
//! ```
//!
//! The last two are optional. Both compress each block by itself, so any core can do it, and an open
//! file holds no compressor. [Parquet](parquet) has row groups in their place.

mod avro;
mod blocks;
mod codec;
mod container;
mod encoder;
mod keys;
mod lines;
mod parquet;
mod sequence;
mod serializer;
mod workers;

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
use flumen_wal::{Event, Events};

use self::parquet::Parquet;
use avro::{AvroDatum, AvroEvent};
use codec::Codec;
pub(crate) use codec::lzop::{INDEX_SUFFIX, index_of};
use container::Container;
pub(crate) use encoder::Encoder;
pub(crate) use keys::{FILE_ROLL_KEYS, FormatKeys, HDFS_KEYS};
pub(crate) use lines::{JavaMap, Lines};
use sequence::SequenceFile;
pub use serializer::{SERIALIZERS, Serializer};

/// Enough for the head of any codec, and of a container but for a schema of the user's.
const FIXED_HEAD_BYTES: usize = 256;

/// A kind of file.
#[derive(Clone)]
pub struct Format {
    serializer: Arc<dyn Serializer>,
    /// Compresses the file as a whole.
    codec: Option<Codec>,
    /// Whether each file gets lzop's index beside it.
    pub(crate) has_index: bool,
}

/// Events can share a file if they have the same shape. Only Avro schemas make them differ.
pub(crate) type Shape = u128;

/// The shape of some events, or why they can never be written.
pub(crate) type Verdict = Result<Shape, String>;

impl Format {
    /// What its files end with, unless the configuration says otherwise.
    pub(crate) fn extension(&self) -> &'static str {
        if self.is_parquet() {
            return self::parquet::EXTENSION;
        }
        let codec = self.codec.or_else(|| self.built_in::<SequenceFile>()?.codec);
        codec.map_or("", Codec::extension)
    }

    /// The same where no Flume configuration expects otherwise: one by which tools know the format.
    pub(crate) fn telling_extension(&self) -> String {
        let inner = match self.built_in() {
            Some(Lines::Json) => ".json",
            _ if self.built_in::<SequenceFile>().is_some() => return ".seq".into(),
            _ if self.is_avro() => ".avro",
            _ => "",
        };
        format!("{inner}{}", self.extension())
    }

    pub(crate) fn without_index(&self) -> Self {
        Self { has_index: false, ..self.clone() }
    }

    /// The serializer, if the file is nothing but its lines.
    pub(crate) fn plain_lines(&self) -> Option<Lines> {
        self.built_in().copied().filter(|_| self.codec.is_none())
    }

    /// Whether a file holds events in a block of its own before it writes them.
    pub(crate) fn has_blocks(&self) -> bool {
        self.codec.is_some()
            || self.built_in::<SequenceFile>().is_some()
            || self.is_avro()
            || self.is_parquet()
    }

    /// How many files of one sink can be written well at once.
    pub(crate) fn max_streams(&self) -> usize {
        self.built_in().map_or(usize::MAX, Parquet::max_streams)
    }

    fn is_parquet(&self) -> bool {
        self.built_in::<Parquet>().is_some()
    }

    fn is_avro(&self) -> bool {
        self.built_in::<AvroEvent>().is_some() || self.built_in::<AvroDatum>().is_some()
    }

    /// About the most that a file has before this, its first event.
    pub(crate) fn head_bytes(&self, first: Event<'_>) -> u64 {
        let schema_bytes = self.built_in::<AvroDatum>().map_or(0, |datum| datum.schema_bytes(first));
        (FIXED_HEAD_BYTES + schema_bytes + self.serializer.head().len()) as u64
    }

    /// About the most that one of these events takes beside its body, before compression.
    pub(crate) fn overhead(&self, events: Events<'_>) -> u64 {
        match self.built_in() {
            Some(Lines::Text { .. }) => 1,
            _ if self.built_in::<SequenceFile>().is_some() || self.built_in::<AvroDatum>().is_some() => 20,
            _ => {
                let distinct = events.iter().take(if events.share_all_headers() { 1 } else { usize::MAX });
                let header_bytes = |event: Event<'_>| -> usize {
                    event.headers().map(|(name, value)| name.len() + value.len() + 6).sum()
                };
                distinct.map(header_bytes).max().unwrap_or(0) as u64
                    + 80
                    + self.built_in().map_or(0, Parquet::overhead)
            }
        }
    }

    /// The front of `events` that has one verdict. Only events with a shape may be written.
    pub(crate) fn judge<'a>(&self, events: Events<'a>) -> Result<(Events<'a>, Verdict)> {
        if self.built_in::<Lines>().is_some() {
            return Ok((events, Ok(0)));
        }
        if let Some(datum) = self.built_in::<AvroDatum>() {
            return datum.judge(events);
        }
        if let Some(parquet) = self.built_in::<Parquet>() {
            return Ok(parquet.judge(events));
        }
        Ok(first_run(events, |event| self.serializer.check(event).map(|()| 0)))
    }

    /// The container of a new file that begins with this event.
    fn container(&self, first: Event<'_>) -> Option<Arc<dyn Container>> {
        None.or_else(|| self.built_in().map(SequenceFile::container))
            .or_else(|| self.built_in().map(AvroEvent::container))
            .or_else(|| self.built_in::<AvroDatum>().map(|datum| datum.container(first)))
    }

    fn built_in<T: Serializer>(&self) -> Option<&T> {
        (&*self.serializer as &dyn Any).downcast_ref()
    }
}

/// The front of `events`, which are not empty, for which `verdict` gives the same.
fn first_run<'a>(events: Events<'a>, mut verdict: impl FnMut(Event<'a>) -> Verdict) -> (Events<'a>, Verdict) {
    let mut rest = events.iter();
    let first = verdict(rest.next().expect("there are events"));
    let stranger = rest.find(|event| verdict(*event) != first);
    (stranger.map_or(events, |stranger| events.within(0..stranger.offset())), first)
}
