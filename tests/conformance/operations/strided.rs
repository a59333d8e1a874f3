//! 2-D copies, uploads and downloads.

use std::ops::Range;

use stream_executor::{Buffer, Device, ErrorKind, Rect, Timeline};

use crate::harness::{Context, Need, Outcome, Target, cases, pocl, sim};
use crate::model::{Several, several};
use crate::support::{
    Gate, assert_error, assert_pending, assert_same, other_device, pattern, read, settle,
};

const SIMULATED: &str = "only the simulated driver counts its calls, and fails on request";

cases![
    every_kind_of_transfer_moves_just_its_rectangle,
    every_kind_of_transfer_moves_just_its_rectangle
        .variant("on_buffer_objects")
        .only(&[Target::OpenCl], "only OpenCL has buffer objects")
        .needs(Need::Pocl)
        .prepare(pocl::use_buffer_objects),
    rectangles_larger_than_the_staging_arrive_whole,
    rectangles_arrive_with_no_pinned_memory
        .only(&[Target::Sim], SIMULATED)
        .env("CUDA_SIM_PINNED_MEMORY", "0"),
    rectangle_reaches_every_device_by_every_route.on_several_devices(),
    copy_is_one_operation_and_one_driver_call,
    column_blocks_neither_wait_for_nor_poison_each_other,
    poison_ends_once_every_column_is_overwritten,
    columns_move_within_one_matrix_unless_they_overlap,
    bad_rectangles_are_refused_and_empty_ones_work,
];

/// A rectangle whose elements the test can list.
#[derive(Clone)]
struct Part(Range<usize>, Range<usize>, usize);

impl Part {
    fn rect(&self) -> Rect {
        Rect::new(self.0.clone(), self.1.clone(), self.2)
    }

    /// The length of the shortest matrix that holds it.
    fn end(&self) -> usize {
        (self.0.end - 1) * self.2 + self.1.end
    }

    fn rows(&self) -> impl Iterator<Item = Range<usize>> {
        (self.0.clone()).map(|row| row * self.2 + self.1.start..row * self.2 + self.1.end)
    }
}

/// What `dst` holds after the copy.
fn copied((src, from): (&[u32], &Part), (dst, to): (&[u32], &Part)) -> Vec<u32> {
    let mut result = dst.to_vec();
    for (from, to) in from.rows().zip(to.rows()) {
        result[to].copy_from_slice(&src[from]);
    }
    result
}

/// A buffer with `data`, which does not start its allocation.
async fn slice_of(device: &Device, data: &[u32]) -> Outcome<Buffer<u32>> {
    Ok(device
        .alloc_from([&[0; 3], data].concat())
        .await?
        .slice(3..)?)
}

async fn assert_transfers(device: &Device, from: &Part, to: &Part) -> Outcome {
    let (source, before) = (pattern(from.end(), 1), pattern(to.end(), 2));
    let (expected, stream) = (copied((&source, from), (&before, to)), device.stream());
    let src = slice_of(device, &source).await?;
    let packed = Vec::from_iter(from.rows().flat_map(|row| source[row].to_vec()));
    let (from, to) = (from.rect(), to.rect());

    let dst = slice_of(device, &before).await?;
    stream.copy_2d(&src, from, &dst, to)?;
    assert_same(&read(device, &dst).await?, &expected);
    stream.upload(&dst, before.clone())?;
    stream.upload_2d(&dst, to, source.clone(), from)?;
    assert_same(&read(device, &dst).await?, &expected);
    assert_same(&stream.download_2d(&src, from)?.await?, &packed);
    let filled = stream.download_2d_into(&src, from, before.clone(), to)?;
    assert_same(&filled.await?, &expected);

    let Ok(mut pinned) = device.alloc_pinned(source.len()).await else {
        return Ok(());
    };
    pinned.copy_from_slice(&source);
    stream.upload(&dst, before.clone())?;
    stream.upload_2d(&dst, to, pinned, from)?;
    assert_same(&read(device, &dst).await?, &expected);
    let mut pinned = device.alloc_pinned(before.len()).await?;
    pinned.copy_from_slice(&before);
    let filled = stream.download_2d_into(&src, from, pinned, to)?;
    assert_same(&filled.await?, &expected);
    Ok(())
}

async fn every_kind_of_transfer_moves_just_its_rectangle(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for (from, to) in [
        (Part(1..6, 2..5, 7), Part(0..5, 8..11, 13)),
        (Part(0..5, 0..3, 3), Part(2..7, 1..4, 4)),
        (Part(0..9, 4..5, 5), Part(0..9, 0..1, 1)),
        (Part(2..4, 0..6, 6), Part(1..3, 0..6, 6)),
        (Part(0..1, 3..9, usize::MAX), Part(3..4, 0..6, 8)),
    ] {
        assert_transfers(&device, &from, &to).await?;
    }
    Ok(())
}

/// Rows of a piece each, and rows of more than a piece.
fn large() -> [(Part, Part); 2] {
    const WIDE: usize = (512 << 10) + 7;
    [
        (
            Part(0..70, 5..20_005, 20_011),
            Part(1..71, 1..20_001, 20_002),
        ),
        (
            Part(0..2, 1..WIDE + 1, WIDE + 2),
            Part(0..2, 0..WIDE, WIDE + 9),
        ),
    ]
}

async fn rectangles_larger_than_the_staging_arrive_whole(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for (from, to) in large() {
        assert_transfers(&device, &from, &to).await?;
    }
    Ok(())
}

async fn rectangles_arrive_with_no_pinned_memory(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_transfers(&device, &Part(1..6, 2..5, 7), &Part(0..5, 8..11, 13)).await?;
    assert_eq!(sim::control().live().pinned_bytes, 0);
    Ok(())
}

async fn rectangle_reaches_every_device_by_every_route(cx: Context) -> Outcome {
    let (platform, mut devices) = several(cx).await?;
    devices.push(other_device().await?);
    let small = (Part(1..6, 2..5, 7), Part(0..5, 8..11, 13));
    for has_links in [false, true] {
        if has_links {
            platform.enable_peer_access().await?;
        }
        let pairs = (0..devices.len()).flat_map(|a| (0..devices.len()).map(move |b| (a, b)));
        for (a, b) in pairs {
            let large = large()
                .into_iter()
                .filter(|_| (a, b, has_links) == (0, 1, false));
            for (from, to) in large.chain([small.clone()]) {
                let (source, before) = (pattern(from.end(), 1), pattern(to.end(), 2));
                let src = slice_of(&devices[a], &source).await?;
                let dst = slice_of(&devices[b], &before).await?;
                (devices[0].stream()).copy_2d(&src, from.rect(), &dst, to.rect())?;
                let expected = copied((&source, &from), (&before, &to));
                assert_same(&read(&devices[b], &dst).await?, &expected);
            }
        }
    }
    Ok(())
}

async fn copy_is_one_operation_and_one_driver_call(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (matrix, shard) = (
        device.alloc::<u32>(384 * 8).await?,
        device.alloc(384 * 4).await?,
    );
    let (timeline, right) = (Timeline::record([&device]), Rect::new(0..384, 4..8, 8));
    (device
        .stream()
        .copy_2d(&matrix, right, &shard, right.packed())?)
    .await?;
    let sizes = Vec::from_iter(timeline.operations().iter().map(|it| it.bytes()));
    assert_eq!(sizes, [384 * 4 * 4]);
    if cx.target == Target::Sim {
        assert_eq!(sim::control().calls("cuMemcpy3DAsync"), 1);
    }
    Ok(())
}

const ROWS: usize = 50;

/// Two columns of a matrix of six.
fn block(index: usize) -> Rect {
    Rect::new(0..ROWS, 2 * index..2 * index + 2, 6)
}

fn fill_block(device: &Device, matrix: &Buffer<u32>, index: usize) -> Outcome {
    let (to, data) = (block(index), [index as u32 + 1; 2 * ROWS]);
    device.stream().upload_2d(matrix, to, data, to.packed())?;
    Ok(())
}

async fn column_blocks_neither_wait_for_nor_poison_each_other(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (matrix, held) = (device.alloc::<u32>(6 * ROWS).await?, device.stream());
    let gate = Gate::on(&held)?;
    held.upload_2d(&matrix, block(1), [9; 2 * ROWS], block(1).packed())?;
    let columns = |index| device.stream().download_2d(&matrix, block(index));
    for index in [0, 2] {
        fill_block(&device, &matrix, index)?;
    }
    assert_eq!(columns(0)?.await?, [1; 2 * ROWS]);
    let mut behind = device.stream().download(&matrix.slice(62..63)?)?;
    settle().await;
    assert_pending(&mut behind);

    gate.fail("the middle is skipped");
    assert!(behind.await.unwrap_err().is_poison());
    assert!(columns(1)?.await.unwrap_err().is_poison());
    assert!(read(&device, &matrix).await.unwrap_err().is_poison());
    assert_eq!(columns(2)?.await?, [3; 2 * ROWS]);
    assert_eq!(read(&device, &matrix.slice(64..68)?).await?, [3, 3, 1, 1]);
    let at_another_pitch = Rect::new(0..ROWS / 2, 4..8, 12);
    let across = device.stream().download_2d(&matrix, at_another_pitch)?;
    assert_eq!(across.await?, [3, 3, 1, 1].repeat(ROWS / 2));
    Ok(())
}

async fn poison_ends_once_every_column_is_overwritten(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (matrix, failed) = (device.alloc::<u32>(6 * ROWS).await?, device.stream());
    let _gate = Gate::on(&failed)?;
    failed.fill(&matrix, 9)?;
    failed.cancel();
    for index in 0..3 {
        assert!(read(&device, &matrix).await.unwrap_err().is_poison());
        fill_block(&device, &matrix, index)?;
    }
    assert_eq!(
        read(&device, &matrix).await?,
        [1, 1, 2, 2, 3, 3].repeat(ROWS)
    );
    Ok(())
}

async fn columns_move_within_one_matrix_unless_they_overlap(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (matrix, stream) = (device.alloc::<u32>(6 * ROWS).await?, device.stream());
    fill_block(&device, &matrix, 0)?;
    let shifted = Rect::new(0..ROWS, 1..3, 6);
    let refused = stream.copy_2d(&matrix, block(0), &matrix, shifted);
    assert_error(refused, ErrorKind::InvalidArgument, &["overlap"]);
    stream.copy_2d(&matrix, block(0), &matrix, block(2))?;
    assert_eq!(
        read(&device, &matrix).await?,
        [1, 1, 0, 0, 1, 1].repeat(ROWS)
    );
    Ok(())
}

async fn bad_rectangles_are_refused_and_empty_ones_work(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (a, b) = (
        device.alloc_from([1u32; 12]).await?,
        device.alloc::<u32>(12).await?,
    );
    let (stream, good) = (device.stream(), Rect::new(0..3, 0..2, 4));
    let backwards = Range { start: 2, end: 1 };
    for (bad, words) in [
        (Rect::new(1..4, 0..2, 4), "need 14 elements, but it has 12"),
        (Rect::new(0..3, 3..5, 4), "not within its pitch of 4"),
        (Rect::new(0..3, 0..2, usize::MAX), "but it has 12"),
        (
            Rect::new(backwards.clone(), 0..2, 4),
            "rows 2..1 are backwards",
        ),
        (Rect::new(0..3, backwards, 4), "columns 2..1"),
    ] {
        let invalid = ErrorKind::InvalidArgument;
        let (src, dst) = (["source's", words], ["destination's", words]);
        assert_error(stream.copy_2d(&a, bad, &b, good), invalid, &src);
        assert_error(stream.copy_2d(&a, good, &b, bad), invalid, &dst);
        assert_error(stream.upload_2d(&b, good, [1; 12], bad), invalid, &src);
        assert_error(stream.download_2d(&a, bad), invalid, &src);
        assert_error(
            stream.download_2d_into(&a, good, [0; 12], bad),
            invalid,
            &dst,
        );
    }
    let turned = stream.copy_2d(&a, good, &b, Rect::new(0..2, 0..3, 4));
    let words = ["copy on", "3 rows of 2 elements", "has 2 of 3"];
    assert_error(turned, ErrorKind::InvalidArgument, &words);
    for empty in [Rect::new(9..9, 0..2, 4), Rect::new(0..3, 4..4, 4)] {
        stream.copy_2d(&a, empty, &b, empty)?;
        stream.upload_2d(&b, empty, [1; 0], empty.packed())?;
        assert!(stream.download_2d(&a, empty)?.await?.is_empty());
    }
    assert_eq!(stream.download(&b)?.await?, [0; 12]);
    Ok(())
}
