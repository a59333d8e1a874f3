//! Turns preprocessed CUDA C into C++, and adds an entry point for each kernel.
//!
//! CUDA's qualifiers survive the preprocessor as themselves, so kernels are found also where macros
//! stamp them out. Errors keep the user's file and line, because no token changes its line.

use std::collections::HashSet;
use std::fmt::Write;

use super::listing::{Edits, Listing};
use super::refusals::{self, Assembly};
use super::{lockstep, shared, shifts};
use crate::declarations::{self, Declarations, Form, Kernel};
use crate::headers::INTEGER_TYPES;
use crate::lexer::Code;

/// Each of these names, followed by an index, is a symbol of the rewritten source.
pub(super) const ENTRY: &str = "stream_executor_entry_";
/// It refers to the probes that describe the kernel.
pub(super) const ABOUT: &str = "stream_executor_about_";
pub(super) const VARIABLE: &str = "stream_executor_variable_";
/// A static in each kernel, one byte longer than its launch bound. Its symbol holds the kernel's.
pub(super) const BOUND: &str = "stream_executor_bound";

/// What the prelude declares, that few kernels need and a variable may well be called.
const C_LIBRARY_NAMES: &[&str] = &[
    "daylight",
    "div",
    "drem",
    "finite",
    "gamma",
    "index",
    "j0",
    "j1",
    "jn",
    "norm",
    "rand",
    "random",
    "remove",
    "rename",
    "rewind",
    "rindex",
    "scalb",
    "select",
    "significand",
    "system",
    "time",
    "timezone",
    "y0",
    "y1",
    "yn",
];

#[derive(Debug)]
pub(super) struct Rewritten {
    pub(super) text: String,
    /// In the order of their entry points.
    pub(super) kernels: Vec<Naming>,
    pub(super) variables: Vec<String>,
    pub(super) assembly: Assembly,
}

/// Where a kernel's name comes from.
#[derive(Debug)]
pub(super) enum Naming {
    /// It is the instance that was asked for by this name.
    Asked(String),
    /// `extern "C"`: this is its name and its symbol.
    C(String),
    /// From its symbol, or failing that this, which is how the source writes it.
    Mangled(String),
}

/// The name by which the source is followed by each instance, so that macros in it are expanded.
pub(super) fn instance_alias(nth: usize) -> String {
    format!("stream_executor_instance_{nth}")
}

/// An error is a line for the user, like a compiler's.
pub(super) fn rewrite(listing: &Listing<'_>, instances: &[String]) -> Result<Rewritten, String> {
    let code = &listing.code;
    let found = declarations::find(code);
    refusals::check_launches(listing, &found)?;
    let mut edits = Edits::default();
    qualifiers(code, &mut edits);
    own_integer_types(code, &found, &mut edits);
    own_variable_names(code, &found, &mut edits);
    shared::rewrite(code, &found, &mut edits);
    let assembly = Assembly::take_out(listing, &mut edits);
    shifts::rewrite(code, &mut edits);
    lockstep::rewrite(code, &mut edits);

    let asked = instances.iter().enumerate();
    let mut kernels =
        Vec::from_iter(asked.map(|(nth, name)| (instance_alias(nth), Naming::Asked(name.clone()))));
    let c_names: HashSet<_> = (found.kernels.iter())
        .filter(|kernel| kernel.c_linkage.is_some())
        .map(|kernel| (&kernel.scope, code.text(kernel.identifier)))
        .collect();
    for kernel in &found.kernels {
        if let Some(alias) = define_kernel(code, kernel, &mut edits) {
            let identifier = code.text(kernel.identifier);
            let naming = match c_names.contains(&(&kernel.scope, identifier)) {
                true => Naming::C(identifier.to_owned()),
                false => Naming::Mangled(kernel.scope.clone() + &code.spell(kernel.name.clone())),
            };
            kernels.push((alias, naming));
        }
    }
    let variables = (found.variables.iter()).map(|v| v.scope.clone() + code.text(v.identifier));
    let variables = Vec::from_iter(variables);
    let compiled_names = Vec::from_iter(found.variables.iter().map(|variable| {
        let name = edits.spell(code, variable.identifier..variable.identifier + 1);
        variable.scope.clone() + name.trim_start()
    }));

    let mut text = assembly.declarations() + &listing.edited(&edits);
    text += "\n# 1 \"<entry points>\"\n";
    entry_points(
        kernels.iter().map(|(alias, _)| alias),
        &compiled_names,
        &mut text,
    );
    Ok(Rewritten {
        text,
        kernels: kernels.into_iter().map(|(_, naming)| naming).collect(),
        variables,
        assembly,
    })
}

fn qualifiers(code: &Code<'_>, edits: &mut Edits) {
    for index in 0..code.len() {
        match code.text(index) {
            "__global__" | "__device__" | "__host__" | "__constant__" | "__managed__"
            | "__grid_constant__" => edits.replace(index, ""),
            // To a C++ compiler it also promises that no other thread writes across a barrier.
            "__restrict__" | "__restrict" => edits.replace(index, ""),
            "__launch_bounds__" | "__maxnreg__" => edits.remove(index..code.closer(index + 1) + 1),
            "__noinline__" if code.before(index) != "(" => {
                edits.replace(index, "__attribute__((noinline))");
            }
            "__forceinline__" => {
                let is_inline = |near: usize| matches!(code.text(near), "inline" | "__inline__");
                let specifiers = |step: isize| {
                    let near = (1..8).map(move |n| index.wrapping_add_signed(step * n));
                    near.take_while(|&near| code.is_word(near))
                };
                let twice = specifiers(-1).chain(specifiers(1)).any(is_inline);
                edits.replace(index, if twice { "" } else { "inline" });
            }
            _ => {}
        }
    }
}

/// Source written for NVRTC declares `int64_t` and its kin itself, not always as the C library does.
fn own_integer_types(code: &Code<'_>, found: &Declarations, edits: &mut Edits) {
    let mut renamed = HashSet::new();
    for span in &found.global {
        let name = match code.text(span.start) {
            "typedef" => span.end.saturating_sub(2),
            "using" if code.text(span.start + 2) == "=" => span.start + 1,
            _ => continue,
        };
        let word = code.text(name);
        if INTEGER_TYPES.contains(&word) && renamed.insert(word) {
            rename(code, word, name, edits);
        }
    }
}

/// Renames the variables in the global namespace that the C library has a function for.
fn own_variable_names(code: &Code<'_>, found: &Declarations, edits: &mut Edits) {
    let mut renamed = HashSet::new();
    for span in &found.global {
        let first = code.text(span.start);
        if matches!(
            first,
            "class" | "enum" | "struct" | "typedef" | "union" | "using"
        ) {
            continue;
        }
        let declarators = declarations::split_commas(code, span.clone()).into_iter();
        for name in declarators.map_while(|part| declarations::variable_name(code, part)) {
            let word = code.text(name);
            if C_LIBRARY_NAMES.contains(&word) && renamed.insert(word) {
                // From the start, as a member of that name may be declared earlier and used later.
                rename(code, word, 0, edits);
            }
        }
    }
}

fn rename(code: &Code<'_>, word: &str, from: usize, edits: &mut Edits) {
    for index in (from..code.len()).filter(|&index| code.text(index) == word) {
        if code.before(index) != "::" || code.text(index.wrapping_sub(2)) != "std" {
            edits.replace(index, format!("{word}_of_source"));
        }
    }
}

/// Rewrites one declaration. If it makes a kernel exist, returns a constant that points to it.
fn define_kernel(code: &Code<'_>, kernel: &Kernel, edits: &mut Edits) -> Option<String> {
    // With C linkage a kernel called `select` or `round` would collide with the C library.
    if let Some(linkage) = kernel.c_linkage {
        edits.replace(linkage, "\"C++\"");
    }
    let head = || code.outer(kernel.span.start, kernel.name.start);
    if let Some(body) = kernel.body {
        // So that only the entry point's copy of it is compiled.
        if !head().any(|index| {
            matches!(
                code.text(index),
                "inline" | "__inline__" | "__forceinline__"
            )
        }) {
            let qualifier = head().find(|&index| code.text(index) == "__global__")?;
            edits.replace(qualifier, "inline");
        }
        let bound = (kernel.bound.clone()).map_or("0".into(), |bound| code.spell(bound));
        let marker = format!(" __attribute__((used)) static char {BOUND}[1 + ({bound})];");
        edits.append(body, &marker);
    }
    let exists = match kernel.form {
        Form::Template => false,
        Form::Instantiation => true,
        Form::Plain | Form::Specialization => kernel.body.is_some(),
    };
    if !exists {
        return None;
    }
    // The cast picks this one from among overloads. It takes no default arguments.
    let open = kernel.name.end;
    let params = declarations::split_commas(code, open + 1..code.closer(open));
    let params = Vec::from_iter(params.into_iter().map(|param| {
        let default = (code.outer(param.start, param.end)).find(|&index| code.text(index) == "=");
        edits.spell(code, param.start..default.unwrap_or(param.end))
    }));
    let alias = format!("stream_executor_kernel_{}", kernel.span.start);
    let name = code.spell(kernel.name.clone());
    let pointer = format!("static_cast<void (*)({})>({name})", params.join(","));
    edits.append(
        kernel.span.end - 1,
        &format!(" constexpr auto {alias} = {pointer};"),
    );
    Some(format!("::{}{alias}", kernel.scope))
}

fn entry_points<'a>(
    aliases: impl Iterator<Item = &'a String>,
    variables: &[String],
    text: &mut String,
) {
    let export = "extern \"C\" __attribute__((visibility(\"default\")))";
    for (nth, alias) in aliases.enumerate() {
        let _ = writeln!(
            text,
            "{export} void {ENTRY}{nth}(stream_executor::Fiber* fiber) \
             {{ stream_executor::enter<{alias}>(fiber); }}\n\
             extern \"C\" const stream_executor::About {ABOUT}{nth} = \
             stream_executor::about<{alias}>();"
        );
    }
    // Being exported also keeps the compiler from folding a variable's first value into kernels.
    for (nth, name) in variables.iter().enumerate() {
        let _ = writeln!(
            text,
            "{export} const stream_executor::Variable {VARIABLE}{nth} = \
             stream_executor::variable(::{name});"
        );
    }
}
