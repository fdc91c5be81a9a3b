//! Takes a batch through a source's interceptors and its selector.

use std::borrow::Cow;

use flumen_component::{Environment, MAX_PROBLEMS, Names, Section, nearest};
use flumen_wal::{Batch, MAX_FRAME_BYTES};

use super::selector::{Routes, SELECTORS};
use crate::gather::Gatherer;
use crate::{Event, Headers, INTERCEPTORS, Interceptor, Verdict};

/// Leaves room in a frame for positions and shared headers.
const MAX_BATCH_BYTES: usize = MAX_FRAME_BYTES - (4 << 20);

const SELECTOR: &str = "the selector";

/// What lies between a source and its channels.
pub struct Routing {
    /// Each with what a dead letter calls it.
    interceptors: Vec<(String, Box<dyn Interceptor>)>,
    pub(super) routes: Routes,
}

/// The events of one batch that one step has refused.
pub struct Refusal {
    /// An interceptor, or the selector.
    pub step: String,
    /// What it said of the first.
    pub reason: String,
    /// As they were then, each with all its headers as its own.
    pub events: Batch<'static>,
}

/// What has become of a batch.
#[derive(Default)]
pub(super) struct Sorted<'a> {
    batches: Vec<Cow<'a, Batch<'a>>>,
    /// Pairs of a channel and the batch that it gets.
    shares: Vec<(usize, usize)>,
    pub refusals: Vec<Refusal>,
    pub filtered: u64,
}

impl<'a> Sorted<'a> {
    fn whole(batch: Cow<'a, Batch<'a>>, channels: &[usize]) -> Self {
        Self {
            batches: vec![batch],
            shares: channels.iter().map(|channel| (*channel, 0)).collect(),
            ..Self::default()
        }
    }

    pub(super) fn share_of(&self, channel: usize) -> Option<&Batch<'a>> {
        self.shares.iter().find(|(owner, _)| *owner == channel).map(|(_, batch)| &*self.batches[*batch])
    }

    fn refuse(&mut self, event: &Event<'_>, step: &str, reason: String) {
        let known = self.refusals.iter().position(|refusal| refusal.step == step);
        let index = known.unwrap_or_else(|| {
            self.refusals.push(Refusal { step: step.to_owned(), reason, events: Batch::new() });
            self.refusals.len() - 1
        });
        self.refusals[index].events.push_with_headers(event.body(), event.headers.iter());
    }
}

/// Where one event goes.
enum Fate<'a> {
    Channels(&'a [usize]),
    Filtered,
    Refused { step: &'a str, reason: String },
}

impl Routing {
    /// Every event goes to each of so many channels, unchanged.
    pub fn to_all(channels: usize) -> Self {
        Self { interceptors: Vec::new(), routes: Routes::to_all(channels) }
    }

    /// Reads the keys `interceptors` and `selector` of a source that has these channels.
    pub fn read(
        section: &mut Section<'_>,
        channels: Option<&[String]>,
        environment: &Environment,
    ) -> Option<Self> {
        let Names(names) = section.get("interceptors").flatten().unwrap_or_default();
        let mut unlisted = section.keys_under("interceptors.");
        let name_in = |key: &str| key.split('.').nth(1).unwrap_or_default().to_owned();
        unlisted.retain(|key| !names.contains(&name_in(key)));
        unlisted.dedup_by_key(|key| name_in(key));
        for (key, name) in unlisted.iter().map(|key| (key, name_in(key))).take(MAX_PROBLEMS) {
            let hint = nearest(&name, &names);
            section.warn(
                key,
                format_args!("{name} is not listed in interceptors, so its keys are ignored{hint}"),
            );
        }
        section.ignore("interceptors.*");

        let mut build = |name: &String| {
            let built =
                INTERCEPTORS.build_within(section, &format!("interceptors.{name}."), None, environment);
            Some((format!("interceptor {name}"), built?))
        };
        let interceptors: Vec<_> = names.iter().map(&mut build).collect();
        let selector = SELECTORS.build_within(section, "selector.", Some("replicating"), environment);
        let routes = selector?.resolve(channels?, section)?;
        Some(Self { interceptors: interceptors.into_iter().collect::<Option<_>>()?, routes })
    }

    /// `turn` is the number of events that came before the batch.
    pub(super) fn sort<'a>(&mut self, batch: &'a Batch<'a>, turn: u64) -> Sorted<'a> {
        let mut shared = Headers::default();
        if self.interceptors.is_empty() && self.routes.replicates() {
            return Sorted::whole(Cow::Borrowed(batch), self.routes.of(&shared, turn));
        }
        batch.shared_headers().for_each(|(name, value)| shared.set(name, value));
        let mut event = Event::new(&[], flumen_host::now_ms());

        let is_uniform = self.interceptors.iter().all(|(_, interceptor)| interceptor.is_uniform());
        if is_uniform && batch.shares_all_headers() && !self.routes.balances() {
            event.reset(&[], &shared);
            if let Fate::Channels(channels) = self.decide(&mut event, turn) {
                let mut batch = batch.without_shared_headers();
                event.headers.iter().for_each(|(name, value)| batch.share_header(name, value));
                return Sorted::whole(Cow::Owned(batch), channels);
            }
        }

        // Copies are all made from one batch.
        let (channels, replicates) = (self.routes.is_optional.len(), self.routes.replicates());
        let lane_of = |channel: usize| if replicates { 0 } else { channel };
        let lanes = lane_of(channels - 1) + 1;
        let mut lanes: Vec<_> = (0..lanes).map(|_| Gatherer::with_room_for(batch.bytes() / lanes)).collect();
        let mut sorted = Sorted::default();
        for (index, (body, own)) in batch.iter().enumerate() {
            event.reset(body, &shared);
            own.for_each(|(name, value)| event.headers.set(name, value));
            match self.decide(&mut event, turn.wrapping_add(index as u64)) {
                Fate::Channels(channels) => {
                    let chosen = if replicates { &[0] } else { channels };
                    if chosen.iter().any(|lane| lanes[*lane].bytes() + event.bytes() > MAX_BATCH_BYTES) {
                        sorted.refuse(
                            &event,
                            "the interceptors",
                            "they have made its batch too large".into(),
                        );
                    } else {
                        chosen.iter().for_each(|lane| lanes[*lane].push(event.body(), event.headers.iter()));
                    }
                }
                Fate::Filtered => sorted.filtered += 1,
                Fate::Refused { step, reason } => sorted.refuse(&event, step, reason),
            }
        }
        sorted.batches = lanes.into_iter().map(|lane| Cow::Owned(lane.finish())).collect();
        sorted.shares = (0..channels).map(|channel| (channel, lane_of(channel))).collect();
        sorted
    }

    fn decide(&mut self, event: &mut Event<'_>, turn: u64) -> Fate<'_> {
        for (step, interceptor) in &mut self.interceptors {
            match interceptor.intercept(event) {
                Verdict::Keep => {}
                Verdict::Drop => return Fate::Filtered,
                Verdict::Refuse(reason) => return Fate::Refused { step, reason },
            }
        }
        match self.routes.of(&event.headers, turn) {
            [] if self.routes.discards_unmatched => Fate::Filtered,
            [] => Fate::Refused { step: SELECTOR, reason: self.routes.why_none(&event.headers) },
            channels => Fate::Channels(channels),
        }
    }
}
