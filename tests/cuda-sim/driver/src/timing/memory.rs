//! Allocating and freeing. Device memory and pinned memory are both pages of the process.

use std::collections::BTreeMap;

use cuda_sim::MAX_DEVICES;
use cuda_sim::code::{self, Code};

use super::Call;
use super::contexts::current_device;
use super::costs::{self, Cost};
use crate::ffi::Out;
use crate::pinned::Pages;

/// The owner of pinned memory, which is counted after the devices.
const HOST: usize = MAX_DEVICES;

struct Block {
    pages: Pages,
    owner: usize,
    len: usize,
}

#[derive(Default)]
pub(super) struct Memory {
    live: BTreeMap<u64, Block>,
    /// Freed pages, by their size, which is a power of two. Mapping and touching new pages would take
    /// longer than an allocation in stream order may.
    spare: BTreeMap<usize, Vec<Pages>>,
    /// The bytes that each owner has allocated.
    used: [u64; HOST + 1],
}

impl Memory {
    fn allocate(&mut self, owner: usize, len: usize, limit: u64) -> Option<u64> {
        let used = self.used[owner].saturating_add(len as u64);
        self.used[owner] = (used <= limit).then_some(used)?;
        let size = len.next_power_of_two();
        let spare = self.spare.get_mut(&size).and_then(Vec::pop);
        let pages = spare.unwrap_or_else(|| Pages::new(size));
        let address = pages.address();
        self.live.insert(address, Block { pages, owner, len });
        Some(address)
    }

    fn free(&mut self, address: u64) {
        if let Some(Block { pages, owner, len }) = self.live.remove(&address) {
            self.used[owner] -= len as u64;
            let size = len.next_power_of_two();
            self.spare.entry(size).or_default().push(pages);
        }
    }
}

impl Call {
    fn allocate(self, out: Out<u64>, owner: usize, len: usize, cost: Cost) -> Code {
        let config = &self.model.config;
        let limit = match owner {
            HOST => config.pinned_memory,
            _ => config.memory,
        };
        let address = self.model.memory.lock().allocate(owner, len, limit);
        out.set(address.unwrap_or(0));
        self.charge(cost);
        address.map_or(code::OUT_OF_MEMORY, |_| code::SUCCESS)
    }

    pub(crate) fn allocate_on_device(self, out: Out<u64>, len: usize) -> Code {
        self.allocate(out, current_device(), len, costs::ALLOCATION)
    }

    pub(crate) fn allocate_pinned(self, out: Out<u64>, len: usize) -> Code {
        self.allocate(out, HOST, len, costs::ALLOCATION)
    }

    pub(crate) fn allocate_in_order(self, out: Out<u64>, len: usize) -> Code {
        self.allocate(out, current_device(), len, costs::ORDERED_ALLOCATION)
    }

    pub(crate) fn free(self, address: u64) -> Code {
        self.model.memory.lock().free(address);
        self.charge(costs::ALLOCATION)
    }

    /// The pages can be used again at once, since a copy moves its bytes within its call.
    pub(crate) fn free_in_order(self, address: u64) -> Code {
        self.model.memory.lock().free(address);
        self.charge(costs::ORDERED_ALLOCATION)
    }

    pub(crate) fn memory_info(self, free: Out<usize>, total: Out<usize>) -> Code {
        let used = self.model.memory.lock().used[current_device()];
        free.set((self.model.config.memory - used) as usize);
        total.set(self.model.config.memory as usize);
        self.charge(costs::QUERY)
    }

    /// Under unified addressing, the device has the host's address.
    pub(crate) fn device_pointer(self, out: Out<u64>, host: u64) -> Code {
        out.set(host);
        self.charge(costs::QUERY)
    }
}
