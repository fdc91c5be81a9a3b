//! Turns events that a sink gives up on into dead letters.

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use flumen_component::Printable;
use flumen_host::sync::Mutex;
use flumen_wal::{Change, Error, OffsetSet};

use super::{BURIED_KEY, DeadLetters, LAST_ID_KEY, Origin, Summed, create, ever_buried, key, last_id, path};
use crate::store::Appender;
use crate::{Channel, json};

/// Every segment begins with a copy of the list.
const MAX_ENTRIES: usize = 10_000;

/// Takes the dead letters of one channel, one burial at a time.
pub struct Graveyard {
    max_bytes: u64,
    turn: Mutex<()>,
}

impl Graveyard {
    /// Sources and sinks that have more dead letters wait once those take `max_bytes`.
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, turn: Mutex::default() }
    }

    /// No dead letters are added until this is dropped. A resend or drop beside a running source needs that.
    pub fn close(&self) -> impl Sized {
        self.turn.lock().expect("a panic ends the agent")
    }

    /// How many bytes may be added to those that are listed.
    pub(super) fn room(&self, listed: &[DeadLetters], reason: &str) -> Result<u64> {
        let room = self.max_bytes.saturating_sub(listed.iter().map(|entry| entry.bytes).sum());
        if room == 0 || listed.len() >= MAX_ENTRIES {
            let advice = "no more dead letters fit; resend or drop some with flumen dead-letters, or raise deadLetterBytes";
            return Err(io::Error::new(ErrorKind::QuotaExceeded, advice)).context(reason.to_owned());
        }
        Ok(room)
    }

    /// As [`Channel::bury`].
    pub(crate) fn bury(
        &self,
        channel: &mut Channel<'_>,
        offsets: &mut OffsetSet,
        reason: &str,
        changes: impl FnOnce(&OffsetSet) -> Vec<Change>,
    ) -> Result<()> {
        let (_turn, log) = (self.close(), channel.log);
        let (id, listed, skipped_to) = log.inspect(|state| {
            Ok::<_, Error>((last_id(state)? + 1, DeadLetters::all(state)?, state.oldest_undelivered()))
        })?;
        let mut left = offsets.clone();
        left.remove(..skipped_to);
        let room = if left.is_empty() { 0 } else { self.room(&listed, reason)? };

        let path = path(log.dir(), id);
        let (buried, bytes, checksum) = copy(channel, &mut left, &path, room)
            .with_context(|| format!("cannot write {}", path.display()))?;
        let mut changes = changes(&left);
        let entry = buried.first().zip(buried.last()).map(|(first_offset, last_offset)| DeadLetters {
            id,
            time_ms: flumen_host::now_ms(),
            origin: Origin::Sink {
                name: channel.sink_name().to_owned(),
                offsets: first_offset..=last_offset,
            },
            reason: Printable(reason).to_string(),
            events: buried.len(),
            bytes,
            checksum,
            resent: 0,
        });
        if let Some(entry) = &entry {
            let mut all = log.inspect(ever_buried)?;
            all.remove(..log.offsets().start);
            all.merge(&buried);
            changes.extend([
                Change::put(key(entry.id), entry),
                Change::put(LAST_ID_KEY, &id),
                Change::put(BURIED_KEY, &all),
                Change::Deliver(buried),
            ]);
        }
        channel.record_durably(&changes)?;
        *offsets = left;
        // A flood of them is reported as it doubles.
        if let Some(DeadLetters { events, .. }) = entry.filter(|_| (listed.len() + 1).is_power_of_two()) {
            tracing::error!(
                "{}",
                Printable(format_args!(
                    "a sink gave up on {events} of its events, as number {id} in flumen dead-letters: {reason}"
                ))
            );
        }
        Ok(())
    }
}

/// Moves events from `left` into a durable file, until that has `room` bytes. Returns their offsets,
/// and the file's size and checksum.
fn copy(
    channel: &mut Channel<'_>,
    left: &mut OffsetSet,
    path: &Path,
    room: u64,
) -> Result<(OffsetSet, u64, u32)> {
    let (disk, dir) = (channel.disk(), path.parent().expect("it is in the folder"));
    let mut file = Summed::new(Appender::new(create(&**disk, path)?));
    let (mut reader, mut copied) = (channel.reader(), OffsetSet::default());
    for run in left.clone().runs() {
        reader.seek(run.start);
        while file.out.len() < room {
            match reader.read_before(run.end) {
                Ok(Some(events)) => {
                    json::write(events, &mut file)?;
                    copied.insert(events.offsets());
                }
                Ok(None) => break,
                Err(Error::Damaged(mut damage)) => {
                    damage.offsets.end = damage.offsets.end.min(run.end);
                    channel.write_off(&damage)?;
                    left.remove(damage.offsets);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    file.out.sync("letters")?;
    disk.sync_dir(dir, "letters-name")?;
    left.subtract(&copied);
    Ok((copied, file.out.len(), file.crc.finalize()))
}
