//! What a backlog costs, at two sizes, and what an idle agent does.

use std::fs;
use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use crate::common::access_line;
use crate::input::Input;
use crate::job::{FILE_ROLL_SINK, HDFS_SINK, Job};
use crate::process::{Process, visible_bytes};

const IDLE_TIME: Duration = Duration::from_secs(10);

pub fn measure() {
    println!(
        "| Backlog | On disk | Peak MiB building it | Restart to first delivery | Peak MiB delivering it |\n|---|---|---|---|---|"
    );
    for lines in [2_500_000, 25_000_000] {
        backlog(&Input::generate(1, lines, access_line));
    }

    let input = Input::generate(1, 2_000_000, access_line);
    let job = Job::tailing(&input, &format!("{HDFS_SINK}\nsinks.k.hdfs.rollInterval = 1"));
    let agent = Process::start(&mut job.command());
    sleep(IDLE_TIME);
    let before = agent.cpu_time();
    sleep(IDLE_TIME);
    let share = 100.0 * (agent.cpu_time() - before).as_secs_f64() / IDLE_TIME.as_secs_f64();
    println!("\nIdle after a load: {:.1} MiB, {share:.3}% of a core.\n", agent.mib("VmRSS").unwrap());
}

/// Builds a backlog behind a missing folder, kills the agent, and starts it with the folder there.
fn backlog(input: &Input) {
    let (job, limit) = (Job::tailing(input, FILE_ROLL_SINK), Duration::from_secs(120));
    fs::remove_dir(job.path("out")).unwrap();
    let mut agent = Process::start(&mut job.command());
    let building = agent.watch(limit, |_| {
        let is_read = fs::read_to_string(job.path("positions.json"))
            .is_ok_and(|view| view.contains(&input.bytes.to_string()));
        let raw_segments = fs::read_dir(job.path("data/c")).into_iter().flatten().flatten();
        let raw_segments =
            raw_segments.filter(|entry| entry.path().extension().is_some_and(|extension| extension == "seg"));
        f64::from(u8::from(is_read && raw_segments.count() == 1))
    });
    let on_disk = 100.0 * visible_bytes(&job.path("data")) as f64 / input.bytes as f64;

    // The kill finds a nearly full segment, which is the most that recovery ever reads.
    let more = fs::read(&Input::generate(1, 300_000, access_line).files[0]).unwrap();
    fs::File::options().append(true).open(&input.files[0]).unwrap().write_all(&more).unwrap();
    sleep(Duration::from_millis(200));
    drop(agent);

    fs::create_dir(job.path("out")).unwrap();
    let mut agent = Process::start(&mut job.command());
    let restart = agent.watch(limit, |_| visible_bytes(&job.path("out")) as f64);
    let delivering = agent.watch(limit, |_| visible_bytes(&job.path("out")) as f64 / input.bytes as f64);
    println!(
        "| {} MB | {on_disk:.1}% | {:.0} | {:.0} ms | {:.0} |",
        input.bytes / 1_000_000,
        building.peak_mib,
        1e3 * restart.seconds,
        delivering.peak_mib
    );
}
