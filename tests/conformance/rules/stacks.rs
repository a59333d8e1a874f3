//! The stacks on which the CPU runs the threads of a block: they are given back, a shortage of them
//! fails one launch, and no launch waits for another's.

use std::fs;
use std::io::Read;
use std::os::fd::AsRawFd;

use futures::future::try_join_all;
use stream_executor::{
    Buffer, Device, DeviceConfig, ErrorKind, Kernel, Module, ModuleSpec, Result,
};

use crate::harness::{Context, Outcome, Target, cases};
use crate::support::usage::{resident_bytes, virtual_bytes};
use crate::support::{assert_error, eventually, other_device, read};

const ON_THE_CPU: &str = "only the CPU runs a block on stacks of ours";

cases![
    trim_and_dropping_the_module_each_give_the_stacks_back
        .only(&[Target::Host], ON_THE_CPU)
        .on_engine("native"),
    launch_with_no_room_for_stacks_fails_alone
        .only(&[Target::Host, Target::Mock], ON_THE_CPU)
        .on_engine("native"),
    interpreted_launch_with_no_room_for_a_block_fails_alone.only(&Target::CPU, ON_THE_CPU),
    kernels_that_hold_stacks_delay_no_other_platform
        .only(&[Target::Host], ON_THE_CPU)
        .on_engine("native"),
];

const WIDE: u32 = 1024;
/// The stacks of one block of [`WIDE`] threads take more address space than this.
const BLOCK_BYTES: usize = 1 << 30;

async fn load(device: &Device) -> Result<Module> {
    let source = include_str!("../kernels/stacks.cu");
    device.load(ModuleSpec::cuda(source)).await
}

/// Runs a kernel that adds 1 to `count` in each thread, on a new stream.
async fn count_in(
    device: &Device,
    kernel: &Kernel,
    dims: (u32, u32),
    count: &Buffer<u32>,
) -> Result<()> {
    // SAFETY: the kernel touches only the first element.
    unsafe { device.stream().launch(kernel, dims, (count,))? }.await
}

fn mappings() -> usize {
    let maps = fs::read_to_string("/proc/self/maps").expect("procfs is mounted");
    maps.lines().count()
}

async fn trim_and_dropping_the_module_each_give_the_stacks_back(cx: Context) -> Outcome {
    let device = &cx.device().await?;
    let kernel = load(device).await?.kernel("count_deep").await?;
    let (bytes_at_rest, mappings_at_rest) = (resident_bytes(), mappings());
    // One block's locals are 64 MiB, and its guards may be 2,048 mappings.
    let is_at_rest =
        || resident_bytes() < bytes_at_rest + (32 << 20) && mappings() < mappings_at_rest + 500;
    let burst = async |kernel: Kernel| -> Outcome {
        let kernel = &kernel;
        try_join_all((0..8).map(|_| async move {
            let count = device.alloc(1).await?;
            count_in(device, kernel, (1, WIDE), &count).await?;
            assert_eq!(read(device, &count).await?, [WIDE]);
            Result::<()>::Ok(())
        }))
        .await?;
        Ok(())
    };

    burst(kernel.clone()).await?;
    assert!(!is_at_rest(), "the burst took nothing");
    device.trim().await?;
    assert!(
        is_at_rest(),
        "{} bytes, {} mappings",
        resident_bytes(),
        mappings()
    );

    burst(kernel).await?;
    eventually("the stacks go with the module", is_at_rest).await;
    Ok(())
}

fn limit_address_space(bytes: libc::rlim_t) {
    let limit = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: the pointer is to a live value.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

async fn launch_with_no_room_for_stacks_fails_alone(cx: Context) -> Outcome {
    let device = &cx.device().await?;
    let module = load(device).await?;
    let (waits, plain) = (
        module.kernel("count_runs").await?,
        module.kernel("mark").await?,
    );
    let (count, marks) = (
        device.alloc(1).await?,
        device.alloc::<u32>(WIDE as usize).await?,
    );

    limit_address_space((virtual_bytes() + BLOCK_BYTES) as _);
    for blocks in [1, 16] {
        let refused = count_in(device, &waits, (blocks, WIDE), &device.alloc(1).await?).await;
        assert_error(
            refused,
            ErrorKind::OutOfMemory,
            &["count_runs", "1024 threads"],
        );
    }
    assert!(!device.is_lost());
    // A kernel that never waits needs no stack for each thread.
    // SAFETY: there is an element for each thread.
    unsafe { device.stream().launch(&plain, (1, WIDE), (&marks,))? }.await?;
    assert_eq!(read(device, &marks).await?, [1; WIDE as usize]);

    // The kernel counts in a variable of the module, which shows that no refused thread ran.
    count_in(device, &waits, (16, 32), &count).await?;
    assert_eq!(read(device, &count).await?, [16 * 32]);
    limit_address_space(libc::RLIM_INFINITY);
    count_in(device, &waits, (1, WIDE), &count).await?;
    assert_eq!(read(device, &count).await?, [16 * 32 + WIDE]);
    Ok(())
}

async fn kernels_that_hold_stacks_delay_no_other_platform(cx: Context) -> Outcome {
    const HOLDERS: usize = 26;
    let (busy, other) = (
        cx.configured(DeviceConfig::new(0).lanes(HOLDERS)).await?,
        other_device().await?,
    );
    let hold = load(&busy).await?.kernel("hold").await?;
    let counts = load(&other).await?.kernel("count_deep").await?;

    // Each kernel sends a byte to say that its block has its stacks, and then waits for one.
    let ((arrivals, arrive), (wait, release)) = (std::io::pipe()?, std::io::pipe()?);
    let pipes = (arrive.as_raw_fd(), wait.as_raw_fd());
    // SAFETY: the kernel touches no buffer, and both pipes outlive it.
    let launch = |_| unsafe { busy.stream().launch(&hold, (1, WIDE), pipes) };
    let holders = (0..HOLDERS).map(launch).collect::<Result<Vec<_>>>()?;
    tokio::task::spawn_blocking(move || (&arrivals).read_exact(&mut [0; HOLDERS])).await??;

    for threads in [1, WIDE] {
        let count = other.alloc(1).await?;
        count_in(&other, &counts, (2, threads), &count).await?;
        assert_eq!(read(&other, &count).await?, [2 * threads]);
    }
    drop(release);
    try_join_all(holders).await?;
    Ok(())
}

async fn interpreted_launch_with_no_room_for_a_block_fails_alone(cx: Context) -> Outcome {
    const PTX: &str = ".version 7.0\n.target sm_80\n.address_size 64
        .entry deep() { .local .u32 large[100000]; st.local.u32 [large], 1; }";
    let device = cx.device().await?;
    let deep = device
        .load(ModuleSpec::ptx(PTX))
        .await?
        .kernel("deep")
        .await?;
    // SAFETY: the kernel touches no buffer.
    let launch = |threads: u32| unsafe { device.stream().launch(&deep, (4, threads), ()) };
    launch(1)?.await?;
    limit_address_space((virtual_bytes() + (100 << 20)) as _);
    assert_error(
        launch(WIDE)?.await,
        ErrorKind::OutOfMemory,
        &["`deep`", "no room"],
    );
    limit_address_space(libc::RLIM_INFINITY);
    Ok(launch(WIDE)?.await?)
}
