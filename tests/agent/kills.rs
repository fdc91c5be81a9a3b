//! `kill -9` at random moments, while the input grows and rotates.

use crate::support::lines::{assert_exact, assert_once, kill_fifty_times};
use crate::support::{Site, TAIL, TO_FILE_ROLL, TO_FILES, assert_tidy, output_in};

/// Small files and segments, so that kills land in commits, seals and removals too.
const BUSY: &str = "
    sinks.k.hdfs.rollCount = 150
    channels.c.maxBytes = 1048576";

#[test]
fn fifty_kills_leave_local_files_exact() {
    let site = Site::new(&[TAIL, TO_FILES, BUSY, "sinks.k.hdfs.path = file://{dir}/out/%Y%m%d%H%M%S"]);
    let input = kill_fifty_times(&site, 200);
    assert_exact(&site.output(), &input);
    assert_tidy(&site.path("out"));
}

#[test]
fn fifty_kills_leave_file_roll_exact() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    let input = kill_fifty_times(&site, 200);
    assert_exact(&site.output(), &input);
    assert_tidy(&site.path("out"));
}

#[test]
fn fifty_kills_leave_rotations_within_the_pattern_exact() {
    let site = Site::new(&[TAIL, TO_FILES, BUSY, "sources.r.filegroups.g = {dir}/in/app.*"]);
    let input = kill_fifty_times(&site, 200);
    assert_exact(&site.output(), &input);
    assert_tidy(&site.path("out"));
}

#[test]
fn fifty_kills_leave_two_channels_and_competing_sinks_exact() {
    let second_channel = "
        channels = c d
        sinks = k left right
        sources.r.channels = c d
        channels.d.type = memory
        channels.d.minimumRequiredSpace = 1048576
        sinks.left.type = hdfs
        sinks.left.channel = d
        sinks.left.hdfs.path = file://{dir}/shared
        sinks.left.hdfs.fileType = DataStream
        sinks.left.hdfs.rollCount = 100
        sinks.right.type = file_roll
        sinks.right.channel = d
        sinks.right.sink.directory = {dir}/shared";
    let site = Site::new(&[TAIL, TO_FILES, BUSY, second_channel]);
    std::fs::create_dir(site.path("shared")).unwrap();
    let input = kill_fifty_times(&site, 200);
    assert_exact(&site.output(), &input);
    assert_once(&output_in(&site.path("shared")), &input);
    assert_tidy(&site.path("out"));
    assert_tidy(&site.path("shared"));
}

#[test]
fn fifty_kills_leave_two_file_roll_sinks_in_one_folder_exact() {
    let twin = TO_FILE_ROLL.replace(".k.", ".twin.") + "\nsinks = k twin\nsinks.twin.channel = c";
    let site = Site::new(&[TAIL, TO_FILE_ROLL, &twin]);
    let input = kill_fifty_times(&site, 200);
    assert_once(&site.output(), &input);
    assert_tidy(&site.path("out"));
}
