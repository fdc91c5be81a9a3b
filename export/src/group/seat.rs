//! What the sinks of a running group know of each other.
//!
//! Invariants:
//! - No sink waits for another without a deadline, except a standby for one that is serving.
//! - A sink that has failed counts as serving again only once it has shown that it works.
//! - Penalties hold only while another sink takes events. With none, each is tried as a lone sink is.

use std::sync::Arc;
use std::time::Duration;

use flumen_component::jittered;
use flumen_host::Instant;
use flumen_host::sync::{Mutex, MutexGuard};
use flumen_wal::{Bell, Consumer};

use super::Policy;
use crate::health::Role;

const FIRST_PENALTY: Duration = Duration::from_secs(2);

/// Bounds the penalty for refused folders where none is configured. Each handing over ends files early.
const TROUBLE_PENALTY: Duration = Duration::from_secs(30);

/// Turns are kept until events have been waiting for this long. Then any sink takes what it can.
const PATIENCE: Duration = Duration::from_millis(250);

/// A standby pauses for this long while a better sink is on trial, so that a return keeps the order.
const TRIAL_PAUSE: Duration = Duration::from_secs(2);

/// What is waiting is dealt in about so many turns for each sink, but in none smaller than Flume's batch.
const ROUNDS: u64 = 8;
const SMALLEST_SHARE: u64 = 100;

/// What a sink that asks for events is told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Claim up to so many.
    Take(u64),
    /// There are none.
    Dry,
    /// They are another's. Ask again when the bell rings, or then.
    Wait(Instant),
    /// A better sink is serving. The bell rings when that ends.
    StandBy,
}

/// One sink's place in its group.
pub(crate) struct Seat {
    table: Arc<Mutex<Table>>,
    index: usize,
    /// What its thread waits on.
    pub bell: Bell,
    pub has_peers: bool,
}

struct Table {
    policy: Policy,
    members: Vec<Member>,
    /// In a balanced group, the first from here on that is ready has the turn.
    next: usize,
    /// Since when there have been events to claim at every look.
    behind_since: Option<Instant>,
}

struct Member {
    standing: Standing,
    /// Its turn is kept for it. That ends when it fails or misses one, until it asks for events again.
    is_ready: bool,
    /// Before jitter. It is forgotten only after a spell of service, which damps a sink that flaps.
    last_penalty: Option<Duration>,
    bell: Bell,
}

#[derive(Clone, Copy)]
enum Standing {
    Serving {
        since: Instant,
    },
    /// A part of it fails, and it goes on since no other serves.
    Limping,
    /// After its penalty it is on trial, with one claim at a time.
    Failed {
        penalty_ends: Option<Instant>,
        claimed_at: Option<Instant>,
    },
}

impl Seat {
    /// The seats of a new group, in the order of preference.
    pub(crate) fn all(policy: Policy, count: usize) -> Vec<Self> {
        let bells: Vec<Bell> = (0..count).map(|_| Bell::default()).collect();
        let standing = Standing::Serving { since: Instant::now() };
        let member =
            |bell: &Bell| Member { standing, is_ready: true, last_penalty: None, bell: bell.clone() };
        let members = bells.iter().map(member).collect();
        let mut table = Table { policy, members, next: 0, behind_since: None };
        table.draw_next();
        let table = Arc::new(Mutex::new(table));
        let seat = |(index, bell)| Self { table: Arc::clone(&table), index, bell, has_peers: count > 1 };
        bells.into_iter().enumerate().map(seat).collect()
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().expect("nothing panics under this lock")
    }

    /// Asks for the next events. `None` for a sink that could take none now.
    pub(crate) fn ask(&self, is_ready: bool, consumer: &Consumer) -> Option<Verdict> {
        let mut table = self.table();
        let member = &mut table.members[self.index];
        // One that works keeps its turn while it connects, or waits for an answer.
        member.is_ready = is_ready || member.is_ready && !member.has_failed();
        if table.stands_by(self.index) {
            return Some(Verdict::StandBy);
        }
        // Counted under the lock, so that no stale look can follow the last one.
        is_ready.then(|| table.judge(self.index, consumer.waiting()))
    }

    /// Notes that it has claimed events, which passes the turn on, and whether they `were_last`.
    pub(crate) fn took(&self, were_last: bool) {
        if !self.has_peers {
            return;
        }
        let mut table = self.table();
        let member = &mut table.members[self.index];
        if let Standing::Failed { claimed_at, .. } = &mut member.standing {
            (*claimed_at, member.is_ready) = (Some(Instant::now()), false);
        }
        table.next = self.index + 1;
        table.draw_next();
        if were_last {
            table.behind_since = None;
        }
        if matches!(table.policy, Policy::Balance { .. }) {
            table.ring_all_but(self.index);
        }
    }

    /// Notes that it has failed, or handed its events over since it `is_troubled`.
    pub(crate) fn failed(&self, is_troubled: bool) {
        let mut table = self.table();
        let longest = table.policy.max_penalty().or(is_troubled.then_some(TROUBLE_PENALTY));
        let member = &mut table.members[self.index];
        let penalty = longest.map(|longest| {
            if matches!(member.standing, Standing::Serving { since } if since.elapsed() > longest) {
                member.last_penalty = None;
            }
            let penalty = member.last_penalty.map_or(FIRST_PENALTY, |last| 2 * last).min(longest);
            *member.last_penalty.insert(penalty)
        });
        let penalty_ends = penalty.map(|penalty| Instant::now() + jittered(penalty));
        (member.standing, member.is_ready) = (Standing::Failed { penalty_ends, claimed_at: None }, false);
        table.ring_all_but(self.index);
    }

    /// Notes that a part of it fails. Returns whether it must go on, since no other could take over.
    pub(crate) fn limps(&self) -> bool {
        let mut table = self.table();
        let is_needed = !table.is_another_serving(self.index);
        if is_needed {
            table.set_standing(self.index, Standing::Limping);
        }
        is_needed
    }

    /// Notes that nothing is wrong with it. One that has failed must have `shown` that.
    pub(crate) fn works(&self, shown: bool) {
        let mut table = self.table();
        match table.members[self.index].standing {
            Standing::Serving { .. } => {}
            Standing::Failed { .. } if !shown => {}
            _ => table.set_standing(self.index, Standing::Serving { since: Instant::now() }),
        }
    }

    /// Whether it has yet to show that it works, while others may be waiting for the outcome.
    pub(crate) fn is_on_trial(&self) -> bool {
        self.has_peers && self.table().members[self.index].has_failed()
    }

    /// When its penalty ends or has ended, if it has one.
    pub(crate) fn penalty_ends(&self) -> Option<Instant> {
        let table = self.table();
        match table.members[self.index].standing {
            Standing::Failed { penalty_ends, .. } if !table.others(self.index).all(Member::has_failed) => {
                penalty_ends
            }
            _ => None,
        }
    }

    pub(crate) fn role(&self) -> Role {
        let table = self.table();
        if table.stands_by(self.index) {
            Role::Standby
        } else if !table.members[self.index].is_serving() && table.is_another_serving(self.index) {
            Role::Relieved
        } else {
            Role::Active
        }
    }
}

impl Member {
    fn has_failed(&self) -> bool {
        matches!(self.standing, Standing::Failed { .. })
    }

    fn is_serving(&self) -> bool {
        matches!(self.standing, Standing::Serving { .. })
    }
}

impl Table {
    fn judge(&mut self, index: usize, waiting: u64) -> Verdict {
        if waiting == 0 {
            self.behind_since = None;
            return Verdict::Dry;
        }
        let now = Instant::now();
        let patience_ends = *self.behind_since.get_or_insert(now) + PATIENCE;
        if let Some(first) = self.first_in_line().filter(|first| *first != index) {
            if now < patience_ends {
                return Verdict::Wait(patience_ends);
            }
            // It may be stuck in a call, and is not waited for again.
            self.members[first].is_ready = false;
        }
        match self.policy {
            Policy::Compete => Verdict::Take(u64::MAX),
            Policy::Failover { .. } => {
                let pause_ends = self.members[..index].iter().filter_map(|better| match better.standing {
                    Standing::Failed { claimed_at, .. } => Some(claimed_at? + TRIAL_PAUSE),
                    _ => None,
                });
                pause_ends.max().filter(|ends| now < *ends).map_or(Verdict::Take(u64::MAX), Verdict::Wait)
            }
            Policy::Balance { .. } => {
                Verdict::Take((waiting / (ROUNDS * self.members.len() as u64)).max(SMALLEST_SHARE))
            }
        }
    }

    fn first_in_line(&self) -> Option<usize> {
        let count = self.members.len();
        let start = match self.policy {
            Policy::Compete => return None,
            Policy::Failover { .. } => 0,
            Policy::Balance { .. } => self.next,
        };
        (start..start + count).map(|index| index % count).find(|index| self.members[*index].is_ready)
    }

    fn draw_next(&mut self) {
        if let Policy::Balance { is_random: true, .. } = self.policy {
            // Among the ready ones, or the sink after a dead one would get twice its share.
            let ready = || (0..self.members.len()).filter(|index| self.members[*index].is_ready);
            let drawn = flumen_host::random() % ready().count().max(1) as u64;
            self.next = ready().nth(drawn as usize).unwrap_or(0);
        }
    }

    fn stands_by(&self, index: usize) -> bool {
        matches!(self.policy, Policy::Failover { .. }) && self.members[..index].iter().any(Member::is_serving)
    }

    fn others(&self, index: usize) -> impl Iterator<Item = &Member> {
        self.members[..index].iter().chain(&self.members[index + 1..])
    }

    fn is_another_serving(&self, index: usize) -> bool {
        self.others(index).any(Member::is_serving)
    }

    fn set_standing(&mut self, index: usize, standing: Standing) {
        let before = std::mem::replace(&mut self.members[index].standing, standing);
        if std::mem::discriminant(&before) != std::mem::discriminant(&standing) {
            self.ring_all_but(index);
        }
    }

    fn ring_all_but(&self, index: usize) {
        self.others(index).for_each(|member| member.bell.ring());
    }
}
