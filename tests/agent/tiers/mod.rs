//! One agent sending to another.

mod bad_links;
mod client;
mod flume;
mod groups;
mod refusals;
mod repeats;
mod scenarios;

use crate::support::lines::{assert_exact, lines};
use crate::support::link::{Fault, Link, Shape};
use crate::support::stored::noise;
use crate::support::{Agent, STALLED, Site, TAIL, TO_NOWHERE, wait_until};

/// The keys of a source of this type, on any port.
fn listening(kind: &str) -> String {
    format!("sources.r.type = {kind}\nsources.r.bind = 127.0.0.1\nsources.r.port = 0")
}

/// The keys of a sink of this type.
fn sending(sink: &str, kind: &str, port: u16) -> String {
    format!("sinks.{sink}.type = {kind}\nsinks.{sink}.hostname = 127.0.0.1\nsinks.{sink}.port = {port}")
}

/// A running agent that keeps what it is sent in its log, and a link to it whose port outlasts it.
struct Collector {
    agent: Option<Agent>,
    site: Site,
    link: Link,
}

impl Collector {
    fn start(kind: &str, keys: &str) -> Self {
        let site = Site::new(&[&listening(kind), TO_NOWHERE, keys]);
        let mut collector = Self { agent: None, site, link: Link::new(Shape::default(), 0) };
        collector.restart();
        collector
    }

    fn agent(&self) -> &Agent {
        self.agent.as_ref().unwrap()
    }

    fn kill(&mut self) {
        self.link.point_at(0);
        self.agent = None;
    }

    fn restart(&mut self) {
        self.kill();
        self.link.point_at(self.agent.insert(self.site.start()).port());
    }

    /// An agent that tails `in/app.log` into it.
    fn sender(&self, kind: &str, keys: &str) -> Site {
        Site::new(&[TAIL, &sending("k", kind, self.link.port), keys])
    }

    /// The bodies that it has stored, as lines.
    fn lines(&self) -> String {
        self.site.print("replay --channel c")
    }
}

#[test]
fn events_arrive_whole_in_order_and_compressed() {
    let input = lines("a", 0..30_000) + "\n\u{4e2d}\u{6587}\n" + &"x".repeat(3 << 20) + "\n";
    for (kind, keys) in [
        ("avro", "sources.r.fileHeader = true"),
        ("avro", "sinks.k.compression-type = DEFLATE\nsinks.k.batch-size = 1"),
        ("thrift", "sources.r.byteOffsetHeader = true"),
        ("thrift", "sinks.k.protocol = binary"),
    ] {
        let collector = Collector::start(kind, "");
        let sender = collector.sender(kind, keys);
        sender.append("in/app.log", &input);
        sender.drain();
        let dir = sender.path("").display().to_string();
        let arrived = collector.site.events().into_iter().map(|event| event.replace(&dir, "{dir}/"));
        assert!(arrived.eq(sender.events()) && collector.lines() == input, "{keys}");
        assert!(collector.link.forwarded_bytes() < 300_000, "{keys}: {}", collector.link.forwarded_bytes());
        assert_eq!(collector.link.accepted(), 1);
    }
}

#[test]
fn single_events_arrive_at_once_and_a_peer_may_close_an_idle_connection() {
    let collector = Collector::start("avro", "");
    let sender = collector.sender("avro", "");
    let agent = sender.start_ready();
    for number in 0..20 {
        sender.append("in/app.log", lines("a", number..number + 1));
        collector.site.wait_for_events(number as usize + 1);
        if number == 9 {
            wait_until("it is delivered", || sender.backlog() == Some(0));
            collector.link.strike(Fault::Cut);
            wait_until("it has noticed", || agent.threads_and_sockets().1 <= 3);
        }
    }
    assert!(!agent.stop().contains("stalled"));
    assert_eq!((collector.lines(), collector.link.accepted()), (lines("a", 0..20), 2));
}

#[test]
fn many_calls_are_on_their_way_at_once() {
    let collector = Collector::start("avro", "");
    let sender = collector.sender("avro", "sinks.k.request-timeout = 600000");
    let (_agent, input) = (sender.start_ready(), lines("a", 0..100_000));
    let (first, rest) = input.split_at(lines("a", 0..1).len());
    sender.append("in/app.log", first);
    wait_until("it is delivered", || sender.backlog() == Some(0) && collector.lines() == first);
    collector.link.strike(Fault::DropReplies);
    sender.append("in/app.log", rest);
    wait_until("all is there, with no reply", || collector.lines() == input);
    assert_eq!(sender.backlog(), Some(99_999));
}

#[test]
fn a_full_collector_pushes_back_and_the_sender_says_so() {
    let collector = Collector::start("avro", STALLED);
    let (sender, input) = (collector.sender("avro", ""), String::from_iter((0..8000).map(noise)));
    sender.append("in/app.log", &input);
    let agent = sender.start();
    agent.wait_for_log("its channel is full");
    std::fs::create_dir(collector.site.path("later")).unwrap();
    agent.wait_for_log("sink k has recovered");
    wait_until("it is delivered", || sender.backlog() == Some(0) && collector.site.backlog() == Some(0));
    assert_exact(&crate::support::output_in(&collector.site.path("later")), &input);
}

#[test]
fn of_several_hosts_the_first_that_answers_is_used() {
    let (mut first, second) = (Collector::start("avro", ""), Collector::start("avro", ""));
    let hosts = format!(
        "sinks.k.client.type = default_failover\nsinks.k.hosts = a b\nsinks.k.hosts.a = 127.0.0.1:{}\nsinks.k.hosts.b = 127.0.0.1:{}",
        first.link.port, second.link.port
    );
    let sender = first.sender("avro", &hosts);
    for (round, prepare) in [(0, Collector::kill as fn(&mut _)), (1, Collector::restart)] {
        prepare(&mut first);
        sender.append("in/app.log", lines(round, 0..10));
        sender.drain();
    }
    assert_eq!((second.lines(), first.lines()), (lines(0, 0..10), lines(1, 0..10)));
}

#[test]
fn a_connection_is_renewed_between_calls_if_asked() {
    let collector = Collector::start("thrift", "");
    let sender = collector.sender("thrift", "sinks.k.reset-connection-interval = 1");
    let (agent, mut count) = (sender.start_ready(), 0);
    wait_until("it has connected three times", || {
        sender.append("in/app.log", lines("a", count..count + 50));
        count += 50;
        collector.link.accepted() >= 3
    });
    collector.site.wait_for_events(count as usize);
    assert!(!agent.stop().contains("stalled"));
    assert_exact(&collector.lines(), &lines("a", 0..count));
}

#[test]
fn a_host_that_is_silent_or_fails_its_calls_is_passed_over() {
    let [silent, failing, sound] = [(); 3].map(|()| Collector::start("avro", ""));
    silent.link.stay(Some(Fault::Silence));
    let hosts = [&silent, &failing, &sound].map(|collector| collector.link.port);
    let hosts = String::from_iter(
        (1..).zip(hosts).map(|(name, port)| format!("sinks.k.hosts.{name} = 127.0.0.1:{port}\n")),
    );
    let keys = "sinks.k.hosts = 1 2 3\nsinks.k.client.type = default_failover\nsinks.k.connect-timeout = 1900
        sinks.k.request-timeout = 3000";
    let sender = sound.sender("avro", &(hosts + keys));
    let _agent = sender.start_ready();
    sender.append("in/app.log", "first\n");
    wait_until("it is delivered", || failing.lines() == "first\n" && sender.backlog() == Some(0));
    failing.link.strike(Fault::Silence);
    sender.append("in/app.log", "second\n");
    assert_eq!(sound.site.wait_for_events(1), ["second"]);
}
