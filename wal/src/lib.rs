//! A durable write-ahead log of event batches.
//!
//! An append is acknowledged only once it is synced. Each frame can carry changes to a small
//! key-value [`State`] beside its events, so data and the position it was read from commit together.
//!
//! ```
//! use flumen_wal::{Batch, Change, Log, Options};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let log = Log::open(dir.path(), Options::default())?;
//!
//! let mut batch = Batch::new();
//! batch.push(b"first");
//! batch.push(b"second");
//! let offsets = log.append(&batch, &[Change::put("input", &13u64)])?;
//! assert_eq!(offsets, 0..2);
//!
//! let mut consumer = log.consumer();
//! let events = consumer.claim()?.expect("the batch is synced");
//! assert_eq!(events.text(), b"first\nsecond\n");
//! log.record(&[Change::Deliver(events.offsets().into())])?.wait()?;
//!
//! drop(log);
//! let log = Log::open(dir.path(), Options::default())?;
//! assert_eq!(log.state().get::<u64>("input")?, Some(13));
//! assert_eq!(log.backlog(), 0);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Write, and wait | [`Log::append`] |
//! | Keep appends in flight | [`Log::submit`], whose [`Ack`] is also a future |
//! | Deliver each event once, with competing workers | [`Consumer`] |
//! | Read by offset or time, also from another process | [`Reader`] |
//! | Deliver again, or not at all | [`Log::rewind`], [`Log::skip`] |
//! | See offsets, backlog and state, also from another process | [`Summary`] |
//! | Check every byte; take damage out | [`verify()`], [`repair()`] |
//! | Run on another disk, real or simulated | [`disk::Disk`] |
//!
//! The log is one machine's: it does not replicate, and it has one writing process at a time.

mod batch;
mod bell;
mod cache;
mod checkpoint;
mod commit;
mod consumer;
mod delivery;
mod error;
mod events;
mod folder;
mod frame;
mod group;
mod history;
mod horizon;
mod janitor;
mod log;
mod offsets;
mod opening;
mod options;
mod pack;
mod packed;
mod reader;
mod recovery;
mod repair;
mod reserve;
mod retention;
mod salvage;
mod scanner;
mod segment;
mod state;
mod summary;
mod sync;
mod synced;
mod times;
mod varint;
mod verify;
mod walk;
mod writer;

pub use batch::Batch;
pub use bell::Bell;
pub use commit::Ack;
pub use consumer::Consumer;
pub use error::{Damage, Error, Result};
pub use events::{Event, Events};
pub use flumen_host::disk;
pub use frame::MAX_FRAME_BYTES;
pub use log::Log;
pub use offsets::OffsetSet;
pub use options::Options;
pub use reader::Reader;
pub use recovery::Recovery;
pub use repair::{Repair, repair};
pub use retention::Hold;
pub use segment::LogId;
pub use state::{Change, State};
pub use summary::Summary;
use sync::lock;
pub use verify::{Report, verify};
