//! How the matrices of `mma` and `wmma` are spread over the registers of a warp.

use crate::lanes::WARP;

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
    E4m3,
    E5m2,
    S32,
    S8,
    U8,
    S4,
    U4,
    B1,
}

impl Element {
    pub(crate) const NAMES: &[(&str, Self)] = &[
        ("f16", Self::F16),
        ("bf16", Self::Bf16),
        ("tf32", Self::Tf32),
        ("f32", Self::F32),
        ("f64", Self::F64),
        ("e4m3", Self::E4m3),
        ("e5m2", Self::E5m2),
        ("s32", Self::S32),
        ("s8", Self::S8),
        ("u8", Self::U8),
        ("s4", Self::S4),
        ("u4", Self::U4),
        ("b1", Self::B1),
    ];

    pub(crate) fn bits(self) -> usize {
        match self {
            Self::F64 => 64,
            Self::Tf32 | Self::F32 | Self::S32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::E4m3 | Self::E5m2 | Self::S8 | Self::U8 => 8,
            Self::S4 | Self::U4 => 4,
            Self::B1 => 1,
        }
    }

    pub(crate) fn per_register(self) -> usize {
        (32 / self.bits()).max(1)
    }
}

/// The sizes in `D[m][n] = A[m][k] * B[k][n] + C[m][n]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    A,
    B,
    /// C or D.
    Accumulator,
}

#[derive(Clone, Debug)]
pub(crate) struct Fragment {
    pub(crate) element: Element,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// How many registers an instruction names. Those beyond what `places` covers repeat the first.
    pub(crate) registers: usize,
    /// For each element of a lane, from the low bits of its first register, and for each lane: the
    /// index in the matrix, by rows.
    pub(crate) places: Vec<[u16; WARP]>,
}

impl Fragment {
    /// `place` gives the row and the column of a lane's element.
    fn build(
        element: Element,
        (rows, columns): (usize, usize),
        place: impl Fn(usize, usize) -> (usize, usize),
    ) -> Self {
        let elements = rows * columns / WARP;
        let index = |lane, nth| {
            let (row, column) = place(lane, nth);
            (row * columns + column) as u16
        };
        Self {
            element,
            rows,
            columns,
            registers: elements / element.per_register(),
            places: Vec::from_iter((0..elements).map(|nth| std::array::from_fn(|l| index(l, nth)))),
        }
    }

    /// The layout of `mma`. Four lanes share a row of A or C, or a column of B, and hold a run of
    /// elements each. The layout of `wmma` is not specified, so it gets this one too.
    pub(crate) fn new(role: Role, Shape { m, n, k }: Shape, element: Element) -> Self {
        let run = match role {
            Role::Accumulator => 2,
            _ => element.per_register(),
        };
        let along = |lane: usize, nth: usize, tile: usize| (tile * 4 + lane % 4) * run + nth % run;
        let by_rows = |lane: usize, nth: usize| {
            let tile = nth / run;
            let row = lane / 4 + 8 * (tile % (m / 8));
            (row, along(lane, nth, tile / (m / 8)))
        };
        match role {
            Role::A => Self::build(element, (m, k), by_rows),
            Role::Accumulator => Self::build(element, (m, n), by_rows),
            Role::B => Self::build(element, (k, n), |lane, nth| {
                let (tile, tiles) = (nth / run, k / (4 * run));
                (
                    along(lane, nth, tile % tiles),
                    lane / 4 + 8 * (tile / tiles),
                )
            }),
        }
    }

    /// The layout of `mma.m8n8k4` for f16, in which each pair of quads has a product of its own.
    /// The four matrices are stacked.
    pub(crate) fn of_quad_pairs(role: Role, element: Element, is_row_major: bool) -> Self {
        let (rows, columns) = match role {
            Role::A => (8, 4),
            Role::B => (4, 8),
            Role::Accumulator => (8, 8),
        };
        Self::build(element, (4 * rows, columns), |lane, nth| {
            let (low, high) = (lane % 4, lane / 16 * 4);
            let (row, column) = match (role, is_row_major) {
                (Role::Accumulator, _) if element == Element::F32 => {
                    ((lane & 1) + (nth & 2) + high, (nth & 5) + (lane & 2))
                }
                (Role::Accumulator, _) | (Role::A, true) => (low + high, nth),
                (Role::A, false) => (nth + high, low),
                (Role::B, true) => (low, nth + high),
                (Role::B, false) => (nth, low + high),
            };
            (lane / 4 % 4 * rows + row, column)
        })
    }
}
