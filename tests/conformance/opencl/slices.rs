//! Slices at any offset as arguments, on shared virtual memory and on buffer objects.

use stream_executor::{Buffer, Completion, ErrorKind, Kernel, LaunchDims, Result, Stream};

use super::kernel;
use crate::harness::{Context, Outcome, cases, pocl};
use crate::support::{assert_error, assert_same, pattern, read};

cases![
    every_byte_offset_reaches_its_own_bytes_from_many_streams,
    aliased_arguments_see_each_others_writes,
    arguments_alias_at_any_distance.prepare(pocl::use_svm),
    buffer_objects_refuse_only_aliases_that_cannot_be_aligned.prepare(pocl::use_buffer_objects),
];

/// One thread, each of whose reads must see all of its earlier writes.
const CHAIN: &str =
    "__kernel void k(uint n, __global const uint* a, __global uint* b, __global uint* c) {
    for (uint i = 0; i < n; ++i) {
        b[i] = b[i] * 31u + a[i];
        c[i] ^= a[i] + b[i];
    }
}";

const LEN: usize = 100;

fn chain(
    stream: &Stream,
    k: &Kernel,
    data: &Buffer<u32>,
    starts: [usize; 3],
) -> Result<Completion<()>> {
    let [a, b, c] = starts.map(|start| data.slice(start..start + LEN));
    // SAFETY: the one thread touches `LEN` elements of each slice. Where `a` overlaps another, the
    // other counts as written.
    unsafe { stream.launch(k, (1, 1), (LEN as u32, a?, b?, c?)) }
}

/// Runs `CHAIN` on slices of one buffer that begin at each of `starts`.
async fn assert_chains(cx: Context, starts: &[[usize; 3]]) -> Outcome {
    let device = cx.device().await?;
    let (k, stream) = (kernel(&device, CHAIN).await?, device.stream());
    let mut model = pattern(512, 1);
    let data = device.alloc_from(model.clone()).await?;
    for &[a, b, c] in starts {
        chain(&stream, &k, &data, [a, b, c])?;
        for i in 0..LEN {
            model[b + i] = model[b + i].wrapping_mul(31).wrapping_add(model[a + i]);
            model[c + i] ^= model[a + i].wrapping_add(model[b + i]);
        }
        assert_eq!(
            read(&device, &data).await?,
            model,
            "slices at {a}, {b} and {c}"
        );
    }
    Ok(())
}

async fn every_byte_offset_reaches_its_own_bytes_from_many_streams(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let source = "__kernel void k(uint n, __global const uchar* from, __global uchar* to) {
        uint i = get_global_id(0);
        if (i < n) to[i] += from[i];
    }";
    let k = kernel(&device, source).await?;
    let values = Vec::from_iter((0..900).map(|at| (at % 251) as u8));
    let from = device.alloc_from(values.clone()).await?;
    let to = device.alloc_from(vec![1u8; 900]).await?;
    // Three has no factor in common with any alignment, so the starts take every remainder.
    for start in (0..900).step_by(3) {
        let (from, to) = (from.slice(start..)?, to.slice(start..start + 2)?);
        // SAFETY: the kernel touches two elements of each slice.
        unsafe {
            device
                .stream()
                .launch(&k, LaunchDims::for_len(2), (2, from, to))?
        };
    }
    let (from_end, to_end) = (from.slice(900..)?, to.slice(900..)?);
    // SAFETY: the kernel touches nothing.
    unsafe {
        device
            .stream()
            .launch(&k, (1, 256), (0, from_end, to_end))?
    }
    .await?;
    let expected = |(at, value): (usize, &u8)| if at % 3 == 2 { 1 } else { value + 1 };
    let expected = Vec::from_iter(values.iter().enumerate().map(expected));
    assert_same(&read(&device, &to).await?, &expected);
    Ok(())
}

/// PoCL's sub-buffers start at multiples of 32 of these elements.
async fn aliased_arguments_see_each_others_writes(cx: Context) -> Outcome {
    let starts = [
        [0, 0, 0],
        [5, 5, 5],
        [32, 64, 96],
        [3, 35, 67],
        [67, 35, 3],
        [1, 193, 97],
        [7, 7, 300],
        [1, 102, 203],
    ];
    assert_chains(cx, &starts).await
}

async fn arguments_alias_at_any_distance(cx: Context) -> Outcome {
    assert_chains(cx, &[[0, 1, 2], [2, 1, 0], [5, 6, 5], [31, 33, 130]]).await
}

async fn buffer_objects_refuse_only_aliases_that_cannot_be_aligned(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, stream) = (
        device.alloc_from(Vec::from_iter(0..512u32)).await?,
        device.stream(),
    );
    let launch = chain(&stream, &kernel(&device, CHAIN).await?, &data, [0, 1, 300]);
    let words = ["arguments 2 and 3", "4 bytes apart", "128"];
    assert_error(launch, ErrorKind::Unsupported, &words);

    let source =
        "__kernel void k(__global const uint* a, __global const uint* b, __global uint* c) {
        *c = a[1] * b[1];
    }";
    let readers = kernel(&device, source).await?;
    let (a, b, c) = (data.slice(2..)?, data.slice(3..)?, data.slice(1..2)?);
    // SAFETY: the kernel reads two elements of `a` and `b`, and writes one of `c`.
    unsafe { stream.launch(&readers, (1, 1), (a, b, c))? };
    assert_eq!(read(&device, &data).await?[..3], [0, 12, 2]);

    // The caller's word serves as well as `const` does.
    let unmarked = kernel(&device, &source.replace("const ", "")).await?;
    let (a, b, c) = (data.slice(3..)?, data.slice(4..)?, data.slice(1..2)?);
    // SAFETY: as above.
    unsafe { stream.launch(&unmarked, (1, 1), (a.as_read(), b.as_read(), c))? };
    assert_eq!(read(&device, &data).await?[..3], [0, 20, 2]);
    Ok(())
}
