//! Which certificates are believed.

use rcgen::{ExtendedKeyUsagePurpose, GeneralSubtree, NameConstraints, date_time_ymd};

use super::{assert_refused, handshake};
use crate::support::Site;
use crate::support::tls::{as_authority, named};

#[test]
fn a_signed_certificate_must_name_the_server() {
    let files = Site::new(&[]);
    let ca = files.certify("ca", as_authority(named("ca", &[])), None);
    let shown = |common, alternatives, keys| {
        files.certify("server", named(common, alternatives), Some(&ca));
        handshake(&files, "keystore = ./server.pem", &format!("truststore = ./ca.crt\n{keys}"))
    };
    shown("other", &["localhost"], "").unwrap();
    shown("LocalHost", &[], "").unwrap();
    assert_refused(shown("localhost", &["other"], ""), r#"is for ["other"], not "localhost""#);
    assert_refused(shown("Jane Doe", &[], ""), r#"is for ["Jane Doe"], not "localhost"; if it is the right"#);
    shown("Jane Doe", &[], "server-name = Jane Doe").unwrap();
    shown("*.example.com", &[], "server-name = a.example.com").unwrap();
    assert_refused(shown("*.example.com", &[], "server-name = a.b.example.com"), "not \"a.b.example.com\"");
    assert_refused(shown("a", &["localhost"], "server-name = b"), "not \"b\"");
}

#[test]
fn a_common_name_does_not_get_round_an_authoritys_name_constraints() {
    let (files, mut limited) = (Site::new(&[]), as_authority(named("limited", &[])));
    let permitted_subtrees = vec![GeneralSubtree::DnsName("example.com".into())];
    limited.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    let root = files.certify("root", as_authority(named("root", &[])), None);
    let limited = files.certify("limited", limited, Some(&root));
    files.certify("server", named("localhost", &[]), Some(&limited));
    files.append("server.pem", limited.pem());
    for trusted in ["root", "limited"] {
        let outcome = handshake(&files, "keystore = ./server.pem", &format!("truststore = ./{trusted}.crt"));
        assert_refused(outcome, "names no host");
    }
}

#[test]
fn a_certificate_in_the_trust_store_stands_for_its_key_and_for_no_other() {
    let (files, mut expired) = (Site::new(&[]), named("Unknown", &[]));
    expired.not_after = date_time_ymd(2001, 1, 1);
    let (server, client) = ("keystore = ./server.pem", "truststore = ./server.crt");
    for params in [as_authority(named("Unknown", &[])), expired] {
        files.certify("server", params, None);
        handshake(&files, server, &format!("{client}\nserver-name = Unknown")).unwrap();
    }
    assert_refused(handshake(&files, server, client), "not \"localhost\"");
    assert_refused(handshake(&files, server, &format!("{client}\nserver-name = a")), "not \"a\"");

    let peer = files.certify("peer", named("peer", &[]), None);
    for (common, issuer) in [("localhost", Some(&peer)), ("peer", None)] {
        files.certify("server", named(common, &["localhost"]), issuer);
        assert_refused(
            handshake(&files, server, "truststore = ./peer.crt"),
            "no trusted authority signed it",
        );
    }
    assert_refused(handshake(&files, server, ""), "no trusted authority signed it");
    handshake(&files, server, "trust-all-certs = true").unwrap();
}

#[test]
fn a_signed_certificate_must_be_current() {
    let (files, mut expired) = (Site::new(&[]), named("localhost", &[]));
    expired.not_after = date_time_ymd(2001, 1, 1);
    files.certify("server", expired, Some(&files.certify("ca", as_authority(named("ca", &[])), None)));
    let outcome = handshake(&files, "keystore = ./server.pem", "truststore = ./ca.crt");
    assert_refused(outcome.clone(), "2001 +00:00; renew it");
    assert_refused(outcome, "warning: a.sources.r.keystore: its certificate is valid only");
}

#[test]
fn clients_show_certificates_where_that_is_asked() {
    let (files, mut for_servers) = (Site::new(&[]), named("client", &[]));
    for_servers.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let ca = files.certify("ca", as_authority(named("ca", &[])), None);
    files.certify("server", named("localhost", &[]), Some(&ca));
    files.certify("client", named("client", &[]), Some(&ca));
    files.certify("misused", for_servers, Some(&ca));
    files.certify("stranger", named("stranger", &[]), None);
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let shown = |auth, keystore| {
            let both = format!("truststore = ./ca.crt\ninclude-protocols = {protocol}");
            let server = format!("keystore = ./server.pem\nclient-auth = {auth}\n{both}");
            handshake(&files, &server, &format!("keystore = {keystore}\n{both}"))
        };
        shown("required", "./client.pem").unwrap();
        shown("optional", "").unwrap();
        assert_refused(shown("required", ""), "the client has no certificate");
        assert_refused(shown("required", ""), "the server requires a client certificate; set `keystore`");
        assert_refused(shown("optional", "./stranger.pem"), "\"CN=stranger\", is refused");
        assert_refused(shown("required", "./misused.pem"), "extended key usage");
    }
}

#[test]
fn the_lists_of_protocols_and_suites_bind_both_sides() {
    let files = Site::new(&[]).with_certificates();
    let with = |server, client| {
        handshake(
            &files,
            &format!("keystore = ./server.pem\n{server}"),
            &format!("truststore = ./ca.crt\n{client}"),
        )
    };
    let only = "include-cipher-suites = TLS_RSA_WITH_AES_128_CBC_SHA TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
    with(only, "exclude-protocols = SSLv2Hello SSLv3 TLSv1.3").unwrap();
    with("", "include-cipher-suites = TLS_CHACHA20_POLY1305_SHA256").unwrap();
    for (server, client) in [
        (only, "include-protocols = TLSv1.3"),
        (only, "exclude-cipher-suites = TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
        ("excludeProtocols = TLSv1.2", only),
    ] {
        assert_refused(with(server, client), "compare both sides' protocols and cipher suites");
    }
}
