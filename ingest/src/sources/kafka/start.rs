//! Where reading starts in a partition: at the log's position, or at the group's offset.
//!
//! A *run* is a stretch in which a partition's offsets only grow. A reset, a re-created topic or a gap begins
//! a new one, under a random number that the members pass on in their commits. Offsets are compared only
//! within one run.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// Where the log stands in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    pub topic_id: u128,
    pub run: u64,
    /// The offset to read from.
    pub next: i64,
    pub times: Times,
}

/// What the timestamps of the records that were read say about those to come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Times {
    latest_ms: i64,
    /// The most by which a record was older than one before it.
    lateness_ms: i64,
}

impl Times {
    #[inline]
    pub(super) fn note(&mut self, time_ms: Option<i64>) {
        let time_ms = time_ms.unwrap_or_default().max(0);
        self.latest_ms = self.latest_ms.max(time_ms);
        self.lateness_ms = self.lateness_ms.max(self.latest_ms - time_ms);
    }

    /// No record to come is expected to be older.
    fn floor_ms(self) -> i64 {
        self.latest_ms.saturating_sub(self.lateness_ms).max(0)
    }
}

impl crate::Position for Position {
    fn progress(&self) -> u64 {
        self.next as u64
    }
}

/// A commit of ours. All but the offset is in its metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Mark {
    pub offset: i64,
    pub topic_id: u128,
    pub run: u64,
    /// The source that made it.
    pub writer: u64,
    pub times: Times,
}

impl Mark {
    /// `scope` names the cluster and the group. Tools that copy or translate offsets keep their metadata, so
    /// that is valid only for one offset of one group.
    pub(super) fn metadata(&self, scope: &str) -> String {
        let Self { offset, topic_id, run, writer, times: Times { latest_ms, lateness_ms } } = self;
        let check = xxh3_64(format!("{scope} {offset}").as_bytes());
        format!("flumen {topic_id:x} {run:x} {writer:x} {latest_ms:x} {lateness_ms:x} {check:x}")
    }
}

/// What the group has for a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Committed {
    Nothing,
    /// By an operator's reset, or by another program.
    Foreign(i64),
    Ours(Mark),
}

impl Committed {
    pub(super) fn read(offset: i64, metadata: &str, scope: &str) -> Self {
        let mut numbers = metadata.split(' ').skip(1).map_while(|word| u128::from_str_radix(word, 16).ok());
        let mut next = || numbers.next().unwrap_or_default();
        let (topic_id, run, writer) = (next(), next() as u64, next() as u64);
        let times = Times { latest_ms: next() as i64, lateness_ms: next() as i64 };
        let mark = Mark { offset, topic_id, run, writer, times };
        if mark.metadata(scope) == metadata { Self::Ours(mark) } else { Self::Foreign(offset) }
    }
}

/// Where to start in a partition that neither the log nor the group knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fallback {
    Earliest,
    Latest,
    /// The operator has to choose, for this reason.
    Refuse(&'static str),
}

/// All that is known of a partition.
#[derive(Debug, Clone, Copy)]
pub(super) struct Facts {
    pub topic_id: u128,
    /// The offsets that the broker has.
    pub low: i64,
    pub high: i64,
    /// Where the records from before the source end: at `high`, unless a channel may have written some since.
    pub old_end: i64,
    /// The offset that the client has fallen back to by itself, while it was reading.
    pub went_back: Option<i64>,
    /// Whether it was created after the source first ran.
    pub is_new: bool,
    pub stored: Option<Position>,
    pub committed: Committed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// At the log's position.
    Resume(Position),
    /// At the offset of a member that has got further.
    Join(Mark),
    /// In a new run, at a foreign commit.
    Honour(i64),
    /// In a new run.
    Begin(i64),
    /// At the oldest record, since so many offsets before it have been removed unread.
    AfterGap(i64),
    /// At the first record of this time or later, since the partition has lost its end.
    Retrace(i64),
    Refuse(&'static str),
}

impl Facts {
    /// A position in a new run, which keeps what is known of the topic's times.
    pub(super) fn new_run(&self, next: i64) -> Position {
        Position { topic_id: self.topic_id, run: flumen_host::random(), next, times: self.times() }
    }

    fn times(&self) -> Times {
        let stored = self.stored.map(|stored| (stored.topic_id, stored.times));
        let marked = match self.committed {
            Committed::Ours(mark) => Some((mark.topic_id, mark.times)),
            _ => None,
        };
        let known = stored.into_iter().chain(marked).filter(|(topic_id, _)| *topic_id == self.topic_id);
        known.fold(Times::default(), |all, (_, times)| Times {
            latest_ms: all.latest_ms.max(times.latest_ms),
            lateness_ms: all.lateness_ms.max(times.lateness_ms),
        })
    }

    pub(super) fn start(&self, fallback: Fallback) -> Start {
        let Self { topic_id, low, high, old_end, .. } = *self;
        let stored = self.stored.filter(|stored| stored.topic_id == topic_id);
        let retrace = Start::Retrace(self.times().floor_ms());
        if let Some(offset) = self.went_back {
            // Any offset but the first is where the leader says that its log differs. A topic with no id may be new.
            let has_lost_end = topic_id != 0 && stored.is_some_and(|stored| stored.next > high);
            return if has_lost_end && offset <= low { retrace } else { Start::Begin(offset) };
        }
        let (start, offset) = match (self.committed, stored) {
            (Committed::Foreign(offset), _) => (Start::Honour(offset.min(high)), offset.min(high)),
            (Committed::Ours(mark), Some(stored)) if stored.run == mark.run && stored.next >= mark.offset => {
                (Start::Resume(stored), stored.next)
            }
            (Committed::Ours(mark), _) if mark.topic_id == topic_id => (Start::Join(mark), mark.offset),
            // The group's offsets have expired.
            (_, Some(stored)) => (Start::Resume(stored), stored.next),
            (Committed::Nothing, None) if self.stored.is_none() && !self.is_new && low < old_end => {
                return match fallback {
                    Fallback::Earliest => Start::Begin(low),
                    Fallback::Latest => Start::Begin(old_end),
                    Fallback::Refuse(reason) => Start::Refuse(reason),
                };
            }
            _ => return Start::Begin(low),
        };
        match offset {
            _ if offset < low => Start::AfterGap(low - offset),
            _ if offset > high => retrace,
            _ => start,
        }
    }
}

#[cfg(test)]
mod tests {
    use Committed::{Foreign, Nothing, Ours};

    use super::*;

    const OLD_TOPIC: u128 = 6;
    const TOPIC: u128 = 7;
    const TIMES: Times = Times { latest_ms: 1240, lateness_ms: 6 };

    fn at(run: u64, next: i64) -> Position {
        Position { topic_id: TOPIC, run, next, times: TIMES }
    }

    fn mark(run: u64, offset: i64) -> Mark {
        Mark { offset, topic_id: TOPIC, run, writer: 9, times: TIMES }
    }

    fn facts(stored: Option<Position>, committed: Committed) -> Facts {
        Facts {
            topic_id: TOPIC,
            low: 10,
            high: 100,
            old_end: 100,
            went_back: None,
            is_new: false,
            stored,
            committed,
        }
    }

    #[test]
    fn each_case_starts_where_nothing_is_skipped() {
        let (old_position, old_mark) =
            (Position { topic_id: OLD_TOPIC, ..at(1, 50) }, Mark { topic_id: OLD_TOPIC, ..mark(1, 50) });
        for (case, stored, committed, wanted) in [
            ("killed before the commit", Some(at(1, 50)), Ours(mark(1, 40)), Start::Resume(at(1, 50))),
            ("stopped in order", Some(at(1, 50)), Ours(mark(1, 50)), Start::Resume(at(1, 50))),
            ("another member went on", Some(at(1, 50)), Ours(mark(1, 60)), Start::Join(mark(1, 60))),
            ("a new member", None, Ours(mark(1, 60)), Start::Join(mark(1, 60))),
            ("a reset", Some(at(1, 50)), Foreign(20), Start::Honour(20)),
            ("a reset past the end", Some(at(1, 50)), Foreign(900), Start::Honour(100)),
            ("another member took up a reset", Some(at(1, 50)), Ours(mark(2, 30)), Start::Join(mark(2, 30))),
            ("expired offsets", Some(at(1, 50)), Nothing, Start::Resume(at(1, 50))),
            ("a re-created topic", Some(old_position), Nothing, Start::Begin(10)),
            ("a commit from before that", None, Ours(old_mark), Start::Begin(10)),
            ("the same, come late", Some(at(2, 30)), Ours(old_mark), Start::Resume(at(2, 30))),
            ("retention overtook the log", Some(at(1, 4)), Ours(mark(1, 2)), Start::AfterGap(6)),
            ("retention overtook Flume", None, Foreign(3), Start::AfterGap(7)),
            ("the broker lost records", Some(at(1, 120)), Ours(mark(1, 90)), Start::Retrace(1234)),
            ("the same, for a new member", None, Ours(mark(1, 120)), Start::Retrace(1234)),
            ("a new group", None, Nothing, Start::Begin(100)),
        ] {
            assert_eq!(facts(stored, committed).start(Fallback::Latest), wanted, "{case}");
        }
    }

    #[test]
    fn the_fallback_is_only_for_records_from_before_the_source() {
        let (unknown, refuse) = (facts(None, Nothing), Fallback::Refuse("why"));
        assert_eq!(unknown.start(Fallback::Earliest), Start::Begin(10));
        assert_eq!(unknown.start(refuse), Start::Refuse("why"));
        assert_eq!(Facts { old_end: 10, ..unknown }.start(refuse), Start::Begin(10));
        assert_eq!(Facts { old_end: 60, ..unknown }.start(Fallback::Latest), Start::Begin(60));
        assert_eq!(Facts { is_new: true, ..unknown }.start(Fallback::Latest), Start::Begin(10));
    }

    #[test]
    fn a_partition_that_goes_back_is_retraced_only_if_it_has_lost_its_end() {
        let lost = Facts { went_back: Some(10), ..facts(Some(at(1, 120)), Ours(mark(1, 120))) };
        let without_id = Some(Position { topic_id: 0, ..at(1, 120) });
        for (facts, wanted) in [
            (lost, Start::Retrace(1234)),
            (Facts { went_back: Some(70), ..lost }, Start::Begin(70)),
            (Facts { high: 130, ..lost }, Start::Begin(10)),
            (Facts { topic_id: 0, stored: without_id, ..lost }, Start::Begin(10)),
        ] {
            assert_eq!(facts.start(Fallback::Latest), wanted);
        }
    }

    #[test]
    fn times_allow_for_late_records_and_outlive_a_run_but_not_a_topic() {
        let mut times = Times::default();
        [500, 470, 900].into_iter().for_each(|time_ms| times.note(Some(time_ms)));
        assert_eq!(times.floor_ms(), 870);
        times.note(None);
        assert_eq!(times.floor_ms(), 0);

        let joined = facts(None, Ours(mark(1, 60)));
        assert_eq!(joined.new_run(60).times, TIMES);
        assert_eq!(facts(Some(at(1, 50)), Foreign(20)).new_run(20).times, TIMES);
        assert_eq!(Facts { topic_id: OLD_TOPIC, ..joined }.new_run(0).times, Times::default());
    }

    #[test]
    fn a_mark_is_ours_only_for_its_offset_and_group() {
        let ours = Mark { offset: 5, topic_id: u128::MAX, run: u64::MAX, writer: 0, times: TIMES };
        let metadata = ours.metadata("cluster/group");
        assert_eq!(Committed::read(5, &metadata, "cluster/group"), Ours(ours));
        assert_eq!(Committed::read(6, &metadata, "cluster/group"), Foreign(6));
        assert_eq!(Committed::read(5, &metadata, "mirror/group"), Foreign(5));
        for other in ["", "flumen", "flumen x y z", &metadata[1..], "ü 1 2 3 4"] {
            assert_eq!(Committed::read(5, other, "cluster/group"), Foreign(5));
        }
    }
}
