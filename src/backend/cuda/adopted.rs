//! Holds an application's `CudaSlice`, and frees it on a worker so that no caller's thread blocks.

use std::collections::{BTreeMap, VecDeque};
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
    /// The adoption may still be refused, in which case the slice goes back to the application.
    Offered(CudaSlice<T>),
    /// Only the slice's memory is kept, by address. Operations keep it alive until they retire.
    Detached(&'static Context, u64),
    Gone,
}

impl<T> Adopted<T> {
    pub(crate) fn new(slice: CudaSlice<T>) -> Self {
        Self(Mutex::new(State::Offered(slice)))
    }

    /// Runs `action` on the offered slice. Blocks while another thread is in this call.
    pub(crate) fn with<R>(&self, action: impl FnOnce(&mut CudaSlice<T>) -> R) -> R {
        match &mut *lock(&self.0) {
            State::Offered(slice) => action(slice),
            _ => unreachable!("it is used only while it is on offer"),
        }
    }

    /// Takes the offered slice back. `self` must not be used afterwards.
    pub(crate) fn give_back(&self) -> CudaSlice<T> {
        match self.take() {
            State::Offered(slice) => slice,
            _ => unreachable!("it is given back only while it is on offer"),
        }
    }

    /// Takes the memory out of the slice, and drops the rest. cudarc would free the memory on the
    /// slice's stream, which by then may be capturing, or be lent to another closure. Blocks.
    pub(crate) fn detach(&self, device: &CudaDevice) {
        let slice = self.give_back();
        // cudarc binds the context by itself, so this call only sets the capture mode. A fault is
        // reported elsewhere.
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
            State::Offered(slice) => queue_free(slice.ordinal(), Box::new(|| free(slice))),
            State::Detached(_, 0) | State::Gone => {}
            State::Detached(context, address) => queue_free(
                context.ordinal,
                Box::new(move || {
                    // SAFETY: the allocation is ours and idle. `cuMemFree` takes a pool's memory too,
                    // and needs no size.
                    unsafe { DeviceHeap(context).free(address, 0) }
                }),
            ),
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

type FreeTask = Box<dyn FnOnce() + Send>;

/// Runs `task` on a worker, after the tasks that were queued before it for the same `gpu`. A free may
/// wait for the whole GPU, so with a worker for each task, dropping many buffers would start as many
/// threads.
pub(super) fn queue_free(gpu: usize, task: FreeTask) {
    /// The tasks that have not started. A GPU has an entry while a worker is running its tasks.
    static TASKS: Mutex<BTreeMap<usize, VecDeque<FreeTask>>> = Mutex::new(BTreeMap::new());
    let next = move || {
        let mut tasks = lock(&TASKS);
        let task = tasks.get_mut(&gpu)?.pop_front();
        if task.is_none() {
            tasks.remove(&gpu);
        }
        task
    };
    let mut tasks = lock(&TASKS);
    let needs_worker = !tasks.contains_key(&gpu);
    tasks.entry(gpu).or_default().push_back(task);
    drop(tasks);
    if needs_worker {
        threads::spawn(move || {
            while let Some(task) = next() {
                let _ = guarded_code(|| foreign(task));
            }
        });
    }
}
