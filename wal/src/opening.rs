//! From a locked folder to a segment that takes appends.

use flumen_host::{Instant, random};

use crate::commit::Commit;
use crate::delivery::Delivery;
use crate::error::During;
use crate::folder::Folder;
use crate::recovery::Survey;
use crate::segment::{self, LogId};
use crate::synced::{Listed, Synced};
use crate::writer::Writer;
use crate::{Damage, Error, Options, Recovery, Result, State, checkpoint};

pub(crate) struct Opening {
    pub log: LogId,
    pub recovery: Recovery,
    pub commit: Commit,
}

impl Opening {
    /// Recovers the log, or creates it. Each opening begins a segment, so that nothing is ever
    /// appended to what a crash left.
    pub(crate) fn recover(folder: &Folder, options: &Options) -> Result<Self> {
        let mut header = segment::Header {
            log: LogId((u128::from(random()) << 64 | u128::from(random())).to_le_bytes()),
            epoch: random(),
            sequence: 1,
            first_offset: 0,
            previous_latest_ms: 0,
        };
        let (mut recovery, mut state, mut synced) =
            (Recovery::default(), State::default(), Synced::default());
        if let Some(survey) = Survey::take(folder)? {
            // What is appended must stay within the numbers that are read back.
            if survey.next_sequence().max(survey.end_offset) > segment::MAX_NUMBER / 4 * 3 {
                return Err(Error::Unusable(folder.path(survey.newest)));
            }
            recovery = survey.mend(folder)?;
            for &name in &survey.segments {
                let path = folder.path(name);
                let bytes = folder.disk.stat(&path).during("measure", &path)?.len;
                synced.segments.push_back(Listed {
                    name,
                    bytes,
                    latest_ms: None,
                    written_at: Instant::now(),
                });
            }
            (header.log, header.sequence) = (survey.log, survey.next_sequence());
            (header.first_offset, header.previous_latest_ms) = (survey.end_offset, survey.latest_ms);
            state = survey.state;
        } else if let Some((log, mark)) = checkpoint::read(folder)? {
            // Every segment is gone. Their offsets are not handed out again.
            (header.log, header.sequence, header.first_offset) = (log, mark.sequence + 1, mark.end_offset);
            state.delivery = Delivery::up_to(mark.end_offset);
            recovery.damage.push(Damage::gap(folder.dir.clone(), 0, 0..mark.end_offset));
        } else {
            folder.require_vacant()?;
        }
        synced.cache.claimed_to = state.delivery.low_water();
        let commit = Commit::new(Writer::new(folder.clone()), header, state, synced, options);
        commit.flush()?;
        Ok(Self { log: header.log, recovery, commit })
    }
}
