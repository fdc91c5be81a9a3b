//! The serializers that write a line for each event.

use std::fmt;
use std::io::{self, Write};

use flumen_component::{Kind, settings};
use flumen_wal::{Event, Events};
use serde::{Deserialize, Serialize};

use super::serializer::{Serializer, write_each};
use crate::json;

settings! {
    struct Settings {
        /// Ends each event with a line feed.
        appends_newline: bool = "appendNewline" or "true",
    }
}

pub(super) const TEXT: Kind<Box<dyn Serializer>> = Kind {
    names: &["text", "org.apache.flume.serialization.BodyTextEventSerializer$Builder"],
    about: "Each body, as it is.",
    keys: Settings::KEYS,
    ignored: &[],
    build: |section, _| {
        Some(Box::new(Lines::Text { appends_newline: Settings::read(section)?.appends_newline }))
    },
};

pub(super) const HEADER_AND_TEXT: Kind<Box<dyn Serializer>> = Kind {
    names: &["header_and_text", "org.apache.flume.serialization.HeaderAndBodyTextEventSerializer$Builder"],
    about: "The headers as `{a=1, b=2}`, a blank and the body. Nothing is escaped.",
    keys: Settings::KEYS,
    ignored: &[],
    build: |section, _| {
        Some(Box::new(Lines::HeaderAndText { appends_newline: Settings::read(section)?.appends_newline }))
    },
};

pub(super) const JSON: Kind<Box<dyn Serializer>> = Kind {
    names: &["json"],
    about: "An object on each line, as `flumen replay --format json` prints it. Not in Flume.",
    keys: &[],
    ignored: &[],
    build: |_, _| Some(Box::new(Lines::Json)),
};

/// It can be stored, so that a file is recovered as it was written, whatever is configured by then.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Lines {
    Text { appends_newline: bool },
    HeaderAndText { appends_newline: bool },
    Json,
}

impl Serializer for Lines {
    fn write(&self, event: Event<'_>, out: &mut Vec<u8>) {
        let (Self::Text { appends_newline } | Self::HeaderAndText { appends_newline }) = *self else {
            return json::write(event.alone(), out).expect("a vector takes any bytes");
        };
        if matches!(self, Self::HeaderAndText { .. }) {
            write!(out, "{} ", JavaMap(event)).expect("a vector takes any bytes");
        }
        out.extend_from_slice(event.body());
        out.extend(appends_newline.then_some(b'\n'));
    }

    fn write_all(&self, events: Events<'_>, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Text { appends_newline: true } => out.write_all(events.text()),
            Self::Json => json::write(events, out),
            _ => write_each(self, events, out),
        }
    }
}

/// An event's headers as Java prints a map: `{a=1, b=2}`.
pub(crate) struct JavaMap<'a>(pub Event<'a>);

impl fmt::Display for JavaMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (index, (name, value)) in self.0.headers().enumerate() {
            write!(f, "{}{name}={value}", if index == 0 { "" } else { ", " })?;
        }
        f.write_str("}")
    }
}
