//! What runs when a kernel is launched.

use cuda_sim::twin::Twin;

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Ptx(ptx::Kernel),
    Twin(&'static Twin),
}

impl Body {
    /// The twin of the kernel called `symbol` if it has one, and otherwise its PTX.
    pub(crate) fn of(
        symbol: &str,
        ptx: Result<ptx::Kernel, ptx::Error>,
    ) -> Result<Self, ptx::Error> {
        let name = source_name(symbol);
        match cuda_sim::twins::ALL.iter().find(|twin| twin.name == name) {
            Some(twin) => Ok(Self::Twin(twin)),
            None => ptx.map(Self::Ptx),
        }
    }

    /// The kernel's name in its source.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Ptx(kernel) => source_name(&kernel.signature().name),
            Self::Twin(twin) => twin.name.to_owned(),
        }
    }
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
