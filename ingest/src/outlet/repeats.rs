//! Drops the events that another Flumen sends a second time.
//!
//! For each series of a sender, every channel stores the offsets that it has had, in the frame that has those
//! events. They are runs and not a high-water mark, since batches overtake each other.
//!
//! All that is forgotten to keep this small can cause a repeat, and never a loss.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use flumen_wal::{Ack, Batch, Change, Log, Result};
use flumen_wire::rpc::Stamp;
use serde::{Deserialize, Serialize};

use super::Outlet;

const PREFIX: &str = "sender/";

/// A sender begins a series with each start. Of more than these, the longest unheard of are forgotten.
const MAX_SERIES: usize = 16_384;

/// So many are forgotten at once.
const SERIES_PER_SWEEP: usize = 2048;

/// A sender that balances leaves a gap after each batch. Above this many runs, those go that it has settled.
const USUAL_RUNS: usize = 64;
const MAX_RUNS: usize = 4096;

/// Two sources of one channel may hear of the same series at once.
static TURNS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];

/// What one channel has had of one series.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Received {
    /// In order, and with gaps between them.
    runs: Vec<Range<u64>>,
    /// The latest of those events' append times, on the sender's clock.
    latest_ms: i64,
    /// On ours.
    heard_ms: i64,
}

impl Received {
    /// A virtual machine that is put back to a snapshot of its memory hands out offsets again within
    /// one epoch. But an event that is later than all that we have had cannot be one of them.
    fn forget_other_future(&mut self, stamp: &Stamp) {
        let mut frame = stamp.first..stamp.first;
        for (count, time_ms) in &stamp.appended {
            frame = frame.end..frame.end + u64::from(*count);
            if *time_ms > self.latest_ms
                && self.runs.iter().any(|run| run.start < frame.end && frame.start < run.end)
            {
                self.runs.iter_mut().for_each(|run| run.end = run.end.min(frame.start));
                self.runs.retain(|run| !run.is_empty());
            }
        }
    }

    /// Whether it has `offset`, and the next offset for which that is otherwise.
    fn look_up(&self, offset: u64) -> (bool, u64) {
        match self.runs.get(self.runs.partition_point(|run| run.end <= offset)) {
            Some(run) if run.start <= offset => (true, run.end),
            Some(run) => (false, run.start),
            None => (false, u64::MAX),
        }
    }

    fn add(&mut self, offsets: Range<u64>, stamp: &Stamp) {
        let first = self.runs.partition_point(|run| run.end < offsets.start);
        let end = self.runs.partition_point(|run| run.start <= offsets.end);
        let join = |all: Range<u64>, run: &Range<u64>| all.start.min(run.start)..all.end.max(run.end);
        let joined = self.runs[first..end].iter().fold(offsets, join);
        self.runs.splice(first..end, [joined]);

        let (settled, count) = (self.runs.partition_point(|run| run.end <= stamp.settled), self.runs.len());
        self.runs.drain(..settled.clamp(count.saturating_sub(MAX_RUNS), count.saturating_sub(USUAL_RUNS)));
        self.latest_ms = stamp.appended.iter().map(|(_, time_ms)| *time_ms).fold(self.latest_ms, i64::max);
        self.heard_ms = flumen_host::now_ms();
    }
}

impl Outlet {
    /// Sends each channel those events of a batch that it has not had. The acknowledgements cover the
    /// others too, whose first copies may not be durable yet.
    pub(crate) fn send_once(&mut self, batch: &Batch<'_>, stamp: &Stamp) -> Result<Vec<Ack>> {
        let key = format!("{PREFIX}{:032x}", stamp.series);
        let _turn = TURNS[stamp.series as usize % TURNS.len()].lock().unwrap_or_else(PoisonError::into_inner);
        let known = self.logs.iter().map(|log| log.inspect(|state| state.get::<Received>(&key)));
        let known = known.collect::<Result<Vec<_>>>()?;
        if known.iter().any(Option::is_none) {
            self.make_room_for_series()?;
        }
        let mut known = Vec::from_iter(known.into_iter().map(Option::unwrap_or_default));
        known.iter_mut().for_each(|received| received.forget_other_future(stamp));

        let (all, mut acks) = (stamp.first..stamp.first + batch.len() as u64, Vec::new());
        let (mut start, mut events, mut has_repeats) = (all.start, batch.iter(), false);
        while start < all.end {
            let end = known.iter().map(|received| received.look_up(start).1).fold(all.end, u64::min);
            let note = |received: &mut Received| {
                let (has_them, _) = received.look_up(start);
                received.add(start..end, stamp);
                (!has_them).then(|| [Change::put(&key, received)])
            };
            let changes = Vec::from_iter(known.iter_mut().map(note));
            has_repeats |= changes.iter().any(Option::is_none);

            let mut part = Batch::new();
            if (start..end) != all {
                batch.shared_headers().for_each(|(name, value)| part.share_header(name, value));
                events
                    .by_ref()
                    .take((end - start) as usize)
                    .for_each(|(body, own)| part.push_with_headers(body, own));
            }
            if changes.iter().all(Option::is_none) {
                self.meter.repeated.add(end - start);
            } else {
                // A balancing selector must route an event as it did before a crash.
                let turn = start.wrapping_add((stamp.series >> 96) as u64);
                let part = if part.is_empty() { batch } else { &part };
                acks.extend(self.route(part, turn, |_, channel| Some(&changes[channel].as_ref()?[..]))?);
            }
            start = end;
        }
        if has_repeats {
            for (log, received) in self.logs.iter().zip(&known) {
                acks.push(log.record(&[Change::put(&key, received)])?);
            }
        }
        Ok(acks)
    }

    fn make_room_for_series(&mut self) -> Result<()> {
        if self.room_for_series == 0 {
            self.logs.iter().try_for_each(|log| sweep(log))?;
            self.room_for_series = SERIES_PER_SWEEP;
        }
        self.room_for_series -= 1;
        Ok(())
    }
}

fn sweep(log: &Log) -> Result<()> {
    let mut all = log.inspect(|state| state.under::<Received>(PREFIX))?;
    all.sort_by_key(|(_, received)| received.heard_ms);
    all.truncate(all.len().saturating_sub(MAX_SERIES - SERIES_PER_SWEEP));
    let changes = Vec::from_iter(all.into_iter().map(|(key, _)| Change::Delete(key)));
    if changes.is_empty() { Ok(()) } else { log.record(&changes).map(drop) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use flumen_component::Stop;
    use flumen_wal::Options;

    use super::*;

    fn logs(dir: &tempfile::TempDir, count: usize) -> Vec<Arc<Log>> {
        let options = Options { min_free_bytes: Some(0), ..Options::default() };
        let open = |name: usize| Log::open(&dir.path().join(name.to_string()), options.clone()).unwrap();
        (0..count).map(open).map(Arc::new).collect()
    }

    fn outlet(logs: &[Arc<Log>]) -> Outlet {
        Outlet::new("r".into(), logs.to_vec(), Vec::new(), Stop::default())
    }

    /// Each body is its offset.
    fn send(outlet: &mut Outlet, series: u128, offsets: Range<u64>, time_ms: i64) -> Vec<Ack> {
        let text = String::from_iter(offsets.clone().map(|offset| format!("{offset}\n")));
        let mut batch = Batch::of_lines(text.as_bytes());
        batch.share_header("k", "v");
        let appended = vec![(batch.len() as u32, time_ms)];
        outlet.send_once(&batch, &Stamp { series, first: offsets.start, settled: 0, appended }).unwrap()
    }

    fn stored(log: &Log) -> Vec<u64> {
        log.flush().unwrap();
        let (mut reader, mut all) = (log.reader(), Vec::new());
        while let Some(events) = reader.read().unwrap() {
            assert!(events.iter().all(|event| event.header("k") == Some("v")));
            all.extend(
                str::from_utf8(events.text()).unwrap().lines().map(|line| line.parse::<u64>().unwrap()),
            );
        }
        all
    }

    #[test]
    fn each_channel_gets_each_event_once_whatever_the_order_the_cuts_and_the_crashes() {
        let dir = tempfile::tempdir().unwrap();
        let (logs, mut rng) = (logs(&dir, 2), fastrand::Rng::with_seed(1));
        // The last two are what a crash between the channels' syncs leaves.
        let mut outlets = [0..2, 0..1, 1..2].map(|channels| (outlet(&logs[channels.clone()]), channels));
        let mut models = [(); 2].map(|()| (BTreeSet::new(), Vec::new()));
        for series in 0..40 {
            for _ in 0..30 {
                let (start, (outlet, channels)) =
                    (1000 * series + rng.u64(..100), &mut outlets[rng.usize(..3)]);
                let offsets = start..start + rng.u64(1..20);
                assert!(send(outlet, series.into(), offsets.clone(), 5).len() >= channels.len());
                for (seen, order) in &mut models[channels.clone()] {
                    order.extend(offsets.clone().filter(|offset| seen.insert(*offset)));
                }
            }
        }
        assert!(logs.iter().zip(models).all(|(log, (_, order))| stored(log) == order));
    }

    #[test]
    fn a_later_event_at_a_known_offset_is_new() {
        let dir = tempfile::tempdir().unwrap();
        let logs = logs(&dir, 1);
        let mut outlet = outlet(&logs);
        for (offsets, time_ms) in [(0..3, 10), (3..6, 20), (2..4, 20), (2..3, 30), (3..5, 30), (0..5, 30)] {
            send(&mut outlet, 1, offsets, time_ms);
        }
        assert_eq!(stored(&logs[0]), [0, 1, 2, 3, 4, 5, 2, 3, 4]);
    }

    #[test]
    fn the_memory_of_senders_is_bounded_and_keeps_the_recent_ones() {
        let dir = tempfile::tempdir().unwrap();
        let logs = logs(&dir, 1);
        let (mut outlet, others) = (outlet(&logs), MAX_SERIES + 3 * SERIES_PER_SWEEP);
        for series in 1..=others {
            send(&mut outlet, series as u128, 1..2, 5);
            if series % 1000 == 0 {
                send(&mut outlet, 0, 0..1, 5);
            }
        }
        assert!(logs[0].state().under::<Received>(PREFIX).unwrap().len() <= MAX_SERIES);
        assert_eq!(stored(&logs[0]).len(), others + 1);
    }

    #[test]
    fn runs_that_the_sender_has_settled_are_forgotten_first() {
        for (lag, wanted) in [(0, USUAL_RUNS), (2000, 1001), (u64::MAX, MAX_RUNS)] {
            let mut received = Received::default();
            for first in (0..10_000u64).step_by(2) {
                let stamp =
                    Stamp { series: 0, first, settled: first.saturating_sub(lag), appended: vec![(1, 0)] };
                received.add(first..first + 1, &stamp);
            }
            assert_eq!((received.runs.len(), received.look_up(9998)), (wanted, (true, 9999)));
        }
    }
}
