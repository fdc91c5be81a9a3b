//! What `check` shows beyond what stops an agent.

use crate::support::{Site, TAIL, TO_FILES};

#[test]
fn it_draws_the_flow_and_explains_what_differs_from_flume() {
    let site = Site::new(&[
        TAIL,
        TO_FILES,
        "
        sources = r net
        channels = c audit
        sinks = k roll nowhere
        sources.r.channels = c audit
        sources.net.type = netcat
        sources.net.bind = localhost
        sources.net.port = 1
        sources.net.channels = c
        channels.audit.type = memory
        channels.audit.capacity = 100
        sinks.k.hdfs.rollCount = 10
        sinks.roll.type = file_roll
        sinks.roll.sink.directory = {dir}/in
        sinks.roll.channel = c
        sinks.nowhere.type = null
        sinks.nowhere.channel = audit",
    ]);
    let finished = site.run("check");
    finished.assert_says(
        0,
        &[
            "\n  r   ─┬─> c     ─┬─> k\n  net ─┘          └─> roll\n  r   ───> audit ───> nowhere\n",
            "note: a.channels.audit.capacity: has no effect: only the disk and maxBytes limit the log",
            "note: a.channels.audit.type: is the log on disk",
            "note: a.sinks.k.hdfs.rollSize: is not set, which means 128 MiB here and 1 KiB in Flume",
            "note: a.sinks.k.hdfs.rollCount: makes very many small files",
            "note: a.sinks.roll.channel: k takes from c too, so each gets only some of its events",
        ],
    );
    assert_eq!(finished.stderr, "");
}

#[test]
fn it_warns_of_wiring_that_cannot_be_meant() {
    let second = TAIL.replace(".r.", ".s.");
    let site = Site::new(&[
        TAIL,
        TO_FILES,
        &second,
        "
        sources = r s
        sources.r.filegroups.g = {dir}/out/.*
        channels = c unread unfed
        sinks = k n
        sources.s.channels = unread
        channels.unread.type = file
        channels.unfed.type = file
        sinks.n.type = null
        sinks.n.channel = unfed",
    ]);
    site.run("check").assert_says(
        0,
        &[
            "warning: a.channels: no sink takes from unread",
            "warning: a.channels: no source feeds unfed",
            "warning: a.sinks.k.type: r reads the files that k writes",
            "warning: a.sources.s.positionFile: a.sources.r.positionFile has the position file",
        ],
    );
}

#[test]
fn it_names_all_errors_at_once_within_a_component_too() {
    let site = Site::new(&[
        TAIL,
        TO_FILES,
        "
        sources.r.skipToEnd = yes
        channels.c.maxBytes = 5
        channels.c.retentionSeconds = 7d
        sinks.k.hdfs.rollSize = 1MB
        sinks.k.hdfs.rollCount = many
        sinks.k.hdfs.fileSuffix = a/b
        sinks.k.hdfs.path = ftp://host/logs",
    ]);
    site.run("check").assert_says(2, &["has 7 errors"]);
}
