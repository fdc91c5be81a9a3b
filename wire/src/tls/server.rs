//! The listening side.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use flumen_component::{Environment, Key, Printable, Section, choice, join_keys, settings};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::server::{NoClientAuth, NoServerSessionStorage, ResolvesServerCertUsingSni};
use tokio_rustls::rustls::sign::SingleCertAndKey;
use tokio_rustls::rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use webpki::KeyUsage;

use super::keys::{Keystore, Loaded, Truststore, warn_if_unused};
use super::stream::{TlsStream, explain};
use super::suites::Suites;
use super::trust::{Trust, rejection};

const HANDSHAKE_TIME: Duration = Duration::from_secs(30);

/// At most one failed handshake is reported in this time.
const QUIET_TIME: Duration = Duration::from_secs(60);

choice! {
    enum ClientAuth { None = "none", Optional = "optional", Required = "required" }
}

settings! {
    struct Switches {
        /// Speaks only TLS. See [tls.md](tls.md), also for old names and the defaults of the whole process.
        ssl: bool = "ssl" or "false",
        /// Whether clients show a certificate that `truststore` vouches for. Not in Flume.
        client_auth: ClientAuth = "client-auth" or "none",
    }
}

/// The TLS keys of a listener.
pub struct ServerKeys {
    switches: Switches,
    keystore: Keystore,
    truststore: Truststore,
    suites: Suites,
}

impl ServerKeys {
    /// For a component to join to its own.
    pub const KEYS: &'static [Key] =
        join_keys![Switches::KEYS, Keystore::KEYS, Truststore::KEYS, Suites::KEYS];

    /// Reads them, and the old names that Flume's `http` source has for three.
    pub fn read(section: &mut Section<'_>) -> Option<Self> {
        let (mut switches, mut keystore) = Switches::read(section).zip(Keystore::read(section))?;
        let (truststore, mut suites) = Truststore::read(section).zip(Suites::read(section))?;
        match section.get("enableSSL")? {
            Some(old) if section.is_set("ssl") && old != switches.ssl => {
                return section
                    .refuse("enableSSL", "is the old name of ssl, and differs from it; remove one");
            }
            old => switches.ssl = old.unwrap_or(switches.ssl),
        }
        keystore.password = keystore.password.or(section.get("keystorePassword")?);
        let excluded = [suites.exclude_protocols, section.get("excludeProtocols")?];
        suites.exclude_protocols = excluded.into_iter().flatten().reduce(|new, old| format!("{new} {old}"));
        Some(Self { switches, keystore, truststore, suites })
    }

    /// `None` once a problem has been reported, and `Some(None)` if TLS is off.
    pub fn acceptor(&self, section: &mut Section<'_>, environment: &Environment) -> Option<Option<Acceptor>> {
        if !self.switches.ssl {
            if self.switches.client_auth != ClientAuth::None {
                return section.refuse("client-auth", "needs ssl = true");
            }
            warn_if_unused(section, Self::KEYS, "ssl is not true, so nothing is encrypted");
            return Some(None);
        }
        let builder = self.suites.builder(ServerConfig::builder_with_provider, section, environment);
        let (key, clients) = (self.keystore.load(section, environment), self.clients(section, environment));
        let builder = builder?.with_client_cert_verifier(clients?);
        let mut config = match key? {
            Loaded::Found(key) => {
                let (suites, algorithm) = (&builder.crypto_provider().cipher_suites, key.key.algorithm());
                if !suites.iter().any(|suite| suite.usable_for_signature_algorithm(algorithm)) {
                    let misfit =
                        format!("none of the cipher suites that are left fits its {algorithm:?} key");
                    return section.refuse("keystore", misfit);
                }
                builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
            }
            Loaded::Elsewhere => builder.with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new())),
            Loaded::Unset => return section.refuse("keystore", "must be set, since ssl is true"),
        };
        // A sender that closes with a ticket unread resets the connection, and its last messages are lost.
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        let failures = Failures { listener: section.name().to_owned(), reported_at: None, unreported: 0 };
        Some(Some(Acceptor { inner: Arc::new(config).into(), failures: Arc::new(failures.into()) }))
    }

    fn clients(
        &self,
        section: &mut Section<'_>,
        environment: &Environment,
    ) -> Option<Arc<dyn ClientCertVerifier>> {
        if self.switches.client_auth == ClientAuth::None {
            warn_if_unused(section, Truststore::KEYS, "client-auth is not set, so any client is let in");
            return Some(Arc::new(NoClientAuth));
        }
        let trust = match self.truststore.load(section, environment)? {
            Loaded::Found(trust) => trust,
            Loaded::Elsewhere => Trust::new(Vec::new()),
            Loaded::Unset => return section.refuse("truststore", "must be set, since client-auth is"),
        };
        Some(Arc::new(Clients { trust, is_required: self.switches.client_auth == ClientAuth::Required }))
    }
}

/// Answers the handshakes of one listener.
#[derive(Clone)]
pub struct Acceptor {
    inner: TlsAcceptor,
    failures: Arc<Mutex<Failures>>,
}

struct Failures {
    listener: String,
    reported_at: Option<Instant>,
    unreported: u64,
}

impl Acceptor {
    /// Gives up on a client after 30 s.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, stream: S) -> io::Result<TlsStream<S>> {
        // Boxed, so that the task of a plain connection has no room for a handshake.
        match Box::pin(tokio::time::timeout(HANDSHAKE_TIME, self.inner.accept(stream))).await {
            Ok(accepted) => accepted.map(TlsStream::new).map_err(explain),
            Err(_) => Err(io::Error::new(ErrorKind::TimedOut, "TLS: the handshake has stalled")),
        }
    }

    /// Logs an error of [`accept`](Self::accept), unless one was logged in the last minute. A peer that
    /// only hung up, as health checks do, is not worth the line that a real fault needs.
    pub fn report(&self, peer: impl Display, error: &io::Error) {
        if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) {
            return tracing::debug!("{peer} hung up during the TLS handshake");
        }
        let failures = &mut *self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        if failures.reported_at.is_some_and(|at| at.elapsed() < QUIET_TIME) {
            failures.unreported += 1;
            return;
        }
        let others = match std::mem::take(&mut failures.unreported) {
            0 => String::new(),
            count => format!(", and {count} more since the last report"),
        };
        let listener = &failures.listener;
        tracing::warn!("{}", Printable(format_args!("{listener} turned away {peer}{others}: {error}")));
        failures.reported_at = Some(Instant::now());
    }
}

#[derive(Debug)]
struct Clients {
    trust: Trust,
    is_required: bool,
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    /// With none, a client shows what it has, and we can say what is wrong with it.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trust.verify(der, intermediates, KeyUsage::client_auth(), now).map_err(rejection)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls12(message, der, proof)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls13(message, der, proof)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.algorithms.supported_schemes()
    }
}
