//! Making sure that work which seems overdue has not ended.
//!
//! Its stream's threads may be behind a user's destructor, or short of a core, and so not have looked.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::backend::Fence;
use crate::threads::{self, lock, timer};

/// A driver that takes longer than this to answer a poll is stuck too.
const POLL_TIMEOUT: Duration = Duration::from_millis(50);

/// With no thread for the poll in this time, all the threads are stuck.
const THREAD_TIMEOUT: Duration = Duration::from_secs(1);

/// Calls `conclude` once, with whether `fence` is known to be reached. Does not block.
pub(super) fn confirm(fence: Arc<dyn Fence>, conclude: impl FnOnce(bool) + Send + 'static) {
    let once = Arc::new(Mutex::new(Some(conclude)));
    let conclusion = move |is_reached| {
        let once = once.clone();
        move || {
            let conclude = lock(&once).take();
            conclude
                .into_iter()
                .for_each(|conclude| conclude(is_reached));
        }
    };
    timer::after(THREAD_TIMEOUT, conclusion(false));
    threads::spawn(move || {
        timer::after(POLL_TIMEOUT, conclusion(false));
        conclusion(matches!(fence.poll(), Ok(true)))();
    });
}
