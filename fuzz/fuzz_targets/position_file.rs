//! Any bytes as Flume's position file. The parser is private, so a `taildir` source starts on them.

#![no_main]

use std::path::Path;
use std::sync::Arc;

use flumen_component::Stop;
use flumen_fuzz::{open_log, put, simulate, source};
use flumen_host::disk::Disk;
use flumen_ingest::Outlet;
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
        let keys = [("filegroups", "g"), ("filegroups.g", "/a.log"), ("positionFile", "/positions.json")];
        source(disk, "taildir", &keys).start(&mut outlet).expect("a damaged position file stops nothing");
    });
});
