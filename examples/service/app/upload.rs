//! Reading a request's body, within a size and a time.

use std::mem;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use futures::TryStreamExt;
use tokio::time::{Instant, timeout_at};

use super::Settings;
use super::refusal::Refusal;

/// A body that is on its way.
///
/// If it is dropped unread, the rest is received and thrown away while the answer goes out. Closing
/// a socket with data unread resets it, and a client that is still sending would see only that.
pub(super) struct Upload {
    body: Body,
    /// False while the client waits for `100 Continue`, which the first read sends.
    is_coming: bool,
    max_bytes: usize,
    time_limit: Duration,
    deadline: Instant,
}

impl Upload {
    pub(super) fn new(request: Request, settings: &Settings) -> Self {
        Self {
            is_coming: !request.headers().contains_key(header::EXPECT),
            body: request.into_body(),
            max_bytes: settings.max_bytes,
            time_limit: settings.client_timeout,
            deadline: Instant::now() + settings.client_timeout,
        }
    }

    /// Refuses a `Content-Length` that is over the limit.
    pub(super) fn check_declared_size(&self) -> Result<(), Refusal> {
        self.check(self.body.size_hint().lower())
    }

    /// The deadline is for the whole body, so that a trickle does not put it off.
    pub(super) async fn read(mut self) -> Result<Vec<u8>, Refusal> {
        self.is_coming = true;
        // The declared size is only a claim, so it reserves little.
        let mut file = Vec::with_capacity(self.body.size_hint().lower().min(1 << 20) as usize);
        let mut chunks = mem::take(&mut self.body).into_data_stream();
        loop {
            let next = timeout_at(self.deadline, chunks.try_next()).await;
            let next = next.map_err(|_| {
                let reason = format!("the body did not arrive within {:?}", self.time_limit);
                Refusal(StatusCode::REQUEST_TIMEOUT, reason)
            })?;
            let broken = |error| Refusal(StatusCode::BAD_REQUEST, format!("bad body: {error}"));
            let Some(chunk) = next.map_err(broken)? else {
                return Ok(file);
            };
            if let Err(too_large) = self.check((file.len() + chunk.len()) as u64) {
                self.body = Body::from_stream(chunks);
                return Err(too_large);
            }
            file.extend_from_slice(&chunk);
        }
    }

    fn check(&self, bytes: u64) -> Result<(), Refusal> {
        if bytes <= self.max_bytes as u64 {
            return Ok(());
        }
        let reason = format!("the body is over the limit of {} bytes", self.max_bytes);
        Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, reason))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if self.is_coming && !self.body.is_end_stream() {
            let rest = mem::take(&mut self.body).into_data_stream();
            let discard = rest.try_for_each(async |_| Ok(()));
            tokio::spawn(timeout_at(self.deadline, discard));
        }
    }
}
