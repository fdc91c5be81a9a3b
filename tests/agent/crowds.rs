//! Listeners among senders that are idle, slow or never done. They stay within the memory target, and starve no one.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::http::{HTTP, post};
use crate::netcat::exchange;
use crate::support::tls::SERVES_TLS;
use crate::support::{Agent, Site, TO_NOWHERE};

const TARGET_MIB: u64 = 64;

/// 2,000 connections that have each sent `start`, and are left open.
fn crowd(port: u16, start: &str) -> Vec<TcpStream> {
    crowd_of(|| TcpStream::connect(("127.0.0.1", port)).unwrap(), start)
}

fn crowd_of<S: Write>(connect: impl Fn() -> S, start: &str) -> Vec<S> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let begin = |mut stream: S| stream.write_all(start.as_bytes()).map(|()| stream);
    (0..2000).map(|_| begin(connect())).collect::<Result<_, _>>().unwrap()
}

fn assert_within_target(agent: &Agent) {
    assert!(agent.peak_data_mib() <= TARGET_MIB, "{} MiB", agent.peak_data_mib());
}

#[test]
fn lines_flow_beside_thousands_of_unfinished_ones_and_an_endless_one() {
    for kind in ["netcat", "syslogtcp"] {
        let site = Site::new(&[&format!("sources.r.type = {kind}\nsources.r.port = 0"), TO_NOWHERE]);
        let (agent, start) = (site.start(), "s".repeat(50_000));
        let port = agent.port();
        let (_idle, mut slow) = (crowd(port, ""), crowd(port, &start));
        let (mut endless, piece) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), vec![b'e'; 10 << 20]);
        for round in 1..=10 {
            endless.write_all(&piece).unwrap();
            exchange(port, "quick\n");
            assert_eq!(site.wait_for_events(round).len(), round);
        }
        slow.iter_mut().step_by(10).for_each(|stream| stream.write_all(b"low\n").unwrap());
        endless.write_all(b"\nafter\n").unwrap();
        let events = site.wait_for_events(211);
        assert_eq!(events.iter().filter(|event| event.ends_with(&format!("{start}low"))).count(), 200);
        assert!(events.iter().any(|event| event.ends_with("after") && event.len() < 100));
        assert_within_target(&agent);
    }
}

#[test]
fn requests_are_answered_beside_thousands_of_unfinished_ones_and_deep_json() {
    let site = Site::new(&[
        HTTP,
        TO_NOWHERE,
        "sources.r.interceptors = i\nsources.r.interceptors.i.type = json_filter",
    ]);
    let agent = site.start();
    let port = agent.port();
    let start = format!("POST / HTTP/1.1\r\nContent-Length: 16000000\r\n\r\n{}", " ".repeat(50_000));
    let (_idle, _slow) = (crowd(port, ""), crowd(port, &start));
    let deep = "[".repeat(2_000_000) + &"]".repeat(2_000_000);
    assert_eq!(post(port, &deep), 400);
    assert_eq!(post(port, format!(r#"[{{"body":{deep}}}]"#)), 400);
    assert_eq!(post(port, format!(r#"[{{"body":"{{}}","other":{deep}}}]"#)), 200);
    assert_eq!(post(port, format!(r#"[{{"body":"{}"}}]"#, &deep[..2_000_000])), 200);
    let headers = String::from_iter((0..200_000).map(|number| format!(r#""{number}":1,"#)));
    assert_eq!(post(port, format!(r#"[{{"headers":{{{headers}"a":1}}}}]"#)), 400);
    assert_eq!(site.events(), ["{}"]);
    assert_within_target(&agent);
}

#[test]
fn thousands_of_unfinished_messages_under_tls_fit() {
    let head = "POST / HTTP/1.1\r\nContent-Length: 50004\r\n\r\n";
    for (kind, head, end) in [("syslogtcp", "", "end\n"), ("http", head, "[{}]")] {
        let site =
            Site::new(&[&format!("sources.r.type = {kind}\nsources.r.port = 0"), TO_NOWHERE, SERVES_TLS])
                .with_certificates();
        let agent = site.start();
        let mut slow = crowd_of(site.tls_clients(agent.port()), &format!("{head}{}", " ".repeat(50_000)));
        slow.iter_mut().rev().take(20).for_each(|stream| stream.write_all(end.as_bytes()).unwrap());
        site.wait_for_events(20);
        println!("{kind}: {} MiB", agent.peak_data_mib());
        assert_within_target(&agent);
    }
}
