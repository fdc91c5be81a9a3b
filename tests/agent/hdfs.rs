//! Against Hadoop's own daemons, with Hadoop's own client reading the results back.

use std::fs;
use std::time::Duration;

use crate::docs::{REPOSITORY, readme_example, sample_log};
use crate::support::events::{FOR_EVER, append_hours, hours_of};
use crate::support::hadoop::{Cluster, dfs, script};
use crate::support::lines::{assert_exact, assert_once, kill_fifty_times, lines, while_rotating};
use crate::support::{Agent, Finished, Site, TAIL, TO_FILES, assert_tidy, wait_until};

/// A site whose sink writes to `/out` and then `folder`, on a cluster of its own.
pub fn site_on_hdfs(options: &[&str], folder: &str, keys: &str) -> (Cluster, Site) {
    let site = Site::new(&[]);
    let cluster = Cluster::start(&site.path("cluster"), options);
    site.configure(&[TAIL, TO_FILES, &format!("sinks.k.hdfs.path = {}/out{folder}", cluster.url), keys]);
    (cluster, site)
}

/// Copies a folder of the cluster to the site's `out`, which must be tidy, and returns its content.
pub fn fetch(cluster: &mut Cluster, folder: &str, site: &Site) -> String {
    fs::remove_dir_all(site.path("out")).unwrap();
    cluster.run(&format!("dfs -get {folder} {}", site.path("out").display()));
    assert_tidy(&site.path("out"));
    site.output()
}

pub fn in_use(cluster: &mut Cluster, folder: &str) -> usize {
    cluster.files(folder).iter().filter(|(path, _)| path.ends_with(".tmp")).count()
}

/// Whether the final files under `folder` have at least the bytes of `input`.
pub fn has_files(cluster: &mut Cluster, folder: &str, input: &str) -> bool {
    let finals = cluster.files(folder).into_iter().filter(|(path, _)| !path.ends_with(".tmp"));
    finals.map(|(_, bytes)| bytes).sum::<usize>() >= input.len()
}

pub fn wait_for_files(cluster: &mut Cluster, folder: &str, input: &str) {
    wait_until("the files are final", || has_files(cluster, folder, input));
}

/// The agent comes to hold no more threads and sockets than it did, and the NameNode no lease.
pub fn assert_nothing_leaks(agent: &Agent, (threads, sockets): (usize, usize), cluster: &mut Cluster) {
    wait_until("no more is held than before", || {
        let now = agent.threads_and_sockets();
        now.0 <= threads && now.1 <= sockets && cluster.ask("leases") == "0 0"
    });
}

/// Feeds a site that rolls by [`ROLL_BY_HALVES`], so that a test can act in mid-block.
#[derive(Default)]
pub struct Feed {
    pub input: String,
    halves: u64,
}

pub const ROLL_BY_HALVES: &str = "sinks.k.hdfs.rollInterval = 0\nsinks.k.hdfs.rollCount = 20000";

impl Feed {
    pub fn half(&mut self, site: &Site) {
        let text = lines(0, 10_000 * self.halves..10_000 * (self.halves + 1));
        site.append("in/app.log", &text);
        self.input += &text;
        self.halves += 1;
    }

    /// Writes one file to `/out`, and does `act` while it is open.
    pub fn file(&mut self, site: &Site, cluster: &mut Cluster, act: impl FnOnce(&mut Cluster)) {
        self.half(site);
        wait_until("a file is open", || in_use(cluster, "/out") > 0);
        act(cluster);
        self.half(site);
        wait_for_files(cluster, "/out", &self.input);
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_readmes_configuration_fills_hdfs() {
    let (site, arguments) = readme_example();
    let mut cluster = Cluster::start(&site.path("cluster"), &[]);
    let mut command = site.flumen(&[]);
    command.args(arguments).env("DESTINATION", format!("{}/out", cluster.url));
    Finished::of(&mut command).assert_says(0, &["delivered 200 events into 1 file"]);
    assert_eq!(fetch(&mut cluster, "/out", &site), sample_log());
}

#[test]
#[ignore = "needs Java and Maven"]
fn fifty_kills_leave_hdfs_exact() {
    let (mut cluster, site) = site_on_hdfs(&[], "/%Y%m%d%H%M", "sinks.k.hdfs.rollCount = 1500");
    let input = kill_fifty_times(&site, 1200);
    assert_exact(&fetch(&mut cluster, "/out", &site), &input);
}

/// On three DataNodes with blocks of 1 MiB.
fn assert_every_block_is_synced(cluster: &mut Cluster, folder: &str) {
    let path = format!("sinks.k.hdfs.path = {}{folder}\nsinks.k.hdfs.rollInterval = 0", cluster.url);
    let (site, mut input) = (Site::new(&[TAIL, TO_FILES, &path]), String::new());
    // The second file ends exactly with a block.
    for text in [lines(0, 0..100_000), format!("1 {}\n", "x".repeat((2 << 20) - 3))] {
        let before = cluster.fsyncs();
        site.append("in/app.log", &text);
        assert!(!site.drain().stderr.contains("stalled"));
        assert_eq!(cluster.fsyncs() - before, 3 * text.len().div_ceil(1 << 20));
        input += &text;
    }
    assert_exact(&fetch(cluster, folder, &site), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn every_block_is_synced_on_every_replica_even_in_an_erasure_coded_folder() {
    let dir = tempfile::tempdir().unwrap();
    let mut cluster = Cluster::start(dir.path(), &["-Ddfs.blocksize=1048576"]);
    assert_every_block_is_synced(&mut cluster, "/out");

    cluster.run("ec -enablePolicy -policy XOR-2-1-1024k");
    cluster.run("dfs -mkdir /coded");
    cluster.run("ec -setPolicy -path /coded -policy XOR-2-1-1024k");
    assert_every_block_is_synced(&mut cluster, "/coded");
    assert_eq!(cluster.run("dfs -stat %r /coded/*"), "3\n3");
}

#[test]
#[ignore = "needs Java and Maven"]
fn every_block_is_synced_on_hadoop_2_and_an_export_finds_its_record_there() {
    let site = Site::new(&[TAIL, "sinks.k.type = null"]);
    let mut cluster =
        Cluster::start_by(&mut script("cluster-2"), &site.path("cluster"), &["-Ddfs.blocksize=1048576"]);
    assert_every_block_is_synced(&mut cluster, "/out");

    site.run_on("append", lines(0, 0..100)).assert_says(0, &[]);
    site.drain();
    let export = format!("export --from 0 --to {}/exported", cluster.url);
    site.run(&export).assert_says(0, &["exported 100 events"]);
    site.run(&export).assert_says(0, &["100 there already"]);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_path_without_a_scheme_is_on_the_default_file_system_and_any_header_makes_a_valid_name() {
    let (mut cluster, site) = site_on_hdfs(&["--datanodes", "1"], "", "sinks.k.hdfs.path = /out/%{key}/%c");
    let property = format!("<property><name>fs.defaultFS</name><value>{}</value></property>", cluster.url);
    site.write("core-site.xml", format!("<configuration>{property}</configuration>"));
    let values = ["../..", "a:b", "", "日本 語", &"x".repeat(5000), &"a/".repeat(2000), ".snapshot"];
    crate::rolling::enqueue(
        &site,
        "key",
        (0..).zip(values).map(|(file, value)| (value.to_owned(), lines(file, 0..1))),
    );
    Finished::of(site.agent().args(["--drain", "-c", "."]))
        .assert_says(0, &["delivered 7 events into 7 files"]);
    assert_exact(
        &fetch(&mut cluster, "/out", &site),
        &(0..7).map(|file| lines(file, 0..1)).collect::<String>(),
    );
}

/// The commands are those of the guide.
#[test]
#[ignore = "needs Java and Maven"]
fn one_export_restores_a_day_that_was_deleted_whole_or_in_part_while_the_agent_goes_on() {
    let guide = fs::read_to_string(format!("{REPOSITORY}/docs/restoring.md")).unwrap();
    let keys = format!("sinks.k.hdfs.rollCount = 4000\n{FOR_EVER}");
    let (mut cluster, site) = site_on_hdfs(&["--datanodes", "1"], "/%Y-%m-%d/%H", &keys);
    let commands = guide.lines().filter_map(|line| line.strip_prefix("$ flumen "));
    let commands = commands
        .map(|line| line.replace("2027-01-0", "2020-03-0").replace("k1", "k").replace(" -f agent.conf", ""));
    let [dry_run, restore, ..] = &commands.filter(|line| line.starts_with("export")).collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    let (day, old) = (
        format!("{}/out/2020-03-02", cluster.url),
        append_hours(&site, 22..27, 10_000) + &append_hours(&site, 47..49, 10_000),
    );
    let agent = site.start_with_backlog(0);

    let new = while_rotating(&site, Duration::from_millis(200), || {
        let listing = dfs(&["-ls", "-C", &format!("{day}/00"), &format!("{day}/01")]);
        let some_files: Vec<_> = listing.lines().step_by(2).collect();
        for (doomed, missing) in
            [([&some_files[..], &[&format!("{day}/23")]].concat(), 20_000), (vec![&day[..]], 40_000)]
        {
            dfs(&[&["-rm", "-r"], &doomed[..]].concat());
            site.run(dry_run).assert_says(0, &[&format!("would export {missing} events")]);
            site.run(restore).assert_says(0, &[&format!("exported {missing} events")]);
            site.run(restore).assert_says(0, &["exported 0 events", "40000 there already"]);
            assert_once(
                &dfs(&["-cat", &format!("{day}/*/FlumeData*")]),
                &(hours_of(24..27, 10_000) + &hours_of(47..48, 10_000)),
            );
        }
    });
    assert!(!agent.stop().contains("stalled"));
    site.drain();
    assert_once(&fetch(&mut cluster, "/out", &site), &(old + &new));
}
