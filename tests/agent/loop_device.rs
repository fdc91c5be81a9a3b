//! Real power cuts and a really full disk: ext4 on a loop device.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread::{self, sleep};
use std::time::Duration;

use crate::support::lines::{assert_exact, assert_once, lines, while_rotating};
use crate::support::volume::{Volume, as_root};
use crate::support::{Finished, Site, TAIL, TO_FILE_ROLL, TO_FILES, assert_tidy, output_in, wait_until};

const NETCAT: &str = "
    sources.r.type = netcat
    sources.r.port = 0";

/// Puts the log, the position file and the output on a volume.
fn on_volume(site: &Site, mib: u64) -> Volume {
    let volume = Volume::create(&site.path("image"), &site.path("volume"), mib);
    fs::remove_dir(site.path("out")).unwrap();
    for name in ["data", "out"] {
        fs::create_dir(site.path("volume").join(name)).unwrap();
        std::os::unix::fs::symlink(site.path("volume").join(name), site.path(name)).unwrap();
    }
    fs::File::open(site.path("volume")).unwrap().sync_all().unwrap();
    volume
}

#[test]
#[ignore = "needs root, for a loop device"]
fn a_power_cut_takes_what_was_not_synced() {
    let site = Site::new(&[]);
    let volume = on_volume(&site, 32);
    site.open("out/synced").write_all(b"kept").unwrap();
    ["out/synced", "out"]
        .iter()
        .for_each(|name| fs::File::open(site.path(name)).unwrap().sync_all().unwrap());
    site.append("out/synced", " and lost");
    site.append("out/unsynced", "lost");
    let _volume = volume.cut_power();
    assert_eq!((site.out_files(), site.output()), (vec!["synced".into()], "kept".into()));
}

#[test]
#[ignore = "needs root, for a loop device"]
fn tailed_lines_are_exact_through_power_cuts() {
    let second_channel = "
        channels = c d
        sinks = k roll
        sources.r.channels = c d
        sources.r.positionFile = {dir}/data/positions.json
        channels.c.maxBytes = 1048576
        channels.d.type = file
        channels.d.minimumRequiredSpace = 1048576
        sinks.k.hdfs.path = file://{dir}/out/%M/%S
        sinks.k.hdfs.rollCount = 150
        sinks.roll.type = file_roll
        sinks.roll.channel = d
        sinks.roll.sink.directory = {dir}/volume/rolled";
    let site = Site::new(&[TAIL, TO_FILES, second_channel]);
    let (mut volume, mut rng) = (Some(on_volume(&site, 96)), fastrand::Rng::with_seed(1));
    fs::create_dir(site.path("volume/rolled")).unwrap();
    site.drain();
    let input = while_rotating(&site, Duration::from_millis(300), || {
        for _ in 0..25 {
            let agent = site.start();
            sleep(Duration::from_millis(rng.u64(20..700)));
            drop(agent);
            volume = volume.take().map(Volume::cut_power);
        }
    });
    site.drain();
    let _volume = volume.map(Volume::cut_power);
    assert_once(&site.output(), &input);
    assert_exact(&output_in(&site.path("volume/rolled")), &input);
    assert_tidy(&site.path("out"));
    Finished::of(&mut site.flumen(&["verify", "-f", "agent.conf", "--data-dir", "data"])).assert_says(0, &[]);
}

#[test]
#[ignore = "needs root, for a loop device"]
fn every_line_that_was_acknowledged_survives_power_cuts() {
    let site = Site::new(&[NETCAT, TO_FILES]);
    let (mut volume, mut rng, mut acknowledged) =
        (on_volume(&site, 96), fastrand::Rng::with_seed(2), Vec::new());
    for round in 0..15 {
        let agent = site.start();
        let mut socket = TcpStream::connect(("127.0.0.1", agent.port())).unwrap();
        let mut replies = BufReader::new(socket.try_clone().unwrap()).lines();
        let sender = thread::spawn(move || {
            let sent = (0..).map(|number| lines(round, number..number + 1));
            let is_acknowledged = |line: &String| {
                socket.write_all(line.as_bytes()).is_ok()
                    && replies.next().is_some_and(|reply| reply.is_ok_and(|reply| reply == "OK"))
            };
            sent.take_while(is_acknowledged).collect::<Vec<_>>()
        });
        sleep(Duration::from_millis(rng.u64(100..1300)));
        drop(agent);
        acknowledged.append(&mut sender.join().unwrap());
        volume = volume.cut_power();
    }
    site.drain();
    let output = site.output();
    let delivered: std::collections::BTreeSet<_> = output.split_inclusive('\n').collect();
    assert!(acknowledged.len() > 100 && acknowledged.iter().all(|line| delivered.contains(line.as_str())));
    assert!(delivered.len() == output.lines().count() && delivered.len() <= acknowledged.len() + 15);
}

#[test]
#[ignore = "needs root, for a loop device"]
fn on_a_full_disk_the_agent_stays_up_delivers_frees_space_and_takes_events_again() {
    let site = Site::new(&[TAIL, TO_FILE_ROLL, "channels.c.maxBytes = 30000000"]).unprivileged();
    let _volume = Volume::create(&site.path("image"), &site.path("data"), 64);
    // Lines that do not compress, so that delivering them frees their size.
    let mut rng = fastrand::Rng::with_seed(3);
    let mut noise = |numbers: std::ops::Range<u64>| -> String {
        numbers
            .map(|number| {
                format!("0 {number} {}\n", (0..400).map(|_| rng.alphanumeric()).collect::<String>())
            })
            .collect()
    };
    let (first, second) = (noise(0..60_000), noise(60_000..70_000));
    site.rename("out", "away");
    site.append("in/app.log", &first);
    let agent = site.start_with_backlog(60_000);

    // Root also takes the blocks that are kept for it, so what the agent frees is at first of no use to it.
    let hog = format!("of={}", site.path("data/hog").display());
    let fill =
        || as_root("dd", &["if=/dev/zero", "bs=4096", "oflag=append,direct", "conv=notrunc", &hog], &[]);
    fill().assert_says(1, &["No space left"]);
    agent.wait_for_log("intake waits");
    site.append("in/app.log", &second);
    fill().assert_says(1, &["No space left"]);
    assert!(agent.stop().contains("stopped"));
    fill().assert_says(1, &["No space left"]);
    let agent = site.start_ready();
    agent.wait_for_log("intake waits");
    assert_eq!(site.backlog(), Some(60_000));

    site.rename("away", "out");
    site.wait_for_output(first.len() + second.len());
    wait_until("delivery is recorded", || site.backlog() == Some(0));
    agent.stop();
    assert_exact(&site.output(), &(first + &second));
}
