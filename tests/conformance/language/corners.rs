//! Valid CUDA C that a compiler for the CPU is apt to get wrong.

use stream_executor::{LaunchDims, Result};

use super::{Loaded, scattered, source, uses_nvrtc};
use crate::harness::{Context, Outcome, Target, cases};

cases![
    private_shared_variables_are_read_again_after_a_barrier,
    warps_can_poll_with_any_atomic_or_a_fence,
    least_integer_over_minus_one_wraps.only(&Target::CPU, "a GPU leaves this undefined"),
    fast_power_of_a_negative_base_is_nan,
    wide_shifts_lose_every_bit,
    lambda_beside_volatile_memory_stays_constant,
    warp_keeps_in_step_however_volatile_is_spelled,
    names_and_scopes_that_nvrtc_takes_are_taken,
];

async fn load(cx: Context) -> Result<Loaded> {
    Loaded::new(cx, source!("corners.cu")).await
}

async fn private_shared_variables_are_read_again_after_a_barrier(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let out = loaded.zeros::<i32>(32).await?;
    // SAFETY: each thread writes one element.
    unsafe { loaded.run("private_shared", (1, 32), (&out,)) }.await?;
    assert_eq!(loaded.read(&out).await?, [1532; 32]);
    Ok(())
}

async fn warps_can_poll_with_any_atomic_or_a_fence(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let flags = loaded.zeros::<i32>(7).await?;
    // SAFETY: each block touches one element.
    unsafe { loaded.run("polls", (7, 64), (&flags,)) }.await?;
    assert!(!loaded.read(&flags).await?.contains(&0));
    Ok(())
}

async fn least_integer_over_minus_one_wraps(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let out = loaded.zeros::<i64>(4).await?;
    for (narrow, divisor, wide) in [(i32::MIN, -1, i64::MIN), (7, -1, -9), (-7, 2, 1 << 40)] {
        // SAFETY: it writes four elements.
        unsafe { loaded.run("divide", (1, 1), (narrow, divisor, wide, &out)) }.await?;
        let expected = [
            narrow.wrapping_div(divisor).into(),
            narrow.wrapping_rem(divisor).into(),
            wide.wrapping_div(divisor.into()),
            wide.wrapping_rem(divisor.into()),
        ];
        assert_eq!(loaded.read(&out).await?, expected);
    }
    Ok(())
}

async fn fast_power_of_a_negative_base_is_nan(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let out = loaded.zeros::<f32>(2).await?;
    // SAFETY: it writes two elements.
    unsafe { loaded.run("fast_powers", (1, 1), (2.0f32, &out)) }.await?;
    let out = loaded.read(&out).await?;
    assert!((out[0] - 4.0).abs() < 1e-4 && out[1].is_nan(), "{out:?}");
    Ok(())
}

async fn warp_keeps_in_step_however_volatile_is_spelled(cx: Context) -> Outcome {
    let (loaded, values) = (load(cx).await?, scattered(32));
    let (input, out) = (
        loaded.holding(&values).await?,
        loaded.zeros::<i32>(9).await?,
    );
    // SAFETY: it reads 32 elements and writes 9.
    unsafe { loaded.run("hidden_volatiles", (1, 32), (&input, &out)) }.await?;
    assert_eq!(loaded.read(&out).await?, [values.iter().sum::<i32>(); 9]);
    Ok(())
}

async fn names_and_scopes_that_nvrtc_takes_are_taken(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let out = loaded.zeros::<i32>(1).await?;
    for (way, expected) in [(0, 3), (1, 23)] {
        let dims = LaunchDims::new(1, 1).shared_bytes(8);
        // SAFETY: it writes one element, and two ints of shared memory.
        unsafe { loaded.run("names_and_scopes", dims, (way, &out)) }.await?;
        assert_eq!(loaded.read(&out).await?, [expected]);
    }
    Ok(())
}

async fn wide_shifts_lose_every_bit(cx: Context) -> Outcome {
    let (loaded, word) = (load(cx).await?, 0xdead_beef_u32);
    let out = loaded.zeros::<i64>(6 * 70).await?;
    // SAFETY: each thread writes six elements.
    unsafe { loaded.run("wide_shifts", (1, 70), (word, &out)) }.await?;
    let row = |n: u32| {
        [
            1u32.unbounded_shl(n).wrapping_sub(1).into(),
            (word.unbounded_shl(n) | word.unbounded_shr(32u32.wrapping_sub(n))).into(),
            (-((word >> 1) as i32)).unbounded_shr(n).into(),
            (u64::from(word).unbounded_shl(n) >> 1 >> (n / 2)) as i64,
            1i32.unbounded_shl(n).into(),
            (0xef >> (n % 4)) - (0xef << 8),
        ]
    };
    for (n, found) in (0..).zip(loaded.read(&out).await?.chunks(6)) {
        let mut expected = row(n);
        // C++ leaves these shifts undefined, and NVRTC makes one rotate of the second column's two.
        // That differs from the shifts only for a count over 32.
        if uses_nvrtc(cx) && found[1] != expected[1] {
            expected[1] = word.rotate_left(n).into();
        }
        assert_eq!(found, expected, "for a count of {n}");
    }
    Ok(())
}

async fn lambda_beside_volatile_memory_stays_constant(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let out = loaded.zeros::<i32>(1).await?;
    // SAFETY: it writes one element.
    unsafe { loaded.run("constant_lambda", (1, 1), (&out,)) }.await?;
    assert_eq!(loaded.read(&out).await?, [64]);
    Ok(())
}
