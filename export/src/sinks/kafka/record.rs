//! Makes a Kafka record of an event.

use anyhow::Result;
use flumen_component::{Counter, Printable};
use flumen_wal::Event;
use flumen_wire::avro::put_event;
use flumen_wire::kafka::{TOPIC_NAME_RULE, is_topic_name, source_topic_key};

use crate::Channel;
use crate::template::{Clock, Template};

/// Of a header's value, a message shows this much.
const SHOWN_CHARS: usize = 60;

/// A buffer that one large event has grown is not kept.
const MAX_KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Rules {
    pub topic: Template,
    pub topic_header: Option<String>,
    pub default_partition: Option<i32>,
    pub partition_header: Option<String>,
    pub timestamp_header: Option<String>,
    /// Each header's name in the event, and in the record.
    pub headers: Vec<(String, String)>,
    pub is_flume_event: bool,
}

pub(super) struct Record<'a> {
    pub topic: &'a str,
    /// Whether the sender had a say in it, by a header, and not the configuration alone.
    pub is_topic_chosen: bool,
    pub partition: Option<i32>,
    pub is_partition_chosen: bool,
    pub timestamp: Option<i64>,
    pub key: Option<&'a str>,
    pub value: &'a [u8],
    pub headers: Vec<(&'a str, &'a str)>,
}

pub(super) struct Recorder {
    rules: Rules,
    clock: Clock,
    address: Address,
    /// The last topic that a header named, and whether a source reads it.
    last_named: (String, bool),
    bad_times: Counter,
    datum: Vec<u8>,
}

/// What follows from the headers, which a batch often shares.
#[derive(Default)]
struct Address {
    topic: String,
    is_topic_chosen: bool,
    chosen_partition: Option<i32>,
    timestamp: Option<i64>,
    refusal: Option<String>,
}

impl Recorder {
    pub(super) fn new(rules: Rules, clock: Clock) -> Self {
        let (address, last_named, bad_times, datum) = Default::default();
        Self { rules, clock, address, last_named, bad_times, datum }
    }

    /// Works out where `event` goes, and those after it that have the same headers.
    pub(super) fn address(&mut self, event: Event<'_>, is_first: bool, channel: &Channel<'_>) -> Result<()> {
        let header = |name: &Option<String>| event.header(name.as_deref()?).filter(|value| !value.is_empty());
        let named = header(&self.rules.topic_header);
        // A source's mark comes before its events, so within a batch the answer cannot change.
        if is_first {
            self.last_named.0.clear();
        }
        if let Some(topic) = named.filter(|topic| *topic != self.last_named.0) {
            let mark = channel.log.inspect(|state| state.get::<u64>(&source_topic_key(topic)))?;
            self.last_named = (topic.to_owned(), mark.is_some());
        }
        let (rules, address) = (&self.rules, &mut self.address);
        let named = named.filter(|_| !self.last_named.1);
        address.topic.clear();
        match named {
            Some(topic) => address.topic.push_str(topic),
            None => rules.topic.expand(event, &self.clock, &mut address.topic, String::push_str),
        }
        address.is_topic_chosen = named.is_some() || rules.topic.has_header();

        let partition = header(&rules.partition_header);
        address.chosen_partition = partition.and_then(|text| text.parse().ok()).filter(|number| *number >= 0);
        address.refusal = match partition {
            _ if !is_topic_name(&address.topic) => {
                Some(format!("{} cannot be a topic: {TOPIC_NAME_RULE}", shown(&address.topic)))
            }
            Some(text) if address.chosen_partition.is_none() => {
                Some(format!("{} cannot be a partition", shown(text)))
            }
            _ => None,
        };

        let time = header(&rules.timestamp_header);
        address.timestamp = time.and_then(|text| text.parse().ok()).filter(|millis| *millis >= 0);
        if let (Some(text), None) = (time, address.timestamp)
            && self.bad_times.add_until_doubled(1).is_some()
        {
            let (name, text) = (channel.sink_name(), shown(text));
            tracing::warn!(
                "{}",
                Printable(format_args!("sink {name}: {text} is no time in ms; the present is used"))
            );
        }
        Ok(())
    }

    /// The record of an event that has been addressed, or why it can have none.
    pub(super) fn record<'a>(&'a mut self, event: Event<'a>) -> Result<Record<'a>, &'a str> {
        let Self { rules, address, datum, .. } = self;
        if let Some(reason) = &address.refusal {
            return Err(reason);
        }
        if rules.is_flume_event {
            datum.clear();
            datum.shrink_to(MAX_KEPT_BYTES);
            put_event(event.headers().count(), event.headers(), event.body(), datum);
        }
        let copy = |(own, theirs): &'a (String, String)| Some((theirs.as_str(), event.header(own)?));
        Ok(Record {
            topic: &address.topic,
            is_topic_chosen: address.is_topic_chosen,
            partition: address.chosen_partition.or(rules.default_partition),
            is_partition_chosen: address.chosen_partition.is_some(),
            timestamp: address.timestamp,
            key: event.header("key"),
            value: if rules.is_flume_event { datum } else { event.body() },
            headers: rules.headers.iter().filter_map(copy).collect(),
        })
    }
}

fn shown(value: &str) -> String {
    format!("{:?}", value.chars().take(SHOWN_CHARS).collect::<String>())
}
