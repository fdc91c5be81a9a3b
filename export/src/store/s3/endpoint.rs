//! Where a bucket's requests go, and the region that they are signed for.

use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::store::uri::split_authority;

const DEFAULT_REGION: &str = "us-east-1";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Endpoint {
    /// With the bucket in its host or its path, and no slash at the end.
    pub url: String,
    pub region: String,
    pub is_amazons: bool,
}

impl Endpoint {
    pub(super) fn choose(bucket: &str, settings: &Settings) -> Result<Self, String> {
        let first = |key, variables: [&str; 2]| {
            settings.get(key).or_else(|| variables.iter().find_map(|name| settings.variable(name)))
        };
        let given =
            first("endpoint", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]).unwrap_or("s3.amazonaws.com");
        let usual_scheme =
            if settings.switch("connection.ssl.enabled")? == Some(false) { "http" } else { "https" };
        let (scheme, rest) = given.split_once("://").unwrap_or((usual_scheme, given));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (scheme, authority) = (scheme.to_ascii_lowercase(), authority.to_ascii_lowercase());
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_".contains(c);
        // Not quoted, since it may have keys in it.
        let (host, port) = split_authority(&authority)
            .filter(|_| matches!(&*scheme, "http" | "https") && path.chars().all(is_plain))
            .ok_or(
                "the endpoint, from fs.s3a.endpoint or AWS_ENDPOINT_URL, must be like https://host:port",
            )?;

        let region = (settings.get("endpoint.region").or(region_in(host)))
            .or(first("endpoint.region", ["AWS_REGION", "AWS_DEFAULT_REGION"]))
            .unwrap_or(DEFAULT_REGION);
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(format!("{region:?} is not a region's name, such as eu-west-1"));
        }
        let host = match host {
            "s3.amazonaws.com" if region.starts_with("cn-") => format!("s3.{region}.amazonaws.com.cn"),
            "s3.amazonaws.com" => format!("s3.{region}.amazonaws.com"),
            host => host.to_owned(),
        };

        // A signature covers the host without its scheme's own port.
        let port = port.filter(|port| !matches!((&*scheme, *port), ("http", "80") | ("https", "443")));
        let (port, path) =
            (port.map(|port| format!(":{port}")).unwrap_or_default(), path.trim_end_matches('/'));
        let is_address = host.starts_with('[') || host.parse::<std::net::Ipv4Addr>().is_ok();
        let is_label = bucket.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        let prefers_path = settings.switch("path.style.access")?.unwrap_or(!host.contains('.'));
        let url = match prefers_path || is_address || !is_label {
            true => format!("{scheme}://{host}{port}{path}/{bucket}"),
            false => format!("{scheme}://{bucket}.{host}{port}{path}"),
        };
        Ok(Self { url, region: region.to_owned(), is_amazons: under_amazon(&host).is_some() })
    }
}

fn under_amazon(host: &str) -> Option<&str> {
    host.strip_suffix(".cn").unwrap_or(host).strip_suffix(".amazonaws.com")
}

/// As in `s3.eu-west-1.amazonaws.com`, `s3-eu-west-1.amazonaws.com` and the names of VPC endpoints.
fn region_in(host: &str) -> Option<&str> {
    let label = under_amazon(host)?.trim_end_matches(".vpce").rsplit('.').next()?.trim_start_matches("s3-");
    (label.matches('-').count() >= 2 && label.ends_with(|c: char| c.is_ascii_digit())).then_some(label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_url_and_the_region_follow_from_keys_and_then_variables() {
        for (words, url, region) in [
            ("", "https://logs.s3.us-east-1.amazonaws.com", "us-east-1"),
            (
                "AWS_REGION=eu-west-1 AWS_DEFAULT_REGION=x",
                "https://logs.s3.eu-west-1.amazonaws.com",
                "eu-west-1",
            ),
            (
                "endpoint.region=cn-north-1 AWS_REGION=x",
                "https://logs.s3.cn-north-1.amazonaws.com.cn",
                "cn-north-1",
            ),
            (
                "endpoint=s3-eu-west-2.amazonaws.com AWS_REGION=x",
                "https://logs.s3-eu-west-2.amazonaws.com",
                "eu-west-2",
            ),
            (
                "endpoint=bucket.vpce-1.s3.us-west-2.vpce.amazonaws.com",
                "https://logs.bucket.vpce-1.s3.us-west-2.vpce.amazonaws.com",
                "us-west-2",
            ),
            (
                "endpoint=HTTPS://S3.Example:443/ path.style.access=TRUE",
                "https://s3.example/logs",
                "us-east-1",
            ),
            ("endpoint=s3.example:81 connection.ssl.enabled=false", "http://logs.s3.example:81", "us-east-1"),
            ("endpoint=http://127.0.0.1:9 AWS_ENDPOINT_URL=x", "http://127.0.0.1:9/logs", "us-east-1"),
            (
                "AWS_ENDPOINT_URL_S3=http://minio:9000 AWS_ENDPOINT_URL=x",
                "http://minio:9000/logs",
                "us-east-1",
            ),
            ("endpoint=http://[::1]:9/s3 path.style.access=false", "http://[::1]:9/s3/logs", "us-east-1"),
        ] {
            let endpoint = Endpoint::choose("logs", &Settings::of(words)).unwrap();
            assert_eq!((&*endpoint.url, &*endpoint.region), (url, region), "{words}");
            assert_eq!(endpoint.is_amazons, url.contains("amazonaws"));
        }
    }

    #[test]
    fn a_bucket_that_no_certificate_covers_goes_in_the_path() {
        let endpoint = Endpoint::choose("my.logs", &Settings::of("")).unwrap();
        assert_eq!(endpoint.url, "https://s3.us-east-1.amazonaws.com/my.logs");
    }

    #[test]
    fn what_is_no_endpoint_is_refused() {
        for words in [
            "endpoint=ftp://a",
            "endpoint=a:b@c",
            "endpoint=a/?b",
            "endpoint.region=a/b",
            "path.style.access=1",
        ] {
            assert!(Endpoint::choose("logs", &Settings::of(words)).is_err(), "{words}");
        }
    }
}
