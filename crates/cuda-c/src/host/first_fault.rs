//! Picks the fault that a launch reports: that of its lowest block, however the cores are timed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::lock;

/// A lower block that goes on after a fault for both this long and this many rounds is taken to be
/// spinning on the block that had it. Counting rounds keeps a busy machine from changing the result.
const GRACE: (Duration, u64) = (Duration::from_secs(1), 1 << 14);

/// How far one block has gone on since it heard of a fault.
#[derive(Debug, Default)]
pub(super) struct GracePeriod {
    since: Option<Instant>,
    rounds: u64,
}

impl GracePeriod {
    fn runs_out(&mut self) -> bool {
        let since = self.since.get_or_insert_with(Instant::now);
        self.rounds += 1;
        self.rounds > GRACE.1 && since.elapsed() > GRACE.0
    }
}

/// Shared by the threads that run the pieces of one grid. A piece is known by its first block.
#[derive(Debug)]
pub(super) struct FirstFault {
    /// The lowest piece that has faulted. It changes only under the lock.
    piece: AtomicU64,
    cause: Mutex<Option<String>>,
}

impl FirstFault {
    /// Makes the record of a launch in which nothing has faulted.
    pub(super) fn new() -> Self {
        Self {
            piece: AtomicU64::new(u64::MAX),
            cause: Mutex::new(None),
        }
    }

    pub(super) fn report(&self, piece: u64, cause: String) {
        let mut first = lock(&self.cause);
        if self.piece.fetch_min(piece, Relaxed) > piece {
            *first = Some(cause);
        }
    }

    /// Whether a lower piece has faulted, so that nothing in this one matters.
    pub(super) fn precedes(&self, piece: u64) -> bool {
        self.piece.load(Relaxed) < piece
    }

    /// Whether a block of `piece` should be given up, rather than run for another round.
    pub(super) fn ends(&self, piece: u64, grace: &mut GracePeriod) -> bool {
        self.precedes(u64::MAX) && (self.precedes(piece) || grace.runs_out())
    }

    /// The fault of the lowest block that had one, in words.
    pub(super) fn into_result(self) -> Result<(), String> {
        let cause = self.cause.into_inner();
        (cause.unwrap_or_else(PoisonError::into_inner)).map_or(Ok(()), Err)
    }
}
