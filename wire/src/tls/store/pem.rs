//! Certificates and keys as text.

use anyhow::{Context, Result, anyhow, bail, ensure};
use pkcs8::EncryptedPrivateKeyInfoRef;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use x509_parser::pem::Pem;

use super::{Key, KeyEntry, Store, WRONG_PASSWORD};

/// OpenSSL makes 2048, and current advice is 600,000.
const MAX_ROUNDS: u32 = 5_000_000;

/// The certificates are the chain of the first key, if there is one.
pub(super) fn parse(bytes: &[u8]) -> Result<Store> {
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "");
    ensure!(text.contains("-----BEGIN "), "it is not a JKS, PKCS#12 or PEM file");
    ensure!(
        !text.contains("Proc-Type: 4,ENCRYPTED"),
        "its key is locked in OpenSSL's old way; `openssl pkcs8 -topk8` converts it"
    );
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let (mut certificates, mut keys) = (Vec::new(), Vec::new());
    for block in Pem::iter_from_buffer(lines.join("\n").as_bytes()) {
        let Pem { label, contents } = block.context("a PEM block is damaged or cut short")?;
        match label.as_str() {
            "CERTIFICATE" => certificates.push(contents.into()),
            "PRIVATE KEY" => keys.push(Key::Open(PrivateKeyDer::Pkcs8(contents.into()))),
            "RSA PRIVATE KEY" => keys.push(Key::Open(PrivateKeyDer::Pkcs1(contents.into()))),
            "EC PRIVATE KEY" => keys.push(Key::Open(PrivateKeyDer::Sec1(contents.into()))),
            "ENCRYPTED PRIVATE KEY" => keys.push(Key::Pkcs8(contents)),
            "TRUSTED CERTIFICATE" => {
                bail!("it has a TRUSTED CERTIFICATE; `openssl x509 -in` makes a plain one")
            }
            "PKCS7" => bail!("it is PKCS#7; `openssl pkcs7 -print_certs` converts it"),
            _ => {}
        }
    }
    let entry = |key| KeyEntry { alias: String::new(), chain: certificates.clone(), key };
    Ok(Store { entries: keys.into_iter().take(1).map(entry).collect(), certificates })
}

pub(super) fn unlock(locked: &[u8], password: &str) -> Result<PrivateKeyDer<'static>> {
    let locked = EncryptedPrivateKeyInfoRef::try_from(locked).map_err(|_| {
        anyhow!("its key's cipher is not available; `openssl pkcs8 -topk8 -v2 aes256` converts it")
    })?;
    // The file says how much time and memory its key takes to derive.
    let rounds = locked.encryption_algorithm.pbes2().and_then(|scheme| scheme.kdf.pbkdf2());
    ensure!(
        rounds.is_some_and(|rounds| rounds.iteration_count <= MAX_ROUNDS),
        "its key is not locked with PBKDF2 of up to {MAX_ROUNDS} rounds; `openssl pkcs8 -topk8 -v2 aes256` converts it"
    );
    let key = locked.decrypt(password).map_err(|_| anyhow!(WRONG_PASSWORD))?;
    Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
}
