//! Shared memory, barriers, warps and atomics.

use bytemuck::{Pod, Zeroable};
use stream_executor::{LaunchDims, Result};

use super::{Loaded, scattered, source};
use crate::harness::{Context, Outcome, cases};
use crate::support::assert_same;

cases![
    shared_memory_works_in_every_form_from_two_streams_at_once,
    threads_that_return_early_are_not_waited_for,
    barriers_count_votes,
    shuffles_follow_their_operand_and_width,
    warp_shuffle_reduction_gives_the_exact_sum,
    votes_keep_to_their_mask,
    lanes_in_different_branches_are_not_active_together,
    warp_keeps_in_step_through_volatile_memory,
    threads_can_spin_on_one_another,
    atomics_lose_nothing_across_blocks,
];

async fn load(cx: Context) -> Result<Loaded> {
    Loaded::new(cx, source!("cooperation.cu")).await
}

async fn shared_memory_works_in_every_form_from_two_streams_at_once(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let expected = Vec::from_iter((0..64 * 64).flat_map(|rank: i32| {
        let (base, thread) = (rank / 64 * 64, rank % 64);
        let neighbours = (thread + 1) % 64 + 63 - thread;
        let transposed = thread % 8 * 8 + thread / 8;
        [
            base + 63 - thread,
            base + transposed,
            (base + 1) & 0xff,
            rank / 64,
            1001 * neighbours,
            0,
        ]
    }));
    let outs = [
        loaded.zeros(expected.len()).await?,
        loaded.zeros(expected.len()).await?,
    ];
    let dims = LaunchDims::new(64, 64).shared_bytes(256);
    // SAFETY: each thread writes six ints, and one of shared memory.
    let launch = |out| unsafe { loaded.run("shared_forms", dims, (out,)) };
    futures::future::try_join(launch(&outs[0]), launch(&outs[1])).await?;
    for out in &outs {
        assert_same(&loaded.read(out).await?, &expected);
    }
    Ok(())
}

async fn warp_shuffle_reduction_gives_the_exact_sum(cx: Context) -> Outcome {
    let (loaded, values) = (load(cx).await?, scattered(10_007));
    let input = loaded.holding(&values).await?;
    for dims in [(1, 32), (7, 96), (3, 1024)] {
        let total = loaded.zeros::<i32>(1).await?;
        let args = (values.len() as u32, &input, &total);
        // SAFETY: the kernel reads the input's elements, and adds to the one total.
        unsafe { loaded.run("sum_by_shuffles", dims, args) }.await?;
        assert_eq!(loaded.read(&total).await?, [values.iter().sum::<i32>()]);
    }
    Ok(())
}

async fn threads_that_return_early_are_not_waited_for(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    for block in [1, 2, 64, 1024] {
        let values = scattered(6 * block);
        let (input, sums) = (
            loaded.holding(&values).await?,
            loaded.zeros::<i32>(6).await?,
        );
        let dims = LaunchDims::new(6, block).shared_bytes(4 * block);
        // SAFETY: there is an input for each thread and a sum for each block.
        unsafe { loaded.run("tree_sum", dims, (&input, &sums)) }.await?;
        let expected = Vec::from_iter(values.chunks(block).map(|part| part.iter().sum::<i32>()));
        assert_eq!(loaded.read(&sums).await?, expected);
    }
    Ok(())
}

async fn barriers_count_votes(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let mut values = scattered(300);
    values[100..200].fill(1);
    values[200..].fill(0);
    let (input, out) = (loaded.holding(&values).await?, loaded.zeros(1500).await?);
    // SAFETY: each thread reads one int and writes five.
    unsafe { loaded.run("block_votes", (3, 100), (&input, &out)) }.await?;
    let expected = values.chunks(100).flat_map(|block| {
        let count = block.iter().filter(|&value| value % 3 != 0).count() as i32;
        let has_zero = block.contains(&0);
        let [a, b, c, d] = [!has_zero, count == 100, has_zero, count > 0].map(i32::from);
        [count, a, b, c, d].repeat(100)
    });
    assert_same(&loaded.read(&out).await?, &Vec::from_iter(expected));
    Ok(())
}

async fn shuffles_follow_their_operand_and_width(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let values = Vec::from_iter((0..64).map(|rank| (rank << 40) + rank + 1));
    let (input, out) = (
        loaded.holding(&values).await?,
        loaded.zeros::<i64>(512).await?,
    );
    for width in [1, 2, 8, 32] {
        for operand in [0, 1, 5, 16, 31] {
            let args = (operand as i32, width as i32, &input, &out);
            // SAFETY: each thread reads one value and writes eight.
            unsafe { loaded.run("shuffles", (1, (16, 4)), args) }.await?;
            let expected = (0..64usize).flat_map(|rank| {
                let (first, place) = (rank / width * width, rank % width);
                let sources = [
                    first + operand % width,
                    if place >= operand {
                        rank - operand
                    } else {
                        rank
                    },
                    if place + operand < width {
                        rank + operand
                    } else {
                        rank
                    },
                    if rank ^ operand < first + width {
                        rank ^ operand
                    } else {
                        rank
                    },
                ];
                sources.map(|source| values[source]).repeat(2)
            });
            assert_same(&loaded.read(&out).await?, &Vec::from_iter(expected));
        }
    }
    Ok(())
}

async fn votes_keep_to_their_mask(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    // The second warp is not full.
    let values = Vec::from_iter(scattered(52).into_iter().map(i32::cast_unsigned));
    let (input, out) = (loaded.holding(&values).await?, loaded.zeros(9 * 52).await?);
    // SAFETY: each thread reads one value and writes nine.
    unsafe { loaded.run("warp_votes", (1, 52), (&input, &out)) }.await?;
    let expected = values.chunks(32).flat_map(|warp| {
        let lanes = |holds: &dyn Fn(u32) -> bool| -> u32 {
            let bits = warp.iter().enumerate();
            bits.map(|(lane, &value)| u32::from(holds(value)) << lane)
                .sum()
        };
        Vec::from_iter(warp.iter().flat_map(|&own| {
            let part = lanes(&|value| value & 16 == own & 16);
            let ballot = part & lanes(&|value| value & 32 != 0);
            let is_upper = own & 16 != 0;
            [
                part,
                ballot,
                is_upper.into(),
                (is_upper || ballot == part).into(),
                warp[part.trailing_zeros() as usize],
                lanes(&|value| value & 96 == own & 96),
                if is_upper { ballot } else { 0 },
                (is_upper && ballot != 0).into(),
                (is_upper && ballot == part).into(),
            ]
        }))
    });
    assert_same(&loaded.read(&out).await?, &Vec::from_iter(expected));
    Ok(())
}

async fn lanes_in_different_branches_are_not_active_together(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let counters = loaded.zeros::<u32>(2).await?;
    let lists = [loaded.zeros::<u32>(768).await?, loaded.zeros(768).await?];
    // SAFETY: the 768 threads take one ticket each.
    unsafe {
        loaded.run(
            "split_by_threes",
            (8, 96),
            (&counters, &lists[0], &lists[1]),
        )
    }
    .await?;
    assert_eq!(loaded.read(&counters).await?, [256, 512]);
    let (multiples, others): (Vec<u32>, Vec<_>) = (0..768).partition(|rank| rank % 3 == 0);
    let squares = Vec::from_iter(others.iter().map(|rank| rank * rank));
    for (list, expected) in lists.iter().zip([multiples, squares]) {
        let mut found = loaded.read(&list.slice(..expected.len())?).await?;
        found.sort_unstable();
        assert_same(&found, &expected);
    }
    Ok(())
}

async fn warp_keeps_in_step_through_volatile_memory(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let values = scattered(64);
    let input = loaded.holding(&values).await?;
    let (total, prefixes) = (
        loaded.zeros::<i32>(1).await?,
        loaded.zeros::<i32>(64).await?,
    );
    // SAFETY: each thread reads one int and writes one.
    unsafe { loaded.run("warp_synchronous", (1, 64), (&input, &total, &prefixes)) }.await?;
    assert_eq!(
        loaded.read(&total).await?,
        [values[..40].iter().sum::<i32>()]
    );
    let expected = (0..64).map(|rank| values[rank / 32 * 32..=rank].iter().sum::<i32>());
    assert_eq!(loaded.read(&prefixes).await?, Vec::from_iter(expected));
    Ok(())
}

async fn threads_can_spin_on_one_another(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let order = loaded.zeros::<i32>(12).await?;
    let (lock, guarded) = (loaded.zeros::<i32>(1).await?, loaded.zeros::<i32>(1).await?);
    // SAFETY: `order` has an element for each warp.
    unsafe { loaded.run("spin_waits", (4, 96), (&order, &lock, &guarded)) }.await?;
    assert_eq!(loaded.read(&order).await?, [2, 1, 0].repeat(4));
    assert_eq!(loaded.read(&guarded).await?, [4 * 96]);
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Totals {
    wide_sum: u64,
    wide_max: u64,
    wide_min: i64,
    double_sum: f64,
    float_sum: f32,
    sum: i32,
    difference: i32,
    least: i32,
    greatest: i32,
    swapped: i32,
    swapped_sum: i32,
    all_bits: u32,
    any_bits: u32,
    parity: u32,
    ring_up: u32,
    ring_down: u32,
    product: u32,
    by_block: u32,
}

async fn atomics_lose_nothing_across_blocks(cx: Context) -> Outcome {
    const THREADS: u32 = 512 * 128;
    let loaded = load(cx).await?;
    let values = scattered(THREADS as usize);
    let start = Totals {
        all_bits: !0,
        product: 1,
        ..Totals::zeroed()
    };
    let (input, totals) = (
        loaded.holding(&values).await?,
        loaded.holding(&[start]).await?,
    );
    // SAFETY: each thread reads one int.
    unsafe { loaded.run("atomics", (512, 128), (&input, &totals)) }.await?;
    let found = loaded.read(&totals).await?[0];
    let (sum, bits) = (
        values.iter().sum::<i32>(),
        values.iter().map(|&value| value as u32),
    );
    let expected = Totals {
        wide_sum: (i64::from(sum) << 20) as u64,
        wide_max: u64::MAX,
        wide_min: -500 * 5_000_000_000,
        double_sum: f64::from(sum) / 4.0,
        float_sum: values.iter().map(|value| value % 8).sum::<i32>() as f32,
        sum,
        difference: -sum,
        least: -500,
        greatest: 499,
        // Every value is swapped out again but the last, whichever that is.
        swapped: found.swapped,
        swapped_sum: sum - found.swapped,
        all_bits: 0x55,
        any_bits: 0x555,
        parity: bits.clone().fold(0, |parity, bits| parity ^ bits),
        ring_up: THREADS % 1000,
        ring_down: 1000 - THREADS % 1000,
        product: bits.fold(1, |product, bits| product.wrapping_mul(bits | 1)),
        by_block: THREADS,
    };
    assert_eq!(found, expected);
    Ok(())
}
