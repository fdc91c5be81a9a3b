//! `flumen export`: a span of a log, into the files that lack it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use flumen_component::{Value, Zone, nearest};
use flumen_export::{Backfill, Blueprint, FolderCount, Format, Outcome, Scope};
use flumen_wal::{Hold, Summary};

use super::selection::SelectionOptions;
use super::{LogOptions, Target, only};
use crate::plan::{Invalid, Process};
use crate::progress::Progress;
use crate::status::Roster;
use crate::time::timestamp;
use crate::words::{count, say};

const HOLD_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("where").required(true).args(["to", "sink"]))]
#[command(group = ArgGroup::new("start").required(true).multiple(true).args(["since", "from"]))]
pub(crate) struct ExportOptions {
    #[command(flatten)]
    log: LogOptions,
    #[command(flatten)]
    selection: SelectionOptions,
    /// A local folder, or hdfs://host:port/folder, with escapes such as %Y-%m-%d and %{header}
    #[arg(long, value_name = "PATH_OR_URI")]
    to: Option<String>,
    /// Instead, this sink's folders, names and format; covers only what has been delivered
    #[arg(long, value_name = "NAME", conflicts_with_all = ["log", "format", "codec", "index", "schema"])]
    sink: Option<String>,
    /// text, json, header_and_text, avro_event, avro_datum, parquet, or a SequenceFile: sequence, sequence-text
    #[arg(long, value_name = "NAME", default_value = "text")]
    format: String,
    /// Compresses with gzip, bzip2, deflate, snappy, lz4, zstd, lzo or lzop
    #[arg(long, value_name = "NAME")]
    codec: Option<String>,
    /// Writes an index beside each lzop file
    #[arg(long, requires = "codec")]
    index: bool,
    /// Parquet's columns, such as "id bigint, name string", for bodies that are JSON
    #[arg(long, value_name = "COLUMNS", conflicts_with = "index")]
    schema: Option<String>,
    /// Bodies are not JSON, but fields with this between them
    #[arg(long, value_name = "TEXT", requires = "schema")]
    delimiter: Option<String>,
    /// Also writes the events that are there already
    #[arg(long)]
    force: bool,
}

pub(crate) fn export(options: ExportOptions, process: &Process, is_dry_run: bool) -> Result<()> {
    let (began, targets) = (Instant::now(), options.log.targets(process)?);
    let (target, blueprint, other_sinks) = match (options.sink, options.to) {
        (Some(sink), _) => through_sink(&sink, targets)?,
        (None, to) => {
            let target = only(targets)?;
            let (codec, environment) = (options.codec.as_deref(), &target.environment);
            let format = match options.schema.as_deref() {
                None => Format::named(&options.format, codec, options.index, environment),
                Some(_) if !options.format.eq_ignore_ascii_case("parquet") => {
                    Err("--schema needs --format parquet".into())
                }
                schema => Format::parquet(schema, options.delimiter.as_deref(), codec, environment),
            };
            let blueprint =
                Blueprint::for_folder(&to.unwrap_or_default(), format.map_err(Invalid)?, &target.environment);
            (target, blueprint.map_err(|message| Invalid(format!("--to: {message}")))?, None)
        }
    };
    // What is no log must not get a folder for the hold.
    target.reader()?;
    let criteria = options.selection.parse(&target)?;
    let _hold = (!is_dry_run).then(|| take_hold(&target)).transpose()?;
    let (mut selection, summary) = (criteria.open(&target)?, target.summary()?);
    if other_sinks.is_some() && !process.properties.contains_key("user.timezone") {
        require_agents_zone(&target, &summary)?;
    }
    let end = selection.end(&target, Some(&summary))?.min(summary.offsets.end);
    let offsets = selection.reader.offset().min(end)..end;

    let scope = Scope { offsets: offsets.clone(), other_sinks, is_forced: options.force, is_dry_run };
    let mut backfill = Backfill::new(blueprint, scope, &target.dir, target.options.disk.clone(), &summary)?;
    let write = || {
        let mut progress = Progress::new(true);
        while selection.step(end, |events| backfill.take(events))? {
            let done = (selection.reader.offset() - offsets.start) as f64 / (end - offsets.start) as f64;
            progress.show(format_args!("exporting: {:.0}%", 100.0 * done));
        }
        backfill.finish()
    };
    let outcome = write().context("the export has stopped")?;
    report(&outcome, is_dry_run, began.elapsed())?;
    if let Some((events, reason)) = outcome.refused {
        bail!("{} cannot be written in this format: {reason}", count(events, "event"));
    }
    selection.check_whole()
}

/// The sink's channel, its kind of files, and the names of the sinks beside it.
fn through_sink(name: &str, targets: Vec<Target>) -> Result<(Target, Blueprint, Option<Vec<String>>)> {
    let names = |target: &Target| target.sinks.iter().map(|sink| sink.name.clone()).collect::<Vec<_>>();
    let all: Vec<_> = targets.iter().flat_map(names).collect();
    for target in targets {
        let Some(planned) = target.sinks.iter().find(|sink| sink.name == name) else { continue };
        let Some(blueprint) = planned.sink.blueprint() else {
            bail!(Invalid(format!(
                "sink {name} writes no files; to send events to it again, use flumen cursor rewind"
            )));
        };
        let others = names(&target).into_iter().filter(|other| other != name).collect();
        return Ok((target, blueprint, Some(others)));
    }
    bail!(Invalid(format!("there is no sink {name}, only: {}{}", all.join(", "), nearest(name, &all))))
}

/// In another zone its events would go to other folders, and be missing there.
fn require_agents_zone(target: &Target, summary: &Summary) -> Result<()> {
    let (own, agents) = (&target.environment.zone, Roster::of(&summary.state)?.zone);
    let seasons = [0, 91, 182, 273].map(|days| timestamp(flumen_host::now_ms() - days * 86_400_000));
    if Zone::parse(&agents)
        .is_ok_and(|zone| seasons.iter().any(|time| zone.0.to_offset(*time) != own.0.to_offset(*time)))
    {
        bail!(Invalid(format!(
            "the agent runs in the time zone {agents}, and this command in {own}; pass -Duser.timezone={agents}"
        )));
    }
    Ok(())
}

fn take_hold(target: &Target) -> Result<Hold> {
    let mut attempts = 0u64;
    loop {
        if let Some(hold) = Hold::take(&target.dir, &*target.options.disk)? {
            return Ok(hold);
        }
        attempts += 1;
        // Retention has it too, for a moment at a time.
        if attempts == 10 {
            tracing::info!("waiting for another export of this log");
        }
        std::thread::sleep(HOLD_POLL);
    }
}

fn report(
    Outcome { folders, files, left_out, .. }: &Outcome,
    is_dry_run: bool,
    time: Duration,
) -> Result<()> {
    for FolderCount { folder, missing, present, .. } in folders.iter().filter(|_| is_dry_run) {
        say(format_args!("{folder}: {missing} to write, {present} there already"))?;
    }
    let sum = |part: fn(&FolderCount) -> u64| folders.iter().map(part).sum::<u64>();
    let missing = sum(|folder| folder.missing);
    let (events, touched) = (
        count(missing, "event"),
        count(folders.iter().filter(|folder| folder.missing > 0).count() as u64, "folder"),
    );
    let mut line = match is_dry_run {
        true => format!("would export {events} into {touched}"),
        false => format!(
            "exported {events} into {} in {touched}, in {:.2} s",
            count(*files, "file"),
            time.as_secs_f64()
        ),
    };
    let rest = [
        (sum(|folder| folder.present), "there already"),
        (sum(|folder| folder.elsewhere), "left to the other sinks that delivered them"),
        (*left_out, "left out, as undelivered or dead letters"),
    ];
    line.extend(
        rest.iter().filter(|(events, _)| *events > 0).map(|(events, fate)| format!("; {events} {fate}")),
    );
    say(line)?;
    match sum(|folder| if folder.present > 0 { folder.unlike_files } else { 0 }) {
        0 => Ok(()),
        unlike => say(format_args!(
            "another format or no index in {} of earlier exports; to write those events anew, remove the files or \
             export elsewhere",
            count(unlike, "file")
        )),
    }
}
