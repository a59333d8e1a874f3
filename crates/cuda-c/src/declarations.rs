//! Finds the kernels and device variables that are declared at namespace scope.
//!
//! This is no C++ parser: it only locates names, and leaves every question of type to the
//! compiler. Positions are token indices.

use std::ops::Range;

use super::lexer::{Code, Kind};

/// Words that are followed by parentheses which are not a parameter list.
const ATTRIBUTES: &[&str] = &[
    "__align__",
    "__attribute__",
    "__attribute",
    "__builtin_align__",
    "__cluster_dims__",
    "__declspec",
    "__launch_bounds__",
    "__maxnreg__",
    "__typeof__",
    "alignas",
    "decltype",
];

/// Deeper nesting than any compiler takes; it keeps the scan linear.
const MAX_SCOPE_DEPTH: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Declarations {
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) variables: Vec<Variable>,
    /// Every declaration, of whatever kind.
    pub(crate) all: Vec<Range<usize>>,
    /// Those of them that are in no named namespace.
    pub(crate) global: Vec<Range<usize>>,
}

/// One declaration of a `__global__` function.
#[derive(Debug)]
pub(crate) struct Kernel {
    /// The enclosing namespaces that have names, each followed by `::`.
    pub(crate) scope: String,
    pub(crate) form: Form,
    /// The whole declaration.
    pub(crate) span: Range<usize>,
    /// The name as it is written, with any qualifier and template arguments. The parameter list
    /// opens at its end.
    pub(crate) name: Range<usize>,
    /// The identifier in that name.
    pub(crate) identifier: usize,
    /// The opening brace, in a definition.
    pub(crate) body: Option<usize>,
    /// The `"C"` that gives it C linkage.
    pub(crate) c_linkage: Option<usize>,
    /// The first argument of `__launch_bounds__`.
    pub(crate) bound: Option<Range<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    /// `template <class T> __global__ ...`
    Template,
    /// `template <> __global__ ...`
    Specialization,
    /// `template __global__ ...`
    Instantiation,
}

/// A `__device__`, `__constant__` or `__managed__` variable.
#[derive(Debug)]
pub(crate) struct Variable {
    pub(crate) scope: String,
    pub(crate) identifier: usize,
}

#[derive(Clone, Default)]
struct Scope {
    path: String,
    c_linkage: Option<usize>,
}

pub(crate) fn find(code: &Code<'_>) -> Declarations {
    let mut found = Declarations::default();
    let mut outer = Vec::new();
    let mut scope = Scope::default();
    let mut at = 0;
    while at < code.len() {
        if code.text(at) == "}" {
            scope = outer.pop().unwrap_or_default();
            at += 1;
            continue;
        }
        let mut inner = scope.clone();
        let mut start = at;
        if code.text(at) == "extern" && code.text(at + 1).starts_with('"') {
            inner.c_linkage = (code.text(at + 1) == "\"C\"").then_some(at + 1);
            start += 2;
        }
        let brace = if start > at && code.text(start) == "{" {
            Some(start)
        } else {
            open_namespace(code, start, &mut inner.path)
        };
        if let Some(brace) = brace.filter(|_| outer.len() < MAX_SCOPE_DEPTH) {
            outer.push(std::mem::replace(&mut scope, inner));
            at = brace + 1;
            continue;
        }
        let end = declaration(code, at, start, inner, &mut found);
        found.all.push(at..end);
        found
            .global
            .extend(scope.path.is_empty().then_some(at..end));
        at = end;
    }
    found
}

/// The brace of a namespace that opens at `at`, whose name is added to `path`.
fn open_namespace(code: &Code<'_>, at: usize, path: &mut String) -> Option<usize> {
    let at = at + usize::from(code.text(at) == "inline");
    if code.text(at) != "namespace" {
        return None;
    }
    let brace = code
        .outer(at, code.len())
        .find(|&index| matches!(code.text(index), "{" | ";" | "}"))
        .filter(|&index| code.text(index) == "{")?;
    for index in code.outer(at + 1, brace) {
        if code.is_word(index) && code.text(index + 1) != "(" && code.text(index) != "inline" {
            path.extend([code.text(index), "::"]);
        }
    }
    Some(brace)
}

/// Records the declaration that begins at `first`, and returns its end. `start` is past its linkage.
fn declaration(
    code: &Code<'_>,
    first: usize,
    start: usize,
    scope: Scope,
    found: &mut Declarations,
) -> usize {
    let (form, start) = match [0, 1, 2].map(|ahead| code.text(start + ahead)) {
        ["template", "<", ">"] => (Form::Specialization, start + 3),
        ["template", "<", _] => (Form::Template, after_angles(code, start + 1, code.len())),
        ["template", ..] => (Form::Instantiation, start + 1),
        _ => (Form::Plain, start),
    };
    let end = declaration_end(code, start).max(first + 1);
    let word = |words: &[&str]| {
        code.outer(start, end)
            .find(|&index| words.contains(&code.text(index)))
    };
    if word(&["__global__"]).is_some() {
        let declared_elsewhere = form != Form::Plain && code.text(start) == "template";
        if let Some(name) = function_name(code, start, end).filter(|_| !declared_elsewhere) {
            let bound = word(&["__launch_bounds__"]).map(|word| {
                let arguments = word + 2..code.closer(word + 1);
                split_commas(code, arguments.clone())
                    .into_iter()
                    .next()
                    .unwrap_or(arguments)
            });
            found.kernels.push(Kernel {
                scope: scope.path,
                form,
                span: first..end,
                identifier: code
                    .outer(name.start, name.end)
                    .take_while(|&index| code.text(index) != "<")
                    .last()
                    .unwrap_or(name.start),
                body: code
                    .outer(name.end, end)
                    .find(|&index| code.text(index) == "{"),
                name,
                c_linkage: scope.c_linkage.filter(|_| form == Form::Plain),
                bound,
            });
        }
    } else if word(&["__device__", "__constant__", "__managed__"]).is_some() {
        let is_declared_only = word(&["extern"]).is_some() && word(&["="]).is_none();
        let is_other = word(&["__shared__", "typedef", "using", "operator"]).is_some();
        if form == Form::Plain && !is_declared_only && !is_other {
            let names = split_commas(code, start..end)
                .into_iter()
                .map_while(|declarator| variable_name(code, declarator));
            found.variables.extend(names.map(|identifier| Variable {
                scope: scope.path.clone(),
                identifier,
            }));
        }
    }
    end
}

/// The index past the `>` that closes the `<` at `open`, or of whatever shows that none will.
fn after_angles(code: &Code<'_>, open: usize, end: usize) -> usize {
    let mut depth = 0usize;
    for index in code.outer(open, end) {
        match code.text(index) {
            "<" if opens_angle(code, index) => depth += 1,
            ">" if depth <= 1 => return index + 1,
            ">" => depth -= 1,
            ";" | "}" | "__global__" => return index,
            _ => {}
        }
    }
    end
}

/// Whether the `<` at `index` can open template arguments: it follows a name, and is no `<<`.
fn opens_angle(code: &Code<'_>, index: usize) -> bool {
    code.is_word(index.wrapping_sub(1)) && !matches!(code.text(index + 1), "<" | "=")
}

/// A declaration ends with `;`, or with a closing brace that is not part of a variable.
fn declaration_end(code: &Code<'_>, start: usize) -> usize {
    let (mut initialized, mut called, mut placed) = (false, false, false);
    for index in code.outer(start, code.len()) {
        match code.text(index) {
            ";" => return index + 1,
            "}" => return index,
            // Before preprocessing, a macro that stamps out declarations may come just before.
            "namespace" if index > start && code.before(index) == ")" => return index,
            "operator" | "__global__" => called = true,
            "(" if !ATTRIBUTES.contains(&code.before(index)) => called |= !initialized,
            "=" => initialized |= !called,
            "__device__" | "__constant__" | "__managed__" => placed = true,
            "{" if called || !(initialized || placed) => return code.closer(index) + 1,
            _ => {}
        }
    }
    code.len()
}

/// The name in front of the first parameter list.
fn function_name(code: &Code<'_>, start: usize, end: usize) -> Option<Range<usize>> {
    let mut name = None;
    let mut index = start;
    while index < end {
        index = match code.text(index) {
            "(" if name.is_some() => return Some(name?..index),
            "<" => after_angles(code, index, end).max(index + 1),
            "::" => index + 1,
            word if code.is_word(index) && !ATTRIBUTES.contains(&word) && word != "void" => {
                name = name.filter(|_| code.before(index) == "::").or(Some(index));
                index + 1
            }
            _ => {
                name = None;
                code.closer(index) + 1
            }
        };
    }
    None
}

/// Splits `range` at the commas that are outside all brackets and template arguments.
pub(crate) fn split_commas(code: &Code<'_>, range: Range<usize>) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    let mut start = range.start;
    // A `<` is known to have opened template arguments only once its `>` turns up.
    let mut open = Vec::new();
    for index in code.outer(range.start, range.end) {
        match code.text(index) {
            "<" if opens_angle(code, index) => open.push((parts.len(), start)),
            ">" => {
                if let Some((count, first)) = open.pop() {
                    parts.truncate(count);
                    start = first;
                }
            }
            "," => {
                parts.push(start..index);
                start = index + 1;
            }
            _ => {}
        }
    }
    parts.push(start..range.end);
    parts
}

/// The identifier that a declarator declares; `None` if it is a function or a qualified name.
pub(crate) fn variable_name(code: &Code<'_>, declarator: Range<usize>) -> Option<usize> {
    let mut name = None;
    let mut index = declarator.start;
    while index < declarator.end {
        let mut next = code.closer(index) + 1;
        match code.text(index) {
            "=" | ";" => break,
            "<" => next = after_angles(code, index, declarator.end).max(next),
            "(" if ATTRIBUTES.contains(&code.before(index)) => {}
            // A pointer to a function or to an array: `(*name)`.
            "(" if code.text(index + 1) == "*" => {
                return Some(index + 2).filter(|&name| code.is_word(name));
            }
            "(" => return None,
            word if code.tokens.get(index)?.kind == Kind::Word && !ATTRIBUTES.contains(&word) => {
                name = Some(index);
            }
            _ => {}
        }
        index = next;
    }
    name.filter(|&name| code.before(name) != "::")
}

#[cfg(test)]
mod tests {
    use super::super::lexer;
    use super::*;

    #[test]
    fn kernels_are_found_with_their_scope_form_and_bound() {
        let code = Code::new(Vec::from_iter(lexer::tokens(
            r#"struct S { int operator=(int) { return 0; } };
            namespace a::b { namespace { extern "C" { __global__ void c(int) {} } } }
            template <class T, int N = (1 > 2), int M = 1 << 2>
            typename when<(N < 2), void>::type __global__ __launch_bounds__(f<N, M>(), 2) t(T) {}
            template __global__ void t<box<int>, 1>(int);
            template <> __global__ void a::s<1>(int x = 1) {}"#,
        )));
        let found: Vec<_> = find(&code)
            .kernels
            .into_iter()
            .map(|kernel| {
                let name = kernel.scope + &code.spell(kernel.name);
                let bound = kernel.bound.map(|bound| code.spell(bound));
                (name, kernel.form, kernel.c_linkage.is_some(), bound)
            })
            .collect();
        assert_eq!(
            found,
            [
                ("a::b::c".into(), Form::Plain, true, None),
                ("t".into(), Form::Template, false, Some("f<N, M>()".into())),
                ("t<box<int>, 1>".into(), Form::Instantiation, false, None),
                ("a::s<1>".into(), Form::Specialization, false, None),
            ]
        );
    }

    #[test]
    fn variables_are_told_from_functions() {
        let code = Code::new(Vec::from_iter(lexer::tokens(
            "__device__ int f(int a, int b); __device__ pair<int, int> a = {1, 2}, b[3];
            extern __device__ int elsewhere; __device__ bool operator==(S, S) { return true; }
            namespace n { static __constant__ __align__(16) float c[2][2]{}; }
            __device__ float (*d)(float) = g; __device__ struct { int x; } e;",
        )));
        let names: Vec<_> = find(&code)
            .variables
            .into_iter()
            .map(|variable| variable.scope + code.text(variable.identifier))
            .collect();
        assert_eq!(names, ["a", "b", "n::c", "d", "e"]);
    }
}
