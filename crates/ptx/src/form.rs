//! The types of operands, and the modifiers that follow an opcode.

use bytemuck::{CheckedBitPattern, NoUninit};
use smallvec::SmallVec;

use crate::error::{Error, Result};

macro_rules! types {
    ($($variant:ident $name:literal $bits:literal,)*) => {
        /// The type of an operand. It decides the width of its register, what an immediate
        /// becomes, and how a result is extended into a wider register.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
        #[repr(u8)]
        pub(crate) enum Type {
            $($variant,)*
            /// The carry flag, which is a predicate that the text of an instruction does not name.
            Carry,
        }

        impl Type {
            /// `name` has no dot.
            pub(crate) fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub(crate) fn bits(self) -> u32 {
                match self {
                    $(Self::$variant => $bits,)*
                    Self::Carry => 1,
                }
            }
        }
    };
}

types! {
    Pred "pred" 1,
    B8 "b8" 8, B16 "b16" 16, B32 "b32" 32, B64 "b64" 64, B128 "b128" 128,
    U8 "u8" 8, U16 "u16" 16, U32 "u32" 32, U64 "u64" 64,
    S8 "s8" 8, S16 "s16" 16, S32 "s32" 32, S64 "s64" 64,
    U16x2 "u16x2" 32, S16x2 "s16x2" 32,
    F16 "f16" 16, F16x2 "f16x2" 32, Bf16 "bf16" 16, Bf16x2 "bf16x2" 32,
    Tf32 "tf32" 32, F32 "f32" 32, F64 "f64" 64,
    E4m3x2 "e4m3x2" 16, E5m2x2 "e5m2x2" 16,
}

impl Type {
    pub(crate) fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    pub(crate) fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }
}

/// The modifiers of an instruction that have not been taken yet, in order and without their dots.
///
/// The decoder refuses an instruction that has any left, so take only those that are honoured.
#[derive(Clone, Debug)]
pub(crate) struct Modifiers<'a>(SmallVec<[&'a str; 8]>);

impl<'a> Modifiers<'a> {
    /// Splits `add.rn.f32` into its opcode and its modifiers.
    pub(crate) fn split(mnemonic: &'a str) -> (&'a str, Self) {
        let mut parts = mnemonic.split('.');
        (parts.next().unwrap_or_default(), Self(parts.collect()))
    }

    /// Takes the first modifier that `meaning` knows.
    pub(crate) fn take_with<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, value) =
            (self.0.iter().enumerate()).find_map(|(index, name)| Some((index, meaning(name)?)))?;
        self.0.remove(index);
        Some(value)
    }

    /// Takes `name`, and tells whether it was there.
    pub(crate) fn take(&mut self, name: &str) -> bool {
        self.take_any(&[name]).is_some()
    }

    /// Takes the first modifier that is one of `names`.
    pub(crate) fn take_any(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_with(|name| names.contains(&name).then_some(name))
    }

    /// Takes the first modifier that `table` lists, and returns its value.
    pub(crate) fn choose<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        self.take_with(|name| Some(table.iter().find(|entry| entry.0 == name)?.1))
    }

    /// Takes the first modifier that is a type.
    pub(crate) fn take_type(&mut self) -> Result<Type> {
        self.take_with(Type::named)
            .ok_or_else(|| Error::unsupported("it has no type that is supported"))
    }

    /// Refuses the first modifier that is left.
    pub(crate) fn finish(&self) -> Result<()> {
        match self.0.first() {
            Some(name) => Err(Error::unsupported(format!(
                "the modifier `.{name}` is not supported here"
            ))),
            None => Ok(()),
        }
    }
}
