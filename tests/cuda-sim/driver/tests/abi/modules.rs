//! Images that load, images that do not, and looking inside a module.

use std::ffi::{CStr, c_char};

use cuda_sim::{Config, DriverVersion, code, image};

use crate::gpu::*;
use crate::harness::*;

/// The status, and the error log cut to `capacity`.
fn load(image: impl AsRef<[u8]>, capacity: usize) -> (u32, String) {
    let (image, mut log) = ([image.as_ref(), b"\0"].concat(), vec![0xffu8; capacity]);
    let (options, mut values) = ([5u32, 6], [log.as_mut_ptr() as usize, capacity]);
    let mut module: Handle = 0;
    let status = status!(cuModuleLoadDataEx(
        &raw mut module,
        image.as_ptr(),
        2,
        options.as_ptr(),
        values.as_mut_ptr()
    ));
    let log = CStr::from_bytes_until_nul(&log).unwrap().to_str().unwrap();
    assert_eq!(values[1], log.len());
    (status, log.to_owned())
}

#[test]
fn each_kind_of_image_loads() {
    passes(|| {
        Gpu::open(0);
        let older = PTX.replace("sm_90", "sm_52");
        for image in [
            older.clone().into_bytes(),
            image::fatbin(&older),
            image::cubin(PTX),
        ] {
            assert_eq!(load(image, 64), (0, String::new()));
        }
        assert_eq!(control().live().modules, 4);
    });
}

#[test]
fn a_bad_image_gives_its_error_and_leaves_the_device_usable() {
    passes(|| {
        let gpu = Gpu::open(0);
        for (image, expected, words) in [
            (
                PTX.replace("8.0", "99.0").into_bytes(),
                code::UNSUPPORTED_PTX_VERSION,
                "99.0",
            ),
            (
                image::cubin(&PTX.replace("sm_90", "sm_80")),
                code::NO_BINARY_FOR_GPU,
                "sm_80",
            ),
            (
                PTX.replace("sm_90", "sm_120").into_bytes(),
                code::INVALID_PTX,
                "sm_120",
            ),
            (
                PTX.replace("[1024]", "[49153]").into_bytes(),
                code::INVALID_PTX,
                "shared data",
            ),
            (
                format!("{PTX} nonsense").into_bytes(),
                code::INVALID_PTX,
                "nonsense",
            ),
            (
                PTX.replace("%r0, %r1, %r2", "%r0, %r1, %undeclared")
                    .into_bytes(),
                code::INVALID_PTX,
                "%undeclared",
            ),
            (b"not ptx".to_vec(), code::INVALID_PTX, ".version"),
            (vec![1, 2, 0xff], code::INVALID_IMAGE, "not a cubin"),
            (
                image::ELF_MAGIC.to_vec(),
                code::INVALID_IMAGE,
                "only the binaries",
            ),
        ] {
            let (status, log) = load(&image, 256);
            assert!(status == expected && log.contains(words), "{status}: {log}");
            assert_eq!(load(&image, 8).1, log[..7]);
        }
        let name = c"absent".as_ptr();
        assert_eq!(
            status!(cuModuleGetFunction(0, gpu.module, name)),
            code::NOT_FOUND
        );
        gpu.pause(gpu.a, 0, 0);
        sync(gpu.a);
    });
}

#[test]
fn an_older_driver_reads_older_ptx() {
    passes_on([Config::default().driver(DriverVersion::V12_0)], || {
        Gpu::open(0);
        assert_eq!(
            load(PTX.replace("8.0", "8.1"), 64).0,
            code::UNSUPPORTED_PTX_VERSION
        );
    });
}

#[test]
fn enumerated_functions_have_names_and_once_loaded_parameters() {
    passes(|| {
        let gpu = Gpu::open(0);
        assert_eq!(get!(u32, cuModuleGetFunctionCount(gpu.module)), 5);
        let [saxpy, _, unwritten] = get!([Handle; 3], cuModuleEnumerateFunctions(2, gpu.module));
        assert_eq!(unwritten, 0);
        let name = get!(usize, cuFuncGetName(saxpy)) as *const c_char;
        // SAFETY: the name is a C string for as long as the module is loaded.
        assert_eq!(unsafe { CStr::from_ptr(name) }, c"_Z5saxpyifPKfPf");
        let param = |index: usize| {
            let (mut offset, mut size) = (0usize, 0usize);
            (
                status!(cuFuncGetParamInfo(
                    saxpy,
                    index,
                    &raw mut offset,
                    &raw mut size
                )),
                offset,
                size,
            )
        };
        assert_eq!(param(0).0, code::FUNCTION_NOT_LOADED);
        ok!(cuFuncLoad(saxpy));
        assert_eq!(
            [1, 3, 4].map(param),
            [(0, 4, 4), (0, 16, 8), (code::INVALID_VALUE, 0, 0)]
        );
    });
}
