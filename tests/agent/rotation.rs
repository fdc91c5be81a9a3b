//! Files that are renamed, truncated, copied and deleted.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::lines::{assert_exact, lines, while_rotating};
use crate::support::{Site, TAIL, TO_FILE_ROLL, TO_FILES, wait_until};

const COPIES_MATCH: &str = "sources.r.filegroups.g = {dir}/in/app.*";

fn truncate(site: &Site) {
    site.open("in/app.log").set_len(0).unwrap();
}

fn copy(site: &Site, to: &str) {
    fs::copy(site.path("in/app.log"), site.path(to)).unwrap();
}

/// Waits for the input, stops the agent, and drains in case that finds more.
fn assert_ends_exact(site: &Site, agent: crate::support::Agent, input: &str) {
    site.wait_for_output(input.len());
    agent.stop();
    site.drain();
    assert_exact(&site.output(), input);
}

#[test]
fn renames_every_20_ms_with_writes_through_the_old_descriptor_are_exact() {
    for pattern in ["", COPIES_MATCH] {
        let site = Site::new(&[TAIL, TO_FILES, pattern]);
        let agent = site.start_ready();
        let input = while_rotating(&site, Duration::from_millis(20), || sleep(Duration::from_secs(3)));
        assert_ends_exact(&site, agent, &input);
    }
}

#[test]
fn a_large_file_that_is_renamed_and_deleted_behind_a_stalled_sink_is_exact() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "channels.c.maxBytes = 1048576"]);
    let mut rng = fastrand::Rng::with_seed(1);
    let input: String = (0..200_000).map(|number| format!("big {number} {:032x}\n", rng.u128(..))).collect();
    site.append("in/app.log", &input);
    site.rename("out", "away");
    let agent = site.start();
    agent.wait_for_log("intake waits");
    site.rename("in/app.log", "in/leaving");
    fs::remove_file(site.path("in/leaving")).unwrap();
    // Longer than a file that is gone is remembered.
    sleep(Duration::from_secs(7));
    site.rename("away", "out");
    assert_ends_exact(&site, agent, &input);
}

#[test]
fn copy_and_truncate_is_exact_with_the_copy_inside_or_outside_the_pattern() {
    for pattern in ["", COPIES_MATCH] {
        let site = Site::new(&[TAIL, TO_FILES, pattern]);
        let (agent, mut input, mut rng) = (site.start_ready(), String::new(), fastrand::Rng::with_seed(2));
        for generation in 0..60 {
            let mut next = 0;
            for _ in 0..3 {
                let text = lines(generation, next..next + rng.u64(1..200));
                site.append("in/app.log", &text);
                next += text.lines().count() as u64;
                input += &text;
                sleep(Duration::from_millis(rng.u64(..3) * 10));
            }
            copy(&site, &format!("in/app.log.{generation}"));
            sleep(Duration::from_millis(rng.u64(..2) * 20));
            truncate(&site);
        }
        assert_ends_exact(&site, agent, &input);
    }
}

#[test]
fn lines_between_the_copy_and_the_truncation_arrive_and_the_copy_adds_none() {
    for first_lines in [3, 100] {
        let site = Site::new(&[TAIL, TO_FILE_ROLL, COPIES_MATCH]);
        let agent = site.start_ready();
        let parts = [lines(0, 0..first_lines), lines(0, first_lines..150), lines(1, 0..10)];
        site.append("in/app.log", &parts[0]);
        site.wait_for_output(parts[0].len());
        copy(&site, "copy");
        site.append("in/app.log", &parts[1]);
        site.wait_for_output(parts[0].len() + parts[1].len());
        site.rename("copy", "in/app.log.1");
        truncate(&site);
        site.append("in/app.log", &parts[2]);
        assert_ends_exact(&site, agent, &parts.concat());
    }
}

#[test]
fn what_was_copied_and_truncated_while_the_agent_was_down_is_read_from_the_copy() {
    for name in ["in/app.log.1", "in/archive"] {
        let site = Site::new(&[TAIL, TO_FILES]);
        site.append("in/app.log", lines(0, 0..100));
        site.drain();
        site.append("in/app.log", lines(0, 100..200));
        copy(&site, name);
        truncate(&site);
        // Longer than before, so that its size gives nothing away.
        site.append("in/app.log", lines(1, 0..300));
        site.drain();
        assert_exact(&site.output(), &(lines(0, 0..200) + &lines(1, 0..300)));
    }
}

#[test]
fn generations_that_came_and_went_unseen_are_shipped_and_history_is_not() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log.1", lines("old", 0..10));
    site.append("in/app.log", lines(0, 0..10));
    site.drain();
    site.append("in/app.log", lines(0, 10..20));
    for generation in 1..4 {
        for number in (1..=generation).rev() {
            site.rename(&format!("in/app.log.{number}"), &format!("in/app.log.{}", number + 1));
        }
        site.rename("in/app.log", "in/app.log.1");
        site.append("in/app.log", lines(generation, 0..20));
    }
    site.append("in/app.log.9.gz", "not a log\n");
    site.append("in/app-7.log", lines("other", 0..10));
    site.drain();
    assert_exact(&site.output(), &(0..4).map(|generation| lines(generation, 0..20)).collect::<String>());
}

#[test]
fn a_backup_beside_the_file_is_not_shipped_even_after_the_original_is_gone() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log", lines(0, 0..100));
    site.drain();
    copy(&site, "in/app.log.20270102");
    site.append("in/app.log", lines(0, 100..200));
    site.drain();
    fs::remove_file(site.path("in/app.log")).unwrap();
    site.append("in/app.log", lines(1, 0..10));
    site.drain();
    site.drain();
    assert_exact(&site.output(), &(lines(0, 0..200) + &lines(1, 0..10)));
}

#[test]
fn a_twin_of_an_intact_file_is_a_file_of_its_own() {
    let site = Site::new(&[TAIL, TO_FILES, COPIES_MATCH]);
    site.append("in/app.log", lines(0, 0..100));
    copy(&site, "in/app-twin.log");
    site.drain();
    assert_eq!(site.output(), lines(0, 0..100).repeat(2));
}

#[test]
fn a_new_generation_with_the_same_banner_keeps_its_banner() {
    let site = Site::new(&[TAIL, TO_FILES]);
    let banner = "#Fields: date time\n".repeat(80);
    site.append("in/app.log", banner.clone() + "first\n");
    site.drain();
    truncate(&site);
    site.append("in/app.log", banner.clone() + "second\n");
    site.drain();
    site.rename("in/app.log", "in/app.log.1");
    site.append("in/app.log", banner.clone() + "third\n");
    site.drain();
    assert_eq!(site.output(), format!("{banner}first\n{banner}second\n{banner}third\n"));
}

#[test]
fn a_file_that_an_editor_replaces_goes_on_where_it_was() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    let agent = site.start_ready();
    for end in [10, 20, 30] {
        site.write("in/draft", lines(0, 0..end));
        site.rename("in/draft", "in/app.log");
        site.wait_for_output(lines(0, 0..end).len());
    }
    assert_ends_exact(&site, agent, &lines(0, 0..30));
}

#[test]
fn the_hole_that_truncation_leaves_is_dropped() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    let (agent, mut input) = (site.start_ready(), String::new());
    let mut writer_without_append = File::create(site.path("in/app.log")).unwrap();
    for generation in 0..3 {
        truncate(&site);
        writer_without_append.write_all(lines(generation, 0..1000).as_bytes()).unwrap();
        input += &lines(generation, 0..1000);
        site.wait_for_output(input.len());
    }
    assert_ends_exact(&site, agent, &input);
}

#[test]
fn a_file_that_moves_to_another_folder_is_followed_across_a_kill() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    fs::create_dir(site.path("old")).unwrap();
    site.append("in/app.log", lines(0, 0..10));
    let agent = site.start_ready();
    site.wait_for_output(lines(0, 0..10).len());
    site.rename("in/app.log", "old/app.log.1");
    site.append("in/app.log", lines(1, 0..10));
    site.wait_for_output(lines(0, 0..20).len());
    site.append("old/app.log.1", lines(0, 10..20));
    site.wait_for_output(lines(0, 0..30).len());
    drop(agent);
    site.append("old/app.log.1", lines(0, 20..30));
    site.drain();
    assert_exact(&site.output(), &(lines(0, 0..30) + &lines(1, 0..10)));
}

#[test]
fn a_link_that_is_pointed_at_each_new_file_is_followed() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    let (agent, mut input) = (site.start_ready(), String::new());
    for generation in 0..3 {
        site.append(&format!("in/app.log.{generation}"), lines(generation, 0..10));
        std::os::unix::fs::symlink(format!("app.log.{generation}"), site.path("in/link")).unwrap();
        site.rename("in/link", "in/app.log");
        input += &lines(generation, 0..10);
        site.wait_for_output(input.len());
    }
    assert_ends_exact(&site, agent, &input);
}

#[test]
fn a_stop_reads_the_rest_of_a_deleted_file() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    site.append("in/app.log", "first\n");
    let agent = site.start_ready();
    site.wait_for_output(6);
    agent.signal(Signal::STOP);
    site.append("in/app.log", "second\nunfinished");
    fs::remove_file(site.path("in/app.log")).unwrap();
    agent.signal(Signal::TERM);
    agent.signal(Signal::CONT);
    wait_until("it has stopped", || agent.log().contains("stopped"));
    drop(agent);
    site.drain();
    assert_eq!(site.output(), "first\nsecond\nunfinished\n");
}

#[test]
#[ignore = "needs logrotate"]
fn logrotate_is_followed_in_all_its_modes() {
    for mode in [
        "create",
        "copytruncate",
        "create\n compress",
        "copytruncate\n compress",
        "create\n compress\n delaycompress",
    ] {
        let site = Site::new(&[TAIL, TO_FILES]);
        site.write("rotate.conf", format!("{{dir}}/in/app.log {{\n rotate 30\n {mode}\n}}\n"));
        site.drain();
        let (mut agent, mut input) = (Some(site.start_ready()), String::new());
        for generation in 0..20 {
            site.append("in/app.log", lines(generation, 0..500));
            input += &lines(generation, 0..500);
            let rotated = Command::new("logrotate")
                .args(["-f", "-s", "state", "rotate.conf"])
                .current_dir(site.path(""))
                .status();
            assert!(rotated.unwrap().success());
            // It misses three rotations each time.
            match generation % 7 {
                2 => agent = None,
                5 => agent = Some(site.start()),
                _ => {}
            }
        }
        assert_ends_exact(&site, agent.unwrap(), &input);
    }
}
