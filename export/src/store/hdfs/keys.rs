//! The `hdfs` sink's keys that concern the cluster.

use std::sync::Arc;
use std::time::Duration;

use flumen_component::{Environment, Key, Section, settings};

use crate::store::{Root, Store};

/// What stands for "no limit" on a call: one that hangs must still end.
const LONGEST_CALL: Duration = Duration::from_secs(600);

settings! {
    struct Settings {
        /// The deadline of each call to HDFS, in milliseconds. 0: ten minutes.
        call_timeout_ms: i64 = "hdfs.callTimeout" or "30000",
    }
}

pub(crate) const CLUSTER_KEYS: &[Key] = Settings::KEYS;

/// The store that `uri`, the value of `hdfs.path`, names, and the path there with its escapes.
/// After an error it gives a stand-in, so that the caller's checks go on.
pub(crate) fn locate<'a>(
    uri: &'a str,
    section: &mut Section<'_>,
    environment: &Environment,
) -> Option<(Root, Arc<dyn Store>, &'a str)> {
    for key in ["hdfs.kerberosPrincipal", "hdfs.kerberosKeytab", "hdfs.proxyUser"] {
        if section.get::<String>(key)?.is_some() {
            section.refuse::<()>(
                key,
                "Kerberos and proxy users are not available, and a security key is never ignored",
            );
        }
    }
    let settings = Settings::read(section)?;
    let location = Root::split(uri, environment.conf_dir.as_deref());
    let (root, folder) = section.check("hdfs.path", location).unwrap_or((Root::Local, "/"));
    let call_timeout =
        u64::try_from(settings.call_timeout_ms).ok().filter(|ms| *ms > 0).map(Duration::from_millis);
    let store = root.store(&environment.disk, Some(call_timeout.unwrap_or(LONGEST_CALL)));
    Some((root, store, folder))
}
