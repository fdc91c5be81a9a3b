//! Java's own format. The `jks` crate allocates whatever a damaged length says, and takes passwords for ASCII.

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::der_parser::parse_der;

use super::{Key, KeyEntry, Store, WRONG_PASSWORD};

const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;

/// Hashed between the password and the content.
const SEAL: &[u8] = b"Mighty Aphrodite";

const DAMAGED: &str = "the file is damaged or cut short";

/// As in Java, the seal is checked only if there is a password.
pub(super) fn parse(bytes: &[u8], password: Option<&str>) -> Result<Store> {
    let (content, seal) = bytes.split_last_chunk().context(DAMAGED)?;
    ensure!(password.is_none_or(|password| hash(password, &[SEAL, content]) == *seal), WRONG_PASSWORD);
    let mut input = Input(content);
    let (_magic, version, count) = (input.number()?, input.number()?, input.number()?);
    let mut store = Store::default();
    for _ in 0..count {
        let (tag, alias, _date) = (input.number()?, input.text()?, input.take(8)?);
        match tag {
            KEY_ENTRY => {
                let key = Key::Jks(input.bytes()?.to_vec());
                let chain: Vec<_> =
                    (0..input.number()?).map(|_| input.certificate(version)).collect::<Result<_>>()?;
                store.certificates.extend(chain.first().cloned());
                store.entries.push(KeyEntry { alias: alias.to_lowercase(), chain, key });
            }
            CERTIFICATE_ENTRY => store.certificates.push(input.certificate(version)?),
            _ => bail!(DAMAGED),
        }
    }
    Ok(store)
}

/// A locked key is a salt, the key masked by a chain of hashes, and a hash of the key.
pub(super) fn unlock(locked: &[u8], password: &str) -> Result<PrivateKeyDer<'static>> {
    let (_, envelope) = parse_der(locked).context(DAMAGED)?;
    let content = envelope.as_sequence().ok().and_then(|parts| parts.get(1)?.as_slice().ok());
    let (salt, rest) = content.and_then(<[u8]>::split_first_chunk).context(DAMAGED)?;
    let (masked, check) = rest.split_last_chunk().context(DAMAGED)?;
    let mask = std::iter::successors(Some(*salt), |last| Some(hash(password, &[last]))).skip(1).flatten();
    let key: Vec<_> = masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
    ensure!(
        hash(password, &[&key]) == *check,
        "its key has another password; `keytool -keypasswd` gives it that of the store"
    );
    Ok(PrivateKeyDer::Pkcs8(key.into()))
}

fn hash(password: &str, parts: &[&[u8]]) -> [u8; SHA1_OUTPUT_LEN] {
    let input: Vec<_> = password.encode_utf16().flat_map(u16::to_be_bytes).chain(parts.concat()).collect();
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input).as_ref().try_into().expect("the length of SHA-1")
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).context(DAMAGED)
    }

    fn number(&mut self) -> Result<u32> {
        Ok(u32::from_be_bytes(self.take(4)?.try_into()?))
    }

    fn text(&mut self) -> Result<String> {
        let len = u16::from_be_bytes(self.take(2)?.try_into()?);
        Ok(String::from_utf8_lossy(self.take(len.into())?).into_owned())
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.number()?;
        self.take(len as usize)
    }

    fn certificate(&mut self, version: u32) -> Result<CertificateDer<'static>> {
        if version > 1 {
            let _type = self.text()?;
        }
        Ok(self.bytes()?.to_vec().into())
    }
}
