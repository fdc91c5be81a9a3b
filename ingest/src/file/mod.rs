//! What tailing and spooling share: telling files apart, and taking events from them.
//!
//! | Part | Job |
//! |---|---|
//! | [`identity`], [`mark`] | Which file it is; a position with its proof |
//! | [`chunk`] | A read that cannot straddle a truncation |
//! | [`gzip`] | An archive, read as its content |
//! | [`layout`], [`multiline`], [`transcode`] | From lines to events |

pub(crate) mod chunk;
pub(crate) mod gzip;
pub(crate) mod identity;
pub(crate) mod layout;
pub(crate) mod mark;
pub(crate) mod multiline;
pub(crate) mod transcode;

use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// Concerns one file.
    #[error(transparent)]
    File(#[from] io::Error),
    #[error(transparent)]
    Log(#[from] flumen_wal::Error),
}
