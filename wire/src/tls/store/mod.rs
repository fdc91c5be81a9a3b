//! Key stores and trust stores. As in Java 9 and later, a file's content tells its format.

mod jks;
mod pem;
mod pkcs12;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Java's list of public authorities has 200 KiB.
const MAX_BYTES: u64 = 16 << 20;

const TYPES: [&str; 4] = ["JKS", "PKCS12", "P12", "PEM"];

const WRONG_PASSWORD: &str = "the password is wrong, or the file is damaged";

/// A private key, and the certificates that vouch for it.
#[derive(Debug)]
pub struct Identity {
    /// Its name in the store, in lower case. Empty if it has none.
    pub alias: String,
    /// Its own certificate first. Never empty.
    pub chain: Vec<CertificateDer<'static>>,
    /// PKCS#8, unless a PEM file has another form.
    pub key: PrivateKeyDer<'static>,
}

/// What a JKS, PKCS#12 or PEM file holds.
#[derive(Default)]
pub struct Store {
    /// What it trusts as a trust store. As in Java, that includes the certificate of each key.
    pub certificates: Vec<CertificateDer<'static>>,
    entries: Vec<KeyEntry>,
}

struct KeyEntry {
    alias: String,
    chain: Vec<CertificateDer<'static>>,
    key: Key,
}

/// A key stays locked until it is needed, since a trust store's password need not open it.
enum Key {
    Open(PrivateKeyDer<'static>),
    Jks(Vec<u8>),
    Pkcs8(Vec<u8>),
}

impl Store {
    /// Reads a file whose type is `kind`, such as `JKS`. If there is none, the root cause is an `io::Error`.
    pub fn read(path: &Path, kind: &str, password: Option<&str>) -> Result<Self> {
        ensure!(
            TYPES.iter().any(|known| known.eq_ignore_ascii_case(kind)),
            "the store type {kind} is not available; use JKS, PKCS12 or PEM. `keytool -importkeystore` converts a store"
        );
        Self::parse(&read_file(path)?, password).with_context(|| format!("cannot use {}", path.display()))
    }

    /// Reads the content of a store.
    pub fn parse(bytes: &[u8], password: Option<&str>) -> Result<Self> {
        match bytes {
            [0xfe, 0xed, 0xfe, 0xed, ..] => jks::parse(bytes, password),
            [0xce, 0xce, 0xce, 0xce, ..] => {
                bail!(
                    "JCEKS is not available; convert it with `keytool -importkeystore -deststoretype PKCS12`"
                )
            }
            // What `keytool -exportcert` writes.
            _ if x509_parser::parse_x509_certificate(bytes).is_ok() => {
                Ok(Self { certificates: vec![bytes.to_vec().into()], entries: Vec::new() })
            }
            [0x30, 0x80..=0x84, ..] => pkcs12::parse(bytes, password),
            _ => pem::parse(bytes),
        }
    }

    /// Takes the key for these certificates from a PEM file of its own.
    pub(super) fn with_key_from(mut self, path: &Path) -> Result<Self> {
        let keys = pem::parse(&read_file(path)?).with_context(|| format!("cannot use {}", path.display()))?;
        let Some(entry) = keys.entries.into_iter().next() else { bail!("{} holds no key", path.display()) };
        self.entries = vec![KeyEntry { chain: self.certificates.clone(), ..entry }];
        Ok(self)
    }

    /// The names of its keys, in order.
    pub fn aliases(&self) -> Vec<&str> {
        let mut aliases: Vec<_> = self.entries.iter().map(|entry| entry.alias.as_str()).collect();
        aliases.sort_unstable();
        aliases
    }

    /// The key named `alias`, or else the first. Its `password` is the store's, unless it has its own.
    pub fn identity(&self, alias: Option<&str>, password: Option<&str>) -> Result<Identity> {
        let aliases = self.aliases();
        let Some(first) = aliases.first() else { bail!("it holds no private key, only certificates") };
        let alias = alias.unwrap_or(first).to_lowercase();
        let Some(entry) = self.entries.iter().find(|entry| entry.alias == alias) else {
            bail!("it has no key {alias:?}, only {aliases:?}")
        };
        ensure!(!entry.chain.is_empty(), "it holds a key, but no certificate for it");
        let key = match (&entry.key, password) {
            (Key::Open(key), _) => key.clone_key(),
            (_, None) => bail!("its key is locked, and no password is set"),
            (Key::Jks(locked), Some(password)) => jks::unlock(locked, password)?,
            (Key::Pkcs8(locked), Some(password)) => pem::unlock(locked, password)?,
        };
        Ok(Identity { alias, chain: entry.chain.clone(), key })
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is too large for a store", path.display());
    Ok(bytes)
}
