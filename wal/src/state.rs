//! What the log remembers beside its events: positions, intents and delivery.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::delivery::Delivery;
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
}

impl Change {
    /// Stores `value` under `key`, for [`State::get`] to read.
    pub fn put(key: impl Into<String>, value: &impl Serialize) -> Self {
        Self::Put(key.into(), encode(value))
    }

    /// The highest offset that it is done with.
    pub(crate) fn last_offset(&self) -> Option<u64> {
        match self {
            Self::Put(..) | Self::Delete(_) => None,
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

    pub(crate) fn apply(&mut self, changes: &[Change]) {
        for change in changes {
            match change {
                Change::Put(key, value) => drop(self.values.insert(key.clone(), value.clone())),
                Change::Delete(key) => drop(self.values.remove(key)),
                Change::Deliver(offsets) => self.delivery.add(offsets),
                Change::WriteOff(offsets) => self.delivery.add_span(offsets.clone()),
            }
        }
    }
}

pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    postcard::to_stdvec(value).expect("postcard encodes any value of known length")
}

fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    postcard::from_bytes(value).map_err(|_| Error::Undecodable(key.to_owned()))
}
