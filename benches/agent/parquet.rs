//! JSON lines to typed Parquet, beside pyarrow.

use std::fs;
use std::io::Write;
use std::process::Command;

use crate::common::scratch;
use crate::input::Input;
use crate::job::{HDFS_SINK, Job};
use crate::process::{Cost, Process, visible_bytes};
use crate::{Contender, compare};

const LINES: u64 = 1_000_000;

/// The same as in `peer.py`.
const SCHEMA: &str = "id bigint, at timestamp, client string, method string, path string, status int, \
                      price decimal(10,2), seconds double, cached boolean, agent string";

fn json_line(rng: &mut fastrand::Rng, id: u64, out: &mut Vec<u8>) {
    let at = jiff::Timestamp::from_millisecond(1_798_761_600_000 + 7 * id as i64).unwrap();
    let (network, host, item) = (rng.u8(..40), rng.u8(..), rng.u32(..200_000));
    let (method, status) =
        (["GET", "GET", "GET", "POST"][rng.usize(..4)], [200, 200, 304, 404][rng.usize(..4)]);
    let (cents, millis, cached, version) = (rng.u32(..50_000), rng.u32(..3000), rng.bool(), rng.u8(100..140));
    writeln!(
        out,
        r#"{{"id":{id},"at":"{at:.3}","client":"10.0.{network}.{host}","method":"{method}","path":"/shop/items/{item}","status":{status},"price":{}.{:02},"seconds":{}.{:03},"cached":{cached},"agent":"Mozilla/5.0 (X11; Linux x86_64) Firefox/{version}.0"}}"#,
        cents / 100,
        cents % 100,
        millis / 1000,
        millis % 1000,
    )
    .unwrap();
}

/// Without the start of Python and its imports.
fn pyarrow(input: &Input) -> Cost {
    let (folder, work) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/parquet"), scratch());
    let mut command = Command::new(format!("{folder}/python.sh"));
    command.arg(format!("{folder}/peer.py")).arg("convert").arg(&input.files[0]).arg(work.path().join("out"));
    let cost = Process::start(&mut command).finish();
    Cost {
        seconds: fs::read_to_string(work.path().join("out.seconds")).unwrap().trim().parse().unwrap(),
        ..cost
    }
}

fn drain(input: &Input, keys: &str) -> Cost {
    let job = Job::tailing(input, &format!("{HDFS_SINK}\nsinks.k.hdfs.fileType = Parquet\n{keys}"));
    let cost = job.drain();
    let letters = job.tool("dead-letters --json").output().unwrap().stdout;
    assert!(letters.is_empty() && visible_bytes(&job.path("out")) > input.lines, "the output is incomplete");
    cost
}

pub fn measure() {
    let (input, typed) =
        (&Input::generate(1, LINES, json_line), &format!("sinks.k.hdfs.parquet.schema = {SCHEMA}"));
    let contenders: [Contender<'_>; _] = [
        ("pyarrow, `read_json` and `write_table`", Box::new(|| pyarrow(input))),
        ("Flumen, from the file through the log", Box::new(|| drain(input, typed))),
        ("The same with zstd", Box::new(|| drain(input, &format!("{typed}\nsinks.k.hdfs.codeC = zstd")))),
        ("The default columns", Box::new(|| drain(input, ""))),
    ];
    compare("JSON to Parquet", input, &contenders);

    for buckets in [20, 5000] {
        let input = &Input::generate(buckets, LINES, json_line);
        let keys = format!("{typed}\nsources.r.fileHeader = true\nsinks.k.hdfs.filePrefix = %{{file}}");
        compare(&format!("Into {buckets} buckets"), input, &[("Flumen", Box::new(|| drain(input, &keys)))]);
    }
}
