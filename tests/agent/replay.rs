//! `replay`, and `append` of what it prints.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use flumen_wal::Batch;
use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use crate::support::events::{FOR_EVER, append_and_damage, append_hours, expire, hours_of, open, time_ms};
use crate::support::lines::lines;
use crate::support::{Finished, Site, TAIL, TO_FILES, wait_until};

fn site() -> Site {
    Site::new(&[TAIL, TO_FILES, FOR_EVER])
}

#[test]
fn any_offset_or_time_can_be_the_start_and_no_cursor_moves() {
    let site = site();
    let all = append_hours(&site, 0..6, 3000);
    for is_packed in [false, true] {
        if is_packed {
            open(&site).maintain().unwrap();
        }
        assert_eq!(site.print("replay"), all);
        assert_eq!(site.print("replay --from 2999 --count 2"), lines(0, 2999..3000) + &lines(1, 0..1));
        assert_eq!(site.print("replay --from 2020-03-01T04:00Z"), hours_of(4..6, 3000));
        assert_eq!(site.print("replay --since 2020-03-01T01:30 --until 2020/3/1T4:00"), hours_of(2..4, 3000));
        assert_eq!(
            site.print("replay --since 2020-03-01T10:00 --until 2020-03-01T11:00 -Duser.timezone=Asia/Tokyo"),
            lines(1, 0..3000)
        );
        assert_eq!(site.print("replay --since 1999-01-01 --count 1"), lines(0, 0..1));
        for nothing in ["--from end", "--from 18000", "--since 1h", "--count 0", "--until 2020-03-01"] {
            assert_eq!(site.print(&format!("replay {nothing}")), "");
        }
    }
    assert_eq!(site.backlog(), Some(18_000));
    site.run("replay --from 18001")
        .assert_says(1, &["past the end of the log, which has offsets 0 to 17999"]);
    site.run("replay --since 01/02/2027").assert_says(2, &["--since", "ambiguous"]);
    site.run("replay --since 1h --until 2h").assert_says(2, &["is not before --until"]);
}

#[test]
fn a_span_of_time_has_the_events_that_came_after_the_clock_was_set_back() {
    let site = site();
    [0..5, 1..2, 5..8].into_iter().for_each(|hours| drop(append_hours(&site, hours, 3000)));
    assert_eq!(
        site.print("replay --since 2020-03-01T01:00 --until 2020-03-01T02:00"),
        lines(1, 0..3000).repeat(2)
    );
}

#[test]
fn headers_select_events() {
    let (site, mut batch) = (site(), Batch::new());
    batch.share_header("site", "a=b");
    for (body, level) in [("one", "warn"), ("two", "info"), ("three", "warn"), ("four", "warn")] {
        batch.push_with_headers(
            body.as_bytes(),
            &[("level", level), ("timestamp", &time_ms(body.len() as u64).to_string())],
        );
    }
    batch.push(b"five");
    open(&site).append(&batch, &[]).unwrap();
    assert_eq!(site.print("replay --header level=warn"), "one\nthree\nfour\n");
    assert_eq!(site.print("replay --header level --header site=a=b --count 2"), "one\ntwo\n");
    assert_eq!(site.print("replay --header site=c"), "");
    assert_eq!(
        site.print("replay --by timestamp --since 2020-03-01T04:00 --until 2020-03-02"),
        "three\nfour\n"
    );
}

#[test]
fn json_keeps_every_byte_header_and_time_through_append() {
    let (site, copy, mut rng) = (site(), site(), fastrand::Rng::with_seed(4));
    let log = open(&site);
    for hour in 0..40 {
        let mut batch = Batch::new();
        batch.set_time(time_ms(hour) + 7);
        batch.push_with_headers(b"caf\xE9\n\0\"", [("a\"\n", "\u{1b}é")]);
        batch.push(b"");
        batch.push(String::from_iter((0..20).map(|_| rng.char(..))).as_bytes());
        batch.push(&Vec::from_iter((0..20).map(|_| rng.u8(..))));
        log.append(&batch, &[]).unwrap();
    }
    let printed = site.print("replay --format json");
    assert_eq!(
        serde_json::from_str::<Value>(printed.lines().next().unwrap()).unwrap(),
        json!({"offset": 0, "time": "2020-03-01T00:00:00.007Z", "headers": {"a\"\n": "\u{1b}é"}, "body_base64": "Y2Fm6QoAIg=="})
    );
    let as_saved = format!("\u{feff}{}", printed.trim_end().replace('\n', "\r\n\r\n"));
    copy.run_on("append --format JSON", as_saved).assert_says(0, &["appended 160 events"]);
    assert_eq!(copy.print("replay --format json"), printed);
    let text = |site: &Site| site.tool("replay").output().unwrap().stdout;
    assert!(text(&copy) == text(&site));
}

#[test]
fn a_bad_json_line_is_named_and_those_before_it_are_stored() {
    for (line, says) in [
        ("plain text", "expected an object"),
        (r#"{"Body":"x"}"#, "unknown field `Body`"),
        (r#"{"headers":{}}"#, "either body or body_base64"),
        (r#"{"body":"x","headers":{"n":1}}"#, "expected a string"),
        (r#"{"body":"x","time":"monday"}"#, "the time is not like"),
        (r#"{"body":"x","time":"2720-01-01T00:00:00Z"}"#, "is in the future"),
        (r#"{"body_base64":"!"}"#, "body_base64"),
        (r#"{"body":"x""#, "EOF"),
    ] {
        let site = site();
        site.run_on("append --format json", format!("{{\"body\":\"good\"}}\n\n{line}\n"))
            .assert_says(1, &["stopped after appending 1 event", "line 3: ", says]);
        assert_eq!(site.print("replay"), "good\n");
    }
    let site = site().with_ulimit("-d 400000");
    File::create(site.path("endless")).unwrap().set_len(1 << 30).unwrap();
    Finished::of(site.tool("append --format json").stdin(File::open(site.path("endless")).unwrap()))
        .assert_says(1, &["line 1 has over 180 MiB"]);
}

#[test]
fn what_retention_has_removed_is_an_error_that_names_the_oldest_left() {
    let site = site();
    append_hours(&site, 0..2, 10);
    expire(&site);
    site.run("replay --from 0").assert_says(1, &["none is left, and the next will be offset 20"]);
    let left = append_hours(&site, 5..6, 10);
    for start in ["--from 19", "--since 2020-03-01T01:00", "--from start --since 2020-03-01"] {
        let refused = site.run(&format!("replay {start}"));
        refused.assert_says(
            1,
            &["the oldest that is left is offset 20, from 2020-03-01T05:00:00+00:00", "--partial"],
        );
        assert_eq!(
            (refused.stdout, site.print(&format!("replay {start} --partial"))),
            (String::new(), left.clone())
        );
    }
    site.run("replay --until 2020-03-01T00:30").assert_says(1, &["retention has removed"]);
    for start in ["replay", "replay --from 20", "replay --since 2020-03-01T01:01"] {
        assert_eq!(site.print(start), left);
    }
}

#[test]
fn damage_is_named_and_passed_and_the_exit_says_so() {
    let site = site();
    append_and_damage(&site);
    let finished = site.run("replay");
    finished.assert_says(1, &["offsets 10 to 19 are lost", "10 events could not be read"]);
    assert_eq!(finished.stdout, lines(0, 0..10) + &lines(2, 0..10));
}

#[test]
fn a_follower_keeps_up_with_an_agent_through_restarts_and_ends_with_its_pipe() {
    let site = Site::new(&[TAIL, TO_FILES, "channels.c.maxBytes = 8000000"]);
    site.drain();
    let mut follower =
        site.tool("replay --follow").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut out = BufReader::new(follower.stdout.take().unwrap());
    for round in 0..4 {
        let (_agent, text) = (site.start(), lines(round, 0..20_000));
        site.append("in/app.log", &text);
        let mut printed = vec![0; text.len()];
        out.read_exact(&mut printed).unwrap();
        assert!(printed == text.as_bytes());
    }
    drop(out);
    wait_until("it has ended", || follower.try_wait().unwrap().is_some());
    let ended = follower.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(0), &b""[..]));
}

#[test]
fn a_body_cannot_steer_a_terminal() {
    let site = site();
    site.run_on("append", "a\tb\u{1b}[2J\u{9b}\n").assert_says(0, &[]);
    let terminal = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&terminal).unwrap();
    let name = pty::ptsname(&terminal, Vec::new()).unwrap().into_string().unwrap();
    let screen = fs::OpenOptions::new().write(true).open(name).unwrap();
    assert!(site.tool("replay").stdout(screen.try_clone().unwrap()).status().unwrap().success());
    let shown = BufReader::new(File::from(terminal)).lines().next().unwrap().unwrap();
    assert_eq!(shown, "a\tb\\u{1b}[2J\\u{9b}");
}
