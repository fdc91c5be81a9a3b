//! The `netcat` source, and the `logger` and `null` sinks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use crate::support::lines::{assert_exact, lines};
use crate::support::{Agent, Finished, Site, TO_FILES};

const NETCAT: &str = "sources.r.type = netcat\nsources.r.port = 0";

/// Sends everything before it reads anything, and returns the replies.
pub fn exchange(port: u16, bytes: impl AsRef<[u8]>) -> String {
    let (mut stream, mut replies) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.write_all(bytes.as_ref()).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
    stream.read_to_string(&mut replies).unwrap();
    replies
}

fn output_after_kill(site: &Site, agent: Agent) -> String {
    drop(agent);
    site.drain();
    site.output()
}

#[test]
fn every_acknowledged_line_of_many_senders_survives_a_kill() {
    let site = Site::new(&[NETCAT, TO_FILES]);
    let agent = site.start();
    let port = agent.port();
    let send = |sender| {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let mut replies = BufReader::new(&stream).lines();
        for number in 0..50 {
            (&stream).write_all(lines(sender, number..number + 1).as_bytes()).unwrap();
            assert_eq!(replies.next().unwrap().unwrap(), "OK");
        }
    };
    std::thread::scope(|scope| (0..20).for_each(|sender| drop(scope.spawn(move || send(sender)))));
    assert!(agent.log().contains("only this machine can connect"));
    assert_exact(
        &output_after_kill(&site, agent),
        &(0..20).map(|sender| lines(sender, 0..50)).collect::<String>(),
    );
}

#[test]
fn a_sender_that_reads_no_reply_until_the_end_is_not_deadlocked() {
    let site = Site::new(&[NETCAT, "sinks.k.type = null"]);
    let agent = site.start();
    assert!(exchange(agent.port(), "x\n".repeat(8_000_000)) == "OK\n".repeat(8_000_000));
}

#[test]
fn a_long_line_is_refused_and_its_neighbours_are_kept() {
    let site = Site::new(&[NETCAT, TO_FILES, "sources.r.max-line-length = 5"]);
    let agent = site.start();
    let replies = exchange(agent.port(), format!("short\r\n{}\n\nlast", "long".repeat(100_000)));
    assert_eq!(replies, "OK\nFAILED: Event exceeds the maximum length (5 characters)\nOK\nOK\n");
    assert_eq!(output_after_kill(&site, agent), "short\n\nlast\n");
}

#[test]
fn a_charset_is_decoded_and_acknowledgements_can_be_off() {
    for (charset, bytes, text) in
        [("GBK", &b"\xD6\xD0\xCE\xC4\n"[..], "中文\n"), ("ISO-8859-1", b"\xE9\x80\n", "é\u{80}\n")]
    {
        let site = Site::new(&[
            NETCAT,
            TO_FILES,
            "sources.r.ack-every-event = false",
            &format!("sources.r.encoding = {charset}"),
        ]);
        let agent = site.start();
        assert_eq!(exchange(agent.port(), bytes), "");
        assert_eq!(output_after_kill(&site, agent), text);
    }
}

#[test]
fn the_logger_shows_flumes_dump_and_no_control_character() {
    let site = Site::new(&[NETCAT, "sinks.k.type = logger"]);
    let agent = site.start();
    exchange(agent.port(), "hi\n\n\x1b[31m and a long rest\n");
    agent.wait_for_log("and a long");
    let log = agent.stop();
    assert!(log.contains(&format!("Event: {{ headers:{{}} body: 68 69{} hi }}\n", " ".repeat(42))), "{log}");
    assert!(log.contains("Event: { headers:{} body: }\n"));
    assert!(log.contains("6E 67 .[31m and a long }\n") && !log.contains('\x1b'));
}

#[test]
fn a_busy_port_fails_the_start_and_a_drain_opens_none() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let site =
        Site::new(&[NETCAT, TO_FILES, &format!("sources.r.port = {}", taken.local_addr().unwrap().port())]);
    Finished::of(&mut site.agent()).assert_says(1, &["source r: cannot listen on 127.0.0.1"]);
    site.drain().assert_says(0, &["delivered 0 events"]);
}

#[test]
fn a_stop_ends_the_agent_even_if_nobody_reads_its_standard_error() {
    let site = Site::new(&[crate::support::TAIL, "sinks.k.type = logger"]);
    site.append("in/app.log", lines(0, 0..100_000));
    let mut agent = site.agent().stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(agent.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("Event: ")));
    rustix::process::kill_process(rustix::process::Pid::from_child(&agent), rustix::process::Signal::TERM)
        .unwrap();
    assert!(agent.wait().unwrap().success());
}
