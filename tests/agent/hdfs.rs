//! Against Hadoop's own daemons, with Hadoop's own client reading the results back.

use std::fs;
use std::time::Duration;

use crate::docs::{REPOSITORY, readme_example, sample_log};
use crate::rolling::enqueue_interleaved;
use crate::support::events::{FOR_EVER, append_hours, hours_of};
use crate::support::hadoop::{Cluster, dfs};
use crate::support::lines::{assert_exact, assert_once, kill_fifty_times, lines, while_rotating};
use crate::support::{Finished, Site, TAIL, TO_FILES, assert_tidy, wait_until};

/// A site whose sink writes to `/out` and then `folder`, on a cluster of its own.
fn site_on_hdfs(options: &[&str], folder: &str, keys: &str) -> (Cluster, Site) {
    let site = Site::new(&[]);
    let cluster = Cluster::start(&site.path("cluster"), options);
    site.configure(&[TAIL, TO_FILES, &format!("sinks.k.hdfs.path = {}/out{folder}", cluster.url), keys]);
    (cluster, site)
}

/// Copies the cluster's `/out` to the site's, which must be tidy, and returns its content.
fn fetch(cluster: &Cluster, site: &Site) -> String {
    fs::remove_dir_all(site.path("out")).unwrap();
    dfs(&["-get", &format!("{}/out", cluster.url), site.path("out").to_str().unwrap()]);
    assert_tidy(&site.path("out"));
    site.output()
}

#[test]
#[ignore = "needs Java and Maven"]
fn the_readmes_configuration_fills_hdfs() {
    let (site, arguments) = readme_example();
    let cluster = Cluster::start(&site.path("cluster"), &[]);
    let mut command = site.flumen(&[]);
    command.args(arguments).env("DESTINATION", format!("{}/out", cluster.url));
    Finished::of(&mut command).assert_says(0, &["delivered 200 events into 1 file"]);
    assert_eq!(fetch(&cluster, &site), sample_log());
}

#[test]
#[ignore = "needs Java and Maven"]
fn fifty_kills_leave_hdfs_exact() {
    let (cluster, site) = site_on_hdfs(&[], "/%Y%m%d%H%M", "sinks.k.hdfs.rollCount = 1500");
    let input = kill_fifty_times(&site, 1200);
    assert_exact(&fetch(&cluster, &site), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn every_block_is_synced_on_every_replica() {
    let (mut cluster, site) = site_on_hdfs(&["-Ddfs.blocksize=1048576"], "", "sinks.k.hdfs.rollInterval = 0");
    let (mut input, mut blocks) = (String::new(), 0);
    // The second file ends exactly with a block.
    for text in [lines(0, 0..100_000), format!("1 {}\n", "x".repeat((2 << 20) - 3))] {
        site.append("in/app.log", &text);
        site.drain();
        blocks += text.len().div_ceil(1 << 20);
        input += &text;
        assert_eq!(cluster.ask("fsyncs"), (3 * blocks).to_string());
    }
    assert_exact(&fetch(&cluster, &site), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn events_wait_out_an_outage_of_the_namenode_and_of_the_datanodes() {
    let (mut cluster, site) = site_on_hdfs(&[], "", "sinks.k.hdfs.callTimeout = 3000");
    let agent = site.start_ready();
    for (outage, daemons) in (0..).zip(["namenode", "datanodes"]) {
        // Enough that a block is open when the daemons go.
        site.append("in/app.log", lines(outage, 0..10_000));
        cluster.ask(&format!("stop-{daemons}"));
        site.append("in/app.log", lines(outage, 10_000..20_000));
        wait_until("the outage is reported", || agent.log().matches("is stalled").count() > outage);
        cluster.ask(&format!("start-{daemons}"));
        wait_until("the sink recovers", || agent.log().matches("has recovered").count() > outage);
    }
    agent.stop();
    site.drain();
    assert_exact(&fetch(&cluster, &site), &(lines(0, 0..20_000) + &lines(1, 0..20_000)));
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_stop_during_an_outage_succeeds_and_the_next_start_finishes() {
    let (mut cluster, site) = site_on_hdfs(&["--datanodes", "1"], "", "sinks.k.hdfs.rollInterval = 0");
    site.append("in/app.log", lines(0, 0..10_000));
    dfs(&["-mkdir", &format!("{}/out", cluster.url)]);
    let agent = site.start();
    wait_until("a file is open", || dfs(&["-ls", &format!("{}/out", cluster.url)]).contains(".tmp"));
    cluster.ask("stop-namenode");
    agent.stop();
    cluster.ask("start-namenode");
    site.drain();
    assert_exact(&fetch(&cluster, &site), &lines(0, 0..10_000));
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_denied_partition_holds_up_no_other() {
    let (cluster, site) = site_on_hdfs(&["--datanodes", "1"], "/%{key}", "");
    let folder = |name: &str| format!("{}/out/{name}", cluster.url);
    dfs(&["-mkdir", "-p", &folder("0"), &folder("1")]);
    dfs(&["-chmod", "777", &folder("1")]);
    let input = enqueue_interleaved(&site, 2, 1000);
    let agent = site.spawn(site.agent().env("HADOOP_USER_NAME", "shipper"));
    let is_complete = |name| dfs(&["-ls", &folder(name)]).contains(&format!("/{name}/FlumeData."));
    wait_until("the other partition is written", || is_complete("1"));
    assert!(agent.log().contains("Permission denied"));
    dfs(&["-chmod", "777", &folder("0")]);
    wait_until("the denied one follows", || is_complete("0"));
    agent.stop();
    assert_exact(&fetch(&cluster, &site), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_path_without_a_scheme_is_on_the_default_file_system_and_any_header_makes_a_valid_name() {
    let (cluster, site) = site_on_hdfs(&["--datanodes", "1"], "", "sinks.k.hdfs.path = /out/%{key}/%c");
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
    assert_exact(&fetch(&cluster, &site), &(0..7).map(|file| lines(file, 0..1)).collect::<String>());
}

/// The commands are those of the guide.
#[test]
#[ignore = "needs Java and Maven"]
fn one_export_restores_a_day_that_was_deleted_whole_or_in_part_while_the_agent_goes_on() {
    let guide = fs::read_to_string(format!("{REPOSITORY}/docs/restoring.md")).unwrap();
    let keys = format!("sinks.k.hdfs.rollCount = 4000\n{FOR_EVER}");
    let (cluster, site) = site_on_hdfs(&["--datanodes", "1"], "/%Y-%m-%d/%H", &keys);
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
    assert_once(&fetch(&cluster, &site), &(old + &new));
}
