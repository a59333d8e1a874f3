//! Making sure that work which seems overdue has not ended.
//!
//! Its stream's threads may be behind a user's destructor, or short of a core, and so not have looked.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::fence::QueuedFence;
use crate::threads::{self, lock, timer};

/// A driver that takes longer than this to answer a poll is stuck too.
const POLL_TIMEOUT: Duration = Duration::from_millis(50);

/// With no thread for the poll in this time, all the threads are stuck.
const THREAD_TIMEOUT: Duration = Duration::from_secs(1);

/// Calls `conclude` once, with the count of the last of a stream's `fences` that is known to be
/// reached. Does not block.
pub(super) fn confirm(
    fences: Vec<(u64, QueuedFence)>,
    conclude: impl FnOnce(Option<u64>) + Send + 'static,
) {
    if fences.is_empty() {
        return conclude(None);
    }
    let once = Arc::new(Mutex::new(Some(conclude)));
    let conclusion = move |ended| {
        let once = once.clone();
        move || {
            let conclude = lock(&once).take();
            conclude.into_iter().for_each(|conclude| conclude(ended));
        }
    };
    timer::after(THREAD_TIMEOUT, conclusion(None));
    threads::spawn(move || {
        timer::after(POLL_TIMEOUT, conclusion(None));
        let reached = fences
            .iter()
            .take_while(|(_, it)| matches!(it.fence.poll(), Ok(true)));
        conclusion(reached.last().map(|(count, _)| *count))();
    });
}
