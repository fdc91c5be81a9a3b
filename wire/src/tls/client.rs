//! The connecting side.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use flumen_component::{Environment, Key, Section, join_keys, settings};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::sign::SingleCertAndKey;
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use webpki::KeyUsage;

use super::keys::{Keystore, Loaded, Truststore, warn_if_unused};
use super::names;
use super::stream::{TlsStream, explain};
use super::suites::Suites;
use super::trust::{Grounds, Trust, rejection};

settings! {
    struct Switches {
        /// Speaks TLS. Without `truststore`, the system's authorities are trusted. See [tls.md](tls.md).
        ssl: bool = "ssl" or "false",
        /// The name that the server's certificate must have. Unset: the host. Not in Flume, which checks none.
        server_name: Option<String> = "server-name",
        /// Believes any server, so that whoever is on the path can read the events.
        trusts_all: bool = "trust-all-certs" or "false",
    }
}

/// The TLS keys of a client.
pub struct ClientKeys {
    switches: Switches,
    truststore: Truststore,
    keystore: Keystore,
    suites: Suites,
    /// Whether a certificate that is itself in the trust store need not name the host.
    lists_servers: bool,
}

impl ClientKeys {
    /// For a component to join to its own.
    pub const KEYS: &'static [Key] =
        join_keys![Switches::KEYS, Truststore::KEYS, Keystore::KEYS, Suites::KEYS];

    /// Reads them.
    pub fn read(section: &mut Section<'_>) -> Option<Self> {
        let (switches, truststore) = Switches::read(section).zip(Truststore::read(section))?;
        let (keystore, suites) = Keystore::read(section).zip(Suites::read(section))?;
        // A store of the whole process lists all kinds of hosts.
        Some(Self { switches, truststore, keystore, suites, lists_servers: section.is_set("truststore") })
    }

    /// For a client whose URL says whether it `is_on`. `ssl` must not say otherwise. As in Java's HTTPS,
    /// the name is always checked.
    pub fn by_scheme(mut self, is_on: bool, section: &mut Section<'_>) -> Option<Self> {
        if section.is_set("ssl") && self.switches.ssl != is_on {
            return section.refuse("ssl", "contradicts the URL's scheme");
        }
        (self.switches.ssl, self.lists_servers) = (is_on, false);
        Some(self)
    }

    /// `None` once a problem has been reported, and `Some(None)` if TLS is off.
    pub fn connector(
        &self,
        section: &mut Section<'_>,
        environment: &Environment,
    ) -> Option<Option<Connector>> {
        if !self.switches.ssl {
            warn_if_unused(section, Self::KEYS, "TLS is not turned on, so nothing is encrypted");
            return Some(None);
        }
        let builder = self.suites.builder(ClientConfig::builder_with_provider, section, environment);
        let (key, servers) = (self.keystore.load(section, environment), self.servers(section, environment));
        let builder = builder?.dangerous().with_custom_certificate_verifier(Arc::new(servers?));
        let mut config = match key? {
            Loaded::Found(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            Loaded::Unset | Loaded::Elsewhere => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        let name = self.switches.server_name.clone().and_then(|name| name.try_into().ok());
        Some(Some(Connector { inner: Arc::new(config).into(), name }))
    }

    fn servers(&self, section: &mut Section<'_>, environment: &Environment) -> Option<Servers> {
        let name = self.switches.server_name.clone();
        if self.switches.trusts_all {
            if name.is_some() {
                return section.refuse("server-name", "cannot be checked with trust-all-certs; remove one");
            }
            section.warn(
                "trust-all-certs",
                "lets anyone pass for the server; put its certificate in truststore",
            );
            return Some(Servers { trust: Trust::new(Vec::new()), check: Check::Nothing });
        }
        let (trust, check) = match self.truststore.load(section, environment)? {
            Loaded::Found(trust) if self.lists_servers => (trust, Check::HostUnlessListed),
            Loaded::Found(trust) => (trust, Check::Host),
            Loaded::Elsewhere => (Trust::new(Vec::new()), Check::Host),
            Loaded::Unset => {
                let roots = rustls_native_certs::load_native_certs().certs;
                if roots.is_empty() && !environment.is_check {
                    return section
                        .refuse("truststore", "must be set, since this system lists no authorities");
                }
                (Trust::new(roots), Check::Host)
            }
        };
        Some(Servers { trust, check: name.map_or(check, Check::Name) })
    }
}

/// Begins handshakes.
#[derive(Clone)]
pub struct Connector {
    inner: TlsConnector,
    /// What the server is asked for in place of the host.
    name: Option<ServerName<'static>>,
}

impl Connector {
    /// `stream` leads to `host`, a name or an address. The caller sets the time limit.
    pub async fn connect<S>(&self, host: &str, stream: S) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        let name = self.name.clone().or_else(|| host.to_owned().try_into().ok());
        let name = name.ok_or_else(|| io::Error::other(format!("TLS: {host:?} is not a host name")))?;
        self.inner.connect(name, stream).await.map(TlsStream::new).map_err(|error| match error.kind() {
            kind @ (ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                io::Error::new(kind, "TLS: the server hung up during the handshake; is TLS on there?")
            }
            _ => explain(error),
        })
    }
}

/// What a server's certificate must name.
#[derive(Debug)]
enum Check {
    Nothing,
    Host,
    /// Whoever put the very certificate in this sink's trust store has named the server.
    HostUnlessListed,
    Name(String),
}

#[derive(Debug)]
struct Servers {
    trust: Trust,
    check: Check,
}

impl Servers {
    fn verify(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &str,
        now: UnixTime,
    ) -> anyhow::Result<()> {
        if let Check::Nothing = self.check {
            return Ok(());
        }
        match (&self.check, self.trust.verify(der, intermediates, KeyUsage::server_auth(), now)?) {
            (Check::HostUnlessListed, Grounds::Listed) => Ok(()),
            (Check::Name(name), grounds) => names::verify(der, grounds, name),
            (_, grounds) => names::verify(der, grounds, host),
        }
    }
}

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(der, intermediates, &host.to_str(), now).map_err(rejection)?;
        Ok(ServerCertVerified::assertion())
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
