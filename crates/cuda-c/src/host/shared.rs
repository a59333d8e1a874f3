//! Rewrites `__shared__` variables. A block stays on one OS thread, so they become thread-local.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use super::listing::{Edits, any_within};
use crate::declarations::{Declarations, split_commas, variable_name};
use crate::lexer::Code;

pub(super) fn rewrite(code: &Code<'_>, found: &Declarations, edits: &mut Edits) {
    // An `extern` variable may be declared twice in a scope, but its replacement may not.
    let mut declared = HashSet::new();
    let mut scopes = Vec::new();
    // Each `switch` statement, by the brace of its body.
    let mut switches = HashMap::new();
    // The declarations to put in front of each of those that has any.
    let mut hoisted = BTreeMap::<usize, String>::new();
    let mut copies = None;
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
                    let copies = copies.get_or_insert_with(|| Copies::find(code));
                    let is_copied = |name| {
                        scope.is_some_and(|open| copies.may_copy(name, done..code.closer(open)))
                    };
                    dynamic(
                        code,
                        span.clone(),
                        scope.is_none(),
                        is_new,
                        is_copied,
                        edits,
                    );
                    if let Some(open) = scope.filter(|open| switches.contains_key(open)) {
                        *hoisted.entry(open).or_default() += &take_out(code, span, edits);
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
    // No label may jump past an initializer.
    for (open, declarations) in hoisted {
        edits.enclose(
            switches[&open].clone(),
            &format!("{{ {declarations} "),
            " }",
        );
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

/// `extern __shared__ T name[];` becomes `T (&name)[] = the block's memory;`. It becomes a
/// pointer instead if a lambda may capture it by copy, which `is_copied` tells by its name.
fn dynamic<'a>(
    code: &Code<'a>,
    span: Range<usize>,
    is_outermost: bool,
    mut is_new: impl FnMut(&'a str) -> bool,
    is_copied: impl Fn(&'a str) -> bool,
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
        let Some(name) = variable_name(code, declarator.clone()) else {
            continue;
        };
        let mut text = edits.spell(code, name..name + 1);
        if !is_new(code.text(name)) {
            text += &format!("_again_{name}");
        }
        let is_pointer = code.text(name + 1) == "[" && is_copied(code.text(name));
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

/// Where a source has a lambda that captures by copy, and where it takes the address of each name.
#[derive(Default)]
struct Copies<'a> {
    lambdas: Vec<usize>,
    addresses: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Copies<'a> {
    fn find(code: &Code<'a>) -> Self {
        let mut found = Self::default();
        for index in 0..code.len() {
            match code.text(index) {
                "=" if code.before(index) == "[" => found.lambdas.push(index),
                "&" => {
                    let operand = (index + 1..).find(|&at| code.text(at) != "(");
                    if let Some(operand) = operand.filter(|&at| code.text(at + 1) != "[") {
                        let places = found.addresses.entry(code.text(operand)).or_default();
                        places.push(index);
                    }
                }
                _ => {}
            }
        }
        found
    }

    /// Whether a lambda in `rest` may capture the array `name` by copy, and a pointer can stand in
    /// for it: the two differ only in their address.
    fn may_copy(&self, name: &str, rest: Range<usize>) -> bool {
        let is_in_rest = |places: &Vec<usize>| any_within(places, rest.clone());
        is_in_rest(&self.lambdas) && !self.addresses.get(name).is_some_and(is_in_rest)
    }
}

/// Removes a declaration that has been rewritten, and returns it.
fn take_out(code: &Code<'_>, span: Range<usize>, edits: &mut Edits) -> String {
    let declaration = edits.spell(code, span.start..span.end + 1);
    edits.remove(span.clone());
    edits.replace(span.end, ";");
    declaration
}
