//! The DataNodes that new blocks avoid.
//!
//! A NameNode goes on handing out a dead DataNode for ten minutes. And a broken pipeline may not show
//! which of its nodes is at fault, since a frozen one silences those before it. So each is asked alone,
//! and only if all answer is the pipeline's own word taken. After a time-out there is no such word, as when
//! a disk hangs, so its nodes are left out in turn.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hdfs_native::file::Datanode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

/// How long a DataNode has to answer, and how often a silent one is asked again.
const PATIENCE: Duration = Duration::from_secs(2);

/// For a node that answers, and fails blocks all the same.
const PENALTY: Duration = Duration::from_secs(60);

/// By then the NameNode knows that it is dead.
const FORGET_AFTER: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Default)]
pub(super) struct AvoidedNodes(Arc<Mutex<Nodes>>);

#[derive(Default)]
struct Nodes {
    avoided: BTreeMap<String, Avoided>,
    /// The time-outs that each node was part of, since one happened while it was the suspect.
    timeouts: BTreeMap<String, u32>,
    /// Only one node is avoided on a guess, since that can cost new files a replica.
    suspect: Option<String>,
}

/// What a failed call shows of its pipeline.
pub(super) enum Clue {
    /// The error points to this place in it.
    Place(usize),
    TimedOut,
}

struct Avoided {
    node: Datanode,
    since: Instant,
    ask_at: Instant,
}

impl AvoidedNodes {
    /// Finds the nodes that broke a pipeline, and says which.
    pub(super) fn examine(
        &self,
        pipeline: &[Datanode],
        clue: Option<Clue>,
        runtime: &Handle,
    ) -> Option<String> {
        let askings: Vec<_> =
            pipeline.iter().map(|node| (node, runtime.spawn(answers(node.address.clone())))).collect();
        let mut silent = Vec::new();
        for (node, asking) in askings {
            if matches!(runtime.block_on(asking), Ok(false)) {
                self.lock().avoid(node, PATIENCE);
                silent.push(node.address.as_str());
            }
        }
        if !silent.is_empty() {
            return Some(format!("the DataNode {} is silent", silent.join(" and ")));
        }
        let Clue::Place(place) = clue? else {
            let node = self.lock().suspect_next(pipeline)?;
            return Some(format!("the DataNode {} may be the cause, and is avoided", node.address));
        };
        let node = pipeline.get(place)?;
        // The last node is kept: without it nothing could be written.
        if pipeline.len() > 1 {
            self.lock().avoid(node, PENALTY);
        }
        Some(format!("the DataNode {} has failed", node.address))
    }

    /// The nodes to avoid. Those that are due are asked again in the background.
    pub(super) fn current(&self, runtime: &Handle) -> Vec<Datanode> {
        let all = &mut self.lock().avoided;
        all.retain(|_, avoided| avoided.since.elapsed() < FORGET_AFTER);
        for (address, avoided) in all.iter_mut().filter(|(_, avoided)| avoided.ask_at <= Instant::now()) {
            avoided.ask_at = Instant::now() + PATIENCE;
            let (nodes, address) = (self.clone(), address.clone());
            runtime.spawn(async move {
                if answers(address.clone()).await {
                    nodes.lock().avoided.remove(&address);
                }
            });
        }
        all.values().map(|avoided| avoided.node.clone()).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Nodes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Nodes {
    fn avoid(&mut self, node: &Datanode, at_least: Duration) {
        let since = Instant::now();
        self.avoided
            .insert(node.address.clone(), Avoided { node: node.clone(), since, ask_at: since + at_least });
    }

    /// Avoids the node that most time-outs have in common, for longer the more they are.
    fn suspect_next<'a>(&mut self, pipeline: &'a [Datanode]) -> Option<&'a Datanode> {
        // A block from before a node was avoided says nothing new.
        if pipeline.is_empty() || pipeline.iter().any(|node| self.avoided.contains_key(&node.address)) {
            return None;
        }
        let cleared =
            self.suspect.take().filter(|suspect| pipeline.iter().all(|node| node.address != *suspect));
        if let Some(address) = &cleared {
            self.avoided.remove(address);
            self.timeouts.remove(address);
        } else if pipeline.len() == 1 {
            // It may be the last node.
            return None;
        }
        for node in pipeline {
            *self.timeouts.entry(node.address.clone()).or_default() += 1;
        }
        let node = pipeline.iter().max_by_key(|node| self.timeouts[&node.address])?;
        self.avoid(node, PENALTY * self.timeouts[&node.address]);
        self.suspect = Some(node.address.clone());
        Some(node)
    }
}

/// A DataNode that runs hangs up on a client that has nothing to say. For a frozen one, only its
/// kernel takes the connection.
async fn answers(address: String) -> bool {
    let hang_up = async {
        let mut stream = TcpStream::connect(address).await.ok()?;
        let _ = stream.shutdown().await;
        let _ = stream.read(&mut [0]).await;
        Some(())
    };
    matches!(tokio::time::timeout(PATIENCE, hang_up).await, Ok(Some(())))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn time_outs_come_to_rest_on_the_node_whose_disk_hangs() {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let answering = |_| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let mut node = Datanode::default();
            node.address = listener.local_addr().unwrap().to_string();
            listener.set_nonblocking(true).unwrap();
            runtime.spawn(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                while listener.accept().await.is_ok() {}
            });
            node
        };
        let all: Vec<_> = (0..3).map(answering).collect();
        for (count, hung) in [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)] {
            let (nodes, hung) = (AvoidedNodes::default(), &all[hung].address);
            let avoided =
                || nodes.current(runtime.handle()).into_iter().map(|node| node.address).collect::<Vec<_>>();
            for _ in 0..count {
                let pipeline: Vec<_> =
                    all[..count].iter().filter(|node| !avoided().contains(&node.address)).cloned().collect();
                if pipeline.iter().any(|node| node.address == *hung) {
                    // Two files were open on it.
                    (0..2)
                        .for_each(|_| drop(nodes.examine(&pipeline, Some(Clue::TimedOut), runtime.handle())));
                }
            }
            assert_eq!(avoided(), [hung.as_str()]);
        }

        let nodes = AvoidedNodes::default();
        assert_eq!(nodes.examine(&all[..1], Some(Clue::TimedOut), runtime.handle()), None);
        assert_eq!(nodes.examine(&all, None, runtime.handle()), None);
    }
}
