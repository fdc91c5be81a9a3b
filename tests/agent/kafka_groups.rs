//! Several agents in one consumer group.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use crate::hdfs::fetch;
use crate::kafka_source::{source, wait_for_commits, while_feeding};
use crate::support::hadoop::Cluster;
use crate::support::kafka::Broker;
use crate::support::lines::assert_once;
use crate::support::{Site, TO_FILE_ROLL, TO_FILES, wait_until};

/// Waits until so many members have shared the partitions out.
pub fn wait_for_members(broker: &Broker, group: &str, members: usize, partitions: i64) {
    wait_until("the group is settled", || {
        sleep(Duration::from_millis(50));
        let shares = broker.numbers(&format!("members {group}"));
        shares.len() == members && !shares.contains(&0) && shares.iter().sum::<i64>() == partitions
    });
}

/// Every line of `input` is there, and no other. Returns how many came more than once.
pub fn count_repeats(output: &str, input: &str) -> usize {
    let distinct: BTreeSet<_> = output.split_inclusive('\n').collect();
    assert_once(&distinct.iter().copied().collect::<String>(), input);
    output.lines().count() - distinct.len()
}

/// Agents join a group of twelve partitions while it is fed, and each in turn is killed, missed and started
/// again. All write to one folder of HDFS. `prefix` is that of the consumer's keys, and `log` the one it fills.
pub fn join_and_die(topic: &str, prefix: &str, log: &str, keys: &str) {
    let (broker, sites) = (Broker::shared(), [(); 3].map(|()| Site::new(&[])));
    broker.ask(&format!("create {topic} 12"));
    let mut cluster = Cluster::start(&sites[0].path("cluster"), &["--datanodes", "1"]);
    let more =
        format!("sinks.k.hdfs.path = {}/out\n{prefix}.kafka.consumer.session.timeout.ms = 2500", cluster.url);
    sites.iter().for_each(|site| site.configure(&[keys, TO_FILES, &more]));
    let mut agents = Vec::new();
    let input = while_feeding(broker, topic, 12, || {
        for site in &sites {
            agents.push(site.start());
            wait_for_members(broker, topic, agents.len(), 12);
        }
        for site in &sites {
            sleep(Duration::from_millis(1500));
            drop(agents.remove(0));
            wait_for_members(broker, topic, 2, 12);
            sleep(Duration::from_millis(500));
            agents.push(site.start());
            wait_for_members(broker, topic, 3, 12);
        }
    });
    wait_for_commits(broker, topic);
    agents.into_iter().for_each(|agent| drop(agent.stop()));
    for site in &sites {
        site.drain();
        assert!(
            !site.print(&format!("replay --channel {log} --count 1")).is_empty(),
            "an agent had no share"
        );
    }
    let (repeats, events) =
        (count_repeats(&fetch(&mut cluster, "/out", &sites[0]), &input), input.lines().count());
    println!("{topic}: {repeats} of {events} events were repeated");
    assert!(repeats < events / 2);
}

#[test]
#[ignore = "needs Java and Maven"]
fn three_sources_that_join_and_die_lose_nothing() {
    join_and_die("group-sources", "sources.r", "c", &source(Broker::shared(), "group-sources"));
}

#[test]
#[ignore = "needs Java and Maven"]
fn orderly_rebalances_repeat_nothing_with_any_protocol() {
    let broker = Broker::shared();
    for (topic, setting) in [
        ("group-eager", "partition.assignment.strategy = org.apache.kafka.clients.consumer.RangeAssignor"),
        (
            "group-sticky",
            "partition.assignment.strategy = org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
        ),
        ("group-consumer", "group.protocol = consumer"),
    ] {
        broker.ask(&format!("create {topic} 4"));
        let mut keys = format!("{}\nsources.r.kafka.consumer.{setting}", source(broker, topic));
        if topic == "group-consumer" {
            keys = keys.lines().filter(|line| !line.contains("heartbeat")).collect::<Vec<_>>().join("\n");
        }
        let sites = [(); 2].map(|()| Site::new(&[&keys, TO_FILE_ROLL]));
        let input = while_feeding(broker, topic, 4, || {
            let first = sites[0].start();
            sites[0].wait_for_output(1);
            let second = sites[1].start();
            sites[1].wait_for_output(1);
            first.stop();
            wait_for_members(broker, topic, 1, 4);
            second.stop();
        });
        sites.iter().for_each(|site| drop(site.drain()));
        assert_once(&(sites[0].output() + &sites[1].output()), &input);
    }
}
