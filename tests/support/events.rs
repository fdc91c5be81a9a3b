//! Logs with events of chosen times.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use flumen_wal::{Batch, Change, Log, Options};

use super::lines::lines;
use super::{Site, files_in};

/// 2020-03-01 at midnight, UTC.
const FIRST_DAY_MS: i64 = 1_583_020_800_000;

/// Keeps events as old as these.
pub const FOR_EVER: &str = "channels.c.retentionSeconds = 9999999999";

pub fn time_ms(hour: u64) -> i64 {
    FIRST_DAY_MS + 3_600_000 * hour as i64
}

pub fn open(site: &Site) -> Log {
    let options = Options {
        min_free_bytes: Some(0),
        retention_time: Duration::MAX,
        segment_bytes: 64 << 10,
        ..Options::default()
    };
    Log::open(&site.path("data/c"), options).unwrap()
}

/// Appends `count` lines for each of some hours, counted from the first day's start. Returns them.
pub fn append_hours(site: &Site, hours: Range<u64>, count: u64) -> String {
    let log = open(site);
    for hour in hours.clone() {
        for part in lines(hour, 0..count).split_inclusive('\n').collect::<Vec<_>>().chunks(1000) {
            let text = part.concat();
            let mut batch = Batch::of_lines(text.as_bytes());
            batch.set_time(time_ms(hour));
            log.append(&batch, &[]).unwrap();
        }
    }
    hours_of(hours, count)
}

pub fn hours_of(hours: Range<u64>, count: u64) -> String {
    hours.map(|hour| lines(hour, 0..count)).collect()
}

/// Appends ten lines for each of three hours, and spoils those of the second.
pub fn append_and_damage(site: &Site) {
    (0..3).for_each(|hour| drop(append_hours(site, hour..hour + 1, 10)));
    let segment = File::options().write(true).open(&files_in(&site.path("data/c"))[1]).unwrap();
    segment.write_all_at(b"?", 300).unwrap();
}

/// Lets retention remove all that the log has now.
pub fn expire(site: &Site) {
    let options = Options { retention_time: Duration::ZERO, min_free_bytes: Some(0), ..Options::default() };
    let log = Log::open(&site.path("data/c"), options).unwrap();
    log.append(&Batch::new(), &[Change::Deliver(log.offsets().into())]).unwrap();
    log.maintain().unwrap();
    assert!(log.offsets().is_empty());
}
