//! Configurations as Flume's users write them, with only hosts, ports and folders changed.

use std::fs;
use std::path::Path;

use crate::support::Site;
use crate::support::lines::{assert_exact, lines};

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
