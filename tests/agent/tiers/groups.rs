//! Groups of `avro` sinks, whose collectors fail with calls on their way.

use std::collections::BTreeSet;

use super::{Collector, sending};
use crate::groups::{send, wait_until_delivered, wait_until_the_second_stands_by};
use crate::support::Site;
use crate::support::lines::{assert_exact, lines};
use crate::support::link::Fault;
use crate::support::wait_until;

fn pair(processor: &str, keys: &str) -> (Site, [Collector; 2]) {
    let collectors = [(); 2].map(|()| Collector::start("avro", ""));
    let group = format!(
        "sinks = k l\nsinks.l.channel = c\n{}\nsinkgroups = g\nsinkgroups.g.sinks = k l
        sinkgroups.g.processor.type = {processor}\n{keys}",
        sending("l", "avro", collectors[1].link.port)
    );
    (collectors[0].sender("avro", &group), collectors)
}

#[test]
fn a_silent_collector_is_left_and_holds_up_neither_a_stop_nor_a_drain_nor_its_own_return() {
    let keys = "sinks.k.connect-timeout = 2000\nsinkgroups.g.processor.maxpenalty = 100";
    let (site, [first, second]) = pair("failover", keys);
    first.link.stay(Some(Fault::Silence));
    let agent = site.start_ready();
    let mut standby = send(&site, 0..1000);
    assert!(!agent.stop().contains("stopped without finishing"));
    standby += &lines(0, 1000..2000);
    site.append("in/app.log", lines(0, 1000..2000));
    site.drain();

    let _agent = site.start_ready();
    standby += &send(&site, 2000..3000);
    first.link.stay(None);
    wait_until_the_second_stands_by(&site);
    let preferred = send(&site, 3000..4000);
    assert_exact(&first.lines(), &preferred);
    assert_exact(&second.lines(), &standby);
}

#[test]
fn balanced_collectors_that_are_killed_in_turn_miss_nothing() {
    const LINES: u64 = 20_000;
    let (site, mut collectors) = pair("load_balance", "");
    let _agent = site.start_ready();
    for round in 0..6 {
        let forwarded =
            |collectors: &[Collector; 2]| collectors.each_ref().map(|one| one.link.forwarded_bytes());
        let before = forwarded(&collectors);
        site.append("in/app.log", lines(0, round * LINES..(round + 1) * LINES));
        wait_until("calls are on their way", || forwarded(&collectors) != before);
        collectors[round as usize % 2].restart();
    }
    wait_until_delivered(&site, 6 * LINES);
    let (output, input) = (collectors.each_ref().map(Collector::lines).concat(), lines(0, 0..6 * LINES));
    assert!(BTreeSet::from_iter(output.lines()) == BTreeSet::from_iter(input.lines()));
}
