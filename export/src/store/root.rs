//! Which store a path names.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use flumen_component::Environment;
use flumen_host::disk::Disk;
use serde::{Deserialize, Serialize};

use super::hdfs::Hdfs;
use super::hdfs::cluster::Cluster;
use super::hdfs::login::Login;
use super::local::Local;
use super::s3::{Bucket, Location};
use super::uri::split_uri;
use super::{DEFAULT_CALL_TIMEOUT, Store};
use crate::template::Template;

/// All that is needed to reach a store. It is kept in the log with each unfinished file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Root {
    Local,
    Hdfs(Arc<Cluster>),
    S3(Arc<Bucket>),
}

/// Why a URI names no store.
pub(crate) enum Unusable {
    Anywhere(String),
    /// Another host may have the configuration that it needs.
    OnThisHost(String),
}

impl From<String> for Unusable {
    fn from(message: String) -> Self {
        Self::Anywhere(message)
    }
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Anywhere(message) | Self::OnThisHost(message)) = self;
        f.write_str(message)
    }
}

impl Root {
    /// Splits a URI into its store and the absolute path there, which keeps its escapes.
    pub(crate) fn split(uri: &str, environment: &Environment) -> Result<(Self, String), String> {
        let split = match Location::of(uri) {
            Some(location) => {
                Bucket::resolve(&location, Default::default(), DEFAULT_CALL_TIMEOUT, environment)
                    .map(|bucket| (Self::S3(Arc::new(bucket)), location.folder()))
            }
            None => Self::split_as(uri, Login::default(), environment),
        };
        split.map_err(|cause| cause.to_string())
    }

    /// The same for a URI that is not one of S3.
    pub(super) fn split_as(
        uri: &str,
        login: Login,
        environment: &Environment,
    ) -> Result<(Self, String), Unusable> {
        let (scheme, authority, path) = split_uri(uri);
        let message = match (scheme.to_ascii_lowercase().as_str(), authority) {
            ("" | "hdfs", _) => {
                let (cluster, path) = Cluster::resolve(authority, path, login, environment)?;
                return Ok((Self::Hdfs(Arc::new(cluster)), path));
            }
            ("file", "" | "localhost") if path.starts_with('/') => return Ok((Self::Local, path.to_owned())),
            ("file", _) => {
                format!("{uri:?} is not an absolute path; write it as file:///folder, with three slashes")
            }
            _ => format!("the file system {scheme}: is not available; use hdfs://, s3a:// or file://"),
        };
        Err(message.into())
    }

    /// The store. It connects when it is first used.
    pub(crate) fn store(&self, disk: &Arc<dyn Disk>, call_timeout: Option<Duration>) -> Arc<dyn Store> {
        match self {
            Self::Local => Arc::new(Local::new(Arc::clone(disk))),
            Self::Hdfs(cluster) => Arc::new(Hdfs::new(Arc::clone(cluster), call_timeout)),
            Self::S3(bucket) => bucket.store(disk),
        }
    }

    /// Reads a path or a part of one, with escapes, which must be able to name something there.
    pub(crate) fn template(&self, text: &str) -> Result<Template, String> {
        let template = Template::parse(text)?;
        if !self.allows_colons()
            && (template.has_literal(':') || text.split('/').any(|name| matches!(name, "." | "..")))
        {
            return Err("Hadoop allows no colon in a name, and no name that is . or ..".into());
        }
        Ok(template)
    }

    /// Whether it has no rename, and so no in-use names.
    pub(crate) fn is_s3(&self) -> bool {
        matches!(self, Self::S3(_))
    }

    /// Whether a name there may have a colon.
    pub(crate) fn allows_colons(&self) -> bool {
        *self == Self::Local
    }
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("file://"),
            Self::Hdfs(cluster) => write!(f, "hdfs://{}", cluster.authority),
            Self::S3(bucket) => bucket.fmt(f),
        }
    }
}
