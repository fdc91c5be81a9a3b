//! Tells which partitions of a drain have reported their end.
//!
//! A report has a partition's number and not its topic, and a partition may report many times. So one counts
//! only while no other partition of that number is fetched. If some are left over, they take turns.

use std::collections::BTreeMap;

use super::member::Partition;

#[derive(Default)]
pub(super) struct Ends {
    /// For each number that is fetched its partition, or `None` if there are several.
    fetched: BTreeMap<i32, Option<Partition>>,
    /// The fewest reports that are still to come.
    awaited: usize,
    takes_turns: bool,
}

impl Ends {
    /// Begins a round, and leaves in `wanted` what is to be fetched in it.
    pub(super) fn choose(&mut self, wanted: &mut Vec<(&Partition, i64)>) {
        self.fetched.clear();
        wanted.retain(|&(partition, _)| {
            let is_alone = !self.fetched.contains_key(&partition.number);
            let is_fetched = is_alone || !self.takes_turns;
            if is_fetched {
                self.fetched.insert(partition.number, is_alone.then(|| partition.clone()));
            }
            is_fetched
        });
        self.awaited = wanted.len();
    }

    /// Takes a report, and returns its partition if that is certain.
    pub(super) fn hear(&mut self, number: i32) -> Option<Partition> {
        self.awaited = self.awaited.saturating_sub(1);
        self.takes_turns |= self.is_round_over();
        self.fetched.get(&number)?.clone()
    }

    /// Whether no more reports may come, so that what is left has to be chosen anew.
    pub(super) fn is_round_over(&self) -> bool {
        self.awaited == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_ends_no_partition_but_its_own() {
        let [a0, a1, b0] =
            [("a", 0), ("a", 1), ("b", 0)].map(|(topic, number)| Partition { topic: topic.into(), number });
        let (mut ends, mut wanted) = (Ends::default(), vec![(&a0, 0), (&a1, 0), (&b0, 0)]);
        ends.choose(&mut wanted);
        assert_eq!(wanted.len(), 3);
        assert_eq!([1, 1, 0].map(|number| ends.hear(number)), [Some(a1.clone()), Some(a1.clone()), None]);
        assert!(ends.is_round_over());

        let mut wanted = vec![(&a0, 0), (&b0, 0)];
        ends.choose(&mut wanted);
        assert_eq!((wanted, ends.hear(0)), (vec![(&a0, 0)], Some(a0.clone())));
        assert!(ends.is_round_over());
    }
}
