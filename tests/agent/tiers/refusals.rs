//! What an agent will not take, and how both ends say so.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use super::{Collector, listening, sending};
use crate::support::lines::lines;
use crate::support::{Site, TAIL, TO_NOWHERE};

/// All that the collector says to these bytes.
fn reply_to(collector: &Collector, request: &[u8]) -> Vec<u8> {
    let (mut stream, mut reply) =
        (TcpStream::connect(("127.0.0.1", collector.agent().port())).unwrap(), Vec::new());
    let _ = (stream.write_all(request), stream.shutdown(Shutdown::Write), stream.read_to_end(&mut reply));
    reply
}

fn netty_frame(serial: u32, message: &[u8]) -> Vec<u8> {
    [[serial, 1, message.len() as u32].map(u32::to_be_bytes).as_flattened(), message].concat()
}

#[test]
fn an_event_that_the_collector_refuses_is_a_dead_letter_and_the_others_arrive() {
    let mut collector = Collector::start("avro", "sources.r.maxRequestBytes = 1000");
    let (sender, large) = (collector.sender("avro", ""), "x".repeat(2000) + "\n");
    sender.append("in/app.log", lines("a", 0..41) + &large + &lines("a", 41..99));
    sender.drain();
    assert_eq!(collector.lines(), lines("a", 0..99));
    sender.run("dead-letters").assert_says(0, &["over the receiver's maxRequestBytes, 1000"]);

    collector.site.configure(&[&listening("avro"), TO_NOWHERE]);
    collector.restart();
    sender.print("dead-letters resend");
    sender.drain();
    assert_eq!(collector.lines(), lines("a", 0..99) + &large);
}

#[test]
fn a_call_is_stored_whole_or_not_at_all_and_its_connection_goes_on() {
    let collector = Collector::start("avro", "");
    let calls = [
        &[&[0; 34][..], b"\0\x16appendBatch\x04\0\x02a\0\x7e"].concat(),
        &b"\0\x08drop"[..],
        b"\0\x0cappend\x02\x02k\x04\xffv\0\x04hi",
    ];
    let request = Vec::from_iter((1..).zip(calls).flat_map(|(serial, call)| netty_frame(serial, call)));
    let reply = reply_to(&collector, &request);
    let text = String::from_utf8_lossy(&reply);
    assert!(text.contains("the request is malformed") && text.contains("\"drop\" is neither append nor"));
    assert!(reply.ends_with(&netty_frame(3, &[0; 3])));
    assert_eq!(collector.site.events(), ["{k=\u{fffd}v} hi"]);
}

#[test]
fn vast_frames_and_foreign_protocols_are_refused_in_little_memory() {
    let mut bomb = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    // Each buffer is under the limit, and so is all that is sent.
    bomb.write_all([1u32, 200].map(u32::to_be_bytes).as_flattened()).unwrap();
    (0..200)
        .for_each(|_| bomb.write_all(&[&(1u32 << 20).to_be_bytes()[..], &[0; 1 << 20]].concat()).unwrap());
    let bomb = bomb.finish().unwrap();
    for kind in ["avro", "thrift"] {
        let collector = Collector::start(kind, "");
        reply_to(&collector, b"\x16\x03\x01\x02\x00\x01");
        collector.agent().wait_for_log("it speaks TLS, and ssl is not true here");
        for request in [&[0x7f; 12][..], b"GET / HTTP/1.1\r\n\r\n", &bomb] {
            let reply = String::from_utf8_lossy(&reply_to(&collector, request)).into_owned();
            assert_eq!(reply.contains("maxRequestBytes, 67108864"), kind == "avro", "{reply}");
        }
        collector.agent().wait_for_log("is over the receiver's maxRequestBytes");
        let sender = collector.sender(kind, "");
        sender.append("in/app.log", "fine\n");
        sender.drain();
        assert_eq!(collector.lines(), "fine\n");
        assert!(collector.agent().peak_data_mib() < 32);
    }
}

#[test]
fn a_sender_that_is_filtered_out_or_of_the_wrong_type_keeps_its_events() {
    for (kind, rules, cause) in [
        ("avro", "allow:ip:10.*", "ipFilterRules do not let it in"),
        ("avro", "deny:name:localhost,allow:ip:*", "ipFilterRules do not let it in"),
        ("thrift", "allow:ip:127.0.0.?,deny:ip:*", "it does not speak Thrift"),
    ] {
        let collector =
            Collector::start(kind, &format!("sources.r.ipFilter = true\nsources.r.ipFilterRules = {rules}"));
        let sender = collector.sender("avro", "");
        sender.append("in/app.log", "kept\n");
        sender.start().wait_for_log("type, ssl and compression-type must be the same at both ends");
        collector.agent().wait_for_log(cause);
        assert_eq!((sender.backlog(), collector.lines()), (Some(1), String::new()));
    }
}

#[test]
fn keys_that_cannot_work_stop_the_start() {
    let (thrift, avro) = (sending("k", "thrift", 1), sending("k", "avro", 1));
    for (keys, message) in [
        ([&listening("thrift"), TO_NOWHERE, "sources.r.kerberos = true"], "r.kerberos: is not available"),
        ([TAIL, &thrift, "sinks.k.kerberos = TRUE"], "k.kerberos: is not available"),
        ([&listening("avro"), TO_NOWHERE, "sources.r.ipFilter = true"], "ipFilterRules: must be set"),
        ([&listening("avro"), TO_NOWHERE, "sources.r.ssl = true"], "keystore: must be set"),
        ([TAIL, &avro, "sinks.k.hostname ="], "hostname: must be set"),
        ([TAIL, &avro, "sinks.k.hostname = web1:4141"], "is not a host's name or address alone"),
        ([TAIL, &avro, "sinks.k.hosts = h1"], "hosts.h1: must be set"),
        ([TAIL, &avro, "sinks.k.compression-type = gzip"], "is not one of none, deflate"),
    ] {
        Site::new(&keys).run("check").assert_says(2, &[message]);
    }
    Site::new(&[TAIL, &avro, "sinks.k.hostname = ::1"]).run("check").assert_says(0, &["avro [::1]:1"]);
}
