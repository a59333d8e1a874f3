//! An application's `CudaSlice`, kept so that no caller's thread has to free it.

use std::collections::VecDeque;
use std::sync::Mutex;

use cudarc::driver::CudaSlice;

use super::CudaDevice;
use super::context::{Context, relax_capture_mode};
use super::driver::{cu, guarded_code};
use super::heap::DeviceHeap;
use super::interop::is_per_thread;
use crate::backend::Heap;
use crate::threads::{self, foreign, lock};

pub(crate) struct Adopted<T: 'static>(Mutex<State<T>>);

enum State<T> {
    /// It may yet be refused.
    Offered(CudaSlice<T>),
    /// Its memory alone, by address. The queue holds it until all work on it has ended.
    Detached(&'static Context, u64),
    Gone,
}

impl<T> Adopted<T> {
    pub(crate) fn new(slice: CudaSlice<T>) -> Self {
        Self(Mutex::new(State::Offered(slice)))
    }

    /// Blocks while another thread is in this call.
    pub(crate) fn with<R>(&self, action: impl FnOnce(&mut CudaSlice<T>) -> R) -> R {
        match &mut *lock(&self.0) {
            State::Offered(slice) => action(slice),
            _ => unreachable!("it is used only while it is on offer"),
        }
    }

    /// The last use of this value.
    pub(crate) fn give_back(&self) -> CudaSlice<T> {
        match self.take() {
            State::Offered(slice) => slice,
            _ => unreachable!("it is given back only while it is on offer"),
        }
    }

    /// Keeps the memory, and lets go of the rest. cudarc would free it on the slice's stream, which
    /// by then may be capturing, or be a lane that is lent to others. Blocks.
    pub(crate) fn detach(&self, device: &CudaDevice) {
        let slice = self.give_back();
        // cudarc binds by itself. This is for the capture mode, and a fault is reported elsewhere.
        let _ = device.context.bind();
        if let Ok(address) = guarded_code(|| foreign(|| slice.leak())) {
            *lock(&self.0) = State::Detached(device.context, address);
        }
    }

    fn take(&self) -> State<T> {
        std::mem::replace(&mut lock(&self.0), State::Gone)
    }
}

impl<T> Drop for Adopted<T> {
    fn drop(&mut self) {
        match self.take() {
            // On a worker, a free on the per-thread stream would not come after the slice's work.
            State::Offered(slice) if is_per_thread(slice.stream()) => drop(slice),
            State::Offered(slice) => in_turn(Box::new(|| free(slice))),
            State::Detached(_, 0) | State::Gone => {}
            State::Detached(context, address) => in_turn(Box::new(move || {
                // SAFETY: the allocation is ours and idle. `cuMemFree` takes a pool's memory too,
                // and needs no size.
                unsafe { DeviceHeap(context).free(address, 0) }
            })),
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
