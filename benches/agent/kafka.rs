//! Into Kafka, beside Kafka's own load tool.

#[path = "../../tests/support/kafka.rs"]
#[expect(dead_code, reason = "the tests use more of it")]
mod broker;

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Command;

use crate::common::scratch;
use crate::input::Input;
use crate::job::Job;
use crate::process::{Cost, Process};
use crate::{Contender, compare};
use broker::{Broker, script};

const PARTITIONS: usize = 3;

/// Both clients get these. The sizes are our defaults, and faster for Java too than its own.
const SETTINGS: [(&str, &str); 2] = [
    ("uncompressed", "acks=all batch.size=262144 linger.ms=5"),
    ("lz4", "acks=all batch.size=262144 linger.ms=5 compression.type=lz4"),
];

/// The tool picks its records among so many lines of the input, which it keeps in memory.
const SAMPLE_LINES: usize = 50_000;

pub fn measure(input: &Input) {
    if ["java", "mvn"].iter().any(|program| Command::new(program).arg("--version").output().is_err()) {
        return println!("Kafka: not measured, since it needs java and mvn.\n");
    }
    let mut command = script("broker");
    command.env("KAFKA_OPTS", "-XX:TieredStopAtLevel=4");
    let broker = Broker::start_by(command, &["log.segment.delete.delay.ms=0"]);
    for (title, settings) in SETTINGS {
        produce(&broker, input, title, settings);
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
    let job = |topic: &str| {
        let keys: String =
            settings.split(' ').map(|setting| format!("\nsinks.k.kafka.producer.{setting}")).collect();
        let place =
            format!("sinks.k.kafka.bootstrap.servers = {}\nsinks.k.kafka.topic = {topic}", broker.address());
        Job::tailing(input, &format!("sinks.k.type = kafka\n{place}{keys}"))
    };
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

/// By the tool's own clock, which leaves out the start of its JVM.
fn producer_tool(broker: &Broker, input: &Input, topic: &str, settings: &str) -> Cost {
    let work = scratch();
    let (sample, report) = (work.path().join("sample"), work.path().join("report"));
    let lines = BufReader::new(File::open(&input.files[0]).unwrap()).lines().take(SAMPLE_LINES);
    fs::write(&sample, lines.map(|line| line.unwrap() + "\n").collect::<String>()).unwrap();
    let tool = script("producer-perf");
    // A process's output is not kept, so a shell puts it in a file.
    let mut command = Command::new("bash");
    command.args(["-c", r#"exec "$@" >"$0""#]).arg(&report).arg(tool.get_program()).args(tool.get_args());
    command.args(["--topic", topic, "--throughput", "-1", "--num-records", &input.lines.to_string()]);
    command.arg("--payload-file").arg(&sample).arg("--producer-props").args(settings.split(' '));
    let cost = Process::start(command.arg(format!("bootstrap.servers={}", broker.address()))).finish();
    let report = fs::read_to_string(report).unwrap();
    let (before, _) = report.rsplit_once(" records/sec").unwrap();
    let rate: f64 = before.rsplit(' ').next().unwrap().parse().unwrap();
    Cost { seconds: input.lines as f64 / rate, ..cost }
}
