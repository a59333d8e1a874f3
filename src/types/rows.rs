//! Rows of bytes at equal distances, which are what a copy reads and writes.

use std::ops::Range;

use super::region::{Block, Region};

/// Says that of every `pitch` bytes of a range, only the first `width` are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stride {
    pub(crate) width: usize,
    pub(crate) pitch: usize,
}

/// `count` rows of `width` bytes, each `pitch` bytes after the one before. In host memory, the block
/// is an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rows {
    pub(crate) block: Block,
    pub(crate) offset: usize,
    pub(crate) width: usize,
    /// At least 1. No bytes at all are one row of no width.
    pub(crate) count: usize,
    /// At least `width`.
    pub(crate) pitch: usize,
}

impl From<Region> for Rows {
    fn from(Region { block, offset, len }: Region) -> Self {
        Self {
            block,
            offset,
            width: len,
            count: 1,
            pitch: len,
        }
    }
}

impl From<*mut [u8]> for Rows {
    fn from(bytes: *mut [u8]) -> Self {
        Self::from(Region {
            block: bytes.cast::<u8>() as Block,
            offset: 0,
            len: bytes.len(),
        })
    }
}

/// The result may only be read.
impl From<&[u8]> for Rows {
    fn from(bytes: &[u8]) -> Self {
        std::ptr::from_ref(bytes).cast_mut().into()
    }
}

impl Rows {
    /// Returns the bytes from the start of the first row to the end of the last.
    pub(crate) fn span(self) -> Region {
        Region {
            block: self.block,
            offset: self.offset,
            len: (self.count - 1) * self.pitch + self.width,
        }
    }

    pub(crate) fn address(self) -> u64 {
        self.block + self.offset as u64
    }

    /// Returns the number of bytes in the rows themselves.
    pub(crate) fn bytes(self) -> usize {
        self.width * self.count
    }

    /// Returns which bytes of the span are meant, or `None` if all are.
    pub(crate) fn stride(self) -> Option<Stride> {
        let Self { width, pitch, .. } = self;
        (self.count > 1 && pitch > width).then_some(Stride { width, pitch })
    }

    /// Returns rows of the same size with no gaps between them, in the host memory from `start` on.
    pub(crate) fn packed_at(self, start: *mut u8) -> Self {
        Self {
            block: start as Block,
            offset: 0,
            pitch: self.width,
            ..self
        }
    }

    /// Returns the two sides of a copy, each as one row if neither has gaps.
    pub(crate) fn joined(src: Self, dst: Self) -> (Self, Self) {
        match src.stride().or(dst.stride()) {
            None => (src.span().into(), dst.span().into()),
            Some(_) => (src, dst),
        }
    }

    pub(crate) fn each(self) -> impl Iterator<Item = Region> {
        (0..self.count).map(move |row| self.span().part(row * self.pitch, self.width))
    }

    /// Splits the rows, in order, into pieces of at most `limit` bytes. A piece is some whole rows, or
    /// a part of one. So the two sides of a copy are split alike.
    pub(crate) fn pieces(self, limit: usize) -> impl Iterator<Item = Self> {
        let together = (limit / self.width.max(1)).max(1);
        (0..self.count).step_by(together).flat_map(move |row| {
            (0..self.width).step_by(limit).map(move |column| Self {
                offset: self.offset + row * self.pitch + column,
                width: limit.min(self.width - column),
                count: together.min(self.count - row),
                ..self
            })
        })
    }

    /// Whether one of the rows has a byte in `range`.
    pub(crate) fn meets(self, range: Range<usize>) -> bool {
        // The first row that ends after the start of the range.
        let row = match range.start.checked_sub(self.offset + self.width) {
            Some(beyond) => beyond / self.pitch.max(1) + 1,
            None => 0,
        };
        let has_bytes = self.width > 0 && !range.is_empty();
        has_bytes && row < self.count && self.offset + row * self.pitch < range.end
    }

    /// Whether rows of one allocation share a byte.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        let (first, second) = match self.offset <= other.offset {
            true => (self, other),
            false => (other, self),
        };
        if !first.span().overlaps(second.span()) {
            return false;
        }
        // At one pitch, each later row of the second lies against the first as its first row does.
        let telling = match first.pitch == second.pitch {
            true => 1,
            false => second.count,
        };
        (second.each().take(telling)).any(|row| first.meets(row.range()))
    }

    /// Copies these rows to `dst`, on this thread.
    ///
    /// # Safety
    /// Both are host memory, with the same width and count. They do not overlap, and nothing else
    /// writes the source or touches the destination meanwhile.
    pub(crate) unsafe fn copy_to(self, dst: Self) {
        for (from, to) in self.each().zip(dst.each()) {
            let (from, start) = (from.address() as *const u8, to.address() as *mut u8);
            // SAFETY: the caller's promise.
            unsafe { from.copy_to_nonoverlapping(start, to.len) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random(rng: &mut fastrand::Rng) -> Rows {
        let pitch = rng.usize(1..8);
        Rows {
            block: 0,
            offset: rng.usize(..20),
            width: rng.usize(1..=pitch),
            count: rng.usize(1..6),
            pitch,
        }
    }

    fn offsets(rows: Rows) -> Vec<usize> {
        rows.each().flat_map(Region::range).collect()
    }

    #[test]
    fn rows_overlap_exactly_if_they_share_a_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (a, b) = (random(&mut rng), random(&mut rng));
            let share = offsets(a).iter().any(|byte| offsets(b).contains(byte));
            assert_eq!(a.overlaps(b), share, "{a:?}, {b:?}");
        }
    }

    #[test]
    fn pieces_have_each_byte_once_in_order_and_keep_to_the_limit() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let (rows, limit) = (random(&mut rng), rng.usize(1..20));
            assert!(rows.pieces(limit).all(|piece| piece.bytes() <= limit));
            let joined = Vec::from_iter(rows.pieces(limit).flat_map(offsets));
            assert_eq!(joined, offsets(rows));
        }
    }
}
