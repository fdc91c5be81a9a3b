//! Checks every byte of a log, and changes none.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::disk::Disk;
use crate::folder::Folder;
use crate::frame::Checker;
use crate::packed::Unpacked;
use crate::recovery::Survey;
use crate::scanner::Scanner;
use crate::walk::walk;
use crate::{Damage, Result, checkpoint, segment};

/// Where the log's state keeps the gaps that [`repair`](crate::repair()) has left.
pub(crate) const GAPS_KEY: &str = "log/gaps";

/// What [`verify`] found.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// The offsets that the log should have.
    pub offsets: Range<u64>,
    /// The number of segments.
    pub segments: u64,
    /// The bytes that were checked.
    pub bytes: u64,
    /// What is wrong, in the order of the log.
    pub damage: Vec<Damage>,
    /// Offsets that were lost to damage which has since been repaired.
    pub gaps: Vec<Range<u64>>,
    /// A write at the end that a crash cut short, or that is under way. It was never acknowledged,
    /// so it has no offsets and is no damage.
    pub unfinished: Option<Damage>,
}

/// Checks the log in `dir`, which another process may be writing. `progress` is told how many
/// segments are done, and of how many.
pub fn verify(dir: &Path, disk: Arc<dyn Disk>, progress: impl FnMut(u64, u64)) -> Result<Report> {
    check(&Folder::new(disk, dir), progress)
}

pub(crate) fn check(folder: &Folder, mut progress: impl FnMut(u64, u64)) -> Result<Report> {
    let survey = Survey::of_existing(folder)?;
    let (oldest, low_water) = (survey.segments[0], survey.state.delivery.low_water());
    let offsets = oldest.first_offset.min(low_water)..survey.end_offset;
    let mut report = Report { offsets, ..Report::default() };
    if low_water < oldest.first_offset {
        report.damage.push(Damage::gap(folder.path(oldest), 0, low_water..oldest.first_offset));
    }
    for (index, &name) in survey.segments.iter().enumerate() {
        progress(index as u64, survey.segments.len() as u64);
        let end_offset = survey.segments.get(index + 1).map_or(survey.end_offset, |next| next.first_offset);
        if let Some(scanner) = Scanner::open_either(folder, survey.log, name)? {
            report.add_segment(scanner, &survey, end_offset)?;
        }
    }
    report.damage.extend(checkpoint::damage(folder)?);

    let known: Vec<Range<u64>> = survey.state.get(GAPS_KEY).ok().flatten().unwrap_or_default();
    let is_known =
        |offsets: &Range<u64>| known.iter().any(|gap| gap.start <= offsets.start && offsets.end <= gap.end);
    let gaps = report.damage.extract_if(.., |damage| damage.bytes.is_empty() && is_known(&damage.offsets));
    report.gaps = gaps.map(|damage| damage.offsets).collect();
    Ok(report)
}

impl Report {
    /// The files that hold damaged bytes, each once.
    pub fn spoilt_files(&self) -> impl Iterator<Item = &Path> {
        let spoilt = self.damage.iter().filter(|damage| !damage.bytes.is_empty());
        spoilt.map(|damage| &*damage.path).collect::<BTreeSet<_>>().into_iter()
    }

    fn add_segment(&mut self, mut scanner: Scanner, survey: &Survey, end_offset: u64) -> Result<()> {
        let (path, name, first_offset) = (scanner.path.clone(), scanner.name, scanner.name.first_offset);
        if scanner.segment.is_none() {
            let (bytes, offsets) = (0..segment::HEADER_BYTES as u64, first_offset..first_offset);
            self.damage.push(Damage { path: path.clone(), bytes, offsets });
        }
        let (mut unpacked, mut checker) = (Unpacked::default(), Checker::default());
        let mut ending = walk(&mut scanner, first_offset, survey.synced_to(name), |label, payload| {
            Ok(unpacked.visit(label, payload, |label, payload| checker.check(label, payload)).is_some())
        })?;
        ending.expect_offsets_to(end_offset, &path);
        self.damage.append(&mut ending.damage);
        if ending.torn_to > ending.position {
            self.unfinished = Some(Damage { path, bytes: ending.position..ending.torn_to, offsets: 0..0 });
        }
        self.segments += 1;
        self.bytes += ending.torn_to;
        Ok(())
    }
}
