//! Turns the operands of an instruction into registers and constants of the types that it needs.

use smallvec::{SmallVec, smallvec};

use super::pointers::Flow;
use super::scopes::{Home, Symbol, Variable};
use super::{Decoder, Register, RegisterInfo, Value};
use crate::address::{ARGUMENTS_START, function_address};
use crate::error::{Error, Result};
use crate::form::Type;
use crate::lanes::{LaneFn, Operands};
use crate::program::{Action, Class};
use crate::syntax::{Constant, Operand};

/// One element of an operand, before it has a type.
#[derive(Clone, Copy, Debug)]
pub(super) enum Term {
    Register(Register),
    /// A register that the decoder has computed, which cannot be a destination.
    Computed(Register),
    Constant(Constant),
    Address(u64),
    /// `_`
    Sink,
}

pub(super) type Terms = SmallVec<[Term; 4]>;
pub(super) type Values = SmallVec<[Value; 8]>;

pub(super) const fn narrow(bits: u32) -> Value {
    Value::Constant(bits as u64, Class::Narrow)
}

pub(super) const fn wide(bits: u64) -> Value {
    Value::Constant(bits, Class::Wide)
}

pub(super) fn lanes(function: LaneFn) -> Action {
    Action::Lanes(function, Operands::default())
}

/// The index of the element that the `x` of `v.x` names.
pub(super) fn component(selector: &str) -> Option<usize> {
    ["xr", "yg", "zb", "wa"]
        .iter()
        .position(|names| selector.len() == 1 && names.contains(selector))
}

fn misfit(RegisterInfo { class, bits, .. }: RegisterInfo, ty: Type) -> Error {
    let register = match class {
        Class::Predicate => "a predicate".to_owned(),
        Class::Narrow => format!("a register of {} bits", bits.min(32)),
        Class::Wide => "a register of 64 bits".to_owned(),
    };
    let ty = format!("{ty:?}").to_lowercase();
    Error::malformed(format!("{register} cannot be an operand of type `.{ty}`"))
}

impl<'a> Decoder<'a> {
    /// Emits an instruction that prepares an operand, and returns its result.
    pub(super) fn prepare(&mut self, action: Action, class: Class, sources: &[Value]) -> Register {
        let result = self.new_register(class, true);
        let guard = self.current.guard.take();
        self.emit(action, &[Value::Register(result)], sources, Flow::Copy);
        self.current.guard = guard;
        result
    }

    fn add(&mut self, value: Value, offset: u64) -> Term {
        let class = self.class(value);
        let function = match class {
            Class::Wide => LaneFn::binary(u64::wrapping_add),
            _ => LaneFn::binary(u32::wrapping_add),
        };
        let sources = [value, Value::Constant(offset, class)];
        Term::Computed(self.prepare(lanes(function), class, &sources))
    }

    /// Returns the address of a variable in its own space, plus `offset`.
    fn address_of(&mut self, variable: Variable, offset: u64) -> Term {
        match variable.home {
            Home::Fixed(_, address) => Term::Address(address.wrapping_add(offset)),
            Home::Argument(index) => {
                self.pointers.expose_parameter(index);
                let start = ARGUMENTS_START + self.signature.parameters[index].offset as u64;
                Term::Address(start.wrapping_add(offset))
            }
            Home::Frame(start, node) => {
                self.pointers.expose(node);
                let frame = Value::Register(self.current.frame);
                self.add(frame, offset.wrapping_add(start as u64))
            }
        }
    }

    fn named(&mut self, name: &str) -> Result<Terms> {
        if name == "_" {
            return Ok(smallvec![Term::Sink]);
        }
        let (stem, selector) = match name.split_once('.') {
            Some((stem, selector)) => (stem, Some(selector)),
            None => (name, None),
        };
        Ok(match (self.symbol(stem)?, selector) {
            (Some(Symbol::Registers(first, count)), None) => {
                (first..first + count).map(Term::Register).collect()
            }
            (Some(Symbol::Registers(first, count)), Some(selector))
                if let Some(index) = component(selector).filter(|&it| it < count as usize) =>
            {
                smallvec![Term::Register(first + index as Register)]
            }
            (Some(Symbol::Variable(variable)), None) => smallvec![self.address_of(variable, 0)],
            (Some(Symbol::Function(index)), None) => {
                smallvec![Term::Constant(Constant::Unsigned(function_address(index)))]
            }
            (Some(_), Some(selector)) => {
                return Err(Error::malformed(format!(
                    "`{stem}` has no part `.{selector}`"
                )));
            }
            (None, _) => self.special(stem, selector)?,
        })
    }

    /// Returns the elements of `operand`, of which a vector has several.
    pub(super) fn terms(&mut self, operand: &Operand<'a>) -> Result<Terms> {
        let term = match *operand {
            Operand::Name(name) => return self.named(name),
            Operand::Vector(ref elements) => {
                return elements.iter().map(|element| self.term(element)).collect();
            }
            Operand::Constant(constant) => Term::Constant(constant),
            Operand::Not(name) => {
                let source = Value::Register(self.predicate(name)?);
                let not = LaneFn::new(|lanes| lanes.set_predicate(0, !lanes.predicate(1)));
                Term::Computed(self.prepare(lanes(not), Class::Predicate, &[source]))
            }
            Operand::Displaced(name, offset) | Operand::Element(name, offset) => {
                match (self.symbol(name)?, operand) {
                    (Some(Symbol::Variable(variable)), Operand::Element(..)) => {
                        let offset = offset.wrapping_mul(variable.element_bytes as u64);
                        self.address_of(variable, offset)
                    }
                    (Some(Symbol::Variable(variable)), _) => self.address_of(variable, offset),
                    (Some(Symbol::Registers(register, 1)), Operand::Displaced(..))
                        if self.class(Value::Register(register)) != Class::Predicate =>
                    {
                        self.add(Value::Register(register), offset)
                    }
                    _ => return Err(Error::malformed(format!("`{name}` is not a variable"))),
                }
            }
            _ => return Err(Error::malformed("an operand has a form that is wrong here")),
        };
        Ok(smallvec![term])
    }

    /// Returns the `count` elements of `operand`.
    pub(super) fn vector(&mut self, operand: &Operand<'a>, count: usize) -> Result<Terms> {
        let terms = self.terms(operand)?;
        match terms.len() {
            found if found == count => Ok(terms),
            found => Err(Error::malformed(format!(
                "expected an operand of {count} elements, but found {found}"
            ))),
        }
    }

    pub(super) fn term(&mut self, operand: &Operand<'a>) -> Result<Term> {
        Ok(self.vector(operand, 1)?[0])
    }

    pub(super) fn predicate(&mut self, name: &str) -> Result<Register> {
        match self.symbol(name)? {
            Some(Symbol::Registers(register, 1))
                if self.class(Value::Register(register)) == Class::Predicate =>
            {
                Ok(register)
            }
            _ => Err(Error::malformed(format!("`{name}` is not a predicate"))),
        }
    }

    /// Returns `term` as a source of type `ty`. A register that is wider is truncated.
    pub(super) fn read(&mut self, term: Term, ty: Type) -> Result<Value> {
        let class = Class::of(ty);
        match term {
            Term::Register(register) | Term::Computed(register) => {
                let value = Value::Register(register);
                let info = self.unit.registers[register as usize];
                match (info.class, class) {
                    (found, _) if found == class && info.bits >= ty.bits() => Ok(value),
                    (Class::Wide, Class::Narrow) => {
                        let truncate = lanes(LaneFn::unary(|a: u64| a as u32));
                        Ok(Value::Register(self.prepare(truncate, class, &[value])))
                    }
                    _ => Err(misfit(info, ty)),
                }
            }
            Term::Constant(constant) => Ok(Value::Constant(constant.bits(ty)?, class)),
            Term::Address(address) if address.checked_shr(ty.bits()).unwrap_or(0) == 0 => {
                Ok(Value::Address(address, class))
            }
            Term::Address(_) => Err(Error::unsupported("the variable's address needs 64 bits")),
            Term::Sink => Err(Error::malformed("`_` cannot be a source")),
        }
    }

    /// Returns `term` as a destination of type `ty`. A register that is wider gets the result
    /// extended, once the instruction has been emitted.
    pub(super) fn write(&mut self, term: Term, ty: Type) -> Result<Value> {
        let class = Class::of(ty);
        match term {
            Term::Sink => Ok(self.temporary(class)),
            Term::Register(register) => {
                let info = self.unit.registers[register as usize];
                match (info.class, class) {
                    (found, _) if found == class && info.bits >= ty.bits() => {
                        Ok(Value::Register(register))
                    }
                    (Class::Wide, Class::Narrow) => {
                        let result = self.new_register(class, true);
                        (self.current.widenings).push((register, result, ty.is_signed()));
                        Ok(Value::Register(result))
                    }
                    _ => Err(misfit(info, ty)),
                }
            }
            _ => Err(Error::malformed("a destination must be a register")),
        }
    }

    pub(super) fn widen_results(&mut self) {
        while let Some((to, from, is_signed)) = self.current.widenings.pop() {
            let (to, from) = (Value::Register(to), Value::Register(from));
            self.emit(extension(is_signed), &[to], &[from], Flow::Copy);
        }
    }

    /// Returns `value` with 64 bits, extended by zeros.
    pub(super) fn widened(&mut self, value: Value) -> Value {
        match self.class(value) {
            Class::Wide => value,
            _ => Value::Register(self.prepare(extension(false), Class::Wide, &[value])),
        }
    }

    pub(super) fn source(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Value> {
        let term = self.term(operand)?;
        self.read(term, ty)
    }

    pub(super) fn destination(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Value> {
        let term = self.term(operand)?;
        self.write(term, ty)
    }

    pub(super) fn sources(&mut self, of: &Operand<'a>, ty: Type, count: usize) -> Result<Values> {
        let terms = self.vector(of, count)?;
        terms.into_iter().map(|term| self.read(term, ty)).collect()
    }

    pub(super) fn destinations(
        &mut self,
        of: &Operand<'a>,
        ty: Type,
        count: usize,
    ) -> Result<Values> {
        let terms = self.vector(of, count)?;
        terms.into_iter().map(|term| self.write(term, ty)).collect()
    }

    /// Returns the two destinations of `d|p`, where `|p` may be missing.
    pub(super) fn pair(&mut self, operand: &Operand<'a>, ty: Type) -> Result<[Value; 2]> {
        let (first, second) = match *operand {
            Operand::Pair(first, second) => (&Operand::Name(first), second),
            _ => (operand, "_"),
        };
        Ok([
            self.destination(first, ty)?,
            self.destination(&Operand::Name(second), Type::Pred)?,
        ])
    }
}

fn extension(is_signed: bool) -> Action {
    lanes(match is_signed {
        true => LaneFn::unary(|a: i32| i64::from(a)),
        false => LaneFn::unary(|a: u32| u64::from(a)),
    })
}

/// Returns the value of an operand that must be an integer constant.
pub(super) fn immediate(operand: &Operand<'_>) -> Result<u64> {
    match operand {
        Operand::Constant(constant) => constant.bits(Type::U64),
        _ => Err(Error::malformed("an operand must be a constant")),
    }
}
