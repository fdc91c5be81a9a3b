//! Each codec beside its own command-line tool, at that tool's default level, on all cores and on one.
//!
//! Flumen exports a log into files; the tool compresses the same lines from a cached file. Both sync.
//!
//! `cargo bench --bench codecs [CODEC...]` needs gzip, pigz, bzip2, lz4, zstd, lzop, taskset and Python's snappy.

#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod common;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use common::{access_line, is_wanted, median, scratch};

const FLUMEN: &str = env!("CARGO_BIN_EXE_flumen");
const ROUNDS: usize = 3;

/// Each codec, its tool, and lines enough for about a second. Snappy's makers have only a library.
const CODECS: [(&str, &str, u64); 8] = [
    ("gzip", "gzip", 250_000),
    ("deflate", "pigz --zlib", 250_000),
    ("bzip2", "bzip2", 50_000),
    ("snappy", "/usr/bin/python3 -m snappy -c -t hadoop_snappy", 1_500_000),
    ("lz4", "lz4", 1_500_000),
    ("zstd", "zstd", 1_500_000),
    ("lzo", "lzop", 1_500_000),
    ("lzop", "lzop", 1_500_000),
];

fn main() {
    println!("| Codec | Tool | Cores | Flumen, MB/s | Tool, MB/s | Ratio | Flumen's size | Tool's size |");
    println!("|---|---|---|---|---|---|---|---|");
    for (codec, tool, lines) in CODECS.into_iter().filter(|(codec, ..)| is_wanted(codec)) {
        let dir = scratch();
        let bytes = prepare(dir.path(), lines);
        for (cores, wrapper) in [("all", "env"), ("one", "taskset -c 0")] {
            let command = |words: &str| {
                let mut words = wrapper.split(' ').chain(words.split(' '));
                let mut command = Command::new(words.next().unwrap());
                command.args(words).current_dir(dir.path());
                command
            };
            let round =
                |_| [export(command("./flumen"), codec, dir.path()), filter(command(tool), dir.path())];
            let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
            let [ours, theirs] =
                [0, 1].map(|side| bytes / 1e6 / median(rounds.iter().map(|round| round[side].0)));
            let [our_size, their_size] = rounds[0].map(|(_, size)| 100.0 * size as f64 / bytes);
            println!(
                "| {codec} | `{tool}` | {cores} | {ours:.0} | {theirs:.0} | {:.2} | {our_size:.1}% | {their_size:.1}% |",
                ours / theirs
            );
        }
    }
}

/// Makes the file `input` and the log `log` of the same lines. Returns their size.
fn prepare(dir: &Path, lines: u64) -> f64 {
    let (mut text, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
    (0..lines).for_each(|number| access_line(&mut rng, number, &mut text));
    fs::write(dir.join("input"), &text).unwrap();
    std::os::unix::fs::symlink(FLUMEN, dir.join("flumen")).unwrap();
    let mut append = Command::new(FLUMEN);
    append.args(["append", "--log"]).arg(dir.join("log")).stdin(File::open(dir.join("input")).unwrap());
    run(append.stdout(Stdio::null()));
    rustix::fs::sync();
    text.len() as f64
}

/// Returns the seconds that it took, and the size of the output.
fn export(mut flumen: Command, codec: &str, dir: &Path) -> (f64, u64) {
    let began = Instant::now();
    run(flumen
        .args(["export", "--log", "log", "--from", "0", "--to", "out", "--codec", codec])
        .stdout(Stdio::null()));
    let seconds = began.elapsed().as_secs_f64();
    let size =
        fs::read_dir(dir.join("out")).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum();
    fs::remove_dir_all(dir.join("out")).unwrap();
    (seconds, size)
}

/// The same for a tool.
fn filter(mut tool: Command, dir: &Path) -> (f64, u64) {
    let (output, began) = (tempfile::tempfile_in(dir).unwrap(), Instant::now());
    run(tool.stdin(File::open(dir.join("input")).unwrap()).stdout(output.try_clone().unwrap()));
    output.sync_all().unwrap();
    (began.elapsed().as_secs_f64(), output.metadata().unwrap().len())
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}
