//! Kernels that Mock cannot run, and what a test gives in their place.

use std::time::Duration;

use stream_executor::ErrorKind::{Compile, InvalidArgument, Unsupported};
use stream_executor::{CpuEngine, DeviceConfig, LaunchShape, Mock, MockStep, ModuleSpec, Result};

use crate::{assert_error, run};

/// `advance(unsigned n, unsigned salt, unsigned* data)`.
const PTX: &str = include_str!("../conformance/kernels/advance.ptx");

const TENSOR_CORES: &str = r#"
    __global__ void fancy(unsigned* x) { asm("mov.u32 %0, %%laneid;" : "=r"(x[0])); }
    __global__ void plain(unsigned* x) { x[0] = 1; }"#;

#[tokio::test]
async fn a_cubin_alone_is_an_error_that_names_the_ways_out() -> Result<()> {
    let mock = Mock::builder().build()?;
    // SAFETY: Mock never reads a cubin.
    let cubin = unsafe { ModuleSpec::cubin(b"\x7fELF".to_vec()) };
    let loaded = mock.device(0).await?.load(cubin).await;
    assert_error(loaded, Unsupported, &["cubin", "stand_in", "skip_kernel"]);
    Ok(())
}

#[tokio::test]
async fn a_stand_in_runs_in_place_of_ptx() -> Result<()> {
    let mock = Mock::builder().build()?;
    let set = |_: LaunchShape, n: u32, salt: u32, data: &mut [u32]| data[..n as usize].fill(salt);
    mock.stand_in(ModuleSpec::rust("advance", set))?;
    let device = mock.device(0).await?;
    let module = device.load(ModuleSpec::ptx(PTX)).await?;
    assert_error(module.kernel("other").await, InvalidArgument, &["advance"]);
    let (advance, data) = (
        module.kernel("advance").await?,
        device.alloc::<u32>(3).await?,
    );
    let stream = device.stream();
    // SAFETY: the kernel is a Rust closure.
    unsafe { stream.launch(&advance, (1, 1), (2u32, 7u32, &data))? };
    assert_eq!(stream.download(&data)?.await?, [7, 7, 0]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_skipped_kernel_has_its_arguments_checked_and_takes_its_time() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.skip_kernel("advance");
    let time = |shape: LaunchShape| Duration::from_nanos(shape.grid()[0].into());
    mock.kernel_time_with("advance", time);
    let device = mock.device(0).await?;
    let module = device.load(ModuleSpec::ptx(PTX)).await?;
    let (advance, data) = (
        module.kernel("advance").await?,
        device.alloc_from([4]).await?,
    );
    let stream = device.stream();
    assert_error(run(&stream, &advance, &data), InvalidArgument, &["takes 3"]);
    let timer = stream.start_timer()?;
    // SAFETY: the kernel does not run.
    unsafe { stream.launch(&advance, (123, 1), (1u32, 7u32, &data))? };
    assert_eq!(timer.stop()?.await?, Duration::from_nanos(123));
    assert_eq!(stream.download(&data)?.await?, [4]);
    Ok(())
}

#[tokio::test]
async fn a_stand_in_excuses_only_itself_in_source_that_does_not_compile() -> Result<()> {
    let mock = Mock::builder().build()?;
    let config = DeviceConfig::new(0).cpu_engine(CpuEngine::Native);
    let device = mock.platform().device(config).await?;
    let load = || device.load(ModuleSpec::cuda(TENSOR_CORES));
    assert!(load().await.is_err());
    let nine = |_: LaunchShape, x: &mut [u32]| x[0] = 9;
    mock.stand_in(ModuleSpec::rust("fancy", nine))?;
    let (module, data) = (load().await?, device.alloc(1).await?);
    let stream = device.stream();
    run(&stream, &module.kernel("fancy").await?, &data)?;
    assert_eq!(stream.download(&data)?.await?, [9]);
    assert_error(module.kernel("plain").await, Compile, &["`plain`"]);
    Ok(())
}

#[tokio::test]
async fn a_stand_in_must_be_rust() -> Result<()> {
    let given = Mock::builder().build()?.stand_in(ModuleSpec::ptx(PTX));
    assert_error(given, InvalidArgument, &["no Rust kernel"]);
    Ok(())
}

/// Sets something for a kernel by `name`, loads `train`, and gives the panic of the check for leaks.
async fn complaint(set: impl FnOnce(&Mock)) -> Result<Option<String>> {
    let mock = Mock::builder().build()?;
    set(&mock);
    let spec = ModuleSpec::rust("train", |_: LaunchShape| ());
    mock.device(0).await?.load(spec).await?;
    let checked = tokio::spawn(async move { mock.assert_no_leaks().await }).await;
    Ok(checked.err().map(|panic| panic.to_string()))
}

#[tokio::test]
async fn a_name_that_fits_no_kernel_is_reported() -> Result<()> {
    let setters: [fn(&Mock, &str); 4] = [
        |mock, name| mock.kernel_time(name, Duration::from_secs(1)),
        |mock, name| mock.skip_kernel(name),
        |mock, name| drop(mock.hold_kernel(name)),
        |mock, name| mock.stand_in(ModuleSpec::rust(name, |_| ())).unwrap(),
    ];
    for set in setters {
        assert_eq!(complaint(|mock| set(mock, "train")).await?, None);
        let said = complaint(|mock| set(mock, "tarin")).await?;
        let said = said.expect("the misspelt name goes unnoticed");
        assert!(
            said.contains("`tarin`") && said.contains("`train`"),
            "{said}"
        );
    }
    Ok(())
}

/// One set-up may serve many tests, of which each loads only some of the kernels.
#[tokio::test]
async fn a_name_far_from_every_kernel_is_reported_only_by_kernel_time() -> Result<()> {
    let timed = |mock: &Mock| mock.kernel_time("infer", Duration::from_secs(1));
    assert!(complaint(timed).await?.is_some());
    let replaced = |mock: &Mock| {
        mock.skip_kernel("infer");
        drop(mock.hold_kernel("decode"));
        mock.stand_in(ModuleSpec::rust("trainer", |_| ())).unwrap();
    };
    assert_eq!(complaint(replaced).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_module_that_cannot_be_listed_is_taken_to_have_the_replaced_kernels() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.skip_kernel("train");
    mock.kernel_time("train", Duration::from_secs(1));
    // SAFETY: Mock never reads a cubin.
    let cubin = unsafe { ModuleSpec::cubin(b"\x7fELF".to_vec()) };
    mock.device(0).await?.load(cubin).await?;
    mock.assert_no_leaks().await;
    Ok(())
}

#[tokio::test]
async fn a_name_is_not_reported_if_a_fault_kept_its_module_from_loading() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.kernel_time("train", Duration::from_secs(1));
    mock.fail_nth(MockStep::Load, 1)?;
    let spec = ModuleSpec::rust("train", |_: LaunchShape| ());
    assert_error(mock.device(0).await?.load(spec).await, Compile, &[]);
    mock.assert_no_leaks().await;
    Ok(())
}

#[tokio::test]
async fn a_kernel_that_the_ptx_of_a_fatbin_lacks_can_be_skipped() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.skip_kernel("only_on_hopper");
    let image = include_bytes!("../conformance/kernels/advance.fatbin");
    let device = mock.device(0).await?;
    // SAFETY: the image is a whole fatbin.
    let module = device
        .load(unsafe { ModuleSpec::fatbin(image.to_vec()) })
        .await?;
    let skipped = module.kernel("only_on_hopper").await?;
    run(&device.stream(), &skipped, &device.alloc(1).await?)?.await?;
    assert_error(
        module.kernel("absent").await,
        InvalidArgument,
        &["`advance`"],
    );
    Ok(())
}
