//! Protocol versions and cipher suites, by Java's names.

use std::sync::Arc;

use flumen_component::{Environment, Section, settings};
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{
    ALL_VERSIONS, ConfigBuilder, ConfigSide, SupportedCipherSuite, WantsVerifier, WantsVersions,
};

use super::keys::process_wide;

const PROTOCOLS: [&str; 7] = ["TLSv1.3", "TLSv1.2", "TLSv1.1", "TLSv1", "SSLv3", "SSLv2", "SSLv2Hello"];

settings! {
    pub(super) struct Suites {
        /// Allows only these, of `TLSv1.2` and `TLSv1.3`.
        include_protocols: Option<String> = "include-protocols",
        /// Forbids these. All before `TLSv1.2` are always forbidden.
        exclude_protocols: Option<String> = "exclude-protocols",
        /// Allows only these, by Java's names.
        include_suites: Option<String> = "include-cipher-suites",
        /// Forbids these.
        exclude_suites: Option<String> = "exclude-cipher-suites",
    }
}

/// One of the two ways to name a suite.
struct Aspect {
    key: &'static str,
    property: &'static str,
    name_of: fn(&SupportedCipherSuite) -> String,
    /// Anything else may be a slip, which in a list of exclusions would forbid nothing.
    is_name: fn(&str) -> bool,
}

const PROTOCOL: Aspect = Aspect {
    key: "protocols",
    property: "protocols",
    name_of: |suite| PROTOCOLS[usize::from(*suite.version() != TLS13)].to_owned(),
    is_name: |name| PROTOCOLS.iter().any(|known| known.eq_ignore_ascii_case(name)),
};

const CIPHER: Aspect = Aspect {
    key: "cipher-suites",
    property: "cipherSuites",
    name_of: |suite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_"),
    is_name: |name| {
        matches!(name.to_uppercase().get(..4), Some("TLS_" | "SSL_"))
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    },
};

impl Suites {
    /// Begins a configuration with what the lists leave.
    pub(super) fn builder<S: ConfigSide>(
        &self,
        begin: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
        section: &mut Section<'_>,
        environment: &Environment,
    ) -> Option<ConfigBuilder<S, WantsVerifier>> {
        let mut provider = aws_lc_rs::default_provider();
        let suites = &mut provider.cipher_suites;
        PROTOCOL.narrow(suites, "include", &self.include_protocols, section, environment)?;
        PROTOCOL.narrow(suites, "exclude", &self.exclude_protocols, section, environment)?;
        CIPHER.narrow(suites, "include", &self.include_suites, section, environment)?;
        CIPHER.narrow(suites, "exclude", &self.exclude_suites, section, environment)?;
        let mut versions = ALL_VERSIONS.to_vec();
        versions.retain(|version| suites.iter().any(|suite| suite.version() == *version));
        section.check("ssl", begin(Arc::new(provider)).with_protocol_versions(&versions))
    }
}

impl Aspect {
    fn narrow(
        &self,
        suites: &mut Vec<SupportedCipherSuite>,
        verb: &str,
        own: &Option<String>,
        section: &mut Section<'_>,
        environment: &Environment,
    ) -> Option<()> {
        let (key, property) = (format!("{verb}-{}", self.key), format!("flume.ssl.{verb}.{}", self.property));
        let variable = property.replace('.', "_").to_uppercase();
        let Some(list) = own.clone().or_else(|| process_wide(environment, &property, &variable)) else {
            return Some(());
        };
        let origin = if own.is_some() { String::new() } else { format!(" (from {property} or {variable})") };
        let mut left: Vec<_> = suites.iter().map(self.name_of).collect();
        left.dedup();
        let left = left.join(" ");
        let names: Vec<_> = list.split([' ', '\t', ',']).filter(|name| !name.is_empty()).collect();
        if let Some(slip) = names.iter().find(|name| !(self.is_name)(name)) {
            return section.refuse(&key, format_args!("{slip:?}{origin} is not a name such as {left}"));
        }
        let is_listed =
            |suite: &_| names.iter().any(|name| name.eq_ignore_ascii_case(&(self.name_of)(suite)));
        suites.retain(|suite| is_listed(suite) == (verb == "include"));
        if suites.is_empty() {
            return section
                .refuse(&key, format_args!("{list:?}{origin} leaves nothing; allow one of {left}"));
        }
        Some(())
    }
}
