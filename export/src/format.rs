//! How events become the bytes of a file.

use std::io::{self, Write};

use flumen_component::Value;
use flumen_wal::Events;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Serializer {
    Text,
    HeaderAndText,
    /// For exports, and no value of a key.
    Json,
}

impl Value for Serializer {
    const TYPE: &'static str = "text, header_and_text";

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().trim_start_matches("org.apache.flume.serialization.") {
            "text" | "bodytexteventserializer$builder" => Ok(Self::Text),
            "header_and_text" | "headerandbodytexteventserializer$builder" => Ok(Self::HeaderAndText),
            _ => Err(format!("the serializer {text:?} is not available; use one of {}", Self::TYPE)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Format {
    pub serializer: Serializer,
    pub appends_newline: bool,
}

impl Format {
    pub(crate) fn write(self, events: Events<'_>, out: &mut (impl Write + ?Sized)) -> io::Result<()> {
        if self.serializer == Serializer::Text && self.appends_newline {
            return out.write_all(events.text());
        }
        if self.serializer == Serializer::Json {
            return crate::json::write(events, out);
        }
        for event in events.iter() {
            if self.serializer == Serializer::HeaderAndText {
                write!(out, "{} ", JavaMap(event))?;
            }
            out.write_all(event.body())?;
            if self.appends_newline {
                out.write_all(b"\n")?;
            }
        }
        Ok(())
    }
}

/// An event's headers as Java prints a map: `{a=1, b=2}`.
pub(crate) struct JavaMap<'a>(pub flumen_wal::Event<'a>);

impl std::fmt::Display for JavaMap<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("{")?;
        for (index, (name, value)) in self.0.headers().enumerate() {
            write!(f, "{}{name}={value}", if index == 0 { "" } else { ", " })?;
        }
        f.write_str("}")
    }
}
