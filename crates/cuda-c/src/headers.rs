//! The headers that we supply, from `include/`.

use std::borrow::Cow;

use super::unit::{DEFINE_PREFIX, Unit};

/// The header that comes before every source.
pub(crate) const START: &str = "se_start.h";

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

/// For both targets. On a GPU, NVIDIA's own header of the same name is preferred.
const COMMON: &[Header] = headers!("common":
    "cooperative_groups.h",
    "cuda_bf16.h",
    "cuda_fp16.h",
    "cuda_fp8.h",
    "math_constants.h",
    "se_collectives.h" | "cooperative_groups/memcpy_async.h" | "cooperative_groups/reduce.h"
        | "cooperative_groups/scan.h",
    "se_cuda_std.h" | "cuda/std/cmath" | "cuda/std/cstddef" | "cuda/std/cstdint" | "cuda/std/limits"
        | "cuda/std/type_traits" | "cuda/std/utility",
    "se_legacy_warp.h",
    "se_rounding.h",
    "se_signature.h",
    "se_small_float.h",
    "se_small_float_math.h",
    "se_small_float_ptx.h",
    "stream_executor.h",
);

const HOST: &[Header] = headers!("host":
    "assert.h" | "cassert",
    "iostream",
    "mma.h",
    "se_atomics.h",
    "se_checks.h",
    "se_conversions.h",
    "se_entry.h",
    "se_faults.h",
    "se_fiber.h",
    "se_gpu_only.h",
    "se_intrinsics.h",
    "se_lockstep.h",
    "se_math.h",
    "se_overloads.h",
    "se_prelude.h",
    "se_runtime_api.h",
    "se_shifts.h",
    "se_simd.h",
    "se_small_float_overloads.h",
    "se_sync.h",
    "se_vectors.h",
);

/// The source of the checker, which is compiled apart from the module that it is linked into.
pub(crate) const CHECKER: &[Header] = headers!("checker":
    "se_checker.cc",
    "se_checker.h",
    "se_hooks.h",
    "se_races.h",
    "se_wrappers.h",
);

/// NVRTC has no standard headers at all. Those that only host code can use get a stand-in too.
const NVRTC: &[Header] = headers!("nvrtc":
    "algorithm" | "utility",
    "assert.h" | "cassert",
    "limits",
    "se_c_library.h" | "cctype" | "cfloat" | "chrono" | "climits" | "cmath"
        | "cstddef" | "cstdio" | "cstdlib" | "cstring" | "ctime" | "ctype.h" | "errno.h" | "fcntl.h"
        | "float.h" | "fstream" | "functional" | "initializer_list" | "iomanip" | "iostream"
        | "limits.h" | "map" | "math.h" | "memory" | "memory.h" | "new" | "numeric" | "random"
        | "sstream" | "stdbool.h" | "stddef.h" | "stdexcept" | "stdio.h" | "stdlib.h" | "string"
        | "string.h" | "strings.h" | "sys/stat.h" | "sys/time.h" | "sys/types.h" | "time.h"
        | "unistd.h" | "vector",
    "se_constants.h",
    "se_integers.h" | "cinttypes" | "cstdint" | "inttypes.h" | "stdint.h",
    "se_ndebug.h",
    "se_prelude.h",
    "se_signatures_only.h",
    "type_traits",
);

/// Headers of the toolkit that hold next to nothing for a kernel beyond what is built in. Ours are
/// empty.
const NEEDLESS: &[&str] = &[
    "builtin_types.h",
    "cuda.h",
    "cuda_device_runtime_api.h",
    "cuda_profiler_api.h",
    "cuda_runtime.h",
    "cuda_runtime_api.h",
    "device_atomic_functions.h",
    "device_functions.h",
    "device_launch_parameters.h",
    "device_types.h",
    "driver_types.h",
    "host_defines.h",
    "math_functions.h",
    "sm_20_atomic_functions.h",
    "sm_20_intrinsics.h",
    "sm_30_intrinsics.h",
    "sm_32_atomic_functions.h",
    "sm_32_intrinsics.h",
    "sm_35_intrinsics.h",
    "sm_60_atomic_functions.h",
    "sm_61_intrinsics.h",
    "vector_functions.h",
    "vector_types.h",
];

/// The same, but for the 16-bit floats that they bring in.
const BLAS: &[&str] = &["cublas.h", "cublasLt.h", "cublas_v2.h"];

/// The integer types that a source may declare for itself, since NVRTC has no `<stdint.h>`.
pub(crate) const INTEGER_TYPES: &[&str] = &[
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
pub(crate) fn is_cuda_header(name: &str) -> bool {
    name == "mma.h" || is_needless(name) || BLAS.contains(&name) || is_common(name)
}

pub(crate) fn is_needless(name: &str) -> bool {
    NEEDLESS.contains(&name)
}

pub(crate) fn is_common(name: &str) -> bool {
    COMMON.iter().any(|&(ours, _)| ours == name)
}

pub(crate) fn for_host(unit: &Unit<'_>) -> impl Iterator<Item = (&'static str, Cow<'static, str>)> {
    // What `assert` means depends on whether the user's macros include NDEBUG.
    all(
        HOST,
        start(unit, &["se_prelude.h"], "#include <assert.h>\n"),
    )
}

/// All that we have for NVRTC, as name and text, with `start` as the text of [`START`].
pub(crate) fn for_nvrtc(start: String) -> impl Iterator<Item = (String, String)> {
    all(NVRTC, start).map(|(name, text)| (name.to_owned(), text.into_owned()))
}

fn all(
    target: &'static [Header],
    start: String,
) -> impl Iterator<Item = (&'static str, Cow<'static, str>)> {
    let needless = NEEDLESS.iter().map(|&name| (name, "\n"));
    let blas = BLAS.iter().map(|&name| (name, "#include <cuda_bf16.h>\n"));
    (COMMON
        .iter()
        .chain(target)
        .copied()
        .chain(needless)
        .chain(blas))
    .map(|(name, text)| (name, Cow::Borrowed(text)))
    .chain([(START, Cow::Owned(start))])
}

/// Includes `preludes`, and only then gives the user's macros their names. `last` follows.
pub(crate) fn start(unit: &Unit<'_>, preludes: &[&str], last: &str) -> String {
    let mut text = String::from_iter(preludes.iter().map(|name| format!("#include <{name}>\n")));
    text.extend(macro_names(unit).map(define_macro));
    text + last
}

/// The directives that give the user's macro `name` its value.
pub(crate) fn define_macro(name: &str) -> String {
    format!("#undef {name}\n#define {name} {DEFINE_PREFIX}{name}\n")
}

/// The names of the user's macros, without their parameters.
pub(crate) fn macro_names<'a>(unit: &Unit<'a>) -> impl Iterator<Item = &'a str> {
    let names = unit.source.defines.iter().map(|(name, _)| name);
    names.map(|name| name.split('(').next().unwrap_or(name))
}
