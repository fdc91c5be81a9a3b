//! What the log remembers beside its events: positions, intents and delivery.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::delivery::Delivery;
use crate::frame::Label;
use crate::offsets::join;
use crate::times::Times;
use crate::{Error, OffsetSet, Result};

/// A change to the [`State`]. It commits in the same frame as the batch that it is given with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Stores a value under a key.
    Put(String, Vec<u8>),
    /// Forgets a key.
    Delete(String),
    /// Marks events as delivered, which lets retention remove them.
    Deliver(OffsetSet),
    /// The same for events that are lost.
    WriteOff(Range<u64>),
    /// The same for all events before this offset, as [`Log::skip`](crate::Log::skip) records it.
    Skip(u64),
    /// Makes the events from this offset on undelivered, as [`Log::rewind`](crate::Log::rewind) records it.
    Rewind(u64),
    /// Stays in its frame, for [`Reader::notes`](crate::Reader::notes), and takes no room in the state.
    Note(String, Vec<u8>),
}

impl Change {
    /// Stores `value` under `key`, for [`State::get`] to read.
    pub fn put(key: impl Into<String>, value: &impl Serialize) -> Self {
        Self::Put(key.into(), encode(value))
    }

    /// Notes `value` under `topic`.
    pub fn note(topic: impl Into<String>, value: &impl Serialize) -> Self {
        Self::Note(topic.into(), encode(value))
    }

    /// The highest offset that it is done with.
    pub(crate) fn last_offset(&self) -> Option<u64> {
        match self {
            Self::Put(..) | Self::Delete(_) | Self::Rewind(_) | Self::Note(..) => None,
            Self::Skip(end) => end.checked_sub(1),
            Self::Deliver(offsets) => offsets.last(),
            Self::WriteOff(offsets) => offsets.clone().next_back(),
        }
    }
}

/// The sum of all changes. Every segment begins with a copy, so it should stay small.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    values: BTreeMap<String, Vec<u8>>,
    pub(crate) delivery: Delivery,
    /// The offsets that were written off.
    pub(crate) lost: Vec<Range<u64>>,
    /// The end offset at the last rewind.
    rewound_at: u64,
    generation: u64,
    pub(crate) times: Times,
}

impl State {
    /// The value under `key`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.values.get(key).map(|value| decode(key, value)).transpose()
    }

    /// The keys that begin with `prefix`, in order, with their values.
    pub fn under<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        self.values
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(prefix))
            .map(|(key, value)| Ok((key.clone(), decode(key, value)?)))
            .collect()
    }

    /// Those of `offsets` that are done with: delivered, skipped or lost.
    pub fn delivered(&self, offsets: Range<u64>) -> OffsetSet {
        self.delivery.within(offsets)
    }

    /// How many events before `end` are not.
    pub fn undelivered_before(&self, end: u64) -> u64 {
        let mut before = self.delivery.clone();
        before.clip(end);
        end.saturating_sub(before.count())
    }

    /// The offset of the oldest event that is not.
    pub fn oldest_undelivered(&self) -> u64 {
        self.delivery.low_water()
    }

    /// No event from this offset on has been made undelivered again.
    pub fn rewound_at(&self) -> u64 {
        self.rewound_at
    }

    /// Changes with every rewind. It goes by the clock, so a restored copy of the log does not count up to
    /// one that has been used.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Takes in a batch and its changes.
    pub(crate) fn apply(&mut self, label: Label, changes: &[Change]) {
        self.times.note(label);
        for change in changes {
            match change {
                Change::Put(key, value) => drop(self.values.insert(key.clone(), value.clone())),
                Change::Delete(key) => drop(self.values.remove(key)),
                Change::Deliver(offsets) => self.delivery.add(offsets),
                Change::WriteOff(offsets) => {
                    self.delivery.add_span(offsets.clone());
                    self.lost.push(offsets.clone());
                    join(&mut self.lost);
                }
                Change::Skip(end) => self.delivery.add_span(0..*end),
                Change::Rewind(start) => {
                    self.delivery.clip(*start);
                    self.rewound_at = label.first_offset;
                    self.generation = self.generation.wrapping_add(1).max(label.time_ms as u64);
                }
                Change::Note(..) => {}
            }
        }
    }
}

pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    postcard::to_stdvec(value).expect("postcard encodes any value of known length")
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    postcard::from_bytes(value).map_err(|_| Error::Undecodable(key.to_owned()))
}
