//! Apache Flume itself: on the same input, and taking turns with us on the same files.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream, UdpSocket};

use crate::http::{post, request};
use crate::spooldir::{SPOOL, container, put};
use crate::support::lines::{assert_exact, assert_once, lines};
use crate::support::stored::show;
use crate::support::{Agent, Site, TAIL, TO_FILE_ROLL, files_in, wait_until};

const IN_MEMORY: &str =
    "channels.c.type = memory\nchannels.c.capacity = 100000\nsinks.k.sink.rollInterval = 0";

fn flume(site: &Site) -> Agent {
    site.spawn(site.flume(&["-Dfile.encoding=UTF-8"]).env("TZ", "UTC").current_dir(site.path("")))
}

/// What a `header_and_text` sink has written, in sorted order.
fn written(site: &Site) -> Vec<String> {
    let bytes = Vec::from_iter(files_in(&site.path("out")).iter().flat_map(|path| fs::read(path).unwrap()));
    let event = |line: &[u8]| {
        let end = line.windows(2).position(|pair| pair == b"} ")?;
        let headers =
            str::from_utf8(&line[1..end]).unwrap().split(", ").filter_map(|header| header.split_once('='));
        Some(show(headers, &line[end + 2..]))
    };
    let mut events = Vec::from_iter(bytes.split(|byte| *byte == b'\n').filter_map(event));
    events.sort();
    events
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_same_input_gives_the_same_events() {
    let today = jiff::Timestamp::now().strftime("%b %e 00:00:01");
    let both = [
        format!("<34>{today} web1 su: naïve"),
        "<165>1 2026-10-11T22:14:15+02:00 web1.example.com app 7 ID47 [a b=\"c\"] text".into(),
        "<0>1 2026-10-11T22:14:15.123Z web1 app - - - with a fraction".into(),
        "<191>2026-10-11T22:14:15-07:00 web_1 no version".into(),
        "<13>1 2026-10-11T22:14:15Z - no host".into(),
        "no priority".into(),
    ];
    let one_port =
        [&both[..], &["<13>1 - web1 no time".into(), "<13>1 2026-10-11T22:14:15 web1 no zone".into()]]
            .concat();
    let sources = [
        ("syslogtcp", "clientIPHeader = ip", &one_port[..]),
        ("syslogtcp", "keepFields = all", &both[..4]),
        ("syslogtcp", "keepFields = priority version timestamp hostname", &both[..3]),
        ("multiport_syslogtcp", "keepFields = none", &both),
        ("multiport_syslogtcp", "keepFields = timestamp hostname", &both[..3]),
        ("syslogudp", "keepFields = hostname", &both[1..3]),
        ("http", "handler = org.apache.flume.source.http.JSONHandler", &[]),
        ("spooldir", "deserializer = AVRO", &[]),
    ];
    let run = |start: fn(&Site) -> Agent| {
        let free = sources.map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = free.each_ref().map(|socket| socket.local_addr().unwrap().port());
        let mut keys = format!(
            "sources = {}\n",
            String::from_iter((0..sources.len()).map(|index| format!("s{index} ")))
        );
        for (index, ((kind, key, _), port)) in sources.iter().zip(ports).enumerate() {
            let own = format!(
                "type = {kind}\n{key}\nchannels = c\nhost = 127.0.0.1\nbind = 127.0.0.1\nport = {port}\nports = {port}\nspoolDir = {{dir}}/in"
            );
            keys.extend(own.lines().map(|line| format!("sources.s{index}.{line}\n")));
        }
        let site = Site::new(&[&keys, TO_FILE_ROLL, IN_MEMORY, "sinks.k.sink.serializer = header_and_text"]);
        put(&site, "a.avro", container("deflate".parse().unwrap(), 3).0, 10);
        drop(free);
        let (agent, mut count) = (start(&site), 3 + 3);
        for ((kind, _, messages), port) in sources.iter().zip(ports) {
            if kind.ends_with("tcp") || *kind == "http" {
                wait_until("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
            }
            if *kind == "syslogudp" {
                let table = || {
                    fs::read_to_string("/proc/net/udp").unwrap()
                        + &fs::read_to_string("/proc/net/udp6").unwrap_or_default()
                };
                wait_until("it is bound", || table().contains(&format!("7F:{port:04X} ")));
            }
            // Each has a connection of its own, since Flume lets one message inherit from the last.
            for message in *messages {
                match *kind {
                    "syslogudp" => {
                        _ = UdpSocket::bind("127.0.0.1:0")
                            .unwrap()
                            .send_to(message.as_bytes(), ("127.0.0.1", port))
                            .unwrap()
                    }
                    _ => writeln!(TcpStream::connect(("127.0.0.1", port)).unwrap(), "{message}").unwrap(),
                }
                count += 1;
            }
            if *kind == "http" {
                let json = "Content-Type: application/json; charset=UTF-8\r\n";
                assert_eq!(
                    request(
                        port,
                        "POST /",
                        json,
                        r#"[{"headers":{"a":"é","n":1.50},"body":"\u00e9"},{"body":7,"x":[]}]"#
                    )
                    .0,
                    200
                );
                let wide = Vec::from_iter(r#"[{"body":"é"}]"#.encode_utf16().flat_map(u16::to_be_bytes));
                assert_eq!(request(port, "GET /a", &json.replace('8', "16"), wide).0, 200);
                assert_eq!(post(port, "{"), 400);
            }
        }
        wait_until("all is written", || written(&site).len() >= count);
        drop(agent);
        written(&site)
    };
    assert_eq!(run(Site::start), run(flume));
}

#[test]
#[ignore = "needs Java and Maven"]
fn flume_and_flumen_take_turns_at_a_tailed_file_with_no_gap_and_no_repeat() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, IN_MEMORY]);
    for turn in 0..5 {
        site.append("in/app.log", lines(0, 100 * turn..100 * (turn + 1)));
        if turn % 2 == 1 {
            site.drain();
        } else {
            let flume = flume(&site);
            site.wait_for_output(lines(0, 0..100 * (turn + 1)).len());
            flume.end();
        }
    }
    site.drain().assert_says(0, &["delivered 0 events"]);
    assert_exact(&site.output(), &lines(0, 0..500));
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_spooled_file_goes_on_where_flumes_tracker_says() {
    // With no sink for it, the channel fills in the middle of the file, and keeps what Flume has taken.
    let site = Site::new(&[
        SPOOL,
        TO_FILE_ROLL,
        IN_MEMORY,
        "channels.c.capacity = 300\nsinks =\nsources.r.maxBackoff = 50",
    ]);
    put(&site, "a.log", lines("é", 0..1000).replace('\n', "\r\n"), 10);
    let (running, tracker) = (flume(&site), site.path("in/.flumespool/.flumespool-main.meta"));
    wait_until("it has stored three batches", || {
        fs::read(&tracker)
            .is_ok_and(|bytes| apache_avro::Reader::new(&bytes[..]).is_ok_and(|records| records.count() == 3))
    });
    drop(running);
    site.configure(&[SPOOL, TO_FILE_ROLL, IN_MEMORY]);
    site.drain();
    assert_exact(&site.output(), &lines("é", 300..1000));

    put(&site, "a.log", lines(1, 0..1000), 20);
    fs::remove_file(site.path("in/a.log.COMPLETED")).unwrap();
    let (running, all) = (flume(&site), lines("é", 300..1000) + &lines(1, 0..1000));
    site.wait_for_output(all.len());
    running.end();
    assert_once(&site.output(), &all);
}
