//! Dead letters, exports, formats and groups on the simulated disk, with the power cut before each call that changes it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{BufRead, ErrorKind, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flumen_component::{Entry, Environment, Place, Section};
use flumen_export::{
    Backfill, Blueprint, Crew, DeadLetters, Ending, Format, Graveyard, Group, NamedSink, Origin, Policy,
    SINKS, Scope, deliver,
};
use flumen_host::disk::{self, Disk, Operation, Purpose, Tap};
use flumen_host::sim::{self, Faults, SimDisk};
use flumen_wal::{Batch, Change, Log, Options, Reader, Summary};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::RowAccessor;

const LOG: &str = "/log";
const EVENTS: u64 = 12;

/// Each is what a power cut may leave.
const OUTCOMES: u64 = 6;

thread_local! {
/// A folder that can never be written.
static REFUSED: Cell<Option<&str>> = const { Cell::new(None) };
/// How many more writes the folder `a` takes.
static WRITES_LEFT: Cell<u64> = const { Cell::new(u64::MAX) };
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
    Environment::bare(Arc::clone(disk), 64)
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
        if !call.is_done && call.operation == Operation::Write && call.path.starts_with("/out/a") {
            WRITES_LEFT.set(WRITES_LEFT.get().checked_sub(1).ok_or(ErrorKind::TimedOut)?);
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
            let names =
                ["/out/a", "/out/b"].map(|dir| wreck.list(Path::new(dir)).unwrap_or_default()).concat();
            ensure!(
                !names.iter().any(|name| name.to_string_lossy().contains(".tmp")),
                "cut {seed} leaves {names:?}"
            );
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
            for line in unpack(disk, &dir.join(name))?.lines() {
                numbers.push(line?.parse()?);
            }
        }
    }
    numbers.sort();
    Ok(numbers)
}

/// The text in a file, which must be complete. An lzop file must have its index, and an index its file.
fn unpack(disk: &SimDisk, path: &Path) -> Result<Vec<u8>> {
    let read =
        |path: &Path| disk::read_file(disk, path, u64::MAX).with_context(|| path.display().to_string());
    let (file, mut text) = (read(path)?, Vec::new());
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("index") => drop(read(&path.with_extension(""))?),
        Some("gz") => drop(flate2::read::GzDecoder::new(&file[..]).read_to_end(&mut text)?),
        Some("parquet") => {
            for row in SerializedFileReader::new(bytes::Bytes::from(file))?.get_row_iter(None)? {
                text.extend([row?.get_bytes(3)?.data(), b"\n"].concat());
            }
        }
        Some("lzo") => {
            let (mut index, mut at) = (Vec::new(), 38);
            while let Some(head) = file.get(at..at + 12) {
                let [raw, stored] =
                    [0, 1].map(|field| u32::from_be_bytes(head.as_chunks().0[field]) as usize);
                ensure!(raw == stored, "so little text does not shrink");
                text.extend(file.get(at + 12..at + 12 + stored).context("a block is cut")?);
                index.extend((at as u64).to_be_bytes());
                at += 12 + stored;
            }
            ensure!(file.get(at..) == Some(&[0; 4]) && read(&path.with_added_extension("index"))? == index);
        }
        _ => text = file,
    }
    Ok(text)
}

fn export_up_to(disk: &Arc<dyn Disk>, end: u64) -> Result<()> {
    export_with(disk, end, None)
}

fn export_with(disk: &Arc<dyn Disk>, end: u64, codec: Option<&str>) -> Result<()> {
    let format = Format::named("text", codec, codec == Some("lzop"), &environment(disk)).unwrap();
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
    drain_into_buckets(disk, "hdfs.fileType=DataStream")
}

fn drain_into_buckets(disk: &Arc<dyn Disk>, keys: &str) -> Result<()> {
    drain_through(disk, "hdfs", &format!("hdfs.path=file:///out/%{{key}} {keys}"))
}

fn drain_into_file_roll(disk: &Arc<dyn Disk>, keys: &str) -> Result<()> {
    ["/out/a", "/out/b"].iter().try_for_each(|dir| disk.ensure_dir(Path::new(dir), disk::Access::Shared))?;
    drain_through(disk, "file_roll", &format!("sink.directory=/out/a {keys}"))
}

fn drain_through(disk: &Arc<dyn Disk>, kind: &str, keys: &str) -> Result<()> {
    drain_by(disk, vec![sink(disk, "k", kind, keys)], Vec::new())
}

/// `keys` are `name=value`, with blanks between.
fn sink(disk: &Arc<dyn Disk>, name: &str, kind: &str, keys: &str) -> NamedSink {
    let place = Place { file: Path::new("test").into(), line: 1 };
    let pairs = keys.split(' ').filter_map(|pair| pair.split_once('='));
    let entries = BTreeMap::from_iter(
        pairs.map(|(key, value)| (key.into(), Entry { value: value.into(), place: place.clone() })),
    );
    let sink = (SINKS.get(kind).unwrap().build)(
        &mut Section::new(String::new(), &entries, place, &mut Vec::new()),
        &environment(disk),
    );
    NamedSink { name: name.into(), sink: sink.unwrap(), meter: Arc::default(), cap: None }
}

fn drain_by(disk: &Arc<dyn Disk>, sinks: Vec<NamedSink>, groups: Vec<Group>) -> Result<()> {
    let (ending, graveyard) = (Ending::default(), Arc::new(Graveyard::new(u64::MAX)));
    ending.drain.raise();
    deliver(&open(disk)?, Crew { sinks, groups, recovery_meter: Arc::default(), graveyard }, &ending)
}

/// Drains through a sink of each of the `kinds`, into the folders `a` and `b`. `a` takes so many `writes`,
/// and fails the rest.
fn drain_by_group(disk: &Arc<dyn Disk>, policy: Policy, kinds: [&str; 2], writes: u64) -> Result<()> {
    ["/out/a", "/out/b"].iter().try_for_each(|dir| disk.ensure_dir(Path::new(dir), disk::Access::Shared))?;
    WRITES_LEFT.set(writes);
    let names = ["a", "b"];
    let keys = |name| {
        format!(
            "hdfs.path=file:///out/{name} hdfs.fileType=DataStream hdfs.rollCount=2 sink.directory=/out/{name}"
        )
    };
    let sinks = names.iter().zip(kinds).map(|(name, kind)| sink(disk, name, kind, &keys(name))).collect();
    drain_by(disk, sinks, vec![Group { sinks: names.map(String::from).into(), policy }])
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

#[test]
fn each_lzop_file_of_a_sink_ends_up_with_its_index_whether_it_was_streamed_or_gathered() {
    const INDEXED: &str =
        "hdfs.fileType=CompressedStream hdfs.codeC=lzop hdfs.lzopIndex=true hdfs.rollCount=4";
    survives(None, |disk| drain_into_buckets(disk, INDEXED), drain).unwrap();
    // The second bucket finds no free stream.
    survives(None, |disk| drain_into_buckets(disk, &format!("{INDEXED} hdfs.maxOpenFiles=1")), drain)
        .unwrap();
}

#[test]
fn parquet_files_are_whole_whether_they_were_streamed_or_gathered() {
    const PARQUET: &str = "hdfs.fileType=Parquet hdfs.codeC=none hdfs.rollCount=4 hdfs.maxOpenFiles=1";
    survives(None, |disk| drain_into_buckets(disk, PARQUET), drain).unwrap();
}

#[test]
fn each_lzop_file_of_an_export_ends_up_with_its_index_and_that_needs_a_sync() {
    let export: Work = |disk| export_with(disk, EVENTS, Some("lzop"));
    survives(None, export, export).unwrap();
    // A cut rarely keeps the rename of a file and loses that of its index.
    let all_but_the_indexes: Work = |disk| {
        export_with(disk, EVENTS, Some("lzop"))?;
        for dir in ["/out/a", "/out/b"].map(Path::new) {
            let names = disk.list(dir)?;
            let file = names.iter().find_map(|name| name.to_str()?.strip_suffix(".index")).unwrap();
            disk.rename(&dir.join(format!("{file}.index")), &dir.join(format!(".{file}.tmp.index")))?;
            disk.sync_dir(dir, "test")?;
        }
        Ok(())
    };
    survives(None, all_but_the_indexes, export).unwrap();
    assert!(survives(Some("exported-index"), all_but_the_indexes, export).is_err());
}

#[test]
fn file_roll_completes_a_compressed_file_under_another_configuration_and_that_needs_each_sync() {
    let as_text: Work = |disk| drain_into_file_roll(disk, "");
    let gzip: Work = |disk| drain_into_file_roll(disk, "sink.fileType=CompressedStream sink.codeC=gzip");
    let lzop: Work = |disk| {
        drain_into_file_roll(disk, "sink.fileType=CompressedStream sink.codeC=lzop sink.lzopIndex=true")
    };
    for (work, finish) in [(gzip, as_text), (as_text, lzop), (lzop, gzip)] {
        survives(None, work, finish).unwrap();
    }
    for sync in ["roll-file", "roll-tail", "roll-index", "roll-index-name"] {
        assert!(survives(Some(sync), lzop, as_text).is_err(), "{sync}");
    }
}

#[test]
fn small_files_share_the_syncs_of_their_commit() {
    const FILES: u64 = 500;
    let commits = sim::run(1, Duration::MAX, || {
        let (disk, commits) = (SimDisk::new(0), Arc::new(AtomicU64::new(0)));
        let text = "event\n".repeat(10 * FILES as usize);
        open(&(Arc::new(disk.clone()) as _)).unwrap().append(&Batch::of_lines(text.as_bytes()), &[]).unwrap();
        let counted = Arc::clone(&commits);
        let tap = Tap::new(disk.clone(), move |call| {
            let is_shared = matches!(call.operation, Operation::Sync(purpose) if purpose != "in-use-file");
            counted.fetch_add(u64::from(is_shared && call.is_done), Ordering::Relaxed);
            Ok(())
        });
        drain_into_buckets(&(Arc::new(tap) as _), "hdfs.rollCount=10").unwrap();
        assert_eq!(disk.list(Path::new("/out")).unwrap().len() as u64, FILES);
        commits.load(Ordering::Relaxed)
    });
    assert!(commits.as_ref().is_ok_and(|commits| *commits < FILES / 4), "{commits:?}");
}

#[test]
fn a_group_of_file_sinks_leaves_each_event_once_whichever_of_them_fails_or_finishes() {
    const FAILOVER: Policy = Policy::Failover { max_penalty: Duration::from_secs(30) };
    const BALANCE: Policy = Policy::Balance { is_random: false, max_penalty: None };
    let works: [Work; 4] = [
        |disk| drain_by_group(disk, FAILOVER, ["hdfs", "file_roll"], 2),
        |disk| drain_by_group(disk, FAILOVER, ["file_roll", "hdfs"], 0),
        |disk| drain_by_group(disk, BALANCE, ["file_roll", "file_roll"], u64::MAX),
        |disk| drain_by_group(disk, BALANCE, ["hdfs", "hdfs"], 1),
    ];
    for work in works {
        survives(None, work, |disk| drain_by_group(disk, BALANCE, ["hdfs", "file_roll"], u64::MAX)).unwrap();
    }
}
