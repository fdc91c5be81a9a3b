//! The events of topics that take none for now, such as one that is missing or denied.
//!
//! Other topics go on. A blocked one is tried with its oldest event alone, and the rest follow that in order.

use std::collections::BTreeMap;

use flumen_component::Retry;
use flumen_host::Instant;
use flumen_wal::OffsetSet;

/// Senders can name any number of topics. The events of further ones become dead letters.
const MAX_TOPICS: usize = 100;

/// The sink stops at this many, which bounds their memory.
const MAX_EVENTS: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct Blocked(BTreeMap<String, Topic>);

#[derive(Default)]
struct Topic {
    waiting: OffsetSet,
    /// The event that is on its way, and so not waiting.
    probe: Option<u64>,
    retry: Retry,
    /// Whether a header has named it.
    is_chosen: bool,
}

impl Blocked {
    pub(super) fn can_hold(&self, name: &str) -> bool {
        self.0.len() < MAX_TOPICS || self.0.contains_key(name)
    }

    pub(super) fn block(&mut self, name: &str, is_chosen: bool, offset: u64, cause: String) {
        let topic = self.0.entry(name.to_owned()).or_insert_with(|| Topic { is_chosen, ..Topic::default() });
        topic.waiting.insert(offset..offset + 1);
        topic.is_chosen &= is_chosen;
        // The records of a batch fail together, which is one attempt.
        if topic.probe.take_if(|probe| *probe == offset).is_some() || !topic.retry.is_failing() {
            topic.retry.failed_quietly(cause);
        }
    }

    /// Keeps the event if its topic is blocked, unless it is the probe.
    pub(super) fn holds_back(&mut self, name: &str, offset: u64) -> bool {
        let topic = self.0.get_mut(name).filter(|topic| topic.probe != Some(offset));
        topic.map(|topic| topic.waiting.insert(offset..offset + 1)).is_some()
    }

    /// Adds the oldest event of each topic that has rested to `unsent`.
    pub(super) fn probe(&mut self, unsent: &mut OffsetSet) {
        for topic in self.0.values_mut().filter(|topic| topic.probe.is_none()) {
            if let (None, Some(oldest)) = (topic.retry.resting_until(), topic.waiting.first()) {
                topic.waiting.remove(..=oldest);
                topic.probe = Some(oldest);
                unsent.insert(oldest..oldest + 1);
            }
        }
    }

    pub(super) fn next_probe(&self) -> Option<Instant> {
        let resting = self.0.values().filter(|topic| topic.probe.is_none());
        resting.map(|topic| topic.retry.resting_until().unwrap_or_else(Instant::now)).min()
    }

    /// Ends the block of each topic whose probe has met another fate, and adds its events to `unsent`.
    pub(super) fn release(&mut self, is_through: impl Fn(u64) -> bool, unsent: &mut OffsetSet) {
        for (_, topic) in self.0.extract_if(.., |_, topic| topic.probe.is_some_and(&is_through)) {
            unsent.merge(&topic.waiting);
        }
    }

    /// Hands over the events of the topics that headers have named, if they reach back to before `end`.
    pub(super) fn give_up_chosen(&mut self, end: u64, mut refuse: impl FnMut(&OffsetSet, String)) {
        let is_old = |topic: &Topic| topic.waiting.first().is_some_and(|oldest| oldest < end);
        for (_, topic) in self.0.extract_if(.., |_, topic| topic.is_chosen && is_old(topic)) {
            refuse(&topic.waiting, topic.retry.cause().unwrap_or_default().to_owned());
        }
    }

    pub(super) fn has_room(&self) -> bool {
        // Topics that no header has named are held beyond the bound, and escapes for time can make many.
        self.0.len() < 2 * MAX_TOPICS
            && self.0.values().map(|topic| topic.waiting.len()).sum::<u64>() < MAX_EVENTS
    }

    pub(super) fn trouble(&self) -> Option<&str> {
        self.0.values().find_map(|topic| topic.retry.cause())
    }
}
