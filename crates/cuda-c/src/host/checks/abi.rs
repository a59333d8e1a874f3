//! The memory that the checker in a module shares with us.
//!
//! Each type here mirrors one in `include/checker/se_checker.h`, where the sizes are asserted too.

use std::ffi::c_void;

use crate::host::abi::{Scope, WARP_SIZE};

/// How memory is touched. The lowest bit is set for a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Access(u16);

impl Access {
    pub(super) fn is_write(self) -> bool {
        self.0 & 1 == 1
    }

    pub(super) fn name(self) -> &'static str {
        match self.0 {
            0 => "read",
            1 => "write",
            2 => "volatile read",
            3 => "volatile write",
            _ => "atomic access",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Problem(u32);

impl Problem {
    /// No span allows the access.
    pub(super) const ILLEGAL: Self = Self(1);
    /// It leaves the variable that it starts from, wherever it lands. Its size may be unknown.
    pub(super) const OUTSIDE_VARIABLE: Self = Self(2);
    /// The size is then the alignment that it needs.
    pub(super) const MISALIGNED: Self = Self(3);
    pub(super) const RACE: Self = Self(4);
    /// The thread's stack is nearly used up.
    pub(super) const STACK: Self = Self(5);
    /// The address is freed, but is not that of a live block.
    pub(super) const FREE: Self = Self(6);
}

/// One access to shared memory.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Stamp {
    time: u64,
    /// The address of the code, counted from [`Attach`].
    pub(super) site: i32,
    pub(super) rank: u16,
    pub(super) access: Access,
}

/// For one byte of shared memory: its last plain write, and two of the accesses since.
pub(super) type Cell = [Stamp; 3];

/// What orders a thread's accesses against those of others, short of a block barrier.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Clocks {
    /// A fence has published what it did before this time.
    fenced_at: u64,
    /// Its last atomic operation or volatile read.
    pub(super) polled_at: u64,
    /// For each lane of its warp: what the lane did before this time comes before what it does now.
    pub(super) met_at: [u64; WARP_SIZE],
}

/// Bytes that a kernel may touch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) size: usize,
    /// One for each byte, if races are looked for in it. Otherwise null.
    pub(super) cells: *mut Cell,
    pub(super) is_writable: bool,
}

/// A buffer that the launch must write whole.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Output {
    pub(super) start: usize,
    pub(super) size: usize,
    /// One for each byte, which is set once that is written. All OS threads of the launch share them.
    pub(super) marks: *mut u8,
}

/// The access that was stopped. It is all zeros until one is.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Violation {
    pub(super) problem: Problem,
    pub(super) access: Access,
    /// Whether the address is in, or near, the thread's stack.
    pub(super) is_on_stack: bool,
    pub(super) address: usize,
    pub(super) size: usize,
    /// The access that it races with.
    pub(super) other: Stamp,
    /// Return addresses, innermost first, and then zeros.
    pub(super) frames: [usize; 32],
}

/// The checker's state for the blocks that one OS thread is running.
#[derive(Debug)]
#[repr(C)]
pub(super) struct State {
    /// Of the running thread, or zero while the library's own code runs.
    pub(super) stack_top: usize,
    pub(super) rank: u32,
    pub(super) span_count: u32,
    pub(super) spans: *const Span,
    pub(super) outputs: *const Output,
    pub(super) output_count: usize,
    /// As in the launch.
    pub(super) scopes: *mut *const Scope,
    /// For each thread of whole warps, or null if races are not looked for.
    pub(super) clocks: *mut Clocks,
    pub(super) now: u64,
    /// The last block barrier, or the start of the block.
    pub(super) barrier_at: u64,
    /// The most bytes of stack with which a thread may enter a function.
    pub(super) stack_limit: usize,
    pub(super) allocate: extern "C" fn(usize, usize) -> *mut c_void,
    pub(super) release: extern "C" fn(*mut c_void) -> bool,
    pub(super) is_allocated: extern "C" fn(usize, usize) -> bool,
    pub(super) violation: Violation,
    /// By a hash of the code's address, the span that it last touched.
    pub(super) sites: [*const Span; 1024],
}

/// Gives the checker its state on this OS thread. Returns the address of its thread-local.
pub(super) type Attach = unsafe extern "C" fn(*mut State) -> usize;

const _: () = assert!(size_of::<Cell>() == 48 && size_of::<Span>() == 32);
const _: () = assert!(size_of::<State>() == 8592);
