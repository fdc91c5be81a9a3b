//! Parquet, as pyarrow and DuckDB read it.

use std::path::PathBuf;
use std::process::Command;

use flumen_wal::Batch;
use serde_json::{Value, json};

use crate::hdfs::site_on_hdfs;
use crate::rolling::enqueue;
use crate::support::events::{self, FOR_EVER};
use crate::support::lines::{assert_exact, assert_once, kill_fifty_times, lines};
use crate::support::{Finished, Site, TAIL, TO_FILE_ROLL, TO_FILES, assert_tidy, final_files, wait_until};

const PARQUET: &str = "sinks.k.hdfs.fileType = Parquet\nsinks.k.hdfs.rollInterval = 0";

/// For the lines of [`lines`].
const WORDS: &str = "
    sinks.k.hdfs.parquet.schema = file string, number int, method string, path string, version string, status smallint
    sinks.k.hdfs.parquet.delimiter = space";

fn site_with(schema: &str, keys: &str) -> Site {
    Site::new(&[TAIL, TO_FILES, PARQUET, &format!("sinks.k.hdfs.parquet.schema = {schema}"), keys])
}

fn peer(verb: &str, files: &[PathBuf]) -> Vec<Value> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/parquet");
    let mut command = Command::new(format!("{folder}/python.sh"));
    let output = command.arg(format!("{folder}/peer.py")).arg(verb).args(files).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

fn rows(site: &Site) -> Vec<Value> {
    peer("rows", &final_files(&site.path("out")))
}

/// The lines that the rows of [`WORDS`] were made of.
fn words(site: &Site) -> String {
    let line = |row: &Value| {
        let [file, method, path, version] =
            ["file", "method", "path", "version"].map(|name| row[name].as_str().unwrap());
        format!("{file} {:09} {method} {path} {version} {}\n", row["number"].as_u64().unwrap(), row["status"])
    };
    rows(site).iter().map(line).collect()
}

#[test]
#[ignore = "needs Python"]
fn the_default_columns_keep_any_event_in_each_codec() {
    let bodies = [b"text".to_vec(), Vec::new(), Vec::from_iter(0..=255), b"\xff\r\n".repeat(400_000)];
    let site = Site::new(&[TAIL, TO_FILES, PARQUET, FOR_EVER]);
    let mut batch = Batch::new();
    batch.push_with_headers(&bodies[0], [("timestamp", "1500"), ("é", ""), ("a", "1"), ("a", "2")]);
    bodies[1..].iter().for_each(|body| batch.push(body));
    batch.set_time(events::time_ms(0));
    events::open(&site).append(&batch, &[]).unwrap();
    let row = |(offset, body): (usize, &Vec<u8>)| {
        let body = String::from_iter(body.iter().map(|byte| char::from(*byte)));
        json!({"offset": offset, "timestamp": "2020-03-01T00:00:00", "headers": [], "body": body})
    };
    let mut expected = Vec::from_iter(bodies.iter().enumerate().map(row));
    expected[0]["timestamp"] = "1970-01-01T00:00:01.500000".into();
    expected[0]["headers"] = json!([["a", "1"], ["timestamp", "1500"], ["é", ""]]);

    site.drain();
    for codec in ["gzip", "none", "zstd"] {
        site.print(&format!("export --from 0 --to out/{codec} --format parquet --codec {codec}"));
    }
    let files = final_files(&site.path("out"));
    assert!(files.iter().all(|file| file.extension().unwrap() == "parquet"), "{files:?}");
    assert!(peer("rows", &files) == [&expected[..]; 4].concat());
    let codecs = Vec::from_iter(peer("groups", &files).iter().map(|group| group["body"]["codec"].clone()));
    assert_eq!(codecs, ["SNAPPY", "GZIP", "UNCOMPRESSED", "ZSTD"]);
}

#[test]
#[ignore = "needs Python"]
fn json_becomes_columns_of_each_type_with_statistics() {
    let schema = "b boolean, t tinyint, s smallint, i int, l bigint, f float, d double, m decimal(10,2), \
                  huge decimal(38,0), v varchar(3), raw binary, day date, at timestamp, any string, \
                  n bigint from offset, file string from header";
    let input = [
        r#"{"b":true,"t":-128,"s":32767,"i":-2147483648,"l":9223372036854775807,"f":0.5,"d":0.30000000000000004,"m":-0.1,"huge":-99999999999999999999999999999999999999,"v":"é\u00e9\ud83d\ude00","raw":"\u0000","day":"1969-12-31","at":"2027-07-01 12:00:00.000001","any":{"a": [1]}}"#,
        "\u{feff}{\"extra\":[{}], \"AT\":\"9999-12-31T23:59:59Z\", \"M\":\"12345678.90\", \"i\":1e3, \"b\":null, \"any\":1.50}\r",
        "{}",
    ];
    let expected = [
        json!({"b": true, "t": -128, "s": 32767, "i": i32::MIN, "l": i64::MAX, "f": 0.5, "d": 0.30000000000000004, "m": "-0.10",
            "huge": format!("-{}", "9".repeat(38)), "v": "éé😀", "raw": "\0", "day": "1969-12-31",
            "at": "2027-07-01T10:00:00.000001", "any": r#"{"a": [1]}"#, "n": 0, "file": "x"}),
        json!({"i": 1000, "m": "12345678.90", "at": "9999-12-31T23:59:59", "any": "1.50", "n": 1, "file": "x"}),
        json!({"n": 2, "file": "x"}),
    ];
    for timestamp_type in ["micros", "int96"] {
        let keys = "sinks.k.hdfs.parquet.timeZone = Europe/Berlin\nsinks.k.hdfs.parquet.timestampType = ";
        let site = site_with(schema, &format!("{keys}{timestamp_type}"));
        enqueue(&site, "file", input.map(|line| ("x".into(), line.into())));
        site.drain();
        let mut found = rows(&site);
        found.iter_mut().for_each(|row| row.as_object_mut().unwrap().retain(|_, value| !value.is_null()));
        assert_eq!(found, expected);
        if timestamp_type == "micros" {
            let group = &peer("groups", &final_files(&site.path("out")))[0];
            assert_eq!(group["m"]["range"], json!(["-0.10", "12345678.90"]));
            assert_eq!(group["at"]["range"], json!([expected[0]["at"], expected[1]["at"]]));
            assert_eq!(group["i"]["nulls"], 1);
            assert_eq!(group["file"]["encodings"], json!(["PLAIN_DICTIONARY", "RLE"]));
        }
    }
}

/// Any value of `array<struct<a:array<array<int>>,m:map<string,struct<x:int>>>>`, as JSON has it and as it is read.
fn nested(rng: &mut fastrand::Rng, kind: &str) -> (Value, Value) {
    let items = |rng: &mut fastrand::Rng, kind| -> (Vec<_>, Vec<_>) {
        (0..rng.u8(..4)).map(|_| nested(rng, kind)).unzip()
    };
    match kind {
        _ if rng.u8(..6) == 0 => (Value::Null, Value::Null),
        "top" | "a" | "ints" => {
            let (given, read) = items(
                rng,
                if kind == "top" {
                    "item"
                } else if kind == "a" {
                    "ints"
                } else {
                    "int"
                },
            );
            (given.into(), read.into())
        }
        "item" => {
            let (a, m) = (nested(rng, "a"), nested(rng, "m"));
            (json!({"m": m.0, "a": a.0}), json!({"a": a.1, "m": m.1}))
        }
        "m" => {
            let ((given, read), keys) = (items(rng, "x"), ["a", "b", "c"]);
            (keys.into_iter().zip(given).collect(), keys.iter().zip(read).map(|pair| json!(pair)).collect())
        }
        "x" if rng.bool() => (json!({}), json!({"x": null})),
        "x" => (json!({"x": 1}), json!({"x": 1})),
        _ => {
            let number = rng.i32(..);
            (number.into(), number.into())
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn nested_values_keep_their_nulls_and_empty_lists_across_blocks() {
    let site = site_with("top array<struct<a:array<array<int>>, m:map<string,struct<x:int>>>>", "");
    let mut rng = fastrand::Rng::with_seed(9);
    let (given, read): (Vec<_>, Vec<_>) = (0..20_000).map(|_| nested(&mut rng, "top")).unzip();
    enqueue(&site, "key", given.iter().map(|top| (String::new(), json!({"top": top}).to_string())));
    site.drain();
    assert!(rows(&site).iter().map(|row| &row["top"]).eq(&read));
}

#[test]
#[ignore = "needs Python"]
fn an_export_reads_csv_as_spreadsheets_save_it() {
    let site = Site::new(&[TAIL, TO_FILES]);
    let csv = "\u{feff}1, \"Smith, \"\"Al\"\"\",x,\"[1,2]\",31.01.2027\r\n 2 ,,x,,\r\n\\N,\\N,x,\\N,NULL,\r\n4,\"\\N\",x,[],\r\n";
    site.run_on("append", csv).assert_says(0, &[]);
    let schema = "id int, name string, list array<int> from field 4, day date format 'dd.MM.yyyy'";
    let mut export = site.tool("export --from 0 --to out --format parquet --delimiter ,");
    Finished::of(export.args(["--schema", schema])).assert_says(0, &[]);
    let expected = [
        json!({"id": 1, "name": "Smith, \"Al\"", "list": [1, 2], "day": "2027-01-31"}),
        json!({"id": 2, "name": "", "list": null, "day": null}),
        json!({"id": null, "name": null, "list": null, "day": null}),
        json!({"id": 4, "name": "\\N", "list": [], "day": null}),
    ];
    assert_eq!(rows(&site), expected);
}

#[test]
fn a_body_that_does_not_fit_is_a_dead_letter_that_names_its_column() {
    let site = site_with("id int, price decimal(4,2)", "");
    site.append("in/app.log", "{\"id\":1}\n{\"id\":2,\"price\":0.125}\n{\"id\":3}\n");
    site.drain();
    let letters = site.print("dead-letters");
    assert!(letters.contains("the value of column price has more decimal places than its type"), "{letters}");
    let shown = site.print("dead-letters show 1");
    assert!(shown.lines().count() == 1 && shown.contains("0.125"), "{shown}");
    assert_eq!((final_files(&site.path("out")).len(), site.backlog()), (1, Some(0)));
}

#[test]
fn keys_that_cannot_work_stop_the_start() {
    let cases = [
        ("sinks.k.hdfs.codeC = lzo", "snappy, gzip, zstd or none"),
        ("sinks.k.hdfs.parquet.schema = id bigin", "column id: \"bigin\" is not one of"),
        ("sinks.k.hdfs.parquet.delimiter = ,", "needs hdfs.parquet.schema"),
        ("sinks.k.hdfs.parquet.schema = a int from field 2", "only if a delimiter is set"),
        (
            "sinks.k.hdfs.parquet.schema = a int\nsinks.k.hdfs.fileType = DataStream",
            "needs hdfs.fileType = Parquet",
        ),
    ];
    for (keys, message) in cases {
        Site::new(&[TAIL, TO_FILES, PARQUET, keys]).run("check").assert_says(2, &[message]);
    }
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "sinks.k.sink.fileType = Parquet"]);
    site.run("check").assert_says(2, &["use an hdfs sink with a file:// path"]);
}

#[test]
#[ignore = "needs Python"]
fn row_groups_share_their_memory_and_one_bucket_alone_gets_large_ones() {
    const EVENTS: u64 = 20_000;
    for (buckets, max_groups) in [(1, 12), (20, 200), (2000, 2000)] {
        let keys =
            "sinks.k.hdfs.filePrefix = %{key}\nsinks.k.hdfs.codeC = none\nsinks.k.hdfs.idleTimeout = 3";
        let site = Site::new(&[TAIL, TO_FILES, PARQUET, keys]);
        let log = events::open(&site);
        for numbers in Vec::from_iter(0..EVENTS).chunks(100) {
            let mut batch = Batch::new();
            for number in numbers {
                batch.push_with_headers(
                    format!("{number:04000}").as_bytes(),
                    [("key", &*(number % buckets).to_string())],
                );
            }
            log.append(&batch, &[]).unwrap();
        }
        drop(log);
        let agent = site.start();
        wait_until("all are written", || site.backlog() == Some(0));
        assert!(agent.peak_data_mib() < 52, "{} MiB with {buckets} buckets", agent.peak_data_mib());
        let groups = peer("groups", &final_files(&site.path("out")));
        assert_eq!(groups.iter().map(|group| group["rows"].as_u64().unwrap()).sum::<u64>(), EVENTS);
        assert!(groups.len() <= max_groups, "{} row groups for {buckets} buckets", groups.len());
    }
}

#[test]
#[ignore = "needs Python"]
fn fifty_kills_leave_parquet_files_exact() {
    let site = Site::new(&[TAIL, TO_FILES, PARQUET, WORDS, "sinks.k.hdfs.rollCount = 150"]);
    let input = kill_fifty_times(&site, 200);
    assert_exact(&words(&site), &input);
    assert_tidy(&site.path("out"));
}

#[test]
#[ignore = "needs Python, a JDK and Maven"]
fn parquet_files_on_hdfs_are_exact_after_kills() {
    let keys = format!("{PARQUET}\n{WORDS}\nsinks.k.hdfs.rollCount = 1000");
    let (mut cluster, site) = site_on_hdfs(&[], "", &keys);
    let mut input = kill_fifty_times(&site, 300);
    input += &lines("last", 0..20_000);
    site.append("in/app.log", lines("last", 0..20_000));
    site.drain();
    std::fs::remove_dir(site.path("out")).unwrap();
    cluster.run(&format!("dfs -get /out {}", site.path("out").display()));
    assert_tidy(&site.path("out"));
    assert_once(&words(&site), &input);
}
