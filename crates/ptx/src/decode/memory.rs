//! Loads, stores, atomics and fences.

use super::moves::{SPACES, copy, element_type};
use super::operands::{Term, wide};
use super::pointers::Flow;
use super::scopes::{Home, Symbol};
use super::{Decoder, Register, Value, exactly, missing, wrong_count};
use crate::address::{ARGUMENTS_START, Space};
use crate::error::{Error, Result};
use crate::form::{Modifiers, Type};
use crate::program::{Access, Action, Atomic, Class};
use crate::syntax::Operand;

const SCOPES: &[&str] = &["cta", "cluster", "gpu", "sys"];

/// These choose only how a GPU's caches behave.
const CACHE_HINTS: &[&str] = &[
    "ca",
    "cg",
    "cs",
    "lu",
    "cv",
    "wb",
    "wt",
    "nc",
    "L1::evict_normal",
    "L1::evict_unchanged",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
    "L2::evict_normal",
    "L2::evict_first",
    "L2::evict_last",
    "L2::evict_unchanged",
    "L2::64B",
    "L2::128B",
    "L2::256B",
];

pub(super) const ATOMICS: &[(&str, Atomic)] = &[
    ("add", Atomic::Add),
    ("min", Atomic::Min),
    ("max", Atomic::Max),
    ("and", Atomic::And),
    ("or", Atomic::Or),
    ("xor", Atomic::Xor),
    ("inc", Atomic::Increment),
    ("dec", Atomic::Decrement),
    ("exch", Atomic::Exchange),
    ("cas", Atomic::CompareAndSwap),
];

/// An operand in brackets.
pub(super) struct Location {
    pub(super) access: Access,
    pub(super) base: Value,
    /// The index of the kernel's parameter, if that is what it names.
    argument: Option<usize>,
    /// The node in the proof about pointers, if it names a `.param` of a call or a function.
    node: Option<Register>,
}

/// Takes the state space, the semantics and the scope. The rest of the access is left to fill in.
pub(super) fn access(modifiers: &mut Modifiers<'_>, ty: Type, count: usize) -> Access {
    let semantics = [
        "weak", "volatile", "relaxed", "acquire", "release", "acq_rel",
    ];
    let semantics = modifiers.take_any(&semantics);
    modifiers.take("mmio");
    modifiers.take_any(SCOPES);
    Access {
        space: modifiers.choose(SPACES).unwrap_or(Space::Generic),
        is_wide: true,
        offset: 0,
        ty,
        count: count as u8,
        is_strong: !matches!(semantics, None | Some("weak")),
        releases: matches!(semantics, Some("release" | "acq_rel")),
    }
}

/// Takes the hints for caches, and returns the operands without the cache policy.
pub(super) fn without_hints<'o, 'a>(
    m: &mut Modifiers<'_>,
    operands: &'o [Operand<'a>],
) -> &'o [Operand<'a>] {
    while m.take_any(CACHE_HINTS).is_some() {}
    let policies = usize::from(m.take("L2::cache_hint"));
    &operands[..operands.len().saturating_sub(policies)]
}

fn data_access(modifiers: &mut Modifiers<'_>) -> Result<Access> {
    let (ty, count) = element_type(modifiers)?;
    if ty == Type::Pred || ty.bytes() * count > 32 {
        return Err(missing("type"));
    }
    Ok(access(modifiers, ty, count))
}

impl<'a> Decoder<'a> {
    pub(super) fn location(
        &mut self,
        mut access: Access,
        operand: &Operand<'a>,
    ) -> Result<Location> {
        let (name, mut offset) = match *operand {
            Operand::Address(name, offset) => (name, offset),
            Operand::Element(name, index) => (Some(name), index),
            _ => return Err(Error::malformed("an address must be in brackets")),
        };
        let (mut argument, mut node) = (None, None);
        let base = match name
            .map(|name| Ok((name, self.symbol(name)?)))
            .transpose()?
        {
            None => wide(0),
            Some((name, Some(Symbol::Variable(variable)))) => {
                if let Operand::Element(..) = operand {
                    offset = offset.wrapping_mul(variable.element_bytes as u64);
                }
                let (space, base, start) = match variable.home {
                    Home::Fixed(space, address) => (space, Value::Address(address, Class::Wide), 0),
                    Home::Argument(index) => {
                        argument = Some(index);
                        let start = self.signature.parameters[index].offset;
                        (Space::Param, wide(ARGUMENTS_START), start)
                    }
                    Home::Frame(start, its_node) => {
                        node = its_node;
                        (Space::Local, Value::Register(self.current.frame), start)
                    }
                };
                let is_parameter = node.is_some() && access.space == Space::Param;
                if ![Space::Generic, space].contains(&access.space) && !is_parameter {
                    return Err(Error::malformed(format!(
                        "`{name}` is in another state space"
                    )));
                }
                (access.space, offset) = (space, offset.wrapping_add(start as u64));
                base
            }
            Some((name, _)) => match (self.term(&Operand::Name(name))?, operand) {
                (Term::Register(register), Operand::Address(..))
                    if self.class(Value::Register(register)) != Class::Predicate =>
                {
                    Value::Register(register)
                }
                _ => return Err(Error::malformed(format!("`{name}` is not an address"))),
            },
        };
        (access.offset, access.is_wide) = (offset, self.class(base) == Class::Wide);
        Ok(Location {
            access,
            base,
            argument,
            node,
        })
    }

    /// Tells the proof about pointers that `values` are written to `location`.
    pub(super) fn note_write(&mut self, location: &Location, values: &[Value]) {
        if let Some(node) = location.node {
            return (self.pointers).flow(Flow::Pack, &[Value::Register(node)], values);
        }
        if matches!(location.access.space, Space::Generic | Space::Global) {
            self.pointers.write_through(location.base);
        }
        self.pointers.escape(values);
    }

    pub(super) fn load(&mut self, m: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Result<()> {
        let access = data_access(m)?;
        let [to, from] = exactly(without_hints(m, operands))?;
        let Location {
            access,
            base,
            argument,
            node,
        } = self.location(access, from)?;
        let to = self.destinations(to, access.ty, access.count.into())?;
        let (offset, bytes) = (access.offset as usize, access.bytes());
        let is_valid = offset.is_multiple_of(bytes)
            && offset.saturating_add(bytes) <= self.signature.parameter_bytes;
        match (argument, node) {
            (Some(_), _) if is_valid => {
                for (nth, &to) in to.iter().enumerate() {
                    let offset = offset + nth * access.ty.bytes();
                    let flow = self.argument_flow(offset, access.ty.bytes());
                    self.emit(Action::Argument(offset as u32, access.ty), &[to], &[], flow);
                }
            }
            (_, Some(node)) => {
                self.emit(Action::Load(access), &to, &[base], Flow::None);
                self.pointers
                    .flow(Flow::Copy, &to, &[Value::Register(node)]);
            }
            _ => self.emit(Action::Load(access), &to, &[base], Flow::Loaded),
        }
        Ok(())
    }

    fn argument_flow(&self, offset: usize, bytes: usize) -> Flow {
        let parameters = &self.signature.parameters;
        let index = parameters.partition_point(|it| it.offset + it.size <= offset);
        match parameters[index].size {
            ..8 => Flow::None,
            size => Flow::Parameter(index, size == 8 && bytes == 8),
        }
    }

    pub(super) fn store(&mut self, m: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Result<()> {
        if m.take("const") {
            return Err(Error::malformed("constant memory cannot be written"));
        }
        let access = data_access(m)?;
        let [to, from] = exactly(without_hints(m, operands))?;
        let location = self.location(access, to)?;
        let mut sources = self.sources(from, access.ty, access.count.into())?;
        self.note_write(&location, &sources);
        sources.push(location.base);
        self.emit(Action::Store(location.access), &[], &sources, Flow::None);
        Ok(())
    }

    pub(super) fn atomic(
        &mut self,
        has_result: bool,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        use {Atomic::*, Type::*};
        let atomic = m.choose(ATOMICS).ok_or_else(|| missing("operation"))?;
        let ty = m.take_type()?;
        let is_valid = match (atomic, ty) {
            (Add, F16 | F16x2 | Bf16 | Bf16x2) => m.take("noftz"),
            (Add, F32 | F64) | (Increment | Decrement, U32) => true,
            (Add | Min | Max, U32 | S32 | U64 | S64) | (And | Or | Xor, B32 | B64) => true,
            (Exchange, B32 | B64) | (CompareAndSwap, B16 | B32 | B64) => has_result,
            _ => false,
        };
        if !is_valid {
            return Err(missing("type"));
        }
        let access = access(m, ty, 1);
        let operands = without_hints(m, operands);
        let count = 2 + usize::from(has_result) + usize::from(atomic == CompareAndSwap);
        if operands.len() != count {
            return Err(wrong_count(count, operands.len()));
        }
        let (result, operands) = operands.split_at(has_result.into());
        let location = self.location(access, &operands[0])?;
        let b = self.source(&operands[1], ty)?;
        let c = operands.get(2).map_or(Ok(b), |c| self.source(c, ty))?;
        let to = self.destination(result.first().unwrap_or(&Operand::Name("_")), ty)?;
        self.note_write(&location, &[b, c]);
        let action = Action::Atomic(location.access, atomic, has_result);
        self.emit(action, &[to], &[b, c, location.base], Flow::Loaded);
        Ok(())
    }

    pub(super) fn fence(&mut self, m: &mut Modifiers<'_>) -> Result<()> {
        // The interpreter reaches all memory in one way, so a fence between proxies is a plain one.
        if m.take("proxy") {
            m.take_any(&["alias", "async"])
                .ok_or_else(|| missing("proxy"))?;
            m.choose(SPACES);
        } else {
            m.take_any(&["sc", "acq_rel", "acquire", "release"]);
            (m.take_any(SCOPES).or_else(|| m.take_any(&["gl"]))).ok_or_else(|| missing("scope"))?;
        }
        self.emit(Action::Fence, &[], &[], Flow::None);
        Ok(())
    }

    /// Decodes the instructions that only advise a GPU's caches.
    pub(super) fn cache_hint(
        &mut self,
        opcode: &str,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        without_hints(m, operands);
        let hinted = access(m, Type::B8, 1);
        m.take_any(&["L1", "L2"]);
        // On a GPU, what has been discarded has no defined value any more.
        if opcode == "discard" {
            let address = operands.first().ok_or_else(|| wrong_count(2, 0))?;
            let location = self.location(hinted, address)?;
            self.note_write(&location, &[]);
        }
        if opcode == "createpolicy" {
            m.take_any(&["range", "fractional", "cvt"]);
            let ty = m.take_type()?;
            let to = self.destination(operands.first().ok_or_else(|| wrong_count(1, 0))?, ty)?;
            let zero = Value::Constant(0, Class::of(ty));
            self.emit(copy(Class::of(ty)), &[to], &[zero], Flow::None);
        }
        Ok(())
    }
}
