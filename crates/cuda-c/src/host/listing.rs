//! Preprocessed source: the user's tokens in it, where they came from, and changes to them.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::lexer::{self, Code, Kind};

/// The folder in which the compiler finds our headers.
pub(super) const OUR_HEADERS: &str = "stream_executor_include";

pub(super) struct Listing<'a> {
    text: &'a str,
    /// The tokens that are not from system headers, or from ours.
    pub(super) code: Code<'a>,
    /// Each line marker: where the line after it starts, that line's number, and its file.
    markers: Vec<(usize, usize, &'a str)>,
    /// Pragmas meant for NVIDIA's compiler, which another could misread.
    dropped: Vec<Range<usize>>,
}

impl<'a> Listing<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let (mut tokens, mut markers, mut dropped) = (Vec::new(), Vec::new(), Vec::new());
        // For each open include, whether it is a system header or one of ours.
        let mut includes = Vec::new();
        let mut lexer = lexer::tokens(text);
        while let Some(token) = lexer.next() {
            if token.kind != Kind::Directive {
                tokens.push(token);
                continue;
            }
            let words = Vec::from_iter(lexer::tokens(&token.text[1..]).map(|word| word.text));
            match words[..] {
                ["pragma", "unroll" | "nounroll", ..] => dropped.push(token.start..token.end()),
                [line, file, ref flags @ ..] if file.starts_with('"') => {
                    match flags {
                        ["1", rest @ ..] => {
                            includes.push(rest.contains(&"3") || file.contains(OUR_HEADERS))
                        }
                        ["2", ..] => _ = includes.pop(),
                        _ => {}
                    }
                    let line = line.parse().unwrap_or(0);
                    markers.push((token.end() + 1, line, file.trim_matches('"')));
                }
                _ => {}
            }
            if includes.last() == Some(&true) {
                lexer.skip_to_directive();
            }
        }
        Self {
            text,
            code: Code::new(tokens),
            markers,
            dropped,
        }
    }

    /// The user's file and line for a token: `blur.cu:12`.
    pub(super) fn place(&self, index: usize) -> String {
        let offset = self.code.tokens.get(index).map_or(0, |token| token.start);
        let before = self.markers.partition_point(|marker| marker.0 <= offset);
        let (start, line, file) = self.markers[..before].last().unwrap_or(&(0, 1, "?"));
        let line = line.saturating_add(self.text[*start..offset].matches('\n').count());
        format!("{file}:{line}")
    }

    /// The whole text with `edits` made. Every token stays on its line.
    pub(super) fn edited(&self, edits: &Edits) -> String {
        let mut changes = Vec::from_iter(self.dropped.iter().map(|range| (range.clone(), None)));
        for (&index, edit) in &edits.0 {
            let token = self.code.tokens.get(index);
            changes.extend(token.map(|token| (token.start..token.end(), Some(edit))));
        }
        changes.sort_by_key(|(range, _)| range.start);
        let mut text = String::with_capacity(self.text.len());
        let mut copied = 0;
        for (range, edit) in changes {
            text += &self.text[copied..range.start];
            copied = range.end;
            if let Some(edit) = edit {
                let token = edit.instead.as_deref().unwrap_or(&self.text[range]);
                text.extend([edit.before.as_str(), token, &edit.after]);
            }
        }
        text + &self.text[copied..]
    }
}

/// Whether any of `indices`, which are in order, is within `range`.
pub(super) fn any_within(indices: &[usize], range: Range<usize>) -> bool {
    let first = indices.partition_point(|&index| index < range.start);
    indices.get(first).is_some_and(|&index| index < range.end)
}

/// Changes to tokens, by index.
#[derive(Debug, Default)]
pub(super) struct Edits(BTreeMap<usize, Edit>);

#[derive(Debug, Default)]
struct Edit {
    before: String,
    instead: Option<String>,
    after: String,
}

impl Edits {
    pub(super) fn replace(&mut self, index: usize, text: impl Into<String>) {
        self.0.entry(index).or_default().instead = Some(text.into());
    }

    pub(super) fn is_replaced(&self, index: usize) -> bool {
        self.0
            .get(&index)
            .is_some_and(|edit| edit.instead.is_some())
    }

    pub(super) fn remove(&mut self, range: Range<usize>) {
        range.for_each(|index| self.replace(index, " "));
    }

    /// Puts text around `range`, outside whatever has been put around it so far.
    pub(super) fn enclose(&mut self, range: Range<usize>, before: &str, after: &str) {
        let first = self.0.entry(range.start).or_default();
        first.before.insert_str(0, before);
        self.append(range.end.saturating_sub(1), after);
    }

    pub(super) fn prepend(&mut self, index: usize, text: &str) {
        self.0.entry(index).or_default().before += text;
    }

    pub(super) fn append(&mut self, index: usize, text: &str) {
        self.0.entry(index).or_default().after += text;
    }

    /// The tokens of `range` as they are after replacement, on one line.
    pub(super) fn spell(&self, code: &Code<'_>, range: Range<usize>) -> String {
        let mut text = String::new();
        for index in range.take_while(|&index| index < code.len()) {
            if index > 0 && code.tokens[index - 1].end() != code.tokens[index].start {
                text.push(' ');
            }
            let instead = self.0.get(&index).and_then(|edit| edit.instead.as_deref());
            text += instead.unwrap_or(code.text(index));
        }
        text
    }
}
