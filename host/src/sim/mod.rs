//! A simulated machine: threads and clocks under [`run`], and a [`SimDisk`] that can lose power.
//!
//! Nothing outside [`run`] is affected, and no file, variable or signal leads into it.

mod disk;
mod faults;
mod file;
mod folder;
mod machine;
mod scheduler;

pub use disk::SimDisk;
pub use faults::Faults;
pub use file::SECTOR_BYTES;
pub(crate) use scheduler::{Spot, park, perhaps_preempt, spawn, unpark_all, unpark_one, with_world};
pub use scheduler::{Stalled, is_running, run, set_time_of_day};
