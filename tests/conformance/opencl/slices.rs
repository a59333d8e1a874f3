//! Slices at any offset as arguments, on shared virtual memory and on buffer objects.

use std::time::Duration;

use stream_executor::{Buffer, Completion, ErrorKind, Kernel, LaunchDims, Result, Stream};

use super::kernel;
use crate::harness::{Context, Need, Outcome, cases, pocl};
use crate::kernels::{Steps, Trouble, stepped};
use crate::support::{assert_error, assert_pending, assert_same, pattern, read, settle};

cases![
    every_byte_offset_reaches_its_own_bytes_from_many_streams,
    aliased_arguments_see_each_others_writes
        .needs(Need::Pocl)
        .prepare(|to| pocl::disguise(to, "aliasing")),
    reader_within_a_written_sub_buffer_gets_its_own
        .needs(Need::Pocl)
        .prepare(pocl::use_buffer_objects),
    neighbours_of_a_running_kernel_use_no_buffer_object_of_its
        .needs(Need::Pocl)
        .prepare(pocl::use_buffer_objects),
    slices_in_different_alignment_units_do_not_wait
        .needs(Need::Pocl)
        .prepare(pocl::use_buffer_objects),
    arguments_alias_at_any_distance.prepare(pocl::use_svm),
    buffer_objects_refuse_only_aliases_that_cannot_be_aligned
        .needs(Need::Pocl)
        .prepare(pocl::use_buffer_objects),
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

/// The first two arguments share a sub-buffer, which is written and covers the third.
async fn reader_within_a_written_sub_buffer_gets_its_own(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let source =
        "__kernel void k(__global uint* a, __global const uint* b, __global const uint* c) {
        *a = 1000;
        *a = b[0] + b[99] + *c;
    }";
    let k = kernel(&device, source).await?;
    let data = device.alloc_from(Vec::from_iter(0..100u32)).await?;
    let args = (data.slice(..1)?, &data, data.slice(32..64)?);
    // SAFETY: the kernel touches the first element of each slice, and the last of `data`.
    unsafe { device.stream().launch(&k, (1, 1), args)? };
    assert_eq!(read(&device, &data).await?[..2], [1000 + 99 + 32, 1]);
    Ok(())
}

/// Each kind of command works beside a kernel, from a stream and on bytes of its own. The disguise
/// ends the process if the driver could run it on an object that overlaps the kernel's.
async fn neighbours_of_a_running_kernel_use_no_buffer_object_of_its(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (trouble, steps) = (
        Trouble::load(cx, &device).await?,
        Steps::load(&device).await?,
    );
    let seven = device.alloc_from([7]).await?;
    // The kernel's element is aligned or not, and its neighbour shares its 128 bytes or not.
    for (slow, beside) in [(32, 33), (32, 64), (32, 0), (35, 32), (35, 36), (35, 70)] {
        for command in 0..6 {
            let mut model = pattern(128, 1);
            let data = device.alloc_from(model.clone()).await?;
            let at = |index: usize| data.slice(index..=index);
            trouble.slow_copy(&device.stream(), 30, &seven, &at(slow)?)?;
            model[slow] = 7;
            tokio::time::sleep(Duration::from_millis(5)).await;

            let (stream, own, old) = (device.stream(), at(beside)?, model[beside]);
            model[beside] = match command {
                0 => stream.fill(&own, 8).map(|_| 8)?,
                1 => stream.upload(&own, vec![9]).map(|_| 9)?,
                2 => stream.copy_to(&seven, &own).map(|_| 7)?,
                3 => stream
                    .copy_to(&at(beside + 1)?, &own)
                    .map(|_| model[beside + 1])?,
                4 => steps.advance(&stream, &own, 1).map(|_| stepped(old, 1))?,
                _ => stream.download(&own)?.await?[0],
            };
            assert_same(&read(&device, &data).await?, &model);
        }
    }
    Ok(())
}

async fn slices_in_different_alignment_units_do_not_wait(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (trouble, stream) = (Trouble::load(cx, &device).await?, device.stream());
    let data = device.alloc_from(Vec::from_iter(0..96u32)).await?;
    let (from, to) = (data.slice(..32)?, data.slice(32..64)?);
    // The first launch compiles, which would hold up the driver's other thread too.
    trouble.slow_copy(&stream, 0, &from, &to)?.await?;
    let mut slow = trouble.slow_copy(&stream, 3000, &from, &to)?;
    settle().await;
    let other = device.stream();
    other.fill(&data.slice(65..)?, 1)?;
    assert_eq!(other.download(&data.slice(64..66)?)?.await?, [64, 1]);
    assert_eq!(other.download(&data.slice(30..32)?)?.await?, [30, 31]);
    assert_pending(&mut slow);
    Ok(slow.await?)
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
