//! Holds the real NVRTC and the CPU's compiler to the same view of every kernel in the repository.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::*;
use crate::compile::host::tests::build_uncached;

const SM_90: (u32, u32) = (9, 0);

/// NVRTC, or `None` after saying that `test` is skipped.
fn nvrtc_for(test: &str) -> Option<&'static Nvrtc> {
    let required = std::env::var("STREAM_EXECUTOR_REQUIRE").unwrap_or_default();
    let is_required = required.split(',').any(|name| name.trim() == "nvrtc");
    let skip = |error: &Error| {
        assert!(
            !is_required,
            "STREAM_EXECUTOR_REQUIRE names nvrtc, but {error}"
        );
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "skipped {test}: there is no NVRTC").unwrap();
    };
    Nvrtc::get().inspect_err(skip).ok()
}

fn find_sources(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            find_sources(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "cu") {
            found.push(path);
        }
    }
}

/// A file names the templates to instantiate in lines such as `// Instance: sgemm<32>`.
fn source_at(path: &Path) -> CudaSource {
    let text = fs::read_to_string(path).unwrap();
    let instances = text
        .lines()
        .filter_map(|line| line.strip_prefix("// Instance: "));
    CudaSource {
        instances: instances.map(Into::into).collect(),
        ..CudaSource::file(path.into())
    }
}

/// What both targets know of a kernel. NVIDIA's C++ library has another `int64_t` than Linux has.
fn view(kernels: &[KernelInfo]) -> Vec<String> {
    let view = |kernel: &KernelInfo| {
        let facts = (&kernel.name, &kernel.params, kernel.max_threads);
        format!("{facts:?}").replace("long long", "long")
    };
    kernels.iter().map(view).collect()
}

#[test]
fn every_kernel_file_has_the_same_signatures_on_both_targets() {
    let Some(nvrtc) = nvrtc_for("every_kernel_file_has_the_same_signatures_on_both_targets") else {
        return;
    };
    let mut paths = Vec::new();
    for folder in ["benches", "examples", "src", "tests"] {
        find_sources(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join(folder),
            &mut paths,
        );
    }
    assert!(paths.len() > 5, "{paths:?}");
    for path in paths {
        let source = source_at(&path);
        let for_gpu =
            |toolkit| compile_with(Unit::gather(&source).unwrap(), SM_90, toolkit, None).unwrap();
        let gpu = for_gpu(Toolkit::find(&[], &nvrtc.path));
        assert!(gpu.image.starts_with(b"\x7fELF"), "{path:?} gave no cubin");
        assert!(gpu.kernels.iter().all(|kernel| kernel.params.is_some()));
        assert_eq!(
            view(&for_gpu(Toolkit::default()).kernels),
            view(&gpu.kernels),
            "{path:?} with our headers"
        );
        match build_uncached(&source) {
            Ok(cpu) => {
                assert_eq!(view(cpu.kernels()), view(&gpu.kernels), "{path:?}");
                for (name, _) in &gpu.globals {
                    assert!(
                        cpu.global(name).is_some(),
                        "{path:?} has no `{name}` on the CPU"
                    );
                }
            }
            Err(error) => assert!(
                error.to_string().contains("cannot run on the CPU"),
                "{error}"
            ),
        }
    }
}

#[test]
fn gpu_newer_than_nvrtc_gets_ptx_and_the_cache_gives_it_back() {
    if nvrtc_for("gpu_newer_than_nvrtc_gets_ptx_and_the_cache_gives_it_back").is_none() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut source = CudaSource::inline("extern \"C\" __global__ void k(const float*) {}");
    let compile = |source: &CudaSource, capability| {
        let cache = Cache::at(&folder.path().join("cache")).ok();
        compile_with(Unit::gather(source)?, capability, Toolkit::default(), cache)
    };
    let fresh = compile(&source, (99, 0)).unwrap();
    assert_eq!(fresh.image.last(), Some(&0));
    assert_eq!(
        ptx::kernels(str::from_utf8(&fresh.image).unwrap())[0].name,
        "k"
    );

    // Only the cache can answer in no time.
    source.time_limit = Duration::ZERO;
    let cached = compile(&source, (99, 0)).unwrap();
    assert_eq!((cached.image, cached.kernels), (fresh.image, fresh.kernels));
    let other_gpu = compile(&source, SM_90).unwrap_err();
    assert!(other_gpu.to_string().contains("longer than"), "{other_gpu}");
    assert_eq!(
        compile(&source, (1, 0)).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}

#[test]
fn signature_that_cannot_be_asked_for_does_not_cost_the_others() {
    if nvrtc_for("signature_that_cannot_be_asked_for_does_not_cost_the_others").is_none() {
        return;
    }
    let source = CudaSource::inline(
        "#define KERNEL(name) extern \"C\" __global__ void name(float*) {}
        namespace hidden { KERNEL(a) }
        KERNEL(b)",
    );
    let unit = Unit::gather(&source).unwrap();
    let kernels = compile_with(unit, SM_90, Toolkit::default(), None)
        .unwrap()
        .kernels;
    let spellings = kernels
        .iter()
        .map(|kernel| &kernel.params.as_ref().unwrap()[0].spelling);
    assert_eq!(Vec::from_iter(spellings), ["a value of 8 bytes", "float*"]);
}

#[test]
fn compile_stops_at_its_deadline() {
    let Some(nvrtc) = nvrtc_for("compile_stops_at_its_deadline") else {
        return;
    };
    let compile = |deadline| {
        nvrtc.compile(&Request {
            name: "k.cu".into(),
            text: "__global__ void k(int* x) { *x = 1; }".into(),
            headers: Vec::new(),
            options: Vec::new(),
            expressions: Vec::new(),
            wants_cubin: false,
            deadline,
        })
    };
    assert!(compile(Some(Instant::now() + EXIT_PATIENCE)).is_ok());
    assert_eq!(
        compile(Some(Instant::now())).is_err(),
        nvrtc.version >= (12, 8)
    );
}
