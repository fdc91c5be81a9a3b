//! The client's two properties files.

use std::path::Path;

use flumen_component::{Entry, Place, Problem, Section, Severity};
use flumen_export::{SINKS, Sink};

use super::Options;
use crate::config::{self, Entries};
use crate::plan::{Invalid, Process};

pub(super) fn sink(options: &Options, process: &Process) -> Result<Box<dyn Sink>, Invalid> {
    let (mut entries, mut problems) = read(options.rpc_props.as_deref(), false)?;
    let anchor =
        Place { file: options.rpc_props.as_deref().unwrap_or(Path::new("the command line")).into(), line: 1 };
    for (key, value) in
        [("hostname", options.host.clone()), ("port", options.port.map(|port| port.to_string()))]
    {
        if let Some(value) = value {
            entries.entry(key.into()).or_insert(Entry { value, place: anchor.clone() });
        }
    }
    let (environment, kind) = (process.environment(1)?, SINKS.get("avro").expect("it is built in"));
    let mut section = Section::new(String::new(), &entries, anchor, &mut problems);
    let sink = kind.configure(&mut section, &environment);
    section.finish();
    report(&problems).map(|()| sink.expect("no error was reported"))
}

pub(super) fn headers(options: &Options) -> Result<Vec<(String, String)>, Invalid> {
    let (entries, problems) = read(options.header_file.as_deref(), true)?;
    report(&problems).map(|()| entries.into_iter().map(|(name, entry)| (name, entry.value)).collect())
}

fn read(file: Option<&Path>, keeps_empty: bool) -> Result<(Entries, Vec<Problem>), Invalid> {
    let (mut entries, mut problems) = (Entries::new(), Vec::new());
    if let Some(file) = file {
        config::load(file, keeps_empty, &mut entries, &mut problems)?;
    }
    Ok((entries, problems))
}

fn report(problems: &[Problem]) -> Result<(), Invalid> {
    problems.iter().filter(|problem| problem.severity > Severity::Note).for_each(crate::show);
    match problems.iter().any(|problem| problem.severity == Severity::Error) {
        true => Err(Invalid("nothing was sent".into())),
        false => Ok(()),
    }
}
