//! Uploads, downloads, copies and fills move exactly their bytes.

use std::fmt::Debug;

use futures::future::try_join_all;
use stream_executor::{Device, ErrorKind, Result};

use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::support::{Gate, assert_error, assert_same, other_device, pattern, read};

cases![
    transfers_of_any_size_and_offset_touch_only_their_bytes,
    host_data_is_handed_back_without_a_copy,
    many_large_transfers_share_the_staging_memory,
    transfers_work_with_no_pinned_memory
        .only(
            &[Target::Sim],
            "only the simulated driver can be short of pinned memory"
        )
        .prepare(|environment| {
            environment.set("CUDA_SIM_PINNED_MEMORY", "0");
            Ok(())
        }),
    neighbouring_slices_of_one_buffer_can_be_copied,
    copy_works_between_platforms_on_any_stream,
    fill_takes_elements_of_any_size,
    fill_keeps_the_bits_of_a_float,
];

/// Several staging chunks, and not a multiple of any.
const LARGE: usize = (21 << 20) + 12_345;

fn bytes(len: usize, salt: u32) -> Vec<u8> {
    // A prime period, so that no chunk equals another.
    let period = pattern(1009, salt);
    let mut bytes = bytemuck::cast_slice(&period).repeat(len.div_ceil(4036));
    bytes.truncate(len);
    bytes
}

fn framed<T: Clone>(margin: &[T], inner: &[T]) -> Vec<T> {
    [margin, inner, margin].concat()
}

async fn transfers_of_any_size_and_offset_touch_only_their_bytes(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let stream = device.stream();
    let around = |power: u32| [(1 << power) - 1, 1 << power, (1 << power) + 1];
    let sizes = [1, 12, 16, 20, 22]
        .into_iter()
        .flat_map(around)
        .chain([LARGE]);
    for (round, len) in sizes.enumerate() {
        let (data, margin) = (bytes(len, round as u32), vec![0; 1 + round % 5]);
        let whole_len = len + 2 * margin.len();
        let (a, b) = (
            device.alloc(whole_len).await?,
            device.alloc(whole_len).await?,
        );
        let inner = margin.len()..margin.len() + len;

        stream.upload(&a.slice(inner.clone())?, data.clone())?;
        stream.copy_to(&a.slice(inner.clone())?, &b.slice(inner.clone())?)?;
        let into = stream.download_into(&b.slice(inner)?, vec![1; len])?;
        for whole in [a, b] {
            assert_same(&stream.download(&whole)?.await?, &framed(&margin, &data));
        }
        assert_same(&into.await?, &data);
    }
    Ok(())
}

async fn host_data_is_handed_back_without_a_copy(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc(1000).await?;
    let stream = device.stream();
    let host = pattern(1000, 1);
    let address = host.as_ptr().addr();
    let mut host = stream.upload(&data, host)?.await?;
    // Once handed back, it is no longer the library's to read.
    host.fill(0);
    let host = stream.download_into(&data, host)?.await?;
    assert_eq!(host.as_ptr().addr(), address);
    assert_eq!(host, pattern(1000, 1));
    Ok(())
}

async fn many_large_transfers_share_the_staging_memory(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let len = (9 << 20) + 1;
    let starter = device.stream();
    let gate = Gate::on(&starter)?;
    let mut downloads = Vec::new();
    for salt in 0..20 {
        let (data, up, down) = (device.alloc(len).await?, device.stream(), device.stream());
        up.wait(&starter.record()?)?;
        up.upload(&data, bytes(len, salt))?;
        downloads.push(down.download(&data)?);
    }
    gate.open();
    for (data, salt) in try_join_all(downloads).await?.into_iter().zip(0..) {
        assert_same(&data, &bytes(len, salt));
    }
    Ok(())
}

async fn transfers_work_with_no_pinned_memory(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u8>(LARGE).await?;
    let stream = device.stream();
    let host = stream.upload(&data, bytes(LARGE, 1))?.await?;
    assert_same(&stream.download(&data)?.await?, &host);
    let pinned = device.alloc_pinned::<u8>(1).await;
    assert_error(pinned, ErrorKind::OutOfMemory, &["bytes"]);

    // A fill of wide elements starts with an upload.
    let wide = device.alloc_from([[0u32; 3]; 5]).await?;
    stream.fill(&wide, [1, 2, 3])?;
    assert_eq!(stream.download(&wide)?.await?, [[1, 2, 3]; 5]);

    // A sandbox may refuse to pin with another error.
    sim::control().fail_call("cuMemHostAlloc", 1, cuda_sim::code::NOT_SUPPORTED);
    stream.upload(&wide, [[4; 3]; 5])?;
    assert_eq!(stream.download(&wide)?.await?, [[4; 3]; 5]);
    Ok(())
}

async fn neighbouring_slices_of_one_buffer_can_be_copied(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc_from([0u16, 0, 1, 2, 0, 0]).await?;
    let stream = device.stream();
    stream.copy_to(&data.slice(2..4)?, &data.slice(4..)?)?;
    stream.copy_to(&data.slice(2..4)?, &data.slice(..2)?)?;
    assert_eq!(stream.download(&data)?.await?, [1, 2, 1, 2, 1, 2]);
    Ok(())
}

async fn copy_works_between_platforms_on_any_stream(cx: Context) -> Outcome {
    let devices = [
        cx.device().await?,
        other_device().await?,
        other_device().await?,
    ];
    for (salt, len) in [(0, 5), (1, LARGE)] {
        let data = bytes(len, salt);
        for owner in &devices {
            let stream = owner.stream();
            let start = devices[0].alloc_from(data.clone()).await?;
            let there = devices[1].alloc(len + 2).await?;
            let back = devices[0].alloc(len + 2).await?;
            stream.copy_to(&start, &there.slice(1..len + 1)?)?;
            stream.copy_to(&there, &back)?;
            stream.copy_to(&back.slice(1..len + 1)?, &start)?;
            assert_same(&read(&devices[0], &back).await?, &framed(&[0], &data));
            stream.synchronize().await?;
        }
    }
    Ok(())
}

async fn check_fill<T>(device: &Device, value: T) -> Result<()>
where
    T: bytemuck::Pod + Send + Sync + PartialEq + Debug,
{
    let stream = device.stream();
    for len in [1, 2, 7, 1000, 70_001] {
        // The slice starts at an address that is as unaligned as the type allows.
        let bytes = device
            .alloc::<u8>(align_of::<T>() + (len + 2) * size_of::<T>())
            .await?;
        let data = bytes.slice(align_of::<T>()..)?.cast::<T>()?;
        stream.fill(&data.slice(1..=len)?, value)?;
        assert_same(
            &stream.download(&data)?.await?,
            &framed(&[T::zeroed()], &vec![value; len]),
        );
    }
    Ok(())
}

async fn fill_takes_elements_of_any_size(cx: Context) -> Outcome {
    let device = cx.device().await?;
    check_fill(&device, 0xa1u8).await?;
    check_fill(&device, 0xa1b2u16).await?;
    check_fill(&device, [1u8, 2]).await?;
    check_fill(&device, [1u8, 2, 3]).await?;
    check_fill(&device, [7u8; 3]).await?;
    check_fill(&device, 0xa1b2_c3d4u32).await?;
    check_fill(&device, [1u8, 2, 3, 4]).await?;
    check_fill(&device, [1u16, 2, 3]).await?;
    check_fill(&device, [1u8, 2, 3, 4, 5, 6, 7]).await?;
    check_fill(&device, -1.25f64).await?;
    check_fill(&device, [1u32, 2, 1]).await?;
    check_fill(&device, u128::MAX / 7).await?;
    check_fill(
        &device,
        std::array::from_fn::<u8, 31, _>(|index| index as u8),
    )
    .await?;
    Ok(check_fill(
        &device,
        std::array::from_fn::<u64, 32, _>(|index| index as u64),
    )
    .await?)
}

async fn fill_keeps_the_bits_of_a_float(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<f32>(3).await?;
    for bits in [0x8000_0000, 0x7fc0_1234, 1] {
        device.stream().fill(&data, f32::from_bits(bits))?;
        assert_eq!(read(&device, &data.cast::<u32>()?).await?, [bits; 3]);
    }
    Ok(())
}
