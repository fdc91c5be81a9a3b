//! Damage to a log at rest: a flipped bit, or a sector that cannot be read.
//!
//! It may cost as many events as `verify` names, and it must stop nothing. Only in the newest segment
//! can it reach the state: a record of delivery that is lost there makes repeats, the lesser harm.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flumen_host::disk::{self, Disk};
use flumen_host::sim::{self, SimDisk};
use flumen_wal::Report;

use super::life::{Moment, PATIENCE, Span};
use super::run::{Crash, Run};
use super::trace;
use super::weather::Weather;
use crate::crash_test::audit::files_under;

const TRIALS: usize = 8;

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "seg" || extension == "zseg")
}

impl Run<'_> {
    pub(super) fn check_rot(&mut self, start: Moment) -> Result<()> {
        // With the output down, the log has the only copy of what comes.
        let weather = Weather { outage: Duration::ZERO..Duration::MAX, ..Weather::default() };
        let (stopped, _) = self.live(start, Span::Works(Duration::from_secs(3)), weather, |_| 0.0)?;
        for _ in 0..TRIALS {
            let mut moment = Moment { loses_input: false, ..self.after(&stopped, Crash::PowerCut) };
            let dir =
                self.rng.choice(self.scenario.log_dirs().collect::<Vec<_>>()).expect("there is a channel");
            let (path, is_one_bit) = self.spoil(&moment.disk, &dir)?;
            moment.story = trace::story();
            self.check_damage(moment, dir, is_one_bit)
                .with_context(|| format!("after damage to {}", path.display()))?;
        }
        Ok(())
    }

    fn spoil(&mut self, disk: &SimDisk, dir: &Path) -> Result<(PathBuf, bool)> {
        let mut files = files_under(disk, dir)?;
        files.retain(|path| path.ends_with("checkpoint") || is_segment(path));
        // A plain segment that has come back beside its packed form is not part of the log.
        files.retain(|path| {
            path.extension().is_none_or(|end| end != "seg")
                || disk.stat(&path.with_extension("zseg")).is_err()
        });
        // Among many segments, chance would seldom come to it.
        let checkpoint =
            files.iter().find(|path| !is_segment(path)).filter(|_| self.rng.u8(..4) == 0).cloned();
        let path = checkpoint.or_else(|| self.rng.choice(files)).expect("a log has a segment");
        let content = disk::read_file(disk, &path, u64::MAX)?;
        let position = self.rng.u64(..=content.iter().rposition(|byte| *byte != 0).unwrap_or(0) as u64);
        let is_one_bit = self.rng.u8(..4) > 0;
        if is_one_bit {
            disk.flip_bit(&path, 8 * position + self.rng.u64(..8))?;
            self.tally.flipped_bits += 1;
        } else {
            disk.break_sector(&path, position)?;
            self.tally.bad_sectors += 1;
        }
        trace::tell(format_args!(
            "--- byte {position} of {} is damaged; one bit: {is_one_bit}",
            path.display()
        ));
        Ok((path, is_one_bit))
    }

    fn check_damage(&mut self, mut moment: Moment, dir: PathBuf, is_one_bit: bool) -> Result<()> {
        let Report { damage, .. } = self.verify(&moment.disk, &dir)?;
        ensure!(damage.len() == 1 || !is_one_bit && !damage.is_empty(), "verify finds {damage:?}");
        let mut segments = files_under(&moment.disk, &dir)?.into_iter().filter(|path| is_segment(path));
        let reaches_state = segments.next_back().is_some_and(|newest| damage[0].path == newest);
        if self.rng.bool() {
            moment = self.repair(moment, &dir)?;
        }
        let reported: u64 = damage.iter().map(|damage| damage.offsets.end - damage.offsets.start).sum();
        let (audit, end, _) = self.drain(moment, |_| 0.0)?;
        ensure!(audit.torn == 0, "{} lines are torn", audit.torn);
        ensure!(audit.lost <= reported, "{} lines are lost, but verify finds {damage:?}", audit.lost);
        if let Some(complaint) = audit.complaint.filter(|_| !reaches_state) {
            bail!("{complaint}");
        }
        // The name of a copy ends with its checksum.
        for copy in files_under(&end, &dir.join("damaged")).unwrap_or_default() {
            let name = copy.to_string_lossy();
            if !name.contains(".whole.") && !name.ends_with(".tmp") {
                let checksum = crc32fast::hash(&disk::read_file(&end, &copy, u64::MAX)?);
                ensure!(name.ends_with(&format!("{checksum:08x}")), "{name} is torn");
            }
        }
        Ok(())
    }

    fn verify(&mut self, disk: &SimDisk, dir: &Path) -> Result<Report> {
        let (disk, dir) = (Arc::new(disk.clone()), dir.to_owned());
        Ok(sim::run(self.rng.u64(..), PATIENCE, move || flumen_wal::verify(&dir, disk, |_, _| {}))??)
    }

    /// Repairs, and cuts the power. The log must be sound, lack nothing more, and have kept every byte.
    fn repair(&mut self, moment: Moment, dir: &Path) -> Result<Moment> {
        let before = moment.disk.after_kill(0);
        let disk = self.lying(&moment.disk);
        let (theirs, now) = (dir.to_owned(), moment.time_of_day);
        let repair = sim::run(self.rng.u64(..), PATIENCE, move || {
            sim::set_time_of_day(now);
            flumen_wal::repair(&theirs, disk, |_, _| {})
        })??;
        let moment = Moment { loses_input: false, ..self.after(&moment, Crash::PowerCut) };
        let Report { damage, gaps, .. } = self.verify(&moment.disk, dir)?;
        ensure!(damage.is_empty(), "a repair leaves {damage:?}");
        let lost = repair.found.damage.iter().flat_map(|damage| damage.offsets.clone());
        ensure!(
            gaps.iter().cloned().flatten().eq(lost),
            "a repair of {:?} leaves the gaps {gaps:?}",
            repair.found.damage
        );
        for (original, kept) in &repair.kept {
            let inode = before.stat(original)?.inode;
            ensure!(
                moment.disk.stat(kept).is_ok_and(|stat| stat.inode == inode),
                "{} is not kept",
                original.display()
            );
        }
        Ok(moment)
    }
}
