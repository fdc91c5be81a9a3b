//! Keeps asking the cluster for its topics, which also shows whether it is there.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use flumen_component::Stop;
use flumen_wal::Bell;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::member::Member;
use super::native::{self, Topic};
use crate::pattern::Pattern;

/// Between surveys, unless the metadata's age is set lower.
const PERIOD: Duration = Duration::from_secs(5);

/// The same while something is missing.
const IMPATIENT_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) enum Subscription {
    Listed(Vec<String>),
    /// With its text.
    Matching(Box<Pattern>, String),
}

impl Display for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listed(names) => {
                write!(f, "topic{} {}", if names.len() > 1 { "s" } else { "" }, names.join(","))
            }
            Self::Matching(_, text) => write!(f, "topics matching {text}"),
        }
    }
}

/// Those of a source's topics that exist.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Layout {
    pub cluster: String,
    pub topics: BTreeMap<String, Topic>,
    /// The others, each with the broker's reason.
    pub missing: BTreeMap<String, RDKafkaErrorCode>,
}

impl Layout {
    pub(super) fn of(member: &Member, names: &[String]) -> Result<Self> {
        let described = native::describe(member.consumer.client(), names, member.patience()?);
        let described = described.map_err(|code| anyhow!(code)).context("no broker answers")?;
        let mut layout = Self { cluster: member.cluster_id()?, ..Self::default() };
        for (name, topic) in names.iter().cloned().zip(described) {
            match topic {
                Ok(topic) => drop(layout.topics.insert(name, topic)),
                Err(
                    code @ (RDKafkaErrorCode::UnknownTopicOrPartition
                    | RDKafkaErrorCode::TopicAuthorizationFailed),
                ) => {
                    layout.missing.insert(name, code);
                }
                Err(code) => bail!("topic {name}: {code}"),
            }
        }
        Ok(layout)
    }
}

/// The thread that surveys. It ends after this is dropped.
pub(super) struct Surveyor {
    pub findings: Receiver<Result<Layout>>,
    end: Stop,
}

impl Surveyor {
    /// The cluster's whole list of topics, which can be long, is asked for only after `max_age`.
    pub(super) fn start(member: &Arc<Member>, subscription: Subscription, max_age: Duration) -> Result<Self> {
        let ((found, findings), member) = (mpsc::sync_channel(1), Arc::downgrade(member));
        let (end, bell) = (Stop::default(), Bell::default());
        end.notify(&bell.waker());
        let mut listing = None;
        let survey = move || {
            while let Some(member) = member.upgrade() {
                let names = names(&member, &subscription, &mut listing, max_age);
                let layout = names.and_then(|names| Layout::of(&member, names));
                drop(member);
                let is_whole = layout.as_ref().is_ok_and(|layout| layout.missing.is_empty());
                if found.send(layout).is_err() {
                    break;
                }
                bell.wait(max_age.min(if is_whole { PERIOD } else { IMPATIENT_PERIOD }));
            }
        };
        std::thread::Builder::new().name("kafka-survey".into()).spawn(survey)?;
        Ok(Self { findings, end })
    }
}

impl Drop for Surveyor {
    fn drop(&mut self) {
        self.end.raise();
    }
}

fn names<'a>(
    member: &Member,
    subscription: &'a Subscription,
    listing: &'a mut Option<(Instant, Vec<String>)>,
    max_age: Duration,
) -> Result<&'a [String]> {
    let pattern = match subscription {
        Subscription::Listed(names) => return Ok(names),
        Subscription::Matching(pattern, _) => pattern,
    };
    if listing.as_ref().is_none_or(|(listed_at, _)| listed_at.elapsed() >= max_age) {
        let all = member.consumer.fetch_metadata(None, member.patience()?).context("no broker answers")?;
        let is_internal =
            |name| ["__consumer_offsets", "__transaction_state", "__share_group_state"].contains(&name);
        let names = all.topics().iter().map(|topic| topic.name());
        let names = names.filter(|name| !is_internal(*name) && pattern.matches(name));
        *listing = Some((Instant::now(), names.map(str::to_owned).collect()));
    }
    Ok(listing.as_ref().map_or(&[], |(_, names)| names))
}
