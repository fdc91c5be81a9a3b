//! Finding and reading Hadoop's configuration. No cluster is needed: `check` says what a path means.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::thread;

use flumen_wal::{Batch, Change, Log, Options};

use crate::support::hadoop::site_xml;
use crate::support::{Finished, Site, TAIL, TO_FILES, files_in};

const XINCLUDE: &str = r#"xmlns:xi="http://www.w3.org/2001/XInclude""#;

fn site_writing_to(path: &str) -> Site {
    Site::new(&[TAIL, TO_FILES, &format!("sinks.k.hdfs.path = {path}")])
}

fn check(site: &Site) -> Finished {
    Finished::of(site.tool("check -c . -Dcluster=given").env("HADOOP_USER_NAME", "shipper").env("EMPTY", ""))
}

fn default_fs(value: &str) -> String {
    site_xml(&[("fs.defaultFS", value)])
}

#[test]
fn each_file_comes_from_the_first_place_that_flume_would_look_in() {
    let site = site_writing_to("/logs");
    let places = ["conf", "flag", "script", "variable", "home/etc/hadoop", "linked/etc/hadoop"];
    for (place, port) in places.iter().zip(1..) {
        fs::create_dir_all(site.path(place)).unwrap();
        site.write(&format!("{place}/core-site.xml"), default_fs(&format!("hdfs://127.0.0.1:{port}")));
    }
    site.write("variable/hdfs-site.xml", site_xml(&[]));
    site.write("conf/flume-env.sh", "FLUME_CLASSPATH={dir}/none.jar:{dir}/script");
    fs::create_dir(site.path("linked/bin")).unwrap();
    site.write("linked/bin/hadoop", "");
    symlink(site.path("linked/bin/hadoop"), site.path("in/hadoop")).unwrap();

    for (place, port) in places.iter().zip(1..) {
        let mut command = site.tool("check -c conf -C flag");
        command.env("PATH", format!("{}:/usr/bin:/bin", site.path("in").display()));
        command.env("HADOOP_HOME", site.path("home"));
        let mut expected = vec![format!("is hdfs://127.0.0.1:{port}/logs"), format!("{place}/core-site.xml")];
        if port <= 4 {
            command.env("HADOOP_CONF_DIR", site.path("variable"));
            expected.push("variable/hdfs-site.xml".into());
        }
        Finished::of(&mut command).assert_says(0, &expected.iter().map(String::as_str).collect::<Vec<_>>());
        fs::remove_file(site.path(&format!("{place}/core-site.xml"))).unwrap();
    }
}

#[test]
fn paths_mean_what_they_do_to_hadoop() {
    let settings = [
        ("fs.defaultFS", "hdfs://pair/"),
        ("dfs.ha.namenodes.pair", " one,\n two "),
        ("dfs.namenode.rpc-address.pair.one", "127.0.0.1:1"),
        ("dfs.namenode.rpc-address.pair.two", "localhost"),
        ("dfs.namenode.rpc-address.single", "127.0.0.1:1"),
    ];
    let kerberos = "\nsinks.k.hdfs.kerberosKeytab = k\nsinks.k.hdfs.kerberosPrincipal = flume/_HOST@TEST";
    for (path, meaning) in [
        ("/logs/%Y", "hdfs://pair/logs/%Y"),
        ("hdfs:///logs", "hdfs://pair/logs"),
        ("hdfs:/logs", "hdfs://pair/logs"),
        ("logs/%Y", "hdfs://pair/user/shipper/logs/%Y"),
        ("./logs", "hdfs://pair/user/shipper/logs"),
        ("logs\nsinks.k.hdfs.proxyUser = web", "hdfs://pair/user/web/logs"),
        (&format!("logs{kerberos}"), "hdfs://pair/user/flume/logs"),
        ("hdfs://pair:8020/logs", "hdfs://pair/logs"),
        ("hdfs://single/logs", "hdfs://single/logs"),
        ("hdfs://localhost/logs", "hdfs://localhost:8020/logs"),
        ("HDFS://[::1]:9000/logs", "hdfs://[::1]:9000/logs"),
    ] {
        let site = site_writing_to(path);
        site.write("core-site.xml", site_xml(&settings));
        check(&site).assert_says(0, &[&format!("is {meaning},")]);
    }
}

#[test]
fn references_includes_and_final_values_are_read_as_hadoop_reads_them() {
    let site = site_writing_to("/logs");
    site.write("part.xml", default_fs("hdfs://included"));
    site.write("entity.xml", "<property><name>fs.defaultFS</name><value>hdfs://entity</value></property>");
    let within = |text: &str| format!("<configuration {XINCLUDE}>{text}</configuration>");
    let short = r#"<property name="fs.defaultFS" value="hdfs://short"/>"#;
    for (core, host) in [
        (default_fs("\n  hdfs://trimmed\n"), "trimmed"),
        (default_fs("hdfs://<!-- old -->par<![CDATA[ts]]>"), "parts"),
        (site_xml(&[("fs.default.name", "hdfs://former")]), "former"),
        (site_xml(&[("fs.default.name", "bare:8020")]), "bare"),
        (site_xml(&[("fs.default.name", "bare")]), "bare"),
        (site_xml(&[("fs.defaultFS", "hdfs://${a.${b}}"), ("b", "c"), ("a.c", "nested")]), "nested"),
        (site_xml(&[("fs.defaultFS", "hdfs://${cluster}"), ("cluster", "written")]), "given"),
        (default_fs("hdfs://${env.HADOOP_USER_NAME}"), "shipper"),
        (default_fs("hdfs://${env.EMPTY:-a}${env.EMPTY-b}${env.UNSET-c}"), "ac"),
        (
            site_xml(&[
                ("fs.defaultFS", "hdfs://sound"),
                ("dfs.ha.namenodes.a", "${b}"),
                ("b", "${dfs.ha.namenodes.a}"),
            ]),
            "sound",
        ),
        (within(short), "short"),
        (within(r#"<xi:include href="part.xml"/>"#), "included"),
        (within(r#"<xi:include href="file://{dir}/part.xml"/>"#), "included"),
        (
            within(&format!(r#"<xi:include href="no"><xi:fallback>{short}</xi:fallback></xi:include>"#)),
            "short",
        ),
        (format!(r#"<!DOCTYPE configuration [<!ENTITY e SYSTEM "entity.xml">]>{}"#, within("&e;")), "entity"),
    ] {
        site.write("core-site.xml", core);
        check(&site).assert_says(0, &[&format!("is hdfs://{host}:8020/logs")]);
    }

    site.write("hdfs-site.xml", default_fs("hdfs://later"));
    check(&site).assert_says(0, &["is hdfs://later:8020/logs"]);
    site.write(
        "core-site.xml",
        default_fs("hdfs://final").replace("</value>", "</value><final>true</final>"),
    );
    check(&site).assert_says(0, &["is hdfs://final:8020/logs"]);
}

#[test]
fn files_are_read_in_their_own_encoding() {
    let site = site_writing_to("logs");
    let xml = site_xml(&[("fs.defaultFS", "hdfs://host"), ("dfs.user.home.dir.prefix", "/用户")]);
    let declared = format!(r#"<?xml version="1.0" encoding="GBK"?>{xml}"#);
    let wide = format!("\u{feff}{xml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [encoding_rs::GBK.encode(&declared).0.into_owned(), wide] {
        fs::write(site.path("core-site.xml"), bytes).unwrap();
        check(&site).assert_says(0, &["is hdfs://host:8020/用户/shipper/logs"]);
    }
}

#[test]
fn files_that_are_broken_endless_or_ask_for_what_cannot_be_honoured_stop_the_start() {
    let site = site_writing_to("hdfs://pair/logs");
    let including =
        |href| format!(r#"<configuration {XINCLUDE}><xi:include href="{href}"/></configuration>"#);
    for (core, complaint) in [
        ("<configuration><property>".to_owned(), "core-site.xml is not valid XML"),
        ("<html/>".to_owned(), "not <configuration>"),
        ("<configuration>".repeat(100_000) + &"</configuration>".repeat(100_000), "too deep"),
        (
            format!("<!DOCTYPE a [<!ENTITY e '{}'>]><a>{}</a>", "x".repeat(1 << 20), "&e;".repeat(1 << 16)),
            "too many entities",
        ),
        (r#"<!DOCTYPE a [<!ENTITY e SYSTEM "core-site.xml">]><a>&e;</a>"#.to_owned(), "refers to others"),
        (including("core-site.xml"), "includes form a circle"),
        (including("in"), "not a plain file"),
        (including("http://127.0.0.1:1/site.xml"), "only local files are read"),
        (site_xml(&[("x", &"x".repeat(5 << 20))]), "over 4 MiB"),
        (site_xml(&[("fs.defaultFS", &"${fs.defaultFS}".repeat(100_000))]), "grow beyond 4 MiB"),
        (site_xml(&[("dfs.ha.namenodes.pair", "one")]), "needs dfs.namenode.rpc-address.pair.one"),
        (site_xml(&[("dfs.nameservices", "other, pair")]), "needs dfs.ha.namenodes.pair"),
        (site_xml(&[("dfs.blocksize", "128MB")]), "dfs.blocksize with value 128MB"),
        (site_xml(&[("dfs.replication", "three")]), "dfs.replication with value three"),
        (site_xml(&[("fs.permissions.umask-mode", "zz")]), "umask-mode with value zz"),
        (site_xml(&[("dfs.data.transfer.protection", "privacy")]), "protects nothing without Kerberos"),
        (site_xml(&[("hadoop.security.authentication", "ldap")]), "only simple or kerberos"),
        (site_xml(&[("hadoop.rpc.protection", "privacy")]), "protects nothing without Kerberos"),
        (site_xml(&[("dfs.data.transfer.protection", "private")]), "dfs.data.transfer.protection is"),
        (site_xml(&[("dfs.encrypt.data.transfer.cipher.suites", "SM4/CTR/NoPadding")]), "only AES"),
    ] {
        site.write("core-site.xml", core);
        check(&site).assert_says(2, &[complaint]);
    }
}

#[test]
fn what_only_the_target_host_has_stops_the_start_and_is_a_warning_to_check() {
    let kerberos = "hdfs://127.0.0.1:1/logs\nsinks.k.hdfs.kerberosPrincipal = a\nsinks.k.hdfs.kerberosKeytab";
    for (path, complaint) in [
        ("/logs", "or file:///logs for local files"),
        ("logs", "needs fs.defaultFS"),
        (&format!("{kerberos} = absent"), "No such file"),
        (&format!("{kerberos} = agent.conf"), "it is not a keytab"),
    ] {
        let site = site_writing_to(path);
        site.write("core-site.xml", site_xml(&[]));
        check(&site).assert_says(0, &["warning", complaint]);
        site.run("agent --drain -c .").assert_says(2, &["error", complaint]);
    }
}

#[test]
fn an_absent_include_or_entity_stops_the_start_and_is_a_warning_to_check() {
    let site = site_writing_to("hdfs://127.0.0.1:1/logs");
    for core in [
        format!(r#"<configuration {XINCLUDE}><xi:include href="absent.xml"/></configuration>"#),
        r#"<!DOCTYPE a [<!ENTITY e SYSTEM "absent.xml">]><configuration>&e;</configuration>"#.to_owned(),
    ] {
        site.write("core-site.xml", core);
        check(&site).assert_says(0, &["warning", "absent.xml: No such file"]);
        site.run("agent --drain -c .").assert_says(2, &["error", "absent.xml: No such file"]);
    }
}

/// A site with one event, whose agent has tried a NameNode that hangs up. Returns that address too.
fn site_after_a_failed_attempt(settings: &[(&str, &str)], flags: &[&str]) -> (Site, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("hdfs://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().for_each(drop));
    let site = site_writing_to(&format!("{url}/logs"));
    site.write("core-site.xml", site_xml(settings));
    site.append("in/app.log", "one\n");
    let agent = site.spawn(site.agent().args(["-c", "."]).args(flags));
    agent.wait_for_log("sink k is stalled");
    agent.stop();
    (site, url)
}

#[test]
fn the_log_keeps_only_the_properties_that_the_client_needs() {
    let settings = [
        ("fs.s3a.secret.key", "${secret}"),
        ("hadoop.security.group.mapping.ldap.bind.password", "${secret}"),
        ("dfs.adls.oauth2.credential", "${secret}"),
        ("dfs.user.home.dir.prefix", "${homes}"),
    ];
    let (site, _) = site_after_a_failed_attempt(&settings, &["-Dsecret=hunter2", "-Dhomes=/people"]);
    let stored: Vec<_> =
        files_in(&site.path("data")).iter().flat_map(|path| fs::read(path).unwrap()).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("/people") && !stored.contains("hunter2"));
}

#[test]
fn a_mistyped_namenode_is_given_up_on_with_one_warning() {
    let (site, url) = site_after_a_failed_attempt(&[], &[]);
    site.configure(&[TAIL, TO_FILES]);
    assert!(!site.drain().stderr.contains("gave up"));
    assert_eq!(site.output(), "one\n");

    let log =
        Log::open(&site.path("data/c"), Options { min_free_bytes: Some(0), ..Options::default() }).unwrap();
    let (key, since_ms) = log.state().under::<i64>("files/failing/").unwrap().remove(0);
    log.append(&Batch::new(), &[Change::put(key, &(since_ms - 5 * 60 * 1000))]).unwrap();
    drop(log);
    site.drain().assert_says(0, &["no longer configured", &format!("any files {url}/logs/.FlumeData.*")]);
    let said = site.drain().stderr + &site.print("status");
    assert!(!said.contains("stalled") && !said.contains("gave up"), "{said}");
}

#[test]
fn a_login_is_refused_for_local_files() {
    let site = Site::new(&[TAIL, TO_FILES, "sinks.k.hdfs.proxyUser = web"]);
    check(&site).assert_says(2, &["hdfs.proxyUser: cannot apply to file://"]);
}
