//! The Kafka source, against Kafka's own broker and producer.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::hdfs::fetch;
use crate::support::hadoop::Cluster;
use crate::support::kafka::{Broker, Record};
use crate::support::lines::{assert_exact, assert_once, kill_often, lines};
use crate::support::{
    Finished, SECOND_CHANNEL, STALLED, Site, TO_FILE_ROLL, TO_FILES, output_in, wait_until,
};

const LATEST: &str = "sources.r.kafka.consumer.auto.offset.reset = latest";

/// Reads `topic` from its beginning, in a group of the same name.
pub fn source(broker: &Broker, topic: &str) -> String {
    format!(
        "sources.r.type = org.apache.flume.source.kafka.KafkaSource
         sources.r.kafka.bootstrap.servers = {}
         sources.r.kafka.topics = {topic}
         sources.r.kafka.consumer.group.id = {topic}
         sources.r.kafka.consumer.auto.offset.reset = earliest
         sources.r.kafka.consumer.heartbeat.interval.ms = 200
         sources.r.kafka.consumer.fetch.max.wait.ms = 50
         sources.r.kafka.consumer.metadata.max.age.ms = 300",
        broker.address()
    )
}

/// The sink `k`, which writes to `topic`.
pub fn sink(broker: &Broker, topic: &str) -> String {
    format!("sinks.k.type = kafka\nsinks.k.brokerList = {}\nsinks.k.topic = {topic}", broker.address())
}

/// Writes numbered lines to each of these partitions, and returns them.
pub fn feed(broker: &Broker, topic: &str, partitions: Range<i32>, numbers: Range<u64>) -> String {
    let texts: Vec<_> = partitions.map(|partition| (partition, lines(partition, numbers.clone()))).collect();
    let records = texts.iter().flat_map(|(partition, text)| {
        text.lines().map(|line| Record { partition: Some(*partition), ..Record::of(line) })
    });
    broker.produce(topic, records, &["linger.ms=5"]);
    texts.into_iter().map(|(_, text)| text).collect()
}

/// Feeds a topic bit by bit while `work` runs, and returns all that it wrote.
pub fn while_feeding(broker: &Broker, topic: &str, partitions: i32, work: impl FnOnce() + Send) -> String {
    std::thread::scope(|scope| {
        let (worker, mut input) = (scope.spawn(work), String::new());
        for round in (0..).take_while(|round| *round == 0 || !worker.is_finished()) {
            input += &feed(broker, topic, 0..partitions, 50 * round..50 * (round + 1));
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        input
    })
}

pub fn wait_for_commits(broker: &Broker, topic: &str) {
    wait_until("the group has caught up", || {
        std::thread::sleep(std::time::Duration::from_millis(50));
        broker.ask(&format!("offsets {topic} {topic}")) == broker.ask(&format!("ends {topic}"))
    });
}

/// A new topic on the shared broker, and a site that reads it into files.
fn site_of(topic: &str, partitions: i32, keys: &[&str]) -> (&'static Broker, Site) {
    let broker = Broker::shared();
    broker.ask(&format!("create {topic} {partitions}"));
    (broker, Site::new(&[&[&source(broker, topic), TO_FILE_ROLL], keys].concat()))
}

/// The broker's file of a topic's partition 0.
fn first_segment(topic: &str) -> String {
    format!("logs/{topic}-0/{:020}.log", 0)
}

/// The body and the headers of each event in the log.
fn events(site: &Site) -> Vec<(Value, Value)> {
    let parse = |line| serde_json::from_str::<Value>(line).unwrap();
    let text = site.print("replay --format json");
    text.lines().map(parse).map(|event| (event["body"].clone(), event["headers"].clone())).collect()
}

#[test]
fn mistakes_in_its_keys_are_named() {
    let (kind, servers) = ("sources.r.type = kafka", "sources.r.kafka.bootstrap.servers = 127.0.0.1:9");
    for (keys, code, said) in [
        (&[servers][..], 2, "kafka.topics: must be set, or else kafka.topics.regex"),
        (&[servers, "sources.r.kafka.topics = a b"], 2, "\"a b\" is no topic"),
        (&[servers, "sources.r.topic = ,"], 2, "r.topic: names no topic"),
        (&[servers, "sources.r.kafka.topics.regex = a("], 2, "kafka.topics.regex: "),
        (&["sources.r.zookeeperConnect = zk:2181", "sources.r.topic = a"], 2, "set kafka.bootstrap.servers"),
        (&[servers, "sources.r.kafka.topics = b, a,b,"], 0, "Kafka topics a,b at 127.0.0.1:9, group flume"),
        (
            &["sources.r.brokerList = 127.0.0.1:9", "sources.r.topic = a", "sources.r.groupId = g"],
            0,
            "Kafka topic a at 127.0.0.1:9, group g",
        ),
        (
            &[servers, "sources.r.topic = a", "sources.r.kafka.consumer.enable.auto.commit = true"],
            0,
            "it is always false",
        ),
    ] {
        let site = Site::new(&[&[kind, TO_FILE_ROLL], keys].concat());
        site.run("check").assert_says(code, &[said]);
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn records_become_events_with_flumes_headers() {
    let (broker, site) = site_of("in-headers", 1, &["sources.r.header.trace = X-Trace"]);
    let traces = [("X-Trace", "first"), ("other", "x"), ("X-Trace", "läst")];
    let records = [
        Record { key: Some("ключ".into()), ..Record::of("keyed") },
        Record { key: Some(vec![0, b'a', 0xFF, 0xC3]), value: None, ..Record::default() },
        Record {
            headers: traces.map(|(name, value)| (name.into(), Some(value.into()))).into(),
            ..Record::of("two\nlines")
        },
        Record { headers: vec![("X-Trace".into(), None)], ..Record::of("") },
    ];
    let time_ms = flumen_host::now_ms();
    broker.produce("in-headers", records.map(|record| Record { timestamp: Some(time_ms), ..record }), &[]);
    assert!(!site.drain().stderr.contains("WARN source"));

    let event = |offset: u8, body: &str, more: &[(&str, &str)]| {
        let mut headers = json!({
            "topic": "in-headers", "partition": "0", "offset": offset.to_string(), "timestamp": time_ms.to_string()
        });
        more.iter().for_each(|(name, value)| headers[name] = json!(value));
        (json!(body), headers)
    };
    let wanted = [
        event(0, "keyed", &[("key", "ключ")]),
        event(1, "", &[("key", "\0a\\xFF\\xC3")]),
        event(2, "two\nlines", &[("trace", "läst")]),
        event(3, "", &[]),
    ];
    assert_eq!(events(&site), wanted);
    assert_eq!(broker.numbers("offsets in-headers in-headers"), [4]);
    assert_eq!(broker.ask("members in-headers"), "");
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_value_that_is_no_flume_event_is_kept_whole() {
    let keys = "sources.r.useFlumeEventFormat = true\nsources.r.setTopicHeader = false";
    let (broker, site) = site_of("in-avro", 1, &[keys]);
    let event = "\x04\x12timestamp\x027\x06key\x06old\0\x04hi";
    let values = [event, "plain text", &format!("{event} and more")];
    broker.produce(
        "in-avro",
        values.map(|value| Record { key: Some("new".into()), ..Record::of(value) }),
        &[],
    );
    site.drain().assert_says(0, &["offset 1 of in-avro-0 is not in Flume's event format"]);
    let events = events(&site);
    let headers = json!({"timestamp": "7", "key": "new", "partition": "0", "offset": "0"});
    assert_eq!(events[0], (json!("hi"), headers));
    assert_eq!([&events[1].0, &events[2].0], values[1..].iter().collect::<Vec<_>>()[..]);
    assert_ne!(events[2].1["timestamp"], "7");
}

#[test]
#[ignore = "needs Java and Maven"]
fn every_codec_is_read_and_a_damaged_batch_is_never_passed_over() {
    let (broker, site) = site_of("in-codecs", 1, &[]);
    let mut input = String::new();
    for codec in ["gzip", "snappy", "none", "lz4", "zstd"] {
        let text = lines(codec, 0..500);
        broker.produce("in-codecs", text.lines().map(Record::of), &[&format!("compression.type={codec}")]);
        input += &text;
    }
    let path = broker.path(&first_segment("in-codecs"));
    let place = fs::read(&path).unwrap().windows(16).position(|bytes| bytes == b"00none 000000250").unwrap();
    let overwrite = |byte| File::options().write(true).open(&path)?.write_all_at(&[byte], place as u64);
    overwrite(b'?').unwrap();
    let agent = site.start();
    wait_until("the status tells", || site.run("status").stdout.contains("source r is stalled: "));
    assert!(agent.log().contains("CRC32C") && !site.output().contains("lz4"));
    overwrite(b'0').unwrap();
    site.wait_for_output(input.len());
    agent.stop();
    assert_eq!(site.output(), input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn compaction_leaves_gaps_that_are_no_loss() {
    let broker = Broker::shared();
    broker.ask("create in-compact 1 cleanup.policy=compact segment.ms=1 min.cleanable.dirty.ratio=0");
    let site = Site::new(&[&source(broker, "in-compact"), TO_FILE_ROLL]);
    let keyed = |key: u64| Record { key: Some(vec![b'a' + key as u8]), ..Record::of(key.to_string()) };
    broker.produce("in-compact", [0, 1, 1, 1, 2, 2].map(keyed), &[]);
    broker.produce("in-compact", [keyed(3)], &[]);
    wait_until("it is compacted", || broker.consume("in-compact", &[]).len() == 4);
    assert!(!site.drain().stderr.contains("removed"));
    assert_eq!(site.output(), "0\n1\n2\n3\n");
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_kafka_sink_does_not_send_events_back_to_their_topic_even_hops_later() {
    let broker = Broker::shared();
    let topics = ["in-loop", "in-loop-avro", "in-loop-copy", "in-loop-far", "in-loop-chosen"];
    topics.iter().for_each(|topic| drop(broker.ask(&format!("create {topic} 1"))));
    let [first, avro, copy, far, chosen] = topics;
    feed(broker, first, 0..1, 0..10);
    Site::new(&[&source(broker, first), &sink(broker, avro), "sinks.k.useFlumeEventFormat = true"]).drain();
    let pass_on = |group: &str, keys: &[&str]| {
        let own =
            format!("sources.r.useFlumeEventFormat = true\nsources.r.kafka.consumer.group.id = {group}");
        Site::new(&[&[&*source(broker, avro), &own], keys].concat()).drain();
    };
    pass_on(copy, &[&sink(broker, copy)]);

    let interceptor = format!(
        "sources.r.interceptors = i
         sources.r.interceptors.i.type = static
         sources.r.interceptors.i.preserveExisting = false
         sources.r.interceptors.i.key = topic
         sources.r.interceptors.i.value = {chosen}"
    );
    pass_on(chosen, &[&sink(broker, copy), &interceptor]);

    let listening = "sources.r.type = avro\nsources.r.bind = 127.0.0.1\nsources.r.port = 0";
    let collector = Site::new(&[listening, &sink(broker, far)]);
    let agent = collector.start();
    pass_on(
        far,
        &[&format!("sinks.k.type = avro\nsinks.k.hostname = 127.0.0.1\nsinks.k.port = {}", agent.port())],
    );
    wait_until("it has delivered", || collector.backlog() == Some(0));
    agent.stop();
    assert_eq!(topics.map(|topic| broker.numbers(&format!("ends {topic}"))), [[10]; 5]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_drain_ends_in_topics_whose_partitions_have_the_same_numbers() {
    let keys = "sources.r.kafka.topics = in-ends,in-ends-2\nsources.r.kafka.consumer.isolation.level = read_committed";
    let (broker, site) = site_of("in-ends", 1, &[keys]);
    broker.ask("create in-ends-2 1");
    for topic in ["in-ends", "in-ends-2"] {
        broker.produce(topic, [Record::of("aborted")], &["transactional.id=in-ends", "abort"]);
        wait_until("the marker is written", || broker.numbers(&format!("ends {topic}")) == [2]);
    }
    let input = feed(broker, "in-ends-2", 0..1, 0..1000);
    site.drain();
    assert_exact(&site.output(), &input);
    // Now neither has a record before its end.
    for (topic, end) in [("in-ends", 4), ("in-ends-2", 1004)] {
        broker.produce(topic, [Record::of("aborted")], &["transactional.id=in-ends", "abort"]);
        wait_until("the marker is written", || broker.numbers(&format!("ends {topic}")) == [end]);
    }
    site.drain().assert_says(0, &["delivered 0 events"]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_reset_is_honoured_once_and_lost_offsets_repeat_nothing() {
    let (broker, site) = site_of("in-reset", 2, &[LATEST]);
    feed(broker, "in-reset", 0..2, 0..10);
    site.drain().assert_says(0, &["is not earliest; reading from offset 10", "delivered 0 events"]);
    // The start was committed, so `latest` does not apply again.
    let mut input = feed(broker, "in-reset", 0..2, 10..20);
    site.drain();
    assert_exact(&site.output(), &input);

    // Back in one partition, and forward in the other.
    feed(broker, "in-reset", 1..2, 20..30);
    broker.ask("reset in-reset in-reset 5 28");
    site.drain().assert_says(0, &["in-reset-0 was set by another program; reading from offset 5"]);
    input += &(lines(0, 5..20) + &lines(1, 28..30));
    site.drain().assert_says(0, &["delivered 0 events"]);

    broker.ask("forget in-reset");
    input += &feed(broker, "in-reset", 0..1, 20..25);
    site.drain().assert_says(0, &["is gone, and the log has its own"]);
    assert_exact(&site.output(), &input);

    site.configure(&[
        &source(broker, "in-reset"),
        TO_FILE_ROLL,
        "sources.r.kafka.consumer.group.id = in-reset-2",
    ]);
    site.drain().assert_says(0, &["delivered 55 events"]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn offsets_in_zookeeper_make_the_operator_choose() {
    let broker = Broker::shared();
    broker.ask("create in-zookeeper 1");
    feed(broker, "in-zookeeper", 0..1, 0..10);
    let site = Site::new(&[
        "sources.r.type = org.apache.flume.source.kafka.KafkaSource
         sources.r.zookeeperConnect = 127.0.0.1:2181
         sources.r.topic = in-zookeeper
         sources.r.groupId = in-zookeeper",
        &format!("sources.r.kafka.bootstrap.servers = {}", broker.address()),
        TO_FILE_ROLL,
    ]);
    Finished::of(site.agent().arg("--drain"))
        .assert_says(2, &["those in ZooKeeper are not read", "choose where"]);
    broker.ask("reset in-zookeeper in-zookeeper 4");
    site.drain();
    assert_exact(&site.output(), &lines(0, 4..10));
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_topic_that_is_created_anew_is_read_from_its_beginning() {
    let broker = Broker::shared();
    let site = Site::new(&[&source(broker, "in-anew"), TO_FILE_ROLL, LATEST]);
    site.drain().assert_says(0, &["topic in-anew does not exist yet"]);
    let mut input = String::new();
    // Longer than the one before and shorter, with the agent stopped and running.
    let mut agent = None;
    for (round, count) in [10, 30, 5, 20, 3].into_iter().enumerate() {
        let _ = broker.attempt("delete in-anew");
        broker.ask("create in-anew 1");
        let first = 100 * round as u64;
        input += &feed(broker, "in-anew", 0..1, first..first + count);
        match round {
            ..2 => drop(site.drain()),
            _ => drop(agent.get_or_insert_with(|| site.start())),
        }
        wait_until("all of it is read", || site.output().contains(&lines(0, first..first + count)));
    }
    assert!(agent.unwrap().stop().contains("in-anew-0 has been created anew"));
    let mut output: Vec<_> = site.output().split_inclusive('\n').map(str::to_owned).collect();
    // A running agent may read on in the new topic for a moment, before it learns that it is new.
    output.sort();
    output.dedup();
    assert_exact(&output.concat(), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn records_that_kafka_removed_unread_are_reported() {
    let (broker, site) = site_of("in-gap", 1, &[LATEST]);
    site.drain();
    feed(broker, "in-gap", 0..1, 0..20);
    broker.ask("trim in-gap 0 7");
    site.drain().assert_says(0, &["Kafka removed 7 offsets of in-gap-0 before they were read"]);
    assert_exact(&site.output(), &lines(0, 7..20));

    // The same under a running agent.
    let agent = site.start();
    feed(broker, "in-gap", 0..1, 20..21);
    wait_for_commits(broker, "in-gap");
    agent.signal(Signal::STOP);
    // This answers the fetch that is waiting, if one is.
    feed(broker, "in-gap", 0..1, 21..22);
    std::thread::sleep(std::time::Duration::from_millis(500));
    feed(broker, "in-gap", 0..1, 22..40);
    broker.ask("trim in-gap 0 30");
    agent.signal(Signal::CONT);
    wait_for_commits(broker, "in-gap");
    assert!(agent.stop().contains("before they were read; reading from offset 30"));
    assert!(site.output().ends_with(&lines(0, 30..40)));
}

#[test]
#[ignore = "needs Java and Maven"]
fn transactions_leave_no_lag_and_end_a_drain() {
    let (broker, site) = site_of("in-txn", 1, &["sources.r.kafka.consumer.isolation.level = read_committed"]);
    let write = |numbers, settings: &[&str]| {
        let settings = [&["transactional.id=in-txn"], settings].concat();
        broker.produce("in-txn", lines(0, numbers).lines().map(Record::of), &settings);
    };
    let has_marker = |end| wait_until("the marker is written", || broker.numbers("ends in-txn") == [end]);
    write(0..5, &[]);
    write(5..10, &["abort"]);
    write(10..15, &[]);
    has_marker(18);
    assert!(!site.drain().stderr.contains("removed"));
    assert_eq!(broker.numbers("offsets in-txn in-txn"), [18]);
    write(15..20, &["abort"]);
    has_marker(24);
    site.drain();
    let agent = site.start();
    write(20..25, &[]);
    has_marker(30);
    wait_for_commits(broker, "in-txn");
    agent.stop();
    assert_exact(&site.output(), &[0..5, 10..15, 20..25].map(|numbers| lines(0, numbers)).concat());
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_pattern_finds_new_topics_and_partitions_and_misses_none_of_their_records() {
    let pattern = r"sources.r.kafka.topics.regex = in-pattern(-\\p{Digit}++)?";
    let (broker, site) = site_of("in-pattern", 1, &[pattern, LATEST]);
    for other in ["in-pattern-x", "not-in-pattern"] {
        broker.ask(&format!("create {other} 1"));
    }
    site.drain();
    for other in ["in-pattern-x", "not-in-pattern"] {
        feed(broker, other, 0..1, 900..901);
    }
    let agent = site.start();
    let mut input = feed(broker, "in-pattern", 0..1, 0..10);
    site.wait_for_output(input.len());
    broker.ask("create in-pattern-1 1");
    broker.ask("grow in-pattern 2");
    input += &(feed(broker, "in-pattern-1", 0..1, 10..20) + &feed(broker, "in-pattern", 1..2, 0..10));
    site.wait_for_output(input.len());

    // After a kill it would get its old share back, if it did not notice.
    wait_for_commits(broker, "in-pattern");
    drop(agent);
    broker.ask("grow in-pattern 3");
    broker.ask("create in-pattern-2 1");
    broker.ask("delete in-pattern-1");
    input += &(feed(broker, "in-pattern", 2..3, 0..10) + &feed(broker, "in-pattern-2", 0..1, 20..30));
    site.drain();
    assert_exact(&site.output(), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_full_channel_keeps_its_place_in_the_group() {
    let impatient = "sources.r.kafka.consumer.session.timeout.ms = 5000
                     sources.r.kafka.consumer.max.poll.interval.ms = 5000";
    let (broker, site) = site_of("in-full", 2, &[STALLED, impatient]);
    // Random, so that the log cannot compress it.
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = || std::iter::repeat_with(|| rng.alphanumeric()).take(1000).collect::<String>();
    let input: String = (0..4000).map(|number| format!("{number} {}\n", noise())).collect();
    broker.produce("in-full", input.lines().map(Record::of), &[]);
    let agent = site.start();
    agent.wait_for_log("intake waits");
    std::thread::sleep(std::time::Duration::from_secs(6));
    assert!(broker.numbers("offsets in-full in-full").iter().sum::<i64>() < 4000);
    fs::create_dir(site.path("later")).unwrap();
    wait_for_commits(broker, "in-full");
    wait_until("all is delivered", || site.backlog() == Some(0));
    assert!(!agent.stop().contains("maximum poll interval"));
    assert_once(&output_in(&site.path("later")), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn kills_leave_hdfs_and_a_second_channel_exact() {
    let (broker, site) = site_of("in-kills", 4, &[]);
    let mut cluster = Cluster::start(&site.path("cluster"), &["--datanodes", "1"]);
    let to_hdfs = format!("sinks.k.hdfs.path = {}/out\nsinks.k.hdfs.rollCount = 1500", cluster.url);
    // So long that the test would fail if a start had to wait for the group to miss the last one.
    let session = "sources.r.kafka.consumer.session.timeout.ms = 290000";
    site.configure(&[&source(broker, "in-kills"), TO_FILES, &to_hdfs, SECOND_CHANNEL, session]);
    let input = while_feeding(broker, "in-kills", 4, || kill_often(&site, 30, 1000));
    assert!(!site.print("replay --channel c --count 1").is_empty(), "no agent lived to read");
    site.drain();
    assert_exact(&fetch(&mut cluster, "/out", &site), &input);
    assert_exact(&output_in(&site.path("second")), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_broker_that_is_frozen_or_killed_loses_and_repeats_nothing() {
    let broker = Broker::start(&[]);
    broker.ask("create logs 3");
    let site = Site::new(&[&source(&broker, "logs"), TO_FILE_ROLL]);
    let mut input = feed(&broker, "logs", 0..3, 0..20_000);
    let agent = site.start();
    site.wait_for_output(1);
    broker.signal(Signal::STOP);
    agent.wait_for_log("source r is stalled");
    let has_problems = || site.status()["problems"] != json!([]);
    wait_until("the status tells", has_problems);
    broker.signal(Signal::CONT);
    agent.wait_for_log("source r has recovered");
    wait_until("the status is clear", || !has_problems());

    input += &feed(&broker, "logs", 0..3, 20_000..40_000);
    broker.restart();
    input += &feed(&broker, "logs", 0..3, 40_000..41_000);
    site.wait_for_output(input.len());

    // It stops in order without the broker, and waits for it at a start.
    broker.signal(Signal::STOP);
    assert!(!agent.stop().contains("WARN source r: Kafka's client"));
    let agent = site.start();
    agent.wait_for_log("source r is stalled");
    broker.signal(Signal::CONT);
    input += &feed(&broker, "logs", 0..3, 41_000..42_000);
    wait_for_commits(&broker, "logs");
    site.wait_for_output(input.len());
    agent.stop();
    assert_exact(&site.output(), &input);

    // A power cut takes the broker's last records, and new ones get their offsets.
    let segment = File::options().write(true).open(broker.path(&first_segment("logs"))).unwrap();
    let length = segment.metadata().unwrap().len();
    input += &feed(&broker, "logs", 0..1, 50_000..50_100);
    site.drain();
    broker.signal(Signal::KILL);
    segment.set_len(length).unwrap();
    broker.restart();
    input += &feed(&broker, "logs", 0..1, 60_000..60_010);
    site.drain().assert_says(0, &["logs-0 has lost records from its end"]);

    // The same under a running agent.
    let (agent, length) = (site.start(), segment.metadata().unwrap().len());
    input += &feed(&broker, "logs", 0..1, 61_000..61_100);
    site.wait_for_output(input.len());
    broker.signal(Signal::KILL);
    segment.set_len(length).unwrap();
    broker.restart();
    input += &feed(&broker, "logs", 0..1, 62_000..62_010);
    site.wait_for_output(input.len());
    agent.stop();

    // Another cluster has other records at the same offsets.
    let other = Broker::shared();
    other.ask("create logs 1");
    input += &feed(other, "logs", 0..1, 70_000..70_010);
    site.configure(&[&source(other, "logs"), TO_FILE_ROLL]);
    site.drain();
    assert_exact(&site.output(), &input);
}
