//! `flumen avro-client`.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::Collector;
use crate::support::lines::{assert_exact, lines};
use crate::support::link::Fault;
use crate::support::{Finished, files_in, wait_until};

/// With `tmp` for its temporary folder.
fn client(collector: &Collector, words: &str) -> Command {
    let words = format!("avro-client {}", words.replace("PORT", &collector.link.port.to_string()));
    let (mut command, tmp) =
        (collector.site.flumen(&Vec::from_iter(words.split(' '))), collector.site.path("tmp"));
    fs::create_dir_all(&tmp).unwrap();
    command.env("TMPDIR", tmp);
    command
}

fn run(collector: &Collector, words: &str) -> Finished {
    let finished = Finished::of(&mut client(collector, words));
    assert_eq!(fs::read_dir(collector.site.path("tmp")).unwrap().count(), 0);
    finished
}

#[test]
fn it_sends_a_file_or_standard_input_with_headers() {
    let collector = Collector::start("avro", "");
    collector.site.write("in/a", "\u{feff}one\r\n\r\nthree");
    collector.site.write("headers", "\u{feff}# who\r\nhost = web1\r\nrack=\r\ncity: \u{6771}\u{4eac}\r\n");
    run(&collector, "-c . -host localhost -p PORT -F in/a -R headers -Dflume.root.logger=INFO,console")
        .assert_says(0, &["sent 3 events to avro localhost:"]);
    let piped = File::open(collector.site.path("in/a")).unwrap();
    Finished::of(client(&collector, "-H 127.0.0.1 --port PORT").stdin(piped))
        .assert_says(0, &["sent 3 events"]);
    let with_headers =
        ["one", "", "three"].map(|body| format!("{{city=\u{6771}\u{4eac}, host=web1, rack=}} {body}"));
    assert_eq!(collector.site.events(), [with_headers, ["one", "", "three"].map(String::from)].concat());
}

#[test]
fn a_folders_files_are_completed_only_once_they_have_arrived() {
    let mut collector = Collector::start("thrift", "");
    let (site, port) = (&collector.site, collector.link.port);
    site.write("props", format!("client.type = thrift\nhosts = h1\nhosts.h1 = 127.0.0.1:{port}"));
    for name in ["b.log", "c", ".hidden", "old.COMPLETED"] {
        site.write(&format!("in/{name}"), lines(name, 0..5));
    }
    let before = files_in(&site.path("in"));
    collector.kill();
    run(&collector, "-P props --dirname in --retry-seconds 0")
        .assert_says(1, &["stopped after sending 0 events"]);
    assert_eq!(files_in(&collector.site.path("in")), before);

    collector.restart();
    run(&collector, "-P props --dirname in").assert_says(0, &["sent 10 events"]);
    run(&collector, "-P props --dirname in").assert_says(0, &["sent 0 events"]);
    collector.site.write("in/c", "again");
    run(&collector, "-P props --dirname in").assert_says(1, &["in/c.COMPLETED exists"]);
    assert_eq!(collector.lines(), lines("b.log", 0..5) + &lines("c", 0..5));
}

#[test]
fn it_outlasts_a_lost_reply_and_a_killed_collector() {
    let mut collector = Collector::start("avro", "");
    let mut child =
        client(&collector, "-H 127.0.0.1 -p PORT --retry-seconds 600").stdin(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    for part in [0..10, 10..50_000] {
        std::io::Write::write_all(&mut pipe, lines("a", part.clone()).as_bytes()).unwrap();
        collector.site.wait_for_events(part.end as usize);
        collector.link.strike(Fault::DropReplies);
    }
    drop(pipe);
    collector.restart();
    collector.link.strike(Fault::Cut);
    assert!(child.wait().unwrap().success());
    assert_exact(&collector.lines(), &lines("a", 0..50_000));
}

#[test]
fn whatever_has_not_arrived_makes_it_fail() {
    let collector = Collector::start("avro", "sources.r.maxRequestBytes = 1000");
    collector.site.write("in/a", format!("a\n{}\nb\n", "x".repeat(2000)));
    run(&collector, "-H 127.0.0.1 -p PORT -F in/a")
        .assert_says(1, &["sending 2 events", "1 line could not be sent"]);
    run(&collector, "-H 127.0.0.1 -p PORT -F in/none").assert_says(1, &["cannot send in/none: No such file"]);
    run(&collector, "-H 127.0.0.1").assert_says(2, &["--port"]);
    collector.site.write("props", "ssl = maybe");
    run(&collector, "-H 127.0.0.1 -p PORT -P props")
        .assert_says(2, &["props:1: error: ssl", "nothing was sent"]);

    let waiting = collector.site.spawn(client(&collector, "-H 127.0.0.1 -p PORT").stdin(Stdio::piped()));
    wait_until("it has begun", || !files_in(&collector.site.path("tmp")).is_empty());
    waiting.signal(Signal::INT);
    waiting.wait_for_log("it was interrupted");
    assert_eq!(fs::read_dir(collector.site.path("tmp")).unwrap().count(), 0);
}
