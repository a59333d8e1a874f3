//! The sentences that wait for a device, and the choice of a batch among them.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stream_executor::Result;
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::encoder::Limits;

/// A batch is chosen among this many of the oldest sentences.
const WINDOW: usize = 1024;

pub(crate) struct Job {
    pub(crate) tokens: Vec<u32>,
    pub(crate) answer: oneshot::Sender<Result<(Vec<f32>, OwnedSemaphorePermit)>>,
    pub(crate) queued: Instant,
    /// Its share of the bound on admission, which lasts even if its caller has gone. It goes back with the answer.
    pub(crate) permit: OwnedSemaphorePermit,
}

pub(crate) struct Batcher {
    /// The oldest comes first.
    jobs: Mutex<VecDeque<Job>>,
    arrived: Notify,
    limits: Limits,
    delay: Duration,
}

impl Batcher {
    pub(crate) fn new(limits: Limits, delay: Duration) -> Self {
        Self {
            jobs: Mutex::default(),
            arrived: Notify::new(),
            limits,
            delay,
        }
    }

    fn jobs(&self) -> MutexGuard<'_, VecDeque<Job>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn len(&self) -> usize {
        self.jobs().len()
    }

    /// Queues all of `jobs` at once, so that a request is not split by chance.
    pub(crate) fn push(&self, jobs: impl IntoIterator<Item = Job>) {
        self.jobs().extend(jobs);
        self.arrived.notify_one();
    }

    /// Drops the jobs that nobody waits for any more.
    pub(crate) fn drop_abandoned(&self) {
        self.jobs().retain(|job| !job.answer.is_closed());
    }

    /// Waits until there is enough for a batch, or the oldest job has waited for the delay.
    pub(crate) async fn wait(&self) {
        loop {
            let (oldest, tokens) = {
                let jobs = self.jobs();
                let tokens = jobs.iter().take(WINDOW).map(|job| job.tokens.len());
                (jobs.front().map(|job| job.queued), tokens.sum::<usize>())
            };
            match oldest.map(|queued| queued + self.delay) {
                Some(due) if tokens >= self.limits.tokens || due <= Instant::now() => return,
                Some(due) => drop(timeout_at(due, self.arrived.notified()).await),
                None => self.arrived.notified().await,
            }
        }
    }

    /// Takes the oldest job, and those nearest to it in length, for as long as the budget holds and the
    /// padding stays under a fifth of the batch or costs nothing.
    pub(crate) fn take(&self) -> Vec<Job> {
        self.drop_abandoned();
        let mut jobs = self.jobs();
        let mut candidates = Vec::from_iter(
            jobs.iter()
                .take(WINDOW)
                .map(|job| job.tokens.len())
                .enumerate(),
        );
        let oldest = candidates.first().map_or(0, |&(_, length)| length);
        candidates.sort_by_key(|&(_, length)| length.abs_diff(oldest));

        let (mut chosen, mut longest, mut tokens) = (Vec::new(), 0, 0);
        for (index, length) in candidates {
            let padded = (chosen.len() + 1) * length.max(longest);
            let padding = padded - (tokens + length);
            if padded <= self.limits.tokens && padding <= self.limits.free_padding.max(padded / 5) {
                chosen.push(index);
                (longest, tokens) = (longest.max(length), tokens + length);
            }
        }
        chosen.sort_unstable();
        Vec::from_iter(
            chosen
                .into_iter()
                .rev()
                .filter_map(|index| jobs.remove(index)),
        )
    }
}
