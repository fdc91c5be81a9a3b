//! Configurations as Flume's users write them, with only hosts, ports and folders changed.

use std::fs;
use std::path::Path;

use crate::hdfs::in_use;
use crate::hdfs_outages::write_name_service;
use crate::support::hadoop::Cluster;
use crate::support::lines::{assert_exact, lines};
use crate::support::{Finished, Site, assert_tidy, files_in, wait_until};

fn site_with(scenario: &str, from: &str, to: &str) -> Site {
    let (site, path) = (Site::new(&[]), format!("../shared/scenarios/{scenario}.conf"));
    site.write(
        "agent.conf",
        fs::read_to_string(Path::new(crate::docs::REPOSITORY).join(path)).unwrap().replace(from, to),
    );
    site
}

const COMMAND_LINE: [&str; 8] =
    ["agent", "-c", "conf", "-f", "agent.conf", "-n", "a1", "-Dflume.root.logger=INFO,console"];

#[test]
#[ignore = "needs ../shared"]
fn taildir_fileroll() {
    let site = site_with("taildir-fileroll", "/tmp/", "{dir}/");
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
    let site = site_with("netcat-logger", "44444", "0");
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

/// What the author's `HDFSInterceptor` does.
const NAME_DATE_AND_HOST: &str = r"a1.sources.r1.interceptors = i1 i2
a1.sources.r1.interceptors.i1.type = regex_extractor
a1.sources.r1.interceptors.i1.header = file
a1.sources.r1.interceptors.i1.regex = ^(.*(\\d{4})(\\d\\d)(\\d\\d)(\\d\\d))\\.log$
a1.sources.r1.interceptors.i1.serializers = filename year month day hour
a1.sources.r1.interceptors.i1.serializers.filename.name = filename
a1.sources.r1.interceptors.i1.serializers.year.name = year
a1.sources.r1.interceptors.i1.serializers.month.name = month
a1.sources.r1.interceptors.i1.serializers.day.name = day
a1.sources.r1.interceptors.i1.serializers.hour.name = hour
a1.sources.r1.interceptors.i2.type = host
";

#[test]
#[ignore = "needs ../shared, Java, Maven and lzop"]
fn spooldir_lzo_ha() {
    let site = site_with("spooldir-lzo-ha", "/data/appStatLog/flume", "{dir}/in");
    let original = fs::read_to_string(site.path("agent.conf")).unwrap();
    let kept = original.split_inclusive('\n').filter(|line| !line.contains(".interceptors"));
    site.write("agent.conf", kept.fold(NAME_DATE_AND_HOST.to_owned(), |text, line| text + line));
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
