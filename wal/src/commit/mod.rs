//! Group commit.
//!
//! Appends fill the open group while the one before it is being synced. Whoever finds the writer
//! free commits the open group: a caller that waits anyway, or else the committer thread. Nothing
//! waits for a timer.
//!
//! Invariants:
//! - At most two groups are unsynced: the open one, and the one that is being written.
//! - A group is published to readers before it is acknowledged, and only after its sync.
//! - A failed write or sync is final: the kernel may have dropped the pages, and a retry could
//!   report success for data that is gone.

mod ack;
#[cfg(test)]
mod schedules;

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use flumen_host::now_ms;

use crate::disk::AlignedBuf;
use crate::frame::{self, Kind, Label, Payload};
use crate::group::Group;
use crate::packed::Packer;
use crate::state::{self, Change, State};
use crate::sync::{Condvar, Mutex, MutexGuard};
use crate::synced::Synced;
use crate::writer::Writer;
use crate::{Batch, Bell, Error, Options, Result, lock, segment};
pub use ack::Ack;

/// Batches wait for the next group once the open one is this large. Unit tests fill thousands.
const MAX_GROUP_BYTES: u64 = if cfg!(test) { 256 } else { 4 << 20 };

/// A smaller group waits for the callers that the last sync released, which are runnable and
/// likely to append again. Otherwise they split into two camps that each pay for a sync.
const WORTH_A_SYNC_BYTES: u64 = 3 << 19;

/// Batches that may be compressed as they are appended. Smaller ones gain too little, and larger
/// ones would leave their thread with a buffer of their size.
const PACKABLE_BYTES: Range<usize> = 32 << 10..2 << 20;

pub(crate) struct Commit {
    queue: Mutex<Queue>,
    /// For the callers that wait on a group, by the parity of its number.
    group_synced: [Condvar; 2],
    group_has_room: Condvar,
    committer_needed: Condvar,
    pub synced: Mutex<Synced>,
    /// Rung when a segment is sealed or the allowance runs out.
    pub janitor: Bell,
    segment_limit: u64,
}

struct Queue {
    open: Group,
    open_number: u64,
    /// Groups below this number are durable.
    synced_to: u64,
    /// Includes the changes in unsynced groups.
    state: State,
    /// The size at which the active segment is sealed.
    seal_at: u64,
    /// The size of its header and snapshot.
    head_bytes: u64,
    /// Bytes of events that may still be taken before maintenance has to find more room.
    allowance: u64,
    /// Absent while a group is being written.
    writer: Option<Writer>,
    failure: Option<Arc<Error>>,
    /// Callers that sleep on a group, by the parity of its number.
    sleepers: [usize; 2],
    /// Callers whose group is durable, and who have not run since.
    waking: usize,
    waiting_for_room: usize,
    committer_sleeps: bool,
    wakers: Vec<Waker>,
}

type Guard<'a> = MutexGuard<'a, Queue>;

impl Queue {
    fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |cause| Err(Error::Failed(Arc::clone(cause))))
    }

    fn can_commit(&self) -> bool {
        let bytes = self.open.own_bytes();
        self.writer.is_some() && bytes > 0 && (self.waking == 0 || bytes >= WORTH_A_SYNC_BYTES)
    }
}

/// The first group of a segment, and the size at which to seal that segment.
fn open_segment(header: segment::Header, state: &State, bytes: AlignedBuf, limit: u64) -> (Group, u64) {
    let mut group = Group::opening(header, bytes);
    let label =
        Label { kind: Kind::Snapshot, first_offset: header.first_offset, count: 0, time_ms: now_ms() };
    let snapshot = Payload::owning(state::encode(state));
    group.push(label, &snapshot, snapshot.crc());
    // However large the state grows, its copies take no more than a fifth of the log.
    let seal_at = limit.max(5 * group.end_position());
    (group, seal_at)
}

fn sleep<'a>(condvar: &Condvar, queue: Guard<'a>) -> Guard<'a> {
    condvar.wait(queue).expect("a thread panicked inside the log")
}

impl Commit {
    /// Begins a new segment, which [`Self::flush`] makes durable.
    pub(crate) fn new(
        writer: Writer,
        header: segment::Header,
        state: State,
        synced: Synced,
        options: &Options,
    ) -> Self {
        let segment_limit = options.segment_limit();
        let (open, seal_at) = open_segment(header, &state, AlignedBuf::default(), segment_limit);
        let queue = Queue {
            head_bytes: open.end_position(),
            open,
            open_number: 0,
            synced_to: 0,
            state,
            seal_at,
            allowance: 0,
            writer: Some(writer),
            failure: None,
            sleepers: [0; 2],
            waking: 0,
            waiting_for_room: 0,
            committer_sleeps: false,
            wakers: Vec::new(),
        };
        Self {
            queue: Mutex::new(queue),
            group_synced: Default::default(),
            group_has_room: Condvar::default(),
            committer_needed: Condvar::default(),
            synced: Mutex::new(synced),
            janitor: Bell::default(),
            segment_limit,
        }
    }

    pub(crate) fn append(&self, batch: &Batch<'_>, changes: &[Change]) -> Result<Range<u64>> {
        self.append_after(batch, changes, |_| {})
    }

    /// Shows `look` the state just before the changes, with nothing in between.
    pub(crate) fn append_after(
        &self,
        batch: &Batch<'_>,
        changes: &[Change],
        look: impl FnOnce(&State),
    ) -> Result<Range<u64>> {
        let (queue, offsets) = self.enqueue(batch, changes, false, look)?;
        let number = queue.open_number;
        self.wait(queue, number).map(|()| offsets)
    }

    pub(crate) fn submit(self: &Arc<Self>, batch: &Batch<'_>, changes: &[Change]) -> Result<Ack> {
        let (mut queue, offsets) = self.enqueue(batch, changes, true, |_| {})?;
        self.call_committer(&mut queue);
        Ok(Ack { commit: Arc::clone(self), number: queue.open_number, offsets })
    }

    fn enqueue(
        &self,
        batch: &Batch<'_>,
        changes: &[Change],
        is_in_flight: bool,
        look: impl FnOnce(&State),
    ) -> Result<(Guard<'_>, Range<u64>)> {
        let mut payload = Payload::of_batch(batch, changes)?;
        let time_ms = batch.time_ms.unwrap_or_else(now_ms);
        let mut label = Label { kind: Kind::Batch, first_offset: 0, count: batch.len() as u32, time_ms };
        let unpacked_bytes = payload.len();
        if PACKABLE_BYTES.contains(&unpacked_bytes) && self.is_congested(is_in_flight) {
            (label, payload) = Packer::pack_alone(label, &payload).unwrap_or((label, payload));
        }
        let payload_crc = payload.crc();

        let mut queue = lock(&self.queue);
        queue.check()?;
        if let Some(offset) =
            changes.iter().filter_map(Change::last_offset).find(|last| *last >= queue.open.end_offset)
        {
            return Err(Error::NotStored(offset));
        }
        // Frames without events are never refused for space: it is they that free it.
        if !batch.is_empty() {
            while queue.open.own_bytes() >= MAX_GROUP_BYTES {
                queue = self.wait_for_room(queue);
                queue.check()?;
            }
            if queue.allowance == 0 {
                return Err(Error::Full);
            }
            queue.allowance = queue.allowance.saturating_sub((frame::HEADER_BYTES + payload.len()) as u64);
            if queue.allowance == 0 {
                self.janitor.ring();
            }
        }
        label.first_offset = queue.open.end_offset;
        queue.open.push(label, &payload, payload_crc);
        look(&queue.state);
        queue.state.apply(label, changes);
        // Recovery has to unpack the segment, so it is the unpacked size that bounds its time.
        queue.seal_at = queue.seal_at.saturating_sub((unpacked_bytes - payload.len()) as u64);
        Ok((queue, label.offsets()))
    }

    /// Whether delivery is behind, or the disk is behind a caller that does not wait for it. A batch
    /// is then better compressed than queued: the disk writes a sixth as much, the cache holds six
    /// times as many, and the time would have gone to waiting.
    fn is_congested(&self, is_in_flight: bool) -> bool {
        let is_disk_behind = is_in_flight && lock(&self.queue).open.own_bytes() >= MAX_GROUP_BYTES / 4;
        is_disk_behind || lock(&self.synced).cache.is_strained()
    }

    fn wait_for_room<'a>(&'a self, mut queue: Guard<'a>) -> Guard<'a> {
        self.call_committer(&mut queue);
        queue.waiting_for_room += 1;
        queue = sleep(&self.group_has_room, queue);
        queue.waiting_for_room -= 1;
        queue
    }

    /// Returns once group `number` is durable, and commits it if nobody else is doing so.
    fn wait<'a>(&'a self, mut queue: Guard<'a>, number: u64) -> Result<()> {
        let parity = number as usize % 2;
        while queue.synced_to <= number {
            queue.check()?;
            if queue.can_commit() {
                queue = self.commit_open_group(queue, true);
                continue;
            }
            queue.sleepers[parity] += 1;
            queue = sleep(&self.group_synced[parity], queue);
            if queue.synced_to > number {
                queue.waking -= 1;
            } else {
                queue.sleepers[parity] -= 1;
            }
        }
        self.call_committer(&mut queue);
        Ok(())
    }

    /// Whoever leaves a group that could be committed calls this, so that none is stranded.
    fn call_committer(&self, queue: &mut Queue) {
        if queue.can_commit() && mem::take(&mut queue.committer_sleeps) {
            self.committer_needed.notify_one();
        }
    }

    /// The committer thread. Returns when the log is closed or has failed.
    pub(crate) fn run_committer(&self) {
        let mut queue = lock(&self.queue);
        while queue.failure.is_none() {
            if queue.can_commit() {
                let is_awaited = queue.sleepers != [0; 2] || !queue.wakers.is_empty();
                queue = self.commit_open_group(queue, is_awaited);
            } else {
                queue.committer_sleeps = true;
                queue = sleep(&self.committer_needed, queue);
            }
        }
    }

    fn commit_open_group<'a>(&'a self, mut queue: Guard<'a>, is_awaited: bool) -> Guard<'a> {
        let mut writer = queue.writer.take().expect("checked by can_commit");
        let (number, low_water) = (queue.open_number, queue.state.delivery.low_water());
        let mut group = self.take_open_group(&mut queue);
        drop(queue);

        if let Err(error) = writer.commit(&mut group, is_awaited) {
            return self.stop(lock(&self.queue), error);
        }
        let seals_segment = group.opens_segment();
        let watchers = lock(&self.synced).advance(group, low_water);
        watchers.into_iter().for_each(Waker::wake);
        if seals_segment {
            self.janitor.ring();
        }

        let mut queue = lock(&self.queue);
        queue.writer = Some(writer);
        queue.synced_to = number + 1;
        let released = mem::take(&mut queue.sleepers[number as usize % 2]);
        queue.waking += released;
        let wakers = mem::take(&mut queue.wakers);
        drop(queue);
        if released > 0 {
            self.group_synced[number as usize % 2].notify_all();
        }
        wakers.into_iter().for_each(Waker::wake);
        lock(&self.queue)
    }

    /// Replaces the open group with an empty one, or with the start of the next segment.
    fn take_open_group(&self, queue: &mut Queue) -> Group {
        let bytes = lock(&self.synced).cache.spare_buffer();
        let next = if queue.open.end_position() < queue.seal_at {
            queue.open.successor(bytes)
        } else {
            let header = segment::Header {
                sequence: queue.open.segment.sequence + 1,
                first_offset: queue.open.end_offset,
                previous_latest_ms: queue.open.latest_ms,
                ..queue.open.segment
            };
            let (group, seal_at) = open_segment(header, &queue.state, bytes, self.segment_limit);
            (queue.seal_at, queue.head_bytes) = (seal_at, group.end_position());
            group
        };
        queue.open_number += 1;
        if queue.waiting_for_room > 0 {
            self.group_has_room.notify_all();
        }
        mem::replace(&mut queue.open, next)
    }

    /// Refuses everything from now on, and wakes all who wait.
    fn stop<'a>(&'a self, mut queue: Guard<'a>, cause: Error) -> Guard<'a> {
        queue.failure.get_or_insert(Arc::new(cause));
        let wakers = mem::take(&mut queue.wakers);
        drop(queue);
        for condvar in self.group_synced.iter().chain([&self.group_has_room, &self.committer_needed]) {
            condvar.notify_all();
        }
        wakers.into_iter().for_each(Waker::wake);
        lock(&self.queue)
    }

    pub(crate) fn fail(&self, cause: Error) {
        drop(self.stop(lock(&self.queue), cause));
    }

    /// Returns once all that was submitted so far is durable.
    pub(crate) fn flush(&self) -> Result<()> {
        let queue = lock(&self.queue);
        queue.check()?;
        let number = queue.open_number - u64::from(queue.open.own_bytes() == 0);
        self.wait(queue, number)
    }

    /// Seals the active segment.
    pub(crate) fn seal(&self) -> Result<()> {
        let (mut queue, _) = self.enqueue(&Batch::new(), &[], false, |_| {})?;
        queue.seal_at = 0;
        let number = queue.open_number;
        self.wait(queue, number)?;
        self.flush()
    }

    pub(crate) fn close(&self) -> Result<()> {
        let flushed = self.flush();
        let writer = self.stop(lock(&self.queue), Error::Closed).writer.take();
        if let Some(mut writer) = writer {
            writer.seal();
        }
        flushed
    }

    pub(crate) fn wake_consumers(&self) {
        let watchers = lock(&self.synced).take_watchers();
        watchers.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn check(&self) -> Result<()> {
        lock(&self.queue).check()
    }

    pub(crate) fn syncs(&self) -> u64 {
        lock(&self.queue).synced_to
    }

    pub(crate) fn has_room(&self) -> bool {
        lock(&self.queue).allowance > 0
    }

    pub(crate) fn allow(&self, bytes: u64) {
        let mut queue = lock(&self.queue);
        queue.allowance = bytes.saturating_sub(queue.open.own_bytes());
    }

    /// About what the next segment will need before its first frame.
    pub(crate) fn head_bytes(&self) -> u64 {
        lock(&self.queue).head_bytes
    }

    /// Gives back the memory of the open group, if it is empty.
    pub(crate) fn shrink(&self) {
        let mut queue = lock(&self.queue);
        if queue.open.own_bytes() == 0 {
            queue.open = queue.open.successor(AlignedBuf::default());
        }
    }

    /// Looks at the state and the end offset, both with all that was submitted.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&State, u64) -> T) -> T {
        let queue = lock(&self.queue);
        look(&queue.state, queue.open.end_offset)
    }
}
