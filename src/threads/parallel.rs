//! Spreading one piece of work over several workers.
//!
//! A helper may use the borrowed closure only between joining and leaving, both under the lock of
//! `Team::state`. The caller closes the team, and waits for those inside, before the borrow ends.

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use super::{caught, lock, spawn};

type Work = &'static (dyn Fn() + Sync);

struct Team {
    /// The work, until the team closes, and the helpers that are running it.
    state: Mutex<(Option<Work>, usize)>,
    emptied: Condvar,
    /// Why a helper has panicked, and so left a piece undone.
    panic: OnceLock<String>,
}

/// Runs `work` here and on up to `helpers` other workers, and returns when all calls have.
///
/// `work` should take pieces from a shared supply until none is left. A helper that has not begun
/// by then is not waited for, so one stream's kernel never waits for a thread that another's holds.
/// A helper's panic becomes the caller's.
pub(crate) fn share(helpers: usize, work: &(dyn Fn() + Sync)) {
    share_beside(helpers, work, work);
}

/// The same as [`share`], but this thread runs `own` in place of `work`.
pub(crate) fn share_beside(helpers: usize, work: &(dyn Fn() + Sync), own: impl FnOnce()) {
    if helpers == 0 {
        return own();
    }
    // SAFETY: `Closing` takes the reference back, and waits for every helper that copied it,
    // before this function returns or unwinds.
    let erased = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), Work>(work) };
    let team = Arc::new(Team {
        state: Mutex::new((Some(erased), 0)),
        emptied: Condvar::new(),
        panic: OnceLock::new(),
    });
    let closing = Closing(&team);
    for _ in 0..helpers {
        let team = team.clone();
        spawn(move || help(&team));
    }
    own();
    drop(closing);
    if let Some(panic) = team.panic.get() {
        std::panic::resume_unwind(Box::new(panic.clone()));
    }
}

fn help(team: &Team) {
    let mut state = lock(&team.state);
    let Some(work) = state.0 else { return };
    state.1 += 1;
    drop(state);
    if let Err(panic) = caught(work) {
        let _ = team.panic.set(panic);
    }
    lock(&team.state).1 -= 1;
    team.emptied.notify_one();
}

struct Closing<'a>(&'a Team);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.0 = None;
        let emptied = self.0.emptied.wait_while(state, |state| state.1 > 0);
        drop(emptied.unwrap_or_else(PoisonError::into_inner));
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn panic_of_a_helper_reaches_the_caller() {
        let both = std::sync::Barrier::new(2);
        let helper = || {
            both.wait();
            panic!("on purpose");
        };
        let outcome = caught(|| share_beside(1, &helper, || _ = both.wait()));
        assert_eq!(outcome, Err("on purpose".to_owned()));
    }
}
