//! Runs threads as coroutines, one at a time, in an order that a seed decides.
//!
//! A thread runs until it waits, or is preempted at a lock. Time then jumps to whichever is due
//! next, so waiting costs nothing.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io, mem};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use fastrand::Rng;

const STACK_BYTES: usize = 1 << 20;

/// What a look at a clock takes, so that a loop that only polls comes to an end.
const TICK: Duration = Duration::from_micros(1);

/// Where the time of day begins, unless it is set.
const DEFAULT_TIME_OF_DAY: Duration = Duration::from_secs(1_800_000_000);

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
    /// Set while a simulated thread runs: its way back to the scheduler.
    static YIELDER: Cell<Option<NonNull<Yielder<(), Wait>>>> = const { Cell::new(None) };
    /// Mapping a stack takes longer than most simulated threads live.
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct World {
    pub rng: Rng,
    uptime: Duration,
    /// The time of day when the uptime was zero.
    booted_at: Duration,
    /// All but the one that is running.
    tasks: Vec<Task>,
}

struct Task {
    name: String,
    coroutine: Coroutine<(), Wait, ()>,
    wait: Wait,
}

#[derive(Clone, Copy)]
struct Wait {
    spot: Option<Spot>,
    until: Option<Duration>,
}

/// What a thread waits for, by its address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spot(usize);

impl Spot {
    pub(crate) fn of<T>(object: &T) -> Self {
        Self(std::ptr::from_ref(object).addr())
    }
}

/// A simulation that deadlocked or ran out of time, with the names of the threads that were left.
#[derive(Debug)]
pub struct Stalled(Vec<String>);

impl fmt::Display for Stalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "these threads never ended: {}", self.0.join(", "))
    }
}

impl std::error::Error for Stalled {}

/// Runs `main`, and every thread that it starts, to their ends within `patience` of simulated time.
pub fn run<T: 'static>(
    seed: u64,
    patience: Duration,
    main: impl FnOnce() -> T + 'static,
) -> Result<T, Stalled> {
    /// The destructors of threads that are left, after a stall or a panic, would wait for each other.
    struct Abandon;
    impl Drop for Abandon {
        fn drop(&mut self) {
            mem::forget(world(|world| mem::take(&mut world.tasks)).into_boxed_slice());
        }
    }

    assert!(!is_running(), "simulations do not nest");
    let (rng, tasks) = (Rng::with_seed(seed), Vec::new());
    WORLD.set(Some(World { rng, uptime: Duration::ZERO, booted_at: DEFAULT_TIME_OF_DAY, tasks }));
    let _abandon = Abandon;
    let result = Rc::new(Cell::new(None));
    let theirs = Rc::clone(&result);
    spawn("main", move || theirs.set(Some(main()))).expect("there is memory for one stack");

    while let Some(mut task) = world(|world| world.next_due(patience)) {
        match task.coroutine.resume(()) {
            CoroutineResult::Yield(wait) => world(|world| world.tasks.push(Task { wait, ..task })),
            CoroutineResult::Return(()) => {
                SPARE_STACKS.with_borrow_mut(|stacks| stacks.push(task.coroutine.into_stack()))
            }
        }
    }
    let left: Vec<_> = world(|world| world.tasks.iter().map(|task| task.name.clone()).collect());
    result.take().filter(|_| left.is_empty()).ok_or(Stalled(left))
}

impl World {
    pub(crate) fn uptime(&mut self) -> Duration {
        self.uptime += TICK;
        self.uptime
    }

    pub(crate) fn time_of_day(&mut self) -> Duration {
        self.booted_at + self.uptime()
    }

    fn next_due(&mut self, patience: Duration) -> Option<Task> {
        let due = self.tasks.iter().enumerate().filter_map(|(index, task)| Some((task.wait.until?, index)));
        let (until, index) = due.min().filter(|(until, _)| *until <= patience)?;
        self.uptime = self.uptime.max(until);
        Some(self.tasks.swap_remove(index))
    }

    /// How long a thread that could run is kept from it: mostly a moment, now and then a time slice.
    fn delay(&mut self) -> Duration {
        let longest_micros = if self.rng.u8(..64) == 0 { 20_000 } else { 100 };
        Duration::from_micros(self.rng.u64(1..longest_micros))
    }

    fn ready(&mut self) -> Wait {
        Wait { spot: None, until: Some(self.uptime + self.delay()) }
    }

    fn parked_at(&self, spot: Spot) -> Vec<usize> {
        (0..self.tasks.len()).filter(|index| self.tasks[*index].wait.spot == Some(spot)).collect()
    }
}

fn world<T>(look: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| look(world.as_mut().expect("a simulation has begun")))
}

/// Whether the caller is a simulated thread.
pub fn is_running() -> bool {
    YIELDER.get().is_some()
}

/// `None` unless the caller is a simulated thread.
pub(crate) fn with_world<T>(look: impl FnOnce(&mut World) -> T) -> Option<T> {
    is_running().then(|| world(look))
}

/// Sets the simulated time of day, back or ahead. The real one is never touched.
pub fn set_time_of_day(since_epoch: Duration) {
    with_world(|world| world.booted_at = since_epoch.saturating_sub(world.uptime));
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + 'static) -> io::Result<()> {
    /// Leaves the simulation however the thread ends.
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            YIELDER.set(None);
        }
    }

    let stack = SPARE_STACKS.with_borrow_mut(Vec::pop).map_or_else(|| DefaultStack::new(STACK_BYTES), Ok)?;
    let coroutine = Coroutine::with_stack(stack, |yielder, ()| {
        let _leave = Leave;
        YIELDER.set(Some(NonNull::from_ref(yielder)));
        work();
    });
    world(|world| {
        let wait = world.ready();
        world.tasks.push(Task { name: name.to_owned(), coroutine, wait });
    });
    Ok(())
}

/// Lets other threads run, until one unparks `spot` or the `timeout` has passed.
#[allow(unsafe_code)]
pub(crate) fn park(spot: Option<Spot>, timeout: Option<Duration>) {
    let until = timeout.map(|timeout| world(|world| world.uptime.saturating_add(timeout)));
    let yielder = YIELDER.take().expect("only simulated threads park");
    // SAFETY: the pointer is set only while its coroutine is running, so it is that of the
    // coroutine we are on, whose yielder lives until it returns.
    unsafe { yielder.as_ref() }.suspend(Wait { spot, until });
    YIELDER.set(Some(yielder));
}

pub(crate) fn perhaps_preempt() {
    if let Some(delay) = world(|world| (world.rng.u8(..8) == 0).then(|| world.delay())) {
        park(None, Some(delay));
    }
}

pub(crate) fn unpark_one(spot: Spot) {
    world(|world| {
        let parked = world.parked_at(spot);
        if let Some(index) = world.rng.choice(parked) {
            world.tasks[index].wait = world.ready();
        }
    });
}

pub(crate) fn unpark_all(spot: Spot) {
    world(|world| {
        for index in world.parked_at(spot) {
            world.tasks[index].wait = world.ready();
        }
    });
}
