//! Any bytes as Flume's position file. The parser is private, so a `taildir` source starts on them.

#![no_main]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use flumen_component::{Entry, Environment, Place, Section, Stop, Zone};
use flumen_fuzz::MemoryDisk;
use flumen_ingest::{Outlet, SOURCES, Source};
use jiff::tz::TimeZone;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    let dir = tempfile::tempdir().unwrap();
    let (tailed, positions) = (dir.path().join("a.log"), dir.path().join("positions.json"));
    fs::write(&tailed, "first\nsecond\nunfinished").unwrap();

    // The fuzzer cannot guess the file's inode or path, so `@` stands for both.
    let known = format!(r#""inode":{},"file":"{}""#, fs::metadata(&tailed).unwrap().ino(), tailed.display());
    let pieces: Vec<_> = bytes.split(|byte| *byte == b'@').collect();
    fs::write(&positions, pieces.join(known.as_bytes())).unwrap();

    let log = Arc::new(Arc::<MemoryDisk>::default().open_log().unwrap());
    let mut outlet = Outlet::new("r".into(), vec![Arc::clone(&log)], vec![log.id()], Stop::default());
    taildir(&tailed, &positions).start(&mut outlet).expect("a damaged position file stops nothing");
});

fn taildir(tailed: &Path, positions: &Path) -> Box<dyn Source> {
    let place = Place { file: Path::new("flume.conf").into(), line: 1 };
    let keys = [("filegroups", Path::new("g")), ("filegroups.g", tailed), ("positionFile", positions)];
    let entries = BTreeMap::from(keys.map(|(key, value)| {
        (format!("r.{key}"), Entry { value: value.display().to_string(), place: place.clone() })
    }));
    let environment =
        Environment { zone: Zone(TimeZone::UTC), home: None, conf_dir: None, max_open_files: 8 };
    let kind = SOURCES.iter().find(|kind| kind.names.contains(&"taildir")).unwrap();
    (kind.build)(&mut Section::new("r.".into(), &entries, place, &mut Vec::new()), &environment).unwrap()
}
