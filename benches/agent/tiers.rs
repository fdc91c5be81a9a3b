//! From one agent to another: on loopback, over a long link, after an outage, and in a crowd.

#[path = "../../tests/support/link.rs"]
#[expect(dead_code, reason = "the tests use more of it")]
mod link;

use std::fs;
use std::io::{Read, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use flumen_wire::rpc::{Answer, Answers, Caller, Dialect, Stamp, greet};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::task::JoinSet;

use crate::common::access_line;
use crate::input::{Input, long_line};
use crate::job::{FILE_ROLL_SINK, Job};
use crate::process::{Cost, Process, visible_bytes};
use crate::sockets::{connect, free_port, job};
use crate::{Contender, USUAL_LINES, compare};
use link::{Fault, Link, Shape};

/// Large batches, since its file channel syncs for each.
const FOR_FLUME: &str = "
    sources.r.batchSize = 10000
    sinks.k.batch-size = 10000
    sinks.k.sink.batchSize = 10000
    channels.c.capacity = 3000000
    channels.c.checkpointDir = {work}/checkpoint
    channels.c.dataDirs = {work}/channel";

const FLUME_TIME: Duration = Duration::from_secs(15);
const TIME_LIMIT: Duration = Duration::from_secs(120);

fn sender(input: &Input, kind: &str, port: u16, keys: &str) -> Job {
    Job::tailing(
        input,
        &format!("sinks.k.type = {kind}\nsinks.k.hostname = 127.0.0.1\nsinks.k.port = {port}\n{keys}"),
    )
}

/// A Flumen that listens on the port that is returned.
fn collector(kind: &str, keys: &str) -> (Job, Process, u16) {
    let port = free_port();
    let job = job(kind, port, keys);
    let process = Process::start(&mut job.command());
    connect(port);
    (job, process, port)
}

fn share(collector: &Job, input: &Input) -> f64 {
    visible_bytes(&collector.path("out")) as f64 / input.bytes as f64
}

/// A file is tailed by one agent and written by another. The memory is the larger one's.
pub fn hops(input: &Input) {
    let ours = |kind, keys| {
        let (to, mut collecting, port) = collector(kind, FILE_ROLL_SINK);
        let from = sender(input, kind, port, keys);
        let cost = Process::start(&mut from.command()).watch(TIME_LIMIT, |_| share(&to, input));
        Cost { peak_mib: cost.peak_mib.max(collecting.watch(TIME_LIMIT, |_| 1.0).peak_mib), ..cost }
    };
    // From the first output, which leaves out the start of the JVMs.
    let flume = || {
        let port = free_port();
        let (to, from) = (
            job("avro", port, &[FILE_ROLL_SINK, FOR_FLUME].concat()),
            sender(input, "avro", port, FOR_FLUME),
        );
        let _collecting = Process::start(&mut to.flume());
        connect(port);
        let mut sending = Process::start(&mut from.flume());
        sending.watch(TIME_LIMIT, |_| visible_bytes(&to.path("out")) as f64);
        sending.restart_clock();
        sending.watch(FLUME_TIME, |_| share(&to, input))
    };
    let mut contenders: Vec<Contender<'_>> = vec![
        ("Flumen, `avro`", Box::new(|| ours("avro", ""))),
        ("Flumen, `thrift`", Box::new(|| ours("thrift", ""))),
        ("Flumen, a header for each line", Box::new(|| ours("avro", "sources.r.byteOffsetHeader = true"))),
    ];
    if crate::peers::has_java() {
        contenders.insert(0, ("Flume, file channels", Box::new(flume)));
    }
    compare("Two hops on loopback", input, &contenders);
}

/// From the start of the sender to its exit.
pub fn long_link() {
    const RATE: u64 = 100_000_000 / 8;
    println!("| 100 Mbit/s, 100 ms | Link used | Thousand lines/s | Bytes a line |\n|---|---|---|---|");
    for (title, input) in [
        ("Access log", Input::generate(1, 4 * USUAL_LINES, access_line)),
        ("16 KB lines of random letters", Input::generate(1, 15_000, long_line)),
    ] {
        let (_job, _collecting, port) = collector("avro", "sinks.k.type = null");
        let link =
            Link::new(Shape { round_trip: Duration::from_millis(100), bytes_per_second: Some(RATE) }, port);
        let (seconds, bytes) =
            (sender(&input, "avro", link.port, "").drain().seconds, link.forwarded_bytes());
        let (used, rate) = (100.0 * bytes as f64 / RATE as f64 / seconds, input.lines as f64 / seconds / 1e3);
        println!("| {title} | {used:.1}% | {rate:.1} | {} |", bytes / input.lines);
    }
    println!();
}

/// The link takes connections and carries nothing, which is the slowest outage to notice the end of.
pub fn outage() {
    println!(
        "| Backlog | Delivery resumes after | Sender's peak MiB before | After | Collector's |\n|---|---|---|---|---|"
    );
    for lines in [2_500_000, 25_000_000] {
        let input = Input::generate(1, lines, access_line);
        let (to, mut collecting, port) = collector("avro", FILE_ROLL_SINK);
        let link = Link::new(Shape::default(), port);
        link.stay(Some(Fault::Silence));
        let from = sender(&input, "avro", link.port, "");
        let mut sending = Process::start(&mut from.command());
        let is_read = || {
            fs::read_to_string(from.path("positions.json"))
                .is_ok_and(|view| view.contains(&input.bytes.to_string()))
        };
        let before = sending.watch(TIME_LIMIT, |_| f64::from(u8::from(is_read())));
        // The worst moment is just after an attempt has begun.
        let attempts = link.accepted();
        while link.accepted() == attempts {
            sleep(Duration::from_millis(1));
        }
        link.stay(None);
        sending.restart_clock();
        let resumed = sending.watch(TIME_LIMIT, |_| visible_bytes(&to.path("out")) as f64);
        let after = sending.watch(TIME_LIMIT, |_| share(&to, &input));
        assert_eq!(visible_bytes(&to.path("out")), input.bytes);
        let [before, after, collector] =
            [before, after, collecting.watch(TIME_LIMIT, |_| 1.0)].map(|cost| cost.peak_mib);
        println!(
            "| {} MB | {:.1} s | {before:.0} | {after:.0} | {collector:.0} |",
            input.bytes / 1_000_000,
            resumed.seconds
        );
    }
    println!();
}

/// Each sender waits for its answer before it sends again.
pub fn crowd() {
    println!(
        "| Senders | Lines a call | Thousand calls/s | Calls a sync | Peak MiB |\n|---|---|---|---|---|"
    );
    for (senders, lines) in [(1, 1), (500, 1), (500, 100), (500, 1000)] {
        let (port, monitor) = (free_port(), free_port());
        let job = job("avro", port, "sinks.k.type = null");
        let watched = ["-Dflume.monitoring.type=http".into(), format!("-Dflume.monitoring.port={monitor}")];
        let mut collecting = Process::start(job.command().args(watched));
        connect(port);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let began = Instant::now();
        let calls = runtime.block_on(async {
            let all = JoinSet::from_iter(
                (0..senders).map(|series| call_for(Duration::from_secs(4), port, series, lines)),
            );
            all.join_all().await.into_iter().sum::<u64>() as f64
        });
        let (rate, syncs) = (calls / began.elapsed().as_secs_f64() / 1e3, syncs(monitor));
        let peak = collecting.watch(TIME_LIMIT, |_| 1.0).peak_mib;
        println!("| {senders} | {lines} | {rate:.1} | {:.1} | {peak:.0} |", calls / syncs);
    }
    println!();
}

/// With those that record deliveries.
fn syncs(monitor: u16) -> f64 {
    let (mut stream, mut page) = (connect(monitor), String::new());
    stream.write_all(b"GET /prometheus HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    let line = page.lines().find(|line| line.starts_with("flumen_channel_syncs_total")).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

/// Returns how many calls were answered.
async fn call_for(time: Duration, port: u16, series: u128, lines: u64) -> u64 {
    let (mut stream, began) =
        (BufReader::new(tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap()), Instant::now());
    let dialect = greet(&mut stream, Dialect::Avro).await.unwrap();
    let (mut caller, mut answers, mut events) =
        (Caller::new(dialect).unwrap(), Answers::new(dialect), Vec::new());
    let mut rng = fastrand::Rng::with_seed(series as u64);
    for number in 0..lines {
        let mut line = Vec::new();
        access_line(&mut rng, number, &mut line);
        caller.put_headers(0, std::iter::empty(), &mut events);
        caller.put_body(&line, &mut events);
    }
    let mut calls = 0;
    while began.elapsed() < time {
        let stamp =
            Stamp { series, first: calls * lines, settled: calls * lines, appended: vec![(lines as u32, 0)] };
        stream.write_all(&caller.call(lines as usize, &events, Some(&stamp)).unwrap()).await.unwrap();
        assert_eq!(answers.next(&mut stream).await.unwrap(), Answer::Stored);
        calls += 1;
    }
    calls
}
