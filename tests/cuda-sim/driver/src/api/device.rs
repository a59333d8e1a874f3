//! Initialisation, error names, and what each device is.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cuda_sim::Link;
use cuda_sim::code::{self, Code};

use crate::call::{Sim, call, call_uninitialised};
use crate::ffi::Out;
use crate::state::State;
use crate::violation::{require, violation};

// Every device has the limits of compute capability 9.0.
pub(super) const MAX_THREADS: usize = 1024;
pub(super) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(super) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub(super) const SHARED_BYTES: usize = 48 << 10;
pub(super) const SHARED_BYTES_OPT_IN: usize = 227 << 10;
pub(super) const SHARED_BYTES_PER_PROCESSOR: usize = 228 << 10;
pub(super) const THREADS_PER_PROCESSOR: usize = 2048;
pub(super) const PROCESSORS: usize = 4;
pub(super) const MAX_PITCH: usize = i32::MAX as usize;

impl State {
    pub(super) fn ordinal(&self, device: i32) -> Result<usize, Code> {
        usize::try_from(device)
            .ok()
            .filter(|d| *d < self.config.devices)
            .ok_or(code::INVALID_DEVICE)
    }

    /// The card that `device` is, or is a MIG instance of.
    fn card(&self, device: usize) -> usize {
        if self.config.mig { 0 } else { device }
    }

    fn pci_bus(&self, device: usize) -> usize {
        0x1a + 0x10 * self.card(device)
    }
}

/// Takes the time that `cuInit` does. Like the real one it registers a destructor as it goes, which
/// would pull the driver's state from under it.
fn start_up() {
    static STARTING: AtomicBool = AtomicBool::new(false);
    extern "C" fn destroy() {
        require!(!STARTING.load(SeqCst), "the process exits during cuInit");
    }
    let time = Sim::lock().config.init_time;
    if !time.is_zero() {
        STARTING.store(true, SeqCst);
        // SAFETY: `destroy` is a plain function, and the library is never unloaded.
        unsafe { libc::atexit(destroy) };
        std::thread::sleep(time);
        STARTING.store(false, SeqCst);
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Code {
    start_up();
    call_uninitialised(c"cuInit", |sim| {
        require!(flags == 0, "the flags are {flags}, not 0");
        sim.initialised = sim.config.devices > 0;
        if sim.initialised {
            Ok(())
        } else {
            Err(code::NO_DEVICE)
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<i32>) -> Code {
    call_uninitialised(c"cuDriverGetVersion", |sim| {
        version.set(sim.config.driver.number());
        Ok(())
    })
}

/// The real NVRTC calls this without checking that it exists, and does without its cache if refused.
#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable(table: Out<usize>, _id: usize) -> Code {
    call_uninitialised(c"cuGetExportTable", |_| {
        table.set(0);
        Err(code::NOT_SUPPORTED)
    })
}

fn give_description(text: Option<&'static str>, out: Out<*const u8>) -> Code {
    out.set(text.map_or(std::ptr::null(), str::as_ptr));
    text.map_or(code::INVALID_VALUE, |_| code::SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: Code, name: Out<*const u8>) -> Code {
    Sim::enter(c"cuGetErrorName");
    give_description(code::describe(error).map(|texts| texts.0), name)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(error: Code, meaning: Out<*const u8>) -> Code {
    Sim::enter(c"cuGetErrorString");
    give_description(code::describe(error).map(|texts| texts.1), meaning)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Code {
    call(c"cuDeviceGetCount", |sim| {
        count.set(sim.config.devices as i32);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Code {
    call(c"cuDeviceGet", |sim| {
        sim.ordinal(ordinal).map(|_| device.set(ordinal))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetName(name: Out<u8>, capacity: i32, device: i32) -> Code {
    call(c"cuDeviceGetName", |sim| {
        sim.ordinal(device)?;
        name.set_text("Simulated CUDA device", capacity.max(0) as usize);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetPCIBusId(id: Out<u8>, capacity: i32, device: i32) -> Code {
    call(c"cuDeviceGetPCIBusId", |sim| {
        let bus = sim.pci_bus(sim.ordinal(device)?);
        id.set_text(&format!("0000:{bus:02X}:00.0"), capacity.max(0) as usize);
        Ok(())
    })
}

/// All UUIDs begin with one byte, so that a short prefix fits several.
fn uuid(number: usize) -> [u8; 16] {
    std::array::from_fn(|byte| (0xa0 + byte * (0x11 + number)) as u8)
}

/// Gives the card's, also for a MIG instance.
#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(out: Out<[u8; 16]>, device: i32) -> Code {
    call(c"cuDeviceGetUuid", |sim| {
        out.set(uuid(sim.card(sim.ordinal(device)?)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(out: Out<[u8; 16]>, device: i32) -> Code {
    call(c"cuDeviceGetUuid", |sim| {
        out.set(uuid(
            sim.ordinal(device)? + 0x20 * usize::from(sim.config.mig),
        ));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: i32) -> Code {
    call(c"cuDeviceTotalMem", |sim| {
        sim.ordinal(device)
            .map(|_| bytes.set(sim.config.memory as usize))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(out: Out<i32>, attribute: u32, device: i32) -> Code {
    call(c"cuDeviceGetAttribute", |sim| {
        let device = sim.ordinal(device)?;
        let value = match attribute {
            1 => MAX_THREADS,
            2..=4 => MAX_BLOCK[attribute as usize - 2] as usize,
            5..=7 => MAX_GRID[attribute as usize - 5] as usize,
            8 => SHARED_BYTES,
            9 => 64 << 10,  // TOTAL_CONSTANT_MEMORY
            10 | 106 => 32, // WARP_SIZE, MAX_BLOCKS_PER_MULTIPROCESSOR
            11 => MAX_PITCH,
            12 | 82 => 64 << 10, // MAX_REGISTERS_PER_BLOCK, MAX_REGISTERS_PER_MULTIPROCESSOR
            13 | 36 => 1_000_000, // CLOCK_RATE, MEMORY_CLOCK_RATE
            16 => PROCESSORS,
            33 => sim.pci_bus(device),
            37 => 256,     // GLOBAL_MEMORY_BUS_WIDTH
            38 => 4 << 20, // L2_CACHE_SIZE
            39 => THREADS_PER_PROCESSOR,
            40 => 2, // ASYNC_ENGINE_COUNT
            75 => sim.config.architecture as usize / 10,
            76 => sim.config.architecture as usize % 10,
            81 => SHARED_BYTES_PER_PROCESSOR,
            97 => SHARED_BYTES_OPT_IN,
            111 => 1 << 10, // RESERVED_SHARED_MEMORY_PER_BLOCK
            // GPU_OVERLAP, CAN_MAP_HOST_MEMORY, CONCURRENT_KERNELS, UNIFIED_ADDRESSING,
            // STREAM_PRIORITIES_SUPPORTED, COOPERATIVE_LAUNCH and READ_ONLY_HOST_REGISTER_SUPPORTED.
            15 | 19 | 31 | 41 | 78 | 95 | 113 => 1,
            // KERNEL_EXEC_TIMEOUT, INTEGRATED, ECC_ENABLED, PCI_DEVICE_ID, TCC_DRIVER,
            // PCI_DOMAIN_ID, MANAGED_MEMORY and MULTI_GPU_BOARD.
            17 | 18 | 32 | 34 | 35 | 50 | 83 | 84 => 0,
            20 => super::exclusive::compute_mode(),
            115 => usize::from(sim.has_pools()), // MEMORY_POOLS_SUPPORTED
            // NUMA_CONFIG, NUMA_ID and HOST_NUMA_ID, which came with CUDA 12.2.
            130 | 131 | 134 if sim.config.driver.number() < 12020 => {
                return Err(code::INVALID_VALUE);
            }
            130 | 131 | 134 => 0,
            _ => violation!("device attribute {attribute} is not simulated"),
        };
        out.set(value as i32);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) -> Code {
    call(c"cuDeviceCanAccessPeer", |sim| {
        let (device, peer) = (sim.ordinal(device)?, sim.ordinal(peer)?);
        can.set(i32::from(
            device != peer && sim.config.links[device][peer] != Link::Absent,
        ));
        Ok(())
    })
}
