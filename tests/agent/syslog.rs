//! The syslog sources, and `netcatudp`.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};
use std::process::Command;

use rustix::process::Signal;

use crate::netcat::exchange;
use crate::support::lines::{assert_exact, lines};
use crate::support::stored::noise;
use crate::support::{Finished, STALLED, Site, TO_FILES, TO_NOWHERE, output_in, wait_until};

fn listening(kind: &str, keys: &str) -> Site {
    let port = if kind.starts_with("multiport") { "ports = 0 00" } else { "port = 0" };
    Site::new(&[
        &format!("sources.r.type = {kind}\nsources.r.host = 127.0.0.1\nsources.r.{port}"),
        TO_NOWHERE,
        keys,
    ])
}

fn send_datagrams(port: u16, datagrams: impl IntoIterator<Item: AsRef<[u8]>>) -> u16 {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    datagrams
        .into_iter()
        .for_each(|datagram| _ = socket.send_to(datagram.as_ref(), ("127.0.0.1", port)).unwrap());
    socket.local_addr().unwrap().port()
}

const MESSAGE: &str = "<165>1 2026-10-11T22:14:15.003+02:00 web1 app 7 - - started";
const HEADERS: &str = "Facility=20, Severity=5, host=web1, priority=165, timestamp=1791749655003, version=1";

#[test]
fn what_flume_would_cut_or_misread_is_taken_whole() {
    let site = listening("syslogtcp", "sources.r.eventSize = 100000");
    let (agent, long) = (site.start(), "x".repeat(90_000));
    let counted = format!("{MESSAGE}\n\tat Main.java");
    let stream = format!(
        "{MESSAGE}\r\n\n{} {counted}{MESSAGE}{long}\n<1>{long}{long}\n<14>- fe80::1 next\nplain\n{MESSAGE}",
        counted.len()
    );
    exchange(agent.port(), stream);
    exchange(agent.port(), "50 <14>- - cut");
    let event = format!("{{{HEADERS}}} app 7 - - started");
    let expected = [
        event.clone(),
        format!("{event}\n\tat Main.java"),
        format!("{event}{long}"),
        "{Facility=1, Severity=6, host=fe80::1, priority=14} next".into(),
        "{Facility=0, Severity=0, flume.syslog.status=Invalid} plain".into(),
        event,
        "{Facility=1, Severity=6, flume.syslog.status=Incomplete, priority=14} cut".into(),
    ];
    assert!(agent.stop().contains("refused a message that is too long (1 not stored so far)"));
    assert_eq!(site.events(), expected);
}

#[test]
fn each_port_has_its_header_and_the_sender_is_named() {
    let keys =
        "sources.r.portHeader = port\nsources.r.clientIPHeader = host\nsources.r.clientHostnameHeader = name";
    let site = listening("multiport_syslogtcp", keys);
    let agent = site.start();
    let ports = agent.ports();
    ports.iter().for_each(|port| drop(exchange(*port, MESSAGE)));
    let event = |port| {
        let headers = "Facility=20, Priority=165, Severity=5, Version=1, host=127.0.0.1, name=localhost";
        format!("{{{headers}, port={port}, timestamp=1791749655003}} app 7 - - started")
    };
    assert_eq!(site.wait_for_events(2), [event(ports[0]), event(ports[1])]);
}

#[test]
fn a_format_of_ones_own_is_tried_first() {
    let site = listening(
        "syslogudp",
        r"sources.r.format.regex = <(\\d+)>()(\\S+ \\S+) (\\S+): (.*)
        sources.r.format.search = /
        sources.r.format.replace = -
        sources.r.format.dateFormat = yyyy-MM-dd HH:mm
        sources.r.timeZone = GMT+1
        sources.r.keepFields = hostname, Priority",
    );
    let agent = site.start();
    send_datagrams(agent.port(), ["<9>1970/01/01 01:01 router: up", &format!("{MESSAGE}\nmore\n")]);
    let own = "{Facility=1, Severity=1, host=router, priority=9, timestamp=60000} <9>router up";
    assert_eq!(site.wait_for_events(2), [own, &format!("{{{HEADERS}}} <165>web1 app 7 - - started\nmore")]);
}

#[test]
fn a_full_channel_slows_a_sender_and_a_stop_takes_what_is_on_its_way() {
    let site = listening("syslogtcp", STALLED);
    let (agent, input) = (site.start(), String::from_iter((0..8000).map(noise)));
    let mut stream = TcpStream::connect(("127.0.0.1", agent.port())).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| stream.write_all(input.as_bytes()).unwrap());
        agent.wait_for_log("intake waits");
        std::fs::create_dir(site.path("later")).unwrap();
    });
    wait_until("all is delivered", || output_in(&site.path("later")).len() == input.len());
    assert_exact(&output_in(&site.path("later")), &input);

    let site = listening("syslogtcp", "");
    let agent = site.start();
    let port = agent.port();
    agent.signal(Signal::STOP);
    let mut streams = Vec::from_iter((0..50).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()));
    streams.iter_mut().for_each(|stream| stream.write_all(lines(0, 0..100).as_bytes()).unwrap());
    agent.signal(Signal::TERM);
    agent.signal(Signal::CONT);
    agent.stop();
    assert_eq!(site.events().len(), 5000);
}

#[test]
fn every_datagram_is_stored_or_counted() {
    let site = listening("syslogudp", "");
    let (agent, large) = (site.start(), format!("{MESSAGE} {}", "x".repeat(60_000)));
    let port = agent.port();
    agent.signal(Signal::STOP);
    send_datagrams(port, vec![&large; 2000]);
    agent.signal(Signal::CONT);
    agent.wait_for_log("the kernel has dropped");
    let log = agent.stop();
    let dropped: usize =
        log.split_once("has dropped ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    assert!(site.events().iter().all(|event| event.ends_with(&large[45..])));
    assert_eq!(site.events().len() + dropped, 2000);
}

#[test]
fn udp_takes_every_line_and_needs_its_address() {
    let site = listening("netcatudp", "sources.r.remoteAddress = from");
    let agent = site.start();
    let port = send_datagrams(agent.port(), ["a\r\nb\n", "", "c"]);
    assert_eq!(
        site.wait_for_events(3),
        ["a", "b", "c"].map(|line| format!("{{from=/127.0.0.1:{port}}} {line}"))
    );
    for kind in ["netcatudp", "syslogudp"] {
        let site = Site::new(&[&format!("sources.r.type = {kind}\nsources.r.port = 0"), TO_NOWHERE]);
        site.run("check").assert_says(2, &["a.sources.r.bind: ", "0.0.0.0"]);
    }
    listening("syslogudp", "sources.r.ssl = true").run("check").assert_says(2, &["TLS is not available"]);
}

#[test]
#[ignore = "needs logger and nc"]
fn logger_and_nc_are_understood() {
    let now = || flumen_host::now_ms();
    for (kind, flags) in [
        ("syslogudp", "--udp --rfc3164"),
        ("syslogudp", "--udp --rfc5424"),
        ("syslogtcp", "--tcp --rfc3164"),
        ("syslogtcp", "--tcp --rfc5424"),
        ("multiport_syslogtcp", "--tcp --rfc5424 --octet-count"),
    ] {
        let (site, began) = (listening(kind, ""), now());
        let agent = site.start();
        let mut logger = Command::new("logger");
        logger.args(["-n", "127.0.0.1", "-P", &agent.port().to_string(), "-p", "local3.err", "-t", "shop"]);
        Finished::of(logger.args(flags.split(' ')).arg("naïve text").env("TZ", "UTC")).assert_says(0, &[]);
        let event = &site.wait_for_events(1)[0];
        let is_right =
            ["Facility=19,", "Severity=3,", " host=", "} shop"].iter().all(|part| event.contains(part));
        let time: i64 = event.split_once("timestamp=").unwrap().1[..13].parse().unwrap();
        assert!(
            is_right && event.ends_with(" naïve text") && (began - 1000..=now()).contains(&time),
            "{flags}: {event}"
        );
    }
    let site = listening("netcatudp", "");
    let agent = site.start();
    site.write("typed", "one\ntwo\n");
    let mut nc = Command::new("nc");
    nc.args(["-u", "-w", "1", "127.0.0.1", &agent.port().to_string()])
        .stdin(std::fs::File::open(site.path("typed")).unwrap());
    Finished::of(&mut nc).assert_says(0, &[]);
    assert_eq!(site.wait_for_events(2), ["one", "two"]);
}

#[test]
#[ignore = "needs rsyslogd"]
fn rsyslog_forwards_in_both_framings_and_both_formats() {
    for (framing, template, tag) in [
        ("traditional", "RSYSLOG_TraditionalForwardFormat", "shop: "),
        ("traditional", "RSYSLOG_ForwardFormat", "shop: "),
        ("octet-counted", "RSYSLOG_TraditionalForwardFormat", "shop: "),
        ("octet-counted", "RSYSLOG_SyslogProtocol23Format", "shop - - - "),
    ] {
        let (site, input) = (listening("syslogtcp", TO_FILES), lines(0, 0..20_000));
        let agent = site.start();
        site.append("in/app.log", &input);
        site.write(
            "rsyslog.conf",
            format!(
                r#"global(workDirectory="{{dir}}" localHostname="web1")
                module(load="imfile")
                input(type="imfile" file="{{dir}}/in/app.log" tag="shop:")
                action(type="omfwd" target="127.0.0.1" port="{}" protocol="tcp" TCP_Framing="{framing}" template="{template}")
                "#,
                agent.port()
            ),
        );
        let mut rsyslog = Command::new("rsyslogd");
        rsyslog
            .arg("-n")
            .arg("-f")
            .arg(site.path("rsyslog.conf"))
            .arg("-i")
            .arg(site.path("pid"))
            .env("TZ", "UTC");
        let _rsyslog = site.spawn(&mut rsyslog);
        let ours = || Vec::from_iter(site.events().into_iter().filter(|event| event.contains("} shop")));
        wait_until("all is forwarded", || ours().len() >= 20_000);
        assert!(
            ours()
                .iter()
                .all(|event| event
                    .starts_with("{Facility=16, Severity=5, host=web1, priority=133, timestamp="))
        );
        let bodies =
            String::from_iter(ours().iter().map(|event| format!("{}\n", event.split_once(tag).unwrap().1)));
        assert_exact(&bodies, &input);
    }
}
