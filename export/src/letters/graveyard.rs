//! Turns events that a sink gives up on into dead letters.

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use flumen_component::Printable;
use flumen_host::disk::{self, Access};
use flumen_host::sync::Mutex;
use flumen_wal::{Change, Error, OffsetSet};

use super::{BURIED_KEY, DeadLetters, LAST_ID_KEY, Summed, ever_buried, key, last_id, path};
use crate::store::Appender;
use crate::{Channel, json};

/// Every segment begins with a copy of the list.
const MAX_ENTRIES: usize = 10_000;

/// Takes the dead letters of one channel's sinks, one burial at a time.
pub(crate) struct Graveyard {
    max_bytes: u64,
    turn: Mutex<()>,
}

impl Graveyard {
    pub(crate) fn new(max_bytes: u64) -> Self {
        Self { max_bytes, turn: Mutex::default() }
    }

    /// As [`Channel::bury`].
    pub(crate) fn bury(
        &self,
        channel: &mut Channel<'_>,
        offsets: &mut OffsetSet,
        reason: &str,
        changes: impl FnOnce(&OffsetSet) -> Vec<Change>,
    ) -> Result<()> {
        let (_turn, log) = (self.turn.lock().expect("a panic ends the delivery"), channel.log);
        let (id, listed, skipped_to) = log.inspect(|state| {
            Ok::<_, Error>((last_id(state)? + 1, DeadLetters::all(state)?, state.oldest_undelivered()))
        })?;
        let mut left = offsets.clone();
        left.remove(..skipped_to);
        let room = self.max_bytes.saturating_sub(listed.iter().map(|entry| entry.bytes).sum());
        if !left.is_empty() && (room == 0 || listed.len() >= MAX_ENTRIES) {
            let advice = "no more dead letters fit; resend or drop some with flumen dead-letters, or raise deadLetterBytes";
            return Err(io::Error::new(ErrorKind::QuotaExceeded, advice)).context(reason.to_owned());
        }

        let path = path(log.dir(), id);
        let (buried, bytes, checksum) = copy(channel, &mut left, &path, room)
            .with_context(|| format!("cannot write {}", path.display()))?;
        let mut changes = changes(&left);
        let entry = buried.first().zip(buried.last()).map(|(first_offset, last_offset)| DeadLetters {
            id,
            time_ms: flumen_host::now_ms(),
            sink: channel.sink_name().to_owned(),
            reason: Printable(reason).to_string(),
            first_offset,
            last_offset,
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
    disk.ensure_in_parent(dir, Access::Owner)?;
    disk::ignore_missing(disk.remove(path))?;
    let mut file = Summed::new(Appender::new(disk.create(path, Access::Owner)?));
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
