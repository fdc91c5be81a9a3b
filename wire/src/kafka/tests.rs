use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use flumen_component::{Entry, Environment, Place, Printable, Section, Severity, Value};
use flumen_host::disk::OsDisk;
use proptest::prelude::*;
use rdkafka::ClientConfig;

use super::{Brokers, Client, Role, jaas};

const PRODUCER: Client<'_> = Client { role: Role::Producer, defaults: &[], fixed: &[], is_of_channel: false };
const CONSUMER: Client<'_> = Client {
    role: Role::Consumer,
    defaults: &[("group.id", "flume")],
    fixed: &[("enable.auto.commit", "false")],
    is_of_channel: false,
};

const SASL: &str = "security.protocol = SASL_PLAINTEXT";
const MODULES: &str = "org.apache.kafka.common.security";

fn environment() -> Environment {
    Environment::bare(Arc::new(OsDisk), 16)
}

/// What `read` makes of `key = value` lines that get `prefix`, and the warnings and errors, a line each.
fn with_section<T>(prefix: &str, lines: &str, read: impl FnOnce(&mut Section<'_>) -> T) -> (T, String) {
    let (place, mut problems) = (Place { file: Path::new("f").into(), line: 1 }, Vec::new());
    let entry = |(key, value): (&str, &str)| {
        (format!("k.{prefix}{}", key.trim()), Entry { value: value.trim().into(), place: place.clone() })
    };
    let entries: BTreeMap<_, _> = lines.lines().filter_map(|line| line.split_once('=')).map(entry).collect();
    let mut section = Section::new("k.".into(), &entries, place.clone(), &mut problems);
    let result = read(&mut section);
    section.finish();
    problems.retain(|problem| problem.severity > Severity::Note);
    (
        result,
        problems.iter().map(|problem| format!("{problem}\n").replace(&format!("k.{prefix}"), "")).collect(),
    )
}

fn prefix(client: Client<'_>) -> &'static str {
    client.role.keys()[0].name.trim_end_matches("<setting>")
}

fn read(client: Client<'_>, lines: &str) -> (Option<ClientConfig>, String) {
    let brokers = Brokers::parse("127.0.0.1:9").unwrap();
    with_section(prefix(client), lines, |section| client.read(section, &environment(), &brokers))
}

/// The same for any build, since librdkafka is not asked.
fn translate(environment: &Environment, lines: &str) -> (ClientConfig, String) {
    with_section(prefix(PRODUCER), lines, |section| PRODUCER.translate(section, environment).config)
}

#[track_caller]
fn assert_has(config: &ClientConfig, expected: &[(&str, &str)]) {
    for (name, value) in expected {
        assert_eq!(config.get(name), Some(*value), "{name}");
    }
}

#[test]
fn brokers_are_read_under_either_name_and_never_from_zookeeper() {
    let brokers =
        |lines| with_section("", lines, |section| Brokers::read(section).map(|found| found.to_string()));
    assert_eq!(brokers("brokerList = SSL://a:1, [::1]:2,"), (Some("a:1,[::1]:2".into()), String::new()));
    assert_eq!(brokers("kafka.bootstrap.servers = a:1\nzookeeperConnect = z:2").0.unwrap(), "a:1");
    assert!(brokers("zookeeperConnect = z:2").1.contains("set kafka.bootstrap.servers"));
    assert!(brokers("").1.contains("kafka.bootstrap.servers: must be set"));
    assert!(brokers("brokerList = a").1.contains("not a host and a port"));
}

#[test]
fn a_producer_is_idempotent_and_partitions_as_java_does_unless_told_otherwise() {
    let (config, problems) = read(PRODUCER, "max.in.flight.requests.per.connection = 9");
    let in_flight = ("max.in.flight.requests.per.connection", "5");
    assert_has(
        &config.unwrap(),
        &[("enable.idempotence", "true"), ("partitioner", "murmur2_random"), in_flight],
    );
    assert_eq!(problems, "");

    let (config, problems) = read(PRODUCER, "acks = 0");
    assert_has(&config.unwrap(), &[("acks", "1"), ("enable.idempotence", "false")]);
    assert!(problems.contains("warning: acks: 1 is used"));
    assert!(read(PRODUCER, "acks = 1\nenable.idempotence = true").0.is_none());
}

#[test]
fn names_and_units_become_librdkafkas() {
    let lines = "buffer.memory = 33554432\nmax.request.size = 5000000\nsend.buffer.bytes = -1\nretries = 0
        compression.type = ZSTD\ncompression.zstd.level = 22\ncompression.gzip.level = 1\nrequest.timeout.ms = 7000
        key.serializer = org.apache.kafka.common.serialization.StringSerializer";
    let (config, problems) = read(PRODUCER, lines);
    assert_eq!(problems, "");
    let expected = [
        ("queue.buffering.max.kbytes", "32768"),
        ("message.max.bytes", "5000000"),
        ("socket.send.buffer.bytes", "0"),
        ("compression.level", "12"),
        ("request.timeout.ms", "7000"),
        ("socket.timeout.ms", "7000"),
    ];
    assert_has(&config.unwrap(), &expected);

    let java = "org.apache.kafka.clients.consumer";
    let lines = format!(
        "fetch.max.wait.ms = 9\nfetch.max.bytes = 5000\nauto.offset.reset = none\nenable.auto.commit = true
        partition.assignment.strategy = {java}.RangeAssignor, {java}.CooperativeStickyAssignor"
    );
    let (config, problems) = read(CONSUMER, &lines);
    assert_eq!(problems, "f:1: warning: enable.auto.commit: ignored: it is always false here\n");
    let expected = [
        ("fetch.wait.max.ms", "9"),
        ("auto.offset.reset", "error"),
        ("enable.auto.commit", "false"),
        ("partition.assignment.strategy", "range"),
    ];
    assert_has(&config.unwrap(), &expected);
}

#[test]
fn every_compression_is_built_in() {
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        assert_eq!(read(PRODUCER, &format!("compression.type = {codec}")).1, "");
    }
    assert!(read(PRODUCER, "compression.type = lzo").1.contains("error: compression.type"));
}

#[test]
fn a_setting_with_no_equivalent_warns_and_one_about_security_stops_the_start() {
    let (config, problems) = read(PRODUCER, "interceptor.classes = a.B\nlinger.mss = 1");
    assert_eq!(config.unwrap().get("interceptor.classes"), None);
    assert!(
        problems.contains("interceptor.classes: has no equivalent") && problems.contains("mean linger.ms?")
    );

    let login = format!(
        "security.protocol = SASL_SSL\nsasl.mechanism = PLAIN
        sasl.jaas.config = {MODULES}.plain.PlainLoginModule required username=u password=p;"
    );
    for name in [
        "plugin.library.paths",
        "ssl.engine.location",
        "ssl.providers",
        "ssl.cipher.suites",
        "sasl.kerberos.kinit.cmd",
        "sasl.login.callback.handler.class",
        "enable.ssl.certificate.verification",
        "securty.protocol",
    ] {
        let (config, problems) = translate(&environment(), &format!("{login}\n{name} = x"));
        assert!(problems.contains(&format!("error: {name}: ")), "{problems}");
        assert_eq!(config.get(name), None);
    }
}

#[test]
fn a_security_setting_under_the_wrong_prefix_stops_the_start() {
    let problems = |client: Client<'_>, lines: &str| {
        with_section("", lines, |section| drop(client.translate(section, &environment()))).1
    };
    for (client, other) in [(PRODUCER, prefix(CONSUMER)), (CONSUMER, prefix(PRODUCER))] {
        let of_channel = Client { is_of_channel: true, ..client };
        for name in ["security.protocol", "ssl.truststore.location", "sasl.jaas.config"] {
            let advice = format!("protects nothing under this name; write {}{name}", prefix(client));
            for wrong in ["", "kafka.", "producer.", "consumer.", other] {
                let line = format!("{wrong}{name} = SSL");
                assert!(problems(client, &line).contains(&format!("error: {wrong}{name}: {advice}")));
                assert_eq!(problems(of_channel, &line).contains(&advice), wrong != other, "{line}");
            }
        }
        let both = "kafka.producer.security.protocol = SSL\nkafka.consumer.security.protocol = SSL";
        for harmless in [both, "kafka.security.protocol = PLAINTEXT"] {
            assert!(!problems(client, harmless).contains("error"), "{harmless}");
        }
    }
}

#[test]
fn no_number_clashes_with_a_default() {
    let both = "connections.max.idle.ms metadata.max.age.ms reconnect.backoff.ms reconnect.backoff.max.ms
        request.timeout.ms retry.backoff.ms retry.backoff.max.ms socket.connection.setup.timeout.ms";
    let producer =
        "batch.size buffer.memory linger.ms max.in.flight.requests.per.connection max.request.size";
    let consumer = "fetch.max.bytes fetch.max.wait.ms fetch.min.bytes heartbeat.interval.ms
        max.partition.fetch.bytes max.poll.interval.ms session.timeout.ms";
    for (client, own) in [(PRODUCER, producer), (CONSUMER, consumer)] {
        for name in both.split_whitespace().chain(own.split_whitespace()) {
            for value in [0, 5000, i32::MAX] {
                assert_eq!(read(client, &format!("{name} = {value}")).1, "", "{name} = {value}");
            }
        }
    }
    for (line, expected) in [
        ("retry.backoff.ms = 3000", ("retry.backoff.max.ms", "3000")),
        ("reconnect.backoff.max.ms = 20", ("reconnect.backoff.ms", "20")),
        ("max.poll.interval.ms = 30000", ("max.poll.interval.ms", "45000")),
        ("session.timeout.ms = 6000", ("heartbeat.interval.ms", "2000")),
    ] {
        assert_has(&read(CONSUMER, line).0.unwrap(), &[expected]);
    }
}

#[test]
fn what_librdkafka_refuses_as_a_whole_is_found_without_a_broker() {
    let (config, problems) = read(CONSUMER, "session.timeout.ms = 60000\ngroup.protocol = consumer");
    assert!(config.is_none() && problems.contains("group.protocol"), "{problems}");
}

#[test]
fn a_build_without_a_library_names_its_feature() {
    let scram = format!(
        "{SASL}\nsasl.mechanism = SCRAM-SHA-512
        sasl.jaas.config = {MODULES}.scram.ScramLoginModule required username=u password=p;"
    );
    let kerberos = format!("{SASL}\nsasl.jaas.config = Krb5LoginModule required useTicketCache=true;");
    for (lines, feature, is_built) in [
        ("security.protocol = SSL", "kafka-tls", cfg!(feature = "kafka-tls")),
        (&scram, "kafka-tls", cfg!(feature = "kafka-tls")),
        (&kerberos, "kafka-gssapi", cfg!(feature = "kafka-gssapi")),
    ] {
        let (config, problems) = read(PRODUCER, lines);
        assert_eq!(config.is_some(), is_built, "{problems}");
        assert_eq!(problems.contains(&format!("--features {feature}")), !is_built);
    }
}

#[test]
fn a_brokers_name_is_checked_unless_that_is_turned_off() {
    let check = "ssl.endpoint.identification.algorithm";
    assert_has(&translate(&environment(), "security.protocol = ssl").0, &[(check, "https")]);
    let lines = "security.protocol = SSL\nssl.disableTLSHostnameVerification = true";
    assert_has(&translate(&environment(), lines).0, &[(check, "none")]);
}

#[test]
fn tls_settings_that_cannot_be_honoured_stop_the_start() {
    let problems = |lines| translate(&environment(), &format!("security.protocol = SSL\n{lines}")).1;
    assert_eq!(
        problems("ssl.enabled.protocols = TLSv1.2,TLSv1.1\nssl.protocol = TLS\nssl.keystore.type = JKS"),
        ""
    );
    for (lines, cause) in [
        ("ssl.enabled.protocols = TLSv1.3", "must include TLSv1.2"),
        ("ssl.truststore.location = /nowhere/trust.jks", "cannot read /nowhere/trust.jks"),
        ("ssl.truststore.certificates = text", "error: ssl.truststore.certificates"),
        ("ssl.keystore.key = hunter4", "goes with ssl.keystore.certificate.chain"),
        ("ssl.keystore.key = hunter4\nssl.keystore.certificate.chain = text", "error: ssl.keystore.key"),
    ] {
        let problems = problems(lines);
        assert!(
            problems.contains("error") && problems.contains(cause) && !problems.contains("hunter4"),
            "{problems}"
        );
    }
}

#[test]
fn a_jaas_line_gives_a_login_that_is_never_shown() {
    let start =
        format!("{SASL}\nsasl.mechanism = PLAIN\nsasl.jaas.config = {MODULES}.plain.PlainLoginModule");
    let (config, problems) =
        read(PRODUCER, &format!(r#"{start} required username='u 1' password="h;\"\x2\101";"#));
    assert_has(&config.unwrap(), &[("sasl.username", "u 1"), ("sasl.password", "h;\"x2A")]);
    assert_eq!((problems.as_str(), Printable("h;\"x2A").to_string().as_str()), ("", "***"));

    for (rest, cause) in [
        ("required username=u password=\"hunter3;", "line 1: a quotation is not closed"),
        ("required username=u password hunter3;", "line 1: = is expected"),
        ("password=hunter3;", "the word required"),
        ("required username=u;", "needs a password"),
        ("required username=u password=p tokenauth=true;", "delegation tokens"),
    ] {
        let (config, problems) = read(PRODUCER, &format!("{start} {rest}"));
        assert!(config.is_none() && problems.contains(cause) && !problems.contains("hunter3"), "{problems}");
    }
}

#[test]
fn the_jaas_file_of_the_process_gives_a_kerberos_login() {
    let folder = tempfile::tempdir().unwrap();
    let (file, keytab) = (folder.path().join("jaas.conf"), folder.path().join("a.keytab"));
    let text = "\u{feff}/* ZooKeeper's */\r\nClient { a.B required x=1; };\r\nKafkaClient {\r\n\
        com.sun.security.auth.module.Krb5LoginModule required // ours\r\n\
        useKeyTab=true storeKey=true keyTab=\"${keys}/a.keytab\" serviceName=\"broker\"\r\n\
        principal=\"flume/h@R\";\r\n};\r\n";
    let mut environment = Environment { is_check: true, ..environment() };
    environment.properties.insert("java.security.auth.login.config".into(), file.display().to_string());
    environment.properties.insert("keys".into(), folder.path().display().to_string());
    assert!(translate(&environment, SASL).1.contains("warning: sasl.jaas.config: cannot read"));
    let for_real = Environment { is_check: false, ..environment.clone() };
    assert!(translate(&for_real, SASL).1.contains("error: sasl.jaas.config: cannot read"));

    std::fs::write(&file, text).unwrap();
    std::fs::write(&keytab, "").unwrap();
    let (config, problems) = translate(&environment, SASL);
    assert_eq!(problems, "");
    let expected = [
        ("sasl.mechanism", "GSSAPI"),
        ("sasl.kerberos.service.name", "broker"),
        ("sasl.kerberos.principal", "flume/h@R"),
        ("sasl.kerberos.keytab", keytab.to_str().unwrap()),
    ];
    assert_has(&config, &expected);

    std::fs::write(&file, text.replace("flume/h", "it's")).unwrap();
    assert!(translate(&environment, SASL).1.contains("cannot have a '"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_quoted_value_comes_back(value in "[^\r\n]*") {
        let quoted = value.replace('\\', r"\\").replace('"', "\\\"");
        let modules = jaas::modules(&format!("a.B optional password=\"{quoted}\";")).unwrap();
        prop_assert_eq!(&modules[0].options["password"], &value);
    }
}
