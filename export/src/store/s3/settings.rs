//! Hadoop's `fs.s3a.*` keys and AWS's variables, as they apply to one bucket.

use std::env;

use flumen_component::keep_secret;

pub(super) use crate::store::hdfs::site::Properties;

pub(super) const ACCESS_KEY: &str = "access.key";
pub(super) const SECRET_KEY: &str = "secret.key";
pub(super) const SESSION_TOKEN: &str = "session.token";

const FORMER_NAMES: [(&str, &str); 4] = [
    ("awsAccessKeyId", ACCESS_KEY),
    ("awsSecretAccessKey", SECRET_KEY),
    ("server-side-encryption-algorithm", "encryption.algorithm"),
    ("server-side-encryption.key", "encryption.key"),
];

/// Hadoop's own key for its key stores. It is kept under this name.
pub(super) const KEY_STORES: &str = "hadoop.security.credential.provider.path";

/// Not `Debug`, for its secrets.
#[derive(Default)]
pub(super) struct Settings {
    /// Without `fs.s3a.` and the bucket. No value is empty.
    keys: Properties,
    variables: Properties,
}

/// Whether a key of Hadoop's can concern S3.
pub(super) fn is_key(key: &str) -> bool {
    key == KEY_STORES || short_name(key).is_some()
}

/// The older file systems had the two keys under names of their own.
fn short_name(key: &str) -> Option<&str> {
    let older = || key.strip_prefix("fs.s3n.").or(key.strip_prefix("fs.s3."));
    key.strip_prefix("fs.s3a.").or_else(|| older().filter(|name| name.starts_with("aws")))
}

pub(super) fn present_name(name: &str) -> &str {
    FORMER_NAMES.iter().find(|(former, _)| *former == name).map_or(name, |(_, present)| present)
}

pub(super) fn variables() -> Properties {
    let texts =
        env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    texts.filter(|(name, _)| name.starts_with("AWS_")).collect()
}

impl Settings {
    /// A later layer wins over an earlier one, and within a layer the bucket's own key wins.
    /// An empty value takes a key back.
    pub(super) fn new(bucket: &str, layers: &[Properties], mut variables: Properties) -> Self {
        let (own, mut keys) = (format!("bucket.{bucket}."), Properties::new());
        for layer in layers {
            let mut found: Vec<_> = (layer.iter())
                .filter_map(|(key, value)| {
                    let name = short_name(key).or((key == KEY_STORES).then_some(KEY_STORES))?;
                    let (is_own, name) = name.strip_prefix(&own).map_or((false, name), |name| (true, name));
                    let present = present_name(name);
                    (!name.starts_with("bucket.")).then_some((is_own, present, present == name, value.trim()))
                })
                .collect();
            found.sort();
            for (_, name, _, value) in found {
                // A token belongs to the access key that it came with.
                if name == ACCESS_KEY {
                    keys.remove(SESSION_TOKEN);
                }
                keys.insert(name.to_owned(), value.to_owned());
            }
        }
        keys.retain(|_, value| !value.is_empty());
        variables.values_mut().for_each(|value| *value = value.trim().to_owned());
        variables.retain(|_, value| !value.is_empty());
        Self { keys, variables }
    }

    pub(super) fn keep_secrets(&self) {
        let keys = [SECRET_KEY, SESSION_TOKEN].map(|name| self.get(name));
        let variables =
            ["AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY", "AWS_SESSION_TOKEN"].map(|name| self.variable(name));
        keys.into_iter().chain(variables).flatten().for_each(keep_secret);
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.keys.get(name).map(String::as_str)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        self.keys.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub(super) fn switch(&self, name: &str) -> Result<Option<bool>, String> {
        let parse = |value: &str| {
            value
                .to_ascii_lowercase()
                .parse()
                .map_err(|_| format!("fs.s3a.{name} is {value:?}, not true or false"))
        };
        self.get(name).map(parse).transpose()
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// For the bucket `logs`, from words like `access.key=a` and `AWS_REGION=b`.
    #[cfg(test)]
    pub(super) fn of(words: &str) -> Self {
        let pairs = words.split_whitespace().map(|word| word.split_once('=').unwrap());
        let (variables, keys): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| name.starts_with("AWS_"));
        let in_full = |name: &str| if is_key(name) { name.to_owned() } else { format!("fs.s3a.{name}") };
        let keys = keys.into_iter().map(|(name, value)| (in_full(name), value.to_owned())).collect();
        Self::new(
            "logs",
            &[keys],
            variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_layer_wins_and_within_one_the_buckets_own_key() {
        let layer =
            |pairs: &[(&str, &str)]| pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let site = layer(&[
            ("fs.s3a.endpoint", "general"),
            ("fs.s3a.bucket.logs.endpoint", " own "),
            ("fs.s3a.bucket.other.endpoint.region", "other"),
            ("fs.s3a.bucket.logs.access.key", "site"),
            ("fs.s3a.bucket.logs.session.token", "site"),
            ("fs.s3a.server-side-encryption-algorithm", "AES256"),
            ("fs.s3a.acl.default", "Private"),
            ("fs.s3a.bucket.logs.acl.default", ""),
            ("fs.s3n.block.size", "1"),
        ]);
        let sink = layer(&[("fs.s3n.awsAccessKeyId", "sink")]);
        let settings = Settings::new("logs", &[site, sink], Properties::new());
        let expected = [("access.key", "sink"), ("encryption.algorithm", "AES256"), ("endpoint", "own")];
        assert_eq!(Vec::from_iter(settings.all()), expected);
    }
}
