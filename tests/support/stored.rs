//! The events that a log has, with their headers.

use std::io::Write;
use std::sync::Arc;

use flumen_wal::Reader;
use flumen_wal::disk::OsDisk;

use super::{Site, wait_until};

/// Its headers in the order of their names, and its body with bytes outside ASCII escaped unless it is UTF-8.
pub fn show<'a>(headers: impl Iterator<Item = (&'a str, &'a str)>, body: &[u8]) -> String {
    let mut headers: Vec<_> = headers.map(|(name, value)| format!("{name}={value}")).collect();
    headers.sort();
    let body = str::from_utf8(body).map_or_else(|_| body.escape_ascii().to_string(), str::to_owned);
    if headers.is_empty() { body } else { format!("{{{}}} {body}", headers.join(", ")) }
}

impl Site {
    /// Those of the channel `c`, with `{dir}` for the site's folder.
    pub fn events(&self) -> Vec<String> {
        self.events_of("c")
    }

    pub fn events_of(&self, channel: &str) -> Vec<String> {
        let (mut all, dir) = (Vec::new(), self.dir.path().to_str().unwrap());
        let Ok(mut reader) = Reader::open(&self.path("data").join(channel), Arc::new(OsDisk)) else {
            return all;
        };
        while let Some(events) = reader.read().unwrap() {
            all.extend(events.iter().map(|event| show(event.headers(), event.body()).replace(dir, "{dir}")));
        }
        all
    }

    /// Waits until there are so many, or more.
    pub fn wait_for_events(&self, count: usize) -> Vec<String> {
        wait_until("the events are in the log", || self.events().len() >= count);
        self.events()
    }
}

pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_ref()).and_then(|()| encoder.finish()).unwrap()
}

/// A line that does not compress, and so fills a log.
pub fn noise(number: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(number);
    format!("noise {number:09} {}\n", String::from_iter((0..1000).map(|_| rng.alphanumeric())))
}
