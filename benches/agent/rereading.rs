//! Reading a log again: `replay`, `export` and the other commands, at two sizes.

use std::fs::{self, File};
use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::common::{ROUNDS, access_line, median};
use crate::input::Input;
use crate::job::{HDFS_SINK, Job};
use crate::process::{Cost, Process, visible_bytes};
use crate::{Contender, compare};

/// Places in the log at which a replay is started, besides its very ends.
const PLACES: u64 = 40;

pub fn measure() {
    for lines in [2_500_000, 25_000_000] {
        let input = Input::generate(1, lines, access_line);
        // With room for all of it, compressed or not.
        let job = Job::tailing(&input, &format!("{HDFS_SINK}\nchannels.c.retentionBytes = 100000000000"));
        job.drain();
        for form in ["as a drain leaves it", "compressed"] {
            println!(
                "### {} MB, {form}: {} MB on disk\n",
                input.bytes / 1_000_000,
                visible_bytes(&job.path("data")) / 1_000_000
            );
            latencies(&job, lines);
            throughput(&job, &input);
            let options = flumen_wal::Options { retention_bytes: Some(u64::MAX), ..Default::default() };
            flumen_wal::Log::open(&job.path("data/c"), options).unwrap().maintain().unwrap();
        }
        export(&job, &input);
    }
}

/// Returns the first line that a command prints, and the milliseconds until it came.
fn first_line(mut command: Command) -> (String, f64) {
    let (began, mut child) = (Instant::now(), command.stdout(Stdio::piped()).spawn().unwrap());
    let mut bytes = [0; 1000];
    let read = child.stdout.take().unwrap().read(&mut bytes).unwrap();
    let ms = 1e3 * began.elapsed().as_secs_f64();
    assert!(read > 0 && child.wait().unwrap().success());
    (String::from_utf8_lossy(&bytes[..read]).lines().next().unwrap().to_owned(), ms)
}

fn latencies(job: &Job, lines: u64) {
    let mut rng = fastrand::Rng::with_seed(5);
    let (mut by_offset, mut by_time) = (Vec::new(), Vec::new());
    for offset in (0..PLACES).map(|_| rng.u64(..lines)).chain([0, lines - 1]) {
        let (line, ms) = first_line(job.tool(&format!("replay --format json --from {offset}")));
        let event: serde_json::Value = serde_json::from_str(&line).unwrap();
        assert_eq!(event["offset"], offset);
        by_offset.push(ms);
        by_time.push(first_line(job.tool(&format!("replay --since {}", event["time"].as_str().unwrap()))).1);
    }
    let status = (0..ROUNDS).map(|_| first_line(job.tool("status")).1).collect();
    println!("| To the first line | Median ms | Slowest |\n|---|---|---|");
    for (name, times) in [("`replay --from`", by_offset), ("`replay --since`", by_time), ("`status`", status)]
    {
        println!("| {name} | {:.0} | {:.0} |", median(times.clone()), times.into_iter().fold(0.0, f64::max));
    }
    println!();
}

/// From its start until this process has read its last byte from a pipe.
fn into_pipe(mut command: Command, least_bytes: u64) -> Cost {
    let (began, mut child) = (Instant::now(), command.stdout(Stdio::piped()).spawn().unwrap());
    let (mut pipe, mut buffer) = (child.stdout.take().unwrap(), vec![0; 128 << 10]);
    let bytes: usize =
        std::iter::repeat_with(|| pipe.read(&mut buffer).unwrap()).take_while(|read| *read > 0).sum();
    assert!(child.wait().unwrap().success() && bytes as u64 >= least_bytes);
    Cost { seconds: began.elapsed().as_secs_f64(), share: 1.0, ..Cost::default() }
}

fn throughput(job: &Job, input: &Input) {
    let cat = || {
        let mut command = Command::new("cat");
        command.arg(&input.files[0]);
        into_pipe(command, input.bytes)
    };
    let contenders: [Contender<'_>; 4] = [
        ("`cat` of the text, from the page cache", Box::new(cat)),
        ("`replay`", Box::new(|| into_pipe(job.tool("replay"), input.bytes))),
        ("`replay --format json`", Box::new(|| into_pipe(job.tool("replay --format json"), input.bytes))),
        ("`verify`", Box::new(|| Process::start(&mut job.tool("verify")).finish())),
    ];
    compare("Into a pipe", input, &contenders);
}

/// Beside the live sink, which delivers the same log again after a rewind.
fn export(job: &Job, input: &Input) {
    let refill = |mut command: Command| {
        fs::remove_dir_all(job.path("out")).unwrap();
        let cost = Process::start(&mut command).finish();
        assert!(visible_bytes(&job.path("out")) >= input.bytes);
        cost
    };
    let sink = || {
        Process::start(&mut job.tool("cursor rewind --to 0")).finish();
        refill(job.tool("agent --drain"))
    };
    let append = || {
        let fresh = Job::tailing(input, HDFS_SINK);
        Process::start(fresh.tool("append").stdin(File::open(&input.files[0]).unwrap())).finish()
    };
    let export = || job.tool("export --from 0 --sink k");
    let contenders: [Contender<'_>; 4] = [
        ("The sink", Box::new(sink)),
        ("`export`", Box::new(|| refill(export()))),
        ("`export` with nothing missing", Box::new(|| Process::start(&mut export()).finish())),
        ("`append`, into a new log", Box::new(append)),
    ];
    compare("From the log into files", input, &contenders);
}
