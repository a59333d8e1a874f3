//! NVIDIA's real NVRTC and headers, laid out as they are installed, beside the simulated driver.
//!
//! `.ci/installations` makes the layouts. The simulated driver accepts a real cubin that suits its
//! version and its GPU, and runs nothing of it.

use std::env;
use std::path::PathBuf;

use stream_executor::{ErrorKind, Finding, ModuleSpec, Platform, PlatformKind};

use crate::harness::{Case, Context, Environment, INSTALLATIONS, Need, Outcome, Target, sim};
use crate::support::assert_error;

/// Set for the body to the version of NVRTC, and to parts of its path and of its headers' path.
const EXPECTED: &str = "STREAM_EXECUTOR_TEST_EXPECTED";

const WHEEL_12: &str =
    "12.9 venv-both/lib/python3.12/site-packages/nvidia/cuda_nvrtc/ cuda_runtime/include";
const WHEEL_13: &str = "13.0 venv-both/lib/python3.12/site-packages/nvidia/cu13/ cu13/include";
const TOOLKIT_12: &str = "12.9 toolkit-12/lib64/ toolkit-12/targets";
const TOOLKIT_13: &str = "13.0 toolkit-13/lib64/ toolkit-13/targets";

/// Makes a case of each body on each machine: its driver, its variables, and what must be chosen.
macro_rules! machines {
    ($($body:ident { $($name:ident: $driver:literal, $variables:literal, $expected:expr;)* })*) => {
        vec![$($(
            Case::new(module_path!(), stringify!($body), $body)
                .variant(stringify!($name))
                .prepare(|environment| lay_out(environment, $driver, $variables, $expected)),
        )*)*]
    };
}

pub(crate) fn cases() -> Vec<Case> {
    let cases = machines! {
        right_library_and_headers_are_chosen {
            wheels_on_12: "12.0", "VIRTUAL_ENV=venv-both", WHEEL_12;
            wheels_on_13: "13.0", "VIRTUAL_ENV=venv-both", WHEEL_13;
            conda_on_12: "12.0", "CONDA_PREFIX=conda-12", "12.9 conda-12/lib/ conda-12/targets";
            conda_on_13: "13.0", "CONDA_PREFIX=conda-13", "13.0 conda-13/lib/ conda-13/targets";
            toolkits_on_12: "12.0", "CUDA_HOME=toolkit-13 CUDA_PATH=toolkit-12", TOOLKIT_12;
            toolkits_on_13: "13.0", "CUDA_HOME=toolkit-13 CUDA_PATH=toolkit-12", TOOLKIT_13;
            debian_on_13: "13.0", "CUDA_HOME=debian-12", "12.9 debian-12/lib/ debian-12/include";
            first_on_the_path_on_12: "12.0", "LD=toolkit-12/lib64 LD=nvrtc-13/lib", TOOLKIT_12;
            first_on_the_path_on_13: "13.0", "LD=toolkit-12/lib64 LD=nvrtc-13/lib", TOOLKIT_12;
            second_on_the_path_on_12: "12.0", "LD=nvrtc-13/lib LD=toolkit-12/lib64", TOOLKIT_12;
            volta_on_13: "13.0", "VIRTUAL_ENV=venv-both CUDA_SIM_ARCHITECTURE=70", WHEEL_12;
            headers_from_elsewhere: "13.0", "LD=nvrtc-13/lib CUDA_HOME=toolkit-12 CONDA_PREFIX=conda-13",
                "13.0 nvrtc-13/lib/ conda-13/targets";
            headers_within_the_library: "13.0", "VIRTUAL_ENV=venv-newest",
                "13.5 venv-newest/ cuda-13.5-headers";
        }
        nvrtc_without_headers_works_and_says_what_to_install {
            oldest_wheel: "12.0", "VIRTUAL_ENV=venv-oldest CUDA_HOME=toolkit-13", "";
        }
        nvrtc_too_new_for_the_driver_is_named {
            conda: "12.0", "CONDA_PREFIX=conda-13", "";
        }
        whatever_plain_nvrtc_compiles_loads {
            wheels_on_12: "12.0", "VIRTUAL_ENV=venv-both", "";
            wheels_on_13: "13.0", "VIRTUAL_ENV=venv-both", "";
        }
        options_reach_nvrtc {
            wheels_on_12: "12.0", "VIRTUAL_ENV=venv-both", "";
            wheels_on_13: "13.0", "VIRTUAL_ENV=venv-both", "";
        }
    };
    let restrict = |case: Case| {
        case.only(&[Target::Sim], "it needs drivers of two versions")
            .needs(Need::Installations)
            .needs(Need::NoSystemNvrtc)
    };
    cases.into_iter().map(restrict).collect()
}

/// In `variables`, `LD` adds to the library path, and a value that is no number is an installation.
fn lay_out(
    environment: &mut Environment,
    driver: &str,
    variables: &str,
    expected: &str,
) -> Outcome {
    let root = PathBuf::from(env::var_os(INSTALLATIONS).ok_or("no installations")?);
    sim::remove_nvrtc(environment)?;
    environment.set("CUDA_SIM_DRIVER", driver);
    environment.set(EXPECTED, expected);
    for (name, value) in variables.split(' ').filter_map(|pair| pair.split_once('=')) {
        match (name, value.parse::<u32>()) {
            ("LD", _) => environment.library_path.push(root.join(value)),
            (_, Ok(_)) => environment.set(name, value),
            (_, Err(_)) => environment.set(name, root.join(value)),
        }
    }
    Ok(())
}

/// The findings for the driver, NVRTC and the headers.
async fn diagnosis() -> Outcome<[Finding; 3]> {
    let findings = Platform::diagnose(PlatformKind::Cuda).await?;
    Ok(findings.try_into().map_err(|all| format!("{all:?}"))?)
}

#[track_caller]
fn assert_mentions(text: Option<&str>, words: &[&str]) {
    let mentions = |word: &&str| text.is_some_and(|text| text.contains(word));
    assert!(
        words.iter().all(mentions),
        "not all of {words:?} are in {text:?}"
    );
}

const HALF_FMA: &str = "#include <cuda_fp16.h>
    __global__ void k(__half2* x) { *x = __hfma2(x[0], x[1], x[2]); }";

async fn right_library_and_headers_are_chosen(cx: Context) -> Outcome {
    let expected = env::var(EXPECTED)?;
    let [version, library, headers] = expected.split(' ').collect::<Vec<_>>()[..] else {
        return Err(format!("{EXPECTED} is malformed").into());
    };
    let (major, minor) = version.split_once('.').ok_or("no version")?;
    // NVRTC carries only the headers for device code.
    let has_cuda_h = !headers.ends_with("-headers");
    let source = format!(
        "{HALF_FMA}
        #include <cuda.h>
        #ifndef __CUDA_FP16_H__
        #error this is not the header of NVIDIA
        #endif
        static_assert(__CUDACC_VER_MAJOR__ == {major} && __CUDACC_VER_MINOR__ == {minor});
        #if {has_cuda_h}
        static_assert(CUDA_VERSION == 1000 * {major} + 10 * {minor});
        #endif"
    );
    let device = cx.device().await?;
    device.load(ModuleSpec::cuda(source)).await?;
    let broken = device.load(ModuleSpec::cuda("int x = mistake;")).await;
    assert_error(broken, ErrorKind::Compile, &["mistake", version, library]);

    let findings = diagnosis().await?;
    assert!(
        findings.iter().all(|one| one.problem().is_none()),
        "{findings:?}"
    );
    assert_mentions(
        findings[0].found(),
        &[&env::var("CUDA_SIM_DRIVER")?, "libcuda.so"],
    );
    assert_mentions(findings[1].found(), &[version, library]);
    assert_mentions(findings[2].found(), &[version, headers]);
    Ok(())
}

async fn nvrtc_without_headers_works_and_says_what_to_install(cx: Context) -> Outcome {
    cx.device().await?.load(ModuleSpec::cuda(HALF_FMA)).await?;
    let [_, nvrtc, headers] = diagnosis().await?;
    assert_mentions(nvrtc.found(), &["12.0", "venv-oldest"]);
    assert_eq!(headers.found(), None, "the headers of CUDA 13 are taken");
    assert_mentions(headers.problem(), &["nvidia-cuda-runtime-cu12"]);
    Ok(())
}

async fn nvrtc_too_new_for_the_driver_is_named(cx: Context) -> Outcome {
    let words = [
        "NVRTC 13",
        "conda-13/lib/libnvrtc.so.13",
        "CUDA 12.0",
        "nvidia-cuda-nvrtc-cu12",
    ];
    let loaded = cx.device().await?.load(ModuleSpec::cuda(HALF_FMA)).await;
    let error = assert_error(loaded, ErrorKind::Unavailable, &words).to_string();
    // The environment has the library under two paths.
    assert_eq!(error.matches("too new").count(), 1, "{error}");
    let findings = Platform::diagnose(PlatformKind::Cuda).await?;
    assert_mentions(findings[1].problem(), &words);
    Ok(())
}

async fn whatever_plain_nvrtc_compiles_loads(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for source in [
        "#include <cuda_pipeline.h>
        __global__ void k(const uint64_t* from, uint64_t* to) {
            __shared__ uint64_t staged;
            __pipeline_memcpy_async(&staged, from, 8);
            __pipeline_commit();
            __pipeline_wait_prior(0);
            *to = staged;
        }",
        "#include <cuda_device_runtime_api.h>
        __global__ void k() { cudaGridDependencySynchronize(); }",
        "#include <cuda.h>
        __global__ void k(const __grid_constant__ CUtensorMap map) {}",
        "#include <mma.h>
        __global__ void k() { nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> f; }",
        "#include <cuda/std/cstdint>
        __global__ void k(int64_t* x, cuda::std::int64_t* y) { x = y; }",
        // Our own headers have these names.
        "constexpr float M_PI = 3.14f;
        struct ushort { int bits; };
        extern \"C\" __global__ void k(ushort* x) { x->bits = M_PI; }",
        // NVIDIA's `cuda.h` has this one, so our empty one must take its place.
        "#include <cuda.h>
        struct CUstream { int own; };",
    ] {
        device.load(ModuleSpec::cuda(source)).await?;
    }

    // The macros that configure NVIDIA's headers reach them, and no others do.
    let source = "#include <cooperative_groups.h>
        #include <cuda_fp16.h>
        __device__ __half operator+(const __half& a, const __half& b) { return __hadd(a, b); }
        __global__ void k(T* out) { *out = width + N; }
        #if !defined(__CUDA_FP16_H__) || !defined(_COOPERATIVE_GROUPS_H_)
        #error these are not the headers of NVIDIA
        #endif";
    let spec = ModuleSpec::cuda(source)
        .define("T", "int")
        .define("N", 1)
        .define("width", 2);
    device
        .load(spec.define("__CUDA_NO_HALF_OPERATORS__", 1))
        .await?;

    // Behind such a header, a macro has the value that it had in front of it.
    let source = "#ifndef width
        #define width 1
        #endif
        #undef TILE
        #define TILE 3
        #include <cuda_fp16.h>
        static_assert(width == 2 && TILE == 3);";
    let spec = ModuleSpec::cuda(source).define("width", 2);
    device.load(spec.define("TILE", 2)).await?;

    let source = "#include <cuda_runtime.h>
        constexpr float M_PI = 3.14f;
        __global__ void k(float* x) { *x = M_PI + mistake; }";
    let loaded = device.load(ModuleSpec::cuda(source)).await;
    assert_error(loaded, ErrorKind::Compile, &["mistake", "1 error"]);
    Ok(())
}

async fn options_reach_nvrtc(cx: Context) -> Outcome {
    type Set = fn(ModuleSpec) -> ModuleSpec;
    let device = cx.device().await?;
    let needs: [(&str, Set); 4] = [
        (
            r#"__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }"#,
            |spec| spec.architecture("sm_90a"),
        ),
        ("template <class T> concept Any = true;", ModuleSpec::cpp20),
        (
            "static_assert(__CUDACC_RTC_INT128__); __global__ void k(__int128* x) { *x *= *x; }",
            ModuleSpec::int128,
        ),
        ("static_assert(__cplusplus == 201402);", |spec| {
            spec.nvrtc_option("-std=c++14")
                .line_info()
                .nvrtc_option("-lineinfo")
        }),
    ];
    for (source, set) in needs {
        // The first load fills the cache, which must not answer the second.
        device.load(set(ModuleSpec::cuda(source))).await?;
        assert_error(
            device.load(ModuleSpec::cuda(source)).await,
            ErrorKind::Compile,
            &[],
        );
    }

    let blackwell = ModuleSpec::cuda("#error not for this GPU").architecture("sm_100a");
    let refused = device.load(blackwell.clone()).await;
    assert_error(refused, ErrorKind::Unsupported, &["sm_100a", "sm_90"]);
    device.load(blackwell.with(ModuleSpec::cuda(""))).await?;

    for (option, words) in [("--no-such-option", "no-such-option"), ("-dlto", "no code")] {
        let refused = device.load(ModuleSpec::cuda("").nvrtc_option(option)).await;
        assert_error(refused, ErrorKind::InvalidArgument, &[words, "NVRTC 1"]);
    }

    // An option can name a file, which the cache does not watch.
    let folder = format!("-I{}", cx.scratch().display());
    let spec = ModuleSpec::cuda("#include <extra.h>").nvrtc_option(folder);
    std::fs::write(cx.scratch().join("extra.h"), "")?;
    device.load(spec.clone()).await?;
    std::fs::write(cx.scratch().join("extra.h"), "#error changed")?;
    assert_error(device.load(spec).await, ErrorKind::Compile, &["changed"]);
    Ok(())
}
