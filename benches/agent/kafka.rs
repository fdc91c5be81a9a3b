//! Into Kafka and out of it, beside Kafka's own load tools.

#[path = "../../tests/support/kafka.rs"]
#[expect(dead_code, reason = "the tests use more of it")]
mod broker;

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Command;

use crate::common::{access_line, scratch};
use crate::input::Input;
use crate::job::{HDFS_SINK, Job};
use crate::process::{Cost, Process};
use crate::{Contender, USUAL_LINES, compare};
use broker::{Broker, script};

const PARTITIONS: usize = 3;

/// Both clients get these. The sizes are our defaults, and faster for Java too than its own.
const SETTINGS: [(&str, &str); 2] = [
    ("uncompressed", "acks=all batch.size=262144 linger.ms=5"),
    ("lz4", "acks=all batch.size=262144 linger.ms=5 compression.type=lz4"),
];

/// Both consumers get this, which is our default. The tool always turns `check.crcs` off, so we do too.
const FETCH_BYTES: &str = "fetch.max.bytes=1048576";

/// The topic holds the input so many times, so that the tool's JVM is warm for most of it.
const COPIES: u64 = 3;

/// The tool picks its records among so many lines of the input, which it keeps in memory.
const SAMPLE_LINES: usize = 50_000;

pub fn producers(input: &Input) {
    measure(|broker, title, settings| produce(broker, input, title, settings));
}

pub fn consumers() {
    let input = &Input::generate(1, COPIES * USUAL_LINES, access_line);
    measure(|broker, title, settings| consume(broker, input, title, settings));
}

fn measure(compare: impl Fn(&Broker, &str, &str)) {
    if !crate::peers::has_java() {
        return println!("Kafka: not measured, since it needs java and mvn.\n");
    }
    let mut command = script("broker");
    command.env("KAFKA_OPTS", "-XX:TieredStopAtLevel=4");
    let broker = Broker::start_by(command, &["log.segment.delete.delay.ms=0"]);
    for (title, settings) in SETTINGS {
        compare(&broker, title, settings);
    }
}

fn produce(broker: &Broker, input: &Input, title: &str, settings: &str) {
    let runs = Cell::new(0);
    let with_topic = |run: &dyn Fn(&str) -> Cost| {
        let topic = format!("{title}-{}", runs.replace(runs.get() + 1));
        broker.ask(&format!("create {topic} {PARTITIONS}"));
        let cost = run(&topic);
        assert_eq!(broker.numbers(&format!("ends {topic}")).iter().sum::<i64>(), input.lines as i64);
        broker.ask(&format!("delete {topic}"));
        cost
    };
    let job = |topic: &str| writing(broker, input, topic, settings);
    let backlog = |topic: &str| {
        let job = job(topic);
        let lines = File::open(&input.files[0]).unwrap();
        let configuration = fs::read_to_string(job.path("agent.conf")).unwrap();
        fs::write(job.path("agent.conf"), configuration.replace("/.*log", "/none")).unwrap();
        Process::start(job.tool("append").stdin(lines)).finish();
        job.drain()
    };
    let contenders: [Contender<'_>; 3] = [
        (
            "`ProducerPerformance`",
            Box::new(|| with_topic(&|topic| producer_tool(broker, input, topic, settings))),
        ),
        ("Flumen, tailing", Box::new(|| with_topic(&|topic| job(topic).drain()))),
        ("Flumen, from a backlog", Box::new(|| with_topic(&backlog))),
    ];
    compare(&format!("Into Kafka, {PARTITIONS} partitions, {title}"), input, &contenders);
}

fn writing(broker: &Broker, input: &Input, topic: &str, settings: &str) -> Job {
    let keys: String =
        settings.split(' ').map(|setting| format!("\nsinks.k.kafka.producer.{setting}")).collect();
    let place =
        format!("sinks.k.kafka.bootstrap.servers = {}\nsinks.k.kafka.topic = {topic}", broker.address());
    Job::tailing(input, &format!("sinks.k.type = kafka\n{place}{keys}"))
}

fn consume(broker: &Broker, input: &Input, topic: &str, settings: &str) {
    broker.ask(&format!("create {topic} {PARTITIONS}"));
    writing(broker, input, topic, settings).drain();
    let runs = Cell::new(0);
    let group = || format!("{topic}-{}", runs.replace(runs.get() + 1));
    let drain = |sink: &str| {
        let group = group();
        let job = Job::new(&format!(
            "sources.r.type = kafka
             sources.r.kafka.bootstrap.servers = {}
             sources.r.kafka.topics = {topic}
             sources.r.kafka.consumer.group.id = {group}
             sources.r.kafka.consumer.auto.offset.reset = earliest
             sources.r.kafka.consumer.{FETCH_BYTES}
             sources.r.kafka.consumer.check.crcs = false
             {sink}",
            broker.address()
        ));
        let cost = job.drain();
        assert_eq!(
            broker.numbers(&format!("offsets {group} {topic}")).iter().sum::<i64>(),
            input.lines as i64
        );
        cost
    };
    let contenders: [Contender<'_>; 3] = [
        ("`ConsumerPerformance`", Box::new(|| consumer_tool(broker, input, topic, &group()))),
        ("Flumen, into the log", Box::new(|| drain("sinks.k.type = null"))),
        ("Flumen, into the log and files", Box::new(|| drain(HDFS_SINK))),
    ];
    compare(&format!("Out of Kafka, {PARTITIONS} partitions, {topic}"), input, &contenders);
    broker.ask(&format!("delete {topic}"));
}

/// Runs one of Kafka's tools, and returns what it has printed too.
fn run_tool(name: &str, arguments: &[&str]) -> (Cost, String) {
    let (work, tool) = (scratch(), script(name));
    let report = work.path().join("report");
    // A process's output is not kept, so a shell puts it in a file.
    let mut command = Command::new("bash");
    command.args(["-c", r#"exec "$@" >"$0""#]).arg(&report).arg(tool.get_program()).args(tool.get_args());
    (Process::start(command.args(arguments)).finish(), fs::read_to_string(report).unwrap())
}

/// By the tool's own clock, which leaves out the start of its JVM.
fn producer_tool(broker: &Broker, input: &Input, topic: &str, settings: &str) -> Cost {
    let work = scratch();
    let sample = work.path().join("sample");
    let lines = BufReader::new(File::open(&input.files[0]).unwrap()).lines().take(SAMPLE_LINES);
    fs::write(&sample, lines.map(|line| line.unwrap() + "\n").collect::<String>()).unwrap();
    let (count, servers) = (input.lines.to_string(), format!("bootstrap.servers={}", broker.address()));
    let mut arguments = vec!["--topic", topic, "--throughput", "-1", "--num-records", &count];
    arguments.extend(["--payload-file", sample.to_str().unwrap(), "--producer-props", &servers]);
    arguments.extend(settings.split(' '));
    let (cost, report) = run_tool("producer-perf", &arguments);
    let (before, _) = report.rsplit_once(" records/sec").unwrap();
    let rate: f64 = before.rsplit(' ').next().unwrap().parse().unwrap();
    Cost { seconds: input.lines as f64 / rate, ..cost }
}

/// By its own clock too, which includes joining the group.
fn consumer_tool(broker: &Broker, input: &Input, topic: &str, group: &str) -> Cost {
    let work = scratch();
    let settings = work.path().join("settings");
    fs::write(&settings, format!("{FETCH_BYTES}\n")).unwrap();
    let (count, address) = (input.lines.to_string(), broker.address());
    let mut arguments = vec!["--bootstrap-server", &address, "--topic", topic, "--group", group];
    arguments.extend(["--messages", &count, "--consumer.config", settings.to_str().unwrap()]);
    let (cost, report) = run_tool("consumer-perf", &arguments);
    let figures: Vec<_> = report.lines().last().unwrap().split(", ").collect();
    assert_eq!(figures[4], count);
    Cost { seconds: input.lines as f64 / figures[5].parse::<f64>().unwrap(), ..cost }
}
