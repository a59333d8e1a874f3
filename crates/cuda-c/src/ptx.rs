//! Reads the kernels and variables that a PTX module declares.

use super::lexer::{self, Code, Kind};
use super::mangling;
use crate::signature::KernelInfo;

/// One `.entry`, as the PTX states it.
struct Entry<'a> {
    symbol: &'a str,
    /// `None` if the parameter list cannot be read.
    param_sizes: Option<Vec<usize>>,
    max_threads: Option<u32>,
    required_block: Option<[u32; 3]>,
}

impl Entry<'_> {
    fn describe(&self) -> KernelInfo {
        KernelInfo {
            max_threads: self.max_threads,
            required_block: self.required_block,
            ..mangling::describe(self.symbol, self.param_sizes.as_deref())
        }
    }
}

/// The module's kernels. Text that is not PTX has none.
pub fn kernels(ptx: &str) -> Vec<KernelInfo> {
    entries(ptx).iter().map(Entry::describe).collect()
}

/// The module's `.global` and `.const` variables, as C++ name and symbol.
pub fn globals(ptx: &str) -> Vec<(String, String)> {
    let code = outline(ptx);
    let mut globals = Vec::new();
    let mut in_variable = false;
    for index in code.outer(0, code.len()) {
        let text = code.text(index);
        if is_directive(&code, index, "global") || is_directive(&code, index, "const") {
            in_variable = !is_directive(&code, index.wrapping_sub(2), "extern");
        } else if text == ";" {
            in_variable = false;
        } else if in_variable && code.is_word(index) && code.before(index) != "." {
            in_variable = false;
            globals.extend(users_name(text).map(|name| (name, text.to_owned())));
        }
    }
    globals
}

/// The C++ name of a variable, unless it is one of the compiler's own strings and tables, or a
/// function's static.
pub fn users_name(symbol: &str) -> Option<String> {
    if symbol.contains('$') || symbol.starts_with("_ZZ") {
        return None;
    }
    let name = mangling::variable_name(symbol);
    let is_reserved = ["__", "std::", "cuda::"].map(|start| name.starts_with(start));
    (!is_reserved.contains(&true)).then_some(name)
}

/// The architecture that the module is for, such as 90 for `.target sm_90a`.
pub fn target(ptx: &str) -> Option<u32> {
    // Only `.version` and its number come before it.
    let mut start = lexer::tokens(ptx).take(16);
    let name = start.find_map(|token| token.text.strip_prefix("sm_"))?;
    name.trim_end_matches(['a', 'f']).parse().ok()
}

fn entries(ptx: &str) -> Vec<Entry<'_>> {
    let code = outline(ptx);
    let mut entries: Vec<Entry<'_>> = Vec::new();
    let mut header = None;
    for index in code.outer(0, code.len()) {
        if is_directive(&code, index, "entry") && code.is_word(index + 1) {
            header = Some(Entry {
                symbol: code.text(index + 1),
                param_sizes: match code.text(index + 2) {
                    "(" => param_sizes(&code, index + 2),
                    _ => Some(Vec::new()),
                },
                max_threads: None,
                required_block: None,
            });
        } else if is_directive(&code, index, "maxntid") || is_directive(&code, index, "reqntid") {
            if let Some(entry) = &mut header {
                let block = block_after(&code, index);
                entry.max_threads =
                    block.and_then(|axes| axes.into_iter().try_fold(1, u32::checked_mul));
                entry.required_block = block.filter(|_| code.text(index) == "reqntid");
            }
        } else if code.text(index) == "{" {
            // A prototype has no body, so its header is replaced before one comes.
            entries.extend(header.take());
        } else if is_directive(&code, index, "func") {
            header = None;
        }
    }
    entries
}

/// The one to three sizes that follow the directive at `index`. A size that is left out is 1.
fn block_after(code: &Code<'_>, index: usize) -> Option<[u32; 3]> {
    let mut axes = [1; 3];
    for (axis, at) in axes.iter_mut().zip((index + 1..).step_by(2)) {
        *axis = code.text(at).parse().ok().filter(|&size| size > 0)?;
        if code.text(at + 1) != "," {
            break;
        }
    }
    Some(axes)
}

/// The tokens outside braces, and the braces themselves.
fn outline(ptx: &str) -> Code<'_> {
    let mut depth = 0usize;
    let outside = lexer::tokens(ptx).filter(|token| match token.text {
        "{" => {
            depth += 1;
            depth == 1
        }
        "}" => {
            depth = depth.saturating_sub(1);
            depth == 0
        }
        _ => depth == 0 && token.kind != Kind::Directive,
    });
    Code::new(outside.collect())
}

fn is_directive(code: &Code<'_>, index: usize, name: &str) -> bool {
    code.text(index) == name && code.before(index) == "."
}

fn param_sizes(code: &Code<'_>, open: usize) -> Option<Vec<usize>> {
    let mut sizes: Vec<Option<usize>> = Vec::new();
    for index in code.outer(open + 1, code.closer(open)) {
        let text = code.text(index);
        if is_directive(code, index, "param") {
            sizes.push(None);
        } else if text == "[" {
            let size = sizes.last_mut()?;
            *size = (*size)?.checked_mul(code.text(index + 1).parse().ok()?);
        } else if let Some(size) = type_size(text).filter(|_| code.before(index) == ".") {
            *sizes.last_mut()? = Some(size);
        }
    }
    sizes.into_iter().collect()
}

fn type_size(name: &str) -> Option<usize> {
    match name.strip_prefix(['b', 's', 'u', 'f'])? {
        "8" => Some(1),
        "16" => Some(2),
        "32" | "16x2" => Some(4),
        "64" => Some(8),
        "128" => Some(16),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signature::ParamKind;

    const MODULE: &str = "
        .version 8.0 // .entry commented_out() {}
        .extern .global .u32 elsewhere;
        .const .align 4 .b8 _ZN1n5tableE[8] = {1, 2};
        .visible .global .align 4 .u32 counter = 3;
        .global .align 1 .b8 $str[2] = {104};
        .extern .entry prototype(.param .u32 a);
        .func (.param .b32 r) helper(.param .b32 a) { ret; }
        .visible .entry plain(.param .u64 .ptr .global .align 16 p, .param .align 8 .b8 s[24])
        .maxntid 64, 2, 1 { { ld.global.u32 %r1, [counter]; } }
        .entry _Z5typedPKf(.param .u64 p) { ret; }
        .entry bare .reqntid 32, 4 { ret; }";

    #[test]
    fn entries_give_sizes_and_mangled_names_give_types() {
        let found = kernels(MODULE);
        let names = Vec::from_iter(found.iter().map(|kernel| kernel.name.as_str()));
        assert_eq!(names, ["plain", "typed", "bare"]);
        let kinds = Vec::from_iter(found[0].params.iter().flatten().map(|param| param.kind));
        assert_eq!(kinds, [8, 24].map(|size| ParamKind::Untyped { size }));
        assert_eq!(found[0].max_threads, Some(128));
        assert_eq!(
            found[1].params.as_ref().unwrap()[0].spelling,
            "const float*"
        );
        assert_eq!(found[2].params, Some(Vec::new()));
        let blocks = Vec::from_iter(found.iter().map(|kernel| kernel.required_block));
        assert_eq!(blocks, [None, None, Some([32, 4, 1])]);
    }

    #[test]
    fn target_is_not_taken_from_a_comment() {
        let text = "\u{feff}// sm_70\r\n.version 8.0\r\n.target sm_90a, debug";
        assert_eq!((target(text), target(MODULE)), (Some(90), None));
    }

    #[test]
    fn variables_are_listed_by_their_cpp_names() {
        let expected = [("n::table", "_ZN1n5tableE"), ("counter", "counter")];
        assert_eq!(
            globals(MODULE),
            expected.map(|(name, symbol)| (name.to_owned(), symbol.to_owned()))
        );
    }
}
