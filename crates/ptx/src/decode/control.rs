//! Branches, calls and the stack.

use super::operands::{Term, Values, immediate, wide};
use super::pointers::{CallSite, Flow};
use super::scopes::{Home, Symbol, Variable};
use super::{Decoder, Value, exactly, missing};
use crate::error::{Error, Result};
use crate::form::{Modifiers, Type};
use crate::program::{Action, Call, Callee, Class, Place};
use crate::syntax::{Constant, Declaration, Function, Operand, StateSpace};

/// The arguments or the results of a call.
#[derive(Default)]
struct Actuals {
    places: Vec<Place>,
    /// The values of those that are not in the frame.
    values: Values,
    /// What stands for each in the proof about pointers.
    nodes: Vec<Value>,
}

/// The type of each place that `formals` take. A vector of registers takes several.
fn types(formals: &[Declaration]) -> Vec<Type> {
    let places = |formal: &Declaration| match (formal.space, formal.ty) {
        (StateSpace::Register, Type::B128) => vec![Type::B64; 2 * formal.vector],
        (StateSpace::Register, ty) => vec![ty; formal.vector],
        (_, ty) if formal.size > ty.bytes() || ty == Type::B128 => vec![Type::B64],
        (_, ty) => vec![ty],
    };
    formals.iter().flat_map(places).collect()
}

fn accepts(function: &Function, arguments: &Actuals, results: &Actuals) -> bool {
    types(&function.parameters).len() == arguments.places.len()
        && types(&function.results).len() == results.places.len()
}

impl<'a> Decoder<'a> {
    pub(super) fn branch(
        &mut self,
        is_indexed: bool,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        m.take("uni");
        match operands {
            [Operand::Name(label)] if !is_indexed => {
                self.emit(Action::Branch(self.label(label)?), &[], &[], Flow::None);
            }
            [index, Operand::Name(list)] if is_indexed && m.take("idx") => {
                let (index, targets) = (self.source(index, Type::U32)?, self.targets(list)?);
                self.instructions += targets.len();
                self.emit(Action::BranchIndexed(targets), &[], &[index], Flow::None);
            }
            _ => return Err(Error::malformed("a branch needs a label")),
        }
        Ok(())
    }

    pub(super) fn simple_control(
        &mut self,
        opcode: &str,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        match opcode {
            "nanosleep" => {
                m.take_any(&["u32"]).ok_or_else(|| missing("type"))?;
                let time = self.source(&exactly::<1>(operands)?[0], Type::U32)?;
                self.emit(Action::Sleep, &[], &[time], Flow::None);
            }
            // Launches never overlap here, so there is no earlier grid to wait for.
            "griddepcontrol" => drop(m.take_any(&["wait", "launch_dependents"])),
            // It only signals a profiler.
            "pmevent" => drop(m.take("mask")),
            _ => {
                exactly::<0>(operands)?;
                m.take("uni");
                match opcode {
                    "ret" => self.leave(),
                    "exit" => self.emit(Action::Exit, &[], &[], Flow::None),
                    _ => self.emit(Action::Trap, &[], &[], Flow::None),
                }
            }
        }
        Ok(())
    }

    pub(super) fn stack(
        &mut self,
        opcode: &str,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        m.take("local");
        let ty =
            (m.choose(&[("u32", Type::U32), ("u64", Type::U64)])).ok_or_else(|| missing("type"))?;
        let (action, source) = match (opcode, operands) {
            ("stackrestore", [from]) => {
                let from = self.source(from, Type::U32)?;
                self.emit(Action::StackRestore, &[], &[from], Flow::None);
                return Ok(());
            }
            ("stacksave", [_]) => (Action::StackSave, wide(0)),
            ("alloca", [_, size, align @ ..]) if align.len() < 2 => {
                let align = align.first().map_or(Ok(8), immediate)?;
                if !align.is_power_of_two() || align > 1 << 16 {
                    return Err(Error::malformed(format!("an alignment cannot be {align}")));
                }
                let size = self.source(size, ty)?;
                (Action::Alloca(align as u32), self.widened(size))
            }
            _ => return Err(Error::malformed("it has the wrong number of operands")),
        };
        // A local address has 32 bits, and is extended if its register has 64.
        let to = self.destination(&operands[0], Type::U32)?;
        self.emit(action, &[to], &[source], Flow::None);
        Ok(())
    }

    /// `formals` has the types that constants take, as far as they are known.
    fn actuals(
        &mut self,
        list: &[Operand<'a>],
        formals: &[Type],
        are_results: bool,
    ) -> Result<Actuals> {
        let mut actuals = Actuals::default();
        for operand in list {
            if let Operand::Name(name) = operand
                && let Some(Symbol::Variable(Variable { home, size, .. })) = self.symbol(name)?
                && let Home::Frame(offset, Some(node)) = home
            {
                actuals.places.push(Place::Frame { offset, size });
                actuals.nodes.push(Value::Register(node));
                continue;
            }
            for term in self.terms(operand)? {
                let ty = match (formals.get(actuals.places.len()), term) {
                    (_, Term::Register(register)) => match self.class(Value::Register(register)) {
                        Class::Predicate => Type::Pred,
                        Class::Narrow => Type::B8,
                        Class::Wide => Type::B64,
                    },
                    (Some(&ty), _) => ty,
                    (None, Term::Constant(Constant::Single(_))) => Type::F32,
                    (None, _) => Type::B64,
                };
                let value = match are_results {
                    true => self.write(term, ty)?,
                    false => self.read(term, ty)?,
                };
                actuals.places.push(Place::Register(Class::of(ty)));
                actuals.values.push(value);
                actuals.nodes.push(value);
            }
        }
        Ok(actuals)
    }

    pub(super) fn call(&mut self, m: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Result<()> {
        m.take("uni");
        let (results, rest) = match operands {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            _ => (&[][..], operands),
        };
        let (target, arguments) = match rest {
            [target, Operand::List(list)] | [target, Operand::List(list), _] => (target, &list[..]),
            [target] | [target, Operand::Name(_)] => (target, &[][..]),
            _ => {
                return Err(Error::malformed(
                    "a call needs a function and its arguments",
                ));
            }
        };
        let direct = match target {
            Operand::Name(name) if let Some(Symbol::Function(it)) = self.symbol(name)? => Some(it),
            _ => None,
        };
        let functions = &self.image.outline.functions;
        let formals = direct.map(|index| types(&functions[index].parameters));
        let arguments = self.actuals(arguments, &formals.unwrap_or_default(), false)?;
        let results = self.actuals(results, &[], true)?;

        let (pointer, candidates) = match direct {
            Some(index) if accepts(&functions[index], &arguments, &results) => {
                (wide(0), vec![index])
            }
            Some(index) => {
                let name = &functions[index].name;
                return Err(Error::malformed(format!(
                    "the call does not match `{name}`"
                )));
            }
            None => {
                let fits = |function: &Function| {
                    !function.is_kernel
                        && function.body.is_some()
                        && accepts(function, &arguments, &results)
                };
                let mut candidates = self.image.pointed_to().to_vec();
                let places = |&index: &usize| {
                    functions[index].parameters.len() + functions[index].results.len()
                };
                self.instructions +=
                    (candidates.len() + candidates.iter().map(places).sum::<usize>()) / 8;
                candidates.retain(|&index| fits(&functions[index]));
                (self.source(target, Type::U64)?, candidates)
            }
        };
        let callees = candidates.into_iter().map(|index| self.callee(index));
        let callees = callees.collect::<Result<Vec<_>>>()?;
        for callee in &callees {
            if let &Callee::Function(index) = callee {
                self.current.body.callees.push(index);
            }
        }
        let call = Call {
            callee: direct.map(|_| callees[0]),
            arguments: arguments.places,
            results: results.places,
        };
        let mut sources = Values::from_iter([Value::Register(self.current.frame), pointer]);
        sources.extend(arguments.values);
        self.emit(
            Action::Call(Box::new(call)),
            &results.values,
            &sources,
            Flow::None,
        );
        self.pointers.call(CallSite {
            callees,
            is_indirect: direct.is_none(),
            arguments: arguments.nodes,
            results: results.nodes,
        });
        Ok(())
    }
}
