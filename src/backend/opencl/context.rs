//! One device in its context, with the queues and events that are made for it.
//!
//! It lasts as long as the process, and so do its queues: releasing one may wait for its work, and
//! idle ones are reused instead.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, create_command_queue};
use opencl3::device::{CL_DEVICE_TYPE_CPU, Device};
use opencl3::event::release_event;

use super::Handle;
use super::describe::INFO;
use super::event::Event;
use super::inventory::Group;
use super::status::Status;
use crate::threads::lock;
use crate::types::error::Result;

pub(super) struct Context {
    /// The `cl_context`, which peers share.
    pub(super) raw: Handle,
    pub(super) device: Handle,
    pub(super) has_svm: bool,
    /// Whether the device's code is loaded into this process.
    pub(super) is_cpu: bool,
    /// A sub-buffer starts at a multiple of this many bytes.
    pub(super) sub_buffer_align: usize,
    pub(super) max_block_bytes: usize,
    /// The idle command queues with their numbers, indexed by whether they are timed.
    idle_queues: [Mutex<Vec<(Handle, usize)>>; 2],
    /// For each queue, the commands that are not yet known to have succeeded, oldest first.
    unaudited: Mutex<Vec<VecDeque<Arc<Event>>>>,
    /// Dropped events that have yet to be released, because a drop must not call the driver.
    spent_events: Mutex<Vec<Handle>>,
}

impl Context {
    /// The device's context. One that has faulted is replaced if the caller `renews` it, by one that
    /// the device shares with no peer.
    pub(super) fn of(group: &Group, device: &Device, renews: bool) -> Result<&'static Self> {
        static CONTEXTS: Mutex<BTreeMap<usize, &'static Context>> = Mutex::new(BTreeMap::new());
        let known = lock(&CONTEXTS).get(&(device.id() as usize)).copied();
        let raw = match known.map(|context| context.audit().map(|()| context)) {
            None => group.context()?,
            Some(Err(_)) if renews => group.new_context(&[*device])?,
            Some(known) => return known,
        };
        let max_block_bytes = device.max_mem_alloc_size().of(INFO)?;
        let (idle_queues, unaudited, spent_events) = Default::default();
        let context = Self {
            raw: Handle(raw),
            device: Handle(device.id()),
            has_svm: group.has_svm,
            is_cpu: device.dev_type().of(INFO)? & CL_DEVICE_TYPE_CPU != 0,
            sub_buffer_align: (device.mem_base_addr_align().of(INFO)? as usize / 8).max(1),
            max_block_bytes: max_block_bytes.try_into().unwrap_or(usize::MAX),
            idle_queues,
            unaudited,
            spent_events,
        };
        let mut contexts = lock(&CONTEXTS);
        // Two platforms may list one device, so another thread may have been quicker.
        let current = contexts.get(&(device.id() as usize)).copied();
        if let Some(newer) =
            current.filter(|it| known.is_none_or(|known| !std::ptr::eq(known, *it)))
        {
            return Ok(newer);
        }
        let context: &Self = Box::leak(Box::new(context));
        contexts.insert(device.id() as usize, context);
        Ok(context)
    }

    /// Takes an idle in-order queue, or creates one. Returns the queue and its index in
    /// `unaudited`.
    pub(super) fn take_queue(&self, is_timed: bool) -> Result<(Handle, usize)> {
        if let Some(queue) = lock(&self.idle_queues[usize::from(is_timed)]).pop() {
            return Ok(queue);
        }
        let properties = if is_timed {
            CL_QUEUE_PROFILING_ENABLE
        } else {
            0
        };
        // SAFETY: the device is one of the context's.
        let queue = unsafe { create_command_queue(self.raw.0, self.device.0, properties) };
        let queue = Handle(queue.of("clCreateCommandQueue")?);
        let mut unaudited = lock(&self.unaudited);
        unaudited.push(VecDeque::new());
        Ok((queue, unaudited.len() - 1))
    }

    /// Keeps `queue` for reuse. Does not block.
    pub(super) fn return_queue(&self, queue: (Handle, usize), is_timed: bool) {
        lock(&self.idle_queues[usize::from(is_timed)]).push(queue);
    }

    /// Adds `events`, the newest of queue `number`, to those that [`audit`](Self::audit) checks.
    pub(super) fn watch(&self, number: usize, events: impl Iterator<Item = Arc<Event>>) {
        lock(&self.unaudited)[number].extend(events);
    }

    /// Fails, now and ever after, if any command of the device has failed.
    ///
    /// A driver may go on past a command that it has terminated, so the success of one command says
    /// nothing about earlier commands, in the same queue or in another.
    pub(super) fn audit(&self) -> Result<()> {
        for events in lock(&self.unaudited).iter_mut() {
            while events
                .front()
                .map_or(Ok(false), |event| event.has_ended())?
            {
                events.pop_front();
            }
        }
        Ok(())
    }

    /// Takes over a reference to `event`. Does not block.
    pub(super) fn discard_event(&self, event: Handle) {
        lock(&self.spent_events).push(event);
    }

    /// Releases the discarded events. `scratch` is empty, and saves an allocation.
    pub(super) fn release_events(&self, scratch: &mut Vec<Handle>) {
        std::mem::swap(scratch, &mut lock(&self.spent_events));
        for event in scratch.drain(..) {
            // SAFETY: the reference is ours. A command keeps its event for as long as it needs it.
            let _ = unsafe { release_event(event.0) };
        }
    }
}
