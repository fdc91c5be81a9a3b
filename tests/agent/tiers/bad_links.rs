//! Through a link that cuts, drops replies, stalls and goes silent, with both ends killed at random.

use std::thread::sleep;
use std::time::Duration;

use super::Collector;
use crate::support::lines::{assert_exact, lines};
use crate::support::link::Fault;
use crate::support::{TO_FILES, wait_until};

const IMPATIENT: &str = "sinks.k.request-timeout = 1000\nsinks.k.connect-timeout = 1000";

/// Each blow comes while lines are on their way.
fn survive(blows: u64, lines_per_blow: u64) {
    let mut collector = Collector::start("avro", TO_FILES);
    let sender = collector.sender("avro", IMPATIENT);
    let (mut agent, mut rng) = (sender.start(), fastrand::Rng::with_seed(blows));
    for blow in 0..blows {
        let before = collector.link.forwarded_bytes();
        sender.append("in/app.log", lines("a", blow * lines_per_blow..(blow + 1) * lines_per_blow));
        // The lines take over a byte each.
        let moment = before + rng.u64(1..lines_per_blow);
        for _ in (0..6000).take_while(|_| collector.link.forwarded_bytes() < moment) {
            sleep(Duration::from_micros(500));
        }
        match if blow < 6 { blow } else { rng.u64(..6) } {
            0 => collector.link.strike(Fault::Cut),
            1 => collector.link.strike(Fault::DropReplies),
            2 => collector.link.strike(Fault::Stall(Duration::from_millis(rng.u64(500..2000)))),
            3 => collector.link.strike(Fault::Silence),
            4 => collector.restart(),
            _ => {
                assert!(!agent.log().contains("panicked"));
                drop(agent);
                agent = sender.start();
            }
        }
    }
    drop(agent);
    sender.drain();
    wait_until("the collector has delivered", || collector.site.backlog() == Some(0));
    assert_exact(&collector.site.output(), &lines("a", 0..blows * lines_per_blow));
}

#[test]
fn lines_arrive_once_and_in_order() {
    survive(12, 20_000);
}

#[test]
#[ignore = "needs a release build"]
fn ten_million_lines_arrive_once_and_in_order() {
    survive(80, 125_000);
}

#[test]
fn an_attempt_that_began_in_a_silence_does_not_hold_up_the_next() {
    let collector = Collector::start("avro", "");
    let sender = collector.sender("avro", "sinks.k.connect-timeout = 3600000");
    collector.link.stay(Some(Fault::Silence));
    sender.append("in/app.log", lines("a", 0..10));
    let _agent = sender.start();
    wait_until("it has tried", || collector.link.accepted() > 0);
    collector.link.stay(None);
    assert_eq!(collector.site.wait_for_events(10).len(), 10);
}

#[test]
fn a_silent_peer_is_reported_and_does_not_hold_up_a_stop() {
    let collector = Collector::start("avro", "");
    let sender =
        collector.sender("avro", "sinks.k.request-timeout = 3600000\nsinks.k.connect-timeout = 1000");
    collector.link.stay(Some(Fault::Silence));
    sender.append("in/app.log", lines("a", 0..10));
    let agent = sender.start();
    agent.wait_for_log(&format!("cannot connect to 127.0.0.1:{}: no answer in 1s", collector.link.port));
    collector.link.stay(None);
    agent.wait_for_log("sink k has recovered");
    collector.link.strike(Fault::DropReplies);
    sender.append("in/app.log", lines("a", 10..20));
    collector.site.wait_for_events(20);
    assert!(!agent.stop().contains("stopped without finishing"));
    sender.drain();
    assert_eq!(collector.lines(), lines("a", 0..20));
}
