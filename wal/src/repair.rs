//! Takes the damage out of a log, and keeps its bytes.
//!
//! The log works without this: readers report damage and go on. But a damaged segment stays
//! uncompressed and fails every check until retention removes it. Each step here can be repeated,
//! so a repair that is interrupted is simply run again.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::disk::Disk;
use crate::folder::Folder;
use crate::opening::Opening;
use crate::pack::{OnDamage, pack};
use crate::segment::Name;
use crate::verify::{self, GAPS_KEY, Report};
use crate::{Batch, Change, Options, Result, checkpoint, lock, offsets};

const DRAFT_NAME: &str = "repair.tmp";

/// What [`repair`] did.
#[derive(Debug, Clone)]
pub struct Repair {
    /// The log as it was found.
    pub found: Report,
    /// Each file that was rewritten, and where the original is now.
    pub kept: Vec<(PathBuf, PathBuf)>,
}

/// Rewrites the damaged files of the log in `dir` with what is whole in them. Offsets stay as they
/// are, and readers still report the lost ones. No other process may be writing the log.
pub fn repair(dir: &Path, disk: Arc<dyn Disk>, progress: impl FnMut(u64, u64)) -> Result<Repair> {
    let folder = Folder::new(disk, dir);
    let _lock = folder.lock()?;
    let found = verify::check(&folder, progress)?;
    if found.damage.is_empty() {
        return Ok(Repair { found, kept: Vec::new() });
    }
    let keep = |path: &Path| Ok((path.to_owned(), folder.keep_whole(path)?));
    let kept = found.spoilt_files().map(keep).collect::<Result<_>>()?;
    // Recovery cuts it, whether it has room for a copy or not.
    found.unfinished.as_ref().map(|end| folder.set_aside(&end.path, end.bytes.clone())).transpose()?;

    // Two new segments carry the state, whatever has become of the older snapshots.
    let Opening { log, commit, .. } = Opening::recover(&folder, &Options::default())?;
    let mut gaps = found.damage.iter().map(|damage| &damage.offsets).chain(&found.gaps).cloned().collect();
    offsets::join(&mut gaps);
    commit.append(&Batch::new(), &[Change::put(GAPS_KEY, &gaps)])?;
    commit.seal()?;
    commit.close()?;
    checkpoint::write(&folder, log, lock(&commit.synced).mark)?;

    for name in found.spoilt_files().filter_map(|path| Name::parse(path.file_name()?.to_str()?)) {
        pack(&folder, log, name, DRAFT_NAME, OnDamage::LeaveOut, &AtomicBool::new(false))?;
        folder.publish_draft(DRAFT_NAME, name.packed(), "repaired-name")?;
        if !name.is_packed {
            folder.remove(name)?;
        }
    }
    Ok(Repair { found, kept })
}
