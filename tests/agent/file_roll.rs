//! The `file_roll` sink.

use std::fs;
use std::io::Read;

use crate::support::lines::lines;
use crate::support::{Site, TAIL, TO_FILE_ROLL, final_files, wait_until};

#[test]
fn names_are_flumes() {
    let keys = "sinks.k.sink.pathManager = rolltime\nsinks.k.sink.pathManager.prefix = web_\nsinks.k.sink.pathManager.extension = log";
    for (keys, shape) in [("", "#############-#"), (keys, "web_##############-#.log")] {
        let site = Site::new(&[TAIL, TO_FILE_ROLL, keys]);
        site.append("in/app.log", "line\n");
        site.drain();
        assert_eq!(site.out_files()[0].replace(|c: char| c.is_ascii_digit(), "#"), shape);
    }
}

#[test]
fn a_file_ends_after_its_interval_and_none_is_empty() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "sinks.k.sink.rollInterval = 1"]);
    let (agent, mut written) = (site.start_ready(), 0);
    wait_until("a second file begins", || {
        site.append("in/app.log", lines(0, written..written + 1));
        written += 1;
        site.out_files().len() > 1
    });
    agent.stop();
    site.drain();
    assert_eq!(site.output(), lines(0, 0..written));
    crate::support::assert_tidy(&site.path("out"));
}

/// What a crash can leave past the recorded length, and how much of it recovery keeps.
#[test]
fn recovery_keeps_the_tail_that_matches_the_log() {
    let input = lines(0, 0..10);
    let (five, line) = (lines(0, 0..5).len(), lines(0, 0..1).len());
    let tails = [
        (input.clone(), input.len()),
        (input[..five + 7].to_owned(), five + line),
        (input[..five].to_owned() + "\0\0\0\0", five),
    ];
    for (tail, kept) in tails {
        // The kill has to come within the second before the length is recorded.
        let site = std::iter::repeat_with(|| {
            let site = Site::new(&[TAIL, TO_FILE_ROLL]);
            site.append("in/app.log", &input);
            let agent = site.start();
            site.wait_for_output(input.len());
            drop(agent);
            site
        })
        .find(|site| {
            flumen_wal::Summary::of(&site.path("data/c"), std::sync::Arc::new(flumen_wal::disk::OsDisk))
                .unwrap()
                .backlog
                > 0
        })
        .unwrap();
        let first = final_files(&site.path("out")).remove(0);
        fs::write(&first, tail).unwrap();
        site.drain();
        assert_eq!(fs::read_to_string(first).unwrap(), input[..kept]);
        assert_eq!(site.output(), input);
    }
}

#[test]
fn events_wait_while_the_folder_is_missing_and_the_outage_is_reported_once() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    fs::remove_dir(site.path("out")).unwrap();
    site.append("in/app.log", lines(0, 0..10));
    let agent = site.start();
    agent.wait_for_log("is stalled");
    fs::create_dir(site.path("out")).unwrap();
    agent.wait_for_log("has recovered");
    assert_eq!(agent.stop().matches("is stalled").count(), 1);
    assert_eq!(site.output(), lines(0, 0..10));
}

#[test]
fn a_file_that_someone_deletes_takes_no_more_events() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "sinks.k.sink.rollInterval = 0"]);
    site.append("in/app.log", "first\n");
    let agent = site.start();
    site.wait_for_output(6);
    fs::remove_file(&final_files(&site.path("out"))[0]).unwrap();
    site.append("in/app.log", "second\n");
    site.wait_for_output(7);
    agent.stop();
    assert_eq!(site.output(), "second\n");
}

#[test]
fn recovery_waits_for_a_folder_that_is_not_mounted_yet() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    site.append("in/app.log", lines(0, 0..10));
    let agent = site.start();
    site.wait_for_output(lines(0, 0..10).len());
    drop(agent);
    site.rename("out", "away");
    let agent = site.start();
    agent.wait_for_log("is stalled");
    site.rename("away", "out");
    agent.wait_for_log("has recovered");
    agent.stop();
    site.drain();
    assert_eq!(site.output(), lines(0, 0..10));
}

#[test]
fn a_compressed_file_that_someone_takes_or_cuts_is_left_and_no_event_is_lost() {
    let keys =
        "sinks.k.sink.rollInterval = 0\nsinks.k.sink.fileType = CompressedStream\nsinks.k.sink.codeC = gzip";
    let unpack = |bytes: &[u8]| {
        let mut text = Vec::new();
        let is_whole = flate2::read::GzDecoder::new(bytes).read_to_end(&mut text).is_ok();
        (String::from_utf8(text).unwrap(), is_whole)
    };
    for deed in ["remove", "replace", "truncate", "move"] {
        let site = Site::new(&[TAIL, TO_FILE_ROLL, keys]);
        site.append("in/app.log", "first\n");
        let agent = site.start();
        let path = || final_files(&site.path("out")).pop();
        wait_until("the file has its head", || {
            path().is_some_and(|path| !fs::read(path).unwrap().is_empty())
        });
        if deed == "move" {
            wait_until("it is recorded", || site.backlog() == Some(0));
        }
        // The agent stands still, so that the copy is all that the file had.
        agent.signal(rustix::process::Signal::STOP);
        let path = path().unwrap();
        let mut taken = fs::read(&path).unwrap();
        match deed {
            "remove" => fs::remove_file(&path),
            "replace" => fs::remove_file(&path).and_then(|()| fs::write(&path, "another program's file")),
            "truncate" => fs::write(&path, ""),
            _ => fs::rename(&path, site.path("moved")),
        }
        .unwrap();
        agent.signal(rustix::process::Signal::CONT);
        site.append("in/app.log", "second\n");
        agent.wait_for_log("another program has");
        agent.stop();
        site.drain();
        if deed == "replace" {
            assert_eq!(fs::read(&path).unwrap(), b"another program's file");
            fs::remove_file(&path).unwrap();
        } else if deed == "move" {
            taken = fs::read(site.path("moved")).unwrap();
            assert_eq!(unpack(&taken), ("first\n".into(), true));
        }
        let mut text = unpack(&taken).0;
        for (part, is_whole) in
            final_files(&site.path("out")).iter().map(|path| unpack(&fs::read(path).unwrap()))
        {
            assert!(is_whole, "{deed}");
            text += &part;
        }
        // The copy may have come between a write and its record.
        assert!(
            text == "first\nsecond\n" || deed != "move" && text == "first\nfirst\nsecond\n",
            "{deed}: {text}"
        );
    }
}
