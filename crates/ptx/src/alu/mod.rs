//! The instructions that go from registers to registers within each lane.
//!
//! The decoder offers [`decode`] every instruction that it does not know itself. It keeps `mov`
//! (with its packing and unpacking of vectors), `cvta`, `isspacep`, memory, control flow and all
//! that crosses lanes. It also does these things for the instructions here:
//!
//! - It applies the guard, and makes immediates and special registers look like registers.
//! - It negates a predicate that is written `!p`, and gives the sink `_` a register.
//! - It truncates a source whose register is wider than its [`Type`], and extends a result into a
//!   64-bit register by the sign of its type.
//! - It refuses an instruction that has a modifier or a selector left, or the wrong number of
//!   operands, and puts the instruction's name and line before the message of every error.

use smallvec::SmallVec;

use crate::error::Result;
use crate::form::{Modifiers, Type};
use crate::lanes::{LaneFn, MAX_OPERANDS};

/// An instruction as it is written.
#[derive(Debug)]
pub(crate) struct Syntax<'a> {
    /// The `add` of `add.rn.f32`.
    pub(crate) opcode: &'a str,
    pub(crate) modifiers: Modifiers<'a>,
    /// 2 if the first operand is written `p|q`, and otherwise 1.
    pub(crate) destinations: usize,
    /// The destinations and then the sources. A vector `{a, b}` counts as its elements.
    pub(crate) operands: SmallVec<[Operand<'a>; MAX_OPERANDS]>,
}

/// What the text says of an operand, beside which register it is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Operand<'a> {
    /// Its value, if it is an integer immediate. It can still be read as a register.
    pub(crate) immediate: Option<u64>,
    /// The `b3210` of `a.b3210`. Whoever honours it takes it.
    pub(crate) selector: Option<&'a str>,
    /// Whether it is a register written `-a`. Whoever honours that clears it.
    pub(crate) is_negated: bool,
}

/// A decoded instruction.
#[derive(Clone, Debug)]
pub(crate) struct Operation {
    pub(crate) function: LaneFn,
    /// The types of the operands that `function` writes. They are its first operands.
    /// [`Type::Carry`] may stand anywhere here or in `sources`, and matches no written operand.
    pub(crate) destinations: SmallVec<[Type; 2]>,
    /// The types of the operands that `function` reads. They follow the destinations.
    pub(crate) sources: SmallVec<[Type; 6]>,
    /// What [`Lanes::mode`](crate::lanes::Lanes::mode) returns to `function`.
    pub(crate) mode: u64,
}

impl Operation {
    pub(crate) fn new(function: LaneFn, destinations: &[Type], sources: &[Type]) -> Self {
        Self {
            function,
            destinations: destinations.into(),
            sources: sources.into(),
            mode: 0,
        }
    }
}

/// Returns `None` for an opcode that is not one of this module's, and an error for a form of one
/// that is not supported.
pub(crate) fn decode(syntax: &mut Syntax<'_>) -> Result<Option<Operation>> {
    Ok(match syntax.opcode {
        "add" if syntax.modifiers.take("s32") => Some(Operation::new(
            LaneFn::binary(u32::wrapping_add),
            &[Type::S32],
            &[Type::S32; 2],
        )),
        _ => None,
    })
}
