//! Reloads, by SIGHUP and by a changed file.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use crate::support::lines::{assert_once, lines, while_rotating};
use crate::support::{Site, TAIL, TO_FILE_ROLL, TO_FILES, assert_tidy, output_in, wait_until};

const NETCAT: &str = "
    sources = r net
    sources.net.type = netcat
    sources.net.bind = 127.0.0.1
    sources.net.port = 0
    sources.net.channels = steady";

const STEADY: &str = "
    channels = c steady
    sinks = k j
    channels.steady.type = file
    sinks.j.type = file_roll
    sinks.j.sink.directory = {dir}/steady
    sinks.j.channel = steady";

fn send(connection: &mut BufReader<TcpStream>, line: &str) {
    connection.get_mut().write_all(line.as_bytes()).unwrap();
    assert_eq!(connection.lines().next().unwrap().unwrap(), "OK");
}

#[test]
fn a_hundred_reloads_under_load_lose_and_repeat_nothing_and_leave_the_rest_running() {
    let site = Site::new(&[]);
    let configure = |[source, channel, sink]: [u64; 3]| {
        let sink = format!(
            "{}\nsinks.k.hdfs.rollCount = {}",
            if sink % 3 == 2 { TO_FILE_ROLL } else { TO_FILES },
            500 + sink
        );
        let others = format!(
            "sources.r.idleTimeout = {}\nchannels.c.retentionSeconds = {}",
            9000 + source,
            9000 + channel
        );
        site.configure(&[TAIL, &sink, NETCAT, STEADY, &others, "sources.r.channels = c steady"]);
    };
    std::fs::create_dir(site.path("steady")).unwrap();
    let (mut editions, mut rng) = ([0; 3], fastrand::Rng::with_seed(100));
    configure(editions);
    let agent = site.spawn(site.agent().arg("--no-reload-conf"));
    let mut connection = BufReader::new(TcpStream::connect(("127.0.0.1", agent.port())).unwrap());
    let input = while_rotating(&site, Duration::from_millis(70), || {
        for round in 0..100 {
            let part = rng.usize(..3);
            editions[part] += 1;
            configure(editions);
            let said = agent.reload();
            let restarted =
                ["INFO source r:", "INFO channel c: log", "INFO sink k:"].map(|line| said.contains(line));
            assert_eq!(restarted, [part < 2, part == 1, part > 0], "{said}");
            assert!(
                !said.contains("source net") && !said.contains("sink j") && !said.contains("not reloaded"),
                "{said}"
            );
            send(&mut connection, &lines("net", round..round + 1));
            sleep(Duration::from_millis(rng.u64(..40)));
        }
    });
    agent.stop();
    site.drain();
    assert_once(&site.output(), &input);
    assert_once(&output_in(&site.path("steady")), &(input + &lines("net", 0..100)));
    assert_tidy(&site.path("out"));
}

#[test]
fn a_changed_file_is_noticed_and_one_that_cannot_work_leaves_the_old_flow() {
    let site = Site::new(&[TAIL, TO_FILES]);
    let (agent, mut sent) = (site.start_ready(), 0);
    let mut assert_flows_into = |folder: &str| {
        sent += 1;
        site.append("in/app.log", lines(0, sent - 1..sent));
        wait_until("the line is delivered", || {
            output_in(&site.path(folder)).ends_with(&lines(0, sent - 1..sent))
        });
    };
    assert!(agent.reload().contains("nothing has changed"));
    let moved = "sinks.k.hdfs.path = file://{dir}/out/moved";

    site.configure(&[TAIL, TO_FILES, moved, "sinks.k.hdfs.rollSize = 1MB"]);
    agent.wait_for_log("not reloaded, and the old flow goes on: the configuration has 1 error");
    assert!(agent.log().contains("agent.conf:17: error: a.sinks.k.hdfs.rollSize"));
    site.run("status").assert_says(0, &["all is flowing", "warning: the last reload was refused"]);
    site.write("agent.conf", "");
    assert!(agent.reload().contains("has no agent"));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("sources.net.channels = c\nsources.net.port = {}", taken.local_addr().unwrap().port());
    site.configure(&[TAIL, TO_FILES, moved, NETCAT, &port]);
    assert!(agent.reload().contains("not reloaded, and the old flow goes on: source net: cannot listen"));
    assert_flows_into("out");
    assert!(!site.path("out/moved").exists());

    site.configure(&[TAIL, TO_FILES, moved]);
    agent.wait_for_log("/out/moved");
    assert_flows_into("out/moved");
    assert!(!site.print("status").contains("warning"));
    agent.stop();
    assert_eq!(site.output(), lines(0, 0..2));
}

#[test]
fn a_channel_that_is_renamed_delivers_first_and_one_that_is_removed_says_what_it_keeps() {
    let site = Site::new(&[TAIL, TO_FILES, "sinks.k.hdfs.rollInterval = 0"]);
    site.append("in/app.log", lines(0, 0..10));
    let agent = site.start_with_backlog(10);
    let renamed = "channels = d\nchannels.d.type = file\nsources.r.channels = d\nsinks.k.channel = d";
    site.configure(&[TAIL, TO_FILES, renamed]);
    assert!(!agent.reload().contains("not reloaded"));
    assert_eq!(site.output(), lines(0, 0..10));

    site.configure(&[TAIL, TO_FILES, renamed, "channels = c d\nsources.r.channels = c d"]);
    agent.reload();
    site.append("in/app.log", lines(0, 10..15));
    wait_until("it is in the channel without a sink", || site.backlog() == Some(5));
    site.configure(&[TAIL, TO_FILES, renamed]);
    let said = agent.reload();
    assert!(said.contains("5 undelivered events stay in") && said.contains("not reloaded"), "{said}");
    agent.stop();
    assert_eq!(site.output(), lines(0, 0..15));
}

#[test]
fn a_channel_or_source_that_is_renamed_repeats_nothing_even_after_a_refusal() {
    let site = Site::new(&[TAIL, TO_FILES]);
    let (agent, taken) = (site.start_ready(), TcpListener::bind("127.0.0.1:0").unwrap());
    let channel = "channels = d\nchannels.d.type = file\nsources.r.channels = d\nsinks.k.channel = d";
    let refused = format!(
        "{channel}\n{NETCAT}\nsources.net.channels = d\nsources.net.port = {}",
        taken.local_addr().unwrap().port()
    );
    let source = TAIL.replace(".r.", ".s.") + "\n" + channel + "\nsources = s\nsources.s.channels = d";
    for (round, keys) in (0..).zip([&refused, channel, &source]) {
        site.append("in/app.log", lines(0, 10 * round..10 * round + 10));
        site.wait_for_output(lines(0, 0..10 * round + 10).len());
        site.configure(&[TAIL, TO_FILES, keys]);
        assert_eq!(agent.reload().contains("not reloaded"), round == 0);
    }
    agent.stop();
    site.drain();
    assert_eq!(site.output(), lines(0, 0..30));
}

#[test]
fn a_log_that_is_deleted_under_its_agent_is_begun_anew() {
    let site = Site::new(&[TAIL, TO_FILES]);
    let agent = site.start_ready();
    site.rename("data/c", "data/gone");
    agent.wait_for_log("the agent is stalled");
    site.append("in/app.log", "line\n");
    site.wait_for_output(5);
    assert_eq!(site.print("replay"), "line\n");
}
