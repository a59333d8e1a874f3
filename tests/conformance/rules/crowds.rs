//! Conflicts among far more streams than native queues, which the scheduler orders through joins.
//! The rules are the same as among two.

use futures::future::try_join_all;
use stream_executor::{Buffer, Completion, Device, ErrorKind, Platform, Result, Stream};

use crate::harness::{Context, Outcome, cases};
use crate::kernels::{Steps, stepped};
use crate::support::{Gate, assert_error, assert_pending, read, settle};

cases![
    readers_wait_for_the_last_of_many_writers_and_for_no_other,
    writers_of_slices_wait_for_the_last_of_many_readers,
    one_failed_writer_among_many_poisons_only_its_slice,
    cancelled_reader_among_many_fails_no_other_and_lets_no_writer_overtake,
    launch_that_reads_all_and_writes_a_part_does_not_wait_for_itself,
    forced_shutdown_of_one_reader_leaves_the_others_waiting,
];

const CROWD: usize = 100;

/// A buffer, and a stream for each element that is to write its index there once its gate opens.
async fn held_writers(device: &Device) -> Result<(Buffer<u32>, Vec<Gate>)> {
    let (data, mut gates) = (device.alloc(CROWD).await?, Vec::new());
    for index in 0..CROWD {
        let stream = device.stream();
        gates.push(Gate::on(&stream)?);
        stream.fill(&data.slice(index..=index)?, index as u32)?;
    }
    Ok((data, gates))
}

fn indices(count: usize) -> Vec<u32> {
    Vec::from_iter(0..count as u32)
}

/// A stream for each of a crowd, which downloads `data`.
fn readers(device: &Device, data: &Buffer<u32>) -> Result<Vec<(Stream, Completion<Vec<u32>>)>> {
    let reader = |stream: Stream| Ok((stream.clone(), stream.download(data)?));
    (0..CROWD).map(|_| reader(device.stream())).collect()
}

async fn readers_wait_for_the_last_of_many_writers_and_for_no_other(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, mut gates) = held_writers(&device).await?;
    let last = cx.seed as usize % CROWD;
    let mut whole = readers(&device, &data)?;
    let before = device.stream().download(&data.slice(..last)?)?;

    let gate = gates.remove(last);
    drop(gates);
    assert_eq!(before.await?, indices(last));
    settle().await;
    whole.iter_mut().for_each(|(_, read)| assert_pending(read));
    gate.open();
    for (_, download) in whole {
        assert_eq!(download.await?, indices(CROWD));
    }
    Ok(())
}

async fn writers_of_slices_wait_for_the_last_of_many_readers(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc_from(indices(CROWD)).await?;
    let (mut gates, mut downloads, mut fills) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..CROWD {
        let stream = device.stream();
        gates.push(Gate::on(&stream)?);
        downloads.push(stream.download(&data)?);
    }
    for index in 0..CROWD {
        fills.push(device.stream().fill(&data.slice(index..=index)?, 7)?);
    }

    let gate = gates.remove(cx.seed as usize % CROWD);
    drop(gates);
    settle().await;
    fills.iter_mut().for_each(assert_pending);
    gate.open();
    assert_eq!(try_join_all(downloads).await?, vec![indices(CROWD); CROWD]);
    assert_eq!(read(&device, &data).await?, [7; CROWD]);
    Ok(())
}

async fn one_failed_writer_among_many_poisons_only_its_slice(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, mut gates) = held_writers(&device).await?;
    let failing = cx.seed as usize % CROWD;
    let whole = readers(&device, &data)?;
    let before = device.stream().download(&data.slice(..failing)?)?;

    gates.remove(failing).fail("one of many");
    drop(gates);
    for (_, download) in whole {
        assert_error(download.await, ErrorKind::Callback, &["one of many"]);
    }
    assert_eq!(before.await?, indices(failing));
    let later = read(&device, &data).await;
    assert_error(later, ErrorKind::Callback, &["one of many"]);
    let cured = data.slice(failing..=failing)?;
    device.stream().fill(&cured, failing as u32)?;
    assert_eq!(read(&device, &data).await?, indices(CROWD));
    Ok(())
}

async fn cancelled_reader_among_many_fails_no_other_and_lets_no_writer_overtake(
    cx: Context,
) -> Outcome {
    let device = cx.device().await?;
    let (data, gates) = held_writers(&device).await?;
    let mut whole = readers(&device, &data)?;
    let mut fill = device.stream().fill(&data.slice(..1)?, 7)?;

    let (first, download) = whole.remove(0);
    first.cancel();
    assert_error(download.await, ErrorKind::Cancelled, &[]);
    settle().await;
    assert_pending(&mut fill);
    drop(gates);
    for (_, download) in whole {
        assert_eq!(download.await?, indices(CROWD));
    }
    Ok(fill.await?)
}

async fn launch_that_reads_all_and_writes_a_part_does_not_wait_for_itself(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let (data, gates) = held_writers(&device).await?;
    // Each adds its own element into itself, with a claim to read all the others too.
    for index in 0..CROWD {
        let (rest, own) = (data.slice(index..)?, data.slice(index..=index)?);
        steps.blend(&device.stream(), &rest, &own)?;
    }
    drop(gates);
    let expected = Vec::from_iter(indices(CROWD).into_iter().map(|at| stepped(at, at)));
    assert_eq!(read(&device, &data).await?, expected);
    Ok(())
}

/// The join is made for the first reader, which is of another platform, but is not that one's.
async fn forced_shutdown_of_one_reader_leaves_the_others_waiting(cx: Context) -> Outcome {
    let (device, platform) = (cx.device().await?, Platform::host(1)?);
    let other = platform.device(0).await?;
    let (data, gates) = held_writers(&device).await?;
    let copy = other.stream().copy_to(&data, &other.alloc(CROWD).await?)?;
    let download = device.stream().download(&data)?;

    platform.force_shutdown().await?;
    assert_error(copy.await, ErrorKind::Cancelled, &[]);
    drop(gates);
    assert_eq!(download.await?, indices(CROWD));
    Ok(())
}
