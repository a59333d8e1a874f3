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

mod bits;
mod compare;
mod convert;
mod double;
mod environment;
mod float;
mod format;
mod integer;
mod logic;
mod operation;
#[cfg(test)]
mod tests;
mod video;
mod width;

pub(crate) use double::{add_f64, directed_fma_f64};
pub(crate) use environment::DefaultFloatMode;
pub(crate) use format::{Format, Rounding};
pub(crate) use operation::{Operand, Operation, Syntax};

use crate::error::{Error, Result};
use crate::form::Type;

/// Returns `None` for an opcode that is not one of this module's, and an error for a form of one
/// that is not supported.
pub(crate) fn decode(syntax: &mut Syntax<'_>) -> Result<Option<Operation>> {
    let operation = match syntax.opcode {
        "add" | "sub" | "mul" | "mad" | "fma" | "div" | "rem" | "abs" | "neg" | "min" | "max"
        | "addc" | "subc" | "madc" | "mul24" | "mad24" | "sad" | "copysign" | "rcp" | "sqrt"
        | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => match syntax.modifiers.take_type()? {
            ty @ (Type::F32 | Type::F16 | Type::F16x2 | Type::Bf16 | Type::Bf16x2) => {
                float::decode(syntax, ty)
            }
            Type::F64 => double::decode(syntax),
            ty => integer::decode(syntax, ty),
        },
        "dp4a" | "dp2a" => integer::decode_dot_product(syntax),
        "and" | "or" | "xor" | "not" => logic::decode_bitwise(syntax),
        "cnot" => logic::decode_cnot(syntax),
        "lop3" => logic::decode_lop3(syntax),
        "shl" | "shr" => logic::decode_shift(syntax),
        "shf" => logic::decode_funnel_shift(syntax),
        "popc" | "clz" | "brev" | "bfind" | "fns" | "bfe" | "bfi" | "szext" | "bmsk" => {
            bits::decode(syntax)
        }
        "prmt" => bits::decode_prmt(syntax),
        "setp" | "set" => compare::decode(syntax),
        "testp" => compare::decode_testp(syntax),
        "selp" => compare::decode_selp(syntax),
        "slct" => compare::decode_slct(syntax),
        "cvt" => convert::decode(syntax),
        _ => match video::decode(syntax)? {
            Some(operation) => Ok(operation),
            None => return Ok(None),
        },
    }?;
    let written = operation
        .destinations
        .iter()
        .filter(|&&ty| ty != Type::Carry);
    match (written.count(), syntax.destinations) {
        (1, 2) => Err(Error::malformed("it has one destination, not two")),
        (2, 1) => Err(Error::malformed("it needs two destinations, written `p|q`")),
        _ => Ok(Some(operation)),
    }
}
