//! Apache Parquet.
//!
//! ```text
//! event -> rows -------------> group -----------------> file
//!          typed cells, by     compressed pages for     row groups, and
//!          the layout          each column              a footer
//! ```
//!
//! A value is stored as it was stated, or its event is refused. The library encodes the pages and the footer.

mod budget;
mod cell;
mod ddl;
mod delimited;
mod file;
mod group;
mod json;
mod keys;
mod layout;
mod leaf;
mod numbers;
mod pages;
mod rows;
mod schema;
#[cfg(test)]
mod tests;
mod times;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flumen_component::choice;
use flumen_wal::{Event, Events};
use jiff::tz::TimeZone;

use super::{Serializer, Verdict};
use delimited::Delimiter;
pub(super) use file::FileWriter;
pub(super) use keys::Settings;
use layout::Layout;
use leaf::TimestampType;
pub(super) use pages::PageCodec;
use rows::Rows;
use schema::Schema;

pub(super) const EXTENSION: &str = ".parquet";
const MAGIC: &[u8] = b"PAR1";

/// Events are judged in runs whose rows have about this size.
const JUDGED_BYTES: usize = 64 << 10;

/// More files at once would make small row groups. Other buckets lose nothing by waiting in the log.
const MAX_STREAMS: usize = 8;

/// What is wrong with a value, as the end of a sentence about it.
type Fault = &'static str;

choice! {
    pub(crate) enum ExtraFields { Ignore = "ignore", Refuse = "refuse" }
}

/// All that makes a format but its schema.
pub(crate) struct Options {
    /// Without one, bodies are JSON.
    pub delimiter: Option<Delimiter>,
    pub has_quotes: bool,
    pub extra_fields: ExtraFields,
    /// That of times which state none.
    pub zone: TimeZone,
    pub timestamp_type: TimestampType,
    pub codec: PageCodec,
}

#[derive(Clone)]
pub(crate) struct Parquet {
    layout: Arc<Layout>,
    judged: Arc<Mutex<Judged>>,
}

/// The rows of the run that was judged last. Mostly it is written next, and need not be read again.
#[derive(Default)]
struct Judged {
    /// Its epoch and offsets, by which no other events go.
    run: Option<(u64, Range<u64>)>,
    rows: Vec<u8>,
}

impl Parquet {
    pub(crate) fn new(schema: &Schema, options: Options) -> Result<Self, String> {
        Ok(Self { layout: Arc::new(Layout::new(schema, options)?), judged: Arc::default() })
    }

    /// As [`Format::judge`](super::Format::judge).
    pub(super) fn judge<'a>(&self, events: Events<'a>) -> (Events<'a>, Verdict) {
        let judged = &mut *self.judged();
        judged.rows.clear();
        let taken = Rows::new(&self.layout, &mut judged.rows).fill(events, JUDGED_BYTES);
        // Damage can erase an epoch.
        judged.run =
            taken.as_ref().ok().filter(|run| run.epoch() != 0).map(|run| (run.epoch(), run.offsets()));
        if judged.rows.capacity() > 16 * JUDGED_BYTES {
            *judged = Judged::default();
        }
        match taken {
            Ok(run) => (run, Ok(0)),
            Err(reason) => (events.within(0..events.offsets().start + 1), Err(reason)),
        }
    }

    /// About what the cells of a row take beside its body and headers.
    pub(super) fn overhead(&self) -> u64 {
        (self.leaves() * 2 * cell::HEAD_BYTES) as u64
    }

    /// How many files of a sink may stream at once.
    pub(super) fn max_streams(&self) -> usize {
        (budget::ROW_GROUPS.max_bytes / 4 / (self.leaves() * group::MIN_PAGE_ROOM)).clamp(1, MAX_STREAMS)
    }

    /// Appends the rows of some or all of `events`, until `out` has about `full_bytes`. Returns those events.
    fn put_rows<'a>(
        &self,
        events: Events<'a>,
        full_bytes: usize,
        out: &mut Vec<u8>,
    ) -> Result<Events<'a>, String> {
        let judged = self.judged();
        if judged.run != Some((events.epoch(), events.offsets())) {
            return Rows::new(&self.layout, out).fill(events, full_bytes);
        }
        out.extend_from_slice(&judged.rows);
        Ok(events)
    }

    fn leaves(&self) -> usize {
        self.layout.descriptor.num_columns()
    }

    fn judged(&self) -> MutexGuard<'_, Judged> {
        self.judged.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A record is a row of cells.
impl Serializer for Parquet {
    fn write(&self, event: Event<'_>, out: &mut Vec<u8>) {
        self.put_rows(event.alone(), 0, out).expect("the event was judged");
    }

    fn head(&self) -> &[u8] {
        MAGIC
    }
}
