//! The listening sources. The senders share the two cores, and time counts from their first byte.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::common::access_line;
use crate::input::Input;
use crate::job::{FILE_ROLL_SINK, HDFS_SINK, Job};
use crate::peers::{self, TIME_LIMIT};
use crate::process::{Cost, Process, visible_bytes};
use crate::{Contender, USUAL_LINES, compare};

/// What goes before the tag of each message.
const HEAD_BYTES: u64 = "<134>Jan  4 10:00:00 web00 ".len() as u64;

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn connect(port: u16) -> TcpStream {
    let attempt =
        || TcpStream::connect(("127.0.0.1", port)).inspect_err(|_| sleep(Duration::from_millis(1))).ok();
    std::iter::repeat_with(attempt).take(10_000).flatten().next().expect("it listens")
}

pub fn job(kind: &str, port: u16, keys: &str) -> Job {
    let port_key = if kind.starts_with("multiport") { "ports" } else { "port" };
    Job::new(&format!(
        "sources.r.type = {kind}\nsources.r.bind = 127.0.0.1\nsources.r.{port_key} = {port}\n{keys}"
    ))
}

/// As a relay passes them on: the host and the severity change with each message.
fn message(rng: &mut fastrand::Rng, number: u64, out: &mut Vec<u8>) {
    let (priority, second, host) = (rng.u8(131..135), number / 5000, rng.u8(..100));
    write!(out, "<{priority}>Jan  4 10:{:02}:{:02} web{host:02} nginx: ", second / 60 % 60, second % 60)
        .unwrap();
    access_line(rng, number, out);
}

/// Cuts lines into so many parts of about one size.
fn parts(text: &[u8], count: usize) -> Vec<&[u8]> {
    let end = |part: usize| {
        text[..text.len() * part / count].iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1)
    };
    (0..count).map(|part| &text[end(part)..end(part + 1)]).collect()
}

/// Until `out` has the messages. Each sender takes its turn with a piece of its part.
fn receive(command: &mut Command, port: u16, senders: usize, input: &Input, out: &Path) -> Cost {
    let (text, mut process) = (fs::read(&input.files[0]).unwrap(), Process::start(command));
    let mut senders = Vec::from_iter(parts(&text, senders).into_iter().map(|part| (connect(port), part)));
    let piece = (4 << 20) / senders.len();
    process.restart_clock();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !senders.is_empty() {
                senders.retain_mut(|(stream, rest)| {
                    stream.write_all(rest.split_off(..piece.min(rest.len())).unwrap()).is_ok()
                        && !rest.is_empty()
                });
            }
        });
        let cost = process.watch(TIME_LIMIT, |_| {
            visible_bytes(out) as f64 / (input.bytes - HEAD_BYTES * input.lines) as f64
        });
        drop(process);
        cost
    })
}

pub fn syslog() {
    let input = &Input::generate(1, USUAL_LINES, message);
    for senders in [1, 1000] {
        // The last file ends with the last line, so that the time includes its commit and no timer.
        let ours = move |kind| {
            let port = free_port();
            let job = job(
                kind,
                port,
                &format!(
                    "{HDFS_SINK}\nsinks.k.hdfs.rollSize = 0\nsinks.k.hdfs.rollCount = {}",
                    USUAL_LINES / 4
                ),
            );
            receive(&mut job.command(), port, senders, input, &job.path("out"))
        };
        let mut contenders: Vec<Contender<'_>> = vec![
            ("`syslogtcp`", Box::new(move || ours("syslogtcp"))),
            ("`multiport_syslogtcp`", Box::new(move || ours("multiport_syslogtcp"))),
        ];
        for peer in peers::for_syslog() {
            let run = move || {
                let port = free_port();
                let (work, mut command) = peer.listening("tcp", port);
                receive(&mut command, port, senders, input, &work.path().join("out"))
            };
            contenders.push((peer.program, Box::new(run)));
        }
        compare(&format!("Syslog over {senders} TCP connections"), input, &contenders);
    }
}

/// What is stored of datagrams that are sent as fast as can be, over the time of sending.
pub fn udp() {
    let input = &Input::generate(1, USUAL_LINES / 8, message);
    let text = &fs::read(&input.files[0]).unwrap();
    let flood = |command: &mut Command, port: u16, out: &Path, bytes: u64| {
        let (process, socket) = (Process::start(command), UdpSocket::bind("127.0.0.1:0").unwrap());
        socket.connect(("127.0.0.1", port)).unwrap();
        sleep(Duration::from_millis(500));
        let began = Instant::now();
        text.split_inclusive(|byte| *byte == b'\n').for_each(|message| _ = socket.send(message).unwrap());
        let seconds = began.elapsed().as_secs_f64();
        sleep(Duration::from_millis(1500));
        Cost {
            seconds,
            peak_mib: process.mib("VmHWM").unwrap(),
            share: visible_bytes(out) as f64 / bytes as f64,
        }
    };
    let bodies = input.bytes - HEAD_BYTES * input.lines;
    let ours = |kind, bytes| {
        let port = free_port();
        let job = job(kind, port, FILE_ROLL_SINK);
        flood(&mut job.command(), port, &job.path("out"), bytes)
    };
    let mut contenders: Vec<Contender<'_>> = vec![
        ("`syslogudp`", Box::new(|| ours("syslogudp", bodies))),
        ("`netcatudp`", Box::new(|| ours("netcatudp", input.bytes))),
    ];
    for peer in peers::for_syslog() {
        let run = move || {
            let port = free_port();
            let (work, mut command) = peer.listening("udp", port);
            flood(&mut command, port, &work.path().join("out"), bodies)
        };
        contenders.push((peer.program, Box::new(run)));
    }
    compare("Syslog over UDP", input, &contenders);
}

/// The sources that answer, until their last answer.
pub fn requests(input: &Input) {
    let text = &fs::read_to_string(&input.files[0]).unwrap();
    let run = |kind, share: f64, send: &dyn Fn(u16)| {
        let port = free_port();
        let job = job(kind, port, HDFS_SINK);
        let agent = Process::start(&mut job.command());
        drop(connect(port));
        let began = Instant::now();
        send(port);
        Cost { seconds: began.elapsed().as_secs_f64(), peak_mib: agent.mib("VmHWM").unwrap(), share }
    };
    let netcat = |port| {
        let stream = connect(port);
        let replies = thread::scope(|scope| {
            scope.spawn(|| {
                (&stream).write_all(text.as_bytes()).and_then(|()| stream.shutdown(Shutdown::Write))
            });
            io::copy(&mut (&stream).take(3 * input.lines), &mut io::sink()).unwrap()
        });
        assert_eq!(replies, 3 * input.lines);
    };
    let http = |events: usize, senders: usize, lines: usize| {
        let event = |line| serde_json::json!({"headers": {"host": "web1"}, "body": line}).to_string();
        let request = |events: &[String]| {
            let body = format!("[{}]", events.join(","));
            format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        };
        let requests =
            Vec::from_iter(Vec::from_iter(text.lines().take(lines).map(event)).chunks(events).map(request));
        move || {
            let send = |port| {
                thread::scope(|scope| {
                    requests
                        .chunks(requests.len() / senders)
                        .for_each(|own| drop(scope.spawn(move || post(port, own))))
                })
            };
            run("http", lines as f64 / input.lines as f64, &send)
        }
    };
    let contenders: [Contender<'_>; 4] = [
        ("`netcat`, one connection", Box::new(|| run("netcat", 1.0, &netcat))),
        ("`http`, 16 senders of 1,000 events a request", Box::new(http(1000, 16, 1_600_000))),
        ("`http`, 64 senders of one", Box::new(http(1, 64, 32_000))),
        ("`http`, one sender of one", Box::new(http(1, 1, 3000))),
    ];
    compare("Acknowledged events", input, &contenders);
}

fn post(port: u16, requests: &[String]) {
    let stream = connect(port);
    let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
    for request in requests {
        (&stream).write_all(request.as_bytes()).unwrap();
        assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
        lines.by_ref().find(String::is_empty);
    }
}
