//! The settings that are not about security: their names, units and defaults in Java's client and in librdkafka.
//!
//! Only what is listed here reaches librdkafka, some of whose own settings load code or run commands.

use flumen_component::{Value, choice};

use super::Role;
use super::client::Translation;

const INT_MAX: i64 = i32::MAX as i64;
const HOUR_MS: i64 = 3_600_000;

/// A broker keeps the sequence numbers of so many batches of an idempotent producer.
const MAX_IDEMPOTENT_REQUESTS: i64 = 5;

/// A stop waits only a few seconds for what has been sent.
const MAX_LINGER_MS: i64 = 1000;

enum Rule {
    /// The same name and value.
    Same,
    /// A number under this name, brought within librdkafka's range.
    Number(&'static str, i64, i64),
    /// The same under its own name.
    Within(i64, i64),
    /// Changes nothing, for this reason.
    Needless(&'static str),
    /// Java's class, which does nothing to the bytes if it is one of Kafka's plain ones.
    Serializer,
}
use Rule::{Needless, Number, Same, Serializer, Within};

const RETRIED: Rule = Needless("what fails is tried again until it works");
const NO_JMX: Rule = Needless("the agent has metrics of its own");

const BOTH: &[(&str, Rule)] = &[
    ("bootstrap.servers", Needless("kafka.bootstrap.servers names the brokers")),
    ("client.dns.lookup", Same),
    ("client.id", Same),
    ("client.rack", Same),
    ("connections.max.idle.ms", Within(0, INT_MAX)),
    ("enable.metrics.push", Same),
    ("metadata.max.age.ms", Number("topic.metadata.refresh.interval.ms", 100, HOUR_MS)),
    ("metadata.recovery.rebootstrap.trigger.ms", Within(0, INT_MAX)),
    ("metadata.recovery.strategy", Same),
    ("metrics.num.samples", NO_JMX),
    ("metrics.recording.level", NO_JMX),
    ("metrics.sample.window.ms", NO_JMX),
    ("receive.buffer.bytes", Number("socket.receive.buffer.bytes", 0, 100_000_000)),
    ("reconnect.backoff.max.ms", Within(0, HOUR_MS)),
    ("reconnect.backoff.ms", Within(0, HOUR_MS)),
    ("request.timeout.ms", Number("socket.timeout.ms", 1000, 300_000)),
    ("retry.backoff.max.ms", Within(1, 300_000)),
    ("retry.backoff.ms", Within(1, 300_000)),
    ("send.buffer.bytes", Number("socket.send.buffer.bytes", 0, 100_000_000)),
    ("socket.connection.setup.timeout.ms", Within(1000, INT_MAX)),
    // librdkafka's own.
    ("broker.address.family", Same),
    ("debug", Same),
];

const PRODUCER: &[(&str, Rule)] = &[
    ("batch.size", Within(1, INT_MAX)),
    ("delivery.timeout.ms", RETRIED),
    ("key.serializer", Serializer),
    ("linger.ms", Within(0, MAX_LINGER_MS)),
    ("max.block.ms", RETRIED),
    ("max.in.flight.requests.per.connection", Within(1, 1_000_000)),
    ("max.request.size", Number("message.max.bytes", 1000, 1_000_000_000)),
    ("retries", RETRIED),
    ("value.serializer", Serializer),
];

const CONSUMER: &[(&str, Rule)] = &[
    ("allow.auto.create.topics", Needless("a topic that does not exist is waited for")),
    ("auto.commit.interval.ms", Needless("offsets are committed once their events are safe")),
    ("check.crcs", Same),
    ("default.api.timeout.ms", RETRIED),
    ("fetch.max.bytes", Within(1000, 1_000_000_000)),
    ("fetch.max.wait.ms", Number("fetch.wait.max.ms", 0, 300_000)),
    ("fetch.min.bytes", Within(1, 100_000_000)),
    ("group.id", Same),
    ("group.instance.id", Same),
    ("group.protocol", Same),
    ("group.remote.assignor", Same),
    ("heartbeat.interval.ms", Within(1, HOUR_MS)),
    ("isolation.level", Same),
    ("key.deserializer", Serializer),
    ("max.partition.fetch.bytes", Within(1, 1_000_000_000)),
    ("max.poll.interval.ms", Within(1, 24 * HOUR_MS)),
    ("max.poll.records", Needless("a batch is whatever has arrived")),
    ("session.timeout.ms", Within(1, HOUR_MS)),
    ("value.deserializer", Serializer),
    // librdkafka's own.
    ("queued.max.messages.kbytes", Same),
    ("queued.min.messages", Same),
];

/// Where librdkafka's defaults are not Java's, or take too much memory.
pub(super) fn defaults<'a>(role: Role) -> impl Iterator<Item = &'a (&'a str, &'a str)> {
    let own: &[_] = match role {
        Role::Producer => &[
            ("acks", "all"),
            ("message.max.bytes", "1048576"),
            ("partitioner", "murmur2_random"),
            ("queue.buffering.max.kbytes", "16384"),
        ],
        Role::Consumer => &[
            ("check.crcs", "true"),
            // A fetch is unpacked whole, and each of its records takes some 400 bytes more.
            ("fetch.max.bytes", "1048576"),
            // A full queue would otherwise end fetching for a second, however soon it is read.
            ("fetch.queue.backoff.ms", "5"),
            ("isolation.level", "read_uncommitted"),
            ("queued.max.messages.kbytes", "4096"),
            ("queued.min.messages", "20000"),
        ],
    };
    const SHARED: &[(&str, &str)] = &[
        ("client.id", "flumen"),
        ("enable.metrics.push", "false"),
        ("log.thread.name", "false"),
        ("reconnect.backoff.max.ms", "1000"),
        ("socket.keepalive.enable", "true"),
        ("socket.timeout.ms", "30000"),
    ];
    SHARED.iter().chain(own)
}

pub(super) fn translate(client: &mut Translation<'_, '_>) {
    let own = if client.role == Role::Producer { PRODUCER } else { CONSUMER };
    for (name, rule) in BOTH.iter().chain(own) {
        apply(client, name, rule);
    }
    backoff(client, "reconnect.backoff.ms", "reconnect.backoff.max.ms");
    backoff(client, "retry.backoff.ms", "retry.backoff.max.ms");
    match client.role {
        Role::Producer => {
            acknowledgements(client);
            compression(client);
            partitioner(client);
            if let Some(bytes) = client.take::<u64>("buffer.memory") {
                client.set("queue.buffering.max.kbytes", bytes.div_ceil(1024).clamp(1, INT_MAX as u64));
            }
            // Java's is both how long the broker waits for replicas, and how long the client waits for it.
            client.set("request.timeout.ms", number(client, "socket.timeout.ms"));
        }
        Role::Consumer => {
            assignors(client);
            session(client);
            offset_reset(client);
            // librdkafka refuses to fetch less than it could send.
            client.set("message.max.bytes", number(client, "fetch.max.bytes").min(1_000_000));
        }
    }
}

fn apply(client: &mut Translation<'_, '_>, name: &'static str, rule: &Rule) -> Option<()> {
    match *rule {
        Same => client.take::<String>(name).map(|value| client.set(name, value)),
        Number(native, min, max) => client.take::<i64>(name).map(|value| {
            // In Java, a negative number stands for the system's default, or for never.
            if value > max || (1..min).contains(&value) {
                client.note(name, format_args!("{} is used, the nearest that can be", value.clamp(min, max)));
            }
            client.set(native, value.clamp(min, max));
        }),
        Within(min, max) => apply(client, name, &Number(name, min, max)),
        Needless(reason) => {
            client.take::<String>(name).map(|_| client.note(name, format_args!("not needed: {reason}")))
        }
        Serializer => {
            let class = client.take::<String>(name)?;
            let own_name = class.strip_prefix("org.apache.kafka.common.serialization.").unwrap_or_default();
            (!own_name.starts_with("String") && !own_name.starts_with("Byte"))
                .then(|| client.warn(name, "Java classes cannot be loaded; the bytes pass unchanged"))
        }
    }
}

/// A setting that has a default, or else 0.
fn number(client: &Translation<'_, '_>, native: &str) -> i64 {
    number_or(client, native, 0)
}

fn number_or(client: &Translation<'_, '_>, native: &str, default: i64) -> i64 {
    client.config.get(native).and_then(|value| i64::parse(value).ok()).unwrap_or(default)
}

/// librdkafka wants a first pause that is no longer than the longest. The one that is not set gives way.
fn backoff(client: &mut Translation<'_, '_>, first: &str, longest: &str) {
    let (first_ms, longest_ms) = (number_or(client, first, 100), number_or(client, longest, 1000));
    match client.is_set(longest) {
        _ if first_ms <= longest_ms => {}
        true => client.set(first, longest_ms),
        false => client.set(longest, first_ms),
    }
}

/// Fits the other times to the session's, which brokers have bounds for.
fn session(client: &mut Translation<'_, '_>) {
    const POLL: &str = "max.poll.interval.ms";
    const HEARTBEAT: &str = "heartbeat.interval.ms";
    let session_ms = number_or(client, "session.timeout.ms", 45_000);
    if number_or(client, POLL, 300_000) < session_ms {
        if client.is_set(POLL) {
            client.note(
                POLL,
                format_args!("{session_ms} is used, since it cannot be under session.timeout.ms"),
            );
        }
        client.set(POLL, session_ms);
    }
    if !client.is_set(HEARTBEAT) && session_ms / 3 < 3000 {
        client.set(HEARTBEAT, (session_ms / 3).max(1));
    }
}

fn acknowledgements(client: &mut Translation<'_, '_>) {
    choice! { enum Acks { All = "all", AllByNumber = "-1", Leader = "1", Nobody = "0" } }
    match client.take("acks") {
        Some(Acks::All | Acks::AllByNumber) => client.set("acks", "all"),
        Some(Acks::Leader) => client.set("acks", 1),
        Some(Acks::Nobody) => {
            client.warn("acks", "1 is used: an event is delivered only once a broker has acknowledged it");
            client.set("acks", 1);
        }
        None => {}
    }
    let waits_for_all = matches!(client.config.get("acks"), Some("all" | "-1"));
    let is_idempotent = client.take("enable.idempotence").unwrap_or(waits_for_all);
    if is_idempotent && !waits_for_all {
        client.refuse::<()>("enable.idempotence", "needs acks = all");
    }
    client.set("enable.idempotence", is_idempotent);
    let in_flight = "max.in.flight.requests.per.connection";
    match number(client, in_flight) {
        0 => client.set(in_flight, MAX_IDEMPOTENT_REQUESTS),
        requests if is_idempotent && requests > MAX_IDEMPOTENT_REQUESTS => {
            client.note(in_flight, "5 is used, the most with which a broker can drop repeats");
            client.set(in_flight, MAX_IDEMPOTENT_REQUESTS);
        }
        _ => {}
    }
}

fn compression(client: &mut Translation<'_, '_>) {
    let codec = client.take::<String>("compression.type").map(|codec| codec.to_lowercase());
    let levels =
        [("compression.gzip.level", 9), ("compression.lz4.level", 12), ("compression.zstd.level", 12)];
    for (name, max) in levels {
        let is_used = name.split('.').nth(1) == codec.as_deref();
        if let Some(level) = client.take::<i64>(name).filter(|_| is_used) {
            client.set("compression.level", level.clamp(-1, max));
        }
    }
    codec.into_iter().for_each(|codec| client.set("compression.type", codec));
}

fn partitioner(client: &mut Translation<'_, '_>) {
    let class = client.take::<String>("partitioner.class");
    let ignores_keys = client.take("partitioner.ignore.keys").unwrap_or(false);
    match class.as_deref().map(|class| class.strip_prefix("org.apache.kafka.clients.producer.")) {
        None if ignores_keys => client.set("partitioner", "random"),
        None | Some(Some("internals.DefaultPartitioner")) => {}
        Some(Some("RoundRobinPartitioner" | "UniformStickyPartitioner")) => client.set("partitioner", "random"),
        Some(_) => client.warn(
            "partitioner.class",
            "Java classes cannot be loaded, so Kafka's default partitioner is used; partitionIdHeader can choose instead",
        ),
    }
}

fn assignors(client: &mut Translation<'_, '_>) {
    const NAME: &str = "partition.assignment.strategy";
    const COOPERATIVE: &str = "cooperative-sticky";
    let mut natives = Vec::new();
    for class in client.take::<String>(NAME).iter().flat_map(|classes| classes.split(',')).map(str::trim) {
        match class.strip_prefix("org.apache.kafka.clients.consumer.").unwrap_or(class) {
            "RangeAssignor" | "range" => natives.push("range"),
            "RoundRobinAssignor" | "roundrobin" => natives.push("roundrobin"),
            "CooperativeStickyAssignor" | COOPERATIVE => natives.push(COOPERATIVE),
            _ => client.warn(NAME, format_args!("{class} has no equivalent here, and is left out")),
        }
    }
    // librdkafka cannot offer both ways to rebalance, so the one that is preferred stays.
    if let Some(&first) = natives.first() {
        natives.retain(|native| (*native == COOPERATIVE) == (first == COOPERATIVE));
        client.set(NAME, natives.join(","));
    }
}

fn offset_reset(client: &mut Translation<'_, '_>) {
    choice! {
        enum Reset { Earliest = "earliest", Latest = "latest", Nowhere = "none", Smallest = "smallest", Largest = "largest" }
    }
    let native = match client.take("auto.offset.reset") {
        Some(Reset::Earliest | Reset::Smallest) => "earliest",
        Some(Reset::Latest | Reset::Largest) => "latest",
        Some(Reset::Nowhere) => "error",
        None => return,
    };
    client.set("auto.offset.reset", native);
}
