//! What the targets share. Each input runs on a simulated machine, which is fast, starts empty, and
//! does the same every time.

pub mod files;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flumen_component::{Entry, Environment, Place, Section};
use flumen_host::disk::{Access, Disk};
use flumen_host::sim::{self, SimDisk};
use flumen_ingest::{SOURCES, Source};
use flumen_wal::{Batch, Change, Error, Events, Log, Options, Reader};

/// The log's folder.
pub const DIR: &str = "/";

/// Far more than an input has frames, so a loop that gets here is going nowhere.
const MAX_READS: usize = 10_000;

pub fn simulate<T: 'static>(work: impl FnOnce(&SimDisk) -> T + 'static) -> T {
    sim::run(0, Duration::MAX, || work(&SimDisk::new(0))).unwrap()
}

/// Puts a file in the log's folder, in place of any other.
pub fn put(disk: &SimDisk, name: &str, bytes: &[u8]) {
    let path = Path::new(DIR).join(name);
    let _ = disk.remove(&path);
    disk.create(&path, Access::Owner).unwrap().write_at(bytes, 0).unwrap();
}

pub fn open_log(disk: &SimDisk) -> flumen_wal::Result<Log> {
    let disk = Arc::new(disk.clone());
    Log::open(
        Path::new(DIR),
        Options { disk, segment_bytes: 8 << 10, maintain_in_background: false, ..Options::default() },
    )
}

pub fn open_reader(disk: &SimDisk) -> flumen_wal::Result<Reader> {
    Reader::open(Path::new(DIR), Arc::new(disk.clone()))
}

pub fn verify(disk: &SimDisk) -> flumen_wal::Result<flumen_wal::Report> {
    flumen_wal::verify(Path::new(DIR), Arc::new(disk.clone()), |_, _| {})
}

/// Returns how many events it could read.
pub fn read_to_end(mut reader: Reader) -> usize {
    let mut count = 0;
    for _ in 0..MAX_READS {
        match reader.read() {
            Ok(Some(events)) => count += inspect(events),
            Err(Error::Damaged(_)) => {}
            Ok(None) | Err(_) => return count,
        }
    }
    panic!("the reader never reaches the end");
}

/// Appends an event, compresses, and delivers all. Returns how many events that was.
pub fn deliver(log: &Log) -> usize {
    black_box((log.backlog(), log.state().under::<u64>("").ok()));
    let _ = log.append(&Batch::of_lines(b"new\n"), &[]);
    let _ = log.maintain();
    let (mut consumer, mut count) = (log.consumer(), 0);
    for _ in 0..MAX_READS {
        match consumer.claim() {
            Ok(Some(events)) => {
                count += inspect(events);
                let _ = log.append(&Batch::new(), &[Change::Deliver(events.offsets().into())]);
            }
            Err(Error::Damaged(_)) => {}
            Ok(None) | Err(_) => return count,
        }
    }
    panic!("the consumer never reaches the end");
}

/// Bodies and headers are decoded only when they are asked for.
pub fn inspect(events: Events<'_>) -> usize {
    let bodies: usize = events.iter().map(|event| event.body().len()).sum();
    assert_eq!(bodies as u64, events.body_bytes());
    black_box(events.stored_with::<u64>("a").ok());
    events.iter().inspect(|event| _ = black_box((event.headers().count(), event.header("a")))).count()
}

pub fn source(disk: &SimDisk, kind: &str, keys: &[(&str, &str)]) -> Box<dyn Source> {
    let place = Place { file: Path::new("flume.conf").into(), line: 1 };
    let entries = BTreeMap::from_iter(
        keys.iter()
            .map(|&(key, value)| (format!("r.{key}"), Entry { value: value.into(), place: place.clone() })),
    );
    let environment = Environment::bare(Arc::new(disk.clone()), 8);
    let kind = SOURCES.get(kind).unwrap();
    (kind.build)(&mut Section::new("r.".into(), &entries, place, &mut Vec::new()), &environment).unwrap()
}
