//! What is a repeat is dropped, and what is new is never taken for one.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Collector, sending};
use crate::support::lines::{assert_once, lines};
use crate::support::link::{Fault, Link, Shape};
use crate::support::{SECOND_CHANNEL, Site, wait_until};

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

/// Appends to its log, and delivers.
fn send(sender: &Site, text: &str) {
    sender.run_on("append", text).assert_says(0, &[]);
    sender.drain();
}

/// Has `text` stored by the collector, and the sender never told.
fn lose_the_reply(collector: &Collector, sender: &Site, text: &str) -> crate::support::Agent {
    let (agent, first) = (sender.start_ready(), lines("first", 0..1));
    sender.append("in/app.log", &first);
    wait_until("it is delivered", || collector.lines() == first && sender.backlog() == Some(0));
    collector.link.strike(Fault::DropReplies);
    sender.append("in/app.log", text);
    wait_until("it is stored", || collector.lines().len() == first.len() + text.len());
    agent
}

#[test]
fn a_batch_whose_reply_was_lost_is_stored_once_though_both_ends_are_killed() {
    let mut collector = Collector::start("avro", SECOND_CHANNEL);
    let sender = collector.sender("avro", "");
    drop(lose_the_reply(&collector, &sender, &lines("a", 0..20_000)));
    collector.restart();
    sender.append("in/app.log", lines("a", 20_000..20_010));
    assert!(sender.drain().stdout.contains("delivered 20"));
    let wanted = lines("first", 0..1) + &lines("a", 0..20_010);
    assert!(["c", "d"].iter().all(|channel| collector.site.events_of(channel).iter().eq(wanted.lines())));
}

#[test]
fn a_wiped_sender_begins_at_offset_0_and_is_heard() {
    let collector = Collector::start("avro", "");
    let sender = collector.sender("avro", "");
    send(&sender, &lines("a", 0..100));
    fs::remove_dir_all(sender.path("data")).unwrap();
    send(&sender, &lines("a", 100..150));
    assert_eq!(collector.lines(), lines("a", 0..150));
}

#[test]
fn of_a_restored_or_cloned_sender_only_the_old_backlog_is_dropped() {
    let collector = Collector::start("thrift", "");
    let (sender, clone) = (collector.sender("thrift", ""), collector.sender("thrift", ""));
    sender.run_on("append", lines("a", 0..100)).assert_says(0, &[]);
    copy(&sender.path("data"), &sender.path("backup"));
    copy(&sender.path("data"), &clone.path("data"));
    // All three get the offsets from 100 on.
    send(&sender, &lines("a", 100..200));
    send(&clone, &lines("a", 200..300));
    copy(&sender.path("backup"), &sender.path("data"));
    send(&sender, &lines("a", 300..400));
    assert_eq!(collector.lines(), lines("a", 0..400));
}

#[test]
fn each_rewind_is_sent_again_even_from_a_restored_log() {
    let collector = Collector::start("avro", "");
    let sender = collector.sender("avro", "");
    send(&sender, &lines("a", 0..100));
    copy(&sender.path("data"), &sender.path("backup"));
    for _ in 0..2 {
        copy(&sender.path("backup"), &sender.path("data"));
        sender.print("cursor rewind --to 60");
        sender.drain();
    }
    let _agent = sender.start_ready();
    sender.print("cursor rewind --to 60");
    collector.site.wait_for_events(220);
    assert_eq!(collector.lines(), lines("a", 0..100) + &lines("a", 60..100).repeat(3));
}

#[test]
fn two_balanced_sinks_may_reach_one_collector_by_one_source_or_two() {
    let second_source = "sources = r s\nsources.s.type = thrift\nsources.s.port = 0\nsources.s.channels = c";
    for (kind, source) in [("avro", 0), ("thrift", 1)] {
        let collector = Collector::start("avro", second_source);
        let other = Link::new(Shape::default(), collector.agent().ports()[source]);
        let group = "sinks = k l\nsinks.l.channel = c\nsinks.k.request-timeout = 1000
            sinkgroups = g\nsinkgroups.g.sinks = k l\nsinkgroups.g.processor.type = load_balance";
        let sender = collector.sender("avro", &format!("{group}\n{}", sending("l", kind, other.port)));
        let (agent, mut count) = (sender.start_ready(), 0);
        let mut write_until = |what, is_done: &dyn Fn() -> bool| {
            wait_until(what, || {
                sender.append("in/app.log", lines("a", count..count + 100));
                count += 100;
                is_done()
            });
        };
        write_until("both are in use", &|| {
            collector.link.forwarded_bytes().min(other.forwarded_bytes()) > 2000
        });
        // What the first stores from now on comes again by the second, after later batches.
        collector.link.stay(Some(Fault::Silence));
        collector.link.strike(Fault::DropReplies);
        write_until("the first has failed", &|| agent.log().contains("sink k is stalled"));
        collector.site.wait_for_events(count as usize);
        wait_until("it is delivered", || sender.backlog() == Some(0));
        assert_once(&collector.lines(), &lines("a", 0..count));
    }
}
