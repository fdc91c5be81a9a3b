//! The keys for S3. No test here needs a server.

use std::net::TcpListener;

use crate::support::s3::{SECRET, sink_keys};
use crate::support::{Finished, Site, TAIL, TO_FILES};

/// Runs `test` on a site whose endpoint must see no connection.
fn offline(keys: &str, test: impl FnOnce(&Site)) {
    let endpoint = TcpListener::bind("127.0.0.1:0").unwrap();
    let to_s3 = sink_keys("s3a://logs/%Y", &endpoint.local_addr().unwrap().to_string());
    test(&Site::new(&[TAIL, TO_FILES, &to_s3, keys]));
    endpoint.set_nonblocking(true).unwrap();
    assert!(endpoint.accept().is_err());
}

#[test]
fn check_says_where_the_bucket_is_and_asks_nobody() {
    offline("sinks.k.hdfs.inUsePrefix = _\nsinks.k.hdfs.fs.s3a.endpoint.regoin = x", |site| {
        site.run("check").assert_says(
            0,
            &[
                "/logs in region us-east-1, with its access key",
                "S3 shows no file before it is complete",
                "is not among the keys that are used",
                "endpoint.region",
            ],
        );
    });
}

#[test]
fn what_cannot_be_honoured_stops_the_start() {
    for (keys, cause) in [
        ("fs.s3a.encryption.algorithm = CSE-KMS", "fs.s3a.encryption.algorithm can only be honoured as"),
        ("hdfs.fs.s3a.bucket.logs.assumed.role.arn = arn:1", "fs.s3a.assumed.role.arn cannot be honoured"),
        (
            "fs.s3a.aws.credentials.provider = com.example.Vault",
            "com.example.Vault, which cannot be honoured",
        ),
        ("hdfs.proxyUser = web", "cannot apply to s3a://logs/%Y"),
        ("hdfs.path = s3a://logs/%H:%M", "no colon"),
        ("hdfs.path = s3a://logs-%Y/a", "must be a bucket's name"),
    ] {
        offline(&format!("sinks.k.{keys}"), |site| Finished::of(&mut site.agent()).assert_says(2, &[cause]));
    }
}

#[test]
fn a_security_key_in_hadoops_file_or_a_property_counts_too() {
    offline("", |site| {
        let refusal = ["fs.s3a.encryption.algorithm can only"];
        let property = "-Dfs.s3a.server-side-encryption-algorithm=SSE-C";
        Finished::of(site.agent().arg(property)).assert_says(2, &refusal);
        site.write("core-site.xml", core_site(&[("fs.s3a.bucket.logs.encryption.algorithm", "SSE-C")]));
        Finished::of(site.agent().args(["-c", "."])).assert_says(2, &refusal);
    });
}

#[test]
fn keys_in_the_uri_are_never_shown() {
    for keys in [SECRET, "change%2Fit%2Bnow"] {
        for (rest, code) in [("logs/a", 0), ("logs/%H:%M", 2), ("a bucket/a", 2)] {
            offline(&format!("sinks.k.hdfs.path = s3n://writer:{keys}@{rest}"), |site| {
                let Finished { code: found, stdout, stderr } = site.run("check");
                let said = stdout + &stderr;
                assert!(
                    found == Some(code) && !said.contains("change") && !said.contains("writer"),
                    "{said}"
                );
            });
        }
    }
}

pub fn core_site(settings: &[(&str, &str)]) -> String {
    let property = |(name, value): &(&str, &str)| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    format!("<configuration>{}</configuration>", String::from_iter(settings.iter().map(property)))
}
