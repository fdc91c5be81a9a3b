//! Group commit's wake-ups, under the orders of threads that shuttle tries. A lost one shows as a
//! deadlock.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use flumen_host::sim::SimDisk;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, future, thread};

use super::{Commit, MAX_GROUP_BYTES};
use crate::disk::{Operation, Tap};
use crate::folder::Folder;
use crate::opening::Opening;
use crate::{Batch, Error, Options, Result, lock};

const SCHEDULES: usize = 1500;

type Caller = fn(&Arc<Commit>) -> Result<()>;

fn explore(scenario: fn()) {
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), Config::new()).run(scenario);
    Runner::new(PctScheduler::new_from_seed(1, 3, SCHEDULES), Config::new()).run(scenario);
}

/// Runs `callers` beside the committer, on a disk whose syncs fail after the first `good_syncs` groups.
fn with_commit(good_syncs: i32, callers: &[Caller]) -> Vec<Result<()>> {
    let left = AtomicI32::new(good_syncs);
    let disk = Tap::new(SimDisk::new(0), move |call| {
        let is_group = call.operation == Operation::Sync("group") && !call.is_done;
        if is_group && left.fetch_sub(1, SeqCst) <= 0 { Err(io::Error::other("no sync")) } else { Ok(()) }
    });
    let options = Options { segment_bytes: 0, ..Options::default() };
    let commit =
        Arc::new(Opening::recover(&Folder::new(Arc::new(disk), Path::new("/")), &options).unwrap().commit);
    commit.allow(u64::MAX);

    let theirs = Arc::clone(&commit);
    let committer = thread::spawn(move || theirs.run_committer());
    let spawn = |&caller: &Caller| {
        let commit = Arc::clone(&commit);
        thread::spawn(move || caller(&commit))
    };
    let threads: Vec<_> = callers.iter().map(spawn).collect();
    let outcomes = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    let _ = commit.close();
    committer.join().unwrap();
    outcomes
}

fn batch(bytes: u64) -> Batch<'static> {
    let mut batch = Batch::new();
    batch.push(&vec![0; bytes as usize]);
    batch
}

fn assert_synced(commit: &Commit, offsets: std::ops::Range<u64>) {
    assert!(lock(&commit.synced).mark.end_offset >= offsets.end, "acknowledged before its sync");
}

fn appends(commit: &Arc<Commit>) -> Result<()> {
    (0..2).try_for_each(|_| commit.append(&batch(1), &[]).map(|offsets| assert_synced(commit, offsets)))
}

/// Only the committer can end this wait.
fn awaits(commit: &Arc<Commit>) -> Result<()> {
    future::block_on(commit.submit(&batch(1), &[])?).map(|offsets| assert_synced(commit, offsets))
}

/// Fills groups, and so waits for room.
fn floods(commit: &Arc<Commit>) -> Result<()> {
    (0..2).try_for_each(|_| commit.submit(&batch(MAX_GROUP_BYTES), &[]).map(drop))?;
    commit.submit(&batch(1), &[])?.wait().map(|offsets| assert_synced(commit, offsets))
}

fn seals(commit: &Arc<Commit>) -> Result<()> {
    commit.seal()
}

#[test]
fn every_kind_of_waiter_is_woken_and_none_before_its_sync() {
    explore(|| {
        assert!(with_commit(i32::MAX, &[appends, appends, awaits, floods, seals]).iter().all(Result::is_ok))
    });
}

#[test]
fn a_frame_that_is_submitted_while_others_wake_is_not_stranded() {
    explore(|| assert!(with_commit(i32::MAX, &[appends, appends, awaits, awaits]).iter().all(Result::is_ok)));
}

#[test]
fn a_failed_sync_wakes_every_waiter() {
    explore(|| {
        let outcomes = with_commit(1, &[appends, appends, awaits, floods]);
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(()) | Err(Error::Failed(_)))));
    });
}

#[test]
fn closing_wakes_every_waiter() {
    explore(|| {
        let outcomes = with_commit(i32::MAX, &[appends, awaits, floods, |commit| commit.close()]);
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(()) | Err(Error::Failed(_)))));
    });
}
