//! TLS: Java's stores as PEM, and the check of a broker's name.

use flumen_component::choice;

use super::client::Translation;

const NAME_CHECK: &str = "ssl.endpoint.identification.algorithm";

pub(super) fn translate(client: &mut Translation<'_, '_>) {
    name_check(client);
}

fn name_check(client: &mut Translation<'_, '_>) {
    choice! { enum Algorithm { Https = "https", Unchecked = "none" } }
    // Java's own way is an empty value, which Flume drops.
    let is_disabled = client.take("ssl.disableTLSHostnameVerification").unwrap_or(false);
    let is_unchecked = client.take(NAME_CHECK) == Some(Algorithm::Unchecked) || is_disabled;
    client.set(NAME_CHECK, if is_unchecked { "none" } else { "https" });
}
