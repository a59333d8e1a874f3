//! Holds the real NVRTC and the CPU's compiler to the same view of every kernel in the repository.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::*;
use crate::cubin;
use crate::error::{Error, ErrorKind};
use crate::host::tests::build_uncached;
use crate::source::GpuOptions;

const SM_90: (u32, u32) = (9, 0);

/// With a driver that is newer than any NVRTC.
fn choose(capability: (u32, u32)) -> Result<Choice> {
    let driver = (99, 0);
    choice::choose(Gpu { driver, capability }, None)
}

/// NVRTC for sm_90, or `None` after saying that `test` is skipped.
pub(super) fn nvrtc_for(test: &str) -> Option<Choice> {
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
    choose(SM_90).inspect_err(skip).ok()
}

fn compile_uncached(source: &CudaSource, choice: Choice, toolkit: &Toolkit) -> Compiled {
    let unit = Unit::gather(source).unwrap();
    compile_with(&unit, choice, toolkit, None, &|| true).unwrap()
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
    let Some(choice) = nvrtc_for("every_kernel_file_has_the_same_signatures_on_both_targets")
    else {
        return;
    };
    let mut paths = Vec::new();
    for folder in ["benches", "crates", "examples", "src", "tests"] {
        find_sources(
            &Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("../..")
                .join(folder),
            &mut paths,
        );
    }
    // The C++ compiler does not run these, and some need headers that may not be installed.
    paths.retain(|path| {
        !path
            .parent()
            .is_some_and(|folder| folder.ends_with("ptx_only"))
    });
    assert!(paths.len() > 5, "{paths:?}");
    for path in paths {
        let source = source_at(&path);
        let for_gpu = |toolkit| compile_uncached(&source, choice, &toolkit);
        let gpu = for_gpu(Toolkit::find(&[], choice.nvrtc, None));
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
        let (unit, toolkit) = (Unit::gather(source)?, Toolkit::default());
        compile_with(
            &unit,
            choose(capability)?,
            &toolkit,
            cache.as_ref(),
            &|| true,
        )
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
    let Some(choice) = nvrtc_for("signature_that_cannot_be_asked_for_does_not_cost_the_others")
    else {
        return;
    };
    let source = CudaSource::inline(
        "#define KERNEL(name) extern \"C\" __global__ void name(float*) {}
        namespace hidden { KERNEL(a) }
        KERNEL(b)",
    );
    let kernels = compile_uncached(&source, choice, &Toolkit::default()).kernels;
    let spellings = kernels
        .iter()
        .map(|kernel| &kernel.params.as_ref().unwrap()[0].spelling);
    assert_eq!(Vec::from_iter(spellings), ["a value of 8 bytes", "float*"]);
}

#[test]
fn source_that_only_plain_nvrtc_accepts_keeps_its_signatures() {
    let Some(choice) = nvrtc_for("source_that_only_plain_nvrtc_accepts_keeps_its_signatures")
    else {
        return;
    };
    let source = "constexpr int INT_MAX = 1; extern \"C\" __global__ void k(const float*) {}";
    let compiled = compile_uncached(&CudaSource::inline(source), choice, &Toolkit::default());
    assert_eq!(
        compiled.kernels[0].params.as_ref().unwrap()[0].spelling,
        "const float*"
    );
}

#[test]
fn line_info_and_register_limit_shape_the_cubin_and_the_key() {
    let Some(choice) = nvrtc_for("line_info_and_register_limit_shape_the_cubin_and_the_key") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::at(&folder.path().join("cache")).unwrap();
    let image = |set: fn(&mut GpuOptions)| {
        let mut source = CudaSource::inline(
            "__global__ void k(float* x) {
                float held[64];
                for (int i = 0; i < 64; ++i) held[i] = ((volatile float*)x)[i];
                for (int i = 0; i < 64; ++i) ((volatile float*)x)[i] = held[63 - i];
            }",
        );
        set(&mut source.gpu);
        let (unit, toolkit) = (Unit::gather(&source).unwrap(), Toolkit::default());
        compile_with(&unit, choice, &toolkit, Some(&cache), &|| true)
            .unwrap()
            .image
    };
    let has_lines = |image: &[u8]| image.windows(11).any(|name| name == b".debug_line");
    let plain = image(|_| ());
    assert!(!has_lines(&plain) && has_lines(&image(|options| options.line_info = true)));
    // Values that do not fit in registers take instructions to spill.
    assert!(image(|options| options.max_registers = Some(32)).len() > plain.len());
}

#[test]
fn installed_header_that_is_replaced_is_compiled_again() {
    let Some(choice) = nvrtc_for("installed_header_that_is_replaced_is_compiled_again") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::at(&folder.path().join("cache")).unwrap();
    let toolkit = Toolkit {
        dirs: vec![folder.path().to_owned()],
    };
    let source = CudaSource::inline("#include <curand_kernel.h>");
    for name in ["old", "upgraded"] {
        let header = format!("__global__ void {name}() {{}}");
        fs::write(folder.path().join("curand_kernel.h"), header).unwrap();
        let unit = Unit::gather(&source).unwrap();
        let compiled = compile_with(&unit, choice, &toolkit, Some(&cache), &|| true);
        assert_eq!(compiled.unwrap().kernels[0].name, name);
    }
}

#[test]
fn cubin_tells_the_block_that_a_kernel_requires() {
    let choice = nvrtc_for("cubin_tells_the_block_that_a_kernel_requires");
    let Some(choice) = choice else { return };
    if choice.nvrtc.version < (13, 0) {
        return writeln!(
            std::io::stderr(),
            "skipped: `__block_size__` needs NVRTC 13"
        )
        .unwrap();
    }
    let source = CudaSource::inline(
        "extern \"C\" __global__ void __block_size__((128, 2, 1)) fixed(int* x) { *x = 1; }
        extern \"C\" __global__ void __launch_bounds__(128) bounded(int* x) { *x = 1; }",
    );
    let compiled = compile_uncached(&source, choice, &Toolkit::default());
    assert_eq!(compiled.kernels[1].required_block, Some([128, 2, 1]));
    let blocks = cubin::required_blocks(&compiled.image);
    assert_eq!(blocks, [("fixed".to_owned(), [128, 2, 1])]);
}

#[test]
fn compile_stops_when_it_is_told_to() {
    let Some(Choice { nvrtc, .. }) = nvrtc_for("compile_stops_when_it_is_told_to") else {
        return;
    };
    let compile = |stop: bool| {
        nvrtc.compile(&Request {
            text: "__global__ void k(int* x) { *x = 1; }".into(),
            stop: Arc::new(stop.into()),
            ..Request::default()
        })
    };
    assert!(compile(false).is_ok());
    assert_eq!(compile(true).is_err(), nvrtc.version >= (12, 8));
}
