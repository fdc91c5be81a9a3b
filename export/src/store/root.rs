//! Which store a path names.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flumen_host::disk::Disk;
use hadoop_native::config::Configuration;
use serde::{Deserialize, Serialize};

use super::Store;
use super::hdfs::Hdfs;
use super::local::Local;
use crate::template::Template;

const DEFAULT_NAMENODE_PORT: u16 = 8020;

/// All that is needed to reach a store. It is kept in the log with each unfinished file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Root {
    Local,
    Hdfs {
        /// `hdfs://host:port` or `hdfs://nameservice`.
        url: String,
        /// The folder of Hadoop's configuration, if not the one that the environment names.
        conf_dir: Option<String>,
    },
}

impl Root {
    /// Splits a URI into its store and the path there, which keeps its escapes.
    pub(crate) fn split<'a>(uri: &'a str, conf_dir: Option<&Path>) -> Result<(Self, &'a str), String> {
        let has_hadoop_files =
            |dir: &&Path| ["core-site.xml", "hdfs-site.xml"].iter().any(|file| dir.join(file).exists());
        let conf_dir = conf_dir.filter(has_hadoop_files).map(|dir| dir.display().to_string());
        let hadoop = || {
            Configuration::new(conf_dir.clone(), None)
                .map_err(|error| format!("cannot read Hadoop's configuration: {error}"))
        };

        let (scheme, authority, path) = split_uri(uri);
        if scheme.eq_ignore_ascii_case("file") {
            return match (authority, path.starts_with('/')) {
                ("" | "localhost", true) => Ok((Self::Local, path)),
                _ => Err(format!(
                    "{uri:?} is not an absolute path; write it as file:///folder, with three slashes"
                )),
            };
        }
        if !scheme.is_empty() && !scheme.eq_ignore_ascii_case("hdfs") {
            return Err(format!("the file system {scheme}: is not available; use hdfs:// or file://"));
        }
        if authority.is_empty() && !path.starts_with('/') {
            return Err(format!("{uri:?} is a relative path; begin it with hdfs://host:port/ or file:///"));
        }

        let hadoop = hadoop()?;
        let authority = match (authority, hadoop.get("fs.defaultFS").map(|default| split_uri(default.trim())))
        {
            ("", Some(("hdfs", default, _))) if !default.is_empty() => default,
            ("", _) => {
                return Err(format!(
                    "{uri:?} names no cluster, and Hadoop's configuration has no hdfs:// fs.defaultFS; \
                     write hdfs://host:port{path}, or file://{path} for local files"
                ));
            }
            (authority, _) => authority,
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
        let port = authority.rsplit_once(':').map(|(_, port)| port).filter(|port| !port.ends_with(']'));
        if !authority.chars().all(is_plain) || port.is_some_and(|port| port.parse::<u16>().is_err()) {
            return Err("the part after hdfs:// must be host:port or a name service, without escapes".into());
        }
        // Without a port the client takes any name for a name service, where Hadoop takes a host.
        let url = if port.is_some() || hadoop.get(&format!("dfs.ha.namenodes.{authority}")).is_some() {
            format!("hdfs://{authority}")
        } else {
            format!("hdfs://{authority}:{DEFAULT_NAMENODE_PORT}")
        };
        Ok((Self::Hdfs { url, conf_dir }, path))
    }

    /// The store. It connects when it is first used.
    pub(crate) fn store(&self, disk: &Arc<dyn Disk>, call_timeout: Option<Duration>) -> Arc<dyn Store> {
        match self {
            Self::Local => Arc::new(Local::new(Arc::clone(disk))),
            Self::Hdfs { url, conf_dir } => Arc::new(Hdfs::new(url.clone(), conf_dir.clone(), call_timeout)),
        }
    }

    /// Reads a path or a part of one, with escapes, which must be able to name something there.
    pub(crate) fn template(&self, text: &str) -> Result<Template, String> {
        let template = Template::parse(text)?;
        if !self.allows_colons()
            && (template.has_literal(':') || text.split('/').any(|name| matches!(name, "." | "..")))
        {
            return Err("HDFS allows no colon in a name, and no name that is . or ..".into());
        }
        Ok(template)
    }

    /// Whether a name there may have a colon.
    pub(crate) fn allows_colons(&self) -> bool {
        *self == Self::Local
    }
}

/// Scheme, authority and path. Not a URL parser's job: `%Y` is no percent-encoding.
pub(crate) fn split_uri(uri: &str) -> (&str, &str, &str) {
    let is_scheme = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric());
    let Some((scheme, rest)) = uri.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) else {
        return ("", "", uri);
    };
    let Some(rest) = rest.strip_prefix("//") else { return (scheme, "", rest) };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (scheme, authority, path)
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Local => "file://",
            Self::Hdfs { url, .. } => url,
        })
    }
}
