//! Rewrites `__shared__` variables. A block stays on one OS thread, so they become thread-local.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::listing::Edits;
use crate::declarations::{Declarations, split_commas, variable_name};
use crate::lexer::Code;

pub(super) fn rewrite(code: &Code<'_>, found: &Declarations, edits: &mut Edits) {
    // An `extern` variable may be declared twice in a scope, but its replacement may not.
    let mut declared = HashSet::new();
    let mut scopes = Vec::new();
    // Each `switch` statement, by the brace of its body.
    let mut switches = HashMap::new();
    let mut statement = 0;
    let mut done = 0;
    for index in 0..code.len() {
        match code.text(index) {
            "{" => scopes.push(index),
            "}" => _ = scopes.pop(),
            "switch" => {
                let body = code.closer(index + 1) + 1;
                switches.insert(body, index..code.closer(body) + 1);
            }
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
                    let scope = scopes.last().copied().filter(|_| !is_outermost);
                    let rest = scope.map(|open| done..code.closer(open));
                    dynamic(code, span.clone(), rest, is_new, edits);
                    if let Some(switch) = scope.and_then(|open| switches.get(&open)) {
                        hoist(code, span, switch.clone(), edits);
                    }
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

/// `extern __shared__ T name[];` becomes `T (&name)[] = the block's memory;`. For a local one,
/// `rest` is what follows it in its scope.
fn dynamic<'a>(
    code: &Code<'a>,
    span: Range<usize>,
    rest: Option<Range<usize>>,
    mut is_new: impl FnMut(&'a str) -> bool,
    edits: &mut Edits,
) {
    let is_outermost = rest.is_none();
    for index in code.outer(span.start, span.end) {
        match code.text(index) {
            "extern" if is_outermost => edits.replace(index, "static thread_local"),
            "extern" | "__shared__" => edits.replace(index, ""),
            "alignas" | "__attribute__" => edits.remove(index..code.closer(index + 1) + 1),
            _ => {}
        }
    }
    for declarator in split_commas(code, span) {
        let Some(name) = variable_name(code, declarator.clone()) else {
            continue;
        };
        let mut text = edits.spell(code, name..name + 1);
        if !is_new(code.text(name)) {
            text += &format!("_again_{name}");
        }
        let is_pointer = code.text(name + 1) == "["
            && (rest.clone()).is_some_and(|rest| is_copied(code, code.text(name), rest));
        if is_pointer {
            edits.remove(name + 1..code.closer(name + 1) + 1);
        }
        edits.replace(
            name,
            format!("({}{text})", if is_pointer { '*' } else { '&' }),
        );
        // The label keeps the reference from being counted as static shared memory.
        let label = match is_outermost {
            true => format!(" asm(\"stream_executor_dynamic_{name}\")"),
            false => String::new(),
        };
        let memory = match is_pointer {
            true => format!("&::stream_executor::dynamic_shared<decltype(*{text})>()"),
            false => format!("::stream_executor::dynamic_shared<decltype({text})>()"),
        };
        let end = code.text(declarator.end);
        edits.replace(declarator.end, format!("{label} = {memory}{end}"));
    }
}

/// Whether a lambda in `rest` may capture the array `name` by copy, and a pointer can stand in for
/// it: the two differ only in their address.
fn is_copied(code: &Code<'_>, name: &str, rest: Range<usize>) -> bool {
    let copies = |index| code.text(index) == "=" && code.before(index) == "[";
    let takes_address = |index: usize| {
        let operand = (index + 1..)
            .find(|&at| code.text(at) != "(")
            .unwrap_or(index);
        code.text(operand) == name && code.text(operand + 1) != "["
    };
    rest.clone().any(copies) && !rest.filter(|&at| code.text(at) == "&").any(takes_address)
}

/// Moves a rewritten declaration in front of its `switch`: no label may jump past an initializer.
fn hoist(code: &Code<'_>, span: Range<usize>, switch: Range<usize>, edits: &mut Edits) {
    let declaration = edits.spell(code, span.start..span.end + 1);
    edits.remove(span.clone());
    edits.replace(span.end, ";");
    edits.enclose(switch, &format!("{{ {declaration} "), " }");
}
