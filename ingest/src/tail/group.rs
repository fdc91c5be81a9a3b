//! The files whose folders and names match a pattern.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use flumen_host::disk::{Disk, Kind};

use crate::file::identity::FileId;
use crate::pattern::Pattern;

/// Each more multiplies the ways in which a path can match.
const MAX_ANY_DEPTHS: usize = 3;

#[derive(Debug, Clone)]
pub(crate) struct Group {
    /// The part of the path that has no wildcard.
    pub folder: PathBuf,
    /// The rest of it, as text.
    pub below: String,
    steps: Vec<Step>,
    name: Pattern,
    pub headers: Vec<(String, String)>,
}

/// Wildcards pass over hidden folders, which may hold snapshots of the others.
#[derive(Debug, Clone)]
enum Step {
    /// `**`: any number of folders.
    AnyDepth,
    /// One folder, with `*` or `.*` for any text.
    Folder(Box<Pattern>),
}

fn quoted(text: &str) -> String {
    format!(r"\Q{}\E", text.replace(r"\E", r"\E\\E\Q"))
}

impl Group {
    /// `below` is folders with wildcards, if any, and a regular expression for the name.
    pub(crate) fn new(folder: PathBuf, below: &str) -> Result<Self, String> {
        let (folders, name) = below.rsplit_once('/').unwrap_or(("", below));
        if folders.matches("**").count() > MAX_ANY_DEPTHS {
            return Err(format!("has ** more than {MAX_ANY_DEPTHS} times"));
        }
        let step = |text: &str| {
            let (glob, hidden) = (text.replace(".*", "*"), if text.contains('*') { r"(?!\.)" } else { "" });
            let regex = glob.split('*').map(quoted).collect::<Vec<_>>().join(".*");
            if text == "**" {
                Ok(Step::AnyDepth)
            } else {
                Pattern::whole(&format!("(?s){hidden}{regex}")).map(Box::new).map(Step::Folder)
            }
        };
        let steps = folders
            .split('/')
            .filter(|text| !matches!(*text, "" | "."))
            .map(step)
            .collect::<Result<_, _>>()?;
        Ok(Self { folder, below: below.to_owned(), steps, name: Pattern::whole(name)?, headers: Vec::new() })
    }

    /// Just the file of this absolute path.
    pub(crate) fn of_file(path: &Path) -> Option<Self> {
        Self::new(path.parent()?.components().collect(), &quoted(path.file_name()?.to_str()?)).ok()
    }

    /// The whole pattern.
    pub(crate) fn id(&self) -> String {
        self.folder.join(&self.below).display().to_string()
    }

    pub(crate) fn matches(&self, path: &Path) -> bool {
        let is_in_folder = |parent: &Path| match &self.steps[..] {
            [] => parent == self.folder,
            steps => parent.strip_prefix(&self.folder).is_ok_and(|below| {
                leads_to(steps, &below.iter().map(|name| name.to_string_lossy()).collect::<Vec<_>>())
            }),
        };
        path.parent().is_some_and(is_in_folder)
            && path.file_name().is_some_and(|name| self.name.matches(&name.to_string_lossy()))
    }

    /// The folders that its files can be in now, and those on the way to them.
    pub(super) fn folders(&self, disk: &dyn Disk) -> Vec<PathBuf> {
        let (mut found, mut seen, mut next) = (Vec::new(), HashSet::new(), 0);
        let mut queue = vec![(self.folder.clone(), &self.steps[..])];
        // The shallowest first, so that of the ways to a folder, it is the links that are left out.
        while let Some((folder, steps)) = queue.get(next).cloned() {
            next += 1;
            if let Some((step, rest)) = steps.split_first() {
                if matches!(step, Step::AnyDepth) {
                    queue.push((folder.clone(), rest));
                }
                for name in disk.list(&folder).unwrap_or_default() {
                    let (text, path) = (name.to_string_lossy(), folder.join(&name));
                    let left = match step {
                        Step::AnyDepth if !text.starts_with('.') => steps,
                        Step::Folder(pattern) if pattern.matches(&text) => rest,
                        _ => continue,
                    };
                    if disk.stat(&path).is_ok_and(|stat| {
                        stat.kind == Kind::Folder && seen.insert((FileId::of(&stat), left.len()))
                    }) {
                        queue.push((path, left));
                    }
                }
            }
            found.push(folder);
        }
        found
    }
}

fn leads_to(steps: &[Step], names: &[impl AsRef<str>]) -> bool {
    match (steps, names) {
        ([Step::AnyDepth, rest @ ..], _) if leads_to(rest, names) => true,
        ([Step::AnyDepth, ..], [name, deeper @ ..]) => {
            !name.as_ref().starts_with('.') && leads_to(steps, deeper)
        }
        ([Step::Folder(pattern), rest @ ..], [name, deeper @ ..]) => {
            pattern.matches(name.as_ref()) && leads_to(rest, deeper)
        }
        _ => steps.is_empty() && names.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_stand_for_one_folder_or_for_any_number() {
        for (below, path, expected) in [
            ("**/.*log", "a.log", true),
            ("**/.*log", "x/y/a.log", true),
            ("**/.*log", "x/.snapshot/a.log", false),
            ("*/a.log", "a.log", false),
            (".*/a.log", "x/a.log", true),
            ("*/a.log", "x/y/a.log", false),
            ("app-*/**/logs/a.log", "app-1/x/y/logs/a.log", true),
            ("app-*/**/logs/a.log", "app-1/logs/x/a.log", false),
            ("*/v1.0/a.log", "x/v1x0/a.log", false),
        ] {
            let group = Group::new("/in".into(), below).unwrap();
            assert_eq!(group.matches(&Path::new("/in").join(path)), expected, "{below} on {path}");
        }
        let odd = Path::new(r"/in/a+b\E(.log");
        assert!(Group::of_file(odd).unwrap().matches(odd));
    }
}
