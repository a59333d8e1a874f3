//! Declarations of registers, variables and parameters, and the initialisers of variables.

use std::sync::Arc;

use super::constant::Constant;
use super::lexer::{Lexer, Mark, Token};
use crate::error::{Error, Result};
use crate::form::Type;

/// The most bytes of one variable.
const MAX_VARIABLE_BYTES: usize = 1 << 31;

const MAX_DIMENSIONS: usize = 32;

/// The greatest alignment of a variable.
const MAX_ALIGN: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StateSpace {
    Register,
    Param,
    Local,
    Shared,
    Global,
    Const,
}

impl StateSpace {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "reg" => Self::Register,
            "param" => Self::Param,
            "local" => Self::Local,
            "shared" => Self::Shared,
            "global" | "tex" => Self::Global,
            "const" => Self::Const,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Declaration {
    pub(crate) name: Arc<str>,
    pub(crate) line: u32,
    /// Where its name is, which tells it from every other declaration.
    pub(crate) mark: Mark,
    pub(crate) space: StateSpace,
    pub(crate) ty: Type,
    /// The 4 of `.v4`, or 1.
    pub(crate) vector: usize,
    /// The 8 of `%r<8>`.
    pub(crate) family: Option<u32>,
    pub(crate) align: usize,
    pub(crate) size: usize,
    pub(crate) is_extern: bool,
    /// Whether it is a reference to a texture, a surface or a sampler.
    pub(crate) is_opaque: bool,
    /// The lengths of an array and then of its vectors, from the outermost.
    dimensions: Vec<usize>,
    initialiser: Option<Mark>,
}

/// One element of an initialiser.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Initial<'a> {
    Constant(Constant),
    /// The bits of an address that `mask` selects, shifted down.
    Address {
        name: &'a str,
        offset: u64,
        mask: u64,
    },
}

/// Is given each element of an initialiser, with its offset in the variable.
type Visit<'a, 'v> = &'v mut dyn FnMut(usize, Initial<'a>) -> Result<()>;

impl Declaration {
    /// Parses the initialiser, if there is one. Each element lies within the variable.
    pub(crate) fn initialise<'a>(&self, text: &'a str, visit: Visit<'a, '_>) -> Result<()> {
        match self.initialiser {
            Some(mark) => Lexer::new(text, mark)?.elements(&self.dimensions, 0, self.size, visit),
            None => Ok(()),
        }
    }

    fn measure(&mut self) -> Result<()> {
        let size = (self.dimensions.iter())
            .try_fold(self.ty.bytes(), |size, &length| size.checked_mul(length));
        self.size = size
            .filter(|&size| size <= MAX_VARIABLE_BYTES)
            .ok_or_else(|| {
                Error::too_large(format!("`{}` is over the limit of 2 GiB", self.name))
                    .at(self.line)
            })?;
        Ok(())
    }
}

impl<'a> Lexer<'a> {
    /// Parses what comes before the name, from the state space on.
    fn attributes(&mut self) -> Result<Declaration> {
        let line = self.mark.line;
        let (mut space, mut ty, mut align) = (None, None, None);
        let (mut vector, mut is_pointer, mut is_opaque) = (1, false, false);
        while let Token::Directive(name) = self.token {
            self.advance()?;
            match name {
                "align" => {
                    let bytes = self.count()?;
                    if !bytes.is_power_of_two() || bytes > MAX_ALIGN {
                        let message = format!("an alignment cannot be {bytes}");
                        return Err(Error::malformed(message).at(line));
                    }
                    // After `.ptr`, the alignment and the space are those of what it points to.
                    align = if is_pointer { align } else { Some(bytes) };
                }
                "v2" => vector = 2,
                "v4" => vector = 4,
                "v8" => vector = 8,
                "ptr" => is_pointer = true,
                "attribute" => self.skip_parentheses()?,
                "texref" | "surfref" | "samplerref" => (ty, is_opaque) = (Some(Type::B64), true),
                _ => match (StateSpace::named(name), Type::named(name)) {
                    (Some(_), _) if is_pointer => {}
                    (Some(named), _) if space.is_none() => space = Some(named),
                    (_, Some(named)) if ty.is_none() => ty = Some(named),
                    _ => return Err(self.error(format!("`.{name}` has no place in a declaration"))),
                },
            }
        }
        let space = space.ok_or_else(|| self.expected("a state space"))?;
        let ty = ty.ok_or_else(|| self.expected("a type"))?;
        Ok(Declaration {
            name: Arc::default(),
            line,
            mark: self.mark,
            space,
            ty,
            vector,
            family: None,
            align: align.map_or(ty.bytes() * vector, |align| align as usize),
            size: 0,
            is_extern: false,
            is_opaque,
            dimensions: Vec::new(),
            initialiser: None,
        })
    }

    pub(super) fn skip_parentheses(&mut self) -> Result<()> {
        self.expect("(")?;
        while !self.take_sign(")")? {
            match self.token {
                Token::Sign("(") => self.nested(Self::skip_parentheses)?,
                Token::End => return Err(self.expected("`)`")),
                _ => drop(self.advance()?),
            }
        }
        Ok(())
    }

    /// Parses a name and what follows it.
    fn declarator(&mut self, mut declaration: Declaration) -> Result<Declaration> {
        declaration.mark = self.mark;
        declaration.name = self.word()?.into();
        if self.take_sign("<")? {
            declaration.family = Some(self.count()?);
            self.expect(">")?;
        }
        while self.take_sign("[")? {
            if declaration.dimensions.len() == MAX_DIMENSIONS {
                return Err(self.too_many(MAX_DIMENSIONS, "dimensions in an array"));
            }
            let length = if self.is_at("]") { 0 } else { self.integer()? };
            declaration.dimensions.push(length as usize);
            self.expect("]")?;
        }
        if declaration.vector > 1 {
            declaration.dimensions.push(declaration.vector);
        }
        if self.take_sign("=")? {
            if !matches!(declaration.space, StateSpace::Global | StateSpace::Const) {
                return Err(self.error("only `.global` and `.const` variables have initialisers"));
            }
            declaration.initialiser = Some(self.mark).filter(|_| !declaration.is_opaque);
            if !self.is_at("{") {
                self.element()?;
            } else if let (commas, Some(length @ 0)) =
                (self.skip_braces()?, declaration.dimensions.first_mut())
            {
                *length = commas + 1;
            }
        }
        declaration.measure()?;
        Ok(declaration)
    }

    /// Parses a statement such as `.reg .b32 a, b;`.
    pub(super) fn declarations(&mut self) -> Result<Vec<Declaration>> {
        let common = self.attributes()?;
        self.list(";", |lexer| lexer.declarator(common.clone()))
    }

    /// Parses a list of parameters in parentheses, if one is next.
    pub(super) fn parameters(&mut self) -> Result<Vec<Declaration>> {
        if !self.take_sign("(")? {
            return Ok(Vec::new());
        }
        self.list(")", |lexer| {
            let attributes = lexer.attributes()?;
            match attributes.space {
                StateSpace::Param | StateSpace::Register => lexer.declarator(attributes),
                _ => Err(lexer.error("a parameter must be `.param` or `.reg`")),
            }
        })
    }

    fn elements(
        &mut self,
        dimensions: &[usize],
        offset: usize,
        size: usize,
        visit: Visit<'a, '_>,
    ) -> Result<()> {
        let Some((&length, inner)) = dimensions.split_first() else {
            let line = self.mark.line;
            return visit(offset, self.element()?).map_err(|error| error.at(line));
        };
        self.expect("{")?;
        let mut index = 0;
        self.list("}", |lexer| {
            if index == length {
                return Err(lexer.error("an initialiser has more elements than its array"));
            }
            let (stride, at) = (size / length, index);
            index += 1;
            lexer.nested(|lexer| lexer.elements(inner, offset + at * stride, stride, visit))
        })?;
        Ok(())
    }

    fn element(&mut self) -> Result<Initial<'a>> {
        if let Token::Word(name) = self.token
            && name != "WARP_SZ"
        {
            let mut name = self.word()?;
            if name == "generic" && self.take_sign("(")? {
                name = self.word()?;
                self.expect(")")?;
            }
            let (offset, mask) = (self.displacement()?, u64::MAX);
            return Ok(Initial::Address { name, offset, mask });
        }
        let value = self.constant()?;
        let Some(mask) = value.integer().filter(|&mask| mask != 0 && self.is_at("(")) else {
            return Ok(Initial::Constant(value));
        };
        self.advance()?;
        let masked = match self.nested(Self::element)? {
            Initial::Address { name, offset, .. } => Initial::Address { name, offset, mask },
            Initial::Constant(value) => {
                let bits = value
                    .bits(Type::U64)
                    .map_err(|error| error.at(self.mark.line))?;
                Initial::Constant(Constant::Unsigned((bits & mask) >> mask.trailing_zeros()))
            }
        };
        self.expect(")").map(|()| masked)
    }
}
