//! The log alone, beside `okaywal`, `raft-engine` and a bare write-and-sync loop. Every append is synced.

mod common;

use std::collections::VecDeque;
use std::io::Write;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use common::{ROUNDS, access_line, create_direct, is_wanted, median, scratch};
use flumen_wal::disk::AlignedBuf;
use flumen_wal::{Batch, Log, Options};

const RUN_TIME: Duration = Duration::from_millis(700);

/// A writer with appends in flight lets this much go unacknowledged: two of the log's groups.
const IN_FLIGHT_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Writers {
    Waiting(usize),
    InFlight,
}

struct Work {
    writers: Writers,
    /// The records of one append, as lines.
    text: Vec<u8>,
}

impl Work {
    /// The peers cannot keep appends in flight, so they get 16 threads for that.
    fn threads(&self) -> usize {
        match self.writers {
            Writers::Waiting(threads) => threads,
            Writers::InFlight => 16,
        }
    }
}

/// Appends a second, from threads that each repeat `append` with their number and a counter.
fn race(threads: usize, append: impl Fn(u64, u64) + Sync) -> f64 {
    let began = Instant::now();
    let run = |thread| {
        (0..).take_while(|_| began.elapsed() < RUN_TIME).inspect(|turn| append(thread, *turn)).count()
    };
    let appends: usize = thread::scope(|scope| {
        let threads: Vec<_> = (0..threads as u64).map(|thread| scope.spawn(move || run(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    appends as f64 / began.elapsed().as_secs_f64()
}

fn flumen(dir: &Path, work: &Work) -> f64 {
    let log = Log::open(dir, Options::default()).unwrap();
    if work.writers != Writers::InFlight {
        return race(work.threads(), |_, _| _ = log.append(&Batch::of_lines(&work.text), &[]).unwrap());
    }
    let (began, mut acks, mut appends) = (Instant::now(), VecDeque::new(), 0);
    while began.elapsed() < RUN_TIME {
        acks.push_back(log.submit(&Batch::of_lines(&work.text), &[]).unwrap());
        appends += 1;
        if acks.len() * work.text.len() > IN_FLIGHT_BYTES {
            acks.pop_front().unwrap().wait().unwrap();
        }
    }
    log.flush().unwrap();
    f64::from(appends) / began.elapsed().as_secs_f64()
}

/// With 32 MiB segments that it recycles, a 1 MiB buffer, and each batch as one chunk.
fn okaywal(dir: &Path, work: &Work) -> f64 {
    let configuration = okaywal::Configuration::default_for(dir).preallocate_bytes(32 << 20);
    let log =
        configuration.checkpoint_after_bytes(28 << 20).buffer_bytes(1 << 20).open(okaywal::LogVoid).unwrap();
    let rate = race(work.threads(), |_, _| {
        let mut entry = log.begin_entry().unwrap();
        entry.write_chunk(&work.text).unwrap();
        entry.commit().unwrap();
    });
    log.shutdown().unwrap();
    rate
}

/// With its defaults, and each batch as one value.
fn raft_engine(dir: &Path, work: &Work) -> f64 {
    let configuration = raft_engine::Config { dir: dir.display().to_string(), ..Default::default() };
    let engine = raft_engine::Engine::open(configuration).unwrap();
    race(work.threads(), |thread, turn| {
        let mut batch = raft_engine::LogBatch::default();
        batch.put(thread, vec![b'k', turn as u8], work.text.clone()).unwrap();
        engine.write(&mut batch, true).unwrap();
    })
}

/// Writes all writers' appends as one ready-made group to a new file, with direct I/O, and syncs.
fn bare_loop(dir: &Path, work: &Work) -> f64 {
    let appends = match work.writers {
        Writers::Waiting(threads) => threads,
        Writers::InFlight => IN_FLIGHT_BYTES / 2 / work.text.len(),
    };
    let (file, mut group) = (create_direct(&dir.join("bare")), AlignedBuf::default());
    (0..appends).for_each(|_| group.extend(&work.text));
    let group = group.padded();
    appends as f64 * race(1, |_, _| (&file).write_all(group).and_then(|()| file.sync_data()).unwrap())
}

fn main() {
    println!("Thousands of synced 200-byte records a second; medians of {ROUNDS}.\n");
    println!(
        "| Writers | Records per append | Flumen | okaywal | raft-engine | Bare loop | To the better crate | To the bare loop |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let rows = [("1", Writers::Waiting(1)), ("16", Writers::Waiting(16)), ("in-flight", Writers::InFlight)];
    for (label, writers) in rows.into_iter().filter(|(label, _)| is_wanted(label)) {
        for records in [1, 100, 1000] {
            let (mut rng, mut text) = (fastrand::Rng::with_seed(records), Vec::new());
            (0..records).for_each(|number| access_line(&mut rng, 1_000_000 + number, &mut text));
            let work = Work { writers, text };
            let round = |_| [flumen, okaywal, raft_engine, bare_loop].map(|run| run(scratch().path(), &work));
            let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
            let [ours, okay, raft, bare] = [0, 1, 2, 3]
                .map(|column| median(rounds.iter().map(|round| round[column])) * records as f64 / 1e3);
            let (to_crates, to_bare) = (ours / okay.max(raft), 100.0 * ours / bare);
            println!(
                "| {label} | {records} | {ours:.1} | {okay:.1} | {raft:.1} | {bare:.1} | {to_crates:.2}x | {to_bare:.0}% |"
            );
        }
    }
    println!();
}
