//! `flume-ng`'s flags, and where logs are kept.

use std::fs;

use crate::support::{BINARY, Finished, Site, TAIL, TO_FILES};

#[test]
fn flume_ngs_command_lines_work_through_a_link_of_that_name() {
    let site = Site::new(&[TAIL, TO_FILES]);
    std::os::unix::fs::symlink(BINARY, site.path("flume-ng")).unwrap();
    let command_lines = [
        "agent --conf conf --conf-file agent.conf --name a -Dflume.root.logger=INFO,console",
        "-c conf -Xmx20m node -n a -f agent.conf -C /lib --plugins-path a:b --no-reload-conf -javaagent:x.jar",
        "agent -conf-file=agent.conf -name a -poll-interval 5 -b backup",
        "agent -u file:agent.conf -f hidden.conf",
    ];
    for command_line in command_lines {
        site.append("in/app.log", "line\n");
        let mut command = std::process::Command::new(site.path("flume-ng"));
        command
            .args(command_line.split(' '))
            .args(["--drain", "--data-dir", "data"])
            .current_dir(site.path(""));
        Finished::of(&mut command).assert_says(0, &["delivered 1 event into 1 file"]);
    }
}

#[test]
fn bad_usage_exits_with_2_and_says_why() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.write("two.conf", "web.sinks = k\ndb.sinks = k\n");
    let cases = [
        ("agent", "--conf-file"),
        ("agent -f missing.conf", "cannot read missing.conf"),
        ("agent -f /dev/zero", "over 16 MiB"),
        ("agent -f /dev/null", "has no agent"),
        ("agent -f two.conf", "choose one of db, web with -n"),
        ("agent -f two.conf -n wep", "did you mean web?"),
        ("agent -n a -z zookeeper:2181", "can only be read from a file"),
        ("agent -u http://127.0.0.1/a.conf", "can only be read from a file"),
        ("agent -f agent.conf -Duser.timezone=Mars", "\"Mars\" is not a time zone"),
    ];
    for (command_line, message) in cases {
        Finished::of(&mut site.flumen(&command_line.split(' ').collect::<Vec<_>>()))
            .assert_says(2, &[message]);
    }
}

#[test]
fn flume_env_is_sourced_and_the_command_line_wins_over_it() {
    let site = Site::new(&[
        TAIL,
        TO_FILES,
        "sinks.k.hdfs.path = file://{dir}/out/${env:TIER}-${sys:rack}-${sys:room}",
    ]);
    fs::create_dir(site.path("conf")).unwrap();
    site.write(
        "conf/flume-env.sh",
        "echo noise\nexport TIER=web\nJAVA_OPTS=\"-Xmx1g -Drack=7 -Droom=1 -Duser.timezone=Asia/Tokyo\"\n",
    );
    site.append("in/app.log", "line\n");
    let finished = Finished::of(site.agent().args(["--drain", "-c", "conf", "-Droom=2"]));
    finished.assert_says(0, &["time zone Asia/Tokyo"]);
    assert!(finished.stdout.starts_with("delivered") && site.out_files()[0].starts_with("web-7-2/"));
}

#[test]
fn check_shows_where_each_log_goes_and_writes_nothing() {
    let site = Site::new(&[TAIL, TO_FILES]);
    let log_dir = |arguments: &[&str]| {
        let finished = Finished::of(&mut site.flumen(arguments));
        finished.assert_says(0, &["source r: ", "sink k: c -> file://"]);
        finished.stdout.split_once("log in ").unwrap().1.lines().next().unwrap().to_owned()
    };
    fs::copy(site.path("agent.conf"), site.path("in/agent.conf")).unwrap();
    let default = log_dir(&["check", "-f", "agent.conf"]);
    assert!(
        default.starts_with(site.path(".local/state/flumen/agent-").to_str().unwrap())
            && default.ends_with("/a/c")
    );
    assert_eq!(log_dir(&["agent", "--dryrun", "-f", "in/../agent.conf"]), default);
    assert_ne!(log_dir(&["check", "-f", "in/agent.conf"]), default);

    site.write("more.conf", "a.channels.c.dataDirs = {dir}/first, {dir}/second\n");
    assert_eq!(
        log_dir(&["check", "-f", "agent.conf", "-f", "more.conf"]),
        site.path("first/flumen-a/c").to_str().unwrap()
    );
    assert!([".local", "first", "positions.json"].iter().all(|name| !site.path(name).exists()));
}
