//! Certificates for a site, and the plainest TLS client.

use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::Site;

/// The source `r` shows `server.pem`.
pub const SERVES_TLS: &str = "sources.r.ssl = true\nsources.r.keystore = {dir}/server.pem";

pub type Authority = CertifiedIssuer<'static, KeyPair>;

pub type TlsClient = StreamOwned<ClientConnection, TcpStream>;

/// For a certificate with this common name and these alternative names.
pub fn named(common: &str, alternatives: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(Vec::from_iter(alternatives.iter().map(ToString::to_string))).unwrap();
    params.distinguished_name.push(DnType::CommonName, common);
    params
}

pub fn as_authority(mut params: CertificateParams) -> CertificateParams {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

impl Site {
    /// Writes a key with its certificate to `NAME.pem`, and the certificate alone to `NAME.crt`.
    pub fn certify(&self, name: &str, params: CertificateParams, by: Option<&Authority>) -> Authority {
        let key = KeyPair::generate().unwrap();
        let key_pem = key.serialize_pem();
        let made = match by {
            Some(issuer) => CertifiedIssuer::signed_by(params, key, issuer),
            None => CertifiedIssuer::self_signed(params, key),
        };
        let made = made.unwrap();
        self.write(&format!("{name}.pem"), key_pem + &made.pem());
        self.write(&format!("{name}.crt"), made.pem());
        made
    }

    /// Has the authority `ca` certify `server`, for loopback, and `client`.
    pub fn with_certificates(self) -> Self {
        let authority = self.certify("ca", as_authority(named("ca", &[])), None);
        self.certify("server", named("server", &["localhost", "127.0.0.1"]), Some(&authority));
        self.certify("client", named("client", &[]), Some(&authority));
        self
    }

    /// Makes connections that trust `ca`, and have finished their handshakes.
    pub fn tls_clients(&self, port: u16) -> impl Fn() -> TlsClient + use<> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path("ca.crt")).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let config = Arc::new(
            builder
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots)
                .with_no_client_auth(),
        );
        move || {
            let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let mut session =
                ClientConnection::new(Arc::clone(&config), "localhost".try_into().unwrap()).unwrap();
            socket.set_nodelay(true).and_then(|()| session.complete_io(&mut socket)).unwrap();
            StreamOwned::new(session, socket)
        }
    }
}
