//! A lane as a command queue.

use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::event::Event;
use super::kernel::OpenClFunction;
use super::queue::Queue;
use crate::backend::{Command, Lane, Mark, Stamp, leak_if_lost, own};
use crate::threads::spin::{self, Permit, WORKER_SPIN};
use crate::types::config::{Priority, WaitPolicy};
use crate::types::error::{ErrorKind, Result};
use crate::types::region::Region;

/// The widest pattern that the driver fills with: a `long16`.
const WIDEST_PATTERN: usize = 128;

/// Any other fill uploads about this much, then doubles it on the device.
const FILL_SEED: usize = 64 << 10;

pub(super) struct OpenClLane {
    context: &'static Context,
    /// Plain, then timed. Profiling slows every command, so a stream moves to the timed queue only
    /// at its first timer reading.
    queues: [Option<Queue>; 2],
    is_timed: bool,
    policy: WaitPolicy,
}

impl OpenClLane {
    pub(super) fn new(context: &'static Context) -> Self {
        Self {
            context,
            queues: [None, None],
            is_timed: false,
            policy: WaitPolicy::default(),
        }
    }

    fn queue(&mut self) -> Result<&mut Queue> {
        match &mut self.queues[usize::from(self.is_timed)] {
            Some(queue) => Ok(queue),
            none => Ok(none.insert(Queue::take(self.context, self.is_timed)?)),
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
        let limit = match policy {
            WaitPolicy::Adaptive => event.is_worth_polling().then_some(WORKER_SPIN),
            WaitPolicy::Spin => Some(Duration::MAX),
            WaitPolicy::Sleep => None,
        };
        let mut polled = Ok(false);
        if let Some((limit, _permit)) = limit.zip(Permit::take()) {
            spin::until(limit, || {
                polled = event.poll();
                !matches!(polled, Ok(false))
            });
        }
        if !polled? {
            event.wait()?;
        }
        queue.set_idle();
        Ok(())
    }

    /// # Safety
    /// As for [`Lane::submit`].
    unsafe fn upload(&mut self, src: &[u8], dst: Region) -> Result<()> {
        // SAFETY: the caller's promise; `src` is borrowed until the command has ended.
        unsafe { self.queue()?.write(src.as_ptr(), dst)? };
        self.drain()
    }

    /// # Safety
    /// As for [`Lane::submit`].
    unsafe fn fill(&mut self, pattern: &[u8], dst: Region) -> Result<()> {
        let size = pattern.len();
        // SAFETY: the caller's promise. Every write is within `dst`, and each copy reads only
        // bytes before those that it writes.
        unsafe {
            if size.is_power_of_two() && size <= WIDEST_PATTERN && dst.offset.is_multiple_of(size) {
                return self.queue()?.fill(pattern, dst);
            }
            let seed = pattern.repeat(FILL_SEED.div_ceil(size).min(dst.len / size));
            if let Err(error) = self.upload(&seed, dst.part(0, seed.len())) {
                leak_if_lost(&error, seed);
                return Err(error);
            }
            let mut filled = seed.len();
            while filled < dst.len {
                let next = dst.part(filled, filled);
                self.queue()?.copy(dst.part(0, next.len), next)?;
                filled += next.len;
            }
        }
        Ok(())
    }
}

impl Lane for OpenClLane {
    fn prepare(&mut self, _: Priority, policy: WaitPolicy) {
        (self.policy, self.is_timed) = (policy, false);
        self.queues.iter_mut().flatten().for_each(Queue::set_idle);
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
                Command::Upload { src, dst } => self.upload(src, dst),
                Command::Download { src, dst } => {
                    self.queue()?.read(src, dst.as_mut_ptr().cast())?;
                    self.drain()
                }
                Command::PinnedUpload { src, dst } => self.queue()?.write(src, dst),
                Command::PinnedDownload { src, dst } => self.queue()?.read(src, dst),
                Command::Copy { src, dst } => self.queue()?.copy(src, dst),
                Command::Fill { pattern, dst } => self.fill(pattern, dst),
            }
        }
    }

    fn mark(&mut self) -> Result<Option<Arc<dyn Mark>>> {
        let queue = self.queues[usize::from(self.is_timed)].as_mut();
        let newest = queue.map_or(Ok(None), Queue::flush)?;
        Ok(newest.map(|event| event as _))
    }

    fn stamp(&mut self) -> Result<Box<dyn Stamp>> {
        if !self.is_timed {
            let earlier = self.mark()?;
            self.is_timed = true;
            earlier.map_or(Ok(()), |earlier| self.wait(&*earlier))?;
        }
        Ok(Box::new(self.queue()?.marker()?))
    }

    fn wait(&mut self, mark: &dyn Mark) -> Result<()> {
        let event = own::<Event>(mark);
        match self.queue().and_then(|queue| queue.barrier(event)) {
            Err(error) if error.kind() != ErrorKind::DeviceLost => mark.wait(),
            queued => queued,
        }
    }
}
