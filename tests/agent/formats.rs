//! Formats and codecs, as others' readers see them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use flumen_wal::Batch;

use crate::rolling::enqueue_interleaved;
use crate::support::events::{self, FOR_EVER};
use crate::support::hadoop::{Cluster, script};
use crate::support::lines::{assert_exact, kill_fifty_times, lines};
use crate::support::{Site, TAIL, TO_FILE_ROLL, TO_FILES, assert_tidy, final_files, wait_until};

const CODECS: [(&str, &str); 8] = [
    ("gzip", ".gz"),
    ("bzip2", ".bz2"),
    ("deflate", ".deflate"),
    ("snappy", ".snappy"),
    ("lz4", ".lz4"),
    ("zstd", ".zst"),
    ("lzo", ".lzo_deflate"),
    ("lzop", ".lzo"),
];

const DATUM: &str = "sinks.k.serializer = org.apache.flume.sink.hdfs.AvroEventSerializer$Builder";
const POINT: &str = r#"{"type":"record","name":"Point","fields":[{"name":"x","type":"int"}]}"#;
const NOTE: &str = r#"{"type":"record","name":"Note","fields":[{"name":"text","type":["null","string"]}]}"#;
const LITERAL: &str = "flume.avro.schema.literal";

fn compressed(codec: &str) -> String {
    format!("sinks.k.hdfs.fileType = CompressedStream\nsinks.k.hdfs.codeC = {codec}")
}

/// Lines, and what strains a format: no bytes, any bytes, long runs, and events larger than a block.
fn bodies() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(6);
    let mut noise = |size: usize| Vec::from_iter(std::iter::repeat_with(|| rng.u8(..)).take(size));
    let mut bodies: Vec<_> = lines(0, 0..20_000).lines().map(|line| line.as_bytes().to_vec()).collect();
    bodies.extend([0, 1, 127, 128, 255, 256, 65_535, 65_536, 530_000].map(&mut noise));
    bodies.extend([vec![b'a'; 1_100_000], b"aaaabbbb".repeat(100_000), noise(40_000).repeat(3), Vec::new()]);
    bodies
}

/// Each body has its number as its `timestamp`.
fn enqueue_bodies(site: &Site, bodies: &[Vec<u8>]) {
    let mut batch = Batch::new();
    for (number, body) in bodies.iter().enumerate() {
        batch.push_with_headers(body, &[("timestamp", &*number.to_string())]);
    }
    events::open(site).append(&batch, &[]).unwrap();
}

/// Each body after its label, and with a line feed.
fn joined(bodies: &[Vec<u8>], label: fn(usize) -> String) -> Vec<u8> {
    let records =
        bodies.iter().enumerate().map(|(number, body)| [label(number).as_bytes(), body, b"\n"].concat());
    records.collect::<Vec<_>>().concat()
}

/// Events of two schemas in turn, and among them five that cannot be written.
fn enqueue_datums(site: &Site) {
    site.write("point.avsc", POINT);
    let (own_url, mut batch) = (format!("file://{}", site.path("point.avsc").display()), Batch::new());
    for x in 0..3 {
        batch.push(&[2 * x]);
        batch.push_with_headers(b"\x02\x04hi", &[(LITERAL, NOTE)]);
    }
    batch.push(b"\x02\x02");
    batch.push_with_headers(b"\x02\x08hi", &[(LITERAL, NOTE)]);
    batch.push_with_headers(b"\x02", &[(LITERAL, "{")]);
    batch.push_with_headers(b"\x02", &[(LITERAL, r#"{"type":"record"}"#)]);
    site.write("other.avsc", POINT);
    let other_url = own_url.replace("point", "other");
    batch.push_with_headers(b"\x02", &[("flume.avro.schema.url", &*other_url)]);
    batch.push_with_headers(b"\x06", &[("flume.avro.schema.url", &*own_url)]);
    batch.push_with_headers(b"\x08", &[(LITERAL, &*POINT.replace(',', ", "))]);
    events::open(site).append(&batch, &[]).unwrap();
}

/// What a command-line tool makes of these files. It must find no fault with them.
fn unpack(tool: &str, files: &[PathBuf]) -> Vec<u8> {
    let output =
        Command::new(tool).arg("-dc").args(files).output().unwrap_or_else(|_| panic!("needs {tool}"));
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// The final files in `out` but the indexes.
fn data_files(site: &Site) -> Vec<PathBuf> {
    final_files(&site.path("out"))
        .into_iter()
        .filter(|path| !path.to_str().unwrap().ends_with(".index"))
        .collect()
}

/// Reads an lzop file as hadoop-lzo's tasks do: its header, and then the blocks from one entry of its index on.
fn unpack_by_index(path: &Path) -> Vec<u8> {
    let (file, index) = (fs::read(path).unwrap(), fs::read(path.with_added_extension("index")).unwrap());
    let starts = index.as_chunks().0.iter().map(|entry| u64::from_be_bytes(*entry) as usize);
    let (bounds, scratch) = (Vec::from_iter(starts.chain([file.len() - 4])), tempfile::tempdir().unwrap());
    let write_split = |block: &[usize]| {
        let split = scratch.path().join(format!("{}.lzo", block[0]));
        fs::write(&split, [&file[..38], &file[block[0]..block[1]], &[0; 4]].concat()).unwrap();
        let raw = unpack("lzop", &[split]);
        assert_eq!(file[block[0]..][..4], (raw.len() as u32).to_be_bytes(), "a block is not in the index");
        raw
    };
    bounds.windows(2).flat_map(write_split).collect()
}

#[test]
#[ignore = "needs Java and Maven"]
fn hadoops_readers_get_every_format_and_codec_back_from_hdfs() {
    let (bodies, home) = (bodies(), Site::new(&[]));
    let mut cluster = Cluster::start(&home.path("cluster"), &["--datanodes", "1"]);
    let plain = joined(&bodies, |_| String::new());
    let writables = joined(&bodies, |time| format!("BytesWritable {time} "));
    let texts = joined(&bodies, |time| format!("Text {time} "));
    let with_headers = joined(&bodies, |time| format!("{{timestamp={time}}} "));

    let (as_text, as_avro) = ("sinks.k.hdfs.writeFormat = Text", "sinks.k.serializer = avro_event");
    let mut cases = vec![
        ("sinks.k.hdfs.fileType =".to_owned(), &writables),
        (format!("sinks.k.hdfs.fileType =\n{as_text}"), &texts),
        ("sinks.k.serializer = header_and_text".to_owned(), &with_headers),
        (format!("{as_avro}\n{}", compressed("gzip")), &with_headers),
    ];
    for (codec, _) in CODECS {
        cases.push((compressed(codec), &plain));
        let sequence = format!("sinks.k.hdfs.fileType = SequenceFile\nsinks.k.hdfs.codeC = {codec}");
        if codec != "lzop" {
            cases.extend([(format!("{sequence}\n{as_text}"), &texts), (sequence, &writables)]);
        }
    }
    for codec in ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"] {
        cases.push((format!("{as_avro}\nsinks.k.serializer.compressionCodec = {codec}"), &with_headers));
    }
    let path = |folder: &str| format!("sinks.k.hdfs.path = {}/out/{folder}", cluster.url);
    std::thread::scope(|scope| {
        for (first, some) in (0..).step_by(8).zip(cases.chunks(8)) {
            let (bodies, path) = (&bodies, &path);
            scope.spawn(move || {
                for (number, (keys, _)) in (first..).zip(some) {
                    // The first file has one event.
                    let site = Site::new(&[TAIL, TO_FILES, &path(&number.to_string()), keys]);
                    enqueue_bodies(&site, &bodies[..1]);
                    site.drain();
                    enqueue_bodies(&site, bodies);
                    site.drain();
                }
            });
        }
    });

    let schema_url = format!("{}/point.avsc", cluster.url);
    home.configure(&[
        TAIL,
        TO_FILES,
        &path("datums"),
        DATUM,
        &format!("sinks.k.serializer.schemaURL = {schema_url}"),
    ]);
    enqueue_datums(&home);
    cluster.run(&format!("dfs -put {} {schema_url}", home.path("point.avsc").display()));
    home.drain();

    let mut reader = script("read");
    assert!(reader.arg(format!("{}/out", cluster.url)).arg(home.path("out")).status().unwrap().success());
    for (number, (keys, wanted)) in cases.iter().enumerate() {
        let first = wanted.split_inclusive(|byte| *byte == b'\n').next().unwrap();
        assert!(fs::read(home.path(&format!("out/{number}"))).unwrap() == [first, wanted].concat(), "{keys}");
    }
    let points = [0, 1, 2, 4].map(|x| format!("{{\"x\": {x}}}\n")).concat();
    assert_eq!(
        fs::read_to_string(home.path("out/datums")).unwrap(),
        points + &"{\"text\": \"hi\"}\n".repeat(3)
    );
}

#[test]
#[ignore = "needs bzip2, lzop, pigz and zstd"]
fn the_codecs_own_tools_get_the_input_back_from_both_sinks_and_from_an_export() {
    let bodies = bodies();
    let tools =
        [("gzip", "gzip"), ("deflate", "pigz"), ("bzip2", "bzip2"), ("zstd", "zstd"), ("lzop", "lzop")];
    for (codec, tool) in tools {
        let keys = format!("{}\nsinks.k.hdfs.lzopIndex = {}", compressed(codec), codec == "lzop");
        let rolled = format!("{TO_FILE_ROLL}\n{}", keys.replace(".hdfs.", ".sink."));
        let export = format!(
            "export --from 0 --to out --codec {codec}{}",
            if codec == "lzop" { " --index" } else { "" }
        );
        for sink in [Some(format!("{TO_FILES}\n{keys}")), Some(rolled), None] {
            let site = Site::new(&[TAIL, sink.as_deref().unwrap_or(TO_FILES)]);
            enqueue_bodies(&site, &bodies);
            if sink.is_some() { site.drain() } else { site.run(&export) }.assert_says(0, &["into 1 file"]);
            let files = data_files(&site);
            assert!(unpack(tool, &files) == joined(&bodies, |_| String::new()), "{codec} by {sink:?}");
            if codec == "lzop" {
                assert!(Command::new("lzop").arg("-tq").args(&files).status().unwrap().success());
                assert!(unpack_by_index(&files[0]) == unpack(tool, &files));
            }
        }
    }
}

#[test]
#[ignore = "needs lzop"]
fn fifty_kills_leave_lzop_files_and_their_indexes_exact() {
    let keys = format!("{}\nsinks.k.hdfs.lzopIndex = true\nsinks.k.hdfs.rollCount = 500", compressed("lzop"));
    let site = Site::new(&[TAIL, TO_FILES, &keys]);
    let input = kill_fifty_times(&site, 150);
    let files = data_files(&site);
    assert_exact(
        &String::from_utf8(files.iter().flat_map(|file| unpack_by_index(file)).collect()).unwrap(),
        &input,
    );
    assert_eq!(site.out_files().len(), 2 * files.len());
}

#[test]
#[ignore = "needs bzip2"]
fn a_kill_leaves_a_compressed_file_that_recovery_completes_whatever_is_configured_by_then() {
    let keys = format!("{}\nsinks.k.hdfs.rollInterval = 0", compressed("bzip2")).replace(".hdfs.", ".sink.");
    let site = Site::new(&[TAIL, TO_FILE_ROLL, &keys]);
    let agent = site.start_ready();
    for part in [0..10, 10..20] {
        site.append("in/app.log", lines(0, part.clone()));
        wait_until("it is delivered", || {
            site.print("replay").lines().count() as u64 == part.end && site.backlog() == Some(0)
        });
    }
    drop(agent);
    let files = data_files(&site);
    site.append(files[0].to_str().unwrap(), "the start of a block that was never recorded");
    site.configure(&[TAIL, "sinks.k.type = null"]);
    site.drain();
    assert_eq!(unpack("bzip2", &files), lines(0, 0..20).as_bytes());
}

#[test]
fn a_codec_gives_its_extension_unless_there_is_a_suffix() {
    let names = [
        ("GzipCodec", ".gz"),
        ("org.apache.hadoop.io.compress.DefaultCodec", ".deflate"),
        ("ZStandard", ".zst"),
        ("com.hadoop.compression.lzo.LzopCodec", ".lzo"),
        ("snappy\nsinks.k.hdfs.fileType = SequenceFile", ".snappy"),
        ("None\nsinks.k.hdfs.fileType = SequenceFile", ""),
        ("bz2\nsinks.k.hdfs.fileSuffix = .log", ".log"),
    ];
    for (name, extension) in CODECS.into_iter().chain(names) {
        let site = Site::new(&[TAIL, TO_FILES, &compressed(name)]);
        site.append("in/app.log", "line\n");
        site.drain();
        assert_eq!(&site.out_files()[0]["FlumeData.".len() + 25..], extension);
    }
}

#[test]
fn what_a_format_cannot_do_is_refused_by_name() {
    let schema_at = |url: &str| format!("{DATUM}\nsinks.k.serializer.schemaURL = {url}");
    let cases = [
        (compressed("gzp"), 2, "did you mean gzip?"),
        ("sinks.k.hdfs.codeC = gzip".into(), 2, "set hdfs.fileType to CompressedStream"),
        (compressed("gzip\nsinks.k.hdfs.lzopIndex = true"), 2, "needs hdfs.codeC = lzop"),
        (compressed("lzop\nsinks.k.hdfs.fileType ="), 2, "cannot be inside a SequenceFile; use lzo"),
        ("sinks.k.hdfs.fileType =\nsinks.k.hdfs.writeFormat = Txt".into(), 2, "did you mean Text?"),
        ("sinks.k.serializer = com.example.Csv$Builder".into(), 2, "implement the Rust trait Serializer"),
        (
            "sinks.k.serializer = avro_event\nsinks.k.serializer.compressionCodec = gzip".into(),
            2,
            "deflate, snappy",
        ),
        (schema_at("http://127.0.0.1:1/point.avsc"), 2, "copy the schema"),
        (schema_at("hdfs://127.0.0.1:1/point.avsc"), 2, "where the sink writes"),
        (schema_at("{dir}/agent.conf"), 2, "is no Avro schema"),
        (DATUM.into(), 0, "serializer.schemaURL"),
        (DATUM.into(), 0, "flume.avro.schema.url header is never fetched"),
        (schema_at("{dir}/absent"), 0, "events wait until it can be read"),
        ("sinks.k.serializer.apendNewline = false".into(), 0, "did you mean appendNewline?"),
        ("sinks.k.hdfs.fileType =\nsinks.k.serializer = avro_event".into(), 0, "no effect on a SequenceFile"),
    ];
    for (keys, code, message) in cases {
        Site::new(&[TAIL, TO_FILES, &keys]).run("check").assert_says(code, &[message]);
    }
}

#[test]
fn each_avro_schema_gets_its_own_files_and_what_fits_none_becomes_a_dead_letter() {
    let keys = format!("{DATUM}\nsinks.k.serializer.schemaURL = file://{{dir}}/point.avsc");
    for (sink, files) in [
        (format!("{TO_FILES}\n{keys}"), 2),
        (format!("{TO_FILE_ROLL}\n{}", keys.replace(".k.", ".k.sink.")), 7),
    ] {
        let site = Site::new(&[TAIL, &sink]);
        enqueue_datums(&site);
        site.drain().assert_says(0, &[&format!("delivered 8 events into {files} files"), "gave up on 5"]);
        site.run("dead-letters").assert_says(0, &["not one Avro datum of its schema, among other reasons"]);
        assert_tidy(&site.path("out"));
    }
}

#[test]
fn events_wait_for_a_schema_that_is_not_there_yet() {
    let site = Site::new(&[TAIL, TO_FILES, DATUM, "sinks.k.serializer.schemaURL = {dir}/point.avsc"]);
    site.append("in/app.log", "\x02\n");
    let agent = site.start();
    agent.wait_for_log("is stalled");
    site.write("draft", format!("/* licence */ {}", POINT.replace("\"x\"", "\"größe\"")));
    site.rename("draft", "point.avsc");
    agent.wait_for_log("has recovered");
    assert!(!agent.stop().contains("gave up"));
    assert!(fs::read(&data_files(&site)[0]).unwrap().starts_with(b"Obj\x01"));
}

#[test]
fn an_export_writes_what_its_format_can_hold_and_names_the_rest() {
    let site = Site::new(&[TAIL, TO_FILES, FOR_EVER]);
    enqueue_datums(&site);
    site.run("export --from 0 --to out --format avro_datum")
        .assert_says(1, &["exported 4 events into 2 files", "9 events cannot be written in this format"]);
    assert!(data_files(&site).iter().all(|path| path.extension().unwrap() == "avro"));
    site.run("export --from 0 --to out --format xml").assert_says(2, &["avro_event", "sequence-text"]);
    site.run("export --from 0 --to out --codec gzip --index").assert_says(2, &["only lzop"]);
}

#[test]
fn many_compressed_buckets_stay_within_the_memory_target() {
    let keys = "sinks.k.hdfs.path = file://{dir}/out/%{key}\nsinks.k.hdfs.rollInterval = 0\nsinks.k.hdfs.rollCount = 15000";
    let site = Site::new(&[TAIL, TO_FILES, &compressed("zstd"), keys]);
    enqueue_interleaved(&site, 64, 15_000);
    let agent = site.start();
    wait_until("all are written", || data_files(&site).len() == 64);
    assert!(agent.peak_data_mib() < 52, "{} MiB, beside its code", agent.peak_data_mib());
}

#[test]
fn small_buckets_whose_files_are_far_larger_than_their_bodies_stay_within_the_memory_target() {
    let schema = POINT.replacen('{', &format!(r#"{{"doc":"{}","#, "x".repeat(200_000)), 1);
    let large_head = format!("{DATUM}\nsinks.k.serializer.schemaURL = {{dir}}/point.avsc");
    // JSON spells each of these bytes with six.
    for (keys, body) in [(&*large_head, vec![2]), ("sinks.k.serializer = json", vec![1; 30_000])] {
        let rolling = "sinks.k.hdfs.filePrefix = %{key}\nsinks.k.hdfs.rollInterval = 1";
        let site = Site::new(&[TAIL, TO_FILES, rolling, keys]);
        site.write("point.avsc", &schema);
        let log = events::open(&site);
        for keys in Vec::from_iter(0..400).chunks(20) {
            let mut batch = Batch::new();
            keys.iter().for_each(|key| batch.push_with_headers(&body, &[("key", &*key.to_string())]));
            log.append(&batch, &[]).unwrap();
        }
        drop(log);
        let agent = site.start();
        wait_until("all are written", || site.backlog() == Some(0));
        assert!(agent.peak_data_mib() < 48, "{} MiB with {keys}", agent.peak_data_mib());
        let sizes = Vec::from_iter(data_files(&site).iter().map(|path| path.metadata().unwrap().len()));
        assert!(sizes.len() == 400 && sizes.iter().all(|size| (180_000..201_000).contains(size)));
    }
}

#[test]
fn an_export_says_that_the_files_there_differ_and_removes_strays_of_any_format() {
    let site = Site::new(&[TAIL, TO_FILES, FOR_EVER]);
    enqueue_bodies(&site, &[b"one".into()]);
    let export = |more: &str| site.print(&format!("export --from 0 --to out {more}"));
    export("--codec lzop");
    let file = data_files(&site).remove(0);
    let name = file.file_name().unwrap().to_str().unwrap();
    let stray = |name: String| site.path(&format!("out/.{}", name.replacen('.', ".1", 1)));
    let ours = [".tmp", ".tmp.index"].map(|end| stray(format!("{name}{end}")));
    let theirs = stray(name.replace(".lzo", "0.lzo.tmp"));
    ours.iter().chain([&theirs]).for_each(|path| fs::write(path, "").unwrap());
    for other in ["--format avro_event", "--codec lzop --index"] {
        assert!(export(other).contains("1 there already\nanother format or no index in 1 file"), "{other}");
        assert!(theirs.exists() && !ours.iter().any(|path| path.exists()));
    }
    assert!(!export("--codec lzop").contains("another format"));
    fs::remove_file(file).unwrap();
    assert!(export("--codec lzop --index").contains("exported 1 event"));
    assert!(!export("--codec lzop --index").contains("another format"));
}
