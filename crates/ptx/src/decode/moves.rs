//! `mov` with its packing and unpacking, and the conversion and testing of addresses.

use super::operands::{Term, Terms, Values, lanes, wide};
use super::pointers::Flow;
use super::{Decoder, Value, exactly, missing};
use crate::address::{Space, WINDOW_BITS};
use crate::error::{Error, Result};
use crate::form::{Modifiers, Type};
use crate::lanes::{Lane, LaneFn, by_lane, mask_of};
use crate::program::{Action, Class};
use crate::syntax::Operand;

/// The modifiers that name a state space.
pub(super) const SPACES: &[(&str, Space)] = &[
    ("global", Space::Global),
    ("const", Space::Global),
    ("shared", Space::Shared),
    ("shared::cta", Space::Shared),
    ("local", Space::Local),
    ("param", Space::Param),
    ("param::entry", Space::Param),
    ("param::func", Space::Param),
];

/// Takes the type of an instruction that moves data, and the number of its elements. A `.b128`
/// counts as two of `.b64`.
pub(super) fn element_type(modifiers: &mut Modifiers<'_>) -> Result<(Type, usize)> {
    let count = modifiers.choose(&[("v2", 2), ("v4", 4), ("v8", 8)]);
    Ok(match (modifiers.take_type()?, count) {
        (Type::B128, None) => (Type::B64, 2),
        (Type::B128, _) => return Err(missing("type")),
        (ty, count) => (ty, count.unwrap_or(1)),
    })
}

pub(super) fn copy(class: Class) -> Action {
    lanes(match class {
        Class::Predicate => LaneFn::new(|lanes| lanes.set_predicate(0, lanes.predicate(1))),
        Class::Narrow => LaneFn::unary(|a: u32| a),
        Class::Wide => LaneFn::unary(|a: u64| a),
    })
}

/// Joins `N` parts of type `P`, of which the first is the lowest.
fn pack<W: Lane, P: Lane, const N: usize>() -> LaneFn {
    LaneFn::new(
        #[inline(always)]
        |lanes| {
            let mut whole = [0; 32];
            for part in 0..N {
                let (values, shift) = (lanes.get::<P>(1 + part), 8 * size_of::<P>() * part);
                whole = by_lane(|lane| whole[lane] | values[lane].to_register() << shift);
            }
            lanes.set(0, by_lane(|lane| W::from_register(whole[lane])));
        },
    )
}

fn unpack<W: Lane, P: Lane, const N: usize>() -> LaneFn {
    LaneFn::new(
        #[inline(always)]
        |lanes| {
            let whole = lanes.get::<W>(N);
            for part in 0..N {
                let shift = 8 * size_of::<P>() * part;
                lanes.set(
                    part,
                    by_lane(|lane| P::from_register(whole[lane].to_register() >> shift)),
                );
            }
        },
    )
}

/// Returns the type of the parts, and the functions that pack and unpack them.
fn packing(ty: Type, parts: usize) -> Result<(Type, [LaneFn; 2])> {
    fn both<W: Lane, P: Lane, const N: usize>() -> [LaneFn; 2] {
        [pack::<W, P, N>(), unpack::<W, P, N>()]
    }
    Ok(match (ty.bits(), parts) {
        (16, 2) => (Type::B8, both::<u16, u8, 2>()),
        (32, 2) => (Type::B16, both::<u32, u16, 2>()),
        (32, 4) => (Type::B8, both::<u32, u8, 4>()),
        (64, 2) => (Type::B32, both::<u64, u32, 2>()),
        (64, 4) => (Type::B16, both::<u64, u16, 4>()),
        _ => return Err(Error::malformed("the vector does not fit the type")),
    })
}

impl<'a> Decoder<'a> {
    pub(super) fn mov(&mut self, m: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Result<()> {
        let (ty, count) = element_type(m)?;
        let [to, from] = exactly(operands)?;
        let (to, mut from) = (self.terms(to)?, self.terms(from)?);
        let (to_parts, from_parts) = (to.len() / count, from.len() / count);
        if to.len() % count + from.len() % count != 0 || to_parts.min(from_parts) != 1 {
            return Err(Error::malformed(
                "the operands have the wrong number of elements",
            ));
        }
        if count > 1 {
            // One element's destination may be another's source.
            for term in &mut from {
                if let Term::Register(register) = *term {
                    let value = Value::Register(register);
                    let class = self.class(value);
                    *term = Term::Computed(self.prepare(copy(class), class, &[value]));
                }
            }
        }
        for (to, from) in to.chunks(to_parts).zip(from.chunks(from_parts)) {
            self.move_element(ty, to.into(), from.into())?;
        }
        Ok(())
    }

    fn move_element(&mut self, ty: Type, to: Terms, from: Terms) -> Result<()> {
        let (action, to_type, from_type, flow) = match (to.len(), from.len()) {
            (1, 1) => (copy(Class::of(ty)), ty, ty, Flow::Copy),
            (1, parts) => {
                let (part, [pack, _]) = packing(ty, parts)?;
                (lanes(pack), ty, part, Flow::Pack)
            }
            (parts, _) => {
                let (part, [_, unpack]) = packing(ty, parts)?;
                (lanes(unpack), part, ty, Flow::Copy)
            }
        };
        let sources: Result<Values> = from.iter().map(|&it| self.read(it, from_type)).collect();
        let results: Result<Values> = to.iter().map(|&it| self.write(it, to_type)).collect();
        self.emit(action, &results?, &sources?, flow);
        Ok(())
    }

    pub(super) fn cvta(&mut self, m: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Result<()> {
        let is_from_generic = m.take("to");
        let space = m.choose(SPACES).ok_or_else(|| missing("state space"))?;
        m.take_any(&["u64"]).ok_or_else(|| missing("type"))?;
        let [to, from] = exactly(operands)?;
        let (from, to) = (
            self.source(from, Type::U64)?,
            self.destination(to, Type::U64)?,
        );
        let (function, flow) = match (space, is_from_generic) {
            (Space::Global, _) => {
                self.emit(copy(Class::Wide), &[to], &[from], Flow::Copy);
                return Ok(());
            }
            (_, true) => (LaneFn::binary(u64::wrapping_sub), Flow::Copy),
            (Space::Param, false) => {
                let to_generic = |address: u64, _: u64| {
                    let (space, address) = Space::Param.resolve(address);
                    address.wrapping_add(space.window())
                };
                (LaneFn::binary(to_generic), Flow::Base)
            }
            (_, false) => (LaneFn::binary(u64::wrapping_add), Flow::Base),
        };
        self.emit(lanes(function), &[to], &[from, wide(space.window())], flow);
        Ok(())
    }

    pub(super) fn isspacep(
        &mut self,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        // An address is in the space if it is in the first range and not in the second.
        let constants = self.image.constants.clone();
        let (within, without) = if m.take("const") {
            (constants, 0..0)
        } else {
            let space = m.choose(SPACES).ok_or_else(|| missing("state space"))?;
            (
                space.window()..space.window() + (1 << WINDOW_BITS),
                constants,
            )
        };
        let [to, from] = exactly(operands)?;
        let (from, to) = (
            self.source(from, Type::U64)?,
            self.destination(to, Type::Pred)?,
        );
        let test = LaneFn::new(|lanes| {
            let address = lanes.get::<u64>(1);
            let [a, b, c, d] = [2, 3, 4, 5].map(|operand| lanes.get::<u64>(operand)[0]);
            let is_in = |address| (a..b).contains(address) && !(c..d).contains(address);
            lanes.set_predicate(0, mask_of(|lane| is_in(&address[lane])));
        });
        let [a, b, c, d] = [within.start, within.end, without.start, without.end].map(wide);
        self.emit(lanes(test), &[to], &[from, a, b, c, d], Flow::None);
        Ok(())
    }
}
