//! The simulated NVRTC.

use std::ffi::{CStr, CString, c_char};

use cuda_sim::{Config, DriverVersion, code};

use crate::gpu::*;
use crate::harness::*;

const SAXPY: &str = "__global__ void saxpy(int n, REAL a, const REAL* x, REAL* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}";
const FOR_DEVICE: [&CStr; 2] = [c"--gpu-architecture=sm_90", c"-DREAL=float"];

/// Compiles `text` with `saxpy` as a name expression, and gives the program and the status.
fn compile(text: &str, name: &CStr, options: &[&CStr]) -> (Handle, u32) {
    let text = CString::new(text).unwrap();
    // A header that differs from one run to the next, and is no part of the key.
    let header = CString::new(format!("// {}", std::process::id())).unwrap();
    let (headers, names) = ([header.as_ptr()], [c"extra.h".as_ptr()]);
    let program = get!(
        Handle,
        nvrtcCreateProgram(
            text.as_ptr(),
            name.as_ptr(),
            1,
            headers.as_ptr(),
            names.as_ptr()
        )
    );
    ok!(nvrtcAddNameExpression(program, c"saxpy".as_ptr()));
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    (
        program,
        status!(nvrtcCompileProgram(
            program,
            options.len(),
            options.as_ptr()
        )),
    )
}

macro_rules! output {
    ($program:expr, $size:ident, $get:ident) => {{
        let mut size = 0usize;
        ok!($size($program, &raw mut size));
        let mut bytes = vec![0xffu8; size];
        ok!($get($program, bytes.as_mut_ptr()));
        bytes
    }};
}

/// Requires that the cubin and the PTX of `program` each load, and run as saxpy.
fn runs(mut program: Handle) {
    let (gpu, mut name) = (Gpu::open(0), std::ptr::null::<c_char>());
    ok!(nvrtcGetLoweredName(
        program,
        c"saxpy".as_ptr(),
        &raw mut name
    ));
    let cubin = output!(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
    assert!(cubin.starts_with(b"\x7fELF"));
    for image in [cubin, output!(program, nvrtcGetPTXSize, nvrtcGetPTX)] {
        let module = get!(Handle, cuModuleLoadDataEx(image.as_ptr(), 0, 0, 0));
        let (function, y) = (get!(Handle, cuModuleGetFunction(module, name)), alloc(4));
        ok!(cuMemsetD32Async(y, 2f32.to_bits(), 1, gpu.a));
        launch(
            function,
            gpu.a,
            [1, 1, 0],
            &[1, 3f32.to_bits().into(), y, y],
        );
        assert_eq!(download(gpu.a, y, 4), 8f32.to_le_bytes());
    }
    ok!(nvrtcDestroyProgram(&raw mut program));
}

#[test]
fn a_recording_runs_on_both_drivers_whatever_the_line_ends() {
    let drivers = [DriverVersion::V12_0, DriverVersion::V13_0];
    passes_on(
        drivers.map(|driver| Config::default().driver(driver)),
        || {
            let mut minor = -1;
            let major = get!(i32, nvrtcVersion(&raw mut minor));
            assert_eq!(major * 1000 + minor * 10, get!(i32, cuDriverGetVersion()));
            let count = get!(i32, nvrtcGetNumSupportedArchs()) as usize;
            assert!(get!([i32; 32], nvrtcGetSupportedArchs())[..count].contains(&90));
            runs(compile(SAXPY, c"one.cu", &FOR_DEVICE).0);
            let spelt_apart = [
                c"-arch=sm_90",
                c"--define-macro",
                c"REAL=float",
                c"--std=c++17",
            ];
            runs(compile(&SAXPY.replace('\n', "\r\n"), c"one.cu", &spelt_apart).0);
        },
    );
}

#[test]
fn the_architecture_shapes_the_output() {
    passes_on([Config::default()], || {
        Gpu::open(0);
        let for_target = |target| compile(SAXPY, c"one.cu", &[target, FOR_DEVICE[1]]);
        assert_eq!(
            output!(
                for_target(c"-arch=compute_90").0,
                nvrtcGetCUBINSize,
                nvrtcGetCUBIN
            ),
            []
        );
        let cubin = output!(
            for_target(c"-arch=sm_80").0,
            nvrtcGetCUBINSize,
            nvrtcGetCUBIN
        );
        assert_eq!(
            status!(cuModuleLoadDataEx(0, cubin.as_ptr(), 0, 0, 0)),
            code::NO_BINARY_FOR_GPU
        );
        assert_eq!(for_target(c"-arch=sm_35").1, 5);
    });
}

#[test]
fn a_failed_compile_has_its_log_under_the_callers_file_name() {
    passes_on([Config::default()], || {
        for name in [c"first.cu", c"second.cu"] {
            let (program, status) = compile(SAXPY, name, &FOR_DEVICE[..1]);
            let log =
                String::from_utf8(output!(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog))
                    .unwrap();
            let expected = format!("{}(1): error: identifier \"REAL\"", name.to_str().unwrap());
            assert!(
                status == 6 && log.contains(&expected) && log.ends_with('\0'),
                "{status}: {log}"
            );
        }
    });
}

#[test]
fn a_missing_recording_says_how_to_make_it() {
    if !ran_as_child(|| assert_eq!(compile(SAXPY, c"new.cu", &[c"-DREAL=unrecorded"]).1, 0)) {
        let mut command = child(&Config::default());
        assert_violated("CUDA_SIM_RECORD=", command.env_remove("CUDA_SIM_RECORD"));
    }
}

#[test]
fn recording_needs_the_real_compiler() {
    if !ran_as_child(|| assert_eq!(compile(SAXPY, c"one.cu", &FOR_DEVICE).1, 0)) {
        let mut command = child(&Config::default());
        assert_violated(
            "not the real NVRTC",
            command.env("CUDA_SIM_RECORD", "libnvrtc.so"),
        );
    }
}

#[test]
#[ignore = "needs CUDA_SIM_RECORD to name the real NVRTC"]
fn parallel_runs_of_the_real_compiler_make_one_recording_that_replays() {
    let fresh = format!("// Never committed.\n{SAXPY}");
    if !ran_as_child(|| runs(compile(&fresh, c"fresh.cu", &FOR_DEVICE).0)) {
        let folder = tempfile::tempdir().unwrap();
        let [mut replay, recorders @ ..] = [(); 4].map(|()| {
            let mut command = child(&Config::default());
            command.env("CUDA_SIM_RECORDINGS", folder.path());
            command
        });
        std::thread::scope(|scope| {
            for mut command in recorders {
                scope.spawn(move || assert_passed(&mut command));
            }
        });
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        assert_passed(replay.env_remove("CUDA_SIM_RECORD"));
    }
}

#[test]
#[ignore = "needs CUDA_SIM_RECORD to name the real NVRTC"]
fn the_real_compiler_works_beside_the_simulated_driver() {
    if !ran_as_child(|| {
        assert_eq!(compile(SAXPY, c"one.cu", &FOR_DEVICE).1, 0);
        assert_eq!(control().calls("nvrtcCompileProgram"), 0);
    }) {
        let real = std::fs::canonicalize(std::env::var_os("CUDA_SIM_RECORD").unwrap()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        cuda_sim::install(&folder, cuda_sim::Nvrtc::Absent).unwrap();
        std::os::unix::fs::symlink(&real, folder.path().join("libnvrtc.so")).unwrap();
        let path = std::env::join_paths([folder.path(), real.parent().unwrap()]).unwrap();
        assert_passed(child(&Config::default()).env("LD_LIBRARY_PATH", path));
    }
}
