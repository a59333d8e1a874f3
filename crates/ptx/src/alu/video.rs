//! The video instructions, which work on the bytes and the half-words of 32-bit registers.
//!
//! They follow the ISA's text. GPUs since sm_70 have no scalar video instructions, and the code that
//! ptxas puts in their place departs from that text for `.min` and `.max`, a merge into `.h1`, a
//! merge with `.sat`, `vshl.sat`, and `vmad` with `.sat` or a scale. The SIMD forms agree with it.

use bytemuck::{CheckedBitPattern, NoUninit};

use super::compare::{INTEGER_RELATIONS, holds};
use super::operation::{Operation, Syntax};
use super::width::Width;
use crate::error::{Error, Result};
use crate::form::Type::{self, S32, U32};

/// What a video instruction does to each pair of elements: one of the constants below, or `SET`
/// with a relation in its low bits.
#[derive(Clone, Copy, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(transparent)]
struct Function(u8);

impl Function {
    const ADD: Self = Self(0);
    const SUB: Self = Self(1);
    const ABS_DIFF: Self = Self(2);
    const MIN: Self = Self(3);
    const MAX: Self = Self(4);
    const AVERAGE: Self = Self(5);
    const SHL_CLAMP: Self = Self(6);
    const SHL_WRAP: Self = Self(7);
    const SHR_CLAMP: Self = Self(8);
    const SHR_WRAP: Self = Self(9);
    const SET: u8 = 0x10;

    fn apply(self, a: i128, b: i128) -> i128 {
        match self {
            Self::ADD => a + b,
            Self::SUB => a - b,
            Self::ABS_DIFF => (a - b).abs(),
            Self::MIN => a.min(b),
            Self::MAX => a.max(b),
            // A half rounds away from zero.
            Self::AVERAGE => (a + b + i128::from(a + b >= 0)) >> 1,
            Self::SHL_CLAMP => a << b.min(32),
            Self::SHL_WRAP => a << (b % 32),
            Self::SHR_CLAMP => a >> b.min(32),
            Self::SHR_WRAP => a >> (b % 32),
            Self(relation) => holds(relation, a, b).into(),
        }
    }
}

/// Returns `None` for an opcode that is not a video instruction.
pub(super) fn decode(syntax: &mut Syntax<'_>) -> Result<Option<Operation>> {
    let (name, elements) = match syntax
        .opcode
        .split_at_checked(syntax.opcode.len().max(1) - 1)
    {
        Some((name, "2")) => (name, 2),
        Some((name, "4")) => (name, 4),
        _ => (syntax.opcode, 1),
    };
    let function = match (name, elements) {
        ("vmad", 1) => return decode_vmad(syntax).map(Some),
        ("vadd", _) => Function::ADD,
        ("vsub", _) => Function::SUB,
        ("vabsdiff", _) => Function::ABS_DIFF,
        ("vmin", _) => Function::MIN,
        ("vmax", _) => Function::MAX,
        ("vavrg", 2 | 4) => Function::AVERAGE,
        ("vshl", 1) if syntax.take_clamp()? => Function::SHL_CLAMP,
        ("vshl", 1) => Function::SHL_WRAP,
        ("vshr", 1) if syntax.take_clamp()? => Function::SHR_CLAMP,
        ("vshr", 1) => Function::SHR_WRAP,
        ("vset", _) => Function(Function::SET | syntax.require(&INTEGER_RELATIONS[..6])?),
        _ => return Ok(None),
    };
    let d = if name == "vset" {
        U32
    } else {
        syntax.take_type(&[U32, S32])?
    };
    let a = syntax.take_type(&[U32, S32])?;
    let b = syntax.take_type(if name.starts_with("vsh") {
        &[U32]
    } else {
        &[U32, S32]
    })?;
    let saturate = name != "vset" && syntax.modifiers.take("sat");
    let types = [d, a, b];
    match elements {
        1 => decode_scalar(syntax, function, types, saturate),
        2 => decode_simd::<2>(syntax, function, types, saturate),
        _ => decode_simd::<4>(syntax, function, types, saturate),
    }
    .map(Some)
}

/// Takes the selector of an operand, if it has one, and returns what `meaning` makes of it.
fn take_selector<T>(
    syntax: &mut Syntax<'_>,
    operand: usize,
    meaning: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let selector = syntax
        .operands
        .get_mut(operand)
        .and_then(|operand| operand.selector.take());
    let invalid =
        |selector| Error::malformed(format!("the selector `.{selector}` is not valid here"));
    selector
        .map(|selector| meaning(selector).ok_or_else(|| invalid(selector)))
        .transpose()
}

/// The selectors of scalar instructions, with the position and the size of what they select.
const FIELDS: [(&str, u32, u32); 7] = [
    ("", 0, 32),
    ("b0", 0, 8),
    ("b1", 8, 8),
    ("b2", 16, 8),
    ("b3", 24, 8),
    ("h0", 0, 16),
    ("h1", 16, 16),
];

/// A part of a register: twice an index into [`FIELDS`], plus 1 if it is signed.
#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(transparent)]
struct Field(u8);

impl Field {
    fn take(syntax: &mut Syntax<'_>, operand: usize, ty: Type) -> Result<Self> {
        let index_of = |name: &str| FIELDS.iter().position(|field| field.0 == name);
        let index = take_selector(syntax, operand, index_of)?.unwrap_or(0);
        Ok(Self(2 * index as u8 + u8::from(ty == S32)))
    }

    fn shift(self) -> u32 {
        FIELDS[usize::from(self.0 / 2)].1
    }

    fn width(self) -> Width {
        Width::new(FIELDS[usize::from(self.0 / 2)].2, self.0 % 2 == 1)
    }

    fn read(self, word: u64) -> i128 {
        self.width().value(word >> self.shift())
    }
}

fn decode_scalar(
    syntax: &mut Syntax<'_>,
    function: Function,
    types: [Type; 3],
    saturate: bool,
) -> Result<Operation> {
    #[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
    #[repr(C)]
    struct Scalar {
        function: Function,
        d: Field,
        a: Field,
        b: Field,
        saturate: bool,
        /// Combines the result with `c`, if `has_second` is set. Otherwise it is merged into `c`.
        second: Function,
        has_second: bool,
    }
    let d = Field::take(syntax, 0, types[0])?;
    let merges = d.width().bits < 32;
    let seconds = [
        ("add", Function::ADD),
        ("min", Function::MIN),
        ("max", Function::MAX),
    ];
    let second = if merges {
        None
    } else {
        syntax.modifiers.choose(&seconds)
    };
    let mode = Scalar {
        function,
        d,
        a: Field::take(syntax, 1, types[1])?,
        b: Field::take(syntax, 2, types[2])?,
        saturate,
        second: second.unwrap_or(Function::ADD),
        has_second: second.is_some(),
    };
    let sources = &[types[1], types[2], types[0]][..2 + usize::from(merges || mode.has_second)];
    Ok(Operation::scalar(
        types[0],
        sources,
        mode,
        |mode, [a, b, c, _]| {
            let mut value = mode.function.apply(mode.a.read(a), mode.b.read(b));
            if mode.saturate {
                value = mode.d.width().saturate(value);
            }
            if mode.has_second {
                value = mode.second.apply(value, mode.d.read(c));
            }
            let field = mode.d.width().mask() << mode.d.shift();
            (value as u64) << mode.d.shift() & field | c & !field
        },
    ))
}

fn decode_vmad(syntax: &mut Syntax<'_>) -> Result<Operation> {
    #[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
    #[repr(C)]
    struct Vmad {
        a: Field,
        b: Field,
        negates_product: bool,
        negates_c: bool,
        plus_one: bool,
        shift: u8,
        saturate: bool,
    }
    let d = syntax.take_type(&[U32, S32])?;
    let (a, b) = (
        syntax.take_type(&[U32, S32])?,
        syntax.take_type(&[U32, S32])?,
    );
    let plus_one = syntax.modifiers.take("po");
    let [minus_a, minus_b, negates_c] = [1, 2, 3].map(|operand| {
        let operand = syntax.operands.get_mut(operand);
        !plus_one && operand.is_some_and(|operand| std::mem::take(&mut operand.is_negated))
    });
    let negates_product = minus_a != minus_b;
    if negates_product && negates_c {
        return Err(Error::malformed(
            "it may negate the product or the addend, but not both",
        ));
    }
    let mode = Vmad {
        a: Field::take(syntax, 1, a)?,
        b: Field::take(syntax, 2, b)?,
        negates_product,
        negates_c,
        plus_one,
        shift: syntax
            .modifiers
            .choose(&[("shr7", 7), ("shr15", 15)])
            .unwrap_or(0),
        saturate: syntax.modifiers.take("sat"),
    };
    Ok(Operation::scalar(
        d,
        &[a, b, d],
        mode,
        |mode, [a, b, c, _]| {
            let has_signed_factor = mode.a.width().is_signed || mode.b.width().is_signed;
            let result = Width::new(
                32,
                has_signed_factor || mode.negates_product || mode.negates_c,
            );
            let (product, c) = (mode.a.read(a) * mode.b.read(b), result.value(c));
            let sum = match (mode.negates_product, mode.negates_c) {
                (true, _) => c - product,
                (_, true) => product - c,
                _ => product + c + i128::from(mode.plus_one),
            } >> mode.shift;
            (if mode.saturate {
                result.saturate(sum)
            } else {
                sum
            }) as u64
        },
    ))
}

/// What a SIMD instruction does with the results for its elements.
#[derive(Clone, Copy, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
enum Finish {
    Merge,
    SaturateSigned,
    SaturateUnsigned,
    Accumulate,
}

#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Simd {
    function: Function,
    finish: Finish,
    /// A bit for each element of the result that is used.
    mask: u8,
    /// For each element of the result, a nibble for each source, with that of `a` lower. It has the
    /// index of an element of `b:a`, plus 8 if it is signed.
    selectors: [u8; 4],
}

/// Decodes an instruction on `N` elements.
fn decode_simd<const N: usize>(
    syntax: &mut Syntax<'_>,
    function: Function,
    [d, a, b]: [Type; 3],
    saturate: bool,
) -> Result<Operation> {
    // Returns the digits of a selector such as `b3210`, from the last.
    let digits = |selector: &str, radix: usize| -> Option<Vec<u8>> {
        let digits = selector
            .strip_prefix(if N == 2 { 'h' } else { 'b' })?
            .chars()
            .rev();
        digits
            .map(|digit| Some(digit.to_digit(radix as u32)? as u8))
            .collect()
    };
    let mask = take_selector(syntax, 0, |selector| {
        let elements = digits(selector, N)?;
        let is_valid = !elements.is_empty() && elements.is_sorted_by(|low, high| low < high);
        is_valid.then(|| elements.iter().map(|element| 1 << element).sum())
    })?;
    let mut selectors = [0; 4];
    for (source, ty) in [a, b].into_iter().enumerate() {
        let meaning = |selector: &str| <[u8; N]>::try_from(digits(selector, 2 * N)?).ok();
        let own = std::array::from_fn(|element| (source * N + element) as u8);
        let indices = take_selector(syntax, 1 + source, meaning)?.unwrap_or(own);
        for (selector, index) in selectors.iter_mut().zip(indices) {
            *selector |= (index | u8::from(ty == S32) << 3) << (4 * source);
        }
    }
    let finish = match saturate {
        true if d == S32 => Finish::SaturateSigned,
        true => Finish::SaturateUnsigned,
        false if syntax.modifiers.take("add") => Finish::Accumulate,
        false => Finish::Merge,
    };
    let mode = Simd {
        function,
        finish,
        mask: mask.unwrap_or(!0),
        selectors,
    };
    Ok(Operation::scalar(d, &[a, b, d], mode, run_simd::<N>))
}

fn run_simd<const N: usize>(mode: Simd, [a, b, c, _]: [u64; 4]) -> u64 {
    let bits = 32 / N as u32;
    let read = |selector: u8| {
        Width::new(bits, selector & 8 != 0).value((b << 32 | a) >> (bits * u32::from(selector & 7)))
    };
    let width = Width::new(bits, mode.finish == Finish::SaturateSigned);
    let mut result = c;
    for element in (0..N).filter(|element| mode.mask >> element & 1 != 0) {
        let selector = mode.selectors[element];
        let value = mode.function.apply(read(selector), read(selector >> 4));
        let shift = bits * element as u32;
        let merge = |value: i128| {
            result & !(width.mask() << shift) | (value as u64 & width.mask()) << shift
        };
        result = match mode.finish {
            Finish::Merge => merge(value),
            Finish::SaturateSigned | Finish::SaturateUnsigned => merge(width.saturate(value)),
            Finish::Accumulate => result.wrapping_add(value as u64),
        };
    }
    result
}
