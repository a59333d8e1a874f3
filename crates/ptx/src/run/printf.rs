//! `vprintf`, whose arguments lie in a buffer, each at its own alignment.

use std::ffi::CString;

use super::context::{Context, Step};
use super::races::Touch;
use crate::address::Space;

/// Longer strings are cut short, and so is the text of one call.
const MAX_TEXT_BYTES: usize = 16 << 10;

/// The most arguments of one call, as in CUDA. Later conversions are printed as they stand.
const MAX_ARGUMENTS: u64 = 32;

/// The greatest width or precision that is honoured.
const MAX_WIDTH: i32 = 4096;

/// What stands between a `%` and its conversion.
struct Specification {
    flags: String,
    /// A negative width aligns to the left, and a negative precision is none.
    width: i32,
    precision: i32,
    /// The size of an integer in bytes.
    size: usize,
}

enum Argument<'a> {
    Integer(u64),
    Float(f64),
    Text(&'a CString),
}

impl Specification {
    /// Appends `argument` as the C library formats it. `conversion` must suit its type.
    fn append(&self, conversion: &str, argument: Argument<'_>, text: &mut Vec<u8>) {
        let format = format!("%{}*.*{conversion}\0", self.flags);
        let length = match argument {
            Argument::Text(text) => text.as_bytes().len(),
            _ => 400,
        };
        let (width, precision) = (
            self.width.clamp(-MAX_WIDTH, MAX_WIDTH),
            self.precision.min(MAX_WIDTH),
        );
        let mut buffer =
            vec![0u8; length + width.unsigned_abs().max(precision.max(0) as u32) as usize + 1];
        let (to, room, format) = (
            buffer.as_mut_ptr().cast(),
            buffer.len(),
            format.as_ptr().cast(),
        );
        // SAFETY: `to` has `room` bytes. The format ends with a NUL, and its only conversion takes
        // two `int`s and then a value of the type that is passed.
        let written = unsafe {
            match argument {
                Argument::Integer(value) => {
                    libc::snprintf(to, room, format, width, precision, value)
                }
                Argument::Float(value) => libc::snprintf(to, room, format, width, precision, value),
                Argument::Text(it) => {
                    libc::snprintf(to, room, format, width, precision, it.as_ptr())
                }
            }
        };
        text.extend_from_slice(&buffer[..(written.max(0) as usize).min(room - 1)]);
    }
}

/// Takes the bytes at the start of `format` that are among `set`.
fn take_while<'f>(format: &mut &'f [u8], set: &[u8]) -> &'f [u8] {
    let count = format.iter().take_while(|byte| set.contains(byte)).count();
    format.split_off(..count).unwrap_or_default()
}

/// The arguments of one lane's call that have not been read.
struct Arguments {
    address: u64,
    lane: usize,
    taken: u64,
}

impl Context<'_, '_> {
    /// Reads the string at a generic address, up to `limit` bytes of it.
    pub(super) fn string(&mut self, address: u64, limit: usize, lane: usize) -> Step<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < limit.min(MAX_TEXT_BYTES) {
            let at = (Space::Generic, address.wrapping_add(text.len() as u64));
            // SAFETY: The byte is checked.
            match unsafe { self.checked(at, (1, 1), Touch::Read, lane)?.read() } {
                0 => break,
                byte => text.push(byte),
            }
        }
        Ok(text)
    }

    fn next_argument(&mut self, arguments: &mut Arguments, size: usize) -> Step<u64> {
        let address = arguments.address.wrapping_add(size as u64 - 1) & !(size as u64 - 1);
        let from = self.checked(
            (Space::Generic, address),
            (size, 1),
            Touch::Read,
            arguments.lane,
        )?;
        (arguments.address, arguments.taken) = (address + size as u64, arguments.taken + 1);
        let mut bytes = [0; 8];
        // SAFETY: `size` bytes were checked, and `size` is 4 or 8.
        unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), size) };
        Ok(u64::from_le_bytes(bytes))
    }

    /// Reads a width or a precision, which `*` takes from the arguments.
    fn number(&mut self, format: &mut &[u8], arguments: &mut Arguments) -> Step<i32> {
        if !take_while(format, b"*").is_empty() {
            return Ok(self.next_argument(arguments, 4)? as i32);
        }
        let digits = take_while(format, b"0123456789").iter();
        Ok(digits.fold(0, |number, digit| {
            (number * 10 + i32::from(digit - b'0')).min(MAX_WIDTH)
        }))
    }

    fn specification(
        &mut self,
        format: &mut &[u8],
        arguments: &mut Arguments,
    ) -> Step<Specification> {
        Ok(Specification {
            flags: String::from_utf8_lossy(take_while(format, b"-+ #0")).into_owned(),
            width: self.number(format, arguments)?,
            precision: match take_while(format, b".") {
                [] => -1,
                _ => self.number(format, arguments)?,
            },
            size: match take_while(format, b"hlLzjt") {
                b"hh" => 1,
                b"h" => 2,
                [] => 4,
                _ => 8,
            },
        })
    }

    /// Returns the number of arguments that were read, as CUDA's `printf` does.
    pub(super) fn printf(&mut self, format: u64, address: u64, lane: usize) -> Step<u64> {
        if format == 0 {
            return Ok(u64::MAX);
        }
        let format = self.string(format, usize::MAX, lane)?;
        let (mut rest, mut text) = (&format[..], Vec::new());
        let arguments = &mut Arguments {
            address,
            lane,
            taken: 0,
        };
        while let Some(&byte) = rest
            .split_off_first()
            .filter(|_| text.len() < MAX_TEXT_BYTES)
        {
            if byte != b'%' || arguments.taken >= MAX_ARGUMENTS {
                text.push(byte);
                continue;
            }
            let (start, mut specification) = (rest, self.specification(&mut rest, arguments)?);
            match rest.split_off_first().map(|&byte| char::from(byte)) {
                Some('%') => text.push(b'%'),
                Some(conversion @ ('d' | 'i' | 'u' | 'o' | 'x' | 'X')) => {
                    let unused = 64 - 8 * specification.size;
                    let bits = self.next_argument(arguments, specification.size.max(4))? << unused;
                    let value = match conversion {
                        'd' | 'i' => (bits as i64 >> unused) as u64,
                        _ => bits >> unused,
                    };
                    specification.append(
                        &format!("ll{conversion}"),
                        Argument::Integer(value),
                        &mut text,
                    );
                }
                Some(conversion @ ('f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'a' | 'A')) => {
                    let value = f64::from_bits(self.next_argument(arguments, 8)?);
                    specification.append(
                        &conversion.to_string(),
                        Argument::Float(value),
                        &mut text,
                    );
                }
                Some(conversion @ ('c' | 's' | 'p')) => {
                    let value =
                        self.next_argument(arguments, if conversion == 'c' { 4 } else { 8 })?;
                    let limit = usize::try_from(specification.precision).unwrap_or(usize::MAX);
                    let string = match (conversion, value) {
                        ('c', _) => vec![value as u8],
                        ('s', 0) => b"(null)".into(),
                        ('p', 0) => b"(nil)".into(),
                        ('s', _) => self.string(value, limit, lane)?,
                        _ => format!("{value:#x}").into(),
                    };
                    specification.precision = -1;
                    let string = CString::new(string).unwrap_or_default();
                    specification.append("s", Argument::Text(&string), &mut text);
                }
                _ => text.extend([&b"%"[..], &start[..start.len() - rest.len()]].concat()),
            }
        }
        self.grid.print(&text);
        // One call takes as long as thousands of ops.
        self.warp.pace.end_slice_soon();
        Ok(arguments.taken)
    }
}
