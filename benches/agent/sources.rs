//! The sources that have an end, and what can be put between a source and its channels.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::thread::sleep;
use std::time::Duration;

use apache_avro::types::Value;
use apache_avro::{Schema, Writer};
use flate2::write::GzEncoder;

use crate::common::{access_line, scratch};
use crate::input::Input;
use crate::job::{HDFS_SINK, Job};
use crate::process::{Cost, visible_bytes};
use crate::{Contender, USUAL_LINES, compare};

const SECOND_CHANNEL: &str = "
    channels = c d
    sinks = k l
    sources.r.channels = c d
    channels.d.type = file
    sinks.l.channel = d
    sinks.l.type = hdfs
    sinks.l.hdfs.path = file://{work}/out/second
    sinks.l.hdfs.fileType = DataStream";

const INTERCEPTORS: [(&str, &str); 3] = [
    (
        "`taildir` with `timestamp` and `host`",
        "interceptors = i j\ninterceptors.i.type = timestamp\ninterceptors.j.type = host",
    ),
    (
        "`taildir` with `regex_filter`",
        "interceptors = i\ninterceptors.i.type = regex_filter\ninterceptors.i.regex = HTTP/1",
    ),
    (
        "`taildir` with `event_time`",
        "interceptors = i\ninterceptors.i.type = event_time\ninterceptors.i.regex = \\\\[(.+?)\\\\]\ninterceptors.i.pattern = dd/MMM/yyyy:HH:mm:ss Z",
    ),
];

fn of_source(keys: &str) -> String {
    keys.lines().map(|line| format!("sources.r.{line}\n")).collect::<String>() + HDFS_SINK
}

fn drain(job: Job, input: &Input) -> Cost {
    let cost = job.drain();
    assert!(visible_bytes(&job.path("out")) >= input.bytes, "the output is incomplete");
    cost
}

/// Spools links to `files`, so that each round has them anew.
fn spool(files: &[std::path::PathBuf], input: &Input, keys: &str) -> Cost {
    let job = Job::new(&of_source(&format!("type = spooldir\nspoolDir = {{work}}/in\n{keys}")));
    fs::create_dir(job.path("in")).unwrap();
    files
        .iter()
        .for_each(|file| fs::hard_link(file, job.path("in").join(file.file_name().unwrap())).unwrap());
    // A file is whole once it has been left alone for two seconds.
    sleep(Duration::from_millis(2100));
    drain(job, input)
}

pub fn measure(input: &Input) {
    let (work, path) = (scratch(), input.files[0].display());
    let [packed, container] = ["a.gz", "a.avro"].map(|name| [work.path().join(name)]);
    let mut encoder = GzEncoder::new(File::create(&packed[0]).unwrap(), flate2::Compression::fast());
    io::copy(&mut File::open(&input.files[0]).unwrap(), &mut encoder)
        .and_then(|_| encoder.finish()?.flush())
        .unwrap();
    let mut writer = Writer::new(&Schema::String, File::create(&container[0]).unwrap()).unwrap();
    for line in BufReader::new(File::open(&input.files[0]).unwrap()).lines() {
        writer.append_value(Value::String(line.unwrap())).unwrap();
    }
    writer.into_inner().unwrap();

    let tail = |keys: &str, more: &str| drain(Job::tailing(input, &(of_source(keys) + more)), input);
    let other = |keys: String| drain(Job::new(&of_source(&keys)), input);
    let mut contenders: Vec<Contender<'_>> = vec![
        ("`taildir`", Box::new(|| tail("", ""))),
        ("`spooldir`", Box::new(|| spool(&input.files, input, ""))),
        ("`spooldir`, gzip", Box::new(|| spool(&packed, input, ""))),
        ("`spooldir`, Avro", Box::new(|| spool(&container, input, "deserializer = avro"))),
        ("`exec` of `cat`", Box::new(|| other(format!("type = exec\ncommand = cat {path}")))),
        ("`exec` of `tail -F`", Box::new(|| other(format!("type = exec\ncommand = tail -n +1 -F {path}")))),
        (
            "`stress`",
            Box::new(|| {
                other(format!(
                    "type = stress\nsize = {}\nmaxTotalEvents = {}",
                    input.bytes / input.lines,
                    input.lines
                ))
            }),
        ),
        (
            "`seq`",
            Box::new(|| Job::new(&of_source(&format!("type = seq\ntotalEvents = {}", input.lines))).drain()),
        ),
        ("`taildir` with `charset = GBK`", Box::new(|| tail("charset = GBK", ""))),
        (
            "`taildir` with `multiline.start`",
            Box::new(|| tail("multiline.start = ^\\\\d+\\\\.\nmultiline.timeout = 0", "")),
        ),
        ("`taildir`, replicating into two channels", Box::new(|| tail("", SECOND_CHANNEL))),
        (
            "`taildir`, balancing over two channels",
            Box::new(|| tail("selector.type = load_balancing", SECOND_CHANNEL)),
        ),
    ];
    contenders.extend(
        INTERCEPTORS.map(|(name, keys)| -> Contender<'_> { (name, Box::new(move || tail(keys, ""))) }),
    );
    compare("Sources to files", input, &contenders);

    let many = &Input::generate(5000, USUAL_LINES, access_line);
    let contenders: [Contender<'_>; 3] = [
        ("`taildir`", Box::new(|| drain(Job::tailing(many, HDFS_SINK), many))),
        ("`spooldir`", Box::new(|| spool(&many.files, many, ""))),
        ("`spooldir`, a blob for each file", Box::new(|| spool(&many.files, many, "deserializer = blob"))),
    ];
    compare("5,000 files", many, &contenders);
}
