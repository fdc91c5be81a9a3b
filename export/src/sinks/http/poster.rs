//! The requests in flight, and the account of their events.
//!
//! They run on the sink's own thread, a slice of time for each call, so that a stop is soon seen.
//! After a failure none is begun, and the error waits for those in flight, which are then not repeated.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::{Buf, Bytes};
use flumen_host::Instant;
use flumen_wal::{Events, OffsetSet};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::exchange::{Answer, Client, Connection};
use super::rules::{Fate, Rules};
use crate::{Channel, Pace, Sink};

/// Deliveries are recorded this often, so a kill repeats little more.
const SLICE: Duration = Duration::from_millis(50);

/// How long a stop waits for the answers that are due.
const LAST_SLICE: Duration = Duration::from_secs(3);

/// Firewalls forget an idle connection without a word.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// Each burial takes one of a bounded list of entries, so refused events gather for this long.
const BURIAL_PAUSE: Duration = Duration::from_secs(60);

/// After so many refusals in a row that no key has asked for, the endpoint is more likely at fault than the events.
const MAX_STREAK: u64 = 100;

pub(super) struct Poster {
    /// Only while there is work, or has just been.
    session: Option<Session>,
    account: Account,
    next_burial: Option<Instant>,
    /// Until when the server has asked for a rest, and in which words.
    rest: Option<(Instant, String)>,
    client: Arc<Client>,
    rules: Rules,
    max_in_flight: usize,
}

struct Session {
    in_flight: JoinSet<(u64, Result<Answer>)>,
    idle: Vec<Connection>,
    used_at: Instant,
    /// Taken only to be dropped.
    runtime: Option<Runtime>,
}

/// What has become of the events that the sink holds.
#[derive(Default)]
struct Account {
    waiting: Waiting,
    delivered: OffsetSet,
    /// By status, with the first answer of each.
    refused: BTreeMap<u16, (OffsetSet, String)>,
    /// Such refusals since the last success. It outlasts a failure.
    streak: u64,
    /// With the rest that was asked for.
    failure: Option<(anyhow::Error, Option<Duration>)>,
}

/// What has not been sent of one claim.
#[derive(Default)]
struct Waiting {
    next_offset: u64,
    /// As [`Events::text`].
    text: Bytes,
    lengths: VecDeque<u32>,
}

impl Waiting {
    fn pop(&mut self) -> Option<(u64, Bytes)> {
        let body = self.text.split_to(self.lengths.pop_front()? as usize);
        self.text.advance(1);
        self.next_offset += 1;
        Some((self.next_offset - 1, body))
    }
}

impl Account {
    fn settle(&mut self, offset: u64, answer: Result<Answer>, rules: &Rules) -> Option<Connection> {
        let answer = match answer {
            Ok(answer) => answer,
            Err(error) => {
                self.failure.get_or_insert((error, None));
                return None;
            }
        };
        let (status, event) = (answer.status().as_u16(), offset..offset + 1);
        match rules.fate(status) {
            Fate::Delivered => {
                self.delivered.insert(event);
                self.streak = 0;
            }
            Fate::Buried => {
                let (offsets, _) =
                    self.refused.entry(status).or_insert_with(|| (OffsetSet::default(), answer.describe()));
                offsets.insert(event);
                self.streak += u64::from(!rules.is_set_for(status));
                if self.streak > 0 && self.streak.is_multiple_of(MAX_STREAK) {
                    self.blame_endpoint();
                }
            }
            Fate::Retried => {
                let (_, rest) = self.failure.get_or_insert_with(|| (anyhow!(answer.describe()), None));
                *rest = answer.retry_after().max(*rest);
            }
        }
        answer.connection
    }

    /// Fails, so that the refused events go back to the channel.
    fn blame_endpoint(&mut self) {
        if let Some((status, (_, answer))) = mem::take(&mut self.refused).pop_first() {
            let advice = format!("if the events are at fault, set rollback.{status} = false");
            self.failure.get_or_insert((anyhow!("it refuses every event ({advice}): {answer}"), None));
        }
    }
}

impl Session {
    fn new() -> Result<Self> {
        // The others only look names up.
        let runtime = Builder::new_current_thread().max_blocking_threads(2).enable_all().build()?;
        Ok(Self {
            in_flight: JoinSet::new(),
            idle: Vec::new(),
            used_at: Instant::now(),
            runtime: Some(runtime),
        })
    }
}

impl Drop for Session {
    /// Does not wait for a name server.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Poster {
    pub(super) fn new(client: Client, rules: Rules, max_in_flight: usize) -> Self {
        let (client, account) = (Arc::new(client), Account::default());
        Self { session: None, account, next_burial: None, rest: None, client, rules, max_in_flight }
    }

    fn in_flight(&self) -> usize {
        self.session.as_ref().map_or(0, |session| session.in_flight.len())
    }

    /// Posts for one slice, or until there is nothing to do but take more events.
    fn work(&mut self, pace: Pace) {
        let Self { session: Some(session), account, client, rules, max_in_flight, .. } = self else { return };
        let Session { in_flight, idle, used_at, runtime: Some(runtime) } = session else { return };
        let work = async {
            loop {
                while in_flight.len() < *max_in_flight && account.failure.is_none() && pace != Pace::Stop {
                    let Some((offset, body)) = account.waiting.pop() else {
                        if pace == Pace::Busy {
                            return;
                        }
                        break;
                    };
                    let (client, kept) = (Arc::clone(client), idle.pop());
                    in_flight.spawn(async move { (offset, client.post(body, kept).await) });
                }
                let Some(ended) = in_flight.join_next().await else { return };
                let (offset, answer) = ended.expect("a request neither panics nor is aborted");
                idle.extend(account.settle(offset, answer, rules));
                *used_at = Instant::now();
            }
        };
        let _ = runtime
            .block_on(async { timeout(if pace == Pace::Stop { LAST_SLICE } else { SLICE }, work).await });
    }

    fn bury(&mut self, channel: &mut Channel<'_>) -> Result<()> {
        while let Some((_, (mut offsets, answer))) = self.account.refused.pop_first() {
            let reason = format!("{} answered {answer}", self.client.endpoint.shown);
            while !offsets.is_empty() {
                channel.bury(&mut offsets, &reason, |_| Vec::new())?;
            }
            self.next_burial = Some(Instant::now() + BURIAL_PAUSE);
        }
        Ok(())
    }

    /// Fails for as long as the server rests, so that the events are free for other sinks.
    fn require_no_rest(&mut self) -> Result<()> {
        self.rest.take_if(|(until, _)| *until <= Instant::now());
        match &self.rest {
            Some((_, cause)) => bail!("{cause}"),
            None => Ok(()),
        }
    }
}

impl Sink for Poster {
    fn destination(&self) -> String {
        self.client.endpoint.shown.clone()
    }

    fn write(&mut self, events: Events<'_>, _: &mut Channel<'_>) -> Result<()> {
        self.require_no_rest()?;
        assert!(self.account.waiting.lengths.is_empty(), "it has no room");
        if self.session.is_none() {
            self.session = Some(Session::new()?);
        }
        self.account.waiting = Waiting {
            next_offset: events.offsets().start,
            text: Bytes::copy_from_slice(events.text()),
            lengths: events.iter().map(|event| event.body().len() as u32).collect(),
        };
        Ok(())
    }

    fn tend(&mut self, pace: Pace, channel: &mut Channel<'_>) -> Result<Option<Instant>> {
        if pace != Pace::Stop {
            self.require_no_rest()?;
        }
        self.work(pace);
        channel.deliver(mem::take(&mut self.account.delivered))?;

        let has_landed = self.in_flight() == 0;
        let is_done = has_landed && self.account.waiting.lengths.is_empty();
        // Only a success shows that the events before it were at fault.
        let is_in_doubt = self.account.streak >= MAX_STREAK;
        if is_in_doubt && is_done && pace != Pace::Busy {
            self.account.blame_endpoint();
        }
        let failure = self.account.failure.take_if(|_| has_landed);
        let is_wanted =
            |(offsets, _): &(OffsetSet, _)| offsets.first().is_some_and(|at| pace.wants_delivered(at));
        let is_due = failure.is_some()
            || self.next_burial.is_none_or(|time| time <= Instant::now())
            || (is_done || pace == Pace::Stop) && self.account.refused.values().any(is_wanted);
        if is_due && !is_in_doubt {
            self.bury(channel)?;
        }
        if let Some((error, rest)) = failure {
            let cause = format!("cannot post to {}: {error:#}", self.client.endpoint.shown);
            self.rest = rest.map(|rest| (Instant::now() + rest, cause.clone()));
            bail!(cause);
        }
        if !is_done {
            return Ok(Some(Instant::now()));
        }
        self.account.waiting = Waiting::default();
        self.session.take_if(|session| session.used_at.elapsed() >= KEEP_ALIVE);
        Ok(None)
    }

    fn has_room(&self) -> bool {
        let Account { waiting, failure, .. } = &self.account;
        waiting.lengths.is_empty() && failure.is_none() && self.in_flight() < self.max_in_flight
    }

    fn abandon(&mut self) {
        (self.session, self.account) = (None, Account { streak: self.account.streak, ..Account::default() });
    }
}
