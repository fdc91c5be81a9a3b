//! The `seq` source, and Flume's `StressSource`.

use crate::support::lines::kill_often;
use crate::support::{SECOND_CHANNEL, Site, TO_FILES, TO_NOWHERE, output_in};

#[test]
fn a_sequence_resumes_after_kills_in_both_its_channels() {
    let site =
        Site::new(&["sources.r.type = seq\nsources.r.totalEvents = 1500000", TO_FILES, SECOND_CHANNEL]);
    kill_often(&site, 12, 120);
    site.drain();
    site.drain().assert_says(0, &["delivered 0 events"]);
    for output in [site.output(), output_in(&site.path("second"))] {
        assert!(output.lines().map(|line| line.parse::<u64>().unwrap()).eq(0..1_500_000));
    }
}

#[test]
fn a_stress_source_keeps_to_its_size_and_total_and_an_endless_one_is_not_drained() {
    let stress = "sources.r.type = org.apache.flume.source.StressSource\nsources.r.size = 3";
    let site = Site::new(&[
        stress,
        "sources.r.maxTotalEvents = 25\nsources.r.maxEventsPerSecond = 1000",
        TO_NOWHERE,
    ]);
    site.drain();
    assert_eq!(site.events(), ["\x7f\x7f\x7f"; 25]);
    Site::new(&[stress, TO_NOWHERE]).drain().assert_says(0, &["delivered 0 events"]);
}
