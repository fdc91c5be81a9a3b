//! The migration guide's replacements for Java plug-ins do their jobs.

use std::fs;

use crate::docs::REPOSITORY;
use crate::spooldir::put;
use crate::support::{Site, TO_NOWHERE};

/// The keys under a heading of the guide, with the site's `in` for their folder.
pub fn replacement_for(heading: &str) -> String {
    let guide = fs::read_to_string(format!("{REPOSITORY}/docs/migrating.md")).unwrap();
    let section = guide.split_once(&format!("### {heading}\n")).unwrap().1;
    section.split("```").nth(1).unwrap().trim_start_matches("properties").replace("/var/log/app", "{dir}/in")
}

fn site_with(heading: &str) -> Site {
    Site::new(&[&replacement_for(heading).replace("a1.sources.r1.", "sources.r."), TO_NOWHERE])
}

#[test]
fn one_file_goes_on_at_its_offset_in_its_charset() {
    let site = site_with("One file, with an offset");
    site.append("in/access.log", [&[b'\n'; 4096][..], b"\xD6\xD0\n"].concat());
    site.drain();
    assert_eq!(site.events(), ["中"]);
}

#[test]
fn the_date_in_a_files_name_becomes_headers() {
    let site = site_with("Headers from the file's name");
    put(&site, "web.2027-01-02-03.log", "line\n", 0);
    site.drain();
    let event = site.events().concat();
    let (start, end) = (
        "{day=02, file=web.2027-01-02-03.log, filename=web.2027-01-02-03, host=",
        ", hour=03, month=01, year=2027} line",
    );
    assert!(event.starts_with(start) && event.ends_with(end), "{event}");
}

#[test]
fn an_hourly_file_is_taken_once_its_hour_is_over() {
    let site = site_with("An hourly file, once its hour is over");
    put(&site, "app.2027010203.log", "over\n", 3700);
    put(&site, "app.2027010204.log", "written at its start, and quiet since\n", 3500);
    site.drain();
    assert_eq!(site.events(), ["over"]);
    assert!(site.path("in/app.2027010203.log").exists());
}

#[test]
fn the_latest_file_is_followed() {
    let site = site_with("The file that was modified last");
    put(&site, "a.log", "old\n", 20);
    put(&site, "b.log", "latest\n", 10);
    site.drain();
    put(&site, "c.log", "next\n", 0);
    site.drain();
    assert_eq!(site.events(), ["latest", "next"]);
}
