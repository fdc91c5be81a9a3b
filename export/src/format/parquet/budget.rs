//! Memory that all Parquet files of the process share. One file alone may have all of it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// For row groups that are being filled. One that must give way is written.
pub(super) static ROW_GROUPS: Budget = Budget::new(16 << 20);

/// For what footers will say of the row groups that are written. A file that must give way ends.
pub(super) static FOOTERS: Budget = Budget::new(4 << 20);

pub(super) struct Budget {
    pub max_bytes: usize,
    held_bytes: AtomicUsize,
    holders: AtomicUsize,
}

impl Budget {
    pub(super) const fn new(max_bytes: usize) -> Self {
        Self { max_bytes, held_bytes: AtomicUsize::new(0), holders: AtomicUsize::new(0) }
    }

    pub(super) fn join(&'static self) -> Hold {
        self.holders.fetch_add(1, Relaxed);
        Hold { budget: self, bytes: 0 }
    }

    /// What each holder would have if all had the same.
    pub(super) fn share_bytes(&self) -> usize {
        self.max_bytes / self.holders.load(Relaxed).max(1)
    }
}

/// One file's part.
pub(super) struct Hold {
    budget: &'static Budget,
    bytes: usize,
}

impl Hold {
    pub(super) fn set(&mut self, bytes: usize) {
        // A sum that wraps takes away.
        self.budget.held_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }

    /// Whether the budget is spent, and this is one of the larger parts. There always is one.
    pub(super) fn must_give_way(&self) -> bool {
        self.budget.held_bytes.load(Relaxed) > self.budget.max_bytes
            && self.bytes > self.budget.share_bytes() * 3 / 4
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.set(0);
        self.budget.holders.fetch_sub(1, Relaxed);
    }
}
