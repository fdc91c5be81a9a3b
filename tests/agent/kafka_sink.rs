//! The `kafka` sink, on a real broker. Java's client reads what it writes.

use std::collections::BTreeSet;
use std::net::TcpListener;

use flumen_wal::{Batch, Change};
use rustix::process::Signal;

use crate::support::kafka::{Broker, Record};
use crate::support::lines::{assert_exact, assert_once, lines};
use crate::support::{Site, TAIL, events, wait_until};

/// Tails `in/app.log` into a topic, with further keys of the sink.
pub fn site(address: &str, topic: &str, keys: &str) -> Site {
    let sink = format!(
        "type = org.apache.flume.sink.kafka.KafkaSink\nbrokerList = {address}\ntopic = {topic}\n{keys}"
    );
    let keys = sink.lines().map(str::trim).filter(|line| !line.is_empty());
    Site::new(&[TAIL, &keys.map(|line| format!("sinks.k.{line}\n")).collect::<String>()])
}

pub fn text(records: &[Record]) -> String {
    records.iter().map(|record| format!("{}\n", record.text())).collect()
}

/// Puts events into the site's log, in one batch.
pub fn append<'a>(site: &Site, events: impl IntoIterator<Item = (&'a str, Vec<(&'a str, &'a str)>)>) {
    let mut batch = Batch::new();
    events.into_iter().for_each(|(body, headers)| batch.push_with_headers(body.as_bytes(), headers));
    events::open(site).append(&batch, &[]).unwrap();
}

pub fn letters(site: &Site) -> BTreeSet<String> {
    let body =
        |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["body"].as_str().unwrap().to_owned();
    site.print("dead-letters show").lines().map(body).map(|body| body.chars().take(20).collect()).collect()
}

#[test]
fn check_reads_old_keys_and_connects_to_nothing() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let good =
        site(&address, "logs-%Y", "requiredAcks = 0\nbatchSize = 20\nkafka.producer.metric.reporters = a.B");
    good.run("check")
        .assert_says(0, &["/logs-%Y", "requiredAcks: 1 is used", "metric.reporters: has no equivalent"]);
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    let bad = site(
        &address,
        "a b",
        "defaultPartitionId = -1\nkafka.producer.ssl.secure.random.implementation = x
        kafka.producer.security.protocol = SSL",
    );
    bad.run("check").assert_says(2, &["cannot be a topic", "cannot be a partition", "cannot be honoured"]);
}

#[test]
fn a_peer_that_takes_requests_and_never_answers_keeps_no_stop_waiting() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let keys = "kafka.producer.socket.connection.setup.timeout.ms = 1000";
    let site = site(&listener.local_addr().unwrap().to_string(), "logs", keys);
    site.write("in/app.log", lines(1, 0..200_000));
    let agent = site.start_with_backlog(200_000);
    agent.wait_for_log(
        "sink k is stalled and will keep trying: no broker acknowledges records for topic logs",
    );
    assert!(agent.peak_data_mib() < 64);
    assert_eq!(agent.stop().matches(" WARN ").count(), 2, "the stall, and the stop");
    assert_eq!(site.backlog(), Some(200_000));
}

#[test]
#[ignore = "needs java and mvn"]
fn java_reads_every_compression_in_order() {
    let (broker, mut input) = (Broker::shared(), String::new());
    broker.ask("create sink-codecs 1");
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        // A window that is smaller than a batch of the log.
        let keys =
            format!("kafka.producer.compression.type = {codec}\nkafka.producer.buffer.memory = 500000");
        let site = site(&broker.address(), "sink-codecs", &keys);
        site.write("in/app.log", lines(codec, 0..10_000));
        input += &lines(codec, 0..10_000);
        site.drain().assert_says(0, &["delivered 10000 events"]);
    }
    assert_exact(&text(&broker.consume("sink-codecs", &[])), &input);
}

#[test]
#[ignore = "needs java and mvn"]
fn keys_land_where_javas_client_puts_them() {
    let broker = Broker::shared();
    let keys: Vec<_> = (0..300).map(|number| "kä€".repeat(number % 5) + &"7".repeat(number / 5)).collect();
    broker.ask("create sink-keys 7");
    broker.ask("create sink-keys-java 7");
    let keyed = |key: &String| Record { key: Some(key.clone().into()), ..Record::of(key) };
    broker.produce("sink-keys-java", keys.iter().map(keyed), &[]);
    let site = site(&broker.address(), "sink-keys", "");
    append(&site, keys.iter().map(|key| (&**key, vec![("key", &**key)])));
    site.drain();
    let [ours, javas] = ["sink-keys", "sink-keys-java"].map(|topic| {
        Vec::from_iter(
            broker.consume(topic, &[]).into_iter().map(|record| Record { timestamp: None, ..record }),
        )
    });
    assert_eq!((ours.len(), ours.last().unwrap().partition), (keys.len(), Some(6)));
    assert_eq!(ours, javas);
}

#[test]
#[ignore = "needs java and mvn"]
fn headers_choose_the_topic_partition_and_time_but_never_a_loop() {
    let broker = Broker::shared();
    for topic in ["sink-web-2023", "sink-named"] {
        broker.ask(&format!("create {topic} 3 retention.ms=-1"));
    }
    let keys =
        "partitionIdHeader = p\ndefaultPartitionId = 1\ntimestampHeader = timestamp\nheader.app = origin";
    let site = site(&broker.address(), "sink-%{app}-%Y", &format!("{keys}\nuseFlumeEventFormat = true"));
    let mark = Change::put(flumen_wire::kafka::source_topic_key("sink-read"), &0u64);
    events::open(&site).append(&Batch::new(), &[mark]).unwrap();
    let (app, time) = (("app", "web"), ("timestamp", "1700000000000"));
    append(
        &site,
        [
            ("plain", vec![app, time]),
            ("looping", vec![app, time, ("topic", "sink-read"), ("p", "2")]),
            ("hi", vec![("topic", "sink-named")]),
        ],
    );
    site.drain();
    let found = broker.consume("sink-web-2023", &[]);
    assert_eq!(Vec::from_iter(found.iter().map(|record| record.partition)), [Some(1), Some(2)]);
    assert!(found[1].value.as_ref().unwrap().ends_with(b"looping"));
    assert_eq!(found[0].timestamp, Some(1_700_000_000_000));
    assert_eq!(found[0].headers, [("origin".to_owned(), Some(b"web".to_vec()))]);
    assert_eq!(text(&broker.consume("sink-named", &[])), "\x02\x0atopic\x14sink-named\0\x04hi\n");
}

#[test]
#[ignore = "needs java and mvn"]
fn a_partition_that_was_just_added_takes_events() {
    let broker = Broker::shared();
    broker.ask("create sink-grown 1");
    let by_line = "sources.r.interceptors = i
                   sources.r.interceptors.i.type = regex_extractor
                   sources.r.interceptors.i.regex = ^([0-9])
                   sources.r.interceptors.i.serializers = s
                   sources.r.interceptors.i.serializers.s.name = p";
    let site = Site::new(&[
        TAIL,
        &crate::kafka_source::sink(broker, "sink-grown"),
        "sinks.k.partitionIdHeader = p",
        by_line,
    ]);
    site.write("in/app.log", "0 first\n");
    let agent = site.start();
    wait_until("the first has come", || broker.numbers("ends sink-grown") == [1]);
    site.append("in/app.log", "1 too early\n");
    wait_until("it is refused", || site.run("dead-letters show").stdout.contains("too early"));
    broker.ask("grow sink-grown 2");
    wait_until("it has grown", || broker.attempt("ends sink-grown").is_ok_and(|ends| ends == "1 0"));
    site.append("in/app.log", "1 in time\n");
    wait_until("the last has come", || broker.numbers("ends sink-grown") == [1, 1]);
    agent.stop();
    assert_eq!(letters(&site), ["1 too early".to_owned()].into());
}

#[test]
#[ignore = "needs java and mvn"]
fn a_record_that_is_refused_for_good_is_a_dead_letter_and_its_batch_goes_on() {
    let broker = Broker::shared();
    broker.ask("create sink-strict 1 cleanup.policy=compact max.message.bytes=100000 message.timestamp.after.max.ms=9999");
    let site = site(&broker.address(), "sink-strict", "partitionIdHeader = p\ntimestampHeader = t");
    let (good, key) = (lines(1, 0..3000), ("key", "k"));
    let (large, huge) = ("L".repeat(150_000), "H".repeat(2_000_000));
    let bad = [
        ("no key", vec![]),
        ("future", vec![key, ("t", "99999999999999")]),
        (&large, vec![key]),
        (&huge, vec![key]),
        ("no such partition", vec![key, ("p", "1")]),
        ("no number", vec![key, ("p", "one")]),
        ("no name", vec![key, ("topic", "a/b")]),
        ("Kafka's own", vec![key, ("topic", "__consumer_offsets")]),
    ];
    let mut events: Vec<_> = good.lines().map(|line| (line, vec![("key", line)])).collect();
    bad.iter().enumerate().for_each(|(index, event)| events.insert(300 * index + 1, event.clone()));
    append(&site, events);
    site.drain();
    assert_once(&text(&broker.consume("sink-strict", &[])), &good);
    assert_eq!(letters(&site), bad.iter().map(|(body, _)| body.chars().take(20).collect()).collect());
}

#[test]
#[ignore = "needs java and mvn"]
fn nothing_is_lost_or_repeated_while_a_topic_is_missing_or_the_broker_is_frozen_or_killed() {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    broker.ask("create logs 1");
    // Requests time out and are sent again, so the thawed broker gets them twice.
    let site = site(&broker.address(), "logs", "kafka.producer.request.timeout.ms = 1000");
    let (late, mut input) = (lines("late", 0..1000), lines(1, 0..1000));
    append(&site, late.lines().map(|line| (line, vec![("topic", "late")])));
    site.write("in/app.log", &input);
    let agent = site.start();
    let wait_for = |text: &str, times| wait_until(text, || agent.log().matches(text).count() >= times);
    agent.wait_for_log("topic late does not exist; create it");
    wait_until("the other topic has its events", || broker.numbers("ends logs") == [1000]);
    broker.ask("create late 1");
    wait_for("sink k has recovered", 1);

    for (round, signal) in [(2, Signal::STOP), (3, Signal::KILL)] {
        let before = broker.numbers("ends logs");
        site.append("in/app.log", lines(round, 0..200_000));
        wait_until("records are on their way", || broker.numbers("ends logs") != before);
        broker.signal(signal);
        site.append("in/app.log", lines(round, 200_000..201_000));
        input += &lines(round, 0..201_000);
        wait_for("no broker acknowledges records for topic logs", round - 1);
        if signal == Signal::STOP {
            broker.signal(Signal::CONT)
        } else {
            broker.restart()
        }
        wait_until("all has come", || broker.numbers("ends logs")[0] >= input.lines().count() as i64);
    }
    agent.stop();
    assert_eq!(site.backlog(), Some(0));
    assert_exact(&text(&broker.consume("logs", &[])), &input);
    assert_exact(&text(&broker.consume("late", &[])), &late);
}

#[test]
#[ignore = "needs java and mvn"]
fn senders_that_name_many_missing_topics_stop_nothing() {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    broker.ask("create logs 1");
    let site = site(&broker.address(), "logs", "");
    let names: Vec<_> = (0..700).map(|number| format!("missing-{number}")).collect();
    append(&site, names.iter().map(|name| (&**name, vec![("topic", &**name)])).chain([("good", vec![])]));
    let agent = site.start();
    wait_until("the last event has come", || broker.numbers("ends logs") == [1]);
    assert!(agent.peak_data_mib() < 64);
    agent.stop();
    // A hundred topics are waited for. What the stop found in flight stays in the log too.
    let (buried, waiting) = (letters(&site).len() as u64, site.backlog().unwrap());
    assert!(buried >= 400 && waiting >= 100 && buried + waiting == 700, "{buried} {waiting}");
}
