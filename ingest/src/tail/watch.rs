//! File events, as a hint to look sooner. They may be absent, as on NFS, so polling stays.

use std::collections::HashSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use flumen_component::Printable;
use flumen_wal::Bell;
use notify::event::ModifyKind;
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::file::identity::FileId;

/// Beyond this many changed files, listing the folders is cheaper than remembering them.
const MAX_HINTS: usize = 4096;

#[derive(Default)]
pub(super) struct Hints {
    pub written: HashSet<PathBuf>,
    pub has_new_names: bool,
}

pub(super) struct Watch {
    watcher: Option<RecommendedWatcher>,
    /// With their identities, since a folder that is made anew needs a new watch.
    folders: HashSet<(PathBuf, FileId)>,
    hints: Arc<Mutex<Hints>>,
}

impl Watch {
    pub(super) fn new(bell: Bell) -> Self {
        let hints = Arc::<Mutex<Hints>>::default();
        let shared = Arc::clone(&hints);
        let take_note = move |event: notify::Result<Event>| {
            let mut hints = shared.lock().unwrap_or_else(PoisonError::into_inner);
            match event {
                Ok(Event { kind: EventKind::Modify(ModifyKind::Data(_)), paths, .. })
                    if hints.written.len() < MAX_HINTS =>
                {
                    hints.written.extend(paths);
                }
                _ => hints.has_new_names = true,
            }
            drop(hints);
            bell.ring();
        };
        let watcher =
            RecommendedWatcher::new(take_note, Config::default().with_event_kinds(EventKindMask::CORE));
        let watcher = watcher
            .inspect_err(|error| tracing::warn!("no file events, so files are only polled: {error}"))
            .ok();
        Self { watcher, folders: HashSet::new(), hints }
    }

    /// Watches exactly these folders.
    pub(super) fn cover<'a>(&mut self, folders: impl Iterator<Item = (&'a Path, FileId)>) {
        let Some(watcher) = &mut self.watcher else { return };
        let folders: HashSet<_> = folders.map(|(path, id)| (path.to_owned(), id)).collect();
        for (gone, _) in self.folders.difference(&folders) {
            let _ = watcher.unwatch(gone);
        }
        for (new, _) in folders.difference(&self.folders) {
            if let Err(error) = watcher.watch(new, RecursiveMode::NonRecursive) {
                tracing::warn!(
                    "{}",
                    Printable(format_args!(
                        "no file events for {}, so it is only polled: {error}",
                        new.display()
                    ))
                );
            }
            // Something may have come between the listing and the watch.
            self.hints.lock().unwrap_or_else(PoisonError::into_inner).has_new_names = true;
        }
        self.folders = folders;
    }

    pub(super) fn take(&self) -> Hints {
        mem::take(&mut self.hints.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
