//! 16-bit floats and cooperative groups.

use half::{bf16, f16};
use stream_executor::{ErrorKind, Result};

use super::{Loaded, scattered, source};
use crate::harness::{Context, Outcome, cases};
use crate::support::{assert_error, assert_same};

cases![
    half_arithmetic_is_exact_for_every_value,
    bfloat_arithmetic_is_exact_for_every_value,
    small_floats_convert_with_each_rounding,
    groups_sync_reduce_and_scan,
];

async fn load(cx: Context) -> Result<Loaded> {
    Loaded::new(cx, source!("libraries.cu")).await
}

macro_rules! arithmetic_case {
    ($name:ident, $kernel:literal, $small:ty, $other:ty) => {
        async fn $name(cx: Context) -> Outcome {
            let loaded = load(cx).await?;
            let values = Vec::from_iter((0..=u16::MAX).map(<$small>::from_bits));
            let input = loaded.holding(&values).await?;
            let out = loaded.zeros::<$small>(10 << 16).await?;
            let total = loaded.zeros::<$small>(1).await?;
            // SAFETY: there is a thread for each input, and each writes ten outputs.
            unsafe { loaded.run($kernel, (256, 256), (&input, &out, &total)) }.await?;
            for (nth, found) in loaded.read(&out).await?.chunks(10).enumerate() {
                let [a, b, neighbour] = [0, 0x5a5a, 1].map(|flip| values[nth ^ flip].to_f32());
                let less = f32::from(a < b);
                let exact = [
                    a + b,
                    a - b,
                    a * b,
                    b * 3.0,
                    a * 1.5,
                    a.max(b),
                    -a,
                    less,
                    a * 1.37,
                    neighbour,
                ];
                for (column, (found, exact)) in found.iter().zip(exact).enumerate() {
                    let expected = <$small>::from_f32(exact);
                    assert!(
                        found.to_bits() == expected.to_bits() || found.is_nan() && exact.is_nan(),
                        "column {column} for {a} and {b} is {found}, not {expected}"
                    );
                }
            }
            assert_eq!(loaded.read(&total).await?[0].to_f32(), 256.0);

            let wrong = (input.cast::<$other>()?, &out, &total);
            // SAFETY: it is refused.
            let refused = unsafe { loaded.run($kernel, (256, 256), wrong) }.await;
            assert_error(refused, ErrorKind::InvalidArgument, &["argument 1"]);
            Ok(())
        }
    };
}
arithmetic_case!(
    half_arithmetic_is_exact_for_every_value,
    "half_arithmetic",
    f16,
    bf16
);
arithmetic_case!(
    bfloat_arithmetic_is_exact_for_every_value,
    "bfloat_arithmetic",
    bf16,
    f16
);

async fn small_floats_convert_with_each_rounding(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let values = [
        0.1f32, -0.1, 2.5, 3.5, 1e-7, -1e-9, 2049.0, -1234.567, 65519.0, 1e6, -1e6,
    ];
    let (input, out) = (
        loaded.holding(&values).await?,
        loaded.zeros::<f32>(11 * 11).await?,
    );
    // SAFETY: each thread reads one float and writes eleven.
    unsafe { loaded.run("small_conversions", (1, 11), (f16::ONE, &input, &out)) }.await?;
    let halves = Vec::from_iter((0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32()));
    let bfloats = Vec::from_iter((0..=u16::MAX).map(|bits| bf16::from_bits(bits).to_f32()));
    let expected = (0u16..).zip(values).flat_map(|(thread, x)| {
        let around = |all: &[f32]| {
            let (below, above) = (
                all.iter().filter(|&&y| y <= x),
                all.iter().filter(|&&y| y >= x),
            );
            (
                below.copied().fold(f32::NEG_INFINITY, f32::max),
                above.copied().fold(f32::INFINITY, f32::min),
            )
        };
        let ((below, above), near) = (around(&halves), f16::from_f32(x));
        let (bfloat_below, bfloat_above) = around(&bfloats);
        [
            below,
            above,
            if x > 0.0 { below } else { above },
            f32::from_bits(x.to_bits() & !0xffff),
            near.to_f32().round_ties_even() as i32 as f32,
            (near + f16::ONE).to_f32(),
            (f16::ONE - near).to_f32(),
            bfloat_below,
            bfloat_above,
            bf16::from_f32(x.trunc()).to_f32(),
            -f32::from(258 + 2 * thread) * 2f32.powi(32),
        ]
    });
    assert_same(&loaded.read(&out).await?, &Vec::from_iter(expected));
    Ok(())
}

async fn groups_sync_reduce_and_scan(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let values = scattered(192);
    let (input, out) = (
        loaded.holding(&values).await?,
        loaded.zeros(14 * 192).await?,
    );
    // SAFETY: each thread reads one int and writes fourteen.
    unsafe { loaded.run("groups", (3, (32, 2)), (&input, &out)) }.await?;
    let expected = values.iter().enumerate().flat_map(|(rank, &own)| {
        let group = |size: usize| &values[rank / size * size..][..size];
        let sum = |values: &[i32]| values.iter().sum::<i32>();
        let is_odd = |value: &&i32| *value % 2 != 0;
        let odd = |values: &[i32]| values.iter().filter(is_odd).count() as i32;
        let (warp, tile, place) = (group(32), group(8), rank % 8);
        [
            sum(group(64)),
            sum(group(16)),
            sum(warp),
            tile.iter().copied().fold(own, i32::max),
            tile.iter().copied().fold(own, i32::min),
            sum(&tile[..=place]),
            sum(&warp[..rank % 32]),
            tile[3],
            *tile.get(place + 2).unwrap_or(&own),
            tile[place ^ 5],
            (0..8).map(|nth| (tile[nth] & 1) << nth).sum(),
            (rank / 32 % 2 * 100 + rank / 8 % 4 * 10 + rank / 64) as i32,
            warp.iter()
                .filter(|value| is_odd(value) == is_odd(&&own))
                .sum(),
            (own & 1) * (odd(warp) * 100 + odd(&warp[..rank % 32])),
        ]
    });
    assert_same(&loaded.read(&out).await?, &Vec::from_iter(expected));
    Ok(())
}
