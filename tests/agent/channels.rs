//! Channels as the agent runs them: full, failing, damaged, uneven and forgotten.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::process::Command;

use crate::support::lines::{assert_exact, lines};
use crate::support::{Finished, Site, TAIL, TO_FILE_ROLL, TO_FILES, files_in, output_in};

const SECOND_CHANNEL: &str = "
    channels = c d
    sinks = k l
    sources.r.channels = c d
    channels.d.type = spillablememory
    channels.d.minimumRequiredSpace = 1048576
    sinks.l.type = file_roll
    sinks.l.channel = d
    sinks.l.sink.directory = {dir}/second";

#[test]
fn a_channel_that_is_behind_catches_up_and_the_other_skips_what_it_has() {
    let site = Site::new(&[TAIL, TO_FILES, SECOND_CHANNEL]);
    fs::create_dir(site.path("second")).unwrap();
    site.append("in/app.log", lines(0, 0..10));
    site.drain();
    assert!(
        Command::new("cp")
            .args(["-r", "data/d", "behind"])
            .current_dir(site.path(""))
            .status()
            .unwrap()
            .success()
    );
    site.append("in/app.log", lines(0, 10..20_000));
    site.drain();

    // As if a crash had come before the second channel's syncs.
    fs::remove_dir_all(site.path("data/d")).unwrap();
    site.rename("behind", "data/d");
    fs::remove_file(files_in(&site.path("second")).pop().unwrap()).unwrap();
    site.append("in/app.log", lines(0, 20_000..30_000));
    site.drain();
    assert_exact(&site.output(), &lines(0, 0..30_000));
    assert_exact(&output_in(&site.path("second")), &lines(0, 0..30_000));
}

#[test]
fn a_channel_that_is_added_begins_where_the_source_is() {
    let site = Site::new(&[TAIL, TO_FILES]);
    fs::create_dir(site.path("second")).unwrap();
    site.append("in/app.log", "before\n");
    site.drain();
    site.configure(&[TAIL, TO_FILES, SECOND_CHANNEL]);
    site.append("in/app.log", "after\n");
    site.drain();
    assert_eq!(
        (site.output(), output_in(&site.path("second"))),
        ("before\nafter\n".into(), "after\n".into())
    );
}

#[test]
fn a_sink_that_is_down_leaves_its_share_to_the_other() {
    let down = "sinks = k down\nsinks.down.type = file_roll\nsinks.down.channel = c\nsinks.down.sink.directory = {dir}/missing";
    let site = Site::new(&[TAIL, TO_FILES, down]);
    site.append("in/app.log", lines(0, 0..100_000));
    site.drain();
    crate::support::lines::assert_once(&site.output(), &lines(0, 0..100_000));
}

#[test]
fn a_small_log_forces_rolls_and_passes_many_times_its_size() {
    let site = Site::new(&[TAIL, TO_FILES, "sinks.k.hdfs.rollInterval = 0\nchannels.c.maxBytes = 1048576"]);
    site.append("in/app.log", lines(0, 0..200_000));
    site.drain();
    assert_exact(&site.output(), &lines(0, 0..200_000));
    let log_bytes: u64 =
        files_in(&site.path("data")).iter().map(|path| fs::metadata(path).unwrap().len()).sum();
    assert!(log_bytes < 2 << 20, "{log_bytes}");
}

#[test]
fn the_agent_goes_on_by_itself_after_writes_to_its_log_fail() {
    // No file can grow past 2 MiB, which each segment then tries to.
    let site = Site::new(&[TAIL, TO_FILES, "sinks.k.hdfs.rollSize = 500000"]).with_ulimit("-f 2048");
    site.append("in/app.log", lines(0, 0..200_000));
    site.drain().assert_says(0, &["the agent is stalled", "File too large"]);
    assert_exact(&site.output(), &lines(0, 0..200_000));
}

#[test]
fn damage_costs_its_frame_is_reported_and_stops_nothing() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    site.rename("out", "away");
    for part in [0..10, 10..20, 20..30] {
        site.append("in/app.log", lines(0, part.clone()));
        site.start_with_backlog(part.end).stop();
    }
    let holds_them = |path: &std::path::PathBuf| path.to_str().unwrap().contains("0000000002-");
    let segment = files_in(&site.path("data/c")).into_iter().find(holds_them).unwrap();
    let last_byte = fs::read(&segment).unwrap().iter().rposition(|byte| *byte != 0).unwrap();
    fs::File::options().write(true).open(segment).unwrap().write_all_at(b"?", last_byte as u64).unwrap();

    site.rename("away", "out");
    site.drain().assert_says(0, &["offsets 10 to 19 are lost"]);
    assert_eq!(site.output(), lines(0, 0..10) + &lines(0, 20..30));
    assert_eq!(files_in(&site.path("data/c/damaged")).len(), 1);
}

#[test]
fn each_file_but_the_segments_can_be_deleted_halved_scrambled_or_old() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "channels.c.maxBytes = 8000000"]);
    site.append("in/app.log", lines(0, 0..10));
    site.drain();
    let mut files = files_in(&site.path("data"));
    files.retain(|path| !["seg", "-2", "-3", "-4"].iter().any(|end| path.to_str().unwrap().ends_with(end)));
    files.extend(["positions.json", "positions.json.flumen"].map(|name| site.path(name)));
    assert_eq!(files.len(), 4, "{files:?}");
    let (old, mut end) = (files.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>(), 10);
    for (path, old) in files.iter().zip(old) {
        let scrambled: Vec<_> = old.iter().zip(0u8..=255).map(|(byte, noise)| byte ^ noise ^ 0x5A).collect();
        for content in [None, Some(&old[..old.len() / 2]), Some(&scrambled), Some(&old)] {
            // With lines that are only in the log.
            site.rename("out", "away");
            site.append("in/app.log", lines(0, end..end + 10));
            end += 10;
            site.start_with_backlog(10).stop();
            site.rename("away", "out");
            content.map_or_else(|| fs::remove_file(path), |content| fs::write(path, content)).unwrap();
            site.drain();
            assert_exact(&site.output(), &lines(0, 0..end));
        }
    }
}

#[test]
fn an_idle_file_is_not_shipped_again_after_its_events_and_the_checkpoint_are_gone() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "channels.c.retentionSeconds = 0"]);
    site.append("in/app.log", lines(0, 0..10));
    (0..2).for_each(|_| drop(site.drain()));
    Finished::of(&mut site.flumen(&["verify", "--log", "data/c"])).assert_says(0, &["no events"]);
    ["data/c/checkpoint", "positions.json"].iter().for_each(|name| fs::remove_file(site.path(name)).unwrap());
    site.drain().assert_says(0, &["delivered 0 events"]);
    assert_eq!(site.output(), lines(0, 0..10));
}

#[test]
fn a_second_agent_on_the_same_log_fails_and_the_log_is_private() {
    let site = Site::new(&[TAIL, TO_FILES]);
    let _first = site.start_ready();
    Finished::of(&mut site.agent()).assert_says(1, &["is in use by another process"]);
    for path in files_in(&site.path("data")).into_iter().chain([site.path("data/c")]) {
        assert!(
            fs::metadata(&path).map_or(true, |metadata| metadata.permissions().mode() & 0o077 == 0),
            "{path:?}"
        );
    }
}

#[test]
fn the_start_reports_backlog_that_nothing_will_read_and_storage_that_will_not_last() {
    let site = Site::new(&[TAIL, TO_FILES, "channels.c.dataDirs = {dir}/flume"]);
    crate::rolling::enqueue_interleaved(&site, 1, 7);
    site.rename("data/c", "data/renamed");
    fs::create_dir(site.path("flume")).unwrap();
    site.write("flume/log-3", "Flume's");
    site.drain()
        .assert_says(0, &["data/renamed has 7 undelivered events", "flume has data files of Flume's"]);

    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let arguments =
        ["agent", "-f", "agent.conf", "--drain", "--data-dir", in_memory.path().to_str().unwrap()];
    Finished::of(&mut site.flumen(&arguments)).assert_says(0, &["is on tmpfs"]);
}

#[test]
fn a_channel_that_returns_to_its_source_confuses_no_files() {
    let all_files = "sources.r.filegroups.g = {dir}/in/.*";
    let site = Site::new(&[TAIL, TO_FILES, all_files, SECOND_CHANNEL]);
    fs::create_dir(site.path("second")).unwrap();
    site.append("in/a", lines(0, 0..1));
    site.drain();
    site.configure(&[TAIL, TO_FILES, all_files]);
    fs::remove_file(site.path("in/a")).unwrap();
    site.drain();
    site.append("in/b", lines(1, 0..3));
    site.drain();
    site.configure(&[TAIL, TO_FILES, all_files, SECOND_CHANNEL]);
    site.append("in/b", lines(1, 3..5));
    site.drain();
    assert_eq!(site.output(), lines(0, 0..1) + &lines(1, 0..5));
    assert_eq!(output_in(&site.path("second")), lines(0, 0..1) + &lines(1, 3..5));
}

#[test]
fn a_drain_into_a_full_channel_without_a_sink_fails_instead_of_waiting() {
    let site = Site::new(&[TAIL, "sinks =\nchannels.c.minimumRequiredSpace = 9000000000000000000"]);
    site.append("in/app.log", "line\n");
    Finished::of(site.agent().arg("--drain"))
        .assert_says(1, &["channel c is full, and no sink takes from it"]);
}
