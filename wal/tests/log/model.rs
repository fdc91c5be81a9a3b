//! Random work, with an I/O failure at a random operation, against what was acknowledged.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use flumen_wal::{Change, Log, Options, Result};

use crate::faulty_disk::hooked;
use crate::{assert_holds, batch, position};

#[derive(Default)]
struct Model {
    acknowledged_to: u64,
    delivered: BTreeSet<u64>,
    /// The same, and those whose recording failed.
    perhaps_delivered: BTreeSet<u64>,
}

impl Model {
    fn work(&mut self, log: &Log, rng: &mut fastrand::Rng) -> Result<()> {
        let end = log.offsets().end;
        match rng.u8(..10) {
            0 => log.maintain()?,
            1..4 if end > 0 => {
                let oldest_undelivered =
                    (0..end).find(|offset| !self.delivered.contains(offset)).unwrap_or(0);
                let start = if rng.bool() { oldest_undelivered } else { rng.u64(..end) };
                let offsets = start..end.min(start + rng.u64(..300));
                self.perhaps_delivered.extend(offsets.clone());
                log.record(&[Change::Deliver(offsets.clone().into())])?.wait()?;
                self.delivered.extend(offsets);
            }
            _ => {
                let offsets = end..end + rng.u64(..80);
                self.acknowledged_to =
                    log.append(&batch(offsets.clone()), &[Change::put("position", &offsets.end)])?.end;
            }
        }
        Ok(())
    }

    fn check(&self, log: &Log) {
        let (offsets, mut consumer) = (log.offsets(), log.consumer());
        assert!(
            offsets.end >= self.acknowledged_to
                && position(log) == offsets.end
                && log.recovery().damage.is_empty()
        );
        assert_holds(log.reader(), offsets.clone());
        let claimed: BTreeSet<_> =
            std::iter::from_fn(|| Some(consumer.claim().unwrap()?.offsets())).flatten().collect();
        assert!(claimed.is_disjoint(&self.delivered));
        assert!(
            (0..offsets.end)
                .all(|offset| claimed.contains(&offset) || self.perhaps_delivered.contains(&offset))
        );
    }
}

#[test]
fn a_disk_that_dies_at_any_operation_loses_nothing_that_was_acknowledged() {
    for seed in 0..15 {
        let (dir, mut rng, mut model) =
            (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed), Model::default());
        for _ in 0..20 {
            let left = Arc::new(AtomicI64::new(rng.i64(0..120)));
            let dying =
                hooked(
                    move |_| {
                        if left.fetch_sub(1, SeqCst) > 0 { Ok(()) } else { Err(io::Error::other("dead")) }
                    },
                );
            if let Ok(log) = Log::open(dir.path(), Options { retention_bytes: Some(5000), ..dying }) {
                while model.work(&log, &mut rng).is_ok() {}
            }
            model.check(&crate::open(crate::recovery::image(dir.path()).path()));
        }
    }
}
