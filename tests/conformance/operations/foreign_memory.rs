//! Memory that the library has not allocated: borrowed, registered, or read in place.

use std::io::Write;
use std::sync::Arc;

use memmap2::Mmap;
use stream_executor::{Buffer, Device, ErrorKind, LaunchDims, Rect};

use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::kernels::{Steps, Trouble, plain, stepped};
use crate::model::{Several, several};
use crate::support::{
    Gate, Witness, assert_error, assert_same, eventually, other_device, pattern, read, settle,
};

const INVALID: ErrorKind = ErrorKind::InvalidArgument;
const NO_ADDRESSES: &str = "OpenCL's memory has no addresses";
const SIMULATED: &str = "only the simulated driver counts its calls, and fails on request";

cases![
    borrowed_memory_is_used_in_place_and_its_owner_outlives_the_work
        .except(&[Target::OpenCl], NO_ADDRESSES),
    borrowed_memory_is_copied_to_every_device
        .on_several_devices()
        .except(&[Target::OpenCl], NO_ADDRESSES),
    owner_is_leaked_by_a_fault_under_its_work
        .only(&[Target::Sim], "only a GPU's fault leaves work behind"),
    bad_pointers_are_refused,
    registered_file_is_uploaded_whole_and_in_parts,
    registered_memory_takes_downloads,
    registered_memory_needs_no_staging_and_is_unpinned_last.only(&[Target::Sim], SIMULATED),
    memory_that_cannot_be_pinned_is_refused.only(&[Target::Sim], SIMULATED),
    memory_is_registered_again_as_soon_as_it_is_dropped,
    registering_never_waits_for_another_device_to_unpin.only(&[Target::Sim], "only CUDA pins"),
    read_only_file_is_read_by_kernels_and_on_host_in_place,
    nothing_writes_to_a_read_only_buffer,
];

/// A file with `data`, mapped so that it cannot be written.
fn mapped(cx: Context, data: &[u32]) -> Outcome<Mmap> {
    let mut file = tempfile::tempfile_in(cx.scratch())?;
    file.write_all(bytemuck::cast_slice(data))?;
    // SAFETY: the file has no name, so nothing else can change it.
    Ok(unsafe { Mmap::map(&file)? })
}

/// Borrows all but the first element of a buffer, which stands for another library's tensor.
async fn borrowed(
    device: &Device,
    tensor: &Buffer<u32>,
    witness: &Witness,
) -> Outcome<Buffer<u32>> {
    let address = tensor.device_ptr().ok_or("no address")? + 4;
    let owner = witness.watch(tensor.clone());
    // SAFETY: the owner keeps the memory, and the tests use only one of the two buffers at a time.
    Ok(unsafe { device.borrow_memory(address, tensor.len() - 1, owner) }.await?)
}

async fn borrowed_memory_is_used_in_place_and_its_owner_outlives_the_work(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (steps, witness) = (Steps::load(&device).await?, Witness::default());
    let tensor = device.alloc_from([1u32, 2, 3]).await?;
    let (in_use, stream) = (device.memory_stats().in_use(), device.stream());
    let buffer = borrowed(&device, &tensor, &witness).await?;
    assert_eq!(device.memory_stats().in_use(), in_use);
    let gate = Gate::on(&stream)?;
    steps.advance(&stream, &buffer, 7)?;
    let last = steps.advance(&device.stream(), &buffer.slice(1..)?, 8)?;
    drop(buffer);
    settle().await;
    assert_eq!(witness.drops(), 0);
    gate.open();
    last.await?;
    witness.all_dropped().await;
    let expected = [1, stepped(2, 7), stepped(stepped(3, 7), 8)];
    assert_eq!(read(&device, &tensor).await?, expected);
    Ok(())
}

async fn borrowed_memory_is_copied_to_every_device(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.enable_peer_access().await?;
    let tensor = devices[0].alloc_from([1u32, 2, 3]).await?;
    let buffer = borrowed(&devices[0], &tensor, &Witness::default()).await?;
    for device in &devices {
        let copy = device.alloc(2).await?;
        device.stream().copy_to(&buffer, &copy)?;
        assert_eq!(read(device, &copy).await?, [2, 3]);
    }
    Ok(())
}

async fn owner_is_leaked_by_a_fault_under_its_work(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (trouble, witness) = (Trouble::load(cx, &device).await?, Witness::default());
    let (tensor, other) = (device.alloc::<u32>(3).await?, device.alloc(2).await?);
    let buffer = borrowed(&device, &tensor, &witness).await?;
    sim::control().fault_at(1, cuda_sim::code::ILLEGAL_ADDRESS);
    let failed = trouble.slow_copy(&device.stream(), 0, &other, &buffer)?;
    assert_error(failed.await, ErrorKind::DeviceLost, &["700"]);
    drop(buffer);
    settle().await;
    assert_eq!(witness.drops(), 0);
    Ok(())
}

async fn bad_pointers_are_refused(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (tensor, witness) = (device.alloc::<u32>(4).await?, Witness::default());
    // SAFETY: each call is refused or names no memory, and no buffer is used.
    let borrow =
        |address, len| unsafe { device.borrow_memory::<u32>(address, len, witness.watch(())) };
    let Some(address) = tensor.device_ptr() else {
        assert_error(
            borrow(256, 1).await,
            ErrorKind::Unsupported,
            &["no addresses"],
        );
        return Ok(());
    };
    assert_error(
        borrow(address + 2, 1).await,
        INVALID,
        &["borrowing memory on", "aligned to 4"],
    );
    assert_error(borrow(0, 1).await, INVALID, &["4 bytes at 0x0"]);
    assert_error(borrow(u64::MAX - 3, 2).await, INVALID, &["8 bytes at"]);
    assert_error(borrow(address, usize::MAX).await, INVALID, &["overflows"]);
    assert!(borrow(0, 0).await?.is_empty());
    if Target::CUDA_BACKEND.contains(&cx.target) {
        let on_host = [0u32; 4];
        assert_error(
            borrow(on_host.as_ptr() as u64, 4).await,
            INVALID,
            &["not in device memory"],
        );
        assert_error(
            borrow(address, 1 << 40).await,
            INVALID,
            &["left of its allocation"],
        );
    }
    witness.all_dropped().await;
    Ok(())
}

async fn registered_file_is_uploaded_whole_and_in_parts(cx: Context) -> Outcome {
    let (device, data) = (cx.device().await?, pattern(100_000, 1));
    let file = device.register(mapped(cx, &data)?).await?;
    assert_eq!(file.is_pinned(), Target::CUDA_BACKEND.contains(&cx.target));
    let whole = device.alloc_from(file.clone()).await?.cast::<u32>()?;
    assert_same(&read(&device, &whole).await?, &data);
    let part = device.alloc_from(file.slice(40..)?.slice(4..12)?).await?;
    assert_eq!(read(&device, &part.cast::<u32>()?).await?, data[11..13]);
    let column = Rect::new(0..2, 4..8, 4000);
    device
        .stream()
        .upload_2d(&part, column.packed(), file.clone(), column)?;
    assert_eq!(
        read(&device, &part.cast::<u32>()?).await?,
        [data[1], data[1001]]
    );
    assert_error(file.slice(..400_001), INVALID, &["400000 elements"]);
    assert!(device.register::<u8>([]).await?.is_empty());
    Ok(())
}

async fn registered_memory_takes_downloads(cx: Context) -> Outcome {
    let (device, data, witness) = (cx.device().await?, pattern(100_000, 1), Witness::default());
    let buffer = device.alloc_from(data.clone()).await?;
    let shared = device
        .register_mut(witness.watch(vec![0; data.len()]))
        .await?;
    let shared = device.stream().download_into(&buffer, shared)?.await?;
    assert_same(&shared, &data);
    assert_eq!(witness.drops(), 0);
    drop(shared);
    witness.all_dropped().await;
    Ok(())
}

async fn registered_memory_needs_no_staging_and_is_unpinned_last(cx: Context) -> Outcome {
    let (device, control) = (cx.device().await?, sim::control());
    let (data, witness) = (pattern(3 << 20, 1), Witness::default());
    let (buffer, stream) = (device.alloc::<u32>(data.len()).await?, device.stream());
    let gate = Gate::on(&stream)?;
    stream.upload(&buffer, device.register(witness.watch(data.clone())).await?)?;
    settle().await;
    assert_eq!(
        (control.live().pinned_bytes, witness.drops()),
        (12 << 20, 0)
    );
    gate.open();
    witness.all_dropped().await;
    assert_eq!(control.live().pinned_bytes, 0);
    let calls = ["cuMemHostAlloc", "cuMemcpyHtoDAsync"].map(|name| control.calls(name));
    assert_eq!(calls, [0, 1]);
    assert_same(&read(&device, &buffer).await?, &data);
    Ok(())
}

async fn memory_that_cannot_be_pinned_is_refused(cx: Context) -> Outcome {
    let (device, data) = (cx.device().await?, Arc::<[u32]>::from(pattern(1000, 1)));
    let first = device.register(data.clone()).await?;
    let words = ["registering host memory on cuda:0", "712"];
    assert_error(device.register(data.clone()).await, INVALID, &words);
    drop(first);
    eventually("it is unpinned", || Arc::strong_count(&data) == 1).await;
    for nth in [1, 2] {
        sim::control().fail_call("cuMemHostRegister", nth, cuda_sim::code::OUT_OF_MEMORY);
    }
    assert_error(
        device.register(data.clone()).await,
        ErrorKind::OutOfMemory,
        &[],
    );
    assert!(device.register(data).await?.is_pinned());
    Ok(())
}

async fn read_only_file_is_read_by_kernels_and_on_host_in_place(cx: Context) -> Outcome {
    let (device, data) = (cx.device().await?, pattern(1000, 1));
    let (steps, file) = (Steps::load(&device).await?, mapped(cx, &data)?);
    let address = file.as_ptr() as u64;
    let all = device.alloc_read_only(file).await?;
    assert_eq!(all.device_ptr() == Some(address), cx.target == Target::Host);
    assert_eq!(
        device.memory_stats().in_use() == 0,
        cx.target == Target::Host
    );
    let (weights, sums) = (all.slice(12..)?.cast::<u32>()?, device.alloc(997).await?);
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    steps.blend(&stream, &weights, &sums)?;
    drop((all, weights));
    gate.open();
    assert_same(&read(&device, &sums).await?, &data[3..]);
    Ok(())
}

async fn nothing_writes_to_a_read_only_buffer(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (kernel, stream) = (plain(&device, "advance").await?, device.stream());
    let weights = device
        .alloc_read_only(mapped(cx, &[1, 2])?)
        .await?
        .cast::<u32>()?;
    let (other, all, words) = (
        device.alloc::<u32>(2).await?,
        Rect::new(0..2, 0..1, 1),
        ["read-only"],
    );
    assert_error(stream.fill(&weights.slice(1..)?, 0), INVALID, &words);
    assert_error(stream.upload(&weights, [0, 0]), INVALID, &words);
    assert_error(stream.copy_2d(&other, all, &weights, all), INVALID, &words);
    assert_error(device.graph().copy_to(&other, &weights), INVALID, &words);
    for arg in [(&weights).into(), weights.as_write(), weights.as_scratch()] {
        // SAFETY: it is refused.
        let launched = unsafe { stream.launch(&kernel, LaunchDims::for_len(2), (2u32, 1u32, arg)) };
        assert_error(launched, INVALID, &["argument 3", "`as_read`"]);
    }
    let ranks = stream_executor::Communicator::local(std::slice::from_ref(&device)).await?;
    let sum = stream_executor::ReduceOp::Sum;
    assert_error(
        ranks[0].all_reduce(&stream, &other, &weights, sum),
        INVALID,
        &words,
    );
    ranks[0].all_reduce(&stream, &weights, &other, sum)?;
    assert_eq!(stream.download(&other)?.await?, [1, 2]);
    Ok(())
}

async fn memory_is_registered_again_as_soon_as_it_is_dropped(cx: Context) -> Outcome {
    let (device, data) = (cx.device().await?, Arc::<[u32]>::from(pattern(1000, 1)));
    for _ in 0..200 {
        assert_eq!(device.register(data.clone()).await?[..], data[..]);
    }
    Ok(())
}

async fn registering_never_waits_for_another_device_to_unpin(cx: Context) -> Outcome {
    /// Its destructor holds up the device's later frees, until the sender is dropped.
    struct Stuck(std::sync::mpsc::Receiver<()>);
    impl AsRef<[u32]> for Stuck {
        fn as_ref(&self) -> &[u32] {
            &[]
        }
    }
    impl Drop for Stuck {
        fn drop(&mut self) {
            self.0.recv().ok();
        }
    }
    let (platform, data) = (cx.platform().await?, Arc::<[u32]>::from(pattern(1000, 1)));
    let (first, second) = (platform.device(0).await?, platform.device(1).await?);
    let (release, released) = std::sync::mpsc::channel();
    drop(first.register(Stuck(released)).await?);
    settle().await;
    drop(first.register(data.clone()).await?);

    let host = other_device().await?;
    assert_eq!(host.register(data.clone()).await?[..], data[..]);
    assert_error(second.register(data.clone()).await, INVALID, &["712"]);
    drop(release);
    eventually("it is unpinned", || Arc::strong_count(&data) == 1).await;
    assert!(second.register(data).await?.is_pinned());
    Ok(())
}
