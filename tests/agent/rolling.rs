//! The rolling writer, on `file://`.

use std::fs;

use flumen_wal::{Batch, Log, Options};

use crate::support::events::time_ms;
use crate::support::lines::{assert_exact, assert_once, lines};
use crate::support::{
    Site, TAIL, TO_FILES, assert_tidy, files_in, final_files, is_in_use, output_in, wait_until,
};

const NO_TIMER: &str = "sinks.k.hdfs.rollInterval = 0";
const BY_KEY: &str = "sinks.k.hdfs.path = file://{dir}/out/%{key}";

/// Puts lines straight into the channel, each with one header.
pub fn enqueue(site: &Site, header: &str, events: impl IntoIterator<Item = (String, String)>) {
    let (log, mut batch) = (
        Log::open(&site.path("data/c"), Options { min_free_bytes: Some(0), ..Options::default() }).unwrap(),
        Batch::new(),
    );
    for (value, line) in events {
        batch.push_with_headers(line.trim_end().as_bytes(), [(header, value.as_str())]);
        if batch.len() == 1000 {
            log.append(&std::mem::take(&mut batch), &[]).unwrap();
        }
    }
    log.append(&batch, &[]).unwrap();
}

/// `count` lines for each of `buckets` keys, interleaved. Returns them.
pub fn enqueue_interleaved(site: &Site, buckets: u64, count: u64) -> String {
    let events = (0..count)
        .flat_map(|number| (0..buckets).map(move |key| (key.to_string(), lines(key, number..number + 1))));
    enqueue(site, "key", events.clone());
    events.map(|(_, line)| line).collect()
}

fn lines_per_file(site: &Site, folder: &str) -> Vec<usize> {
    final_files(&site.path(folder))
        .iter()
        .map(|path| fs::read_to_string(path).unwrap().lines().count())
        .collect()
}

fn in_use(site: &Site) -> usize {
    files_in(&site.path("out")).iter().filter(|path| is_in_use(path)).count()
}

#[test]
fn files_roll_by_count_and_by_the_size_of_their_bodies() {
    let body_bytes = lines(0, 0..1).len() - 1;
    let (at_the_limit, past_it) =
        (format!("rollSize = {}", 10 * body_bytes), format!("rollSize = {}", 9 * body_bytes + 1));
    for limit in ["rollCount = 10", &at_the_limit, &past_it] {
        let site = Site::new(&[TAIL, TO_FILES, NO_TIMER, &format!("sinks.k.hdfs.{limit}")]);
        site.append("in/app.log", lines(0, 0..25));
        site.drain().assert_says(0, &["delivered 25 events into 3 files"]);
        assert_eq!(lines_per_file(&site, "out"), [10, 10, 5], "{limit}");
        assert_eq!(site.output(), lines(0, 0..25));
    }
}

#[test]
fn files_roll_by_interval_by_idleness_and_by_time_in_use() {
    for limit in ["rollInterval", "idleTimeout", "maxInUseTime"] {
        let site = Site::new(&[TAIL, TO_FILES, NO_TIMER, &format!("sinks.k.hdfs.{limit} = 1")]);
        site.append("in/app.log", "only\n");
        let _agent = site.start();
        site.wait_for_output(5);
        assert_eq!((site.output().as_str(), in_use(&site)), ("only\n", 0));
    }
}

#[test]
fn names_have_flumes_shape() {
    let affixes = "sinks.k.hdfs.filePrefix = web-%Y\nsinks.k.hdfs.fileSuffix = .log";
    let own_marks = "sinks.k.hdfs.inUsePrefix = _\nsinks.k.hdfs.emptyInUseSuffix = true";
    let year = jiff::Timestamp::now().strftime("%Y");
    let cases = [
        ("", ".FlumeData..tmp".to_owned(), "FlumeData.".to_owned()),
        (&format!("{affixes}\n{own_marks}"), format!("_web-{year}..log"), format!("web-{year}..log")),
    ];
    for (keys, open, closed) in cases {
        let site = Site::new(&[TAIL, TO_FILES, NO_TIMER, keys]);
        let (before_ms, agent) = (jiff::Timestamp::now().as_millisecond(), site.start());
        site.append("in/app.log", "visible while in use\n");
        wait_until("the line is written", || {
            files_in(&site.path("out")).iter().any(|path| fs::metadata(path).unwrap().len() > 0)
        });
        let name = site.out_files().remove(0);
        let number = name.split('.').find(|part| part.len() == 25).unwrap();
        assert_eq!(name.replace(number, ""), open);
        assert!(
            (before_ms..=jiff::Timestamp::now().as_millisecond()).contains(&number[..13].parse().unwrap())
        );
        agent.stop();
        assert_eq!(
            site.out_files().iter().map(|name| name.replace(number, "")).collect::<Vec<_>>(),
            [closed]
        );
    }
}

#[test]
fn events_land_by_their_timestamps_and_none_blocks() {
    let site = Site::new(&[TAIL, TO_FILES, "sinks.k.hdfs.path = file://{dir}/out/%Y-%m-%d"]);
    let stamps = [("1614902399999", "late"), ("junk", "junk"), ("", "none"), ("99999999999999999", "far")];
    enqueue(&site, "timestamp", stamps.map(|(stamp, line)| (stamp.to_owned(), line.to_owned())));
    let mut command = site.agent();
    crate::support::Finished::of(command.args(["--drain", "-Duser.timezone=GMT+1"]))
        .assert_says(0, &["time zone GMT+01"]);
    assert_eq!(output_in(&site.path("out/2021-03-05")), "late\n");
    assert_eq!(site.output(), "late\njunk\nnone\nfar\n");
}

#[test]
fn many_interleaved_buckets_get_whole_files_from_few_descriptors() {
    let site =
        Site::new(&[TAIL, TO_FILES, NO_TIMER, BY_KEY, "sinks.k.hdfs.rollCount = 40"]).with_ulimit("-n 64");
    let input = enqueue_interleaved(&site, 300, 100);
    assert!(!site.drain().stderr.contains("stalled"));
    assert_exact(&site.output(), &input);
    (0..300).for_each(|key| assert_eq!(lines_per_file(&site, &format!("out/{key}")), [40, 40, 20]));
}

#[test]
fn five_thousand_live_buckets_stay_within_the_memory_target() {
    let site = Site::new(&[TAIL, TO_FILES, NO_TIMER, BY_KEY, "sinks.k.hdfs.rollCount = 40"]);
    let input = enqueue_interleaved(&site, 5000, 40);
    let agent = site.start();
    wait_until("all are delivered", || site.backlog() == Some(0));
    assert!(agent.peak_data_mib() < 52, "{} MiB, beside its code", agent.peak_data_mib());
    assert_eq!(site.out_files().len(), 5000);
    assert_exact(&site.output(), &input);
}

#[test]
fn a_backlog_of_a_month_in_any_order_makes_one_file_for_each_hour() {
    const HOURS: u64 = 31 * 24;
    let keys = "sinks.k.hdfs.path = file://{dir}/out/%m%d/%H\nsinks.k.hdfs.maxOpenFiles = 50";
    for hour_of in [|number| number / 40, |number| number * 311 % HOURS] {
        let site = Site::new(&[TAIL, TO_FILES, NO_TIMER, keys]);
        let event = |number| (time_ms(hour_of(number)).to_string(), lines(0, number..number + 1));
        enqueue(&site, "timestamp", (0..40 * HOURS).map(event));
        site.drain();
        assert_eq!(lines_per_file(&site, "out"), [40; HOURS as usize]);
        assert_once(&site.output(), &lines(0, 0..40 * HOURS));
    }
}

#[test]
fn a_gathered_file_that_is_denied_holds_up_no_other_and_follows_later() {
    let site = Site::new(&[TAIL, TO_FILES, BY_KEY]);
    let input = enqueue_interleaved(&site, 100, 10);
    site.write("out/99", "a file where the folder should be\n");
    let agent = site.start();
    wait_until("the others are delivered", || site.backlog() == Some(10));
    agent.wait_for_log("is stalled");
    fs::remove_file(site.path("out/99")).unwrap();
    site.wait_for_output(input.len());
    agent.stop();
    assert_exact(&site.output(), &input);
    assert_tidy(&site.path("out"));
}

#[test]
fn beyond_max_open_files_the_least_recently_used_file_ends() {
    let keys =
        "sinks.k.hdfs.maxOpenFiles = 2\nsources.r.filegroups.g = {dir}/in/.*\nsources.r.fileHeader = true";
    let site = Site::new(&[TAIL, TO_FILES, NO_TIMER, keys, "sinks.k.hdfs.path = file://{dir}/out/%{file}"]);
    let _agent = site.start_ready();
    for (name, open) in [("a", 1), ("b", 2)] {
        site.append(&format!("in/{name}"), format!("{name}\n"));
        wait_until("its file is open", || in_use(&site) == open);
    }
    site.append("in/c", "c\n");
    site.wait_for_output(2);
    assert_eq!(site.output(), "a\n");
    assert!(in_use(&site) <= 2);
}

#[test]
fn a_stop_or_a_kill_leaves_none_of_our_files_in_use_and_another_agents_alone() {
    for is_killed in [false, true] {
        let site = Site::new(&[TAIL, TO_FILES, NO_TIMER, BY_KEY]);
        let input = enqueue_interleaved(&site, 3, 10);
        let theirs = "out/0/.FlumeData.1798902661289594572033994.tmp";
        fs::create_dir(site.path("out/0")).unwrap();
        site.write(theirs, "theirs\n");
        let agent = site.start();
        wait_until("three files are open", || in_use(&site) == 4);
        if is_killed {
            drop(agent);
            // Under another name, the sink still clears up after its predecessor.
            site.configure(&[
                TAIL,
                "sinks = new\nsinks.new.channel = c",
                &format!("{TO_FILES}\n{BY_KEY}").replace(".k.", ".new."),
            ]);
            site.drain();
        } else {
            agent.stop();
        }
        assert_exact(&site.output(), &input);
        assert_eq!((in_use(&site), fs::read_to_string(site.path(theirs)).unwrap().as_str()), (1, "theirs\n"));
    }
}

#[test]
fn a_denied_folder_holds_up_no_other_and_follows_later() {
    let site = Site::new(&[TAIL, TO_FILES, BY_KEY]).unprivileged();
    let input = enqueue_interleaved(&site, 2, 2000);
    fs::create_dir(site.path("out/0")).unwrap();
    site.chmod("out/0", 0o555);
    site.chmod("data", 0o777);
    site.chmod("data/c", 0o777);
    files_in(&site.path("data")).iter().for_each(|path| site.chmod(path.to_str().unwrap(), 0o666));

    let agent = site.start();
    site.wait_for_output(input.len() / 2);
    assert_eq!(site.output(), lines(1, 0..2000));
    site.chmod("out/0", 0o777);
    site.wait_for_output(input.len());
    let log = agent.stop();
    assert_eq!((log.matches("is stalled").count(), log.matches("has recovered").count()), (1, 1), "{log}");
    assert_exact(&site.output(), &input);
    assert_tidy(&site.path("out"));
}

#[test]
fn an_in_use_file_that_a_cleaner_removes_is_written_again() {
    let site = Site::new(&[TAIL, TO_FILES, NO_TIMER]);
    site.append("in/app.log", lines(0, 0..10));
    let agent = site.start();
    wait_until("a file is open", || in_use(&site) == 1);
    fs::remove_dir_all(site.path("out")).unwrap();
    assert!(agent.stop().contains("are written again"));
    site.drain();
    assert_eq!(site.output(), lines(0, 0..10));
}

#[test]
fn a_final_name_that_is_taken_is_not_overwritten() {
    let site = Site::new(&[TAIL, TO_FILES, NO_TIMER]);
    site.append("in/app.log", "ours\n");
    let agent = site.start();
    wait_until("a file is open", || in_use(&site) == 1);
    site.write(
        &format!("out/{}", site.out_files()[0].trim_start_matches('.').trim_end_matches(".tmp")),
        "theirs\n",
    );
    agent.stop();
    site.drain();
    assert_eq!(site.output(), "theirs\nours\n");
    assert_tidy(&site.path("out"));
}

#[test]
fn a_stop_in_the_middle_of_very_many_small_files_leaves_none_in_use() {
    let site = Site::new(&[TAIL, TO_FILES, "sinks.k.hdfs.rollCount = 1"]);
    site.append("in/app.log", lines(0, 0..1_000_000));
    let agent = site.start();
    site.wait_for_output(1);
    assert!(!agent.stop().contains("without finishing"));
    assert_tidy(&site.path("out"));
    let output = site.output();
    assert!(output == lines(0, 0..output.lines().count() as u64));
}

#[test]
fn a_stuck_event_in_a_filling_log_does_not_shred_the_other_files() {
    let keys = "channels.c.maxBytes = 4000000\nsinks.k.hdfs.rollCount = 30000";
    let site = Site::new(&[TAIL, TO_FILES, NO_TIMER, BY_KEY, keys]);
    site.write("out/0", "a file where the folder should be\n");
    enqueue_interleaved(&site, 1, 1);
    let mut rng = fastrand::Rng::with_seed(1);
    let noise = |_| std::iter::repeat_with(|| rng.alphanumeric()).take(99).chain(['\n']).collect::<String>();
    enqueue(&site, "key", (0..30_000).map(noise).map(|line| ("1".to_owned(), line)));
    let agent = site.start();
    site.wait_for_output(3_000_000);
    let before = site.out_files().len();
    for number in 0..50 {
        site.append("in/app.log", lines(0, number..number + 1));
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    agent.stop();
    assert!(site.out_files().len() <= before + 2, "{:?}", site.out_files());
}
