//! Operations on overlapping bytes, not both reads, run in call order across streams.

use futures::future::try_join_all;
use stream_executor::{Arg, Buffer, Completion, Device, Kernel, LaunchDims, Result, Stream};

use crate::harness::{Context, Outcome, cases, pocl};
use crate::kernels::{Steps, Trouble, plain, stepped};
use crate::support::{Gate, assert_pending, assert_same, other_device, pattern, read, settle};

cases![
    each_pair_of_accesses_is_ordered_unless_both_read,
    only_overlapping_slices_are_ordered,
    cast_view_conflicts_by_bytes,
    read_on_another_stream_waits_for_a_slow_write,
    write_on_another_stream_waits_for_a_slow_read,
    write_waits_for_every_reader,
    read_waits_for_every_writer_of_its_parts,
    read_waits_for_a_wide_write_under_a_narrow_one,
    steps_from_many_streams_apply_in_call_order,
    crossed_dependencies_do_not_deadlock,
    conflicts_are_ordered_across_platforms,
    as_read_and_as_write_override_the_signature,
    struct_argument_is_ordered_by_what_it_declares.prepare(pocl::use_svm),
    long_chain_of_conflicts_drains,
];

#[derive(Clone, Copy, Debug)]
enum Access {
    Download,
    CopyFrom,
    KernelRead,
    Upload,
    Fill,
    CopyTo,
    KernelWrite,
}

impl Access {
    const ALL: [Self; 7] = [
        Self::Download,
        Self::CopyFrom,
        Self::KernelRead,
        Self::Upload,
        Self::Fill,
        Self::CopyTo,
        Self::KernelWrite,
    ];

    fn is_read(self) -> bool {
        matches!(self, Self::Download | Self::CopyFrom | Self::KernelRead)
    }

    async fn queue(
        self,
        device: &Device,
        steps: &Steps,
        on: &Stream,
        data: &Buffer<u32>,
    ) -> Result<()> {
        let own = device.alloc::<u32>(data.len()).await?;
        match self {
            Self::Download => on.download(data).map(drop),
            Self::CopyFrom => on.copy_to(data, &own).map(drop),
            Self::KernelRead => steps.blend(on, data, &own).map(drop),
            Self::Upload => on.upload(data, vec![1; data.len()]).map(drop),
            Self::Fill => on.fill(data, 2).map(drop),
            Self::CopyTo => on.copy_to(&own, data).map(drop),
            Self::KernelWrite => steps.advance(on, data, 3).map(drop),
        }
    }
}

/// Checks that each of `held` waits for `gate`, and that none of `free` does.
async fn assert_held(
    gate: Gate,
    mut held: Vec<Completion<()>>,
    free: Vec<Completion<()>>,
) -> Outcome {
    try_join_all(free).await?;
    settle().await;
    held.iter_mut().for_each(assert_pending);
    gate.open();
    try_join_all(held).await?;
    Ok(())
}

async fn each_pair_of_accesses_is_ordered_unless_both_read(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    for first in Access::ALL {
        println!("behind {first:?}");
        let gated = device.stream();
        let gate = Gate::on(&gated)?;
        let (mut held, mut free) = (Vec::new(), Vec::new());
        for second in Access::ALL {
            let (data, other) = (device.alloc(8).await?, device.stream());
            first.queue(&device, &steps, &gated, &data).await?;
            second.queue(&device, &steps, &other, &data).await?;
            match first.is_read() && second.is_read() {
                true => free.push(other.synchronize()),
                false => held.push(other.synchronize()),
            }
        }
        assert_held(gate, held, free).await?;
    }
    Ok(())
}

async fn only_overlapping_slices_are_ordered(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let gated = device.stream();
    let gate = Gate::on(&gated)?;
    let (mut held, mut free) = (Vec::new(), Vec::new());
    for start in 0..=8 {
        for end in start..=8 {
            let data = device.alloc::<u8>(8).await?;
            gated.fill(&data.slice(1..7)?.slice(2..5)?, 1)?;
            let fill = device.stream().fill(&data.slice(start..end)?, 2)?;
            match (start..end).any(|index| (3..6).contains(&index)) {
                true => held.push(fill),
                false => free.push(fill),
            }
        }
    }
    assert_held(gate, held, free).await
}

async fn cast_view_conflicts_by_bytes(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let words = device.alloc::<u32>(3).await?;
    let bytes = words.cast::<u8>()?;
    let gated = device.stream();
    let gate = Gate::on(&gated)?;
    gated.fill(&words.slice(1..2)?, u32::MAX)?;

    let clear = |index: usize| device.stream().fill(&bytes.slice(index..index + 1)?, 0);
    assert_held(gate, vec![clear(4)?, clear(7)?], vec![clear(3)?, clear(8)?]).await?;
    assert_eq!(read(&device, &words).await?, [0, 0x00ff_ff00, 0]);
    Ok(())
}

async fn read_on_another_stream_waits_for_a_slow_write(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let fresh = device.alloc_from(pattern(16, 1)).await?;
    // The write is first still with the scheduler, then already with the device.
    for head_start in [false, true] {
        let (data, copy) = (device.alloc(16).await?, device.alloc(16).await?);
        trouble.slow_copy(&device.stream(), 100, &fresh, &data)?;
        if head_start {
            settle().await;
        }
        device.stream().copy_to(&data, &copy)?;
        assert_eq!(read(&device, &data).await?, pattern(16, 1));
        assert_eq!(read(&device, &copy).await?, pattern(16, 1));
    }
    Ok(())
}

async fn write_on_another_stream_waits_for_a_slow_read(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    for head_start in [false, true] {
        let (data, copy) = (device.alloc_from([1, 2]).await?, device.alloc(2).await?);
        trouble.slow_copy(&device.stream(), 100, &data, &copy)?;
        if head_start {
            settle().await;
        }
        device.stream().fill(&data.slice(..1)?, 8)?;
        device.stream().upload(&data.slice(1..)?, [9])?;
        assert_eq!(read(&device, &data).await?, [8, 9]);
        assert_eq!(read(&device, &copy).await?, [1, 2]);
    }
    Ok(())
}

async fn write_waits_for_every_reader(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc_from([1u32; 8]).await?;
    for slowest in 0..4 {
        let mut gates = Vec::new();
        for index in 0..4 {
            let reader = device.stream();
            gates.push(Gate::on(&reader)?);
            reader.download(&data.slice(index..index + 4)?)?;
        }
        let write = device.stream().fill(&data, 2)?;
        let last = gates.remove(slowest);
        drop(gates);
        assert_held(last, vec![write], vec![]).await?;
    }
    Ok(())
}

async fn read_waits_for_every_writer_of_its_parts(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for slowest in 0..4 {
        let data = device.alloc::<u32>(4).await?;
        let mut gates = Vec::new();
        for index in 0..4 {
            let writer = device.stream();
            gates.push(Gate::on(&writer)?);
            writer.fill(&data.slice(index..index + 1)?, index as u32 + 1)?;
        }
        let reader = device.stream();
        let download = reader.download(&data)?;
        let last = gates.remove(slowest);
        drop(gates);
        assert_held(last, vec![reader.synchronize()], vec![]).await?;
        assert_eq!(download.await?, [1, 2, 3, 4]);
    }
    Ok(())
}

async fn read_waits_for_a_wide_write_under_a_narrow_one(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(3).await?;
    let gated = device.stream();
    let gate = Gate::on(&gated)?;
    gated.fill(&data, 1)?;
    device.stream().fill(&data.slice(1..2)?, 2)?;
    let parts = (0..3).map(|index| device.stream().download(&data.slice(index..index + 1)?));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    settle().await;
    gate.open();
    assert_eq!(try_join_all(parts).await?, [[1], [2], [1]]);
    Ok(())
}

async fn steps_from_many_streams_apply_in_call_order(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc::<u32>(300).await?;
    let streams = [(); 13].map(|()| device.stream());
    for salt in 0..1000 {
        steps.advance(&streams[salt as usize * 5 % 13], &data, salt)?;
    }
    assert_same(
        &read(&device, &data).await?,
        &[(0..1000).fold(0, stepped); 300],
    );
    Ok(())
}

/// Two threads queue launches that each read what the other's write. Unless a call takes its place
/// and all its conflicts in one step, two of them end up waiting for each other.
async fn crossed_dependencies_do_not_deadlock(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let (a, b) = (device.alloc::<u32>(1).await?, device.alloc(1).await?);
    let threads = [(a.clone(), b.clone()), (b, a.clone())].map(|(from, to)| {
        let (steps, stream) = (steps.clone(), device.stream());
        tokio::task::spawn_blocking(move || {
            (0..2000).try_for_each(|_| steps.blend(&stream, &from, &to).map(drop))?;
            stream.record()
        })
    });
    for thread in threads {
        thread.await??.await?;
    }
    assert_eq!(read(&device, &a).await?, [0]);
    Ok(())
}

async fn conflicts_are_ordered_across_platforms(cx: Context) -> Outcome {
    let (device, other) = (cx.device().await?, other_device().await?);
    let (here, there) = (device.alloc::<u32>(2).await?, other.alloc(2).await?);
    let gated = other.stream();
    let gate = Gate::on(&gated)?;
    gated.fill(&there, 1)?;

    let copy = device.stream().copy_to(&there, &here)?;
    let overwrite = other.stream().fill(&there, 2)?;
    let download = device.stream().download(&here)?;
    assert_held(gate, vec![copy, overwrite], vec![]).await?;
    assert_eq!(download.await?, [1, 1]);
    assert_eq!(read(&other, &there).await?, [2, 2]);
    Ok(())
}

async fn as_read_and_as_write_override_the_signature(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let blend = plain(&device, "blend").await?;
    let (from, to) = (device.alloc::<u32>(1).await?, device.alloc::<u32>(1).await?);
    let gated = device.stream();
    let gate = Gate::on(&gated)?;
    // SAFETY: with a length of 0 the kernel touches nothing.
    unsafe { gated.launch(&blend, (1, 1), (0u32, from.as_write(), to.as_read()))? };

    let (held, free) = (device.stream(), device.stream());
    held.download(&from)?;
    free.download(&to)?;
    assert_held(gate, vec![held.synchronize()], vec![free.synchronize()]).await
}

#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(C)]
struct Scaling {
    from: u64,
    to: u64,
    n: u32,
    factor: u32,
}

async fn address(device: &Device, address_of: &Kernel, buffer: &Buffer<u32>) -> Result<u64> {
    let out = device.alloc::<u64>(1).await?;
    // SAFETY: the kernel writes one element of `out`.
    unsafe { device.stream().launch(address_of, (1, 1), (buffer, &out))? };
    Ok(read(device, &out).await?[0])
}

async fn struct_argument_is_ordered_by_what_it_declares(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (scale, address_of) = (
        plain(&device, "scale").await?,
        plain(&device, "address_of").await?,
    );
    let (from, to) = (device.alloc_from([1, 2, 3]).await?, device.alloc(3).await?);
    let job = Scaling {
        from: address(&device, &address_of, &from).await?,
        to: address(&device, &address_of, &to).await?,
        n: 3,
        factor: 10,
    };
    let gated = device.stream();
    let gate = Gate::on(&gated)?;
    let args = vec![Arg::new(job).reads(&from).writes(&to)];
    // SAFETY: the struct points at the two buffers it declares, which have `n` elements.
    unsafe { gated.launch(&scale, LaunchDims::for_len(3), args)? };

    let (reader, result_reader) = (device.stream(), device.stream());
    reader.download(&from)?;
    let result = result_reader.download(&to)?;
    let held = vec![device.stream().fill(&from, 0)?, result_reader.synchronize()];
    drop((from, to));
    assert_held(gate, held, vec![reader.synchronize()]).await?;
    assert_eq!(result.await?, [10, 20, 30]);
    Ok(())
}

/// Long enough that a recursive walk or drop of the dependencies overflows the stack.
async fn long_chain_of_conflicts_drains(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let streams = [device.stream(), device.stream()];
    let gate = Gate::on(&streams[0])?;
    for value in 0..30_000 {
        streams[value as usize % 2].fill(&data, value)?;
    }
    gate.open();
    assert_eq!(read(&device, &data).await?, [29_999]);
    Ok(())
}
