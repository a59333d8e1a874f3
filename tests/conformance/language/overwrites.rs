//! `DeviceConfig::check_overwrites`: a launch must write all of a buffer that it gets `as_write`.

use stream_executor::{Buffer, DeviceConfig, ErrorKind, KernelChecks, Platform, Result};

use super::{Loaded, source};
use crate::harness::{Context, Outcome, Target, cases};
use crate::support::assert_error;

cases![
    fault_names_the_kernel_the_argument_and_the_first_unwritten_byte,
    every_kind_of_store_counts_from_every_block_and_argument,
    only_as_write_is_checked_and_only_on_request,
    each_replay_of_a_graph_is_checked,
];

const LEN: usize = 1000;
/// One thread for each element, and some to spare.
const DIMS: (u32, u32) = (32, 32);

async fn loaded(cx: Context, config: DeviceConfig) -> Result<(Loaded, Buffer<u32>)> {
    let platform = match cx.target {
        Target::Mock => Platform::mock(1)?,
        _ => Platform::host(1)?,
    };
    let loaded = Loaded::on(platform.device(config).await?, source!("overwrites.cu")).await?;
    // Offsets count from the start of the slice.
    let out = loaded.zeros(LEN + 8).await?.slice(4..LEN + 4)?;
    Ok((loaded, out))
}

async fn checked(cx: Context) -> Result<(Loaded, Buffer<u32>)> {
    loaded(cx, DeviceConfig::new(0).check_overwrites(true)).await
}

async fn fault_names_the_kernel_the_argument_and_the_first_unwritten_byte(cx: Context) -> Outcome {
    for (kernel, skipped, offset) in [
        ("all_but", 0, 0),
        ("all_but", 999, 3996),
        ("all_but_a_byte", 500, 2002),
    ] {
        let (loaded, out) = checked(cx).await?;
        // SAFETY: the kernel writes at most `LEN` elements.
        let result = unsafe { loaded.run(kernel, DIMS, (skipped, out.as_write())) }.await;
        let message = format!(
            "kernel `{kernel}`: nothing was written at offset {offset} of argument 2 (4000 bytes), \
             which was passed with `as_write`"
        );
        assert_error(result, ErrorKind::DeviceLost, &[&message]);
    }
    Ok(())
}

async fn every_kind_of_store_counts_from_every_block_and_argument(cx: Context) -> Outcome {
    let (loaded, out) = checked(cx).await?;
    let (none, tail) = (out.slice(..0)?, out.slice(LEN / 2..)?);
    // SAFETY: the kernel writes `LEN` elements of its first argument, and ignores the others.
    unsafe {
        loaded.run(
            "every_way",
            DIMS,
            (out.as_write(), none.as_write(), tail.as_write()),
        )
    }
    .await?;
    assert_eq!(loaded.read(&out).await?, [0x0101_0101; LEN]);
    Ok(())
}

async fn only_as_write_is_checked_and_only_on_request(cx: Context) -> Outcome {
    let (asked, out) = checked(cx).await?;
    // SAFETY: the kernel writes at most `LEN` elements.
    unsafe { asked.run("all_but", DIMS, (7, out.as_scratch())) }.await?;
    // SAFETY: as above.
    unsafe { asked.run("all_but", DIMS, (7, &out)) }.await?;

    let config = DeviceConfig::new(0).kernel_checks(KernelChecks::MemoryAndRaces);
    let (unasked, out) = loaded(cx, config).await?;
    // SAFETY: as above.
    unsafe { unasked.run("all_but", DIMS, (7, out.as_write())) }.await?;
    assert_eq!(unasked.read(&out).await?[6..9], [1, 0, 1]);
    Ok(())
}

async fn each_replay_of_a_graph_is_checked(cx: Context) -> Outcome {
    let (loaded, out) = checked(cx).await?;
    let kernel = loaded.module.kernel("all_but").await?;
    let (mut builder, stream) = (loaded.device.graph(), loaded.device.stream());
    let skipped = builder.scalar(-1);
    // SAFETY: the kernel writes at most `LEN` elements.
    unsafe { builder.launch(&kernel, DIMS, (skipped, out.as_write()))? };
    let graph = builder.build().await?;
    stream.replay(&graph)?.await?;
    // SAFETY: the kernel writes less than before.
    let result = unsafe { stream.replay_with(&graph, [skipped.bind(25)])? }.await;
    let words = [
        "`all_but`",
        "nothing was written at offset 100 of argument 2",
    ];
    assert_error(result, ErrorKind::DeviceLost, &words);
    Ok(())
}
