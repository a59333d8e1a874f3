//! Reads the text of PTX: first the outline of a module, and later the bodies that are needed.

mod body;
mod constant;
mod declaration;
mod lexer;
mod outline;

pub(crate) use body::{Instruction, Operand, Position, Statement, parse_body};
pub(crate) use constant::Constant;
pub(crate) use declaration::{Declaration, Initial, StateSpace};
pub(crate) use lexer::Mark;
pub(crate) use outline::{Function, Outline};
