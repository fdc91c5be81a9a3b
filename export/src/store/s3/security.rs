//! The keys that protect objects or say who writes them. One that cannot be honoured is an error.

use hyper::header::{HeaderMap, HeaderValue};

use super::settings::Settings;

/// Each key, and the values that ask for nothing.
const REFUSED: [(&str, &[&str]); 13] = [
    ("assumed.role.arn", &[]),
    ("assumed.role.policy", &[]),
    ("delegation.token.binding", &[]),
    ("security.credential.provider.path", &[]),
    ("custom.signers", &[]),
    ("signing-algorithm", &["AWS4SignerType", "AWSS3V4SignerType"]),
    ("http.signer.enabled", &["false"]),
    ("s3.client.factory.impl", &["org.apache.hadoop.fs.s3a.DefaultS3ClientFactory"]),
    ("proxy.host", &[]),
    ("accesspoint.arn", &[]),
    ("accesspoint.required", &["false"]),
    ("access.grants.enabled", &["false"]),
    ("endpoint.fips", &["false"]),
];

const ALGORITHM: &str = "encryption.algorithm";
const KEY: &str = "encryption.key";

const ALGORITHMS: [(&str, &str); 3] =
    [("AES256", "AES256"), ("SSE-KMS", "aws:kms"), ("DSSE-KMS", "aws:kms:dsse")];

const ACLS: [(&str, &str); 7] = [
    ("Private", "private"),
    ("PublicRead", "public-read"),
    ("PublicReadWrite", "public-read-write"),
    ("AuthenticatedRead", "authenticated-read"),
    ("AwsExecRead", "aws-exec-read"),
    ("BucketOwnerRead", "bucket-owner-read"),
    ("BucketOwnerFullControl", "bucket-owner-full-control"),
];

/// Checks the keys, and returns the headers that begin an upload.
pub(super) fn headers(settings: &Settings) -> Result<HeaderMap, String> {
    if let Some((name, _)) = settings.all().find(|(name, value)| is_refused(name, value)) {
        return Err(format!("fs.s3a.{name} cannot be honoured, and a security key is never ignored"));
    }
    let algorithm = translate(settings, ALGORITHM, &ALGORITHMS)?;
    if settings.get(KEY).is_some() && algorithm.is_none_or(|algorithm| !algorithm.starts_with("aws:kms")) {
        return Err(format!("fs.s3a.{KEY} needs fs.s3a.{ALGORITHM} to be SSE-KMS or DSSE-KMS"));
    }
    let class = settings.get("create.storage.class").map(str::to_ascii_uppercase);
    let headers = [
        ("x-amz-server-side-encryption", algorithm),
        ("x-amz-server-side-encryption-aws-kms-key-id", settings.get(KEY)),
        ("x-amz-acl", translate(settings, "acl.default", &ACLS)?),
        ("x-amz-storage-class", class.as_deref()),
    ];
    let mut map = HeaderMap::new();
    for (name, value) in headers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        map.insert(
            name,
            HeaderValue::from_str(value).map_err(|_| format!("the value for {name} has a line break"))?,
        );
    }
    Ok(map)
}

fn is_refused(name: &str, value: &str) -> bool {
    let asks_for_more = |harmless: &[&str]| !harmless.iter().any(|word| word.eq_ignore_ascii_case(value));
    match REFUSED.iter().find(|(refused, _)| *refused == name) {
        Some((_, harmless)) => asks_for_more(harmless),
        // Encryption contexts, the keys of client-side encryption, and misspellings.
        None => name.contains("encrypt") && ![ALGORITHM, KEY].contains(&name) && asks_for_more(&["false"]),
    }
}

/// S3's word for the key's value, which may be Hadoop's word or that one.
fn translate(
    settings: &Settings,
    name: &str,
    words: &[(&str, &'static str)],
) -> Result<Option<&'static str>, String> {
    let Some(given) = settings.get(name) else { return Ok(None) };
    let found = words.iter().find(|(hadoops, own)| given.eq_ignore_ascii_case(hadoops) || given == *own);
    found.map(|(_, own)| Some(*own)).ok_or_else(|| {
        let known: Vec<_> = words.iter().map(|(hadoops, _)| *hadoops).collect();
        format!("fs.s3a.{name} can only be honoured as one of {}", known.join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_honoured_becomes_headers() {
        let words = "server-side-encryption-algorithm=SSE-KMS bucket.logs.encryption.key=arn:1 \
                     acl.default=BucketOwnerFullControl create.storage.class=standard_ia \
                     assumed.role.session.duration=30m accesspoint.required=false bucket.other.assumed.role.arn=r";
        let headers = headers(&Settings::of(words)).unwrap();
        let values: Vec<_> = headers.values().map(|value| value.to_str().unwrap()).collect();
        assert_eq!(values, ["aws:kms", "arn:1", "bucket-owner-full-control", "STANDARD_IA"]);
    }

    #[test]
    fn the_rest_is_refused_by_name() {
        let others = [ALGORITHM, KEY, "encryption.context", "encryption.algoritm", "acl.default"];
        for name in REFUSED.iter().map(|(name, _)| *name).chain(others) {
            let message = headers(&Settings::of(&format!("bucket.logs.{name}=SSE-C"))).unwrap_err();
            assert!(message.starts_with(&format!("fs.s3a.{name} ")), "{message}");
        }
    }
}
