//! Selectors, optional channels, and the dead letters of sources.

use std::thread;

use crate::http::{HTTP, post};
use crate::support::lines::{assert_exact, assert_once, kill_fifty_times, lines};
use crate::support::stored::noise;
use crate::support::{SECOND_CHANNEL, STALLED, Site, TAIL, TO_FILES, TO_NOWHERE, output_in, wait_until};

const BY_STATE: &str = "
    sources.r.selector.type = multiplexing
    sources.r.selector.header = state
    sources.r.selector.mapping.CZ = c
    sources.r.selector.mapping.US = c d
    sources.r.selector.optional.FR = d";

fn states(names: &[&str]) -> String {
    let event = |name: &&str| {
        if name.is_empty() {
            r#"{"body":"none"}"#.into()
        } else {
            format!(r#"{{"headers":{{"state":"{name}"}}}}"#)
        }
    };
    format!("[{}]", Vec::from_iter(names.iter().map(event)).join(","))
}

#[test]
fn a_header_chooses_the_channels_and_an_event_with_none_becomes_a_dead_letter() {
    let site = Site::new(&[HTTP, TO_NOWHERE, SECOND_CHANNEL, BY_STATE]);
    let agent = site.start();
    assert_eq!(post(agent.port(), states(&["CZ", "us", "US", "FR"])), 200);
    assert_eq!(post(agent.port(), states(&[""])), 200);
    assert_eq!(site.events(), ["{state=CZ} ", "{state=US} "]);
    assert_eq!(site.events_of("d"), ["{state=US} ", "{state=FR} "]);
    agent.wait_for_log("the selector has refused an event");
    let listed = site.run("dead-letters");
    listed.assert_says(
        0,
        &[
            "channel c has 2 dead letters",
            "2 events, ",
            "the selector of source r: no channel is mapped to state = us",
        ],
    );
    assert!(site.print("dead-letters show 1 --channel c").ends_with("\"headers\":{},\"body\":\"none\"}\n"));

    site.run("cursor rewind --to start --channel c").assert_says(0, &[]);
    site.run("dead-letters resend --channel c").assert_says(0, &["put 2 events"]);
    assert_eq!(site.events()[2..], ["{state=us} ", "none"]);
    assert_eq!(post(agent.port(), states(&["DE"])), 200);
    site.run("dead-letters").assert_says(0, &["channel c has 1 dead letter\n    2  "]);
}

#[test]
fn a_default_or_a_discard_takes_the_rest_and_mistakes_are_named() {
    for (key, in_c) in [("default = c", 3), ("unmatched = discard", 0)] {
        let site =
            Site::new(&[HTTP, TO_NOWHERE, SECOND_CHANNEL, BY_STATE, &format!("sources.r.selector.{key}")]);
        let agent = site.start();
        assert_eq!(post(agent.port(), states(&["", "DE", "FR"])), 200);
        assert_eq!((site.events().len(), site.events_of("d").len()), (in_c, 1));
        site.run("dead-letters").assert_says(0, &["channel c has 0 dead letters"]);
    }
    for (keys, code, says) in [
        ("selector.mapping.CZ = e", 2, "selector.mapping.CZ: e is not one of the source's channels"),
        ("selector.type = multiplex", 2, "is not one of replicating, multiplexing, load_balancing"),
        ("selector.type = com.shop.Selector", 2, "let an interceptor set a header"),
        ("selector.heder = a", 0, "unknown key, ignored; did you mean header?"),
        ("interceptors.i.type = host", 0, "i is not listed in interceptors"),
    ] {
        Site::new(&[HTTP, TO_NOWHERE, SECOND_CHANNEL, BY_STATE, &format!("sources.r.{keys}")])
            .run("check")
            .assert_says(code, &[says]);
    }
}

#[test]
fn a_full_optional_channel_holds_up_nothing_and_its_gap_is_reported() {
    let site = Site::new(&[TAIL, STALLED, SECOND_CHANNEL, "sources.r.selector.optional = c"]);
    let input = String::from_iter((0..8000).map(noise));
    site.append("in/app.log", &input);
    let agent = site.start();
    wait_until("the required one has all", || site.events_of("d").len() == 8000);
    assert!(agent.stop().contains("is full, and misses events"));
    std::fs::create_dir(site.path("later")).unwrap();
    site.drain();
    assert_exact(&output_in(&site.path("second")), &input);
    assert!((1..8000).contains(&output_in(&site.path("later")).lines().count()));
}

#[test]
fn a_source_waits_while_its_dead_letters_are_full() {
    let site = Site::new(&[TAIL, TO_NOWHERE, SECOND_CHANNEL, BY_STATE, "channels.c.deadLetterBytes = 1"]);
    let agent = site.start_ready();
    site.append("in/app.log", "first\n");
    agent.wait_for_log("has refused an event");
    site.append("in/app.log", "second\n");
    agent.wait_for_log("no more dead letters fit");
    site.run("dead-letters resend --channel c").assert_says(0, &["put 1 event"]);
    agent.wait_for_log("source r has recovered");
    agent.stop();
    assert!(site.print("dead-letters show --channel c").ends_with("\"body\":\"second\"}\n"));
}

#[test]
fn round_robin_takes_turns_across_restarts() {
    let site = Site::new(&[TAIL, TO_NOWHERE, SECOND_CHANNEL, "sources.r.selector.type = load_balancing"]);
    for text in ["a\nb\na\n", "b\n", "a\n", "b\n"] {
        site.append("in/app.log", text);
        site.drain();
    }
    let mut shares = [site.events(), site.events_of("d")];
    shares.sort();
    assert_eq!(shares, [["a"; 3], ["b"; 3]]);
}

#[test]
fn kills_leave_each_tailed_line_in_just_one_place() {
    let by_last_digit = r"
        sources.r.interceptors = i
        sources.r.interceptors.i.type = regex_extractor
        sources.r.interceptors.i.regex = (\\d) GET
        sources.r.interceptors.i.serializers = s
        sources.r.interceptors.i.serializers.s.name = digit
        sources.r.selector.type = multiplexing
        sources.r.selector.header = digit
        sources.r.selector.mapping.1 = c
        sources.r.selector.mapping.2 = d";
    let run = |keys: &str| {
        let site = Site::new(&[TAIL, TO_FILES, SECOND_CHANNEL, keys]);
        let input = kill_fifty_times(&site, 150) + &lines("last", 0..3);
        site.append("in/app.log", lines("last", 0..3));
        site.drain();
        let (first, second) = (site.output(), output_in(&site.path("second")));
        assert!(!first.is_empty() && !second.is_empty());
        site.run("dead-letters resend --channel c").assert_says(0, &[]);
        site.drain();
        assert_once(&(site.output() + &second), &input);
    };
    thread::scope(|scope| {
        scope.spawn(|| run(by_last_digit));
        scope.spawn(|| run("sources.r.selector.type = load_balancing\nsources.r.selector.policy = RANDOM"));
    });
}

#[test]
fn a_channel_that_comes_back_is_not_given_its_share_of_the_time_away() {
    let site = Site::new(&[]);
    for (turn, channels) in (0..).zip(["c d", "c", "c d", "d", "d c"]) {
        let keys = format!("sources.r.selector.type = load_balancing\nsources.r.channels = {channels}");
        site.configure(&[TAIL, TO_FILES, SECOND_CHANNEL, &keys]);
        site.append("in/app.log", lines(0, 10 * turn..10 * (turn + 1)));
        site.drain();
    }
    assert_once(&(site.output() + &output_in(&site.path("second"))), &lines(0, 0..50));
}

#[test]
fn a_request_whose_dead_letters_do_not_fit_gets_503_and_holds_up_no_other() {
    let site = Site::new(&[HTTP, TO_NOWHERE, SECOND_CHANNEL, BY_STATE, "channels.c.deadLetterBytes = 1"]);
    let agent = site.start();
    let answers = [&["DE"][..], &["US", "DE"], &["CZ"]].map(|names| post(agent.port(), states(names)));
    assert_eq!((answers, site.events().len(), site.events_of("d").len()), ([200, 503, 200], 1, 0));
}
