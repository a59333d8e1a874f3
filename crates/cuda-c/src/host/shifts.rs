//! Gives shifts by a large count the value that a GPU's shift instructions give.
//!
//! Those shift every bit out, and kernels rely on that: `(1u << lanes) - 1`. C++ leaves it
//! undefined, so NVRTC may use other instructions: `x << n | x >> (32 - n)` becomes a rotate.
//!
//! A CPU takes the count modulo the width. `a << n` therefore becomes `a << Clamped{} << n`, which
//! groups as the original does, so neither operand's extent need be known. A shift that is left
//! alone is checked instead, and faults if its count is too large.

use std::collections::HashSet;

use super::listing::Edits;
use crate::lexer::{Code, Kind};

/// What is known within one pair of brackets.
#[derive(Clone, Copy, Default)]
struct Scope {
    /// Elsewhere a shift is a constant, and may be part of a mangled name.
    is_in_function: bool,
    /// At least as many as the lists of template arguments that are open.
    open_angles: usize,
}

pub(super) fn rewrite(code: &Code<'_>, edits: &mut Edits) {
    let is_pair = |index: usize, second: &str| {
        code.text(index + 1) == second && code.tokens[index].end() == code.tokens[index + 1].start
    };
    let is_doubled =
        |index| matches!(code.text(index), "<" | ">") && is_pair(index, code.text(index));
    // The user's own overloads might take `Clamped` for an operand.
    if (0..code.len()).any(|index| code.text(index) == "operator" && is_doubled(index + 1)) {
        return;
    }
    // A narrow `unsigned` bit-field is promoted to `int`, which no function that takes it can know.
    let is_bit_field = |&index: &usize| {
        code.is_word(index)
            && code.text(index + 1) == ":"
            && matches!(code.text(index + 3), ";" | ",")
            && (code.before(index) == ","
                || code.is_word(index.wrapping_sub(1)) && code.before(index) != "case")
    };
    let bit_fields = HashSet::<&str>::from_iter(
        (0..code.len())
            .filter(is_bit_field)
            .map(|index| code.text(index)),
    );
    let (mut scope, mut outer) = (Scope::default(), Vec::new());
    let mut indices = 0..code.len();
    while let Some(index) = indices.next() {
        match code.text(index) {
            open @ ("(" | "[" | "{") => {
                outer.push(scope);
                scope.is_in_function |=
                    open == "{" && matches!(code.before(index), ")" | "const" | "noexcept");
                scope.open_angles = 0;
            }
            ")" | "]" | "}" => scope = outer.pop().unwrap_or_default(),
            ";" => scope.open_angles = 0,
            sign if is_doubled(index) && (sign == "<" || scope.open_angles < 2) => {
                indices.next();
                let is_fold = code.before(index) == "." || code.text(index + 2) == ".";
                let is_assignment = is_pair(index + 1, "=");
                let operand = (0..index).rev().find(|&before| code.text(before) != ")");
                let is_left_alone = is_fold
                    || is_assignment
                    || edits.is_replaced(index + 1)
                    || operand.is_some_and(|last| bit_fields.contains(code.text(last)));
                if scope.is_in_function && !is_left_alone && !is_plain_number(code, index + 2) {
                    edits.append(
                        index + 1,
                        &format!(" ::stream_executor::Clamped{{}} {sign}{sign} "),
                    );
                }
            }
            "<" if !is_pair(index, "=") => scope.open_angles += 1,
            ">" if !is_pair(index, "=") => scope.open_angles = scope.open_angles.saturating_sub(1),
            _ => {}
        }
    }
}

/// Whether the count that starts at `index` is one literal, as most are. Those need no help.
fn is_plain_number(code: &Code<'_>, index: usize) -> bool {
    let is_literal = code
        .tokens
        .get(index)
        .is_some_and(|token| token.kind == Kind::Literal);
    is_literal && !matches!(code.text(index + 1), "+" | "-" | "*" | "/" | "%")
}
