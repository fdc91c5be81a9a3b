//! The `http` sink, into a server that only counts. Time runs from the first request.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::common::access_line;
use crate::input::Input;
use crate::job::Job;
use crate::process::{Cost, Process};
use crate::sockets::connect;
use crate::{Contender, compare, peers};

const LINES: u64 = 200_000;
const RUN_TIME: Duration = Duration::from_secs(4);
const START_TIME: Duration = Duration::from_secs(60);

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

const FOR_FLUME: &str = "
    sources.r.batchSize = 10000
    sinks.k.rollback.200 = false
    sinks.k.backoff.200 = false
    channels.c.checkpointDir = {work}/checkpoint
    channels.c.dataDirs = {work}/channel";

/// Its port, and how many requests it has answered.
fn server() -> (u16, Arc<AtomicU64>) {
    let (listener, count) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicU64>::default());
    let handles = (listener.local_addr().unwrap().port(), Arc::clone(&count));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let count = Arc::clone(&count);
            thread::spawn(move || answer_all(&stream, &count));
        }
    });
    handles
}

fn answer_all(mut stream: &TcpStream, count: &AtomicU64) -> io::Result<()> {
    let (mut input, mut line, mut length) = (BufReader::new(stream), String::new(), 0);
    while input.read_line(&mut line)? > 0 {
        if let Some(number) = line.strip_prefix("Content-Length: ") {
            length = number.trim().parse().unwrap();
        } else if line == "\r\n" {
            io::copy(&mut input.by_ref().take(length), &mut io::sink())?;
            stream.write_all(OK)?;
            count.fetch_add(1, Ordering::Relaxed);
        }
        line.clear();
    }
    Ok(())
}

/// What a load tool does: it writes a ready request and reads the answer, on each connection.
fn limit(input: &Input, connections: usize) -> Cost {
    let head =
        |line: &str| format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{line}", line.len());
    let requests = Vec::from_iter(fs::read_to_string(&input.files[0]).unwrap().lines().map(head));
    let ((port, count), began) = (server(), Instant::now());
    let post = |own: &[String]| {
        let mut stream = connect(port);
        for request in own.iter().take_while(|_| began.elapsed() < RUN_TIME) {
            stream
                .write_all(request.as_bytes())
                .and_then(|()| stream.read_exact(&mut [0; OK.len()]))
                .unwrap();
        }
    };
    thread::scope(|scope| {
        requests.chunks(requests.len() / connections).for_each(|own| drop(scope.spawn(|| post(own))))
    });
    let share = count.load(Ordering::Relaxed) as f64 / input.lines as f64;
    Cost { seconds: began.elapsed().as_secs_f64(), share, ..Cost::default() }
}

fn agent(input: &Input, command: fn(&Job) -> Command, keys: &str) -> Cost {
    let (port, count) = server();
    let job = Job::tailing(
        input,
        &format!("sinks.k.type = http\nsinks.k.endpoint = http://127.0.0.1:{port}/\n{keys}"),
    );
    let (mut process, count) = (Process::start(&mut command(&job)), || count.load(Ordering::Relaxed) as f64);
    assert!(process.watch(START_TIME, |_| count()).share > 0.0, "nothing was posted");
    let early = count();
    process.restart_clock();
    let cost = process.watch(RUN_TIME, |_| count() / input.lines as f64);
    Cost { share: cost.share - early / input.lines as f64, ..cost }
}

pub fn measure() {
    let input = &Input::generate(1, LINES, access_line);
    let mut contenders: Vec<Contender<'_>> = vec![
        ("A bare loop on one connection", Box::new(|| limit(input, 1))),
        ("Flumen", Box::new(|| agent(input, Job::command, ""))),
        ("A bare loop on each of 8", Box::new(|| limit(input, 8))),
        ("Flumen, 8 in flight", Box::new(|| agent(input, Job::command, "sinks.k.maxRequestsInFlight = 8"))),
    ];
    if peers::has_java() {
        contenders.push(("Flume, file channel", Box::new(|| agent(input, Job::flume, FOR_FLUME))));
    }
    compare("One POST for each line", input, &contenders);
}
