//! Tiers as Flume's users configure them, with only hosts, ports and paths changed, and collectors that are killed.

use super::{Collector, sending};
use crate::groups::{send, wait_until_delivered, wait_until_the_second_stands_by};
use crate::hdfs::fetch;
use crate::scenarios::site_with;
use crate::support::hadoop::Cluster;
use crate::support::lines::{assert_exact, assert_once, lines};
use crate::support::link::{Link, Shape};
use crate::support::{Site, TAIL, wait_until};

const NAMENODE: &str = "hdfs://127.0.0.1:8020";
const INPUT: (&str, &str) = ("/export/servers/taillogs/access_log", "{dir}/in/app.log");

fn collector(scenario: &str, port: &str, namenode: &str) -> Collector {
    let changes = [(port, "0"), ("127.0.0.2", "127.0.0.1"), ("127.0.0.3", "127.0.0.1"), (NAMENODE, namenode)];
    let site = site_with(scenario, &changes);
    let mut collector = Collector { agent: None, site, link: Link::new(Shape::default(), 0) };
    collector.restart();
    collector
}

/// The agent of a scenario, and its two collectors.
fn tiers(scenario: &str, namenode: &str) -> (Site, [Collector; 2]) {
    let collectors =
        [1, 2].map(|number| collector(&format!("{scenario}-collector-{number}"), "52020", namenode));
    let [first, second] =
        [0, 1].map(|index| format!("k{}.port = {}", index + 1, collectors[index].link.port));
    let changes = [
        INPUT,
        ("127.0.0.2", "127.0.0.1"),
        ("127.0.0.3", "127.0.0.1"),
        ("k1.port = 52020", &first),
        ("k2.port = 52020", &second),
    ];
    (site_with(&format!("{scenario}-agent"), &changes), collectors)
}

fn received(collector: &Collector) -> String {
    collector.site.print("replay --channel c1")
}

#[test]
#[ignore = "needs ../shared"]
fn avro_logger() {
    let mut collector = collector("avro-logger", "6666", "");
    let sender = Site::new(&[TAIL, &sending("k", "avro", collector.link.port)]);
    let _agent = sender.start_ready();
    for (line, shown) in [("Hi\n", "body: 48 69 "), ("Ho\n", "body: 48 6F ")] {
        collector.kill();
        sender.append("in/app.log", line);
        collector.restart();
        collector.agent().wait_for_log(shown);
    }
    assert_eq!(received(&collector), "Hi\nHo\n");
    assert!(!collector.agent().log().contains("warning"));
}

#[test]
#[ignore = "needs ../shared, Java and Maven"]
fn chain_and_failover() {
    let scratch = Site::new(&[]);
    let mut cluster = Cluster::start(&scratch.path("cluster"), &["--datanodes", "1"]);
    chain(&mut cluster);
    failover(&mut cluster);
}

/// Its collector makes a file of each line, so there are few.
fn chain(cluster: &mut Cluster) {
    let mut collector = collector("chain-collector", "4141", &cluster.url);
    let site = site_with("chain-agent", &[INPUT, ("4141", &collector.link.port.to_string())]);
    let agent = site.start_ready();
    let mut input = send(&site, 0..20);
    collector.kill();
    input += &lines(0, 20..40);
    site.append("in/app.log", lines(0, 20..40));
    agent.wait_for_log("sink k1 is stalled");
    collector.restart();
    input += &send(&site, 40..60);
    collector.restart();
    wait_until_delivered(&collector.site, 60);
    assert!(!agent.stop().contains("warning"));
    collector.agent.take().unwrap().stop();
    collector.site.drain();
    assert_once(&fetch(cluster, "/avro/hdfs", &site), &input);
}

fn failover(cluster: &mut Cluster) {
    let (site, [mut first, mut second]) = tiers("failover", &cluster.url);
    let agent = site.start_ready();
    let mut preferred = send(&site, 0..5000);
    first.kill();
    let mut standby = send(&site, 5000..10_000);

    second.kill();
    standby += &lines(0, 10_000..15_000);
    site.append("in/app.log", lines(0, 10_000..15_000));
    agent.wait_for_log("sink k2 is stalled");
    second.restart();
    wait_until_delivered(&site, 15_000);

    first.restart();
    wait_until_the_second_stands_by(&site);
    preferred += &send(&site, 15_000..20_000);
    assert!(!agent.stop().contains("warning"));
    for (collector, wanted) in [(&mut first, &preferred), (&mut second, &standby)] {
        collector.agent.take().unwrap().stop();
        collector.site.drain();
        assert_exact(&received(collector), wanted);
    }
    assert_once(&fetch(cluster, "/flume/failover", &site), &(preferred + &standby));
}

#[test]
#[ignore = "needs ../shared"]
fn balance() {
    let (site, mut collectors) = tiers("balance", "");
    let (agent, mut sent) = (site.start_ready(), 0);
    let mut send_more = || {
        sent += 1000;
        drop(send(&site, sent - 1000..sent));
    };
    for victim in [0, 1] {
        collectors[victim].kill();
        wait_until("it is missed", || {
            send_more();
            site.status()["sinks"][victim]["stalled_since"].is_string()
        });
        collectors[victim].restart();
        wait_until("both log events again", || {
            let shown = || collectors.each_ref().map(|one| one.agent().log().matches("Event: ").count());
            let before = shown();
            send_more();
            before.iter().zip(shown()).all(|(before, now)| now > *before)
        });
    }
    assert!(!agent.stop().contains("warning"));
    assert_once(&collectors.each_ref().map(received).concat(), &lines(0, 0..sent));
}
