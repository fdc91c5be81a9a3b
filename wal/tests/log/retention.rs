use std::fs;
use std::path::Path;
use std::time::Duration;

use flumen_wal::{Batch, Error, Log, Options};

use crate::{assert_holds, deliver, fill, open, options, position, read_all, segments};

fn stored_bytes(dir: &Path) -> u64 {
    segments(dir).iter().map(|path| path.metadata().unwrap().len()).sum()
}

#[test]
fn neither_age_nor_size_removes_an_undelivered_event() {
    let dir = tempfile::tempdir().unwrap();
    let log = Log::open(
        dir.path(),
        Options { retention_time: Duration::ZERO, retention_bytes: Some(0), ..options() },
    )
    .unwrap();
    fill(&log, 300);
    deliver(&log, 0..1500);
    deliver(&log, 1501..3000);
    log.maintain().unwrap();
    assert!((1..=1500).contains(&log.offsets().start));
    assert_holds(log.reader(), log.offsets().start..3000);
}

#[test]
fn delivered_events_stay_within_the_limits_and_go_past_either() {
    let dir = tempfile::tempdir().unwrap();
    let oldest_under = |options| {
        let log = Log::open(dir.path(), options).unwrap();
        log.maintain().unwrap();
        log.offsets().start
    };
    let log = open(dir.path());
    fill(&log, 300);
    deliver(&log, 0..3000);
    drop(log);

    assert_eq!(oldest_under(options()), 0);
    let limit = stored_bytes(dir.path()) * 3 / 4;
    assert!((1..3000).contains(&oldest_under(Options { retention_bytes: Some(limit), ..options() })));
    std::thread::sleep(Duration::from_millis(2));
    assert_eq!(oldest_under(Options { retention_time: Duration::ZERO, ..options() }), 3000);
}

#[test]
fn a_position_outlives_its_events_and_the_checkpoint_in_two_copies() {
    let dir = tempfile::tempdir().unwrap();
    let log = Log::open(dir.path(), Options { retention_time: Duration::ZERO, ..options() }).unwrap();
    fill(&log, 1);
    deliver(&log, 0..10);
    std::thread::sleep(Duration::from_millis(2));
    log.maintain().unwrap();
    assert_eq!((log.offsets(), segments(dir.path()).len()), (10..10, 2));
    drop(log);

    fs::remove_file(dir.path().join("checkpoint")).unwrap();
    fs::write(segments(dir.path()).pop().unwrap(), "ruined").unwrap();
    let log = open(dir.path());
    assert_eq!((position(&log), log.offsets().end, log.backlog()), (10, 10, 0));
}

#[test]
fn a_full_log_refuses_events_takes_deliveries_and_then_has_room_again() {
    let dir = tempfile::tempdir().unwrap();
    let log = Log::open(dir.path(), Options { max_bytes: Some(200_000), ..options() }).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut append_noise = || {
        let mut noise = Batch::new();
        noise.push(&std::iter::repeat_with(|| rng.u8(..)).take(5000).collect::<Vec<_>>());
        log.append(&noise, &[])
    };
    for _ in 0..3 {
        let start = log.offsets().end;
        assert!(matches!(
            std::iter::repeat_with(&mut append_noise).find(Result::is_err),
            Some(Err(Error::Full))
        ));
        log.maintain().unwrap();
        assert!(log.offsets().end > start && stored_bytes(dir.path()) < 220_000);
        deliver(&log, log.offsets());
        log.maintain().unwrap();
        assert!(log.has_room() && log.fill() < 0.1);
    }
}

#[test]
fn intake_stops_at_the_floor_of_free_space() {
    let dir = tempfile::tempdir().unwrap();
    let log = Log::open(dir.path(), Options { min_free_bytes: Some(u64::MAX), ..options() }).unwrap();
    assert!(matches!(log.append(&crate::batch(0..1), &[]), Err(Error::Full)));
}

#[test]
fn a_backlog_of_small_frames_is_compressed_without_being_asked() {
    let dir = tempfile::tempdir().unwrap();
    let log =
        Log::open(dir.path(), Options { segment_bytes: 1 << 20, maintain_in_background: true, ..options() })
            .unwrap();
    (0..40_000).for_each(|offset| drop(log.submit(&crate::batch(offset..offset + 1), &[]).unwrap()));
    log.flush().unwrap();
    let raw_segments =
        || segments(dir.path()).iter().filter(|path| path.extension().unwrap() == "seg").count();
    while raw_segments() > 1 {
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_holds(log.reader(), 0..40_000);
    drop(log);
    assert!(stored_bytes(dir.path()) < 40_000 * crate::body(0).len() as u64 / 4);
}

#[test]
fn a_damaged_segment_keeps_its_bytes_and_rot_in_a_packed_one_stops_nothing() {
    let dir = tempfile::tempdir().unwrap();
    (0..3).for_each(|_| fill(&open(dir.path()), 3));
    let flip = |path: &Path, at: usize| {
        let mut bytes = fs::read(path).unwrap();
        bytes[at] ^= 1;
        fs::write(path, &bytes).unwrap();
        bytes
    };
    let (log, first) = (open(dir.path()), segments(dir.path()).remove(0));
    let damaged = flip(&first, 1000);
    log.maintain().unwrap();
    assert_eq!(fs::read(first).unwrap(), damaged);

    flip(&segments(dir.path())[1], 200);
    assert_eq!(read_all(log.reader()), ((0..10).chain(20..30).chain(60..90).collect(), vec![10..20, 30..60]));
}

#[test]
fn retention_waits_for_a_hold_unless_space_is_short() {
    let dir = tempfile::tempdir().unwrap();
    let log =
        Log::open(dir.path(), Options { retention_bytes: Some(0), max_bytes: Some(256 << 10), ..options() })
            .unwrap();
    let take = || flumen_wal::Hold::take(dir.path(), &**log.disk()).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut pass = |kib: usize| {
        for _ in 0..kib {
            let mut batch = flumen_wal::Batch::new();
            batch.push(&Vec::from_iter((0..1024).map(|_| rng.u8(..))));
            deliver(&log, log.append(&batch, &[]).unwrap());
            log.maintain().unwrap();
        }
        log.offsets()
    };
    let hold = take().unwrap();
    assert!(take().is_none());
    assert_eq!(pass(100).start, 0);
    let kept = pass(400);
    assert!(kept.start > 0 && kept.end - kept.start > 100, "{kept:?}");
    drop(hold);
    assert!(pass(1).count() < 50);
}
