//! The keys that name stores, and the settings of the whole process that they fall back to.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use flumen_component::{Environment, Key, Section, settings};
use tokio_rustls::rustls::crypto::aws_lc_rs::sign::any_supported_type;
use tokio_rustls::rustls::sign::CertifiedKey;

use super::store::{Identity, Store};
use super::trust::{Trust, parse};

settings! {
    pub(super) struct Keystore {
        /// A JKS, PKCS#12 or PEM file with this side's key and certificate.
        path: Option<PathBuf> = "keystore",
        /// Opens the store and its key.
        password: Option<String> = "keystore-password",
        /// `JKS`, `PKCS12` or `PEM`. Each opens all three.
        kind: Option<String> = "keystore-type",
        /// Which of several keys to use. Not in Flume.
        alias: Option<String> = "keystore-alias",
        /// A PEM file with the key, if `keystore` has only certificates. Not in Flume.
        key_file: Option<PathBuf> = "keystore-key",
    }
}

settings! {
    pub(super) struct Truststore {
        /// A JKS, PKCS#12 or PEM file with the other side's authority, or its very certificate.
        path: Option<PathBuf> = "truststore",
        /// Opens the store.
        password: Option<String> = "truststore-password",
        /// `JKS`, `PKCS12` or `PEM`. Each opens all three.
        kind: Option<String> = "truststore-type",
    }
}

/// A system property, or else a variable of the environment.
pub(super) fn process_wide(environment: &Environment, property: &str, variable: &str) -> Option<String> {
    let property = environment.properties.get(property).filter(|value| !value.is_empty()).cloned();
    property.or_else(|| std::env::var(variable).ok().filter(|value| !value.is_empty()))
}

/// Whoever sets one of `keys` may believe that the connection is protected.
pub(super) fn warn_if_unused(section: &mut Section<'_>, keys: &[Key], why: &str) {
    if let Some(key) = keys.iter().find(|key| key.name != "ssl" && section.is_set(key.name)) {
        section.warn(key.name, format_args!("has no effect: {why}"));
    }
}

/// A store as the component, or else the process, names it.
pub(crate) struct Named {
    pub path: PathBuf,
    pub password: Option<String>,
    kind: String,
}

impl Named {
    /// `role` is `key` or `trust`, and `own` the component's path, password and type.
    pub(crate) fn find(
        role: &str,
        own: (&Option<PathBuf>, &Option<String>, &Option<String>),
        environment: &Environment,
    ) -> Option<Self> {
        let general = |property: &str, variable: &str| {
            let variable = format!("FLUME_SSL_{}STORE_{variable}", role.to_uppercase());
            process_wide(environment, &format!("javax.net.ssl.{role}Store{property}"), &variable)
        };
        Some(Self {
            path: own.0.clone().or_else(|| general("", "PATH").map(PathBuf::from))?,
            password: own.1.clone().or_else(|| general("Password", "PASSWORD")),
            kind: own.2.clone().or_else(|| general("Type", "TYPE")).unwrap_or_else(|| "JKS".to_owned()),
        })
    }

    pub(crate) fn read(&self) -> Result<Store> {
        Store::read(&self.path, &self.kind, self.password.as_deref())
    }
}

/// What came of reading a store.
pub(super) enum Loaded<T> {
    Found(T),
    Unset,
    /// The configuration is being checked, and the file may be on another host.
    Elsewhere,
}

fn report<T>(
    read: Result<T>,
    key: &str,
    section: &mut Section<'_>,
    environment: &Environment,
) -> Option<Loaded<T>> {
    let is_missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    match read {
        Ok(found) => Some(Loaded::Found(found)),
        Err(error) if environment.is_check && error.downcast_ref().is_some_and(is_missing) => {
            section.warn(key, format_args!("{error:#}; the agent will not start without it"));
            Some(Loaded::Elsewhere)
        }
        Err(error) => section.refuse(key, format_args!("{error:#}")),
    }
}

impl Keystore {
    pub(super) fn load(
        &self,
        section: &mut Section<'_>,
        environment: &Environment,
    ) -> Option<Loaded<CertifiedKey>> {
        match Named::find("key", (&self.path, &self.password, &self.kind), environment) {
            Some(named) => report(self.open(&named, section), "keystore", section, environment),
            None => Some(Loaded::Unset),
        }
    }

    fn open(&self, named: &Named, section: &mut Section<'_>) -> Result<CertifiedKey> {
        let store = match &self.key_file {
            Some(key_file) => named.read()?.with_key_from(key_file)?,
            None => named.read()?,
        };
        if let (None, aliases @ [first, _, ..]) = (&self.alias, &store.aliases()[..]) {
            let choice = format!("has the keys {aliases:?}; {first:?} is used unless keystore-alias is set");
            section.warn("keystore", choice);
        }
        let identity = store.identity(self.alias.as_deref(), named.password.as_deref());
        identity
            .and_then(|identity| certify(identity, section))
            .with_context(|| format!("cannot use {}", named.path.display()))
    }
}

/// rustls's own check that a key fits its certificate refuses X.509 version 1.
fn certify(Identity { mut chain, key, .. }: Identity, section: &mut Section<'_>) -> Result<CertifiedKey> {
    let key = any_supported_type(&key).map_err(|_| {
        anyhow!(
            "its key is not RSA of 2048 bits or more, ECDSA or Ed25519; make one with `keytool -keyalg RSA`"
        )
    })?;
    let public_key = key.public_key().context("its key has no public half")?;
    let own =
        chain.iter().position(|der| parse(der).is_ok_and(|parsed| parsed.public_key().raw == &*public_key));
    chain[..=own.context("none of its certificates belongs to its key")?].rotate_right(1);
    let validity = parse(&chain[0])?.validity.clone();
    if !validity.is_valid() {
        let period = format!("from {} to {}", validity.not_before, validity.not_after);
        section.warn("keystore", format_args!("its certificate is valid only {period}; peers may refuse it"));
    }
    Ok(CertifiedKey::new(chain, key))
}

impl Truststore {
    pub(super) fn load(&self, section: &mut Section<'_>, environment: &Environment) -> Option<Loaded<Trust>> {
        let Some(named) = Named::find("trust", (&self.path, &self.password, &self.kind), environment) else {
            return Some(Loaded::Unset);
        };
        let trust = named.read().and_then(|store| {
            let is_usable = store.certificates.iter().any(|der| super::trust::parse(der).is_ok());
            ensure!(is_usable, "{} holds no certificate that can be read", named.path.display());
            Ok(Trust::new(store.certificates))
        });
        report(trust, "truststore", section, environment)
    }
}
