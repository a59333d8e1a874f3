//! Runs single instructions on a register file of their own.

mod edges;
mod floats;
mod integers;

use fastrand::Rng;

use super::{Operand, Operation, Syntax, decode};
use crate::error::{Error, Result};
use crate::form::{Modifiers, Type};
use crate::lanes::{MAX_OPERANDS, Operands, Registers, Row, SPARE_ROWS, Slot, WARP, by_lane};

/// A decoded instruction.
struct Instruction {
    mnemonic: String,
    operation: Operation,
}

impl Instruction {
    /// Decodes an instruction with one destination and no decorated operand.
    fn new(mnemonic: &str) -> Self {
        Self::with_operands(mnemonic, 1, &[]).unwrap_or_else(|error| panic!("{mnemonic}: {error}"))
    }

    /// Decodes an instruction, and refuses what is left of it, as the decoder does.
    fn with_operands(
        mnemonic: &str,
        destinations: usize,
        operands: &[Operand<'_>],
    ) -> Result<Self> {
        let (opcode, modifiers) = Modifiers::split(mnemonic);
        let mut syntax = Syntax {
            opcode,
            modifiers,
            destinations,
            operands: operands.into(),
        };
        let operation = decode(&mut syntax)?.ok_or_else(|| Error::unsupported("unknown opcode"))?;
        syntax.modifiers.finish()?;
        if syntax
            .operands
            .iter()
            .any(|operand| operand.selector.is_some() || operand.is_negated)
        {
            return Err(Error::malformed("a selector or a sign is left"));
        }
        Ok(Self {
            mnemonic: mnemonic.to_owned(),
            operation,
        })
    }

    /// Returns the destinations for each case's sources.
    ///
    /// Each warp of cases runs under a mask and then its complement. Every bit that an instruction
    /// must ignore is random, and every bit that it must leave is checked.
    fn run(&self, cases: &[Vec<u64>]) -> Vec<Vec<u64>> {
        let Operation {
            function,
            destinations,
            sources,
            mode,
        } = &self.operation;
        let slots = std::array::from_fn(|operand| Slot((2 * operand * size_of::<Row>()) as u32));
        let operands = Operands { slots, mode: *mode };
        let mut rng = Rng::with_seed(1);
        let mut results = Vec::new();
        for (index, warp) in cases.chunks(WARP).enumerate() {
            let mut file = [Row([0; WARP]); 2 * MAX_OPERANDS + SPARE_ROWS];
            for row in &mut file[..2 * destinations.len()] {
                row.0 = by_lane(|_| rng.u32(..));
            }
            // SAFETY: Only this view uses `file`, and the slots are two rows apart within it.
            let registers = unsafe { Registers::new(file.as_mut_ptr(), std::ptr::null()) };
            for (source, &ty) in sources.iter().enumerate() {
                let values = by_lane(|lane| match warp.get(lane) {
                    Some(case) => case[source] & mask(ty) | rng.u64(..) & !mask(ty),
                    None => rng.u64(..),
                });
                write(registers, slots[destinations.len() + source], ty, values);
            }
            let read_all = || -> Vec<_> {
                let types = destinations.iter().zip(slots);
                types.map(|(&ty, slot)| read(registers, slot, ty)).collect()
            };
            let first = if index % 2 == 0 {
                rng.u32(..)
            } else {
                u32::MAX
            };
            for active in [first, !first] {
                let before = read_all();
                function.call(registers, &operands, active);
                for (before, after) in before.iter().zip(read_all()) {
                    let kept = |lane: usize| active >> lane & 1 != 0 || before[lane] == after[lane];
                    assert!((0..WARP).all(kept), "{} wrote an idle lane", self.mnemonic);
                }
            }
            let values = read_all();
            results.extend((0..warp.len()).map(|lane| {
                let types = values.iter().zip(destinations);
                types
                    .map(|(values, &ty)| values[lane] & self.defined_bits(ty))
                    .collect()
            }));
        }
        results
    }

    /// Returns the bits of a destination that may be read. Only `cvt` fills a wider register.
    fn defined_bits(&self, ty: Type) -> u64 {
        mask(ty)
            | if self.mnemonic.starts_with("cvt") {
                mask(Type::B32)
            } else {
                0
            }
    }

    /// Compares the only destination with `reference`, in as many cases as `CASES` says.
    fn check(&self, source: impl Fn(&mut Rng, Type) -> u64, reference: impl Fn(&[u64]) -> u64) {
        let defined = self.defined_bits(self.operation.destinations[0]);
        let cases = self.cases(source);
        for (case, result) in cases.iter().zip(self.run(&cases)) {
            let (result, expected) = (result[0], reference(case) & defined);
            assert!(
                result == expected,
                "{} of {case:x?} gave {result:#x}, not {expected:#x}",
                self.mnemonic
            );
        }
    }

    fn cases(&self, source: impl Fn(&mut Rng, Type) -> u64) -> Vec<Vec<u64>> {
        let mut rng = Rng::with_seed(self.mnemonic.bytes().map(u64::from).sum());
        let sources = &self.operation.sources;
        let mut case = || {
            sources
                .iter()
                .map(|&ty| source(&mut rng, ty) & mask(ty))
                .collect()
        };
        (0..CASES).map(|_| case()).collect()
    }
}

/// The number of seeded cases for each form.
const CASES: usize = 2048;

fn mask(ty: Type) -> u64 {
    u64::MAX >> (64 - ty.bits())
}

fn read(registers: Registers, slot: Slot, ty: Type) -> [u64; WARP] {
    match ty.bits() {
        1 => by_lane(|lane| u64::from(registers.predicate(slot) >> lane & 1)),
        64 => registers.get(slot),
        _ => registers.get::<u32>(slot).map(u64::from),
    }
}

fn write(registers: Registers, slot: Slot, ty: Type, values: [u64; WARP]) {
    match ty.bits() {
        1 => registers.set_predicate(
            slot,
            !0,
            crate::lanes::mask_of(|lane| values[lane] & 1 != 0),
        ),
        64 => registers.set(slot, !0, values),
        _ => registers.set(slot, !0, values.map(|value| value as u32)),
    }
}

/// Returns bits that are often in long runs, where carries, ties and limits are found.
fn patterned_bits(rng: &mut Rng, bits: u32) -> u64 {
    let (low, high) = (rng.u32(..=bits), rng.u32(..=bits));
    let run = u64::MAX.unbounded_shl(low) ^ u64::MAX.unbounded_shl(high);
    let value = match rng.u8(..6) {
        0 => rng.u64(..),
        1 => rng.u64(..) & run,
        2 => rng.u64(..) | run,
        3 => run,
        4 => 1_u64
            .unbounded_shl(low)
            .wrapping_add_signed(rng.i64(-2..=2)),
        _ => rng.i64(-3..70) as u64,
    };
    value & u64::MAX >> (64 - bits)
}

/// Returns the value of an integer of type `ty`.
fn value(ty: Type, bits: u64) -> i128 {
    let is_negative = ty.is_signed() && bits >> (ty.bits() - 1) != 0;
    i128::from(bits) - (i128::from(is_negative) << ty.bits())
}

/// Returns the value of type `ty` that is nearest to `value`.
fn saturate(ty: Type, value: i128) -> i128 {
    match ty.is_signed() {
        true => value.clamp(-1 << (ty.bits() - 1), (1 << (ty.bits() - 1)) - 1),
        false => value.clamp(0, (1 << ty.bits()) - 1),
    }
}

/// Pairs each name with its type.
fn types(names: &str) -> impl Iterator<Item = (&str, Type)> {
    names
        .split(' ')
        .map(|name| (name, Type::named(name).unwrap()))
}

const INTEGERS: &str = "u8 s8 u16 s16 u32 s32 u64 s64";
