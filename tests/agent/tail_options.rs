//! What `taildir` can do that Flume's cannot.

use std::fs;

use crate::spooldir::put;
use crate::support::lines::{assert_exact, lines};
use crate::support::stored::gzip;
use crate::support::{Finished, Site, TAIL, TO_FILES, TO_NOWHERE};

fn tailing(keys: &str) -> Site {
    Site::new(&[TAIL, TO_NOWHERE, keys])
}

/// Replaces a file by an archive, as rotation does.
fn pack(site: &Site, from: &str, to: &str) {
    fs::write(site.path(to), gzip(fs::read(site.path(from)).unwrap())).unwrap();
    fs::remove_file(site.path(from)).unwrap();
}

#[test]
fn wildcards_find_the_files_of_folders_that_come_later_but_not_the_agents_own() {
    let site = tailing("sources.r.filegroups.g = {dir}/**/.*(log|wal|json)\nsources.r.fileHeader = true");
    put(&site, "a/b/old.log", "old\n", 0);
    put(&site, ".snapshot/old.log", "hidden\n", 0);
    std::os::unix::fs::symlink("..", site.path("in/a/loop")).unwrap();
    let agent = site.start();
    site.wait_for_events(1);
    put(&site, "a/new/deep/new.log", "new\n", 0);
    site.wait_for_events(2);
    agent.stop();
    site.drain();
    assert_eq!(site.events(), ["{file={dir}/in/a/b/old.log} old", "{file={dir}/in/a/new/deep/new.log} new"]);
    assert_eq!(site.status()["sources"][0]["files"].as_array().unwrap().len(), 2);
}

#[test]
fn a_stack_trace_is_one_event_however_it_is_cut() {
    let trace = |number: usize| {
        format!("2027 ERROR {number}{}", "\n\tat Shop.buy(Shop.java:7)".repeat([0, 3, 9999][number % 3]))
    };
    for rule in [r"start = ^\\d{4} ", r"continuation = ^\\s"] {
        let site = tailing(&format!("sources.r.multiline.{rule}\nsources.r.multiline.timeout = 600000"));
        let text = String::from_iter((0..13).map(|number| trace(number).replace('\n', "\r\n") + "\r\n"));
        let mut agent = site.start_ready();
        for (index, piece) in text.as_bytes().chunks(100_003).enumerate() {
            site.append("in/app.log", piece);
            if index % 3 == 2 {
                drop(agent);
                agent = site.start_ready();
            }
        }
        assert!(site.wait_for_events(12) == Vec::from_iter((0..12).map(trace)));
    }
    let site = tailing(
        "sources.r.multiline.start = ^a\nsources.r.multiline.maxLines = 3\nsources.r.byteOffsetHeader = true",
    );
    site.append("in/app.log", "0\na\n1\n2\n3\na\n4\nunfinished");
    site.drain();
    assert_eq!(
        site.events(),
        ["{byteoffset=0} 0", "{byteoffset=2} a\n1\n2", "{byteoffset=8} 3", "{byteoffset=10} a\n4"]
    );
}

#[test]
fn a_charset_is_decoded_and_positions_stay_the_files_own() {
    let wide = Vec::from_iter("\u{feff}中文\r\n上\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    for (charset, bytes) in [("GBK", &b"\xD6\xD0\xCE\xC4\r\n\xC9\xCF\n"[..]), ("UTF-16", &wide)] {
        let site = tailing(&format!("sources.r.charset = {charset}"));
        for byte in bytes {
            site.append("in/app.log", [*byte]);
            site.drain();
        }
        assert_eq!(site.events(), ["中文", "上"]);
        assert!(
            fs::read_to_string(site.path("positions.json"))
                .unwrap()
                .contains(&format!("\"pos\":{},", bytes.len()))
        );
    }
}

#[test]
fn only_the_newest_file_is_read_from_its_start_or_from_an_offset_and_only_once() {
    for (key, first) in [
        ("newestOnly = true", &["b1", "b2"][..]),
        ("startOffset = 3", &["b2"]),
        ("startOffset = 4", &["b2"]),
        ("startOffset = 7", &["b1", "b2"]),
    ] {
        let site = tailing(&format!("sources.r.filegroups.g = {{dir}}/in/.*\nsources.r.{key}"));
        for (name, age) in [("a", 20), ("b", 10), ("c", 30)] {
            put(&site, name, format!("{name}1\n{name}2\n"), age);
        }
        put(&site, "z.gz", gzip("z\n"), 5);
        site.drain();
        site.append("in/c", "c3\n");
        site.append("in/d", "d1\nd2\n");
        site.drain();
        assert_eq!(site.events(), [first, &["c3", "d1", "d2"]].concat(), "{key}");
    }
}

#[test]
fn rotations_that_were_packed_before_they_were_read_are_read_once() {
    for pattern in [r"app\\.log", r"app\\.log.*"] {
        let site = Site::new(&[TAIL, TO_FILES, &format!("sources.r.filegroups.g = {{dir}}/in/{pattern}")]);
        put(&site, "app.log.7.gz", gzip(lines("old", 0..9)), 9000);
        put(&site, "app.log.6", lines("older", 0..9), 0);
        site.append("in/app.log", lines(0, 0..20_000));
        site.drain();
        pack(&site, "in/app.log.6", "in/app.log.6.gz");
        site.append("in/app.log", lines(0, 20_000..40_000));
        pack(&site, "in/app.log", "in/app.log.2.gz");
        site.append("in/app.log", lines(1, 0..20_000).trim_end());
        pack(&site, "in/app.log", "in/app.log.1.gz");
        site.append("in/app.log", lines(2, 0..5));
        site.drain();
        site.rename("in/app.log.2.gz", "in/app.log.3.gz");
        site.rename("in/app.log.1.gz", "in/app.log.2.gz");
        pack(&site, "in/app.log", "in/app.log.1.gz");
        site.drain().assert_says(0, &["delivered 0 events"]);
        let history =
            if pattern.ends_with('*') { lines("old", 0..9) + &lines("older", 0..9) } else { String::new() };
        assert_exact(
            &site.output(),
            &(history + &lines(0, 0..40_000) + &lines(1, 0..20_000) + &lines(2, 0..5)),
        );
        assert_eq!(site.status()["sources"][0]["unread_bytes"], 0);
    }
}

#[test]
fn a_damaged_archive_is_reported_and_gives_nothing() {
    let site = tailing("sources.r.filegroups.g = {dir}/in/.*");
    let mut packed = gzip(lines(0, 0..100));
    *packed.iter_mut().nth_back(5).unwrap() ^= 1;
    put(&site, "a.gz", packed, 20);
    put(&site, "b", "good\n", 10);
    Finished::of(site.agent().arg("--drain"))
        .assert_says(1, &["a.gz, which will be tried again: it is not a whole gzip file"]);
    assert_eq!(site.events(), ["good"]);
}

#[test]
fn a_stop_just_after_a_file_was_packed_repeats_nothing() {
    let site =
        Site::new(&[TAIL, TO_FILES, "sources.r.multiline.start = ^0\nsources.r.multiline.timeout = 600000"]);
    let agent = site.start_ready();
    site.append("in/app.log", lines(0, 0..200));
    site.wait_for_events(199);
    pack(&site, "in/app.log", "in/app.log.1.gz");
    assert!(!agent.stop().contains("is gone"));
    site.drain();
    assert_exact(&site.output(), &lines(0, 0..200));
}
