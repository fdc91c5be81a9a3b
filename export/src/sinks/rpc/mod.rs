//! The `avro` and `thrift` sinks, which send events to another agent.
//!
//! Calls are answered in the order that they were made in. One that fails ends its connection, and all after
//! it go back to the channel, so events keep their order. Nothing is kept of a call but its offsets.

mod draft;
mod keys;
mod limit;
mod link;
mod route;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flumen_host::Instant;
use flumen_wal::{Events, OffsetSet};
use flumen_wire::rpc::{Answer, Dialect};
use itertools::Itertools;

use crate::{Channel, Pace, Sink};
use draft::Draft;
pub(crate) use keys::{AVRO, THRIFT};
use limit::Limit;
use link::{Link, NATIVE_CALLS, News};
use route::Route;

/// Keeps the socket fed while the next call is made.
const MAX_UNWRITTEN_BYTES: usize = 512 << 10;

/// While answers are due, a call that is not full waits this long after the one before. So the busier a
/// collector is, the fewer and larger the calls that a fleet makes.
const GATHERING_TIME: Duration = Duration::from_millis(50);

/// At a stop, calls that are on their way have this long to be answered.
const LAST_WAIT: Duration = Duration::from_secs(4);

/// Flume's Thrift source hangs up on a frame of over 16,384,000 bytes.
const MAX_THRIFT_EVENT_BYTES: usize = 16_384_000 - 64;

struct Rpc {
    route: Arc<Route>,
    /// Toward Flume, and toward another Flumen.
    limits: [Limit; 2],
    link: Option<Link>,
    /// Once the link is open.
    session: Option<Session>,
    /// Whether the last link has failed. No events are taken then until another is open.
    has_failed: bool,
}

struct Session {
    /// Among the route's.
    host: usize,
    opened_at: Instant,
    sent_at: Instant,
    draft: Draft,
    unanswered: VecDeque<Range<u64>>,
}

impl Session {
    fn is_native(&self) -> bool {
        self.draft.caller.dialect() == Dialect::Native
    }

    fn send_draft(&mut self, link: &Link, channel: &mut Channel<'_>) -> Result<()> {
        let (offsets, bytes) = (self.draft.offsets(), self.draft.bytes());
        if matches!(self.draft.caller.dialect(), Dialect::Thrift(_)) && bytes > MAX_THRIFT_EVENT_BYTES {
            self.draft.clear();
            let reason = format!("an event of {bytes} bytes is over the limit of Flume's thrift source");
            return bury(offsets, &reason, channel);
        }
        link.send(self.draft.seal(channel.log.undelivered().start)?);
        self.unanswered.push_back(offsets);
        self.sent_at = Instant::now();
        Ok(())
    }
}

fn bury(offsets: Range<u64>, reason: &str, channel: &mut Channel<'_>) -> Result<()> {
    channel.bury(&mut offsets.into(), reason, |_| Vec::new())
}

impl Rpc {
    fn new(route: Arc<Route>, batch_size: u64) -> Self {
        let limits = [batch_size, u64::MAX].map(Limit::new);
        Self { route, limits, link: None, session: None, has_failed: false }
    }

    fn connect(&mut self, channel: &Channel<'_>) -> Result<()> {
        if self.link.is_none() {
            self.link = Some(Link::open(Arc::clone(&self.route), channel.waker())?);
        }
        Ok(())
    }

    /// Closes the link, and gives back all that it had.
    fn hang_up(&mut self, channel: &mut Channel<'_>) {
        (self.link, self.session) = (None, None);
        channel.give_back(&channel.held.clone());
    }

    /// Acts on all news. The first is waited for with `patience`. Returns whether there was any.
    fn take_news(&mut self, mut patience: Duration, channel: &mut Channel<'_>) -> Result<bool> {
        let (mut stored, mut last, mut has_news) = (OffsetSet::default(), None, false);
        while last.is_none()
            && let Some(news) = self.link.as_ref().and_then(|link| link.news(std::mem::take(&mut patience)))
        {
            has_news = true;
            match (news, &mut self.session) {
                (News::Answered(Answer::Stored), Some(session)) => {
                    let offsets = session.unanswered.pop_front().expect("the link counts the calls");
                    self.limits[usize::from(session.is_native())].stored(offsets.end - offsets.start);
                    stored.insert(offsets);
                    // Only after an answer, so that a slow link gets somewhere.
                    if self.route.lifetime.is_some_and(|lifetime| session.opened_at.elapsed() >= lifetime) {
                        self.link.iter_mut().for_each(Link::finish);
                    }
                }
                (news, _) => last = Some(news),
            }
        }
        channel.deliver(stored)?;
        match last {
            Some(News::Opened(host, dialect)) => {
                let (draft, unanswered, now) = (Draft::new(dialect)?, VecDeque::new(), Instant::now());
                self.session = Some(Session { host, opened_at: now, sent_at: now, draft, unanswered });
                self.has_failed = false;
            }
            Some(News::Unreachable(error)) => return Err(error),
            Some(ending) => {
                let host = self.session.as_ref().map(|session| session.host);
                self.settle(ending, channel)
                    .inspect_err(|_| host.into_iter().for_each(|host| self.route.pass_over(host)))?;
                self.hang_up(channel);
            }
            None => {}
        }
        Ok(has_news)
    }

    /// Takes what has ended a link. It is no failure if the sink can go on at once with another.
    fn settle(&mut self, ending: News, channel: &mut Channel<'_>) -> Result<()> {
        let session = self.session.as_ref().context("the connection's thread has ended")?;
        // A peer may close a connection that is idle.
        let Some(oldest) = session.unanswered.front().cloned() else { return Ok(()) };
        let (host, count) = (&self.route.hosts[session.host], oldest.end - oldest.start);
        let limit = &mut self.limits[usize::from(session.is_native())];
        match ending {
            News::Answered(Answer::Full) => bail!("{host}: its channel is full"),
            News::Answered(Answer::Refused(why)) if count == 1 => {
                limit.reset();
                bury(oldest, &format!("{host}: {why}"), channel)?;
            }
            News::Answered(Answer::Refused(_)) => _ = limit.failed(count),
            News::Answered(Answer::Failed(said)) if !limit.failed(count) => {
                bail!("{host} has answered {said}, as it does when its channel is full")
            }
            News::Ended(Err(error)) => {
                if error.kind() == ErrorKind::TimedOut {
                    limit.failed(count);
                }
                bail!("{host}: {error}")
            }
            _ => {}
        }
        Ok(())
    }

    /// Waits for the answers to what has been sent, so that none of it is repeated.
    fn finish(&mut self, channel: &mut Channel<'_>) -> Result<()> {
        let deadline = Instant::now() + LAST_WAIT;
        self.link.iter_mut().for_each(Link::finish);
        while self.session.as_ref().is_some_and(|session| !session.unanswered.is_empty())
            && self.take_news(deadline - Instant::now(), channel)?
        {}
        self.hang_up(channel);
        self.has_failed = false;
        Ok(())
    }
}

impl Sink for Rpc {
    fn destination(&self) -> String {
        let kind = if self.route.dialect == Dialect::Avro { "avro" } else { "thrift" };
        format!(
            "{kind}{} {}",
            if self.route.tls.is_some() { " over TLS" } else { "" },
            self.route.hosts.iter().join(" ")
        )
    }

    fn write(&mut self, mut events: Events<'_>, channel: &mut Channel<'_>) -> Result<()> {
        // How they are encoded depends on who answers.
        let Some((link, session)) = self.link.as_ref().zip(self.session.as_mut()) else {
            channel.give_back(&events.offsets().into());
            return self.connect(channel);
        };
        let (series, limit) =
            (draft::series_of(events, channel.log), &self.limits[usize::from(session.is_native())]);
        while !events.is_empty() {
            events = session.draft.add(events, series, limit.count());
            if !events.is_empty() || session.draft.len() >= limit.count() {
                session.send_draft(link, channel)?;
            }
        }
        Ok(())
    }

    /// No more than one call's, since the answers that are due may change the limit.
    fn appetite(&self) -> u64 {
        let room = |session: &Session| {
            self.limits[usize::from(session.is_native())].count().saturating_sub(session.draft.len())
        };
        self.session.as_ref().map_or(0, room).max(1)
    }

    fn tend(&mut self, pace: Pace, channel: &mut Channel<'_>) -> Result<Option<Instant>> {
        if pace == Pace::Stop {
            return self.finish(channel).map(|()| None);
        }
        if self.has_failed {
            self.connect(channel)?;
        }
        // A sink with no room is told that it is idle, though events may wait that would fill the draft.
        let is_dry = pace != Pace::Busy && self.has_room();
        self.take_news(Duration::ZERO, channel)?;
        let has_room = self.has_room();
        let Some((link, session)) = self.link.as_mut().zip(self.session.as_mut()) else { return Ok(None) };
        if session.draft.len() == 0 || !has_room {
            return Ok(None);
        }
        let due =
            if session.unanswered.is_empty() { Instant::now() } else { session.sent_at + GATHERING_TIME };
        match is_dry && due <= Instant::now() {
            true => session.send_draft(link, channel).map(|()| None),
            false => Ok(Some(due)),
        }
    }

    fn has_room(&self) -> bool {
        match (&self.link, &self.session) {
            (Some(link), Some(session)) => {
                !link.is_finishing()
                    && link.unwritten_bytes() < MAX_UNWRITTEN_BYTES
                    && session.unanswered.len() < if session.is_native() { NATIVE_CALLS } else { 2 }
            }
            (link, _) => link.is_none() && !self.has_failed,
        }
    }

    fn abandon(&mut self) {
        self.has_failed |= self.link.take().is_some();
        self.session = None;
    }
}
