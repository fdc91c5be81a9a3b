use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use flumen_wal::{Batch, Error, Log};
use tempfile::TempDir;

use crate::faulty_disk::hooked;
use crate::{assert_holds, deliver, fill, open, options, outside_reader, position, read_all, segments};

/// The folder as a kill would leave it now.
pub fn image(dir: &Path) -> TempDir {
    let image = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(dir).unwrap().flatten().filter(|entry| entry.path().is_file()) {
        fs::copy(entry.path(), image.path().join(entry.file_name())).unwrap();
    }
    image
}

fn edit(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The end of the frames in the newest segment. Each ends with a line feed.
fn frames_end(dir: &Path) -> usize {
    fs::read(segments(dir).pop().unwrap()).unwrap().iter().rposition(|byte| *byte != 0).unwrap() + 1
}

/// A running log of three frames, and where each begins and the last one ends.
fn three_frames(dir: &Path) -> (Log, [usize; 4]) {
    let log = open(dir);
    let [first, second, third] = [(); 3].map(|()| {
        fill(&log, 1);
        frames_end(dir)
    });
    (log, [first - (second - first), first, second, third])
}

#[test]
fn a_whole_frame_after_a_torn_one_of_the_same_group_never_comes_back() {
    let (dir, gate) = (tempfile::tempdir().unwrap(), Arc::new(std::sync::Mutex::new(())));
    let (their_gate, (entered, has_entered)) = (Arc::clone(&gate), std::sync::mpsc::channel());
    let options = hooked(move |operation| {
        if operation == "sync" && their_gate.try_lock().is_err() {
            entered.send(()).unwrap();
            drop(their_gate.lock());
        }
        Ok(())
    });
    let log = Log::open(dir.path(), options).unwrap();
    let closed = gate.lock().unwrap();
    drop(log.submit(&crate::batch(0..10), &[]));
    has_entered.recv().unwrap();
    let start = frames_end(dir.path());
    (1..4).for_each(|frame| drop(log.submit(&crate::batch(10 * frame..10 * frame + 10), &[])));
    drop(closed);
    log.flush().unwrap();

    let crashed = image(dir.path());
    edit(&segments(crashed.path())[0], |bytes| bytes[start..start + 512].fill(0));
    assert_holds(outside_reader(crashed.path()), 0..10);
    for _ in ["recovery", "and again"] {
        let log = open(crashed.path());
        assert!(log.recovery().damage.is_empty());
        assert_holds(log.reader(), 0..10);
    }
}

#[test]
fn rot_in_a_frame_that_a_later_one_vouches_for_costs_that_frame_and_is_never_cut() {
    let dir = tempfile::tempdir().unwrap();
    let (_log, [_, start, end, _]) = three_frames(dir.path());
    for at in (start..end).filter(|at| at - start < 70 || at % 13 == 0) {
        let crashed = image(dir.path());
        edit(&segments(crashed.path())[0], |bytes| bytes[at] ^= 1 << (at % 8));
        let log = open(crashed.path());
        let damage = &log.recovery().damage[0];
        assert_eq!(
            (damage.bytes.clone(), damage.offsets.clone(), position(&log)),
            (start as u64..end as u64, 10..20, 30)
        );
        for reader in [log.reader(), outside_reader(crashed.path())] {
            let (offsets, damaged) = read_all(reader);
            assert_eq!(
                (offsets, damaged.len(), &damaged[0]),
                ((0..10).chain(20..30).collect(), 1, &(10..20))
            );
        }
    }
}

#[test]
fn after_a_clean_shutdown_rot_in_the_last_frame_is_rot_and_its_offsets_are_not_reused() {
    for in_header in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        let (log, [_, _, start, end]) = three_frames(dir.path());
        drop(log);
        edit(&segments(dir.path())[0], |bytes| bytes[if in_header { start + 9 } else { end - 9 }] ^= 1);
        let log = open(dir.path());
        assert_eq!(
            (log.recovery().torn_bytes, log.recovery().damage.last().unwrap().offsets.clone()),
            (0, 20..30)
        );
        fill(&log, 1);
        assert_eq!(read_all(log.reader()).0, (0..20).chain(30..40).collect::<Vec<_>>());
    }
}

#[test]
fn the_state_survives_damage_to_the_newest_header_and_snapshot() {
    for at in [0, 10, 20, 70, 110] {
        let dir = tempfile::tempdir().unwrap();
        let log = open(dir.path());
        fill(&log, 60);
        deliver(&log, 0..77);
        drop(log);
        let log = open(dir.path());
        log.maintain().unwrap();
        let before = (log.id(), log.state());
        drop(log);
        edit(&segments(dir.path()).pop().unwrap(), |bytes| bytes[at] ^= 4);

        let log = open(dir.path());
        assert_eq!((log.id(), log.state()), before, "byte {at}");
        assert_holds(log.reader(), 0..600);
    }
}

#[test]
fn the_checkpoint_can_be_deleted_halved_scrambled_old_or_another_logs() {
    let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fill(&open(other.path()), 500);
    fill(&open(dir.path()), 10);
    let checkpoint = dir.path().join("checkpoint");
    let (old, foreign) = (fs::read(&checkpoint).unwrap(), fs::read(other.path().join("checkpoint")).unwrap());
    for (round, content) in
        (2..).zip([None, Some(&old[..32]), Some(&[0x5A; 64][..]), Some(&old), Some(&foreign)])
    {
        content
            .map_or_else(|| fs::remove_file(&checkpoint), |content| fs::write(&checkpoint, content))
            .unwrap();
        let log = open(dir.path());
        assert!(log.recovery().damage.is_empty());
        fill(&log, 10);
        assert_holds(log.reader(), 0..100 * round);
    }
}

#[test]
fn a_missing_segment_is_named_as_a_gap_wherever_it_was() {
    for missing in 0..3 {
        let dir = tempfile::tempdir().unwrap();
        (0..3).for_each(|_| fill(&open(dir.path()), 1));
        fs::remove_file(&segments(dir.path())[missing]).unwrap();
        let log = open(dir.path());
        let (mut consumer, mut lost, mut claimed) = (log.consumer(), Vec::new(), 0);
        while let Some(outcome) = consumer.claim().transpose() {
            match outcome {
                Ok(events) => claimed += events.iter().count(),
                Err(Error::Damaged(damage)) => lost.extend(damage.offsets),
                Err(error) => panic!("{error}"),
            }
        }
        assert_eq!((claimed, lost), (20, (10 * missing as u64..).take(10).collect()));
    }
}

#[test]
fn frames_quoted_in_an_event_are_not_taken_for_frames_after_damage() {
    let dir = tempfile::tempdir().unwrap();
    let (log, [.., end]) = three_frames(dir.path());
    let mut quoting = Batch::new();
    quoting.push(&fs::read(&segments(dir.path())[0]).unwrap()[..end]);
    log.append(&quoting, &[]).unwrap();
    fill(&log, 1);
    edit(&segments(dir.path())[0], |bytes| bytes[end] ^= 1);
    assert_eq!(read_all(log.reader()).0, (0..30).chain(31..41).collect::<Vec<_>>());
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    fill(&open(dir.path()), 1);
    edit(&segments(dir.path())[0], |bytes| {
        bytes[8] += 1;
        let crc = crc32fast::hash(&bytes[..60]);
        bytes[60..64].copy_from_slice(&crc.to_le_bytes());
    });
    assert!(matches!(Log::open(dir.path(), options()), Err(Error::NewerFormat { version: 2, .. })));
    assert_eq!(segments(dir.path()).len(), 1);
}

#[test]
fn opening_does_the_same_reads_whatever_the_backlog() {
    let reads_to_open = |frames| {
        let (dir, reads) = (tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
        fill(&open(dir.path()), frames);
        fill(&open(dir.path()), 5);
        let theirs = Arc::clone(&reads);
        let options = hooked(move |operation| {
            theirs.fetch_add(usize::from(operation == "read"), SeqCst);
            Ok(())
        });
        let _log = Log::open(dir.path(), options).unwrap();
        reads.load(SeqCst)
    };
    assert_eq!(reads_to_open(100), reads_to_open(1000));
}
