//! Hands the instructions that stay within a lane to [`crate::alu`].

use smallvec::SmallVec;

use super::operands::{Term, Values, component};
use super::pointers::Flow;
use super::{Decoder, Value, wrong_count};
use crate::alu::{self, Syntax};
use crate::error::{Error, Result};
use crate::form::{Modifiers, Type};
use crate::lanes::{MAX_OPERANDS, Operands};
use crate::program::{Action, Class};
use crate::syntax::Operand;

/// Splits off what only the ALU understands: the sign of `-a`, and the selector of `a.b0`.
fn describe<'a>(operand: &Operand<'a>) -> (Operand<'a>, alu::Operand<'a>) {
    let mut described = alu::Operand::default();
    let name = match *operand {
        Operand::Name(name) => name,
        Operand::Negated(name) => {
            described.is_negated = true;
            name
        }
        _ => {
            if let Operand::Constant(constant) = operand {
                described.immediate = constant.integer();
            }
            return (operand.clone(), described);
        }
    };
    match name.rsplit_once('.') {
        Some((stem, selector)) if component(selector).is_none() => {
            described.selector = Some(selector);
            (Operand::Name(stem), described)
        }
        _ => (Operand::Name(name), described),
    }
}

/// How a pointer passes through an instruction.
fn flow(opcode: &str, last: Option<&Value>) -> Flow {
    match (opcode, last) {
        ("shl", Some(&Value::Constant(32.., _))) | ("bfi", _) => Flow::Pack,
        ("mul" | "mul24" | "div" | "rem" | "shl", _) => Flow::Product(usize::MAX),
        ("shr", _) => Flow::ShiftDown,
        ("mad" | "mad24" | "madc", _) => Flow::Product(2),
        _ => Flow::Copy,
    }
}

impl<'a> Decoder<'a> {
    pub(super) fn arithmetic<'m>(
        &mut self,
        opcode: &'m str,
        modifiers: &mut Modifiers<'m>,
        operands: &[Operand<'a>],
    ) -> Result<()>
    where
        'a: 'm,
    {
        let mut flat = SmallVec::<[_; MAX_OPERANDS]>::new();
        for operand in operands {
            match operand {
                &Operand::Pair(p, q) if flat.is_empty() => {
                    flat.extend([p, q].map(|name| describe(&Operand::Name(name))));
                }
                Operand::Vector(elements) => flat.extend(elements.iter().map(describe)),
                _ => flat.push(describe(operand)),
            }
        }
        let mut syntax = Syntax {
            opcode,
            modifiers: modifiers.clone(),
            destinations: 1 + usize::from(matches!(operands.first(), Some(Operand::Pair(..)))),
            operands: flat.iter().map(|(_, described)| *described).collect(),
        };
        let operation = (alu::decode(&mut syntax)?)
            .ok_or_else(|| Error::unsupported("the instruction is not supported"))?;
        syntax.modifiers.finish()?;
        *modifiers = syntax.modifiers;
        if (syntax.operands.iter()).any(|it| it.selector.is_some() || it.is_negated) {
            return Err(Error::malformed(
                "an operand cannot have a sign or a selector here",
            ));
        }
        let written = |types: &[Type]| types.iter().filter(|&&ty| ty != Type::Carry).count();
        let expected = written(&operation.destinations) + written(&operation.sources);
        if expected != flat.len() || written(&operation.destinations) != syntax.destinations {
            return Err(wrong_count(expected, operands.len()));
        }

        let mut flat = flat.iter();
        let mut next = |decoder: &mut Self, ty| match ty {
            Type::Carry => Ok(decoder.carry()),
            _ => decoder.term(&flat.next().expect("the operands were counted").0),
        };
        let (mut destinations, mut sources) = (Values::new(), Values::new());
        for &ty in &operation.destinations {
            let term = next(self, ty)?;
            destinations.push(self.write(term, ty)?);
        }
        if opcode != "cvt" && !self.current.widenings.is_empty() {
            return Err(Error::malformed("the destination is wider than the result"));
        }
        for &ty in &operation.sources {
            let term = next(self, ty)?;
            sources.push(self.read(term, ty)?);
        }
        let operands = Operands {
            mode: operation.mode,
            ..Operands::default()
        };
        let (action, flow) = (
            Action::Lanes(operation.function, operands),
            flow(opcode, sources.last()),
        );
        self.emit(action, &destinations, &sources, flow);
        Ok(())
    }

    fn carry(&mut self) -> Term {
        let known = self.current.carry;
        let register = known.unwrap_or_else(|| self.new_register(Class::Predicate, false));
        Term::Register(*self.current.carry.insert(register))
    }
}
