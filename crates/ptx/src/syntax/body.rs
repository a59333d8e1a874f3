//! The statements of a function.

use std::borrow::Cow;

use super::constant::Constant;
use super::declaration::{Declaration, StateSpace};
use super::lexer::{Lexer, Mark, Token};
use crate::error::Result;

const MAX_MNEMONIC_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub(crate) enum Operand<'a> {
    /// A register, a variable, a function or a label, with any `.x` that follows it.
    Name(&'a str),
    Constant(Constant),
    /// `name+4`
    Displaced(&'a str, u64),
    /// `name[4]`
    Element(&'a str, u64),
    /// `!name`
    Not(&'a str),
    /// `-name`
    Negated(&'a str),
    /// `p|q`
    Pair(&'a str, &'a str),
    /// `[name+4]` or `[4]`
    Address(Option<&'a str>, u64),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`
    List(Vec<Operand<'a>>),
    /// A form that only textures and tensor maps have.
    Other,
}

#[derive(Debug)]
pub(crate) struct Instruction<'a> {
    pub(crate) line: u32,
    /// The predicate, and whether it is negated.
    pub(crate) guard: Option<(&'a str, bool)>,
    /// The opcode with its modifiers.
    pub(crate) mnemonic: Cow<'a, str>,
    pub(crate) operands: Vec<Operand<'a>>,
}

/// The number of a source file, a line and a column.
pub(crate) type Position = [u32; 3];

#[derive(Debug)]
pub(crate) enum Statement<'a> {
    Instruction(Instruction<'a>),
    Declarations(Vec<Declaration>),
    /// A label, and its line.
    Label(&'a str, u32),
    /// The name of a `.branchtargets`, and its labels.
    Targets(&'a str, Vec<&'a str>),
    /// A `.loc`, and where its function is inlined.
    Location(Position, Option<Position>),
    Scope(Vec<Statement<'a>>),
}

/// Parses the body whose `{` is at `mark`.
pub(crate) fn parse_body(text: &str, mark: Mark) -> Result<Vec<Statement<'_>>> {
    Lexer::new(text, mark)?.scope()
}

impl<'a> Lexer<'a> {
    fn scope(&mut self) -> Result<Vec<Statement<'a>>> {
        self.expect("{")?;
        let mut statements = Vec::new();
        while !self.take_sign("}")? {
            self.count_item()?;
            statements.extend(match self.token {
                Token::Sign("{") => Some(Statement::Scope(self.nested(Self::scope)?)),
                Token::Sign(";") => self.advance().map(|_| None)?,
                Token::Directive("pragma") => self.skip_statement().map(|()| None)?,
                Token::Directive("loc") => Some(self.location()?),
                Token::Directive(name) if name == "extern" || StateSpace::named(name).is_some() => {
                    let is_extern = self.take(Token::Directive("extern"))?;
                    let mut declarations = self.declarations()?;
                    for declaration in &mut declarations {
                        declaration.is_extern = is_extern;
                    }
                    Some(Statement::Declarations(declarations))
                }
                Token::Sign("@") | Token::Word(_) => self.label_or_instruction()?,
                _ => return Err(self.expected("an instruction")),
            });
        }
        Ok(statements)
    }

    fn position(&mut self) -> Result<Position> {
        Ok([self.count()?, self.count()?, self.count()?])
    }

    fn location(&mut self) -> Result<Statement<'a>> {
        self.advance()?;
        let (position, mut inlined_at) = (self.position()?, None);
        while self.take_sign(",")? {
            if self.word()? == "inlined_at" {
                inlined_at = Some(self.position()?);
            } else {
                self.advance()?;
                self.displacement()?;
            }
        }
        Ok(Statement::Location(position, inlined_at))
    }

    fn label_or_instruction(&mut self) -> Result<Option<Statement<'a>>> {
        let line = self.mark.line;
        let mut guard = None;
        if self.take_sign("@")? {
            let is_negated = self.take_sign("!")?;
            guard = Some((self.word()?, is_negated));
        }
        let word = self.word()?;
        if guard.is_none() && self.take_sign(":")? {
            return Ok(match self.token {
                Token::Directive("callprototype" | "calltargets") => {
                    self.skip_statement().map(|()| None)?
                }
                Token::Directive("branchtargets") => {
                    self.advance()?;
                    Some(Statement::Targets(word, self.list(";", Self::word)?))
                }
                _ => Some(Statement::Label(word, line)),
            });
        }
        let mut mnemonic = Cow::Borrowed(word);
        while let Token::Directive(modifier) = self.token {
            mnemonic.to_mut().extend([".", modifier]);
            self.advance()?;
        }
        if mnemonic.len() > MAX_MNEMONIC_BYTES {
            return Err(self.too_many(MAX_MNEMONIC_BYTES, "bytes in the name of an instruction"));
        }
        let is_call = word.split('.').next() == Some("call");
        let operands = self.list(";", |lexer| match is_call && lexer.take_sign("(")? {
            true => lexer.list(")", Self::operand).map(Operand::List),
            false => lexer.operand(),
        })?;
        Ok(Some(Statement::Instruction(Instruction {
            line,
            guard,
            mnemonic,
            operands,
        })))
    }

    fn name(&self) -> Option<&'a str> {
        match self.token {
            Token::Word(name) if name != "WARP_SZ" => Some(name),
            _ => None,
        }
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        if let Some(name) = self.name() {
            self.advance()?;
            return Ok(if self.take_sign("|")? {
                Operand::Pair(name, self.word()?)
            } else if self.take_sign("[")? {
                let index = self.integer()?;
                self.expect("]")?;
                Operand::Element(name, index)
            } else {
                match self.displacement()? {
                    0 => Operand::Name(name),
                    offset => Operand::Displaced(name, offset),
                }
            });
        }
        if self.take_sign("{")? {
            let elements = self.nested(|lexer| lexer.list("}", Self::operand))?;
            return match self.take_sign("|")? {
                true => self.word().map(|_| Operand::Other),
                false => Ok(Operand::Vector(elements)),
            };
        }
        if self.take_sign("[")? {
            return self.address();
        }
        if let Token::Sign(sign @ ("!" | "-")) = self.token {
            let mut ahead = self.clone();
            ahead.advance()?;
            if let Some(name) = ahead.name() {
                *self = ahead;
                self.advance()?;
                return Ok(match sign {
                    "!" => Operand::Not(name),
                    _ => Operand::Negated(name),
                });
            }
        }
        self.constant().map(Operand::Constant)
    }

    fn address(&mut self) -> Result<Operand<'a>> {
        let name = self.name();
        let offset = match name {
            Some(_) => self.advance().and_then(|_| self.displacement())?,
            None => self.integer()?,
        };
        if self.take_sign(",")? {
            self.nested(|lexer| lexer.list("]", Self::operand))?;
            return Ok(Operand::Other);
        }
        self.expect("]")?;
        // `.unified` says only that the variable has one address on the host and the device.
        self.take(Token::Directive("unified"))?;
        Ok(Operand::Address(name, offset))
    }
}
