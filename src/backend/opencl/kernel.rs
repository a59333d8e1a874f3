//! A kernel, and the passing of its arguments.

use std::ptr::null;
use std::sync::Mutex;

use bytemuck::bytes_of;
use opencl3::kernel::{set_kernel_arg, set_kernel_arg_svm_pointer};
use opencl3::types::{cl_int, cl_kernel, cl_uint};
use smallvec::SmallVec;

use super::build::KernelObject;
use super::command_queue::CommandQueue;
use super::context::Context;
use super::exit::Variants;
use super::memory;
use super::signature::Passing;
use super::status::Status;
use super::sub_buffers::Claim;
use super::views::{self, Slice, Views};
use crate::backend::Function;
use crate::threads::{DropOnWorker, lock};
use crate::types::args::ArgPack;
use crate::types::dims::LaunchShape;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::signature::KernelInfo;

pub(super) struct OpenClFunction {
    pub(super) context: &'static Context,
    pub(super) info: KernelInfo,
    /// How each parameter is passed, the `__local` ones included.
    pub(super) passing: Vec<Passing>,
    /// The local memory that is left for `__local` parameters.
    pub(super) max_shared_bytes: u32,
    pub(super) variants: Variants,
    /// Arguments are state of the kernel object, so it is locked while they are set and launched.
    pub(super) kernel: DropOnWorker<Mutex<Arguments>>,
}

/// A kernel object, and what each of its parameters was last set to. A driver allocates for every
/// argument that is set, so one that stays the same is not set again.
pub(super) struct Arguments {
    object: KernelObject,
    /// The key of each parameter's current value. A key is empty if the value is not known.
    keys: Vec<SmallVec<[u8; 16]>>,
}

impl Arguments {
    pub(super) fn new(object: KernelObject, count: usize) -> Self {
        let keys = vec![SmallVec::new(); count];
        Self { object, keys }
    }

    /// Calls `set` to give parameter `index` the value that `key` stands for, unless the parameter
    /// has that value already. An empty key matches nothing.
    fn update(
        &mut self,
        index: usize,
        key: &[u8],
        set: impl FnOnce(cl_kernel, cl_uint) -> Result<(), cl_int>,
    ) -> Result<()> {
        let last = &mut self.keys[index];
        if key.is_empty() || **last != *key {
            last.clear();
            set(self.object.0.0, index as cl_uint)
                .of("clSetKernelArg")
                .map_err(|error| error.during(format!("parameter {}", index + 1)))?;
            last.extend_from_slice(key);
        }
        Ok(())
    }
}

impl Function for OpenClFunction {
    fn info(&self) -> &KernelInfo {
        &self.info
    }

    fn max_resident_blocks(&self, _: LaunchShape) -> Result<u32> {
        let message = "OpenCL has no cooperative launches and no clusters";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    fn check(&self, shape: LaunchShape, args: &ArgPack) -> Result<()> {
        let locals = self.passing.iter().filter(|&&how| how == Passing::Local);
        let (count, each, limit) = (locals.count(), shape.shared_bytes, self.max_shared_bytes);
        if count as u64 * u64::from(each) > limit.into() {
            return Err(Error::invalid(format!(
                "{each} bytes of dynamic shared memory for each of {count} __local parameters are over the limit of {limit}"
            )));
        }
        for (number, (how, arg)) in (1..).zip(self.arguments().zip(args.iter())) {
            if how != Passing::Value && arg.buffer.is_none() {
                let message = format!("argument {number} is an address, but OpenCL needs a buffer");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        }
        match self.context.has_svm {
            true => Ok(()),
            false => views::check(&self.slices(args), self.context.sub_buffer_align),
        }
    }
}

impl OpenClFunction {
    /// How each of a launch's arguments is passed.
    fn arguments(&self) -> impl Iterator<Item = Passing> {
        let passing = self.passing.iter().copied();
        passing.filter(|&how| how != Passing::Local)
    }

    /// The arguments that are buffers with any bytes in them.
    fn slices(&self, args: &ArgPack) -> Vec<Slice> {
        let slices = args.iter().enumerate().filter_map(|(argument, arg)| {
            let claim = Claim {
                region: arg.buffer.filter(|region| region.len > 0)?,
                is_written: arg.is_written,
            };
            Some(Slice { argument, claim })
        });
        slices.collect()
    }

    /// # Safety
    /// As for [`NativeQueue::submit`](crate::backend::NativeQueue::submit), with a queue of the kernel's device.
    pub(super) unsafe fn launch(
        &self,
        queue: &mut CommandQueue,
        shape: LaunchShape,
        args: &ArgPack,
    ) -> Result<()> {
        // SAFETY: the caller's promise; the views last until their commands are queued.
        unsafe {
            if self.context.has_svm {
                return self.enqueue(queue, shape, args, None);
            }
            let views = Views::open(queue, &self.slices(args))?;
            queue.claiming(&views.claims, |queue| {
                self.enqueue(queue, shape, args, Some(&views))
            })?;
            // The kernel is queued now, so the launch must not be repeated for a lack of memory.
            views.close(queue).map_err(|error| match error.kind() {
                ErrorKind::OutOfMemory => Error::new(
                    ErrorKind::Unavailable,
                    format!("copying a slice back: {error}"),
                ),
                _ => error,
            })
        }
    }

    /// # Safety
    /// As for [`launch`](Self::launch), with `views` of `args` unless the context has SVM.
    unsafe fn enqueue(
        &self,
        queue: &mut CommandQueue,
        shape: LaunchShape,
        args: &ArgPack,
        views: Option<&Views>,
    ) -> Result<()> {
        let (mut kernel, mut args) = (lock(&self.kernel), args.iter().enumerate());
        for (index, &how) in self.passing.iter().enumerate() {
            let arg = (how != Passing::Local).then(|| args.next()).flatten();
            // SAFETY: each value is as long as stated, and the driver copies it. The caller keeps
            // the regions alive, and `check` has seen that every pointer gets one.
            unsafe {
                match arg.map(|(position, arg)| (position, arg.bytes, arg.buffer, views)) {
                    None => {
                        // The driver refuses a size of 0, which a launch may well give.
                        let size = shape.shared_bytes.max(1) as usize;
                        kernel.update(index, bytes_of(&size), |k, i| {
                            set_kernel_arg(k, i, size, null())
                        })?
                    }
                    Some((_, bytes, None, _)) => {
                        let (size, value) = (bytes.len(), bytes.as_ptr().cast());
                        kernel.update(index, bytes, |k, i| set_kernel_arg(k, i, size, value))?
                    }
                    Some((_, _, Some(region), None)) => {
                        let (key, to) = (memory::identity(region), memory::pointer(region));
                        kernel.update(index, bytes_of(&key), |k, i| {
                            set_kernel_arg_svm_pointer(k, i, to)
                        })?
                    }
                    Some((position, _, Some(_), Some(views))) => {
                        let view = views.of(position);
                        let (size, value) = (size_of_val(&view), (&raw const view).cast());
                        kernel.update(index, &[], |k, i| set_kernel_arg(k, i, size, value))?
                    }
                }
            }
        }
        let local = shape.block.map(|axis| axis as usize);
        let global = [0, 1, 2].map(|axis| local[axis].saturating_mul(shape.grid[axis] as usize));
        let axes = global.iter().rposition(|&size| size > 1).unwrap_or(0) + 1;
        let hold = (self.context.is_cpu)
            .then(|| self.variants.hold_if_new(global, local))
            .flatten();
        // SAFETY: the caller's promise, and the kernel is locked.
        unsafe { queue.launch(kernel.object.0.0, &global[..axes], &local[..axes])? };
        if let Some((hold, launch)) = hold.zip(queue.newest()) {
            hold.until_running(launch);
        }
        Ok(())
    }
}
