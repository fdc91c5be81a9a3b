//! `flumen crash-test`, which is also how this project tests itself.

use std::sync::Mutex;

use crate::support::{Finished, Site, files_in};

const FAULTLESS: &str = "lost      0\nrepeated  0\ntorn      0\n";

fn simulate(arguments: &[&str]) -> Finished {
    Finished::of(Site::new(&[]).flumen(&["crash-test", "--simulate"]).args(arguments))
}

/// The number after a word at the start of a line of the summary.
fn figure(finished: &Finished, name: &str) -> u64 {
    let line = finished.stdout.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_start().split([' ', ':']).next().unwrap().parse().unwrap()
}

#[test]
fn simulated_crashes_lose_repeat_and_tear_nothing() {
    let finished = simulate(&["--seed", "1", "--crashes", "1500"]);
    finished.assert_says(0, &[FAULTLESS]);
    assert!(figure(&finished, "crashes") >= 1500 && figure(&finished, "lines") > 1500);
}

#[test]
fn a_failure_prints_the_command_that_replays_it_call_for_call() {
    let failed = simulate(&["--seed", "1", "--crashes", "5000", "--suppress", "group"]);
    failed.assert_says(1, &["To replay this: flumen crash-test --simulate --seed "]);
    let command = failed.stderr.trim_end().rsplit_once("--simulate ").unwrap().1;
    let [first, second] = [(); 2].map(|()| simulate(&command.split(' ').collect::<Vec<_>>()));
    let story = |finished: &Finished| finished.stdout.split_once("\nseeds ").unwrap().0.to_owned();
    assert!(story(&first).contains("PowerCut") && story(&first) == story(&second));
    assert_eq!((first.code, first.stderr), (Some(1), failed.stderr));
}

#[test]
fn real_agents_are_killed_at_the_steps_of_a_commit_in_a_folder_of_any_name() {
    let site = Site::new(&[]);
    let dir = site.path("%Y \\ ${x} é");
    std::fs::create_dir(&dir).unwrap();
    let finished =
        Finished::of(site.flumen(&["crash-test", "--seed", "1", "--crashes", "32", "--dir"]).arg(&dir));
    finished.assert_says(0, &[FAULTLESS]);
    // An agent that is slow to reach its step is killed where it is.
    assert!((12..=16).any(|steps| finished.stdout.contains(&format!(" at {steps} of the 16 steps"))));
    assert!(figure(&finished, "kills") == 32 && figure(&finished, "lines") > 0);
    assert_eq!(std::fs::read_dir(dir).unwrap().count(), 0);
}

#[test]
fn bad_usage_is_refused_and_an_agent_has_no_such_flags() {
    let site = Site::new(&[]);
    for (arguments, code, says) in [
        (&["crash-test"][..], 2, "--simulate"),
        (&["crash-test", "--simulate", "--time", "soon"], 2, "such as 90s"),
        (&["crash-test", "--dir", "in", "--suppress", "group"], 2, "cannot be used with"),
        (&["crash-test", "--dir", "absent"], 1, "cannot use absent"),
        (&["agent", "-f", "agent.conf", "--child", "0.0"], 2, "unexpected argument"),
        (&["agent", "-f", "agent.conf", "--simulate"], 2, "unexpected argument"),
    ] {
        Finished::of(&mut site.flumen(arguments)).assert_says(code, &[says]);
    }
    assert_eq!(files_in(&site.path("")), [site.path("agent.conf")]);
}

#[test]
#[ignore = "takes a minute in a release build"]
fn thirty_thousand_simulated_crashes_lose_repeat_and_tear_nothing() {
    simulate(&["--seed", "1", "--crashes", "30000"]).assert_says(0, &[FAULTLESS]);
}

#[test]
#[ignore = "takes minutes in a release build"]
fn each_sync_that_is_suppressed_is_missed() {
    let refusal = simulate(&["--suppress", "?"]).stderr;
    let syncs = refusal.split_once("possible values: ").unwrap().1.split_once(']').unwrap().0;
    assert!(syncs.split(", ").count() > 20);
    let left = Mutex::new(syncs.split(", "));
    let work = || {
        for sync in std::iter::from_fn(|| left.lock().unwrap().next()) {
            simulate(&["--seed", "1", "--crashes", "150000", "--suppress", sync])
                .assert_says(1, &["To replay this"]);
        }
    };
    std::thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(work))));
}
