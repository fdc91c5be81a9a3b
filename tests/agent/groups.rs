//! Sink groups and the cap, with sinks that write files.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::hdfs::{fetch, site_on_hdfs, wait_for_files};
use crate::support::lines::{assert_exact, assert_once, kill_fifty_times, lines};
use crate::support::{Site, TAIL, TO_FILE_ROLL, TO_FILES, assert_tidy, output_in, wait_until};

/// A sink `l` that rolls into `second`, in a group with `k`.
const PAIR: &str = "
    sinks = k l
    sinks.l.channel = c
    sinks.l.type = hdfs
    sinks.l.hdfs.path = file://{dir}/second
    sinks.l.hdfs.fileType = DataStream
    sinks.l.hdfs.rollInterval = 1
    sinkgroups = g
    sinkgroups.g.sinks = l k";

const FAILOVER: &str = "
    sinkgroups.g.processor.type = failover
    sinkgroups.g.processor.priority.k = 10
    sinkgroups.g.processor.priority.l = 5
    sinkgroups.g.processor.maxpenalty = 500";

const BALANCE: &str = "sinkgroups.g.processor.type = load_balance";

fn second(site: &Site) -> String {
    output_in(&site.path("second"))
}

/// Appends lines, and returns them once all is delivered.
pub fn send(site: &Site, numbers: std::ops::Range<u64>) -> String {
    let text = lines(0, numbers.clone());
    site.append("in/app.log", &text);
    wait_until_delivered(site, numbers.end);
    text
}

pub fn wait_until_delivered(site: &Site, events: u64) {
    wait_until("it is delivered", || {
        let channel = &site.status()["channels"][0];
        channel["next_offset"] == events && channel["backlog_events"] == 0
    });
}

pub fn wait_until_the_second_stands_by(site: &Site) {
    wait_until("the second sink stands by", || {
        let status = site.status();
        status["sinks"][1]["standby"] == true && status["warnings"] == json!([])
    });
}

#[test]
fn check_draws_groups_and_orders_equal_priorities_as_listed() {
    let check = |keys| Site::new(&[TAIL, TO_FILES, PAIR, keys]).run("check");
    let finished = check(FAILOVER);
    finished.assert_says(
        0,
        &["c ─┬─> k  group g: failover, preferred\n", " └─> l  group g: failover, standby 1\n"],
    );
    assert!(finished.stderr.is_empty() && !finished.stdout.contains("only some of its events"));
    check("sinkgroups.g.processor.type = FAILOVER")
        .assert_says(0, &["l  group g: failover, preferred", "priority.k: is that of l too"]);
    check(BALANCE).assert_says(0, &["k  group g: round_robin"]);
}

#[test]
fn mistakes_in_a_group_are_named() {
    let cases = [
        (
            2,
            "sinkgroups.g.processor.type = default",
            "must be failover or load_balance for more than one sink",
        ),
        (2, "sinkgroups.g.processor.type = loadbalance", "did you mean load_balance?"),
        (2, "sinkgroups.g.processor.type = com.example.Processor", "cannot be loaded"),
        (2, "sinkgroups.g.processor.priority.k = high", "is not a whole number"),
        (2, "sinkgroups.g.sinks = k,l", "separate names with spaces"),
        (2, "sinkgroups = g h\nsinkgroups.h.sinks = k", "k is in g too"),
        (2, "sinkgroups = g h\nsinkgroups.h.processor.type = failover", "a.sinkgroups.h.sinks: must be set"),
        (2, &format!("{BALANCE}\nsinkgroups.g.processor.selector = roundrobin"), "did you mean round_robin?"),
        (2, "sinks.k.maxBytesPerSecond = 1MB", "with no unit"),
        (0, "sinkgroups.g.processor.maxPenalty = 1", "did you mean processor.maxpenalty?"),
        (0, "sinkgroups.g.processor.priority.m = 1", "m is not in the group"),
        (0, "sinkgroups.g.sinks = k l m", "m is not a listed and configured sink"),
        (0, "sinkgroups = h", "g is not listed in sinkgroups"),
    ];
    for (code, keys, message) in cases {
        Site::new(&[TAIL, TO_FILES, PAIR, FAILOVER, keys]).run("check").assert_says(code, &[message]);
    }
}

#[test]
fn a_group_over_two_channels_delivers_both() {
    let apart = "channels = c d\nsources.r.channels = c d\nsinks.l.channel = d
        channels.d.type = file\nchannels.d.minimumRequiredSpace = 1048576";
    let (site, input) = (Site::new(&[TAIL, TO_FILES, PAIR, FAILOVER, apart]), lines(0, 0..100));
    site.append("in/app.log", &input);
    site.drain().assert_says(0, &["warning: a.sinkgroups.g.sinks: take from different channels (c d)"]);
    assert_eq!([site.output(), second(&site)], [&*input; 2]);
}

#[test]
fn failover_leaves_a_folder_that_is_gone_and_returns_while_the_channel_is_idle() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, PAIR, FAILOVER]);
    let agent = site.start_ready();
    let before = send(&site, 0..20_000);
    wait_until_the_second_stands_by(&site);
    assert!(
        site.print("status").starts_with("all is flowing\n\n") && site.print("status").contains("stands by")
    );

    site.rename("out", "away");
    let during = send(&site, 20_000..21_000);
    let status = site.status();
    assert_eq!((&status["problems"], &status["sinks"][1]["standby"]), (&json!([]), &json!(false)));
    assert!(
        status["warnings"][0].as_str().unwrap().starts_with("sink k is stalled, and the channel goes on")
    );

    site.rename("away", "out");
    wait_until_the_second_stands_by(&site);
    let after = send(&site, 21_000..22_000);
    let log = agent.stop();
    assert_exact(&site.output(), &(before + &after));
    assert_exact(&second(&site), &during);
    let counts = ["sink k is stalled", "sink l takes over", "sink k has recovered"]
        .map(|text| log.matches(text).count());
    assert_eq!(counts, [1; 3], "{log}");
}

#[test]
fn a_drain_ends_once_the_standby_has_delivered_what_the_first_is_denied() {
    let (site, input) = (Site::new(&[TAIL, TO_FILES, PAIR, FAILOVER]).unprivileged(), lines(0, 0..50_000));
    site.chmod("out", 0o555);
    site.append("in/app.log", &input);
    site.drain().assert_says(0, &["Permission denied", "delivered 50000 events"]);
    assert_once(&second(&site), &input);
}

#[test]
fn after_a_kill_the_standby_does_not_wait_for_the_folder_of_an_unfinished_file() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, PAIR, FAILOVER]);
    let agent = site.start_ready();
    let mut input = send(&site, 0..100) + &lines(0, 100..200);
    site.append("in/app.log", lines(0, 100..200));
    site.wait_for_output(input.len());
    drop(agent);
    site.rename("out", "away");
    let agent = site.start_ready();
    input += &send(&site, 200..300);
    site.rename("away", "out");
    wait_until_the_second_stands_by(&site);
    agent.stop();
    assert_exact(&(site.output() + &second(&site)), &input);
}

#[test]
fn a_reload_sees_a_changed_priority() {
    let site = Site::new(&[TAIL, TO_FILES, PAIR, FAILOVER]);
    let agent = site.start_ready();
    let before = send(&site, 0..100);
    assert!(agent.reload().contains("nothing has changed"));
    site.configure(&[TAIL, TO_FILES, PAIR, FAILOVER, "sinkgroups.g.processor.priority.l = 20"]);
    agent.reload();
    let after = send(&site, 100..200);
    assert_eq!([0, 1].map(|sink| site.status()["sinks"][sink]["standby"] == true), [true, false]);
    agent.stop();
    assert_eq!([site.output(), second(&site)], [before, after]);
}

#[test]
fn balanced_sinks_share_a_trickle_and_leave_each_line_once() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, PAIR, BALANCE]);
    let (agent, mut input, mut sent) = (site.start_ready(), String::new(), 0);
    // How evenly depends on the machine, so the simulation has that test.
    wait_until("both have some", || {
        input += &send(&site, sent..sent + 1000);
        sent += 1000;
        !site.output().is_empty() && !second(&site).is_empty()
    });
    agent.stop();
    assert_once(&(site.output() + &second(&site)), &input);
}

#[test]
fn balanced_sinks_leave_each_line_once_through_fifty_kills() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, PAIR, BALANCE, "sinks.l.hdfs.rollCount = 50"]);
    let input = kill_fifty_times(&site, 100);
    assert_once(&(site.output() + &second(&site)), &input);
    ["out", "second"].iter().for_each(|folder| assert_tidy(&site.path(folder)));
}

#[test]
fn a_capped_sink_takes_its_time_and_makes_no_more_files() {
    let input = lines(0, 0..5000);
    let cap = format!("sinks.k.maxBytesPerSecond = {}", input.len() / 2);
    let site = Site::new(&[TAIL, TO_FILES, "sinks.k.hdfs.rollInterval = 0", &cap]);
    site.append("in/app.log", &input);
    let began = Instant::now();
    site.drain().assert_says(0, &["into 1 file "]);
    // A slow machine only adds to it.
    assert!(began.elapsed() > Duration::from_millis(1800));
    assert_exact(&site.output(), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn failover_leaves_a_cluster_that_is_down_and_returns_to_it() {
    let keys = [PAIR, FAILOVER, "sinks.k.hdfs.rollInterval = 1\nsinks.k.hdfs.callTimeout = 4000"].join("\n");
    let (mut cluster, site) = site_on_hdfs(&["--datanodes", "1"], "", &keys);
    let agent = site.start_ready();
    let (mut on_hdfs, mut beside, mut sent) = (String::new(), String::new(), 0);
    let mut send = || {
        sent += 1000;
        send(&site, sent - 1000..sent)
    };
    for (begin, end) in
        [("stop-namenode", "start-namenode"), ("dfsadmin -safemode enter", "dfsadmin -safemode leave")]
    {
        on_hdfs += &send();
        cluster.ask(begin);
        beside += &send();
        assert_exact(&second(&site), &beside);
        cluster.ask(end);
        wait_until_the_second_stands_by(&site);
    }
    on_hdfs += &send();
    wait_for_files(&mut cluster, "/out", &on_hdfs);
    agent.stop();
    assert_exact(&fetch(&mut cluster, "/out", &site), &on_hdfs);
    assert_eq!(fs::read_dir(site.path("second")).unwrap().count(), 2);
}
