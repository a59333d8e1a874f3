//! Wrong lengths, ranges, names, sizes and settings give an error that names the cause. The stream
//! and the device go on, and no data changes.

use std::ops::Bound::{Excluded, Included, Unbounded};

use stream_executor::{Device, DeviceConfig, ErrorKind, Platform, QueueLimits, Result};

use crate::harness::{Context, Outcome, cases};
use crate::support::{Gate, assert_error, other_device, read};

cases![
    transfer_of_unequal_lengths,
    copy_that_overlaps_itself,
    buffer_of_another_device,
    range_outside_the_buffer,
    cast_that_does_not_fit,
    size_that_overflows,
    elements_of_no_size,
    malformed_device_name,
    device_that_does_not_exist,
    settings_out_of_range,
];

#[track_caller]
fn assert_invalid<T>(result: Result<T>, words: &[&str]) {
    assert_error(result, ErrorKind::InvalidArgument, words);
}

async fn transfer_of_unequal_lengths(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc_from([1u32; 13]).await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    for len in [0, 12, 14] {
        let other = device.alloc::<u32>(len).await?;
        let len_text = len.to_string();
        let words = |call| [call, cx.target.device_name(), "13", &len_text];
        assert_invalid(stream.upload(&data, vec![2; len]), &words("upload"));
        assert_invalid(
            stream.download_into(&data, vec![2; len]),
            &words("download"),
        );
        assert_invalid(stream.copy_to(&other, &data), &words("copy"));
        assert_invalid(stream.copy_to(&data, &other), &words("copy"));
    }
    // The refused calls left nothing behind for another stream to wait for.
    assert_eq!(read(&device, &data).await?, [1; 13]);
    gate.open();
    assert_eq!(stream.download(&data)?.await?, [1; 13]);
    Ok(())
}

async fn copy_that_overlaps_itself(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc_from([1u32, 2, 3]).await?;
    let (front, back) = (data.slice(..2)?, data.slice(1..)?);
    let stream = device.stream();
    for (from, to) in [(&data, &data), (&front, &back), (&back, &front)] {
        assert_invalid(stream.copy_to(from, to), &["copy", "overlap"]);
    }
    assert_eq!(stream.download(&data)?.await?, [1, 2, 3]);
    Ok(())
}

async fn buffer_of_another_device(cx: Context) -> Outcome {
    let (device, other) = (cx.device().await?, other_device().await?);
    let foreign = other.alloc_from([1u32]).await?;
    let stream = device.stream();
    let words = [cx.target.device_name(), "host:0"];
    assert_invalid(stream.upload(&foreign, [2]), &words);
    assert_invalid(stream.download(&foreign), &words);
    assert_invalid(stream.download_into(&foreign, [0]), &words);
    assert_invalid(stream.fill(&foreign, 3), &words);
    stream.synchronize().await?;
    assert_eq!(read(&other, &foreign).await?, [1]);
    Ok(())
}

async fn range_outside_the_buffer(cx: Context) -> Outcome {
    let whole = cx.device().await?.alloc::<u64>(100).await?;
    let data = whole.slice(10..23)?;
    for (range, quoted) in [
        ((Unbounded, Excluded(14)), "14"),
        ((Unbounded, Included(13)), "13"),
        ((Included(14), Unbounded), "14"),
        ((Included(9), Excluded(5)), "9"),
        // A bound may be quoted as given, or as its half-open neighbour.
        ((Unbounded, Included(usize::MAX)), "1844674407370955161"),
        ((Excluded(usize::MAX), Unbounded), "1844674407370955161"),
        // In bytes, this wraps around to a valid range.
        (
            (Included(1 << 61), Excluded((1 << 61) + 1)),
            "2305843009213693952",
        ),
    ] {
        assert_invalid(data.slice(range), &["13", quoted]);
    }
    Ok(())
}

async fn cast_that_does_not_fit(cx: Context) -> Outcome {
    let bytes = cx.device().await?.alloc::<u8>(14).await?;
    assert_invalid(bytes.cast::<u32>(), &["14", "u32"]);
    assert_invalid(bytes.slice(2..)?.cast::<u32>(), &["align", "u32"]);
    Ok(())
}

async fn size_that_overflows(cx: Context) -> Outcome {
    let device = cx.device().await?;
    // The first two wrap around to 0 and 8 bytes.
    for len in [1 << 61, (1 << 61) + 1, usize::MAX] {
        assert_invalid(device.alloc::<u64>(len).await, &[&len.to_string()]);
    }
    // These fit a `usize`, until they are rounded up.
    for len in [isize::MAX as usize, usize::MAX - 1, usize::MAX] {
        let error = device.alloc::<u8>(len).await.err().ok_or("allocated")?;
        let kinds = [ErrorKind::InvalidArgument, ErrorKind::OutOfMemory];
        assert!(kinds.contains(&error.kind()), "{error:?}");
        assert!(error.to_string().contains(&len.to_string()), "{error}");
    }
    assert_eq!(read(&device, &device.alloc::<u64>(1).await?).await?, [0]);
    Ok(())
}

/// Such a type is `Pod`. It may be refused or may work, but it must not divide by zero.
async fn elements_of_no_size(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_invalid(device.alloc::<u8>(4).await?.cast::<()>(), &[]);
    match device.alloc::<()>(5).await {
        Ok(units) => {
            device.stream().fill(&units, ())?.await?;
            assert_eq!(read(&device, &units.slice(1..)?).await?, [(); 4]);
        }
        refused => assert_invalid(refused, &[]),
    }
    Ok(())
}

async fn malformed_device_name(cx: Context) -> Outcome {
    let names = [
        "tpu",
        "cuda:",
        "cuda:-1",
        "cuda:one",
        "cuda:0:0",
        "host:1.5",
        "host:99999999999999999999999",
        ":0",
        "/device:",
        "/device:TPU:0",
        "графика",
    ];
    for name in names {
        assert_invalid(Device::open(name).await, &[name]);
    }
    assert_invalid(Device::open("").await, &["auto", "cuda", "host"]);
    Ok(cx.device().await.map(drop)?)
}

async fn device_that_does_not_exist(cx: Context) -> Outcome {
    let platform = stream_executor::Platform::open(cx.target.kind()).await?;
    let count = platform.device_count();
    let name = cx.target.device_name().replace('0', "97");
    for (opened, ordinal) in [
        (platform.device(count).await, count),
        (platform.device(usize::MAX).await, usize::MAX),
        (Device::open(&name).await, 97),
    ] {
        assert_invalid(
            opened,
            &[&ordinal.to_string(), &format!("0 to {}", count - 1)],
        );
    }
    Ok(platform.device(count - 1).await.map(drop)?)
}

async fn settings_out_of_range(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let config = || DeviceConfig::new(0).memory_limit(1);
    assert_invalid(cx.configured(config().lanes(0)).await, &["lanes", "0"]);
    assert_invalid(
        cx.configured(config().lanes(1 << 40)).await,
        &["lanes", "1099511627776"],
    );
    let limits = QueueLimits::default().stream_operations(0);
    assert_invalid(
        cx.configured(config().queue_limits(limits)).await,
        &["stream_operations"],
    );
    assert_invalid(Platform::host(0), &["0"]);
    assert_invalid(Platform::host(usize::MAX), &["18446744073709551615"]);
    // No part of a refused config took effect.
    assert_eq!(read(&device, &device.alloc::<u64>(1).await?).await?, [0]);
    Ok(())
}
