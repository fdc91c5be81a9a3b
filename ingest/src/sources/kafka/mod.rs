//! The Kafka source, which is also the reading half of a Kafka channel.
//!
//! - A partition's position is stored in the frame that has its records. The group's offset follows after
//!   the sync, or for a channel after delivery, so it never passes a record that could still be lost.
//! - A partition is read only once the group has a commit of ours for it. So any other commit that is
//!   found later was made later, and is honoured.
//! - librdkafka is told where to fetch from, every time. It keeps no offset that matters.

mod custody;
mod ends;
mod member;
mod native;
mod opening;
mod reader;
mod record;
mod start;
mod survey;

use anyhow::Result;
use flumen_component::{Environment, Family, Ignored, Kind, Retry, Section, Value, join_keys, settings};
use flumen_host::Instant;
use flumen_wire::kafka::{Brokers, Client, Role, TOPIC_NAME_RULE, is_topic_name, or_old};
use rdkafka::ClientConfig;

use crate::pattern::Pattern;
use crate::{Outlet, Source, Until};
use reader::{Broken, Reader};
use record::Decoder;
use start::Fallback;
use survey::Subscription;

const TOPICS: &str = "kafka.topics";
const PATTERN: &str = "kafka.topics.regex";
const GROUP: &str = "kafka.consumer.group.id";
const RESET: &str = "kafka.consumer.auto.offset.reset";

/// A fetch that waits for records holds up every other request to its broker.
const MAX_FETCH_WAIT_MS: u64 = 500;

settings! {
    struct Settings {
        /// The topics, separated by commas. The old name `topic` works too.
        _topics: Option<Topics> = "kafka.topics",
        /// Takes the place of `kafka.topics`: every topic whose whole name matches.
        pattern: Option<Pattern> = "kafka.topics.regex",
        /// Agents in one group share the partitions. The old name `groupId` works too.
        _group: String = "kafka.consumer.group.id" or "flume",
        /// Whether a record's value is an event in Flume's Avro format. One that is not is kept whole, as the body.
        is_avro: bool = "useFlumeEventFormat" or "false",
        /// Whether events get a header with their topic.
        sets_topic: bool = "setTopicHeader" or "true",
        /// The name of that header.
        topic_header: String = "topicHeader" or "topic",
        /// The header of the record that this header of the event is copied from.
        copies: Family<String> = "header.<name>",
    }
}

pub(crate) const KIND: Kind<Box<dyn Source>> = Kind {
    names: &["kafka", "org.apache.flume.source.kafka.KafkaSource"],
    about: "Reads topics as a member of a consumer group. Offsets are stored with the events, and committed after the sync.",
    keys: join_keys!(Brokers::KEYS, Settings::KEYS, Role::Consumer.keys()),
    ignored: &[
        Ignored::batch_sizes(&["batchSize", "batchDurationMillis"]),
        Ignored {
            keys: &["backoffSleepIncrement", "maxBackoffSleep"],
            reason: "records are read as they arrive",
        },
    ],
    build,
};

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Source>> {
    let (brokers, settings) = (Brokers::read(section), Settings::read(section));
    let Settings { pattern, is_avro, sets_topic, topic_header, copies, .. } = settings?;
    // A bad value has been reported.
    let topics = or_old::<String>(section, TOPICS, "topic")?;
    let subscription = match (pattern, topics) {
        (Some(pattern), topics) => {
            if topics.is_some() {
                section.warn(PATTERN, "takes the place of the list of topics, which is ignored");
            }
            Subscription::Matching(Box::new(pattern), section.get(PATTERN)??)
        }
        _ if section.is_set(PATTERN) => return None,
        (None, Some(topics)) if section.is_set(TOPICS) => {
            Subscription::Listed(Topics::parse(&topics).ok()?.0)
        }
        (None, Some(topics)) => Subscription::Listed(section.check("topic", Topics::parse(&topics))?.0),
        (None, None) => return section.refuse(TOPICS, format_args!("must be set, or else {PATTERN}")),
    };
    let decoder = Decoder {
        is_avro,
        states_origin: true,
        topic_header: sets_topic.then_some(topic_header),
        copies: Decoder::copies(copies, section)?,
    };
    Kafka::build(section, environment, &brokers?, subscription, decoder, None)
}

/// The source that fills a Kafka channel's log from its topic. It must have that log to itself, and commits
/// only what has been delivered from there. `section` is the channel's.
pub fn kafka_channel_source(
    section: &mut Section<'_>,
    environment: &Environment,
    brokers: &Brokers,
    topic: String,
    is_avro: bool,
) -> Option<Box<dyn Source>> {
    let subscription = Subscription::Listed(vec![topic]);
    let reads_smallest = section.get("readSmallestOffset")?;
    let channel = Some(ChannelKeys { reads_smallest });
    Kafka::build(
        section,
        environment,
        brokers,
        subscription,
        Decoder { is_avro, ..Decoder::default() },
        channel,
    )
}

struct ChannelKeys {
    reads_smallest: Option<bool>,
}

/// Names separated by commas, sorted and each kept once.
struct Topics(Vec<String>);

impl Value for Topics {
    const TYPE: &'static str = "topics";

    fn parse(text: &str) -> Result<Self, String> {
        let mut names: Vec<_> = text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
        names.sort_unstable();
        names.dedup();
        match names.iter().find(|name| !is_topic_name(name)) {
            Some(name) => Err(format!("{name:?} is no topic: {TOPIC_NAME_RULE}, and commas separate them")),
            None if names.is_empty() => Err("names no topic".into()),
            None => Ok(Self(names.into_iter().map(str::to_owned).collect())),
        }
    }
}

struct Kafka {
    config: ClientConfig,
    brokers: Brokers,
    group: String,
    subscription: Subscription,
    fallback: Fallback,
    decoder: Decoder,
    is_channel: bool,
    /// For a channel: when it first started with this topic and group.
    since_ms: Option<i64>,
}

impl Kafka {
    fn build(
        section: &mut Section<'_>,
        environment: &Environment,
        brokers: &Brokers,
        subscription: Subscription,
        decoder: Decoder,
        channel: Option<ChannelKeys>,
    ) -> Option<Box<dyn Source>> {
        let group = or_old(section, GROUP, "groupId")?.unwrap_or_else(|| "flume".to_owned());
        let defaults = [("group.id", &*group), ("topic.metadata.refresh.interval.ms", "30000")];
        let fixed = [("enable.auto.commit", "false"), ("enable.auto.offset.store", "false")];
        let client = Client {
            role: Role::Consumer,
            defaults: &defaults,
            fixed: &fixed,
            is_of_channel: channel.is_some(),
        };
        let mut config = client.read(section, environment, brokers)?;

        let migrates = section.get("migrateZookeeperOffsets")?.unwrap_or(true);
        let reads_smallest = channel.as_ref().and_then(|channel| channel.reads_smallest);
        let fallback = match (config.get("auto.offset.reset"), reads_smallest) {
            (Some("earliest"), _) | (None, Some(true)) => Fallback::Earliest,
            (Some("latest"), _) | (None, Some(false)) => Fallback::Latest,
            (Some(_), _) => Fallback::Refuse("auto.offset.reset is none"),
            _ if migrates && section.is_set("zookeeperConnect") => {
                Fallback::Refuse("those in ZooKeeper are not read")
            }
            _ if channel.is_some() => Fallback::Earliest,
            _ => Fallback::Latest,
        };
        // For an offset that the broker no longer has, anything else would skip records that it does have.
        config.set("auto.offset.reset", "earliest");
        if config.get("fetch.wait.max.ms").and_then(|ms| ms.parse().ok()) > Some(MAX_FETCH_WAIT_MS) {
            section.note("kafka.consumer.fetch.max.wait.ms", format_args!("{MAX_FETCH_WAIT_MS} is used"));
            config.set("fetch.wait.max.ms", MAX_FETCH_WAIT_MS.to_string());
        }
        let (brokers, is_channel) = (brokers.clone(), channel.is_some());
        Some(Box::new(Self {
            config,
            brokers,
            group,
            subscription,
            fallback,
            decoder,
            is_channel,
            since_ms: None,
        }))
    }
}

impl Source for Kafka {
    fn origin(&self) -> String {
        format!("Kafka {} at {}, group {}", self.subscription, self.brokers, self.group)
    }

    fn start(&mut self, outlet: &mut Outlet) -> Result<()> {
        if !self.is_channel {
            return Ok(());
        }
        // Durable before the channel's writer starts, whose records must not count as older than the reader.
        let key = format!("kafka-since/{}/{}/{}", outlet.source_name(), self.subscription, self.group);
        self.since_ms = Some(outlet.position(&key, flumen_host::now_ms() as u64)? as i64);
        outlet.flush()?;
        custody::review(self, outlet)
    }

    fn run(&mut self, mut outlet: Outlet, until: Until) -> Result<()> {
        // It must go on polling, or the group would take it for dead.
        outlet.waits_for_letters = false;
        let mut retry = Retry::default();
        loop {
            match Reader::run(self, &mut outlet, until, &mut retry) {
                Err(error) if error.is::<Broken>() => {
                    retry.failed(format_args!("source {}", outlet.source_name()), error);
                    outlet.note_stall(retry.cause())?;
                }
                outcome => return outcome,
            }
            if !outlet.rest(retry.resting_until().map(|until| until - Instant::now()).unwrap_or_default()) {
                return Ok(());
            }
        }
    }
}
