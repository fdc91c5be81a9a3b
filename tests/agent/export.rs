//! `export`, into local folders.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::rolling::{enqueue, enqueue_interleaved};
use crate::support::events::{FOR_EVER, append_hours, expire, hours_of, time_ms};
use crate::support::lines::{assert_exact, assert_once, lines, while_rotating};
use crate::support::{
    Finished, Site, TAIL, TO_FILE_ROLL, TO_FILES, assert_tidy, files_in, final_files, is_record, output_in,
    wait_until,
};

const BY_HOUR: &str = "sinks.k.hdfs.path = file://{dir}/out/%H";
const ALL_TO_HOURS: &str = "export --since 2020-03-01 --to out/%H";
const ALL_THROUGH_SINK: &str = "export --since 2020-03-01 --sink k";

fn site(keys: &str) -> Site {
    Site::new(&[TAIL, TO_FILES, BY_HOUR, FOR_EVER, keys])
}

fn remove_every_other_file(site: &Site) {
    let files = final_files(&site.path("out"));
    assert!(files.len() > 1);
    files.iter().step_by(2).for_each(|path| fs::remove_file(path).unwrap());
}

#[test]
fn only_what_is_missing_is_written_however_ranges_overlap_or_files_go() {
    let site = site("");
    let all = append_hours(&site, 0..6, 100);
    let dry = site.print(&format!("{ALL_TO_HOURS} --until 2020-03-01T02:00 --dry-run"));
    assert!(
        dry.ends_with("/out/01: 100 to write, 0 there already\nwould export 200 events into 2 folders\n"),
        "{dry}"
    );
    assert!(site.out_files().is_empty());

    site.run("export --from 150 --until 2020-03-01T04:00 --to out/%H")
        .assert_says(0, &["exported 250 events into 3 files in 3 folders"]);
    site.run(ALL_TO_HOURS).assert_says(0, &["exported 350 events into 4 files", "250 there already"]);
    let files = site.out_files();
    site.run(ALL_TO_HOURS).assert_says(0, &["exported 0 events", "600 there already"]);
    assert_eq!(site.out_files(), files);
    assert_once(&site.output(), &all);

    remove_every_other_file(&site);
    fs::remove_dir_all(site.path("out/05")).unwrap();
    site.print(ALL_TO_HOURS);
    (0..6)
        .for_each(|hour| assert_once(&output_in(&site.path(&format!("out/0{hour}"))), &lines(hour, 0..100)));
    assert_eq!(files_in(&site.path("out")).iter().filter(|path| is_record(path)).count(), 6);
    assert_eq!(site.backlog(), Some(600));

    site.run(&format!("{ALL_TO_HOURS} --force")).assert_says(0, &["exported 600 events"]);
    assert_once(&site.output(), &all.repeat(2));
}

#[test]
fn an_export_can_be_killed_at_any_moment_and_run_again() {
    let site = site("sinks.k.hdfs.rollCount = 700\nsinks.k.hdfs.path = file://{dir}/out/%{key}");
    let (all, mut rng) = (enqueue_interleaved(&site, 40, 1500), fastrand::Rng::with_seed(1));
    site.print("cursor skip --to end --yes");
    // The kills come later and later, until one comes too late.
    for longest_ms in (1..).map(|round| 15 * round) {
        let mut export = site.tool(ALL_THROUGH_SINK).stdout(Stdio::null()).spawn().unwrap();
        sleep(Duration::from_millis(rng.u64(longest_ms / 2..longest_ms)));
        export.kill().unwrap();
        if export.wait().unwrap().success() {
            break;
        }
    }
    assert_once(&site.output(), &all);
    assert_tidy(&site.path("out"));
}

#[test]
fn many_hosts_and_many_exports_of_one_log_share_a_folder() {
    let hosts: Vec<_> = (0..3).map(|_| site("")).collect();
    let all: String =
        (0..).zip(&hosts).map(|(host, site)| append_hours(site, 2 * host..2 * host + 2, 5000)).collect();
    let words = format!("export --since 2020-03-01 --to file://{}/%d", hosts[0].path("out").display());
    for _ in 0..2 {
        let exports: Vec<_> = hosts
            .iter()
            .chain(&hosts)
            .map(|site| site.tool(&words).stdout(Stdio::null()).spawn().unwrap())
            .collect();
        exports.into_iter().for_each(|mut export| assert!(export.wait().unwrap().success()));
        assert_once(&hosts[0].output(), &all);
        remove_every_other_file(&hosts[0]);
    }
}

#[test]
fn the_timestamp_header_can_choose_the_events_and_json_can_be_their_format() {
    let site = site("");
    enqueue(&site, "timestamp", [3, 1, 2, 1].map(|hour| (time_ms(hour).to_string(), lines(hour, 0..1))));
    site.run(
        "export --by timestamp --since 2020-03-01T01:00 --until 2020-03-01T03:00 --to out/%H --format json",
    )
    .assert_says(0, &["exported 3 events into 2 files"]);
    let offsets =
        |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap()["offset"].as_u64().unwrap();
    assert_eq!(Vec::from_iter(site.output().lines().map(offsets)), [1, 3, 2]);
}

#[test]
fn a_range_that_retention_has_cut_into_needs_consent() {
    let site = site("");
    append_hours(&site, 0..2, 10);
    expire(&site);
    let left = append_hours(&site, 2..4, 10);
    site.run(ALL_TO_HOURS)
        .assert_says(1, &["the oldest that is left is offset 20, from 2020-03-01T02:00:00", "--partial"]);
    assert!(site.out_files().is_empty());
    site.print(&format!("{ALL_TO_HOURS} --partial"));
    assert_eq!(site.output(), left);
}

#[test]
fn through_a_sink_it_restores_what_that_has_delivered_while_the_agent_goes_on() {
    let site =
        site("sinks.k.hdfs.rollCount = 30\nsinks.k.hdfs.filePrefix = web\nsinks.k.hdfs.fileSuffix = .log");
    let old = append_hours(&site, 0..4, 100);
    site.run(ALL_THROUGH_SINK).assert_says(0, &["exported 0 events", "400 left out"]);
    site.drain();
    remove_every_other_file(&site);
    fs::remove_dir_all(site.path("out/03")).unwrap();

    site.configure(&[
        TAIL,
        TO_FILES,
        BY_HOUR,
        FOR_EVER,
        "sinks.k.hdfs.filePrefix = web\nsinks.k.hdfs.fileSuffix = .log",
    ]);
    let agent = site.start_ready();
    let new = while_rotating(&site, Duration::from_millis(100), || {
        for _ in 0..8 {
            site.print(ALL_THROUGH_SINK);
            sleep(Duration::from_millis(250));
        }
    });
    agent.stop();
    site.drain();
    assert_once(&site.output(), &(old + &new));
    assert!(
        final_files(&site.path("out"))
            .iter()
            .all(|path| path.to_str().unwrap().contains("/web.") && path.extension().unwrap() == "log")
    );
}

#[test]
fn files_from_before_and_after_a_rewind_both_count() {
    let site = site("");
    let all = append_hours(&site, 0..1, 100);
    site.drain();
    fs::remove_dir_all(site.path("out/00")).unwrap();
    site.print("cursor rewind --to start");
    site.drain();
    for words in [ALL_THROUGH_SINK, ALL_TO_HOURS] {
        site.run(words).assert_says(0, &["exported 0 events", "100 there already"]);
    }
    assert_eq!(site.output(), all);
}

#[test]
fn what_a_competing_sink_has_put_elsewhere_is_left_to_that_one() {
    for other_folder in ["out/%H", "out/other"] {
        let other = TO_FILES.replace(".k.", ".j.").replace("/out", &format!("/{other_folder}"));
        let site = site(&format!("sinks = k j\nsinks.j.channel = c\n{other}"));
        let mut all = String::new();
        wait_until("both have delivered", || {
            all += &append_hours(&site, 0..4, 5000);
            site.drain();
            site.status()["sinks"].as_array().unwrap().iter().all(|sink| !sink["last_success"].is_null())
        });
        (0..4).for_each(|hour| drop(fs::remove_dir_all(site.path(&format!("out/0{hour}")))));
        site.print(ALL_THROUGH_SINK);
        assert_once(&site.output(), &all);
    }
}

#[test]
fn a_file_roll_folder_is_restored_in_its_format() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, FOR_EVER, "sinks.k.sink.serializer = header_and_text"]);
    for hour in 0..4 {
        append_hours(&site, hour..hour + 1, 10);
        site.drain();
    }
    remove_every_other_file(&site);
    site.run(ALL_THROUGH_SINK).assert_says(0, &["exported 20 events"]);
    assert_once(&site.output().replace("{} ", ""), &hours_of(0..4, 10));
    assert_eq!(site.output().matches("{} ").count(), 40);
}

#[test]
fn offsets_that_a_restored_log_hands_out_again_are_not_taken_for_exported() {
    let site = site("");
    let copy = |from, to| {
        assert!(
            Command::new("cp").arg("-a").arg(site.path(from)).arg(site.path(to)).status().unwrap().success()
        )
    };
    let mut all = append_hours(&site, 0..1, 10);
    copy("data", "backup");
    all += &append_hours(&site, 1..2, 10);
    site.print("export --from 0 --to out");
    fs::remove_dir_all(site.path("data")).unwrap();
    copy("backup", "data");
    all += &append_hours(&site, 2..3, 10);
    site.run("export --from 0 --to out").assert_says(0, &["exported 10 events"]);
    assert_exact(&site.output(), &all);
}

#[test]
fn exported_files_whose_record_is_gone_or_damaged_are_not_guessed_at() {
    let site = site("");
    let all = append_hours(&site, 0..1, 10);
    site.print(ALL_TO_HOURS);
    let record = files_in(&site.path("out")).into_iter().find(|path| is_record(path)).unwrap();
    fs::write(&record, &fs::read(&record).unwrap()[1..]).unwrap();
    site.run(ALL_TO_HOURS).assert_says(1, &["is damaged", "--force"]);
    fs::remove_file(record).unwrap();
    site.run(ALL_TO_HOURS).assert_says(1, &["whose record there is gone", "--force"]);
    assert_eq!(site.output(), all);
    site.print(&format!("{ALL_TO_HOURS} --force"));
    site.run(ALL_TO_HOURS).assert_says(0, &["exported 0 events"]);
}

#[test]
fn files_that_others_have_named_after_ours_are_left_alone() {
    let site = site("");
    append_hours(&site, 0..1, 10);
    site.print(ALL_TO_HOURS);
    let name = site.out_files()[0].split_off(3);
    for copy in [format!("_{name}"), format!(".{name}.crc"), format!("{name}.bak")] {
        site.write(&format!("out/00/{copy}"), "theirs");
    }
    let files = site.out_files();
    site.run(ALL_TO_HOURS).assert_says(0, &["exported 0 events"]);
    assert_eq!(site.out_files(), files);
}

#[test]
fn what_this_sink_has_delivered_is_restored_though_another_has_too() {
    let other = "sinks = n\nsinks.n.channel = c\nsinks.n.type = null";
    let site = site(other);
    let all = append_hours(&site, 0..1, 10);
    let export = || {
        site.configure(&[TAIL, TO_FILES, FOR_EVER, other, "sinks = k n"]);
        site.run(ALL_THROUGH_SINK)
    };
    site.drain();
    export().assert_says(0, &["exported 0 events", "10 left to the other sinks"]);
    site.configure(&[TAIL, TO_FILES, FOR_EVER]);
    site.print("cursor rewind --to 0");
    site.drain();
    fs::remove_dir_all(site.path("out")).unwrap();
    export().assert_says(0, &["exported 10 events"]);
    assert_eq!(site.output(), all);
    Finished::of(site.tool(ALL_THROUGH_SINK).env("TZ", "Asia/Tokyo"))
        .assert_says(2, &["pass -Duser.timezone=UTC"]);
}

#[test]
fn slips_and_a_folder_that_cannot_be_written_are_named() {
    let site = site("sinks = k n\nsinks.n.channel = c\nsinks.n.type = null");
    append_hours(&site, 0..1, 10);
    site.write("file", "");
    for (words, code, says) in [
        ("export --to out", 2, "--since"),
        ("export --since 1h", 2, "--to"),
        ("export --since 1h --sink K1", 2, "there is no sink K1, only: k, n"),
        ("export --since 1h --sink n", 2, "writes no files"),
        ("export --since 1h --to gs://bucket/x", 2, "gs: is not available"),
        ("export --from 0 --to=", 2, "--to: is empty"),
        ("export --from 11 --to out", 1, "past the end"),
        ("export --from 0 --to file/below", 1, "Not a directory"),
    ] {
        site.run(words).assert_says(code, &[says]);
    }
    Finished::of(&mut site.flumen(&["export", "--log", "in", "--from", "0", "--to", "out"]))
        .assert_says(1, &["holds no log"]);
    assert_eq!(fs::read_dir(site.path("in")).unwrap().count(), 0);
}
