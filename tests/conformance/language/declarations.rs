//! Finding kernels, passing them arguments, and what they know of their launch.

use bytemuck::{Pod, Zeroable};
use stream_executor::{ErrorKind, LaunchDims, Result};

use super::{Loaded, source};
use crate::harness::{Context, Outcome, cases};
use crate::support::{assert_error, assert_same};

cases![
    kernels_are_found_by_their_cpp_names,
    overloads_are_told_apart_by_symbol,
    launch_bounds_and_static_shared_memory_limit_a_launch,
    structs_enums_and_vectors_pass_by_value,
    each_load_has_device_variables_of_its_own,
    every_thread_of_a_3d_launch_knows_its_place,
    vector_types_have_cudas_layout,
    standard_headers_give_their_usual_names,
];

async fn load(cx: Context) -> Result<Loaded> {
    let spec = source!("declarations.cu").instantiate("constant<int>");
    Loaded::new(cx, spec.instantiate("bounded<16>")).await
}

async fn kernels_are_found_by_their_cpp_names(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let names = [
        "outer::inner::nested",
        "anonymous",
        "internal",
        "stamped_four",
        "stamped_five",
        "select",
        "outer::defined_outside",
        "constant< int >",
        "constant<int,9>",
        "constant<int, 0>",
    ];
    for (number, name) in (1..).zip(names) {
        // SAFETY: each writes one int.
        assert_eq!(unsafe { loaded.answer(name) }.await?, number, "{name}");
    }
    let absent = loaded.module.kernel("constant<float>").await;
    assert_error(absent, ErrorKind::InvalidArgument, &["constant<int>"]);
    Ok(())
}

async fn overloads_are_told_apart_by_symbol(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let symbols = ["_Z10overloadedPi", "_Z10overloadedPff"];
    let either = loaded.module.kernel("overloaded").await;
    assert_error(either, ErrorKind::InvalidArgument, &symbols);
    // SAFETY: it writes one int.
    assert_eq!(unsafe { loaded.answer(symbols[0]) }.await?, 11);
    Ok(())
}

async fn launch_bounds_and_static_shared_memory_limit_a_launch(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let out = loaded.zeros::<i32>(1).await?;
    // SAFETY: it writes one int.
    let launch = |dims| unsafe { loaded.run("bounded<16>", dims, (&out,)) };
    launch(LaunchDims::new(1, 32)).await?;
    assert_eq!(loaded.read(&out).await?, [31]);
    let too_wide = launch(LaunchDims::new(1, 33)).await;
    assert_error(too_wide, ErrorKind::InvalidArgument, &["33", "32"]);
    // All that a block of an H100 may have, of which the kernel has taken 6,400 bytes.
    let too_much = launch(LaunchDims::new(1, 32).shared_bytes(227 * 1024 - 6399)).await;
    assert_error(too_much, ErrorKind::InvalidArgument, &["shared"]);
    Ok(())
}

async fn structs_enums_and_vectors_pass_by_value(cx: Context) -> Outcome {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Particle {
        tag: [i8; 8],
        mass: f64,
        position: [f32; 4],
    }
    let loaded = load(cx).await?;
    let out = loaded.zeros::<f64>(1).await?;
    let particle = Particle {
        tag: [-3, 0, 0, 0, 0, 0, 0, 0],
        mass: 2.5,
        position: [0.0, 0.0, 4.0, 0.0],
    };
    let subtract = 1i32;
    let args = (
        -100i8,
        particle,
        subtract,
        [2u32, 9, 3],
        [1i16, 20],
        true,
        &out,
    );
    // SAFETY: it writes one double.
    unsafe { loaded.run("by_value", (1, 1), args) }.await?;
    assert_eq!(
        loaded.read(&out).await?,
        [-(2.5 * 4.0 - 3.0 - 6.0 - 100.0 + 20.0)]
    );
    Ok(())
}

async fn each_load_has_device_variables_of_its_own(cx: Context) -> Outcome {
    let (first, second) = (load(cx).await?, load(cx).await?);
    for (loaded, prime) in [(&first, 2), (&first, 3), (&second, 2), (&first, 5)] {
        // SAFETY: it writes one int.
        assert_eq!(unsafe { loaded.answer("count_calls") }.await?, prime);
    }
    Ok(())
}

async fn every_thread_of_a_3d_launch_knows_its_place(cx: Context) -> Outcome {
    fn indices([x, y, z]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> + Clone {
        (0..x * y * z).map(move |nth| [nth % x, nth / x % y, nth / x / y])
    }
    let loaded = load(cx).await?;
    let places = indices([5, 3, 4]).flat_map(|block| indices([3, 4, 6]).map(move |t| (t, block)));
    let (threads, blocks): (Vec<_>, Vec<_>) = places.unzip();
    let sizes = Vec::from_iter(threads.iter().map(|thread| [thread[2], 4, 32]));
    let len = threads.len();
    let out = [
        loaded.zeros(len).await?,
        loaded.zeros(len).await?,
        loaded.zeros(len).await?,
    ];
    let dims = ((5, 3, 4), (3, 4, 6));
    // SAFETY: each thread writes one element of each buffer.
    unsafe { loaded.run("coordinates", dims, (&out[0], &out[1], &out[2])) }.await?;
    for (out, expected) in out.iter().zip([threads, blocks, sizes]) {
        assert_same(&loaded.read(out).await?, &expected);
    }
    Ok(())
}

async fn vector_types_have_cudas_layout(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let expected = Vec::from_iter([1, 1, 2, 2, 4, 4, 4, 8, 8, 8, 8, 8].into_iter().flat_map(
        |lane| {
            [
                [lane, lane],
                [2 * lane, 2 * lane],
                [3 * lane, lane],
                [4 * lane, 16.min(4 * lane)],
            ]
        },
    ));
    let layouts = loaded.zeros::<[i32; 2]>(expected.len()).await?;
    let input = loaded.holding(&[1f32, 2., 3., 4.]).await?;
    let out = loaded.zeros::<f32>(4).await?;
    // SAFETY: each thread writes one layout, and they share one float4.
    unsafe { loaded.run("vectors", (1, expected.len()), (&layouts, &input, &out)) }.await?;
    assert_eq!(loaded.read(&layouts).await?, expected);
    assert_eq!(loaded.read(&out).await?, [4., 3., 2., 1.]);
    Ok(())
}

async fn standard_headers_give_their_usual_names(cx: Context) -> Outcome {
    let loaded = load(cx).await?;
    let out = loaded.zeros::<f64>(7).await?;
    // SAFETY: it writes seven doubles.
    unsafe { loaded.run("standard_names", (1, 1), (1i64 << 40, 144u8, &out)) }.await?;
    let expected = [
        2f64.powi(40),
        12.0,
        f32::MAX.into(),
        i16::MIN.into(),
        std::f64::consts::PI,
        f64::NEG_INFINITY,
        u32::MAX.into(),
    ];
    assert_eq!(loaded.read(&out).await?, expected);
    Ok(())
}
