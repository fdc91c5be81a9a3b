//! The `spooldir` source.

use std::fs::{self, File};
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime};

use apache_avro::types::Value;
use apache_avro::{Codec, Schema, Writer};

use crate::support::lines::{assert_exact, kill_often, lines};
use crate::support::stored::{gzip, show};
use crate::support::{Finished, SECOND_CHANNEL, Site, TO_FILES, TO_NOWHERE, files_in, output_in, wait_until};

pub const SPOOL: &str = "sources.r.type = spooldir\nsources.r.spoolDir = {dir}/in";

fn spooling(keys: &str) -> Site {
    Site::new(&[SPOOL, TO_NOWHERE, keys])
}

/// Moves a whole file in, that was last modified so many seconds ago.
pub fn put(site: &Site, name: &str, content: impl AsRef<[u8]>, age_seconds: u64) {
    let (draft, path) = (site.path("draft"), site.path("in").join(name));
    fs::write(&draft, content).unwrap();
    File::open(&draft).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age_seconds)).unwrap();
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::rename(draft, path)).unwrap();
}

fn names(site: &Site) -> Vec<String> {
    let dir = site.path("in");
    files_in(&dir).iter().map(|path| path.strip_prefix(&dir).unwrap().display().to_string()).collect()
}

#[test]
fn files_as_people_save_them_give_their_lines_oldest_first_and_are_renamed() {
    let site = spooling("sources.r.basenameHeader = true");
    put(&site, "c", "\u{feff}one\r\n\r\ntwo\r\n", 30);
    put(&site, "b", gzip("three\nfour"), 20);
    put(&site, "empty", "", 15);
    put(&site, "a", b"caf\xE9\nfive", 10);
    put(&site, ".hidden", "no\n", 10);
    site.drain();
    let expected = ["c} one", "c} ", "c} two", "b} three", "b} four", r"a} caf\xe9", "a} five"];
    assert_eq!(site.events(), expected.map(|event| format!("{{basename={event}")));
    assert_eq!(names(&site), [".hidden", "a.COMPLETED", "b.COMPLETED", "c.COMPLETED", "empty.COMPLETED"]);
    site.drain().assert_says(0, &["delivered 0 events"]);
}

#[test]
fn a_reused_name_is_read_again_under_every_policy_and_overwrites_nothing() {
    let run = |keys: &str| {
        let site = spooling(keys);
        for (content, age) in [("same\n", 20), ("same\n", 10), ("other\n", 30)] {
            put(&site, "a.log", content, age);
            site.drain();
            site.drain().assert_says(0, &["delivered 0 events"]);
        }
        assert_eq!(site.events(), ["same", "same", "other"], "{keys}");
        names(&site).iter().map(|name| name.replace(char::is_numeric, "")).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(run("sources.r.fileSuffix = .done"), ["a.log..done", "a.log..done", "a.log.done"])
        });
        scope.spawn(|| assert!(run("sources.r.deletePolicy = IMMEDIATE").is_empty()));
        scope.spawn(|| {
            assert_eq!(
                run("sources.r.trackingPolicy = tracker_dir"),
                [".flumespool/a.log.COMPLETED", "a.log"]
            )
        });
    });
}

#[test]
fn a_noted_file_that_grows_goes_on_and_flumes_notes_count_for_older_files_only() {
    let site = spooling("sources.r.trackingPolicy = tracker_dir");
    put(&site, "grows", "a\n", 9);
    for (name, age) in [("done", 30), ("later", 10)] {
        put(&site, name, format!("{name}\n"), age);
        put(&site, &format!(".flumespool/{name}.COMPLETED"), "", 20);
    }
    site.drain();
    site.append("in/grows", "b\n");
    site.drain();
    put(&site, "grows", "a\nb\nreplaced by rsync\n", 5);
    site.drain();
    assert_eq!(site.events(), ["later", "a", "b", "replaced by rsync"]);

    site.configure(&[SPOOL, TO_NOWHERE, "sources.r.trackingPolicy = tracker_dir\nsources.r.spoolDir = {dir}/in/x\nsources.r.trackerDir = ../.flumespool"]);
    put(&site, "x/grows", "another\n", 5);
    Finished::of(site.agent().arg("--drain")).assert_says(1, &["give each source its own trackerDir"]);
}

#[test]
fn patterns_folders_order_and_age_choose_the_files() {
    let site = spooling(
        r"sources.r.recursiveDirectorySearch = true
        sources.r.includePattern = .*\\.log
        sources.r.ignorePattern = tmp.*
        sources.r.consumeOrder = Youngest
        sources.r.minimumAge = 3600
        sources.r.fileHeader = true",
    );
    for (index, name) in
        ["a.log", "x/y/b.log", "c.txt", "tmp.log", "tmp/d.log", ".x/e.log"].iter().enumerate()
    {
        put(&site, name, "line\n", 5000 - index as u64);
    }
    put(&site, "this-hour.log", "line\n", 3000);
    std::os::unix::fs::symlink("..", site.path("in/x/loop")).unwrap();
    site.drain();
    assert_eq!(site.events(), ["{file={dir}/in/x/y/b.log} line", "{file={dir}/in/a.log} line"]);
}

#[test]
fn a_file_that_is_still_being_copied_in_has_no_partial_line() {
    let site = Site::new(&[SPOOL, TO_FILES]);
    let (agent, input) = (site.start_ready(), lines(0, 0..3000) + "0 the end");
    for piece in input.as_bytes().chunks(20_011) {
        site.append("in/slow", piece);
        sleep(Duration::from_millis(200));
    }
    wait_until("it is completed", || names(&site) == ["slow.COMPLETED"]);
    agent.stop();
    site.drain();
    assert_exact(&site.output(), &(input + "\n"));
}

#[test]
fn bad_files_are_reported_once_stop_nothing_and_are_taken_when_mended() {
    let site = spooling("").unprivileged();
    let packed = gzip(lines(0, 0..100));
    put(&site, "cut.gz", &packed[..packed.len() - 3], 30);
    put(&site, "denied", "denied\n", 20);
    put(&site, &"n".repeat(250), "cannot be renamed\n", 15);
    put(&site, "good", "good\n", 10);
    site.chmod("in/denied", 0);
    rustix::fs::mkfifoat(rustix::fs::CWD, site.path("in/pipe"), 0o666.into()).unwrap();
    for _ in 0..2 {
        let drain = Finished::of(site.agent().arg("--drain"));
        drain.assert_says(
            1,
            &["not a whole gzip file", "Permission denied", "cannot complete", "2 more have failed"],
        );
        assert_eq!(drain.stderr.matches("WARN cannot").count(), 3);
        assert_eq!(site.events(), ["cannot be renamed", "good"]);
    }
    let agent = site.start_ready();
    agent.wait_for_log("cannot complete");
    site.append("in/cut.gz", &packed[packed.len() - 3..]);
    site.chmod("in/denied", 0o644);
    site.rename(&format!("in/{}", "n".repeat(250)), "in/short");
    wait_until("all are done", || {
        names(&site).iter().filter(|name| name.ends_with("COMPLETED")).count() == 4
    });
    assert_eq!(site.events().len(), 103);
}

#[test]
fn charsets_are_decoded_and_what_is_not_of_them_is_kept_or_mended_as_asked() {
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(order));
    let cases: [(&str, Vec<u8>, &[&str]); 11] = [
        (
            "inputCharset = GBK",
            b"\xD6\xD0\xCE\xC4\r\n\xFF!\n".into(),
            &["中文", r"{flumen.undecoded=true} \xff!"],
        ),
        (
            "inputCharset = GBK\nsources.r.deserializer.outputCharset = gbk",
            b"\xD6\xD0\n".into(),
            &[r"\xd6\xd0"],
        ),
        (
            "deserializer.outputCharset = ISO-8859-1",
            "é\n中\n".into(),
            &[r"\xe9", "{flumen.undecoded=true} 中"],
        ),
        ("decodeErrorPolicy = REPLACE", b"a\xFFb\n".into(), &["a\u{fffd}b"]),
        (
            "pollDelay = 500",
            utf16("\u{feff}no charset\r\nis set", u16::to_le_bytes),
            &["no charset", "is set"],
        ),
        ("inputCharset = EUC_KR", "\u{feff}UTF-8 한".into(), &["UTF-8 한"]),
        (
            "inputCharset = GBK\nsources.r.deserializer.maxLineLength = 3",
            b"a\xC8\xD5\xB1\xBE\xD3\xEF\xC8\xD5\n\xD3\xEF\xD3\xEF\xD3\xEF\n".into(),
            &["{flumen.continued=true} a日本", "语日", "语语语"],
        ),
        ("decodeErrorPolicy = IGNORE", b"a\xFFb\n".into(), &["ab"]),
        ("inputCharset = UTF-16", utf16("\u{feff}上\u{a0a}\r\n😀", u16::to_le_bytes), &["上\u{a0a}", "😀"]),
        ("inputCharset = UTF-16BE", utf16("a\n\u{a00}\n", u16::to_be_bytes), &["a", "\u{a00}"]),
        ("inputCharset = UTF-16LE", utf16("一\nb\n", u16::to_le_bytes), &["一", "b"]),
    ];
    let sites = cases.each_ref().map(|(keys, ..)| spooling(&format!("sources.r.{keys}")));
    sites.iter().zip(&cases).for_each(|(site, (_, content, _))| put(site, "a", content, 9));
    for (site, (keys, _, expected)) in sites.iter().zip(cases) {
        site.drain();
        assert_eq!(site.events(), expected, "{keys}");
    }
}

#[test]
fn a_blob_is_a_whole_file_and_past_its_limit_is_split_and_marked() {
    let site = spooling(
        "sources.r.deserializer = org.apache.flume.sink.solr.morphline.BlobDeserializer$Builder
        sources.r.deserializer.maxBlobLength = 8",
    );
    put(&site, "a", "\0\0a\r\nb\n", 30);
    put(&site, "b", "", 20);
    put(&site, "c", "0123456789", 10);
    site.drain();
    assert_eq!(site.events(), ["\0\0a\r\nb\n", "{flumen.continued=true} 01234567", "89"]);
}

const SCHEMA: &str = r#"{"type":"record","name":"Visit","namespace":"web","doc":"One","fields":[
    {"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
    {"name":"tags","type":{"type":"map","values":{"type":"array","items":"double"}}},
    {"name":"key","type":{"type":"fixed","name":"Key","namespace":"ids","size":2}},
    {"name":"kind","type":{"type":"enum","name":"Kind","symbols":["A","B"]},"default":"A"},
    {"name":"from","type":["null","Visit"]}]}"#;

/// A container of several blocks, and its records.
pub fn container(codec: Codec, count: i64) -> (Vec<u8>, Vec<Vec<u8>>) {
    let visit = |at: i64, from| {
        let tags = Value::Map([("a".into(), Value::Array(vec![Value::Double(0.5); at as usize % 3]))].into());
        let fields = [
            ("at", Value::TimestampMillis(1 << 40 | at << 13 | 0x1FFF)),
            ("tags", tags),
            ("key", Value::Fixed(2, b"ab".into())),
            ("kind", Value::Enum(1, "B".into())),
            ("from", from),
        ];
        Value::Record(fields.map(|(name, value)| (name.to_owned(), value)).into())
    };
    let schema = Schema::parse_str(SCHEMA).unwrap();
    let (mut writer, mut records) = (Writer::with_codec(&schema, Vec::new(), codec).unwrap(), Vec::new());
    let datums = apache_avro::writer::datum::GenericDatumWriter::builder(&schema).build().unwrap();
    for at in 0..count {
        let value = visit(at, Value::Union(1, visit(7, Value::Union(0, Value::Null.into())).into()));
        writer.append_value_ref(&value).unwrap();
        records.push(datums.write_value_to_vec(value).unwrap());
    }
    (writer.into_inner().unwrap(), records)
}

#[test]
fn avro_records_are_passed_on_as_their_bytes_and_a_cut_container_goes_on_when_it_is_whole() {
    let (site, mut expected) = (spooling("sources.r.deserializer = AVRO"), Vec::new());
    for (index, codec) in ["deflate", "snappy", "bzip2", "zstandard", "null"].into_iter().enumerate() {
        let (file, records) = container(codec.parse().unwrap(), 1500);
        put(&site, codec, &file[..file.len() - usize::from(codec == "null")], 20 - index as u64);
        expected.extend(
            records
                .iter()
                .map(|record| show([("flume.avro.schema.hash", "8258726a39415487")].into_iter(), record)),
        );
        fs::write(site.path("last"), &file[file.len() - 1..]).unwrap();
    }
    put(&site, "text", "no container\n", 30);
    Finished::of(site.agent().arg("--drain")).assert_says(1, &["it has no header", "is cut, damaged"]);
    assert!((6001..7500).contains(&site.events().len()));
    fs::remove_file(site.path("in/text")).unwrap();
    site.append("in/null", fs::read(site.path("last")).unwrap());
    site.drain();
    assert_eq!(site.events()[0], expected[0]);
    assert!(site.events() == expected);
}

#[test]
fn kills_leave_spooled_files_exact_in_two_channels() {
    for keys in ["sources.r.pollDelay = 20", "sources.r.deletePolicy = immediate"] {
        let (site, mut input) = (Site::new(&[SPOOL, TO_FILES, SECOND_CHANNEL, keys]), String::new());
        thread::scope(|scope| {
            let killer = scope.spawn(|| kill_often(&site, 40, 200));
            for file in (0..400).take_while(|_| !killer.is_finished()) {
                let text = lines(file, 0..[1, 40, 9000][file % 3]);
                // Some lack their last line feed.
                let content = &text.as_bytes()[..text.len() - file % 2];
                put(
                    &site,
                    &format!("{file}.log"),
                    if file % 5 == 0 { gzip(content) } else { content.into() },
                    0,
                );
                input += &text;
                sleep(Duration::from_millis(60));
            }
        });
        site.drain();
        assert_exact(&site.output(), &input);
        assert_exact(&output_in(&site.path("second")), &input);
        assert!(names(&site).iter().all(|name| name.ends_with(".COMPLETED") && keys.contains("poll")));
    }
}

#[test]
fn an_event_of_several_lines_ends_before_a_line_that_is_split_and_at_the_files_end() {
    let site = spooling("sources.r.multiline.start = ^a\nsources.r.deserializer.maxLineLength = 9");
    put(&site, "a", "a\n1\n0123456789\na\n2", 9);
    site.drain();
    assert_eq!(site.events(), ["a\n1", "{flumen.continued=true} 012345678", "9", "a\n2"]);
}
