//! Host memory that the program pins itself, and questions about pointers.

use cuda_sim::code::{self, Code};

use super::memory::free_now;
use crate::call::call;
use crate::ffi::{In, Out};
use crate::memory::Kind;
use crate::violation::{require, violation};

const PORTABLE: u32 = 1;
const READ_ONLY: u32 = 8;

/// Returns whether the process can write the byte at `address`, or `None` if that is not mapped.
fn is_writable(address: u64) -> Option<bool> {
    let maps =
        std::fs::read_to_string("/proc/self/maps").expect("Linux lists a process's mappings");
    maps.lines().find_map(|line| {
        let (range, rights) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).ok());
        (start?..end?)
            .contains(&address)
            .then(|| rights.starts_with("rw"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostRegister_v2(address: u64, len: usize, flags: u32) -> Code {
    call(c"cuMemHostRegister", |sim| {
        require!(
            flags & !READ_ONLY == PORTABLE,
            "the flags {flags} are not simulated"
        );
        let device = sim.healthy_current()?;
        sim.unsafe_during_capture()?;
        let (addresses, is_read_only) = (address..address + len as u64, flags & READ_ONLY != 0);
        let allows = |byte| is_writable(byte).is_some_and(|is| is || is_read_only);
        if len == 0 || !allows(address) || !allows(addresses.end - 1) {
            return Err(code::INVALID_VALUE);
        }
        if sim.memory.overlaps(&addresses) {
            return Err(code::HOST_MEMORY_ALREADY_REGISTERED);
        }
        if len as u64 > sim.config.pinned_memory - sim.memory.pinned_bytes {
            return Err(code::OUT_OF_MEMORY);
        }
        let born = sim.tally.items;
        sim.memory.register(device, addresses, born, is_read_only);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostUnregister(address: u64) -> Code {
    call(c"cuMemHostUnregister", |sim| {
        let block = sim.memory.starting_at(address);
        require!(
            block.is_some_and(|block| block.is_registered()),
            "stale pointer: {address:#x} does not start registered memory"
        );
        require!(
            is_writable(address).is_some(),
            "the memory at {address:#x} was unmapped while it was registered"
        );
        let device = sim.healthy_current()?;
        free_now(sim, device, address)
    })
}

/// An address that the driver does not know has attributes of 0, and gives no error.
#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttributes(
    count: u32,
    asked: In<u32>,
    answers: Out<u64>,
    address: u64,
) -> Code {
    call(c"cuPointerGetAttributes", |sim| {
        sim.healthy_current()?;
        let mut blocks = sim.memory.blocks();
        let block = blocks.find(|block| block.addresses().contains(&address));
        for (index, attribute) in asked.to_vec(count as usize).into_iter().enumerate() {
            let (value, size) = match attribute {
                2 => (
                    block.map(|it| if it.kind == Kind::Pinned { 1 } else { 2 }),
                    4,
                ), // MEMORY_TYPE
                9 => (block.map(|it| it.device as u64), 4), // DEVICE_ORDINAL
                11 => (block.map(|it| it.address), 8),      // RANGE_START_ADDR
                12 => (block.map(|it| it.len as u64), 8),   // RANGE_SIZE
                _ => violation!("pointer attribute {attribute} is not simulated"),
            };
            let bytes = value.unwrap_or(0).to_le_bytes();
            // SAFETY: the C caller promises room for the attribute's type at each pointer.
            unsafe {
                bytes
                    .as_ptr()
                    .copy_to_nonoverlapping(answers.get(index) as *mut u8, size)
            };
        }
        Ok(())
    })
}
