//! A disk that another program fills.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use flumen_host::sim::SimDisk;
use flumen_wal::disk::Tap;
use flumen_wal::{Change, Error, Log, Options};

use crate::simulated::{DIR, open, options, read, segments, simulate, verify, write};
use crate::{assert_holds, batch, deliver, fill};

fn leave_free(disk: &SimDisk, bytes: Option<u64>) {
    disk.limit_space(Path::new("/data"), bytes);
}

#[test]
fn a_full_disk_takes_no_events_records_deliveries_and_is_freed_by_them() {
    simulate(|| {
        let disk = SimDisk::new(0);
        let log = open(&disk);
        fill(&log, 300);
        leave_free(&disk, Some(0));
        let append = |start: u64| log.append(&batch(start..start + 10), &[]);
        let acknowledged = (3000..).step_by(10).find(|start| append(*start).is_err()).unwrap();
        assert!(log.check().unwrap_err().is_out_of_space());
        drop(log);

        // The other program takes whatever comes free, between any two calls.
        let (theirs, is_greedy) = (disk.clone(), Arc::new(AtomicBool::new(true)));
        let still = is_greedy.clone();
        let greedy = Tap::new(disk.clone(), move |_| {
            if still.load(SeqCst) {
                leave_free(&theirs, Some(0));
            }
            Ok(())
        });
        let options = Options { disk: Arc::new(greedy), ..options(&disk) };
        // The reserve outlasts restarts.
        (0..3).for_each(|_| drop(Log::open(Path::new(DIR), options.clone()).unwrap()));
        let log = Log::open(Path::new(DIR), options).unwrap();
        let end = log.offsets().end;
        assert!(end >= acknowledged && matches!(log.append(&batch(end..end + 1), &[]), Err(Error::Full)));
        assert_holds(log.reader(), 0..end);
        (0..25).for_each(|step| deliver(&log, 100 * step..100 * (step + 1)));

        is_greedy.store(false, SeqCst);
        log.maintain().unwrap();
        assert!(log.offsets().start > 0 && log.has_room());
        fill(&log, 10);
        assert_holds(log.reader(), log.offsets().start..end + 100);
        assert!(verify(&disk.after_power_cut(0)).damage.is_empty());
    });
}

#[test]
fn damage_on_a_full_disk_stops_no_delivery() {
    simulate(|| {
        let disk = SimDisk::new(0);
        fill(&open(&disk), 3);
        disk.flip_bit(&segments(&disk)[0], 8 * 300).unwrap();
        leave_free(&disk, Some(0));
        let log = open(&disk);
        leave_free(&disk, Some(0));
        let mut consumer = log.consumer();
        assert!(matches!(consumer.claim(), Err(Error::Damaged(damage)) if damage.offsets == (0..10)));
        assert_eq!(consumer.claim().unwrap().unwrap().offsets(), 10..20);
    });
}

#[test]
fn stale_frames_in_the_reserve_are_never_accepted() {
    simulate(|| {
        let (disk, other) = (SimDisk::new(0), SimDisk::new(1));
        (0..2).for_each(|_| fill(&open(&other), 20));
        fill(&open(&disk), 20);
        // An earlier segment of this log, and the same segment of another, with frames in the same places.
        for stale in [read(&disk, &segments(&disk)[0]), read(&other, &segments(&other)[1])] {
            let disk = disk.after_kill(0);
            write(&disk, &Path::new(DIR).join("reserve-1"), &stale);
            leave_free(&disk, Some(0));
            let log = open(&disk);
            log.record(&[Change::put("position", &7u64)]).unwrap().wait().unwrap();
            assert!(read(&disk, &segments(&disk)[1]).ends_with(&stale[8192..]));

            let crashed = disk.after_kill(0);
            leave_free(&crashed, None);
            let log = open(&crashed);
            assert_eq!(crate::position(&log), 7);
            assert_holds(log.reader(), 0..200);
        }
    });
}
