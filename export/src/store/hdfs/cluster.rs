//! Which cluster and folder a path means, and the settings for a client of that cluster.

use std::env;

use flumen_component::Environment;
use hdfs_native::HdfsError;
use serde::{Deserialize, Serialize};

use super::login::Login;
use super::security;
use super::site::{Properties, Site, Unreadable, find_files};
use crate::store::root::Unusable;
use crate::store::uri::{split_authority, split_uri};

const DEFAULT_NAMENODE_PORT: &str = "8020";

/// All that is needed to reach a cluster. Its files are read again for each connection.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Cluster {
    /// `host:port`, or a name service.
    pub authority: String,
    pub site_files: Vec<String>,
    /// The system properties that those files refer to.
    properties: Properties,
    pub login: Login,
}

impl Cluster {
    /// The cluster of `authority`, or the default one if that is empty, and `path` made absolute.
    pub(crate) fn resolve(
        authority: &str,
        path: &str,
        mut login: Login,
        environment: &Environment,
    ) -> Result<(Self, String), Unusable> {
        let site_files = find_files(environment);
        let site = Site::read(&site_files, &environment.properties)?;
        let has_kerberos = security::check(&site, &login)?;
        check_file_settings(&site)?;
        if login.user.is_none() && !has_kerberos && env::var_os("HADOOP_USER_NAME").is_none() {
            login.user = environment.properties.get("HADOOP_USER_NAME").cloned();
        }

        let is_relative = authority.is_empty() && !path.starts_with('/');
        let authority = match authority {
            "" => default_authority(&site, &site_files, path)?,
            given => given,
        };
        let (host, port) = split_authority(authority).ok_or(
            "the part after hdfs:// must be host:port or a name service, without escapes".to_owned(),
        )?;
        let authority = match port.unwrap_or(DEFAULT_NAMENODE_PORT) {
            DEFAULT_NAMENODE_PORT if !namenodes(&site, host)?.is_empty() => host.to_owned(),
            _ if port.is_none() && site.list("dfs.nameservices").any(|name| name == host) => {
                return Err(Unusable::Anywhere(format!(
                    "the name service {host} needs dfs.ha.namenodes.{host}, or for a single NameNode \
                     dfs.namenode.rpc-address.{host}, in hdfs-site.xml"
                )));
            }
            port => format!("{host}:{port}"),
        };
        let path = match is_relative {
            true => format!("{}/{}", home(&site, &login, has_kerberos)?, path.trim_start_matches("./")),
            false => path.to_owned(),
        };
        Ok((Self { authority, site_files, properties: site.used_properties, login }, path))
    }

    /// For a cluster that this host cannot know. It is never connected to.
    pub(super) fn stand_in() -> Self {
        let (site_files, properties, login) = Default::default();
        Self { authority: format!("default:{DEFAULT_NAMENODE_PORT}"), site_files, properties, login }
    }

    /// Whether both name the same file system: by the same words, or by a NameNode that they share.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let theirs = other.names();
        self.names().iter().any(|ours| theirs.iter().any(|name| name.eq_ignore_ascii_case(ours)))
    }

    /// Its authority, and its NameNodes as far as its files can still be read.
    fn names(&self) -> Vec<String> {
        let site = Site::read(&self.site_files, &self.properties).ok();
        let mut names = site.and_then(|site| namenodes(&site, &self.authority).ok()).unwrap_or_default();
        names.push(self.authority.clone());
        names
    }

    /// The client's settings. Each `turn` puts another NameNode first.
    pub(super) fn client_settings(&self, turn: usize) -> Result<Properties, String> {
        let mut site = Site::read(&self.site_files, &self.properties).map_err(|error| error.message)?;
        let (name, has_kerberos) = (&self.authority, security::check(&site, &self.login)?);
        let mut addresses = namenodes(&site, name)?;
        let count = addresses.len().max(1);
        addresses.rotate_left(turn % count);

        let mut set = |key: String, value: String| site.settings.insert(key, value);
        set(security::AUTHENTICATION.into(), if has_kerberos { "kerberos" } else { "simple" }.into());
        let ids: Vec<_> = (0..addresses.len()).map(|index| index.to_string()).collect();
        set(format!("dfs.ha.namenodes.{name}"), ids.join(","));
        for (id, address) in ids.iter().zip(addresses) {
            set(format!("dfs.namenode.rpc-address.{name}.{id}"), address);
        }
        // Retrying is the sink's job, and the client's minutes of it would hide the cause.
        set("dfs.client.failover.max.attempts".into(), (2 * count - 1).to_string());
        Ok(site.settings)
    }
}

impl From<Unreadable> for Unusable {
    fn from(Unreadable { message, lacks_file }: Unreadable) -> Self {
        if lacks_file { Self::OnThisHost(message) } else { Self::Anywhere(message) }
    }
}

fn check_file_settings(site: &Site) -> Result<(), String> {
    hdfs_native::check_file_settings(site.settings.clone().into_iter().collect()).map_err(|error| match error
    {
        HdfsError::InvalidArgument(cause) => format!("Hadoop's configuration cannot be used: {cause}"),
        other => other.to_string(),
    })
}

fn default_authority<'a>(site: &'a Site, site_files: &[String], path: &str) -> Result<&'a str, Unusable> {
    let slash = if path.starts_with('/') { "" } else { "/" };
    let spelt_out = format!("write hdfs://host:port{slash}{path}, or file://{slash}{path} for local files");
    let Some(default) = site.get("fs.defaultFS") else {
        let cause = match site_files {
            [] => "there is no core-site.xml in the -c folder, HADOOP_CONF_DIR or Hadoop's own".to_owned(),
            files => format!("it is not in {}", files.join(" or ")),
        };
        return Err(Unusable::OnThisHost(format!("{path:?} needs fs.defaultFS, and {cause}; {spelt_out}")));
    };
    match split_uri(default) {
        // The old spellings: Hadoop takes `host:port` for HDFS, and `local` for local files.
        _ if default != "local" && split_authority(default).is_some() => Ok(default),
        (scheme, authority, _)
            if scheme.eq_ignore_ascii_case("hdfs") && split_authority(authority).is_some() =>
        {
            Ok(authority)
        }
        _ => Err(Unusable::OnThisHost(format!(
            "{path:?} needs fs.defaultFS to be an hdfs:// cluster, and it is {default:?}; {spelt_out}"
        ))),
    }
}

/// The addresses of the name service `name`. None, if there is no such service.
fn namenodes(site: &Site, name: &str) -> Result<Vec<String>, String> {
    let single = format!("dfs.namenode.rpc-address.{name}");
    let mut keys: Vec<_> =
        site.list(&format!("dfs.ha.namenodes.{name}")).map(|id| format!("{single}.{id}")).collect();
    if keys.is_empty() && site.get(&single).is_some() {
        keys.push(single);
    }
    let address = |key: String| {
        let value =
            site.get(&key).ok_or_else(|| format!("the name service {name} needs {key} in hdfs-site.xml"))?;
        let (host, port) = split_authority(value.trim_start_matches("hdfs://"))
            .ok_or_else(|| format!("{key} is {value:?} in Hadoop's configuration, which is not host:port"))?;
        Ok(format!("{host}:{}", port.unwrap_or(DEFAULT_NAMENODE_PORT)))
    };
    keys.into_iter().map(address).collect()
}

/// With its percent signs escaped.
fn home(site: &Site, login: &Login, has_kerberos: bool) -> Result<String, String> {
    let prefix = site.get("dfs.user.home.dir.prefix").unwrap_or("/user").trim_matches('/');
    let name = login.short_name(has_kerberos).ok_or(
        "a relative path is under the user's home, and that user is whoever runs kinit; begin it with /user/NAME/",
    )?;
    Ok(format!("/{prefix}/{name}").replace("//", "/").replace('%', "%%"))
}
