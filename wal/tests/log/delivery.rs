use std::thread;
use std::time::Duration;

use flumen_wal::{Bell, Change, Log, OffsetSet, Options};

use crate::{assert_holds, batch, deliver, fill, open, options, segments};

fn claim_all(log: &Log) -> Vec<u64> {
    let mut consumer = log.consumer();
    std::iter::from_fn(|| Some(consumer.claim().unwrap()?.offsets())).flatten().collect()
}

#[test]
fn only_what_was_not_delivered_is_claimed_after_reopening() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path());
    fill(&log, 4);
    assert_eq!(claim_all(&log).len(), 40);
    [0..3, 7..25, 30..31].into_iter().for_each(|offsets| deliver(&log, offsets));
    drop(log);

    let log = open(dir.path());
    assert_eq!(log.backlog(), 18);
    log.consumer().reserve(&OffsetSet::from(34..36));
    assert_eq!(claim_all(&log), [3..7, 25..30, 31..34, 36..40].into_iter().flatten().collect::<Vec<_>>());
}

#[test]
fn competing_consumers_that_give_claims_back_deliver_each_event_once() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path());
    let work = |seed| {
        let (mut consumer, mut rng, mut delivered) =
            (log.consumer(), fastrand::Rng::with_seed(seed), Vec::new());
        while log.offsets().end < 5000 || log.backlog() > 0 {
            let Some(offsets) = consumer.claim().unwrap().map(|events| events.offsets()) else { continue };
            let kept = offsets.start..rng.u64(offsets.start..=offsets.end);
            consumer.release(&(kept.end..offsets.end).into());
            deliver(&log, kept.clone());
            delivered.extend(kept);
        }
        delivered
    };
    let mut delivered: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..3).map(|seed| scope.spawn(move || work(seed))).collect();
        fill(&log, 500);
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    delivered.sort_unstable();
    assert_eq!(delivered, (0..5000).collect::<Vec<_>>());
}

/// A missed wake-up would hang, since nothing else is sent and no wait times out.
#[test]
fn a_thousand_single_events_each_wake_the_consumer() {
    let dir = tempfile::tempdir().unwrap();
    let (log, (arrived, has_arrived)) = (open(dir.path()), std::sync::mpsc::channel());
    thread::scope(|scope| {
        let (mut consumer, bell) = (log.consumer(), Bell::default());
        scope.spawn(move || {
            for _ in 0..1000 {
                consumer.wake_when_ready(&bell.waker());
                bell.wait(Duration::MAX);
                arrived.send(consumer.claim().unwrap().unwrap().offsets()).unwrap();
            }
        });
        for offset in 0..1000 {
            drop(log.submit(&batch(offset..offset + 1), &[]).unwrap());
            assert_eq!(has_arrived.recv().unwrap(), offset..offset + 1);
        }
    });
}

#[test]
fn batches_are_compressed_as_they_come_while_delivery_is_behind() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options { segment_bytes: 4 << 20, cache_bytes: 256 << 10, ..options() };
    let log = Log::open(dir.path(), options.clone()).unwrap();
    let _stalled = log.consumer();
    for start in (0..100_000).step_by(1000) {
        log.append(&batch(start..start + 1000), &[Change::put("position", &(start + 1000))]).unwrap();
    }
    drop(log);
    let stored: u64 = segments(dir.path()).iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(stored < 100_000 * crate::body(0).len() as u64 / 4, "{stored}");

    let log = Log::open(dir.path(), options).unwrap();
    assert_eq!(crate::position(&log), 100_000);
    assert_holds(log.reader(), 0..100_000);
    log.maintain().unwrap();
    assert_holds(log.reader(), 0..100_000);
}

#[test]
fn an_offset_that_no_event_has_cannot_be_delivered() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path());
    fill(&log, 1);
    assert!(matches!(log.record(&[Change::Deliver((5..11).into())]), Err(flumen_wal::Error::NotStored(10))));
    assert_eq!(log.backlog(), 10);
}

#[test]
fn a_rewind_hands_out_what_was_delivered_and_not_what_is_held() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path());
    fill(&log, 4);
    assert_eq!(claim_all(&log).len(), 40);
    [0..20, 30..35].into_iter().for_each(|offsets| deliver(&log, offsets));
    assert_eq!(log.rewind(15, &[]).unwrap(), 10);
    assert_eq!(claim_all(&log), Vec::from_iter((15..20).chain(30..35)));
    drop(log);
    assert_eq!(claim_all(&open(dir.path())), Vec::from_iter(15..40));
}

#[test]
fn skipped_events_are_not_handed_out_even_if_they_are_given_back() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path());
    fill(&log, 4);
    let mut consumer = log.consumer();
    let held = consumer.claim().unwrap().unwrap().offsets();
    deliver(&log, 0..3);
    assert_eq!(log.skip(25).unwrap(), 22);
    consumer.release(&held.into());
    assert_eq!(claim_all(&log), Vec::from_iter(25..40));
    assert!(matches!(log.skip(41), Err(flumen_wal::Error::NotStored(40))));
    drop((consumer, log));
    assert_eq!(open(dir.path()).backlog(), 15);
}

#[test]
fn dismissed_events_stay_away_even_if_they_were_claimed_until_a_rewind() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path());
    fill(&log, 3);
    let mut consumer = log.consumer();
    assert_eq!(consumer.claim().unwrap().unwrap().offsets(), 0..10);
    deliver(&log, 5..7);
    assert_eq!(log.dismiss((5..25).into(), &[Change::put("with", &1)]).unwrap(), 18);
    assert_eq!((log.oldest_unclaimed(), log.state().get("with").unwrap()), (25, Some(1)));
    [0..5, 7..10].into_iter().for_each(|held| consumer.release(&held.into()));
    assert_eq!(claim_all(&log), [0..5, 25..30].into_iter().flatten().collect::<Vec<_>>());

    log.rewind(20, &[]).unwrap();
    assert_eq!(consumer.claim().unwrap().unwrap().offsets(), 20..25);
    consumer.release(&(20..25).into());
    assert_eq!(claim_all(&log), (20..25).collect::<Vec<_>>());
}
