//! Stream-ordered memory. An allocation and a free each count as a write of the whole block, so
//! every use must be ordered between them.

use std::sync::{Arc, OnceLock};

use cuda_sim::code::{self, Code};

use crate::call::call;
use crate::ffi::Out;
use crate::memory::Kind;
use crate::state::{Handle, Record, State};
use crate::timing::timed;
use crate::violation::require;
use crate::work::{Origin, Work};

impl State {
    /// So that both ways in which cudarc allocates are run, only the newer driver has pools.
    pub(super) fn has_pools(&self) -> bool {
        self.config.driver.number() >= 13000
    }

    fn rewrite(&mut self, origin: &Origin, address: u64) {
        let (block, _) = self.memory.locate(address, 0, &origin.label);
        let bytes = block.bytes(0..block.len).to_vec();
        self.write(origin, address, &bytes, origin.device);
    }

    /// Runs a queued free.
    pub(crate) fn free_in_order(&mut self, origin: &Origin, address: u64) {
        self.rewrite(origin, address);
        self.memory.remove(address);
    }

    fn require_pools(&self, stream: usize) {
        require!(self.has_pools(), "the device has no memory pools");
        require!(
            self.streams[stream].capture.is_none(),
            "pool memory in a capture is not simulated"
        );
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(out: Out<u64>, len: usize, stream: Handle) -> Code {
    timed!(allocate_in_order(out, len));
    call(c"cuMemAllocAsync", |sim| {
        let index = sim.stream_with_room(stream)?;
        sim.require_pools(index);
        let state = &mut **sim;
        let device = state.streams[index].device;
        match len as u64 {
            0 => {
                out.set(0);
                return Ok(());
            }
            len if len > state.config.memory - state.memory.device_bytes[device] => {
                return Err(code::OUT_OF_MEMORY);
            }
            _ => {}
        }
        let born = state.tally.items;
        let block = (state.memory).allocate(Kind::Device, device, len, born, &mut state.rng);
        block.is_pooled = true;
        let address = block.address;
        let origin = state.next_origin(index, "an allocation");
        state.rewrite(&origin, address);
        let (clock, time) = (origin.clock.clone(), OnceLock::new());
        state.submit(origin, Work::Record(Arc::new(Record { clock, time })));
        out.set(address);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> Code {
    timed!(free_in_order(address));
    call(c"cuMemFreeAsync", |sim| {
        let index = sim.stream_with_room(stream)?;
        sim.require_pools(index);
        if address != 0 {
            let device = sim.owner(Kind::Device, address);
            sim.owned_by_current("memory", device)?;
            let origin = sim.next_origin(index, "a free");
            sim.submit(origin, Work::Free(address));
        }
        Ok(())
    })
}
