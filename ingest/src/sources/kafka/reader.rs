//! One client's life: it follows the group's assignments, moves records into the log, and commits.

use std::mem;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use flumen_component::{Counter, Printable, Retry};
use flumen_wal::Batch;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::Kafka;
use super::custody::{Custody, HANDOVER};
use super::ends::Ends;
use super::member::{Change, Member, PATIENCE};
use super::opening::{Open, Opening, Outset, Positions, Waiting};
use super::start::Position;
use super::survey::{Layout, Subscription, Surveyor};
use crate::lines::CHUNK_BYTES;
use crate::outlet::FULL_LOG_POLL;
use crate::{Misconfigured, Outlet, Until};

/// Another member that takes over after a kill repeats what was read in this time.
const COMMIT_PERIOD: Duration = Duration::from_millis(250);

/// Room is waited for this long before what has been fetched is dropped, and polling goes on without it.
const ROOM_PATIENCE: Duration = Duration::from_millis(500);
const ROOM_POLL: Duration = Duration::from_millis(1);

/// How long leaving the group is waited for when there is no hurry.
const LONG_PATIENCE: Duration = Duration::from_secs(10);

/// Fetching counts as working again after this long without an error.
const CALM: Duration = Duration::from_secs(10);

/// The client cannot go on, and a new one has to.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Broken(String);

fn broken(error: impl std::fmt::Display) -> Error {
    Broken(format!("{error:#}")).into()
}

/// Records of one partition that have not been sent yet.
struct Gathered {
    /// Of the open partition.
    index: usize,
    batch: Batch<'static>,
    position: Position,
    /// The batch ends before this offset.
    limit: i64,
}

pub(super) struct Reader<'a> {
    source: &'a Kafka,
    member: &'a Member,
    outlet: &'a mut Outlet,
    until: Until,
    /// For calls to the cluster.
    link: &'a mut Retry,
    /// For records that cannot be fetched or unpacked, with the time of the last error.
    fetching: (Retry, Instant),
    layout: Layout,
    positions: Positions,
    outset: Outset,
    custody: Option<Custody>,
    /// Whether the first assignment may be an old one, so that the group must be left and joined again.
    must_rejoin: bool,
    /// Whether the group's last word was an assignment.
    is_assigned: bool,
    waiting: Waiting,
    open: Vec<Open>,
    gathered: Option<Gathered>,
    is_paused: bool,
    /// Whether the client has to be told anew what to fetch. No record is taken until then.
    must_refetch: bool,
    ends: Ends,
    malformed: Counter,
}

impl<'a> Reader<'a> {
    pub(super) fn run(source: &Kafka, outlet: &mut Outlet, until: Until, link: &mut Retry) -> Result<()> {
        let member = Member::new(source, outlet, until == Until::PresentEnd).map_err(broken)?;
        let max_age = source.config.get("topic.metadata.refresh.interval.ms").and_then(|ms| ms.parse().ok());
        let max_age = Duration::from_millis(max_age.expect("it has a default"));
        let surveyor = Surveyor::start(&member, source.subscription.clone(), max_age)?;
        let mut has_partitions = false;
        let outcome = first_layout(&member, &surveyor, outlet, link).and_then(|layout| {
            let Some(layout) = layout else { return Ok(()) };
            let mut reader = Reader::new(source, &member, outlet, until, link, layout)?;
            let outcome = reader.read(&surveyor);
            has_partitions = !(reader.open.is_empty() && reader.waiting.is_empty());
            outcome
        });
        drop(surveyor);
        member.leave(has_partitions, if outlet.stop().is_raised() { PATIENCE } else { LONG_PATIENCE });
        outcome
    }

    fn new(
        source: &'a Kafka,
        member: &'a Member,
        outlet: &'a mut Outlet,
        until: Until,
        link: &'a mut Retry,
        layout: Layout,
    ) -> Result<Self> {
        let positions = Positions::resume(source, &layout.cluster, outlet)?;
        let (outset, must_rejoin) = Outset::resume(source, &layout, &positions.scope, outlet)?;
        let mut reader = Self {
            custody: source.is_channel.then(|| Custody::new(outlet, &positions)),
            source,
            member,
            outlet,
            until,
            link,
            fetching: (Retry::default(), Instant::now()),
            layout: Layout { cluster: layout.cluster.clone(), ..Layout::default() },
            positions,
            outset,
            must_rejoin,
            is_assigned: false,
            waiting: Waiting::new(),
            open: Vec::new(),
            gathered: None,
            is_paused: false,
            must_refetch: false,
            ends: Ends::default(),
            malformed: Counter::default(),
        };
        if let (Subscription::Matching(_, text), true) = (&source.subscription, layout.topics.is_empty()) {
            reader.warn(format_args!("no topic matches {text} yet"));
        }
        reader.adopt(layout).map(|()| reader)
    }

    fn read(&mut self, surveyor: &Surveyor) -> Result<()> {
        let mut commit_at = Instant::now();
        while !self.outlet.stop().is_raised() && !self.is_drained() {
            self.take_records()?;
            if let Some(change) = self.member.next_change() {
                self.follow(&change)?;
            }
            if let Ok(finding) = surveyor.findings.try_recv() {
                self.take_finding(finding)?;
            }
            if !self.waiting.is_empty() && self.link.resting_until().is_none() {
                self.open_waiting()?;
            }
            if Instant::now() >= commit_at {
                self.pass_markers()?;
                self.commit(false)?;
                self.outlet.note_stall(self.link.reported_cause().or(self.fetching.0.cause()))?;
                commit_at = Instant::now() + COMMIT_PERIOD;
            }
            self.steer()?;
        }
        self.finish()
    }

    /// Takes records for a moment, and leaves none unsent.
    fn take_records(&mut self) -> Result<()> {
        let (member, mut bytes) = (self.member, 0);
        let mut timeout =
            if self.is_paused || !self.waiting.is_empty() { FULL_LOG_POLL } else { COMMIT_PERIOD };
        while bytes < 4 * CHUNK_BYTES && !self.must_refetch {
            match member.poll(mem::take(&mut timeout)) {
                Some(Ok(record)) => {
                    bytes += record.payload_len() + 64;
                    self.take(&record)?;
                }
                Some(Err(error)) => return self.send().and_then(|()| self.take_error(error)),
                None => break,
            }
        }
        self.send()
    }

    #[inline]
    fn take(&mut self, record: &BorrowedMessage<'_>) -> Result<()> {
        let (topic, number, offset) = (record.topic(), record.partition(), record.offset());
        let is_its = |open: &Open| open.partition.number == number && open.partition.topic == topic;
        let fits = |gathered: &Gathered| {
            is_its(&self.open[gathered.index])
                && offset < gathered.limit
                && gathered.batch.bytes() < CHUNK_BYTES
        };
        if !self.gathered.as_ref().is_some_and(fits) {
            self.send()?;
            let Some(index) = self.open.iter().position(is_its).filter(|_| !self.must_refetch) else {
                return Ok(());
            };
            let Open { partition, key, position, has_spoken, .. } = &mut self.open[index];
            let limit = self.outlet.next_stop(key, offset as u64).map_or(i64::MAX, |limit| limit as i64);
            let batch = self.source.decoder.batch(partition, CHUNK_BYTES + 4096);
            (self.gathered, *has_spoken) =
                (Some(Gathered { index, batch, position: *position, limit }), true);
        }
        let Gathered { index, batch, position, .. } = self.gathered.as_mut().expect("it was just made");
        // Compaction and transactions leave gaps too.
        if offset < position.next
            || offset > position.next && self.member.has_lost(&self.open[*index].partition, position.next)
        {
            let (index, went_back) =
                (*index, (offset < position.next).then_some(Position { next: offset, ..*position }));
            return self.reopen(index, went_back);
        }
        let time_ms = record.timestamp().to_millis();
        position.next = offset + 1;
        position.times.note(time_ms);
        if !self.source.decoder.push(record, time_ms, batch)
            && let Some(total) = self.malformed.add_until_doubled(1)
        {
            let key = if self.source.is_channel { "parseAsFlumeEvent" } else { "useFlumeEventFormat" };
            self.warn(format_args!(
                "offset {offset} of {topic}-{number} is not in Flume's event format, which {key} asks for; \
                 it is kept whole, as the body ({total} so far)"
            ));
        }
        Ok(())
    }

    /// Sends what is gathered. If there is no room, it is dropped and will be fetched again.
    fn send(&mut self) -> Result<()> {
        let Some(Gathered { index, batch, position, .. }) = self.gathered.take() else { return Ok(()) };
        if self.source.decoder.is_avro {
            // The shared headers are our own.
            self.outlet
                .mark_origins(&batch.without_shared_headers(), self.source.decoder.topic_header.as_deref())?;
        }
        let began = Instant::now();
        while !self.has_room() && began.elapsed() < ROOM_PATIENCE && self.outlet.rest(ROOM_POLL) {}
        let sent = match self.has_room() {
            true => self.outlet.send_to(&batch, &self.open[index].key, &position),
            false => Err(flumen_wal::Error::Full),
        };
        match sent {
            Ok(()) => {
                self.custody.iter_mut().for_each(|custody| custody.note_batch(batch.bytes()));
                self.advance(index, position);
            }
            Err(flumen_wal::Error::Full) => (self.is_paused, self.must_refetch) = (true, true),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn advance(&mut self, index: usize, position: Position) {
        self.open[index].position = position;
        self.must_refetch |= self.until == Until::PresentEnd && position.next > self.open[index].end;
    }

    fn has_room(&mut self) -> bool {
        self.outlet.has_room() && self.custody.as_mut().is_none_or(Custody::has_room)
    }

    fn wants(&self, open: &Open) -> bool {
        self.until == Until::Stopped || open.position.next < open.end
    }

    fn is_drained(&self) -> bool {
        let has_read_all = self.waiting.is_empty() && !self.open.iter().any(|open| self.wants(open));
        let is_denied =
            self.layout.missing.values().any(|code| *code != RDKafkaErrorCode::UnknownTopicOrPartition);
        self.until == Until::PresentEnd
            && has_read_all
            && !is_denied
            && (self.is_assigned || self.layout.topics.is_empty())
    }

    /// Tells the client what to fetch, if that has changed.
    fn steer(&mut self) -> Result<()> {
        if self.is_paused
            && !self.must_refetch
            && self.fetching.0.resting_until().is_none()
            && self.has_room()
        {
            (self.is_paused, self.must_refetch) = (false, true);
        }
        if mem::take(&mut self.must_refetch) {
            self.open.iter_mut().for_each(|open| open.has_spoken = false);
            let wanted = self.open.iter().filter(|open| !self.is_paused && self.wants(open));
            let mut wanted: Vec<_> = wanted.map(|open| (&open.partition, open.position.next)).collect();
            self.ends.choose(&mut wanted);
            self.member.fetch(wanted.into_iter()).map_err(broken)?;
        }
        Ok(())
    }

    fn take_error(&mut self, error: KafkaError) -> Result<()> {
        use RDKafkaErrorCode::*;
        let cause = self.member.log().cause().unwrap_or_else(|| error.to_string());
        match error {
            KafkaError::PartitionEOF(number) if !self.must_refetch => {
                if let Some(ended) = self.ends.hear(number) {
                    self.pass_markers()?;
                    for open in self.open.iter_mut().filter(|open| open.partition == ended) {
                        open.end = open.end.min(open.position.next);
                    }
                }
                self.must_refetch |= self.ends.is_round_over();
            }
            KafkaError::PartitionEOF(_) => {}
            KafkaError::MessageConsumptionFatal(_) | KafkaError::MessageConsumption(Fatal) => {
                return Err(broken(cause));
            }
            // The survey shows whether these matter.
            KafkaError::MessageConsumption(
                AllBrokersDown
                | BrokerTransportFailure
                | Resolve
                | SSL
                | Authentication
                | OperationTimedOut
                | UnknownTopicOrPartition
                | UnknownTopic
                | UnknownPartition
                | PollExceeded,
            ) => {}
            // librdkafka would go on after a batch that it cannot unpack.
            _ => {
                self.outlet.meter().read_failures.add(1);
                self.fetching.0.failed(format_args!("source {}", self.outlet.source_name()), cause);
                (self.fetching.1, self.is_paused, self.must_refetch) = (Instant::now(), true, true);
            }
        }
        Ok(())
    }

    /// Moves past the markers that end transactions, or the group would seem to lag by one for good.
    fn pass_markers(&mut self) -> Result<()> {
        if self.must_refetch || !self.open.iter().any(|open| open.has_spoken) {
            return Ok(());
        }
        let reached = self.member.consumer.position().map_err(broken)?;
        for index in 0..self.open.len() {
            let Open { partition, key, position, has_spoken, .. } = &self.open[index];
            if let Some(Offset::Offset(next)) =
                reached.find_partition(&partition.topic, partition.number).map(|at| at.offset())
                && *has_spoken
                && next > position.next
            {
                let position = Position { next, ..*position };
                self.outlet.send_to(&Batch::new(), key, &position)?;
                self.advance(index, position);
            }
        }
        Ok(())
    }

    /// Commits what has become safe. With `is_thorough`, the other offsets too, in case a commit has failed.
    fn commit(&mut self, is_thorough: bool) -> Result<()> {
        let is_behind = |open: &Open| open.safe != Some(open.position.next);
        if self.open.iter().any(is_behind) {
            self.outlet.flush()?;
        }
        let undelivered = self.custody.as_ref().map_or(0..0, Custody::undelivered);
        let mut marks = Vec::new();
        for open in &mut self.open {
            let (before, next) = (open.safe, open.position.next);
            if is_behind(open) && open.unsafe_yet.back().is_none_or(|(_, offset)| *offset < next) {
                open.unsafe_yet.push_back((undelivered.end, next));
            }
            while let Some((_, offset)) = open.unsafe_yet.pop_front_if(|(end, _)| *end <= undelivered.start) {
                open.safe = Some(offset);
            }
            marks.extend(open.mark(self.member.writer).filter(|_| is_thorough || open.safe != before));
        }
        // The partitions have another owner by now, whose commits these must not undo.
        if self.member.consumer.assignment_lost() {
            return Ok(());
        }
        self.member.commit(&marks, &self.positions.scope).map_err(broken)
    }

    fn follow(&mut self, change: &Change) -> Result<()> {
        let is_moved = |partition: &_| change.partitions.contains(partition);
        if !change.is_gain && self.open.iter().any(|open| is_moved(&open.partition)) {
            self.settle(HANDOVER)?;
            self.close(|open| is_moved(&open.partition));
        }
        self.member.answer(change).map_err(broken)?;
        (self.is_assigned, self.must_refetch) = (change.is_gain, true);
        if !change.is_gain {
            self.waiting.retain(|partition, _| !is_moved(partition));
        } else if mem::take(&mut self.must_rejoin) {
            self.is_assigned = false;
            self.member.subscribe(&[]).and_then(|()| self.subscribe()).map_err(broken)?;
        } else {
            self.outset.store(&self.positions.scope, self.outlet)?;
            self.waiting.extend(change.partitions.iter().map(|partition| (partition.clone(), None)));
        }
        Ok(())
    }

    fn subscribe(&self) -> Result<(), KafkaError> {
        self.member.subscribe(&Vec::from_iter(self.layout.topics.keys().map(String::as_str)))
    }

    /// Makes as much safe as can be within `patience`, and commits it.
    fn settle(&mut self, patience: Duration) -> Result<()> {
        self.pass_markers()?;
        self.custody.iter().try_for_each(|custody| custody.hand_over(self.outlet, patience))?;
        self.commit(true)
    }

    /// Makes open partitions wait again.
    fn close(&mut self, which: impl Fn(&Open) -> bool) {
        for Open { partition, position, .. } in self.open.extract_if(.., |open| which(open)) {
            self.custody.iter_mut().for_each(|custody| custody.note_closed(partition.clone()));
            self.positions.closed.insert(partition.clone(), position);
            self.waiting.insert(partition, None);
            self.must_refetch = true;
        }
    }

    /// For a partition whose records do not go on from its position. Opening it finds out why.
    fn reopen(&mut self, index: usize, went_back: Option<Position>) -> Result<()> {
        let partition = self.open[index].partition.clone();
        self.send()?;
        self.close(|open| open.partition == partition);
        if let Some(Position { next, .. }) = went_back {
            self.warn(format_args!("{partition} has gone back to offset {next}"));
        }
        self.waiting.insert(partition, went_back);
        Ok(())
    }

    fn open_waiting(&mut self) -> Result<()> {
        // Opening commits the log's positions.
        self.outlet.flush()?;
        let Self { source, member, outlet, positions, outset, custody, .. } = self;
        let opening = Opening { source, member, outlet, positions, outset, custody: custody.as_mut() };
        let outcome = opening.open(&mut self.waiting).and_then(|opened| {
            self.must_refetch |= !opened.is_empty();
            self.open.extend(opened);
            self.waiting.keys().next().map_or(Ok(()), |partition| Err(anyhow!("{partition} has no leader")))
        });
        self.note_call(outcome)
    }

    /// Reports the outcome of calls to the cluster. Returns only the errors that waiting cannot mend.
    fn note_call(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if error.is::<flumen_wal::Error>() || error.is::<Misconfigured>() => {
                return Err(error);
            }
            outcome => note_call(outcome, self.member, self.outlet, self.link),
        }
        Ok(())
    }

    fn take_finding(&mut self, finding: Result<Layout>) -> Result<()> {
        let layout = match finding {
            Ok(layout) => layout,
            Err(error) => return self.note_call(Err(error)),
        };
        self.adopt(layout)?;
        self.commit(true)?;
        if self.is_assigned && self.fetching.1.elapsed() >= CALM {
            self.fetching.0.succeeded(format_args!("source {}", self.outlet.source_name()));
        }
        let reviewed =
            self.custody.iter_mut().try_for_each(|custody| custody.review(self.member, &mut self.positions));
        if reviewed.is_err() || self.waiting.is_empty() { self.note_call(reviewed) } else { Ok(()) }
    }

    fn adopt(&mut self, layout: Layout) -> Result<()> {
        if layout.cluster != self.layout.cluster {
            return Err(broken("the brokers now belong to another cluster"));
        }
        for (name, code) in layout.missing.iter().filter(|(name, _)| !self.layout.missing.contains_key(*name))
        {
            match code {
                _ if matches!(self.source.subscription, Subscription::Matching(..)) => {}
                RDKafkaErrorCode::UnknownTopicOrPartition => {
                    self.warn(format_args!("topic {name} does not exist yet"))
                }
                _ => self.warn(format_args!("topic {name} cannot be read yet: {code}")),
            }
        }
        let id_of = |open: &Open| layout.topics.get(&open.partition.topic).map(|topic| topic.id);
        self.close(|open| id_of(open) != Some(open.position.topic_id));
        self.waiting.retain(|partition, _| layout.topics.contains_key(&partition.topic));
        if matches!(self.source.subscription, Subscription::Matching(..)) {
            self.positions.prune(&layout, self.outlet)?;
        }
        let before = mem::replace(&mut self.layout, layout);
        if before.topics.keys().ne(self.layout.topics.keys()) {
            self.subscribe().map_err(broken)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.settle(Duration::MAX)?;
        // A drain is over only once the group knows.
        while !self.outlet.stop().is_raised() {
            let marks: Vec<_> = self.open.iter().filter_map(|open| open.mark(self.member.writer)).collect();
            let outcome = self.member.commit_surely(&marks, &self.positions.scope);
            let is_done = outcome.is_ok();
            self.note_call(outcome)?;
            if is_done {
                break;
            }
            self.member.poll(COMMIT_PERIOD);
            while let Some(change) = self.member.next_change() {
                self.follow(&change)?;
            }
        }
        Ok(())
    }

    fn warn(&self, what: std::fmt::Arguments<'_>) {
        tracing::warn!("{}", Printable(format_args!("source {}: {what}", self.outlet.source_name())));
    }
}

/// Waits for the cluster. `None` if the source should end instead.
fn first_layout(
    member: &Member,
    surveyor: &Surveyor,
    outlet: &Outlet,
    link: &mut Retry,
) -> Result<Option<Layout>> {
    while !outlet.stop().is_raised() {
        let finding = surveyor.findings.recv_timeout(COMMIT_PERIOD);
        // Only polling hears why a connection has failed.
        while member.poll(Duration::ZERO).is_some() {}
        match finding {
            Ok(Ok(layout)) => return Ok(Some(layout)),
            Ok(Err(error)) => {
                note_call(Err(error), member, outlet, link);
                outlet.note_stall(link.reported_cause())?;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => panic!("the survey's thread has panicked"),
        }
    }
    Ok(None)
}

fn note_call(outcome: Result<()>, member: &Member, outlet: &Outlet, link: &mut Retry) {
    let subject = format_args!("source {}", outlet.source_name());
    match outcome {
        Ok(()) => {
            member.log().clear();
            link.succeeded(subject);
        }
        Err(_) if outlet.stop().is_raised() => {}
        // One failure is common in a rebalance, or while a broker restarts.
        Err(error) if !link.is_failing() => link.failed_quietly(error),
        Err(error) => {
            outlet.meter().read_failures.add(1);
            link.failed(subject, member.explain(&error));
        }
    }
}
