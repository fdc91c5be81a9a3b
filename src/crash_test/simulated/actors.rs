//! The programs around a simulated agent. Each runs on a thread of its own until the calm.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use flumen_host::{sim, thread};
use flumen_ingest::{Outlet, Source, Until};
use flumen_wal::{Batch, Error, Reader};

use super::life::Life;
use crate::crash_test::ledger::write_line;
use crate::crash_test::scenario::{FILE_STREAMS, pick};

pub(super) type Actor = fn(&Life, &mut Rng) -> Result<()>;

pub(super) const ACTORS: [Actor; 4] = [write_files, follow_log, fill_disk, set_clock];

/// Waits a while, and returns whether to go on.
fn goes_on(life: &Life, longest_pause_ms: u64, rng: &mut Rng) -> bool {
    thread::sleep(Duration::from_micros(rng.u64(..1000 * longest_pause_ms)));
    !life.calm.is_raised()
}

fn write_files(life: &Life, rng: &mut Rng) -> Result<()> {
    while goes_on(life, 400, rng) {
        // A burst makes a batch that is large enough to be compressed as it is appended.
        let most_lines = if rng.u8(..200) == 0 { 700 } else { 12 };
        life.world().application.step(&life.disk, &life.scenario, most_lines, rng)?;
    }
    Ok(())
}

/// Reads the first log from another process, as a replay does. What it is served must stay.
fn follow_log(life: &Life, rng: &mut Rng) -> Result<()> {
    // After another process's failed sync, a reader cannot know what the device lacks.
    if life.weather.faults.failed_sync > 0.0 || life.world().has_had_failed_syncs || rng.bool() {
        return Ok(());
    }
    let (dir, mut reader) = (life.scenario.log_dirs().next().expect("there is a channel"), None);
    while goes_on(life, 60, rng) {
        let Some(reader) = &mut reader else {
            reader = Reader::open(&dir, life.tapped_disk()).ok();
            continue;
        };
        match reader.read() {
            Ok(Some(events)) => life.world().note_served(events.offsets().end),
            Ok(None) | Err(Error::Io { .. }) => {}
            Err(Error::Expired { oldest, .. }) => reader.seek(oldest),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn fill_disk(life: &Life, rng: &mut Rng) -> Result<()> {
    let (spell, dir) = (life.weather.full_disk.clone(), life.scenario.data_dir());
    if !spell.is_empty() {
        thread::sleep(spell.start);
        life.disk.limit_space(&dir, Some(pick(rng, &[0, 0, 4 << 10, 16 << 10])));
        let takes_what_is_freed = rng.bool();
        while goes_on(life, 20, rng) && life.began.elapsed() < spell.end {
            if takes_what_is_freed {
                life.disk.limit_space(&dir, Some(0));
            }
        }
        life.disk.limit_space(&dir, None);
    }
    Ok(())
}

fn set_clock(life: &Life, _: &mut Rng) -> Result<()> {
    if let Some((at, seconds)) = life.weather.clock_step {
        thread::sleep(at);
        let now = flumen_host::since_epoch();
        sim::set_time_of_day(Duration::new(now.as_secs().saturating_add_signed(seconds), now.subsec_nanos()));
    }
    Ok(())
}

/// A source whose events have no other copy, like a socket's. It owes each that it saw acknowledged.
pub(super) struct Sender(pub Arc<Life>);

impl Source for Sender {
    fn origin(&self) -> String {
        "a simulated sender".into()
    }

    fn is_endless(&self) -> bool {
        true
    }

    fn run(&mut self, mut outlet: Outlet, _: Until) -> Result<()> {
        let (life, mut rng) = (&self.0, Rng::with_seed(flumen_host::random()));
        while !outlet.stop().is_raised() {
            thread::sleep(Duration::from_millis(pick(&mut rng, &[0, 3, 100, 600])));
            let is_calm = life.calm.is_raised();
            if !outlet.has_room() || life.has_acknowledged_since_calm.is_raised() {
                continue;
            }
            let numbers = life.world().application.ledger.0[FILE_STREAMS].issue(rng.u64(1..8));
            let mut batch = Batch::new();
            for number in numbers.clone() {
                let mut line = Vec::new();
                write_line(&mut line, FILE_STREAMS, number);
                batch.push_with_headers(
                    &line[..line.len() - 1],
                    [("bucket", pick(&mut rng, &["a", "b", "web"]))],
                );
            }
            outlet.send(&batch)?.into_iter().try_for_each(|ack| ack.wait().map(drop))?;
            life.world().application.ledger.0[FILE_STREAMS].owe(numbers);
            if is_calm {
                life.has_acknowledged_since_calm.raise();
            }
        }
        Ok(())
    }
}
