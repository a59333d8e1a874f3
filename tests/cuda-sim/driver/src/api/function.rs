//! What can be asked of, and set on, a function.

use std::ffi::c_char;

use cuda_sim::code::{self, Code};

use super::device::{
    MAX_THREADS, PROCESSORS, SHARED_BYTES_OPT_IN, SHARED_BYTES_PER_PROCESSOR, THREADS_PER_PROCESSOR,
};
use crate::call::{Outcome, Sim, call, call_since};
use crate::ffi::Out;
use crate::state::{Function, Handle};
use crate::violation::{require, violation};

const MAX_DYNAMIC_SHARED: u32 = 8;
const CARVEOUT: u32 = 9;
const PREFER_EQUAL: u32 = 3;

impl Function {
    pub(super) fn max_threads(&self) -> usize {
        self.entry
            .max_threads()
            .unwrap_or(MAX_THREADS)
            .min(MAX_THREADS)
    }

    /// How many blocks one multiprocessor holds, each with `dynamic` bytes of dynamic shared memory.
    pub(super) fn resident_blocks(&self, threads: usize, dynamic: usize) -> usize {
        if dynamic > self.max_dynamic_shared {
            return 0;
        }
        let by_memory = SHARED_BYTES_PER_PROCESSOR / (dynamic + self.entry.shared_bytes).max(1);
        by_memory
            .min(THREADS_PER_PROCESSOR / threads.next_multiple_of(32))
            .min(32)
    }
}

impl Sim {
    /// The lazy part of loading a module.
    pub(super) fn load_function(&mut self, handle: Handle) -> Outcome {
        let device = self.function(handle).device;
        self.owned_by_current("function", device)?;
        if !std::mem::replace(&mut self.function(handle).loaded, true) {
            self.maybe_drain(device);
        }
        Ok(())
    }

    /// A function of this thread's context. An enumerated one needs `cuFuncLoad` first.
    fn loaded_function(&mut self, handle: Handle) -> Result<&mut Function, Code> {
        let device = self.function(handle).device;
        self.owned_by_current("function", device)?;
        Some(self.function(handle))
            .filter(|function| function.loaded)
            .ok_or(code::FUNCTION_NOT_LOADED)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncLoad(function: Handle) -> Code {
    call_since(12040, c"cuFuncLoad", |sim| sim.load_function(function))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetName(name: Out<*const c_char>, function: Handle) -> Code {
    call_since(12030, c"cuFuncGetName", |sim| {
        name.set(sim.function(function).c_name.as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetParamInfo(
    function: Handle,
    index: usize,
    offset: Out<usize>,
    size: Out<usize>,
) -> Code {
    call_since(12040, c"cuFuncGetParamInfo", |sim| {
        // An index past the end is the only way to learn the count, so it is no violation.
        let place = sim
            .loaded_function(function)?
            .entry
            .layout()
            .nth(index)
            .ok_or(code::INVALID_VALUE)?;
        offset.set(place.0);
        size.set_if_wanted(place.1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(out: Out<i32>, attribute: u32, function: Handle) -> Code {
    call(c"cuFuncGetAttribute", |sim| {
        let architecture = sim.config.architecture;
        let function = sim.loaded_function(function)?;
        out.set(match attribute {
            0 => function.max_threads() as i32,
            1 => function.entry.shared_bytes as i32,
            2 | 7 => 0, // CONST_SIZE_BYTES, CACHE_MODE_CA
            3 => function.entry.local_bytes as i32,
            4 => function.registers as i32,    // NUM_REGS
            5 => function.entry.target as i32, // PTX_VERSION
            6 => architecture as i32,          // BINARY_VERSION
            MAX_DYNAMIC_SHARED => function.max_dynamic_shared as i32,
            CARVEOUT => function.carveout,
            _ => violation!("function attribute {attribute} is not simulated"),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) -> Code {
    call(c"cuFuncSetAttribute", |sim| {
        let function = sim.loaded_function(function)?;
        let most = SHARED_BYTES_OPT_IN.saturating_sub(function.entry.shared_bytes) as i32;
        match attribute {
            MAX_DYNAMIC_SHARED if (0..=most).contains(&value) => {
                function.max_dynamic_shared = value as usize
            }
            CARVEOUT if (-1..=100).contains(&value) => function.carveout = value,
            MAX_DYNAMIC_SHARED | CARVEOUT => return Err(code::INVALID_VALUE),
            _ => violation!("function attribute {attribute} cannot be set"),
        }
        Ok(())
    })
}

/// The configuration is a hint, which nothing reads back.
#[unsafe(no_mangle)]
extern "C" fn cuFuncSetCacheConfig(function: Handle, config: u32) -> Code {
    call(c"cuFuncSetCacheConfig", |sim| {
        require!(
            config <= PREFER_EQUAL,
            "{config} is not a cache configuration"
        );
        sim.loaded_function(function).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxPotentialBlockSize(
    min_grid: Out<i32>,
    block: Out<i32>,
    function: Handle,
    shared_for: Option<extern "C" fn(i32) -> usize>,
    shared: usize,
    limit: i32,
) -> Code {
    call(c"cuOccupancyMaxPotentialBlockSize", |sim| {
        require!(limit >= 0, "the block size limit is {limit}");
        let function = sim.loaded_function(function)?;
        let most = function.max_threads().min(if limit == 0 {
            MAX_THREADS
        } else {
            limit as usize
        });
        let resident_blocks = |threads: usize| {
            let dynamic = shared_for.map_or(shared, |shared_for| shared_for(threads as i32));
            function.resident_blocks(threads, dynamic)
        };
        let sizes = (32..most)
            .step_by(32)
            .chain([most])
            .filter(|threads| resident_blocks(*threads) > 0);
        let best = sizes.max_by_key(|threads| threads * resident_blocks(*threads));
        block.set(best.unwrap_or(0) as i32);
        min_grid.set((best.map_or(0, resident_blocks) * PROCESSORS) as i32);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<i32>,
    function: Handle,
    threads: i32,
    shared: usize,
) -> Code {
    call(c"cuOccupancyMaxActiveBlocksPerMultiprocessor", |sim| {
        require!(threads > 0, "a block has {threads} threads");
        let function = sim.loaded_function(function)?;
        blocks.set(function.resident_blocks(threads as usize, shared) as i32);
        Ok(())
    })
}
