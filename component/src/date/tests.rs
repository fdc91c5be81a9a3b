use super::*;

fn read(pattern: &str, text: &str, now: Option<&str>) -> Option<String> {
    let now_ms = now.map(|now| now.parse::<Timestamp>().unwrap().as_millisecond());
    let paris = TimeZone::get("Europe/Paris").unwrap();
    let time_ms = DatePattern::parse(pattern).unwrap().read_ms(text.as_bytes(), &paris, now_ms)?;
    Some(Timestamp::from_millisecond(time_ms).unwrap().to_string())
}

#[test]
fn dates_are_read_in_the_zone_unless_they_have_their_own() {
    let cases = [
        ("dd/MMM/yyyy:HH:mm:ss Z", "02/Jan/2027:03:04:05 -0130", "2027-01-02T04:34:05Z"),
        ("yyyyMMddHH", "2021070112", "2021-07-01T10:00:00Z"),
        ("EEEE, d MMMM yy h:mm a z", "Monday, 1 march 21 12:05 AM PST", "2021-03-01T08:05:00Z"),
        ("yyyy-MM-dd'T'HH:mm:ss.SSSSSSX", "2021-03-04T05:06:07.12Z", "2021-03-04T05:06:07.12Z"),
        ("yyyy-DDD ZZZ", "2020-366 Asia/Tokyo", "2020-12-30T15:00:00Z"),
        // The clocks skipped the first, and repeated the second.
        ("yyyy-MM-dd HH:mm", "2021-03-28 02:30", "2021-03-28T01:30:00Z"),
        ("yyyy-MM-dd HH:mm", "2021-10-31 02:30", "2021-10-31T00:30:00Z"),
    ];
    for (pattern, text, expected) in cases {
        assert_eq!(read(pattern, text, None).as_deref(), Some(expected), "{text}");
    }
    for bad in ["2021-02-29", "2021-13-01", "2021-01-01 ", "2021-01", "", "99999-01-01"] {
        assert_eq!(read("yyyy-MM-dd", bad, None), None, "{bad}");
    }
}

#[test]
fn a_missing_year_or_day_is_the_one_that_fits_the_present() {
    let cases = [
        ("MMM d HH:mm", "Dec 31 23:00", Some("2027-01-01T00:10:00Z"), "2026-12-31T22:00:00Z"),
        ("MMM d HH:mm", "Jan  1 01:00", Some("2026-12-31T22:00:00Z"), "2027-01-01T00:00:00Z"),
        ("MMM d HH:mm", "Feb 29 01:00", Some("2027-06-01T00:00:00Z"), "2024-02-29T00:00:00Z"),
        ("HH:mm", "23:59", Some("2026-12-31T23:10:00Z"), "2026-12-31T22:59:00Z"),
        ("MMM d HH:mm", "Feb 29 01:00", None, "2000-02-29T00:00:00Z"),
        ("HH:mm", "02:00", None, "1970-01-01T01:00:00Z"),
    ];
    for (pattern, text, now, expected) in cases {
        assert_eq!(read(pattern, text, now).as_deref(), Some(expected), "{text}");
    }
}

#[test]
fn what_is_written_is_read_back() {
    let zone = TimeZone::get("Australia/Lord_Howe").unwrap();
    for pattern in ["yyyyMMddHHmmssSSSZ", "EEE, d MMM yyyy hh 'o''clock' a, m:s.SSS Z"] {
        let pattern = DatePattern::parse(pattern).unwrap();
        for time_ms in (400_000_000_000..4_000_000_000_000).step_by(7_654_321_987) {
            let time = Timestamp::from_millisecond(time_ms).unwrap().to_zoned_datetime(zone.clone());
            let text = pattern.format(&time).unwrap();
            assert_eq!(pattern.read_ms(text.as_bytes(), &TimeZone::UTC, None), Some(time_ms), "{text}");
        }
    }
}

#[test]
fn an_unknown_letter_is_named() {
    assert!(DatePattern::parse("yyyy-MM-ddTHH").unwrap_err().ends_with("as text it is 'T'"));
}
