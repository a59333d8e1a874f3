//! Bytes that failed work should have written cannot be read until they are overwritten.

use stream_executor::{Buffer, Device, ErrorKind, LaunchDims, Result, Stream, StreamConfig};

use crate::harness::{Context, Outcome, cases};
use crate::kernels::{Steps, plain, stepped};
use crate::support::{Gate, assert_error, failure_of, other_device, read};

cases![
    every_kind_of_skipped_write_poisons,
    every_kind_of_read_of_poison_fails_and_fails_its_stream,
    read_queued_before_the_failure_fails_too,
    poison_covers_exactly_the_bytes_of_the_write,
    every_kind_of_overwrite_cures,
    partial_overwrite_cures_only_its_part,
    overwrite_queued_before_the_failure_cures,
    poison_spreads_through_copies_and_kernels,
    failed_read_poisons_nothing_and_fails_no_writer,
    read_before_the_failed_write_is_unharmed,
    recycled_memory_is_not_poisoned,
    error_names_the_argument_the_writer_and_its_stream,
    error_of_a_long_chain_names_its_two_ends,
    error_names_the_one_failed_writer_of_a_crowd,
    failed_event_is_no_poison,
    scratch_ignores_poison_on_a_stream_and_in_a_graph,
];

const CAUSE: &str = "the writer failed";

/// Queues `work` behind a failure, and waits until it has been skipped.
async fn skip<T>(device: &Device, work: impl FnOnce(&Stream) -> Result<T>) -> Outcome {
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    work(&stream)?;
    gate.fail(CAUSE);
    assert_error(stream.synchronize().await, ErrorKind::Callback, &[CAUSE]);
    Ok(())
}

async fn poisoned(device: &Device, len: usize) -> Outcome<Buffer<u32>> {
    let data = device.alloc(len).await?;
    skip(device, |stream| stream.fill(&data, 1)).await?;
    Ok(data)
}

/// For each element, its value, or `None` if it is poisoned.
async fn survey(device: &Device, data: &Buffer<u32>) -> Outcome<Vec<Option<u32>>> {
    let mut elements = Vec::new();
    for index in 0..data.len() {
        elements.push(match read(device, &data.slice(index..index + 1)?).await {
            Ok(values) => Some(values[0]),
            failed => {
                assert_error(failed, ErrorKind::Callback, &[CAUSE]);
                None
            }
        });
    }
    Ok(elements)
}

async fn every_kind_of_skipped_write_poisons(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc::<u32>(5).await?;
    let at = |index: usize| data.slice(index..index + 1);
    skip(&device, |stream| {
        stream.fill(&at(0)?, 1)?;
        stream.upload(&at(1)?, [1])?;
        stream.copy_to(&at(4)?, &at(2)?)?;
        steps.blend(stream, &at(4)?, &at(3)?)
    })
    .await?;
    assert_eq!(
        survey(&device, &data).await?,
        [None, None, None, None, Some(0)]
    );
    Ok(())
}

async fn every_kind_of_read_of_poison_fails_and_fails_its_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let (data, out) = (poisoned(&device, 1).await?, device.alloc(1).await?);
    let streams = [(); 5].map(|()| device.stream());
    let results = [
        streams[0].download(&data)?.await.map(drop),
        streams[1].download_into(&data, [0])?.await.map(drop),
        streams[2].copy_to(&data, &out)?.await,
        steps.advance(&streams[3], &data, 1)?.await,
        steps
            .blend(&streams[4], &data, &device.alloc(1).await?)?
            .await,
    ];
    for (result, stream) in results.into_iter().zip(streams) {
        assert_error(result, ErrorKind::Callback, &[CAUSE]);
        assert_error(
            failure_of(stream.fill(&out, 0)).await,
            ErrorKind::Callback,
            &[CAUSE],
        );
    }
    Ok(())
}

async fn read_queued_before_the_failure_fails_too(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(4).await?;
    let writer = device.stream();
    let gate = Gate::on(&writer)?;
    writer.fill(&data.slice(3..)?, 1)?;
    let touching = device.stream().download(&data)?;
    let beside = device.stream().download(&data.slice(..3)?)?;
    // A cure that comes later in call order is too late for the read.
    let cure = device.stream().fill(&data, 2)?;
    gate.fail(CAUSE);
    cure.await?;
    assert_error(touching.await, ErrorKind::Callback, &[CAUSE]);
    assert_eq!(beside.await?, [0; 3]);
    Ok(())
}

async fn poison_covers_exactly_the_bytes_of_the_write(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc_from([7u32; 4]).await?;
    let bytes = data.cast::<u8>()?;
    skip(&device, |stream| stream.fill(&bytes.slice(7..9)?, 1)).await?;
    assert_eq!(
        survey(&device, &data).await?,
        [Some(7), None, None, Some(7)]
    );
    assert_eq!(read(&device, &bytes.slice(4..7)?).await?, [7, 0, 0]);
    assert!(read(&device, &bytes.slice(8..8)?).await?.is_empty());
    Ok(())
}

async fn every_kind_of_overwrite_cures(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = poisoned(&device, 4).await?;
    let stream = device.stream();
    stream.fill(&data.slice(0..1)?, 1)?;
    stream.upload(&data.slice(1..2)?, [2])?;
    stream.copy_to(&device.alloc_from([3]).await?, &data.slice(2..3)?)?;
    let elsewhere = other_device().await?.alloc_from([4]).await?;
    stream.copy_to(&elsewhere, &data.slice(3..4)?)?;
    assert_eq!(stream.download(&data)?.await?, [1, 2, 3, 4]);
    Ok(())
}

async fn partial_overwrite_cures_only_its_part(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = poisoned(&device, 4).await?;
    device.stream().fill(&data.slice(1..3)?, 5)?.await?;
    assert_eq!(
        survey(&device, &data).await?,
        [None, Some(5), Some(5), None]
    );
    Ok(())
}

async fn overwrite_queued_before_the_failure_cures(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(3).await?;
    let (writer, curer) = (device.stream(), device.stream());
    let gate = Gate::on(&writer)?;
    writer.fill(&data, 1)?;
    curer.fill(&data.slice(1..)?, 2)?;
    let cured = curer.download(&data.slice(1..)?)?;
    gate.fail(CAUSE);
    assert_eq!(cured.await?, [2, 2]);
    assert_eq!(survey(&device, &data).await?, [None, Some(2), Some(2)]);
    Ok(())
}

async fn poison_spreads_through_copies_and_kernels(cx: Context) -> Outcome {
    let (device, other) = (cx.device().await?, other_device().await?);
    let steps = Steps::load(&device).await?;
    let source = poisoned(&device, 1).await?;
    let (blended, copied) = (device.alloc(1).await?, other.alloc(2).await?);
    steps.blend(&device.stream(), &source, &blended)?;
    other.stream().copy_to(&blended, &copied.slice(..1)?)?;
    assert_eq!(survey(&other, &copied).await?, [None, Some(0)]);
    Ok(())
}

async fn failed_read_poisons_nothing_and_fails_no_writer(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc_from([1u32, 1]).await?;
    let reader = device.stream();
    let gate = Gate::on(&reader)?;
    reader.download(&data)?;
    let writer = steps.advance(&device.stream(), &data.slice(..1)?, 1)?;
    gate.fail(CAUSE);
    writer.await?;
    assert_eq!(read(&device, &data).await?, [32, 1]);
    Ok(())
}

async fn read_before_the_failed_write_is_unharmed(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc_from([3u32]).await?;
    let (reader, writer) = (device.stream(), device.stream());
    let (reader_gate, writer_gate) = (Gate::on(&reader)?, Gate::on(&writer)?);
    let earlier = reader.download(&data)?;
    writer.fill(&data, 4)?;
    writer_gate.fail(CAUSE).await.unwrap_err();
    reader_gate.open();
    assert_eq!(earlier.await?, [3]);
    assert_eq!(survey(&device, &data).await?, [None]);
    Ok(())
}

async fn recycled_memory_is_not_poisoned(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for _ in 0..20 {
        drop(poisoned(&device, 64).await?);
        assert_eq!(
            read(&device, &device.alloc::<u32>(64).await?).await?,
            [0; 64]
        );
    }
    Ok(())
}

async fn error_names_the_argument_the_writer_and_its_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let (weights, scratch) = (device.alloc(4).await?, device.alloc(4).await?);
    let writer = device.stream_with(StreamConfig::new().label("request 7"));
    let _gate = Gate::on(&writer)?;
    writer.fill(&device.alloc::<u32>(1).await?, 1)?;
    let skipped = steps.advance(&writer, &scratch, 1)?;
    writer.cancel();
    assert!(!assert_error(skipped.await, ErrorKind::Cancelled, &[]).is_poison());

    let (reader, id) = (device.stream(), writer.id());
    let error = steps.blend(&reader, &weights, &scratch)?.await.unwrap_err();
    assert_eq!(
        error.to_string(),
        format!(
            "launch of `blend` on stream {} of {device}: argument 3 is poisoned, because the launch of \
             `advance` on stream {id} \"request 7\" of {device} should have written it, and failed: \
             the stream on {device} was cancelled",
            reader.id()
        )
    );
    assert!(error.is_poison() && error.kind() == ErrorKind::Cancelled);
    assert!(
        reader
            .synchronize()
            .await
            .is_err_and(|error| error.is_poison())
    );
    Ok(())
}

async fn error_of_a_long_chain_names_its_two_ends(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (steps, data) = (Steps::load(&device).await?, poisoned(&device, 1).await?);
    for _ in 0..50 {
        assert!(steps.advance(&device.stream(), &data, 1)?.await.is_err());
    }
    let words = [
        "its source is poisoned",
        "the launch of `advance`",
        "began with the fill",
        CAUSE,
    ];
    let error = assert_error(read(&device, &data).await, ErrorKind::Callback, &words);
    assert!(error.to_string().len() < 300, "{error}");
    assert!(std::error::Error::source(&error).is_some_and(|source| source.to_string() == CAUSE));
    Ok(())
}

async fn error_names_the_one_failed_writer_of_a_crowd(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, mut gates) = (device.alloc::<u32>(30).await?, Vec::new());
    for at in 0..data.len() {
        let stream = device.stream_with(StreamConfig::new().label(format!("writer {at}")));
        gates.push(Gate::on(&stream)?);
        stream.fill(&data.slice(at..=at)?, 1)?;
    }
    let download = device.stream().download(&data)?;
    gates.remove(11).fail(CAUSE);
    drop(gates);
    let words = [
        "download on",
        "its source is poisoned",
        "the fill on",
        "\"writer 11\"",
        CAUSE,
    ];
    assert_error(download.await, ErrorKind::Callback, &words);
    Ok(())
}

async fn failed_event_is_no_poison(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (producer, consumer) = (device.stream(), device.stream());
    let gate = Gate::on(&producer)?;
    consumer.wait(&producer.record()?)?;
    gate.fail(CAUSE);
    let error = assert_error(consumer.synchronize().await, ErrorKind::Callback, &[]);
    assert_eq!(
        (error.is_poison(), error.to_string()),
        (false, CAUSE.to_owned())
    );
    Ok(())
}

async fn scratch_ignores_poison_on_a_stream_and_in_a_graph(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (advance, scratch) = (
        plain(&device, "advance").await?,
        device.alloc_from([1u32, 2]).await?,
    );
    let (dims, args) = (LaunchDims::for_len(1), || {
        (1u32, 5u32, scratch.as_scratch())
    });
    let mut builder = device.graph();
    // SAFETY: the kernel touches the first element.
    unsafe { builder.launch(&advance, dims, args())? };
    let (graph, mut expected) = (builder.build().await?, 1);
    for in_graph in [false, true] {
        skip(&device, |stream| stream.fill(&scratch, 9)).await?;
        let stream = device.stream();
        match in_graph {
            true => stream.replay(&graph)?,
            // SAFETY: as above.
            false => unsafe { stream.launch(&advance, dims, args())? },
        };
        expected = stepped(expected, 5);
        assert_eq!(read(&device, &scratch).await?, [expected, 2]);
    }
    // Scratch is written, so a launch on it that is skipped poisons it.
    skip(&device, |stream| stream.replay(&graph)).await?;
    assert_eq!(survey(&device, &scratch).await?, [None; 2]);
    Ok(())
}
