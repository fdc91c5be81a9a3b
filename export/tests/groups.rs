//! Groups, caps and retries in simulated time, with sinks whose far ends fail as a test says.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use flumen_component::{Entry, Place, Section};
use flumen_export::{
    Cap, Channel, Crew, Ending, Graveyard, Group, Health, NamedSink, Pace, Policy, Role, Sink, deliver,
};
use flumen_host::Instant;
use flumen_host::sim::{self, SimDisk};
use flumen_host::thread::{self, JoinHandle, sleep};
use flumen_wal::{Batch, Events, Log, OffsetSet, Options};

const SECOND: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_PENALTY: Duration = Duration::from_secs(30);

const FAILOVER: Policy = Policy::Failover { max_penalty: MAX_PENALTY };
const ROUND_ROBIN: Policy = Policy::Balance { is_random: false, max_penalty: None };
const RANDOM: Policy = Policy::Balance { is_random: true, max_penalty: None };

/// An event is this long with its line feed.
const EVENT_BYTES: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Up,
    /// Each write takes this long.
    Slow(Duration),
    /// The sink gives its first events back, and has no room while it connects for this long.
    Distant(Duration),
    Refuses,
    /// Each write blocks until it times out.
    Hangs,
    /// Connecting times out in the background, and the sink has no room meanwhile.
    Silent,
    /// Refuses the event at this offset alone, as for one folder.
    Denies(u64),
}

/// What is at the other end of a sink.
struct FarEnd {
    mood: Mood,
    arrivals: Vec<(Instant, Range<u64>)>,
    failures: Vec<Instant>,
    /// Events that it was given and could not take.
    wasted: u64,
}

/// Holds events for 30 s, like a rolling sink, unless it `is_prompt`.
struct Scripted {
    far_end: Arc<Mutex<FarEnd>>,
    is_prompt: bool,
    held: VecDeque<(Instant, Range<u64>)>,
    denied: Option<u64>,
    connecting_until: Option<Instant>,
    is_disconnected: bool,
}

impl Scripted {
    fn mood(&self) -> Mood {
        self.far_end.lock().unwrap().mood
    }

    fn fail(&mut self, wasted: u64) -> Result<()> {
        let mut far_end = self.far_end.lock().unwrap();
        far_end.failures.push(Instant::now());
        far_end.wasted += wasted;
        (self.is_disconnected, self.connecting_until) = (far_end.mood == Mood::Silent, None);
        bail!("it is down")
    }
}

impl Sink for Scripted {
    fn destination(&self) -> String {
        "a far end".into()
    }

    fn write(&mut self, events: Events<'_>, channel: &mut Channel<'_>) -> Result<()> {
        let (mut offsets, due) = (events.offsets(), Instant::now() + 30 * SECOND);
        match self.mood() {
            Mood::Slow(time) => sleep(time),
            Mood::Distant(time) if self.connecting_until.is_none() => {
                channel.give_back(&offsets.into());
                (self.is_disconnected, self.connecting_until) = (true, Some(Instant::now() + time));
                return Ok(());
            }
            Mood::Refuses => self.fail(events.len())?,
            Mood::Hangs | Mood::Silent => {
                sleep(TIMEOUT);
                self.fail(events.len())?;
            }
            Mood::Denies(offset) if offsets.contains(&offset) => {
                self.held.push_back((due, offsets.start..offset));
                (self.denied, offsets.start) = (Some(offset), offset + 1);
            }
            Mood::Up | Mood::Distant(_) | Mood::Denies(_) => {}
        }
        self.held.push_back((due, offsets));
        Ok(())
    }

    fn tend(&mut self, pace: Pace, channel: &mut Channel<'_>) -> Result<Option<Instant>> {
        let now = Instant::now();
        self.is_disconnected &= match self.mood() {
            Mood::Distant(_) => self.connecting_until > Some(now),
            mood => mood == Mood::Silent,
        };
        if self.is_disconnected && *self.connecting_until.get_or_insert(now + TIMEOUT) <= now {
            self.fail(0)?;
        }
        let Some((due, oldest)) = self.held.front() else {
            return Ok(self.connecting_until.filter(|_| self.is_disconnected));
        };
        if !self.is_prompt && now < *due && !pace.wants_delivered(oldest.start) {
            return Ok(Some(*due));
        }
        let mut delivered = OffsetSet::default();
        self.held.drain(..).for_each(|(_, offsets)| delivered.insert(offsets));
        self.far_end.lock().unwrap().arrivals.extend(delivered.runs().map(|run| (now, run)));
        channel.deliver(delivered).map(|()| None)
    }

    fn has_room(&self) -> bool {
        !self.is_disconnected
    }

    fn trouble(&self) -> Option<&str> {
        self.denied.map(|_| "an event is denied")
    }

    fn abandon(&mut self) {
        (self.held, self.denied) = Default::default();
    }
}

/// A channel that is being delivered by sinks named 0, 1 and so on.
struct Agent {
    log: Arc<Log>,
    far_ends: Vec<Arc<Mutex<FarEnd>>>,
    ending: Ending,
    thread: JoinHandle<Result<()>>,
}

#[derive(Clone, Copy)]
struct Plan<const N: usize> {
    policy: Policy,
    moods: [Mood; N],
    is_prompt: bool,
    bytes_per_second: u64,
}

fn plan<const N: usize>(policy: Policy, moods: [Mood; N]) -> Plan<N> {
    Plan { policy, moods, is_prompt: true, bytes_per_second: 0 }
}

impl<const N: usize> Plan<N> {
    fn holding(self) -> Self {
        Self { is_prompt: false, ..self }
    }

    fn capped(self, bytes_per_second: u64) -> Self {
        Self { bytes_per_second, ..self }
    }

    fn start(self) -> Agent {
        let options =
            Options { disk: Arc::new(SimDisk::new(0)), min_free_bytes: Some(0), ..Options::default() };
        let log = Arc::new(Log::open(Path::new("/log"), options).unwrap());
        let far_end = |mood| FarEnd { mood, arrivals: Vec::new(), failures: Vec::new(), wasted: 0 };
        let far_ends = self.moods.map(|mood| Arc::new(Mutex::new(far_end(mood)))).to_vec();
        let sink = |(index, far_end): (usize, &Arc<_>)| {
            let (held, denied, connecting_until, is_disconnected) = Default::default();
            let (far_end, is_prompt) = (Arc::clone(far_end), self.is_prompt);
            let sink =
                Box::new(Scripted { far_end, is_prompt, held, denied, connecting_until, is_disconnected });
            NamedSink { name: index.to_string(), sink, meter: Arc::default(), cap: self.cap() }
        };
        let sinks: Vec<_> = far_ends.iter().enumerate().map(sink).collect();
        let groups =
            vec![Group { sinks: sinks.iter().map(|sink| sink.name.clone()).collect(), policy: self.policy }];
        let crew =
            Crew { sinks, groups, recovery_meter: Arc::default(), graveyard: Arc::new(Graveyard::new(0)) };
        let ending = Ending::default();
        let theirs = (Arc::clone(&log), ending.clone());
        let thread = thread::spawn("crew", move || deliver(&theirs.0, crew, &theirs.1)).unwrap();
        Agent { log, far_ends, ending, thread }
    }

    fn cap(self) -> Option<Cap> {
        let place = Place { file: Path::new("test").into(), line: 1 };
        let entry = Entry { value: self.bytes_per_second.to_string(), place: place.clone() };
        let entries = BTreeMap::from([("maxBytesPerSecond".to_owned(), entry)]);
        Cap::read(&mut Section::new(String::new(), &entries, place, &mut Vec::new()))
    }

    /// Runs `test` under several schedules. Then a drain must end with each event delivered once.
    fn check(self, test: fn(&Agent)) {
        for seed in 0..3 {
            simulate(seed, move || {
                let agent = self.start();
                test(&agent);
                agent.drain().unwrap();
            });
        }
    }
}

fn simulate(seed: u64, test: impl FnOnce() + Send + 'static) {
    sim::run(seed, 3600 * SECOND, test).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
}

impl Agent {
    /// Appends one frame.
    fn feed(&self, events: u64) {
        self.log.append(&Batch::of_lines("123456789\n".repeat(events as usize).as_bytes()), &[]).unwrap();
    }

    /// Appends an event each second.
    fn trickle(&self, events: u64) {
        for _ in 0..events {
            self.feed(1);
            sleep(SECOND);
        }
    }

    fn far_end(&self, sink: usize) -> MutexGuard<'_, FarEnd> {
        self.far_ends[sink].lock().unwrap()
    }

    fn offsets(&self, sink: usize) -> Vec<u64> {
        self.far_end(sink).arrivals.iter().flat_map(|(_, offsets)| offsets.clone()).collect()
    }

    fn counts(&self) -> Vec<usize> {
        (0..self.far_ends.len()).map(|sink| self.offsets(sink).len()).collect()
    }

    /// Its role, and whether it is stalled.
    fn state(&self, sink: usize) -> (Role, bool) {
        let (name, state) = (sink.to_string(), self.log.state());
        (Role::of(&name, &state).unwrap(), Health::of(&name, &state).unwrap().stalled_since_ms.is_some())
    }

    /// How long it takes until all is delivered.
    fn time_to_deliver(&self) -> Duration {
        let began = Instant::now();
        while self.log.backlog() > 0 {
            sleep(SECOND / 100);
        }
        began.elapsed()
    }

    fn drain(self) -> Result<()> {
        self.ending.drain.raise();
        self.time_to_deliver();
        let mut all: Vec<_> = (0..self.far_ends.len()).flat_map(|sink| self.offsets(sink)).collect();
        all.sort_unstable();
        ensure!(all.into_iter().eq(0..self.log.offsets().end), "events are lost or repeated");
        self.thread.join().unwrap()
    }
}

#[test]
fn a_standby_gets_nothing_however_slow_or_capped_the_preferred_sink_is() {
    let test = |agent: &Agent| {
        (0..20).for_each(|_| agent.feed(100));
        agent.time_to_deliver();
        assert_eq!(agent.counts(), [2000, 0]);
        assert_eq!([agent.state(0), agent.state(1)], [(Role::Active, false), (Role::Standby, false)]);
    };
    plan(FAILOVER, [Mood::Slow(5 * SECOND), Mood::Up]).check(test);
    plan(FAILOVER, [Mood::Up; 2]).capped(1000).holding().check(test);
}

#[test]
fn failover_goes_down_the_list_and_comes_back_within_the_penalty() {
    let test = |agent: &Agent| {
        agent.trickle(200);
        assert_eq!(agent.counts()[..2], [0, 0]);
        assert!(agent.counts()[2] >= 160);
        assert_eq!([agent.state(0), agent.state(2)], [(Role::Relieved, true), (Role::Active, false)]);
        agent.far_end(0).mood = Mood::Up;
        agent.trickle(60);
        // The standby has not kept its last events to itself.
        let before = agent.counts();
        agent.trickle(40);
        agent.time_to_deliver();
        assert_eq!(agent.counts()[1..], before[1..]);
        assert_eq!([agent.state(0), agent.state(2)], [(Role::Active, false), (Role::Standby, false)]);
    };
    for mood in [Mood::Refuses, Mood::Hangs, Mood::Silent] {
        plan(FAILOVER, [mood, Mood::Refuses, Mood::Up]).check(test);
        plan(FAILOVER, [mood, Mood::Refuses, Mood::Up]).holding().check(test);
    }
}

#[test]
fn penalties_double_up_to_their_limit() {
    plan(FAILOVER, [Mood::Refuses, Mood::Up]).check(|agent| {
        for _ in 0..1500 {
            agent.feed(1);
            sleep(SECOND / 10);
        }
        let failures = agent.far_end(0).failures.clone();
        for (index, seconds) in [2, 4, 8, 16, 30, 30, 30].into_iter().enumerate() {
            let rest = failures[index + 1] - failures[index];
            assert!(
                seconds * SECOND / 2 <= rest && rest < seconds * SECOND + SECOND / 2,
                "{index}: {rest:?}"
            );
        }
    });
}

#[test]
fn a_sink_that_is_still_connecting_gets_no_events_and_holds_none_up() {
    for policy in [FAILOVER, ROUND_ROBIN, Policy::Compete] {
        plan(policy, [Mood::Silent, Mood::Slow(SECOND / 10)]).check(|agent| {
            (0..5).for_each(|_| agent.feed(1));
            agent.trickle(30);
            let wasted = agent.far_end(0).wasted;
            for _ in 0..100 {
                agent.feed(1);
                assert!(agent.time_to_deliver() < SECOND / 5);
                sleep(SECOND);
            }
            assert_eq!((agent.far_end(0).wasted, agent.state(0)), (wasted, (Role::Relieved, true)));
        });
    }
}

#[test]
fn a_sink_on_trial_that_hangs_holds_one_claim_and_the_standby_goes_on() {
    plan(FAILOVER, [Mood::Hangs, Mood::Up]).check(|agent| {
        agent.trickle(25);
        for _ in 0..200 {
            agent.trickle(1);
            assert!(agent.log.backlog() <= 3);
        }
        assert!(agent.far_end(0).failures.len() > 3);
    });
}

#[test]
fn a_sink_comes_back_while_the_channel_is_idle() {
    for mood in [Mood::Refuses, Mood::Silent] {
        plan(FAILOVER, [mood, Mood::Up]).holding().check(|agent| {
            agent.trickle(100);
            agent.far_end(0).mood = Mood::Up;
            sleep(MAX_PENALTY + 5 * SECOND);
            assert_eq!([agent.state(0), agent.state(1)], [(Role::Active, false), (Role::Standby, false)]);
            (0..10).for_each(|_| agent.feed(10));
            agent.time_to_deliver();
            assert_eq!(agent.counts(), [100, 100]);
        });
    }
}

#[test]
fn delivery_resumes_within_five_seconds_when_nothing_else_works() {
    let test = |agent: &Agent| {
        agent.trickle(200);
        assert!((0..agent.far_ends.len()).all(|sink| agent.state(sink) == (Role::Active, true)));
        agent.far_end(agent.far_ends.len() - 1).mood = Mood::Up;
        assert!(agent.time_to_deliver() < 5 * SECOND);
    };
    plan(Policy::Compete, [Mood::Refuses]).check(test);
    plan(FAILOVER, [Mood::Refuses; 2]).check(test);
    plan(Policy::Balance { is_random: false, max_penalty: Some(MAX_PENALTY) }, [Mood::Refuses; 2])
        .check(test);
}

#[test]
fn what_one_sink_is_denied_goes_to_another() {
    for policy in [FAILOVER, ROUND_ROBIN] {
        plan(policy, [Mood::Denies(2), Mood::Up]).holding().check(|agent| {
            agent.trickle(40);
            assert!(agent.offsets(1).contains(&2));
        });
    }
}

#[test]
fn what_all_are_denied_holds_up_nothing_else_and_ends_few_files_early() {
    for policy in [FAILOVER, ROUND_ROBIN, Policy::Compete] {
        plan(policy, [Mood::Denies(2); 2]).holding().check(|agent| {
            agent.trickle(600);
            assert!(agent.log.backlog() <= 32);
            let mut times: Vec<_> =
                (0..2).flat_map(|sink| agent.far_end(sink).arrivals.clone()).map(|(at, _)| at).collect();
            times.dedup();
            assert!(times.len() < 150, "{}", times.len());
            (0..2).for_each(|sink| agent.far_end(sink).mood = Mood::Up);
        });
    }
}

#[test]
fn round_robin_alternates_on_a_trickle_and_deals_out_one_frame() {
    plan(ROUND_ROBIN, [Mood::Up, Mood::Slow(SECOND / 100)]).check(|agent| {
        agent.trickle(6);
        assert_eq!([agent.offsets(0), agent.offsets(1)], [[0, 2, 4], [1, 3, 5]]);
        agent.feed(1000);
        agent.time_to_deliver();
        assert_eq!(agent.counts(), [503, 503]);
    });
}

#[test]
fn the_first_frame_is_dealt_out_though_one_sink_connects_later() {
    plan(ROUND_ROBIN, [Mood::Distant(SECOND / 1000), Mood::Distant(SECOND / 10)]).check(|agent| {
        agent.feed(1000);
        agent.time_to_deliver();
        assert_eq!(agent.counts(), [500, 500]);
    });
}

#[test]
fn random_is_even_among_those_that_work_and_does_not_alternate() {
    plan(RANDOM, [Mood::Up, Mood::Silent, Mood::Up]).check(|agent| {
        agent.trickle(600);
        assert!(
            [0, 2].iter().all(|sink| (240..360).contains(&agent.counts()[*sink])),
            "{:?}",
            agent.counts()
        );
        assert!(agent.offsets(0).windows(4).any(|run| run[3] == run[0] + 3));
    });
}

#[test]
fn balanced_sinks_work_in_parallel_and_a_slow_or_hung_one_holds_up_no_other() {
    const WRITE: Duration = Duration::from_millis(100);
    fn flood(agent: &Agent) {
        (0..200).for_each(|_| agent.feed(100));
    }
    plan(ROUND_ROBIN, [Mood::Slow(WRITE); 4]).check(|agent| {
        flood(agent);
        assert!(agent.time_to_deliver() < 55 * WRITE);
    });
    for mood in [Mood::Slow(2 * WRITE), Mood::Slow(50 * WRITE), Mood::Hangs] {
        plan(ROUND_ROBIN, [mood, Mood::Slow(WRITE / 10)]).check(|agent| {
            flood(agent);
            sleep(25 * WRITE);
            assert!(agent.log.backlog() <= 100);
        });
    }
}

#[test]
fn a_cap_holds_in_every_second_after_idling_and_after_an_outage() {
    const CAP: u64 = 5000;
    plan(Policy::Compete, [Mood::Up]).capped(CAP).check(|agent| {
        agent.feed(5000);
        assert!(agent.time_to_deliver().abs_diff(10 * SECOND) < SECOND / 4);
        sleep(60 * SECOND);
        agent.feed(5000);
        sleep(3 * SECOND);
        agent.far_end(0).mood = Mood::Refuses;
        sleep(60 * SECOND);
        agent.far_end(0).mood = Mood::Up;
        agent.time_to_deliver();
        let arrivals = agent.far_end(0).arrivals.clone();
        for (index, (began, _)) in arrivals.iter().enumerate() {
            let second = arrivals[index..].iter().take_while(|(at, _)| *at < *began + SECOND);
            assert!(second.map(|(_, run)| EVENT_BYTES * (run.end - run.start)).sum::<u64>() <= CAP * 17 / 10);
        }
    });
}

#[test]
fn an_event_larger_than_the_cap_passes_and_is_paid_for() {
    plan(Policy::Compete, [Mood::Up]).capped(EVENT_BYTES / 5).check(|agent| {
        agent.feed(4);
        assert!(agent.time_to_deliver().abs_diff(15 * SECOND) < SECOND / 4);
    });
}

#[test]
fn the_time_of_the_last_of_many_deliveries_is_stored_soon_after() {
    plan(Policy::Compete, [Mood::Up]).check(|agent| {
        let stored_ms = || agent.log.inspect(|state| Health::of("0", state)).unwrap().success_ms;
        agent.feed(1);
        sleep(SECOND / 2);
        let (first_ms, fed_ms) = (stored_ms(), flumen_host::now_ms());
        agent.feed(1);
        sleep(SECOND / 4);
        assert!(first_ms.is_some() && stored_ms() == first_ms);
        sleep(3 * SECOND);
        assert!(stored_ms() >= Some(fed_ms));
    });
}

/// When each of 300 agents that lost their first sink's server together is back, after that is.
fn returns<const N: usize>(plan: Plan<N>) -> Vec<Duration> {
    let comes_back = |seed| {
        sim::run(seed, 3600 * SECOND, move || {
            let agent = plan.start();
            agent.trickle(70);
            agent.far_end(0).mood = Mood::Up;
            let returned_at = Instant::now();
            while agent.counts()[0] == 0 {
                agent.feed(1);
                sleep(SECOND / 4);
            }
            let first_at = agent.far_end(0).arrivals[0].0;
            agent.drain().unwrap();
            first_at - returned_at
        })
    };
    let mut returns: Vec<_> = (0..300).map(|seed| comes_back(seed).unwrap()).collect();
    returns.sort();
    returns
}

#[test]
fn three_hundred_agents_come_back_spread_out() {
    let most_within = |returns: &[Duration], span| {
        (0..returns.len())
            .map(|first| returns[first..].partition_point(|at| *at < returns[first] + span))
            .max()
    };
    let lone = returns(plan(Policy::Compete, [Mood::Refuses]));
    assert!(lone[299] < 5 * SECOND && most_within(&lone, SECOND / 10) <= Some(25), "{lone:?}");
    let relieved = returns(plan(FAILOVER, [Mood::Refuses, Mood::Up]));
    assert!(
        relieved[299] < MAX_PENALTY + SECOND && most_within(&relieved, SECOND) <= Some(35),
        "{relieved:?}"
    );
    println!(
        "at most {:?} in 100 ms, and with penalties {:?} in a second",
        most_within(&lone, SECOND / 10),
        most_within(&relieved, SECOND)
    );
}
