//! What a Kafka channel has read into its log, and its sinks have not delivered.
//!
//! The group's offsets stay behind those events, so whoever gets their partition next reads them too. Before
//! a partition is let go, the sinks are therefore asked to finish. What is left when that fails, or after a
//! kill, is delivered from here unless another member has taken the partition up. Then it is given up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use flumen_component::Printable;
use flumen_wal::{Change, Error, Log, OffsetSet};

use super::Kafka;
use super::member::{Member, PATIENCE, Partition};
use super::opening::Positions;
use super::start::{Committed, Position};
use crate::Outlet;

/// No more is read while so much waits for a sink to take it. It keeps the sinks busy, and leaves the
/// rest in Kafka for other agents.
const READ_AHEAD_BYTES: usize = 8 << 20;

/// How long a rebalance waits for the sinks.
pub(super) const HANDOVER: Duration = Duration::from_secs(10);

const DELIVERY_POLL: Duration = Duration::from_millis(5);

/// Before the sinks start, gives up the backlog that other members have taken over. If no broker answers
/// soon, the sinks get all of it.
pub(super) fn review(source: &Kafka, outlet: &mut Outlet) -> Result<()> {
    if outlet.logs()[0].backlog() == 0 {
        return Ok(());
    }
    let Ok(member) = Member::new(source, outlet, false) else { return Ok(()) };
    let reviewed = member.cluster_id().and_then(|cluster| {
        let mut positions = Positions::resume(source, &cluster, outlet)?;
        Custody::new(outlet, &positions).review(&member, &mut positions)
    });
    member.leave(false, Duration::ZERO);
    reviewed.or_else(|error| if error.is::<Error>() { Err(error) } else { Ok(()) })
}

pub(super) struct Custody {
    log: Arc<Log>,
    source_name: String,
    /// The partitions that are not open and may have backlog, each with an offset that lies after it.
    loose: BTreeMap<Partition, u64>,
    /// The end and the size of each batch that no sink has taken, and the sum of those sizes.
    ahead: VecDeque<(u64, usize)>,
    ahead_bytes: usize,
}

impl Custody {
    pub(super) fn new(outlet: &Outlet, positions: &Positions) -> Self {
        let (log, source_name) = (Arc::clone(&outlet.logs()[0]), outlet.source_name().to_owned());
        let end = log.submitted_end();
        let loose = positions.closed.keys().map(|partition| (partition.clone(), end)).collect();
        // The backlog's size is not known, so all of it goes first.
        Self {
            log,
            source_name,
            loose,
            ahead: [(end, READ_AHEAD_BYTES)].into(),
            ahead_bytes: READ_AHEAD_BYTES,
        }
    }

    /// From the oldest event that is not durably delivered, to the end of what is synced.
    pub(super) fn undelivered(&self) -> std::ops::Range<u64> {
        self.log.undelivered()
    }

    pub(super) fn note_batch(&mut self, bytes: usize) {
        self.ahead.push_back((self.log.submitted_end(), bytes));
        self.ahead_bytes += bytes;
    }

    pub(super) fn has_room(&mut self) -> bool {
        let claimed_to = self.log.oldest_unclaimed();
        while let Some((_, bytes)) = self.ahead.pop_front_if(|(end, _)| *end <= claimed_to) {
            self.ahead_bytes -= bytes;
        }
        self.ahead_bytes < READ_AHEAD_BYTES
    }

    /// Has the sinks deliver all that is in the log, and waits for that. After a stop it waits only briefly.
    pub(super) fn hand_over(&self, outlet: &Outlet, patience: Duration) -> Result<()> {
        self.log.flush()?;
        let (end, began, mut stopped_at) = (self.log.offsets().end, Instant::now(), None);
        self.log.hurry(end);
        while self.undelivered().start < end && began.elapsed() < patience {
            self.log.check()?;
            if outlet.stop().is_raised() && stopped_at.get_or_insert_with(Instant::now).elapsed() >= PATIENCE
            {
                break;
            }
            std::thread::sleep(DELIVERY_POLL);
        }
        Ok(())
    }

    pub(super) fn note_closed(&mut self, partition: Partition) {
        self.loose.insert(partition, self.log.submitted_end());
    }

    /// Whether a partition that is not open may have backlog.
    pub(super) fn holds(&self, partition: &Partition) -> bool {
        self.loose.get(partition).is_some_and(|end| self.undelivered().start < *end)
    }

    /// Asks the group about the partitions that may have backlog and are not open.
    pub(super) fn review(&mut self, member: &Member, positions: &mut Positions) -> Result<()> {
        let asked: Vec<_> =
            positions.closed.keys().filter(|partition| self.holds(partition)).cloned().collect();
        if asked.is_empty() {
            return Ok(());
        }
        let commits = member.committed(&Vec::from_iter(&asked), &positions.scope)?;
        self.give_up(asked.iter().zip(&commits), positions, member.writer)
    }

    /// Gives up the backlog of the partitions that another member has taken up in the same run. Their
    /// positions go in the same frame, since the log no longer stands for all before them.
    pub(super) fn give_up<'a>(
        &mut self,
        commits: impl Iterator<Item = (&'a Partition, &'a Committed)>,
        positions: &mut Positions,
        writer: u64,
    ) -> Result<()> {
        let mut taken = Vec::new();
        for (partition, committed) in commits.filter(|(partition, _)| self.holds(partition)) {
            if let (Committed::Ours(mark), Some(position)) = (committed, positions.closed.get(partition))
                && mark.writer != writer
                && mark.run == position.run
            {
                taken.push((partition, (positions.key(partition), mark.run)));
            }
        }
        if taken.is_empty() {
            return Ok(());
        }
        let runs: Vec<_> = taken.iter().map(|(_, run)| run).collect();
        let removals: Vec<_> = runs.iter().map(|(key, _)| Change::Delete(key.clone())).collect();
        let count = self.log.dismiss(self.backlog_of(&runs)?, &removals)?;
        for (partition, _) in taken {
            self.loose.remove(partition);
            positions.closed.remove(partition);
        }
        if count > 0 {
            let name = Printable(&self.source_name);
            tracing::info!(
                "source {name}: {count} undelivered events are left to the agents that now read them"
            );
        }
        Ok(())
    }

    /// The events that were read under these keys and runs, but for those that an operator has rewound to.
    fn backlog_of(&self, runs: &[&(String, u64)]) -> Result<OffsetSet> {
        self.log.flush()?;
        let (mut reader, mut offsets) = (self.log.reader(), OffsetSet::default());
        reader.seek(self.log.inspect(|state| state.oldest_undelivered().max(state.rewound_at())));
        loop {
            match reader.read() {
                Ok(Some(events)) => {
                    for (key, run) in runs {
                        if events.stored_with::<Position>(key)?.is_some_and(|position| position.run == *run) {
                            offsets.insert(events.offsets());
                        }
                    }
                }
                Ok(None) => return Ok(offsets),
                Err(Error::Damaged(_)) => {}
                Err(Error::Expired { oldest, .. }) => reader.seek(oldest),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
