//! Makes events of records.

use std::borrow::Cow;
use std::ffi::CString;

use flumen_component::{Family, Section};
use flumen_wal::Batch;
use flumen_wire::Headers;
use flumen_wire::avro::take_event;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::member::Partition;
use super::native::last_header;

#[derive(Default)]
pub(super) struct Decoder {
    pub is_avro: bool,
    /// Whether events get the headers `timestamp`, `partition` and `offset`.
    pub states_origin: bool,
    pub topic_header: Option<String>,
    /// An event's header, and the record's that it is copied from.
    pub copies: Vec<(String, CString)>,
}

impl Decoder {
    pub(super) fn copies(keys: Family<String>, section: &mut Section<'_>) -> Option<Vec<(String, CString)>> {
        let checked = |(name, from): (String, String)| {
            section.check(&format!("header.{name}"), CString::new(from)).map(|from| (name, from))
        };
        keys.0.into_iter().map(checked).collect()
    }

    /// An empty batch for records of `partition`. An event's own headers override what it shares.
    pub(super) fn batch(&self, partition: &Partition, bytes: usize) -> Batch<'static> {
        let mut batch = Batch::with_capacity(bytes);
        self.topic_header.iter().for_each(|name| batch.share_header(name, &partition.topic));
        if self.states_origin && self.topic_header.as_deref() != Some("partition") {
            batch.share_header("partition", itoa::Buffer::new().format(partition.number));
        }
        batch
    }

    /// Adds a record. Returns false if it should have been one of Flume's events, and is kept whole instead.
    #[inline]
    pub(super) fn push(
        &self,
        record: &BorrowedMessage<'_>,
        time_ms: Option<i64>,
        batch: &mut Batch<'_>,
    ) -> bool {
        let (mut time, mut offset) = (itoa::Buffer::new(), itoa::Buffer::new());
        let origin = match self.states_origin {
            true => [
                time_ms.map(|ms| ("timestamp", time.format(ms))),
                Some(("offset", offset.format(record.offset()))),
            ],
            false => [None, None],
        };
        let (value, key) = (record.payload(), record.key().map(text));
        let (origin, key) = (|| origin.iter().flatten(), key.as_deref().map(|key| ("key", key)));
        if !self.is_avro && self.copies.is_empty() {
            batch.push_with_headers(value.unwrap_or_default(), origin().chain(&key));
            return true;
        }

        let (mut rest, mut decoded) = (value.unwrap_or_default(), Headers::default());
        let body =
            self.is_avro.then(|| take_event(&mut rest, &mut decoded)).flatten().filter(|_| rest.is_empty());
        let copied =
            self.copies.iter().filter_map(|(name, from)| Some((&**name, text(last_header(record, from)?))));
        let copied: Vec<_> = copied.filter(|(name, _)| key.is_none() || *name != "key").collect();
        // Of two headers of one name, the earlier here wins.
        let set = key.into_iter().chain(copied.iter().map(|(name, value)| (*name, &**value)));
        let stated =
            set.clone().chain(decoded.iter().filter(|(name, _)| body.is_some() && lacks(set.clone(), name)));
        let all = stated.clone().chain(origin().copied().filter(|(name, _)| lacks(stated.clone(), name)));
        batch.push_with_headers(body.or(value).unwrap_or_default(), all);
        body.is_some() || value.is_none() || !self.is_avro
    }
}

fn lacks<'a>(mut headers: impl Iterator<Item = (&'a str, &'a str)>, wanted: &str) -> bool {
    headers.all(|(name, _)| name != wanted)
}

/// Headers are text. A byte that is not UTF-8 is written as `\xNN`, so that binary keys stay distinct.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    let escaped = |_| {
        let mut text = String::new();
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
        }
        Cow::Owned(text)
    };
    str::from_utf8(bytes).map_or_else(escaped, Cow::Borrowed)
}
