//! What is known of a thread: whether it is ours, and whether it is asleep.

use std::cell::Cell;

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn mark_as_ours() {
    IS_OURS.set(true);
}

/// Whether this thread is a worker or the timer's.
pub(crate) fn is_ours() -> bool {
    IS_OURS.get()
}

/// A thread as the system knows it.
pub(crate) struct OsThread(Option<std::path::PathBuf>);

impl OsThread {
    pub(crate) fn current() -> Self {
        Self(std::fs::read_link("/proc/thread-self").ok())
    }

    /// Whether it waits for something other than a core or a disk. Where the system does not tell,
    /// every thread seems to.
    pub(crate) fn is_asleep(&self) -> bool {
        let read = |path| std::fs::read(std::path::Path::new("/proc").join(path).join("stat")).ok();
        // The state follows the thread's name, which is in brackets and may hold anything.
        let state = self.0.as_ref().and_then(read).and_then(|stat| {
            let name_end = stat.iter().rposition(|&byte| byte == b')')?;
            stat.get(name_end + 2).copied()
        });
        state.is_none_or(|state| state == b'S')
    }
}
