use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, thread};

use flumen_wal::{Batch, Bell, Change, Error, Log, MAX_FRAME_BYTES, Options};

use crate::faulty_disk::hooked;
use crate::{assert_holds, batch, fill, open, position};

/// A log whose syncs wait while the returned gate is locked, and are counted.
fn gated(dir: &std::path::Path) -> (Log, Arc<Mutex<()>>, Arc<AtomicUsize>) {
    let (gate, syncs) = (Arc::new(Mutex::new(())), Arc::new(AtomicUsize::new(0)));
    let (their_gate, their_syncs) = (Arc::clone(&gate), Arc::clone(&syncs));
    let options = hooked(move |operation| {
        if operation == "sync" {
            their_syncs.fetch_add(1, SeqCst);
            drop(their_gate.lock());
        }
        Ok(())
    });
    (Log::open(dir, Options { segment_bytes: 1 << 30, ..options }).unwrap(), gate, syncs)
}

#[test]
fn bodies_and_headers_come_back_as_they_went_in() {
    let dir = tempfile::tempdir().unwrap();
    let (log, mut batch) = (open(dir.path()), Batch::of_lines(b"line\n\nheld back"));
    batch.share_header("host", "web1");
    batch.push_with_headers(b"two\nlines \xFF", [("host", "web2"), ("", "")]);
    batch.push(&[7; 20_000]);
    log.append(&batch, &[]).unwrap();

    let mut reader = log.reader();
    let read: Vec<_> = reader
        .read()
        .unwrap()
        .unwrap()
        .iter()
        .map(|event| (event.body(), event.headers().collect()))
        .collect();
    let shared = vec![("host", "web1")];
    let expected: [(&[u8], Vec<_>); 4] = [
        (b"line", shared.clone()),
        (b"", shared.clone()),
        (b"two\nlines \xFF", vec![("host", "web2"), ("", "")]),
        (&[7; 20_000], shared),
    ];
    assert_eq!(read, expected);
}

#[test]
fn nothing_is_acknowledged_or_read_before_its_sync_and_waiting_frames_share_one() {
    let dir = tempfile::tempdir().unwrap();
    let (log, gate, syncs) = gated(dir.path());
    let (closed, before) = (gate.lock().unwrap(), syncs.load(SeqCst));
    let mut first = pin!(log.submit(&batch(0..1), &[]).unwrap());
    while syncs.load(SeqCst) == before {
        thread::yield_now();
    }
    let rest: Vec<_> = (1..100).map(|offset| log.submit(&batch(offset..offset + 1), &[]).unwrap()).collect();

    let bell = Bell::default();
    assert!(first.as_mut().poll(&mut Context::from_waker(&bell.waker())).is_pending());
    assert_holds(log.reader(), 0..0);
    assert!(log.consumer().claim().unwrap().is_none());

    drop(closed);
    bell.wait(Duration::MAX);
    assert!(
        matches!(first.poll(&mut Context::from_waker(&bell.waker())), Poll::Ready(Ok(offsets)) if offsets == (0..1))
    );
    (1..).zip(rest).for_each(|(offset, ack)| assert_eq!(ack.wait().unwrap(), offset..offset + 1));
    assert_eq!(syncs.load(SeqCst) - before, 2);
}

#[test]
fn a_segment_is_synced_then_named_and_its_folder_synced_before_anything_in_it_is_acknowledged() {
    let (dir, seen) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let theirs = Arc::clone(&seen);
    let options = hooked(move |operation| {
        theirs.lock().unwrap().push(operation);
        Ok(())
    });
    let _log = Log::open(dir.path(), options).unwrap();
    let seen = seen.lock().unwrap().clone();
    assert!(
        seen.windows(5).any(|window| window == ["create", "write", "sync", "rename", "sync_dir"]),
        "{seen:?}"
    );
}

#[test]
fn writers_of_every_kind_get_distinct_offsets_and_none_is_left_waiting() {
    let dir = tempfile::tempdir().unwrap();
    let log = Log::open(
        dir.path(),
        Options { segment_bytes: 1 << 20, maintain_in_background: true, ..crate::options() },
    )
    .unwrap();
    let write = |writer: u64| {
        let mut rng = fastrand::Rng::with_seed(writer);
        let append = |turn| {
            let (mut batch, body) = (
                Batch::new(),
                format!("{writer} {turn} {}", "x".repeat(if rng.u8(..) < 4 { 2 << 20 } else { 9 })),
            );
            batch.push(body.as_bytes());
            let offsets =
                if rng.bool() { log.append(&batch, &[]) } else { log.submit(&batch, &[]).unwrap().wait() };
            (offsets.unwrap().start, body)
        };
        (0..200).map(append).collect::<Vec<_>>()
    };
    let mut written: Vec<_> = thread::scope(|scope| {
        let writers: Vec<_> = (0..16).map(|writer| scope.spawn(move || write(writer))).collect();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    written.sort();

    let (mut reader, mut read) = (log.reader(), Vec::new());
    while let Some(events) = reader.read().unwrap() {
        read.extend(
            events.iter().map(|event| (event.offset(), String::from_utf8(event.body().to_vec()).unwrap())),
        );
    }
    assert!(read == written);
}

#[test]
fn a_failed_write_or_sync_is_final_until_the_log_is_opened_again() {
    for failing in ["write", "sync"] {
        let (dir, is_failing) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
        let theirs = Arc::clone(&is_failing);
        let options = hooked(move |operation| match operation == failing && theirs.swap(false, SeqCst) {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        });
        let log = Log::open(dir.path(), options).unwrap();
        fill(&log, 2);
        is_failing.store(true, SeqCst);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert!(matches!(log.append(&batch(20..30), &[]), Err(Error::Failed(_)))));
            }
        });
        assert!(log.check().unwrap_err().to_string().contains(&format!("cannot {failing} ")));
        assert_holds(log.reader(), 0..20);

        drop(log);
        let log = open(dir.path());
        assert!(log.offsets().end >= 20 && log.offsets().end.is_multiple_of(10));
        log.append(&batch(0..1), &[]).unwrap();
    }
}

#[test]
fn dropping_the_log_keeps_what_was_submitted_and_frees_the_lock() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path());
    assert!(matches!(Log::open(dir.path(), crate::options()), Err(Error::Locked(_))));
    drop(log.submit(&batch(0..5), &[]).unwrap());
    drop(log.record(&[Change::put("position", &77u64)]).unwrap());
    let id = log.id();
    drop(log);

    let log = open(dir.path());
    assert_eq!((log.id(), position(&log)), (id, 77));
    assert_holds(log.reader(), 0..5);
}

#[test]
fn a_batch_past_the_limit_is_refused_whole() {
    let dir = tempfile::tempdir().unwrap();
    let (log, mut huge) = (open(dir.path()), Batch::new());
    huge.push(&vec![0; MAX_FRAME_BYTES]);
    assert!(matches!(log.append(&huge, &[Change::put("position", &1u64)]), Err(Error::TooLarge(_))));
    assert_eq!((log.offsets(), position(&log)), (0..0, 0));
}
