//! What Kafka's source, sink and channel share: Java's client settings as librdkafka's, and its log.

mod brokers;
mod client;
mod jaas;
mod log;
mod sasl;
mod table;
mod tls;

#[cfg(test)]
mod tests;

pub use brokers::Brokers;
pub use client::{Client, Role};
pub use log::ClientLog;

use flumen_component::{Section, Value};

/// The key under which a source notes in its logs that events come from `topic`, before the first such
/// event. A sink does not follow a header that names this topic, since the events would come round again.
///
/// It is a mark in the log and no header, so that no destination ever sees it. Its value is a `u64`, of no meaning.
pub fn source_topic_key(topic: &str) -> String {
    format!("kafka-topic/{topic}")
}

/// Whether a broker would take `name` for a topic.
pub fn is_topic_name(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(is_legal) && name != "." && name != ".."
}

/// What [`is_topic_name`] asks for.
pub const TOPIC_NAME_RULE: &str =
    "a topic's name has up to 249 letters, digits, dots, hyphens and underscores";

/// The value of `key`, or else that of the name it had before Flume 1.7. `None` once a problem is reported.
pub fn or_old<T: Value>(section: &mut Section<'_>, key: &str, old_key: &str) -> Option<Option<T>> {
    let (new, old) = (section.get(key), section.get(old_key));
    if section.is_set(key) && section.is_set(old_key) {
        section.warn(old_key, format_args!("ignored, since {key} is set"));
    }
    Some(new?.or(old?))
}
