//! The `hdfs` sink and `export`, into a real S3-compatible server.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::groups::wait_until_delivered;
use crate::rolling::{enqueue, enqueue_interleaved};
use crate::s3_configuration::core_site;
use crate::support::events::{FOR_EVER, append_hours};
use crate::support::lines::{assert_exact, assert_once, kill_fifty_times, lines};
use crate::support::relay::Relay;
use crate::support::s3::{Bucket, SECRET, SERVER, curl_text};
use crate::support::{Finished, Site, TAIL, TO_FILES, files_in};

pub const LZOP: &str = "
    sinks.k.hdfs.fileType = CompressedStream
    sinks.k.hdfs.codeC = lzop
    sinks.k.hdfs.lzopIndex = true";

pub fn site_on(bucket: &Bucket, address: &str, keys: &str) -> Site {
    Site::new(&[TAIL, TO_FILES, &bucket.sink_keys(address), &keys.replace("{bucket}", &bucket.name)])
}

pub fn with_variables(command: &mut Command) -> &mut Command {
    command
        .env("AWS_ENDPOINT_URL_S3", format!("http://{}", SERVER.address))
        .env("AWS_ACCESS_KEY_ID", "writer")
        .env("AWS_SECRET_ACCESS_KEY", SECRET)
        .env_remove("AWS_SESSION_TOKEN")
}

/// What `lzop` makes of the files, each of which must have its index.
pub fn unpack(bucket: &Bucket, site: &Site) -> String {
    let (indexes, files): (Vec<_>, Vec<_>) =
        bucket.files().into_iter().partition(|key| key.ends_with(".index"));
    assert_eq!(indexes, Vec::from_iter(files.iter().map(|file| format!("{file}.index"))));
    fs::write(site.path("all.lzo"), bucket.read(&files)).unwrap();
    Finished::of(Command::new("lzop").arg("-dc").arg(site.path("all.lzo"))).stdout
}

#[test]
#[ignore = "needs SeaweedFS"]
fn keys_come_from_any_place_and_reach_neither_the_log_nor_the_output() {
    let (bucket, mut all) = (Bucket::new(), String::new());
    let (name, endpoint) = (&bucket.name, format!("http://{}", SERVER.address));
    for (round, place) in ["file", "properties", "variables", "URI"].into_iter().enumerate() {
        let keys = if place == "URI" { format!("writer:{SECRET}@") } else { String::new() };
        let site = Site::new(&[TAIL, TO_FILES, &format!("sinks.k.hdfs.path = s3://{keys}{name}/{place}")]);
        let mut agent = site.agent();
        agent.args(["--drain", "-c", "."]).env("AWS_EC2_METADATA_DISABLED", "true");
        match place {
            "file" => {
                let own = ["endpoint", "access.key"].map(|key| format!("fs.s3a.bucket.{name}.{key}"));
                let general = [("fs.s3a.access.key", "reader"), ("fs.s3a.secret.key", "${secret}")];
                site.write(
                    "core-site.xml",
                    core_site(&[general, [(&own[0], &endpoint), (&own[1], "writer")]].concat()),
                );
                agent.arg(format!("-Dsecret={SECRET}"))
            }
            "properties" => agent.args([
                format!("-Dfs.s3a.endpoint={endpoint}"),
                "-Dfs.s3a.access.key=writer".into(),
                format!("-Dfs.s3a.secret.key={SECRET}"),
            ]),
            "variables" => with_variables(&mut agent),
            _ => agent.arg(format!("-Dfs.s3a.endpoint={endpoint}")),
        };
        site.append("in/app.log", lines(round, 0..100));
        all += &lines(round, 0..100);
        let finished = Finished::of(&mut agent);
        finished.assert_says(0, &["delivered 100 events into 1 file"]);
        let stored: Vec<_> =
            files_in(&site.path("data")).iter().flat_map(|path| fs::read(path).unwrap()).collect();
        let stored = String::from_utf8_lossy(&stored);
        assert!(stored.contains(name) && !stored.contains(SECRET) && !finished.stderr.contains(SECRET));
    }
    assert_exact(&bucket.output(), &all);
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_server_is_believed_only_by_its_certificate() {
    let bucket = Bucket::new();
    let site =
        site_on(&bucket, &SERVER.address, &format!("sinks.k.fs.s3a.endpoint = {}", SERVER.secure_address));
    site.append("in/app.log", lines(0, 0..100));
    site.start().wait_for_log("is refused");
    Finished::of(site.agent().arg("--drain").env("AWS_CA_BUNDLE", &SERVER.certificate)).assert_says(0, &[]);
    assert_exact(&bucket.output(), &lines(0, 0..100));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn objects_get_the_encryption_and_the_class_that_are_asked_for() {
    let (bucket, relay) = (Bucket::new(), Relay::to(&SERVER.address));
    let keys = "
        sinks.k.fs.s3a.encryption.algorithm = AES256
        sinks.k.fs.s3a.acl.default = BucketOwnerFullControl
        sinks.k.fs.s3a.create.storage.class = reduced_redundancy
        sinks.k.fs.s3a.create.conditional.enabled = false";
    let site = site_on(&bucket, &relay.address, keys);
    site.append("in/app.log", lines(0, 0..100));
    site.drain();
    assert_exact(&bucket.output(), &lines(0, 0..100));
    let head = curl_text(&["-I", &bucket.url(&bucket.files()[0])]).to_lowercase();
    assert!(head.contains("x-amz-server-side-encryption: aes256"), "{head}");
    assert!(
        relay.has_seen("x-amz-acl: bucket-owner-full-control") && relay.has_seen("class: REDUCED_REDUNDANCY")
    );
    assert!(!relay.has_seen("if-none-match"));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn headers_of_any_kind_name_objects_and_a_key_that_is_too_long_makes_dead_letters() {
    let bucket = Bucket::new();
    let site = site_on(&bucket, &SERVER.address, "sinks.k.hdfs.path = s3a://{bucket}/%{key}/%{key}/%{key}");
    let values = ["a b+c", "x&y=?#", "100%2F", "ünï", "../up", "a:b", &"long/".repeat(90)];
    enqueue(&site, "key", values.iter().zip(0..).map(|(value, file)| (value.to_string(), lines(file, 0..1))));
    site.drain();
    assert_once(&bucket.output(), &String::from_iter((0..6).map(|file| lines(file, 0..1))));
    assert!(bucket.files().iter().any(|key| key.starts_with("x&y=?#/x&y=?#/x&y=?#/FlumeData.")));
    site.run("dead-letters list").assert_says(0, &["1,024 bytes"]);
}

#[test]
#[ignore = "needs SeaweedFS"]
fn many_large_files_at_once_fit_in_the_memory() {
    let bucket = Bucket::new();
    let keys = "
        sinks.k.hdfs.path = s3a://{bucket}/%{key}
        sinks.k.hdfs.rollInterval = 0
        sinks.k.hdfs.rollCount = 700
        sinks.k.fs.s3a.buffer.dir = {dir}/buffers";
    let site = site_on(&bucket, &SERVER.address, keys);
    let line = |key: u64, number: u64| format!("{key:02} {number:04} {}\n", "x".repeat(8000));
    let events = (0..700).flat_map(|number| (0..36).map(move |key| (key.to_string(), line(key, number))));
    enqueue(&site, "key", events);
    let agent = site.start_ready();
    wait_until_delivered(&site, 36 * 700);
    assert!(agent.peak_data_mib() < 56, "{} MiB", agent.peak_data_mib());
    agent.stop();
    let files = bucket.files();
    assert_eq!(
        (files.len(), bucket.uploads(), fs::read_dir(site.path("buffers")).unwrap().count()),
        (36, vec![], 0)
    );
    for file in files.chunks(1) {
        let key = file[0].split('/').next().unwrap().parse().unwrap();
        assert!(bucket.read(file) == String::from_iter((0..700).map(|number| line(key, number))).as_bytes());
    }
}

#[test]
#[ignore = "needs SeaweedFS"]
fn large_files_take_turns_if_there_is_no_folder_for_their_parts() {
    let bucket = Bucket::new();
    let keys = "
        sinks.k.hdfs.path = s3a://{bucket}/%{key}
        sinks.k.hdfs.rollInterval = 0
        sinks.k.fs.s3a.buffer.dir = {dir}/agent.conf/buffers";
    let site = site_on(&bucket, &SERVER.address, keys);
    let line = |number: u64| format!("{} {number:04} {}\n", number % 3, "x".repeat(8000));
    enqueue(&site, "key", (0..2100).map(|number| ((number % 3).to_string(), line(number))));
    site.drain().assert_says(0, &["set fs.s3a.buffer.dir"]);
    assert_exact(&bucket.output(), &String::from_iter((0..2100).map(line)));
    assert_eq!(bucket.uploads(), []);
}

#[test]
#[ignore = "needs SeaweedFS"]
fn fifty_kills_leave_each_event_once_and_only_the_uploads_of_others() {
    let bucket = Bucket::new();
    let others = ["out/FlumeData.1800000000000000123456789", "out/notes"].map(|key| bucket.begin(key));
    let site =
        site_on(&bucket, &SERVER.address, "sinks.k.hdfs.rollCount = 150\nchannels.c.maxBytes = 1048576");
    let input = kill_fifty_times(&site, 200);
    assert_once(&bucket.output(), &input);
    assert_eq!(bucket.uploads(), others);
    assert!(!site.print("dead-letters list").contains("unconfirmed"));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn an_export_writes_only_what_the_bucket_lacks() {
    let bucket = Bucket::new();
    let site =
        site_on(&bucket, &SERVER.address, &format!("{FOR_EVER}\nsinks.k.hdfs.path = s3a://{{bucket}}/%H"));
    let all = append_hours(&site, 0..4, 100);
    site.drain();
    bucket.remove(&bucket.files()[1]);
    site.run("export --from 0 --sink k")
        .assert_says(0, &["exported 100 events into 1 file", "300 there already"]);
    site.run("export --from 0 --sink k").assert_says(0, &["exported 0 events"]);
    assert_once(&bucket.output(), &all);

    let other = Bucket::new();
    for (range, says) in [("--from 150", "250 events"), ("--from 0", "150 events"), ("--from 0", "0 events")]
    {
        let mut export = site.tool(&format!("export {range} --to s3://{}", other.name));
        Finished::of(with_variables(&mut export)).assert_says(0, &[&format!("exported {says}")]);
    }
    assert_once(&other.output(), &all);
    assert_eq!((other.keys().len(), other.uploads()), (3, vec![]));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn an_export_with_indexes_can_be_killed_at_any_moment() {
    let bucket = Bucket::new();
    let keys = format!("{LZOP}\nsinks.k.hdfs.rollCount = 200\nsinks.k.hdfs.path = s3a://{{bucket}}/%{{key}}");
    let (site, foreign) = (site_on(&bucket, &SERVER.address, &keys), bucket.begin("0/FlumeData.1.lzo"));
    let (all, mut rng) = (enqueue_interleaved(&site, 5, 500), fastrand::Rng::with_seed(1));
    site.print("cursor skip --to end --yes");
    // The kills come later and later, until one comes too late.
    for longest_ms in (1..).map(|round| 60 * round) {
        let mut export = site.tool("export --from 0 --sink k").stdout(Stdio::null()).spawn().unwrap();
        sleep(Duration::from_millis(rng.u64(longest_ms / 2..longest_ms)));
        export.kill().unwrap();
        if export.wait().unwrap().code().inspect(|code| assert_eq!(*code, 0)).is_some() {
            break;
        }
    }
    site.run("export --from 0 --sink k").assert_says(0, &["exported 0 events"]);
    assert_once(&unpack(&bucket, &site), &all);
    assert_eq!(bucket.uploads(), [foreign]);
}
