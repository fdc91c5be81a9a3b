//! Kafka's TLS and SASL, with the settings of Java's client, on a real broker.
//!
//! All but PLAIN need a build with `--features kafka-gssapi`. The library's tests cover a build without.

use crate::kafka_sink::{site, text};
use crate::kafka_source::source;
use crate::support::kafka::{Broker, Listener, PASSWORD, Record, USER};
use crate::support::lines::{assert_exact, lines};
use crate::support::{Site, TO_FILE_ROLL};

fn login(protocol: &str, mechanism: &str, password: &str) -> Vec<String> {
    let module = if mechanism == "PLAIN" { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
    vec![
        format!("security.protocol={protocol}"),
        format!("sasl.mechanism={mechanism}"),
        format!(
            r#"sasl.jaas.config=org.apache.kafka.common.security.{module} required username="{USER}" password="{password}";"#
        ),
    ]
}

/// A site with a line to send.
fn secured(address: &str, topic: &str, settings: &[String]) -> Site {
    let site = site(
        address,
        topic,
        &String::from_iter(settings.iter().map(|line| format!("kafka.producer.{line}\n"))),
    );
    site.write("in/app.log", lines(topic, 0..100));
    site
}

/// A site whose source reads `topic` with these settings.
fn reading(address: &str, topic: &str, settings: &[String]) -> Site {
    let keys = String::from_iter(settings.iter().map(|line| format!("sources.r.kafka.consumer.{line}\n")));
    let servers = format!("sources.r.kafka.bootstrap.servers = {address}");
    Site::new(&[&source(Broker::shared(), topic), &servers, &keys, TO_FILE_ROLL])
}

/// The sink writes with these settings, and Java's consumer reads with the very same. Then Java's producer
/// writes, and the source reads.
fn assert_works_with_java(listener: Listener, topic: &str, settings: &[String]) {
    let broker = Broker::shared();
    let address = broker.address_of(listener);
    broker.ask(&format!("create {topic} 1"));
    let said = secured(&address, topic, settings).drain().stderr;
    assert!(!said.contains(PASSWORD) && !said.contains("warning"), "{said}");
    let servers = format!("bootstrap.servers={address}");
    let javas: Vec<_> = settings.iter().chain([&servers]).map(String::as_str).collect();
    assert_exact(&text(&broker.consume(topic, &javas)), &lines(topic, 0..100));

    broker.produce(topic, lines(topic, 100..200).lines().map(Record::of), &javas);
    let site = reading(&address, topic, settings);
    let said = site.drain().stderr;
    assert!(!said.contains(PASSWORD) && !said.contains("warning"), "{said}");
    assert_exact(&site.output(), &lines(topic, 0..200));
}

fn assert_stalls(address: &str, settings: &[String], cause: &str) {
    let site = secured(address, "never", settings);
    let agent = site.start();
    agent.wait_for_log("sink k is stalled");
    let said = agent.stop() + &site.print("status");
    assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    assert_eq!(site.backlog(), Some(100));
}

#[test]
#[ignore = "needs java and mvn"]
fn plain_logs_in_and_a_wrong_password_is_not_shown() {
    assert_works_with_java(
        Listener::SaslPlaintext,
        "secure-plain",
        &login("SASL_PLAINTEXT", "PLAIN", PASSWORD),
    );
    let address = Broker::shared().address_of(Listener::SaslPlaintext);
    let (wrong, cause) = (login("SASL_PLAINTEXT", "PLAIN", "hunter2"), "Invalid username or password");
    let site = reading(&address, "never", &wrong);
    let agent = site.start();
    assert_stalls(&address, &wrong, cause);
    agent.wait_for_log("source r is stalled");
    let said = site.print("status") + &agent.stop();
    assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
}

#[cfg_attr(
    not(feature = "kafka-tls"),
    expect(dead_code, reason = "compiled in every build, and run in some")
)]
mod tls {
    use super::*;

    fn store(role: &str, file: &str) -> Vec<String> {
        let kind = match file.rsplit_once('.').unwrap().1 {
            "p12" => "PKCS12".to_owned(),
            other => other.to_uppercase(),
        };
        let path = Broker::shared().path(file);
        let password = (kind != "PEM").then(|| format!("password={PASSWORD}"));
        let settings =
            [format!("location={}", path.display()), format!("type={kind}")].into_iter().chain(password);
        settings.map(|setting| format!("ssl.{role}store.{setting}")).collect()
    }

    fn ssl() -> Vec<String> {
        vec!["security.protocol=SSL".to_owned()]
    }

    #[cfg_attr(feature = "kafka-tls", test, ignore = "needs java and mvn")]
    fn java_and_we_read_each_other_with_each_kind_of_store_and_with_scram() {
        let authority =
            std::fs::read_to_string(Broker::shared().path("ca.pem")).unwrap().replace(['\r', '\n'], " ");
        let inline =
            vec![format!("ssl.truststore.certificates={authority}"), "ssl.truststore.type=PEM".to_owned()];
        let scram = |bits| login("SASL_SSL", &format!("SCRAM-SHA-{bits}"), PASSWORD);
        let cases = [
            (Listener::Ssl, [ssl(), inline, vec![]]),
            (Listener::MutualSsl, [ssl(), store("trust", "trust.jks"), store("key", "client.jks")]),
            (Listener::MutualSsl, [ssl(), store("trust", "trust.p12"), store("key", "client.p12")]),
            (Listener::SaslSsl, [scram(256), store("trust", "ca.pem"), vec![]]),
            (Listener::SaslSsl, [scram(512), store("trust", "trust.jks"), vec![]]),
        ];
        for (index, (listener, settings)) in cases.into_iter().enumerate() {
            assert_works_with_java(listener, &format!("secure-{index}"), &settings.concat());
        }
    }

    #[cfg_attr(feature = "kafka-tls", test, ignore = "needs java and mvn")]
    fn a_broker_is_not_believed_without_its_authority_or_under_another_name() {
        let address = Broker::shared().address_of(Listener::Ssl);
        assert_stalls(&address, &ssl(), "certificate verify failed");

        let other_name = address.replace("127.0.0.1", "localhost");
        let mut settings =
            [ssl(), store("trust", "trust.jks"), vec!["broker.address.family=v4".to_owned()]].concat();
        assert_stalls(&other_name, &settings, "certificate verify failed");
        settings.push("ssl.disableTLSHostnameVerification=true".to_owned());
        secured(&other_name, "secure-unchecked", &settings).drain().assert_says(0, &["delivered 100 events"]);

        settings.push("ssl.truststore.password=hunter2".to_owned());
        secured(&address, "never", &settings).run("check").assert_says(2, &["the password is wrong"]);
    }
}

#[cfg_attr(feature = "kafka-gssapi", test, ignore = "needs java, mvn and MIT Kerberos")]
#[cfg_attr(
    not(feature = "kafka-gssapi"),
    expect(dead_code, reason = "compiled in every build, and run in some")
)]
fn kerberos_logs_in_with_the_keytab_of_the_jaas_file() {
    use crate::support::kerberos::{Kdc, REALM};
    use crate::support::{Finished, kafka};

    let dir = tempfile::tempdir().unwrap();
    let kdc = Kdc::start(&dir.path().join("kdc"));
    let module = |principal: &str, file| {
        format!(
            r#"com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true keyTab="{}" principal="{principal}@{REALM}";"#,
            kdc.add(principal, "1 hour", file)
        )
    };
    let mut command = kafka::script("broker");
    command.env("KRB5_CONFIG", kdc.profile());
    let jaas = format!(
        "listener.name.sasl_plaintext.gssapi.sasl.jaas.config={}",
        module("kafka/127.0.0.1", "kafka.keytab")
    );
    let mechanisms = "listener.name.sasl_plaintext.sasl.enabled.mechanisms=GSSAPI";
    let broker =
        Broker::start_by(command, &["--secure", mechanisms, "sasl.kerberos.service.name=kafka", &jaas]);

    let settings = ["security.protocol=SASL_PLAINTEXT".to_owned()];
    let site = secured(&broker.address_of(Listener::SaslPlaintext), "logs", &settings);
    site.write("jaas.conf", format!("KafkaClient {{\n{}\n}};\n", module("flume", "flume.keytab")));
    let properties = ["-Djava.security.auth.login.config=jaas.conf", "--drain"];
    let mut agent = site.agent();
    agent.args(properties).env("KRB5_CONFIG", kdc.profile()).env("KRB5CCNAME", site.path("tickets"));
    Finished::of(&mut agent).assert_says(0, &["delivered 100 events"]);
    assert!(kdc.logins("flume") > 0);
    assert_exact(&text(&broker.consume("logs", &[])), &lines("logs", 0..100));
}
