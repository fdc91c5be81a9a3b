//! Stores from keytool and OpenSSL, and handshakes with OpenSSL, curl, rsyslog and Flume.

use std::fs::File;
use std::net::TcpListener;
use std::process::Command;

use super::listeners::listening;
use super::{assert_refused, handshake, under};
use crate::http::HTTP;
use crate::http_sink::poster;
use crate::support::lines::{assert_exact, lines};
use crate::support::tls::SERVES_TLS;
use crate::support::{Finished, Site, TO_FILE_ROLL, TO_NOWHERE, wait_until};

/// Its words are split at blanks.
fn command(site: &Site, words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(site.path("")).env("LC_ALL", "C.UTF-8");
    command
}

#[track_caller]
fn run(site: &Site, script: &str) {
    script.lines().for_each(|line| Finished::of(&mut command(site, line)).assert_says(0, &[]));
}

#[track_caller]
fn assert_unusable(site: &Site, keys: &str, says: &str) {
    site.configure(&[HTTP, TO_NOWHERE, SERVES_TLS, &under("sources.r", keys)]);
    site.run("check").assert_says(2, &[says]);
}

#[test]
#[ignore = "needs keytool"]
fn keytools_stores_open() {
    let files = Site::new(&[]);
    run(
        &files,
        "keytool -genkeypair -keystore jks -storetype JKS -storepass pässwörd -keypass pässwörd -alias One -keyalg RSA -dname CN=Unknown
         keytool -genkeypair -keystore jks -storepass pässwörd -keypass different -alias two -keyalg EC -dname CN=two
         keytool -genkeypair -keystore jks -storepass pässwörd -keypass pässwörd -alias three -keyalg DSA -dname CN=three
         keytool -exportcert -keystore jks -storepass pässwörd -alias one -file one.der
         keytool -importcert -keystore trust.jks -storetype JKS -storepass secret -file one.der -noprompt
         keytool -importcert -keystore trust.p12 -storetype PKCS12 -storepass secret -file one.der -noprompt
         keytool -genkeypair -keystore p12 -storetype PKCS12 -storepass secret -keyalg EC -dname CN=p12 -ext bc:c
         keytool -genkeypair -keystore java8.p12 -storepass secret -keyalg RSA -dname CN=old -J-Dkeystore.pkcs12.legacy",
    );
    let jks = "keystore = ./jks\nkeystore-password = pässwörd";
    for trusted in ["trust.jks", "jks", "one.der", "trust.p12\ntruststore-password = secret"] {
        handshake(&files, jks, &format!("server-name = Unknown\ntruststore = ./{trusted}")).unwrap();
    }
    for (store, name) in [("p12", "p12"), ("java8.p12", "old")] {
        let both = format!(
            "keystore = ./{store}\nkeystore-password = secret\ntruststore = ./{store}\ntruststore-password = secret"
        );
        handshake(
            &files,
            &format!("{both}\nclient-auth = required"),
            &format!("{both}\nserver-name = {name}"),
        )
        .unwrap();
    }
    for (keys, says) in [
        ("keystore-password = wrong", "the password is wrong"),
        ("keystore-password =", "no password is set"),
        ("keystore-alias = TWO", "its key has another password"),
        ("keystore-alias = three", "not RSA of 2048 bits or more"),
        ("keystore-alias = four", r#"only ["one", "three", "two"]"#),
        ("keystore = p12", "the password is wrong"),
    ] {
        assert_unusable(&files, &format!("keystore = jks\nkeystore-password = pässwörd\n{keys}"), says);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.0 or 3.1, which sign version 1 certificates"]
fn openssls_stores_open_and_its_version_1_certificates_are_checked() {
    let files = Site::new(&[]);
    run(
        &files,
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -subj /CN=ca
         openssl req -x509 -newkey rsa:2048 -nodes -keyout twin.key -out twin.crt -subj /CN=ca
         openssl req -newkey rsa:2048 -passout pass:secret -keyout locked.key -out request -subj /CN=localhost
         openssl x509 -req -in request -CA ca.crt -CAkey ca.key -out v1.crt
         openssl x509 -req -in request -CA ca.crt -CAkey ca.key -out expired.crt -days -1
         openssl x509 -req -in request -CA ca.crt -CAkey ca.key -out sha1.crt -sha1
         openssl rsa -in locked.key -passin pass:secret -traditional -out rsa.key
         openssl rsa -in rsa.key -traditional -aes128 -passout pass:secret -out old.key
         openssl pkcs12 -export -in v1.crt -inkey rsa.key -certfile ca.crt -passout pass:secret -out p12
         openssl pkcs12 -export -nokeys -in ca.crt -passout pass: -out trust.p12",
    );
    Finished::of(&mut command(&files, "openssl x509 -in v1.crt -text")).assert_says(0, &["Version: 1 "]);
    let p12 = "keystore = ./p12\nkeystore-password = secret\nkeystore-type = pkcs12";
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let both = format!("{p12}\ntruststore = ./trust.p12\ninclude-protocols = {protocol}");
        handshake(&files, &format!("{both}\nclient-auth = required"), &both).unwrap();
    }
    let pem = |certificate, key| {
        format!("keystore = ./{certificate}\nkeystore-key = ./{key}\nkeystore-password = secret")
    };
    let trusting = "truststore = ./ca.crt";
    handshake(&files, &pem("v1.crt", "locked.key"), trusting).unwrap();
    assert_refused(handshake(&files, p12, "truststore = ./twin.crt"), "version 1, so");
    assert_refused(handshake(&files, p12, &format!("{trusting}\nserver-name = other")), "not \"other\"");
    assert_refused(handshake(&files, &pem("expired.crt", "rsa.key"), trusting), "renew it");
    assert_refused(handshake(&files, &pem("sha1.crt", "rsa.key"), trusting), "SHA-256 or better");
    assert_unusable(&files, &pem("v1.crt", "old.key"), "openssl pkcs8 -topk8");
    assert_unusable(&files, &pem("v1.crt", "locked.key").replace("secret", "wrong"), "the password is wrong");
}

#[test]
#[ignore = "needs curl and openssl"]
fn curl_and_s_client_are_served() {
    let site = listening("http");
    site.append("agent.conf", under("a.sources.r", "client-auth = required\ntruststore = ca.crt"));
    let monitoring = "type=http port=0 ssl=true keystore=server.pem".split(' ');
    let agent = site.spawn(site.agent().args(monitoring.map(|key| format!("-Dflume.monitoring.{key}"))));
    let curl = |words: &str| {
        Finished::of(&mut command(&site, &format!("curl -sSf --noproxy * --cacert ca.crt {words}")))
    };
    let post = |flags| curl(&format!(r#"https://127.0.0.1:{} -d [{{"body":"a"}}] {flags}"#, agent.port()));
    post("--cert client.pem --tlsv1.3").assert_says(0, &[]);
    post("--cert client.pem --tls-max 1.2").assert_says(0, &[]);
    assert_ne!(post("").code, Some(0));
    assert_eq!(site.events(), ["a", "a"]);
    let log = agent.log();
    let monitor = log.split_once("monitoring on ").unwrap().1.split(',').next().unwrap();
    assert!(monitor.starts_with("https:"));
    curl(&format!("{monitor}metrics")).assert_says(0, &["EventReceivedCount"]);

    let (site, input) = (listening("syslogtcp"), lines(0, 0..5000));
    let agent = site.start();
    site.write("input", input.trim_end());
    let words = format!(
        "openssl s_client -connect 127.0.0.1:{} -CAfile ca.crt -verify_return_error -nocommands",
        agent.port()
    );
    Finished::of(command(&site, &words).stdin(File::open(site.path("input")).unwrap())).assert_says(0, &[]);
    let bodies = site
        .wait_for_events(5000)
        .into_iter()
        .map(|event| format!("{}\n", event.split_once("} ").unwrap().1));
    assert_exact(&String::from_iter(bodies), &input);
}

#[test]
#[ignore = "needs rsyslogd with its GnuTLS driver"]
fn rsyslog_forwards_with_a_client_certificate() {
    let (site, input) = (listening("syslogtcp"), lines(0, 0..20_000));
    site.append("agent.conf", under("a.sources.r", "client-auth = required\ntruststore = ca.crt"));
    let agent = site.start();
    site.append("in/app.log", &input);
    site.write(
        "rsyslog.conf",
        format!(
            r#"global(workDirectory="{{dir}}" defaultNetstreamDriverCAFile="{{dir}}/ca.crt"
                defaultNetstreamDriverCertFile="{{dir}}/client.crt" defaultNetstreamDriverKeyFile="{{dir}}/client.pem")
            module(load="imfile")
            input(type="imfile" file="{{dir}}/in/app.log" tag="shop:")
            action(type="omfwd" target="127.0.0.1" port="{}" protocol="tcp" TCP_Framing="octet-counted"
                streamDriver="gtls" streamDriverMode="1" streamDriverAuthMode="x509/name" streamDriverPermittedPeers="localhost")
            "#,
            agent.port()
        ),
    );
    let mut rsyslog = command(&site, "rsyslogd -n -f");
    let _rsyslog = site.spawn(rsyslog.arg(site.path("rsyslog.conf")).arg("-i").arg(site.path("pid")));
    let ours = || {
        let events = site.events();
        String::from_iter(
            events.iter().filter_map(|event| Some(format!("{}\n", event.split_once("} shop: ")?.1))),
        )
    };
    wait_until("all is forwarded", || ours().len() >= input.len());
    assert_exact(&ours(), &input);
}

#[test]
#[ignore = "needs Java and Maven"]
fn flumes_http_source_and_sink_are_peers_with_the_same_stores() {
    let (flume, ours) = (Site::new(&[]), Site::new(&[]));
    run(
        &flume,
        "keytool -genkeypair -keystore jks -storetype JKS -storepass secret -keypass secret -keyalg RSA -dname CN=localhost",
    );
    let store = flume.path("jks").display().to_string();
    let source = |port| {
        let keys = format!(
            "type = http\nbind = 127.0.0.1\nport = {port}\nenableSSL = true\nkeystore = {store}\nkeystorePassword = secret"
        );
        under("sources.r", &keys)
    };
    ours.configure(&[&source(0), TO_FILE_ROLL, "sinks.k.sink.rollInterval = 0"]);
    let last = ours.start();
    let sink = format!(
        "type = http\nendpoint = https://localhost:{}/\nrollback.200 = false\nbackoff.200 = false",
        last.port()
    );
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    flume.configure(&[
        &source(port),
        &under("sinks.k", &sink),
        "channels.c.type = memory\nchannels.c.capacity = 1000",
    ]);
    let _middle = flume
        .spawn(flume.flume(&[&format!("-Djavax.net.ssl.trustStore={store}")]).current_dir(flume.path("")));

    // Each source takes one wrapping off.
    let wrap = |body: &str| serde_json::json!([{"body": body}]).to_string();
    let input = lines(0, 0..200);
    let wrapped = String::from_iter(input.lines().map(|line| wrap(&wrap(line)) + "\n"));
    let keys = format!("truststore = {store}\ncontentTypeHeader = application/json\nrequestTimeout = 60000");
    let first = poster(&format!("https://localhost:{port}/"), &keys, &wrapped);
    let _first = first.start();
    ours.wait_for_output(input.len());
    assert_exact(&ours.output(), &input);
}
