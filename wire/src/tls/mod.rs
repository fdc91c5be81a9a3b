//! TLS for listeners and clients, from Flume's keys and Java's stores.
//!
//! | Part | Job |
//! |---|---|
//! | `server`, `client` | Each side's keys, and its half of the handshake |
//! | `keys`, `suites` | The keys that both sides have, and what they fall back to |
//! | `store` | JKS, PKCS#12 and PEM files |
//! | `trust`, `names` | Whether a peer's certificate is believed, and whose it is |
//! | `stream` | A connection, whose errors say what to change |

mod client;
mod keys;
mod names;
mod server;
mod store;
mod stream;
mod suites;
mod trust;

pub use client::{ClientKeys, Connector};
pub(crate) use keys::Named;
pub use server::{Acceptor, ServerKeys};
pub use store::{Identity, Store};
pub use stream::TlsStream;
pub use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
