//! What cannot run is a compile error that names the feature, and never another result.

use std::fs;
use std::path::Path;
use std::time::Duration;

use stream_executor::{ErrorKind, ModuleSpec};

use super::{answer_of, uses_nvrtc};
use crate::harness::{Context, Environment, Outcome, Target, cases};
use crate::support::{assert_error, eventually};

const HOST: &[Target] = &Target::CPU;
const NO_PROCESS: &str = "NVRTC is not a process";

cases![
    what_needs_a_gpu_is_refused_by_name
        .only(HOST, "it is about what the CPU lacks")
        .native_only("the PTX engine has most of these"),
    ptx_that_no_kernel_uses_does_no_harm,
    launches_in_the_source_are_refused_by_name,
    calls_that_end_the_process_are_refused_by_name,
    variable_outside_the_module_is_refused
        .only(HOST, "it is about how the CPU finds variables")
        .native_only("it is about the C++ compiler's headers"),
    no_code_runs_as_a_module_loads,
    too_much_static_shared_memory_is_refused,
    source_over_16_mib_is_refused,
    slow_compile_is_given_up,
    slow_compiler_is_stopped
        .only(HOST, NO_PROCESS)
        .native_only(NO_PROCESS)
        .prepare(stuck_compiler),
    process_can_exit_in_the_middle_of_a_compile.rounds(4),
];

/// Checks that `line`, as line 2 of its file, does not compile.
async fn assert_refused(cx: Context, includes: &str, line: &str, words: &[&str]) -> Outcome {
    let spec = ModuleSpec::cuda(format!("{includes}\n{line}")).named("k.cu");
    assert_error(
        cx.device().await?.load(spec).await,
        ErrorKind::Compile,
        words,
    );
    Ok(())
}

async fn what_needs_a_gpu_is_refused_by_name(cx: Context) -> Outcome {
    for (feature, includes, line) in [
        (
            "textures",
            "",
            "__global__ void k(cudaTextureObject_t t, float* x) { *x = tex2D<float>(t, 0, 0); }",
        ),
        (
            "inline PTX",
            "",
            r#"__global__ void k(int* x) { asm volatile("mov.u32 %0, %%laneid;" : "=r"(*x)); }"#,
        ),
        (
            "wmma",
            "#include <mma.h>",
            "using namespace nvcuda; __global__ void k() { wmma::fragment<wmma::accumulator> f; }",
        ),
        (
            "host code",
            "#include <cuda_runtime.h>",
            "void prepare(void** memory) { cudaMalloc(memory, 4); }",
        ),
        (
            "grid sync",
            "#include <cooperative_groups.h>",
            "__global__ void k() { cooperative_groups::this_grid().sync(); }",
        ),
    ] {
        assert_refused(cx, includes, line, &[feature, "k.cu:2"]).await?;
    }
    Ok(())
}

async fn ptx_that_no_kernel_uses_does_no_harm(cx: Context) -> Outcome {
    let source = r#"
        __device__ int lane() { int x; asm("mov.u32 %0, %%laneid;" : "=r"(x)); return x; }
        __global__ void answer(int* out) { asm volatile("" ::: "memory"); *out = 42; }"#;
    // SAFETY: it writes one int.
    let answer = unsafe { answer_of(cx, ModuleSpec::cuda(source)) }.await?;
    assert_eq!(answer, 42);
    Ok(())
}

async fn launches_in_the_source_are_refused_by_name(cx: Context) -> Outcome {
    let child = "__global__ void child() {}";
    let from_host = "int main() { child<<<1, 1>>>(); }";
    assert_refused(cx, child, from_host, &["host code with <<<>>>", "k.cu"]).await?;
    let from_device = "__global__ void parent() { child<<<1, 1>>>(); }";
    assert_refused(cx, child, from_device, &["dynamic parallelism", "k.cu"]).await
}

async fn calls_that_end_the_process_are_refused_by_name(cx: Context) -> Outcome {
    for (name, arguments) in [("exit", "0"), ("_exit", "0"), ("abort", "")] {
        let line = format!("__global__ void k(int* x) {{ if (*x) {name}({arguments}); }}");
        assert_refused(cx, "#include <unistd.h>", &line, &[name, "k.cu"]).await?;
    }
    Ok(())
}

async fn variable_outside_the_module_is_refused(cx: Context) -> Outcome {
    for record in ["nullptr, 4, true", "&x, 1 << 30, true", "&x, 4, false"] {
        let line = format!(
            "namespace stream_executor {{ template <> constexpr Variable variable(const int&) \
             {{ return {{{record}}}; }} }}"
        );
        assert_refused(
            cx,
            "__device__ const int x = 1;",
            &line,
            &["`x`", "own data"],
        )
        .await?;
    }
    Ok(())
}

async fn no_code_runs_as_a_module_loads(cx: Context) -> Outcome {
    let mut lines = vec!["__device__ int x = (crash(), 1);"];
    let mut words = &["initialization"][..];
    if !uses_nvrtc(cx) {
        words = &["static constructors"];
        lines.push("__attribute__((constructor)) void early() { crash(); }");
        lines.push("struct Late { ~Late() { crash(); } } late;");
        #[cfg(target_os = "linux")]
        lines.push(
            r#"extern "C" void* pick() { crash(); return 0; } void f() __attribute__((ifunc("pick")));"#,
        );
    }
    let crash = "__device__ void crash() { *(int*)malloc(1LL << 60) = clock(); printf(\"!\"); }";
    for line in lines {
        assert_refused(cx, crash, line, words).await?;
    }
    Ok(())
}

async fn too_much_static_shared_memory_is_refused(cx: Context) -> Outcome {
    let line =
        "__global__ void k(int* x) { __shared__ int s[60000]; s[x[0]] = 1; x[1] = s[x[2]]; }";
    assert_refused(cx, "", line, &["shared"]).await
}

async fn source_over_16_mib_is_refused(cx: Context) -> Outcome {
    let (text, path) = (" ".repeat((16 << 20) + 1), cx.scratch().join("large.cu"));
    fs::write(&path, &text)?;
    let as_header = ModuleSpec::cuda("#include <large.cu>").include_dir(cx.scratch());
    for spec in [
        ModuleSpec::cuda(text).named("large.cu"),
        ModuleSpec::cuda_file(path),
        as_header,
    ] {
        let result = cx.device().await?.load(spec).await;
        assert_error(result, ErrorKind::InvalidArgument, &["large.cu", "16 MiB"]);
    }
    Ok(())
}

/// Source that takes any compiler a good part of a second, and that no cache has seen.
fn slow_source(cx: Context) -> ModuleSpec {
    let kernel = |nth| format!("__global__ void k{nth}(float* x) {{ *x = powf(*x, {nth}.5f); }}\n");
    let spec = ModuleSpec::cuda(String::from_iter((0..60).map(kernel)));
    spec.define("FOLDER", format!("{:?}", cx.scratch()))
}

async fn slow_compile_is_given_up(cx: Context) -> Outcome {
    let spec = slow_source(cx).compile_timeout(Duration::from_millis(5));
    let result = cx.device().await?.load(spec).await;
    assert_error(result, ErrorKind::Compile, &["longer than", "5ms"]);
    Ok(())
}

/// Names a compiler whose child notes its id and then never ends.
fn stuck_compiler(environment: &mut Environment) -> Outcome {
    let path = environment.scratch.join("stuck");
    fs::write(
        &path,
        "ulimit -t > \"$0.limit\"\nsleep 600 &\necho $! > \"$0.id\"\nwait\n",
    )?;
    environment.set("CXX", format!("sh {}", path.display()));
    environment.set("TMPDIR", environment.scratch.clone());
    Ok(())
}

async fn slow_compiler_is_stopped(cx: Context) -> Outcome {
    let spec = ModuleSpec::cuda("").compile_timeout(Duration::from_secs(2));
    let result = cx.device().await?.load(spec).await;
    assert_error(result, ErrorKind::Compile, &["longer than", "2s"]);
    let id = fs::read_to_string(cx.scratch().join("stuck.id"))?;
    // A process that has ended has no working folder, even before it is reaped.
    let folder = Path::new("/proc").join(id.trim()).join("cwd");
    eventually("the compiler's child ends", || folder.read_link().is_err()).await;
    assert_eq!(fs::read_dir(cx.scratch())?.count(), 3, "its folder is left");
    // This is what stops it if the process is killed.
    let seconds = fs::read_to_string(cx.scratch().join("stuck.limit"))?;
    assert!(seconds.trim().parse::<u32>()? <= 4, "{seconds}");
    Ok(())
}

/// The harness checks that the process ends with 0 and prints nothing.
async fn process_can_exit_in_the_middle_of_a_compile(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let compile = tokio::spawn(async move { device.load(slow_source(cx)).await.unwrap() });
    tokio::time::sleep(Duration::from_millis(2 + 60 * cx.round as u64)).await;
    drop(compile);
    // NVRTC is safe only from an exit on the main thread.
    if !uses_nvrtc(cx) {
        std::process::exit(0);
    }
    Ok(())
}
