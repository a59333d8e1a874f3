//! Kernels that go wrong lose the device, and leave the process alive.

use std::fs::{self, File};
use std::os::fd::AsRawFd;

use stream_executor::{ErrorKind, ModuleSpec, Platform};

use super::{Loaded, answer_of, line_of, source};
use crate::harness::{Context, Outcome, Target, cases};
use crate::support::assert_error;

const UNDEFINED: &str = "a GPU leaves this undefined";
const SATURATES: &str = "a GPU gives a value";
const CULPRIT: &str = "block (2, 0, 0), thread (37, 0, 0)";

cases![
    failed_assert_names_its_expression_line_block_and_thread.only(
        &Target::CPU,
        "NVIDIA's driver writes these to standard error"
    ),
    trap_loses_the_device.needs(crate::harness::Need::Compiler),
    division_by_zero_is_a_fault_and_not_a_signal
        .only(&Target::CPU, UNDEFINED)
        .native_only(SATURATES),
    barrier_that_cannot_be_met_is_a_fault_and_not_a_hang.only(&Target::CPU, UNDEFINED),
    lane_outside_its_own_mask_is_a_fault.only(&Target::CPU, UNDEFINED),
    wide_shift_in_an_assignment_is_a_fault
        .only(&Target::CPU, SATURATES)
        .native_only(SATURATES),
    cast_that_a_gpu_would_saturate_is_a_fault
        .only(&Target::CPU, SATURATES)
        .native_only(SATURATES),
    fault_stops_the_blocks_that_spin_on_its_lock
        .only(&Target::CPU, "NVIDIA's driver writes to standard error"),
    ndebug_turns_asserts_off,
    printf_reaches_standard_output,
    threads_keep_large_locals_across_a_barrier,
];

/// The file and line of `text`, as a fault gives them.
fn place_of(text: &str) -> String {
    format!(
        "faults.cu:{}",
        line_of(include_str!("kernels/faults.cu"), text)
    )
}

/// Checks that `kernel` faults. On the CPU the fault has `words`, and the process can go on.
async fn assert_faults(cx: Context, kernel: &str, culprit: u32, words: &[&str]) -> Outcome {
    let loaded = Loaded::new(cx, source!("faults.cu")).await?;
    // SAFETY: these kernels take no buffers.
    let result = unsafe { loaded.run(kernel, (4, 64), (culprit,)) }.await;
    let is_cpu = Target::CPU.contains(&cx.target);
    let words = if is_cpu { words } else { &[] };
    assert_error(result, ErrorKind::DeviceLost, words);
    assert_eq!(loaded.device.lost().await.kind(), ErrorKind::DeviceLost);
    // A machine with a GPU need not have the C++ compiler that Host takes.
    if !is_cpu {
        return Ok(());
    }

    let device = Platform::host(1)?.device(0).await?;
    let module = device.load(source!("faults.cu")).await?;
    // SAFETY: as above. With no culprit, it has no fault.
    unsafe {
        Loaded { device, module }
            .run("misses_a_barrier", (4, 64), (99u32,))
            .await?
    };
    Ok(())
}

async fn failed_assert_names_its_expression_line_block_and_thread(cx: Context) -> Outcome {
    let expression = r#"`!is_culprit(culprit) && "at fault"`"#;
    let words = ["asserts", expression, &place_of("at fault"), CULPRIT];
    assert_faults(cx, "asserts", 37, &words).await
}

async fn trap_loses_the_device(cx: Context) -> Outcome {
    assert_faults(cx, "traps", 37, &["__trap", &place_of("__trap"), CULPRIT]).await
}

async fn division_by_zero_is_a_fault_and_not_a_signal(cx: Context) -> Outcome {
    let words = ["division by zero", &place_of("100 /"), CULPRIT];
    assert_faults(cx, "divides", 37, &words).await
}

async fn barrier_that_cannot_be_met_is_a_fault_and_not_a_hang(cx: Context) -> Outcome {
    let words = [
        "never be met",
        "block (2, 0, 0)",
        "lane 5 waits at __syncthreads",
    ];
    assert_faults(cx, "misses_a_barrier", 37, &words).await
}

async fn lane_outside_its_own_mask_is_a_fault(cx: Context) -> Outcome {
    assert_faults(cx, "leaves_itself_out", 5, &["lane 5", "0xffffffdf"]).await
}

async fn wide_shift_in_an_assignment_is_a_fault(cx: Context) -> Outcome {
    assert_faults(cx, "shifts", 37, &["a shift", &place_of("? 32"), CULPRIT]).await
}

async fn cast_that_a_gpu_would_saturate_is_a_fault(cx: Context) -> Outcome {
    assert_faults(cx, "casts", 37, &["a cast", &place_of("3e9F"), CULPRIT]).await
}

async fn fault_stops_the_blocks_that_spin_on_its_lock(cx: Context) -> Outcome {
    assert_faults(cx, "dies_with_a_lock", 37, &["the lock is given back"]).await
}

async fn ndebug_turns_asserts_off(cx: Context) -> Outcome {
    let loaded = Loaded::new(cx, source!("faults.cu").define("NDEBUG", 1)).await?;
    // SAFETY: it takes no buffers.
    let result = unsafe { loaded.run("asserts", (4, 64), (37u32,)) }.await;
    assert!(result.is_ok(), "{result:?}");

    let source = "#define NDEBUG\n#include <cassert>
        __global__ void answer(int* out) { assert(*out == 1); *out = 42; }";
    // SAFETY: it writes one int.
    let answer = unsafe { answer_of(cx, ModuleSpec::cuda(source)) }.await?;
    assert_eq!(answer, 42);
    Ok(())
}

async fn printf_reaches_standard_output(cx: Context) -> Outcome {
    let path = cx.scratch().join("output");
    // SAFETY: both descriptors are open, and this process has nothing else to print.
    assert!(unsafe { libc::dup2(File::create(&path)?.as_raw_fd(), libc::STDOUT_FILENO) } >= 0);
    let loaded = Loaded::new(cx, source!("faults.cu")).await?;
    // SAFETY: it takes no buffers.
    unsafe { loaded.run("prints", (4, 64), (37u32,)) }.await?;
    assert_eq!(fs::read_to_string(path)?, "thread 37 says hello and 2.50\n");
    Ok(())
}

async fn threads_keep_large_locals_across_a_barrier(cx: Context) -> Outcome {
    let loaded = Loaded::new(cx, source!("faults.cu")).await?;
    let out = loaded.zeros::<u32>(64).await?;
    // SAFETY: each thread writes one element.
    unsafe { loaded.run("large_locals", (1, 64), (7u32, &out)) }.await?;
    assert_eq!(loaded.read(&out).await?, Vec::from_iter(1..=64));
    Ok(())
}
