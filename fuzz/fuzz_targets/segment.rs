//! Whatever a log's folder holds, reading, repair and recovery end without a panic, in bounded memory.

#![no_main]

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use arbitrary::Arbitrary;
use flumen_fuzz::files::{Files, Number};
use flumen_fuzz::{DIR, deliver, inspect, open_log, open_reader, read_to_end, simulate, verify};
use flumen_host::sim::SimDisk;
use flumen_wal::{Reader, Summary};
use libfuzzer_sys::fuzz_target;

#[derive(Debug, Arbitrary)]
struct Input {
    files: Files,
    moves: Vec<Move>,
    repairs: bool,
}

#[derive(Debug, Arbitrary)]
enum Move {
    ReadBefore(Number),
    Seek(Number),
    SeekTime(Number),
    Shrink,
}

fuzz_target!(|input: Input| {
    simulate(move |disk| {
        input.files.write(disk);
        if let Ok(mut reader) = open_reader(disk) {
            input.moves.iter().for_each(|step| step.make(&mut reader));
            survey(disk, &mut reader);
            read_to_end(reader);
        }
        let _ = verify(disk);
        if input.repairs {
            let _ = flumen_wal::repair(Path::new(DIR), Arc::new(disk.clone()), |_, _| {});
        }
        let _ = open_log(disk).map(|log| deliver(&log));
    });
});

/// What `status` and `export` ask.
fn survey(disk: &SimDisk, reader: &mut Reader) {
    let offset = reader.offset();
    let _ = black_box((reader.retained(), reader.end(), reader.notes::<u64>("", 0).map(Iterator::count)));
    if let Ok(summary) = Summary::of(Path::new(DIR), Arc::new(disk.clone())) {
        black_box((
            summary.bytes_from(offset),
            summary.delivered_bytes(),
            summary.state.undelivered_before(offset),
        ));
        let _ = black_box((summary.oldest_undelivered_ms(reader), summary.end_of_events_before(0, reader)));
    }
    reader.seek(offset);
}

impl Move {
    fn make(&self, reader: &mut Reader) {
        match self {
            Self::ReadBefore(end) => _ = reader.read_before(end.near(0)).map(|events| events.map(inspect)),
            Self::Seek(offset) => reader.seek(offset.near(0)),
            Self::SeekTime(time) => drop(reader.seek_time(time.near(0) as i64)),
            Self::Shrink => reader.shrink(),
        }
    }
}
