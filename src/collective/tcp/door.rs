//! Letting in ranks, and nobody else.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Sleep;

use super::handshake::{self, Card, Key};
use crate::threads::foreign;

/// Beyond one for each rank, this many connections may be in their handshakes. A further one takes the
/// place of the oldest, so silent strangers cannot keep a rank out.
const MAX_STRANGERS: usize = 64;

/// How long to wait after the system has failed to accept, as when it is short of descriptors.
const PAUSE: Duration = Duration::from_millis(20);

/// Dropping it closes the listener, and every connection that has not been handed out.
pub(super) struct Door {
    listener: TcpListener,
    key: Key,
    own: Card,
    handshakes: JoinSet<Option<(Card, TcpStream)>>,
    by_age: VecDeque<AbortHandle>,
    pause: Option<std::pin::Pin<Box<Sleep>>>,
}

impl Door {
    pub(super) fn new(listener: TcpListener, key: Key, own: Card) -> Self {
        let (handshakes, by_age, pause) = Default::default();
        Self {
            listener,
            key,
            own,
            handshakes,
            by_age,
            pause,
        }
    }

    /// The next process that proves to be a higher rank of the job. It is safe to cancel.
    pub(super) async fn next(&mut self) -> (Card, TcpStream) {
        poll_fn(|cx| {
            while self
                .pause
                .as_mut()
                .is_none_or(|pause| pause.poll_unpin(cx).is_ready())
                && let Poll::Ready(accepted) = self.listener.poll_accept(cx)
            {
                self.pause = accepted
                    .is_err()
                    .then(|| Box::pin(tokio::time::sleep(PAUSE)));
                accepted
                    .into_iter()
                    .for_each(|(stream, _)| self.greet(stream));
            }
            while let Poll::Ready(Some(ended)) = self.handshakes.poll_join_next(cx) {
                if let Ok(Some(rank)) = ended {
                    return Poll::Ready(rank);
                }
            }
            Poll::Pending
        })
        .await
    }

    fn greet(&mut self, mut stream: TcpStream) {
        self.by_age.retain(|handshake| !handshake.is_finished());
        if self.by_age.len() >= self.own.size + MAX_STRANGERS {
            self.by_age.pop_front().inspect(AbortHandle::abort);
        }
        let (key, own) = (self.key, self.own.clone());
        self.by_age.push_back(self.handshakes.spawn(async move {
            let card = handshake::accept(&mut stream, key, &own).await.inspect_err(|error| {
                let from = stream.peer_addr().ok();
                let _ = foreign(|| tracing::warn!(?from, %error, "a connection to a communicator is turned away"));
            });
            Some((card.ok()?, stream))
        }));
    }
}
