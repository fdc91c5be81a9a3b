//! The `hdfs` sink's keys that concern the cluster.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flumen_component::{Environment, Key, Section, settings};

use super::cluster::Cluster;
use super::login::{Keytab, Login};
use crate::store::root::Unusable;
use crate::store::s3::{self, Bucket, Location};
use crate::store::{Root, Store, split_uri};

/// What stands for "no limit" on a call: one that hangs must still end.
const LONGEST_CALL: Duration = Duration::from_secs(600);

const NEVER_IGNORED: &str = "a security key is never ignored";

settings! {
    struct Settings {
        /// The deadline of each call to HDFS, and the longest silence of S3, in milliseconds. 0: ten minutes.
        call_timeout_ms: i64 = "hdfs.callTimeout" or "30000",
        /// The Kerberos principal to log in as. `_HOST` stands for this host's name.
        principal: Option<String> = "hdfs.kerberosPrincipal",
        /// The keytab with that principal's keys.
        keytab: Option<PathBuf> = "hdfs.kerberosKeytab",
        /// The user to write as. With Kerberos, the cluster must allow the principal to do so.
        proxy_user: Option<String> = "hdfs.proxyUser",
    }
}

pub(crate) const CLUSTER_KEYS: &[Key] = Settings::KEYS;

/// The store that `uri`, the value of `hdfs.path`, names, and the path there with its escapes.
/// After a problem it gives a stand-in, so that the caller's checks go on.
pub(crate) fn locate(
    uri: &str,
    section: &mut Section<'_>,
    environment: &Environment,
) -> Option<(Root, Arc<dyn Store>, String)> {
    let settings = Settings::read(section)?;
    let login = Login { keytab: settings.keytab(section, environment), user: settings.proxy_user };
    let call_timeout = u64::try_from(settings.call_timeout_ms).ok().filter(|ms| *ms > 0);
    let (call_timeout, location) =
        (call_timeout.map_or(LONGEST_CALL, Duration::from_millis), Location::of(uri));
    let split = match &location {
        Some(location) => {
            Bucket::resolve(location, s3::own_keys(location.bucket, section), call_timeout, environment)
                .map(|bucket| (Root::S3(Arc::new(bucket)), location.folder()))
        }
        None => Root::split_as(uri, login, environment),
    };
    let (root, folder) = match split {
        Ok((root, folder)) => {
            explain(&root, &folder, uri, section);
            (root, folder)
        }
        Err(Unusable::OnThisHost(message)) => {
            report_lack("hdfs.path", &message, section, environment);
            match location {
                Some(at) => (Root::S3(Arc::new(Bucket::stand_in(at.bucket, &message))), at.folder()),
                None => (Root::Hdfs(Arc::new(Cluster::stand_in())), format!("/{}", split_uri(uri).2)),
            }
        }
        Err(Unusable::Anywhere(message)) => {
            section.refuse::<()>("hdfs.path", message);
            (Root::Local, "/".to_owned())
        }
    };
    let store = root.store(&environment.disk, Some(call_timeout));
    Some((root, store, folder))
}

fn explain(root: &Root, folder: &str, uri: &str, section: &mut Section<'_>) {
    match root {
        Root::Hdfs(cluster) if !cluster.site_files.is_empty() => section.note(
            "hdfs.path",
            format_args!("is {root}{folder}, with the settings in {}", cluster.site_files.join(" and ")),
        ),
        Root::Hdfs(cluster) if cluster.authority != split_uri(uri).1 => section.note(
            "hdfs.path",
            format_args!("is {root}{folder}; a name service would need hdfs-site.xml, and none was found"),
        ),
        Root::Hdfs(_) => {}
        Root::Local | Root::S3(_) => {
            if let Root::S3(bucket) = root
                && let Some(way) = bucket.describe()
            {
                section.note("hdfs.path", format_args!("is at {way}"));
            }
            for key in ["hdfs.kerberosPrincipal", "hdfs.proxyUser"] {
                if section.is_set(key) {
                    section.refuse::<()>(
                        key,
                        format_args!("cannot apply to {root}{folder}, and {NEVER_IGNORED}"),
                    );
                }
            }
        }
    }
}

impl Settings {
    fn keytab(&self, section: &mut Section<'_>, environment: &Environment) -> Option<Keytab> {
        let [principal_key, keytab_key] = ["hdfs.kerberosPrincipal", "hdfs.kerberosKeytab"];
        let needs = |other| format!("needs {other} too, and {NEVER_IGNORED}");
        match (&self.principal, &self.keytab) {
            (None, None) => None,
            (Some(_), None) => section.refuse(principal_key, needs(keytab_key)),
            (None, Some(_)) => section.refuse(keytab_key, needs(principal_key)),
            (Some(principal), Some(path)) => {
                if let Err(cause) = check_keytab(path) {
                    let message = format!("cannot use {}: {cause}", path.display());
                    report_lack(keytab_key, &message, section, environment);
                }
                Some(Keytab { principal: principal.clone(), path: path.display().to_string() })
            }
        }
    }
}

/// Every keytab begins with a 5 and its version.
fn check_keytab(path: &Path) -> Result<(), String> {
    let mut head = Vec::new();
    if path.metadata().map_err(|error| error.to_string())?.is_file() {
        File::open(path)
            .and_then(|file| file.take(2).read_to_end(&mut head))
            .map_err(|error| error.to_string())?;
    }
    matches!(head[..], [5, 1 | 2]).then_some(()).ok_or_else(|| "it is not a keytab".to_owned())
}

/// What only the agent's own host has stops its start, and does not fail a `check`.
fn report_lack(key: &str, message: &str, section: &mut Section<'_>, environment: &Environment) {
    match environment.is_check {
        true => section.warn(key, format_args!("the agent would not start on this host: {message}")),
        false => drop(section.refuse::<()>(key, message)),
    }
}
