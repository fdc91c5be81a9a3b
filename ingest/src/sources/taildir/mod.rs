//! The `taildir` source: Flume's keys and position file around the tailer.

mod position_file;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use flumen_component::{
    Environment, Family, Ignored, Kind, MAX_PROBLEMS, Names, Section, Value, nearest, settings,
};

use crate::lines::MaxLine;
use crate::pattern::Pattern;
use crate::tail::{Group, Headers, Options, Start, Tailer};
use crate::{Outlet, Source, Until};
use position_file::PositionFile;

/// More open files than this would gain nothing: the others are opened when they change.
const MAX_OPEN_FILES: usize = 1024;

/// A century, which is as good as never and can still be added to an instant.
const LONGEST_MS: u64 = 100 * 365 * 24 * 3600 * 1000;

settings! {
    struct Settings {
        /// The names of the file groups.
        group_names: Names = "filegroups",
        /// A folder, a slash, and a Java regular expression that covers the whole file name.
        paths: Family<Files> = "filegroups.<group>",
        /// A fixed header for the events of a group.
        headers: Family<String> = "headers.<group>.<header>",
        /// Flume's position file, which is kept up to date as a view. Unset: `~/.flume/taildir_position.json`.
        position_file: Option<PathBuf> = "positionFile",
        /// How often the position file is written, in milliseconds. The log has every position at once.
        write_interval_ms: u64 = "writePosInterval" or "3000",
        /// Adds a header with the path under which the file first matched.
        has_file_header: bool = "fileHeader" or "false",
        /// The name of that header.
        file_header_key: String = "fileHeaderKey" or "file",
        /// Adds the header `byteoffset`, the position of the line in its file.
        has_byte_offset: bool = "byteOffsetHeader" or "false",
        /// Takes only new lines from the files that a group has when it is first tailed.
        skips_to_end: bool = "skipToEnd" or "false",
        /// A file is closed after this many milliseconds without a change, and opened again when it has one.
        idle_timeout_ms: u64 = "idleTimeout" or "120000",
        /// A longer line is split. Each part but the last has the header `flumen.continued`. Not in Flume.
        max_line: MaxLine = "maxLineLength" or "16777216",
    }
}

pub(crate) const KIND: Kind<Box<dyn Source>> = Kind {
    names: &["taildir", "org.apache.flume.source.taildir.TaildirSource"],
    about: "Follows the files that match, through rotation and restarts. Each line enters the log exactly once.",
    keys: Settings::KEYS,
    ignored: &[
        Ignored::batch_sizes(&["batchSize", "maxBatchCount"]),
        Ignored {
            keys: &["cachePatternMatching", "backoffSleepIncrement", "maxBackoffSleep"],
            reason: "files are read when they change",
        },
    ],
    build,
};

/// The value of `filegroups.<group>`.
struct Files(Group);

impl Value for Files {
    const TYPE: &'static str = "folder/regex";

    fn parse(text: &str) -> Result<Self, String> {
        let (folder, regex) = text.rsplit_once('/').unwrap_or((".", text));
        if regex.is_empty() {
            return Err(format!("{text:?} is a folder; write {text}.* for all its files"));
        }
        if regex.starts_with('*') {
            return Err(format!("the file name is a regular expression, not a glob; write .{regex}"));
        }
        let folder: PathBuf = PathBuf::parse(&format!("{folder}/"))?.components().collect();
        let id = folder.join(regex).display().to_string();
        Ok(Self(Group { folder, pattern: Pattern::whole(regex)?, id, headers: Vec::new() }))
    }
}

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Source>> {
    let settings = Settings::read(section)?;
    let groups = settings.groups(section)?;
    let default_path = || Some(environment.home.as_ref()?.join(".flume/taildir_position.json"));
    let Some(path) = settings.position_file.or_else(default_path) else {
        return section.refuse("positionFile", "must be set, since there is no home folder");
    };
    section.claim("positionFile", format_args!("the position file {}", path.display()));
    if section.is_set("positionFile") {
        section.note(
            "positionFile",
            "is only a view, since the log has the positions; deleting it ships nothing again",
        );
    }
    let position_file = PositionFile::new(environment.disk.clone(), path, &groups);
    let options = Options {
        disk: environment.disk.clone(),
        groups,
        own_files: position_file.paths(),
        headers: Headers {
            file_key: settings.has_file_header.then_some(settings.file_header_key),
            has_byte_offset: settings.has_byte_offset,
        },
        max_line: settings.max_line,
        idle_timeout: Duration::from_millis(settings.idle_timeout_ms),
        max_open_files: environment.max_open_files.min(MAX_OPEN_FILES),
    };
    Some(Box::new(Taildir {
        position_file,
        write_interval: Duration::from_millis(settings.write_interval_ms.min(LONGEST_MS)),
        skips_to_end: settings.skips_to_end,
        options,
        tailer: None,
    }))
}

impl Settings {
    fn groups(&self, section: &mut Section<'_>) -> Option<Vec<Group>> {
        let (names, mut groups) = (&self.group_names.0, Vec::new());
        for name in names {
            let key = format!("filegroups.{name}");
            let Some(Files(group)) = self.paths.0.get(name) else {
                section.warn(
                    "filegroups",
                    format_args!(
                        "the group {name} has no path, and is ignored{}",
                        nearest(name, self.paths.0.keys())
                    ),
                );
                continue;
            };
            if let Some(doubt) = doubt_about(group) {
                section.warn(&key, doubt);
            }
            let own = |(key, value): (&String, &String)| {
                Some((key.strip_prefix(name)?.strip_prefix('.')?.to_owned(), value.clone()))
            };
            groups.push(Group { headers: self.headers.0.iter().filter_map(own).collect(), ..group.clone() });
        }

        let paths = self.paths.0.keys().map(|name| (format!("filegroups.{name}"), name.as_str()));
        let headers =
            self.headers.0.keys().map(|key| (format!("headers.{key}"), key.split('.').next().unwrap_or(key)));
        for (key, name) in paths
            .chain(headers)
            .filter(|(_, name)| !names.iter().any(|listed| listed == name))
            .take(MAX_PROBLEMS)
        {
            section.warn(
                &key,
                format_args!("{name} is not in filegroups, so this is ignored{}", nearest(name, names)),
            );
        }
        if groups.is_empty() {
            return section.refuse(
                "filegroups",
                "names no group that has a path; set filegroups.<group> = /folder/regex",
            );
        }
        Some(groups)
    }
}

/// Why a group that is valid may match nothing that was meant.
fn doubt_about(group @ Group { folder, id, .. }: &Group) -> Option<String> {
    let regex = group.regex();
    let has_glob_star = regex
        .as_bytes()
        .windows(2)
        .any(|pair| pair[1] == b'*' && (pair[0].is_ascii_alphanumeric() || b"-_".contains(&pair[0])));
    if !folder.is_dir() {
        let hint =
            if folder.to_string_lossy().contains('*') { " (only the file name is a pattern)" } else { "" };
        Some(format!("the folder {folder:?} is not there yet, and is waited for{hint}"))
    } else if !regex.starts_with('.') && Path::new(id).is_dir() {
        Some(format!("{id} is a folder; write {id}/.* for its files"))
    } else if regex.contains(" #") {
        Some("the # is part of the pattern; a comment needs a line of its own".into())
    } else {
        (has_glob_star && !regex.contains('\\'))
            .then(|| "in a regular expression, * repeats the character before it; any text is .*".into())
    }
}

struct Taildir {
    options: Options,
    position_file: PositionFile,
    write_interval: Duration,
    skips_to_end: bool,
    tailer: Option<Tailer>,
}

impl Source for Taildir {
    fn origin(&self) -> String {
        self.options.groups.iter().map(|group| group.id.as_str()).collect::<Vec<_>>().join(", ")
    }

    fn would_read(&self, path: &Path) -> bool {
        self.options.groups.iter().any(|group| group.matches(path))
    }

    fn start(&mut self, outlet: &mut Outlet) -> Result<()> {
        let (imports, foreign_digest) = self.position_file.read(outlet)?;
        let start = Start { imports, foreign_digest, skips_to_end: self.skips_to_end };
        self.tailer = Some(Tailer::start(self.options.clone(), &start, outlet)?);
        Ok(())
    }

    fn run(&mut self, mut outlet: Outlet, until: Until) -> Result<()> {
        let mut tailer = self.tailer.take().expect("it was started");
        tailer.run(&mut outlet, until, self.write_interval, |tailer| {
            self.position_file.write(tailer.progress())
        })
    }
}
