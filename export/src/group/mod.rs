//! Sink groups: which of a channel's sinks takes the next events.
//!
//! Each sink keeps its own thread and claims for itself, so none waits for another's destination. A
//! group only says who may claim. Delivery state is the log's, so no choice of a group can lose an event.

mod keys;
mod seat;

use std::time::Duration;

pub use keys::PROCESSORS;
pub(crate) use seat::{Seat, Verdict};

/// Sinks of one channel that share its events by a policy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    /// Their names. For failover, the preferred one is first.
    pub sinks: Vec<String>,
    /// Who gets which events.
    pub policy: Policy,
}

/// How the sinks of a group share events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// Whichever asks first gets them, as with no group.
    Compete,
    /// The first that works gets all.
    Failover {
        /// The longest that a sink rests after a failure.
        max_penalty: Duration,
    },
    /// They take turns.
    Balance {
        /// Whether chance picks the next.
        is_random: bool,
        /// Without it, a sink that has failed is tried again as soon as a lone one would be.
        max_penalty: Option<Duration>,
    },
}

impl Policy {
    /// What a configuration calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Compete => "default",
            Self::Failover { .. } => "failover",
            Self::Balance { is_random: false, .. } => "round_robin",
            Self::Balance { is_random: true, .. } => "random",
        }
    }

    fn max_penalty(self) -> Option<Duration> {
        match self {
            Self::Compete => None,
            Self::Failover { max_penalty } => Some(max_penalty),
            Self::Balance { max_penalty, .. } => max_penalty,
        }
    }
}
