//! Which files the sinks have put events in, by their receipts in the log.
//!
//! That takes a reading of the log, which is put off until a folder turns out to need it.

use std::collections::BTreeMap;

use anyhow::Result;
use flumen_wal::{OffsetSet, Reader, Summary};

use super::Scope;
use crate::channel::Receipt;
use crate::store::split;

pub(super) struct Receipts {
    /// Where reading them begins, if that has yet to be done.
    unread_from: Option<u64>,
    /// Reading ends once these have one each. After a rewind an event may have several, and it never does.
    wanted: Option<OffsetSet>,
    other_sinks: Vec<String>,
    /// By the name alone, which is unique, while a folder has many spellings.
    by_name: BTreeMap<String, OffsetSet>,
    /// What the other sinks have delivered, by folder, and what the rest have.
    by_others: BTreeMap<String, OffsetSet>,
    own: OffsetSet,
}

impl Receipts {
    pub(super) fn new(mut delivered: OffsetSet, summary: &Summary, scope: &Scope) -> Self {
        summary.lost.iter().for_each(|lost| delivered.remove(lost.clone()));
        let was_rewound = scope.offsets.start < summary.state.rewound_at();
        let (by_name, by_others, own) = Default::default();
        Self {
            unread_from: if was_rewound { Some(scope.offsets.start) } else { delivered.first() },
            wanted: (!was_rewound).then_some(delivered),
            other_sinks: scope.other_sinks.clone().unwrap_or_default(),
            by_name,
            by_others,
            own,
        }
    }

    /// The events that `folder` need not get: those in the files of these `names`, and those that
    /// only another sink has delivered, to another place.
    pub(super) fn accounted_for(
        &mut self,
        folder: &str,
        names: &[&str],
        reader: impl FnOnce() -> Result<Reader>,
    ) -> Result<(OffsetSet, OffsetSet)> {
        if let Some(first) = self.unread_from.take_if(|_| !names.is_empty() || !self.other_sinks.is_empty()) {
            self.read(&reader()?, first)?;
        }
        let (mut present, mut elsewhere) = <(OffsetSet, OffsetSet)>::default();
        names.iter().filter_map(|name| self.by_name.get(*name)).for_each(|held| present.merge(held));
        self.by_others.values().for_each(|theirs| elsewhere.merge(theirs));
        self.by_others.get(folder).into_iter().chain([&self.own]).for_each(|here| elsewhere.subtract(here));
        Ok((present, elsewhere))
    }

    fn read(&mut self, reader: &Reader, first: u64) -> Result<()> {
        for receipts in reader.notes::<Receipt>(Receipt::TOPIC, first)? {
            for Receipt { sink, file, offsets } in receipts? {
                let (folder, name) = file.as_deref().map(split).unwrap_or_default();
                self.by_name.entry(name.to_owned()).or_default().merge(&offsets);
                match self.other_sinks.contains(&sink) {
                    true => self.by_others.entry(folder.to_owned()).or_default().merge(&offsets),
                    false => self.own.merge(&offsets),
                }
                self.wanted.iter_mut().for_each(|wanted| wanted.subtract(&offsets));
            }
            if self.wanted.as_ref().is_some_and(OffsetSet::is_empty) {
                break;
            }
        }
        Ok(())
    }
}
