//! Events as JSON, an object on each line. `replay` writes it, `append` reads it, and dead letters
//! are kept in it.
//!
//! ```json
//! {"offset":7,"time":"2027-01-02T03:04:05.678Z","headers":{"host":"web1"},"body":"GET /"}
//! ```
//!
//! A body that is not UTF-8 is `body_base64` instead.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flumen_wal::{Batch, Events};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The longest line that a source takes by default with every byte escaped, or the largest event in Base64.
const MAX_LINE_BYTES: u64 = 180 << 20;

/// A batch ends at this size, since one flipped bit costs all of it.
const BATCH_BYTES: usize = 256 << 10;

/// Writes a line for each event.
pub fn write(events: Events<'_>, out: &mut (impl Write + ?Sized)) -> io::Result<()> {
    let time = Timestamp::from_millisecond(events.time_ms()).unwrap_or_default();
    let (mut lines, mut middle) = (Vec::with_capacity(2 * events.text().len().min(BATCH_BYTES)), Vec::new());
    let time = format!(r#","time":"{time:.3}","headers":"#);
    for event in events.iter() {
        if middle.is_empty() || !events.share_all_headers() {
            middle.clear();
            middle.extend(time.as_bytes());
            write_headers(event.headers(), &mut middle)?;
        }
        lines.extend(br#"{"offset":"#);
        lines.extend(itoa::Buffer::new().format(event.offset()).as_bytes());
        lines.extend(&middle);
        end_with_body(event.body(), &mut lines)?;
        // Short events with long headers come to many times their frame.
        if lines.len() >= BATCH_BYTES {
            out.write_all(&lines)?;
            lines.clear();
        }
    }
    out.write_all(&lines)
}

/// The lines of events that have no offsets, and all their headers as their own.
pub(crate) fn lines_of(batch: &Batch<'_>, time_ms: i64) -> io::Result<Vec<u8>> {
    let (time, mut lines) = (Timestamp::from_millisecond(time_ms).unwrap_or_default(), Vec::new());
    let start = format!(r#"{{"time":"{time:.3}","headers":"#);
    for (body, headers) in batch.iter() {
        lines.extend(start.as_bytes());
        write_headers(headers, &mut lines)?;
        end_with_body(body, &mut lines)?;
    }
    Ok(lines)
}

fn write_headers<'a>(
    headers: impl Iterator<Item = (&'a str, &'a str)>,
    out: &mut Vec<u8>,
) -> serde_json::Result<()> {
    serde::Serializer::collect_map(&mut serde_json::Serializer::new(out), headers)
}

fn end_with_body(body: &[u8], line: &mut Vec<u8>) -> io::Result<()> {
    match str::from_utf8(body) {
        Ok(text) => {
            line.extend(br#","body":"#);
            serde_json::to_writer(&mut *line, text)?;
        }
        Err(_) => write!(line, r#","body_base64":"{}""#, BASE64_STANDARD.encode(body))?,
    }
    line.extend(b"}\n");
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a body")]
struct Object<'a> {
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
    #[serde(borrow)]
    time: Option<Text<'a>>,
    #[serde(borrow)]
    headers: Option<BTreeMap<Text<'a>, Text<'a>>>,
    #[serde(borrow)]
    body: Option<Text<'a>>,
    #[serde(borrow)]
    body_base64: Option<Text<'a>>,
}

/// Serde borrows a `Cow` only where it stands alone.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads such lines into batches, as they arrive. Events keep their times, and get new offsets.
pub struct Reader<R> {
    input: BufReader<R>,
    /// A line that has been read, and is in no batch yet.
    line: Vec<u8>,
    number: u64,
    latest_ms: i64,
}

impl<R: Read> Reader<R> {
    /// Reads from `input`. A time after `latest_ms` is an error.
    pub fn new(input: R, latest_ms: i64) -> Self {
        Self {
            input: BufReader::with_capacity(4 * BATCH_BYTES, input),
            line: Vec::new(),
            number: 0,
            latest_ms,
        }
    }

    /// Waits for an event, and returns those that have come. All before a bad line come before its error.
    pub fn next_batch(&mut self) -> Result<Option<Batch<'static>>> {
        let (mut batch, mut bytes, mut time) = (Batch::new(), 0, None);
        while bytes < BATCH_BYTES && self.has_line(batch.is_empty())? {
            match add(&self.line, &mut batch, &mut time, self.latest_ms) {
                Ok(true) => bytes += self.line.len(),
                Err(error) if batch.is_empty() => bail!("line {}: {error:#}", self.number),
                Ok(false) | Err(_) => break,
            }
            self.line.clear();
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    fn has_line(&mut self, waits: bool) -> Result<bool> {
        while self.line.trim_ascii().is_empty() {
            self.line.clear();
            if !waits && !self.input.buffer().contains(&b'\n')
                || self.input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut self.line)? == 0
            {
                return Ok(false);
            }
            self.number += 1;
            if self.line.len() as u64 > MAX_LINE_BYTES {
                bail!("line {} has over {} MiB", self.number, MAX_LINE_BYTES >> 20);
            }
            // Files that were joined together have byte order marks in the middle.
            if self.line.starts_with(b"\xEF\xBB\xBF") {
                self.line.drain(..3);
            }
        }
        Ok(true)
    }
}

/// Adds a line's event, unless it has another time than the batch, whose time is `batch_time`.
fn add(line: &[u8], batch: &mut Batch<'_>, batch_time: &mut Option<String>, latest_ms: i64) -> Result<bool> {
    if !line.trim_ascii_start().starts_with(b"{") {
        bail!(r#"expected an object in UTF-8 on each line, such as {{"body":"text"}}"#);
    }
    let Object { time, headers, body, body_base64, .. } = serde_json::from_slice(line)
        .map_err(|error| anyhow!("{}", error.to_string().replace(" at line 1 ", " at ")))?;
    let time = time.map(|Text(time)| time);
    if batch.is_empty() {
        if let Some(text) = &time {
            let stated: Timestamp = text.parse().ok().context("the time is not like 2027-01-02T03:04:05Z")?;
            ensure!(stated.as_millisecond() <= latest_ms, "the time {stated} is in the future");
            batch.set_time(stated.as_millisecond());
        }
        *batch_time = time.map(Cow::into_owned);
    } else if time.as_deref() != batch_time.as_deref() {
        return Ok(false);
    }
    let body = match (&body, body_base64) {
        (Some(Text(text)), None) => Cow::Borrowed(text.as_bytes()),
        (None, Some(Text(text))) => BASE64_STANDARD.decode(&*text).context("body_base64")?.into(),
        _ => bail!("an event needs either body or body_base64"),
    };
    batch.push_with_headers(&body, headers.iter().flatten().map(|(name, value)| (&*name.0, &*value.0)));
    Ok(true)
}
