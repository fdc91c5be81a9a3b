//! Power cuts at every step of spooling, into two channels that share the lines.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use flumen_host::disk::{self, Access, Disk, Operation, Purpose, Tap};
use flumen_host::sim::{self, Faults, SimDisk};

use crate::{drain, lines, write};

const FILES: [&str; 3] = ["a", "b", "c"];

/// Returns the lines of both channels, sorted.
fn spool(disk: Arc<dyn Disk>, policy: (&str, &str)) -> Vec<String> {
    let keys = [("type", "spooldir"), ("spoolDir", "/in"), ("selector.type", "load_balancing"), policy];
    // So that a file takes many batches.
    let keys = [&keys[..], &[("deserializer", "blob"), ("deserializer.maxBlobLength", "72")]].concat();
    let (_, all) = drain(disk, &["/data/c", "/data/d"], &keys);
    let mut lines: Vec<_> = all.iter().flat_map(|blob| blob.lines().map(str::to_owned)).collect();
    lines.sort();
    lines
}

fn survives(policy: (&'static str, &'static str), ignored_sync: Option<Purpose>) -> Result<()> {
    sim::run(1, Duration::MAX, move || {
        let (disk, moments) = (SimDisk::new(0), Arc::new(Mutex::new(Vec::new())));
        disk.ensure_dir(Path::new("/in"), Access::Owner)?;
        FILES.iter().for_each(|name| write(&disk, &format!("/in/{name}"), &lines(name, 0..9)));
        let input = FILES.map(|name| lines(name, 0..9)).concat();
        let faulty = |disk: &SimDisk| disk.with_faults(Faults { ignored_sync, ..Faults::default() });
        let (theirs, source) = (Arc::clone(&moments), disk.clone());
        let tap = Tap::new(faulty(&disk), move |call| {
            if !call.is_done && !matches!(call.operation, Operation::Look | Operation::Read) {
                theirs.lock().unwrap().push(source.after_kill(0));
            }
            Ok(())
        });
        assert!(spool(Arc::new(tap), policy).iter().eq(input.lines()));

        let moments = std::mem::take(&mut *moments.lock().unwrap());
        for (seed, moment) in (0..).zip(moments.iter().flat_map(|moment| [moment; 3])) {
            // After a kill, the next run must not trust what the last had not synced.
            let wreck = if seed % 3 == 0 { moment.after_kill(seed) } else { moment.after_power_cut(seed) };
            spool(Arc::new(faulty(&wreck)), policy);
            let wreck = wreck.after_power_cut(seed);
            ensure!(spool(Arc::new(wreck.clone()), policy).iter().eq(input.lines()), "cut {seed}");
            let left = |ending| {
                FILES
                    .iter()
                    .filter(|name| {
                        disk::read_file(&wreck, Path::new(&format!("/in/{name}{ending}")), 999).is_ok()
                    })
                    .count()
            };
            let expected = match policy.1 {
                "never" => (0, 3),
                "immediate" => (0, 0),
                _ => (3, 0),
            };
            ensure!(
                (left(""), left(".COMPLETED")) == expected,
                "cut {seed} leaves {:?}",
                wreck.list(Path::new("/in"))
            );
        }
        Ok(())
    })?
}

#[test]
fn a_renamed_or_deleted_file_is_in_the_log_once() {
    survives(("deletePolicy", "never"), None).unwrap();
    survives(("deletePolicy", "immediate"), None).unwrap();
    assert!(survives(("deletePolicy", "never"), Some("spooled-names")).is_err());
}

#[test]
fn a_noted_file_is_in_the_log_once() {
    survives(("trackingPolicy", "tracker_dir"), None).unwrap();
    assert!(survives(("trackingPolicy", "tracker_dir"), Some("spooled-names")).is_err());
}
