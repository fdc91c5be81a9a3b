//! The `taildir` source: Flume's keys and position file around the tailer.

mod position_file;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use flumen_component::{
    Environment, Family, Ignored, Kind, MAX_PROBLEMS, Names, Section, Value, join_keys, nearest, settings,
};

use crate::charset::Charset;
use crate::file::layout::Layout;
use crate::file::multiline::{Multiline, MultilineKeys};
use crate::file::transcode::{OnError, Transcoding};
use crate::lines::MaxLine;
use crate::tail::{Begin, Group, Options, Reading, Start, Tailer};
use crate::{Outlet, Source, Until};
use position_file::PositionFile;

/// A century, which is as good as never and can still be added to an instant.
const LONGEST_MS: u64 = 100 * 365 * 24 * 3600 * 1000;

settings! {
    struct Settings {
        /// The names of the file groups.
        group_names: Names = "filegroups",
        /// A folder, a slash, and a Java regular expression that covers the whole file name. In the folder, `*` is any text and `**` any depth, which Flume lacks.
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
        /// The same for all of them but the one that was modified last. Not in Flume.
        takes_only_newest: bool = "newestOnly" or "false",
        /// Begins that one at this byte, as another program has left it. Implies `newestOnly`. Not in Flume.
        start_offset: Option<u64> = "startOffset",
        /// The charset of the files, which is stored as UTF-8. With `utf-8`, any bytes pass unchanged. Not in Flume.
        charset: Charset = "charset" or "utf-8",
        /// A file is closed after this many milliseconds without a change, and opened again when it has one.
        idle_timeout_ms: u64 = "idleTimeout" or "120000",
        /// A longer line is split. Each part but the last has the header `flumen.continued`. Not in Flume.
        max_line: MaxLine = "maxLineLength" or "16777216",
        /// An event of several lines is over once its file has not changed for this many milliseconds.
        event_timeout_ms: u64 = "multiline.timeout" or "2000",
    }
}

pub(crate) const KIND: Kind<Box<dyn Source>> = Kind {
    names: &["taildir", "org.apache.flume.source.taildir.TaildirSource"],
    about: "Follows the files that match, through rotation and restarts. Each line enters the log exactly once.",
    keys: join_keys![Settings::KEYS, MultilineKeys::KEYS],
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
        let fixed_len = folder.find('*').map_or(folder.len(), |star| folder[..star].rfind('/').unwrap_or(0));
        let (fixed, below) = match text.split_at_checked(fixed_len) {
            Some((fixed, below)) if below.starts_with('/') => (fixed, &below[1..]),
            _ => (".", text),
        };
        Group::new(PathBuf::parse(&format!("{fixed}/"))?.components().collect(), below).map(Self)
    }
}

fn build(section: &mut Section<'_>, environment: &Environment) -> Option<Box<dyn Source>> {
    let (settings, multiline) = Settings::read(section).zip(Multiline::read(section))?;
    let begin = match (settings.start_offset, settings.skips_to_end) {
        (Some(_), true) => return section.refuse("startOffset", "cannot be used with skipToEnd; remove one"),
        (_, true) => Begin::END,
        (offset, false) => offset.map_or(Begin::START, Begin::Byte),
    };
    if settings.start_offset.is_some() && settings.group_names.0.len() > 1 {
        return section
            .refuse("startOffset", "is the offset of one file, so give each group a source of its own");
    }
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
        reading: Reading {
            layout: Layout {
                max_line: settings.max_line,
                transcoding: Transcoding {
                    from: settings.charset,
                    to: Charset::Utf8,
                    on_error: OnError::Keep,
                }
                .unless_idle(),
                multiline,
                has_byte_offset: settings.has_byte_offset,
            },
            file_header: settings.has_file_header.then_some(settings.file_header_key),
            event_timeout: Duration::from_millis(settings.event_timeout_ms),
            idle_timeout: Duration::from_millis(settings.idle_timeout_ms),
        },
        max_open_files: environment.max_open_files,
    };
    Some(Box::new(Taildir {
        position_file,
        write_interval: Duration::from_millis(settings.write_interval_ms.min(LONGEST_MS)),
        begin,
        is_for_newest: settings.takes_only_newest || settings.start_offset.is_some(),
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
            groups.push_mut(group.clone()).headers = self.headers.0.iter().filter_map(own).collect();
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
fn doubt_about(group @ Group { folder, below, .. }: &Group) -> Option<String> {
    let (id, regex) = (group.id(), below.rsplit('/').next().unwrap_or(below));
    let has_glob_star = regex
        .as_bytes()
        .windows(2)
        .any(|pair| pair[1] == b'*' && (pair[0].is_ascii_alphanumeric() || b"-_".contains(&pair[0])));
    if !folder.is_dir() {
        Some(format!("the folder {folder:?} is not there yet, and is waited for"))
    } else if !regex.starts_with('.') && Path::new(&id).is_dir() {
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
    begin: Begin,
    is_for_newest: bool,
    tailer: Option<Tailer>,
}

impl Source for Taildir {
    fn origin(&self) -> String {
        self.options.groups.iter().map(Group::id).collect::<Vec<_>>().join(", ")
    }

    fn would_read(&self, path: &Path) -> bool {
        self.options.groups.iter().any(|group| group.matches(path))
    }

    fn start(&mut self, outlet: &mut Outlet) -> Result<()> {
        let (imports, foreign_digest) = self.position_file.read(outlet)?;
        let start = Start { imports, foreign_digest, begin: self.begin, is_for_newest: self.is_for_newest };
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
