//! Primary contexts and the access between them.

use std::sync::Once;
use std::thread;

use cuda_sim::Link;
use cuda_sim::code::{self, Code};

use super::exclusive;
use crate::call::{ThreadState, call};
use crate::clock::Clock;
use crate::ffi::Out;
use crate::state::{Grant, Handle, State};
use crate::timing::timed;
use crate::violation::require;

const FOUR_BYTE_BANKS: u32 = 1;
const EIGHT_BYTE_BANKS: u32 = 2;

/// Starts a thread that never ends. Like one of the real driver's, it takes no name of its own, and
/// so keeps that of the calling thread.
fn start_helper_thread() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let idle = || {
            loop {
                thread::park();
            }
        };
        // A test may have used up the process's threads, and nothing depends on this one.
        let _ = thread::Builder::new().spawn(idle);
    });
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) -> Code {
    call(c"cuDevicePrimaryCtxRetain", |sim| {
        let device = sim.ordinal(device)?;
        sim.healthy(device)?;
        if sim.devices[device].retains == 0 {
            exclusive::claim(device)?;
            start_helper_thread();
        }
        sim.devices[device].retains += 1;
        context.set(State::context_of(device));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Code {
    call(c"cuDevicePrimaryCtxRelease", |sim| {
        let device = sim.ordinal(device)?;
        require!(
            sim.devices[device].retains > 0,
            "the context of device {device} is not retained"
        );
        sim.devices[device].retains -= 1;
        if sim.devices[device].retains == 0 {
            sim.reset(device);
            exclusive::give_up(device);
        }
        Ok(())
    })
}

impl State {
    /// Destroys all that the context of `device` owns. A sticky error stays.
    fn reset(&mut self, device: usize) {
        if self.healthy(device).is_ok() {
            self.require_unused(
                &format!("the context of device {device}"),
                &self.submitted_to(device),
            );
        }
        let owned = self.memory.blocks().filter(|block| block.device == device);
        for address in owned.map(|block| block.address).collect::<Vec<_>>() {
            self.free(address);
        }
        for stream in self
            .streams
            .iter_mut()
            .filter(|stream| stream.device == device)
        {
            stream.handle = None;
            stream.capture = None;
        }
        self.events.retain(|_, event| event.device != device);
        self.graphs.retain(|_, graph| graph.device != device);
        self.execs.retain(|_, exec| exec.device != device);
        self.modules.retain(|_, module| module.device != device);
        self.functions
            .retain(|_, function| function.device != device);
        self.devices[device].grants = Default::default();
        self.devices
            .iter_mut()
            .for_each(|peer| peer.grants[device] = None);
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Code {
    timed!(set_context(context));
    call(c"cuCtxSetCurrent", |sim| {
        if context != 0 {
            sim.context(context);
        }
        ThreadState::update(|thread| thread.context = context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Code {
    timed!(get_context(context));
    call(c"cuCtxGetCurrent", |_| {
        context.set(ThreadState::get().context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) -> Code {
    call(c"cuCtxGetStreamPriorityRange", |sim| {
        sim.healthy_current()?;
        least.set_if_wanted(0);
        greatest.set_if_wanted(-5);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetSharedMemConfig(config: Out<u32>) -> Code {
    call(c"cuCtxGetSharedMemConfig", |sim| {
        sim.healthy_current().map(|_| config.set(FOUR_BYTE_BANKS))
    })
}

/// Changes nothing, as on every device whose banks are fixed.
#[unsafe(no_mangle)]
extern "C" fn cuCtxSetSharedMemConfig(config: u32) -> Code {
    call(c"cuCtxSetSharedMemConfig", |sim| {
        require!(
            config <= EIGHT_BYTE_BANKS,
            "{config} is not a bank configuration"
        );
        sim.healthy_current().map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxEnablePeerAccess(peer: Handle, flags: u32) -> Code {
    call(c"cuCtxEnablePeerAccess", |sim| {
        require!(flags == 0, "the flags are {flags}, not 0");
        let peer = sim.context(peer);
        let device = sim.healthy_current()?;
        if device == peer {
            return Err(code::INVALID_CONTEXT);
        }
        sim.healthy(peer)?;
        if sim.config.links[device][peer] == Link::Absent {
            return Err(code::PEER_ACCESS_UNSUPPORTED);
        }
        if sim.devices[device].grants[peer].is_some() {
            return Err(code::PEER_ACCESS_ALREADY_ENABLED);
        }
        let grant = Grant {
            born: sim.tally.items,
            uses: Clock::default(),
        };
        sim.devices[device].grants[peer] = Some(grant);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDisablePeerAccess(peer: Handle) -> Code {
    call(c"cuCtxDisablePeerAccess", |sim| {
        let peer = sim.context(peer);
        let device = sim.healthy_current()?;
        let grant = sim.devices[device].grants[peer]
            .take()
            .ok_or(code::PEER_ACCESS_NOT_ENABLED)?;
        sim.require_unused(&format!("access to device {peer}"), &grant.uses);
        Ok(())
    })
}
