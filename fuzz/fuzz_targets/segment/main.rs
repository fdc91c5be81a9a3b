//! Whatever a log's folder holds, reading and recovery end without a panic, in bounded memory.

#![no_main]

mod files;

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use arbitrary::Arbitrary;
use files::{Files, Number};
use flumen_fuzz::{DIR, MemoryDisk};
use flumen_wal::{Batch, Change, Error, Events, Reader};
use libfuzzer_sys::fuzz_target;

/// Far more than an input has frames, so a loop that gets here is going nowhere.
const MAX_READS: usize = 100_000;

#[derive(Debug, Arbitrary)]
struct Input {
    files: Files,
    moves: Vec<Move>,
}

#[derive(Debug, Arbitrary)]
enum Move {
    ReadBefore(Number),
    Seek(Number),
    SeekTime(Number),
    Shrink,
}

fuzz_target!(|input: Input| {
    let disk = Arc::new(input.files.to_disk());
    if let Ok(reader) = Reader::open(Path::new(DIR), disk.clone()) {
        read(reader, &input.moves);
    }
    deliver(disk);
});

fn read(mut reader: Reader, moves: &[Move]) {
    for step in moves {
        match step {
            Move::ReadBefore(end) => reader.read_before(end.near(0)).into_iter().flatten().for_each(inspect),
            Move::Seek(offset) => reader.seek(offset.near(0)),
            Move::SeekTime(time) => drop(reader.seek_time(time.near(0) as i64)),
            Move::Shrink => reader.shrink(),
        }
    }
    for _ in 0..MAX_READS {
        match reader.read() {
            Ok(Some(events)) => inspect(events),
            Err(Error::Damaged(_)) => {}
            Ok(None) | Err(_) => return,
        }
    }
    panic!("the reader never reaches the end");
}

fn deliver(disk: Arc<MemoryDisk>) {
    let Ok(log) = disk.open_log() else { return };
    black_box((log.backlog(), log.state().under::<u64>("").ok()));
    let _ = log.append(&Batch::of_lines(b"new\n"), &[]);
    let _ = log.maintain();
    let mut consumer = log.consumer();
    for _ in 0..MAX_READS {
        match consumer.claim() {
            Ok(Some(events)) => {
                inspect(events);
                let _ = log.append(&Batch::new(), &[Change::Deliver(events.offsets().into())]);
            }
            Err(Error::Damaged(_)) => {}
            Ok(None) | Err(_) => return,
        }
    }
    panic!("the consumer never reaches the end");
}

/// Bodies and headers are decoded only when they are asked for.
fn inspect(events: Events<'_>) {
    let bodies: usize = events.iter().map(|event| event.body().len()).sum();
    assert_eq!(bodies as u64, events.body_bytes());
    for event in events.iter() {
        black_box((event.headers().count(), event.header("a")));
    }
}
