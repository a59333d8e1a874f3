//! Device work's reads and writes of memory, each one checked.

use cuda_sim::Link;

use crate::history::{Access, Mode};
use crate::memory::{Kind, repeat_into};
use crate::state::State;
use crate::violation::{require, violation};
use crate::work::{Fill, Origin};

/// A fill with more rows counts as one access, gaps included, so that its history stays small.
const MAX_EXACT_ROWS: usize = 4096;

impl State {
    /// Checks that an access is in a live block and ordered against all others, and notes it.
    pub(crate) fn touch(&mut self, origin: &Origin, mode: Mode, address: u64, len: usize) {
        let Origin { tick, label, .. } = origin;
        let (block, range) = self.memory.locate(address, len, label);
        let verb = mode.verb();
        require!(
            block.born <= origin.items_before,
            "{label} {verb} {address:#x}, but was submitted before that was allocated"
        );
        block.uses.include(*tick);
        let access = Access {
            range: range.clone(),
            mode,
            tick: *tick,
            label: label.clone(),
        };
        if let Err(other) = block.history.record(access, &origin.clock) {
            violation!(
                "race on the allocation at {:#x}: {label} {verb} bytes {range:?}, {} {} bytes {:?}, and nothing orders them",
                block.address,
                other.label,
                other.mode.verb(),
                other.range
            );
        }
    }

    /// Requires that the device of `origin` may address these bytes directly.
    pub(crate) fn require_reachable(&mut self, origin: &Origin, address: u64, len: usize) {
        let (block, _) = self.memory.locate(address, len, &origin.label);
        let (device, owner) = (origin.device, block.device);
        if block.kind != Kind::Pinned && owner != device {
            require!(
                !block.is_pooled,
                "{} on device {device} uses pool memory of device {owner}, which peer access does not cover",
                origin.label
            );
            let grant = self.devices[device].grants[owner].as_mut();
            let Some(grant) = grant.filter(|grant| grant.born <= origin.items_before) else {
                violation!(
                    "{} on device {device} uses memory of device {owner} without peer access",
                    origin.label
                )
            };
            grant.uses.include(origin.tick);
        }
    }

    pub(crate) fn read(&mut self, origin: &Origin, address: u64, len: usize) -> &[u8] {
        self.touch(origin, Mode::Read, address, len);
        self.memory.check_watches(address, len, None);
        let (block, range) = self.memory.locate(address, len, &origin.label);
        block.bytes(range)
    }

    /// Writes `bytes`, which travel from device `sender`.
    pub(crate) fn write(&mut self, origin: &Origin, address: u64, bytes: &[u8], sender: usize) {
        self.touch(origin, Mode::Write, address, bytes.len());
        self.memory.check_watches(address, bytes.len(), Some(bytes));
        let (block, _) = self.memory.locate(address, bytes.len(), &origin.label);
        require!(
            !block.is_read_only(),
            "{} writes {address:#x}, which is registered as read-only",
            origin.label
        );
        let (kind, owner) = (block.kind, block.device);
        if kind == Kind::Pinned || !self.drops_writes(sender, owner) {
            let (block, range) = self.memory.locate(address, bytes.len(), &origin.label);
            block.bytes(range).copy_from_slice(bytes);
        }
    }

    /// Whether what device `sender` writes to the memory of `owner` is lost on the way.
    pub(crate) fn drops_writes(&self, sender: usize, owner: usize) -> bool {
        self.config.links[sender][owner] == Link::DropsWrites
            && self.devices[sender].grants[owner].is_some()
    }

    pub(crate) fn copy(&mut self, origin: &Origin, to: u64, from: u64, len: usize) {
        let bytes = self.read(origin, from, len).to_vec();
        let (source, _) = self.memory.locate(from, len, &origin.label);
        let sender = if source.kind == Kind::Pinned {
            origin.device
        } else {
            source.device
        };
        self.write(origin, to, &bytes, sender);
    }

    pub(crate) fn fill(&mut self, origin: &Origin, fill: &Fill) {
        let mut row = vec![0; fill.row_len];
        repeat_into(&mut row, &fill.pattern);
        if fill.rows <= MAX_EXACT_ROWS {
            for index in 0..fill.rows {
                self.write(
                    origin,
                    fill.to + (index * fill.pitch) as u64,
                    &row,
                    origin.device,
                );
            }
            return;
        }
        let (block, range) = self.memory.locate(fill.to, fill.span(), &origin.label);
        let mut span = block.bytes(range).to_vec();
        for stride in span.chunks_mut(fill.pitch) {
            stride[..fill.row_len].copy_from_slice(&row);
        }
        self.write(origin, fill.to, &span, origin.device);
    }
}

/// The device, as the twin of one launch sees it.
pub(crate) struct Accessor<'a> {
    pub(crate) state: &'a mut State,
    pub(crate) origin: &'a Origin,
}

impl Accessor<'_> {
    fn check(&mut self, address: u64, align: usize, len: usize) {
        require!(
            address.is_multiple_of(align as u64),
            "{} is misaligned: {address:#x} is not a multiple of {align}",
            self.origin.label
        );
        self.state.require_reachable(self.origin, address, len);
    }
}

impl cuda_sim::twin::Device for Accessor<'_> {
    fn read(&mut self, address: u64, align: usize, into: &mut [u8]) {
        if !into.is_empty() {
            self.check(address, align, into.len());
            into.copy_from_slice(self.state.read(self.origin, address, into.len()));
        }
    }

    fn write(&mut self, address: u64, align: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.check(address, align, bytes.len());
            self.state
                .write(self.origin, address, bytes, self.origin.device);
        }
    }
}
