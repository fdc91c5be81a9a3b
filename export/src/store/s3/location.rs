//! The parts of an `s3a://` URI.

use percent_encoding::percent_decode_str;

fn is_scheme(scheme: &str) -> bool {
    ["s3a", "s3", "s3n"].iter().any(|ours| ours.eq_ignore_ascii_case(scheme))
}

/// Not `Debug`, for its keys.
pub(crate) struct Location<'a> {
    pub scheme: &'a str,
    /// What is before `@`, as it is written.
    pub keys: Option<&'a str>,
    pub bucket: &'a str,
    /// Empty, or with a slash first. It keeps its escapes.
    pub path: &'a str,
}

impl<'a> Location<'a> {
    /// `None` if the URI is not one of S3.
    pub(crate) fn of(uri: &'a str) -> Option<Self> {
        let (scheme, rest) = uri.split_once(':').filter(|(scheme, _)| is_scheme(scheme))?;
        let Some(rest) = rest.strip_prefix("//") else {
            return Some(Self { scheme, keys: None, bucket: "", path: rest });
        };
        let slash = |text: &str| text.find('/').unwrap_or(text.len());
        // A secret key can have slashes, and few users escape them. No bucket has a colon.
        let has_keys = rest[..slash(rest)].contains([':', '@']);
        let at = rest[..slash(rest)].rfind('@').or_else(|| rest.find('@')).filter(|_| has_keys);
        let (keys, rest) = at.map_or((None, rest), |at| (Some(&rest[..at]), &rest[at + 1..]));
        let (bucket, path) = rest.split_at(slash(rest));
        Some(Self { scheme, keys, bucket, path })
    }

    /// The access key and the secret key.
    pub(crate) fn decoded_keys(&self) -> Option<(String, String)> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        self.keys
            .map(|keys| keys.split_once(':').unwrap_or((keys, "")))
            .map(|(id, key)| (decode(id), decode(key)))
    }

    /// The absolute path.
    pub(crate) fn folder(&self) -> String {
        format!("/{}", self.path.trim_start_matches('/'))
    }

    pub(crate) fn without_keys(&self) -> String {
        format!("{}://{}{}", self.scheme, self.bucket, self.path)
    }

    pub(crate) fn check_bucket(&self) -> Result<(), String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        if !self.bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !self.bucket.chars().all(is_plain)
        {
            let scheme = self.scheme;
            Err(format!(
                "the part after {scheme}:// must be a bucket's name, without escapes; a server goes in fs.s3a.endpoint"
            ))
        } else if self.bucket.ends_with("--x-s3") {
            Err("a directory bucket cannot be written, since it lists uploads by whole folders only".into())
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_found_however_they_are_escaped() {
        for (uri, keys, shown) in [
            ("s3a://logs", None, "s3a://logs"),
            ("S3://logs/a@b/c:d/%Y", None, "S3://logs/a@b/c:d/%Y"),
            ("s3n://ID:a%2Fb%2Bc@logs/%Y", Some(("ID", "a/b+c")), "s3n://logs/%Y"),
            ("s3n://ID:/a/b+c@logs/x@y", Some(("ID", "/a/b+c")), "s3n://logs/x@y"),
            ("s3a://ID:p@ss@logs/x", Some(("ID", "p@ss")), "s3a://logs/x"),
            ("s3a://ID@logs/x", Some(("ID", "")), "s3a://logs/x"),
        ] {
            let location = Location::of(uri).unwrap();
            assert_eq!(location.decoded_keys(), keys.map(|(id, key)| (id.into(), key.into())), "{uri}");
            assert_eq!((&*location.without_keys(), location.check_bucket()), (shown, Ok(())));
        }
    }

    #[test]
    fn what_is_no_bucket_is_refused() {
        for uri in [
            "s3a:/logs",
            "s3a:///logs",
            "s3a://minio:9000/logs",
            "s3a://logs-%Y/a",
            "s3://../a",
            "s3://a--x-s3",
        ] {
            assert!(Location::of(uri).unwrap().check_bucket().is_err(), "{uri}");
        }
        assert!(Location::of("hdfs://logs").is_none());
    }
}
