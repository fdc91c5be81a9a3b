//! The security keys in Hadoop's configuration. One that cannot be honoured is an error.

use super::login::Login;
use super::site::Site;

pub(super) const AUTHENTICATION: &str = "hadoop.security.authentication";

const RPC_PROTECTION: &str = "hadoop.rpc.protection";
const TRANSFER_PROTECTION: &str = "dfs.data.transfer.protection";
const PROTECTIONS: &[&str] = &["authentication", "integrity", "privacy"];

/// Each key, and the words that it may have.
const HONOURED: [(&str, &[&str]); 5] = [
    (AUTHENTICATION, &["simple", "kerberos"]),
    (RPC_PROTECTION, PROTECTIONS),
    (TRANSFER_PROTECTION, PROTECTIONS),
    ("dfs.encrypt.data.transfer.cipher.suites", &["AES/CTR/NoPadding"]),
    ("hadoop.security.sasl.mechanism", &["DIGEST-MD5"]),
];

/// Returns whether Kerberos is to be used. As in Flume, a keytab turns it on.
pub(super) fn check(site: &Site, login: &Login) -> Result<bool, String> {
    for (key, words) in HONOURED {
        let is_known = |given: &str| words.iter().any(|word| word.eq_ignore_ascii_case(given));
        if let Some(unknown) = site.list(key).find(|given| !is_known(given)) {
            return Err(format!(
                "{key} is {unknown:?} in Hadoop's configuration, and only {} can be honoured",
                words.join(" or ")
            ));
        }
    }
    let has = |key, word: &str| site.list(key).any(|given| given.eq_ignore_ascii_case(word));
    let has_kerberos = login.keytab.is_some() || has(AUTHENTICATION, "kerberos");
    let asks_for_more = |key: &&'static str| site.get(key).is_some() && !has(*key, "authentication");
    if !has_kerberos && let Some(key) = [RPC_PROTECTION, TRANSFER_PROTECTION].into_iter().find(asks_for_more)
    {
        return Err(format!(
            "{key} in Hadoop's configuration protects nothing without Kerberos; remove it, or set \
             hdfs.kerberosPrincipal and hdfs.kerberosKeytab"
        ));
    }
    Ok(has_kerberos)
}
