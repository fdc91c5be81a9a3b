//! Lines, headers, groups, and many files at once.

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use flumen_wal::disk::OsDisk;
use flumen_wal::{Log, Options, Reader};

use crate::support::lines::{assert_exact, lines};
use crate::support::{Finished, Site, TAIL, TO_FILE_ROLL, TO_FILES, final_files, wait_until};

const ALL_FILES: &str = "sources.r.filegroups.g = {dir}/in/.*";
const WITH_HEADERS: &str = "sinks.k.serializer = header_and_text";

#[test]
fn bytes_pass_unchanged_but_for_line_endings_and_the_byte_order_mark() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append(
        "in/app.log",
        b"\xEF\xBB\xBFfirst\r\n\r\n\nbad \xFF\xFE\0 bytes\nlone\rreturn\n\xEF\xBB\xBFlast\n",
    );
    site.drain();
    let output = fs::read(&final_files(&site.path("out"))[0]).unwrap();
    assert_eq!(output, b"first\n\n\nbad \xFF\xFE\0 bytes\nlone\rreturn\n\xEF\xBB\xBFlast\n");
}

#[test]
fn an_unfinished_line_is_held_until_its_file_is_rotated_and_idle() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "sources.r.idleTimeout = 100"]);
    site.append("in/app.log", "abc");
    site.drain().assert_says(0, &["delivered 0 events", "is held until a line feed ends it"]);
    let agent = site.start_ready();
    // Longer than the idle close, and than the patience with a rotated file.
    sleep(Duration::from_secs(4));
    site.append("in/app.log", "def\nend");
    site.wait_for_output(7);
    assert_eq!(site.output(), "abcdef\n");
    site.rename("in/app.log", "in/app.log.1");
    site.wait_for_output(11);
    agent.stop();
    site.drain();
    assert_eq!(site.output(), "abcdef\nend\n");
}

#[test]
fn an_unfinished_line_outlives_a_truncation() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    site.append("in/app.log", "whole\nheld");
    let agent = site.start_ready();
    site.wait_for_output(6);
    site.open("in/app.log").set_len(0).unwrap();
    site.wait_for_output(11);
    agent.stop();
    assert_eq!(site.output(), "whole\nheld\n");
}

#[test]
fn a_50_mb_line_is_split_marked_and_counted_in_bounded_memory() {
    let site = Site::new(&[TAIL, TO_FILES, WITH_HEADERS]);
    let long = "0123456789".repeat(5_000_000);
    site.append("in/app.log", format!("before\n{long}\nafter\n"));
    let agent = site.start();
    site.wait_for_output(long.len());
    assert!(agent.peak_mib() < 160, "{} MiB", agent.peak_mib());
    assert!(agent.stop().contains("(2 splits so far)"));

    let (part, marked) = (16 << 20, "{flumen.continued=true}");
    let expected = format!(
        "{{}} before\n{marked} {}\n{marked} {}\n{{}} {}\n{{}} after\n",
        &long[..part],
        &long[part..2 * part],
        &long[2 * part..]
    );
    assert!(site.output() == expected);
}

#[test]
fn groups_give_their_headers_and_lines_know_their_offsets() {
    let keys = r"
        sources.r.filegroups = g h
        sources.r.filegroups.h = {dir}/in/.*\\.txt
        sources.r.headers.h.team = search
        sources.r.fileHeader = TRUE
        sources.r.fileHeaderKey = from
        sources.r.byteOffsetHeader = true";
    let site = Site::new(&[TAIL, TO_FILES, WITH_HEADERS, keys]);
    site.append("in/app.log", "one\r\ntwo\n");
    site.append("in/b.txt", "three\n");
    site.append("in/b.txt.bak", "never\n");
    fs::create_dir(site.path("in/folder.txt")).unwrap();
    site.drain();
    let expected = "{from=@/app.log, byteoffset=0} one\n{from=@/app.log, byteoffset=5} two\n{team=search, from=@/b.txt, byteoffset=0} three\n";
    assert_eq!(site.output(), expected.replace('@', site.path("in").to_str().unwrap()));
}

#[test]
fn odd_names_and_odd_files_stop_nothing() {
    let site = Site::new(&[TAIL, TO_FILES, "sources.r.filegroups.g = {dir}/in/(?s).*"]);
    fs::write(site.path("in").join(std::ffi::OsStr::from_bytes(b"caf\xE9\n.log")), "latin\n").unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, site.path("in/pipe"), rustix::fs::Mode::RWXU).unwrap();
    std::os::unix::fs::symlink("loop", site.path("in/loop")).unwrap();
    site.append("in/empty", "");
    site.drain();
    site.drain();
    assert_eq!(site.output(), "latin\n");
}

#[test]
fn a_folder_that_is_not_there_yet_is_waited_for() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "sources.r.skipToEnd = true"]);
    fs::remove_dir(site.path("in")).unwrap();
    let agent = site.start_ready();
    fs::create_dir(site.path("in")).unwrap();
    site.append("in/app.log", "late\n");
    site.wait_for_output(5);
    assert!(agent.stop().contains("is waited for"));
}

#[test]
fn five_hundred_busy_files_fit_64_descriptors_and_an_unreadable_one_is_reported() {
    let site = Site::new(&[TAIL, TO_FILES, ALL_FILES]).unprivileged().with_ulimit("-n 64");
    site.append("in/secret", lines("secret", 0..5));
    site.chmod("in/secret", 0);
    let (agent, mut input) = (site.start_ready(), String::new());
    for round in 0..20 {
        for file in 0..500 {
            let text = lines(file, round * 5..round * 5 + 5);
            site.append(&format!("in/{file}.log"), &text);
            input += &text;
        }
    }
    site.wait_for_output(input.len());
    let log = agent.stop();
    assert_eq!(log.matches("WARN cannot").count(), 1, "{log}");
    assert!(log.contains("in/secret"));
    assert_exact(&site.output(), &input);

    Finished::of(site.agent().arg("--drain")).assert_says(1, &["could not read", "in/secret"]);
    site.chmod("in/secret", 0o644);
    site.drain();
    assert_exact(&site.output(), &(input + &lines("secret", 0..5)));
}

/// Told by offsets and not by the clock: the line gets in while most of the flood is still unread.
#[test]
fn a_flooded_file_does_not_hold_up_a_quiet_one() {
    let site = Site::new(&[TAIL, ALL_FILES, "sinks.k.type = null"]);
    let mut flood = site.open("in/flood");
    (0..40).for_each(|_| flood.write_all(&b"x\n".repeat(1 << 20)).unwrap());
    let _agent = site.start_ready();
    site.append("in/quiet", "quiet\n");

    let (mut reader, mut flooded_before) =
        (Reader::open(&site.path("data/c"), Arc::new(OsDisk)).unwrap(), None);
    wait_until("the line arrives", || {
        while let Some(events) = reader.read().unwrap().filter(|_| flooded_before.is_none()) {
            flooded_before = (events.text() == b"quiet\n").then(|| events.offsets().start);
        }
        flooded_before.is_some()
    });
    assert!(flooded_before.unwrap() < 40 << 20);
}

#[test]
fn the_state_shrinks_back_after_100_000_files_have_come_and_gone() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, ALL_FILES]);
    let (agent, mut input) = (site.start_ready(), String::new());
    for wave in 0..20 {
        let files = wave * 5000..(wave + 1) * 5000;
        for file in files.clone() {
            site.append(&format!("in/{file}"), lines(file, 0..1));
            input += &lines(file, 0..1);
        }
        site.wait_for_output(input.len());
        files.for_each(|file| fs::remove_file(site.path(&format!("in/{file}"))).unwrap());
    }
    agent.stop();
    site.drain();
    assert_exact(&site.output(), &input);

    // An opening writes the whole state, which is all that the next start has to read.
    drop(Log::open(&site.path("data/c"), Options::default()).unwrap());
    let newest = final_files(&site.path("data/c"))
        .into_iter()
        .rfind(|path| path.extension().is_some_and(|end| end == "seg"));
    assert_eq!(fs::metadata(newest.unwrap()).unwrap().len(), 4096);
}

#[test]
fn single_lines_each_arrive_without_another_to_wake_anything() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    let _agent = site.start_ready();
    for number in 0..200 {
        site.append("in/app.log", lines(0, number..number + 1));
        site.wait_for_output(lines(0, 0..number + 1).len());
    }
    assert_exact(&site.output(), &lines(0, 0..200));
}
