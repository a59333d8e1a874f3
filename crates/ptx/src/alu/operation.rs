//! An instruction before and after decoding, and the ways to build its function.
//!
//! A common form has a function of its own, which the compiler vectorises. Each such function is
//! compiled twice and unrolled, so a rare form instead gives [`Operation::scalar`] a function of one
//! lane. Modifiers that are not worth a function of their own reach it in a [`Mode`].

use bytemuck::{CheckedBitPattern, NoUninit};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::form::{Modifiers, Type};
use crate::lanes::{Lane, LaneFn, Lanes, MAX_OPERANDS, WARP, by_lane, each};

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

impl Syntax<'_> {
    /// Takes the next type, which must be one of `allowed`.
    pub(super) fn take_type(&mut self, allowed: &[Type]) -> Result<Type> {
        let ty = self.modifiers.take_type()?;
        if allowed.contains(&ty) {
            Ok(ty)
        } else {
            Err(wrong_type(ty))
        }
    }

    /// Takes one of the modifiers in `table`, of which the instruction needs one.
    pub(super) fn require<T: Copy>(&mut self, table: &[(&str, T)]) -> Result<T> {
        self.modifiers.choose(table).ok_or_else(|| {
            let names: Vec<_> = table.iter().map(|(name, _)| format!("`.{name}`")).collect();
            Error::unsupported(format!("it needs the modifier {}", names.join(" or ")))
        })
    }

    /// Takes `.clamp` or `.wrap`, and tells whether it was `.clamp`.
    pub(super) fn take_clamp(&mut self) -> Result<bool> {
        self.require(&[("clamp", true), ("wrap", false)])
    }
}

/// Returns the error for a type that an instruction does not have.
pub(super) fn wrong_type(ty: Type) -> Error {
    let name = format!("{ty:?}").to_lowercase();
    Error::unsupported(format!("the type `.{name}` is not supported here"))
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
    /// What [`Lanes::mode`] returns to `function`.
    pub(crate) mode: u64,
}

/// Plain data of up to 7 bytes, which the decoder passes to an instruction's function.
pub(super) trait Mode: NoUninit + CheckedBitPattern {
    /// Returns what [`Operation::with`] was given.
    #[inline(always)]
    fn of(lanes: Lanes<'_>) -> Self {
        bytemuck::checked::pod_read_unaligned(&lanes.mode().to_le_bytes()[..size_of::<Self>()])
    }
}

impl<T: NoUninit + CheckedBitPattern> Mode for T {}

/// The last byte of a scalar function's mode has a bit for each operand that is 64 bits wide, and
/// then one that marks the end of the operands.
const SHAPE_SHIFT: u32 = 56;

impl Operation {
    pub(crate) fn new(function: LaneFn, destinations: &[Type], sources: &[Type]) -> Self {
        Self {
            function,
            destinations: destinations.into(),
            sources: sources.into(),
            mode: 0,
        }
    }

    /// Makes an operation whose destination and `sources` sources all have one type.
    pub(super) fn uniform(function: LaneFn, ty: Type, sources: usize) -> Self {
        Self::new(function, &[ty], &[ty; 3][..sources])
    }

    /// Passes `mode` to the function.
    pub(super) fn with<M: Mode>(mut self, mode: M) -> Self {
        const { assert!(size_of::<M>() <= SHAPE_SHIFT as usize / 8) };
        let mut bytes = [0; 8];
        bytes[..size_of::<M>()].copy_from_slice(bytemuck::bytes_of(&mode));
        self.mode = u64::from_le_bytes(bytes);
        self
    }

    /// Makes an operation that calls `f` for each active lane, with the bits of up to four sources.
    pub(super) fn scalar<M: Mode>(
        destination: Type,
        sources: &[Type],
        mode: M,
        f: impl Fn(M, [u64; 4]) -> u64 + Copy,
    ) -> Self {
        let function = LaneFn::new(
            #[inline(always)]
            move |lanes| {
                let (mode, mut sources) = (M::of(lanes), [[0; WARP]; 4]);
                read_sources(lanes, &mut sources);
                let [a, b, c, d] = &mut sources;
                for lane in each(lanes.mask) {
                    a[lane] = f(mode, [a[lane], b[lane], c[lane], d[lane]]);
                }
                write_result(lanes, a);
            },
        );
        let mut operation = Self::new(function, &[destination], sources).with(mode);
        let types = sources.iter().rev().chain([&destination]);
        let shape = types.fold(1, |shape, ty| shape << 1 | u64::from(ty.bits() == 64));
        operation.mode |= shape << SHAPE_SHIFT;
        operation
    }
}

#[inline(never)]
fn read_sources(lanes: Lanes<'_>, sources: &mut [[u64; WARP]; 4]) {
    let shape = lanes.mode() >> SHAPE_SHIFT;
    for (operand, source) in (1..shape.ilog2() as usize).zip(sources) {
        *source = get_bits(lanes, operand, shape >> operand & 1 != 0);
    }
}

#[inline(never)]
fn write_result(lanes: Lanes<'_>, result: &[u64; WARP]) {
    set_bits(lanes, lanes.mode() >> SHAPE_SHIFT & 1 != 0, *result);
}

/// Reads a register whose width is known only at run time.
#[inline(always)]
pub(super) fn get_bits(lanes: Lanes<'_>, operand: usize, is_wide: bool) -> [u64; WARP] {
    if is_wide {
        return lanes.get(operand);
    }
    let narrow = lanes.get::<u32>(operand);
    by_lane(|lane| narrow[lane].into())
}

/// Writes the first destination, whose width is known only at run time.
#[inline(always)]
pub(super) fn set_bits(lanes: Lanes<'_>, is_wide: bool, bits: [u64; WARP]) {
    match is_wide {
        true => lanes.set(0, bits),
        false => lanes.set(0, by_lane(|lane| bits[lane] as u32)),
    }
}

/// Makes a vectorised function of a mode and `N` sources of one width.
pub(super) fn with_mode<M: Mode, T: Lane, const N: usize>(
    f: impl Fn(M, [T; N]) -> T + Copy,
) -> LaneFn {
    LaneFn::new(
        #[inline(always)]
        move |lanes| {
            let mode = M::of(lanes);
            let mut sources = [[T::default(); WARP]; N];
            for (index, source) in sources.iter_mut().enumerate() {
                *source = lanes.get(1 + index);
            }
            let mut results = [T::default(); WARP];
            for (lane, result) in results.iter_mut().enumerate() {
                let mut values = [T::default(); N];
                for (value, source) in values.iter_mut().zip(&sources) {
                    *value = source[lane];
                }
                *result = f(mode, values);
            }
            lanes.set(0, results);
        },
    )
}
