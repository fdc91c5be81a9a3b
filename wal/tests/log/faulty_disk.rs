//! The real disk, with a hook that sees each call before it is made, and can fail it.

use std::io;
use std::sync::Arc;

use flumen_wal::Options;
use flumen_wal::disk::{Operation, OsDisk, Tap};

/// Options whose disk calls `hook` before each operation, with its name.
pub fn hooked(hook: impl Fn(&'static str) -> io::Result<()> + Send + Sync + 'static) -> Options {
    let tap = Tap::new(OsDisk, move |call| match call.operation {
        _ if call.is_done => Ok(()),
        Operation::Look | Operation::Resize => Ok(()),
        Operation::Read => hook("read"),
        Operation::Create => hook("create"),
        Operation::Write => hook("write"),
        Operation::Rename => hook("rename"),
        Operation::Remove => hook("remove"),
        Operation::Sync(_) => hook(if call.path.is_dir() { "sync_dir" } else { "sync" }),
    });
    Options { disk: Arc::new(tap), ..crate::options() }
}
