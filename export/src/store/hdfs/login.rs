//! Who the agent is to a cluster.

use std::io;

use flumen_component::HostName;
use hadoop_native::security::gssapi::SpnegoSession;
use hadoop_native::security::user::User;
use hadoop_native::security::{ClientAuth, KerberosCredentials};
use hdfs_native::{ClientBuilder, HdfsError};
use serde::{Deserialize, Serialize};

use super::error::to_io_error;

/// Holds no secret, since it is kept in the log.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Login {
    /// Without one, a cluster with Kerberos gets the ticket that `kinit` left.
    pub keytab: Option<Keytab>,
    /// The user to act as, if not the agent's own.
    pub user: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Keytab {
    /// May have `_HOST` for this host's name.
    pub principal: String,
    pub path: String,
}

impl Login {
    /// The name of its home folder, unless only a ticket could tell.
    pub(super) fn short_name(&self, has_kerberos: bool) -> Option<String> {
        let user = match &self.keytab {
            Some(keytab) => User::get_user_info_from_principal(&keytab.principal, self.user.clone()),
            None if has_kerberos => return self.user.clone(),
            None => User::get_user_info(self.user.clone(), false),
        };
        user.effective_user.or(user.real_user)
    }

    /// Gets a ticket if there is a keytab, which may wait for the KDC, and tells `client` who it is.
    pub(super) fn apply(&self, mut client: ClientBuilder) -> Result<ClientBuilder, HdfsError> {
        if let Some(user) = &self.user {
            client = client.with_user(user);
        }
        let Some(Keytab { principal, path }) = &self.keytab else { return Ok(client) };
        let principal = match principal.split_once("/_HOST") {
            Some((name, realm)) if realm.is_empty() || realm.starts_with('@') => {
                format!("{name}/{}{realm}", HostName::Qualified.resolve().to_lowercase())
            }
            _ => principal.clone(),
        };
        // The Kerberos library refills this from the keytab when the ticket is half spent. It is never
        // freed, so every client of one login must use the same.
        let cache = format!("MEMORY:flumen {principal} {path}");
        let credentials = KerberosCredentials {
            principal: Some(principal.clone()),
            keytab: Some(path.clone()),
            cache: Some(cache.clone()),
        };
        // The client would not say why a login failed. This only acquires the ticket, for no server.
        SpnegoSession::with_auth("HTTP", "localhost", Some(ClientAuth::new(credentials))).map_err(
            |error| {
                let cause = to_io_error(error.into());
                io::Error::other(format!("cannot log in as {principal} with {path}: {cause}"))
            },
        )?;
        Ok(client.with_kerberos_principal(principal).with_kerberos_keytab(path).with_kerberos_cache(cache))
    }
}
