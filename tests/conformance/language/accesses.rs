//! With checks on, an access that a kernel may not make is stopped, and is named.

use stream_executor::{
    Arg, Buffer, DeviceConfig, ErrorKind, KernelChecks, LaunchDims, ModuleSpec, Null, Platform,
    Result,
};

use super::{Loaded, is_on_ptx, line_of, source};
use crate::harness::{Context, Outcome, Target, cases};
use crate::support::{assert_error, read};

const CULPRIT: &str = "in block (2, 0, 0), thread (37, 0, 0)";
const CPP: &str = "it is about how the C++ compiler's code is laid out";
const LEN: i32 = 100;

/// Kernels that touch element `at` of their buffer, and whether they write it.
const TOUCHES: &[(&str, bool)] = &[
    ("reads", false),
    ("writes", true),
    ("updates", true),
    ("reads_volatile", false),
    ("writes_volatile", true),
    ("reads_through_cache", false),
    ("adds_atomically", true),
    ("adds_float", true),
    ("adds_half", true),
    ("swaps", true),
    ("matches", true),
    ("splits_a_float", true),
    ("takes_a_sine", true),
    ("sets_bytes", true),
    ("copies_bytes_in", true),
    ("copies_bytes_out", false),
    ("copies_a_struct", true),
    ("clears_a_struct", true),
    ("passes_a_struct", false),
    ("passes_a_vector", false),
    ("passes_a_pixel", false),
    ("stores_a_result", true),
    ("prints", false),
];

cases![
    fault_names_kernel_argument_offset_line_block_and_thread,
    every_kind_of_access_keeps_to_its_slice,
    access_is_stopped_before_it_happens.only(&[Target::Host], "it opens Host itself"),
    blocks_that_take_tickets_fault_alike_each_time.only(&[Target::Mock], "Host uses all cores"),
    read_only_argument_is_not_written,
    misaligned_access_is_a_fault,
    variables_have_their_real_sizes,
    index_before_a_constant_is_a_fault,
    index_before_a_local_array_is_a_fault,
    name_of_a_constant_may_be_declared_again,
    overrun_may_not_land_on_the_state_of_the_scheduler.native_only(CPP),
    destructors_of_shared_and_static_variables_never_run.native_only(CPP),
    thread_keeps_to_its_own_stack,
    recursion_with_large_frames_is_a_fault,
    frame_that_no_gpu_could_hold_is_refused.native_only(CPP),
    null_and_wild_pointers_leave_the_process_alive,
    declared_buffers_count_as_arguments,
    lowest_block_is_the_one_reported,
    setting_governs_the_modules_loaded_after_it.native_only("the PTX engine always checks"),
];

fn line(text: &str) -> String {
    format!(
        "at accesses.cu:{} ",
        line_of(include_str!("kernels/accesses.cu"), text)
    )
}

async fn checked(cx: Context) -> Result<Loaded> {
    Loaded::checked(cx, KernelChecks::Memory, source!("accesses.cu")).await
}

/// The middle of a larger allocation.
async fn slice(loaded: &Loaded) -> Result<Buffer<i32>> {
    loaded
        .zeros(3 * LEN as usize)
        .await?
        .slice(LEN as usize..2 * LEN as usize)
}

async fn touch(loaded: &Loaded, kernel: &str, data: impl Into<Arg>, at: i32) -> Result<()> {
    let out = loaded.zeros::<i32>(1).await?;
    let dims = LaunchDims::new(4, 64).shared_bytes(32);
    // SAFETY: the module is checked, or else the caller keeps within the allocation.
    unsafe { loaded.run(kernel, dims, (data, at, &out)) }.await
}

/// `kernel` runs with `good`, and faults with `bad`.
async fn assert_limit(cx: Context, kernel: &str, good: i32, bad: i32, words: &[&str]) -> Outcome {
    let loaded = checked(cx).await?;
    let data = slice(&loaded).await?;
    touch(&loaded, kernel, &data, good).await?;
    let result = touch(&loaded, kernel, &data, bad).await;
    assert!(result.is_err(), "`{kernel}` has no fault at {bad}");
    assert_error(
        result,
        ErrorKind::DeviceLost,
        &[words, &[kernel, CULPRIT]].concat(),
    );
    Ok(())
}

async fn fault_names_kernel_argument_offset_line_block_and_thread(cx: Context) -> Outcome {
    let whole = format!(
        "is lost: kernel `writes`: out-of-bounds write of 4 bytes at offset 400 of argument 1 \
         (400 bytes) {}{CULPRIT}",
        line("(writes,")
    );
    assert_limit(cx, "writes", LEN - 1, LEN, &[&whole]).await?;
    assert_limit(
        cx,
        "reads",
        0,
        -1,
        &["read of 4 bytes at offset -4 of argument 1"],
    )
    .await?;
    assert_limit(cx, "in_lambda", 0, -1, &[&line("// captured")]).await?;
    assert_limit(cx, "reads_in_helper", 0, -1, &[&line("// in_helper")]).await
}

async fn every_kind_of_access_keeps_to_its_slice(cx: Context) -> Outcome {
    for (kernel, _) in TOUCHES {
        let words = [
            "out-of-bounds",
            "of argument 1 (400 bytes)",
            &line(&format!("({kernel},")),
        ];
        assert_limit(cx, kernel, LEN - 1, LEN, &words).await?;
    }
    Ok(())
}

/// The memory is another device's, which outlives the fault.
async fn access_is_stopped_before_it_happens(_: Context) -> Outcome {
    for (kernel, _) in TOUCHES.iter().filter(|(_, writes)| *writes) {
        let platform = Platform::host(2)?;
        platform.enable_peer_access().await?;
        let (owner, config) = (platform.device(0).await?, DeviceConfig::new(1));
        let device = platform
            .device(config.kernel_checks(KernelChecks::Memory))
            .await?;
        let module = device.load(source!("accesses.cu")).await?;
        let whole = owner
            .alloc_from(vec![0x0101_0102; 2 * LEN as usize])
            .await?;
        let data = whole.slice(..LEN as usize)?;
        let result = touch(&Loaded { device, module }, kernel, &data, LEN).await;
        assert_error(result, ErrorKind::DeviceLost, &["out-of-bounds"]);
        let beyond = read(&owner, &whole.slice(LEN as usize..)?).await?;
        assert_eq!(beyond, [0x0101_0102; LEN as usize], "{kernel}");
    }
    Ok(())
}

async fn read_only_argument_is_not_written(cx: Context) -> Outcome {
    for &(kernel, writes) in TOUCHES {
        let loaded = checked(cx).await?;
        let result = touch(&loaded, kernel, slice(&loaded).await?.as_read(), 48).await;
        assert_eq!(result.is_err(), writes, "{kernel}: {result:?}");
        if writes {
            let words = ["of argument 1 (400 bytes), which is read-only", CULPRIT];
            assert_error(result, ErrorKind::DeviceLost, &words);
        }
    }

    let loaded = checked(cx).await?;
    let data = slice(&loaded).await?;
    // SAFETY: the module is checked.
    unsafe { loaded.run("writes", (4, 64), (data.as_read(), 7, data.slice(7..8)?)) }.await?;
    assert_eq!(
        loaded.read(&data).await?[7],
        1,
        "another argument lets it be written"
    );
    Ok(())
}

async fn misaligned_access_is_a_fault(cx: Context) -> Outcome {
    for (kernel, alignment) in [
        ("reads_int_at_byte", 4),
        ("writes_volatile_at_byte", 4),
        ("adds_at_byte", 4),
        ("copies_vector_at_byte", 16),
        ("stores_vector_at_byte", 16),
    ] {
        let bad = alignment * 3 / 2;
        let what = format!(
            "misaligned access at offset {bad} of argument 1 (400 bytes), which needs a multiple \
             of {alignment}, {}",
            line(&format!("({kernel},"))
        );
        assert_limit(cx, kernel, alignment, bad, &[&what]).await?;
    }
    Ok(())
}

async fn variables_have_their_real_sizes(cx: Context) -> Outcome {
    for (kernel, name) in [
        ("in_shared", "__shared__ `tile`"),
        ("in_dynamic", "the dynamic shared memory"),
        ("in_global", "`counters`"),
        ("in_table", "`table`"),
        ("in_table_by_pointer", "`table`"),
        ("in_heap", "a block from malloc or new"),
    ] {
        assert_limit(
            cx,
            kernel,
            7,
            8,
            &[&format!("offset 32 of {name} (32 bytes)")],
        )
        .await?;
    }
    assert_limit(cx, "in_shared", 0, -1, &["offset -4 of __shared__ `tile`"]).await?;
    assert_limit(cx, "in_literal", 3, 1 << 30, &["out-of-bounds read"]).await?;
    assert_limit(
        cx,
        "after_free",
        0,
        1,
        &["not a live block", &line("(after_free,")],
    )
    .await
}

async fn index_before_a_constant_is_a_fault(cx: Context) -> Outcome {
    assert_limit(cx, "in_table", 0, -1, &["offset -4 of `table`"]).await?;
    // An index may leave its row, but not the array.
    assert_limit(cx, "in_rows", -4, -5, &["offset -4 of", "rows` (32 bytes)"]).await?;
    assert_limit(cx, "in_member", 0, -1, &["offset -4 of", "record`"]).await?;
    for kernel in [
        "in_table",
        "in_rows",
        "in_member",
        "in_own_table",
        "in_digits",
    ] {
        let words = ["out-of-bounds read", &line(&format!("({kernel},"))];
        assert_limit(cx, kernel, 3, i32::MIN, &words).await?;
    }
    Ok(())
}

async fn index_before_a_local_array_is_a_fault(cx: Context) -> Outcome {
    for bad in [-4096, i32::MIN] {
        let words = ["out-of-bounds write", &line("(in_local,")];
        assert_limit(cx, "in_local", 0, bad, &words).await?;
    }
    Ok(())
}

async fn name_of_a_constant_may_be_declared_again(cx: Context) -> Outcome {
    let source = "__device__ const int row[2] = {5, 6};
        __global__ void shadows(int* data, int at, int* out) {
            using Word = int;
            Word *row[2] = {out, data};
            *row[at] = ::row[at];
        }";
    let loaded = Loaded::checked(cx, KernelChecks::Memory, ModuleSpec::cuda(source)).await?;
    let data = slice(&loaded).await?;
    touch(&loaded, "shadows", &data, 1).await?;
    assert_eq!(loaded.read(&data).await?[0], 6);
    Ok(())
}

async fn overrun_may_not_land_on_the_state_of_the_scheduler(cx: Context) -> Outcome {
    let words = ["write of 1 byte at a built-in variable, which is read-only"];
    assert_limit(cx, "lands_on_index", 0, 1, &words).await?;
    assert_limit(cx, "lands_on_launch", 0, 1, &["out-of-bounds"]).await?;
    assert_limit(cx, "lands_on_fiber", 0, 1, &["out-of-bounds"]).await
}

/// One that ran, as its thread or its module ended, would kill this process.
async fn destructors_of_shared_and_static_variables_never_run(cx: Context) -> Outcome {
    for kernel in ["keeps_in_static", "keeps_in_shared"] {
        let loaded = checked(cx).await?;
        let data = slice(&loaded).await?;
        touch(&loaded, kernel, &data, 9).await?;
        assert_eq!(loaded.read(&data).await?[0], 9);
    }
    Ok(())
}

async fn recursion_with_large_frames_is_a_fault(cx: Context) -> Outcome {
    assert_limit(cx, "recurses_in_strides", 0, 1, &["stack overflow"]).await
}

async fn frame_that_no_gpu_could_hold_is_refused(cx: Context) -> Outcome {
    let load = async |in_kernel: usize, in_helper: usize| {
        let source = format!(
            "#define USE(kib) volatile int own[kib * 256]; own[at] = at; return own[at]
            int unused(int at) {{ USE(4096); }}
            __noinline__ __device__ int helper(int at) {{ USE({in_helper}); }}
            __forceinline__ __device__ int inlined(int at) {{ USE({in_kernel}); }}
            __global__ void hoards(int* data, int at, int*) {{
                data[0] = inlined(at) + helper(at);
            }}"
        );
        Loaded::checked(cx, KernelChecks::Memory, ModuleSpec::cuda(source)).await
    };
    let loaded = load(512, 1).await?;
    let data = slice(&loaded).await?;
    touch(&loaded, "hoards", &data, 4).await?;
    assert_eq!(loaded.read(&data).await?[0], 8);

    let loaded = load(512, 512).await?;
    let result = touch(&loaded, "hoards", slice(&loaded).await?, 4).await;
    assert_error(result, ErrorKind::DeviceLost, &["stack overflow"]);

    for (name, result) in [
        ("`hoards`", load(1024, 1).await),
        ("`helper`", load(1, 1024).await),
    ] {
        assert_error(result, ErrorKind::Compile, &[name, "limit of 512 KiB"]);
    }
    Ok(())
}

async fn thread_keeps_to_its_own_stack(cx: Context) -> Outcome {
    assert_limit(
        cx,
        "in_local",
        7,
        1 << 20,
        &["out-of-bounds write", &line("(in_local,")],
    )
    .await?;
    assert_limit(
        cx,
        "smashes_its_stack",
        8,
        1000,
        &["local", &line("// smashes")],
    )
    .await?;
    // In PTX, as on a GPU, the address of a local means each thread's own.
    if !is_on_ptx() {
        let words = ["out-of-bounds read", &line("// borrows")];
        assert_limit(cx, "in_other_stack", 0, 1, &words).await?;
    }
    assert_limit(cx, "recurses", 100, 1 << 20, &["stack overflow"]).await
}

async fn null_and_wild_pointers_leave_the_process_alive(cx: Context) -> Outcome {
    let result = touch(&checked(cx).await?, "writes", Null, 3).await;
    assert_error(
        result,
        ErrorKind::DeviceLost,
        &["offset 12 of argument 1 (null)"],
    );
    for wild in [i32::MIN, i32::MAX] {
        assert_limit(
            cx,
            "writes",
            0,
            wild,
            &["out-of-bounds write", "of argument"],
        )
        .await?;
    }
    Ok(())
}

async fn declared_buffers_count_as_arguments(cx: Context) -> Outcome {
    type Declare = fn(Arg, &Buffer<i32>) -> Arg;
    let attempt = async |declare: Declare, at: i32| {
        let loaded = checked(cx).await?;
        let (from, to) = (loaded.holding(&[5]).await?, slice(&loaded).await?);
        let pointers = [&from, &to].map(|buffer| buffer.device_ptr().expect("it has an address"));
        let args = vec![declare(Arg::new(pointers).reads(&from), &to), at.into()];
        // SAFETY: the module is checked.
        unsafe { loaded.run("moves", (1, 1), args) }.await?;
        Ok(loaded.read(&to).await?[at as usize])
    };
    assert_eq!(attempt(Arg::writes, LEN - 1).await?, 5);
    let words = ["offset 400 of a buffer that argument 1 declares"];
    assert_error(
        attempt(Arg::writes, LEN).await,
        ErrorKind::DeviceLost,
        &words,
    );
    assert_error(
        attempt(Arg::reads, 0).await,
        ErrorKind::DeviceLost,
        &["read-only"],
    );
    assert_error(
        attempt(|arg, _| arg, 0).await,
        ErrorKind::DeviceLost,
        &["out-of-bounds write"],
    );
    Ok(())
}

async fn lowest_block_is_the_one_reported(cx: Context) -> Outcome {
    let loaded = checked(cx).await?;
    let result = touch(
        &loaded,
        "overruns_in_every_block",
        slice(&loaded).await?,
        LEN,
    )
    .await;
    let words = ["offset 400 of", "block (0, 0, 0), thread (0, 0, 0)"];
    assert_error(result, ErrorKind::DeviceLost, &words);
    Ok(())
}

async fn blocks_that_take_tickets_fault_alike_each_time(cx: Context) -> Outcome {
    let loaded = Loaded::new(cx, source!("accesses.cu")).await?;
    let result = touch(&loaded, "takes_tickets", slice(&loaded).await?, 0).await;
    let words = ["offset 400 of", "block (1, 0, 0), thread (36, 0, 0)"];
    assert_error(result, ErrorKind::DeviceLost, &words);
    Ok(())
}

/// All three loads are of one source, with one cache.
async fn setting_governs_the_modules_loaded_after_it(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let mut loads = Vec::new();
    for checks in [KernelChecks::Off, KernelChecks::Memory, KernelChecks::Off] {
        platform
            .device(DeviceConfig::new(0).kernel_checks(checks))
            .await?;
        let device = platform.device(0).await?;
        let module = device.load(source!("accesses.cu")).await?;
        loads.push(Loaded { device, module });
    }
    let data = slice(&loads[0]).await?;
    touch(&loads[0], "reads", &data, LEN).await?;
    touch(&loads[2], "reads", &data, LEN).await?;
    let result = touch(&loads[1], "reads", &data, LEN).await;
    assert_error(result, ErrorKind::DeviceLost, &["out-of-bounds read"]);
    Ok(())
}
