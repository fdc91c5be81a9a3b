//! What the tailer makes of files that have changed across a restart of the simulated machine.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flumen_component::{Entry, Environment, Place, Section, Stop, Value, Zone};
use flumen_host::disk::{self, Access, Disk};
use flumen_host::sim::{self, SimDisk};
use flumen_host::thread::sleep;
use flumen_ingest::{Outlet, SOURCES, Until};
use flumen_wal::{Log, Options};

const LIVE: &str = "/app.log";

fn lines(name: &str, numbers: Range<u32>) -> String {
    numbers.map(|number| format!("{name} {number:04} GET /index.html HTTP/1.1 200\n")).collect()
}

/// Longer than what the tailer hashes of a file's head.
fn banner() -> String {
    lines("banner", 0..40)
}

/// Replaces the content, and keeps the inode if there is one.
fn write(disk: &SimDisk, path: &str, text: &str) {
    sleep(Duration::from_secs(1));
    let mut file =
        disk.edit(Path::new(path)).or_else(|_| disk.create(Path::new(path), Access::Owner)).unwrap();
    file.truncate(0)
        .and_then(|()| file.write_at(text.as_bytes(), 0))
        .and_then(|()| file.sync("test"))
        .unwrap();
    disk.sync_dir(Path::new("/"), "test").unwrap();
}

/// Tails to the present end, and returns the lines that this added to the log, in sorted order.
fn drain(disk: &SimDisk) -> Vec<String> {
    let disk: Arc<dyn Disk> = Arc::new(disk.clone());
    let place = Place { file: Path::new("flume.conf").into(), line: 1 };
    let keys = [("filegroups", "g"), ("filegroups.g", LIVE), ("positionFile", "/data/positions.json")];
    let entries =
        keys.map(|(key, value)| (format!("r.{key}"), Entry { value: value.into(), place: place.clone() }));
    let zone = Zone::parse("UTC").unwrap();
    let environment = Environment {
        disk: Arc::clone(&disk),
        zone,
        home: None,
        conf_dir: None,
        properties: Default::default(),
        is_check: false,
        max_open_files: 8,
    };
    let kind = SOURCES.get("taildir").unwrap();
    let (entries, mut problems) = (BTreeMap::from(entries), Vec::new());
    let mut source =
        (kind.build)(&mut Section::new("r.".into(), &entries, place, &mut problems), &environment).unwrap();

    let log = Arc::new(
        Log::open(Path::new("/data/c"), Options { disk, segment_bytes: 1 << 16, ..Options::default() })
            .unwrap(),
    );
    let (mut reader, mut added) = (log.reader(), Vec::new());
    reader.seek(log.offsets().end);
    let mut outlet = Outlet::new("r".into(), vec![Arc::clone(&log)], vec![log.id()], Stop::default());
    source.start(&mut outlet).and_then(|()| source.run(outlet, Until::PresentEnd)).unwrap();
    while let Some(events) = reader.read().unwrap() {
        added.extend(events.text());
    }
    sorted(str::from_utf8(&added).unwrap())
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
