//! Any bytes as a spooled file of each kind, and as Flume's tracker. The readers are private, so a source runs.

#![no_main]

use std::path::Path;
use std::sync::Arc;

use flumen_component::Stop;
use flumen_fuzz::{open_log, put, simulate, source};
use flumen_host::disk::{Access, Disk};
use flumen_ingest::{Outlet, Until};
use libfuzzer_sys::fuzz_target;

const SCHEMA: &str = r#"{"type":"record","name":"R","fields":[{"name":"a","type":["null","R","string"]},
{"name":"b","type":{"type":"map","values":{"type":"array","items":["null","float"]}}},{"name":"c","type":{"type":"array","items":"null"}}]}"#;

const KINDS: [&[(&str, &str)]; 7] = [
    &[("deserializer.maxLineLength", "5")],
    &[("multiline.start", "^a"), ("multiline.maxLines", "3"), ("deserializer.maxLineLength", "9")],
    &[("inputCharset", "UTF-16"), ("deserializer.maxLineLength", "7"), ("multiline.continuation", "^ ")],
    &[("inputCharset", "GB18030"), ("decodeErrorPolicy", "replace"), ("deserializer.outputCharset", "Big5")],
    &[("deserializer", "blob"), ("deserializer.maxBlobLength", "6")],
    &[("deserializer", "avro")],
    &[("deserializer", "avro")],
];

fn prefixed(bytes: &[u8]) -> Vec<u8> {
    let zigzag = 2 * bytes.len();
    [&[zigzag as u8 | 0x80, (zigzag >> 7) as u8], bytes].concat()
}

/// The fuzzer would take long to guess a header and its sync marker.
fn container(schema: &[u8], records: u8, data: &[u8]) -> Vec<u8> {
    let header = [
        &b"Obj\x01\x04"[..],
        &prefixed(b"file"),
        &prefixed(b"/in/a"),
        &prefixed(b"avro.schema"),
        &prefixed(schema),
        &[0; 17],
    ];
    [&header.concat()[..], &[records], &prefixed(data), &[0; 16]].concat()
}

fuzz_target!(|input: (u8, u8, &[u8], &[u8])| {
    let (kind, records, other, bytes) =
        (input.0 as usize % KINDS.len(), input.1, input.2.to_vec(), input.3.to_vec());
    simulate(move |disk| {
        let log = Arc::new(open_log(disk).unwrap());
        disk.ensure_dir(Path::new("/in/.flumespool"), Access::Owner).unwrap();
        let schema = if other.is_empty() { SCHEMA.as_bytes() } else { &other };
        put(disk, "in/a", &if kind == 6 { container(schema, records, &bytes) } else { bytes.clone() });
        if kind < 6 && !other.is_empty() {
            put(disk, "in/.flumespool/.flumespool-main.meta", &container(b"", records, &other));
        }
        let outlet = Outlet::new("r".into(), vec![Arc::clone(&log)], vec![log.id()], Stop::default());
        let ran = source(disk, "spooldir", &[&[("spoolDir", "/in")], KINDS[kind]].concat())
            .run(outlet, Until::PresentEnd);
        assert_eq!(ran.is_ok(), disk.stat(Path::new("/in/a.COMPLETED")).is_ok());

        let (mut reader, mut taken) = (log.reader(), Vec::<u8>::new());
        while let Some(events) = reader.read().unwrap() {
            taken.extend(events.iter().flat_map(|event| event.body()));
        }
        let essence = |bytes: &[u8]| {
            Vec::from_iter(bytes.iter().copied().filter(|byte| !b"\0\r\n\xEF\xBB\xBF".contains(byte)))
        };
        let is_plain = ![b"\x1F\x8B", b"\xFF\xFE", b"\xFE\xFF"].iter().any(|start| bytes.starts_with(*start));
        match kind {
            0 | 1 if other.is_empty() && is_plain => {
                assert_eq!(essence(&taken), essence(&bytes))
            }
            4 if other.is_empty() => assert_eq!(taken, bytes),
            6 if ran.is_ok() && !taken.is_empty() => assert_eq!(taken, bytes),
            _ => {}
        }
    });
});
