//! Where each state space lies among the generic addresses.
//!
//! A global or constant address is an address in this process, and is its own generic address.
//! Each other space has a window, whose top byte no address of a process has.

/// The state space that an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Generic,
    /// Global or constant memory.
    Global,
    Shared,
    Local,
    /// The arguments of the kernel. The parameters of a function are local.
    Param,
}

/// The number of bits of an address within a window.
pub(crate) const WINDOW_BITS: u32 = 56;

/// The local address of the bottom of a thread's stack.
pub(crate) const STACK_START: u64 = 1 << 20;

/// The parameter address of a kernel's first argument. It is above every local address.
pub(crate) const ARGUMENTS_START: u64 = 1 << 30;

/// Each shared variable starts at its own multiple of this. An address then tells which variable it
/// is meant for, and an index that is out of bounds does not land in the next variable.
pub(crate) const SHARED_STRIDE: u64 = 1 << 20;

/// The numbers of the two shared variables that every kernel has: its dynamic memory, and the
/// memory that cooperative groups use for tiles of several warps. Those that it declares follow.
pub(crate) const DYNAMIC_SHARED: usize = 0;
pub(crate) const RESERVED_SHARED: usize = 1;
pub(crate) const DECLARED_SHARED: usize = 2;

/// The most shared variables of one kernel, whose addresses then fit in 31 bits.
pub(crate) const MAX_SHARED_VARIABLES: usize = 2000;

/// The address of a module's first function.
const FUNCTIONS_START: u64 = 4 << WINDOW_BITS;

impl Space {
    /// Returns the generic address of this space's address 0.
    pub(crate) fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global => 0,
            Self::Shared => 1 << WINDOW_BITS,
            Self::Local => 2 << WINDOW_BITS,
            Self::Param => 3 << WINDOW_BITS,
        }
    }

    /// Returns the space that `address` really is in, and its address there.
    #[inline(always)]
    pub(crate) fn resolve(self, address: u64) -> (Self, u64) {
        let space = match (self, address >> WINDOW_BITS) {
            (Self::Generic, 1) => Self::Shared,
            (Self::Generic, 2) => Self::Local,
            (Self::Generic, 3) => Self::Param,
            (Self::Generic, _) => return (Self::Global, address),
            (Self::Param, _) if address < ARGUMENTS_START / 2 => return (Self::Local, address),
            _ => return (self, address),
        };
        (space, address - space.window())
    }
}

/// The address of a kernel's shared variable.
#[inline(always)]
pub(crate) fn shared_address(number: usize) -> u64 {
    (number as u64 + 1) * SHARED_STRIDE
}

/// The number of the shared variable that `address` is nearest to.
#[inline(always)]
pub(crate) fn shared_number(address: u64) -> usize {
    (address.wrapping_sub(SHARED_STRIDE / 2) / SHARED_STRIDE) as usize
}

/// The address of the function at `index` in its module. It is the same in every kernel.
pub(crate) fn function_address(index: usize) -> u64 {
    FUNCTIONS_START + 16 * index as u64
}
