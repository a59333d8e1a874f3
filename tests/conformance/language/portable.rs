//! Small kernels that must give the same values on a GPU and on each engine for the CPU.
//!
//! Each file of `kernels/portable/` has a kernel `k`, which takes 64 zeroed ints. Its first line gives
//! the launch, and the values that the first ints must then have.

use stream_executor::ModuleSpec;

use super::Loaded;
use crate::harness::{Case, Context, Outcome};

/// A file's name and text.
type File = (&'static str, &'static str);

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("kernels/portable/", $name, ".cu")))),*]
    };
}

const EVERY_ENGINE: &[File] = files![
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

pub(crate) fn cases() -> Vec<Case> {
    let case =
        |&file: &File| Case::new(module_path!(), file.0, move |cx| gives_its_values(cx, file));
    EVERY_ENGINE.iter().map(case).collect()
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
