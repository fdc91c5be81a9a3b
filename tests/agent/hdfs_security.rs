//! Kerberos and wire encryption, with MIT's KDC.

use std::process::{Command, Stdio};

use flumen_component::HostName;

use crate::hdfs::{Feed, ROLL_BY_HALVES, fetch, has_files, wait_for_files};
use crate::support::hadoop::{Cluster, script, site_xml};
use crate::support::kerberos::{Kdc, REALM};
use crate::support::lines::{assert_exact, lines};
use crate::support::relay::Relay;
use crate::support::{Finished, Site, TAIL, TO_FILES, wait_until};

const PRIVACY: [(&str, &str); 4] = [
    ("hadoop.security.authentication", "kerberos"),
    ("hadoop.rpc.protection", "privacy"),
    ("dfs.data.transfer.protection", "privacy"),
    ("dfs.namenode.kerberos.principal", "hdfs/_HOST@FLUMEN.TEST"),
];

/// A cluster that takes nothing in the clear. `shipper` may act as `web`.
struct Realm {
    cluster: Cluster,
    kdc: Kdc,
    /// The sink's keys for `shipper`, whose tickets last a day.
    login: String,
    _home: Site,
}

impl Realm {
    fn start(verb: &str, options: &[&str]) -> Self {
        let home = Site::new(&[]);
        let kdc = Kdc::start(&home.path("kdc"));
        kdc.add("HTTP/localhost", "1d", "servers.keytab");
        let keytab = kdc.add("hdfs/localhost", "1d", "servers.keytab");
        let mut all: Vec<_> = PRIVACY[..3].iter().map(|(key, value)| format!("-D{key}={value}")).collect();
        for daemon in ["namenode", "datanode"] {
            all.push(format!("-Ddfs.{daemon}.kerberos.principal=hdfs/localhost@{REALM}"));
            all.push(format!("-Ddfs.{daemon}.keytab.file={keytab}"));
        }
        all.push(format!("-Ddfs.web.authentication.kerberos.principal=HTTP/localhost@{REALM}"));
        all.push(format!("-Ddfs.web.authentication.kerberos.keytab={keytab}"));
        let fixed = [
            "--datanodes",
            "1",
            "-Ddfs.block.access.token.enable=true",
            // Only spares the web pages a certificate.
            "-Dignore.secure.ports.for.testing=true",
            "-Dhadoop.proxyuser.shipper.hosts=*",
            "-Dhadoop.proxyuser.shipper.users=web",
        ];
        let all: Vec<_> =
            all.iter().map(String::as_str).chain(fixed).chain(options.iter().copied()).collect();
        let mut cluster =
            Cluster::start_by(script(verb).env("KRB5_CONFIG", kdc.profile()), &home.path("cluster"), &all);
        cluster.run("dfs -mkdir /out /user");
        cluster.run("dfs -chmod 777 / /out /user");
        let login = login("shipper", &kdc.add("shipper", "1d", "shipper.keytab"));
        Self { cluster, kdc, login, _home: home }
    }

    /// A site whose default file system is at `url`.
    fn site(&self, url: &str, keys: &[&str]) -> Site {
        let site = Site::new(&[&[TAIL, TO_FILES], keys].concat());
        site.write("core-site.xml", site_xml(&[&PRIVACY[..], &[("fs.defaultFS", url)]].concat()));
        site
    }

    fn agent(&self, site: &Site) -> Command {
        let mut command = site.agent();
        command.args(["-c", "."]).arg(format!("-Djava.security.krb5.conf={}", self.kdc.profile().display()));
        command.env_remove("KRB5CCNAME");
        command
    }

    /// Ships some lines to `path`, which means `folder`, and returns the owner of their file.
    fn ship(&mut self, keys: &str, path: &str, folder: &str) -> String {
        let keys = [keys, &format!("sinks.k.hdfs.path = {path}"), "sinks.k.hdfs.rollInterval = 0"];
        let site = self.site(&self.cluster.url, &keys);
        site.append("in/app.log", lines(0, 0..5000));
        let agent = site.spawn(self.agent(&site).arg("--drain").stdout(Stdio::null()));
        agent.wait_for_log("INFO sink ");
        wait_for_files(&mut self.cluster, folder, &lines(0, 0..5000));
        assert_exact(&fetch(&mut self.cluster, folder, &site), &lines(0, 0..5000));
        self.cluster.run(&format!("dfs -stat %u {folder}/*"))
    }

    /// The events stay in the log, and nothing becomes final.
    fn assert_refused(&mut self, keys: &str, folder: &str, complaint: &str) {
        let site = self.site(&self.cluster.url, &[keys, &format!("sinks.k.hdfs.path = {folder}")]);
        site.run_on("append -c .", lines(0, 0..10)).assert_says(0, &[]);
        let agent = site.spawn(&mut self.agent(&site));
        agent.wait_for_log(complaint);
        agent.stop();
        assert_eq!(site.backlog(), Some(10));
        assert!(self.cluster.files(folder).iter().all(|(path, _)| path.ends_with(".tmp")));
    }

    fn restart_with(&mut self, settings: &[&str]) {
        let sets = settings.iter().map(|setting| format!("set {setting}"));
        let restart =
            ["stop-datanodes", "stop-namenode", "start-namenode", "start-datanodes"].map(String::from);
        sets.chain(restart).for_each(|command| drop(self.cluster.ask(&command)));
    }
}

fn login(principal: &str, keytab: &str) -> String {
    format!("sinks.k.hdfs.kerberosPrincipal = {principal}@{REALM}\nsinks.k.hdfs.kerberosKeytab = {keytab}")
}

#[test]
#[ignore = "needs Java, Maven and krb5kdc"]
fn tickets_that_expire_are_replaced_from_the_keytab_also_after_an_outage_of_the_kdc() {
    let mut realm = Realm::start("cluster", &[]);
    let principal = format!("brief/{}", HostName::Qualified.resolve().to_lowercase());
    let keys = login("brief/_HOST", &realm.kdc.add(&principal, "5s", "brief.keytab"));
    let relay = Relay::to(&realm.cluster.url);
    let site = realm
        .site(&format!("hdfs://{}", relay.address), &[&keys, ROLL_BY_HALVES, "sinks.k.hdfs.path = /out"]);
    let (agent, mut feed) = (site.spawn(&mut realm.agent(&site)), Feed::default());
    feed.file(&site, &mut realm.cluster, |_| {});
    let write_after_hang_up = |feed: &mut Feed| {
        // A ticket is shown only when a connection begins.
        relay.hang_up();
        (0..2).for_each(|_| feed.half(&site));
    };
    wait_until("the first ticket has been replaced twice", || {
        write_after_hang_up(&mut feed);
        wait_for_files(&mut realm.cluster, "/out", &feed.input);
        realm.kdc.logins(&principal) >= 3
    });

    realm.kdc.stop();
    let is_refused = || site.print("status -c .").contains("check the KDC");
    wait_until("the last ticket has expired", || {
        write_after_hang_up(&mut feed);
        wait_until("it is written or refused", || {
            is_refused() || has_files(&mut realm.cluster, "/out", &feed.input)
        });
        is_refused()
    });
    realm.kdc.resume();
    wait_for_files(&mut realm.cluster, "/out", &feed.input);
    agent.stop();
    assert_exact(&fetch(&mut realm.cluster, "/out", &site), &feed.input);
    assert!(relay.has_seen("GSSAPI") && !relay.has_seen("FlumeData"));
}

#[test]
#[ignore = "needs Java, Maven and krb5kdc"]
fn each_login_and_each_protection_works_or_is_refused_by_name() {
    let mut realm = Realm::start("cluster", &[]);
    let shipper = realm.login.clone();
    let as_user = |user| format!("{shipper}\nsinks.k.hdfs.proxyUser = {user}");
    realm.cluster.run("dfs -mkdir -p /user/shipper/logs /user/web/logs /kinit /aes");
    realm.cluster.run("dfs -chmod -R 777 /");
    assert_eq!(realm.ship(&shipper, "logs", "/user/shipper/logs"), "shipper");
    assert_eq!(realm.ship(&as_user("web"), "logs", "/user/web/logs"), "web");
    realm.assert_refused(&as_user("admin"), "/out", "is not allowed to impersonate admin");
    realm.assert_refused(&shipper.replace("= shipper@", "= other@"), "/out", "cannot log in as other@");
    realm.assert_refused("", "/out", "Kerberos");

    let keytab = realm.kdc.add("person", "1d", "person.keytab");
    Finished::of(realm.kdc.command("kinit").env_remove("KRB5CCNAME").args(["-kt", &keytab, "person"]))
        .assert_says(0, &[]);
    assert_eq!(realm.ship("", "/kinit", "/kinit"), "person");

    realm.restart_with(&["dfs.data.transfer.protection integrity"]);
    realm.assert_refused(&shipper, "/out", "the DataNode offers only integrity");
    realm.restart_with(&[
        "dfs.encrypt.data.transfer true",
        "dfs.encrypt.data.transfer.cipher.suites AES/CTR/NoPadding",
    ]);
    realm.ship(&shipper, "/aes", "/aes");
}

#[test]
#[ignore = "needs Java, Maven and krb5kdc"]
fn hadoop_2_takes_a_proxy_user_over_encrypted_connections() {
    let mut realm = Realm::start("cluster-2", &["-Ddfs.encrypt.data.transfer=true"]);
    assert_eq!(realm.ship(&format!("{}\nsinks.k.hdfs.proxyUser = web", realm.login), "/out", "/out"), "web");
}
