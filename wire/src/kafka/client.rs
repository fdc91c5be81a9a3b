//! Turns the settings under `kafka.producer.` or `kafka.consumer.` into librdkafka's.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::ErrorKind;

use flumen_component::{Environment, Key, Section, Value, choice, keep_secret, nearest};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaType;

use super::{Brokers, ClientLog, sasl, table, tls};

/// A setting that begins so is never ignored: it is honoured, or it stops the start.
const SECURITY_PREFIXES: [&str; 8] =
    ["security.", "ssl.", "sasl.", "https.", "enable.ssl.", "enable.sasl.", "config.providers", "plugin."];

fn is_about_security(name: &str) -> bool {
    SECURITY_PREFIXES.iter().any(|start| name.to_lowercase().starts_with(start))
}

/// Which of Kafka's two clients.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Its settings are under `kafka.producer.`.
    Producer,
    /// Its settings are under `kafka.consumer.`.
    Consumer,
}

impl Role {
    /// The keys that [`Client::read`] reads.
    pub const fn keys(self) -> &'static [Key] {
        const PRODUCER: Key = Key {
            name: "kafka.producer.<setting>",
            value_type: "text",
            default: None,
            is_required: false,
            help: "A setting of Java's client, which is translated as docs/kafka.md says.",
        };
        match self {
            Self::Producer => &[PRODUCER],
            Self::Consumer => &[Key { name: "kafka.consumer.<setting>", ..PRODUCER }],
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Producer => "kafka.producer.",
            Self::Consumer => "kafka.consumer.",
        }
    }
}

choice! {
    enum Protocol { Plaintext = "PLAINTEXT", Ssl = "SSL", SaslPlaintext = "SASL_PLAINTEXT", SaslSsl = "SASL_SSL" }
}

/// What a component wants of its client. Settings have librdkafka's names.
#[derive(Debug, Clone, Copy)]
pub struct Client<'a> {
    /// Which client it is.
    pub role: Role,
    /// Settings that the user's replace. They in turn replace those that bound the queues and act as Java's.
    pub defaults: &'a [(&'a str, &'a str)],
    /// Settings that the component depends on. A user who asks for something else is warned.
    pub fixed: &'a [(&'a str, &'a str)],
    /// Whether its section has a client of the other role too.
    pub is_of_channel: bool,
}

impl Client<'_> {
    /// Reads and checks the client's settings. It connects to nothing.
    pub fn read(
        self,
        section: &mut Section<'_>,
        environment: &Environment,
        brokers: &Brokers,
    ) -> Option<ClientConfig> {
        let mut translation = self.translate(section, environment);
        translation.check_build();
        translation.try_out();
        translation.config.set("bootstrap.servers", brokers.to_string());
        translation.is_sound.then_some(translation.config)
    }

    pub(super) fn translate<'a, 'b>(
        self,
        section: &'a mut Section<'b>,
        environment: &'a Environment,
    ) -> Translation<'a, 'b> {
        let (role, mut config) = (self.role, ClientConfig::new());
        for (name, value) in table::defaults(role).chain(self.defaults) {
            config.set(*name, *value);
        }
        let keys = section.keys_under(role.prefix());
        let unread = keys.iter().map(|key| key[role.prefix().len()..].to_owned()).collect();
        section.ignore(&format!("{}*", role.prefix()));
        let mut translation =
            Translation { section, environment, role, config, unread, asked: Vec::new(), is_sound: true };
        translation.hide_secrets();
        table::translate(&mut translation);
        translation.refuse_misplaced_security(self.is_of_channel);
        translation.secure();
        translation.fix(self.fixed);
        translation.report_unread();
        let is_debugged = translation.config.get("debug").is_some();
        translation.config.log_level =
            if is_debugged { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Warning };
        translation
    }
}

/// One client's settings on their way. A `name` is a key without the role's prefix.
pub(super) struct Translation<'a, 'b> {
    section: &'a mut Section<'b>,
    pub environment: &'a Environment,
    pub role: Role,
    pub config: ClientConfig,
    unread: BTreeSet<String>,
    asked: Vec<&'static str>,
    is_sound: bool,
}

impl Translation<'_, '_> {
    /// The value of a setting, if it is set and good.
    pub(super) fn take<T: Value>(&mut self, name: &'static str) -> Option<T> {
        self.unread.remove(name);
        self.asked.push(name);
        let value = self.section.get(&self.key(name));
        self.is_sound &= value.is_some();
        value?
    }

    pub(super) fn is_set(&self, name: &str) -> bool {
        self.section.is_set(&self.key(name))
    }

    pub(super) fn set(&mut self, native: &str, value: impl Display) {
        self.config.set(native, value.to_string());
    }

    pub(super) fn refuse<T>(&mut self, name: &str, message: impl Display) -> Option<T> {
        self.is_sound = false;
        self.section.refuse(&self.key(name), message)
    }

    pub(super) fn warn(&mut self, name: &str, message: impl Display) {
        self.section.warn(&self.key(name), message);
    }

    pub(super) fn note(&mut self, name: &str, message: impl Display) {
        self.section.note(&self.key(name), message);
    }

    /// Reports a file that cannot be read. While checking, it may be that only the agent's host can.
    pub(super) fn cannot_read<T>(&mut self, name: &str, kind: ErrorKind, message: impl Display) -> Option<T> {
        let is_elsewhere = matches!(kind, ErrorKind::NotFound | ErrorKind::PermissionDenied);
        if self.environment.is_check && is_elsewhere {
            self.warn(name, message);
            return None;
        }
        self.refuse(name, message)
    }

    /// Drops the settings that begin with `start`, which Java's client would not look at either.
    pub(super) fn leave_out(&mut self, start: &str, reason: &str) {
        let names: Vec<_> = self.unread.extract_if(.., |name| name.starts_with(start)).collect();
        if let Some(first) = names.first() {
            self.warn(first, format_args!("this and other {start}* settings have no effect, since {reason}"));
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.role.prefix())
    }

    fn hide_secrets(&mut self) {
        let is_secret =
            |name: &&String| ["password", "secret", "passphrase"].iter().any(|end| name.ends_with(end));
        for name in self.unread.iter().filter(is_secret) {
            if let Some(Some(value)) = self.section.get::<String>(&format!("{}{name}", self.role.prefix())) {
                keep_secret(&value);
            }
        }
    }

    /// Flume overlooks a setting under a shorter prefix or the other role's, and then sends in the clear.
    fn refuse_misplaced_security(&mut self, is_of_channel: bool) {
        let roles = if is_of_channel { &[Role::Producer, Role::Consumer][..] } else { &[self.role] };
        for key in self.section.keys_under("") {
            let name = ["kafka.", "producer.", "consumer."]
                .iter()
                .fold(&*key, |rest, start| rest.strip_prefix(start).unwrap_or(rest));
            let (right, is_placed) =
                (self.key(name), roles.iter().any(|role| key.starts_with(role.prefix())));
            if is_placed || !is_about_security(name) || self.section.is_set(&right) {
                continue;
            }
            let given = self.section.get::<String>(&key).flatten();
            if given.is_some_and(|given| !given.eq_ignore_ascii_case("PLAINTEXT")) {
                self.is_sound = false;
                self.section
                    .refuse::<()>(&key, format_args!("protects nothing under this name; write {right}"));
            }
        }
    }

    fn secure(&mut self) {
        let (native, has_tls, has_sasl) = match self.take("security.protocol").unwrap_or(Protocol::Plaintext)
        {
            Protocol::Plaintext => ("plaintext", false, false),
            Protocol::Ssl => ("ssl", true, false),
            Protocol::SaslPlaintext => ("sasl_plaintext", false, true),
            Protocol::SaslSsl => ("sasl_ssl", true, true),
        };
        self.set("security.protocol", native);
        match has_tls {
            true => tls::translate(self),
            false => self.leave_out("ssl.", "security.protocol is neither SSL nor SASL_SSL"),
        }
        match has_sasl {
            true => sasl::translate(self),
            false => self.leave_out("sasl.", "security.protocol is neither SASL_SSL nor SASL_PLAINTEXT"),
        }
    }

    fn fix(&mut self, fixed: &[(&str, &str)]) {
        for (name, value) in fixed {
            self.unread.remove(*name);
            let given = self.section.get::<String>(&self.key(name)).flatten();
            if given.is_some_and(|given| !given.eq_ignore_ascii_case(value)) {
                self.warn(name, format_args!("ignored: it is always {value} here"));
            }
            self.set(name, value);
        }
    }

    fn report_unread(&mut self) {
        for name in std::mem::take(&mut self.unread) {
            let hint = nearest(&name, &self.asked);
            // A misspelt `security.protocol` would leave the connection in the clear.
            if is_about_security(&name) || !nearest(&name, ["security.protocol"]).is_empty() {
                self.refuse::<()>(
                    &name,
                    format_args!("this security setting cannot be honoured; remove it{hint}"),
                );
            } else {
                self.warn(&name, format_args!("has no equivalent here, and is ignored{hint}"));
            }
        }
    }

    /// Refuses what this build has no library for.
    fn check_build(&mut self) {
        const OPENSSL: &str = "kafka-tls, which needs OpenSSL's headers (libssl-dev or openssl-devel)";
        const CYRUS: &str = "kafka-gssapi, which needs the headers of OpenSSL and Cyrus SASL \
                             (libssl-dev and libsasl2-dev, or openssl-devel and cyrus-sasl-devel)";
        let has_tls = self.config.get("security.protocol").is_some_and(|protocol| protocol.ends_with("ssl"));
        let (name, what, feature) = match self.config.get("sasl.mechanism") {
            Some("GSSAPI") if !cfg!(feature = "kafka-gssapi") => {
                ("sasl.mechanism", "Kerberos (GSSAPI)", CYRUS)
            }
            _ if cfg!(feature = "kafka-tls") => return,
            _ if has_tls => ("security.protocol", "TLS", OPENSSL),
            Some("SCRAM-SHA-256" | "SCRAM-SHA-512") => ("sasl.mechanism", "SCRAM", OPENSSL),
            _ => return,
        };
        self.refuse::<()>(
            name,
            format_args!("this build has no {what} for Kafka; build with --features {feature}"),
        );
    }

    /// Has librdkafka judge the whole, by making a client that knows no broker.
    fn try_out(&mut self) {
        if !self.is_sound {
            return;
        }
        let mut config = self.config.clone();
        if config.get("sasl.mechanism").is_some() {
            // The login may be in a file that only the agent's host has, and Kerberos would ask its KDC.
            config.set("sasl.mechanism", "PLAIN").set("sasl.username", "-").set("sasl.password", "-");
        }
        let kind = match self.role {
            Role::Producer => RDKafkaType::RD_KAFKA_PRODUCER,
            Role::Consumer => RDKafkaType::RD_KAFKA_CONSUMER,
        };
        let create =
            |native| rdkafka::client::Client::new(&config, native, kind, ClientLog::new(String::new()));
        match config.create_native_config().and_then(create) {
            Ok(_) => None::<()>,
            // As a whole, this error would show the value.
            Err(KafkaError::ClientConfig(_, message, name, _)) => self.refuse(&name, message),
            Err(KafkaError::ClientCreation(message)) => self.refuse("*", message),
            Err(error) => self.refuse("*", error),
        };
    }
}
