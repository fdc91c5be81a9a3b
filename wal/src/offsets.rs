//! Sets of offsets.

use std::iter;
use std::ops::{Range, RangeBounds};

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
    pub fn remove(&mut self, offsets: impl RangeBounds<u64>) {
        self.0.remove_range(offsets);
    }

    /// Those of `offsets` that it holds, at a cost that does not grow with the set.
    pub fn within(&self, offsets: Range<u64>) -> Self {
        Self(Self::from(offsets).0 & &self.0)
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.0 |= &other.0;
    }

    /// Removes all of `other`.
    pub fn subtract(&mut self, other: &Self) {
        self.0 -= &other.0;
    }

    /// Stores each run in its smallest form.
    pub(crate) fn compact(&mut self) {
        self.0.optimize();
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

/// Sorts ranges, and joins those that touch.
pub(crate) fn join(ranges: &mut Vec<Range<u64>>) {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, range| {
        let touches = next.start <= range.end;
        if touches {
            range.end = range.end.max(next.end);
        }
        touches
    });
}
