//! Hadoop's site files: where they are, and the settings in them that concern a client.

mod find;
mod xml;

use std::collections::BTreeMap;
use std::env;

pub(crate) use find::find_files;

/// The keys that we or the client read. No other is expanded: the properties that it refers to would
/// be kept in the log, and may be passwords. A final dot stands for any name service or NameNode.
///
/// The proxy provider is left out, so that every call goes to the active NameNode: an observer may not
/// know of our own rename yet.
const CLIENT_KEYS: &[&str] = &[
    "dfs.block.size",
    "dfs.blocksize",
    "dfs.client.failover.random.order.",
    "dfs.client.failover.resolve-needed.",
    "dfs.client.failover.resolver.useFQDN.",
    "dfs.client.failover.sleep.base.millis",
    "dfs.client.failover.sleep.max.millis",
    "dfs.client.socket-timeout",
    "dfs.client.use.datanode.hostname",
    "dfs.data.transfer.protection",
    "dfs.encrypt.data.transfer.cipher.suites",
    "dfs.ha.namenodes.",
    "dfs.namenode.kerberos.principal",
    "dfs.namenode.kerberos.principal.pattern",
    "dfs.namenode.rpc-address.",
    "dfs.nameservices",
    "dfs.replication",
    "dfs.umaskmode",
    "dfs.user.home.dir.prefix",
    "fs.defaultFS",
    "fs.permissions.umask-mode",
    "hadoop.rpc.protection",
    "hadoop.security.authentication",
    "hadoop.security.sasl.mechanism",
    "hadoop.security.token.service.use_ip",
    "ipc.client.connect.timeout",
    "ipc.client.fallback-to-simple-auth-allowed",
    "ipc.client.rpc-timeout.ms",
];

/// Hadoop's own limit for one value.
const MAX_SUBSTITUTIONS: usize = 20;

/// What references may add to all values together.
const MAX_SUBSTITUTED_BYTES: usize = 4 << 20;

pub(crate) type Properties = BTreeMap<String, String>;

/// Why the files give no settings.
pub(crate) struct Unreadable {
    pub message: String,
    /// A file is absent or denied, which it may not be on another host.
    pub lacks_file: bool,
}

pub(super) struct Site {
    /// Expanded, trimmed and never empty.
    pub settings: Properties,
    /// The system properties that went into them.
    pub used_properties: Properties,
}

impl Site {
    /// Reads `files`, of which the later win. References look in `system` first, as in Hadoop.
    pub(super) fn read(files: &[String], system: &Properties) -> Result<Self, Unreadable> {
        let is_read = |key: &str| {
            CLIENT_KEYS.iter().any(|read| key == *read || read.ends_with('.') && key.starts_with(read))
        };
        let (mut settings, used_properties) = read_some(files, system, is_read)?;
        settings.retain(|_, value| !value.is_empty());
        Ok(Self { settings, used_properties })
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    /// The items of a value that is a list.
    pub(super) fn list(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.get(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
    }
}

/// The settings that are `is_read`, expanded and trimmed, and the system properties that went into them.
pub(crate) fn read_some(
    files: &[String],
    system: &Properties,
    is_read: impl Fn(&str) -> bool,
) -> Result<(Properties, Properties), Unreadable> {
    let written = xml::read(files)?;
    let mut expander =
        Expander { written: &written, system, used: Properties::new(), room: MAX_SUBSTITUTED_BYTES };
    let mut settings = Properties::new();
    for (key, value) in written.iter().filter(|(key, _)| is_read(key)) {
        let value = expander.expand(value).ok_or_else(|| Unreadable {
            message: format!("references in {} grow beyond 4 MiB at {key}", files.join(" and ")),
            lacks_file: false,
        })?;
        settings.insert(key.clone(), value.trim().to_owned());
    }
    Ok((settings, expander.used))
}

struct Expander<'a> {
    written: &'a Properties,
    system: &'a Properties,
    used: Properties,
    room: usize,
}

impl Expander<'_> {
    /// As in Hadoop, a reference to nothing stays as it is, and so does all that follows it.
    /// `None` when there is no room left.
    fn expand(&mut self, value: &str) -> Option<String> {
        let mut value = value.to_owned();
        for _ in 0..MAX_SUBSTITUTIONS {
            let Some((start, name)) = first_reference(&value) else { break };
            let Some(replacement) = self.look_up(name) else { break };
            self.room = self.room.checked_sub(replacement.len())?;
            value.replace_range(start..start + "${}".len() + name.len(), &replacement);
        }
        Some(value)
    }

    fn look_up(&mut self, name: &str) -> Option<String> {
        if let Some(found) = name.strip_prefix("env.").and_then(variable) {
            return Some(found);
        }
        if let Some(found) = self.system.get(name) {
            self.used.insert(name.to_owned(), found.clone());
            return Some(found.clone());
        }
        self.written.get(name).cloned()
    }
}

/// The place and name of the first `${name}` that holds no other.
fn first_reference(value: &str) -> Option<(usize, &str)> {
    value.match_indices("${").find_map(|(start, _)| {
        let rest = &value[start + 2..];
        let end = rest.find(['}', '$', ' ']).filter(|end| *end > 0 && rest[*end..].starts_with('}'))?;
        Some((start, &rest[..end]))
    })
}

/// `NAME`, `NAME-default` or `NAME:-default`, as a shell reads them.
fn variable(text: &str) -> Option<String> {
    let Some((name, default)) = text.split_once('-') else { return env::var(text).ok() };
    let found = match name.strip_suffix(':') {
        Some(name) => env::var(name).ok().filter(|value| !value.is_empty()),
        None => env::var(name).ok(),
    };
    Some(found.unwrap_or_else(|| default.to_owned()))
}
