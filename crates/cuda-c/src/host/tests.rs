//! What the public interface does not show. The language itself is in the conformance suite.

use std::ops::Range;

use super::listing::Listing;
use super::*;

/// Builds without touching the user's cache.
pub(crate) fn build_uncached(source: &CudaSource) -> Result<Library> {
    build_with(
        &Unit::gather(source)?,
        &Toolchain::find()?,
        None,
        CheckLevel::Off,
        &|| true,
    )
}

/// g++ and clang++, as far as they are installed.
fn toolchains() -> impl Iterator<Item = Toolchain> {
    ["g++", "clang++"].into_iter().filter_map(|compiler| {
        let toolchain = Toolchain::named(compiler.as_ref());
        if toolchain.is_none() {
            eprintln!("skipped for {compiler}: it is not installed");
        }
        toolchain
    })
}

/// Everything that reads preprocessed text.
pub(crate) fn translate(text: &str) {
    let listing = Listing::new(text);
    if let Ok(source) = rewrite::rewrite(&listing, &["k<1>".into()]) {
        source.assembly.blamed_in(&listing, &source.text);
    }
    refusals::explain(&listing, text);
}

/// Everything that reads what a compiler has written. It adds lines, and drops next to none.
pub(crate) fn edit_compiler_output(text: &str) {
    let (lines, dropped) = (text.lines().count(), text.matches(".quad").count());
    let count = |bytes: &[u8]| String::from_utf8_lossy(bytes).lines().count();
    assert!(
        count(&division::guard(text.as_bytes())) >= lines,
        "{text:?}"
    );
    let prepared = checks::instrument::prepare_assembly(text.as_bytes());
    assert!(count(&prepared) + dropped >= lines, "{text:?}");
    let checked = checks::instrument::check_copies(text);
    let kept = checked
        .lines()
        .filter(|line| !line.contains("@stream_executor_aligned"));
    assert!(kept.eq(text.lines()), "{text:?}");
}

/// Runs some blocks of a kernel that takes one pointer.
fn run<T>(library: &Library, grid: u32, block: u32, blocks: Range<u64>, data: &mut [T]) {
    let address = data.as_mut_ptr();
    let params = LaunchParams {
        grid: [grid, 1, 1],
        block: [block, 1, 1],
        shared_bytes: 0,
        args: &[(&raw const address).cast()],
        buffers: &[],
    };
    // SAFETY: each test's kernel stays within its data.
    let grid = unsafe { library.grid(0, &params) }.unwrap();
    // SAFETY: each test's grid holds its blocks.
    unsafe { grid.runner().unwrap().run(blocks) };
    grid.finish().unwrap();
}

#[test]
fn variables_can_be_read_and_written_from_outside() {
    let library = build_uncached(&CudaSource::inline(
        "namespace tables { static __constant__ int offsets[2] = {1, 2}; }
        __device__ const int fixed = 300;
        __global__ void k(int* out) { *out = tables::offsets[1] + fixed; }",
    ))
    .unwrap();
    let (offsets, fixed) = (library.global("tables::offsets"), library.global("fixed"));
    let ((offsets, 8), (fixed, 4)) = (offsets.unwrap(), fixed.unwrap()) else {
        panic!("{library:?}");
    };
    // SAFETY: both have the sizes just checked.
    unsafe {
        offsets.cast::<[i32; 2]>().write([10, 20]);
        assert_eq!(fixed.cast::<i32>().replace(0), 300);
    }
    let mut out = [0];
    run(&library, 1, 1, 0..1, &mut out);
    assert_eq!(out, [320]);
    assert_eq!(library.global("absent"), None);
}

#[test]
fn static_shared_memory_is_counted_for_each_kernel() {
    let library = build_uncached(&CudaSource::inline(
        "extern __shared__ int dynamic[];
        __shared__ int common[10];
        __noinline__ __device__ int helper(int i) {
            __shared__ int own[100];
            own[i] = common[i] = dynamic[i];
            __syncthreads();
            return own[1] + common[1];
        }
        __global__ void a(int* x) { *x = helper(*x); }
        __global__ void b(int* x) { common[*x] = 1; __syncthreads(); *x = common[2]; }
        __global__ void c(int* x) { *x = dynamic[*x]; }",
    ))
    .unwrap();
    let bytes = library
        .kernels()
        .iter()
        .map(|kernel| kernel.static_shared_bytes);
    assert_eq!(Vec::from_iter(bytes), [Some(440), Some(40), Some(0)]);
}

#[test]
fn only_kernels_that_can_wait_reserve_stacks() {
    let source = CudaSource::inline(
        "__noinline__ __device__ void helper() { __syncthreads(); }
        __global__ void a(int* x) { x[threadIdx.x] = 1; }
        __global__ void b(int* x) { helper(); }
        __global__ void c(int* x) { *x = __shfl_sync(~0u, *x, 0); }
        __global__ void d(int* x) { while (atomicCAS(x, 0, 1) != 0) {} }",
    );
    for toolchain in toolchains() {
        let unit = Unit::gather(&source).unwrap();
        let image = pipeline::compile(&unit, &toolchain, None, false, &|| true).unwrap();
        let may_wait = image.kernels.iter().map(|kernel| kernel.may_wait);
        assert_eq!(Vec::from_iter(may_wait), [false, true, true, true]);
    }
}

#[test]
fn intrinsic_that_only_a_gpu_has_is_refused_where_a_kernel_reaches_it() {
    for (call, feature) in [
        ("*x = __cvta_generic_to_shared(x)", "address spaces"),
        (
            "__barrier_sync_count(1, 32)",
            "barriers for part of a block",
        ),
    ] {
        let source = format!("__global__ void k(int* x) {{\n{call}; }}");
        let error = build_uncached(&CudaSource::inline(source)).unwrap_err();
        let refusal = format!(":2: error: {feature} cannot run on the CPU");
        assert!(error.to_string().contains(&refusal), "{error}");
        assert_eq!(error.kind(), ErrorKind::Compile);
    }
}

#[test]
fn kernel_template_may_share_its_name_with_a_math_function() {
    let source = CudaSource {
        instances: ["norm<float>", "tanh<half>"].map(Into::into).into(),
        ..CudaSource::inline(
            "#include <cuda_fp16.h>
            template <class T> __global__ void norm(T* x) { *x = normf(1, x); }
            template <class T> __global__ void tanh(T* x) { *x = tanh(*x); }",
        )
    };
    assert_eq!(build_uncached(&source).unwrap().kernels().len(), 2);
}

#[test]
fn threads_are_numbered_rightly_where_their_global_index_overflows() {
    let source = "__global__ void k(unsigned* out) {
        out[threadIdx.x] += blockIdx.x * blockDim.x + threadIdx.x;
    }";
    let library = build_uncached(&CudaSource::inline(source)).unwrap();
    for limit in [1u64 << 31, 1 << 32] {
        let (block, mut out) = (limit / 1000, [0u32; 1000]);
        run(&library, i32::MAX as u32, 1000, block..block + 1, &mut out);
        assert_eq!(
            out,
            std::array::from_fn(|nth| (block * 1000 + nth as u64) as u32)
        );
    }
}

/// Each letter of `plan` says which threads of one block return before its barriers. Every change
/// from one to another comes up.
#[test]
fn block_inherits_nothing_from_the_one_whose_fibers_it_takes() {
    let plan = "..n.f.l.ennfflleenlfenefnel..";
    let source = format!(
        "__global__ void k(unsigned* out) {{
            __shared__ unsigned slots[40];
            out += blockIdx.x * 40 + threadIdx.x;
            const char quitters = \"{plan}\"[blockIdx.x];
            slots[threadIdx.x] = *out += 1000 * blockIdx.x + threadIdx.x;
            if (quitters == 'e' || (quitters == 'f' && threadIdx.x == 0)
                || (quitters == 'l' && threadIdx.x == 39) || (quitters == 'n' && threadIdx.x > 0)) {{
                return;
            }}
            const unsigned present = __syncthreads_count(1);
            *out = slots[39 - threadIdx.x] + 100 * present + __popc(__ballot_sync(~0u, 1));
        }}"
    );
    let library = build_uncached(&CudaSource::inline(source)).unwrap();
    let mut out = vec![0u32; plan.len() * 40];
    run(
        &library,
        plan.len() as u32,
        40,
        0..plan.len() as u64,
        &mut out,
    );
    for ((block, quitters), out) in (0..).zip(plan.chars()).zip(out.chunks(40)) {
        let stayers = match quitters {
            'e' => 0..0,
            'f' => 1..40,
            'l' => 0..39,
            'n' => 0..1,
            _ => 0..40u32,
        };
        let expected = (0..40).map(|thread| {
            let in_warp = stayers.clone().filter(|other| other / 32 == thread / 32);
            match stayers.contains(&thread) {
                true => 1000 * block + 39 - thread + (100 * stayers.len() + in_warp.count()) as u32,
                false => 1000 * block + thread,
            }
        });
        assert_eq!(out, Vec::from_iter(expected), "block {block}");
    }
}

/// A kernel with barriers shares the module, as those must not spoil the other.
#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn saxpy_is_vectorised_and_barriers_do_not_call_the_loader() {
    let source = CudaSource::inline(
        "__global__ void saxpy(int n, float a, const float* x, float* y) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) y[i] += a * x[i];
        }
        __global__ void reverse(int* x) {
            __shared__ int copy[64];
            copy[threadIdx.x] = x[threadIdx.x];
            __syncthreads();
            x[threadIdx.x] = copy[63 - threadIdx.x];
        }",
    );
    for compiler in ["g++", "clang++"] {
        let toolchain = Toolchain::named(compiler.as_ref());
        let Some(toolchain) = toolchain.filter(|_| is_x86_feature_detected!("avx2")) else {
            eprintln!("skipped for {compiler}: it is not installed, or the processor lacks AVX2");
            continue;
        };
        let image = pipeline::compile(
            &Unit::gather(&source).unwrap(),
            &toolchain,
            None,
            false,
            &|| true,
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, image.unwrap().library).unwrap();
        let mut objdump = std::process::Command::new("objdump");
        let listing = objdump.arg("-d").arg(file.path()).output().unwrap().stdout;
        let listing = String::from_utf8(listing).unwrap();
        let count = |words: [&str; 2]| {
            let has_both = |line: &&str| words.iter().all(|word| line.contains(word));
            listing.lines().filter(has_both).count()
        };
        assert!(count(["vmulps", "%ymm"]) > 0, "{compiler}: {listing}");
        if compiler == "g++" {
            assert_eq!(count(["call", "__tls_get_addr"]), 1, "{listing}");
        }
    }
}

/// The time limit stops the compiler but not our own passes, so those must take linear time. Each
/// shape here has a part that could be scanned again for each of its repeats.
#[test]
fn rewriting_takes_time_in_proportion_to_the_source() {
    let thread_time = || {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is valid for the write.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let shapes = [
        ("void k() {", "extern __shared__ int s@[];", "}"),
        (
            "void k() {",
            "extern __shared__ int s@[]; f(&x);",
            "[=] {}; }",
        ),
        (
            "void k() { switch (x) {",
            "extern __shared__ int s@[];",
            "} }",
        ),
        ("void k() { extern __shared__ int s[]", ", s@[]", "; }"),
        ("void k() { __shared__", " alignas(@)", " int s; }"),
        ("void k() {", "__shared__ int s@[1];", "}"),
        ("void k() {", "asm(\"mov @;\");", "}"),
        ("void k() {", "tex2D_@(cudaCall@());", "}"),
        ("void k(volatile int* v) {", "auto a@ = v[@] << x;", "}"),
        ("void k(volatile int* v) {", "if (x) v[@] = 1; else ", "; }"),
        ("", "__global__ void k@(int* x) {} __device__ int v@;", ""),
        ("", "typedef volatile int t@; void f@(t@* x) { f(x); }", ""),
    ];
    for (start, repeated, end) in shapes {
        let seconds = |count: usize| {
            let repeats = (0..count).map(|nth| repeated.replace('@', &nth.to_string()));
            let text = format!("{start}{}{end}", String::from_iter(repeats));
            let before = thread_time();
            translate(&text);
            thread_time() - before
        };
        // Quadratic time would give a ratio of 256.
        let ratio = seconds(4000) / seconds(250);
        assert!(
            ratio < 64.0,
            "{repeated}: 16 times the source takes {ratio} times as long"
        );
    }
}

#[test]
fn entry_from_another_compiler_is_not_used() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::at(&folder.path().join("cache")).unwrap();
    let source = CudaSource::inline("");
    let unit = Unit::gather(&source).unwrap();
    build_with(
        &unit,
        &Toolchain::find().unwrap(),
        Some(&cache),
        CheckLevel::Off,
        &|| true,
    )
    .unwrap();
    let failing = Toolchain::named("false".as_ref()).unwrap();
    let error = build_with(&unit, &failing, Some(&cache), CheckLevel::Off, &|| true).unwrap_err();
    assert!(
        error.to_string().contains("the compiler ended with"),
        "{error}"
    );
}
