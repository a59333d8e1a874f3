//! One client's connection. `axum::serve` would wait for ever on a client that stops reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::Watcher;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// What a connection may buffer, with or without a slot. It is also the longest head.
const BUFFER_BYTES: usize = 64 << 10;

/// Serves `socket` until the client leaves, or takes longer than `time_limit` to send a head or to
/// take an answer, or the service shuts down.
pub(super) async fn serve(socket: TcpStream, router: Router, time_limit: Duration, stop: Watcher) {
    socket.set_nodelay(true).ok();
    let socket = WriteTimeout {
        socket,
        time_limit,
        deadline: None,
    };
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(time_limit)
        .max_buf_size(BUFFER_BYTES)
        // Otherwise hyper may copy an answer, and drop it before it is sent.
        .writev(true)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router));
    // An error here is the client's, and there is nobody left to tell.
    stop.watch(connection).await.ok();
}

/// A socket whose writes fail if the client is too slow to take them. At this level the deadline
/// covers every answer, those with no body and hyper's own included.
struct WriteTimeout {
    socket: TcpStream,
    time_limit: Duration,
    /// Runs from the first write that has to wait until the flush that ends the answer, so that a
    /// trickle does not put it off.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for WriteTimeout {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for WriteTimeout {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(cx, parts);
        if written.is_ready() {
            return written;
        }
        let time_limit = self.time_limit;
        let start = || Box::pin(sleep(time_limit));
        ready!(self.deadline.get_or_insert_with(start).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.deadline = None;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
