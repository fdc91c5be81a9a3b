//! Flume's keys for sink groups.

use std::cmp::Reverse;
use std::time::Duration;

use flumen_component::{
    Environment, Family, Kind, Names, Registry, Section, choice, join_keys, nearest, settings,
};

use super::{Group, Policy};

/// Every `processor.type` of a sink group.
pub static PROCESSORS: Registry<Group> = Registry::new(
    &[FAILOVER, LOAD_BALANCE, DEFAULT],
    &[],
    "sinks with no group share their channel's events",
);

/// A penalty of nothing would be a busy loop, and one of years would overflow the clock.
const PENALTY_MS: (u64, u64) = (100, 24 * 3600 * 1000);

/// Flume reads a `maxTimeOut` of 0 as this.
const DEFAULT_TIME_OUT_MS: u64 = 30_000;

choice! {
    enum Selector { RoundRobin = "round_robin", Random = "random" }
}

settings! {
    struct Members {
        /// The sinks of the group.
        sinks: Names = "sinks",
    }
}

settings! {
    struct Failover {
        /// The highest is preferred. Unset: -1. Of equal ones, the first in `sinks` is.
        priorities: Family<i64> = "processor.priority.<sink>",
        /// A sink that has failed rests for up to 2 s, and twice as long each time, up to this many milliseconds.
        max_penalty_ms: u64 = "processor.maxpenalty" or "30000",
    }
}

settings! {
    struct LoadBalance {
        /// Whose turn is next.
        selector: Selector = "processor.selector" or "round_robin",
        /// Has a sink that has failed rest as in `failover`. Otherwise it is tried at least every 4 s.
        backs_off: bool = "processor.backoff" or "false",
        /// The longest such rest, in milliseconds. 0: the default.
        max_time_out_ms: u64 = "processor.selector.maxTimeOut" or "30000",
    }
}

const FAILOVER: Kind<Group> = Kind {
    names: &["failover", "org.apache.flume.sink.FailoverSinkProcessor"],
    about: "Gives all events to the sink of the highest priority that works.",
    keys: join_keys![Members::KEYS, Failover::KEYS],
    ignored: &[],
    build: failover,
};

const LOAD_BALANCE: Kind<Group> = Kind {
    names: &["load_balance", "org.apache.flume.sink.LoadBalancingSinkProcessor"],
    about: "Spreads events over the sinks that work, which run in parallel.",
    keys: join_keys![Members::KEYS, LoadBalance::KEYS],
    ignored: &[],
    build: load_balance,
};

const DEFAULT: Kind<Group> = Kind {
    names: &["default", "org.apache.flume.sink.DefaultSinkProcessor"],
    about: "One sink, which runs as with no group. It is the type when none is set.",
    keys: Members::KEYS,
    ignored: &[],
    build: |section, _| match Members::read(section)?.sinks.0 {
        sinks if sinks.len() == 1 => Some(Group { sinks, policy: Policy::Compete }),
        _ => section.refuse("processor.type", "must be failover or load_balance for more than one sink"),
    },
};

fn failover(section: &mut Section<'_>, _: &Environment) -> Option<Group> {
    let (members, settings) = (Members::read(section), Failover::read(section));
    let (Names(mut sinks), Failover { priorities: Family(priorities), max_penalty_ms }) =
        (members?.sinks, settings?);
    for name in priorities.keys().filter(|name| !sinks.contains(name)) {
        section.warn(
            &format!("processor.priority.{name}"),
            format_args!("{name} is not in the group, so this is ignored{}", nearest(name, &sinks)),
        );
    }
    let priority = |name: &String| priorities.get(name).copied().unwrap_or(-1);
    sinks.sort_by_key(|name| Reverse(priority(name)));
    for pair in sinks.windows(2).filter(|pair| priority(&pair[0]) == priority(&pair[1])) {
        section.note(
            &format!("processor.priority.{}", pair[1]),
            format_args!("is that of {} too, which is preferred since it is listed first", pair[0]),
        );
    }
    Some(Group { sinks, policy: Policy::Failover { max_penalty: penalty(max_penalty_ms) } })
}

fn load_balance(section: &mut Section<'_>, _: &Environment) -> Option<Group> {
    let (members, settings) = (Members::read(section), LoadBalance::read(section));
    let (Names(sinks), LoadBalance { selector, backs_off, max_time_out_ms }) = (members?.sinks, settings?);
    if !backs_off && section.is_set("processor.selector.maxTimeOut") {
        section.note("processor.selector.maxTimeOut", "has no effect unless processor.backoff is true");
    }
    let max_penalty =
        backs_off.then(|| penalty(if max_time_out_ms == 0 { DEFAULT_TIME_OUT_MS } else { max_time_out_ms }));
    Some(Group { sinks, policy: Policy::Balance { is_random: selector == Selector::Random, max_penalty } })
}

fn penalty(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds.clamp(PENALTY_MS.0, PENALTY_MS.1))
}
