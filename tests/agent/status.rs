//! `status`, and what the agent's own log says of an outage.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::events::{FOR_EVER, append_and_damage, append_hours, time_ms};
use crate::support::lines::lines;
use crate::support::{Finished, Site, TAIL, TO_FILE_ROLL, TO_FILES, wait_until};

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn an_outage_shows_while_it_lasts_and_after_a_kill_and_takes_two_lines_of_log() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, FOR_EVER]);
    fs::remove_dir(site.path("out")).unwrap();
    append_hours(&site, 1..3, 100);
    let agent = site.start();
    agent.wait_for_log("sink k is stalled");
    wait_until("the stall is stored", || !site.status()["sinks"][0]["stalled_since"].is_null());
    let (status, cause) = (site.status(), "cannot use the folder");
    let (channel, sink) = (&status["channels"][0], &status["sinks"][0]);
    assert_eq!(
        [&channel["running"], &channel["backlog_events"], &sink["last_success"]],
        [&json!(true), &json!(200), &Value::Null]
    );
    assert!(
        channel["backlog_bytes"].as_u64().unwrap() > 0
            && channel["backlog_seconds"].as_u64().unwrap() > 200_000_000
    );
    assert_eq!(time(&channel["first_time"]).as_millisecond(), time_ms(1));
    assert!((time_ms(0)..time_ms(1)).contains(&time(&sink["complete_through"]).as_millisecond()));
    site.run("status")
        .assert_says(0, &["problem: sink k is stalled with 200 events waiting", cause, "offsets 0 to 199"]);
    drop(agent);
    site.run("status").assert_says(0, &["problem: no agent is running on channel c", "stalled since", cause]);

    let (agent, before) = (site.start(), Timestamp::now());
    agent.wait_for_log("sink k is stalled");
    let mut waiter = site.tool("status --wait now").stdout(Stdio::null()).spawn().unwrap();
    site.print("status");
    assert!(waiter.try_wait().unwrap().is_none());
    fs::create_dir(site.path("out")).unwrap();
    assert!(waiter.wait().unwrap().success());
    let status = site.status();
    let sink = &status["sinks"][0];
    assert!(time(&sink["complete_through"]) >= before && time(&sink["last_success"]) >= before);
    assert!(sink["last_error"]["cause"].as_str().unwrap().contains(cause));
    assert_eq!((&status["problems"], &sink["stalled_since"]), (&json!([]), &Value::Null));

    let log = agent.stop();
    let said: Vec<_> = log.lines().skip_while(|line| !line.contains("is stalled")).collect();
    assert!(
        said.len() == 3 && said[0].contains("200 events wait") && said[1].contains("sink k has recovered"),
        "{log}"
    );
}

#[test]
fn a_sources_lag_shows_with_no_agent_and_holds_back_the_complete_time() {
    let site = Site::new(&[TAIL, TO_FILES]);
    let (read, unread) = (lines(0, 0..10), lines(0, 10..13));
    site.append("in/app.log", &read);
    site.drain();
    let (complete, drained_at) = (|| time(&site.status()["sinks"][0]["complete_through"]), Timestamp::now());
    let agent = site.start_ready();
    wait_until("time moves on while there is nothing to read", || complete() > drained_at);
    agent.stop();
    assert!(complete() > drained_at && complete() == complete());

    site.append("in/app.log", &unread);
    let file = |position: usize| json!([{"path": site.path("in/app.log"), "position": position, "unread_bytes": unread.len()}]);
    assert_eq!(site.status()["sources"][0]["files"], file(read.len()));
    assert!(complete() < drained_at);
    site.rename("in/app.log", "in/app.log.1");
    site.append("in/app.log", &unread);
    assert_eq!(site.status()["sources"][0]["files"][0], file(0)[0]);
    assert_eq!(site.status()["sources"][0]["unread_bytes"], 2 * unread.len());
}

#[test]
fn an_agent_that_reads_nothing_or_is_frozen_is_not_called_flowing() {
    let site = Site::new(&[TAIL, TO_FILES, "sources.r.filegroups.g = {dir}/in/.*"]).unprivileged();
    site.append("in/busy.log", "read\n");
    site.append("in/app.log", "line\n");
    let written_at = std::time::SystemTime::now() - Duration::from_secs(60);
    site.open("in/app.log").set_modified(written_at).unwrap();
    site.chmod("in/app.log", 0);
    let agent = site.start_ready();
    agent.wait_for_log("cannot read");
    site.wait_for_output(5);
    wait_until("it shows", || site.print("status").contains("problem: source r is not reading"));
    assert!(time(&site.status()["sinks"][0]["complete_through"]) < written_at.try_into().unwrap());

    site.chmod("in/app.log", 0o644);
    site.wait_for_output(10);
    site.run("status").assert_says(0, &["all is flowing"]);
    agent.signal(Signal::STOP);
    site.run("status").assert_says(0, &["problem: the agent of channel c does not answer"]);
    site.spawn(&mut site.tool("cursor rewind --to 0")).wait_for_log("waiting for the agent");
    agent.signal(Signal::CONT);
    site.run("status").assert_says(0, &["all is flowing"]);
    assert!(!agent.stop().contains("rewound"));
}

#[test]
fn a_filters_secret_is_in_no_log_status_or_message() {
    let filter =
        "configfilters = f\nconfigfilters.f.type = env\nsinks.k.sink.directory = {dir}/${f['SECRET']}";
    let site = Site::new(&[TAIL, TO_FILE_ROLL, filter]);
    site.append("in/app.log", "line\n");
    let with_secret = |words| {
        let Finished { stdout, stderr, .. } = Finished::of(site.tool(words).env("SECRET", "hunter\"2"));
        stdout + &stderr
    };
    let agent = site.spawn(site.agent().env("SECRET", "hunter\"2"));
    agent.wait_for_log("is stalled");
    let stored = Finished::of(&mut site.flumen(&["status", "--log", "data/c", "--json"])).stdout;
    for text in [agent.stop(), stored, with_secret("check"), with_secret("status")] {
        assert!(text.contains("/***") && !text.contains("hunter"), "{text}");
    }
}

#[test]
fn the_log_alone_knows_its_limits_and_its_damage() {
    let site = Site::new(&[TAIL, TO_FILES, FOR_EVER, "channels.c.maxBytes = 5000000"]);
    append_and_damage(&site);
    site.drain();
    let finished = Finished::of(&mut site.flumen(&["status", "--log", "data/c", "--json"]));
    let status: Value = serde_json::from_str(&finished.stdout).unwrap();
    let channel = &status["channels"][0];
    assert_eq!(
        (&channel["name"], &channel["lost_offsets"], &status["sinks"][0]["name"]),
        (&json!("c"), &json!([[10, 19]]), &json!("k"))
    );
    assert!((4_900_000..=5_000_000).contains(&channel["room_bytes"].as_u64().unwrap()));
    site.run("status").assert_says(0, &["10 events lost"]);
    Finished::of(&mut site.flumen(&["status", "-f", "agent.conf"]))
        .assert_says(1, &["no agent has kept a log there", "--data-dir"]);
}

#[test]
fn the_time_until_full_follows_from_the_last_hours_intake() {
    let site = Site::new(&[TAIL, "sinks =\nchannels.c.maxBytes = 10000000"]);
    let minutes_ago =
        |minutes: i64| Timestamp::from_second(Timestamp::now().as_second() - 60 * minutes).unwrap();
    let line = format!(r#"{{"time":"{}","body":"{}"}}"#, minutes_ago(10), "x".repeat(100));
    site.run_on("append --format json", line).assert_says(0, &[]);
    let _agent = site.start();
    let mut channel = Value::Null;
    wait_until("it is known to run", || {
        channel = site.status()["channels"][0].take();
        channel["running"] == true
    });
    let [room, bytes, seconds] =
        ["room_bytes", "backlog_bytes", "seconds_until_full"].map(|key| channel[key].as_f64().unwrap());
    assert!((600.0..730.0).contains(&(seconds / (room / bytes))), "{channel}");
}
