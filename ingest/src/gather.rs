//! Collects events that come with headers of their own, and stores once what they have in common.

use flumen_wal::Batch;

/// A batch in the making. The first event's headers are shared, and the others have only their differences.
#[derive(Default)]
pub(crate) struct Gatherer {
    batch: Batch<'static>,
    shared: Vec<(String, String)>,
}

impl Gatherer {
    /// Spares growing, for about so many bytes of bodies.
    pub(crate) fn with_room_for(bytes: usize) -> Self {
        Self { batch: Batch::with_capacity(bytes), shared: Vec::new() }
    }

    /// Each name may be given once.
    pub(crate) fn push<'h>(
        &mut self,
        body: &[u8],
        headers: impl Iterator<Item = (&'h str, &'h str)> + Clone,
    ) {
        if self.batch.is_empty() {
            self.shared = headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            return self.batch.push(body);
        }
        // An event can override a shared header, but not do without it.
        let mut names = headers.clone().map(|(name, _)| name);
        if !self.shared.iter().all(|(shared, _)| names.next() == Some(shared)) {
            self.stop_sharing();
        }
        let mut shared = self.shared.iter();
        let own = headers.filter(|(_, value)| shared.next().is_none_or(|(_, shared)| shared != value));
        self.batch.push_with_headers(body, own);
    }

    fn stop_sharing(&mut self) {
        let Self { batch, shared } = std::mem::take(self);
        for (body, own) in batch.iter() {
            let mut own = own.peekable();
            let mut all: Vec<_> = shared
                .iter()
                .map(|(name, value)| own.next_if(|(own, _)| own == name).unwrap_or((name, value)))
                .collect();
            all.extend(own);
            self.batch.push_with_headers(body, all);
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.batch.bytes()
    }

    pub(crate) fn finish(mut self) -> Batch<'static> {
        self.shared.iter().for_each(|(name, value)| self.batch.share_header(name, value));
        self.batch
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn every_event_keeps_exactly_its_headers() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut draw = || {
                let mut headers =
                    Vec::from_iter(["a", "b", "c"].map(|name| (name, ["1", "2"][rng.usize(..2)])));
                headers.retain(|_| rng.u8(..6) > 0);
                headers
            };
            let (events, mut gatherer) = (Vec::from_iter((0..4).map(|_| draw())), Gatherer::default());
            events.iter().for_each(|headers| gatherer.push(b"x", headers.iter().copied()));
            let batch = gatherer.finish();
            let stored = batch.iter().map(|(_, own)| BTreeMap::from_iter(batch.shared_headers().chain(own)));
            assert!(stored.eq(events.into_iter().map(BTreeMap::from_iter)), "seed {seed}");
        }
    }
}
