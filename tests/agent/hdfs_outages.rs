//! Daemons that die, freeze, restart and change roles. The NameNode keeps its ten minutes for
//! noticing a dead DataNode, which no test waits for.

use std::ffi::OsString;

use rustix::process::Signal;

use crate::hdfs::{Feed, ROLL_BY_HALVES, assert_nothing_leaks, fetch, in_use, site_on_hdfs, wait_for_files};
use crate::support::hadoop::{Cluster, site_xml};
use crate::support::lines::{assert_exact, lines};
use crate::support::relay::Relay;
use crate::support::{Site, TAIL, TO_FILES, files_in, wait_until};

const SHORT_CALLS: &str = "sinks.k.hdfs.callTimeout = 4000";

fn port_of(cluster: &Cluster) -> String {
    cluster.url.rsplit(':').next().unwrap().to_owned()
}

/// The newest block that the DataNodes in `folder` are writing (`rbw`), or have `finalized`.
fn newest(site: &Site, folder: &str, state: &str) -> Option<OsString> {
    let blocks =
        files_in(&site.path(folder)).into_iter().filter(|path| path.iter().any(|name| name == state));
    blocks.filter(|path| path.extension().is_none()).map(|path| path.file_name().unwrap().to_owned()).max()
}

/// Writes half a file, and returns once a DataNode in `folder` has its block.
fn open_block(feed: &mut Feed, site: &Site, folder: &str) {
    let before = newest(site, folder, "rbw");
    feed.half(site);
    wait_until("a block is open", || newest(site, folder, "rbw") > before);
}

#[test]
#[ignore = "needs Java and Maven"]
fn writing_goes_on_without_a_datanode_that_is_frozen_or_killed_in_mid_block_or_refuses_blocks() {
    let keys = format!("{ROLL_BY_HALVES}\n{SHORT_CALLS}");
    let (mut cluster, site) = site_on_hdfs(&["--datanodes", "2", "-Ddfs.replication=3"], "", &keys);
    let port = port_of(&cluster);
    let joining = ["--namenodes", "0", "--datanodes", "1", "--port", &port];
    let victim = Cluster::start(&site.path("victim"), &joining);
    let (agent, mut feed, mut at_first) = (site.start_ready(), Feed::default(), None);
    // Its place in the pipeline is the NameNode's choice, and differs from time to time.
    for signal in [Signal::STOP, Signal::STOP, Signal::KILL] {
        wait_until("it is given blocks again", || {
            feed.file(&site, &mut cluster, |_| {});
            newest(&site, "victim", "finalized") == newest(&site, "cluster", "finalized")
        });
        at_first.get_or_insert(agent.threads_and_sockets());
        open_block(&mut feed, &site, "victim");
        victim.signal(signal);
        feed.half(&site);
        wait_for_files(&mut cluster, "/out", &feed.input);
        feed.file(&site, &mut cluster, |_| {});
        assert_nothing_leaks(&agent, at_first.unwrap(), &mut cluster);
        victim.signal(Signal::CONT);
    }

    // It is alive, and wants a handshake that nobody else knows of.
    let _odd =
        Cluster::start(&site.path("odd"), &[&joining[..], &["-Ddfs.encrypt.data.transfer=true"]].concat());
    wait_until("it is given a block", || {
        feed.file(&site, &mut cluster, |_| {});
        agent.log().contains("has failed")
    });
    assert!(agent.stop().contains("is silent"));
    assert_exact(&fetch(&mut cluster, "/out", &site), &feed.input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn events_wait_out_safe_mode_each_daemons_outage_and_a_kill_of_the_whole_cluster() {
    let (mut cluster, site) = site_on_hdfs(&[], "", &format!("{ROLL_BY_HALVES}\n{SHORT_CALLS}"));
    let (agent, mut feed) = (site.start_ready(), Feed::default());
    feed.file(&site, &mut cluster, |_| {});
    let at_first = agent.threads_and_sockets();
    let mut interrupt = |begin: &mut dyn FnMut()| {
        let count = |text| agent.log().matches(text).count();
        wait_until("it is well", || count("is stalled") == count("has recovered"));
        open_block(&mut feed, &site, "cluster");
        let stalls = count("is stalled");
        begin();
        feed.half(&site);
        wait_until("the outage is reported", || count("is stalled") > stalls);
        feed.input.clone()
    };
    for (begin, end) in [
        ("dfsadmin -safemode enter", "dfsadmin -safemode leave"),
        ("stop-namenode", "start-namenode"),
        ("stop-datanodes", "start-datanodes"),
    ] {
        let input = interrupt(&mut || drop(cluster.ask(begin)));
        cluster.ask(end);
        wait_for_files(&mut cluster, "/out", &input);
    }
    let (input, port) = (interrupt(&mut || cluster.signal(Signal::KILL)), port_of(&cluster));
    drop(cluster);
    let mut cluster = Cluster::start(&site.path("cluster"), &["--port", &port]);
    wait_for_files(&mut cluster, "/out", &input);
    assert_nothing_leaks(&agent, at_first, &mut cluster);
    assert!(agent.stop().contains("SafeModeException"));
    assert_exact(&fetch(&mut cluster, "/out", &site), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_stop_during_an_outage_succeeds_and_the_next_start_finishes_though_hadoops_files_have_moved() {
    let (mut cluster, site) = site_on_hdfs(&["--datanodes", "1"], "", "sinks.k.hdfs.rollInterval = 0");
    site.write("core-site.xml", site_xml(&[]));
    site.append("in/app.log", lines(0, 0..10_000));
    let agent = site.spawn(site.agent().args(["-c", "."]));
    wait_until("a file is open", || in_use(&mut cluster, "/out") > 0);
    cluster.ask("stop-namenode");
    agent.stop();
    cluster.ask("start-namenode");
    site.rename("core-site.xml", "moved.xml");
    site.drain();
    assert_exact(&fetch(&mut cluster, "/out", &site), &lines(0, 0..10_000));
}

/// Makes the name service of these NameNodes the default for an agent that has `-c folder`.
pub fn write_name_service(site: &Site, folder: &str, (first, second): (&str, &str)) {
    let settings = [
        ("dfs.nameservices", "pair"),
        ("dfs.ha.namenodes.pair", "nn1, nn2"),
        ("dfs.namenode.rpc-address.pair.nn1", first),
        ("dfs.namenode.rpc-address.pair.nn2", second),
        ("fs.defaultFS", "hdfs://${dfs.nameservices}"),
    ];
    site.write(&format!("{folder}/hdfs-site.xml"), site_xml(&settings));
}

#[test]
#[ignore = "needs Java and Maven"]
fn namenodes_swap_roles_freeze_and_die_in_mid_file() {
    let site = Site::new(&[TAIL, TO_FILES, ROLL_BY_HALVES, SHORT_CALLS, "sinks.k.hdfs.path = /out"]);
    let mut cluster = Cluster::start(&site.path("cluster"), &["--namenodes", "2", "--datanodes", "1"]);
    let relays: Vec<_> = cluster.ask("namenodes").split(' ').map(Relay::to).collect();
    write_name_service(&site, ".", (&relays[0].address, &relays[1].address));
    cluster.ask("activate 1");
    let (agent, mut feed) = (site.spawn(site.agent().args(["-c", "."])), Feed::default());
    for active in [0, 1, 0] {
        feed.file(&site, &mut cluster, |cluster| drop(cluster.ask(&format!("activate {active}"))));
    }
    for frozen in [0, 1] {
        feed.file(&site, &mut cluster, |cluster| {
            relays[frozen].freeze(true);
            cluster.ask(&format!("activate {}", 1 - frozen));
        });
        relays[frozen].freeze(false);
    }
    feed.file(&site, &mut cluster, |cluster| {
        cluster.ask("stop-namenode 0");
        cluster.ask("activate 1");
    });
    agent.stop();
    assert_exact(&fetch(&mut cluster, "/out", &site), &feed.input);
}
