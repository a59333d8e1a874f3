//! One task's wait for room under the soft limits, and the room that it has reserved.

use std::borrow::Borrow;
use std::task::{Context, Poll, ready};

use super::callback_scope::{self, own_stream_error};
use super::dispatcher::{Attendance, StreamRef};
use crate::scheduler::Limit;
use crate::threads::fork;
use crate::types::error::Result;

/// Every task passes the limits in this order, so no two wait for each other's reservations.
const LIMITS: [Limit; 2] = [Limit::Stream, Limit::Device];

pub(crate) type ReservedRoom = Room<StreamRef>;

/// Dropping it gives up the task's place, and what the task has reserved.
pub(crate) struct Room<S: Borrow<StreamRef>> {
    stream: S,
    /// Whether passing a limit takes the room of one operation there.
    reserves: bool,
    /// How many of the limits the task has passed.
    passed: usize,
    /// Its place in the wait queue of the next limit.
    ticket: Option<u64>,
    attendance: Option<Attendance>,
}

impl<S: Borrow<StreamRef>> Room<S> {
    pub(super) fn new(stream: S, reserves: bool) -> Self {
        Self {
            stream,
            reserves,
            passed: 0,
            ticket: None,
            attendance: None,
        }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        fork::check()?;
        while let Some(&limit) = LIMITS.get(self.passed) {
            let passed = self.poll_limit(limit, cx);
            let spawner = &self.stream.borrow().dispatcher.spawner;
            self.attendance = passed.is_pending().then(|| spawner.attend()).flatten();
            ready!(passed)?;
            self.passed += 1;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_limit(&mut self, limit: Limit, cx: &Context<'_>) -> Poll<Result<()>> {
        let (stream, mut waker) = (self.stream.borrow(), Some(cx.waker().clone()));
        let is_own_callback = callback_scope::is_within(stream.timeline.address, u64::MAX);
        stream.with(|scheduler, key| {
            let at = (key, limit);
            match scheduler.poll_room(at, &mut self.ticket, &mut waker) {
                // Those ahead may be waiting for this very callback, so it does not queue behind them.
                Poll::Pending if is_own_callback => {
                    scheduler.return_ticket(at, &mut self.ticket);
                    if !scheduler.has_room(key, limit) {
                        return Poll::Ready(Err(own_stream_error()));
                    }
                }
                passed => ready!(passed)?,
            }
            if self.reserves {
                scheduler.reserve_room(at);
            }
            Poll::Ready(Ok(()))
        })
    }
}

impl<S: Borrow<StreamRef>> Drop for Room<S> {
    fn drop(&mut self) {
        let reserved = &LIMITS[..if self.reserves { self.passed } else { 0 }];
        if (self.ticket.is_none() && reserved.is_empty()) || fork::check().is_err() {
            return;
        }
        self.stream.borrow().with(|scheduler, key| {
            if self.ticket.is_some() {
                scheduler.return_ticket((key, LIMITS[self.passed]), &mut self.ticket);
            }
            for &limit in reserved {
                scheduler.release_room((key, limit));
            }
        });
    }
}
