//! The machine as Flumen sees it: a disk, threads, clocks and chance.
//!
//! Each is the operating system's, except inside [`sim::run`]. There the same code runs on one
//! thread, in simulated time, and a seed decides everything. So a crash that is found once can be
//! had again.

pub mod disk;
pub mod sim;
pub mod sync;
pub mod thread;

mod time;

pub use time::{Instant, now_ms, since_epoch};

/// A number that no other process or run draws, except by chance.
pub fn random() -> u64 {
    sim::with_world(|world| world.rng.u64(..))
        .unwrap_or_else(|| getrandom::u64().expect("the kernel has random numbers"))
}
