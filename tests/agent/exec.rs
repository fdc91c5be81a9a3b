//! The `exec` source.

use std::fs;

use crate::support::lines::{assert_exact, kill_fifty_times, lines};
use crate::support::stored::noise;
use crate::support::{Finished, STALLED, Site, TO_FILES, TO_NOWHERE, output_in, wait_until};

fn running(command: &str, keys: &str) -> Site {
    Site::new(&["sources.r.type = exec", &format!("sources.r.command = {command}"), TO_NOWHERE, keys])
}

const SHELL: &str = "sources.r.shell = /bin/sh -c";

fn is_alive(process: &str) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_drain_runs_the_command_once_and_fails_with_it() {
    let site = running(
        r"printf 'a\\r\\n\\377\\nend'; echo $((6 * 7)) >&2",
        &format!("{SHELL}\nsources.r.logStdErr = true"),
    );
    let agent = site.start();
    agent.wait_for_log("source r: stderr: 42");
    agent.wait_for_log("is not run again");
    assert!(agent.reload().contains("nothing has changed"));
    agent.stop();
    assert_eq!(site.events(), ["a", r"\xff", "end"]);
    site.drain().assert_says(0, &["delivered 3 events"]);

    let site = running("echo kept; exit 3", SHELL);
    Finished::of(site.agent().arg("--drain")).assert_says(1, &["the command has ended with exit status: 3"]);
    assert_eq!(site.events(), ["kept"]);
    Finished::of(&mut running("no-such-program", "").agent())
        .assert_says(2, &["no-such-program is not a program"]);
    running("echo a | cat", "").run("check").assert_says(0, &["has no shell"]);
}

#[test]
fn it_is_run_again_and_its_arguments_stay_out_of_the_log() {
    let site = running("echo --password=hunter2", "sources.r.restart = true\nsources.r.restartThrottle = 10");
    let agent = site.start();
    assert_eq!(site.wait_for_events(3)[2], "--password=hunter2");
    let log = agent.stop();
    assert!(!log.contains("hunter2") && log.matches("will be run again").count() == 1, "{log}");
}

#[test]
fn all_that_it_has_started_ends_with_the_agent_even_after_a_kill() {
    for is_killed in [false, true] {
        let site = running(
            "trap 'echo bye; exit' TERM; (trap '' TERM; exec sleep 600) & echo $!; echo $$; wait",
            SHELL,
        );
        let agent = site.start();
        let processes = site.wait_for_events(2);
        assert!(processes.iter().all(|process| is_alive(process)));
        if is_killed {
            drop(agent);
        } else {
            agent.stop();
            assert_eq!(site.events()[2], "bye");
        }
        wait_until("they have ended", || !processes.iter().any(|process| is_alive(process)));
    }
}

#[test]
fn a_full_channel_makes_the_command_wait() {
    let (site, input) = (running("cat {dir}/input", STALLED), String::from_iter((0..8000).map(noise)));
    site.write("input", &input);
    let agent = site.start();
    agent.wait_for_log("intake waits");
    assert!(!agent.log().contains("has ended"));
    fs::create_dir(site.path("later")).unwrap();
    agent.wait_for_log("has ended");
    wait_until("all is delivered", || site.backlog() == Some(0));
    assert_exact(&output_in(&site.path("later")), &input);
}

#[test]
fn a_plain_tail_begins_where_tail_would_and_then_resumes() {
    for flags in ["", "-n 0", "-n3", "-n +1", "-n +28", "-n 99", "-n +99", "-c +0", "-c 92"] {
        let site = running(&format!("tail {flags} -F {{dir}}/in/a+b.log"), SHELL);
        site.append("in/a+b.log", lines(0, 0..30));
        let tail = Finished::of(
            std::process::Command::new("tail").args(flags.split_whitespace()).arg(site.path("in/a+b.log")),
        );
        site.drain();
        site.append("in/a+b.log", "later\n");
        site.drain();
        assert_eq!(site.events(), Vec::from_iter(tail.stdout.lines().chain(["later"])), "{flags}");
    }
}

#[test]
fn kills_leave_a_plain_tail_exact() {
    let site = running("tail -F {dir}/in/app.log", TO_FILES);
    let input = kill_fifty_times(&site, 100);
    assert_exact(&site.output(), &input);
}

#[test]
fn a_stop_with_a_full_channel_counts_what_it_cannot_store() {
    let site = running(
        "trap 'echo > {dir}/ended' TERM; cat {dir}/input; echo > {dir}/written; sleep 600",
        &format!("{SHELL}\n{STALLED}"),
    );
    site.write("input", String::from_iter((0..1900).map(noise)));
    let agent = site.start();
    agent.wait_for_log("intake waits");
    wait_until("the pipe has the rest", || site.path("written").exists());
    let (log, stored) = (agent.stop(), site.events().len());
    assert!(log.contains(&format!("with {} messages not stored in all", 1900 - stored)), "{stored} {log}");
    assert!(site.path("ended").exists());
}

#[test]
fn a_drain_leaves_out_a_tail_that_would_never_end() {
    running("tail -n 0 -F {dir}/in/a | grep x", SHELL)
        .drain()
        .assert_says(0, &["has no positions", "delivered 0 events"]);
}
