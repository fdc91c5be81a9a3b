//! The log through its public interface, on the real disk and on the simulated one.

mod appending;
mod crashes;
mod damage;
mod delivery;
mod faulty_disk;
mod full_disk;
mod model;
mod reading;
mod recovery;
mod retention;
mod simulated;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use flumen_wal::{Batch, Change, Error, Log, Options, Reader};

/// Small segments, and nothing that happens by itself.
fn options() -> Options {
    Options {
        segment_bytes: 16 << 10,
        min_free_bytes: Some(0),
        maintain_in_background: false,
        ..Options::default()
    }
}

fn open(dir: &Path) -> Log {
    Log::open(dir, options()).unwrap()
}

fn body(offset: u64) -> String {
    format!("event {offset:08} of a log whose events each know their place")
}

fn batch(offsets: Range<u64>) -> Batch<'static> {
    let mut batch = Batch::new();
    offsets.for_each(|offset| batch.push(body(offset).as_bytes()));
    batch
}

/// Appends `frames` frames of ten events. Each stores the offset after it under `position`.
fn fill(log: &Log, frames: u64) {
    for _ in 0..frames {
        let start = log.offsets().end;
        let stored =
            log.append(&batch(start..start + 10), &[Change::put("position", &(start + 10))]).unwrap();
        assert_eq!(stored, start..start + 10);
    }
}

fn position(log: &Log) -> u64 {
    log.state().get("position").unwrap().unwrap_or(0)
}

fn deliver(log: &Log, offsets: Range<u64>) {
    log.record(&[Change::Deliver(offsets.into())]).unwrap().wait().unwrap();
}

/// Reads to the end and checks every body. Returns the offsets that were read, and the damaged runs.
fn read_all(mut reader: Reader) -> (Vec<u64>, Vec<Range<u64>>) {
    let (mut offsets, mut damaged) = (Vec::new(), Vec::new());
    loop {
        match reader.read() {
            Ok(Some(events)) => {
                events.iter().for_each(|event| assert_eq!(event.body(), body(event.offset()).as_bytes()));
                offsets.extend(events.offsets());
            }
            Ok(None) => return (offsets, damaged),
            Err(Error::Damaged(damage)) => damaged.push(damage.offsets),
            Err(error) => panic!("{error}"),
        }
    }
}

#[track_caller]
fn assert_holds(reader: Reader, offsets: Range<u64>) {
    assert_eq!(read_all(reader), (offsets.collect(), Vec::new()));
}

fn outside_reader(dir: &Path) -> Reader {
    Reader::open(dir, options().disk).unwrap()
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut segments: Vec<_> = files.filter(|path| path.to_str().unwrap().ends_with("seg")).collect();
    segments.sort();
    segments
}
