//! Flume's Kafka channel: a topic, with a log on each side of it.

use flumen_component::{Environment, Ignored, Kind, Section, join_keys, settings};
use flumen_export::{KAFKA_CHANNEL_KEYS, Sink, kafka_channel_sink};
use flumen_ingest::{Source, kafka_channel_source};
use flumen_wire::kafka::{Brokers, Role, TOPIC_NAME_RULE, is_topic_name, or_old};

use super::Channel;

const TOPIC: &str = "kafka.topic";

settings! {
    struct Settings {
        /// The topic that holds the channel's events. The old name `topic` works too.
        topic: String = "kafka.topic" or "flume-channel",
        /// Agents in one group share the events. The old name `groupId` works too.
        _group: String = "kafka.consumer.group.id" or "flume",
        /// Whether a record's value is an event in Flume's Avro format. Otherwise it is the body, and `key` is the only header that passes.
        is_avro: bool = "parseAsFlumeEvent" or "true",
    }
}

pub(super) const KIND: Kind<Channel> = Kind {
    names: &["kafka", "org.apache.flume.channel.kafka.KafkaChannel"],
    about: "A Kafka topic. Sources write to it through the log `<channel>`, and sinks take from it through the log \
            `<channel>.in`, whose `maxBytes` is 1 GiB unless set. The group's offsets pass only what the sinks have delivered.",
    keys: join_keys!(
        Brokers::KEYS,
        Settings::KEYS,
        KAFKA_CHANNEL_KEYS,
        Role::Consumer.keys(),
        super::Settings::KEYS
    ),
    ignored: &[
        Ignored { keys: &["capacity"], reason: "the topic holds the events" },
        Ignored::batch_sizes(&["transactionCapacity"]),
        Ignored { keys: &["kafka.pollTimeout", "keep-alive"], reason: "records are read as they arrive" },
    ],
    build,
};

/// The two ends of the topic.
pub(crate) struct Ends {
    pub writer: Box<dyn Sink>,
    pub reader: Box<dyn Source>,
}

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Channel> {
    let (channel, brokers) = (super::build(section, environment), Brokers::read(section));
    let (settings, topic) = (Settings::read(section), or_old(section, TOPIC, "topic"));
    let Some(((brokers, settings), topic)) = brokers.zip(settings).zip(topic) else {
        section.ignore("*");
        return None;
    };
    let (topic, is_avro) = (topic.unwrap_or(settings.topic), settings.is_avro);
    if !is_topic_name(&topic) {
        let key = if section.is_set(TOPIC) { TOPIC } else { "topic" };
        section.refuse::<()>(key, format_args!("{topic:?} cannot be a topic: {TOPIC_NAME_RULE}"));
    }
    let writer = kafka_channel_sink(section, environment, &brokers, &topic, is_avro);
    let reader = kafka_channel_source(section, environment, &brokers, topic, is_avro);
    Some(Channel { kafka: Some(Ends { writer: writer?, reader: reader? }), ..channel? })
}
