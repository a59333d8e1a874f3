//! Copies of rows, which `CUDA_MEMCPY3D` describes. Only a depth of 1 is simulated.

use std::sync::{Arc, OnceLock};

use cuda_sim::code::Code;

use super::device::MAX_PITCH;
use crate::call::{Outcome, Sim, call};
use crate::ffi::In;
use crate::state::{Handle, State};
use crate::timing::timed;
use crate::violation::require;
use crate::work::{Copy, Origin, Pitched, Work};

const HOST_MEMORY: u32 = 1;
const DEVICE_MEMORY: u32 = 2;
const UNIFIED_MEMORY: u32 = 4;

/// `CUDA_MEMCPY3D`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct MemcpyParams {
    from: CopyEnd,
    to: CopyEnd,
    width: usize,
    height: usize,
    depth: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CopyEnd {
    x: usize,
    y: usize,
    z: usize,
    lod: usize,
    memory_type: u32,
    host: u64,
    device: u64,
    _array: Handle,
    reserved: usize,
    pitch: usize,
    height: usize,
}

impl CopyEnd {
    fn is_on_host(self) -> bool {
        self.memory_type == HOST_MEMORY
    }

    fn checked(self, width: usize, rows: usize) -> Pitched {
        require!(
            [HOST_MEMORY, DEVICE_MEMORY, UNIFIED_MEMORY].contains(&self.memory_type) && self.z == 0,
            "only a copy within the first layer of linear memory is simulated"
        );
        require!(
            self.lod | self.reserved == 0,
            "a level of detail or a reserved field is not 0"
        );
        let (needed, pitch) = (self.x + width, self.pitch);
        require!(
            pitch == 0 && self.y + rows == 1 || (needed..=MAX_PITCH).contains(&pitch),
            "a pitch of {pitch} is not between the row's {needed} bytes and {MAX_PITCH}"
        );
        require!(
            self.height == 0 || self.height >= self.y + rows,
            "a layer of {} rows does not hold the copy",
            self.height
        );
        let start = if self.is_on_host() {
            self.host
        } else {
            self.device
        };
        let address = start + (self.y * pitch + self.x) as u64;
        Pitched { address, pitch }
    }
}

impl MemcpyParams {
    pub(super) fn bytes(self) -> usize {
        self.width * self.height * self.depth
    }

    fn checked(self) -> Copy {
        let (width, rows) = (self.width, self.height);
        require!(self.bytes() > 0, "the copy or its node is empty");
        require!(self.depth == 1, "only a copy of one layer is simulated");
        Copy {
            to: self.to.checked(width, rows),
            from: self.from.checked(width, rows),
            width,
            rows,
        }
    }

    pub(super) fn between_devices(self) -> Copy {
        require!(
            !self.from.is_on_host() && !self.to.is_on_host(),
            "only a copy node within device memory is simulated"
        );
        self.checked()
    }
}

impl State {
    /// Submits a copy between two places in device memory.
    pub(super) fn submit_device_rows(&mut self, origin: Origin, copy: Copy) {
        for side in [copy.to, copy.from] {
            self.claim_reachable(&origin, side.address, copy.span(side));
        }
        let mut starts = Vec::from_iter(copy.each().flat_map(<[u64; 2]>::from));
        starts.sort_unstable();
        require!(
            starts.is_sorted_by(|a, b| b - a >= copy.width as u64),
            "the source and the destination overlap"
        );
        self.submit(origin, Work::Rows(copy));
    }
}

impl Sim {
    /// Copies between pageable memory and a device, and returns once that is done.
    fn copy_pageable_rows(&mut self, stream: usize, copy: Copy, is_upload: bool) -> Outcome {
        let len = copy.width;
        for (to, from) in copy.each() {
            let origin = self.next_origin(stream, "a row of a copy");
            let (device, clock) = (origin.device, origin.clock.clone());
            let arrived = Arc::new(OnceLock::new());
            self.claim_reachable(&origin, if is_upload { to } else { from }, len);
            let work = if is_upload {
                // SAFETY: the C caller promises that the row is host memory.
                let bytes = unsafe { std::slice::from_raw_parts(from as *const u8, len) }.to_vec();
                Work::Upload { to, bytes }
            } else {
                let bytes = arrived.clone();
                Work::Download { from, len, bytes }
            };
            self.submit(origin, work);
            self.wait(device, &clock, None)?;
            if let Some(bytes) = arrived.get() {
                // SAFETY: likewise.
                unsafe { bytes.as_ptr().copy_to_nonoverlapping(to as *mut u8, len) };
            }
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpy3DAsync_v2(params: In<MemcpyParams>, stream: Handle) -> Code {
    timed!(fill(params.get(0).bytes(), stream));
    call(c"cuMemcpy3DAsync", |sim| {
        let (given, index) = (params.get(0), sim.stream_with_room(stream)?);
        let (copy, is_upload) = (given.checked(), given.from.is_on_host());
        if sim.is_capturing(index)? {
            return sim.capture(index, crate::graph::Task::Copy(given.between_devices()));
        }
        let (host, device) = match (is_upload, given.to.is_on_host()) {
            (false, false) => {
                let origin = sim.next_origin(index, "a copy of rows");
                sim.submit_device_rows(origin, copy);
                return Ok(());
            }
            (true, _) => (copy.from, copy.to),
            (false, true) => (copy.to, copy.from),
        };
        if !sim.memory.is_known(host.address) {
            return sim.copy_pageable_rows(index, copy, is_upload);
        }
        let origin = sim.next_origin(index, "a transfer of rows");
        sim.claim_reachable(&origin, device.address, copy.span(device));
        // The host may use the bytes between the rows, so only rows with no gaps are watched.
        let (span, is_packed) = (copy.span(host), host.pitch <= copy.width);
        sim.claim_host(&origin, host.address, span, is_packed);
        sim.submit(origin, Work::Rows(copy));
        Ok(())
    })
}
