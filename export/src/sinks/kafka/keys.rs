//! Flume's keys for writing to Kafka.

use flumen_component::{Environment, Family, Ignored, Key, Kind, Section, join_keys, settings};
use flumen_wire::kafka::{Brokers, Client, Role, TOPIC_NAME_RULE, is_topic_name, or_old};

use super::record::{Recorder, Rules};
use super::{Held, Kafka, Producer};
use crate::Sink;
use crate::template::{Clock, Template};

const TOPIC: &str = "kafka.topic";

settings! {
    struct Settings {
        /// The topic, with the escapes of `hdfs.path`. The old name `topic` works too.
        topic: String = "kafka.topic" or "default-flume-topic",
        /// Whether a header can name another topic. One that a Kafka source of this channel reads is never followed.
        allows_override: bool = "allowTopicOverride" or "true",
        /// That header.
        topic_header: String = "topicHeader" or "topic",
        /// Whether a record holds the headers too, as Flume's Avro event.
        is_flume_event: bool = "useFlumeEventFormat" or "false",
        /// A header with the record's time, in milliseconds since 1970. Otherwise it is the time of sending.
        timestamp_header: Option<String> = "timestampHeader",
        /// The name of the record's header that this header is copied to.
        headers: Family<String> = "header.<name>",
    }
}

settings! {
    struct Partitioning {
        /// The partition of every record. Otherwise the header `key` decides, as in Java's client.
        default: Option<i64> = "defaultPartitionId",
        /// A header with the partition, which comes before both.
        header: Option<String> = "partitionIdHeader",
    }
}

pub(crate) const KIND: Kind<Box<dyn Sink>> = Kind {
    names: &["kafka", "org.apache.flume.sink.kafka.KafkaSink"],
    about: "Writes to Kafka topics. An event is delivered once the broker has acknowledged it. The old key \
            `requiredAcks` stands for `kafka.producer.acks`, whose default is `all`.",
    keys: join_keys![Brokers::KEYS, Settings::KEYS, KAFKA_CHANNEL_KEYS],
    ignored: &[Ignored::batch_sizes(&["flumeBatchSize", "kafka.flumeBatchSize", "batchSize"])],
    build,
};

/// The keys that [`kafka_channel_sink`] reads.
pub const KAFKA_CHANNEL_KEYS: &[Key] = join_keys![Partitioning::KEYS, Role::Producer.keys()];

/// The sink that writes a Kafka channel's events to its one `topic`, as Flume's Avro events or as their bodies.
pub fn kafka_channel_sink(
    section: &mut Section<'_>,
    environment: &Environment,
    brokers: &Brokers,
    topic: &str,
    is_flume_event: bool,
) -> Option<Box<dyn Sink>> {
    let rules = Rules { topic: Template::literal(topic), is_flume_event, ..Rules::default() };
    assemble(section, environment, brokers, topic, rules, None)
}

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Sink>> {
    let (brokers, settings) = (Brokers::read(section), Settings::read(section));
    let (topic, acks) = (or_old(section, TOPIC, "topic"), old_acks(section));
    let Some(((brokers, settings), topic)) = brokers.zip(settings).zip(topic) else {
        section.ignore("*");
        return None;
    };
    let topic = topic.unwrap_or(settings.topic);
    let template = section.check(TOPIC, topic_template(&topic));
    let rules = Rules {
        topic: template.clone().unwrap_or_default(),
        topic_header: settings.allows_override.then_some(settings.topic_header),
        is_flume_event: settings.is_flume_event,
        timestamp_header: settings.timestamp_header,
        headers: settings.headers.0.into_iter().collect(),
        ..Rules::default()
    };
    let sink = assemble(section, environment, &brokers, &topic, rules, Some(acks.unwrap_or("all")));
    template.and(acks).and(sink)
}

fn topic_template(text: &str) -> Result<Template, String> {
    let template = Template::parse(text)?;
    match is_topic_name(&template.sample()) {
        true => Ok(template),
        false => Err(format!("{text:?} cannot be a topic: {TOPIC_NAME_RULE}")),
    }
}

fn old_acks(section: &mut Section<'_>) -> Option<&'static str> {
    const KEY: &str = "requiredAcks";
    match section.get::<String>(KEY)?.as_deref() {
        None | Some("-1" | "all") => Some("all"),
        Some("1") => Some("1"),
        Some("0") => {
            section.warn(KEY, "1 is used: an event is delivered only once a broker has acknowledged it");
            Some("1")
        }
        Some(other) => section.refuse(KEY, format_args!("{other:?} is not one of -1, 0 and 1")),
    }
}

/// `sinks_acks` is `None` for a channel, which has no `requiredAcks`.
fn assemble(
    section: &mut Section<'_>,
    environment: &Environment,
    brokers: &Brokers,
    topic: &str,
    rules: Rules,
    sinks_acks: Option<&str>,
) -> Option<Box<dyn Sink>> {
    let defaults = [
        ("acks", sinks_acks.unwrap_or("all")),
        // Five requests of this size must fit into `request.timeout.ms` on a slow link.
        ("batch.size", "262144"),
        // Records are tried for ever, so that the broker can tell a repeat by its sequence number.
        ("message.timeout.ms", "0"),
        // Until a topic counts as missing, its records take room from the others.
        ("topic.metadata.propagation.max.ms", "2000"),
    ];
    let config =
        Client { role: Role::Producer, defaults: &defaults, fixed: &[], is_of_channel: sinks_acks.is_none() }
            .read(section, environment, brokers);
    let Partitioning { default, header } = Partitioning::read(section)?;
    let default_partition = match default {
        Some(number @ (..0 | 0x8000_0000..)) => {
            return section.refuse("defaultPartitionId", format_args!("{number} cannot be a partition"));
        }
        number => number.map(|number| number as i32),
    };
    let clock = Clock { zone: environment.zone.0.clone(), rounding: None, ignores_header: false };
    Some(Box::new(Kafka {
        destination: format!("kafka://{brokers}/{topic}"),
        recorder: Recorder::new(Rules { default_partition, partition_header: header, ..rules }, clock),
        producer: Producer::new(config?),
        held: Held::default(),
    }))
}
