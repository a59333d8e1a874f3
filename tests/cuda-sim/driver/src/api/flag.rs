//! Words that a stream writes to pinned memory, for the host to poll.

use cuda_sim::code::{self, Code};

use crate::call::{Sim, call};
use crate::ffi::Out;
use crate::memory::Kind;
use crate::state::{Handle, State};
use crate::timing::timed;
use crate::violation::require;
use crate::work::{Origin, Work};

/// `CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER` is not simulated.
const WITH_BARRIER: u32 = 0;

impl State {
    /// The host reads a flag with no call, so it must count as having seen the work before it at once.
    pub(crate) fn raise_flag(&mut self, origin: &Origin, to: u64, value: u32) {
        self.observe(&origin.clock);
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        self.write(origin, to, &value.to_le_bytes(), origin.device);
    }

    fn is_pinned(&mut self, address: u64, len: usize) -> bool {
        self.memory.was_ever_allocated(address)
            && self.memory.locate(address, len, "the call").0.kind == Kind::Pinned
    }
}

/// Under unified addressing, the device has the host's address.
#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(out: Out<u64>, host: u64, flags: u32) -> Code {
    timed!(device_pointer(out, host));
    call(c"cuMemHostGetDevicePointer", |sim| {
        require!(flags == 0, "the flags are {flags}, not 0");
        sim.healthy_current()?;
        if !sim.is_pinned(host, 1) {
            return Err(code::INVALID_VALUE);
        }
        out.set(host);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWriteValue32_v2(stream: Handle, to: u64, value: u32, flags: u32) -> Code {
    timed!(write_flag(stream, to, value));
    call(c"cuStreamWriteValue32", |sim| {
        require!(flags == WITH_BARRIER, "flags {flags} are not simulated");
        require!(to.is_multiple_of(4), "the flag at {to:#x} is misaligned");
        require!(
            sim.is_pinned(to, 4),
            "only a flag in pinned memory is simulated"
        );
        let index = sim.stream_with_room(stream)?;
        sim.require_not_capturing(index);
        let origin = sim.next_origin(index, "a write of a flag");
        let (block, _) = sim.memory.locate(to, 4, &origin.label);
        block.uses.include(origin.tick);
        let (device, clock) = (origin.device, origin.clock.clone());
        sim.submit(origin, Work::Flag { to, value });
        if !sim.has_finished(&clock) {
            // Work runs only within calls, and the host may make no more until it sees the flag.
            std::thread::spawn(move || Sim::lock().wait(device, &clock, None));
        }
        Ok(())
    })
}
