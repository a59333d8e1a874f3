//! The headers that we supply, from `include/`.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use super::cache::Key;
use super::lexer;
use super::unit::{DEFINE_PREFIX, Unit};

/// The header that comes before every source.
pub(super) const START: &str = "se_start.h";

type Header = (&'static str, &'static str);

/// Each header by the name that includes it, and by any other names after it.
macro_rules! headers {
    ($folder:literal: $($name:literal $(| $alias:literal)*),* $(,)?) => {
        &[$(
            ($name, include_str!(concat!("include/", $folder, "/", $name))),
            $(($alias, concat!("#include <", $name, ">\n")),)*
        )*]
    };
}

const COMMON: &[Header] = headers!("common":
    "se_legacy_warp.h",
    "se_runtime_api.h",
    "se_signature.h",
);

const HOST: &[Header] = headers!("host":
    "assert.h" | "cassert",
    "se_atomics.h",
    "se_conversions.h",
    "se_entry.h",
    "se_faults.h",
    "se_fiber.h",
    "se_intrinsics.h",
    "se_math.h",
    "se_prelude.h",
    "se_sync.h",
    "se_vectors.h",
);

const NVRTC: &[Header] = headers!("nvrtc":
    "assert.h" | "cassert",
    "se_integers.h" | "stdint.h" | "cstdint" | "inttypes.h" | "cinttypes",
    "se_prelude.h",
);

/// Headers of the toolkit that hold nothing for a kernel beyond what is built in.
const NEEDLESS: &[&str] = &["cuda.h", "cuda_runtime.h"];

/// The integer types that a source may declare for itself, since NVRTC has no `<stdint.h>`.
pub(super) const INTEGER_TYPES: &[&str] = &[
    "int8_t",
    "int16_t",
    "int32_t",
    "int64_t",
    "uint8_t",
    "uint16_t",
    "uint32_t",
    "uint64_t",
    "intptr_t",
    "uintptr_t",
    "intmax_t",
    "uintmax_t",
    "uint",
    "ulong",
    "ushort",
];

/// Whether `name` is a header of the CUDA toolkit that we stand in for.
pub(super) fn is_cuda_header(name: &str) -> bool {
    NEEDLESS.contains(&name) || COMMON.iter().any(|&(ours, _)| ours == name)
}

/// A hash of all our headers.
pub(super) fn fingerprint() -> [u8; 32] {
    static HASH: LazyLock<[u8; 32]> = LazyLock::new(|| {
        let mut key = Key::new("headers");
        for &(name, text) in [COMMON, HOST, NVRTC].into_iter().flatten() {
            key.add(name).add(text);
        }
        key.add_all(NEEDLESS).finish()
    });
    *HASH
}

pub(super) fn for_host(unit: &Unit<'_>) -> impl Iterator<Item = (&'static str, Cow<'static, str>)> {
    all(HOST, start(unit, &["se_prelude.h"]))
}

/// Without those that `is_installed`, or that the user has one of the same name for.
pub(super) fn for_nvrtc(
    unit: &Unit<'_>,
    is_installed: impl Fn(&str) -> bool,
) -> Vec<(String, String)> {
    let start = match declares_integer_types(unit) {
        true => start(unit, &["se_prelude.h"]),
        false => start(unit, &["se_prelude.h", "se_integers.h"]),
    };
    let is_replaced = |name: &str| {
        unit.headers.iter().any(|(theirs, _)| theirs == name)
            || (COMMON.iter().any(|&(ours, _)| ours == name) && is_installed(name))
    };
    all(NVRTC, start)
        .filter(|(name, _)| !is_replaced(name))
        .map(|(name, text)| (name.to_owned(), text.into_owned()))
        .collect()
}

fn all(
    target: &'static [Header],
    start: String,
) -> impl Iterator<Item = (&'static str, Cow<'static, str>)> {
    let needless = NEEDLESS
        .iter()
        .map(|&name| (name, "#include <se_runtime_api.h>\n"));
    (COMMON.iter().chain(target).copied().chain(needless))
        .map(|(name, text)| (name, Cow::Borrowed(text)))
        .chain([(START, Cow::Owned(start))])
}

/// Includes `preludes`, and only then gives the user's macros their names.
fn start(unit: &Unit<'_>, preludes: &[&str]) -> String {
    let mut text = String::from_iter(preludes.iter().map(|name| format!("#include <{name}>\n")));
    for (name, _) in &unit.source.defines {
        let name = name.split('(').next().unwrap_or(name);
        let _ = writeln!(text, "#undef {name}\n#define {name} {DEFINE_PREFIX}{name}");
    }
    // What `assert` means depends on one of those macros.
    text + "#include <assert.h>\n"
}

fn declares_integer_types(unit: &Unit<'_>) -> bool {
    unit.texts().any(|text| {
        let mut previous = "";
        lexer::tokens(text).any(|token| {
            let name = std::mem::replace(&mut previous, token.text);
            matches!(token.text, ";" | "=") && name.ends_with("_t") && INTEGER_TYPES.contains(&name)
        })
    })
}
