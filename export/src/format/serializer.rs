//! What turns one event into bytes.

use std::any::Any;
use std::io::{self, Write};

use flumen_component::Registry;
use flumen_wal::{Event, Events};

use super::{avro, lines};

/// Records go to the file in pieces of about this size.
const PIECE_BYTES: usize = 64 << 10;

/// Every value of `serializer`. Its keys follow `serializer.`.
pub static SERIALIZERS: Registry<Box<dyn Serializer>> = Registry::new(
    &[lines::TEXT, lines::HEADER_AND_TEXT, lines::JSON, avro::EVENT, avro::DATUM],
    &[],
    "implement the Rust trait Serializer, as in docs/extending.md",
);

/// Writes events as the records of a file. The sink does the rolling, compressing and committing.
///
/// One serializer serves all of a sink's files, and after a failure it sees events again.
///
/// ```
/// use flumen_component::Kind;
/// use flumen_export::{SERIALIZERS, Serializer};
/// use flumen_wal::Event;
///
/// struct Shouting;
///
/// impl Serializer for Shouting {
///     fn write(&self, event: Event<'_>, out: &mut Vec<u8>) {
///         out.extend(event.body().to_ascii_uppercase());
///         out.push(b'\n');
///     }
/// }
///
/// static SHOUTING: Kind<Box<dyn Serializer>> = Kind {
///     names: &["shouting"],
///     about: "Each body in upper case.",
///     keys: &[],
///     ignored: &[],
///     build: |_, _| Some(Box::new(Shouting)),
/// };
/// SERIALIZERS.add(&SHOUTING);
/// assert!(SERIALIZERS.get("shouting").is_some());
/// ```
pub trait Serializer: Any + Send + Sync {
    /// Appends the record of an event that has passed [`Self::check`].
    fn write(&self, event: Event<'_>, out: &mut Vec<u8>);

    /// Says why an event cannot be written, if so. It then becomes a dead letter, and blocks nothing.
    fn check(&self, _event: Event<'_>) -> Result<(), String> {
        Ok(())
    }

    /// What each file begins with, such as the names of its columns.
    fn head(&self) -> &[u8] {
        &[]
    }

    /// Writes the same as [`Self::write`] does for each event. Replace it only to be faster.
    fn write_all(&self, events: Events<'_>, out: &mut dyn Write) -> io::Result<()> {
        write_each(self, events, out)
    }
}

pub(super) fn write_each(
    serializer: &(impl Serializer + ?Sized),
    events: Events<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut records = Vec::with_capacity(2 * events.text().len().min(PIECE_BYTES));
    for event in events.iter() {
        serializer.write(event, &mut records);
        if records.len() >= PIECE_BYTES {
            out.write_all(&records)?;
            records.clear();
        }
    }
    out.write_all(&records)
}
