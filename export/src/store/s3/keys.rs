//! The `hdfs` sink's keys that concern S3.

use flumen_component::{Key, Section, Value, nearest};

use super::settings::{Properties, present_name};

pub(crate) const S3_KEYS: &[Key] = &[Key {
    name: "fs.s3a.<key>",
    value_type: String::TYPE,
    default: None,
    is_required: false,
    help: "Hadoop's [keys for S3](s3.md), which win over `core-site.xml`. They may also begin with `hdfs.`. Not in Flume.",
}];

const HONOURED: [&str; 15] = [
    "access.key",
    "acl.default",
    "aws.credentials.provider",
    "buffer.dir",
    "connection.ssl.enabled",
    "create.conditional.enabled",
    "create.storage.class",
    "encryption.algorithm",
    "encryption.key",
    "endpoint",
    "endpoint.region",
    "path.style.access",
    "requester.pays.enabled",
    "secret.key",
    "session.token",
];

/// The sink's own `fs.s3a.` keys.
pub(crate) fn own_keys(bucket: &str, section: &mut Section<'_>) -> Properties {
    let (mut keys, own) = (Properties::new(), format!("bucket.{bucket}."));
    for start in ["hdfs.fs.s3a.", "fs.s3a."] {
        for key in section.keys_under(start) {
            let name = &key[start.len()..];
            let general = present_name(name.strip_prefix(&own).unwrap_or(name));
            if !HONOURED.contains(&general) {
                section.warn(
                    &key,
                    format_args!("is not among the keys that are used{}", nearest(general, HONOURED)),
                );
            }
            keys.extend(section.get(&key).flatten().map(|value| (format!("fs.s3a.{name}"), value)));
        }
    }
    keys
}
