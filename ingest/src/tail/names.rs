//! Which names are tailed, and which names those get when they are rotated.

use std::path::{Path, PathBuf};

use crate::pattern::Pattern;

/// The files of one folder whose names match a pattern.
#[derive(Debug, Clone)]
pub(crate) struct Group {
    pub folder: PathBuf,
    pub pattern: Pattern,
    /// The folder and the pattern, as text.
    pub id: String,
    pub headers: Vec<(String, String)>,
}

impl Group {
    /// The pattern, as text.
    pub(crate) fn regex(&self) -> &str {
        self.id.rsplit('/').next().unwrap_or(&self.id)
    }

    pub(crate) fn matches(&self, path: &Path) -> bool {
        path.parent() == Some(&self.folder)
            && path.file_name().is_some_and(|name| self.pattern.matches(&name.to_string_lossy()))
    }
}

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
    /// The agent's own files, which no pattern matches.
    pub own_files: Vec<PathBuf>,
}

impl Groups {
    /// The first group that matches.
    pub(super) fn find(&self, path: &Path) -> Option<usize> {
        let found = self.list.iter().position(|group| group.matches(path));
        found.filter(|_| !self.own_files.iter().any(|own| own == path))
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
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let suffixed = without_number(name).map(|name| (name.to_owned(), Style::Suffix));
    let infixed = name.rsplit_once('.').into_iter().flat_map(|(stem, extension)| {
        without_number(stem).map(move |stem| (format!("{stem}.{extension}"), Style::Infix))
    });
    suffixed.chain(infixed).map(|(name, style)| (path.with_file_name(name), style))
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
    fn numbered_and_dated_names_are_rotations_and_archives_are_not() {
        let pattern = Pattern::whole(r"app\.log").unwrap();
        let group = Group { folder: "/logs".into(), pattern, id: String::new(), headers: Vec::new() };
        let groups = Groups { list: vec![group], own_files: Vec::new() };
        let classify = |name: &str| groups.classify(&Path::new("/logs").join(name));
        let rotation = |style| Name::RotationOf("/logs/app.log".into(), style);

        assert_eq!(classify("app.log"), Name::Matched);
        for name in ["app.log.1", "app.log-20270102", "app.log.2027-01-02_10"] {
            assert_eq!(classify(name), rotation(Style::Suffix), "{name}");
        }
        for name in ["app.1.log", "app-2027-01-02T10-00-00.000.log"] {
            assert_eq!(classify(name), rotation(Style::Infix), "{name}");
        }
        for name in ["app.log.1.gz", "app.log.bak", "app2.log", "app.log1", "other.log.1", ".1", "日本.1"] {
            assert_eq!(classify(name), Name::Other, "{name}");
        }
    }
}
