//! Small kernels that must give the same values on a GPU and on each engine for the CPU.
//!
//! Each file has a kernel `k`, which takes 64 zeroed ints. Its first line gives the launch, and the
//! values that the first ints must then have. Those of `kernels/ptx_only/` hold only where NVRTC
//! compiles them.

use std::path::PathBuf;

use stream_executor::ModuleSpec;

use super::Loaded;
use crate::harness::{Case, Context, Environment, INSTALLATIONS, Need, Outcome, Target};

/// A file's name and text.
type File = (&'static str, &'static str);

macro_rules! files {
    ($folder:literal: $($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("kernels/", $folder, "/", $name, ".cu")))),*]
    };
}

const EVERY_ENGINE: &[File] = files!["portable":
    "fp8_header",
    "half_to_bf16",
    "half_volatile",
    "integer_intrinsics",
    "lrintf_saturates",
    "math_overloads",
    "pow_float_int",
    "simd_bytes",
    "simd_lanes",
    "small_floats",
    "unused_ptx_helper",
];

const PTX_ONLY: &[File] = files!["ptx_only":
    "argument_order",
    "cast_inf_then_clamp",
    "cast_negative_to_unsigned",
    "hand_made_grid_barrier",
    "inline_ptx_carry",
    "int_div_zero_unused",
    "nan_sign",
    "shift_assign",
    "texture_beside_kernel",
];

/// These include headers that only NVIDIA has.
const WITH_TOOLKIT: &[File] = files!["ptx_only": "cub_block_reduce", "pipeline_header"];

fn case(&file: &File) -> Case {
    Case::new(module_path!(), file.0, move |cx| gives_its_values(cx, file))
}

pub(crate) fn cases() -> Vec<Case> {
    EVERY_ENGINE.iter().map(case).collect()
}

/// The cases that the C++ compiler refuses, or gives other values for.
pub(crate) fn ptx_only_cases() -> Vec<Case> {
    PTX_ONLY.iter().map(case).collect()
}

/// The cases that the PTX engine runs with a whole toolkit.
pub(crate) fn toolkit_cases() -> Vec<Case> {
    let on_host = |file| {
        let case = case(file).only(&[Target::Host], "they are slow to compile");
        case.needs(Need::Installations).prepare(use_a_toolkit)
    };
    WITH_TOOLKIT.iter().map(on_host).collect()
}

fn use_a_toolkit(environment: &mut Environment) -> Outcome {
    let installations = PathBuf::from(std::env::var(INSTALLATIONS)?);
    environment.library_path = vec![installations.join("toolkit-13/lib64")];
    Ok(())
}

async fn gives_its_values(cx: Context, (name, text): File) -> Outcome {
    let heading = text.lines().next().unwrap_or_default();
    let after = |word: &str| {
        let rest = heading.split_once(word).map(|(_, rest)| rest);
        rest.ok_or(format!("the first line has no `{word}`"))
    };
    let count = |word: &str| -> Outcome<u32> {
        Ok(after(word)?
            .split([',', ';'])
            .next()
            .unwrap_or_default()
            .parse()?)
    };
    let dims = (count("grid ")?, count("block ")?);
    let expected = after("= [")?
        .trim_end_matches(']')
        .split(", ")
        .map(str::parse);
    let expected = expected.collect::<Result<Vec<i32>, _>>()?;

    let spec = ModuleSpec::cuda(text).named(format!("{name}.cu"));
    let spec = spec.header("expect.cuh", include_str!("kernels/portable/expect.cuh"));
    let loaded = Loaded::new(cx, spec).await?;
    let out = loaded.zeros::<i32>(64).await?;
    // SAFETY: each kernel keeps to its 64 ints.
    unsafe { loaded.run("k", dims, (&out,)) }.await?;
    assert_eq!(loaded.read(&out).await?[..expected.len()], expected);
    Ok(())
}
