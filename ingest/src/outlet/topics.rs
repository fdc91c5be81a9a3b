//! Marks the Kafka topics that events have come from, so that no sink sends them back there.

use flumen_component::Printable;
use flumen_wal::{Batch, Change, Log, Result};
use flumen_wire::kafka::{is_topic_name, source_topic_key};

use super::Outlet;

/// Senders can name any number of topics, and a mark stays for good.
const MAX_TOPICS: usize = 4096;

fn is_marked(log: &Log, key: &str) -> Result<bool> {
    Ok(log.inspect(|state| state.get::<u64>(key))?.is_some())
}

impl Outlet {
    /// Call it before events of this topic are sent.
    pub(crate) fn mark_topic(&self, topic: &str) -> Result<()> {
        let key = source_topic_key(topic);
        for log in &self.logs {
            if !is_marked(log, &key)? {
                drop(log.record(&[Change::put(&key, &0u64)])?);
            }
        }
        Ok(())
    }

    /// The same for events that a Kafka source has read on an earlier hop, which shows in their `partition` and
    /// `offset`. No interceptor has seen them yet, so a topic that one of ours chooses is still followed.
    pub(crate) fn mark_origins(&mut self, batch: &Batch<'_>, topic_header: Option<&str>) -> Result<()> {
        let mut last = "";
        for (_, own) in batch.iter().take(if batch.shares_all_headers() { 1 } else { usize::MAX }) {
            let header = |wanted: &str| {
                let mut headers = own.clone().chain(batch.shared_headers());
                headers.find(|(name, _)| *name == wanted).map(|(_, value)| value)
            };
            let is_number = |name| header(name).is_some_and(|value| value.parse::<u64>().is_ok());
            for topic in ["topic"].into_iter().chain(topic_header).filter_map(header) {
                if topic != last && is_number("partition") && is_number("offset") && is_topic_name(topic) {
                    self.mark_origin(topic)?;
                    last = topic;
                }
            }
        }
        Ok(())
    }

    fn mark_origin(&mut self, topic: &str) -> Result<()> {
        let key = source_topic_key(topic);
        for log in &self.logs {
            if self.has_too_many_topics || is_marked(log, &key)? {
                continue;
            }
            if log.inspect(|state| state.under::<u64>(&source_topic_key("")))?.len() < MAX_TOPICS {
                return self.mark_topic(topic);
            }
            self.has_too_many_topics = true;
            tracing::warn!(
                "source {}: events have come from {MAX_TOPICS} Kafka topics, and a Kafka sink may send those of \
                 further ones back; give it allowTopicOverride = false",
                Printable(&self.source_name)
            );
        }
        Ok(())
    }
}
