//! The allocations of every device and of the host, in one address space.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cuda_sim::{MAX_DEVICES, Rng};

use crate::clock::{Clock, Tick};
use crate::history::History;
use crate::pinned::{self, Pages};
use crate::violation::{require, violation};

/// Far from where Linux puts a process, so that the host faults if it follows a device pointer.
const FIRST_DEVICE_ADDRESS: u64 = 0x2000_0000_0000;
/// All that `cuMemAlloc` promises.
const ALIGNMENT: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Device,
    Pinned,
    /// A variable of a module.
    Global,
}

#[derive(Debug)]
enum Storage {
    Device(Vec<u8>),
    Pinned(Pages),
    /// The program's own memory, at the block's address.
    Registered {
        is_read_only: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) kind: Kind,
    /// The device whose context owns it.
    pub(crate) device: usize,
    pub(crate) address: u64,
    pub(crate) len: usize,
    /// How many items had been submitted when it was allocated.
    pub(crate) born: u64,
    /// Whether it is from a stream-ordered pool, which peer access does not cover.
    pub(crate) is_pooled: bool,
    /// The work that is known to use it.
    pub(crate) uses: Clock,
    pub(crate) history: History,
    storage: Storage,
}

impl Block {
    pub(crate) fn bytes(&mut self, range: Range<usize>) -> &mut [u8] {
        match &mut self.storage {
            Storage::Device(bytes) => &mut bytes[range],
            Storage::Pinned(pages) => pages.bytes(range),
            // SAFETY: the program keeps the memory mapped while it is registered, and leaves alone the
            // bytes that pending work uses. `State::write` refuses memory that is read-only.
            Storage::Registered { .. } => unsafe {
                let start = self.address as usize + range.start;
                std::slice::from_raw_parts_mut(start as *mut u8, range.len())
            },
        }
    }

    pub(crate) fn is_registered(&self) -> bool {
        matches!(self.storage, Storage::Registered { .. })
    }

    pub(crate) fn is_read_only(&self) -> bool {
        matches!(self.storage, Storage::Registered { is_read_only: true })
    }

    pub(crate) fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.len as u64
    }
}

/// Pinned bytes that the host must not change until it has seen a copy finish.
#[derive(Debug)]
struct Watch {
    address: u64,
    expected: Vec<u8>,
    copy: Tick,
    label: Arc<str>,
}

#[derive(Debug, Default)]
pub(crate) struct Memory {
    blocks: BTreeMap<u64, Block>,
    /// Device addresses are never reused, so a stale one is always recognised.
    device_span: u64,
    watches: Vec<Watch>,
    pub(crate) device_bytes: [u64; MAX_DEVICES],
    pub(crate) pinned_bytes: u64,
}

impl Memory {
    /// Makes a block full of garbage, none of it zero.
    pub(crate) fn allocate(
        &mut self,
        kind: Kind,
        device: usize,
        len: usize,
        born: u64,
        rng: &mut Rng,
    ) -> &mut Block {
        let (address, storage) = if kind == Kind::Pinned {
            let pages = Pages::new(len);
            (pages.address(), Storage::Pinned(pages))
        } else {
            let address = FIRST_DEVICE_ADDRESS + self.device_span;
            // The gap keeps an overrun out of the next block.
            self.device_span += (len as u64).next_multiple_of(ALIGNMENT) + ALIGNMENT;
            (address, Storage::Device(vec![0; len]))
        };
        if let Some(total) = self.total_for(kind, device) {
            *total += len as u64;
        }
        let block = self.insert(kind, device, address..address + len as u64, born, storage);
        let garbage: [u8; 61] = std::array::from_fn(|_| 1 + rng.below(255) as u8);
        repeat_into(block.bytes(0..len), &garbage);
        block
    }

    /// Makes the block of a module's variable, at the address that its kernels know it by.
    pub(crate) fn add_variable(&mut self, device: usize, address: u64, initial: &[u8], born: u64) {
        let addresses = address..address + initial.len() as u64;
        let storage = Storage::Device(initial.to_vec());
        self.insert(Kind::Global, device, addresses, born, storage);
    }

    /// Makes a block of the program's own host memory.
    pub(crate) fn register(
        &mut self,
        device: usize,
        addresses: Range<u64>,
        born: u64,
        is_read_only: bool,
    ) {
        self.pinned_bytes += addresses.end - addresses.start;
        let storage = Storage::Registered { is_read_only };
        self.insert(Kind::Pinned, device, addresses, born, storage);
    }

    /// Whether a live block has one of these addresses.
    pub(crate) fn overlaps(&self, addresses: &Range<u64>) -> bool {
        let before = self.blocks.range(..addresses.end).next_back();
        before.is_some_and(|(_, block)| addresses.start < block.addresses().end)
    }

    fn insert(
        &mut self,
        kind: Kind,
        device: usize,
        addresses: Range<u64>,
        born: u64,
        storage: Storage,
    ) -> &mut Block {
        let (uses, history) = Default::default();
        self.blocks.entry(addresses.start).or_insert(Block {
            kind,
            device,
            address: addresses.start,
            len: (addresses.end - addresses.start) as usize,
            born,
            is_pooled: false,
            uses,
            history,
            storage,
        })
    }

    pub(crate) fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        if let Some(total) = self.total_for(block.kind, block.device) {
            *total -= block.len as u64;
        }
        self.watches
            .retain(|watch| !block.addresses().contains(&watch.address));
        Some(block)
    }

    fn total_for(&mut self, kind: Kind, device: usize) -> Option<&mut u64> {
        match kind {
            Kind::Device => Some(&mut self.device_bytes[device]),
            Kind::Pinned => Some(&mut self.pinned_bytes),
            Kind::Global => None,
        }
    }

    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.values()
    }

    pub(crate) fn starting_at(&self, address: u64) -> Option<&Block> {
        self.blocks.get(&address)
    }

    /// Whether `address` is in a live block.
    pub(crate) fn holds(&self, address: u64) -> bool {
        let before = self.blocks.range(..=address).next_back();
        before.is_some_and(|(_, block)| block.addresses().contains(&address))
    }

    /// Whether `address` is anything but pageable host memory.
    pub(crate) fn is_known(&self, address: u64) -> bool {
        self.was_ever_allocated(address) || self.holds(address)
    }

    /// Whether `address` is in memory that the driver has handed out at some time.
    pub(crate) fn was_ever_allocated(&self, address: u64) -> bool {
        (FIRST_DEVICE_ADDRESS..FIRST_DEVICE_ADDRESS + self.device_span).contains(&address)
            || pinned::was_ever_pinned(address)
    }

    /// The block that holds all `len` bytes at `address`, and their range in it.
    pub(crate) fn locate(
        &mut self,
        address: u64,
        len: usize,
        who: &str,
    ) -> (&mut Block, Range<usize>) {
        let known = self.was_ever_allocated(address);
        let before = self
            .blocks
            .range_mut(..=address)
            .next_back()
            .map(|entry| entry.1);
        let Some(block) = before.filter(|block| address <= block.addresses().end) else {
            require!(
                !known,
                "{who} uses {address:#x}, which has been freed or lies between allocations"
            );
            violation!("{who} uses {address:#x}, which the driver did not allocate")
        };
        let start = (address - block.address) as usize;
        require!(
            len <= block.len - start,
            "{who} is out of bounds: {len} bytes at offset {start} of the {} at {:#x}",
            block.len,
            block.address
        );
        (block, start..start + len)
    }

    /// Remembers the pinned bytes that `copy` uses, to notice if the host changes them.
    pub(crate) fn watch(&mut self, address: u64, len: usize, copy: Tick, label: &Arc<str>) {
        let (block, range) = self.locate(address, len, label);
        let expected = block.bytes(range).to_vec();
        self.watches.push(Watch {
            address,
            expected,
            copy,
            label: label.clone(),
        });
    }

    /// Checks the watches on `len` bytes at `address`, which a device is about to use. The bytes
    /// that it is about to write become the expected ones.
    pub(crate) fn check_watches(&mut self, address: u64, len: usize, written: Option<&[u8]>) {
        let mut watches = std::mem::take(&mut self.watches);
        for watch in &mut watches {
            let start = address.max(watch.address);
            let end = (address + len as u64).min(watch.address + watch.expected.len() as u64);
            if start < end {
                let from = |base: u64| (start - base) as usize..(end - base) as usize;
                let expected = &mut watch.expected[from(watch.address)];
                self.require_unchanged(start, expected, &watch.label);
                if let Some(written) = written {
                    expected.copy_from_slice(&written[from(address)]);
                }
            }
        }
        self.watches = watches;
    }

    /// Checks and ends the watches of the copies that the host has now seen finish.
    pub(crate) fn end_watches(&mut self, seen: &Clock) {
        let ended = self
            .watches
            .extract_if(.., |watch| seen.includes(watch.copy));
        for watch in ended.collect::<Vec<_>>() {
            self.require_unchanged(watch.address, &watch.expected, &watch.label);
        }
    }

    fn require_unchanged(&mut self, address: u64, expected: &[u8], label: &str) {
        let (block, range) = self.locate(address, expected.len(), label);
        require!(
            block.bytes(range) == expected,
            "the host rewrote the pinned memory at {address:#x} before it had seen {label} finish"
        );
    }
}

/// Fills `bytes` with copies of `pattern`, in few large moves so that it is quick unoptimised.
pub(crate) fn repeat_into(bytes: &mut [u8], pattern: &[u8]) {
    let mut filled = pattern.len().min(bytes.len());
    bytes[..filled].copy_from_slice(&pattern[..filled]);
    while filled < bytes.len() {
        let more = filled.min(bytes.len() - filled);
        bytes.copy_within(..more, filled);
        filled += more;
    }
}
