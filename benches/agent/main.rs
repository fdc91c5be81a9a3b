//! The whole agent, with every sync, beside the limit and whichever peers are installed.
//!
//! Name parts to run only those: `tail`, `shapes`, `sustained`, `sources`, `syslog`, `udp`, `requests`,
//! `hops`, `link`, `outage`, `crowd`, `posting`, `footprint`, `rereading`, `parquet`, `hdfs`, `s3`, `kafka`.

#[path = "../common/mod.rs"]
mod common;
mod footprint;
mod hdfs;
mod input;
mod job;
mod kafka;
mod parquet;
mod peers;
mod posting;
mod process;
mod rereading;
mod s3;
mod sockets;
mod sources;
mod tiers;

use common::{ROUNDS, access_line, is_wanted, median};
use input::Input;
use job::{FILE_ROLL_SINK, HDFS_SINK, Job};
use process::{Cost, visible_bytes};

const USUAL_LINES: u64 = 2_000_000;

type Contender<'a> = (&'a str, Box<dyn Fn() -> Cost + 'a>);

/// Runs the contenders in turns. The first is what the others are measured against.
fn compare(title: &str, input: &Input, contenders: &[Contender<'_>]) {
    let rounds: Vec<Vec<_>> =
        (0..ROUNDS).map(|_| contenders.iter().map(|(_, run)| run()).collect()).collect();
    let column =
        |index: usize, figure: &dyn Fn(Cost) -> f64| median(rounds.iter().map(|round| figure(round[index])));
    let rate = |index| column(index, &|cost| cost.share * input.lines as f64 / cost.seconds);
    println!("{title}: {} lines, {} MB; medians of {ROUNDS}.\n", input.lines, input.bytes / 1_000_000);
    println!("| | Thousand lines/s | Of the first | Peak MiB |\n|---|---|---|---|");
    for (index, (name, _)) in contenders.iter().enumerate() {
        let peak = Some(column(index, &|cost| cost.peak_mib)).filter(|peak| *peak > 0.0);
        let peak = peak.map(|peak| format!("{peak:.0}")).unwrap_or_default();
        let (thousands, percent) = (rate(index) / 1e3, 100.0 * rate(index) / rate(0));
        let decimals: usize = if thousands < 10.0 { 2 } else { 0 };
        println!("| {name} | {thousands:.decimals$} | {percent:.0}% | {peak} |");
    }
    println!();
}

fn drain(input: &Input, keys: &str) -> Cost {
    let job = Job::tailing(input, keys);
    let cost = job.drain();
    // Only carriage returns may be missing.
    assert!(
        (input.bytes - input.lines..=input.bytes).contains(&visible_bytes(&job.path("out"))),
        "the output is incomplete"
    );
    cost
}

/// The last file ends with the last line, so that the time includes its commit and no timer.
fn live(input: &Input, keys: &str) -> Cost {
    let roll = format!("sinks.k.hdfs.rollSize = 0\nsinks.k.hdfs.rollCount = {}", USUAL_LINES / 4);
    Job::tailing(input, &format!("{HDFS_SINK}\n{roll}\n{keys}")).run_until_final(input.bytes)
}

/// The limit, `ours`, and up to `peers` of the installed peers.
fn compare_tailing<'a>(title: &str, input: &'a Input, ours: Vec<Contender<'a>>, peers: usize) {
    let mut contenders: Vec<Contender<'_>> = vec![("The limit", Box::new(|| peers::limit(input)))];
    contenders.extend(ours);
    for peer in peers::installed().take(peers) {
        contenders.push((peer.program, Box::new(|| peer.tail(input))));
    }
    compare(title, input, &contenders);
}

fn tail(input: &Input) {
    let ours: Vec<Contender<'_>> = vec![
        ("Flumen, `hdfs` sink to `file://`", Box::new(|| drain(input, HDFS_SINK))),
        ("The same without `--drain`", Box::new(|| live(input, ""))),
        ("Flumen, `file_roll`", Box::new(|| drain(input, FILE_ROLL_SINK))),
    ];
    compare_tailing("Tail to files", input, ours, usize::MAX);
}

fn sustained() {
    let input = &Input::generate(1, 10 * USUAL_LINES, access_line);
    let run = || live(input, "channels.c.retentionBytes = 268435456");
    compare_tailing("Sustained, past a retention of 256 MiB", input, vec![("Flumen", Box::new(run))], 1);
}

fn shapes() {
    let shapes: [(_, _, _, input::LineMaker, _); 7] = [
        ("A small file", 1, 10_000, access_line, ""),
        ("40-byte lines", 1, 10_000_000, input::short_line, ""),
        ("16 KB lines of random letters", 1, 25_000, input::long_line, ""),
        ("CRLF", 1, USUAL_LINES, input::crlf_line, ""),
        ("1,000 files", 1000, USUAL_LINES, access_line, ""),
        ("A header for each line", 1, USUAL_LINES, access_line, "sources.r.byteOffsetHeader = true"),
        (
            "1,000 files into a bucket each",
            1000,
            USUAL_LINES,
            access_line,
            "sources.r.fileHeader = true\nsinks.k.hdfs.filePrefix = %{file}",
        ),
    ];
    for (title, files, lines, make_line, keys) in shapes {
        let input = &Input::generate(files, lines, make_line);
        compare_tailing(
            title,
            input,
            vec![("Flumen", Box::new(|| drain(input, &format!("{HDFS_SINK}\n{keys}"))))],
            1,
        );
    }
}

fn main() {
    let usual = std::cell::LazyCell::new(|| Input::generate(1, USUAL_LINES, access_line));
    let parts: [(_, &dyn Fn()); _] = [
        ("tail", &|| tail(&usual)),
        ("sustained", &sustained),
        ("shapes", &shapes),
        ("sources", &|| sources::measure(&usual)),
        ("syslog", &sockets::syslog),
        ("udp", &sockets::udp),
        ("requests", &|| sockets::requests(&usual)),
        ("hops", &|| tiers::hops(&usual)),
        ("link", &tiers::long_link),
        ("outage", &tiers::outage),
        ("crowd", &tiers::crowd),
        ("posting", &posting::measure),
        ("footprint", &footprint::measure),
        ("rereading", &rereading::measure),
        ("parquet", &parquet::measure),
        ("hdfs", &|| hdfs::measure(&usual)),
        ("s3", &|| s3::measure(&usual)),
        ("kafka", &|| kafka::producers(&usual)),
        ("consumers", &kafka::consumers),
    ];
    parts.into_iter().filter(|(name, _)| is_wanted(name)).for_each(|(_, part)| part());
}
