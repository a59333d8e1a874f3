//! The memory that a compiled module shares with the block runner.
//!
//! Each type here mirrors one in `include/host/`, where the sizes are asserted too.

use std::ffi::c_char;
use std::ptr;

pub(super) const WARP_SIZE: usize = 32;
/// This many records must be readable after that of any fiber, which prefetches the last one's stack.
pub(super) const LOOKAHEAD: usize = 4;

/// The index of the `nth` block of a grid, or thread of a block, with x running fastest.
pub(super) fn coordinates(nth: u64, [width, height, _]: [u32; 3]) -> [u32; 3] {
    let (width, height) = (u64::from(width), u64::from(height));
    if nth < width {
        return [nth as u32, 0, 0];
    }
    [nth % width, nth / width % height, nth / width / height].map(|axis| axis as u32)
}

/// What a fiber is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Wait(u32);

impl Wait {
    /// Nothing: its thread has returned. If resumed, it starts again in the launch's current block.
    pub(super) const DONE: Self = Self(0);
    /// The rest of its block.
    pub(super) const BLOCK: Self = Self(1);
    /// The lanes in `mask`, to swap `value` with them.
    pub(super) const WARP: Self = Self(2);
    /// Whichever lanes come to the same place: its innermost [`Scope`].
    pub(super) const CONVERGE: Self = Self(3);
    /// Only its next turn: it is spinning on memory.
    pub(super) const TURN: Self = Self(4);
}

/// One CUDA thread that can be suspended. It fills a cache line.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub(super) struct Fiber {
    pub(super) stack_pointer: *mut u8,
    pub(super) resume_at: usize,
    pub(super) frame_pointer: usize,
    /// The fiber to switch to when this one waits.
    pub(super) next: *mut Fiber,
    pub(super) value: u64,
    pub(super) thread: [u32; 3],
    pub(super) wait: Wait,
    /// The lanes that it waits for; once resumed, the lanes that took part.
    pub(super) mask: u32,
}

impl Fiber {
    pub(super) const IDLE: Self = Self {
        stack_pointer: ptr::null_mut(),
        resume_at: 0,
        frame_pointer: 0,
        next: ptr::null_mut(),
        value: 0,
        thread: [0; 3],
        wait: Wait::DONE,
        mask: 0,
    };
}

/// Where a thread is in one function or loop that it has entered. It lives on the thread's stack.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Scope {
    pub(super) outer: *const Scope,
    /// It only grows as the thread runs on.
    pub(super) progress: u64,
}

/// Why a thread stopped the launch.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Fault {
    /// Null while all is well.
    pub(super) what: *const c_char,
    /// The text of a failed assertion, or null.
    pub(super) expression: *const c_char,
    pub(super) file: *const c_char,
    pub(super) line: u32,
    pub(super) thread: [u32; 3],
}

/// The blocks that one OS thread is running.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Launch {
    /// The block runner, suspended while fibers run.
    pub(super) home: Fiber,
    pub(super) params: *const *const u8,
    pub(super) dynamic_shared: *mut u8,
    /// For each thread, the value that it last offered to its warp.
    pub(super) offers: *mut u64,
    /// For each thread, its innermost scope, or null.
    pub(super) scopes: *mut *const Scope,
    /// The blocks still to start after this one.
    pub(super) blocks_left: u64,
    pub(super) fault: Fault,
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) block_index: [u32; 3],
    /// Whether a new fiber runs every remaining thread until one waits, rather than one thread.
    pub(super) sweeping: u32,
    /// Set by a fiber that stops for anything but a block barrier.
    pub(super) irregular: u32,
    /// Of the threads at the coming barrier: how many voted yes, and how many no.
    pub(super) votes: [u32; 2],
    /// The same for the barrier just passed.
    pub(super) tally: [u32; 2],
}

/// A `__device__` or `__constant__` variable.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Variable {
    pub(super) address: *mut u8,
    pub(super) size: usize,
    pub(super) is_const: u8,
}

/// Runs the chain of fibers that starts at the second argument, until it leads home.
pub(super) type Resume = unsafe extern "C" fn(*mut Launch, *mut Fiber);

const _: () = assert!(size_of::<Fiber>() == 64 && size_of::<Launch>() == 256);
