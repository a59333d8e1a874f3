//! Literals and constant expressions.

use super::lexer::{Lexer, Token};
use crate::error::{Error, Result};
use crate::form::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Constant {
    Signed(i64),
    Unsigned(u64),
    /// The bits of a `0f` literal, which are kept exactly.
    Single(u32),
    Double(f64),
}

impl Constant {
    fn parse(text: &str) -> Option<Self> {
        let hex = |digits: usize| {
            let bits = u64::from_str_radix(&text[2..], 16).ok();
            bits.filter(|_| text.len() == digits + 2)
        };
        let digits = text.strip_suffix('U').unwrap_or(text);
        let value = match digits.as_bytes() {
            [b'0', b'f' | b'F', ..] => return Some(Self::Single(hex(8)? as u32)),
            [b'0', b'd' | b'D', ..] => return Some(Self::Double(f64::from_bits(hex(16)?))),
            [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16),
            [b'0', b'b' | b'B', ..] => u64::from_str_radix(&digits[2..], 2),
            bytes if !bytes.iter().all(u8::is_ascii_digit) => {
                return text.parse().ok().map(Self::Double);
            }
            [b'0', _, ..] => u64::from_str_radix(digits, 8),
            _ => digits.parse(),
        }
        .ok()?;
        Some(match i64::try_from(value) {
            Ok(value) if digits.len() == text.len() => Self::Signed(value),
            _ => Self::Unsigned(value),
        })
    }

    pub(crate) fn integer(self) -> Option<u64> {
        match self {
            Self::Signed(value) => Some(value as u64),
            Self::Unsigned(value) => Some(value),
            Self::Single(_) | Self::Double(_) => None,
        }
    }

    fn float(self) -> f64 {
        match self {
            Self::Signed(value) => value as f64,
            Self::Unsigned(value) => value as f64,
            Self::Single(bits) => f32::from_bits(bits).into(),
            Self::Double(value) => value,
        }
    }

    /// Returns the bits of this constant as a value of `ty`.
    pub(crate) fn bits(self, ty: Type) -> Result<u64> {
        Ok(match (ty, self, self.integer()) {
            (Type::F32 | Type::B32, Self::Single(bits), _) => bits.into(),
            (Type::F32, ..) | (Type::B32, _, None) => (self.float() as f32).to_bits().into(),
            (Type::F64, Self::Single(_), _) => {
                return Err(Error::unsupported(
                    "a `0f` constant cannot stand for an `.f64`",
                ));
            }
            (Type::F64, ..) | (Type::B64, Self::Double(_), _) => self.float().to_bits(),
            (Type::Pred, _, Some(value)) => (value != 0).into(),
            (_, _, Some(value)) => value,
            _ => {
                let message = "a floating-point constant stands where an integer is needed";
                return Err(Error::malformed(message));
            }
        })
    }

    fn truth(holds: bool) -> Self {
        Self::Signed(holds.into())
    }

    fn compare(operator: &str, order: Option<std::cmp::Ordering>) -> Option<Self> {
        Some(Self::truth(match operator {
            "<" => order.is_some_and(|order| order.is_lt()),
            ">" => order.is_some_and(|order| order.is_gt()),
            "<=" => order.is_some_and(|order| order.is_le()),
            ">=" => order.is_some_and(|order| order.is_ge()),
            "==" => order.is_some_and(|order| order.is_eq()),
            "!=" => order.is_none_or(|order| order.is_ne()),
            _ => return None,
        }))
    }

    fn apply(self, operator: &str, other: Self) -> Option<Self> {
        let Some((a, b)) = self.integer().zip(other.integer()) else {
            let (a, b) = (self.float(), other.float());
            return Some(Self::Double(match operator {
                "+" => a + b,
                "-" => a - b,
                "*" => a * b,
                "/" => a / b,
                _ => return Self::compare(operator, a.partial_cmp(&b)),
            }));
        };
        let is_signed = match operator {
            "<<" | ">>" => matches!(self, Self::Signed(_)),
            "%" => true,
            _ => matches!((self, other), (Self::Signed(_), Self::Signed(_))),
        };
        let value = match operator {
            "+" => a.wrapping_add(b),
            "-" => a.wrapping_sub(b),
            "*" => a.wrapping_mul(b),
            "/" if is_signed => (a as i64).checked_div(b as i64)? as u64,
            "/" => a.checked_div(b)?,
            "%" => a.checked_rem(b)?,
            "<<" => a.wrapping_shl(b as u32),
            ">>" if is_signed => (a as i64).wrapping_shr(b as u32) as u64,
            ">>" => a.wrapping_shr(b as u32),
            "&" => a & b,
            "|" => a | b,
            "^" => a ^ b,
            "&&" => return Some(Self::truth(a != 0 && b != 0)),
            "||" => return Some(Self::truth(a != 0 || b != 0)),
            _ if is_signed => return Self::compare(operator, Some((a as i64).cmp(&(b as i64)))),
            _ => return Self::compare(operator, Some(a.cmp(&b))),
        };
        Some(match is_signed {
            true => Self::Signed(value as i64),
            false => Self::Unsigned(value),
        })
    }
}

/// How tightly a binary operator binds.
fn precedence(operator: &str) -> Option<u8> {
    Some(match operator {
        "||" => 1,
        "&&" => 2,
        "|" => 3,
        "^" => 4,
        "&" => 5,
        "==" | "!=" => 6,
        "<" | ">" | "<=" | ">=" => 7,
        "<<" | ">>" => 8,
        "+" | "-" => 9,
        "*" | "/" | "%" => 10,
        _ => return None,
    })
}

impl Lexer<'_> {
    pub(super) fn constant(&mut self) -> Result<Constant> {
        let value = self.binary(0)?;
        if !self.take_sign("?")? {
            return Ok(value);
        }
        let then = self.nested(Self::constant)?;
        self.expect(":")?;
        let otherwise = self.nested(Self::constant)?;
        Ok(if value.float() != 0.0 {
            then
        } else {
            otherwise
        })
    }

    pub(super) fn integer(&mut self) -> Result<u64> {
        (self.constant()?.integer()).ok_or_else(|| self.error("expected an integer"))
    }

    /// A lone literal, where an operator that follows would mean something else.
    pub(super) fn count(&mut self) -> Result<u32> {
        let count = match self.token {
            Token::Number(text) => Constant::parse(text).and_then(Constant::integer),
            _ => None,
        };
        let count = (count.and_then(|count| count.try_into().ok()))
            .ok_or_else(|| self.expected("a 32-bit integer"))?;
        self.advance().map(|_| count)
    }

    /// The `+4` or `-4` that may follow a name.
    pub(super) fn displacement(&mut self) -> Result<u64> {
        match self.is_at("+") || self.is_at("-") {
            true => self.integer(),
            false => Ok(0),
        }
    }

    fn binary(&mut self, above: u8) -> Result<Constant> {
        let mut value = self.unary()?;
        while let Token::Sign(operator) = self.token
            && let Some(level) = precedence(operator).filter(|&level| level > above)
        {
            self.advance()?;
            let other = self.nested(|lexer| lexer.binary(level))?;
            value = (value.apply(operator, other)).ok_or_else(|| {
                self.error(format!("`{operator}` has no value for these operands"))
            })?;
        }
        Ok(value)
    }

    fn unary(&mut self) -> Result<Constant> {
        let operator = match self.token {
            Token::Number(text) => {
                let value = Constant::parse(text).ok_or_else(|| self.expected("a valid number"))?;
                return self.advance().map(|_| value);
            }
            Token::Word("WARP_SZ") => return self.advance().map(|_| Constant::Signed(32)),
            Token::Sign(operator @ ("(" | "+" | "-" | "!" | "~")) => operator,
            _ => return Err(self.expected("a constant")),
        };
        self.advance()?;
        let operator = match (operator, self.token) {
            ("(", Token::Directive(cast @ ("s64" | "u64"))) => {
                self.advance()?;
                self.expect(")")?;
                cast
            }
            ("(", _) => {
                let value = self.nested(Self::constant)?;
                return self.expect(")").map(|()| value);
            }
            _ => operator,
        };
        let value = self.nested(Self::unary)?;
        Ok(match (operator, value, value.integer()) {
            ("+", ..) => value,
            ("-", Constant::Signed(value), _) => Constant::Signed(value.wrapping_neg()),
            ("-", Constant::Unsigned(value), _) => Constant::Unsigned(value.wrapping_neg()),
            ("-", Constant::Single(bits), _) => Constant::Single(bits ^ 1 << 31),
            ("-", Constant::Double(value), _) => Constant::Double(-value),
            ("!", _, Some(value)) => Constant::truth(value == 0),
            ("~", _, Some(value)) => Constant::Unsigned(!value),
            ("s64", _, Some(value)) => Constant::Signed(value as i64),
            ("u64", _, Some(value)) => Constant::Unsigned(value),
            _ => return Err(self.error(format!("`{operator}` needs an integer"))),
        })
    }
}
