use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use flumen_wal::{Error, Log, Options, Reader};

use crate::faulty_disk::hooked;
use crate::{assert_holds, batch, body, deliver, fill, open, options, outside_reader};

#[test]
fn any_offset_can_be_sought_in_any_order_before_and_after_compression() {
    let dir = tempfile::tempdir().unwrap();
    let (log, mut rng) = (open(dir.path()), fastrand::Rng::with_seed(1));
    fill(&log, 200);
    let mut readers = [log.reader(), outside_reader(dir.path())];
    for _ in ["raw", "packed"] {
        for _ in 0..500 {
            let (reader, offset) = (&mut readers[rng.usize(..2)], rng.u64(..2000));
            reader.seek(offset);
            let events = reader.read_before(offset + 3).unwrap().unwrap();
            assert_eq!(events.offsets(), offset..(offset + 3).min(offset / 10 * 10 + 10));
            assert_eq!(events.iter().next().unwrap().body(), body(offset).as_bytes());
            if rng.u8(..10) == 0 {
                reader.shrink();
            }
        }
        log.maintain().unwrap();
    }
}

#[test]
fn a_time_leads_to_the_first_event_that_is_no_earlier() {
    let dir = tempfile::tempdir().unwrap();
    for _ in 0..3 {
        let log = open(dir.path());
        for _ in 0..10 {
            fill(&log, 5);
            thread::sleep(Duration::from_millis(2));
        }
        log.maintain().unwrap();
    }
    let (mut reader, mut frames) = (outside_reader(dir.path()), Vec::new());
    while let Some(events) = reader.read().unwrap() {
        frames.push((events.time_ms(), events.offsets().start, events.epoch()));
    }
    for time in frames[0].0 - 1..=frames[frames.len() - 1].0 + 1 {
        reader.seek_time(time).unwrap();
        assert_eq!(
            reader.offset(),
            frames.iter().find(|frame| frame.0 >= time).map_or(1500, |frame| frame.1)
        );
    }
    frames.dedup_by_key(|frame| frame.2);
    assert_eq!(
        frames.iter().map(|frame| frame.1).collect::<Vec<_>>(),
        [0, 500, 1000],
        "each opening has its epoch"
    );
}

#[test]
fn an_outside_reader_follows_a_writer_through_seals_compression_and_reopening() {
    let dir = tempfile::tempdir().unwrap();
    drop(open(dir.path()));
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..20 {
                let log = open(dir.path());
                fill(&log, 50);
                log.maintain().unwrap();
            }
        });
        let (mut reader, mut next) = (outside_reader(dir.path()), 0);
        while next < 10_000 {
            let Some(events) = reader.read().unwrap() else { continue };
            assert_eq!(
                events.text(),
                (next..next + 10).map(|offset| body(offset) + "\n").collect::<String>().as_bytes()
            );
            next += 10;
        }
    });
}

#[test]
fn an_outside_reader_serves_nothing_that_it_could_not_sync() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path());
    fill(&log, 1);
    let failing =
        hooked(|operation| if operation == "sync" { Err(io::Error::other("no sync")) } else { Ok(()) });
    assert!(Reader::open(dir.path(), failing.disk).unwrap().read().is_err());
}

#[test]
fn an_expired_offset_names_the_oldest_that_is_left() {
    let dir = tempfile::tempdir().unwrap();
    let log = Log::open(dir.path(), Options { retention_bytes: Some(0), ..options() }).unwrap();
    fill(&log, 200);
    let readers = [log.reader(), outside_reader(dir.path())];
    deliver(&log, 0..1000);
    log.maintain().unwrap();
    for mut reader in readers {
        assert!(
            matches!(reader.read(), Err(Error::Expired { wanted: 0, oldest }) if oldest == log.offsets().start && oldest > 0)
        );
    }
}

#[test]
fn a_read_error_that_passes_is_not_noticed_and_an_outage_is_not_damage() {
    let (dir, failures) = (tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
    let theirs = Arc::clone(&failures);
    let options = hooked(move |operation| {
        match operation == "read" && theirs.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            true => Err(io::Error::other("bad sector")),
            false => Ok(()),
        }
    });
    let log = Log::open(dir.path(), options).unwrap();
    fill(&log, 3);
    failures.store(2, SeqCst);
    assert_holds(log.reader(), 0..30);

    let mut consumer = log.consumer();
    failures.store(usize::MAX, SeqCst);
    assert!(matches!(consumer.claim(), Err(Error::Io { action: "read", .. })));
    failures.store(0, SeqCst);
    assert_eq!(consumer.claim().unwrap().unwrap().offsets(), 0..10);
}

#[test]
fn a_seek_in_a_large_segment_finds_each_offset_and_reads_a_small_part() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    let log = Log::open(dir.path(), Options { segment_bytes: 64 << 20, ..options() }).unwrap();
    let mut end = 0;
    while end < 700_000 {
        let count = [0, 1, 3, 50, 50, 1000][rng.usize(..6)] * if rng.u8(..200) == 0 { 20 } else { 1 };
        drop(log.submit(&batch(end..end + count), &[]).unwrap());
        end += count;
        if rng.u8(..20) == 0 {
            log.flush().unwrap();
        }
    }
    log.flush().unwrap();
    let read_bytes = || {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().next().unwrap().strip_prefix("rchar: ").unwrap().parse::<u64>().unwrap()
    };
    for offset in (0..40).map(|_| rng.u64(..end)).chain([0, 1, end - 1]) {
        let (before, mut reader) = (read_bytes(), outside_reader(dir.path()));
        reader.seek(offset);
        assert_eq!(reader.read().unwrap().unwrap().iter().next().unwrap().body(), body(offset).as_bytes());
        assert!(reader.end().unwrap() == end && read_bytes() - before < 25 << 20);
    }
}
