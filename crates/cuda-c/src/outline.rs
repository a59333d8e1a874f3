//! What the text of a source says of its kernels, for when no compiler here accepts it.
//!
//! Macros and typedefs are not resolved. What they hide is left unknown, and never guessed.

use std::ops::Range;

use super::lexer::{self, Code, Kind};
use super::unit::Unit;
use super::{declarations, mangling};
use crate::signature::{KernelInfo, Param, ParamKind};
use crate::source::CudaSource;

/// The kernels that `source` defines. It has none if it cannot be read.
pub fn kernels(source: &CudaSource) -> Vec<KernelInfo> {
    let Ok(unit) = Unit::gather(source) else {
        return Vec::new();
    };
    let mut kernels = Vec::new();
    for text in unit.texts() {
        let (directives, tokens): (Vec<_>, _) =
            lexer::tokens(text).partition(|token| token.kind == Kind::Directive);
        let code = Code::new(tokens);
        for kernel in declarations::find(&code).kernels {
            let Some(body) = kernel.body else { continue };
            let header = code.tokens[kernel.span.start].start..code.tokens[body].start;
            let is_conditional = directives.iter().any(|line| header.contains(&line.start));
            let name = kernel.scope + &code.spell(kernel.name.clone());
            let bound = kernel.bound.filter(|_| !is_conditional);
            kernels.push(KernelInfo {
                params: params(&code, kernel.name.end).filter(|_| !is_conditional),
                max_threads: bound.and_then(|bound| code.spell(bound).parse().ok()),
                ..KernelInfo::named(name)
            });
        }
    }
    kernels
}

/// `None` if a macro or a pack may stand for several parameters.
fn params(code: &Code<'_>, open: usize) -> Option<Vec<Param>> {
    let list = open + 1..code.closer(open);
    if matches!(code.spell(list.clone()).as_str(), "" | "void") {
        return Some(Vec::new());
    }
    let parts = declarations::split_commas(code, list).into_iter();
    parts.map(|part| param(code, part)).collect()
}

fn param(code: &Code<'_>, part: Range<usize>) -> Option<Param> {
    let mut words = Vec::from_iter(part.map(|index| code.text(index)));
    words.retain(|word| !matches!(*word, "__restrict__" | "__restrict" | "volatile"));
    if words.len() < 2 || words.iter().any(|word| matches!(*word, "(" | "." | "...")) {
        return None;
    }
    // The last word is the parameter's name, unless it is part of the type.
    if !matches!(
        words.last(),
        Some(&("*" | "char" | "short" | "int" | "long"))
    ) {
        words.pop();
    }
    let spelling = words.join(" ").replace(" *", "*");
    let (target, after) = words.split_at(
        words
            .iter()
            .position(|word| *word == "*")
            .unwrap_or(words.len()),
    );
    let plain = Vec::from_iter(target.iter().copied().filter(|word| *word != "const"));
    let scalar = mangling::scalar(&plain.join(" "));
    let kind = match (after, scalar) {
        ([], Some(scalar)) => ParamKind::Scalar(scalar),
        (["*"] | ["*", "const"], _) if !target.contains(&"<") => ParamKind::Pointer {
            pointee: scalar,
            align: scalar.map_or(1, |scalar| scalar.size()),
            constant: plain.len() < target.len(),
        },
        _ => ParamKind::Unknown,
    };
    Some(Param { spelling, kind })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signature::Scalar;

    fn kinds(list: &str) -> Option<Vec<ParamKind>> {
        let source = CudaSource::inline(format!("__global__ void k({list}) {{}}"));
        let params = kernels(&source).pop().unwrap().params?;
        Some(params.iter().map(|param| param.kind).collect())
    }

    #[test]
    fn plain_types_are_read_and_the_rest_is_unknown() {
        let pointer = |pointee: Option<Scalar>, constant| ParamKind::Pointer {
            pointee,
            align: pointee.map_or(1, Scalar::size),
            constant,
        };
        assert_eq!(
            kinds(
                "const unsigned n, long long, float const* __restrict__ x, T* const y, size_t z, \
                 Pair<const int, int>* p, const int** q, int rows[4]"
            ),
            Some(vec![
                ParamKind::Scalar(Scalar::U32),
                ParamKind::Scalar(Scalar::I64),
                pointer(Some(Scalar::F32), true),
                pointer(None, false),
                ParamKind::Unknown,
                ParamKind::Unknown,
                ParamKind::Unknown,
                ParamKind::Unknown,
            ])
        );
        assert_eq!(kinds("void"), Some(Vec::new()));
    }

    #[test]
    fn list_that_the_preprocessor_may_change_is_not_read() {
        for list in [
            "PARAMS",
            "int a, PAIR(b)",
            "A... a",
            "int a\n#if B\n, int b\n#endif\n",
        ] {
            assert_eq!(kinds(list), None, "{list}");
        }
    }
}
