//! Streams of messages under TLS.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::support::lines::{assert_exact, lines};
use crate::support::tls::{SERVES_TLS, TlsClient};
use crate::support::{Site, TO_NOWHERE};

pub(super) fn listening(kind: &str) -> Site {
    let port = if kind.starts_with("multiport") { "ports" } else { "port" };
    Site::new(&[&format!("sources.r.type = {kind}\nsources.r.{port} = 0"), TO_NOWHERE, SERVES_TLS])
        .with_certificates()
}

/// Sends everything before it reads anything, and returns the replies, which must end with `close_notify`.
fn exchange(mut client: TlsClient, text: &str, says_goodbye: bool) -> String {
    client.write_all(text.as_bytes()).unwrap();
    if says_goodbye {
        client.conn.send_close_notify();
    }
    client.flush().and_then(|()| client.sock.shutdown(Shutdown::Write)).unwrap();
    let mut replies = String::new();
    client.read_to_string(&mut replies).unwrap();
    replies
}

#[test]
fn a_sender_that_reads_late_gets_every_reply() {
    let (site, count) = (listening("netcat"), 3_000_000);
    let agent = site.start();
    let replies = exchange(site.tls_clients(agent.port())(), &"\n".repeat(count), true);
    assert!(replies == "OK\n".repeat(count), "{} bytes", replies.len());
}

#[test]
fn a_stream_that_ends_without_close_notify_has_not_finished_its_message() {
    let site = listening("netcat");
    let agent = site.start();
    let connect = site.tls_clients(agent.port());
    assert_eq!(exchange(connect(), "whole\nfinished", true), "OK\nOK\n");
    assert_eq!(exchange(connect(), "whole\ncut", false), "OK\n");
    assert_eq!(site.events(), ["whole", "finished", "whole"]);

    for kind in ["syslogtcp", "multiport_syslogtcp"] {
        let site = listening(kind);
        let agent = site.start();
        let connect = site.tls_clients(agent.port());
        exchange(connect(), "<13>1 2026-10-11T22:14:15Z web1 finished", true);
        exchange(connect(), "<13>1 2026-10-11T22:14:15Z web1 cut", false);
        let events = site.wait_for_events(2);
        assert!(!events[0].contains("Incomplete") && events[1].contains("Incomplete"), "{events:?}");
    }
}

#[test]
fn the_records_before_a_damaged_one_are_kept() {
    let site = listening("netcat");
    let agent = site.start();
    let (mut client, mut bytes) = (site.tls_clients(agent.port())(), Vec::new());
    client.write_all(b"greeting\n").and_then(|()| client.read_exact(&mut [0; 3])).unwrap();
    for record in ["first\ncut", " short\n"] {
        client
            .conn
            .writer()
            .write_all(record.as_bytes())
            .and_then(|()| client.conn.write_tls(&mut bytes))
            .unwrap();
    }
    *bytes.last_mut().unwrap() ^= 1;
    client.sock.write_all(&bytes).unwrap();
    let _ = client.sock.read_to_end(&mut bytes);
    assert_eq!(site.wait_for_events(2), ["greeting", "first"]);
}

#[test]
fn senders_that_never_read_lose_nothing_by_closing() {
    let site = listening("syslogtcp");
    let agent = site.start();
    let connect = site.tls_clients(agent.port());
    for part in 0..20 {
        connect().write_all(lines(0, part * 2000..(part + 1) * 2000).as_bytes()).unwrap();
        site.wait_for_events((part as usize + 1) * 2000);
    }
    let bodies = site.events().into_iter().map(|event| format!("{}\n", event.split_once("} ").unwrap().1));
    assert_exact(&String::from_iter(bodies), &lines(0, 0..40_000));
}

#[test]
fn a_stop_says_goodbye_and_waits_for_no_handshake() {
    let site = listening("syslogtcp");
    let agent = site.start();
    let _silent = TcpStream::connect(("127.0.0.1", agent.port())).unwrap();
    let mut client = site.tls_clients(agent.port())();
    client.write_all(b"last\n").unwrap();
    site.wait_for_events(1);
    agent.stop();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
}

#[test]
fn plain_senders_are_turned_away_in_one_line_and_health_checks_in_none() {
    for kind in ["netcat", "syslogtcp", "http"] {
        let site = listening(kind);
        let agent = site.start();
        for text in ["", "POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\n[{}]"].repeat(50) {
            let mut plain = TcpStream::connect(("127.0.0.1", agent.port())).unwrap();
            plain.write_all(text.as_bytes()).unwrap();
            let _ = plain.shutdown(Shutdown::Write).and_then(|()| plain.read_to_end(&mut Vec::new()));
        }
        let log = agent.stop();
        let reports = Vec::from_iter(log.lines().filter(|line| line.contains("turned away")));
        assert!((1..=2).contains(&reports.len()) && reports[0].contains("does not speak TLS"), "{log}");
        assert!(site.events().is_empty());
    }
}
