//! Apache Flume itself at the other end, in both directions.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use super::{Collector, sending};
use crate::support::lines::{assert_exact, lines};
use crate::support::{FLUME, Finished, Site, TAIL, wait_until};

/// Stores that `keytool` has made, for a certificate that names no host, as is usual with Flume.
fn stores() -> Site {
    let site = Site::new(&[]);
    for words in [
        "-genkeypair -keyalg RSA -dname CN=Unknown -storetype JKS -keypass secret -keystore key.jks",
        "-exportcert -file certificate -keystore key.jks",
        "-importcert -noprompt -file certificate -keystore trust.p12",
    ] {
        let mut keytool = Command::new("keytool");
        keytool.args(words.split(' ')).args(["-storepass", "secret"]).current_dir(site.path(""));
        Finished::of(&mut keytool).assert_says(0, &[]);
    }
    site
}

/// `keys` are separated by commas.
fn under(component: &str, keys: &str) -> String {
    keys.split(", ").filter(|key| !key.is_empty()).map(|key| format!("{component}.{key}\n")).collect()
}

/// One Flume has a source, a channel and a sink for each kind of connection. The same keys serve it and us.
#[test]
#[ignore = "needs Java and Maven"]
fn events_pass_through_flume_unchanged_by_every_kind_of_connection() {
    let stores = stores();
    let dir = stores.path("").display().to_string();
    let server = format!("ssl = true, keystore = {dir}key.jks, keystore-password = secret");
    let client = format!("ssl = true, truststore = {dir}trust.p12, truststore-password = secret");
    let kinds = [
        ("avro", "", false),
        ("avro", "compression-type = deflate", false),
        ("avro", "", true),
        ("avro", "compression-type = deflate", true),
        ("thrift", "", false),
        ("thrift", "protocol = binary", false),
        ("thrift", "", true),
    ];
    let names = |letter| Vec::from_iter((0..kinds.len()).map(|index| format!("{letter}{index}"))).join(" ");
    let mut flume_keys =
        format!("sources = {}\nchannels = {}\nsinks = {}\n", names('r'), names('c'), names('k'));
    let ends = Vec::from_iter(kinds.into_iter().enumerate().map(|(index, (kind, both, is_secure))| {
        let [server, client] =
            [&server, &client].map(|tls| format!("{both}, {}", if is_secure { tls } else { "" }));
        let (collector, free) =
            (Collector::start(kind, &under("sources.r", &server)), TcpListener::bind("127.0.0.1:0"));
        let (port, sink) = (free.as_ref().unwrap().local_addr().unwrap().port(), format!("k{index}"));
        let source = format!("type = {kind}, bind = 127.0.0.1, port = {port}, channels = c{index}, {server}");
        flume_keys += &under(&format!("sources.r{index}"), &source);
        flume_keys += &under(
            &format!("channels.c{index}"),
            "type = memory, capacity = 100000, transactionCapacity = 100",
        );
        flume_keys += &under(&format!("sinks.{sink}"), &format!("channel = c{index}, {client}"));
        flume_keys += &(sending(&sink, kind, collector.link.port) + "\n");
        // Ten times what Flume's channel takes at once.
        let keys = under("sinks.k", &format!("batch-size = 1000, {client}"));
        let sender =
            Site::new(&[TAIL, "sources.r.byteOffsetHeader = true", &sending("k", kind, port), &keys]);
        (sender, port, free, collector)
    }));
    let ends = Vec::from_iter(ends.into_iter().map(|(sender, port, _, collector)| (sender, port, collector)));
    stores.configure(&[&flume_keys]);
    let flume = stores.spawn(&mut stores.flume(&[]));

    let input = [lines("a", 0..3000).as_bytes(), b"\n\xff\0\n", "\u{4e2d}".repeat(400_000).as_bytes(), b"\n"]
        .concat();
    for (sender, port, _) in &ends {
        wait_until("Flume listens", || TcpStream::connect(("127.0.0.1", *port)).is_ok());
        sender.append("in/app.log", &input);
        let log = sender.drain().stderr;
        assert!(!log.contains("stalled"), "{log}");
    }
    for (kind, (sender, _, collector)) in kinds.iter().zip(&ends) {
        assert!(collector.site.wait_for_events(3003) == sender.events(), "{kind:?}");
    }

    // Flume would hang up on it for ever.
    let (sender, _, collector) = &ends[4];
    sender.append("in/app.log", "x".repeat(16_384_000) + "\nafter\n");
    sender.drain();
    sender.run("dead-letters").assert_says(0, &["over the limit of Flume's thrift source"]);
    assert!(collector.site.wait_for_events(3004)[3003].ends_with("} after"));
    drop(flume);
}

#[test]
#[ignore = "needs Java and Maven"]
fn flumes_avro_client_is_served() {
    let collector = Collector::start("avro", "");
    collector.site.write("in/a", lines("a", 0..23));
    let mut client = Command::new(FLUME);
    client.args(["avro-client", "-H", "127.0.0.1", "-p", &collector.link.port.to_string(), "-F"]);
    Finished::of(client.arg(collector.site.path("in/a"))).assert_says(0, &[]);
    assert_exact(&collector.lines(), &lines("a", 0..23));
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_namespace_of_flume_2_works_in_both_directions() {
    let collector = Collector::start("avro", "");
    let received = collector.site.path("received");
    fs::write(&received, "").unwrap();
    let peer = collector
        .site
        .spawn(Command::new(FLUME).args(["peer", &collector.link.port.to_string()]).arg(&received));
    wait_until("it serves", || peer.log().split_once("serving ").is_some_and(|(_, rest)| rest.contains('.')));
    assert!(peer.log().contains("answered OK"));
    assert_eq!(collector.site.events(), ["{k=v} from 2.0"]);

    let port = peer.log().split_once("serving ").unwrap().1.split('.').next().unwrap().parse().unwrap();
    let sender = Site::new(&[TAIL, &sending("k", "avro", port)]);
    sender.append("in/app.log", lines("a", 0..250));
    sender.drain();
    assert_exact(&fs::read_to_string(received).unwrap(), &lines("a", 0..250));
}
