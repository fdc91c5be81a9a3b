//! One configuration, with a source for each case, through Flume and through us.

use std::collections::BTreeMap;

use crate::support::{Site, TO_FILE_ROLL, wait_until};

/// `~` stands for a line feed, which the first interceptor puts in.
const TEXTS: &str = "abc ABC aab Aa a.b a11 abcd aaaaaa bb\n\
    10.0.12.7 - k=v_1,\t\"q\" 'r' {\"key\": [x]} <a-b> a&b ^$+/#: ab 1 e\n\
    École école ſ K αβ 中文 ٣ 😀 a\u{a0}b\u{3000}c\n\
    one~two~\n\
    one\r~two\r~\n\
    a\rb\u{85}c\u{2028}d~~e\n\
    ~\n\
    \n";

const CHAINS: [&str; 7] = [
    "0.type = host\n1.type = HOST\n1.useIP = false\n1.hostHeader = name",
    "0.type = static\n1.type = static\n1.value = kept\n2.type = static\n2.key = k",
    "0.type = static\n0.key = t\n1.type = timestamp\n1.headerName = t\n1.preserveExisting = true",
    "0.type = static\n0.key = a\n1.type = static\n1.key = ab\n2.type = static\n2.key = c\n3.type = timestamp\n\
     4.type = remove_header\n4.matching = a|t.*\n4.fromList = x ; c\n4.fromListSeparator = \\s*;\\s*",
    "0.type = regex_filter\n0.regex = b\n1.type = regex_filter\n1.regex = ^\\d\n1.excludeEvents = true",
    "0.type = org.apache.flume.interceptor.SearchAndReplaceInterceptor$Builder\n\
     0.searchPattern = (?<first>a)(b)?\n0.replaceString = \\$${first}x$21\\\\\n\
     1.type = search_replace\n1.searchPattern = \\s",
    "0.type = regex_extractor\n0.regex = (\\w+)\\.(\\w+)(.)\n0.serializers = s t\n0.serializers.s.name = one\n\
     0.serializers.t.name = two\n\
     0.serializers.t.type = org.apache.flume.interceptor.RegexExtractorInterceptorPassThroughSerializer",
];

struct Case {
    name: String,
    /// The keys of interceptors that are named 0, 1 and so on.
    keys: String,
    input: String,
    /// Whether Flume fails on it, and so delivers nothing.
    is_bad: bool,
}

fn rows(table: &str) -> impl Iterator<Item = (&str, bool)> {
    let rows = table.lines().filter(|row| !row.starts_with("# "));
    rows.map(|row| row.strip_prefix("! ").map_or((row, false), |row| (row, true)))
}

fn regex_case((regex, is_bad): (&str, bool)) -> Case {
    let groups = if regex.starts_with('(') && !regex.starts_with("(?") { "|$1" } else { "" };
    let keys = format!(
        "0.type = search_replace\n0.searchPattern = ~()\n0.replaceString = $1<LF>$1\n\
         1.type = search_replace\n1.searchPattern = {regex}\n1.replaceString = «$0{groups}»\n\
         2.type = search_replace\n2.searchPattern = \\n\n2.replaceString = ~"
    );
    // Java also finds the empty text between the halves of a surrogate pair.
    let splits_pairs = ["a|", "x*", "(a)?(b)?", r"\B."].contains(&regex);
    let input = if splits_pairs { TEXTS.replace('😀', "") } else { TEXTS.into() };
    Case { name: regex.into(), keys, input, is_bad }
}

fn date_case((row, is_bad): (&str, bool)) -> Case {
    let (pattern, text) = row.split_once(" | ").unwrap();
    let keys = format!(
        "0.type = regex_extractor\n0.regex = (.+)\n0.serializers = s\n0.serializers.s.name = timestamp\n\
         0.serializers.s.type = org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer\n\
         0.serializers.s.pattern = {pattern}"
    );
    Case { name: row.into(), keys, input: format!("{text}\n"), is_bad }
}

/// Flume reads its configuration as Latin-1.
fn escaped(value: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x80) if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.encode_utf16().map(escape).collect::<String>().replace("<LF>", "\\n")
}

fn site_of<'a>(cases: impl IntoIterator<Item = (usize, &'a Case)>) -> Site {
    let (site, mut keys, mut sources) = (Site::new(&[]), String::new(), String::new());
    for (number, case) in cases {
        site.append(&format!("in/{number}"), &case.input);
        let names = Vec::from_iter((0..case.keys.matches(".type").count()).map(|name| name.to_string()));
        let names = names.into_iter().filter(|name| case.keys.contains(&format!("{name}.type")));
        let own = format!(
            "type = taildir\nchannels = c\nfilegroups = g\nfilegroups.g = {{dir}}/in/{number}\n\
             positionFile = {{dir}}/{number}.json\nheaders.g.case = {number}\ninterceptors = {}",
            Vec::from_iter(names).join(" ")
        );
        keys.extend(own.lines().map(|key| format!("sources.r{number}.{key}\n")));
        keys.extend(
            case.keys.lines().map(|key| format!("sources.r{number}.interceptors.{}\n", escaped(key))),
        );
        sources += &format!(" r{number}");
    }
    let rest = "channels.c.type = memory\nchannels.c.capacity = 100000\n\
                sinks.k.sink.serializer = header_and_text\nsinks.k.sink.rollInterval = 0";
    site.configure(&[TO_FILE_ROLL, rest, &keys, &format!("sources ={sources}")]);
    site
}

/// Each case's events, with their headers sorted.
fn events_by_case(site: &Site) -> BTreeMap<usize, Vec<String>> {
    let mut events = BTreeMap::<_, Vec<_>>::new();
    for line in site.output().split_terminator('\n') {
        let (headers, body) = line[1..].split_once("} ").unwrap();
        let mut headers = Vec::from_iter(headers.split(", "));
        headers.sort();
        let case = headers.iter().find_map(|header| header.strip_prefix("case=")).unwrap();
        events.entry(case.parse().unwrap()).or_default().push(format!("{headers:?} {body}"));
    }
    events
}

#[test]
#[ignore = "needs Java and Maven"]
fn interceptors_do_what_flumes_do() {
    let chain =
        |keys: &str| Case { name: keys.into(), keys: keys.into(), input: TEXTS.into(), is_bad: false };
    let regexes = rows(include_str!("../../flume/regexes.txt")).map(regex_case);
    let dates = rows(include_str!("../../flume/dates.txt")).map(date_case);
    let cases = Vec::from_iter(CHAINS.into_iter().map(chain).chain(regexes).chain(dates));

    let theirs = site_of(cases.iter().enumerate());
    let mut flume = theirs.flume(&["-Duser.timezone=Europe/Paris", "-Dfile.encoding=UTF-8"]);
    let _flume = theirs.spawn(flume.stdout(std::process::Stdio::null()));

    let is_bad_regex = |case: &Case| case.is_bad && case.keys.contains("searchPattern");
    for case in cases.iter().filter(|case| is_bad_regex(case)) {
        site_of([(0, case)]).run("check").assert_says(2, &["is not a regular expression"]);
    }
    let ours = site_of(cases.iter().enumerate().filter(|(_, case)| !is_bad_regex(case)));
    crate::support::Finished::of(ours.agent().args(["--drain", "-Duser.timezone=Europe/Paris"]))
        .assert_says(0, &[]);
    let mut ours = events_by_case(&ours);
    // Where Flume sticks on a date, the event goes on here without the header.
    ours.retain(|number, events| !cases[*number].is_bad || events[0].contains("timestamp="));

    let (expected, began) = (ours.values().map(Vec::len).sum(), std::time::Instant::now());
    wait_until("Flume has delivered", || {
        theirs.output().matches('\n').count() >= expected || began.elapsed().as_secs() > 40
    });
    let theirs = events_by_case(&theirs);
    let mut differences = String::new();
    for (number, Case { name, is_bad, .. }) in cases.iter().enumerate() {
        let [ours, theirs] = [&ours, &theirs].map(|events| events.get(&number).cloned().unwrap_or_default());
        if ours != theirs || ours.is_empty() != *is_bad {
            let first = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
            differences += &format!("{name}: {} events against {}: {first:#?}\n", ours.len(), theirs.len());
        }
    }
    assert!(differences.is_empty(), "{differences}");
}
