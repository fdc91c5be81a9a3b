//! Sets of offsets.

use std::iter;
use std::ops::Range;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

/// A compressed set of offsets: a run costs a few bytes, a scattered offset two.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetSet(RoaringTreemap);

impl OffsetSet {
    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of offsets.
    pub fn len(&self) -> u64 {
        self.0.len()
    }

    /// The lowest offset.
    pub fn first(&self) -> Option<u64> {
        self.0.min()
    }

    /// The highest offset.
    pub fn last(&self) -> Option<u64> {
        self.0.max()
    }

    /// Adds a run of offsets.
    pub fn insert(&mut self, offsets: Range<u64>) {
        if offsets.end.checked_sub(offsets.start) == Some(1) {
            self.0.insert(offsets.start);
        } else {
            self.0.insert_range(offsets);
        }
    }

    /// Removes a run of offsets.
    pub fn remove(&mut self, offsets: Range<u64>) {
        self.0.remove_range(offsets);
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.0 |= &other.0;
    }

    /// Removes all of `other`.
    pub fn subtract(&mut self, other: &Self) {
        self.0 -= &other.0;
    }

    /// The longest runs, in ascending order.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        let parts = self.0.bitmaps().flat_map(|(high, bitmap)| {
            let (base, mut offsets) = (u64::from(high) << 32, bitmap.iter());
            iter::from_fn(move || offsets.next_range()).map(move |run| {
                base + u64::from(*run.start())..(base + u64::from(*run.end())).saturating_add(1)
            })
        });
        let mut parts = parts.peekable();
        iter::from_fn(move || {
            let mut run = parts.next()?;
            while let Some(next) = parts.next_if(|next| next.start == run.end) {
                run.end = next.end;
            }
            Some(run)
        })
    }
}

impl From<Range<u64>> for OffsetSet {
    fn from(offsets: Range<u64>) -> Self {
        let mut set = Self::default();
        set.insert(offsets);
        set
    }
}

/// Every offset below a low-water mark, and a set of those above it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Delivery {
    low_water: u64,
    above: OffsetSet,
}

impl Delivery {
    pub(crate) fn up_to(low_water: u64) -> Self {
        Self { low_water, above: OffsetSet::default() }
    }

    pub(crate) fn low_water(&self) -> u64 {
        self.low_water
    }

    pub(crate) fn count(&self) -> u64 {
        self.low_water + self.above.len()
    }

    pub(crate) fn add(&mut self, offsets: &OffsetSet) {
        self.above.merge(offsets);
        self.above.remove(0..self.low_water);
        let first = self.above.runs().next();
        if let Some(run) = first.filter(|run| run.start == self.low_water) {
            self.low_water = run.end;
            self.above.remove(run);
        }
        self.above.0.optimize();
    }

    /// Forgets what it says of offsets from `end` on, which must not count for the events that get them.
    pub(crate) fn clip(&mut self, end: u64) {
        self.low_water = self.low_water.min(end);
        self.above.0.remove_range(end..);
        self.add(&OffsetSet::default());
    }

    /// One past the highest delivered offset, and the undelivered ones below that.
    pub(crate) fn frontier(&self) -> (u64, OffsetSet) {
        let end = self.above.last().map_or(self.low_water, |highest| highest + 1);
        let mut holes = OffsetSet::from(self.low_water..end);
        holes.subtract(&self.above);
        (end, holes)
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
                delivery.add(&run.clone().into());
                model.extend(run.filter(|offset| *offset >= base));

                assert_eq!(delivery.low_water(), (base..).find(|offset| !model.contains(offset)).unwrap());
                assert_eq!(delivery.count(), base + model.len() as u64);
                let (end, holes) = delivery.frontier();
                let missing: Vec<_> = (base..end).filter(|offset| !model.contains(offset)).collect();
                assert_eq!(holes.runs().flatten().collect::<Vec<_>>(), missing, "seed {seed}");
            }
        }
    }
}
