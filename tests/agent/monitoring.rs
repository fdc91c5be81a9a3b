//! The HTTP monitor, read by hand, by Prometheus's checker and by Chromium, and beside Flume's own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use crate::support::lines::{lines, while_rotating};
use crate::support::{Agent, Finished, Site, TAIL, TO_FILE_ROLL, wait_until};

const ON: [&str; 2] = ["-Dflume.monitoring.type=HTTP", "-Dflume.monitoring.port=0"];

/// A second channel, whose sink has no folder and a name that is markup.
const STALLED: &str = r#"
    channels = c audit
    sinks = k <b>x\\
    sources.r.channels = c audit
    channels.audit.type = file
    sinks.<b>x\\.type = file_roll
    sinks.<b>x\\.sink.directory = {dir}/<script>absent
    sinks.<b>x\\.channel = audit"#;

type Metrics = BTreeMap<String, BTreeMap<String, String>>;

fn start(site: &Site) -> (Agent, u16) {
    let agent = site.spawn(site.agent().args(ON));
    agent.wait_for_log("INFO sink ");
    let port = agent
        .log()
        .split_once("monitoring on http://127.0.0.1:")
        .unwrap()
        .1
        .split('/')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    (agent, port)
}

/// The head and the body of the answer, if there is one.
fn ask(port: u16, request: &str, host: &str) -> Option<(String, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    stream.write_all(format!("{request} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    answer.split_once("\r\n\r\n").map(|(head, body)| (head.to_lowercase(), body.to_owned()))
}

fn get(port: u16, path: &str) -> (u16, String) {
    let (head, body) = ask(port, &format!("GET {path}"), "localhost").unwrap();
    (head[9..12].parse().unwrap(), body)
}

/// Once `events` have been delivered.
fn metrics_at(port: u16, events: u64) -> Metrics {
    let mut metrics = Metrics::new();
    wait_until("the events are counted", || {
        metrics = ask(port, "GET /metrics", "localhost")
            .and_then(|(_, body)| serde_json::from_str(&body).ok())
            .unwrap_or_default();
        metrics.get("SINK.k").is_some_and(|sink| sink["EventDrainSuccessCount"] == events.to_string())
    });
    metrics
}

#[test]
fn it_counts_events_and_its_health_follows_the_sinks() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, STALLED]);
    let (_agent, port) = start(&site);
    wait_until("it is healthy", || get(port, "/health") == (200, "ok\n".into()));
    site.append("in/app.log", lines(0, 0..100));
    let metrics = metrics_at(port, 100);
    assert_eq!(
        [
            &metrics["SOURCE.r"]["EventAcceptedCount"],
            &metrics["CHANNEL.audit"]["ChannelSize"],
            &metrics["CHANNEL.c"]["ChannelSize"]
        ],
        ["100", "100", "0"]
    );
    wait_until(
        "it is unhealthy",
        || matches!(get(port, "/health"), (503, why) if why.contains("is stalled with 100 events waiting")),
    );
    let (_, text) = get(port, "/prometheus");
    for line in [
        "flumen_healthy 0\n",
        "flumen_sink_events_total{sink=\"k\"} 100\n",
        "flumen_sink_stalled{sink=\"<b>x\\\\\"} 1\n",
    ] {
        assert!(text.contains(line), "{line}{text}");
    }
    fs::create_dir(site.path("<script>absent")).unwrap();
    wait_until("it is healthy again", || get(port, "/health").0 == 200);
}

#[test]
fn it_is_read_only_local_and_off_unless_asked_for() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    let (agent, port) = start(&site);
    let head = |request, host| ask(port, request, host).unwrap().0;
    assert!(head("GET /METRICS", "127.0.0.1:1").contains("content-type: application/json;charset=utf-8"));
    assert_eq!(get(port, "/other").0, 404);
    for (request, host) in
        [("POST /metrics", "localhost"), ("OPTIONS /", "localhost"), ("GET /status", "rebound.example")]
    {
        assert!(head(request, host).contains(" 403 "), "{request}");
    }
    assert!(TcpStream::connect(("127.0.0.2", port)).is_err());
    let silent: Vec<_> = (0..200).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    wait_until("silent connections are closed", || ask(port, "GET /health", "localhost").is_some());
    drop(silent);

    let (other, taken) = (Site::new(&[TAIL, TO_FILE_ROLL]), format!("-Dflume.monitoring.port={port}"));
    Finished::of(other.agent().args([ON[0], &taken])).assert_says(1, &["monitoring: cannot listen"]);
    Finished::of(other.agent().args([ON[0], &taken, "--drain"])).assert_says(0, &[]);
    Finished::of(other.agent().args([ON[0], "-Dflume.monitoring.port=web"]))
        .assert_says(2, &["-Dflume.monitoring.port"]);
    agent.stop();
    assert!(!site.start_ready().stop().contains("monitoring"));
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_metrics_have_flumes_own_keys_and_counts() {
    let flumes = "channels.c.dataDirs = {dir}/flume/data\nchannels.c.checkpointDir = {dir}/flume/checkpoint";
    let [ours, theirs] = [(); 2].map(|()| Site::new(&[TAIL, TO_FILE_ROLL, flumes]));
    [&ours, &theirs].iter().for_each(|site| site.append("in/app.log", lines(0, 0..250)));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut flume = theirs.flume(&[ON[0], &format!("-Dflume.monitoring.port={port}")]);
    let (_flume, (_agent, own_port)) = (theirs.spawn(&mut flume), start(&ours));

    let (theirs, ours) = (metrics_at(port, 250), metrics_at(own_port, 250));
    let keys = |metrics: &Metrics| {
        Vec::from_iter(
            metrics.iter().flat_map(|(name, values)| values.keys().map(move |key| format!("{name} {key}"))),
        )
    };
    assert_eq!(keys(&ours), keys(&theirs));
    for (name, keys) in [
        (
            "SOURCE.r",
            &["Type", "StopTime", "EventReceivedCount", "EventAcceptedCount", "ChannelWriteFail"][..],
        ),
        (
            "CHANNEL.c",
            &[
                "Type",
                "Open",
                "Closed",
                "Unhealthy",
                "ChannelSize",
                "ChannelFillPercentage",
                "EventPutSuccessCount",
                "EventTakeSuccessCount",
            ],
        ),
        ("SINK.k", &["Type", "EventDrainAttemptCount", "ConnectionCreatedCount", "EventWriteFail"]),
    ] {
        keys.iter().for_each(|key| assert_eq!(ours[name][*key], theirs[name][*key], "{name} {key}"));
    }
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_accepts_the_metrics() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, STALLED]);
    site.append("in/app.log", lines(0, 0..100));
    let (_agent, port) = start(&site);
    metrics_at(port, 100);
    fs::write(site.path("scraped"), get(port, "/prometheus").1).unwrap();
    let checked = Finished::of(
        Command::new("promtool").args(["check", "metrics"]).stdin(File::open(site.path("scraped")).unwrap()),
    );
    assert_eq!((checked.code, checked.stdout + &checked.stderr), (Some(0), String::new()));
}

/// Leaves a screenshot in `target/tmp/monitor.png`.
#[test]
#[ignore = "needs Chromium"]
fn the_page_shows_the_flow_and_plots_it_in_chromium() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, STALLED]);
    let (agent, port) = start(&site);
    let mut chromium = Command::new("chromium");
    chromium
        .args([
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ])
        .args([
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,860",
            "--virtual-time-budget=90000",
            "--dump-dom",
        ])
        .arg(format!("--user-data-dir={}", site.path("browser").display()))
        .arg(format!("--screenshot={}/monitor.png", env!("CARGO_TARGET_TMPDIR")))
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("http://127.0.0.1:{port}/"));
    let mut page = String::new();
    while_rotating(&site, Duration::from_millis(100), || {
        agent.wait_for_log("is stalled");
        page = Finished::of(&mut chromium).stdout;
    });
    let shown = page.split_once("<script>").unwrap().0;
    for text in [
        "<h1>Flumen agent a</h1>",
        "needs attention",
        "&lt;b&gt;x\\ is stalled",
        "&lt;script&gt;absent",
        "</span>audit</h2>",
    ] {
        assert!(shown.contains(text), "{text}\n{shown}");
    }
    assert_eq!((shown.matches("<article").count(), shown.matches("<path").count()), (5, 4));
    for series in ["in", "out", "wait"] {
        let points = shown
            .split_once(&format!("<polyline class=\"{series}\" points=\""))
            .unwrap()
            .1
            .split('"')
            .next()
            .unwrap();
        let heights = std::collections::BTreeSet::from_iter(
            points.split(' ').map(|point| point.split_once(',').unwrap().1),
        );
        assert!(!points.contains("NaN") && (heights.len() > 1 || series == "out"), "{series}: {points}");
    }
}
