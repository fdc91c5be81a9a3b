//! Kills, power cuts, failed syncs and clocks, against what was acknowledged.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use flumen_host::sim::{self, Faults, SimDisk};
use flumen_wal::disk::Disk;
use flumen_wal::{Change, Error, Log, Options};

use crate::simulated::{DIR, content_end, moments, open, options, read, segments, simulate, verify, write};
use crate::{assert_holds, batch, deliver, fill, position};

/// Every moment of a log's first life, with the end of what was acknowledged by then.
fn a_first_life() -> Vec<(SimDisk, u64)> {
    let acknowledged = Arc::new(AtomicU64::new(0));
    let theirs = Arc::clone(&acknowledged);
    moments(
        &SimDisk::new(0),
        move || theirs.load(SeqCst),
        |options| {
            let log = Log::open(Path::new(DIR), Options { segment_bytes: 3000, ..options }).unwrap();
            for _ in 0..8 {
                fill(&log, 1);
                acknowledged.store(log.offsets().end, SeqCst);
            }
            log.maintain().unwrap();
        },
    )
}

/// Recovers, and returns the end of the log, which has whole batches up to its position.
#[track_caller]
fn assert_recovers(disk: &SimDisk, acknowledged: u64) -> u64 {
    let log = open(disk);
    let end = log.offsets().end;
    assert!(end >= acknowledged && position(&log) == end && verify(disk).damage.is_empty());
    assert_holds(log.reader(), 0..end);
    end
}

#[test]
fn a_power_cut_at_any_call_keeps_what_was_acknowledged_with_its_names() {
    simulate(|| {
        for (disk, acknowledged) in a_first_life() {
            (0..12).for_each(|seed| _ = assert_recovers(&disk.after_power_cut(seed), acknowledged));
        }
    });
}

#[test]
fn what_is_served_after_a_kill_survives_a_power_cut() {
    simulate(|| {
        for (disk, acknowledged) in a_first_life() {
            let served = assert_recovers(&disk, acknowledged);
            (0..4).for_each(|seed| _ = assert_recovers(&disk.after_power_cut(seed), served));
        }
    });
}

#[test]
fn a_crash_at_any_call_of_a_recovery_keeps_what_was_acknowledged() {
    simulate(|| {
        for (seed, (disk, acknowledged)) in (0..).zip(a_first_life()) {
            let wreck = if seed % 2 == 0 { disk.after_power_cut(seed) } else { disk };
            for (again, ()) in
                moments(&wreck, || (), |options| drop(Log::open(Path::new(DIR), options).unwrap()))
            {
                assert_recovers(&again.after_power_cut(seed), acknowledged);
            }
        }
    });
}

#[test]
fn after_a_failed_sync_the_log_reopens_from_what_the_device_has() {
    simulate(|| {
        let mut kept_unacknowledged = 0;
        for seed in 0..100 {
            let disk = SimDisk::new(seed);
            let failing =
                disk.with_faults(Faults { failed_sync: 0.05, short_write: 0.02, ..Faults::default() });
            let Ok(log) = Log::open(Path::new(DIR), options(&failing)) else { continue };
            let append =
                |start: u64| log.append(&batch(start..start + 10), &[Change::put("position", &(start + 10))]);
            let acknowledged = (0..).step_by(10).find(|start| append(*start).is_err()).unwrap();
            assert!(matches!(append(acknowledged), Err(Error::Failed(_))));
            drop(log);

            // The page cache may still show the failed batch. If it is kept, it is kept for good.
            let served = assert_recovers(&disk, acknowledged);
            kept_unacknowledged += served - acknowledged;
            assert_recovers(&disk.after_power_cut(seed), served);
        }
        assert!(kept_unacknowledged > 0);
    });
}

#[test]
fn a_last_frame_that_is_cut_or_zeroed_from_any_byte_goes_whole_and_appending_resumes() {
    simulate(|| {
        let disk = SimDisk::new(0);
        let (log, path) = (open(&disk), segments(&disk).remove(0));
        let [start, end] = [2, 1].map(|frames| {
            fill(&log, frames);
            content_end(&disk, &path)
        });
        for (cut, padding) in (start..end).flat_map(|cut| [(cut, 0), (cut, 5000)]) {
            let crashed = disk.after_kill(0);
            write(&crashed, &path, &[&read(&disk, &path)[..cut], &vec![0; padding]].concat());
            let log = open(&crashed);
            assert_eq!(
                (log.offsets(), position(&log), log.recovery().damage.len()),
                (0..20, 20, 0),
                "at {cut}"
            );
            let copy = log.recovery().torn_copy.as_ref().map(|copy| read(&crashed, copy));
            assert_eq!(copy.is_some(), cut > start);
            assert!(read(&disk, &path)[start..].starts_with(&copy.unwrap_or_default()));
            fill(&log, 1);
            assert_holds(open(&crashed.after_kill(0)).reader(), 0..30);
        }
    });
}

#[test]
fn a_removed_segment_that_comes_back_is_not_delivered_again() {
    simulate(|| {
        let disk = SimDisk::new(0);
        let log = Log::open(Path::new(DIR), Options { retention_bytes: Some(0), ..options(&disk) }).unwrap();
        fill(&log, 150);
        let oldest = segments(&disk).remove(0);
        let bytes = read(&disk, &oldest);
        deliver(&log, 0..1400);
        log.maintain().unwrap();
        assert!(disk.stat(&oldest).is_err());
        drop(log);

        write(&disk, &oldest, &bytes);
        let log = open(&disk);
        assert_eq!((log.backlog(), log.consumer().claim().unwrap().unwrap().offsets()), (100, 1400..1410));
    });
}

#[test]
fn a_second_writer_fails_without_writing() {
    simulate(|| {
        let disk = SimDisk::new(0);
        let log = open(&disk);
        fill(&log, 3);
        let files = || segments(&disk).iter().map(|path| read(&disk, path)).collect::<Vec<_>>();
        let before = files();
        assert!(matches!(Log::open(Path::new(DIR), options(&disk)), Err(Error::Locked(_))));
        assert!(matches!(
            flumen_wal::repair(Path::new(DIR), options(&disk).disk, |_, _| {}),
            Err(Error::Locked(_))
        ));
        assert_eq!(files(), before);
    });
}

#[test]
fn a_clock_that_goes_back_or_leaps_ahead_changes_no_order_and_removes_nothing_undelivered() {
    const YEAR: u64 = 365 * 86_400;
    simulate(|| {
        let disk = SimDisk::new(0);
        for (round, year) in (1..).zip([57, 20, 300, 0, 57]) {
            let log = open(&disk);
            fill(&log, 15);
            sim::set_time_of_day(Duration::from_secs(year * YEAR));
            fill(&log, 15);
            log.maintain().unwrap();
            assert_holds(log.reader(), 0..300 * round);
        }
    });
}
