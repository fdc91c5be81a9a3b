//! Files that begin alike, and files that are only named like rotations.

use std::fs;
use std::os::unix::fs::symlink;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use crate::support::lines::{assert_once, lines};
use crate::support::{Site, TAIL, TO_FILE_ROLL, TO_FILES, files_in, wait_until};

const ALL_FILES: &str = "sources.r.filegroups.g = {dir}/in/.*";

/// Longer than the coarsest clock that stamps files.
fn tick() {
    sleep(Duration::from_millis(20));
}

fn copy_and_truncate(site: &Site, copy: &str) {
    fs::copy(site.path("in/app.log"), site.path(copy)).unwrap();
    site.write("in/app.log", "");
}

#[test]
fn generations_with_one_header_are_exact_through_copy_and_truncate_and_kills() {
    for (seed, pattern) in [(1, ""), (2, ALL_FILES)] {
        let site = Site::new(&[TAIL, TO_FILES, pattern]);
        let (mut agent, mut input, mut rng) =
            (site.start_ready(), String::new(), fastrand::Rng::with_seed(seed));
        for generation in 0..50 {
            for text in
                ["#header\n".to_owned(), lines(generation, 0..1), lines(generation, 1..rng.u64(1..60))]
            {
                site.append("in/app.log", &text);
                input += &text;
                sleep(Duration::from_millis(rng.u64(..2) * 15));
            }
            copy_and_truncate(&site, &format!("in/app.log.{generation}"));
            tick();
            if rng.u8(..4) == 0 {
                drop(agent);
                agent = site.start();
            }
        }
        drop(agent);
        site.drain();
        assert_once(&site.output(), &input);
    }
}

#[test]
fn a_truncation_is_noticed_when_only_the_header_had_been_taken() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log", "#header\n");
    site.drain();
    site.append("in/app.log", "1\n2\n");
    copy_and_truncate(&site, "in/app.log.1");
    site.append("in/app.log", "#header\n3\n");
    site.drain();
    assert_once(&site.output(), "#header\n1\n2\n#header\n3\n");
}

#[test]
fn a_short_new_file_with_the_header_of_a_lost_one_is_shipped_whole() {
    for is_deleted in [false, true] {
        let site = Site::new(&[TAIL, TO_FILES, ALL_FILES]);
        site.append("in/app.log", "#header\n".to_owned() + &lines(0, 0..50));
        site.append("in/bare.log", "#header\n");
        site.drain();
        tick();
        fs::remove_file(site.path("in/bare.log")).unwrap();
        if is_deleted {
            fs::remove_file(site.path("in/app.log"))
        } else {
            fs::write(site.path("in/app.log"), "")
        }
        .unwrap();
        site.append("in/app-2.log", "#header\nnew\n");
        site.drain();
        assert_once(&site.output(), &("#header\n".repeat(3) + &lines(0, 0..50) + "new\n"));
    }
}

#[test]
fn an_unmatched_file_with_the_same_header_is_nobodys_heir() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log", "#header\n");
    site.drain();
    site.append("in/app-private.log", "#header\nsecret\n");
    site.write("in/app.log", "other\n");
    site.drain();
    assert_eq!(site.output(), "#header\nother\n");
}

#[test]
fn an_unpacked_archive_is_not_a_missed_generation() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log", "first\n");
    site.drain();
    site.rename("in/app.log", "in/app.log.1");
    site.append("in/app.log.2", "shipped last week\n");
    site.open("in/app.log.2").set_modified(SystemTime::now() - Duration::from_secs(7 * 24 * 3600)).unwrap();
    site.drain();
    assert_eq!(site.output(), "first\n");
}

#[test]
fn an_archive_that_is_unpacked_beside_an_empty_file_is_not_shipped() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log", "");
    let agent = site.start_ready();
    site.append("in/app.log.7", lines(7, 0..30));
    wait_until("it has been judged", || {
        files_in(&site.path("data"))
            .iter()
            .any(|path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains("app.log.7"))
    });
    agent.stop();
    site.append("in/app.log", lines(0, 0..10));
    site.drain();
    assert_eq!(site.output(), lines(0, 0..10));
}

#[test]
fn an_edited_pattern_still_finds_the_generations_that_were_missed() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log", "first\n");
    site.drain();
    site.rename("in/app.log", "in/app.log.2");
    site.append("in/app.log.1", "second\n");
    site.append("in/app.log", "third\n");
    site.configure(&[
        TAIL,
        TO_FILES,
        "sources.r.filegroups.g = {dir}/in/(app|web).log\nsources.r.skipToEnd = true",
    ]);
    site.drain();
    assert_once(&site.output(), "first\nsecond\nthird\n");
}

#[test]
fn a_file_that_gets_a_second_name_that_matches_is_shipped_under_it() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("in/app.log.1", "ignored until linked\n");
    site.drain();
    symlink("app.log.1", site.path("in/app.log")).unwrap();
    site.drain();
    symlink("in", site.path("alias")).unwrap();
    site.configure(&[TAIL, TO_FILES, "sources.r.filegroups.g = {dir}/alias/app.log"]);
    site.append("in/app.log", "through the alias\n");
    site.drain();
    assert_eq!(site.output(), "ignored until linked\nthrough the alias\n");
}

#[test]
fn the_position_file_is_not_tailed() {
    let site =
        Site::new(&[TAIL, TO_FILE_ROLL, ALL_FILES, "sources.r.positionFile = {dir}/in/positions.json"]);
    site.append("in/app.log", "line\n");
    site.drain();
    assert!(!site.drain().stderr.contains("is held"));
    assert!(!fs::read_to_string(site.path("in/positions.json")).unwrap().contains("positions"));
}

#[test]
fn an_earlier_short_generation_is_not_taken_for_a_copy_of_a_later_one() {
    let site = Site::new(&[TAIL, TO_FILES, ALL_FILES]);
    site.append("earlier", "#header\nearlier\n");
    site.append("in/app.log", "#header\n".to_owned() + &lines(0, 0..5));
    site.drain();
    site.write("in/app.log", "");
    site.rename("earlier", "in/app.log.1");
    site.drain();
    assert_once(&site.output(), &("#header\n#header\nearlier\n".to_owned() + &lines(0, 0..5)));
}
