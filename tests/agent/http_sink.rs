//! The `http` sink, against our own source and a server that misbehaves on demand.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::http::HTTP;
use crate::support::lines::{assert_once, lines};
use crate::support::{Agent, Site, TAIL, TO_NOWHERE, wait_until};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// A site that tails `input` and posts it. `keys` are the sink's.
pub fn poster(endpoint: &str, keys: &str, input: &str) -> Site {
    let keys =
        format!("type = http\nendpoint = {endpoint}\nconnectTimeout = 60000\nrequestTimeout = 60000\n{keys}");
    let keys = String::from_iter(keys.trim().lines().map(|line| format!("sinks.k.{}\n", line.trim())));
    let site = Site::new(&[TAIL, &keys]);
    site.append("in/app.log", input);
    site
}

/// Waits until the sink has failed, or else `has_arrived`, which it returns.
pub fn wait_for_outcome(agent: &Agent, has_arrived: impl Fn() -> bool) -> bool {
    wait_until("the sink succeeds or fails", || has_arrived() || agent.log().contains("cannot post"));
    has_arrived()
}

#[derive(Clone)]
struct Seen {
    connection: usize,
    head: String,
    body: String,
    at: Instant,
}

struct Server {
    url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    /// `answer` gets each request's number and body, and returns whether the connection stays open.
    fn new(answer: impl Fn(usize, &str, &mut TcpStream) -> bool + Send + Sync + 'static) -> Self {
        let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
        let server =
            Self { url: format!("http://{}/in", listener.local_addr().unwrap()), seen: Arc::default() };
        let seen = Arc::clone(&server.seen);
        thread::spawn(move || {
            for (connection, stream) in listener.incoming().flatten().enumerate() {
                let (seen, answer, mut stream) =
                    (Arc::clone(&seen), Arc::clone(&answer), BufReader::new(stream));
                thread::spawn(move || {
                    while let Some((head, body)) = read_request(&mut stream) {
                        let mut all = seen.lock().unwrap();
                        let number = all.len();
                        all.push(Seen { connection, head, body: body.clone(), at: Instant::now() });
                        drop(all);
                        if !answer(number, &body, stream.get_mut()) {
                            break;
                        }
                    }
                });
            }
        });
        server
    }

    fn replying(reply: impl Fn(usize, &str) -> String + Send + Sync + 'static) -> Self {
        Self::new(move |number, body, stream| stream.write_all(reply(number, body).as_bytes()).is_ok())
    }

    fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    fn bodies(&self) -> String {
        self.seen().iter().map(|request| format!("{}\n", request.body)).collect()
    }
}

fn read_request(stream: &mut BufReader<TcpStream>) -> Option<(String, String)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).ok().filter(|read| *read > 0)?;
    }
    let mut body = vec![0; head.split_once("Content-Length: ")?.1.lines().next()?.parse().ok()?];
    stream.read_exact(&mut body).ok()?;
    Some((head, String::from_utf8(body).unwrap()))
}

fn reply(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} \r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn events_arrive_in_order_on_one_connection_and_empty_ones_too() {
    let server = Server::replying(|number, _| reply([200, 201, 204][number % 3], "", ""));
    let input = format!("{}\n{}\n", lines(0, 0..2000), "large".repeat(1_000_000));
    let site = poster(&format!("{}?a=b", server.url), "acceptHeader = */*\nheader.X-Team = logs", &input);
    site.drain().assert_says(0, &["delivered 2"]);
    assert!(server.bodies() == input && server.seen().iter().all(|request| request.connection == 0));
    let head = &server.seen()[0].head;
    for part in [
        "POST /in?a=b HTTP/1.1",
        "Host: 127.0.0.1:",
        "Content-Type: text/plain",
        "Accept: */*",
        "X-Team: logs",
    ] {
        assert!(head.contains(part), "{head}");
    }
}

#[test]
fn one_event_of_a_hundred_that_our_source_refuses_is_a_dead_letter() {
    let collector = Site::new(&[HTTP, TO_NOWHERE]);
    let agent = collector.start();
    let line = |number| if number == 50 { "junk\n".into() } else { format!("[{{\"body\":\"{number}\"}}]\n") };
    let site =
        poster(&format!("http://localhost:{}", agent.port()), "", &String::from_iter((0..100).map(line)));
    site.drain().assert_says(0, &["delivered 99 events", "gave up on 1 of its events"]);
    let others = (0..100).filter(|number| *number != 50).map(|number| number.to_string());
    assert_eq!(collector.events(), Vec::from_iter(others));
    site.run("dead-letters").assert_says(0, &["1 event from offset 50", "answered 400 Bad Request: "]);
    site.run("dead-letters show 1").assert_says(0, &["junk"]);
}

#[test]
fn what_flume_would_drop_is_kept_as_dead_letters_in_few_entries() {
    let server = Server::replying(|number, _| if number % 2 == 0 { reply(404, "", "") } else { OK.into() });
    let keys =
        "rollback.4XX = false\nincrementMetrics.4XX = true\nbackoff.4XX = false\ndefaultRollback = true";
    let site = poster(&server.url, keys, &lines(0, 0..4000));
    site.drain().assert_says(0, &["delivered 2"]);
    assert_eq!(site.status()["channels"][0]["dead_letters"], 2000);
    assert!(site.print("dead-letters").matches("404 Not Found").count() < 10);
}

#[test]
fn failures_that_may_pass_repeat_only_their_own_event_and_retry_after_is_obeyed() {
    let server = Server::new(|number, _, stream| {
        let answer = match number {
            1 => reply(429, "Retry-After: 1\r\n", ""),
            3 => reply(302, "Location: /elsewhere\r\n", ""),
            5 => reply(401, "", ""),
            7 => reply(503, "Retry-After: Thu, 01 Jan 2015 00:00:00 GMT\r\n", ""),
            9 => "nonsense\r\n\r\n".into(),
            11 => return false,
            _ => OK.into(),
        };
        stream.write_all(answer.as_bytes()).is_ok()
    });
    let site = poster(&server.url, "", "a\nb\nc\nd\ne\nf\ng\n");
    site.drain().assert_says(0, &["delivered 7 events", "429 Too Many Requests"]);
    assert_eq!(server.bodies().replace('\n', ""), "abbccddeeffgg");
    let seen = server.seen();
    assert!(seen[2].at - seen[1].at >= Duration::from_secs(1));
    assert!(seen.iter().all(|request| request.head.starts_with("POST /in ")));
}

#[test]
fn a_connection_that_the_server_has_closed_is_no_failure() {
    let server = Server::new(|_, _, stream| stream.write_all(OK.as_bytes()).is_err());
    let site = poster(&server.url, "", "");
    let agent = site.start_ready();
    for round in 1..=3 {
        site.append("in/app.log", "a\nb\n");
        wait_until("they arrive", || server.seen().len() == 2 * round && site.backlog() == Some(0));
    }
    assert!(!agent.stop().contains("cannot post"));
}

#[test]
fn an_answer_counts_though_its_body_never_ends() {
    let server = Server::new(|_, body, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        while body == "flood" && stream.write_all(&[b'x'; 10_000]).is_ok() {}
        true
    });
    poster(&server.url, "", "flood\nsilence\nflood\n").drain().assert_says(0, &["delivered 3 events"]);
    assert_eq!(server.bodies(), "flood\nsilence\nflood\n");
}

#[test]
fn a_refusal_that_comes_before_the_request_has_ended_is_heard() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site =
        poster(&format!("http://{}", listener.local_addr().unwrap()), "", &("x".repeat(10_000_000) + "\n"));
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 1000]).and_then(|_| stream.write_all(reply(413, "", "").as_bytes()));
        }
    });
    let agent = site.start_ready();
    wait_until("it is a dead letter", || site.print("dead-letters").contains("413 Payload Too Large"));
    assert!(!agent.log().contains("cannot post"));
}

#[test]
fn an_endpoint_that_refuses_everything_is_a_failure_and_the_events_wait() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = Arc::clone(&is_mended);
    let server =
        Server::replying(move |_, _| reply(if mended.load(Ordering::SeqCst) { 200 } else { 400 }, "", ""));
    let site = poster(&server.url, "", &lines(0, 0..1000));
    let agent = site.start();
    agent.wait_for_log("it refuses every event (if the events are at fault, set rollback.400 = false)");
    wait_until("it has tried again", || server.seen().len() > 400);
    assert!(site.backlog() > Some(900));
    is_mended.store(true, Ordering::SeqCst);
    agent.wait_for_log("sink k has recovered");
}

#[test]
fn pauses_do_not_grow_while_events_get_through() {
    let server = Server::replying(|number, _| reply(if number % 3 == 2 { 503 } else { 200 }, "", ""));
    // With pauses of 2 s or more, this would outlast the test's patience.
    let site = poster(&server.url, "", &lines(0, 0..150));
    let _agent = site.start();
    wait_until("all have arrived", || server.seen().len() >= 224);
}

#[test]
fn a_group_goes_round_a_server_that_rests() {
    let resting = Server::replying(|_, _| reply(503, "Retry-After: 300\r\n", ""));
    let (spare, input) = (Server::replying(|_, _| OK.into()), lines(0, 0..100));
    let site = poster(&resting.url, "", &input);
    let group = format!(
        "a.sinks = k l
         a.sinks.l.type = http
         a.sinks.l.channel = c
         a.sinks.l.endpoint = {}
         a.sinks.l.requestTimeout = 60000
         a.sinkgroups = g
         a.sinkgroups.g.sinks = k l
         a.sinkgroups.g.processor.type = failover
         a.sinkgroups.g.processor.priority.k = 2
         a.sinkgroups.g.processor.priority.l = 1",
        spare.url
    );
    site.append("agent.conf", group);
    site.drain();
    assert_eq!((resting.seen().len(), spare.bodies()), (1, input));
}

#[test]
fn a_silent_server_holds_up_no_stop_and_loses_nothing() {
    let is_silent = Arc::new(AtomicBool::new(true));
    let server = Server::replying({
        let is_silent = Arc::clone(&is_silent);
        move |_, body| if body == "b" && is_silent.load(Ordering::SeqCst) { String::new() } else { OK.into() }
    });
    let site = poster(&server.url, "", "a\nb\nc\n");
    let agent = site.start();
    wait_until("it waits for the second answer", || server.seen().len() == 2);
    agent.stop();
    assert_eq!(site.backlog(), Some(2));

    site.append("agent.conf", "a.sinks.k.requestTimeout = 100\n");
    let agent = site.start();
    agent.wait_for_log("no answer within requestTimeout");
    is_silent.store(false, Ordering::SeqCst);
    wait_until("all is delivered", || site.backlog() == Some(0));
    assert!(server.bodies().starts_with("a\nb\nb\n") && server.bodies().ends_with("c\n"));
}

#[test]
fn several_requests_are_in_flight_and_a_failure_repeats_none_of_the_others() {
    let (all_eight, taken) = (Barrier::new(8), Arc::new(Mutex::new(String::new())));
    let server = Server::replying({
        let taken = Arc::clone(&taken);
        move |number, body| {
            if number < 8 {
                all_eight.wait();
            }
            if number % 500 == 3 {
                return reply(500, "", "");
            }
            *taken.lock().unwrap() += &format!("{body}\n");
            OK.into()
        }
    });
    poster(&server.url, "maxRequestsInFlight = 8", &lines(0, 0..2000)).drain();
    assert_once(&taken.lock().unwrap(), &lines(0, 0..2000));
}

#[test]
fn credentials_are_sent_and_never_shown() {
    let server = Server::replying(|_, _| reply(403, "", "no s3/cret, YW5uOnMzL2NyZXQ= or token=t0ken"));
    let site = poster(&(server.url.replace("//", "//ann:s3%2Fcret@") + "?token=t0ken"), "", "a\n");
    let agent = site.start();
    agent.wait_for_log("403 Forbidden: no ***, *** or token=***");
    assert!(server.seen()[0].head.contains("Authorization: Basic YW5uOnMzL2NyZXQ=\r\n"));
    let shown = [site.run("status --json").stdout, site.print("check"), agent.stop()].concat();
    assert!(shown.contains(server.url.trim_end_matches("/in")) && shown.contains("sent unencrypted"));
    assert!(!["cret", "t0ken", "YW5u"].iter().any(|secret| shown.contains(secret)), "{shown}");
}

#[test]
fn keys_that_cannot_work_are_refused() {
    for (keys, says) in [
        ("endpoint = localhost:80", "must begin with http://"),
        ("rollback.40X = false", "names neither a status"),
        ("requestTimeout = 0", "must be between 1 and"),
        ("header.Content-Length = 1", "cannot be set"),
        ("ssl = true", "contradicts"),
    ] {
        poster("http://127.0.0.1:1", keys, "").run("check").assert_says(2, &[says]);
    }
}
