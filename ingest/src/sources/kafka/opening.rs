//! Takes up the partitions that the group has assigned, and keeps the positions of all that were read.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result};
use flumen_component::Printable;
use rdkafka::Offset;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::custody::Custody;
use super::member::{Member, Partition};
use super::start::{Committed, Facts, Mark, Position, Start};
use super::survey::Layout;
use super::{Kafka, RESET};
use crate::{Misconfigured, Outlet, Stored};

/// A partition that is being read.
pub(super) struct Open {
    pub partition: Partition,
    pub key: String,
    /// As it was sent to the log.
    pub position: Position,
    /// The partition's end when it was opened.
    pub end: i64,
    /// Whether a record has come since the client was last told where to fetch.
    pub has_spoken: bool,
    /// The offset that may be committed.
    pub safe: Option<i64>,
    /// Later ones, each with the offset that a channel's delivery must reach first.
    pub unsafe_yet: VecDeque<(u64, i64)>,
}

impl Open {
    pub(super) fn mark(&self, writer: u64) -> Option<(&Partition, Mark)> {
        let Position { topic_id, run, times, .. } = self.position;
        self.safe.map(|offset| (&self.partition, Mark { offset, topic_id, run, writer, times }))
    }
}

/// A source's positions in one group of one cluster.
pub(super) struct Positions {
    /// Names the cluster and the group.
    pub scope: String,
    prefix: String,
    /// Of the partitions that are not open. Where the channels differ, the lowest.
    pub closed: BTreeMap<Partition, Position>,
}

impl Positions {
    pub(super) fn resume(source: &Kafka, cluster: &str, outlet: &mut Outlet) -> Result<Self> {
        let scope = format!("{cluster}/{}", source.group);
        let prefix = format!("kafka/{}/{scope}/", outlet.source_name());
        let usable = |Stored { key, furthest, behind }: Stored<Position>| {
            let (topic, number) = key[prefix.len()..].split_once('/')?;
            // A crash may have come between the channels as a run began. The group's commit says where.
            let lowest = Some(behind.unwrap_or(furthest)).filter(|lowest| lowest.run == furthest.run)?;
            Some((Partition { topic: topic.into(), number: number.parse().ok()? }, lowest))
        };
        let closed = outlet.resume(&prefix)?.into_iter().filter_map(usable).collect();
        Ok(Self { scope, prefix, closed })
    }

    pub(super) fn key(&self, partition: &Partition) -> String {
        format!("{}{}/{}", self.prefix, partition.topic, partition.number)
    }

    /// Forgets the topics that are gone, which would pile up under a pattern.
    pub(super) fn prune(&mut self, layout: &Layout, outlet: &mut Outlet) -> Result<()> {
        let is_gone = |partition: &Partition| !layout.topics.contains_key(&partition.topic);
        let gone: Vec<_> = self.closed.extract_if(.., |partition, _| is_gone(partition)).collect();
        let removals: Vec<_> =
            gone.iter().map(|(partition, _)| (self.key(partition), None::<Position>)).collect();
        Ok(outlet.update(&removals)?)
    }
}

/// What the source remembers of the cluster.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Outset {
    subscription: String,
    /// The id and the partitions of each topic, when the source first had that subscription.
    topics: BTreeMap<String, (u128, usize)>,
    /// A digest of the same, from before the group last shared the partitions out.
    shared_out: u64,
}

impl crate::Position for Outset {
    fn progress(&self) -> u64 {
        0
    }
}

impl Outset {
    /// Also returns whether the topics have changed since the group last shared them out. A member that
    /// takes its own place after a kill gets its old share, which would then be incomplete for good.
    pub(super) fn resume(
        source: &Kafka,
        layout: &Layout,
        scope: &str,
        outlet: &mut Outlet,
    ) -> Result<(Self, bool)> {
        let topics = layout.topics.iter().map(|(name, topic)| (name.clone(), (topic.id, topic.is_led.len())));
        let topics: BTreeMap<_, _> = topics.collect();
        let shared_out = xxh3_64(&serde_json::to_vec(&topics)?);
        let now = Self { subscription: source.subscription.to_string(), topics, shared_out };
        let stored = outlet.position(&Self::key(scope, outlet), now.clone())?;
        let has_changed = stored.shared_out != shared_out;
        Ok((
            if stored.subscription == now.subscription { Self { shared_out, ..stored } } else { now },
            has_changed,
        ))
    }

    /// Call it once the group has shared the partitions out anew.
    pub(super) fn store(&self, scope: &str, outlet: &mut Outlet) -> Result<()> {
        Ok(outlet.update(&[(Self::key(scope, outlet), Some(self.clone()))])?)
    }

    fn key(scope: &str, outlet: &Outlet) -> String {
        format!("kafka-outset/{}/{scope}", outlet.source_name())
    }

    fn lacks(&self, partition: &Partition, topic_id: u128) -> bool {
        self.topics
            .get(&partition.topic)
            .is_none_or(|(id, count)| *id != topic_id || partition.number as usize >= *count)
    }
}

/// Assigned partitions that are not open. One that went backwards has the position that it went to.
pub(super) type Waiting = BTreeMap<Partition, Option<Position>>;

pub(super) struct Opening<'a> {
    pub source: &'a Kafka,
    pub member: &'a Member,
    pub outlet: &'a mut Outlet,
    pub positions: &'a mut Positions,
    pub outset: &'a Outset,
    pub custody: Option<&'a mut Custody>,
}

impl Opening<'_> {
    /// Opens those of `waiting` that have a leader, and takes them out.
    pub(super) fn open(mut self, waiting: &mut Waiting) -> Result<Vec<Open>> {
        let mut names: Vec<_> = waiting.keys().map(|partition| partition.topic.clone()).collect();
        names.dedup();
        let layout = Layout::of(self.member, &names)?;
        let is_led = |partition: &&Partition| {
            layout.topics.get(&partition.topic).and_then(|topic| topic.is_led.get(partition.number as usize))
                == Some(&true)
        };
        let partitions: Vec<_> = waiting.keys().filter(is_led).collect();
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let commits = self.member.committed(&partitions, &self.positions.scope)?;
        if let Some(custody) = &mut self.custody {
            custody.give_up(partitions.iter().copied().zip(&commits), self.positions, self.member.writer)?;
        }
        let lows = self.member.offsets(&partitions, Offset::Beginning)?;
        let highs = self.member.offsets(&partitions, Offset::End)?;
        let firsts_since = match self.source.since_ms.filter(|_| commits.contains(&Committed::Nothing)) {
            Some(since_ms) => self.member.offsets(&partitions, Offset::Offset(since_ms))?,
            None => vec![None; partitions.len()],
        };

        let (mut opened, mut starts) = (Vec::new(), Vec::new());
        for (index, &partition) in partitions.iter().enumerate() {
            let (low, high) =
                lows[index].zip(highs[index]).with_context(|| format!("{partition} has no offsets"))?;
            let (topic_id, stored) =
                (layout.topics[&partition.topic].id, self.positions.closed.get(partition).copied());
            let is_new = self.outset.lacks(partition, topic_id);
            let old_end = firsts_since[index].map_or(high, |first| first.min(high));
            let went_back = waiting[partition].filter(|to| to.topic_id == topic_id).map(|to| to.next);
            let facts =
                Facts { topic_id, low, high, old_end, went_back, is_new, stored, committed: commits[index] };
            let start = facts.start(self.source.fallback);
            let open = self.prepare(partition, &facts, start)?;
            // Before the commit, after which there would be no sign of it.
            self.report(&open, &facts, start);
            opened.push(open);
            starts.push(start);
        }
        let marks: Vec<_> = opened.iter().filter_map(|open| open.mark(self.member.writer)).collect();
        self.member.commit_surely(&marks, &self.positions.scope)?;

        let mut updates = Vec::new();
        for (open, start) in opened.iter().zip(starts) {
            if let Start::AfterGap(count) = start {
                self.outlet.meter().lost.add(count as u64);
            }
            waiting.remove(&open.partition);
            self.positions.closed.remove(&open.partition);
            if !matches!(start, Start::Resume(_)) {
                self.outlet.rewind(&open.key, &open.position)?;
                updates.push((open.key.clone(), Some(open.position)));
            }
        }
        self.outlet.update(&updates)?;
        names.iter().try_for_each(|name| self.outlet.mark_topic(name))?;
        Ok(opened)
    }

    fn prepare(&self, partition: &Partition, facts: &Facts, start: Start) -> Result<Open> {
        let new_run = |offset| facts.new_run(offset);
        let position = match start {
            Start::Resume(position) => position,
            Start::Join(mark) => Position { run: mark.run, ..new_run(mark.offset) },
            Start::Honour(offset) | Start::Begin(offset) => new_run(offset),
            Start::AfterGap(_) => new_run(facts.low),
            Start::Retrace(time_ms) => {
                let found = self.member.offsets(&[partition], Offset::Offset(time_ms))?[0];
                new_run(found.unwrap_or(facts.high))
            }
            Start::Refuse(reason) => {
                return Err(Misconfigured(format!(
                    "the group {} has no offset for {partition} at the broker, and {reason}; choose where to start: \
                     set {RESET} to earliest or latest, or set the offsets with kafka-consumer-groups.sh",
                    self.source.group
                ))
                .into());
            }
        };
        // A channel's log may still have to deliver what lies between the group's offset and its own.
        let has_backlog = self.custody.as_ref().is_some_and(|custody| custody.holds(partition));
        let safe = match (start, facts.committed) {
            (Start::Resume(_), Committed::Ours(mark)) if has_backlog && mark.run == position.run => {
                Some(mark.offset)
            }
            (Start::Resume(_), _) if has_backlog => None,
            _ => Some(position.next),
        };
        let (key, partition) = (self.positions.key(partition), partition.clone());
        Ok(Open {
            partition,
            key,
            position,
            end: facts.high,
            has_spoken: false,
            safe,
            unsafe_yet: VecDeque::new(),
        })
    }

    fn report(&self, Open { partition, position, .. }: &Open, facts: &Facts, start: Start) {
        let what = match (start, facts.stored) {
            (Start::AfterGap(count), _) => {
                let what = format!("Kafka removed {count} offsets of {partition} before they were read");
                return tracing::error!("{}", self.line(what, position));
            }
            (Start::Retrace(_), _) => {
                let what = format!("{partition} has lost records from its end, so some may come again");
                return tracing::warn!("{}", self.line(what, position));
            }
            (Start::Honour(_), _) => format!("the group's offset in {partition} was set by another program"),
            (Start::Begin(_), Some(stored)) if stored.topic_id != facts.topic_id => {
                format!("{partition} has been created anew")
            }
            (Start::Begin(_), None) if position.next > facts.low => {
                format!("the group has no offset in {partition}, and {RESET} is not earliest")
            }
            (Start::Resume(_), _) if facts.committed == Committed::Nothing => {
                format!("the group's offset in {partition} is gone, and the log has its own")
            }
            _ => return,
        };
        tracing::info!("{}", self.line(what, position));
    }

    fn line(&self, what: String, position: &Position) -> Printable<String> {
        Printable(format!(
            "source {}: {what}; reading from offset {}",
            self.outlet.source_name(),
            position.next
        ))
    }
}
