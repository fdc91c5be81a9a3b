//! Turns a syslog message into an event, with the headers of the type of source that got it.

use std::sync::Arc;

use flumen_component::Value;

use super::clock::Clock;
use super::format::Format;
use super::message::{self, Fields, Time};
use crate::gather::Gatherer;

const STATUS: &str = "flume.syslog.status";

/// Flume has two parsers, whose results differ in small ways.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    OnePort,
    Multiport,
}

/// The fields that stay in the body.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Kept {
    all: bool,
    priority: bool,
    version: bool,
    time: bool,
    host: bool,
    /// Whether a word was none of these. Flume passes over it.
    pub has_unknown: bool,
}

impl Value for Kept {
    const TYPE: &'static str = "none, all, or fields";

    fn parse(text: &str) -> Result<Self, String> {
        let mut kept = Self::default();
        for word in text.to_ascii_lowercase().split([' ', ',', '\t']).filter(|word| !word.is_empty()) {
            match word {
                "none" | "false" => {}
                "all" | "true" => kept.all = true,
                "priority" => kept.priority = true,
                "version" => kept.version = true,
                "timestamp" => kept.time = true,
                "hostname" => kept.host = true,
                _ => kept.has_unknown = true,
            }
        }
        Ok(kept)
    }
}

#[derive(Clone)]
pub(super) struct Maker {
    pub dialect: Dialect,
    pub kept: Kept,
    pub format: Option<Arc<Format>>,
    pub clock: Clock,
}

impl Maker {
    /// Adds the event of `message`, which has the headers of its `sender` too. An empty one has none.
    pub(super) fn add(
        &mut self,
        message: &[u8],
        is_cut: bool,
        sender: &[(String, String)],
        events: &mut Gatherer,
    ) {
        if message.is_empty() {
            return;
        }
        let is_multiport = self.dialect == Dialect::Multiport;
        let own_format = self.format.as_ref().and_then(|format| format.fields(message, &self.clock.zone));
        let fields = own_format.or_else(|| message::fields(message, is_multiport));
        let priority = message::priority(message).filter(|_| fields.is_some() || !is_multiport);

        let [mut facility, mut severity, mut time] = [itoa::Buffer::new(); 3];
        let (mut headers, mut count) = ([("", ""); 7], 0);
        let mut set = |name, value| {
            // A header that the user has named for the sender wins.
            if sender.iter().all(|(taken, _)| taken != name) {
                headers[count] = (name, value);
                count += 1;
            }
        };
        if let Some(priority) = priority.or((!is_multiport).then_some(0)) {
            set("Facility", facility.format(priority / 8));
            set("Severity", severity.format(priority % 8));
        }
        if let Some(fields) = &fields {
            if !fields.priority.is_empty() {
                set(if is_multiport { "Priority" } else { "priority" }, fields.priority);
            }
            if is_multiport || fields.host != "-" {
                set("host", fields.host);
            }
            let now_ms = (is_multiport && fields.time == Time::Absent).then(flumen_host::now_ms);
            if let Some(ms) = now_ms.or_else(|| self.clock.ms_of(fields.time, flumen_host::now_ms)) {
                set("timestamp", time.format(ms));
            }
            if let Some(version) = fields.version {
                set(if is_multiport { "Version" } else { "version" }, version);
            }
        }
        match priority {
            None => set(STATUS, "Invalid"),
            Some(_) if is_cut => set(STATUS, "Incomplete"),
            Some(_) => {}
        }

        let headers =
            sender.iter().map(|(name, value)| (&**name, &**value)).chain(headers[..count].iter().copied());
        match fields.filter(|fields| !self.kept.all && !fields.rest.is_empty()) {
            None => events.push(message, headers),
            Some(fields) if self.kept == Kept::default() => events.push(fields.rest, headers),
            Some(fields) => events.push(&self.kept.before_rest(&fields), headers),
        }
    }
}

impl Kept {
    fn before_rest(self, fields: &Fields<'_>) -> Vec<u8> {
        let mut body = Vec::with_capacity(fields.rest.len() + 128);
        let mut add = |is_kept: bool, parts: &[&[u8]]| {
            parts.iter().filter(|_| is_kept).for_each(|part| body.extend(*part))
        };
        add(self.priority, &[b"<", fields.priority.as_bytes(), b">"]);
        add(self.version && fields.version.is_some(), &[fields.version.unwrap_or_default().as_bytes(), b" "]);
        add(self.time, &[fields.time_text, b" "]);
        add(self.host, &[fields.host.as_bytes(), b" "]);
        add(true, &[fields.rest]);
        body
    }
}
