//! The `logger` sink.

use std::fmt::Write;

use anyhow::Result;
use flumen_component::{Kind, Printable, settings};
use flumen_wal::Events;

use crate::format::JavaMap;
use crate::{Channel, Sink};

settings! {
    struct Logger {
        /// How much of each body is shown.
        max_bytes: usize = "maxBytesToLog" or "16",
    }
}

pub(crate) const KIND: Kind<Box<dyn Sink>> = Kind {
    names: &["logger", "org.apache.flume.sink.LoggerSink"],
    about: "Shows each event in the agent's log, on standard error: its headers, and the start of its body in hex and as text.",
    keys: Logger::KEYS,
    ignored: &[],
    build: |section, _| Some(Box::new(Logger::read(section)?)),
};

impl Sink for Logger {
    fn destination(&self) -> String {
        "standard error".into()
    }

    fn write(&mut self, events: Events<'_>, channel: &mut Channel<'_>) -> Result<()> {
        for event in events.iter() {
            let shown = &event.body()[..event.body().len().min(self.max_bytes)];
            tracing::info!("Event: {{ headers:{} body:{} }}", Printable(JavaMap(event)), hex_dump(shown));
        }
        channel.deliver(events.offsets().into())
    }
}

fn hex_dump(bytes: &[u8]) -> String {
    if bytes.is_empty() {
        return String::new();
    }
    let mut hex = String::new();
    for byte in bytes {
        let _ = write!(hex, " {byte:02X}");
    }
    let text: String =
        bytes.iter().map(|&byte| if (b' '..=b'~').contains(&byte) { byte.into() } else { '.' }).collect();
    format!("{hex:48} {text}")
}
