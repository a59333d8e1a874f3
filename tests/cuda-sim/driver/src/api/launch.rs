//! Kernel launches.

use cuda_sim::code::Code;
use cuda_sim::twin::Dims;

use super::attributes::Attribute;
use super::device::{MAX_BLOCK, MAX_GRID, PROCESSORS};
use crate::call::{Outcome, Sim, call};
use crate::ffi::In;
use crate::graph::Task;
use crate::image::Entry;
use crate::state::{Function, Handle, State};
use crate::timing::timed;
use crate::violation::{require, violation};
use crate::work::{Kernel, Work};

/// The keys of the `extra` list.
const END: u64 = 0;
const BUFFER_POINTER: u64 = 1;
const BUFFER_SIZE: u64 = 2;

fn check_sizes(function: &Function, dims: Dims) {
    for (what, sizes, limits) in [
        ("grid", dims.grid, MAX_GRID),
        ("block", dims.block, MAX_BLOCK),
    ] {
        require!(
            sizes
                .iter()
                .zip(limits)
                .all(|(size, limit)| (1..=limit).contains(size)),
            "bad launch size: a {what} of {sizes:?} is empty or over {limits:?}"
        );
    }
    let (threads, limit) = (
        dims.block.iter().product::<u32>() as usize,
        function.max_threads(),
    );
    require!(
        threads <= limit,
        "bad launch size: {threads} threads in a block is over {limit}"
    );
    if let Some(required) = function.entry.signature.required_block {
        require!(
            dims.block == required,
            "bad launch size: the block is {:?}, but `.reqntid` says {required:?}",
            dims.block
        );
    }
    let (shared, limit) = (dims.shared_bytes as usize, function.max_dynamic_shared);
    require!(
        shared <= limit,
        "bad launch size: {shared} bytes of dynamic shared memory is over {limit}"
    );
}

/// The buffer of arguments that an `extra` list names, and its size.
pub(crate) fn packed_args(extra: In<In<u8>>) -> (Option<In<u8>>, Option<usize>) {
    let (mut buffer, mut size) = (None, None);
    for key in (0..).step_by(2) {
        match extra.get(key).address() {
            END => break,
            BUFFER_POINTER => buffer = Some(extra.get(key + 1)),
            BUFFER_SIZE => {
                let value = extra.get(key + 1);
                size = Some(usize::from_ne_bytes(std::array::from_fn(|byte| {
                    value.get(byte)
                })));
            }
            other => violation!("{other:#x} is not a launch option"),
        }
    }
    (buffer, size)
}

/// Copies the arguments, so that the caller may reuse its own once the call returns.
fn read_args(entry: &Entry, params: In<In<u8>>, extra: In<In<u8>>) -> Vec<Vec<u8>> {
    if extra.is_null() {
        let read = |(index, (_, size))| params.get(index).to_vec(size);
        return entry.layout().enumerate().map(read).collect();
    }
    require!(
        params.is_null(),
        "the arguments are given both as a list and as a buffer"
    );
    let (buffer, size) = packed_args(extra);
    let needed = entry.signature.parameter_bytes;
    let Some(buffer) = buffer.filter(|_| size == Some(needed)) else {
        violation!(
            "`{}` takes a buffer of {needed} bytes, but the size given is {size:?}",
            entry.signature.name
        )
    };
    entry
        .layout()
        .map(|(offset, size)| buffer.skip(offset).to_vec(size))
        .collect()
}

/// Checks a launch, and copies all that the call was given of it.
pub(super) fn read_launch(
    function: &Function,
    dims: Dims,
    params: In<In<u8>>,
    extra: In<In<u8>>,
) -> Kernel {
    check_sizes(function, dims);
    let body = function.entry.body.clone().unwrap_or_else(|error| {
        let name = &function.entry.signature.name;
        violation!("the PTX engine cannot run `{name}`: {error}")
    });
    let threads = dims.block.iter().product::<u32>() as usize;
    Kernel {
        body,
        module: function.module,
        dims,
        args: read_args(&function.entry, params, extra),
        max_resident_blocks: PROCESSORS
            * function.resident_blocks(threads, dims.shared_bytes as usize),
        is_cooperative: false,
        target: function.entry.target,
    }
}

impl State {
    pub(super) fn submit_kernel(&mut self, stream: usize, kernel: Kernel) {
        let origin = self.next_origin(stream, &format!("the kernel `{}`", kernel.body.name()));
        // A kernel of cuBLAS has no module of the program's.
        if kernel.module != 0 {
            self.module(kernel.module).uses.include(origin.tick);
        }
        self.submit(origin, Work::Kernel(kernel));
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernel(
    handle: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    params: In<In<u8>>,
    extra: In<In<u8>>,
) -> Code {
    timed!(launch(handle, stream, params, extra));
    let dims = Dims {
        grid: [grid_x, grid_y, grid_z],
        block: [block_x, block_y, block_z],
        shared_bytes,
    };
    call(c"cuLaunchKernel", |sim| {
        sim.launch((handle, stream), dims, &[], [params, extra])
    })
}

/// `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    attributes: In<Attribute>,
    count: u32,
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernelEx(
    config: In<LaunchConfig>,
    handle: Handle,
    params: In<In<u8>>,
    extra: In<In<u8>>,
) -> Code {
    timed!(launch(handle, config.get(0).stream, params, extra));
    call(c"cuLaunchKernelEx", |sim| {
        let config = config.get(0);
        let dims = Dims {
            grid: config.grid,
            block: config.block,
            shared_bytes: config.shared_bytes,
        };
        let attributes = config.attributes.to_vec(config.count as usize);
        sim.launch((handle, config.stream), dims, &attributes, [params, extra])
    })
}

impl Sim {
    fn launch(
        &mut self,
        (function, stream): (Handle, Handle),
        dims: Dims,
        attributes: &[Attribute],
        [params, extra]: [In<In<u8>>; 2],
    ) -> Outcome {
        self.flush_printed();
        self.load_function(function)?;
        let index = self.stream_with_room(stream)?;
        let mut kernel = read_launch(self.function(function), dims, params, extra);
        for attribute in attributes {
            attribute.apply(&mut kernel, self.config.architecture)?;
        }
        if self.is_capturing(index)? {
            return self.capture(index, Task::Kernel(kernel));
        }
        self.submit_kernel(index, kernel);
        Ok(())
    }
}
