//! Splits C++ into tokens, finely enough to find declarations. It accepts any text.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// An identifier or a keyword.
    Word,
    /// A number, a string or a character.
    Literal,
    /// `::`, `->`, `<<<` or any other single character.
    Punct,
    /// A whole preprocessor line, from its `#`.
    Directive,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub(crate) kind: Kind,
    pub(crate) text: &'a str,
    /// The byte offset in the text that was split.
    pub(crate) start: usize,
}

impl Token<'_> {
    pub(crate) fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// The tokens of `text`, without comments.
pub(crate) fn tokens(text: &str) -> Lexer<'_> {
    Lexer {
        text,
        at: 0,
        line_start: true,
    }
}

pub(crate) struct Lexer<'a> {
    text: &'a str,
    at: usize,
    line_start: bool,
}

impl<'a> Lexer<'a> {
    /// Moves on to the next line that starts with `#`. For preprocessed text only: it has no
    /// comments in which such a line could hide.
    pub(crate) fn skip_to_directive(&mut self) {
        self.at = self.after("\n#", self.at).saturating_sub(1).max(self.at);
        self.line_start = true;
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// The offset just past the next `needle`, or the end of the text.
    fn after(&self, needle: &str, from: usize) -> usize {
        self.text[from..]
            .find(needle)
            .map_or(self.text.len(), |found| from + found + needle.len())
    }

    /// Skips one comment or line splice, if one is next.
    fn skip_comment(&mut self) -> bool {
        match self.rest() {
            [b'/', b'*', ..] => self.at = self.after("*/", self.at + 2),
            [b'\\', b'\n', ..] => self.at += 2,
            [b'/', b'/', ..] => loop {
                self.at = self.after("\n", self.at);
                if self.rest().is_empty() {
                    break;
                }
                if !self.text[..self.at].ends_with("\\\n") {
                    self.at -= 1;
                    break;
                }
            },
            _ => return false,
        }
        true
    }

    /// An unterminated literal ends with its line, as an apostrophe under `#if 0` must.
    fn skip_quoted(&mut self, quote: u8) {
        self.at += 1;
        loop {
            match self.rest() {
                [] | [b'\n', ..] => return,
                [b'\\', _, ..] => self.at += 2,
                [byte, ..] => {
                    self.at += 1;
                    if *byte == quote {
                        return;
                    }
                }
            }
        }
    }

    fn skip_raw_string(&mut self) {
        let longest_delimiter = 16;
        let mut head = self.rest().iter().take(longest_delimiter + 2);
        match head.position(|&byte| byte == b'(') {
            Some(open) => {
                let close = format!("){}\"", &self.text[self.at + 1..self.at + open]);
                self.at = self.after(&close, self.at + open);
            }
            None => self.skip_quoted(b'"'),
        }
    }

    fn skip_directive(&mut self) {
        loop {
            match self.rest() {
                [] | [b'\n', ..] => return,
                [quote @ (b'"' | b'\''), ..] => self.skip_quoted(*quote),
                _ if self.skip_comment() => {}
                _ => self.at += 1,
            }
        }
    }

    fn skip_number(&mut self) {
        loop {
            match self.rest() {
                [b'e' | b'E' | b'p' | b'P', b'+' | b'-', ..] => self.at += 2,
                [b'\'', next, ..] if next.is_ascii_alphanumeric() => self.at += 2,
                [byte, ..] if is_word_byte(*byte) || *byte == b'.' => self.at += 1,
                _ => return,
            }
        }
    }

    fn skip_token(&mut self) -> Kind {
        let start = self.at;
        match self.rest() {
            [b'#', ..] if self.line_start => {
                self.skip_directive();
                Kind::Directive
            }
            [quote @ (b'"' | b'\''), ..] => {
                self.skip_quoted(*quote);
                Kind::Literal
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                self.skip_number();
                Kind::Literal
            }
            [byte, ..] if is_word_byte(*byte) => {
                while self.rest().first().is_some_and(|&byte| is_word_byte(byte)) {
                    self.at += 1;
                }
                let raw = matches!(&self.text[start..self.at], "R" | "u8R" | "uR" | "UR" | "LR");
                if raw && self.rest().starts_with(b"\"") {
                    self.skip_raw_string();
                    return Kind::Literal;
                }
                Kind::Word
            }
            punct => {
                self.at += match punct {
                    [b'<', b'<', b'<', ..] => 3,
                    [b':', b':', ..] | [b'-', b'>', ..] => 2,
                    _ => 1,
                };
                Kind::Punct
            }
        }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            match *self.rest().first()? {
                b'\n' => {
                    self.line_start = true;
                    self.at += 1;
                }
                b' ' | b'\t' | b'\r' | 0x0b | 0x0c => self.at += 1,
                _ if self.skip_comment() => {}
                _ => break,
            }
        }
        let start = self.at;
        let kind = self.skip_token();
        self.line_start = false;
        let text = &self.text[start..self.at];
        Some(Token { kind, text, start })
    }
}

/// Every byte of a non-ASCII character counts, so that no token ends inside one.
fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// A list of tokens whose brackets have been paired.
pub(crate) struct Code<'a> {
    pub(crate) tokens: Vec<Token<'a>>,
    /// For `(`, `[` and `{`, the index of the partner, or of the last token if there is none.
    /// For any other token, its own index.
    closers: Vec<usize>,
}

impl<'a> Code<'a> {
    pub(crate) fn new(tokens: Vec<Token<'a>>) -> Self {
        let mut closers: Vec<usize> = (0..tokens.len()).collect();
        let mut open = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            match token.text {
                "(" | "[" | "{" => {
                    closers[index] = tokens.len() - 1;
                    open.push(index);
                }
                ")" | "]" | "}" => {
                    if let Some(opener) = open.pop() {
                        closers[opener] = index;
                    }
                }
                _ => {}
            }
        }
        Self { tokens, closers }
    }

    pub(crate) fn len(&self) -> usize {
        self.tokens.len()
    }

    /// The text of a token; empty past either end, so that `index.wrapping_sub(1)` is safe.
    pub(crate) fn text(&self, index: usize) -> &'a str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    pub(crate) fn before(&self, index: usize) -> &'a str {
        self.text(index.wrapping_sub(1))
    }

    pub(crate) fn is_word(&self, index: usize) -> bool {
        self.tokens
            .get(index)
            .is_some_and(|token| token.kind == Kind::Word)
    }

    /// The index of the bracket that closes the one at `index`; `index` for any other token.
    pub(crate) fn closer(&self, index: usize) -> usize {
        self.closers.get(index).copied().unwrap_or(index)
    }

    /// The indices from `start` up to `end`, stepping over what is inside brackets.
    pub(crate) fn outer(&self, start: usize, end: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(start), |&index| Some(self.closer(index) + 1))
            .take_while(move |&index| index < end.min(self.len()))
    }

    /// The tokens of `range`, on one line.
    pub(crate) fn spell(&self, range: std::ops::Range<usize>) -> String {
        let mut text = String::new();
        let mut end = None;
        for token in self.tokens.get(range).unwrap_or_default() {
            if end.is_some_and(|end| end != token.start) {
                text.push(' ');
            }
            text.push_str(token.text);
            end = Some(token.end());
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> Vec<&str> {
        tokens(text).map(|token| token.text).collect()
    }

    #[test]
    fn comments_and_literals_hide_what_is_in_them() {
        assert_eq!(
            split("a /* b */ \"c\\\" d\" // e \\\n f\n '\"' R\"x(g)\")x\" 1'000e+3f"),
            ["a", "\"c\\\" d\"", "'\"'", "R\"x(g)\")x\"", "1'000e+3f"]
        );
    }

    #[test]
    fn directive_runs_to_the_end_of_its_spliced_line() {
        assert_eq!(
            split(" #define A \\\n 1 // it's\nx # y"),
            ["#define A \\\n 1 // it's", "x", "#", "y"]
        );
    }
}
