//! Configuration files as people write them, and what is said of their mistakes.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use flumen::config::{Entries, Lookups, parse, substitute};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{Finished, Site, TAIL, TO_FILES};

fn check(keys: &str) -> Finished {
    Finished::of(&mut Site::new(&[TAIL, TO_FILES, keys]).flumen(&["check", "-f", "agent.conf"]))
}

fn values(entries: Entries) -> BTreeMap<String, String> {
    entries.into_iter().map(|(key, entry)| (key, entry.value)).collect()
}

fn parsed(bytes: impl AsRef<[u8]>) -> Entries {
    let mut entries = Entries::new();
    parse(bytes.as_ref(), Path::new("test"), &mut entries, &mut Vec::new());
    entries
}

#[test]
fn an_error_names_file_line_and_key_and_stops_the_start_with_2() {
    let site = Site::new(&[
        TAIL,
        TO_FILES,
        "sinks.k.hdfs.rollSize = 128MB\nsinks.k.hdfs.roundUnit = minutes\nsinks.k.hdfs.rolCount = 1",
    ]);
    let expected = "\
agent.conf:16: error: a.sinks.k.hdfs.rollSize: \"128MB\" is not a whole number; write digits only, with no unit
agent.conf:17: error: a.sinks.k.hdfs.roundUnit: \"minutes\" is not one of second, minute, hour; did you mean minute?
agent.conf:18: warning: a.sinks.k.hdfs.rolCount: unknown key, ignored; did you mean hdfs.rollCount?
error: the configuration has 2 errors
";
    let finished = Finished::of(&mut site.agent());
    assert_eq!((finished.code, finished.stderr.as_str()), (Some(2), expected));
    assert!(!site.path("data").exists());
}

#[test]
fn what_cannot_work_is_refused_with_the_edit_to_make() {
    let cases = [
        ("sinks.k.type = hfds", "did you mean hdfs?"),
        ("sinks.k.type = elasticsearch", "Flume's elasticsearch is not available"),
        ("sinks.k.type = com.example.MySink", "there is no JVM"),
        ("sinks.k.type =", "a.sinks.k.type: must be set"),
        ("sinks.k.channel = c1", "did you mean c?"),
        ("sinks.k.channel =\nsinks.k.channels = c", "did you mean channel?"),
        ("sources.r.channels = c, d", "separate names with spaces"),
        ("sinks.k.hdfs.rollCount = 0 # off", "a comment needs a line of its own"),
        ("sinks.k.hdfs.round = yes", "neither true nor false"),
        ("sinks.k.hdfs.round = true\nsinks.k.hdfs.roundValue = 90", "must be from 1 to 60"),
        ("sinks.k.hdfs.fileType = CompressedStream", "must name a codec"),
        ("sinks.k.hdfs.path = file://logs/web", "three slashes"),
        ("sinks.k.hdfs.path = hdfs://%{host}/logs", "without escapes"),
        ("sinks.k.hdfs.path = hdfs://127.0.0.1/%H:%M", "no colon"),
        ("sinks.k.hdfs.path = file:///%[hostname]", "is not one of %[localhost]"),
        ("sinks.k.hdfs.timeZone = Europe/Pari", "did you mean Europe/Paris?"),
        ("sinks.k.hdfs.kerberosKeytab = /k", "a security key is never ignored"),
        ("channels.c.encryption.activeKey = k", "cannot be encrypted"),
        ("sources.r.filegroups.g = /var/log/*.log", "write .*.log"),
        ("sources.r.filegroups.g = /var/log/(", "is not a regular expression"),
        ("sources.r.interceptors = i", "a.sources.r.interceptors.i.type: must be set to one of "),
        ("sources.r.selector.type = multiplexing", "selector.default: must be set, or else a mapping"),
        ("sinks = \"k\"", "write names without"),
        ("channels = ../c", "cannot be a name"),
        ("x = ${a.y}\ny = ${a.x}", "form a cycle"),
        (r"x = \u12", "four hex digits"),
    ];
    cases.iter().for_each(|(keys, message)| check(keys).assert_says(2, &[message]));
}

#[test]
fn what_is_ignored_is_pointed_out() {
    let cases = [
        ("sinks.k.rollCount = 5", "did you mean hdfs.rollCount?"),
        ("sinks.k.hdfs.serializer = text", "did you mean serializer?"),
        ("sinks.k.hdfs.rollsize = 5", "did you mean hdfs.rollSize?"),
        ("sinks = k k2", "k2 has no keys"),
        ("sources.ri.batchSize = 5", "ri is not listed in sources, so its keys are ignored; did you mean r?"),
        ("sink.k.type = null", "did you mean sinks?"),
        ("sources.r.headers.h.a = b", "h is not in filegroups"),
        (r"sources.r.filegroups.g = /tmp/\d+", r"a regular expression needs \\d"),
        ("sources.r.filegroups.g = {dir}/in/app*.log", "any text is .*"),
        ("sources.r.filegroups.g = {dir}/in", "is a folder; write"),
        ("sources.r.filegroups.g = {dir}/in/.*log # web", "a comment needs a line of its own"),
        ("sinks.k.hdfs.filePrefix = ${HOME}", "the variable is ${env:HOME}"),
        ("channels = c d\nchannels.d.type = memory", "no sink takes from d"),
        ("sinks.k.\x1b[2J = 1", r"\u{1b}[2J"),
    ];
    cases.iter().for_each(|(keys, message)| check(keys).assert_says(0, &["warning", message]));
    assert_eq!(check("channels.c.capacity = 1\nsinks.k.hdfs.batchSize = 5\nsinks.k.type = HDFS").stderr, "");
}

#[test]
fn only_the_chosen_agent_is_checked() {
    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("agent.conf", "b.sinks = k\nb.sinks.k.type = broken ${nothing}\\u\n");
    let finished = Finished::of(&mut site.flumen(&["check", "-f", "agent.conf", "-n", "a"]));
    assert_eq!((finished.code, finished.stderr.as_str()), (Some(0), ""));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "a.sinks = k \\\n  l\na.sinks.k.prefix = café\n";
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace('\n', " \t\n").into_bytes(),
        clean.replace(" = ", "\u{a0}:\u{3000}").into_bytes(),
        clean.replace('é', r"\u00E9").into_bytes(),
        format!("\n// note \\\n! note\n  # note\n\n{}", clean.trim_end()).into_bytes(),
        [b"# \xD6\xD0\xCE\xC4 in GBK\n", clean.as_bytes()].concat(),
        utf16,
    ];
    let expected =
        BTreeMap::from([("a.sinks".into(), "k l".into()), ("a.sinks.k.prefix".into(), "café".into())]);
    for variant in variants {
        assert_eq!(values(parsed(&variant)), expected, "{:?}", String::from_utf8_lossy(&variant));
    }
    assert_eq!(parsed(r"a.b = \uD83D\uDE00")["a.b"].value, "😀");
    assert_eq!(parsed("a.b = \\ \na.c = 1").keys().collect::<Vec<_>>(), ["a.c"]);

    let site = Site::new(&[TAIL, TO_FILES]);
    site.append("agent.conf", b"a.sinks.k.hdfs.filePrefix = caf\xE9\n");
    Finished::of(&mut site.agent()).assert_says(2, &["save the file as UTF-8"]);
}

#[test]
fn references_resolve_as_in_flume() {
    let resolve = |value: &str, system: &[(&str, &str)]| {
        let own = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect::<HashMap<_, _>>()
        };
        let now = "2021-03-04T05:06:07.089+00:00[UTC]".parse().unwrap();
        let lookups = Lookups {
            environment: own(&[("HOST", "web1"), ("WHICH", "HOST"), ("EMPTY", "")]),
            system: own(system),
            now,
        };
        let filters = "a.configfilters = e x\na.configfilters.e.type = env\na.configfilters.x.type = external\na.configfilters.x.command = echo got";
        let entries = parsed(format!("base = /logs/${{env:HOST}}\n{filters}\na.key = {value}"));
        values(substitute(&entries, "a", &lookups, &mut Vec::new())).remove("a.key")
    };
    let cases = [
        ("${env:HOST}:${sys:port}", "web1:80"),
        ("${base}/x", "/logs/web1/x"),
        ("${env:${env:WHICH}}", "web1"),
        ("${env:UNSET:-${env:HOST}}", "web1"),
        ("${env:UNSET} ${HOST} ${open", "${env:UNSET} ${HOST} ${open"),
        ("$${env:HOST} %{host}", "${env:HOST} %{host}"),
        ("${date:yyyy-MM-dd'T'HH:mm:ss.SSS}", "2021-03-04T05:06:07.089"),
        ("${e['HOST']} ${e[\"HOST\"]} ${x[key]} ${e[UNSET]}", "web1 web1 got key ${e[UNSET]}"),
    ];
    for (value, expected) in cases {
        assert_eq!(resolve(value, &[("port", "80")]).as_deref(), Some(expected));
    }
    assert_eq!(resolve("${env:EMPTY}", &[]), None);
    let resolver = ("propertiesImplementation", "org.apache.flume.node.EnvVarResolverProperties");
    assert_eq!(resolve("${HOST}", &[resolver]).as_deref(), Some("web1"));
}

#[test]
fn references_that_explode_are_refused_within_a_cap_on_memory_and_time() {
    let site = Site::new(&[]).with_ulimit("-v 1000000 -t 60");
    let doubling: String =
        (1..31).map(|level| format!("v{level} = ${{v{0}}}${{v{0}}}\n", level - 1)).collect();
    for text in [
        format!("v0 = {}\n{doubling}a.sinks = ${{v30}}", "x".repeat(10_000)),
        format!("a.sinks = {}{}", "${".repeat(100_000), "}".repeat(100_000)),
    ] {
        fs::write(site.path("agent.conf"), text).unwrap();
        Finished::of(&mut site.agent()).assert_says(2, &["a.sinks: ", "references"]);
    }
}

#[test]
fn a_flood_of_keys_gets_a_hundred_warnings_or_a_refusal_within_a_cap_on_memory_and_time() {
    for (count, code, lines) in [(20_000, 0, 100), (30_000, 2, 1)] {
        let keys: String =
            (0..count).map(|n| format!("sources.r.headers.g.h{n} = 1\nsinks.k.unknown{n} = 1\n")).collect();
        let site = Site::new(&[TAIL, TO_FILES, &keys]).with_ulimit("-v 1000000 -t 60");
        let finished = Finished::of(&mut site.flumen(&["check", "-f", "agent.conf"]));
        assert_eq!((finished.code, finished.stderr.lines().count()), (Some(code), lines));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_another_library_writes_is_read_back(map in prop::collection::hash_map("[a-z][a-z.=: #]{0,8}[a-z]", r"[!-~]([ -~\t\n]{0,20}[!-~])?", 0..8)) {
        let mut bytes = Vec::new();
        java_properties::write(&mut bytes, &map).unwrap();
        prop_assert_eq!(values(parsed(bytes)), map.into_iter().collect::<BTreeMap<_, _>>());
    }

    #[test]
    fn another_library_reads_the_same(text in r"((k[a-c]( = |:| |=)([a-c=:#]|\\t|\\\\|\\:|\\u0041|\\\n +a)*| #x=y|!x\\)\r?\n){0,6}") {
        let theirs = java_properties::read(text.as_bytes()).unwrap().into_iter().map(|(key, value)| (key, value.trim().to_owned()));
        prop_assert_eq!(values(parsed(&text)), theirs.filter(|(_, value)| !value.is_empty()).collect::<BTreeMap<_, _>>());
    }
}
