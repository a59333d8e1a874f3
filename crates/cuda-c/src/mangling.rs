//! Reads names and signatures out of mangled C++ symbols.
//!
//! Every target describes a kernel through this file, so that all spell it alike.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

use super::declarations::split_commas;
use super::lexer::{self, Code, Kind};
use crate::signature::{KernelInfo, Param, ParamKind, Scalar};

/// Substitutions let a short symbol stand for an exponentially long name.
const MAX_NAME_BYTES: usize = 16 << 10;

/// What a compiler measured of one parameter.
#[derive(Clone, Copy, Debug)]
struct Layout {
    size: usize,
    /// The alignment of what a pointer points to, where the compiler was asked.
    pointee_align: Option<usize>,
}

/// Describes a kernel of which only the symbol, and perhaps each parameter's size, is known.
pub fn describe(symbol: &str, param_sizes: Option<&[usize]>) -> KernelInfo {
    let function = demangle(unstubbed(symbol));
    let (name, types) = match function.as_deref().and_then(split_function) {
        Some((name, types)) => (name, Some(types)),
        None => (symbol.to_owned(), None),
    };
    let params = match param_sizes {
        Some(sizes) => {
            let layout = |&size| Layout {
                size,
                pointee_align: None,
            };
            Some(params(types, &Vec::from_iter(sizes.iter().map(layout))))
        }
        None => types.and_then(|types| types.iter().map(|text| param(text, None)).collect()),
    };
    KernelInfo {
        symbol: symbol.to_owned(),
        params,
        ..KernelInfo::named(name.replacen(STUB_PREFIX, "", 1))
    }
}

const STUB_PREFIX: &str = "__device_stub_";

/// nvcc names a stub by putting its prefix before the whole symbol. Clang puts it, with one more
/// underscore, before the identifier.
fn unstubbed(symbol: &str) -> &str {
    symbol.strip_prefix(STUB_PREFIX).unwrap_or(symbol)
}

/// Whether two spellings name one kernel: spaces, a leading `::` and the suffixes of integers do
/// not count, nor do the several ways to write one built-in type.
pub fn same_name(a: &str, b: &str) -> bool {
    a == b || canonical(a) == canonical(b)
}

fn canonical(name: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for token in lexer::tokens(name) {
        let last = words.last().copied();
        match token.text {
            "::" if matches!(last, None | Some("<" | ",")) => {}
            "int" if matches!(last, Some("unsigned" | "short" | "long")) => {}
            "half" => words.push("__half"),
            "nv_bfloat16" => words.push("__nv_bfloat16"),
            text if token.kind == Kind::Literal => {
                words.push(text.trim_end_matches(['u', 'U', 'l', 'L']));
            }
            text => words.push(text),
        }
    }
    words
}

/// The parameters that a probe's symbol encodes: see `include/common/se_signature.h`.
pub(crate) fn probed_params(symbol: &str) -> Option<Vec<Param>> {
    let text = demangle(symbol)?;
    let code = Code::new(lexer::tokens(&text).collect());
    let open = code.outer(0, code.len()).find(|&i| code.text(i) == "(")?;
    let numbers = (code.tokens[code.closer(open)..].iter())
        .filter(|token| token.kind == Kind::Literal)
        .map(|token| token.text.parse().ok())
        .collect::<Option<Vec<usize>>>()?;
    let layouts = numbers.as_chunks().0.iter().map(|&[size, align]| Layout {
        size,
        pointee_align: Some(align),
    });
    Some(params(Some(list(&code, open)), &Vec::from_iter(layouts)))
}

/// Whether a probe would tell no more than these parameters do.
pub(crate) fn is_complete(params: &[Param]) -> bool {
    params.iter().all(|param| match param.kind {
        ParamKind::Scalar(_) | ParamKind::Aggregate { .. } => true,
        ParamKind::Pointer { pointee, align, .. } => {
            pointee.is_some() || align > 1 || param.spelling.ends_with("void*")
        }
        ParamKind::Opaque | ParamKind::Untyped { .. } | ParamKind::Unknown => false,
    })
}

/// The C++ name of a variable, which is its symbol if that is not mangled.
pub(crate) fn variable_name(symbol: &str) -> String {
    demangle(symbol).unwrap_or_else(|| symbol.to_owned())
}

/// The name of a demangled function, and the types of its parameters.
pub(crate) fn split_function(function: &str) -> Option<(String, Vec<String>)> {
    let code = Code::new(lexer::tokens(function).collect());
    let open = code
        .outer(0, code.len())
        .last()
        .filter(|&open| code.text(open) == "(")?;
    // Only a template has its return type here. The name starts after the last space that is
    // outside all brackets.
    let (mut start, mut depth) = (0, 0usize);
    for index in code.outer(0, open) {
        if depth == 0 && index > 0 && code.tokens[index - 1].end() != code.tokens[index].start {
            start = index;
        }
        match code.text(index) {
            "<" => depth += 1,
            ">" => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    let name = code.spell(start..open).replace("__device_stub__", "");
    Some((name, list(&code, open)))
}

fn list(code: &Code<'_>, open: usize) -> Vec<String> {
    split_commas(code, open + 1..code.closer(open))
        .into_iter()
        .map(|part| code.spell(part))
        .filter(|text| !text.is_empty() && text != "void")
        .collect()
}

/// Leaves out the namespaces that source cannot name. `None` if `symbol` is not mangled.
pub(crate) fn demangle(symbol: &str) -> Option<String> {
    struct Bounded(String);
    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            (self.0.len() <= MAX_NAME_BYTES)
                .then_some(())
                .ok_or(fmt::Error)
        }
    }
    if !symbol.starts_with("_Z") || symbol.len() > MAX_NAME_BYTES {
        return None;
    }
    let mut text = Bounded(String::new());
    let parsed = Symbol::new(symbol).ok()?;
    parsed
        .structured_demangle(&mut text, &DemangleOptions::default())
        .ok()?;
    let mut text = text.0.replace("(anonymous namespace)::", "");
    // Source writes `k<32>`, whatever the type of the template's parameter.
    for integer in ["char", "short", "int", "long", "long long"] {
        for sign in ["", "signed ", "unsigned "] {
            for before in ["<", ", "] {
                text = text.replace(&format!("{before}({sign}{integer})"), before);
            }
        }
    }
    let mut kept = Vec::from_iter(text.split_inclusive("::"));
    for piece in &mut kept {
        let start = piece
            .trim_end_matches("::")
            .trim_end_matches(is_word_char)
            .len();
        if piece.ends_with("::") && is_internal_namespace(&piece[start..]) {
            *piece = &piece[..start];
        }
    }
    Some(kept.concat())
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// NVIDIA's compilers wrap what has internal linkage in a namespace such as
/// `_INTERNAL_1a2b3c4d_4_k_cu_5e6f7a8b`: a hash, then the length and the name of the file.
fn is_internal_namespace(name: &str) -> bool {
    let hash = name
        .strip_prefix("_INTERNAL_")
        .and_then(|rest| rest.split_once('_'));
    hash.is_some_and(|(hash, rest)| {
        hash.bytes().all(|byte| byte.is_ascii_hexdigit())
            && rest.starts_with(|c: char| c.is_ascii_digit())
    })
}

fn params(types: Option<Vec<String>>, layouts: &[Layout]) -> Vec<Param> {
    let types = types.filter(|types| types.len() == layouts.len());
    let typed = |index: usize, layout| param(&types.as_ref()?[index], Some(layout));
    (layouts.iter().enumerate())
        .map(|(index, &layout)| {
            typed(index, layout).unwrap_or_else(|| Param {
                spelling: format!("a value of {} bytes", layout.size),
                kind: ParamKind::Untyped { size: layout.size },
            })
        })
        .collect()
}

/// Classifies a demangled type. `None` if its size is needed and is not known.
fn param(text: &str, layout: Option<Layout>) -> Option<Param> {
    let (text, _) = unqualified(text);
    if let Some(target) = text.strip_suffix(['*', '&']) {
        let (target, constant) = unqualified(target);
        let pointee = scalar(target);
        let known_align = || {
            pointee
                .map(Scalar::size)
                .or_else(|| Some(vector(target)?.1))
        };
        let spelling = match target.ends_with('*') {
            false if constant => format!("const {target}{}", &text[text.len() - 1..]),
            _ => text.to_owned(),
        };
        let kind = ParamKind::Pointer {
            pointee,
            align: (layout.and_then(|layout| layout.pointee_align))
                .or_else(known_align)
                .unwrap_or(1),
            constant,
        };
        return Some(Param { spelling, kind });
    }
    let size = layout.map(|layout| layout.size);
    // In a template's own symbol, such a type may be an alias of anything.
    let is_dependent = text.contains(">::") || text.starts_with("decltype");
    let is_probed = layout.is_some_and(|layout| layout.pointee_align.is_some());
    let kind = if let Some(scalar) = scalar(text) {
        if size.is_some_and(|size| size != scalar.size()) {
            return None;
        }
        ParamKind::Scalar(scalar)
    } else if text.contains("(*)") && text.ends_with(']') {
        return array_pointer(text, layout);
    } else if text.contains("(*)") || (is_dependent && !is_probed) {
        ParamKind::Untyped { size: size? }
    } else {
        let size = size.or_else(|| Some(vector(text)?.0))?;
        ParamKind::Aggregate { size }
    };
    let spelling = text.to_owned();
    Some(Param { spelling, kind })
}

/// A pointer to rows, `float const (*) [4]`, is checked as a pointer to their elements.
fn array_pointer(text: &str, layout: Option<Layout>) -> Option<Param> {
    let (element, rows) = text.split_once("(*)")?;
    let mut param = param(&format!("{}*", element.trim_end()), layout)?;
    param.spelling.pop();
    param.spelling += &format!(" (*){}", rows.trim_start());
    Some(param)
}

/// A type without its outermost qualifiers, and whether `const` was among them.
fn unqualified(mut text: &str) -> (&str, bool) {
    let mut constant = false;
    while let Some((rest, last)) = text.rsplit_once(' ') {
        match last {
            "const" => constant = true,
            "volatile" | "restrict" => {}
            _ => break,
        }
        text = rest;
    }
    (text, constant)
}

pub(crate) fn scalar(name: &str) -> Option<Scalar> {
    Some(match name {
        "bool" => Scalar::Bool,
        "char" | "signed char" => Scalar::I8,
        "unsigned char" => Scalar::U8,
        "short" => Scalar::I16,
        "unsigned short" | "char16_t" => Scalar::U16,
        "int" => Scalar::I32,
        "unsigned" | "unsigned int" | "char32_t" => Scalar::U32,
        "long" | "long long" => Scalar::I64,
        "unsigned long" | "unsigned long long" => Scalar::U64,
        "__half" => Scalar::F16,
        "__nv_bfloat16" => Scalar::Bf16,
        "float" => Scalar::F32,
        "double" => Scalar::F64,
        _ => return None,
    })
}

/// The size and alignment of one of CUDA's vector types.
fn vector(name: &str) -> Option<(usize, usize)> {
    let name = match name {
        "dim3" => "uint3",
        "__half2" | "__nv_bfloat162" => "short2",
        name => name,
    };
    let (element, lanes) = name.split_at_checked(name.len().checked_sub(1)?)?;
    let lanes: usize = lanes.parse().ok().filter(|lanes| (1..=4).contains(lanes))?;
    let element = match element {
        "char" | "uchar" => 1,
        "short" | "ushort" => 2,
        "int" | "uint" | "float" => 4,
        "long" | "ulong" | "longlong" | "ulonglong" | "double" => 8,
        _ => return None,
    };
    let size = element * lanes;
    Some((size, if lanes == 3 { element } else { size.min(16) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spellings(info: &KernelInfo) -> Vec<&str> {
        let params = info.params.iter().flatten();
        params.map(|param| param.spelling.as_str()).collect()
    }

    #[test]
    fn symbol_gives_name_and_types() {
        let info = describe("_Z5saxpyifPKfPf", None);
        assert_eq!(info.name, "saxpy");
        assert_eq!(spellings(&info), ["int", "float", "const float*", "float*"]);
        let read = ParamKind::Pointer {
            pointee: Some(Scalar::F32),
            align: 4,
            constant: true,
        };
        assert_eq!(info.params.unwrap()[2].kind, read);
    }

    #[test]
    fn template_in_a_namespace_keeps_its_arguments() {
        let info = describe("_ZN2ns1tIfLj32EEEvPT_1S", Some(&[8, 12]));
        assert!(same_name(&info.name, "::ns::t<float, 32>"), "{}", info.name);
        assert_eq!(spellings(&info), ["float*", "S"]);
        assert_eq!(
            info.params.unwrap()[1].kind,
            ParamKind::Aggregate { size: 12 }
        );
    }

    #[test]
    fn struct_of_unknown_size_leaves_the_signature_unknown() {
        assert_eq!(describe("_Z1k1S", None).params, None);
    }

    #[test]
    fn c_symbol_has_sizes_at_most() {
        assert_eq!(describe("k", None).params, None);
        let params = describe("k", Some(&[8])).params.unwrap();
        assert_eq!(params[0].kind, ParamKind::Untyped { size: 8 });
    }

    #[test]
    fn only_a_constant_target_makes_a_pointer_read_only() {
        let info = describe("_Z1kPPKfPKPfPA4_Kf", None);
        assert_eq!(
            spellings(&info),
            ["float const**", "float* const*", "const float (*)[4]"]
        );
        let constant =
            |param: Param| matches!(param.kind, ParamKind::Pointer { constant, .. } if constant);
        let constants = Vec::from_iter(info.params.unwrap().into_iter().map(constant));
        assert_eq!(constants, [false, true, true]);
    }

    #[test]
    fn only_the_compilers_own_namespace_is_dropped() {
        for (symbol, name) in [
            (
                "_ZN31_INTERNAL_00000000_4_k_cu__Z1kv2ns5tableE",
                "ns::table",
            ),
            ("_ZN15MY_INTERNAL_OPS5tableE", "MY_INTERNAL_OPS::table"),
            ("_ZN13_INTERNAL_OPS5tableE", "_INTERNAL_OPS::table"),
        ] {
            assert_eq!(variable_name(symbol), name);
        }
    }

    #[test]
    fn stub_prefixes_are_dropped() {
        for symbol in [
            "__device_stub__Z1kPi",
            "_Z16__device_stub__kPi",
            "__device_stub_k",
        ] {
            assert_eq!(describe(symbol, None).name, "k", "{symbol}");
        }
    }

    #[test]
    fn spellings_of_one_name_match_and_others_do_not() {
        assert!(same_name("sgemm< 32 >", "sgemm<32u>"));
        assert!(same_name("k<box<unsigned>>", "k<box<unsigned int> >"));
        assert!(!same_name("sgemm<32>", "sgemm<3, 2>"));
        assert!(!same_name("k<long long>", "k<longlong>"));
    }
}
