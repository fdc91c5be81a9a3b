//! One connection to another agent, on a thread of its own, so that sending overlaps reading and compressing.

use std::cell::Cell;
use std::future::pending;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self as blocking, Receiver};
use std::task::Waker;
use std::time::Duration;

use flumen_wire::rpc::{Answer, Answers, Dialect};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::route::{Opened, Route};

/// So many calls to another Flumen may be unanswered. Their bytes are bounded by TCP's window.
pub(super) const NATIVE_CALLS: usize = 256;

/// A large call counts as making progress with each so many bytes that the socket takes.
const STEP_BYTES: usize = 64 << 10;

/// A connection is closed after this long without a call, before a firewall forgets it.
const IDLE_TIME: Duration = Duration::from_secs(60);

/// What a link has to tell, in this order.
pub(super) enum News {
    /// To this of the route's hosts.
    Opened(usize, Dialect),
    /// To the oldest call that had none. No more follow one that is not [`Answer::Stored`].
    Answered(Answer),
    /// With an error, unless it was idle, [finished](Link::finish) or refused.
    Ended(io::Result<()>),
    Unreachable(anyhow::Error),
}

/// Dropping it closes the connection.
pub(super) struct Link {
    calls: Option<mpsc::UnboundedSender<Vec<u8>>>,
    unwritten_bytes: Arc<AtomicUsize>,
    news: Receiver<News>,
    _abort: oneshot::Sender<()>,
}

struct Carrier {
    unwritten_bytes: Arc<AtomicUsize>,
    news: blocking::Sender<News>,
    waker: Waker,
}

impl Link {
    /// `waker` is woken for all news, and when a call has been written.
    pub(super) fn open(route: Arc<Route>, waker: Waker) -> io::Result<Self> {
        let ((calls, queued), (tell, news)) = (mpsc::unbounded_channel(), blocking::channel());
        let ((abort, aborted), unwritten_bytes) = (oneshot::channel(), Arc::<AtomicUsize>::default());
        let carrier = Carrier { unwritten_bytes: Arc::clone(&unwritten_bytes), news: tell, waker };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("link".into()).spawn(move || {
            let work = async {
                carrier.tell(match route.connect().await {
                    Ok(opened) => News::Ended(carrier.carry(opened, queued, &route).await),
                    Err(error) => News::Unreachable(error),
                });
            };
            runtime.block_on(async {
                tokio::select! { () = work => {}, _ = aborted => {} }
            });
            // A name may still be being looked up.
            runtime.shutdown_background();
        })?;
        Ok(Self { calls: Some(calls), unwritten_bytes, news, _abort: abort })
    }

    /// If the link has ended, its news will say so.
    pub(super) fn send(&self, call: Vec<u8>) {
        self.unwritten_bytes.fetch_add(call.len(), Ordering::Relaxed);
        let _ = self.calls.as_ref().map(|calls| calls.send(call));
    }

    pub(super) fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes.load(Ordering::Relaxed)
    }

    /// Begins no more calls, and ends once those that were begun are answered.
    pub(super) fn finish(&mut self) {
        self.calls = None;
    }

    pub(super) fn is_finishing(&self) -> bool {
        self.calls.is_none()
    }

    pub(super) fn news(&self, patience: Duration) -> Option<News> {
        match self.news.recv_timeout(patience) {
            Ok(news) => Some(news),
            Err(blocking::RecvTimeoutError::Timeout) => None,
            Err(blocking::RecvTimeoutError::Disconnected) => {
                Some(News::Ended(Err(ErrorKind::BrokenPipe.into())))
            }
        }
    }
}

impl Carrier {
    fn tell(&self, news: News) {
        let _sink_is_gone = self.news.send(news);
        self.waker.wake_by_ref();
    }

    async fn carry(
        &self,
        Opened { host, dialect, stream }: Opened,
        mut calls: mpsc::UnboundedReceiver<Vec<u8>>,
        route: &Route,
    ) -> io::Result<()> {
        let (timeout, idle_time) =
            (route.request_timeout, IDLE_TIME.min(route.lifetime.unwrap_or(IDLE_TIME)));
        self.tell(News::Opened(host, dialect));
        let most = if dialect == Dialect::Native { NATIVE_CALLS } else { 1 };
        let (places, progress_at) = (Semaphore::new(most), Cell::new(Instant::now()));
        let unanswered = || most - places.available_permits();
        let (input, mut output) = tokio::io::split(stream);

        let write = async {
            while let Ok(Some(call)) = tokio::time::timeout(idle_time, calls.recv()).await {
                let place = places.acquire().await.expect("it is never closed");
                if calls.is_closed() {
                    break;
                }
                place.forget();
                for step in call.chunks(STEP_BYTES) {
                    // Later calls can be written for long after the peer has stopped answering.
                    if unanswered() == 1 {
                        progress_at.set(Instant::now());
                    }
                    if output.write_all(step).await.and(output.flush().await).is_err() {
                        // The reader has the last answers, and then the cause.
                        return pending().await;
                    }
                }
                self.unwritten_bytes.fetch_sub(call.len(), Ordering::Relaxed);
                self.waker.wake_by_ref();
            }
            while unanswered() > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            Ok(())
        };
        let read = async {
            let (mut input, mut answers) = (BufReader::new(input), Answers::new(dialect));
            loop {
                let answer = answers.next(&mut input).await?;
                if unanswered() == 0 {
                    return Err(io::Error::new(
                        ErrorKind::InvalidData,
                        "it has answered a call that was not made",
                    ));
                }
                let is_stored = answer == Answer::Stored;
                self.tell(News::Answered(answer));
                if !is_stored {
                    return Ok(());
                }
                places.add_permits(1);
                progress_at.set(Instant::now());
            }
        };
        let watch = async {
            while unanswered() == 0 || progress_at.get().elapsed() < timeout {
                sleep_until(if unanswered() == 0 { Instant::now() } else { progress_at.get() } + timeout)
                    .await;
            }
            Err(io::Error::new(ErrorKind::TimedOut, format!("no answer in {timeout:?}")))
        };
        tokio::select! {
            ended = write => ended,
            ended = read => ended,
            ended = watch => ended,
        }
    }
}
