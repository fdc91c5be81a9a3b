//! What the tailer makes of files that have changed across a restart of the simulated machine.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flumen_host::disk::{self, Disk};
use flumen_host::sim::{self, SimDisk};
use flumen_host::thread::sleep;

use crate::{lines, write};

const LIVE: &str = "/app.log";

/// Longer than what the tailer hashes of a file's head.
fn banner() -> String {
    lines("banner", 0..40)
}

/// Tails to the present end, and returns the lines that this added to the log, in sorted order.
fn drain(disk: &SimDisk) -> Vec<String> {
    let keys = [
        ("type", "taildir"),
        ("filegroups", "g"),
        ("filegroups.g", LIVE),
        ("positionFile", "/data/positions.json"),
    ];
    let (mut added, _) = crate::drain(Arc::new(disk.clone()), &["/data/c"], &keys);
    added.sort();
    added
}

fn sorted(text: &str) -> Vec<String> {
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

/// Ships each of `versions` of the live file, `pause` apart, and restarts the machine for `test`.
fn after_restart(versions: Vec<String>, pause: Duration, test: impl FnOnce(&SimDisk) + 'static) {
    let run = move || {
        let disk = SimDisk::new(0);
        for text in versions {
            write(&disk, LIVE, &text);
            drain(&disk);
            sleep(pause);
        }
        test(&disk.after_power_cut(0));
    };
    sim::run(0, Duration::MAX, run).unwrap();
}

#[test]
fn a_file_that_has_lost_its_end_goes_on_after_the_last_line_that_is_left() {
    for (ending, left) in
        ["\n", "\r\n"].into_iter().flat_map(|ending| [50, 100, 150].map(|left| (ending, left)))
    {
        let spell = move |text: String| text.replace('\n', ending);
        let versions = vec![spell(lines("old", 0..100)), spell(lines("old", 0..200))];
        after_restart(versions, Duration::ZERO, move |disk| {
            write(disk, LIVE, &spell(lines("old", 0..left) + &lines("new", 0..300)));
            assert_eq!(drain(disk), sorted(&lines("new", 0..300)), "{ending:?}, {left}");
        });
    }
}

#[test]
fn so_does_the_copy_that_a_rotation_has_made_of_it() {
    after_restart(vec![lines("old", 0..200)], Duration::ZERO, |disk| {
        write(disk, "/app.log.1", &(lines("old", 0..150) + &lines("new", 0..5)));
        write(disk, LIVE, &lines("new", 5..10));
        assert_eq!(drain(disk), sorted(&lines("new", 0..10)));
    });
}

#[test]
fn a_rotation_with_the_same_banner_is_no_lost_end() {
    let next = || banner() + &lines("new", 0..5);
    after_restart(vec![banner() + &lines("old", 0..100)], Duration::ZERO, move |disk| {
        let old = disk::read_file(disk, Path::new(LIVE), u64::MAX).unwrap();
        write(disk, "/app.log.1", str::from_utf8(&old).unwrap());
        write(disk, LIVE, &next());
        assert_eq!(drain(disk), sorted(&next()));
    });
    after_restart(vec![banner() + &lines("old", 0..100)], Duration::ZERO, move |disk| {
        disk.remove(Path::new(LIVE)).unwrap();
        write(disk, LIVE, &next());
        assert_eq!(drain(disk), sorted(&next()));
    });
    let versions = [50, 100].map(|end| banner() + &lines("old", 0..end));
    after_restart(versions.into(), Duration::from_secs(3600), move |disk| {
        write(disk, LIVE, &next());
        assert_eq!(drain(disk), sorted(&next()));
    });
}
