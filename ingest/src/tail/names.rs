//! Which names are tailed, and which names those get when they are rotated.

use std::path::{Path, PathBuf};

use flumen_host::disk::Disk;

use super::Group;
use crate::file::gzip;

/// Where rotation puts its number or date.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Style {
    /// `app.log.1`, `app.log-20270102`
    Suffix,
    /// `app.1.log`, `app-2027-01-02T10-00.log`
    Infix,
}

/// What a name is to the tailer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Name {
    Matched,
    /// It is not matched, but looks like a rotation of this path, which is.
    RotationOf(PathBuf, Style),
    Other,
}

pub(super) struct Groups {
    pub list: Vec<Group>,
    /// The agent's own files and folders, which no pattern matches.
    pub own_files: Vec<PathBuf>,
}

impl Groups {
    /// The first group that matches.
    pub(super) fn find(&self, path: &Path) -> Option<usize> {
        let found = self.list.iter().position(|group| group.matches(path));
        found.filter(|_| !self.own_files.iter().any(|own| path.starts_with(own)))
    }

    /// The folders that the groups' files can be in now.
    pub(super) fn folders(&self, disk: &dyn Disk) -> Vec<PathBuf> {
        self.list.iter().flat_map(|group| group.folders(disk)).collect()
    }

    pub(super) fn classify(&self, path: &Path) -> Name {
        if self.find(path).is_some() {
            return Name::Matched;
        }
        let original = unrotated(path).find(|(path, _)| self.find(path).is_some());
        original.map_or(Name::Other, |(path, style)| Name::RotationOf(path, style))
    }
}

/// `path`, and the paths that it could be a rotation of.
pub(super) fn originals_of(path: &Path) -> impl Iterator<Item = PathBuf> {
    [path.to_owned()].into_iter().chain(unrotated(path).map(|(path, _)| path))
}

fn unrotated(path: &Path) -> impl Iterator<Item = (PathBuf, Style)> {
    let is_archive = gzip::is_named(path);
    let name = if is_archive { path.file_stem() } else { path.file_name() };
    let name = name.and_then(|name| name.to_str()).unwrap_or_default();
    let suffixed = without_number(name).map(|name| (name.to_owned(), Style::Suffix));
    let infixed = name.rsplit_once('.').into_iter().flat_map(|(stem, extension)| {
        without_number(stem).map(move |stem| (format!("{stem}.{extension}"), Style::Infix))
    });
    let unpacked = is_archive.then(|| (name.to_owned(), Style::Suffix));
    suffixed.chain(infixed).chain(unpacked).map(|(name, style)| (path.with_file_name(name), style))
}

/// `text` without a final separator and number or date, for each place where that could begin.
fn without_number(text: &str) -> impl Iterator<Item = &str> {
    let number_start = text.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_T".contains(c)).len();
    let ends_in_digit = text.ends_with(|c: char| c.is_ascii_digit());
    (number_start.max(1)..text.len())
        .rev()
        .filter(move |at| {
            ends_in_digit && matches!(text.as_bytes()[*at..], [b'.' | b'-' | b'_', b'0'..=b'9', ..])
        })
        .map(|at| &text[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbered_and_dated_names_are_rotations_packed_or_not() {
        let group = Group::new("/logs".into(), r"app\.log").unwrap();
        let groups = Groups { list: vec![group], own_files: Vec::new() };
        let classify = |name: &str| groups.classify(&Path::new("/logs").join(name));
        let rotation = |style| Name::RotationOf("/logs/app.log".into(), style);

        assert_eq!(classify("app.log"), Name::Matched);
        for name in ["app.log.1", "app.log.1.gz", "app.log.gz", "app.log-20270102", "app.log.2027-01-02_10"] {
            assert_eq!(classify(name), rotation(Style::Suffix), "{name}");
        }
        for name in ["app.1.log", "app.1.log.gz", "app-2027-01-02T10-00-00.000.log"] {
            assert_eq!(classify(name), rotation(Style::Infix), "{name}");
        }
        for name in ["app.log.1.xz", "app.log.bak", "app2.log", "app.log1", "other.log.1", ".1", "日本.1"] {
            assert_eq!(classify(name), Name::Other, "{name}");
        }
    }
}
