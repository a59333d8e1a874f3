//! Allocating and freeing.

use cuda_sim::code::{self, Code};

use crate::call::{Outcome, Sim, call};
use crate::clock::Clock;
use crate::ffi::Out;
use crate::memory::Kind;
use crate::state::State;
use crate::timing::timed;
use crate::violation::{require, violation};
use crate::work::Work;

/// `PORTABLE`, `DEVICEMAP` and `WRITECOMBINED`, which change nothing under unified addressing.
const HOST_FLAGS: u32 = 7;

impl State {
    fn allocate(&mut self, kind: Kind, out: Out<u64>, len: usize) -> Outcome {
        let device = self.healthy_current()?;
        self.unsafe_during_capture()?;
        let free = match kind {
            Kind::Pinned => self.config.pinned_memory - self.memory.pinned_bytes,
            _ => self.config.memory - self.memory.device_bytes[device],
        };
        match len as u64 {
            0 => return Err(code::INVALID_VALUE),
            wanted if wanted > free => return Err(code::OUT_OF_MEMORY),
            _ => {}
        }
        out.set(
            self.memory
                .allocate(kind, device, len, self.tally.items, &mut self.rng)
                .address,
        );
        Ok(())
    }

    /// The device that owns the block of `kind` that starts at `address`.
    pub(super) fn owner(&self, kind: Kind, address: u64) -> usize {
        match self.memory.starting_at(address) {
            Some(block) if block.kind == kind => block.device,
            _ => violation!(
                "stale pointer: {address:#x} does not start a live allocation of {kind:?} memory"
            ),
        }
    }

    /// Frees a live block, which no work may still use.
    pub(super) fn free(&mut self, address: u64) {
        let block = self.memory.remove(address).expect("the block is live");
        self.require_unused(
            &format!("the {:?} memory at {address:#x}", block.kind),
            &block.uses,
        );
        // Only running a kernel shows what it touches. Those that might touch the block run now, in
        // case the program never waits for them.
        let mut suspects = Clock::default();
        for item in self.streams.iter().flat_map(|stream| &stream.queue) {
            if let Work::Kernel(kernel) = &item.work
                && kernel
                    .possible_pointers()
                    .any(|pointer| block.addresses().contains(&pointer))
            {
                suspects.join(&item.origin.clock);
            }
        }
        self.release(&suspects);
        self.advance();
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(out: Out<u64>, len: usize) -> Code {
    timed!(allocate_on_device(out, len));
    call(c"cuMemAlloc", |sim| sim.allocate(Kind::Device, out, len))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(out: Out<u64>, len: usize, flags: u32) -> Code {
    timed!(allocate_pinned(out, len));
    call(c"cuMemHostAlloc", |sim| {
        require!(
            flags <= HOST_FLAGS,
            "{flags} is not a set of host allocation flags"
        );
        sim.allocate(Kind::Pinned, out, len)
    })
}

/// A free that is in no stream's order. A capture forbids it, and it may wait for `device`.
pub(super) fn free_now(sim: &mut Sim, device: usize, address: u64) -> Outcome {
    sim.unsafe_during_capture()?;
    sim.free(address);
    sim.maybe_drain(device);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Code {
    timed!(free(address));
    call(c"cuMemFree", |sim| {
        let device = sim.owner(Kind::Device, address);
        sim.owned_by_current("memory", device)?;
        free_now(sim, device, address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> Code {
    timed!(free(address));
    call(c"cuMemFreeHost", |sim| {
        sim.owner(Kind::Pinned, address);
        let device = sim.healthy_current()?;
        free_now(sim, device, address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Code {
    timed!(memory_info(free, total));
    call(c"cuMemGetInfo", |sim| {
        let device = sim.healthy_current()?;
        free.set((sim.config.memory - sim.memory.device_bytes[device]) as usize);
        total.set(sim.config.memory as usize);
        Ok(())
    })
}
