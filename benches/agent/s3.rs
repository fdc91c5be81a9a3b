//! Into S3, beside a plain upload of the same bytes.

#[path = "../../tests/support/s3.rs"]
#[expect(dead_code, reason = "the tests use more of it")]
mod support;

use std::process::Command;
use std::time::Instant;

use support::{Bucket, SERVER, curl};

use crate::input::Input;
use crate::job::{HDFS_SINK, Job};
use crate::process::{Cost, Process};
use crate::{Contender, compare};

pub fn measure(input: &Input) {
    if Command::new("micromamba").arg("--version").output().is_err() {
        return println!("Into S3: not measured, since it needs micromamba.\n");
    }
    // Each run has a bucket of its own, which takes its data with it.
    let in_a_bucket = |run: &dyn Fn(&Bucket) -> Cost| {
        let bucket = Bucket::new();
        let cost = run(&bucket);
        let listing = support::curl_text(&[&format!("{}?list-type=2&prefix=out%2F", bucket.url(""))]);
        let sizes = listing.split("<Size>").skip(1).map(|rest| rest.split('<').next()?.parse::<u64>().ok());
        assert!(sizes.sum::<Option<u64>>() >= Some(input.bytes), "the output is incomplete");
        curl(&["-X", "DELETE", &bucket.url("")]);
        cost
    };
    let put = |bucket: &Bucket| {
        let began = Instant::now();
        curl(&["-T", input.files[0].to_str().unwrap(), &bucket.url("out/all")]);
        Cost { seconds: began.elapsed().as_secs_f64(), share: 1.0, ..Cost::default() }
    };
    let job = |bucket: &Bucket, input, keys: &str| {
        Job::tailing(input, &format!("{HDFS_SINK}\n{}\n{keys}", bucket.sink_keys(&SERVER.address)))
    };
    let export = |bucket: &Bucket| {
        let job = job(bucket, input, "");
        job.drain();
        bucket.files().iter().for_each(|key| bucket.remove(key));
        Process::start(&mut job.tool("export --from 0 --sink k")).finish()
    };
    let spread = Input::generate(50, input.lines, crate::common::access_line);
    let by_file = "sources.r.fileHeader = true\nsinks.k.hdfs.filePrefix = %{file}";
    let contenders: [Contender<'_>; 4] = [
        ("`curl -T`, unsigned body", Box::new(|| in_a_bucket(&put))),
        ("Flumen", Box::new(|| in_a_bucket(&|bucket| job(bucket, input, "").drain()))),
        (
            "Flumen, 50 files at once",
            Box::new(|| in_a_bucket(&|bucket| job(bucket, &spread, by_file).drain())),
        ),
        ("`flumen export`", Box::new(|| in_a_bucket(&export))),
    ];
    compare("Into S3, SeaweedFS on the same cores", input, &contenders);
}
