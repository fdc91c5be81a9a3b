//! Which files the sinks have put events in, by their receipts in the log.
//!
//! That takes a reading of the log, which is put off until a folder turns out to need it.

use std::collections::BTreeMap;

use anyhow::Result;
use flumen_wal::{OffsetSet, Reader, Summary};

use crate::channel::Receipt;
use crate::store::split;

pub(super) struct Receipts {
    /// The delivered offsets of the export whose receipts have not been read.
    unread: OffsetSet,
    /// Whether an event may have more than one receipt.
    was_rewound: bool,
    other_sinks: Vec<String>,
    /// By the name alone, which is unique, while a folder has many spellings.
    by_name: BTreeMap<String, OffsetSet>,
    /// What the other sinks have delivered, by folder.
    by_others: BTreeMap<String, OffsetSet>,
}

impl Receipts {
    pub(super) fn new(mut delivered: OffsetSet, summary: &Summary, other_sinks: Vec<String>) -> Self {
        summary.lost.iter().for_each(|lost| delivered.remove(lost.clone()));
        let was_rewound = delivered.first().is_some_and(|first| first < summary.state.rewound_at());
        Self {
            unread: delivered,
            was_rewound,
            other_sinks,
            by_name: BTreeMap::new(),
            by_others: BTreeMap::new(),
        }
    }

    /// The events that `folder` need not get: those in the files of these `names`, and those that
    /// another sink has taken to another place.
    pub(super) fn accounted_for(
        &mut self,
        folder: &str,
        names: &[&str],
        reader: impl FnOnce() -> Result<Reader>,
    ) -> Result<OffsetSet> {
        if let Some(first) = self.unread.first().filter(|_| !names.is_empty() || !self.other_sinks.is_empty())
        {
            self.read(&reader()?, first)?;
        }
        let mut offsets = OffsetSet::default();
        self.by_others
            .iter()
            .filter(|(theirs, _)| *theirs != folder)
            .for_each(|(_, theirs)| offsets.merge(theirs));
        offsets.subtract(self.by_others.get(folder).unwrap_or(&OffsetSet::default()));
        names.iter().filter_map(|name| self.by_name.get(*name)).for_each(|held| offsets.merge(held));
        Ok(offsets)
    }

    fn read(&mut self, reader: &Reader, first: u64) -> Result<()> {
        let mut unread = std::mem::take(&mut self.unread);
        for receipts in reader.notes::<Receipt>(Receipt::TOPIC, first)? {
            for Receipt { sink, file, offsets } in receipts? {
                let (folder, name) = file.as_deref().map(split).unwrap_or_default();
                self.by_name.entry(name.to_owned()).or_default().merge(&offsets);
                if self.other_sinks.contains(&sink) {
                    self.by_others.entry(folder.to_owned()).or_default().merge(&offsets);
                }
                unread.subtract(&offsets);
            }
            if unread.is_empty() && !self.was_rewound {
                break;
            }
        }
        Ok(())
    }
}
