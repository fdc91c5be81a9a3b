//! `append`, `verify` and `repair`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Stdio;

use crate::support::lines::lines;
use crate::support::volume::as_root;
use crate::support::{BINARY, Finished, Site, TAIL, TO_FILE_ROLL, files_in, wait_until};

fn run(site: &Site, arguments: &[&str]) -> Finished {
    Finished::of(&mut site.flumen(arguments))
}

fn append_with(site: &Site, arguments: &[&str], input: impl AsRef<[u8]>) -> Finished {
    fs::write(site.path("input"), input).unwrap();
    Finished::of(site.flumen(&["append"]).args(arguments).stdin(fs::File::open(site.path("input")).unwrap()))
}

fn append(site: &Site, input: impl AsRef<[u8]>) -> Finished {
    append_with(site, &["--log", "data/c"], input)
}

fn contents(site: &Site) -> Vec<(PathBuf, Vec<u8>)> {
    files_in(&site.path("data")).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn appended_lines_are_a_files_lines_and_an_agent_delivers_them() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    append(&site, "").assert_says(0, &["appended 0 events"]);
    append(&site, "\u{feff}one\r\n\ntwo").assert_says(0, &["appended 3 events to data/c, offsets 0 to 2"]);
    append_with(&site, &["-f", "agent.conf", "--data-dir", "data"], lines(0, 0..30_000))
        .assert_says(0, &["offsets 3 to 30002"]);
    site.drain();
    assert_eq!(site.output(), format!("one\n\ntwo\n{}", lines(0, 0..30_000)));
}

#[test]
fn a_line_from_a_slow_pipe_is_durable_before_the_next_comes() {
    let site = Site::new(&[]);
    let mut child = site.flumen(&["append", "--log", "data/c"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"whole\nhalf").unwrap();
    wait_until("it is in the log", || site.backlog() == Some(1));
    child.kill().and_then(|()| child.wait()).unwrap();
    run(&site, &["verify", "--log", "data/c"]).assert_says(0, &["offsets 0 to 0"]);
}

#[test]
fn an_endless_line_is_split_in_bounded_memory() {
    let site = Site::new(&[]).with_ulimit("-d 200000");
    fs::File::create(site.path("input")).unwrap().set_len(300 << 20).unwrap();
    let input = fs::File::open(site.path("input")).unwrap();
    Finished::of(site.flumen(&["append", "--log", "data/c"]).stdin(input))
        .assert_says(0, &["appended 19 events"]);
}

#[test]
fn an_append_that_cannot_go_on_says_how_far_it_got() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "channels.c.maxBytes = 1048576"]);
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: String =
        (0..4_000_000).map(|at| if at % 100 == 99 { '\n' } else { rng.alphanumeric() }).collect();
    let failed = append_with(&site, &["-f", "agent.conf", "--data-dir", "data"], &noise);
    let stored = site.backlog().unwrap();
    failed.assert_says(1, &[&format!("stopped after appending {stored} events"), "maxBytes"]);
    site.drain();
    assert_eq!(site.output(), noise[..100 * stored as usize]);
}

#[test]
fn verify_names_file_position_and_offsets_and_repair_keeps_the_bytes() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL]);
    [0..10, 10..20, 20..30].into_iter().for_each(|part| append(&site, lines(0, part)).assert_says(0, &[]));
    let verify = || run(&site, &["verify", "--log", "data/c"]);
    verify().assert_says(0, &["data/c: offsets 0 to 29 in 3 segments", "no damage"]);
    run(&site, &["repair", "--log", "data/c"]).assert_says(0, &["nothing to repair"]);

    let segment = "data/c/0000000002-00000000000000000010.seg";
    fs::File::options().write(true).open(site.path(segment)).unwrap().write_all_at(b"?", 300).unwrap();
    let (damaged, original) = (contents(&site), fs::read(site.path(segment)).unwrap());
    verify().assert_says(
        1,
        &[&format!("{segment} is damaged in bytes "), "offsets 10 to 19 are lost", "10 events lost"],
    );
    for flag in ["--dry-run", "--dryrun"] {
        run(&site, &["repair", "--log", "data/c", flag]).assert_says(0, &["would keep", segment]);
    }
    assert!(contents(&site) == damaged);

    run(&site, &["repair", "-f", "agent.conf", "--data-dir", "data"])
        .assert_says(0, &["kept the original as", "repaired"]);
    assert_eq!(fs::read(&files_in(&site.path("data/c/damaged"))[0]).unwrap(), original);
    verify().assert_says(0, &["offsets 10 to 19 were lost to damage that has been repaired", "no damage"]);
    site.drain().assert_says(0, &["offsets 10 to 19 are lost"]);
    assert_eq!(site.output(), lines(0, 0..10) + &lines(0, 20..30));
}

#[test]
fn verify_works_beside_a_busy_agent_and_the_writing_commands_refuse() {
    let site =
        Site::new(&[TAIL, TO_FILE_ROLL, "channels.c.maxBytes = 1048576\nchannels.c.retentionBytes = 0"]);
    let agent = site.start_ready();
    for round in 0..40 {
        site.append("in/app.log", lines(0, 5000 * round..5000 * (round + 1)));
        run(&site, &["verify", "--log", "data/c"]).assert_says(0, &["no damage"]);
    }
    append(&site, "line\n").assert_says(1, &["in use by another process"]);
    run(&site, &["repair", "--log", "data/c"]).assert_says(1, &["stop its agent first"]);
    agent.stop();
}

#[test]
fn the_data_folder_is_not_taken_for_a_log() {
    let site = Site::new(&[]);
    append(&site, "line\n").assert_says(0, &[]);
    for command in ["append", "verify", "repair"] {
        run(&site, &[command, "--log", "data"]).assert_says(1, &["did you mean --log data/c?"]);
    }
}

#[test]
#[ignore = "needs root"]
fn root_does_not_write_to_another_users_log() {
    let site = Site::new(&[]).unprivileged();
    append(&site, "line\n").assert_says(0, &[]);
    let before = contents(&site);
    for command in ["append", "repair"] {
        as_root(BINARY, &[command, "--log"], &[&site.path("data/c")]).assert_says(1, &["sudo -u"]);
    }
    assert!(contents(&site) == before);
}

#[test]
fn what_is_no_log_is_named_and_left_alone() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "channels = c d\nchannels.d.type = file"]);
    for command in ["verify", "repair"] {
        run(&site, &[command, "--log", "in"]).assert_says(1, &["in holds no log"]);
        run(&site, &[command, "--log", "absent"]).assert_says(1, &["absent", "No such file"]);
        run(&site, &[command]).assert_says(2, &["--log"]);
        run(&site, &[command, "-f", "agent.conf", "--channel", "e"])
            .assert_says(2, &["no channel e, only c, d"]);
    }
    run(&site, &["append", "-f", "agent.conf"]).assert_says(2, &["c, d; choose one with --channel"]);
    assert_eq!(files_in(&site.path("")), [site.path("agent.conf")]);
}
