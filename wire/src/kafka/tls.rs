//! TLS: Java's stores as the PEM that librdkafka takes, and the check of a broker's name.

use std::io;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flumen_component::{choice, keep_secret};

use super::client::Translation;
use crate::tls::{CertificateDer, Identity, Named, PrivateKeyDer, Store};

const NAME_CHECK: &str = "ssl.endpoint.identification.algorithm";
const TRUSTSTORE: &str = "ssl.truststore.location";
const KEYSTORE: &str = "ssl.keystore.location";
const INLINE_TRUST: &str = "ssl.truststore.certificates";
const INLINE_KEY: &str = "ssl.keystore.key";

pub(super) fn translate(client: &mut Translation<'_, '_>) {
    trust(client);
    identity(client);
    name_check(client);
    versions(client);
}

/// Without a store, OpenSSL trusts the system's authorities.
fn trust(client: &mut Translation<'_, '_>) -> Option<()> {
    let own = (
        &client.take(TRUSTSTORE),
        &client.take("ssl.truststore.password"),
        &client.take("ssl.truststore.type"),
    );
    let (name, store) = match client.take::<String>(INLINE_TRUST) {
        Some(_) if own.0.is_some() => {
            return client.refuse(INLINE_TRUST, format_args!("cannot be set with {TRUSTSTORE}"));
        }
        Some(text) => (INLINE_TRUST, parse_inline(&text)),
        None => (TRUSTSTORE, Named::find("trust", own, client.environment)?.read()),
    };
    let certificates = store.and_then(|store| {
        ensure!(!store.certificates.is_empty(), "it holds no certificate");
        Ok(store.certificates)
    });
    let certificates = report(client, name, certificates)?;
    client.set("ssl.ca.pem", certificates_pem(&certificates));
    Some(())
}

fn identity(client: &mut Translation<'_, '_>) -> Option<()> {
    let own =
        (&client.take(KEYSTORE), &client.take("ssl.keystore.password"), &client.take("ssl.keystore.type"));
    let key_password = client.take::<String>("ssl.key.password");
    let inline = (client.take::<String>(INLINE_KEY), client.take::<String>("ssl.keystore.certificate.chain"));
    let (name, identity) = match inline {
        (Some(key), Some(chain)) if own.0.is_none() => {
            keep_secret(&key);
            let store = parse_inline(&format!("{key}{chain}"));
            (INLINE_KEY, store.and_then(|store| store.identity(None, key_password.as_deref())))
        }
        (None, None) => {
            let named = Named::find("key", own, client.environment)?;
            let open = |store: Store| {
                if let aliases @ [first, _, ..] = &store.aliases()[..] {
                    client.warn(KEYSTORE, format_args!("has the keys {aliases:?}; {first:?} is used"));
                }
                let password = key_password.as_deref().or(named.password.as_deref());
                store.identity(None, password).with_context(|| format!("cannot use {}", named.path.display()))
            };
            (KEYSTORE, named.read().and_then(open))
        }
        _ => {
            return client.refuse(
                INLINE_KEY,
                format_args!("goes with ssl.keystore.certificate.chain, and without {KEYSTORE}"),
            );
        }
    };
    let Identity { chain, key, .. } = report(client, name, identity)?;
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    client.set("ssl.key.pem", pem(label, key.secret_der()));
    client.set("ssl.certificate.pem", certificates_pem(&chain));
    Some(())
}

/// PEM in a value, where continued lines have been joined.
fn parse_inline(text: &str) -> Result<Store> {
    let lines =
        text.split("-----").map(|part| match part.starts_with("BEGIN ") || part.starts_with("END ") {
            true => format!("-----{part}-----\n"),
            false => part.split_whitespace().flat_map(|line| [line, "\n"]).collect(),
        });
    Store::parse(lines.collect::<String>().as_bytes(), None)
}

fn report<T>(client: &mut Translation<'_, '_>, name: &str, read: Result<T>) -> Option<T> {
    read.map_err(|error| match error.downcast_ref::<io::Error>() {
        Some(cause) => client.cannot_read::<()>(name, cause.kind(), format_args!("{error:#}")),
        None => client.refuse(name, format_args!("{error:#}")),
    })
    .ok()
}

fn certificates_pem(certificates: &[CertificateDer<'_>]) -> String {
    certificates.iter().map(|der| pem("CERTIFICATE", der)).collect()
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

fn name_check(client: &mut Translation<'_, '_>) {
    choice! { enum Algorithm { Https = "https", Unchecked = "none" } }
    // Java's own way is an empty value, which Flume drops.
    let is_disabled = client.take("ssl.disableTLSHostnameVerification").unwrap_or(false);
    let is_unchecked = client.take(NAME_CHECK) == Some(Algorithm::Unchecked) || is_disabled;
    client.set(NAME_CHECK, if is_unchecked { "none" } else { "https" });
}

/// Accepts the settings that ask for no less than OpenSSL does anyway, since librdkafka cannot narrow that.
fn versions(client: &mut Translation<'_, '_>) {
    choice! { enum Newest { Any = "TLS", Two = "TLSv1.2", Three = "TLSv1.3" } }
    choice! { enum Manager { Pkix = "PKIX", Sun = "SunX509" } }
    const ENABLED: &str = "ssl.enabled.protocols";
    client.take::<Newest>("ssl.protocol");
    client.take::<Manager>("ssl.keymanager.algorithm");
    client.take::<Manager>("ssl.trustmanager.algorithm");
    if client.take::<String>(ENABLED).is_some_and(|list| !list.contains("TLSv1.2")) {
        client.refuse::<()>(
            ENABLED,
            "must include TLSv1.2; to rule that out, set MinProtocol in OpenSSL's configuration",
        );
    }
}
