//! Dead letters, of events whose path is too long for any file system.

use std::fs;

use crate::rolling::enqueue;
use crate::support::lines::{assert_once, lines};
use crate::support::{Site, TAIL, TO_FILES, files_in, wait_until};

/// With a long key, the path has over 4,096 bytes.
const DEEP: &str =
    "sinks.k.hdfs.path = file://{dir}/out/%{key}/%{key}/%{key}/%{key}/%{key}/%{key}/%{key}/%{key}/%{key}";

/// Of `count` events, every `period`-th has a long key.
fn site_with(count: u64, period: u64, keys: &str) -> Site {
    let site = Site::new(&[TAIL, TO_FILES, DEEP, keys]);
    let key = |number: u64| if number % period == period - 1 { "long/".repeat(100) } else { "short".into() };
    enqueue(&site, "key", (0..count).map(|number| (key(number), lines(0, number..number + 1))));
    site
}

#[test]
fn one_refused_event_of_a_hundred_is_a_dead_letter_with_its_reason_and_can_be_resent() {
    for is_running in [false, true] {
        let site = site_with(100, 100, "");
        let original = site.print("replay --from 99 --format json");
        site.drain().assert_says(0, &["delivered 99 events", "gave up on 1 of its events"]);
        assert_eq!((site.output(), site.backlog()), (lines(0, 0..99), Some(0)));
        site.run("dead-letters").assert_says(
            0,
            &[
                "channel c has 1 dead letter\n",
                "1 event from offset 99",
                "sink k: cannot create",
                "File name too long",
            ],
        );
        assert_eq!(site.print("dead-letters show 1"), original);
        assert_eq!(site.status()["channels"][0]["dead_letters"], 1);
        site.run("export --from 0 --sink k").assert_says(0, &["exported 0 events", "1 left out"]);
        site.run("dead-letters resend 2").assert_says(1, &["no dead letters of number 2"]);

        site.configure(&[TAIL, TO_FILES]);
        let agent = is_running.then(|| site.start_ready());
        site.run("dead-letters resend").assert_says(0, &["put 1 event from the dead letters back"]);
        assert_eq!(site.print("replay --from 100 --format json"), original.replace(":99,", ":100,"));
        agent.map(|agent| agent.stop());
        site.drain();
        assert_once(&site.output(), &lines(0, 0..100));
        assert_eq!(
            (site.print("dead-letters --json"), files_in(&site.path("data/c/dead-letters"))),
            (String::new(), Vec::new())
        );
    }
}

#[test]
fn at_the_bound_the_sink_waits_and_says_so_until_some_are_dropped() {
    let site = site_with(3000, 1, "channels.c.deadLetterBytes = 1000");
    let agent = site.start();
    agent.wait_for_log("no more dead letters fit");
    let letters = || site.status()["channels"][0]["dead_letters"].as_u64().unwrap();
    assert_eq!((letters(), site.backlog()), (1000, Some(2000)));
    site.run("status")
        .assert_says(0, &["problem: sink k is stalled with 2000 events waiting", "no more dead letters fit"]);

    site.run_on("dead-letters drop", "no\n")
        .assert_says(1, &["Drop 1000 events for good?", "nothing was changed"]);
    for backlog in [1000, 0] {
        site.run("dead-letters drop --yes").assert_says(0, &["dropped 1000 events"]);
        wait_until("the next are set aside", || site.backlog() == Some(backlog));
    }
    agent.wait_for_log("sink k has recovered");
    assert_eq!(letters(), 1000);
}

#[test]
fn letters_are_not_split_by_a_rewind_or_resent_unnoticed_once_changed() {
    let site = site_with(2, 1, "");
    site.drain();
    site.run("cursor rewind --to 1").assert_says(1, &["among the dead letters of number 1; rewind to 0"]);
    let file = site.path("data/c/dead-letters/1.json");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("long/", "")).unwrap();
    site.run("dead-letters resend").assert_says(1, &["is not as it was written", "append --format json"]);
    assert_eq!((site.backlog(), &site.status()["channels"][0]["dead_letters"]), (Some(0), &2.into()));
}

#[test]
fn a_rewind_tries_dead_letters_again_and_lists_none_twice() {
    let site = site_with(4, 4, "");
    for _ in 0..2 {
        site.drain();
        site.run("dead-letters").assert_says(0, &["has 1 dead letter\n"]);
        site.run("cursor rewind --to 3").assert_says(0, &["among them 1 dead letter"]);
    }
    site.configure(&[TAIL, TO_FILES]);
    site.drain();
    site.run("dead-letters").assert_says(0, &["has 0 dead letters"]);
    fs::remove_dir_all(site.path("out")).unwrap();
    site.print("export --from 0 --sink k");
    assert_eq!(site.output(), lines(0, 0..4));
}
