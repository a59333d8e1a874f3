//! The metadata of `mma.sp`, which says where in its row each stored element of A belongs.
//!
//! A row is cut into chunks, and half of each chunk is stored. A chunk has a code of 4 bits, which
//! holds the indices of the two quarters of it that are stored.

use crate::fragment::{Element, Shape};
use crate::lanes::WARP;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sparsity {
    element: Element,
    /// How many chunks a row has.
    chunks: usize,
    /// Whether the first index of a code must be the lower.
    is_ordered: bool,
}

/// How many elements of a chunk are stored.
fn stored(element: Element) -> usize {
    match element {
        Element::Tf32 => 1,
        Element::S4 | Element::U4 => 4,
        _ => 2,
    }
}

impl Sparsity {
    /// Returns `None` for a shape that `mma.sp` lacks, or whose metadata has no known layout.
    pub(crate) fn new(
        Shape { m, n, k }: Shape,
        element: Element,
        is_ordered: bool,
    ) -> Option<Self> {
        use Element::*;
        let is_known = matches!(
            (element, k),
            (F16 | Bf16, 16 | 32) | (Tf32, 16) | (S8 | U8 | E4m3 | E5m2, 64) | (S4 | U4, 128)
        );
        (is_known && (m, n) == (16, 8)).then(|| Self {
            element,
            chunks: k / 2 / stored(element),
            is_ordered,
        })
    }

    /// Four lanes share two rows, and may have room for the codes of several matrices. The selector
    /// chooses one of so many.
    pub(crate) fn selectors(self) -> usize {
        16 / self.chunks
    }

    /// Returns the lane that holds the code for the `nth` stored element of `row`, and the code.
    pub(crate) fn code(
        self,
        metadata: &[u32; WARP],
        selector: usize,
        (row, nth): (usize, usize),
    ) -> (usize, u32) {
        let chunk = nth / stored(self.element);
        let (lane, nibble) = match self.element.bits() {
            16.. => (chunk / 4, row / 8 * 4 + chunk % 4),
            _ => (chunk / 8 * 2 + row / 8, chunk % 8),
        };
        let lane = row % 8 * 4 + selector * self.chunks / 4 + lane;
        (lane, metadata[lane] >> (4 * nibble) & 15)
    }

    /// Returns the column of the `nth` stored element of a row, unless `code` has no meaning.
    pub(crate) fn column(self, nth: usize, code: u32) -> Option<usize> {
        let (stored, indices) = (
            stored(self.element),
            [code as usize & 3, code as usize >> 2],
        );
        let (start, nth, quarter) = (nth / stored * stored * 2, nth % stored, stored / 2);
        match indices {
            [low @ (0 | 2), high] if quarter == 0 && high == low + 1 => Some(start + low / 2),
            [low, high] if quarter == 0 || low == high || self.is_ordered && low > high => None,
            _ => Some(start + indices[nth / quarter] * quarter + nth % quarter),
        }
    }
}
