//! A member of a consumer group. No call waits for a broker longer than [`PATIENCE`].

use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use flumen_component::{HostName, Stop};
use flumen_wire::kafka::ClientLog;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use xxhash_rust::xxh3::xxh3_64;

use super::start::{Committed, Mark};
use super::{Kafka, native};
use crate::Outlet;

/// A stop waits for one call at the most. Connections are made meanwhile, so a slow one serves a later call.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Partition {
    pub topic: String,
    pub number: i32,
}

impl Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.number)
    }
}

/// A rebalance waits until this has been [answered](Member::answer).
pub(super) struct Change {
    pub is_gain: bool,
    pub partitions: Vec<Partition>,
}

pub(super) struct Context {
    log: ClientLog,
    changes: Mutex<VecDeque<Change>>,
    /// From then on nobody takes the changes, so they are answered at once.
    is_leaving: AtomicBool,
}

impl Context {
    fn changes(&self) -> MutexGuard<'_, VecDeque<Change>> {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, kind: &str, message: &str) {
        // A commit that fails is made again, and an offset out of range is reported with its gap.
        if !["COMMITFAIL", "OFFSET"].contains(&kind) || level as i32 > RDKafkaLogLevel::Warning as i32 {
            self.log.log(level, kind, message);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaRespErr::RD_KAFKA_RESP_ERR__PARTITION_EOF.into()) {
            self.log.error(error, reason);
        }
    }
}

impl ConsumerContext for Context {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, code: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let is_gain = code == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        if self.is_leaving.load(Ordering::Relaxed) {
            return drop(answer(consumer, is_gain));
        }
        let elements = list.elements();
        let partitions =
            elements.iter().map(|at| Partition { topic: at.topic().into(), number: at.partition() });
        self.changes().push_back(Change { is_gain, partitions: partitions.collect() });
    }
}

/// Lets a rebalance go on, without fetching anything new.
fn answer(consumer: &BaseConsumer<Context>, is_gain: bool) -> KafkaResult<()> {
    match (consumer.rebalance_protocol(), is_gain) {
        (RebalanceProtocol::Cooperative, true) => consumer.incremental_assign(&TopicPartitionList::new()),
        (RebalanceProtocol::Cooperative, false) => consumer.incremental_unassign(&consumer.assignment()?),
        (_, true) => consumer.assign(&TopicPartitionList::new()),
        (_, false) => consumer.unassign(),
    }
}

fn list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.number).set_offset(offset)?;
    }
    Ok(list)
}

pub(super) struct Member {
    pub consumer: BaseConsumer<Context>,
    /// The same for every run of this source on this log.
    pub writer: u64,
    /// Whether the user has given it an instance id, and so wants no rebalance for a restart.
    keeps_place: bool,
    stop: Stop,
}

impl Member {
    /// Begins to connect. It joins the group with [`Self::subscribe`].
    pub(super) fn new(source: &Kafka, outlet: &Outlet, reports_ends: bool) -> Result<Arc<Self>> {
        let (name, mut config) = (outlet.source_name(), source.config.clone());
        let writer = xxh3_64(format!("{} {name}", outlet.logs()[0].id()).as_bytes());
        let keeps_place = config.get("group.instance.id").is_some();
        // After a kill it then takes its own place, and does not wait for the group to miss it. The host's
        // name tells the copies of one disk apart. The newer protocol would allow neither that nor leaving.
        if !keeps_place
            && config.get("group.protocol").is_none_or(|protocol| protocol.eq_ignore_ascii_case("classic"))
        {
            let host = xxh3_64(HostName::Short.resolve().as_bytes());
            config.set("group.instance.id", format!("flumen-{:016x}", writer ^ host));
        }
        config.set("enable.partition.eof", reports_ends.to_string());
        let (changes, is_leaving) = Default::default();
        let context = Context { log: ClientLog::new(format!("source {name}")), changes, is_leaving };
        let consumer = config.create_with_context(context).context("cannot make Kafka's client")?;
        Ok(Arc::new(Self { consumer, writer, keeps_place, stop: outlet.stop().clone() }))
    }

    pub(super) fn log(&self) -> &ClientLog {
        &self.consumer.context().log
    }

    /// Adds what the client has heard to the error of a call, which mostly says only that it timed out.
    pub(super) fn explain(&self, error: &anyhow::Error) -> String {
        self.log().cause().map_or_else(|| format!("{error:#}"), |cause| format!("{error}: {cause}"))
    }

    /// How long the next call may take.
    pub(super) fn patience(&self) -> Result<Duration> {
        ensure!(!self.stop.is_raised(), "the source is stopping");
        Ok(PATIENCE)
    }

    /// `None` also after a change, which [`Self::next_change`] then has.
    #[inline]
    pub(super) fn poll(&self, timeout: Duration) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.consumer.poll(timeout)
    }

    pub(super) fn next_change(&self) -> Option<Change> {
        self.consumer.context().changes().pop_front()
    }

    /// Follow it with [`Self::fetch`].
    pub(super) fn answer(&self, change: &Change) -> KafkaResult<()> {
        answer(&self.consumer, change.is_gain)
    }

    /// With no topics, it leaves the group.
    pub(super) fn subscribe(&self, topics: &[&str]) -> KafkaResult<()> {
        if topics.is_empty() {
            self.consumer.unsubscribe();
            return Ok(());
        }
        self.consumer.subscribe(topics)
    }

    /// Drops all that has been fetched and not polled, and fetches from these offsets alone.
    pub(super) fn fetch<'a>(&self, from: impl Iterator<Item = (&'a Partition, i64)>) -> KafkaResult<()> {
        let wanted = list(from.map(|(partition, offset)| (partition, Offset::Offset(offset))))?;
        if !matches!(self.consumer.rebalance_protocol(), RebalanceProtocol::Cooperative) {
            return self.consumer.assign(&wanted);
        }
        let present = self.consumer.assignment()?;
        if present.count() > 0 {
            self.consumer.incremental_unassign(&present)?;
        }
        self.consumer.incremental_assign(&wanted)
    }

    /// Whether retention had removed the record at `offset` by the partition's last fetch.
    pub(super) fn has_lost(&self, partition: &Partition, offset: i64) -> bool {
        native::known_start(self.consumer.client(), &partition.topic, partition.number) > Some(offset)
    }

    pub(super) fn cluster_id(&self) -> Result<String> {
        self.consumer.client().fetch_cluster_id(self.patience()?).context("no broker answers")
    }

    /// For each partition its first offset, its end, or the first offset of a time. `None` if no record is that late.
    pub(super) fn offsets(&self, partitions: &[&Partition], wanted: Offset) -> Result<Vec<Option<i64>>> {
        let question = list(partitions.iter().map(|partition| (*partition, wanted)))?;
        let answer = self.consumer.offsets_for_times(question, self.patience()?);
        let answer = answer.context("the partitions' leaders do not answer")?;
        let offsets = answer.elements().into_iter().zip(partitions).map(|(at, partition)| {
            at.error().with_context(|| format!("cannot look up offsets in {partition}"))?;
            Ok(at.offset().to_raw().filter(|offset| *offset >= 0))
        });
        offsets.collect()
    }

    /// `scope` is that of [`Mark::metadata`].
    pub(super) fn committed(&self, partitions: &[&Partition], scope: &str) -> Result<Vec<Committed>> {
        let question = list(partitions.iter().map(|partition| (*partition, Offset::Invalid)))?;
        let answer = self.consumer.committed_offsets(question, self.patience()?);
        let answer = answer.context("cannot read the group's offsets")?;
        let commits = partitions.iter().map(|partition| {
            let at = answer.find_partition(&partition.topic, partition.number).expect("it was asked for");
            at.error().with_context(|| format!("cannot read the group's offset in {partition}"))?;
            Ok(match at.offset() {
                Offset::Offset(offset) => Committed::read(offset, at.metadata(), scope),
                _ => Committed::Nothing,
            })
        });
        commits.collect()
    }

    /// Commits without waiting. A rebalance waits for the outcome before it goes on.
    pub(super) fn commit(&self, marks: &[(&Partition, Mark)], scope: &str) -> KafkaResult<()> {
        let mut offsets = TopicPartitionList::new();
        for (partition, mark) in marks {
            let mut at = offsets.add_partition(&partition.topic, partition.number);
            at.set_offset(Offset::Offset(mark.offset))?;
            at.set_metadata(mark.metadata(scope));
        }
        if marks.is_empty() { Ok(()) } else { self.consumer.commit(&offsets, CommitMode::Async) }
    }

    /// Commits, and reads that back. librdkafka's own way to wait for a commit has no time limit.
    pub(super) fn commit_surely(&self, marks: &[(&Partition, Mark)], scope: &str) -> Result<()> {
        if marks.is_empty() {
            return Ok(());
        }
        self.commit(marks, scope).map_err(|error| anyhow!("cannot commit: {error}"))?;
        let found = self.committed(&Vec::from_iter(marks.iter().map(|(partition, _)| *partition)), scope)?;
        match marks.iter().zip(found).find(|((_, mark), found)| *found != Committed::Ours(*mark)) {
            Some(((partition, _), _)) => bail!("the group does not take a commit for {partition}"),
            None => Ok(()),
        }
    }

    /// Leaves the group, so that others take over at once. After `patience` that goes on in the background.
    pub(super) fn leave(self: Arc<Self>, has_partitions: bool, patience: Duration) {
        let (done, is_done) = mpsc::channel();
        let leave = move || {
            self.say_goodbye(has_partitions, Instant::now() + patience);
            drop(self);
            let _ = done.send(());
        };
        if std::thread::Builder::new().name("kafka-leave".into()).spawn(leave).is_ok() {
            let _ = is_done.recv_timeout(patience);
        }
    }

    /// A member with an instance id that merely closes keeps its partitions until its session ends.
    fn say_goodbye(&self, has_partitions: bool, deadline: Instant) {
        let topics = self.consumer.subscription().unwrap_or_default();
        let Some(topic) = topics.elements().first().map(|first| first.topic().to_owned()) else { return };
        // The coordinator answers in order, so this returns once it has dealt with all that came before.
        let await_coordinator = || {
            let question = list([(&Partition { topic: topic.clone(), number: 0 }, Offset::Invalid)])?;
            self.consumer.committed_offsets(question, deadline - Instant::now())
        };
        let _ = await_coordinator();
        if self.keeps_place {
            return;
        }
        self.consumer.unsubscribe();
        while Instant::now() < deadline {
            self.poll(Duration::from_millis(20));
            let change = self.next_change().inspect(|change| drop(self.answer(change)));
            if change.map_or(!has_partitions, |change| !change.is_gain) {
                break;
            }
        }
        let _ = await_coordinator();
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.consumer.context().is_leaving.store(true, Ordering::Relaxed);
        while let Some(change) = self.next_change() {
            let _ = self.answer(&change);
        }
    }
}
