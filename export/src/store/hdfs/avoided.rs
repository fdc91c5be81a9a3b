//! The DataNodes that new blocks avoid.
//!
//! A NameNode goes on handing out a dead DataNode for ten minutes. And a broken pipeline may not show
//! which of its nodes is at fault, since a frozen one silences those before it. So each is asked alone,
//! and only if all answer is the pipeline's own word taken.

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
pub(super) struct AvoidedNodes(Arc<Mutex<BTreeMap<String, Avoided>>>);

struct Avoided {
    node: Datanode,
    since: Instant,
    ask_at: Instant,
}

impl AvoidedNodes {
    /// Finds the nodes that broke a pipeline, and says which. `accused` is the place that the error points to.
    pub(super) fn examine(
        &self,
        pipeline: &[Datanode],
        accused: Option<usize>,
        runtime: &Handle,
    ) -> Option<String> {
        let askings: Vec<_> =
            pipeline.iter().map(|node| (node, runtime.spawn(answers(node.address.clone())))).collect();
        let mut silent = Vec::new();
        for (node, asking) in askings {
            if matches!(runtime.block_on(asking), Ok(false)) {
                self.avoid(node, PATIENCE);
                silent.push(node.address.as_str());
            }
        }
        if !silent.is_empty() {
            return Some(format!("the DataNode {} is silent", silent.join(" and ")));
        }
        let node = pipeline.get(accused?)?;
        // The last node is kept: without it nothing could be written.
        if pipeline.len() > 1 {
            self.avoid(node, PENALTY);
        }
        Some(format!("the DataNode {} has failed", node.address))
    }

    /// The nodes to avoid. Those that are due are asked again in the background.
    pub(super) fn current(&self, runtime: &Handle) -> Vec<Datanode> {
        let mut all = self.lock();
        all.retain(|_, avoided| avoided.since.elapsed() < FORGET_AFTER);
        for (address, avoided) in all.iter_mut().filter(|(_, avoided)| avoided.ask_at <= Instant::now()) {
            avoided.ask_at = Instant::now() + PATIENCE;
            let (nodes, address) = (self.clone(), address.clone());
            runtime.spawn(async move {
                if answers(address.clone()).await {
                    nodes.lock().remove(&address);
                }
            });
        }
        all.values().map(|avoided| avoided.node.clone()).collect()
    }

    fn avoid(&self, node: &Datanode, at_least: Duration) {
        let since = Instant::now();
        self.lock()
            .insert(node.address.clone(), Avoided { node: node.clone(), since, ask_at: since + at_least });
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Avoided>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
