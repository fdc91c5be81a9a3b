//! The faults of delivery, on one DataNode where three replicas are wanted.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::TempDir;

use crate::hdfs::{assert_nothing_leaks, fetch, in_use, wait_for_files};
use crate::hdfs_outages::write_name_service;
use crate::rolling::{enqueue, enqueue_interleaved};
use crate::support::hadoop::{Cluster, site_xml};
use crate::support::lines::{assert_exact, assert_once, lines};
use crate::support::relay::{Loss, Relay};
use crate::support::{Site, TAIL, TO_FILES, output_in, wait_until};

const NO_TIMER: &str = "sinks.k.hdfs.rollInterval = 0";

/// Gives the tests one cluster in turns, for as long as one of them is running or waiting.
fn on_cluster(test: impl FnOnce(&mut Cluster)) {
    static SHARED: Mutex<Weak<Mutex<(Cluster, TempDir)>>> = Mutex::new(Weak::new());
    let start = || {
        let dir = tempfile::tempdir().unwrap();
        let keys = format!("-Dhadoop.security.key.provider.path=jceks://file{}/keys", dir.path().display());
        let short_names = "-Ddfs.namenode.fs-limits.max-component-length=100";
        let options = ["--datanodes", "1", "-Ddfs.replication=3", short_names, &keys];
        Arc::new(Mutex::new((Cluster::start(dir.path(), &options), dir)))
    };
    let cluster = {
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = shared.upgrade().unwrap_or_else(start);
        *shared = Arc::downgrade(&cluster);
        cluster
    };
    test(&mut cluster.lock().unwrap_or_else(PoisonError::into_inner).0);
}

fn site_for(url: &str, path: &str, keys: &str) -> Site {
    Site::new(&[TAIL, TO_FILES, &format!("sinks.k.hdfs.path = {url}{path}"), keys])
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_stop_or_a_kill_leaves_none_of_our_files_in_use_and_another_agents_alone() {
    on_cluster(|cluster| {
        for folder in ["/stopped", "/killed"] {
            let other = site_for(&cluster.url, &format!("{folder}/0"), NO_TIMER);
            other.append("in/app.log", lines("other", 0..10_000));
            let other_agent = other.start_with_backlog(10_000);
            wait_until("their file is open", || in_use(cluster, folder) == 1);
            let theirs = cluster.files(folder).remove(0).0;

            let site = site_for(&cluster.url, &format!("{folder}/%{{key}}"), NO_TIMER);
            let input = enqueue_interleaved(&site, 3, 5000);
            let agent = site.start();
            wait_until("three files are open", || in_use(cluster, folder) == 4);
            if folder == "/killed" {
                drop(agent);
            } else {
                agent.stop();
                assert_eq!(in_use(cluster, folder), 1);
            }
            site.drain();
            assert_eq!(in_use(cluster, folder), 1);
            assert!(cluster.files(folder).iter().any(|(path, _)| *path == theirs));
            assert!(!other_agent.stop().contains("stalled"));
            other.drain();
            assert_exact(&fetch(cluster, folder, &site), &(input + &lines("other", 0..10_000)));
        }
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn any_call_or_its_reply_can_be_lost_and_nothing_leaks() {
    on_cluster(|cluster| {
        let relay = Relay::to(&cluster.url);
        let site = site_for(&format!("hdfs://{}", relay.address), "/lossy", "sinks.k.hdfs.rollCount = 5000");
        let (agent, mut input) = (site.start_ready(), String::new());
        let mut write_file = |cluster: &mut Cluster| {
            let text = lines(input.len(), 0..5000);
            site.append("in/app.log", &text);
            input += &text;
            wait_for_files(cluster, "/lossy", &input);
            wait_until("it is recorded", || site.backlog() == Some(0));
        };
        write_file(cluster);
        let at_first = agent.threads_and_sockets();
        for call in ["create", "addBlock", "complete", "getFileInfo", "rename2"] {
            for loss in [Loss::Request, Loss::Reply] {
                relay.lose(call, loss);
                write_file(cluster);
                assert!(relay.has_lost(), "{call}");
            }
        }
        assert_nothing_leaks(&agent, at_first, cluster);
        agent.stop();
        assert_exact(&fetch(cluster, "/lossy", &site), &input);
        assert_eq!(site.status()["channels"][0]["dead_letters"], 0);
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_file_committed_through_one_namenode_is_renamed_through_its_name_service() {
    on_cluster(|cluster| {
        let relay = Relay::to(&cluster.url);
        relay.lose("rename2", Loss::EveryRequest);
        let site = site_for(&format!("hdfs://{}", relay.address), "/moved", "sinks.k.hdfs.rollCount = 100");
        site.append("in/app.log", lines(0, 0..100));
        let agent = site.start();
        wait_until("the file is committed", || relay.has_seen("rename2"));
        drop(agent);

        write_name_service(&site, ".", (&cluster.url, &relay.address));
        site.configure(&[TAIL, TO_FILES, "sinks.k.hdfs.path = hdfs://pair/moved"]);
        site.run("agent --drain -c .").assert_says(0, &[]);
        assert_exact(&fetch(cluster, "/moved", &site), &lines(0, 0..100));
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn no_block_goes_in_the_clear_for_want_of_a_token() {
    on_cluster(|cluster| {
        let site = site_for(&cluster.url, "/clear", "sinks.k.hdfs.rollCount = 100");
        let settings = [
            ("hadoop.security.authentication", "kerberos"),
            ("ipc.client.fallback-to-simple-auth-allowed", "true"),
            ("dfs.data.transfer.protection", "privacy"),
        ];
        site.write("core-site.xml", site_xml(&settings));
        site.append("in/app.log", lines(0, 0..100));
        let agent = site.spawn(site.agent().args(["-c", "."]));
        agent.wait_for_log("gives no block token");
        agent.stop();
        assert_eq!(site.backlog(), Some(100));
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn too_few_replicas_roll_no_file() {
    on_cluster(|cluster| {
        let site = site_for(&cluster.url, "/few", &format!("{NO_TIMER}\nsinks.k.hdfs.rollCount = 4000"));
        site.append("in/app.log", lines(0, 0..10_000));
        site.drain().assert_says(0, &["delivered 10000 events into 3 files"]);
        assert_eq!(cluster.run("dfs -stat %r /few/*"), "3\n3\n3");
        assert_exact(&fetch(cluster, "/few", &site), &lines(0, 0..10_000));
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_partition_that_is_denied_or_over_its_quota_holds_up_no_other() {
    on_cluster(|cluster| {
        for (folder, deny, allow, complaint) in [
            ("/mode", "dfs -chmod 755", "dfs -chmod 777", "Permission denied"),
            ("/names", "dfsadmin -setQuota 1", "dfsadmin -clrQuota", "NSQuotaExceeded"),
            ("/space", "dfsadmin -setSpaceQuota 1", "dfsadmin -clrSpaceQuota", "DSQuotaExceeded"),
        ] {
            cluster.run(&format!("dfs -mkdir -p {folder}/0 {folder}/1"));
            cluster.run(&format!("dfs -chmod -R 777 {folder}"));
            cluster.run(&format!("{deny} {folder}/0"));
            let site =
                site_for(&cluster.url, &format!("{folder}/%{{key}}"), "sinks.k.hdfs.proxyUser = shipper");
            let input = enqueue_interleaved(&site, 2, 5000);
            let agent = site.start();
            wait_for_files(cluster, &format!("{folder}/1"), &lines(1, 0..5000));
            agent.wait_for_log(complaint);
            cluster.run(&format!("{allow} {folder}/0"));
            wait_for_files(cluster, folder, &input);
            agent.stop();
            assert_exact(&fetch(cluster, folder, &site), &input);
        }
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn no_timestamp_blocks_and_a_late_event_lands_in_its_own_day() {
    on_cluster(|cluster| {
        let site = site_for(&cluster.url, "/days/%Y-%m-%d", "");
        let stamps = [("", "none"), ("junk", "junk"), ("1614902399000", "late")];
        enqueue(&site, "timestamp", stamps.map(|(stamp, line)| (stamp.to_owned(), line.to_owned())));
        site.drain();
        assert_eq!(fetch(cluster, "/days", &site), "late\nnone\njunk\n");
        assert_eq!(output_in(&site.path("out/2021-03-04")), "late\n");
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn an_event_whose_path_the_namenode_refuses_is_a_dead_letter_that_can_be_resent() {
    on_cluster(|cluster| {
        let site = site_for(&cluster.url, "/refused/%{key}", "");
        let key = |number| if number == 50 { "long".repeat(30) } else { "short".into() };
        enqueue(&site, "key", (0..100).map(|number| (key(number), lines(0, number..number + 1))));
        site.drain().assert_says(0, &["delivered 99 events", "gave up on 1 of its events"]);
        site.run("dead-letters").assert_says(0, &["1 event from offset 50", "PathComponentTooLong"]);

        site.configure(&[TAIL, TO_FILES, &format!("sinks.k.hdfs.path = {}/refused", cluster.url)]);
        site.print("dead-letters resend");
        site.drain();
        assert_once(&fetch(cluster, "/refused", &site), &lines(0, 0..100));
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn an_encryption_zone_is_refused_by_name_and_its_events_wait_for_another_folder() {
    on_cluster(|cluster| {
        // The NameNode reads its keys when it starts.
        for command in ["key create secret", "stop-namenode", "start-namenode"] {
            cluster.ask(command);
        }
        cluster.run("dfs -mkdir -p /zoned/0");
        cluster.run("crypto -createZone -keyName secret -path /zoned/0");
        let site = site_for(&cluster.url, "/zoned/%{key}", "");
        let input = enqueue_interleaved(&site, 2, 100);
        let agent = site.start();
        agent.wait_for_log("is in an encryption zone");
        wait_for_files(cluster, "/zoned/1", &lines(1, 0..100));
        agent.stop();
        assert_eq!((site.backlog(), cluster.files("/zoned/0")), (Some(100), Vec::new()));

        site.configure(&[TAIL, TO_FILES, &format!("sinks.k.hdfs.path = {}/zoned/outside", cluster.url)]);
        site.drain();
        assert_exact(&fetch(cluster, "/zoned", &site), &input);
    });
}
