//! PKCS#12, as keytool and OpenSSL write it.

use anyhow::{Result, anyhow};
use p12_keystore::error::Error;
use p12_keystore::{Certificate, CertificateBag, Pkcs12Archive, PrivateKeyBag};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Key, KeyEntry, Store, WRONG_PASSWORD};

pub(super) fn parse(bytes: &[u8], password: Option<&str>) -> Result<Store> {
    let Pkcs12Archive { keys, certs, .. } = Pkcs12Archive::from_pkcs12(bytes, password.unwrap_or_default())
        .map_err(|error| match error {
        Error::MacError(_) if password.is_none() => anyhow!("it needs a password, and none is set"),
        Error::MacError(_) => anyhow!(WRONG_PASSWORD),
        other => anyhow!("it cannot be read as PKCS#12: {other}"),
    })?;
    let entry = |bag: &PrivateKeyBag| KeyEntry {
        alias: bag.friendly_name.as_deref().unwrap_or_default().to_lowercase(),
        chain: chain_of(bag, &certs).into_iter().map(der).collect(),
        key: Key::Open(PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into())),
    };
    // The rest of a key's chain is not trusted. OpenSSL marks nothing as trusted in a file without keys.
    let trusted = certs.iter().filter(|bag| bag.trusted || bag.local_key_id.is_some() || keys.is_empty());
    Ok(Store {
        certificates: trusted.map(|bag| der(&bag.cert)).collect(),
        entries: keys.iter().map(entry).collect(),
    })
}

fn chain_of<'a>(key: &PrivateKeyBag, bags: &'a [CertificateBag]) -> Vec<&'a Certificate> {
    let id = key.local_key_id.as_ref().map(|id| &id.0);
    let own = bags.iter().find(|bag| bag.local_key_id.as_ref() == id);
    let mut chain = Vec::from_iter(own.map(|bag| &bag.cert));
    while let Some(last) = chain.last().filter(|last| last.issuer() != last.subject())
        && let Some(issuer) =
            bags.iter().find(|bag| bag.cert.subject() == last.issuer() && !chain.contains(&&bag.cert))
    {
        chain.push(&issuer.cert);
    }
    chain
}

fn der(certificate: &Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}
