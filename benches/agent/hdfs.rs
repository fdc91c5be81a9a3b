//! Into HDFS, beside Hadoop's own client.

#[path = "../../tests/support/hadoop.rs"]
#[expect(dead_code, reason = "the tests use more of it")]
mod hadoop;

use std::cell::RefCell;
use std::time::Instant;

use crate::common::{access_line, scratch};
use crate::input::Input;
use crate::job::{HDFS_SINK, Job};
use crate::process::{Cost, Process};
use crate::{Contender, compare};

/// Beside `hdfs dfs -put`, less the start of its JVM. The DataNode is told to sync that upload too.
pub fn measure(input: &Input) {
    if !crate::peers::has_java() {
        return println!("Into HDFS: not measured, since it needs java and mvn.\n");
    }
    let work = scratch();
    let cluster =
        hadoop::Cluster::start(work.path(), &["--datanodes", "1", "-Ddfs.datanode.synconclose=true"]);
    let target = format!("{}/bench", cluster.url);
    let cluster = RefCell::new(cluster);
    let clear = || cluster.borrow_mut().run("dfs -rm -r /bench");
    let upload = |file: &std::path::Path| {
        let began = Instant::now();
        hadoop::dfs(&["-Ddfs.replication=1", "-put", file.to_str().unwrap(), &target]);
        let seconds = began.elapsed().as_secs_f64();
        clear();
        seconds
    };
    let tiny = Input::generate(1, 1, access_line);
    let put =
        || Cost { seconds: upload(&input.files[0]) - upload(&tiny.files[0]), share: 1.0, ..Cost::default() };
    let ours = || {
        let cost = Job::tailing(input, &format!("{HDFS_SINK}\nsinks.k.hdfs.path = {target}")).drain();
        clear();
        cost
    };
    let job = Job::tailing(input, &format!("{HDFS_SINK}\nsinks.k.hdfs.path = {target}"));
    job.drain();
    clear();
    let again = |words: &str| {
        let cost = Process::start(&mut job.tool(words)).finish();
        clear();
        cost
    };
    let backlog = || {
        Process::start(&mut job.tool("cursor rewind --to 0")).finish();
        again("agent --drain")
    };
    let contenders: [Contender<'_>; 4] = [
        ("`hdfs dfs -put`", Box::new(put)),
        ("Flumen", Box::new(ours)),
        ("Flumen, from a backlog", Box::new(backlog)),
        ("`flumen export`", Box::new(|| again("export --from 0 --sink k"))),
    ];
    compare("Into HDFS, one DataNode", input, &contenders);
}
