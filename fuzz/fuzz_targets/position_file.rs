//! Any bytes as Flume's position file. The parser is private, so a `taildir` source starts on them.

#![no_main]

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use flumen_component::{Entry, Environment, Place, Section, Stop, Zone};
use flumen_fuzz::{open_log, put, simulate};
use flumen_host::disk::Disk;
use flumen_ingest::{Outlet, SOURCES, Source};
use jiff::tz::TimeZone;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    let bytes = bytes.to_vec();
    simulate(move |disk| {
        let log = Arc::new(open_log(disk).unwrap());
        put(disk, "a.log", b"first\nsecond\nunfinished");
        // The fuzzer would take long to guess the file's inode and path, so `@` stands for both.
        let known = format!(r#""inode":{},"file":"/a.log""#, disk.stat(Path::new("/a.log")).unwrap().inode);
        let pieces: Vec<_> = bytes.split(|byte| *byte == b'@').collect();
        put(disk, "positions.json", &pieces.join(known.as_bytes()));

        let mut outlet = Outlet::new("r".into(), vec![Arc::clone(&log)], vec![log.id()], Stop::default());
        taildir(Arc::new(disk.clone())).start(&mut outlet).expect("a damaged position file stops nothing");
    });
});

fn taildir(disk: Arc<dyn Disk>) -> Box<dyn Source> {
    let place = Place { file: Path::new("flume.conf").into(), line: 1 };
    let keys = [("filegroups", "g"), ("filegroups.g", "/a.log"), ("positionFile", "/positions.json")];
    let entries = BTreeMap::from(
        keys.map(|(key, value)| (format!("r.{key}"), Entry { value: value.into(), place: place.clone() })),
    );
    let environment = Environment {
        disk,
        zone: Zone(TimeZone::UTC),
        home: None,
        conf_dir: None,
        properties: Default::default(),
        is_check: false,
        max_open_files: 8,
    };
    let kind = SOURCES.get("taildir").unwrap();
    (kind.build)(&mut Section::new("r.".into(), &entries, place, &mut Vec::new()), &environment).unwrap()
}
