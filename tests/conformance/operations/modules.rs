//! Loading modules from source and from images, and choosing among the forms of one.

use std::ffi::CString;
use std::ptr::null_mut;

use cudarc::driver::{result, sys};
use futures::future::try_join_all;
use stream_executor::{ErrorKind, LaunchShape, ModuleSpec};

use crate::harness::{Context, Environment, Need, Outcome, Target, cases, sim};
use crate::kernels::{ADVANCE_PTX, assert_advances, plain_module, plain_spec};
use crate::support::{Gate, assert_error, assert_pending, read};

const CUDA: &[Target] = &Target::CUDA_BACKEND;
const NO_PTX: &str = "it runs no PTX";
const IMAGES: &str = "images hold GPU code";

/// Its third line does not compile.
const BROKEN: &str =
    "// A kernel.\n__global__ void broken(int* out) {\n    *out = undeclared_name;\n}\n";

cases![
    many_tasks_load_one_source_at_once,
    kernels_of_one_name_in_two_modules_stay_apart,
    compile_error_names_the_users_file_and_line,
    unknown_kernel_is_named_beside_the_known_ones,
    form_that_the_device_cannot_run_is_unsupported,
    forms_that_the_device_cannot_run_are_passed_over,
    source_is_passed_over_for_a_gpu_too_old_for_nvrtc
        .only(&[Target::Sim], "it needs a GPU of a known age")
        .needs(Need::NoSystemNvrtc)
        .prepare(volta_beside_nvrtc_13),
    fatbin_of_ptx_is_passed_over_when_the_jit_is_off
        .only(CUDA, IMAGES)
        .prepare(|environment| {
            environment.set("CUDA_DISABLE_PTX_JIT", "1");
            Ok(())
        }),
    ptx_runs.except(&[Target::OpenCl], NO_PTX),
    cubin_runs.only(CUDA, IMAGES),
    fatbin_runs.except(&[Target::OpenCl], NO_PTX),
    images_are_preferred_to_source.only(CUDA, IMAGES),
    ptx_launch_is_checked_and_its_pointers_count_as_written.except(&[Target::OpenCl], NO_PTX),
    ptx_newer_than_the_driver_gives_the_log_and_the_version.only(CUDA, IMAGES),
    malformed_images_are_errors.except(&[Target::OpenCl], NO_PTX),
];

async fn many_tasks_load_one_source_at_once(cx: Context) -> Outcome {
    let device = cx.device().await?;
    try_join_all((0..4).map(|_| assert_advances(&device, plain_spec()))).await?;
    Ok(())
}

async fn kernels_of_one_name_in_two_modules_stay_apart(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let namesake = ModuleSpec::cuda(include_str!("../kernels/namesake.cu")).with(
        ModuleSpec::opencl("__kernel void advance(__global uint* counter) { *counter += 1; }"),
    );
    let namesake = device.load(namesake).await?.kernel("advance").await?;
    assert_advances(&device, plain_spec()).await?;

    let data = device.alloc::<u32>(1).await?;
    // SAFETY: the kernel touches one element.
    unsafe { device.stream().launch(&namesake, (1, 1), (&data,))? };
    assert_eq!(read(&device, &data).await?, [1]);
    Ok(())
}

async fn compile_error_names_the_users_file_and_line(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let twin = BROKEN.replace("__global__ void broken(", "__kernel void broken(__global ");
    let spec = ModuleSpec::cuda(BROKEN).with(ModuleSpec::opencl(twin));
    let loaded = device.load(spec.named("my_filter.cu")).await;
    let words = ["undeclared_name", cx.target.device_name()];
    let message = assert_error(loaded, ErrorKind::Compile, &words).to_string();
    let places = ["my_filter.cu:3", "my_filter.cu(3)"];
    assert!(
        places.iter().any(|place| message.contains(place)),
        "{message}"
    );
    assert_advances(&device, plain_spec()).await
}

async fn unknown_kernel_is_named_beside_the_known_ones(cx: Context) -> Outcome {
    let module = plain_module(&cx.device().await?).await?;
    for name in ["saxpi", "", "Scaling", "sax\0py"] {
        assert_error(
            module.kernel(name).await,
            ErrorKind::InvalidArgument,
            &["saxpy"],
        );
    }
    assert_error(
        module.kernel("saxpi").await,
        ErrorKind::InvalidArgument,
        &["saxpi"],
    );
    Ok(module.kernel("saxpy").await.map(drop)?)
}

fn foreign_form(cx: Context) -> ModuleSpec {
    match cx.target {
        Target::Host | Target::Mock => ModuleSpec::opencl(include_str!("../kernels/plain.cl")),
        Target::OpenCl => ModuleSpec::ptx(ADVANCE_PTX),
        Target::Sim | Target::Cuda => ModuleSpec::rust("advance", |_: LaunchShape| ()),
    }
}

async fn form_that_the_device_cannot_run_is_unsupported(cx: Context) -> Outcome {
    let loaded = cx.device().await?.load(foreign_form(cx)).await;
    assert_error(
        loaded,
        ErrorKind::Unsupported,
        &[cx.target.device_name(), "PTX"],
    );
    Ok(())
}

async fn forms_that_the_device_cannot_run_are_passed_over(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_advances(&device, foreign_form(cx).with(plain_spec())).await?;
    assert_advances(&device, ModuleSpec::ptx(future_ptx()).with(plain_spec())).await?;
    if cx.target == Target::Sim {
        let image = cuda_sim::image::cubin(&ADVANCE_PTX.replace("sm_75", "sm_80"));
        // SAFETY: the image is a whole cubin.
        let other_architecture = unsafe { ModuleSpec::cubin(image) };
        assert_advances(&device, other_architecture.with(plain_spec())).await?;
    }
    Ok(())
}

fn volta_beside_nvrtc_13(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_DRIVER", "13.0");
    environment.set("CUDA_SIM_ARCHITECTURE", "70");
    sim::hide_real_nvrtc(environment);
    Ok(())
}

async fn source_is_passed_over_for_a_gpu_too_old_for_nvrtc(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let words = [
        "NVRTC 13.0",
        "libnvrtc.so",
        "sm_70",
        "nvidia-cuda-nvrtc-cu12",
    ];
    let ptx = ModuleSpec::ptx(ADVANCE_PTX.replace("sm_75", "sm_70"));
    assert_advances(&device, plain_spec().with(ptx)).await?;
    assert_error(plain_module(&device).await, ErrorKind::Unsupported, &words);
    Ok(())
}

async fn fatbin_of_ptx_is_passed_over_when_the_jit_is_off(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_advances(&device, fatbin(cx).with(plain_spec())).await?;
    let ptx = device.load(ModuleSpec::ptx(ADVANCE_PTX)).await;
    assert_error(ptx, ErrorKind::Unavailable, &["JIT"]);
    Ok(())
}

fn future_ptx() -> String {
    ADVANCE_PTX.replace(".version 7.0", ".version 99.0")
}

fn cubin(cx: Context) -> Outcome<ModuleSpec> {
    let image = match cx.target {
        Target::Sim => cuda_sim::image::cubin(&ADVANCE_PTX.replace("sm_75", "sm_90")),
        _ => assemble(ADVANCE_PTX)?,
    };
    // SAFETY: the image is a whole cubin.
    Ok(unsafe { ModuleSpec::cubin(image) })
}

/// A cubin for the first GPU, whichever it is, from the driver's own linker.
fn assemble(ptx: &str) -> Outcome<Vec<u8>> {
    let mut text = CString::new(ptx)?.into_bytes_with_nul();
    let (mut linker, mut image, mut size) = (null_mut(), null_mut(), 0);
    result::init()?;
    // SAFETY: each pointer is valid for its call, and the image is copied while the linker lives.
    unsafe {
        result::ctx::set_current(result::primary_ctx::retain(result::device::get(0)?)?)?;
        sys::cuLinkCreate_v2(0, null_mut(), null_mut(), &mut linker).result()?;
        let (kind, name) = (
            sys::CUjitInputType::CU_JIT_INPUT_PTX,
            c"advance.ptx".as_ptr(),
        );
        let (data, len) = (text.as_mut_ptr().cast(), text.len());
        sys::cuLinkAddData_v2(linker, kind, data, len, name, 0, null_mut(), null_mut()).result()?;
        sys::cuLinkComplete(linker, &mut image, &mut size).result()?;
        let image = std::slice::from_raw_parts(image.cast::<u8>(), size).to_vec();
        sys::cuLinkDestroy(linker).result()?;
        Ok(image)
    }
}

fn fatbin(cx: Context) -> ModuleSpec {
    let image = match cx.target {
        Target::Sim => cuda_sim::image::fatbin(ADVANCE_PTX),
        _ => include_bytes!("../kernels/advance.fatbin").to_vec(),
    };
    // SAFETY: the image is a whole fatbin.
    unsafe { ModuleSpec::fatbin(image) }
}

async fn ptx_runs(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_advances(&device, ModuleSpec::ptx(ADVANCE_PTX)).await?;
    let as_windows_saves_it = format!("\u{feff}{}", ADVANCE_PTX.replace('\n', "\r\n"));
    assert_advances(&device, ModuleSpec::ptx(as_windows_saves_it)).await?;
    // As NVRTC hands it over.
    assert_advances(&device, ModuleSpec::ptx(format!("{ADVANCE_PTX}\0"))).await
}

async fn cubin_runs(cx: Context) -> Outcome {
    assert_advances(&cx.device().await?, cubin(cx)?).await
}

async fn fatbin_runs(cx: Context) -> Outcome {
    assert_advances(&cx.device().await?, fatbin(cx)).await
}

async fn images_are_preferred_to_source(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for image in [cubin(cx)?, fatbin(cx)] {
        assert_advances(&device, ModuleSpec::cuda(BROKEN).with(image)).await?;
    }
    Ok(())
}

async fn ptx_launch_is_checked_and_its_pointers_count_as_written(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let advance = device
        .load(ModuleSpec::ptx(ADVANCE_PTX))
        .await?
        .kernel("advance")
        .await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    // SAFETY: the kernel touches one element; the other launches are refused.
    let refusals = unsafe {
        stream.launch(&advance, (1, 1), (1u32, 4u32, &data))?;
        [
            stream.launch(&advance, (1, 1), (1u32, 4u32)),
            stream.launch(&advance, (1, 1), (1u64, 4u32, &data)),
            stream.launch(&advance, (1, 1), (&data, 4u32, &data)),
        ]
    };
    for refusal in refusals {
        assert_error(
            refusal,
            ErrorKind::InvalidArgument,
            &["`advance`", "argument"],
        );
    }
    let mut download = device.stream().download(&data)?;
    assert_pending(&mut download);
    gate.open();
    assert_eq!(download.await?, [4]);
    Ok(())
}

async fn ptx_newer_than_the_driver_gives_the_log_and_the_version(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let version = std::thread::spawn(|| {
        let mut version = 0;
        // SAFETY: `version` is valid for the write.
        unsafe { sys::cuDriverGetVersion(&mut version) };
        format!("{}.{}", version / 1000, version % 1000 / 10)
    });
    let version = version.join().expect("a panic ends the process");
    let loaded = device.load(ModuleSpec::ptx(future_ptx())).await;
    assert_error(loaded, ErrorKind::Compile, &["99.0", &version]);
    assert_advances(&device, ModuleSpec::ptx(ADVANCE_PTX)).await
}

/// `ptx` is a safe call, so a binary image must not get to the driver through it.
async fn malformed_images_are_errors(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let truncated = &ADVANCE_PTX[..ADVANCE_PTX.find(".param .u64").unwrap()];
    for text in ["", "not PTX", "\x7fELF\x02\x01\x01", truncated] {
        let error = device.load(ModuleSpec::ptx(text)).await.err().ok_or(text)?;
        let kinds = [ErrorKind::Compile, ErrorKind::InvalidArgument];
        assert!(kinds.contains(&error.kind()), "{text:?}: {error:?}");
    }
    assert_advances(&device, ModuleSpec::ptx(ADVANCE_PTX)).await
}
