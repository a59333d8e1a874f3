//! Kernels get the dimensions and the arguments that the launch states.

use stream_executor::{Arg, LaunchDims, ModuleSpec, Null};

use crate::harness::{Context, Outcome, cases, pocl};
use crate::kernels::{Steps, plain, stepped};
use crate::support::{assert_same, pattern, read};

cases![
    saxpy_gives_exact_results,
    benchmark_kernel_adds_one,
    for_len_covers_every_element_and_the_kernel_no_more,
    for_len_of_zero_launches_nothing,
    every_thread_of_a_three_dimensional_grid_runs_once,
    dims_take_every_integer_type,
    scalars_of_every_size_arrive,
    arguments_can_be_a_vector,
    slices_and_null_arrive_as_their_addresses.prepare(pocl::use_svm),
    byte_buffer_matches_any_pointer,
    one_buffer_can_be_two_arguments,
    each_block_has_its_own_shared_memory,
    dynamic_shared_memory_serves_a_reduction,
];

async fn saxpy_gives_exact_results(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let saxpy = plain(&device, "saxpy").await?;
    let n = 100_003;
    let x = device
        .alloc_from(Vec::from_iter((0..n).map(|i| i as f32)))
        .await?;
    let y = device.alloc_from(vec![0.5f32; n]).await?;
    let stream = device.stream();
    // SAFETY: the kernel touches the first `n` elements of each buffer.
    unsafe { stream.launch(&saxpy, LaunchDims::for_len(n), (n as i32, 3.0f32, &x, &y))? };
    let expected = Vec::from_iter((0..n).map(|i| 3.0 * i as f32 + 0.5));
    assert_same(&stream.download(&y)?.await?, &expected);
    Ok(())
}

/// It also keeps the recording that lets the benchmarks run on the simulated driver.
async fn benchmark_kernel_adds_one(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let spec = ModuleSpec::cuda(include_str!("../../../benches/kernels/add_one.cu")).with(
        ModuleSpec::opencl(include_str!("../../../benches/kernels/add_one.cl")),
    );
    let add_one = device.load(spec).await?.kernel("add_one").await?;
    let (from, to) = (
        device.alloc_from([41u32]).await?,
        device.alloc::<u32>(1).await?,
    );
    // SAFETY: the kernel touches one element of each buffer.
    unsafe { device.stream().launch(&add_one, (1, 1), (&from, &to))? };
    assert_eq!(read(&device, &to).await?, [42]);
    Ok(())
}

async fn for_len_covers_every_element_and_the_kernel_no_more(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    for len in [1, 255, 256, 257, 512, 65_537] {
        let data = device.alloc(len + 1).await?;
        steps.advance(&device.stream(), &data.slice(..len)?, 1)?;
        assert_same(
            &read(&device, &data).await?,
            &[vec![1; len], vec![0]].concat(),
        );
    }
    Ok(())
}

async fn for_len_of_zero_launches_nothing(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let advance = plain(&device, "advance").await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    // SAFETY: the kernel would touch one element.
    unsafe { stream.launch(&advance, LaunchDims::for_len(0), (1u32, 1u32, &data))? }.await?;
    assert_eq!(stream.download(&data)?.await?, [0]);
    Ok(())
}

/// What `coordinates` writes for a grid and a block.
fn coordinates(grid: [u32; 3], block: [u32; 3]) -> Vec<u32> {
    let packed = |[x, y, z]: [u32; 3]| {
        (0..x * y * z).map(move |rank| (rank / (x * y)) << 8 | (rank / x % y) << 4 | (rank % x))
    };
    let threads = |index: u32| packed(block).map(move |thread| index << 12 | thread);
    packed(grid).flat_map(threads).collect()
}

async fn check_dims(cx: Context, launches: Vec<(LaunchDims, [u32; 3], [u32; 3])>) -> Outcome {
    let device = cx.device().await?;
    let kernel = plain(&device, "coordinates").await?;
    for (dims, grid, block) in launches {
        let mut expected = coordinates(grid, block);
        expected.push(u32::MAX);
        let out = device.alloc_from(vec![u32::MAX; expected.len()]).await?;
        // SAFETY: the buffer has an element for each thread.
        unsafe { device.stream().launch(&kernel, dims, (&out,))? };
        assert_same(&read(&device, &out).await?, &expected);
    }
    Ok(())
}

async fn every_thread_of_a_three_dimensional_grid_runs_once(cx: Context) -> Outcome {
    let shapes = [
        ([3, 4, 5], [7, 3, 2]),
        ([1, 1, 9], [1, 11, 1]),
        ([2, 1, 1], [16, 16, 4]),
    ];
    let launches = shapes.map(|(grid, block): ([u32; 3], [u32; 3])| {
        let dims = LaunchDims::new(<(_, _, _)>::from(grid), <(_, _, _)>::from(block));
        (dims, grid, block)
    });
    check_dims(cx, launches.into()).await
}

async fn dims_take_every_integer_type(cx: Context) -> Outcome {
    let launches = vec![
        ((2i32, 3u32).into(), [2, 1, 1], [3, 1, 1]),
        ((2u64, 3usize).into(), [2, 1, 1], [3, 1, 1]),
        (((2, 3), (4usize,)).into(), [2, 3, 1], [4, 1, 1]),
        ((1, (2u32, 3u64, 4i32)).into(), [1, 1, 1], [2, 3, 4]),
    ];
    check_dims(cx, launches).await
}

async fn scalars_of_every_size_arrive(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let widen = plain(&device, "widen").await?;
    let out = device.alloc::<f64>(10).await?;
    let (large, huge) = (-5_000_000_000i64, 1u64 << 63);
    let args = (
        -1i8, 0.1f64, -300i16, large, 200u8, 1.5f32, true, huge, 60_000u16, -7i32, &out,
    );
    // SAFETY: the kernel writes ten elements.
    unsafe { device.stream().launch(&widen, (1, 1), args)? };
    let expected = [
        -1.0,
        0.1,
        -300.0,
        -5e9,
        200.0,
        1.5,
        1.0,
        huge as f64,
        6e4,
        -7.0,
    ];
    assert_eq!(read(&device, &out).await?, expected);
    Ok(())
}

async fn arguments_can_be_a_vector(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (blend, nothing) = (
        plain(&device, "blend").await?,
        plain(&device, "nothing").await?,
    );
    let (from, to) = (
        device.alloc_from([1u32, 2]).await?,
        device.alloc_from([1u32, 1]).await?,
    );
    let stream = device.stream();
    let args: Vec<Arg> = vec![Arg::new(2u32), from.as_read(), (&to).into()];
    // SAFETY: `blend` touches two elements of each buffer, and `nothing` none.
    unsafe {
        stream.launch(&blend, (1, 2), args)?;
        stream.launch(&nothing, (1, 1), Vec::<Arg>::new())?;
        stream.launch(&nothing, (1, 1), ())?;
    }
    assert_eq!(stream.download(&to)?.await?, [32, 33]);
    Ok(())
}

async fn slices_and_null_arrive_as_their_addresses(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let address_of = plain(&device, "address_of").await?;
    let (data, out) = (
        device.alloc::<f64>(8).await?,
        device.alloc_from([1u64; 3]).await?,
    );
    let stream = device.stream();
    // SAFETY: the kernel writes one element, and never follows its first pointer.
    unsafe {
        stream.launch(&address_of, (1, 1), (&data, &out))?;
        stream.launch(&address_of, (1, 1), (&data.slice(3..)?, &out.slice(1..)?))?;
        stream.launch(&address_of, (1, 1), (Null, &out.slice(2..)?))?;
    }
    let addresses = stream.download(&out)?.await?;
    let start = addresses[0];
    assert!(
        start != 0 && start % 256 == 0,
        "{start:#x} is not aligned as on a GPU"
    );
    assert_eq!(addresses, [start, start + 24, 0]);
    Ok(())
}

async fn byte_buffer_matches_any_pointer(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let advance = plain(&device, "advance").await?;
    let bytes = device.alloc::<u8>(4).await?;
    // SAFETY: the kernel touches one aligned element of four bytes.
    unsafe {
        device
            .stream()
            .launch(&advance, (1, 1), (1u32, 0x0403_0201u32, &bytes))?
    };
    assert_eq!(read(&device, &bytes).await?, [1, 2, 3, 4]);
    Ok(())
}

async fn one_buffer_can_be_two_arguments(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc_from([2u32]).await?;
    steps.blend(&device.stream(), &data, &data)?;
    assert_eq!(read(&device, &data).await?, [stepped(2, 2)]);
    Ok(())
}

async fn each_block_has_its_own_shared_memory(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let kernel = plain(&device, "share_block_id").await?;
    let streams = [device.stream(), device.stream()];
    let mut downloads = Vec::new();
    for round in 0..10 {
        let (stream, base) = (&streams[round % 2], round as u32 * 1000);
        let out = device.alloc::<u32>(64 * 96).await?;
        // SAFETY: the buffer has an element for each thread.
        unsafe { stream.launch(&kernel, (64, 96), (base, &out))? };
        downloads.push((base, stream.download(&out)?));
    }
    for (base, download) in downloads {
        let expected = Vec::from_iter((0..64 * 96).map(|thread| base + thread / 96));
        assert_same(&download.await?, &expected);
    }
    Ok(())
}

async fn dynamic_shared_memory_serves_a_reduction(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let kernel = plain(&device, "sum_blocks").await?;
    for threads in [1, 32, 1024] {
        let values = pattern(5 * threads, 1);
        let sum = |block: &[u32]| {
            block
                .iter()
                .fold(0u32, |sum, &value| sum.wrapping_add(value))
        };
        let expected = Vec::from_iter(values.chunks(threads).map(sum));
        let (input, sums) = (
            device.alloc_from(values).await?,
            device.alloc::<u32>(5).await?,
        );
        let dims = LaunchDims::new(5, threads).shared_bytes(4 * threads);
        // SAFETY: there is an input and a shared word for each thread, and a sum for each block.
        unsafe { device.stream().launch(&kernel, dims, (&input, &sums))? };
        assert_eq!(read(&device, &sums).await?, expected);
    }
    Ok(())
}
