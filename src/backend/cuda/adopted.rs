//! An application's `CudaSlice`, kept so that no caller's thread has to free it.

use std::collections::VecDeque;
use std::sync::Mutex;

use cudarc::driver::CudaSlice;

use super::context::relax_capture_mode;
use super::driver::{cu, guarded_code};
use super::interop::is_per_thread;
use crate::threads::{self, foreign, lock};

/// The slice is absent once it has been given back.
pub(crate) struct Adopted<T: 'static>(Mutex<Option<CudaSlice<T>>>);

impl<T> Adopted<T> {
    pub(crate) fn new(slice: CudaSlice<T>) -> Self {
        Self(Mutex::new(Some(slice)))
    }

    /// Blocks while another thread is in this call.
    pub(crate) fn with<R>(&self, action: impl FnOnce(&mut CudaSlice<T>) -> R) -> R {
        action(lock(&self.0).as_mut().expect("it has not been given back"))
    }

    /// The last use of this value.
    pub(crate) fn give_back(&self) -> CudaSlice<T> {
        lock(&self.0).take().expect("it is given back once")
    }
}

impl<T> Drop for Adopted<T> {
    fn drop(&mut self) {
        // On a worker, a free on the per-thread stream would not come after the slice's work.
        let slice = lock(&self.0).take();
        if let Some(slice) = slice.filter(|slice| !is_per_thread(slice.stream())) {
            in_turn(Box::new(|| free(slice)));
        }
    }
}

fn free<T>(slice: CudaSlice<T>) {
    // cudarc frees in whatever context is current.
    // SAFETY: the slice keeps its context alive.
    let bind = |()| unsafe { cu!(cuCtxSetCurrent(slice.context().cu_ctx())) };
    match relax_capture_mode().and_then(bind) {
        Ok(()) => drop(slice),
        Err(_) => std::mem::forget(slice),
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// Runs `job` on a worker, after those before it. A free may wait for the whole GPU, and dropping a
/// model's buffers must not take a thread for each.
fn in_turn(job: Job) {
    /// `Some` while a worker is draining it.
    static JOBS: Mutex<Option<VecDeque<Job>>> = Mutex::new(None);
    let next = || {
        let mut jobs = lock(&JOBS);
        let job = jobs.as_mut()?.pop_front();
        jobs.take_if(|_| job.is_none());
        job
    };
    let mut jobs = lock(&JOBS);
    let needs_worker = jobs.is_none();
    jobs.get_or_insert_default().push_back(job);
    drop(jobs);
    if needs_worker {
        threads::spawn(move || {
            while let Some(job) = next() {
                let _ = guarded_code(|| foreign(job));
            }
        });
    }
}
