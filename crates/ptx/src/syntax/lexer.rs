//! Splits PTX into tokens, with one token of lookahead.

use std::fmt;

use crate::error::{Error, Result};

/// How deeply braces, parentheses and operators may nest. It bounds the parser's recursion.
const MAX_NESTING: usize = 100;

/// How many statements, operands and declarations one body may have, or the outline of a module. It
/// bounds the memory of what is parsed.
const MAX_ITEMS: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A name with whatever is joined to it by dots, such as `ld.global.u32` or `%tid.x`.
    Word(&'a str),
    /// The `reg` of `.reg`.
    Directive(&'a str),
    Number(&'a str),
    /// What is between the quotes.
    Text(&'a str),
    /// A mark of punctuation, or an operator.
    Sign(&'a str),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(text) | Self::Number(text) | Self::Sign(text) => write!(f, "`{text:.80}`"),
            Self::Directive(name) => write!(f, "`.{name:.80}`"),
            Self::Text(_) => f.write_str("a string"),
            Self::End => f.write_str("the end of the text"),
        }
    }
}

/// A place in the text, from which lexing can start again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Mark {
    offset: usize,
    pub(crate) line: u32,
}

impl Mark {
    pub(super) const START: Self = Self { offset: 0, line: 1 };
}

#[derive(Clone, Debug)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    /// The next token, which has not been taken.
    pub(super) token: Token<'a>,
    /// Where `token` starts.
    pub(super) mark: Mark,
    /// Where `token` ends.
    end: usize,
    depth: usize,
    items: usize,
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str, mark: Mark) -> Result<Self> {
        let mut lexer = Self {
            text,
            token: Token::End,
            mark,
            end: mark.offset,
            depth: 0,
            items: 0,
        };
        lexer.advance()?;
        Ok(lexer)
    }

    pub(super) fn error(&self, message: impl Into<String>) -> Error {
        Error::malformed(message).at(self.mark.line)
    }

    pub(super) fn too_many(&self, limit: usize, what: &str) -> Error {
        Error::too_large(format!("there are more than {limit} {what}")).at(self.mark.line)
    }

    /// Counts something that is kept once it is parsed.
    pub(super) fn count_item(&mut self) -> Result<()> {
        self.items += 1;
        match self.items > MAX_ITEMS {
            true => Err(self.too_many(MAX_ITEMS, "statements, operands and declarations")),
            false => Ok(()),
        }
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        self.error(format!("expected {what}, but found {}", self.token))
    }

    fn byte(&self, offset: usize) -> u8 {
        self.text.as_bytes().get(offset).copied().unwrap_or(0)
    }

    fn scan(&self, mut offset: usize, goes_on: impl Fn(u8) -> bool) -> usize {
        while offset < self.text.len() && goes_on(self.byte(offset)) {
            offset += 1;
        }
        offset
    }

    /// Returns the end of the comment at `start`, or `start` if there is none.
    fn skip_comment(&mut self, start: usize) -> Result<usize> {
        match self.byte(start + 1) {
            b'/' => Ok(self.scan(start, |byte| byte != b'\n')),
            b'*' => {
                let (comment, _) = (self.text[start + 2..].split_once("*/"))
                    .ok_or_else(|| self.error("a comment is never closed"))?;
                self.mark.line += comment.matches('\n').count() as u32;
                Ok(start + comment.len() + 4)
            }
            _ => Ok(start),
        }
    }

    fn skip_string(&self, start: usize) -> Result<usize> {
        let end = self.scan(start + 1, |byte| byte != b'"' && byte != b'\n');
        match self.byte(end) {
            b'"' => Ok(end + 1),
            _ => Err(self.error("a string is never closed")),
        }
    }

    /// The end of a name, with parts such as `::cta` and, if `has_dots`, `.u32`.
    fn skip_name(&self, start: usize, has_dots: bool) -> usize {
        let mut end = self.scan(start + 1, is_in_name);
        loop {
            let joint = match (self.byte(end), self.byte(end + 1)) {
                (b'.', _) if has_dots => 1,
                (b':', b':') => 2,
                _ => return end,
            };
            if !is_in_name(self.byte(end + joint)) {
                return end;
            }
            end = self.scan(end + joint, is_in_name);
        }
    }

    fn skip_number(&self, start: usize) -> usize {
        let end = self.scan(start, |byte| is_in_name(byte) || byte == b'.');
        let is_decimal = !matches!(self.byte(start + 1) | 0x20, b'x' | b'f' | b'd');
        match (self.byte(end - 1), self.byte(end)) {
            (b'e' | b'E', b'+' | b'-') if is_decimal => self.scan(end + 1, is_in_name),
            _ => end,
        }
    }

    /// Takes the next token.
    pub(super) fn advance(&mut self) -> Result<Token<'a>> {
        let mut start = self.end;
        loop {
            match self.byte(start) {
                b'\n' => self.mark.line += 1,
                b' ' | b'\t' | b'\r' | 0x0b | 0x0c => {}
                b'/' if matches!(self.byte(start + 1), b'/' | b'*') => {
                    start = self.skip_comment(start)? - 1;
                }
                _ => break,
            }
            start += 1;
        }
        self.mark.offset = start;
        let (text, first, second) = (self.text, self.byte(start), self.byte(start + 1));
        let token;
        (token, self.end) = match first {
            _ if start >= text.len() => (Token::End, start),
            b'"' => {
                let end = self.skip_string(start)?;
                (Token::Text(&text[start + 1..end - 1]), end)
            }
            _ if first.is_ascii_digit() || first == b'.' && second.is_ascii_digit() => {
                let end = self.skip_number(start);
                (Token::Number(&text[start..end]), end)
            }
            b'.' if is_in_name(second) => {
                let end = self.skip_name(start, false);
                (Token::Directive(&text[start + 1..end]), end)
            }
            _ if is_in_name(first) || first == b'%' && is_in_name(second) => {
                let end = self.skip_name(start, true);
                (Token::Word(&text[start..end]), end)
            }
            b'#' => return Err(self.error("PTX with `#` lines needs the C preprocessor first")),
            _ if first.is_ascii_punctuation() => {
                let is_pair = matches!(
                    &[first, second],
                    b"<<" | b">>" | b"<=" | b">=" | b"==" | b"!=" | b"&&" | b"||"
                );
                let end = start + 1 + usize::from(is_pair);
                (Token::Sign(&text[start..end]), end)
            }
            _ => return Err(self.error(format!("the byte {first:#04x} has no place in PTX"))),
        };
        Ok(std::mem::replace(&mut self.token, token))
    }

    /// Takes the next token if it is `token`.
    pub(super) fn take(&mut self, token: Token<'_>) -> Result<bool> {
        let is_next = self.token == token;
        if is_next {
            self.advance()?;
        }
        Ok(is_next)
    }

    pub(super) fn is_at(&self, sign: &str) -> bool {
        self.token == Token::Sign(sign)
    }

    pub(super) fn take_sign(&mut self, sign: &str) -> Result<bool> {
        self.take(Token::Sign(sign))
    }

    pub(super) fn expect(&mut self, sign: &str) -> Result<()> {
        match self.take_sign(sign)? {
            true => Ok(()),
            false => Err(self.expected(&format!("`{sign}`"))),
        }
    }

    pub(super) fn word(&mut self) -> Result<&'a str> {
        match self.token {
            Token::Word(word) => self.advance().map(|_| word),
            _ => Err(self.expected("a name")),
        }
    }

    /// Parses the number and the path of a `.file`. NVRTC does not escape the quotes within a path,
    /// so it ends only at a quote that is followed by what may follow a path.
    pub(super) fn numbered_path(&mut self) -> Result<(u32, &'a str)> {
        let (text, start) = (
            self.text,
            self.scan(self.end, |byte| matches!(byte, b' ' | b'\t')),
        );
        let number = match self.token {
            Token::Number(digits) if self.byte(start) == b'"' => digits.parse().ok(),
            _ => None,
        };
        let number = number.ok_or_else(|| self.expected("the number and the path of a file"))?;
        let mut end = start;
        loop {
            end = self.skip_string(end)? - 1;
            let next = self.scan(end + 1, |byte| matches!(byte, b' ' | b'\t' | b'\r'));
            match &[self.byte(next), self.byte(next + 1)] {
                [0 | b'\n', _] | b"//" | b"/*" | [b',', b' ' | b'0'..=b'9'] => break,
                [b'.', _] if next > end + 1 => break,
                _ => {}
            }
        }
        self.end = end + 1;
        self.advance().map(|_| (number, &text[start + 1..end]))
    }

    /// Parses items between commas, and then takes `close`.
    pub(super) fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        if !self.is_at(close) {
            items.push(item(self)?);
            while self.take_sign(",")? {
                // The elements of an initialiser are not kept.
                if size_of::<T>() > 0 {
                    self.count_item()?;
                }
                items.push(item(self)?);
            }
        }
        self.expect(close)?;
        Ok(items)
    }

    /// Runs `parse` one level deeper.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            let message = format!("the text nests more than {MAX_NESTING} levels deep");
            return Err(Error::too_large(message).at(self.mark.line));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// Takes all tokens up to and including the next `;`.
    pub(super) fn skip_statement(&mut self) -> Result<()> {
        while !self.take_sign(";")? {
            if self.advance()? == Token::End {
                return Err(self.expected("`;`"));
            }
        }
        Ok(())
    }

    /// Skips from a `{` to just after its `}` without making tokens, which is what lets a large
    /// module open quickly. Returns the number of commas that are directly between the two.
    pub(super) fn skip_braces(&mut self) -> Result<usize> {
        if !self.is_at("{") {
            return Err(self.expected("`{`"));
        }
        let (opened, mut offset) = (self.mark.line, self.end);
        let (mut depth, mut commas) = (1, 0);
        while depth > 0 {
            offset = self.scan(offset, |byte| {
                !matches!(byte, b'{' | b'}' | b'\n' | b'/' | b'"' | b',')
            });
            match self.byte(offset) {
                b'{' => depth += 1,
                b'}' => depth -= 1,
                b'\n' => self.mark.line += 1,
                b',' => commas += usize::from(depth == 1),
                b'/' => offset = (self.skip_comment(offset)?.saturating_sub(1)).max(offset),
                b'"' => offset = self.skip_string(offset)? - 1,
                _ => return Err(self.error(format!("the `{{` of line {opened} is never closed"))),
            }
            offset += 1;
        }
        self.end = offset;
        self.advance().map(|_| commas)
    }
}
