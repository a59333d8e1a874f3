//! A decoded kernel with the functions that it can reach, as the interpreter runs it.
//!
//! Each [`Action`] says in brackets what its [`Op::slots`] are. Destinations come first.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::address::Space;
use crate::alu::Rounding;
use crate::form::Type;
use crate::fragment::{Fragment, Shape};
use crate::image::Image;
use crate::lanes::{LaneFn, Operands, Row, Slot};
use crate::sparse::Sparsity;

/// The most bytes of one thread's stack, as on a GPU.
pub(crate) const MAX_STACK_BYTES: usize = 512 << 10;

/// The most bytes of one block's shared memory. It is more than any GPU has.
pub(crate) const MAX_SHARED_BYTES: usize = 256 << 10;

/// The alignment of each frame on a thread's stack, which is that of the widest access.
pub(crate) const FRAME_ALIGN: usize = 32;

/// How a register is stored. See [`crate::lanes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Predicate,
    Narrow,
    Wide,
}

impl Class {
    pub(crate) fn of(ty: Type) -> Self {
        match ty.bits() {
            1 => Self::Predicate,
            ..=32 => Self::Narrow,
            _ => Self::Wide,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) image: Arc<Image>,
    /// A function comes before those that call it, and the kernel comes last.
    pub(crate) ops: Vec<Op>,
    /// Where each op comes from.
    pub(crate) sites: Vec<Site>,
    /// The kernel is the first.
    pub(crate) functions: Vec<Function>,
    /// What an indirect call may reach, by its address.
    pub(crate) pointees: HashMap<u64, Callee>,
    pub(crate) constants: Vec<Row>,
    /// The size of one warp's registers.
    pub(crate) register_rows: usize,
    /// The shared variables by their number.
    pub(crate) shared: Vec<SharedVariable>,
    /// For each parameter of the kernel, whether it is proved that nothing is written through it.
    pub(crate) only_reads: Vec<bool>,
    /// Whether the kernel asks for the workspace of a cooperative launch.
    pub(crate) uses_grid_workspace: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SharedVariable {
    pub(crate) name: Arc<str>,
    pub(crate) size: usize,
    pub(crate) align: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Site {
    /// The line of the PTX.
    pub(crate) line: u32,
    /// The number of the source file, and the line there.
    pub(crate) source: Option<(u32, u32)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Function {
    /// Its ops. The first is an [`Action::Enter`].
    pub(crate) ops: Range<u32>,
    pub(crate) parameters: Vec<Place>,
    pub(crate) results: Vec<Place>,
    pub(crate) frame_bytes: usize,
    pub(crate) frame_align: usize,
    /// If it can call itself, the registers that each call of it saves and restores.
    pub(crate) saved: Vec<(Slot, Class)>,
}

/// Where an argument or a result of a call is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// In the next of the op's slots.
    Register(Class),
    Frame {
        offset: usize,
        size: usize,
    },
}

#[derive(Debug)]
pub(crate) struct Op {
    pub(crate) action: Action,
    /// The op runs in the lanes of `guard ^ flip`.
    pub(crate) guard: Slot,
    pub(crate) flip: u32,
    pub(crate) slots: Box<[Slot]>,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Its slots are in the [`Operands`].
    Lanes(LaneFn, Operands),
    /// `[d]`
    Special(Special),
    /// `[d]`: a load from the kernel's arguments at an offset that is known to be valid.
    Argument(u32, Type),
    /// `[d.., base]`
    Load(Access),
    /// `[a.., base]`
    Store(Access),
    /// `[d, b, c, base]`, and whether `d` is used.
    Atomic(Access, Atomic, bool),
    /// `[]`
    Fence,
    /// `[]`
    Branch(u32),
    /// `[index]`
    BranchIndexed(Box<[u32]>),
    /// `[results.., frame, pointer, arguments..]`
    Call(Box<Call>),
    /// `[frame, parameters..]`: names the registers that a call sets, and does nothing.
    Enter,
    /// `[frame, results..]`
    Return,
    /// `[]`
    Exit,
    /// `[]`
    Trap,
    /// `[nanoseconds]`
    Sleep,
    /// `[d, size]`, and the alignment.
    Alloca(u32),
    /// `[d]`
    StackSave,
    /// `[a]`
    StackRestore,
    /// `[d]`
    ActiveMask,
    /// `[d, barrier, threads, predicate]`. Zero threads means all of them.
    Barrier(Barrier),
    /// The last slot holds the mask of the lanes that take part.
    Collective(Collective),
    /// `[d, a, base]`
    Mbarrier(Access, Mbarrier),
    /// `[to, from, bytes to read]`
    AsyncCopy(Box<[Access; 2]>),
    /// `[]`
    CommitCopies,
    /// `[]`: waits for all but this many groups, or for all copies, committed or not.
    WaitForCopies(Option<u32>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    /// Each of these four holds an axis.
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    /// The lanes below this one, itself, and those above: which of them are in the mask.
    LaneMask([bool; 3]),
    Warp,
    DynamicSharedBytes,
    SharedBytes,
    /// Each of these two is shifted right by so many bits.
    Clock(u32),
    GridWorkspace(u32),
}

/// How an op reaches memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub(crate) space: Space,
    /// Whether the register of the base address has 64 bits.
    pub(crate) is_wide: bool,
    pub(crate) offset: u64,
    /// The type of an element, and how many there are.
    pub(crate) ty: Type,
    pub(crate) count: u8,
    /// Whether it is volatile, or has a scope, so that other threads may take part.
    pub(crate) is_strong: bool,
    /// Whether it has the semantics of a release.
    pub(crate) releases: bool,
}

impl Access {
    /// Returns the address for a lane whose register holds `base`.
    #[inline(always)]
    pub(crate) fn address(&self, base: u64) -> u64 {
        let address = base.wrapping_add(self.offset);
        // A shared address has 32 bits, whatever its register has.
        match self.is_wide && self.space != Space::Shared {
            true => address,
            false => address & u64::from(u32::MAX),
        }
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> usize {
        self.ty.bytes() * usize::from(self.count)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Atomic {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    Exchange,
    CompareAndSwap,
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    /// `None` if the call is through a pointer.
    pub(crate) callee: Option<Callee>,
    pub(crate) arguments: Vec<Place>,
    pub(crate) results: Vec<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callee {
    /// By its index in [`Program::functions`].
    Function(usize),
    Printf,
    AssertFail,
    Malloc,
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Barrier {
    Sync,
    Arrive,
    Count,
    All,
    Any,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Collective {
    /// `[mask]`
    Sync,
    /// `[d, p, a, b, c, mask]`
    Shuffle(Shuffle),
    /// `[d, a, mask]`
    Vote(Vote),
    /// `[d, p, a, mask]`. `a` has 64 bits.
    Match { needs_all: bool },
    /// `[d, a, mask]`
    Reduce(Atomic, Type),
    /// `[d, p, mask]`
    Elect,
    /// All the lanes of the warp must run the same op.
    Matrix(Box<Matrix>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

#[derive(Clone, Debug)]
pub(crate) enum Matrix {
    /// `[registers.., base, mask]`: `ldmatrix` or `stmatrix`.
    Rows {
        access: Access,
        is_store: bool,
        is_transposed: bool,
    },
    /// `[d, a, mask]`
    Transpose,
    /// `[registers.., base, stride, mask]`: `wmma.load` or `wmma.store`.
    Tile {
        access: Access,
        is_store: bool,
        is_row_major: bool,
        fragment: Fragment,
    },
    /// `[d.., a.., b.., c.., mask]`, with `metadata, selector` before the mask if A is sparse.
    Multiply(Arc<Product>),
}

/// A form of `mma`, `mma.sp` or `wmma.mma`.
#[derive(Clone, Debug)]
pub(crate) struct Product {
    pub(crate) shape: Shape,
    /// D, A, B and C.
    pub(crate) fragments: [Fragment; 4],
    /// If there is one, the fragment of A has only the stored half of each row.
    pub(crate) sparsity: Option<Sparsity>,
    /// How each step of an f64 sum is rounded.
    pub(crate) rounding: Rounding,
    pub(crate) saturates: bool,
    /// Whether single bits are combined by `xor`. Multiplying them is `and`.
    pub(crate) is_xor: bool,
}

/// Lanes meet at a matrix operation only if they are at the very same op.
impl PartialEq for Matrix {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mbarrier {
    Init,
    Invalidate,
    Arrive {
        drops: bool,
    },
    /// Compares the phase with that of the state in `a`, or with the parity in `a`.
    Test,
    /// Completes the thread's asynchronous copies, and then arrives `a` times.
    ArriveAfterCopies,
}

/// What the 64 bits of an `mbarrier` hold, and those of the state that an arrival returns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Phase {
    /// It is the lowest bit, so that a state can be tested like a parity.
    pub(crate) is_odd: bool,
    /// The arrivals that this phase still waits for, and that each phase expects.
    pub(crate) pending: u32,
    pub(crate) expected: u32,
}

impl Phase {
    pub(crate) const MAX_COUNT: u32 = (1 << 20) - 1;

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self {
            is_odd: bits & 1 != 0,
            pending: (bits >> 1) as u32 & Self::MAX_COUNT,
            expected: (bits >> 32) as u32 & Self::MAX_COUNT,
        }
    }

    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.is_odd) | u64::from(self.pending) << 1 | u64::from(self.expected) << 32
    }
}
