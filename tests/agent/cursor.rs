//! `cursor`, with the agent running and without.

use std::fs;

use crate::rolling::enqueue_interleaved;
use crate::support::events::{FOR_EVER, append_hours, expire, hours_of};
use crate::support::lines::{assert_once, lines};
use crate::support::{Site, TAIL, TO_FILE_ROLL, TO_FILES, output_in, wait_until};

#[test]
fn a_rewind_says_what_will_be_sent_again_and_that_is() {
    for (sink, is_running) in [(TO_FILES, false), (TO_FILES, true), (TO_FILE_ROLL, true)] {
        let site = Site::new(&[TAIL, sink, FOR_EVER]);
        let mut all = append_hours(&site, 0..3, 100);
        site.run("cursor").assert_says(
            0,
            &["channel c is at offset 0: 300 events to deliver, the first from 2020-03-01T00:00"],
        );
        site.run("cursor rewind --to 0").assert_says(0, &["nothing from offset 0 on has been delivered"]);
        site.drain();
        let agent = is_running.then(|| site.start_ready());
        site.run("cursor rewind --to start --dry-run").assert_says(0, &["300 events would be sent again"]);
        site.run("cursor show").assert_says(0, &["at offset 300: all is delivered"]);

        site.run("cursor rewind --to 2020-03-01T01:00").assert_says(0, &[
            "200 events will be sent again: among offsets 100 to 299, from 2020-03-01T01:00:00+00:00 to 2020-03-01T02:00:00+00:00",
        ]);
        all += &hours_of(1..3, 100);
        match agent {
            Some(agent) => {
                site.wait_for_output(all.len());
                assert!(agent.stop().contains("an operator has rewound to offset 100"));
            }
            None => drop(site.drain()),
        }
        assert_once(&site.output(), &all);
    }
}

#[test]
fn a_skip_asks_first_and_its_events_can_still_be_exported() {
    let site = Site::new(&[TAIL, TO_FILES, FOR_EVER]);
    let all = append_hours(&site, 0..3, 100);
    for answer in ["", "n\n", "maybe\n"] {
        site.run_on("cursor skip --to 150", answer)
            .assert_says(1, &["150 events will never be delivered", "nothing was changed"]);
    }
    assert_eq!(site.backlog(), Some(300));
    site.run_on("cursor skip --to 150", " Y\r\n").assert_says(0, &["skipped 150 events, up to offset 150"]);
    site.run("cursor skip --to 100").assert_says(0, &["nothing before offset 100 is waiting"]);
    site.drain();
    assert_eq!(site.output(), lines(1, 50..100) + &lines(2, 0..100));
    assert_eq!(site.status()["channels"][0]["lost_events"], 0);
    site.print("export --from start --sink k");
    assert_once(&site.output(), &all);
}

#[test]
fn a_skip_frees_a_log_that_a_refused_folder_pins() {
    let site = Site::new(&[TAIL, TO_FILES, "sinks.k.hdfs.path = file://{dir}/out/%{key}"]);
    site.write("out/0", "in the way");
    enqueue_interleaved(&site, 2, 100);
    let agent = site.start_with_backlog(100);
    agent.wait_for_log("sink k is stalled");
    site.run("cursor skip --to end --yes").assert_says(0, &["skipped 100 events"]);
    agent.wait_for_log("sink k has recovered");
    fs::remove_file(site.path("out/0")).unwrap();
    site.append("in/app.log", "new\n");
    wait_until("the next event is delivered", || site.output().contains("new"));
    agent.stop();
    assert_eq!(
        (output_in(&site.path("out/0")), output_in(&site.path("out/1"))),
        (String::new(), lines(1, 0..100))
    );
}

#[test]
fn a_place_that_the_log_does_not_have_is_refused() {
    let site = Site::new(&[TAIL, TO_FILES, FOR_EVER]);
    append_hours(&site, 0..1, 10);
    expire(&site);
    append_hours(&site, 1..2, 10);
    for (words, code, says) in [
        ("cursor rewind --to 9", 1, "the oldest that is left is offset 10"),
        ("cursor rewind --to 2020-03-01", 1, "the oldest that is left is offset 10"),
        ("cursor skip --to 21 --yes", 1, "past the end"),
        ("cursor skip", 2, "say where with --to"),
        ("cursor --to 10", 2, "needs a direction"),
        ("cursor rewind --to 1/2/2020", 2, "ambiguous"),
    ] {
        site.run(words).assert_says(code, &[says]);
    }
    assert_eq!(site.backlog(), Some(10));
}
