//! Rewrites `__shared__` variables. A block stays on one OS thread, so they become thread-local.

use std::collections::HashSet;
use std::ops::Range;

use super::listing::Edits;
use crate::compile::declarations::{Declarations, split_commas, variable_name};
use crate::compile::lexer::Code;

pub(super) fn rewrite(code: &Code<'_>, found: &Declarations, edits: &mut Edits) {
    // An `extern` variable may be declared twice in a scope, but its replacement may not.
    let mut declared = HashSet::new();
    let mut scopes = Vec::new();
    let mut statement = 0;
    let mut done = 0;
    for index in 0..code.len() {
        match code.text(index) {
            "{" => scopes.push(index),
            "}" => _ = scopes.pop(),
            "__shared__" if index >= done => {
                let mut ends = code.outer(index, code.len());
                done =
                    (ends.find(|&end| matches!(code.text(end), ";" | "}"))).unwrap_or(code.len());
                let span = statement..done;
                if span.clone().any(|index| code.text(index) == "extern") {
                    let is_outermost = (found.all)
                        .binary_search_by_key(&statement, |span| span.start)
                        .is_ok();
                    let is_new = |name| declared.insert((scopes.last().copied(), name));
                    dynamic(code, span, is_outermost, is_new, edits);
                } else {
                    fixed(code, span, index, edits);
                }
            }
            _ => {}
        }
        if matches!(code.text(index), "{" | "}" | ";" | ":") {
            statement = index + 1;
        }
    }
}

fn fixed(code: &Code<'_>, span: Range<usize>, qualifier: usize, edits: &mut Edits) {
    // Kernels read arrays as wider vectors, relying on the alignment that a GPU happens to give.
    edits.replace(qualifier, "thread_local __attribute__((aligned(16)))");
    for index in code.outer(span.start, span.end) {
        // nvcc takes `alignas` among the qualifiers; other compilers only before them all.
        if code.text(index) == "alignas" && index > span.start {
            let attribute = index..code.closer(index + 1) + 1;
            edits.prepend(span.start, &(code.spell(attribute.clone()) + " "));
            edits.remove(attribute);
        }
    }
}

/// `extern __shared__ T name[];` becomes `T (&name)[] = the block's memory;`.
fn dynamic<'a>(
    code: &Code<'a>,
    span: Range<usize>,
    is_outermost: bool,
    mut is_new: impl FnMut(&'a str) -> bool,
    edits: &mut Edits,
) {
    for index in code.outer(span.start, span.end) {
        match code.text(index) {
            "extern" if is_outermost => edits.replace(index, "static thread_local"),
            "extern" | "__shared__" => edits.replace(index, ""),
            "alignas" | "__attribute__" => edits.remove(index..code.closer(index + 1) + 1),
            _ => {}
        }
    }
    for declarator in split_commas(code, span) {
        if let Some(name) = variable_name(code, declarator.clone()) {
            let text = code.text(name);
            let suffix = if is_new(text) {
                String::new()
            } else {
                format!("_again_{name}")
            };
            edits.replace(name, format!("(&{text}{suffix})"));
            // The label keeps the reference from being counted as static shared memory.
            let label = match is_outermost {
                true => format!(" asm(\"stream_executor_dynamic_{name}\")"),
                false => String::new(),
            };
            let memory = format!("::stream_executor::dynamic_shared<decltype({text}{suffix})>()");
            edits.prepend(declarator.end, &format!("{label} = {memory}"));
        }
    }
}
