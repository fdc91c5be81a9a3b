//! Dead letters and exports on the simulated disk, with the power cut before each call that changes it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{BufRead, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use flumen_component::{Entry, Environment, Place, Section, Value, Zone};
use flumen_export::{
    Backfill, Blueprint, Crew, DeadLetters, Ending, Format, Graveyard, NamedSink, Origin, SINKS, Scope,
    deliver,
};
use flumen_host::disk::{self, Disk, Operation, Purpose, Tap};
use flumen_host::sim::{self, Faults, SimDisk};
use flumen_wal::{Batch, Change, Log, Options, Reader, Summary};

const LOG: &str = "/log";
const EVENTS: u64 = 12;

/// Each is what a power cut may leave.
const OUTCOMES: u64 = 6;

thread_local! {
/// A folder that can never be written.
static REFUSED: Cell<Option<&str>> = const { Cell::new(None) };
}

type Work = fn(&Arc<dyn Disk>) -> Result<()>;

fn open(disk: &Arc<dyn Disk>) -> Result<Arc<Log>> {
    let options = Options {
        disk: Arc::clone(disk),
        min_free_bytes: Some(0),
        segment_bytes: 8 << 10,
        ..Options::default()
    };
    Ok(Arc::new(Log::open(Path::new(LOG), options)?))
}

fn environment(disk: &Arc<dyn Disk>) -> Environment {
    Environment {
        disk: Arc::clone(disk),
        zone: Zone::parse("UTC").unwrap(),
        home: None,
        conf_dir: None,
        properties: Default::default(),
        is_check: false,
        max_open_files: 64,
    }
}

/// A log whose events alternate between the folders `a` and `b`, each at its own time.
fn filled() -> SimDisk {
    let disk = SimDisk::new(0);
    let log = open(&(Arc::new(disk.clone()) as _)).unwrap();
    for number in 0..EVENTS {
        let mut batch = Batch::new();
        batch.push_with_headers(number.to_string().as_bytes(), [("key", ["a", "b"][number as usize % 2])]);
        batch.set_time(flumen_host::now_ms() + number as i64);
        log.append(&batch, &[]).unwrap();
    }
    disk
}

/// Does `work`, and returns the disk as it was before each change, and at the end.
fn moments(disk: &SimDisk, ignored_sync: Option<Purpose>, work: Work) -> Vec<SimDisk> {
    let moments = Arc::new(Mutex::new(Vec::new()));
    let (theirs, source) = (Arc::clone(&moments), disk.clone());
    let tap = Tap::new(disk.with_faults(Faults { ignored_sync, ..Faults::default() }), move |call| {
        if REFUSED.get().is_some_and(|folder| call.path.starts_with(folder)) {
            return Err(ErrorKind::InvalidFilename.into());
        }
        if !call.is_done && !matches!(call.operation, Operation::Look | Operation::Read) {
            theirs.lock().unwrap().push(source.after_kill(0));
        }
        Ok(())
    });
    work(&(Arc::new(tap) as _)).unwrap();
    [std::mem::take(&mut *moments.lock().unwrap()), vec![disk.clone()]].concat()
}

/// Cuts the power during `work`, and lets `finish` do the rest. Every event must then be in `/out` once.
fn survives(ignored_sync: Option<Purpose>, work: Work, finish: Work) -> Result<()> {
    sim::run(1, Duration::MAX, move || {
        let moments = moments(&filled(), ignored_sync, work);
        assert!(moments.len() > 10);
        for (seed, moment) in (0..).zip(moments.iter().flat_map(|moment| (0..OUTCOMES).map(move |_| moment)))
        {
            let wreck = moment.after_power_cut(seed);
            finish(&(Arc::new(wreck.with_faults(Faults { ignored_sync, ..Faults::default() })) as _))?;
            let numbers = output(&wreck.after_power_cut(seed))?;
            ensure!(numbers == Vec::from_iter(0..EVENTS), "cut {seed} leaves {numbers:?}");
        }
        Ok(())
    })?
}

fn output(disk: &SimDisk) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for dir in ["/out/a", "/out/b"].map(Path::new) {
        for name in disk.list(dir)?.iter().filter(|name| {
            !name.as_encoded_bytes().starts_with(b"_") && !name.as_encoded_bytes().starts_with(b".")
        }) {
            for line in disk::read_file(disk, &dir.join(name), u64::MAX)?.lines() {
                numbers.push(line?.parse()?);
            }
        }
    }
    numbers.sort();
    Ok(numbers)
}

fn export_up_to(disk: &Arc<dyn Disk>, end: u64) -> Result<()> {
    let format = Format::named("text", None, false, &environment(disk)).unwrap();
    let (dir, blueprint) =
        (Path::new(LOG), Blueprint::for_folder("/out/%{key}", format, &environment(disk)).unwrap());
    let (scope, summary) =
        (Scope { offsets: 0..end, ..Scope::default() }, Summary::of(dir, Arc::clone(disk))?);
    let (mut backfill, mut reader) = (
        Backfill::new(blueprint, scope, dir, Arc::clone(disk), &summary)?,
        Reader::open(dir, Arc::clone(disk))?,
    );
    while let Some(events) = reader.read_before(end)? {
        backfill.take(events)?;
    }
    backfill.finish().map(drop)
}

fn drain(disk: &Arc<dyn Disk>) -> Result<()> {
    let place = Place { file: Path::new("test").into(), line: 1 };
    let keys = [("hdfs.path", "file:///out/%{key}"), ("hdfs.fileType", "DataStream")];
    let entries = BTreeMap::from(
        keys.map(|(key, value)| (key.into(), Entry { value: value.into(), place: place.clone() })),
    );
    let sink = (SINKS.get("hdfs").unwrap().build)(
        &mut Section::new(String::new(), &entries, place, &mut Vec::new()),
        &environment(disk),
    )
    .unwrap();
    let sinks = vec![NamedSink { name: "k".into(), sink, meter: Arc::default() }];
    let ending = Ending::default();
    ending.drain.raise();
    deliver(
        &open(disk)?,
        Crew { sinks, recovery_meter: Arc::default(), graveyard: Arc::new(Graveyard::new(u64::MAX)) },
        &ending,
    )
}

fn resend(disk: &Arc<dyn Disk>) -> Result<()> {
    let log = open(disk)?;
    DeadLetters::resend(log.inspect(DeadLetters::all)?, &log)
}

/// Drains while the folder `b` is refused for good, and resends.
fn bury_and_resend(disk: &Arc<dyn Disk>) -> Result<()> {
    REFUSED.set(Some("/out/b"));
    drain(disk)?;
    REFUSED.set(None);
    ensure!(open(disk)?.inspect(DeadLetters::all)?[0].events == EVENTS / 2);
    resend(disk)
}

#[test]
fn an_export_that_is_run_again_leaves_each_event_once_and_needs_each_of_its_syncs() {
    let survives = |ignored| {
        survives(
            ignored,
            |disk| export_up_to(disk, 5).and_then(|()| export_up_to(disk, EVENTS)),
            |disk| export_up_to(disk, EVENTS),
        )
    };
    survives(None).unwrap();
    ["in-use-file", "record-name", "exported-name"]
        .into_iter()
        .for_each(|sync| assert!(survives(Some(sync)).is_err(), "{sync}"));
}

#[test]
fn an_event_is_waiting_or_a_dead_letter_and_never_both_and_that_needs_each_sync() {
    let survives =
        |ignored| survives(ignored, bury_and_resend, |disk| resend(disk).and_then(|()| drain(disk)));
    survives(None).unwrap();
    ["letters", "letters-name"].into_iter().for_each(|sync| assert!(survives(Some(sync)).is_err(), "{sync}"));
}

#[test]
fn a_committed_file_of_which_no_name_is_left_becomes_dead_letters_and_is_not_written_again() {
    sim::run(1, Duration::MAX, || {
        let (mut buried, moments) = (0, moments(&filled(), None, drain));
        for killed in moments
            .into_iter()
            .filter(|killed| killed.list(Path::new("/out/a")).is_ok_and(|names| !names.is_empty()))
        {
            let name = killed.list(Path::new("/out/a")).unwrap().remove(0);
            let was_final = !name.as_encoded_bytes().starts_with(b".");
            killed.remove(&Path::new("/out/a").join(name)).unwrap();
            let disk: Arc<dyn Disk> = Arc::new(killed.clone());
            drain(&disk).unwrap();
            let (letters, written) = (
                open(&disk).unwrap().inspect(DeadLetters::all).unwrap(),
                output(&killed).unwrap().len() as u64,
            );
            match &letters[..] {
                [] => assert_eq!(written, if was_final { EVENTS / 2 } else { EVENTS }),
                [entry] => assert!(
                    entry.reason.starts_with("unconfirmed") && [entry.events, written] == [EVENTS / 2; 2]
                ),
                _ => panic!("{letters:?}"),
            }
            buried += letters.len();
        }
        assert!(buried > 0);
    })
    .unwrap();
}

/// Sends 0 to 9, of which the odd ones are refused, going on from the stored position.
fn refuse_odd_numbers(disk: &Arc<dyn Disk>) -> Result<()> {
    let (log, graveyard) = (open(disk)?, Graveyard::new(u64::MAX));
    for pair in log.inspect(|state| state.get("next"))?.unwrap_or(0u64)..5 {
        let [even, odd] = [2 * pair, 2 * pair + 1].map(|number| Batch::of_body(number.to_string().into()));
        let refused = (Origin::Source { name: "r".into(), step: "the selector".into() }, "it is odd", &odd);
        graveyard.submit_with(&log, &even, &[Change::put("next", &(pair + 1))], [refused])?.wait()?;
    }
    Ok(())
}

#[test]
fn what_a_source_refuses_is_a_dead_letter_once_and_that_needs_each_sync() {
    let survives = |ignored_sync| {
        sim::run(1, Duration::MAX, move || {
            let moments = moments(&SimDisk::new(0), ignored_sync, refuse_odd_numbers);
            for (seed, moment) in (0..).zip(moments.iter().flat_map(|moment| [moment; OUTCOMES as usize])) {
                let disk: Arc<dyn Disk> = Arc::new(moment.after_power_cut(seed));
                refuse_odd_numbers(&disk).and_then(|()| resend(&disk))?;
                let (mut reader, mut text) = (open(&disk)?.reader(), Vec::<u8>::new());
                while let Some(events) = reader.read()? {
                    text.extend(events.iter().flat_map(|event| event.body()));
                }
                ensure!(text == b"0246813579", "cut {seed} leaves {}", text.escape_ascii());
            }
            Ok(())
        })?
    };
    survives(None).unwrap();
    ["refused", "refused-name"].into_iter().for_each(|sync| assert!(survives(Some(sync)).is_err(), "{sync}"));
}
