//! Bytes of device memory, and how an operation uses them.

use std::ops::Range;

/// Every block of memory starts at a multiple of this, as `cuMemAlloc` promises.
pub(crate) const BLOCK_ALIGN: usize = 256;

/// A backend's name for a block of memory: its address, on platforms that have addresses.
pub(crate) type Block = u64;

/// A run of bytes within a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Region {
    pub(crate) block: Block,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl Region {
    /// No bytes, at the null address.
    pub(crate) const NULL: Self = Self {
        block: 0,
        offset: 0,
        len: 0,
    };

    /// The `len` bytes at any `address`, as a region whose offset tells its alignment.
    pub(crate) fn at(address: u64, len: usize) -> Self {
        let offset = (address % BLOCK_ALIGN as u64) as usize;
        let block = address - offset as u64;
        Self { block, offset, len }
    }

    pub(crate) fn address(self) -> u64 {
        self.block + self.offset as u64
    }

    /// Returns the region's byte range within its block.
    pub(crate) fn range(self) -> Range<usize> {
        self.offset..self.offset + self.len
    }

    /// The `len` bytes from `start` on, or as many of them as there are.
    pub(crate) fn part(self, start: usize, len: usize) -> Self {
        Self {
            block: self.block,
            offset: self.offset + start,
            len: len.min(self.len - start),
        }
    }

    /// Whether two regions of one device share a byte.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        let (a, b) = (self.range(), other.range());
        self.block == other.block && a.start.max(b.start) < a.end.min(b.end)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    Read,
    /// Every byte is written and none is read first, so the old contents do not matter.
    Overwrite,
    /// The old contents do not matter, and yet some bytes may be left as they are.
    Scratch,
    ReadWrite,
    /// Ordered like a write, but nothing is read or written, so no failure passes through it.
    Exclusive,
}

impl Access {
    /// Whether it goes ahead on poisoned bytes, and leaves them free of poison.
    pub(crate) fn ignores_contents(self) -> bool {
        match self {
            Self::Overwrite | Self::Scratch => true,
            Self::Read | Self::ReadWrite | Self::Exclusive => false,
        }
    }
}
