//! Whether a peer's certificate is believed.
//!
//! webpki decides, except in two cases that it refuses and that Java's users have everywhere:
//! - The very certificate is in the trust store. It then stands for its key, whatever else it says.
//! - It is of X.509 version 1, as `openssl x509 -req` long made them, and a trusted authority signed it.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use tokio_rustls::rustls::pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime,
};
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, OtherError};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_parser::prelude::{X509Certificate, X509Version};
use x509_parser::public_key::PublicKey;

/// The certificates of a trust store.
#[derive(Debug)]
pub(super) struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    authorities: Vec<TrustAnchor<'static>>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

/// Why a certificate is believed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Grounds {
    Listed,
    /// `is_constrained` if an authority of its chain may vouch only for some names.
    Signed {
        is_constrained: bool,
    },
}

pub(super) fn parse<'a>(der: &'a [u8]) -> Result<X509Certificate<'a>> {
    Ok(x509_parser::parse_x509_certificate(der).context("a certificate cannot be read")?.1)
}

/// Carries our words through rustls.
pub(super) fn rejection(why: anyhow::Error) -> Error {
    let why: Box<dyn std::error::Error + Send + Sync> = format!("{why:#}").into();
    CertificateError::Other(OtherError(Arc::from(why))).into()
}

impl Trust {
    pub(super) fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        // webpki would let any listed certificate sign others, so that one peer could pass for all.
        let is_authority = |parsed: X509Certificate<'_>| {
            parsed.is_ca() || (parsed.version == X509Version::V1 && parsed.subject == parsed.issuer)
        };
        let authorities = certificates
            .iter()
            .filter(|der| parse(der).is_ok_and(is_authority))
            .filter_map(|der| Some(webpki::anchor_from_trusted_cert(der).ok()?.to_owned()))
            .collect();
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        Self { certificates, authorities, algorithms }
    }

    pub(super) fn verify(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: KeyUsage,
        now: UnixTime,
    ) -> Result<Grounds> {
        if self.certificates.iter().any(|listed| listed == der) {
            return Ok(Grounds::Listed);
        }
        let certificate = parse(der)?;
        let (from, to) = (certificate.validity.not_before, certificate.validity.not_after);
        let verified = if !(from.timestamp()..=to.timestamp()).contains(&(now.as_secs() as i64)) {
            Err(anyhow::anyhow!("it is valid only from {from} to {to}; renew it, or set the clock right"))
        } else if certificate.version == X509Version::V1 && certificate.extensions().is_empty() {
            self.verify_version_1(&certificate)
        } else {
            self.verify_chain(der, intermediates, usage, now)
        };
        verified.with_context(|| {
            format!(
                "the certificate of \"{}\", issued by \"{}\", is refused",
                certificate.subject, certificate.issuer
            )
        })
    }

    fn verify_chain(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: KeyUsage,
        now: UnixTime,
    ) -> Result<Grounds> {
        use webpki::Error::*;
        let has_constraints =
            |der: &[u8]| !parse(der).is_ok_and(|parsed| matches!(parsed.name_constraints(), Ok(None)));
        // webpki does not look at an intermediate's key usage.
        let may_sign = |der: &[u8]| {
            parse(der).is_ok_and(|parsed| {
                parsed.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
            })
        };
        let intermediates = &Vec::from_iter(intermediates.iter().filter(|der| may_sign(der)).cloned());
        let is_constrained = EndEntityCert::try_from(der).and_then(|leaf| {
            let (all, anchors) = (self.algorithms.all, &self.authorities);
            let path = leaf.verify_for_usage(all, anchors, intermediates, now, usage, None, None)?;
            Ok(path.anchor().name_constraints.is_some()
                || path.intermediate_certificates().any(|link| has_constraints(&link.der())))
        });
        match is_constrained {
            Ok(is_constrained) => Ok(Grounds::Signed { is_constrained }),
            Err(UnknownIssuer | InvalidSignatureForPublicKey) => {
                bail!(
                    "no trusted authority signed it; add its issuer (with CA:true), or itself, to `truststore`"
                )
            }
            Err(CaUsedAsEndEntity) => bail!("it is an authority's own; add it to `truststore`"),
            Err(CertExpired { .. } | CertNotValidYet { .. }) => {
                bail!("a certificate of its chain is out of date")
            }
            Err(RequiredEkuNotFoundContext(_)) => {
                bail!("its extended key usage does not allow this side's role; issue one that does")
            }
            Err(UnsupportedSignatureAlgorithmContext(_)) => {
                bail!("its chain is signed with SHA-1, MD5 or DSA; issue it anew, or add it to `truststore`")
            }
            Err(other) => bail!("{other}"),
        }
    }

    fn verify_version_1(&self, certificate: &X509Certificate<'_>) -> Result<Grounds> {
        let (signed, signature) = (certificate.tbs_certificate.as_ref(), &certificate.signature_value.data);
        let has_signed = |authority: &TrustAnchor<'_>| {
            // An anchor's subject lacks the header of its sequence.
            certificate.issuer.as_raw().ends_with(&authority.subject)
                && authority.name_constraints.is_none()
                && is_signed(&webpki::spki_for_anchor(authority), self.algorithms.all, signed, signature)
        };
        ensure!(
            self.authorities.iter().any(has_signed),
            "it is of X.509 version 1, so either it or the authority that signed it, with SHA-256 or better, must be in `truststore`"
        );
        Ok(Grounds::Signed { is_constrained: false })
    }

    /// Whether the peer of a TLS 1.2 handshake has the key of `der`.
    pub(super) fn verify_tls12(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let named = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == proof.scheme);
        match is_signed(&public_key(der)?, named.map_or(&[], |(_, all)| all), message, proof.signature()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    /// The same for TLS 1.3.
    pub(super) fn verify_tls13(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature_with_raw_key(message, &public_key(der)?, proof, &self.algorithms)
    }
}

fn public_key(der: &[u8]) -> Result<SubjectPublicKeyInfoDer<'_>, Error> {
    let key = parse(der).map_err(rejection)?.tbs_certificate.subject_pki;
    match key.parsed() {
        Ok(PublicKey::RSA(rsa)) if rsa.key_size() < 2040 => Err(rejection(anyhow::anyhow!(
            "the peer's RSA key has {} bits; give it one of 2048 or more",
            rsa.key_size()
        ))),
        _ => Ok(key.raw.into()),
    }
}

fn is_signed(
    key: &SubjectPublicKeyInfoDer<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        algorithms.iter().any(|with| key.verify_signature(*with, message, signature).is_ok())
    })
}
