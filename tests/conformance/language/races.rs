//! With the search for races on, shared memory needs its barriers.

use stream_executor::{ErrorKind, KernelChecks, LaunchDims, Result};

use super::{Loaded, is_on_ptx, line_of, source};
use crate::harness::{Context, Outcome, cases};
use crate::support::assert_error;

cases![
    race_names_both_threads_and_both_lines,
    write_after_another_threads_read_is_a_race,
    threads_may_share_a_word_but_not_a_byte,
    atomic_races_only_with_a_plain_write,
    syncwarp_orders_only_the_lanes_of_its_mask,
    shuffles_and_volatile_accesses_order_only_their_warp,
    lock_with_a_fence_orders_its_holders,
    races_are_not_looked_for_unless_asked,
];

fn line(text: &str) -> String {
    format!(
        "at races.cu:{} ",
        line_of(include_str!("kernels/races.cu"), text)
    )
}

/// Many blocks, since none may be taken to race with the one before it.
async fn run(loaded: &Loaded, kernel: &str, is_right: bool) -> Result<Vec<i32>> {
    let out = loaded.zeros::<i32>(64).await?;
    let dims = LaunchDims::new(40, 64).shared_bytes(256);
    // SAFETY: the module is checked.
    unsafe { loaded.run(kernel, dims, (is_right, &out)) }.await?;
    loaded.read(&out).await
}

/// The right form of `kernel` gives ones, and the wrong one a fault with `words`.
async fn assert_race(cx: Context, kernel: &str, words: &[&str]) -> Outcome {
    let loaded = Loaded::checked(cx, KernelChecks::MemoryAndRaces, source!("races.cu")).await?;
    assert_eq!(run(&loaded, kernel, true).await?, [1; 64], "{kernel}");
    let words = [words, &[kernel, "shared-memory race", "block (0, 0, 0)"]].concat();
    assert_error(
        run(&loaded, kernel, false).await,
        ErrorKind::DeviceLost,
        &words,
    );
    Ok(())
}

async fn race_names_both_threads_and_both_lines(cx: Context) -> Outcome {
    let whole = format!(
        "shared-memory race: read of 4 bytes at offset 0 of __shared__ `words` (256 bytes) {}in \
         block (0, 0, 0), thread (32, 0, 0), with no barrier after the write {}by thread (0, 0, 0)",
        line("soon: read"),
        line("soon: write")
    );
    assert_race(cx, "reads_too_soon", &[&whole]).await
}

async fn write_after_another_threads_read_is_a_race(cx: Context) -> Outcome {
    let words = [
        "write of 4 bytes at offset 252 of the dynamic shared memory",
        &line("overwrite: write"),
        &format!("after the read {}", line("overwrite: read")),
    ];
    assert_race(cx, "overwrites_too_soon", &words).await
}

async fn threads_may_share_a_word_but_not_a_byte(cx: Context) -> Outcome {
    assert_race(cx, "writes_bytes", &["write of 1 byte", "after the write"]).await
}

async fn atomic_races_only_with_a_plain_write(cx: Context) -> Outcome {
    assert_race(
        cx,
        "counts",
        &["atomic access", "`count`", &line("// counts")],
    )
    .await
}

async fn syncwarp_orders_only_the_lanes_of_its_mask(cx: Context) -> Outcome {
    assert_race(
        cx,
        "syncs_halves",
        &["thread (0, 0, 0), with", "by thread (16, 0, 0)"],
    )
    .await?;
    assert_race(cx, "syncs_in_a_chain", &["by thread (0, 0, 0)"]).await
}

async fn shuffles_and_volatile_accesses_order_only_their_warp(cx: Context) -> Outcome {
    // The engines run the warps in different orders, so they meet the race from different ends.
    let earlier = match is_on_ptx() {
        true => "by thread (1, 0, 0)",
        false => "by thread (33, 0, 0)",
    };
    assert_race(cx, "shuffles", &[earlier]).await?;
    assert_race(cx, "steps_together", &["volatile read"]).await
}

async fn lock_with_a_fence_orders_its_holders(cx: Context) -> Outcome {
    assert_race(cx, "takes_a_lock", &["`count`"]).await
}

async fn races_are_not_looked_for_unless_asked(cx: Context) -> Outcome {
    let loaded = Loaded::checked(cx, KernelChecks::Memory, source!("races.cu")).await?;
    assert_eq!(run(&loaded, "reads_too_soon", false).await?, [1; 64]);
    Ok(())
}
