//! Flume's `/metrics`: an object for each component, whose values are all strings.

use std::collections::BTreeMap;

use super::board::{Shown, View};

type Attributes = BTreeMap<&'static str, String>;

pub(super) fn metrics(view: &View) -> String {
    let mut all = BTreeMap::new();
    for source in &view.sources {
        let meter = &source.gauges;
        all.extend([component(
            "SOURCE",
            source,
            &[
                ("EventReceivedCount", meter.received.get()),
                ("EventAcceptedCount", meter.accepted.get()),
                ("AppendReceivedCount", 0),
                ("AppendAcceptedCount", 0),
                ("AppendBatchReceivedCount", meter.received_batches.get()),
                ("AppendBatchAcceptedCount", meter.accepted_batches.get()),
                ("OpenConnectionCount", meter.connections.get()),
                ("EventReadFail", meter.read_failures.get()),
                ("ChannelWriteFail", meter.write_failures.get()),
                ("GenericProcessingFail", meter.refused.get() + meter.lost.get()),
            ],
        )]);
    }
    for channel in &view.channels {
        let (log, (put, taken)) = (&channel.gauges.log, channel.gauges.traffic());
        let (size, fill, is_open) = (log.backlog(), log.fill(), log.check().is_ok());
        // Alerts divide the size by this, so it is what the disk would hold of events like these.
        let capacity = if size > 0 && fill > 0.0 { (size as f64 / fill) as u64 } else { u64::MAX };
        let (name, mut attributes) = component(
            "CHANNEL",
            channel,
            &[
                ("ChannelSize", size),
                ("ChannelCapacity", capacity.min(i64::MAX as u64)),
                ("EventPutAttemptCount", put),
                ("EventPutSuccessCount", put),
                ("EventTakeAttemptCount", taken),
                ("EventTakeSuccessCount", taken),
                ("Closed", u64::from(!is_open)),
                ("Unhealthy", u64::from(!is_open)),
                ("EventPutErrorCount", 0),
                ("EventTakeErrorCount", 0),
                ("CheckpointWriteErrorCount", 0),
                ("CheckpointBackupWriteErrorCount", 0),
            ],
        );
        let percentage = if size > 0 { (1e6 * fill).round() / 1e4 } else { 0.0 };
        attributes
            .extend([("Open", is_open.to_string()), ("ChannelFillPercentage", format!("{percentage:?}"))]);
        all.insert(name, attributes);
    }
    for sink in &view.sinks {
        let meter = &sink.gauges;
        all.extend([component(
            "SINK",
            sink,
            &[
                ("EventDrainAttemptCount", meter.taken.get()),
                ("EventDrainSuccessCount", meter.delivered.get()),
                ("BatchCompleteCount", meter.batches.get()),
                ("BatchUnderflowCount", 0),
                ("BatchEmptyCount", meter.empty_batches.get()),
                ("ConnectionCreatedCount", meter.opened_files.get()),
                ("ConnectionClosedCount", meter.closed_files.get()),
                ("ConnectionFailedCount", meter.write_failures.get()),
                ("EventWriteFail", meter.write_failures.get()),
                ("ChannelReadFail", meter.read_failures.get()),
            ],
        )]);
    }
    serde_json::to_string(&all).expect("they are all strings")
}

fn component<T>(kind: &str, shown: &Shown<T>, counts: &[(&'static str, u64)]) -> (String, Attributes) {
    let common =
        [("Type", kind.to_owned()), ("StartTime", shown.started_ms.to_string()), ("StopTime", "0".into())];
    let attributes = counts.iter().map(|(name, count)| (*name, count.to_string())).chain(common);
    (format!("{kind}.{}", shown.name), attributes.collect())
}
