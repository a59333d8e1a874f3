//! The native queue of OpenCL, which is an in-order command queue.

use std::sync::Arc;

use super::command_queue::CommandQueue;
use super::context::Context;
use super::event::Event;
use super::kernel::OpenClFunction;
use crate::backend::common::{fill_by_doubling, finish};
use crate::backend::{
    Command, Fence, HostMemory, NativeQueue, Route, Timestamp, leak_if_lost, own,
};

use crate::types::config::{Priority, WaitPolicy};
use crate::types::error::{ErrorKind, Result};
use crate::types::region::Region;
use crate::types::rows::Rows;

/// The widest pattern that the driver fills with: a `long16`.
const MAX_PATTERN_BYTES: usize = 128;

pub(super) struct OpenClQueue {
    context: &'static Context,
    /// The command queues, indexed by `is_timed`. Profiling slows every command, so a stream moves
    /// to the timed queue only at its first timestamp.
    queues: [Option<CommandQueue>; 2],
    is_timed: bool,
    policy: WaitPolicy,
}

impl OpenClQueue {
    pub(super) fn new(context: &'static Context) -> Self {
        Self {
            context,
            queues: [None, None],
            is_timed: false,
            policy: WaitPolicy::default(),
        }
    }

    fn queue(&mut self) -> Result<&mut CommandQueue> {
        match &mut self.queues[usize::from(self.is_timed)] {
            Some(queue) => Ok(queue),
            none => Ok(none.insert(CommandQueue::take(self.context, self.is_timed)?)),
        }
    }

    /// Waits until the driver is done with the host memory that it was given. A blocking transfer
    /// would keep a core busy on some drivers, for as long as the work ahead of it takes.
    fn drain(&mut self) -> Result<()> {
        let policy = self.policy;
        let queue = self.queue()?;
        let Some(event) = queue.flush()? else {
            return Ok(());
        };
        finish(&*event, policy)?;
        queue.set_idle();
        Ok(())
    }

    /// # Safety
    /// As for [`NativeQueue::submit`].
    unsafe fn copy(&mut self, src: Rows, dst: Rows, route: Route) -> Result<()> {
        let queue = self.queue()?;
        // SAFETY: the caller's promise; pageable memory is borrowed until its commands have ended.
        let (queued, host) = unsafe {
            match route {
                Route::OnDevice => return queue.copy(src, dst),
                Route::Upload(host) => (queue.write(src, dst), host),
                Route::Download(host) => (queue.read(src, dst), host),
            }
        };
        match host {
            HostMemory::Pinned => queued,
            HostMemory::Pageable => self.drain().and(queued),
        }
    }

    /// # Safety
    /// As for [`NativeQueue::submit`].
    unsafe fn fill(&mut self, pattern: &[u8], dst: Region) -> Result<()> {
        let size = pattern.len();
        // SAFETY: the caller's promise. Every write is within `dst`.
        unsafe {
            if size.is_power_of_two()
                && size <= MAX_PATTERN_BYTES
                && dst.offset.is_multiple_of(size)
            {
                return self.queue()?.fill(pattern, dst);
            }
            let (seed, copies) = fill_by_doubling(pattern, dst);
            let (from, to) = (Rows::from(&seed[..]), dst.part(0, seed.len()).into());
            if let Err(error) = self.copy(from, to, Route::Upload(HostMemory::Pageable)) {
                leak_if_lost(&error, seed);
                return Err(error);
            }
            for (from, to) in copies {
                self.queue()?.copy(from.into(), to.into())?;
            }
        }
        Ok(())
    }
}

impl NativeQueue for OpenClQueue {
    fn prepare(&mut self, _: Priority, policy: WaitPolicy) {
        (self.policy, self.is_timed) = (policy, false);
        self.queues
            .iter_mut()
            .flatten()
            .for_each(CommandQueue::set_idle);
    }

    unsafe fn submit(&mut self, command: Command<'_>) -> Result<()> {
        // SAFETY: the caller's promise; host memory is borrowed until its command has ended.
        unsafe {
            match command {
                Command::Launch {
                    function,
                    shape,
                    args,
                } => own::<OpenClFunction>(function).launch(self.queue()?, shape, args),
                Command::Copy { src, dst, route } => self.copy(src, dst, route),
                Command::Fill { pattern, dst } => self.fill(pattern, dst),
            }
        }
    }

    fn fence(&mut self) -> Result<Option<Arc<dyn Fence>>> {
        let queue = self.queues[usize::from(self.is_timed)].as_mut();
        let newest = queue.map_or(Ok(None), CommandQueue::flush)?;
        Ok(newest.map(|event| event as _))
    }

    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
        if !self.is_timed {
            let earlier = self.fence()?;
            self.is_timed = true;
            earlier.map_or(Ok(()), |earlier| self.wait(&*earlier))?;
        }
        Ok(Box::new(self.queue()?.marker()?))
    }

    fn wait(&mut self, fence: &dyn Fence) -> Result<()> {
        let event = own::<Event>(fence);
        match self.queue().and_then(|queue| queue.barrier(event)) {
            Err(error) if error.kind() != ErrorKind::DeviceLost => fence.wait(),
            queued => queued,
        }
    }
}
