//! Selectors choose the channels of each event.

use std::collections::{BTreeMap, HashMap};

use flumen_component::{Family, Kind, Names, Registry, Section, choice, nearest, settings};
use xxhash_rust::xxh3::xxh3_64;

use crate::Headers;

/// Every type of selector.
pub static SELECTORS: Registry<Selector> = Registry::new(
    &[REPLICATING, MULTIPLEXING, LOAD_BALANCING],
    &[],
    "let an interceptor set a header, and multiplexing route by that",
);

choice! {
    enum Unmatched { DeadLetter = "dead_letter", Discard = "discard" }
}

choice! {
    enum Policy { RoundRobin = "round_robin", Random = "random" }
}

settings! {
    struct Replicating {
        /// Channels that miss events while they are full, and so never hold up the others.
        optional: Option<Names> = "optional",
    }
}

settings! {
    struct Multiplexing {
        /// The header that decides.
        header: String = "header" or "flume.selector.header",
        /// The channels for exactly this value.
        required: Family<Names> = "mapping.<value>",
        /// Further channels for this value. One that nothing requires misses events while it is full.
        optional: Family<Names> = "optional.<value>",
        /// The channels for a value that has no mapping, and for no header.
        default: Option<Names> = "default",
        /// What becomes of an event that has no channel. Discards are counted. Not in Flume.
        unmatched: Unmatched = "unmatched" or "dead_letter",
    }
}

settings! {
    struct Balancing {
        /// The order in which the channels get events.
        policy: Policy = "policy" or "round_robin",
    }
}

const REPLICATING: Kind<Selector> = Kind {
    names: &["replicating", "org.apache.flume.channel.ReplicatingChannelSelector"],
    about: "Sends each event to every channel. It is the default.",
    keys: Replicating::KEYS,
    ignored: &[],
    build: |section, _| Some(Selector(Choice::Replicating(Replicating::read(section)?))),
};

const MULTIPLEXING: Kind<Selector> = Kind {
    names: &["multiplexing", "org.apache.flume.channel.MultiplexingChannelSelector"],
    about: "Sends each event to the channels that the value of a header is mapped to.",
    keys: Multiplexing::KEYS,
    ignored: &[],
    build: |section, _| Some(Selector(Choice::Multiplexing(Multiplexing::read(section)?))),
};

const LOAD_BALANCING: Kind<Selector> = Kind {
    names: &["load_balancing", "org.apache.flume.channel.LoadBalancingChannelSelector"],
    about: "Sends each event to one channel. The source waits while any is full.",
    keys: Balancing::KEYS,
    ignored: &[],
    build: |section, _| Some(Selector(Choice::Balancing(Balancing::read(section)?))),
};

/// A selector as it is configured, with channels by name.
pub struct Selector(Choice);

enum Choice {
    Replicating(Replicating),
    Multiplexing(Multiplexing),
    Balancing(Balancing),
}

/// A selector whose channels are places in its source's list.
pub(super) struct Routes {
    rule: Rule,
    /// Every place, in order.
    all: Vec<usize>,
    pub is_optional: Vec<bool>,
    pub discards_unmatched: bool,
}

enum Rule {
    All,
    ByHeader { header: String, mapped: HashMap<String, Vec<usize>>, default: Vec<usize> },
    One(Policy),
}

impl Selector {
    /// `section` is the source's.
    pub(super) fn resolve(self, channels: &[String], section: &mut Section<'_>) -> Option<Routes> {
        let mut places = |key: &str, names: Option<&Names>| {
            let place = |name: &String| {
                let unknown =
                    || format!("{name} is not one of the source's channels{}", nearest(name, channels));
                channels.iter().position(|channel| channel == name).ok_or_else(unknown)
            };
            let places = names.into_iter().flat_map(|names| &names.0).map(place);
            section.check(&format!("selector.{key}"), places.collect::<Result<Vec<_>, _>>())
        };
        let mut routes = Routes::to_all(channels.len());
        match self.0 {
            Choice::Replicating(Replicating { optional }) => {
                places("optional", optional.as_ref())?
                    .into_iter()
                    .for_each(|place| routes.is_optional[place] = true);
            }
            Choice::Balancing(Balancing { policy }) => routes.rule = Rule::One(policy),
            Choice::Multiplexing(Multiplexing { header, required, optional, default, unmatched }) => {
                let (default, mut mapped) = (places("default", default.as_ref())?, BTreeMap::new());
                for (value, names) in required.0 {
                    mapped.insert(value.clone(), places(&format!("mapping.{value}"), Some(&names))?);
                }
                routes.is_optional.fill(true);
                mapped
                    .values()
                    .flatten()
                    .chain(&default)
                    .for_each(|place| routes.is_optional[*place] = false);
                for (value, names) in optional.0 {
                    let further = places(&format!("optional.{value}"), Some(&names))?;
                    let route = mapped.entry(value).or_insert_with(|| default.clone());
                    *route = routes
                        .all
                        .clone()
                        .into_iter()
                        .filter(|place| route.contains(place) || further.contains(place))
                        .collect();
                }
                if mapped.is_empty() && default.is_empty() {
                    return section.refuse("selector.default", "must be set, or else a mapping.<value>");
                }
                if default.is_empty() && !section.is_set("selector.unmatched") {
                    let fate = "an event with no mapping becomes a dead letter; selector.unmatched = discard drops it, as Flume does";
                    section.note("selector.default", format_args!("is not set, so {fate}"));
                }
                routes.discards_unmatched = unmatched == Unmatched::Discard;
                routes.rule = Rule::ByHeader { header, mapped: mapped.into_iter().collect(), default };
            }
        }
        if !routes.is_optional.contains(&false) {
            section.warn(
                "selector.optional",
                "no channel is required, so all are: an event must be stored somewhere",
            );
            routes.is_optional.fill(false);
        }
        Some(routes)
    }
}

impl Routes {
    pub(super) fn to_all(channels: usize) -> Self {
        let (all, is_optional) = ((0..channels).collect(), vec![false; channels]);
        Self { rule: Rule::All, all, is_optional, discards_unmatched: false }
    }

    pub(super) fn replicates(&self) -> bool {
        matches!(self.rule, Rule::All)
    }

    pub(super) fn balances(&self) -> bool {
        matches!(self.rule, Rule::One(_))
    }

    /// The channels of an event. `turn` counts the events of its input, so a second reading has the same result.
    pub(super) fn of(&self, headers: &Headers, turn: u64) -> &[usize] {
        let one = |number: u64| std::slice::from_ref(&self.all[(number % self.all.len() as u64) as usize]);
        match &self.rule {
            Rule::All => &self.all,
            Rule::ByHeader { header, mapped, default } => {
                headers.get(header).and_then(|value| mapped.get(value)).unwrap_or(default)
            }
            Rule::One(Policy::RoundRobin) => one(turn),
            Rule::One(Policy::Random) => one(xxh3_64(&turn.to_le_bytes())),
        }
    }

    /// Why an event with these headers has no channel.
    pub(super) fn why_none(&self, headers: &Headers) -> String {
        let Rule::ByHeader { header, .. } = &self.rule else { unreachable!("the others always have one") };
        match headers.get(header) {
            Some(value) => format!("no channel is mapped to {header} = {value:.100}"),
            None => format!("there is no header {header}, and no default channel"),
        }
    }
}
