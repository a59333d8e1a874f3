//! Finds the twin of a PTX entry.

use cuda_sim::twin::{Param, Twin};

use crate::ptx::{Class, Entry, Variable};
use crate::violation::{require, violation};

/// The twin with the entry's mangled name, else one with its source name, whose parameters agree.
pub(crate) fn twin_of(entry: &Entry) -> &'static Twin {
    let name = source_name(&entry.name);
    let named = |name: &str| {
        cuda_sim::twins::all()
            .filter(|twin| twin.name == name)
            .collect()
    };
    let mut twins: Vec<&Twin> = named(&entry.name);
    if twins.is_empty() {
        twins = named(&name);
    }
    require!(
        !twins.is_empty(),
        "the kernel `{name}` ({}) has no twin: add one in tests/cuda-sim/src/twins",
        entry.name
    );
    let agrees = |twin: &&&Twin| {
        twin.params.len() == entry.params.len()
            && twin
                .params
                .iter()
                .zip(&entry.params)
                .all(|(param, ptx)| accepts(*param, ptx))
    };
    twins.iter().find(agrees).unwrap_or_else(|| {
        let declared: Vec<_> = entry
            .params
            .iter()
            .map(|param| (param.class, param.size))
            .collect();
        violation!(
            "the PTX of `{name}` takes {declared:?}, but its twin takes {:?}",
            twins[0].params
        )
    })
}

fn accepts(param: Param, ptx: &Variable) -> bool {
    let (class, size) = match param {
        Param::I8 => (Class::Integer, 1),
        Param::I16 => (Class::Integer, 2),
        Param::I32 => (Class::Integer, 4),
        Param::I64 | Param::Ptr => (Class::Integer, 8),
        Param::F32 => (Class::Float, 4),
        Param::F64 => (Class::Float, 8),
        Param::Bytes(size) => (Class::Array, size),
    };
    ptx.size == size && (ptx.class == class || ptx.class == Class::Bits)
}

/// The qualified name in an Itanium symbol, without template arguments or unnamed namespaces.
pub(crate) fn source_name(symbol: &str) -> String {
    let Some(rest) = symbol.strip_prefix("_Z") else {
        return symbol.to_owned();
    };
    let nested = rest.starts_with('N');
    let mut rest = rest.trim_start_matches(['N', 'L']);
    let mut parts = Vec::new();
    while nested || parts.is_empty() {
        let (digits, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
        let Some((part, tail)) = digits
            .parse()
            .ok()
            .and_then(|len| tail.split_at_checked(len))
        else {
            break;
        };
        if !part.starts_with("_GLOBAL__N") {
            parts.push(part);
        }
        rest = tail;
    }
    if parts.is_empty() {
        symbol.to_owned()
    } else {
        parts.join("::")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_gives_its_source_name() {
        for (symbol, name) in [
            ("plain", "plain"),
            ("_Z5saxpyifPKfPf", "saxpy"),
            ("_Z4take6Params", "take"),
            ("_ZN2ns5scaleIdEEvT_", "ns::scale"),
            ("_ZN33_GLOBAL__N__00000000_4_a_cu_table2anEv", "an"),
            ("_Z99short", "_Z99short"),
        ] {
            assert_eq!(source_name(symbol), name);
        }
    }
}
