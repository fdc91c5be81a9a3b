//! Waiting for a frame that was submitted.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::Commit;
use crate::{Result, lock};

/// The promise that a submitted frame will be durable. Block on it with [`Ack::wait`], or await it.
///
/// Frames become durable in the order of their submission, whether anyone waits or not.
#[derive(Clone)]
#[must_use = "a frame is not durable until its acknowledgement says so"]
pub struct Ack {
    pub(super) commit: Arc<Commit>,
    pub(super) number: u64,
    pub(super) offsets: Range<u64>,
}

impl Ack {
    /// Blocks until the frame is durable, and returns the offsets of its events.
    pub fn wait(self) -> Result<Range<u64>> {
        self.commit.wait(lock(&self.commit.queue), self.number).map(|()| self.offsets)
    }
}

impl Future for Ack {
    type Output = Result<Range<u64>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut queue = lock(&self.commit.queue);
        if queue.synced_to > self.number {
            return Poll::Ready(Ok(self.offsets.clone()));
        }
        queue.check()?;
        if !queue.wakers.last().is_some_and(|last| last.will_wake(context.waker())) {
            queue.wakers.push(context.waker().clone());
        }
        Poll::Pending
    }
}
