//! Which offsets are done with.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::OffsetSet;
use crate::offsets::join;

/// Every offset below a low-water mark, and some above it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Delivery {
    low_water: u64,
    above: OffsetSet,
    /// Also above it, and in order. A set grows with its span, and damage can span any number.
    spans: Vec<Range<u64>>,
}

impl Delivery {
    pub(crate) fn up_to(low_water: u64) -> Self {
        Self { low_water, ..Self::default() }
    }

    pub(crate) fn low_water(&self) -> u64 {
        self.low_water
    }

    pub(crate) fn count(&self) -> u64 {
        self.low_water + self.above.len() + self.spans.iter().map(|span| span.end - span.start).sum::<u64>()
    }

    /// The first run of offsets that it lacks.
    pub(crate) fn first_hole(&self) -> Range<u64> {
        let next = self.above.first().into_iter().chain(self.spans.first().map(|span| span.start)).min();
        self.low_water..next.unwrap_or(u64::MAX)
    }

    /// Those of `offsets` that it has.
    pub(crate) fn within(&self, offsets: Range<u64>) -> OffsetSet {
        let mut set = self.above.within(offsets.clone());
        for span in self.spans.iter().chain([&(0..self.low_water)]) {
            set.insert(span.start.max(offsets.start)..span.end.min(offsets.end));
        }
        set
    }

    pub(crate) fn add(&mut self, offsets: &OffsetSet) {
        self.above.merge(offsets);
        self.settle();
        self.above.compact();
    }

    pub(crate) fn add_span(&mut self, offsets: Range<u64>) {
        self.spans.push(offsets);
        self.settle();
    }

    /// Forgets what it says of offsets from `end` on, which must not count for the events that get them.
    pub(crate) fn clip(&mut self, end: u64) {
        self.low_water = self.low_water.min(end);
        self.above.remove(end..);
        self.spans.iter_mut().for_each(|span| span.end = span.end.min(end));
        self.settle();
    }

    /// Leaves each offset in one place, and raises the mark as far as it goes.
    fn settle(&mut self) {
        join(&mut self.spans);
        self.spans.iter().for_each(|span| self.above.remove(span.clone()));
        loop {
            self.above.remove(..self.low_water);
            let reaches = |run: &Range<u64>| run.start <= self.low_water;
            let run = match self.spans.first().is_some_and(reaches) {
                true => self.spans.remove(0),
                false => self.above.runs().next().filter(reaches).unwrap_or_default(),
            };
            if run.is_empty() {
                return;
            }
            self.low_water = self.low_water.max(run.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn delivery_matches_a_plain_set_across_the_32_bit_boundary() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let base = (1 << 32) - 40;
            let (mut delivery, mut model) = (Delivery::up_to(base), BTreeSet::new());
            for _ in 0..40 {
                let start = base - 5 + rng.u64(0..90);
                let run = start..start + rng.u64(0..12);
                if rng.bool() {
                    delivery.add(&run.clone().into())
                } else {
                    delivery.add_span(run.clone())
                }
                model.extend(run.filter(|offset| *offset >= base));

                let low_water = (base..).find(|offset| !model.contains(offset)).unwrap();
                let hole = low_water..model.range(low_water..).next().copied().unwrap_or(u64::MAX);
                assert_eq!(
                    (delivery.first_hole(), delivery.count()),
                    (hole, base + model.len() as u64),
                    "seed {seed}"
                );
                let within: Vec<_> = delivery.within(base + 10..base + 60).runs().flatten().collect();
                assert!(within.iter().eq(model.range(base + 10..base + 60)), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_vast_span_takes_no_room() {
        let mut delivery = Delivery::up_to(0);
        delivery.add_span(5..1 << 60);
        delivery.add(&(0..5).into());
        assert_eq!(delivery, Delivery::up_to(1 << 60));
    }
}
