//! The Kafka channel, against Kafka's own broker, and beside Flume's.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::kafka_groups::{count_repeats, join_and_die, wait_for_members};
use crate::kafka_source::{feed, sink, source, wait_for_commits, while_feeding};
use crate::support::kafka::{Broker, Record};
use crate::support::lines::{assert_exact, assert_once, kill_often, lines};
use crate::support::{Site, TAIL, TO_FILE_ROLL, TO_FILES, output_in, wait_until};

/// Holds its events until it is asked for them.
const SELDOM_ROLLS: &str = "sinks.k.hdfs.rollInterval = 3000";

/// Waits for the folder `later`.
const STUCK: &str = "sinks.k.type = file_roll\nsinks.k.sink.directory = {dir}/later";

/// The channel `c` on `topic`, with a group of the same name.
fn channel(broker: &Broker, topic: &str) -> String {
    format!(
        "channels.c.type = org.apache.flume.channel.kafka.KafkaChannel
         channels.c.kafka.bootstrap.servers = {}
         channels.c.kafka.topic = {topic}
         channels.c.kafka.consumer.group.id = {topic}
         channels.c.kafka.consumer.heartbeat.interval.ms = 200
         channels.c.kafka.consumer.fetch.max.wait.ms = 50",
        broker.address()
    )
}

/// The same with no source, for a topic of plain lines.
fn collector(broker: &Broker, topic: &str) -> String {
    channel(broker, topic) + "\nsources =\nchannels.c.parseAsFlumeEvent = false"
}

/// How many events have been read into the log, and how many of those wait there.
fn inbound(site: &Site) -> Option<(u64, u64)> {
    let status: Value = serde_json::from_str(&site.run("status --json --channel c.in").stdout).ok()?;
    let figure = |name: &str| status["channels"][0][name].as_u64();
    figure("next_offset").zip(figure("backlog_events"))
}

#[test]
fn check_shows_the_parts_that_are_used() {
    let keys = "channels.c.type = org.apache.flume.channel.kafka.KafkaChannel
                channels.c.brokerList = 127.0.0.1:9
                channels.c.topic = logs
                channels.c.groupId = g
                channels.c.readSmallestOffset = true
                channels.c.capacity = 100";
    let writer = "sink c.kafka: c -> kafka://127.0.0.1:9/logs";
    let reader = "source c.kafka: Kafka topic logs at 127.0.0.1:9, group g -> c.in";
    for (more, writes, reads) in [
        (&[TAIL, TO_FILE_ROLL][..], true, true),
        (&[TAIL, "sinks ="], true, false),
        (&[TO_FILE_ROLL, "sources ="], false, true),
    ] {
        let checked = Site::new(&[&[keys], more].concat()).run("check");
        checked.assert_says(0, &[]);
        assert_eq!((checked.stdout.contains(writer), checked.stdout.contains(reader)), (writes, reads));
        assert!(!["unknown key", "no source", "no sink"].iter().any(|words| checked.stderr.contains(words)));
    }
    let site = Site::new(&[keys, TAIL, TO_FILE_ROLL, "channels.c.topic = a,b"]);
    site.run("check").assert_says(2, &["c.topic: \"a,b\" cannot be a topic"]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_drain_and_a_reload_take_events_through_the_topic() {
    let broker = Broker::shared();
    broker.ask("create channel-both 1");
    let keys = channel(broker, "channel-both");
    let site = Site::new(&[&keys, TAIL, TO_FILES]);
    site.append("in/app.log", lines(0, 0..20_000));
    site.drain().assert_says(0, &["delivered 20000 events into 1 file"]);
    assert_eq!(broker.numbers("offsets channel-both channel-both"), [20_000]);

    let agent = site.start_ready();
    for (round, change) in
        ["channels.c.kafka.producer.linger.ms = 1", "sinks.k.hdfs.rollCount = 700"].iter().enumerate()
    {
        site.append("in/app.log", lines(round + 1, 0..5000));
        wait_until("it has come round", || {
            inbound(&site).is_some_and(|(read, _)| read > 20_000 + 5000 * round as u64)
        });
        site.configure(&[&keys, TAIL, TO_FILES, change]);
        assert!(!agent.reload().contains("not reloaded"));
    }
    let input = lines(0, 0..20_000) + &lines(1, 0..5000) + &lines(2, 0..5000);
    site.wait_for_output(input.len());
    assert_eq!(site.status()["problems"], json!([]));
    agent.stop();
    assert_exact(&site.output(), &input);
    assert_eq!(broker.numbers("offsets channel-both channel-both"), [30_000]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_channel_that_starts_at_the_end_delivers_its_own_first_events() {
    let broker = Broker::shared();
    for (topic, key, older) in [
        ("channel-latest", "readSmallestOffset = false", 10),
        ("channel-zookeeper", "zookeeperConnect = 127.0.0.1:9", 0),
    ] {
        broker.ask(&format!("create {topic} 1"));
        feed(broker, topic, 0..1, 0..older);
        let site = Site::new(&[&channel(broker, topic), &format!("channels.c.{key}"), TAIL, TO_FILE_ROLL]);
        site.append("in/app.log", lines("own", 0..100));
        site.drain();
        assert_exact(&site.output(), &lines("own", 0..100));
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_kafka_sink_behind_the_channel_does_not_send_events_back_to_their_topic() {
    let broker = Broker::shared();
    let topics = ["channel-loop-in", "channel-loop", "channel-loop-out"];
    topics.iter().for_each(|topic| drop(broker.ask(&format!("create {topic} 1"))));
    feed(broker, topics[0], 0..1, 0..10);
    Site::new(&[&source(broker, topics[0]), &channel(broker, topics[1]), &sink(broker, topics[2])]).drain();
    assert_eq!(topics.map(|topic| broker.numbers(&format!("ends {topic}"))), [[10]; 3]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn flume_and_flumen_read_each_others_events() {
    let broker = Broker::shared();
    let tagged = "sources.r.interceptors = i
                  sources.r.interceptors.i.type = static
                  sources.r.interceptors.i.key = origin
                  sources.r.interceptors.i.value = web-1";
    let shown = "sinks.k.sink.serializer = header_and_text\nsinks.k.sink.rollInterval = 0";
    broker.ask("create channel-flume 1");
    let keys = channel(broker, "channel-flume");

    // Flume gets both its own events and ours, and we go on from its commit.
    let ours = Site::new(&[&keys, TAIL, tagged, "sinks ="]);
    ours.append("in/app.log", lines("ours", 0..100));
    ours.drain();
    let theirs = Site::new(&[&keys, TAIL, tagged, TO_FILE_ROLL, shown]);
    theirs.append("in/app.log", lines("theirs", 0..100));
    let flume = theirs.spawn(theirs.flume(&[]).current_dir(theirs.path("")));
    wait_until("Flume has taken all", || broker.numbers("offsets channel-flume channel-flume") == [200]);
    flume.end();
    let with_header =
        |text: String| -> String { text.lines().map(|line| format!("{{origin=web-1}} {line}\n")).collect() };
    let wanted = with_header(lines("ours", 0..100) + &lines("theirs", 0..100));
    assert_eq!(theirs.output(), wanted);

    let reader = Site::new(&[&keys, TO_FILE_ROLL, shown, "sources ="]);
    reader.drain().assert_says(0, &["was set by another program", "delivered 0 events"]);
    broker.ask("reset channel-flume channel-flume 0");
    reader.drain();
    assert_eq!(reader.output(), wanted);
}

#[test]
#[ignore = "needs Java and Maven"]
fn offsets_wait_for_delivery_and_little_is_read_ahead() {
    let broker = Broker::shared();
    broker.ask("create channel-ahead 1");
    let input: String = (0..20_000).map(|number| format!("0 {number:01000}\n")).collect();
    broker.produce("channel-ahead", input.lines().map(Record::of), &["compression.type=lz4"]);
    let site = Site::new(&[&collector(broker, "channel-ahead"), STUCK]);
    let agent = site.start();
    wait_until("it has read ahead", || inbound(&site).is_some_and(|(read, _)| read > 8000));
    sleep(Duration::from_secs(1));
    assert!(inbound(&site).unwrap().0 < 10_000);
    agent.stop();
    assert_eq!(broker.numbers("offsets channel-ahead channel-ahead"), [0]);

    // Nobody else has read it, so the backlog is kept, and not read again.
    fs::create_dir(site.path("later")).unwrap();
    site.drain();
    assert_eq!(inbound(&site), Some((20_000, 0)));
    assert_exact(&output_in(&site.path("later")), &input);
    assert_eq!(broker.numbers("offsets channel-ahead channel-ahead"), [20_000]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_dead_agents_backlog_is_left_to_the_one_that_took_over() {
    let broker = Broker::shared();
    broker.ask("create channel-dead 2");
    let keys = collector(broker, "channel-dead") + "\nchannels.c.kafka.consumer.session.timeout.ms = 2000";
    let [dead, other] = [(); 2].map(|()| Site::new(&[&keys, TO_FILES, SELDOM_ROLLS]));
    let mut input = feed(broker, "channel-dead", 0..2, 0..500);
    let agent = dead.start();
    wait_until("it holds them", || inbound(&dead) == Some((1000, 1000)));
    drop(agent);
    other.drain().assert_says(0, &["delivered 1000 events"]);
    input += &feed(broker, "channel-dead", 0..2, 500..600);
    dead.drain().assert_says(0, &["1000 undelivered events are left to", "delivered 200 events"]);
    assert_once(&(other.output() + &dead.output()), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_rebalance_or_a_stop_has_the_sinks_finish_first_and_repeats_nothing() {
    let broker = Broker::shared();
    broker.ask("create channel-handover 4");
    let sites =
        [(); 2].map(|()| Site::new(&[&collector(broker, "channel-handover"), TO_FILES, SELDOM_ROLLS]));
    let holds_some = |site| wait_until("it holds events", || inbound(site).is_some_and(|(_, held)| held > 0));
    let input = while_feeding(broker, "channel-handover", 4, || {
        let first = sites[0].start();
        holds_some(&sites[0]);
        let second = sites[1].start();
        holds_some(&sites[1]);
        first.stop();
        wait_for_members(broker, "channel-handover", 1, 4);
        second.stop();
    });
    sites.iter().for_each(|site| drop(site.drain()));
    assert_once(&(sites[0].output() + &sites[1].output()), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn kills_of_one_agent_repeat_only_what_was_on_its_way_into_the_topic() {
    let broker = Broker::shared();
    broker.ask("create channel-kills 3");
    let plain = "channels.c.parseAsFlumeEvent = false\nsinks.k.hdfs.rollCount = 700";
    let site = Site::new(&[&channel(broker, "channel-kills"), TAIL, TO_FILES, plain]);
    let own = lines("own", 0..20_000);
    site.append("in/app.log", &own);
    let input = while_feeding(broker, "channel-kills", 3, || kill_often(&site, 20, 800)) + &own;
    site.drain();
    wait_for_commits(broker, "channel-kills");
    let in_topic: String =
        broker.consume("channel-kills", &[]).iter().map(|record| record.text().to_owned() + "\n").collect();
    assert_once(&site.output(), &in_topic);
    count_repeats(&in_topic, &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn three_collectors_that_join_and_die_lose_nothing() {
    join_and_die("group-channels", "channels.c", "c.in", &collector(Broker::shared(), "group-channels"));
}
