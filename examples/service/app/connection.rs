//! One client's connection. `axum::serve` would wait for ever on a client that stops reading.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::Watcher;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::Slot;

/// What a connection may buffer, with or without a slot. It is also the longest head.
const BUFFER_BYTES: usize = 64 << 10;

/// Serves `socket` until the client leaves, or takes longer than `patience` to send a head or to
/// take an answer, or the service shuts down.
pub(super) async fn serve(socket: TcpStream, router: Router, patience: Duration, stop: Watcher) {
    socket.set_nodelay(true).ok();
    let signal = Arc::<Notify>::default();
    let router = router.layer(Extension(Hangup(signal.clone(), patience)));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(BUFFER_BYTES)
        // Otherwise hyper may copy an answer, and drop it before it is sent.
        .writev(true)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router));
    tokio::select! {
        // An error here is the client's, and there is nobody left to tell.
        _ = stop.watch(connection) => {}
        () = signal.notified() => {}
    }
}

/// Lets a handler close its connection on a client that is too slow.
#[derive(Clone)]
pub(super) struct Hangup(Arc<Notify>, Duration);

impl Hangup {
    /// Makes a body that holds `slot` until the socket has taken its last byte, and that closes the
    /// connection if that takes too long.
    pub(super) fn unless_taken(self, bytes: Vec<u8>, slot: Slot) -> Bytes {
        let Self(signal, patience) = self;
        let timer = tokio::spawn(async move {
            tokio::time::sleep(patience).await;
            signal.notify_one();
        });
        Bytes::from_owner(Answer {
            bytes,
            timer: timer.abort_handle(),
            _slot: slot,
        })
    }
}

struct Answer {
    bytes: Vec<u8>,
    timer: AbortHandle,
    _slot: Slot,
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.timer.abort();
    }
}
