//! Whether a certificate is that of the server we meant.

use std::net::IpAddr;

use anyhow::{Result, bail};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use webpki::EndEntityCert;
use x509_parser::extensions::GeneralName;

use super::trust::{Grounds, parse};

/// The common name counts if there is no DNS name, and for an address no other address. It does not under
/// an authority with name constraints, which do not reach it.
pub(super) fn verify(der: &CertificateDer<'_>, grounds: Grounds, expected: &str) -> Result<()> {
    if let (Ok(certificate), Ok(name)) = (EndEntityCert::try_from(der), ServerName::try_from(expected))
        && certificate.verify_is_valid_for_subject_name(&name).is_ok()
    {
        return Ok(());
    }
    let certificate = parse(der)?;
    let alternatives =
        certificate.subject_alternative_name()?.map_or(&[][..], |all| &all.value.general_names);
    let mut names: Vec<_> = alternatives.iter().filter_map(show).collect();
    let overrides_common = |name: &GeneralName<'_>| match name {
        GeneralName::IPAddress(_) => expected.parse::<IpAddr>().is_ok(),
        name => matches!(name, GeneralName::DNSName(_)),
    };
    if grounds != (Grounds::Signed { is_constrained: true })
        && !alternatives.iter().any(overrides_common)
        && let Some(Ok(common)) = certificate.subject.iter_common_name().last().map(|name| name.as_str())
    {
        if covers(common, expected) {
            return Ok(());
        }
        names.push(common.to_owned());
    }
    if names.is_empty() {
        bail!("the server's certificate names no host; issue one for {expected}");
    }
    bail!(
        "the server's certificate is for {names:?}, not {expected:?}; if it is the right server, set `server-name` to a name of its"
    )
}

fn covers(common: &str, expected: &str) -> bool {
    let is_below = |domain: &str| {
        domain.contains('.')
            && expected.parse::<IpAddr>().is_err()
            && expected.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
    };
    common.eq_ignore_ascii_case(expected) || common.strip_prefix("*.").is_some_and(is_below)
}

fn show(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_string())
        }
        _ => None,
    }
}
