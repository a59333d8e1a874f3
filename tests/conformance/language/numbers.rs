//! Built-in integer and floating-point functions.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use bytemuck::Pod;
use stream_executor::Result;

use super::{Loaded, source};
use crate::harness::{Context, Outcome, cases};
use crate::support::pattern;

cases![
    integer_intrinsics_are_exact,
    math_functions_are_accurate_in_both_precisions,
    fast_forms_are_close,
    conversions_round_and_saturate_as_stated,
    cache_hints_move_data_and_clocks_run_forward,
];

async fn load(cx: Context) -> Result<Loaded> {
    Loaded::new(cx, source!("numbers.cu")).await
}

/// The row that each of `threads` threads writes, where each reads at most one input past its own.
async fn rows<In, Out, const N: usize>(
    loaded: &Loaded,
    kernel: &str,
    inputs: &[In],
    threads: usize,
) -> Result<Vec<[Out; N]>>
where
    In: Pod + Send + Sync,
    Out: Pod + Send + Sync,
{
    // Twice the room, so that a row longer than the test expects is a failure and no worse.
    let (input, out) = (
        loaded.holding(inputs).await?,
        loaded.zeros(2 * N * threads).await?,
    );
    // SAFETY: as stated above.
    unsafe { loaded.run(kernel, (1, threads), (&input, &out)) }.await?;
    Ok(loaded.read(&out).await?.as_chunks().0[..threads].to_vec())
}

async fn integer_intrinsics_are_exact(cx: Context) -> Outcome {
    let edges = [0, 0, 1, !0, !0, 1 << 31, 0x80_0000, 0x7f_ffff, 0];
    let inputs = [&edges[..], &pattern(56, 7)].concat();
    let found: Vec<[i64; 26]> = rows(&load(cx).await?, "integers", &inputs, 64).await?;
    for (found, pair) in found.into_iter().zip(inputs.windows(2)) {
        let (a, b) = (pair[0], pair[1]);
        let (x, y, wide) = (a as i32, b as i32, u64::from(a) << 32 | u64::from(b));
        let first_set = |bits: u64| {
            if bits == 0 {
                0
            } else {
                bits.trailing_zeros() + 1
            }
        };
        let (bytes, joined) = (wide.rotate_left(32).to_le_bytes(), wide.rotate_left(32));
        let products = (0..4).map(|n| i32::from(bytes[n] as i8) * i32::from(bytes[n + 4] as i8));
        let expected: [i64; 26] = [
            a.leading_zeros().into(),
            wide.leading_zeros().into(),
            first_set(a.into()).into(),
            first_set(wide).into(),
            a.count_ones().into(),
            wide.count_ones().into(),
            a.reverse_bits().into(),
            wide.reverse_bits() as i64,
            ((u64::from(a) * u64::from(b)) >> 32) as i64,
            (i64::from(x) * i64::from(y)) >> 32,
            (i128::from(wide as i64).pow(2) >> 64) as i64,
            (u128::from(wide).pow(2) >> 64) as i64,
            (x << 8 >> 8).wrapping_mul(y << 8 >> 8).into(),
            (a << 8 >> 8).wrapping_mul(b << 8 >> 8).into(),
            x.abs_diff(y).wrapping_add(5).into(),
            a.abs_diff(b).wrapping_add(5).into(),
            (i64::from(x) + i64::from(y) + 1).div_euclid(2),
            a.midpoint(b).into(),
            u32::from_le_bytes([0, 5, 2, 7].map(|nth| bytes[nth])).into(),
            (joined << 9 >> 32) as i64,
            b.into(),
            (9 + products.sum::<i32>()).into(),
            x.min(y).into(),
            a.max(b).into(),
            a.min(b).into(),
            (wide as i64).max(7),
        ];
        assert_eq!(found, expected, "for {a:#x} and {b:#x}");
    }
    Ok(())
}

/// exp(x²) erfc(x), as 2/√π times the integral of exp(-t² - 2xt) from 0 on, by Simpson's rule.
fn scaled_erfc(x: f64) -> f64 {
    const STEPS: u32 = 10_000;
    let step = ((x * x + 45.0).sqrt() - x) / f64::from(STEPS);
    let terms = (1..STEPS).map(|nth| {
        let t = f64::from(nth) * step;
        f64::from(2 + nth % 2 * 2) * (-t * (t + 2.0 * x)).exp()
    });
    FRAC_2_SQRT_PI * (1.0 + terms.sum::<f64>()) * step / 3.0
}

fn erfc(x: f64) -> f64 {
    scaled_erfc(x) * (-x * x).exp()
}

fn inverse_erfc(y: f64) -> f64 {
    let (mut low, mut high) = (-6.0f64, 6.0);
    while high - low > 1e-13 {
        let middle = low.midpoint(high);
        *(if erfc(middle) > y {
            &mut low
        } else {
            &mut high
        }) = middle;
    }
    low
}

#[track_caller]
fn assert_close<const N: usize>(x: f64, found: [f64; N], expected: [f64; N], tolerance: f64) {
    for (column, (found, expected)) in found.into_iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * expected.abs().max(0.01),
            "column {column} for {x} is {found}, not {expected}"
        );
    }
}

const ARGUMENTS: [f32; 8] = [0.000_976_562_5, 0.25, 0.875, 2.0, 2.5, 3.125, 5.75, 7.937_5];

async fn math_functions_are_accurate_in_both_precisions(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let singles: Vec<[f32; 24]> = rows(&loaded, "single_math", &ARGUMENTS, 8).await?;
    let doubles: Vec<[f64; 24]> =
        rows(&loaded, "double_math", &ARGUMENTS.map(f64::from), 8).await?;
    for ((x, single), double) in ARGUMENTS
        .map(f64::from)
        .into_iter()
        .zip(singles)
        .zip(doubles)
    {
        let unit = x / 8.0;
        let expected = [
            x.sin(),
            x.cos(),
            (PI * x).sin(),
            (PI * x).cos(),
            x.sqrt(),
            x.sqrt().recip(),
            x.cbrt().recip(),
            x.exp(),
            10f64.powf(x),
            x.ln(),
            x.powf(unit),
            x.tanh(),
            x.atan2(unit - 1.0),
            x * x + unit,
            x.floor(),
            erfc(x),
            inverse_erfc(2.0 * unit),
            inverse_erfc(1.0 - unit),
            scaled_erfc(x * x),
            erfc((4.0 - x) / SQRT_2) / 2.0,
            -SQRT_2 * inverse_erfc(2.0 * unit),
            x,
            x.max(4.0 - x),
            f64::from(x != 2.0),
        ];
        assert_close(x, single.map(f64::from), expected, 2e-6);
        assert_close(x, double, expected, 1e-10);
    }
    Ok(())
}

async fn fast_forms_are_close(cx: Context) -> Outcome {
    let found: Vec<[f32; 11]> = rows(&load(cx).await?, "fast_forms", &ARGUMENTS, 8).await?;
    for (x, found) in ARGUMENTS.map(f64::from).into_iter().zip(found) {
        let expected = [
            x.sin(),
            x.cos(),
            x.sin(),
            x.cos(),
            x.exp(),
            x.ln(),
            x.log2(),
            x.powf(1.5),
            3.0 / x,
            (x - 1.0).clamp(0.0, 1.0),
            x.sqrt().recip(),
        ];
        assert_close(x, found.map(f64::from), expected, 2e-4);
    }
    Ok(())
}

async fn conversions_round_and_saturate_as_stated(cx: Context) -> Outcome {
    let inputs = [
        0.5f32,
        1.5,
        2.5,
        -2.5,
        -0.7,
        1.000_000_1,
        6.0,
        3e9,
        -3e9,
        1e19,
    ];
    let found: Vec<[i64; 15]> = rows(&load(cx).await?, "roundings", &inputs, 10).await?;
    for (x, found) in inputs.into_iter().zip(found) {
        let bits = |value: f32| i64::from(value.to_bits() as i32);
        let third = f64::from(x) / 3.0;
        let near = third as f32;
        let below = if f64::from(near) > third {
            near.next_down()
        } else {
            near
        };
        let above = if f64::from(near) < third {
            near.next_up()
        } else {
            near
        };
        // Rust's casts saturate too.
        let expected = [
            bits(x),
            (x.to_bits() ^ 1).into(),
            third.to_bits() as i64,
            (x.round_ties_even() as i32).into(),
            (x as i32).into(),
            (x.ceil() as i32).into(),
            (x.floor() as i32).into(),
            (x as u32).into(),
            x.round_ties_even() as i64,
            (third.floor() as i32).into(),
            bits(below),
            bits(above),
            bits(if x > 0.0 { below } else { above }),
            bits(x.next_up()),
            bits(x * x - x),
        ];
        assert_eq!(found, expected, "for {x}");
    }
    Ok(())
}

async fn cache_hints_move_data_and_clocks_run_forward(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let input = loaded.holding(&[1, 2, 3, 4]).await?;
    let (out, cycles) = (loaded.zeros::<i32>(4).await?, loaded.zeros::<i64>(2).await?);
    // SAFETY: the buffers have the lengths that it uses.
    unsafe { loaded.run("cache_hints", (1, 1), (&input, &out, &cycles)) }.await?;
    assert_eq!(loaded.read(&out).await?, [1, 2, 6, 8]);
    let cycles = loaded.read(&cycles).await?;
    assert!(
        cycles.iter().all(|count| (0..1 << 32).contains(count)),
        "{cycles:?}"
    );
    Ok(())
}
