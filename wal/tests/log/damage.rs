//! Rot, bad sectors and missing bytes: what they cost, what `verify` says, and what `repair` does.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use flumen_host::sim::SimDisk;
use flumen_wal::disk::{BLOCK_BYTES, Disk, Operation, Tap};
use flumen_wal::{Error, Log, Options, Repair};

use crate::simulated::{
    DIR, content_end, moments, open, outside_reader, read, segments, simulate, verify, write,
};
use crate::{assert_holds, fill, read_all};

/// A stopped log of a packed segment with offsets 0 to 19, and plain ones with 20 to 39 and 40 to 59.
fn three_segments() -> SimDisk {
    let disk = SimDisk::new(0);
    for round in 0..3 {
        let log = open(&disk);
        if round == 1 {
            log.maintain().unwrap();
        }
        fill(&log, 2);
    }
    disk
}

fn repair(disk: &SimDisk) -> Repair {
    flumen_wal::repair(Path::new(DIR), Arc::new(disk.clone()), |_, _| {}).unwrap()
}

/// Opens the log, appends, and delivers. All but the `lost` offsets below `end` must come, and those be reported.
#[track_caller]
fn assert_goes_on(disk: &SimDisk, lost: Range<u64>, end: u64) {
    let log = open(disk);
    assert_eq!(log.offsets().end, end);
    fill(&log, 1);
    let (mut consumer, mut claimed, mut reported) = (log.consumer(), Vec::new(), Vec::new());
    while let Some(outcome) = consumer.claim().transpose() {
        match outcome {
            Ok(events) => claimed.extend(events.offsets()),
            Err(Error::Damaged(damage)) => reported.extend(damage.offsets),
            Err(error) => panic!("{error}"),
        }
    }
    let kept: Vec<_> = (0..end + 10).filter(|offset| !lost.contains(offset)).collect();
    assert_eq!((&claimed, reported), (&kept, lost.collect()));
    assert_eq!(read_all(outside_reader(disk)).0, kept);
}

#[test]
fn a_flipped_bit_anywhere_costs_at_most_its_frame_is_reported_and_stops_nothing() {
    simulate(|| {
        let sound = three_segments();
        for path in segments(&sound).into_iter().chain([Path::new(DIR).join("checkpoint")]) {
            let frame_events =
                if path.extension().is_some_and(|extension| extension == "zseg") { 20 } else { 10 };
            for byte in 0..content_end(&sound, &path) as u64 {
                let disk = sound.after_kill(0);
                disk.flip_bit(&path, 8 * byte + byte % 8).unwrap();
                let [damage] = &verify(&disk).damage[..] else { panic!("byte {byte} of {path:?}") };
                assert!(damage.path == path && damage.bytes.contains(&byte), "byte {byte}: {damage}");
                assert!([0, frame_events].contains(&damage.offsets.clone().count()), "byte {byte}: {damage}");
                assert_goes_on(&disk, damage.offsets.clone(), 60);
            }
        }
    });
}

#[test]
fn a_flipped_bit_in_the_only_header_stops_nothing() {
    simulate(|| {
        let running = SimDisk::new(0);
        let log = open(&running);
        fill(&log, 2);
        for bit in 0..8 * 64 {
            let disk = running.after_kill(0);
            disk.flip_bit(&segments(&disk)[0], bit).unwrap();
            let reopened = open(&disk);
            assert_eq!(reopened.id(), log.id());
            assert_holds(reopened.reader(), 0..20);
        }
    });
}

#[test]
fn a_sector_that_stays_unreadable_costs_the_frames_in_its_block_and_is_never_cut() {
    simulate(|| {
        let sound = SimDisk::new(0);
        (0..2).for_each(|_| fill(&open(&sound), 20));
        for path in segments(&sound) {
            for position in (0..content_end(&sound, &path)).step_by(BLOCK_BYTES) {
                let disk = sound.after_kill(0);
                disk.break_sector(&path, position as u64 + 100).unwrap();
                let damage = verify(&disk).damage.pop().unwrap();
                assert!(
                    damage.path == path && (1..=80).contains(&damage.offsets.clone().count()),
                    "{damage}"
                );
                assert_goes_on(&disk, damage.offsets.clone(), 400);
                assert!(disk.stat(&path).unwrap().len >= damage.bytes.end);
                repair(&disk);
                assert_eq!(verify(&disk).gaps, [damage.offsets]);
            }
        }
    });
}

#[test]
fn a_segment_that_is_shortened_or_missing_is_named_with_its_offsets_at_either_end_too() {
    simulate(|| {
        for (index, is_missing, lost) in
            [(0, true, 0..20), (1, true, 20..40), (2, true, 40..60), (1, false, 30..40), (2, false, 50..60)]
        {
            let disk = three_segments();
            let path = segments(&disk).remove(index);
            match is_missing {
                true => disk.remove(&path).unwrap(),
                false => write(&disk, &path, &read(&disk, &path)[..content_end(&disk, &path) - 100]),
            }
            let found: Vec<_> = verify(&disk).damage.into_iter().map(|damage| damage.offsets).collect();
            assert_eq!(found, std::slice::from_ref(&lost));
            repair(&disk);
            let report = verify(&disk);
            assert_eq!((report.damage, report.gaps), (vec![], found));
            assert_goes_on(&disk, lost, 60);
        }
    });
}

#[test]
fn the_loss_of_every_segment_is_reported() {
    simulate(|| {
        let disk = three_segments();
        segments(&disk).iter().for_each(|path| disk.remove(path).unwrap());
        let log = open(&disk);
        assert_eq!((log.recovery().damage[0].offsets.clone(), log.offsets()), (0..60, 60..60));
    });
}

#[test]
fn a_read_error_of_another_kind_than_a_bad_sectors_is_never_damage() {
    simulate(|| {
        let (disk, is_stale) = (three_segments(), Arc::new(AtomicBool::new(false)));
        let theirs = Arc::clone(&is_stale);
        let tap = Tap::new(disk, move |call| match call.operation {
            Operation::Read if theirs.load(SeqCst) && call.path.extension() == Some("zseg".as_ref()) => {
                Err(io::ErrorKind::StaleNetworkFileHandle.into())
            }
            _ => Ok(()),
        });
        let log = Log::open(Path::new(DIR), Options { disk: Arc::new(tap), ..crate::options() }).unwrap();
        let mut consumer = log.consumer();
        is_stale.store(true, SeqCst);
        assert!(matches!(consumer.claim(), Err(Error::Io { .. })));
        is_stale.store(false, SeqCst);
        assert_eq!((consumer.claim().unwrap().unwrap().offsets(), log.backlog()), (0..10, 60));
    });
}

#[test]
fn a_segment_of_another_log_and_a_folder_of_other_files_are_refused_untouched() {
    simulate(|| {
        let (disk, other) = (SimDisk::new(0), three_segments());
        let open = |options| Log::open(Path::new(DIR), options).map(drop).unwrap_err();
        fill(&crate::simulated::open(&disk), 2);
        let foreign = segments(&other).pop().unwrap();
        write(&disk, &foreign, &read(&other, &foreign));
        moments(
            &disk,
            || (),
            |options| assert!(matches!(open(options), Error::Mixed(_, path) if path == foreign)),
        );
        assert_eq!(segments(&disk).len(), 2);

        let checkpoint = Path::new(DIR).join("checkpoint");
        segments(&disk).iter().for_each(|path| disk.remove(path).unwrap());
        write(&disk, &checkpoint, b"someone else's");
        moments(
            &disk,
            || (),
            |options| assert!(matches!(open(options), Error::InTheWay(path) if path == checkpoint)),
        );
        assert_eq!(read(&disk, &checkpoint), b"someone else's");
    });
}

fn with_two_flips() -> (SimDisk, Vec<PathBuf>) {
    let disk = three_segments();
    let spoilt = segments(&disk).split_off(1);
    // A snapshot, and the last frame.
    disk.flip_bit(&spoilt[0], 8 * 70).unwrap();
    disk.flip_bit(&spoilt[1], 8 * (content_end(&disk, &spoilt[1]) as u64 - 5)).unwrap();
    (disk, spoilt)
}

#[test]
fn a_repair_keeps_every_byte_the_offsets_and_the_state() {
    simulate(|| {
        let (disk, spoilt) = with_two_flips();
        let before = disk.after_kill(0);
        let Repair { found, kept } = repair(&disk);
        assert_eq!(found.damage.len(), 2);
        assert!(kept.iter().map(|(original, _)| original).eq(&spoilt));
        assert!(kept.iter().all(|(original, copy)| read(&before, original) == read(&disk, copy)));
        assert!(verify(&disk).damage.is_empty() && repair(&disk).kept.is_empty());
        assert_eq!(open(&disk).state().get::<u64>("position").unwrap(), Some(50));
        assert_goes_on(&disk, 50..60, 60);
    });
}

#[test]
fn a_repair_that_loses_power_at_any_call_is_run_again() {
    simulate(|| {
        let (disk, _) = with_two_flips();
        let work = |options: Options| {
            flumen_wal::repair(Path::new(DIR), options.disk, |_, _| {}).unwrap();
        };
        for (seed, (moment, ())) in (0..).zip(moments(&disk, || (), work)) {
            let disk = moment.after_power_cut(seed);
            repair(&disk);
            assert!(verify(&disk).damage.is_empty());
            assert_goes_on(&disk, 50..60, 60);
        }
    });
}

#[test]
fn an_unfinished_write_is_no_damage_and_verify_changes_nothing() {
    simulate(|| {
        let running = SimDisk::new(0);
        let log = open(&running);
        fill(&log, 2);
        let (disk, path) = (running.after_kill(0), segments(&running).remove(0));
        write(&disk, &path, &read(&disk, &path)[..content_end(&disk, &path) - 100]);
        let check = |options: Options| {
            let report = flumen_wal::verify(Path::new(DIR), options.disk, |_, _| {}).unwrap();
            assert_eq!(
                (report.offsets, report.damage, report.unfinished.unwrap().path),
                (0..10, vec![], path)
            );
        };
        assert_eq!(moments(&disk, || (), check).len(), 0);
    });
}
