//! Interceptors in an agent. `ingest/tests/interceptors` has each one's cases.

mod flume;

use std::fs;

use flumen_component::HostName;

use crate::docs::REPOSITORY;
use crate::support::{Site, TAIL, TO_FILES};

/// A site whose source has these interceptors, with their keys as a user writes them.
fn site_with(names: &str, keys: &str, more: &str) -> Site {
    let keys = keys.lines().map(str::trim).filter(|key| !key.is_empty());
    let keys: String = keys.map(|key| format!("sources.r.interceptors.{key}\n")).collect();
    Site::new(&[TAIL, TO_FILES, &format!("sources.r.interceptors = {names}"), &keys, more])
}

/// The paths of the files in `out`, up to their counters.
fn stems(site: &Site) -> Vec<String> {
    site.out_files().iter().map(|path| path.rsplit_once('.').unwrap().0.to_owned()).collect()
}

#[test]
fn json_is_filed_by_its_own_time_and_fields_and_a_bad_line_costs_only_itself() {
    let site = site_with(
        "valid time fields",
        "valid.type = json_filter
         time.type = event_time
         time.jsonField = at
         fields.type = json_headers
         fields.fields.app = source.app",
        "sinks.k.hdfs.path = file://{dir}/out/%{app}\nsinks.k.hdfs.filePrefix = %Y%m%d",
    );
    let good = "{\"at\":\"2021-03-04T05:06:07Z\",\"source\":{\"app\":\"shop\"}}\n";
    let undated = "{\"at\":\"soon\",\"source\":{\"app\":\"undated\"}}\n".repeat(100);
    site.append("in/app.log", format!("{good}{{\"at\":\n{}\n{undated}{good}", "[".repeat(1 << 20)));
    let finished = site.drain();
    assert_eq!(site.output(), format!("{good}{good}{undated}"));
    assert_eq!(stems(&site)[0], "shop/20210304");
    let warning = "a.sources.r.interceptors.time does not set timestamp: cannot read \"soon\" as a time";
    assert_eq!(finished.stderr.matches(warning).count(), 1, "{}", finished.stderr);
    site.run("dead-letters").assert_says(0, &["2 dead letters", "the body is not JSON"]);
}

#[test]
fn a_files_name_and_the_host_make_the_path() {
    let site = site_with(
        "name host",
        r"name.type = regex_extractor
          name.header = file
          name.regex = ([^/]+)\\.(\\d{4})-(\\d\\d)-(\\d\\d)-(\\d\\d)\\.log$
          name.serializers = filename year month day hour
          name.serializers.filename.name = filename
          name.serializers.year.name = year
          name.serializers.month.name = month
          name.serializers.day.name = day
          name.serializers.hour.name = hour
          host.type = host",
        "sources.r.filegroups.g = {dir}/in/.*
         sources.r.fileHeader = true
         sinks.k.hdfs.path = file://{dir}/out/%{year}/%{month}/%{day}/%{hour}
         sinks.k.hdfs.filePrefix = %{filename}.%{host}",
    );
    site.append("in/web.2015-07-01-13.log", "one\n");
    site.drain();
    let host = HostName::Address.resolve().replace(':', "%3A");
    assert_eq!((stems(&site), site.output()), (vec![format!("2015/07/01/13/web.{host}")], "one\n".into()));
}

#[test]
fn a_named_group_in_a_replacement_is_no_unset_variable() {
    let keys = r"mask.type = search_replace
                 mask.searchPattern = \\d{12}(?<last>\\d{4})
                 mask.replaceString = ****${last}";
    let site = site_with("mask", keys, "");
    site.append("in/app.log", b"\xff card 4111111111111111\n");
    assert!(!site.drain().stderr.contains("${last}"));
    assert_eq!(fs::read(site.path("out").join(&site.out_files()[0])).unwrap(), b"\xff card ****1111\n");
}

#[test]
fn the_manuals_script_runs_and_check_finds_a_slip_in_it() {
    let manual = fs::read_to_string(format!("{REPOSITORY}/docs/interceptors.md")).unwrap();
    let script = manual.split_once("```lua\n").unwrap().1.split_once("```").unwrap().0;
    let site = site_with("scrub", "scrub.type = lua\nscrub.scriptFile = scrub.lua", "");
    site.run("check").assert_says(0, &["scrub.lua is not on this host"]);
    site.write("scrub.lua", script.replacen(" then", "", 1));
    site.run("check").assert_says(2, &["scrub.scriptFile: scrub.lua:3: 'then' expected"]);

    site.write("scrub.lua", script);
    site.append("in/app.log", "{\"level\":\"debug\"}\nplain\n42\n{\"level\":\"info\",\"password\":\"x\"}\n");
    site.drain();
    assert_eq!(site.output(), "{\"level\":\"info\"}\n");
    site.run("dead-letters").assert_says(0, &["2 dead letters", "not a JSON object"]);
}
