//! Reads the declarations of a PTX module. Instructions are skipped, unchecked.

/// What a type says about its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Integer,
    Float,
    /// `.b32` and the like: either.
    Bits,
    Array,
}

/// A parameter or a variable.
#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) class: Class,
    pub(crate) size: usize,
    pub(crate) align: usize,
    /// The leading bytes of its first value; the rest, and addresses of symbols, are zero.
    pub(crate) initial: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) params: Vec<Variable>,
    /// From `.maxntid` or `.reqntid`.
    pub(crate) max_threads: Option<usize>,
    /// From `.reqntid`.
    pub(crate) required_block: Option<[u32; 3]>,
    pub(crate) shared_bytes: usize,
    pub(crate) local_bytes: usize,
}

impl Entry {
    /// The offset and the size of each parameter.
    pub(crate) fn layout(&self) -> impl Iterator<Item = (usize, usize)> {
        self.params.iter().scan(0usize, |end, param| {
            let offset = end.next_multiple_of(param.align);
            *end = offset + param.size;
            Some((offset, param.size))
        })
    }

    pub(crate) fn param_bytes(&self) -> usize {
        self.layout()
            .last()
            .map_or(0, |(offset, size)| offset + size)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Ptx {
    /// 90 for `sm_90`.
    pub(crate) target: u32,
    pub(crate) entries: Vec<Entry>,
    pub(crate) globals: Vec<Variable>,
}

/// Reads `text`, or says what is wrong with it.
pub(crate) fn parse(text: &str) -> Result<Ptx, String> {
    let tokens = tokenise(text);
    version(text).ok_or("the .version directive is missing")?;
    let mut parser = Parser { rest: &tokens[2..] };
    let mut ptx = Ptx::default();
    parser.expect(".target")?;
    let target = parser.next()?;
    let number = target
        .trim_start_matches("sm_")
        .trim_end_matches(['a', 'f']);
    ptx.target = number
        .parse()
        .map_err(|_| format!("unknown target '{target}'"))?;
    while parser.eat(",") {
        parser.next()?;
    }
    while !parser.rest.is_empty() {
        match parser.next()? {
            ".visible" | ".weak" | ".extern" | ".common" => {}
            ".address_size" => parser.expect("64")?,
            ".entry" => ptx.entries.push(parser.entry()?),
            ".global" | ".const" => {
                ptx.globals.push(parser.variable()?);
                parser.expect(";")?;
            }
            ".file" => {
                parser.next()?;
                parser.next()?;
                while parser.eat(",") {
                    parser.next()?;
                }
            }
            ".func" | ".shared" | ".section" | ".pragma" | ".alias" => parser.skip_declaration()?,
            other => return Err(syntax_error(other)),
        }
    }
    Ok(ptx)
}

/// The version that `text` starts with, which a driver checks before it reads on.
pub(crate) fn version(text: &str) -> Option<(u32, u32)> {
    let [".version", number, ..] = tokenise(text)[..] else {
        return None;
    };
    let (major, minor) = number.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn syntax_error(token: &str) -> String {
    format!("syntax error near '{token}'")
}

/// Words, strings and single marks, without comments.
fn tokenise(text: &str) -> Vec<&str> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || "_$%.-".contains(c);
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let through = |skip: usize, end: &str| {
            rest[skip..]
                .find(end)
                .map_or(rest.len(), |at| skip + at + end.len())
        };
        let (len, kept) = match first {
            '/' if rest.starts_with("//") => (through(2, "\n"), false),
            '/' if rest.starts_with("/*") => (through(2, "*/"), false),
            '"' => (through(1, "\""), true),
            _ if in_word(first) => (rest.find(|c| !in_word(c)).unwrap_or(rest.len()), true),
            _ => (first.len_utf8(), true),
        };
        if kept {
            tokens.push(&rest[..len]);
        }
        rest = rest[len..].trim_start();
    }
    tokens
}

struct Parser<'a> {
    rest: &'a [&'a str],
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Result<&'a str, String> {
        Ok(self
            .rest
            .split_off_first()
            .ok_or("the text ends too early")?)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.first() == Some(&token) && self.next().is_ok()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        let found = self.next()?;
        if found == token {
            Ok(())
        } else {
            Err(syntax_error(found))
        }
    }

    fn number(&mut self) -> Result<usize, String> {
        let token = self.next()?;
        token
            .parse::<u32>()
            .map(|number| number as usize)
            .map_err(|_| syntax_error(token))
    }

    fn entry(&mut self) -> Result<Entry, String> {
        let mut entry = Entry {
            name: self.next()?.to_owned(),
            ..Entry::default()
        };
        if self.eat("(") {
            while !self.eat(")") {
                self.expect(".param")?;
                entry.params.push(self.variable()?);
                self.eat(",");
            }
        }
        while !self.eat("{") {
            if let directive @ (".maxntid" | ".reqntid") = self.next()? {
                let mut axes = [self.number()?, 1, 1];
                for axis in &mut axes[1..] {
                    if self.eat(",") {
                        *axis = self.number()?;
                    }
                }
                entry.max_threads = Some(axes.into_iter().fold(1, usize::saturating_mul));
                if directive == ".reqntid" {
                    entry.required_block = Some(axes.map(|axis| axis as u32));
                }
            }
        }
        (entry.shared_bytes, entry.local_bytes) = self.body()?;
        Ok(entry)
    }

    /// Goes past the brace that closes a body, and gives the bytes of shared and local variables.
    fn body(&mut self) -> Result<(usize, usize), String> {
        let (mut depth, mut shared, mut local) = (1, 0usize, 0usize);
        while depth > 0 {
            let total = match self.next()? {
                ".shared" => &mut shared,
                ".local" => &mut local,
                token => {
                    depth += i32::from(token == "{") - i32::from(token == "}");
                    continue;
                }
            };
            let variable = self.variable()?;
            *total = total.next_multiple_of(variable.align) + variable.size;
        }
        Ok((shared, local))
    }

    fn skip_declaration(&mut self) -> Result<(), String> {
        loop {
            match self.next()? {
                ";" => return Ok(()),
                "{" => return self.body().map(drop),
                _ => {}
            }
        }
    }

    /// What follows a state space: attributes, a type, a name, sizes and a value.
    fn variable(&mut self) -> Result<Variable, String> {
        let (mut align, mut scalar) = (None, None);
        let name = loop {
            match self.next()? {
                // After the type, it is the alignment of what a `.ptr` points to.
                ".align" if scalar.is_some() => drop(self.number()?),
                ".align" => align = Some(self.number()?.max(1)),
                ".attribute" => while self.next()? != ")" {},
                token if token.starts_with('.') => scalar = scalar.or(scalar_type(token)),
                name => break name,
            }
        };
        let (mut class, width) = scalar.ok_or_else(|| syntax_error(name))?;
        let mut size = width;
        while self.eat("[") {
            class = Class::Array;
            if !self.eat("]") {
                size = size
                    .checked_mul(self.number()?)
                    .ok_or_else(|| syntax_error(name))?;
                self.expect("]")?;
            }
        }
        let mut initial = Vec::new();
        if self.eat("=") {
            let len = self
                .rest
                .iter()
                .position(|token| *token == ";")
                .unwrap_or(0);
            let values = self.rest.split_off(..len).unwrap_or_default();
            for value in values.split(|token| *token == ",") {
                let literal = value.iter().find(|token| !["{", "}"].contains(token));
                let is_address = value.contains(&"(");
                let bits = literal
                    .filter(|_| !is_address)
                    .and_then(|token| literal_bits(token));
                initial.extend(&bits.unwrap_or(0).to_le_bytes()[..width]);
            }
        }
        let size = size.max(initial.len());
        Ok(Variable {
            name: name.to_owned(),
            class,
            size,
            align: align.unwrap_or(width),
            initial,
        })
    }
}

fn scalar_type(token: &str) -> Option<(Class, usize)> {
    // Qualifiers may be joined on, as in `.u64.ptr`.
    let (letter, bits) = token.split('.').nth(1)?.split_at_checked(1)?;
    let class = match letter {
        "u" | "s" => Class::Integer,
        "f" => Class::Float,
        "b" => Class::Bits,
        _ => return None,
    };
    let bits = bits
        .parse()
        .ok()
        .filter(|bits| [8, 16, 32, 64].contains(bits))?;
    Some((class, usize::div_ceil(bits, 8)))
}

fn literal_bits(token: &str) -> Option<u64> {
    match token.split_at_checked(2) {
        Some(("0f" | "0F" | "0d" | "0D" | "0x" | "0X", hex)) => u64::from_str_radix(hex, 16).ok(),
        _ => token.parse::<i128>().ok().map(|value| value as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = r#"// .entry comment()
        .version 8.0 .target sm_90a, debug .address_size 64
        .extern .func (.param .b32 r) print (.param .b64 a);
        .const .align 4 .b8 table[8] = {1, 2, 3};
        .global .align 2 .u16 low = -3;
        .global .align 4 .f32 half = 0f3F000000;
        .global .align 8 .u64 pointer = generic(low);
        .extern .shared .align 16 .b8 dynamic[];
        .func helper() { { ret; } }
        .weak .entry work(.param .u8 a, .param .align 16 .b8 b[16], .param .f32 c,
                          .param .u64 .ptr .global .align 1 d) .maxntid 16, 4, 1 {
            .shared .align 1 .b8 flags[3]; .shared .align 4 .b8 tile[32]; /* } */
            { .param .b32 inner; ld.shared.f32 %f1, [tile]; }
        }
        .file 1 "a{.cu", 0, 0"#;

    #[test]
    fn declarations_are_read() {
        let ptx = parse(MODULE).unwrap();
        assert_eq!((version(MODULE), ptx.target), (Some((8, 0)), 90));
        let [entry] = &ptx.entries[..] else {
            panic!("{:?}", ptx.entries)
        };
        assert_eq!(
            entry.layout().collect::<Vec<_>>(),
            [(0, 1), (16, 16), (32, 4), (40, 8)]
        );
        assert_eq!((entry.max_threads, entry.shared_bytes), (Some(64), 36));
        let values: Vec<_> = ptx
            .globals
            .iter()
            .map(|v| (v.size, &v.initial[..]))
            .collect();
        let half = 0.5f32.to_le_bytes();
        assert_eq!(
            values,
            [
                (8, &[1, 2, 3][..]),
                (2, &[253, 255]),
                (4, &half),
                (8, &[0; 8])
            ]
        );
    }

    #[test]
    fn text_that_ends_inside_an_entry_is_an_error() {
        let entry = MODULE.find(" work").unwrap()..MODULE.rfind('}').unwrap();
        for end in entry {
            assert!(parse(&MODULE[..end]).is_err(), "{}", &MODULE[..end]);
        }
    }
}
