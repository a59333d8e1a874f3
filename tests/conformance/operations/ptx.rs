//! Modules of PTX: what their kernels count as reading, and how the CPU chooses and runs them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use stream_executor::ErrorKind::{
    Cancelled, Compile, DeviceLost, InvalidArgument, Unavailable, Unsupported,
};
use stream_executor::{
    Arg, Buffer, CpuEngine, Device, DeviceConfig, Kernel, KernelChecks, LaunchShape, Mock,
    ModuleSpec, Result,
};

use crate::harness::{Context, Environment, Need, Outcome, Target, cases, sim};
use crate::kernels::{ADVANCE_PTX, assert_advances, plain_spec};
use crate::support::{Gate, assert_error, failure_of, read};

const SEVERAL: &str = include_str!("../kernels/several.ptx");

/// A kernel that the C++ compiler refuses. Thread `i` writes `i`.
const INLINE_PTX: &str =
    r#"__global__ void lanes(int* x) { asm("mov.u32 %0, %%laneid;" : "=r"(x[threadIdx.x])); }"#;

const CPU: &[Target] = &Target::CPU;
const HOST: &[Target] = &[Target::Host];
const ENGINES: &str = "it is about the CPU's engines";
const NO_PTX: &str = "it runs no PTX";

cases![
    pointer_that_is_proved_to_be_only_read_is_not_poisoned.except(&[Target::OpenCl], NO_PTX),
    pointer_that_is_stated_to_be_only_read_is_not_poisoned.except(&[Target::OpenCl], NO_PTX),
    only_a_pointer_that_may_be_read_only_can_be_stated_so.only(CPU, ENGINES),
    variable_is_read_and_written.except(&[Target::OpenCl], NO_PTX),
    ptx_gives_way_to_source_and_to_rust.only(CPU, ENGINES),
    ptx_that_the_engine_is_likelier_to_run_comes_first.only(CPU, ENGINES),
    missing_instruction_fails_only_its_kernel.only(CPU, ENGINES),
    overrun_is_a_fault_even_with_checks_off.only(CPU, ENGINES),
    race_is_a_fault_if_races_are_looked_for.only(CPU, ENGINES),
    mock_gives_the_same_bytes_each_time.only(&[Target::Mock], "Host uses all cores"),
    abandoned_device_stops_an_endless_kernel.only(CPU, ENGINES),
    abandoned_device_starts_no_more_blocks_of_a_compiled_kernel
        .only(CPU, ENGINES)
        .on_engine("native"),
    source_that_the_cpp_compiler_refuses_goes_through_nvrtc
        .only(CPU, ENGINES)
        .needs(Need::Nvrtc)
        .once_on(CPU),
    error_without_nvrtc_says_to_install_it
        .only(HOST, ENGINES)
        .needs(Need::NoSystemNvrtc)
        .prepare(hide_nvrtc),
    ptx_runs_in_place_of_source_that_nothing_can_compile
        .only(HOST, ENGINES)
        .needs(Need::NoSystemNvrtc)
        .env("CXX", "absent-compiler")
        .prepare(hide_nvrtc),
    unknown_engine_in_the_environment_is_an_error
        .only(CPU, ENGINES)
        .on_engine("jit"),
];

async fn several(device: &Device, name: &str) -> Result<Kernel> {
    let module = device.load(ModuleSpec::ptx(SEVERAL)).await?;
    module.kernel(name).await
}

/// Queues a launch of one thread and cancels it. Returns which of `buffers` that has poisoned.
async fn poisoned(
    device: &Device,
    kernel: &Kernel,
    buffers: [&Buffer<u32>; 2],
    more: &[Arg],
) -> Outcome<[bool; 2]> {
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    let args = [&buffers.map(Arg::new), more].concat();
    // SAFETY: the kernel does not run.
    let launch = unsafe { stream.launch(kernel, (1, 1), args)? };
    stream.cancel();
    drop(gate);
    assert_error(launch.await, Cancelled, &[]);
    let mut found = [false; 2];
    for (found, buffer) in found.iter_mut().zip(buffers) {
        *found = failure_of(device.stream().download(buffer)).await.is_err();
    }
    Ok(found)
}

async fn pointer_that_is_proved_to_be_only_read_is_not_poisoned(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
    let shift = several(&device, "shift").await?;
    let found = poisoned(&device, &shift, [&from, &to], &[]).await?;
    assert_eq!(found, [false, true]);
    Ok(())
}

async fn pointer_that_is_stated_to_be_only_read_is_not_poisoned(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let unproved = several(&device, "scatter").await?;
    let stated = unproved.with_read_only(&[1])?;
    for (kernel, expected) in [(stated, [true, false]), (unproved, [true, true])] {
        let (from, table) = (device.alloc(1).await?, device.alloc(2).await?);
        let found = poisoned(&device, &kernel, [&from, &table], &[0u32.into()]).await?;
        assert_eq!(found, expected);
    }
    Ok(())
}

async fn only_a_pointer_that_may_be_read_only_can_be_stated_so(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let scatter = several(&device, "scatter").await?;
    let refused = |kernel: &Kernel, position, words| {
        let stated = kernel.with_read_only(&[0, position]);
        assert_error(stated, InvalidArgument, &[kernel.name(), words]);
    };
    refused(&scatter, 2, "position 2");
    refused(&scatter, 3, "3 parameters");
    let twin = ModuleSpec::rust("shift", |_: LaunchShape, _: &[u32], _: &mut [u32]| ());
    let module = device.load(ModuleSpec::ptx(SEVERAL).with(twin)).await?;
    refused(&module.kernel("shift").await?, 1, "mut");
    Ok(())
}

async fn variable_is_read_and_written(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let module = device.load(ModuleSpec::ptx(SEVERAL)).await?;
    let (shift, offset) = (
        module.kernel("shift").await?,
        module.symbol("offset").await?,
    );
    let (stream, from) = (device.stream(), device.alloc_from([1u32, 2]).await?);
    assert_eq!(stream.download(&offset)?.await?, [100u32]);
    stream.upload(&offset, [40])?;
    let to = stream.alloc::<u32>(2).await?;
    // SAFETY: each thread touches its own element of each buffer.
    unsafe { stream.launch(&shift, (1, 2), (&from, &to))? };
    assert_eq!(stream.download(&to)?.await?, [41, 42]);
    Ok(())
}

/// An `advance` that multiplies by another number than it should.
fn wrong_advance() -> String {
    ADVANCE_PTX.replace(", 31,", ", 32,")
}

async fn ptx_gives_way_to_source_and_to_rust(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_advances(&device, ModuleSpec::ptx(wrong_advance()).with(plain_spec())).await?;
    let rust = |_: LaunchShape, _: u32, salt: u32, data: &mut [u32]| {
        data.iter_mut()
            .for_each(|value| *value = *value * 31 + salt);
    };
    for text in [wrong_advance(), "not PTX".to_owned()] {
        let spec = ModuleSpec::ptx(text).with(ModuleSpec::rust("advance", rust));
        assert_advances(&device, spec).await?;
    }
    let broken = ModuleSpec::cuda("#error mistaken").with(ModuleSpec::ptx(ADVANCE_PTX));
    assert_error(device.load(broken).await, Compile, &["mistaken"]);
    Ok(())
}

async fn ptx_that_the_engine_is_likelier_to_run_comes_first(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for worse in [wrong_advance().replace("sm_75", "sm_90a"), "not PTX".into()] {
        let spec = ModuleSpec::ptx(worse).with(ModuleSpec::ptx(ADVANCE_PTX));
        assert_advances(&device, spec).await?;
    }
    Ok(())
}

async fn missing_instruction_fails_only_its_kernel(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let text = format!("{ADVANCE_PTX}.entry on_hopper() {{ wgmma.fence.sync.aligned; ret; }}");
    let line = format!("line {}", text.lines().count());
    assert_advances(&device, ModuleSpec::ptx(&text)).await?;
    let find = async || {
        let module = device.load(ModuleSpec::ptx(&text)).await?;
        module.kernel("on_hopper").await
    };
    let error = assert_error(find().await, Unsupported, &["wgmma", &line]);
    if cx.target == Target::Mock {
        assert!(error.to_string().contains("stand_in"), "{error}");
        cx.mock().skip_kernel("on_hopper");
        assert_eq!(find().await?.arity(), Some(0));
    }
    Ok(())
}

async fn overrun_is_a_fault_even_with_checks_off(cx: Context) -> Outcome {
    let config = DeviceConfig::new(0).kernel_checks(KernelChecks::Off);
    let device = cx.configured(config).await?;
    let (from, to) = (device.alloc::<u32>(9).await?, device.alloc::<u32>(8).await?);
    let shift = several(&device, "shift").await?;
    // SAFETY: the engine stops the last thread before it touches memory.
    let launch = unsafe { device.stream().launch(&shift, (1, 9), (&from, &to))? };
    let words = [
        "kernel `shift`: out-of-bounds write of 4 bytes at offset 32 of argument 2 (32 bytes)",
        "thread (8, 0, 0)",
    ];
    assert_error(launch.await, DeviceLost, &words);
    Ok(())
}

async fn race_is_a_fault_if_races_are_looked_for(cx: Context) -> Outcome {
    let collide = async |checks| {
        let config = DeviceConfig::new(0).kernel_checks(checks);
        let device = cx.configured(config).await?;
        let kernel = several(&device, "collide").await?;
        // SAFETY: the engine keeps the race within the block's shared memory.
        unsafe { device.stream().launch(&kernel, (1, 64), ())? }.await
    };
    collide(KernelChecks::Memory).await?;
    let raced = collide(KernelChecks::MemoryAndRaces).await;
    assert_error(raced, DeviceLost, &["shared-memory race", "`word`"]);
    Ok(())
}

async fn mock_gives_the_same_bytes_each_time(cx: Context) -> Outcome {
    const THREADS: u32 = 512 * 128;
    let mut orders = BTreeSet::new();
    for _ in 0..3 {
        let device = Mock::builder().seed(cx.seed).build()?.device(0).await?;
        let out = device.alloc::<u32>(1 + THREADS as usize).await?;
        let queue_up = several(&device, "queue_up").await?;
        // SAFETY: each thread's ticket is its own, and has an element.
        unsafe { device.stream().launch(&queue_up, (512, 128), (&out,))? };
        orders.insert(read(&device, &out).await?);
    }
    assert_eq!(
        Vec::from_iter(orders.iter().map(|order| order[0])),
        [THREADS]
    );
    Ok(())
}

/// Abandons the device while `kernel` counts its turns, and returns the count once it stands still.
async fn turns_until_stopped(device: &Device, kernel: &Kernel, blocks: u32) -> Outcome<u64> {
    let buffer = device.alloc::<u64>(1).await?;
    let address = buffer.device_ptr().ok_or("it has no address")?;
    // SAFETY: on the CPU that is an address of this process. `buffer` outlives every use, and the
    // kernel's accesses are atomic.
    let turns = unsafe { AtomicU64::from_ptr(address as *mut u64) };
    let stream = device.stream();
    stream.fill(&buffer, 0)?.await?;
    // Mock runs a kernel on a thread of this runtime, which may have no other.
    let owner = device.clone();
    let abandoner = std::thread::spawn(move || {
        while turns.load(Relaxed) == 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        owner.abandon("it takes too long");
    });
    // SAFETY: the kernel touches the one element.
    let launch = unsafe { stream.launch(kernel, (blocks, 1), (&buffer,))? };
    assert_error(launch.await, DeviceLost, &["it takes too long"]);
    abandoner.join().expect("a panic ends the process");
    let mut last = 0;
    while std::mem::replace(&mut last, turns.load(Relaxed)) != last {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(last)
}

async fn abandoned_device_stops_an_endless_kernel(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let endless = several(&device, "endless").await?;
    assert_ne!(turns_until_stopped(&device, &endless, 4).await?, 0);
    Ok(())
}

async fn abandoned_device_starts_no_more_blocks_of_a_compiled_kernel(cx: Context) -> Outcome {
    // Each block takes 10 ms, however fast the machine is.
    let source = "__global__ void slow(unsigned long long* turns) {
        atomicAdd(turns, 1);
        for (long long start = clock64(); clock64() - start < 10000000;) {}
    }";
    let device = cx.device().await?;
    let slow = device.load(ModuleSpec::cuda(source)).await?;
    let blocks = 160 * device.description().compute_units() as u32;
    let turns = turns_until_stopped(&device, &slow.kernel("slow").await?, blocks).await?;
    assert!(turns < blocks.into(), "all {turns} blocks have run");
    Ok(())
}

async fn source_that_the_cpp_compiler_refuses_goes_through_nvrtc(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let module = device.load(ModuleSpec::cuda(INLINE_PTX)).await?;
    let (lanes, out) = (module.kernel("lanes").await?, device.alloc::<i32>(3).await?);
    assert_eq!(lanes.param_types(), Some(vec!["int*"]));
    // SAFETY: each thread writes its own element.
    unsafe { device.stream().launch(&lanes, (1, 3), (&out,))? };
    assert_eq!(read(&device, &out).await?, [0, 1, 2]);

    let mistaken = ModuleSpec::cuda(INLINE_PTX.replace("threadIdx", "threadId"));
    let both_logs = ["kernel.cu:1", "kernel.cu(1)"];
    assert_error(device.load(mistaken).await, Compile, &both_logs);
    let bad_ptx = ModuleSpec::cuda(INLINE_PTX.replace("%%laneid", "undeclared"));
    assert_error(device.load(bad_ptx).await, Compile, &["undeclared"]);
    Ok(())
}

fn hide_nvrtc(environment: &mut Environment) -> Outcome {
    environment.library_path.clear();
    sim::hide_real_nvrtc(environment);
    Ok(())
}

async fn error_without_nvrtc_says_to_install_it(cx: Context) -> Outcome {
    let advice = "pip install 'nvidia-cuda-nvrtc==13.*'";
    let loaded = cx.device().await?.load(ModuleSpec::cuda(INLINE_PTX)).await;
    assert_error(loaded, Compile, &["inline PTX (asm)", advice]);
    let config = DeviceConfig::new(0).cpu_engine(CpuEngine::Ptx);
    let loaded = cx.configured(config).await?.load(plain_spec()).await;
    assert_error(loaded, Unavailable, &[advice]);
    Ok(())
}

async fn ptx_runs_in_place_of_source_that_nothing_can_compile(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let words = ["absent-compiler", "NVRTC"];
    assert_error(device.load(plain_spec()).await, Unavailable, &words);
    assert_advances(&device, plain_spec().with(ModuleSpec::ptx(ADVANCE_PTX))).await
}

async fn unknown_engine_in_the_environment_is_an_error(cx: Context) -> Outcome {
    let words = ["STREAM_EXECUTOR_CPU_ENGINE", "jit", "`native`"];
    assert_error(cx.device().await, InvalidArgument, &words);
    let config = DeviceConfig::new(0).cpu_engine(CpuEngine::Native);
    assert_advances(&cx.configured(config).await?, plain_spec()).await
}
