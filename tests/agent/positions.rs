//! Positions: in the log, and in Flume's position file.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::support::lines::{assert_exact, lines};
use crate::support::{Finished, Site, TAIL, TO_FILE_ROLL, TO_FILES};

fn inode(site: &Site) -> u64 {
    fs::metadata(site.path("in/app.log")).unwrap().ino()
}

fn write_as_flume(site: &Site, inode: u64, position: usize) {
    site.write(
        "positions.json",
        format!(r#"[{{"inode":{inode},"pos":{position},"file":"{{dir}}/in/app.log"}}]"#),
    );
}

#[test]
fn the_position_file_is_flumes() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log", "whole\nheld");
    site.drain();
    let expected =
        format!(r#"[{{"inode":{},"pos":6,"file":"{}"}}]"#, inode(&site), site.path("in/app.log").display());
    assert_eq!(fs::read_to_string(site.path("positions.json")).unwrap().trim_end(), expected);
}

#[test]
fn flumes_position_counts_where_it_is_ahead_and_inode_and_path_match() {
    let site = Site::new(&[TAIL, TO_FILES]);
    let run_after_flume = |written: std::ops::Range<u64>, inode_error: u64, flume_read_to: u64| {
        site.append("in/app.log", lines(0, written));
        write_as_flume(&site, inode(&site) + inode_error, lines(0, 0..flume_read_to).len());
        site.drain();
    };
    run_after_flume(0..10, 0, 4);
    run_after_flume(10..20, 0, 15);
    run_after_flume(20..30, 0, 2);
    run_after_flume(30..40, 1, 35);
    assert_eq!(site.output(), lines(0, 4..10) + &lines(0, 15..40));
}

#[test]
fn a_position_file_that_is_empty_cut_garbage_missing_or_old_changes_nothing() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log", lines("long", 0..50));
    site.drain();
    let (old, mut input) = (fs::read(site.path("positions.json")).unwrap(), lines("long", 0..50));
    // The old position is now ahead, in the same inode, at the end of a line.
    site.write("in/app.log", "");
    for (round, content) in
        (0..).zip([&old[..0], &old[..old.len() / 2], b"\0\xFF{[garbage", b"[{\"inode\":1}]", &old])
    {
        site.append("in/app.log", lines(0, round * 12..round * 12 + 12));
        input += &lines(0, round * 12..round * 12 + 12);
        fs::write(site.path("positions.json"), content).unwrap();
        site.write("positions.json.flumen", "garbage");
        site.drain();
    }
    fs::remove_file(site.path("positions.json")).unwrap();
    site.drain();
    assert_exact(&site.output(), &input);
}

#[test]
fn a_new_device_and_new_inodes_between_runs_repeat_nothing() {
    let site = Site::new(&[TAIL, TO_FILES, "sources.r.filegroups.g = {dir}/in/.*"]);
    let other_device = tempfile::tempdir_in("/dev/shm").unwrap();
    assert_ne!(fs::metadata(other_device.path()).unwrap().dev(), fs::metadata(site.path("")).unwrap().dev());
    // More files with one first line than are ever compared with each other.
    let content = |file, end| "header\n".to_owned() + &lines(file, 0..end);
    (0..100).for_each(|file| site.append(&format!("in/{file}"), content(file, 10)));
    site.drain();

    fs::remove_dir_all(site.path("in")).unwrap();
    site.drain();
    symlink(other_device.path(), site.path("in")).unwrap();
    (0..100).for_each(|file| site.append(&format!("in/{file}"), content(file, 20)));
    site.drain();
    assert_exact(&site.output(), &(0..100).map(|file| content(file, 20)).collect::<String>());
}

#[test]
fn a_new_file_of_the_same_name_size_and_inode_is_read_from_its_start() {
    let site = Site::new(&[TAIL, TO_FILES]);
    for generation in 0..3 {
        site.write("in/app.log", lines(generation, 0..100));
        site.drain();
    }
    assert_exact(&site.output(), &(0..3).map(|generation| lines(generation, 0..100)).collect::<String>());
}

#[test]
fn skip_to_end_skips_only_what_was_there_at_the_first_start() {
    let site =
        Site::new(&[TAIL, TO_FILES, "sources.r.skipToEnd = true", "sources.r.filegroups.g = {dir}/in/.*"]);
    site.append("in/app.log", "old\nbegun ");
    site.drain();
    site.append("in/app.log", "before\n");
    site.append("in/second.log", "while down\n");
    site.drain();
    assert_eq!(site.output(), "begun before\nwhile down\n");
}

#[test]
fn a_file_that_leaves_the_configuration_and_returns_keeps_its_position() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log", "first\n");
    site.drain();
    site.append("in/app.log", "second\n");
    site.configure(&[TAIL, TO_FILES, "sources.r.filegroups.g = {dir}/in/other"]);
    site.drain();
    assert_eq!(site.output(), "first\n");
    site.configure(&[TAIL, TO_FILES]);
    site.drain();
    assert_eq!(site.output(), "first\nsecond\n");
}

#[test]
fn another_data_dir_is_refused_while_the_old_log_has_backlog_and_takes_over_after() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    site.append("in/app.log", lines(0, 0..10));
    site.rename("out", "away");
    let agent = site.start();
    agent.wait_for_log("10 events wait in the log");
    agent.stop();
    site.rename("away", "out");

    let elsewhere = || {
        Finished::of(&mut site.flumen(&["agent", "-f", "agent.conf", "--data-dir", "elsewhere", "--drain"]))
    };
    elsewhere()
        .assert_says(2, &["10 undelivered events", &format!("--data-dir {}", site.path("data").display())]);
    site.drain();
    site.append("in/app.log", lines(0, 10..20));
    elsewhere().assert_says(0, &["delivered 10 events"]);
    assert_exact(&site.output(), &lines(0, 0..20));
}

#[test]
fn a_file_of_flumes_that_cannot_be_replaced_is_imported_once() {
    let site = Site::new(&[TAIL, TO_FILES]);
    fs::create_dir(site.path("positions.json.flumen")).unwrap();
    site.append("in/app.log", lines(0, 0..10));
    write_as_flume(&site, inode(&site), lines(0, 0..5).len());
    site.drain().assert_says(0, &["positions.json is stalled"]);
    site.write("in/app.log", lines(1, 0..10));
    site.drain();
    assert_eq!(site.output(), lines(0, 5..10) + &lines(1, 0..10));
}

#[test]
fn a_file_that_went_while_the_agent_was_down_is_reported() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log", "line\n");
    site.drain();
    fs::remove_file(site.path("in/app.log")).unwrap();
    site.drain().assert_says(0, &["app.log went while the agent was down; whatever followed byte 5"]);
}
