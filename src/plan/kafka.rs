//! Expands each Kafka channel into ordinary parts:
//!
//! ```text
//! sources -> log c -> sink c.kafka -> the topic -> source c.kafka -> log c.in -> sinks
//! ```
//!
//! No configured name has a dot, so these cannot collide with one.

use std::mem;

use flumen_ingest::Routing;
use flumen_wal::Options;

use super::{PlannedChannel, PlannedSink, PlannedSource};
use crate::channel::{Channel, Ends};

/// Bounds what an agent has read and not delivered. Its sinks end their files early when half of it is used.
const INBOUND_MAX_BYTES: u64 = 1 << 30;

pub(super) fn expand(channels: &mut Vec<PlannedChannel>, sources: &mut Vec<PlannedSource>) {
    for mut planned in mem::take(channels) {
        let Some(Ends { writer, reader }) = planned.channel.kafka.take() else {
            channels.push(planned);
            continue;
        };
        let (name, keys, inbound) =
            (format!("{}.kafka", planned.name), planned.keys.clone(), inbound(&mut planned));
        // A log that is left from an earlier source may have backlog.
        let is_fed = sources.iter().any(|source| source.channels.contains(&planned.name))
            || planned.channel.options.disk.stat(&planned.dir).is_ok();
        let after = is_fed.then(|| planned.name.clone());
        if is_fed || inbound.sinks.is_empty() {
            let (name, keys, channel) = (name.clone(), keys.clone(), planned.name.clone());
            planned.sinks.push(PlannedSink { name, keys, sink: writer, channel, cap: None });
            channels.push(planned);
        }
        if !inbound.sinks.is_empty() {
            let (routing, names) = (Routing::to_all(1), vec![inbound.name.clone()]);
            sources.push(PlannedSource { name, keys, source: reader, channels: names, routing, after });
            channels.push(inbound);
        }
    }
}

/// The log that is filled from the topic. It takes the channel's sinks over.
fn inbound(planned: &mut PlannedChannel) -> PlannedChannel {
    let Channel { options, dead_letter_bytes, .. } = &planned.channel;
    let options = Options { max_bytes: options.max_bytes.or(Some(INBOUND_MAX_BYTES)), ..options.clone() };
    let channel =
        Channel { options, dead_letter_bytes: *dead_letter_bytes, flume_dirs: Vec::new(), kafka: None };
    let (name, mut sinks) = (format!("{}.in", planned.name), mem::take(&mut planned.sinks));
    sinks.iter_mut().for_each(|sink| sink.channel.clone_from(&name));
    let (dir, keys) = (planned.dir.with_file_name(&name), planned.keys.clone());
    PlannedChannel { name, keys, dir, channel, sinks, groups: Vec::new() }
}
