//! The DataNodes that do not answer, which new blocks avoid.
//!
//! A NameNode goes on handing out a dead DataNode for ten minutes. And a broken pipeline does not show
//! which of its nodes is at fault, since a frozen one silences those before it. So each is asked alone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hdfs_native::file::Datanode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

/// How long a DataNode has to answer, and how often a silent one is asked again.
const PATIENCE: Duration = Duration::from_secs(2);

/// By then the NameNode knows that it is dead.
const FORGET_AFTER: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Default)]
pub(super) struct SilentNodes(Arc<Mutex<BTreeMap<String, Silence>>>);

struct Silence {
    node: Datanode,
    since: Instant,
    asked_at: Instant,
}

impl SilentNodes {
    /// Asks the nodes of a pipeline that broke, and returns the addresses of those that are silent.
    pub(super) fn examine(&self, pipeline: &[Datanode], runtime: &Handle) -> Vec<String> {
        let askings: Vec<_> =
            pipeline.iter().map(|node| runtime.spawn(answers(node.address.clone()))).collect();
        let mut addresses = Vec::new();
        for (node, asking) in pipeline.iter().zip(askings) {
            if matches!(runtime.block_on(asking), Ok(false)) {
                let silence = Silence { node: node.clone(), since: Instant::now(), asked_at: Instant::now() };
                self.lock().insert(node.address.clone(), silence);
                addresses.push(node.address.clone());
            }
        }
        addresses
    }

    /// The nodes to avoid. Those that are due are asked again in the background.
    pub(super) fn current(&self, runtime: &Handle) -> Vec<Datanode> {
        let mut silences = self.lock();
        silences.retain(|_, silence| silence.since.elapsed() < FORGET_AFTER);
        for (address, silence) in
            silences.iter_mut().filter(|(_, silence)| silence.asked_at.elapsed() > PATIENCE)
        {
            silence.asked_at = Instant::now();
            let (nodes, address) = (self.clone(), address.clone());
            runtime.spawn(async move {
                if answers(address.clone()).await {
                    nodes.lock().remove(&address);
                }
            });
        }
        silences.values().map(|silence| silence.node.clone()).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Silence>> {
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
