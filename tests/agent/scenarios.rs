//! Configurations as Flume's users write them, with only hosts, ports and folders changed.

use std::fs;
use std::path::Path;

use crate::hdfs::in_use;
use crate::hdfs_outages::write_name_service;
use crate::migrating::replacement_for;
use crate::spooldir::put;
use crate::support::hadoop::{Cluster, dfs};
use crate::support::lines::{assert_exact, assert_once, lines};
use crate::support::{Finished, Site, assert_tidy, files_in, wait_until};

pub fn site_with(scenario: &str, changes: &[(&str, &str)]) -> Site {
    let (site, path) = (Site::new(&[]), format!("../shared/scenarios/{scenario}.conf"));
    let text = fs::read_to_string(Path::new(crate::docs::REPOSITORY).join(path)).unwrap();
    site.write("agent.conf", changes.iter().fold(text, |text, (from, to)| text.replace(from, to)));
    site
}

const COMMAND_LINE: [&str; 8] =
    ["agent", "-c", "conf", "-f", "agent.conf", "-n", "a1", "-Dflume.root.logger=INFO,console"];

#[test]
#[ignore = "needs ../shared"]
fn taildir_fileroll() {
    let site = site_with("taildir-fileroll", &[("/tmp/", "{dir}/")]);
    site.rename("in", "baihe-flume");
    std::os::unix::fs::symlink("out", site.path("flumefiles")).unwrap();
    let agent = site.spawn(&mut site.flumen(&COMMAND_LINE));
    (0..2).for_each(|file| site.append(&format!("baihe-flume/log_{file}.log"), lines(file, 0..20_000)));
    let input = lines(0, 0..20_000) + &lines(1, 0..20_000);
    site.wait_for_output(input.len());
    assert!(
        agent
            .stop()
            .contains("agent.conf:13: warning: a1.sources.ri.maxBatchCount: ri is not listed in sources")
    );
    assert_exact(&site.output(), &input);
    assert_eq!(site.out_files().len(), 1);
}

#[test]
#[ignore = "needs ../shared and nc"]
fn netcat_logger() {
    let site = site_with("netcat-logger", &[("44444", "0")]);
    let agent = site.spawn(&mut site.flumen(&COMMAND_LINE));
    site.write("typed", "Hello world!\r\n");
    let mut nc = std::process::Command::new("nc");
    nc.args(["-N", "127.0.0.1", &agent.port().to_string()])
        .stdin(fs::File::open(site.path("typed")).unwrap());
    assert_eq!(nc.output().unwrap().stdout, b"OK\n");
    agent.wait_for_log("Event: ");
    assert!(agent.stop().contains(
        "Event: { headers:{} body: 48 65 6C 6C 6F 20 77 6F 72 6C 64 21             Hello world! }"
    ));
}

#[test]
#[ignore = "needs ../shared, Java, Maven and lzop"]
fn spooldir_lzo_ha() {
    let site = site_with("spooldir-lzo-ha", &[("/data/appStatLog/flume", "{dir}/in")]);
    let original = fs::read_to_string(site.path("agent.conf")).unwrap();
    let (guide, is_interceptors) =
        (replacement_for("Headers from the file's name"), |line: &&str| line.contains(".interceptors"));
    let kept = original.split_inclusive('\n').filter(|line| !is_interceptors(line));
    site.write(
        "agent.conf",
        guide.split_inclusive('\n').filter(is_interceptors).chain(kept).collect::<String>(),
    );
    let mut cluster = Cluster::start(&site.path("cluster"), &["--namenodes", "2", "--datanodes", "1"]);
    fs::create_dir(site.path("conf")).unwrap();
    write_name_service(&site, "conf", cluster.ask("namenodes").split_once(' ').unwrap());
    cluster.ask("activate 1");

    let (agent, web) = (site.spawn(&mut site.flumen(&COMMAND_LINE)), "/facishare-data/app/center/web");
    let days = 1..=4;
    for day in days.clone() {
        site.write("in/next.tmp", lines(day, 0..20_000));
        site.rename("in/next.tmp", &format!("in/access-2016030{day}23.log"));
        wait_until("its file is begun", || !cluster.files(&format!("{web}/2016/03/0{day}")).is_empty());
        cluster.ask(&format!("activate {}", (day + 1) % 2));
    }
    // The idle timeout ends the files, and the roles go on changing meanwhile.
    let mut active = (0..2).cycle();
    wait_until("the files are final", || {
        cluster.ask(&format!("activate {}", active.next().unwrap()));
        std::thread::sleep(std::time::Duration::from_secs(2));
        files_in(&site.path("in")).is_empty() && in_use(&mut cluster, web) == 0
    });
    agent.stop();
    Finished::of(site.flumen(&COMMAND_LINE).arg("--drain")).assert_says(0, &[]);

    cluster.run(&format!("dfs -get {web}/2016/03 {}", site.path("out").display()));
    assert_tidy(&site.path("out"));
    for day in days {
        let files = files_in(&site.path(&format!("out/03/0{day}")));
        let name = files[0].file_name().unwrap().to_str().unwrap();
        assert!(name.starts_with(&format!("access-2016030{day}23.")) && name.ends_with(".lzo"), "{name}");
        let unpacked = Finished::of(std::process::Command::new("lzop").arg("-dc").args(files));
        unpacked.assert_says(0, &[]);
        assert_exact(&unpacked.stdout, &lines(day, 0..20_000));
    }
}
#[test]
#[ignore = "needs ../shared"]
fn spooldir_logger_and_exec_logger() {
    for (scenario, folder, headers) in
        [("spooldir-logger", "/tmp/logs", "/in/test.log"), ("exec-logger", "/tmp", "{")]
    {
        let site = site_with(scenario, &[(folder, "{dir}/in")]);
        let agent = site.spawn(&mut site.flumen(&COMMAND_LINE));
        agent.wait_for_log("INFO sink ");
        site.append("in/test.log", "Hi\n");
        agent.wait_for_log(&format!("{headers}}} body: 48 69 "));
        assert!(!agent.stop().contains("warning"));
    }
}

#[test]
#[ignore = "needs ../shared, Java and Maven"]
fn spooldir_hdfs_exec_hdfs_and_nginx_hdfs() {
    let scratch = Site::new(&[]);
    let cluster = Cluster::start(&scratch.path("cluster"), &[]);
    let run = |site: Site, folder: &str, write: &dyn Fn(&Site)| {
        let agent = site.start_ready();
        write(&site);
        wait_until("it is in the log", || site.status()["channels"][0]["next_offset"] == 500);
        agent.stop();
        site.drain();
        dfs(&["-get", &format!("{}{folder}", cluster.url), site.path("out").to_str().unwrap()]);
        (site.output(), site.out_files()[0].replace(char::is_numeric, ""))
    };
    let (input, namenode) = (lines(0, 0..500), ("hdfs://127.0.0.1:8020", cluster.url.as_str()));

    let site = site_with("spooldir-hdfs", &[namenode, ("/export/servers/dirfile", "{dir}/in")]);
    let (output, name) = run(site, "/spooldir", &|site| put(site, "a.log", &input, 0));
    assert_once(&output, &input);
    assert_eq!(name, "spooldir/files/--//events-.");

    let site = site_with("exec-hdfs", &[namenode, ("/export/servers/taillogs", "{dir}/in")]);
    let (output, name) = run(site, "/weblog", &|site| site.append("in/access_log", &input));
    assert_exact(&output, &input);
    assert_eq!(name, "weblog/flume-collection/--/-/access_log.");

    // The plug-in's lines give way to those of the guide.
    let guide = replacement_for("One file, with an offset");
    let changes = [
        ("hdfs://127.0.0.1:9000", cluster.url.as_str()),
        ("a1.sources.r1.type = cn.edu360.flume.source.TailFileSource", &guide),
        ("a1.sources.r1.filePath", "#"),
        ("a1.sources.r1.offsetFile", "#"),
        ("a1.sources.r1.interval", "#"),
    ];
    let site = site_with("nginx-hdfs", &changes);
    site.append("in/access.log", format!("{:4095}\n", "shipped by the plug-in"));
    let (output, name) = run(site, "/flume", &|site| site.append("in/access.log", &input));
    assert_exact(&output, &input);
    assert_eq!(name, "flume/access-logs/--/event-.");
}
