//! Allocation, slices and casts.

use crate::harness::{Context, Outcome, cases};
use crate::kernels::Steps;
use crate::support::{assert_same, eventually, pattern, read};

cases![
    new_memory_reads_as_zeros_also_when_recycled,
    cancelled_first_user_does_not_undo_the_zeroing,
    alloc_from_takes_any_owner_of_a_slice,
    clones_and_slices_are_the_same_memory,
    every_form_of_range_counts_elements,
    cast_keeps_the_bytes,
    empty_buffers_work_everywhere,
    statistics_follow_allocations,
];

async fn new_memory_reads_as_zeros_also_when_recycled(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for len in [1, 3, 255, 256, 257, 250, 4097, 1 << 20, (1 << 20) - 1, 1] {
        for _ in 0..2 {
            let data = device.alloc::<u8>(len).await?;
            assert_eq!(data.len(), len);
            assert_same(&read(&device, &data).await?, &vec![0; len]);
            device.stream().fill(&data, 0xff)?.await?;
        }
    }
    Ok(())
}

async fn cancelled_first_user_does_not_undo_the_zeroing(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for _ in 0..20 {
        drop(device.alloc_from([0xffu8; 4096]).await?);
        let data = device.alloc::<u8>(4096).await?;
        let first = device.stream();
        first.download(&data)?;
        first.cancel();
        assert_same(&read(&device, &data).await?, &[0; 4096]);
    }
    Ok(())
}

async fn alloc_from_takes_any_owner_of_a_slice(cx: Context) -> Outcome {
    static FOREVER: [u16; 3] = [1, 2, 3];
    let device = cx.device().await?;
    for buffer in [
        device.alloc_from(FOREVER).await?,
        device.alloc_from(&FOREVER).await?,
        device.alloc_from(FOREVER.to_vec()).await?,
        device.alloc_from(Box::<[u16]>::from(FOREVER)).await?,
        device
            .alloc_from(std::sync::Arc::<[u16]>::from(FOREVER))
            .await?,
    ] {
        assert_eq!(read(&device, &buffer).await?, FOREVER);
    }
    Ok(())
}

async fn clones_and_slices_are_the_same_memory(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc::<u32>(6).await?;
    let stream = device.stream();
    stream.fill(&data.clone(), 1)?;
    steps.advance(&stream, &data.slice(1..5)?.slice(1..3)?, 0)?;
    assert_eq!(stream.download(&data)?.await?, [1, 1, 31, 31, 1, 1]);
    Ok(())
}

async fn every_form_of_range_counts_elements(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc_from([0u64, 1, 2, 3]).await?;
    for (slice, expected) in [
        (data.slice(..)?, 0..4),
        (data.slice(1..)?, 1..4),
        (data.slice(..2)?, 0..2),
        (data.slice(..=2)?, 0..3),
        (data.slice(1..=3)?, 1..4),
        (data.slice(4..)?, 4..4),
    ] {
        assert_eq!(slice.len(), expected.clone().count());
        assert_eq!(read(&device, &slice).await?, Vec::from_iter(expected));
    }
    Ok(())
}

async fn cast_keeps_the_bytes(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let host = pattern(12, 1);
    let data = device.alloc_from(host.clone()).await?;
    assert_eq!(
        read(&device, &data.cast::<u8>()?).await?,
        bytemuck::cast_slice::<_, u8>(&host)
    );
    let triples = data.slice(1..7)?.cast::<[u32; 3]>()?;
    assert_eq!(
        read(&device, &triples.slice(1..)?).await?.as_flattened(),
        &host[4..7]
    );

    device
        .stream()
        .fill(&data.slice(2..4)?.cast::<f32>()?, 1.0)?;
    assert_eq!(
        read(&device, &data.slice(2..4)?).await?,
        [1f32.to_bits(); 2]
    );
    Ok(())
}

async fn empty_buffers_work_everywhere(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let full = device.alloc_from([1u32, 2]).await?;
    let stream = device.stream();
    let empties = [
        device.alloc(0).await?,
        device.alloc_from(Vec::new()).await?,
        full.slice(1..1)?,
    ];
    for empty in empties {
        assert_eq!(
            (
                empty.len(),
                empty.slice(..)?.len(),
                empty.cast::<u8>()?.len()
            ),
            (0, 0, 0)
        );
        stream.fill(&empty, 9)?.await?;
        stream.copy_to(&empty, &empty)?.await?;
        steps.advance(&stream, &empty, 9)?.await?;
        assert!(stream.upload(&empty, Vec::new())?.await?.is_empty());
        assert!(stream.download_into(&empty, Vec::new())?.await?.is_empty());
        assert!(stream.download(&empty)?.await?.is_empty());
    }
    assert_eq!(stream.download(&full)?.await?, [1, 2]);
    Ok(())
}

async fn statistics_follow_allocations(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (small, large) = (
        device.alloc::<u32>(1024).await?,
        device.alloc::<u8>(8192).await?,
    );
    let _slice = small.slice(..1)?;
    let stats = device.memory_stats();
    assert_eq!(
        (stats.in_use(), stats.count(), stats.peak()),
        (12288, 2, 12288)
    );

    drop((small, large));
    eventually("one buffer is freed", || device.memory_stats().count() == 1).await;
    let stats = device.memory_stats();
    assert_eq!((stats.in_use(), stats.peak()), (4096, 12288));
    assert!(stats.cached() >= 8192, "{stats:?}");
    device.trim().await?;
    assert_eq!(device.memory_stats().cached(), 0);
    Ok(())
}
