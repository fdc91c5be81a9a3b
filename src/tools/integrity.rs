//! `flumen verify` and `flumen repair`.

use std::path::Path;

use anyhow::{Result, bail};
use flumen_component::Printable;
use flumen_wal::Report;

use super::{Target, for_each};
use crate::progress::Progress;
use crate::words::{self, count, say};

pub(crate) fn verify(targets: Vec<Target>) -> Result<()> {
    for_each(targets, |target| {
        let report = check(target)?;
        describe(&target.dir, &report)?;
        if !report.damage.is_empty() {
            bail!(
                "{} is damaged; an agent goes on past the damage, and flumen repair takes it out",
                target.dir.display()
            );
        }
        Ok(())
    })
}

pub(crate) fn repair(targets: Vec<Target>, is_dry_run: bool) -> Result<()> {
    for_each(targets, |target| {
        let (found, kept) = if is_dry_run {
            (check(target)?, Vec::new())
        } else {
            target.require_owner()?;
            let repair = flumen_wal::repair(&target.dir, target.options.disk.clone(), progress(&target.dir));
            repair.map(|repair| (repair.found, repair.kept)).map_err(|error| target.explain(error))?
        };
        describe(&target.dir, &found)?;
        if found.damage.is_empty() {
            return say("nothing to repair");
        }
        if is_dry_run {
            found.spoilt_files().try_for_each(|path| {
                say(format_args!("would keep {} in the folder damaged, and rewrite it", path.display()))
            })?;
            return say("would record the lost offsets as known; nothing was changed");
        }
        kept.iter().try_for_each(|(_, path)| say(format_args!("kept the original as {}", path.display())))?;
        say("repaired")
    })
}

fn check(target: &Target) -> Result<Report> {
    let report = flumen_wal::verify(&target.dir, target.options.disk.clone(), progress(&target.dir));
    report.map_err(|error| target.explain(error))
}

fn progress(dir: &Path) -> impl FnMut(u64, u64) {
    let mut progress = Progress::new(true);
    move |done, all| {
        progress.show(format_args!("checking {}: segment {} of {all}", Printable(dir.display()), done + 1))
    }
}

fn describe(
    dir: &Path,
    Report { offsets, segments, bytes, damage, gaps, unfinished }: &Report,
) -> Result<()> {
    damage.iter().try_for_each(say)?;
    for gap in gaps {
        say(format_args!(
            "offsets {} to {} were lost to damage that has been repaired",
            gap.start,
            gap.end - 1
        ))?;
    }
    if let Some(end) = unfinished {
        let (path, position) = (end.path.display(), end.bytes.start);
        say(format_args!(
            "{path} has an unfinished write from byte {position} on, which was never acknowledged"
        ))?;
    }
    let lost: u64 = damage.iter().map(|damage| damage.offsets.end - damage.offsets.start).sum();
    let events = words::offsets(offsets);
    let verdict = match damage.len() as u64 {
        0 => "no damage".into(),
        places => format!("damage in {}, {} lost", count(places, "place"), count(lost, "event")),
    };
    say(format_args!(
        "{}: {events} in {} of {bytes} bytes; {verdict}",
        dir.display(),
        count(*segments, "segment")
    ))
}
