//! What the keys accept, and what stops the start.

use std::fs;

use super::{handshake, under};
use crate::http::HTTP;
use crate::support::tls::SERVES_TLS;
use crate::support::{Finished, Site, TO_NOWHERE};

fn site() -> Site {
    Site::new(&[HTTP, TO_NOWHERE]).with_certificates()
}

#[test]
fn a_security_key_that_cannot_be_honoured_stops_the_start() {
    let site = site();
    site.append("old.jceks", [0xce, 0xce, 0xce, 0xce, 0, 0, 0, 2]);
    site.append("cut.jks", [&[0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2][..], &[0xff; 40]].concat());
    site.write("empty", "");
    for (keys, says) in [
        ("keystore =", "keystore: must be set"),
        ("ssl = yes", "neither true nor false"),
        ("enableSSL = false", "differs"),
        ("keystore = ca.crt", "holds no private key"),
        ("keystore = ca.crt\nkeystore-key = server.pem", "none of its certificates belongs to its key"),
        ("keystore = empty", "not a JKS, PKCS#12 or PEM file"),
        ("keystore = /dev/zero", "too large"),
        ("keystore = old.jceks", "JCEKS is not available"),
        ("keystore = cut.jks", "damaged or cut short"),
        ("keystore = absent\nkeystore-type = JCEKS", "type JCEKS is not available"),
        ("include-protocols = TLSv1 TLSv1.1", "leaves nothing; allow one of TLSv1.3 TLSv1.2"),
        ("include-protocols = TLSv1.2\nexclude-protocols = TLSv1.2", "leaves nothing"),
        ("exclude-protocols = TLS1.2", "\"TLS1.2\" is not a name"),
        ("exclude-cipher-suites = .*_128_.*", "is not a name"),
        ("include-cipher-suites = TLS_RSA_WITH_AES_128_CBC_SHA", "leaves nothing"),
        ("include-cipher-suites = TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "fits its ECDSA key"),
        ("client-auth = required", "truststore: must be set"),
        ("client-auth = required\nssl = false", "needs ssl = true"),
        ("SslContextFactory.needClientAuth = true", "use client-auth"),
    ] {
        site.configure(&[HTTP, TO_NOWHERE, SERVES_TLS, &under("sources.r", keys)]);
        site.run("check").assert_says(2, &[says]);
    }
}

#[test]
fn keys_that_protect_nothing_are_warned_of_and_so_is_a_store_of_another_host() {
    let site = site();
    for (keys, says) in [
        ("ssl = false", "warning: a.sources.r.keystore: has no effect: ssl is not true"),
        ("truststore = ca.crt", "so any client is let in"),
        ("keystore = absent", "the agent will not start without it"),
    ] {
        site.configure(&[HTTP, TO_NOWHERE, SERVES_TLS, &under("sources.r", keys)]);
        site.run("check").assert_says(0, &[says]);
    }
    site.run("agent").assert_says(2, &["error: a.sources.r.keystore: cannot read ", "absent"]);
}

#[test]
fn the_component_wins_over_a_system_property_and_that_over_the_environment() {
    let site = site();
    let check = |keys, property| {
        site.configure(&[HTTP, TO_NOWHERE, "sources.r.enableSSL = true", keys]);
        Finished::of(site.tool("check").arg(property).env("FLUME_SSL_KEYSTORE_PATH", "ca.crt"))
    };
    check("", "-Da=b").assert_says(2, &["cannot use ca.crt"]);
    check("", "-Djavax.net.ssl.keyStore=server.pem").assert_says(0, &["tls 127.0.0.1:0"]);
    check(SERVES_TLS, "-Djavax.net.ssl.keyStore=ca.crt").assert_says(0, &[]);
    check(SERVES_TLS, "-Dflume.ssl.exclude.protocols=TLSv1.2,TLSv1.3")
        .assert_says(2, &["from flume.ssl.exclude"]);
    let lists = Finished::of(site.tool("check").env("FLUME_SSL_INCLUDE_CIPHERSUITES", "TLS_A,TLS_B"));
    lists.assert_says(2, &["leaves nothing"]);
}

#[test]
fn pem_files_work_as_people_save_them() {
    let files = site();
    let read = |name| fs::read_to_string(files.path(name)).unwrap();
    let untidy = |text: String| format!("\u{feff}{}", text.replace('\n', " \r\n\r\n  "));
    files.write("chain", untidy(read("ca.crt") + "subject=server\n" + &read("server.crt")));
    files.write("key", untidy(read("server.pem").replace(&read("server.crt"), "")));
    files.write("trusted", untidy(read("ca.crt")));
    handshake(&files, "keystore = ./chain\nkeystore-key = ./key", "truststore = ./trusted").unwrap();
}
