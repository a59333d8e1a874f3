//! What devices and kernels tell of themselves, their hints, and a module's variables.

use stream_executor::{
    BankConfig, Buffer, CacheConfig, Completion, Device, ErrorKind, Kernel, LaunchDims,
    LaunchShape, Module, ModuleSpec, PlatformKind, Result, Stream,
};

use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::support::{Gate, assert_error, assert_pending, assert_same, pattern, read, settle};

const OPENCL: &[Target] = &[Target::OpenCl];
const SYMBOLS: &str = "symbols are CUDA C's own: OpenCL gives the host no way to a variable";

cases![
    description_agrees_with_what_launches_allow,
    kernel_tells_its_names_and_parameters.except(OPENCL, "it is about C++ names and types"),
    rust_kernel_knows_no_registers_or_shared_memory.only(&Target::CPU, "it needs Rust kernels"),
    hints_are_kept_and_change_no_result,
    large_dynamic_shared_memory_needs_no_extra_call,
    best_block_size_can_be_launched,
    symbols_are_buffers.except(OPENCL, SYMBOLS),
    symbols_are_ordered_against_launches_on_other_streams.except(OPENCL, SYMBOLS),
    skipped_launch_poisons_no_symbol_but_a_skipped_upload_does.except(OPENCL, SYMBOLS),
    bad_symbols_are_refused.except(OPENCL, SYMBOLS),
];

async fn load(device: &Device) -> Result<Module> {
    device
        .load(
            ModuleSpec::cuda(include_str!("../kernels/variables.cu"))
                .named("variables.cu")
                .with(ModuleSpec::opencl(include_str!("../kernels/variables.cl"))),
        )
        .await
}

/// Multiplies four elements by `factors`, and adds one to `launches`.
fn apply(stream: &Stream, kernel: &Kernel, data: &Buffer<u32>) -> Result<Completion<()>> {
    assert_eq!(data.len(), 4);
    // SAFETY: the kernel touches four elements, and no two launches of a test run at once.
    unsafe { stream.launch(kernel, (1, 4), (data,)) }
}

async fn description_agrees_with_what_launches_allow(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let facts = device.description();
    assert!(!facts.name().is_empty() && !facts.vendor().is_empty() && facts.compute_units() > 0);
    assert_eq!(facts.memory_bytes(), device.memory_stats().limit());
    let line = facts.to_string();
    assert!(
        line.starts_with(&format!("device: 0, name: {}", facts.name())) && !line.contains('\n')
    );
    if device.kind() == PlatformKind::Cuda {
        let (major, minor) = facts.compute_capability().ok_or("no capability")?;
        let bus = facts.pci_bus_id().ok_or("no bus id")?;
        assert!(
            line.ends_with(&format!(
                "pci bus id: {bus}, compute capability: {major}.{minor}"
            )),
            "{line}"
        );
        assert!(facts.driver_version() >= Some((12, 0)));
    }

    let kernel = load(&device).await?.kernel("mirror_many").await?;
    let (stream, empty) = (device.stream(), device.alloc::<u32>(0).await?);
    // SAFETY: with `n` of 0 the kernel touches nothing.
    let launch = |dims: LaunchDims| unsafe { stream.launch(&kernel, dims, (0u32, &empty)) };
    let (threads, depth) = (facts.max_threads_per_block(), facts.max_block()[2]);
    for (most, too_much, limit) in [
        (
            LaunchDims::new(1, threads),
            LaunchDims::new(1, threads + 1),
            threads as usize,
        ),
        (
            LaunchDims::new(1, (1, 1, depth)),
            LaunchDims::new(1, (1, 1, depth + 1)),
            depth as usize,
        ),
        (
            LaunchDims::new(1, 1),
            LaunchDims::new((1, facts.max_grid()[1] + 1), 1),
            facts.max_grid()[1] as usize,
        ),
        (
            LaunchDims::new(1, 1).shared_bytes(facts.max_shared_bytes()),
            LaunchDims::new(1, 1).shared_bytes(facts.max_shared_bytes() + 1),
            facts.max_shared_bytes(),
        ),
    ] {
        launch(most)?.await?;
        assert_error(
            launch(too_much),
            ErrorKind::InvalidArgument,
            &[&limit.to_string()],
        );
    }
    Ok(())
}

async fn kernel_tells_its_names_and_parameters(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let module = load(&device).await?;
    for name in ["apply", "tally::apply", "_ZN5tally5applyEPj"] {
        let kernel = module.kernel(name).await?;
        assert_eq!(
            (kernel.name(), kernel.symbol()),
            ("tally::apply", "_ZN5tally5applyEPj")
        );
        assert_eq!(
            (kernel.arity(), kernel.static_shared_bytes()),
            (Some(1), Some(0))
        );
    }
    let mirror = module.kernel("mirror").await?;
    assert_eq!((mirror.name(), mirror.symbol()), ("mirror", "mirror"));
    assert_eq!(mirror.param_types(), Some(vec!["const float*", "float*"]));
    assert_eq!(
        (mirror.static_shared_bytes(), mirror.max_threads_per_block()),
        (Some(256), 64)
    );
    let knows_registers = mirror
        .registers_per_thread()
        .is_some_and(|count| (1..256).contains(&count));
    assert_eq!(knows_registers, device.kind() == PlatformKind::Cuda);
    Ok(())
}

async fn rust_kernel_knows_no_registers_or_shared_memory(cx: Context) -> Outcome {
    let spec = ModuleSpec::rust("set", |_: LaunchShape, value: i32, to: &mut [i32]| {
        to.fill(value)
    });
    let kernel = cx.device().await?.load(spec).await?.kernel("set").await?;
    assert_eq!(kernel.param_types(), Some(vec!["i32", "&mut [i32]"]));
    assert_eq!(
        (kernel.registers_per_thread(), kernel.static_shared_bytes()),
        (None, None)
    );
    Ok(())
}

async fn hints_are_kept_and_change_no_result(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let module = load(&device).await?;
    let full_name = match cx.target {
        Target::OpenCl => "apply",
        _ => "tally::apply",
    };
    let (kernel, alias) = (
        module.kernel("apply").await?,
        module.kernel(full_name).await?,
    );
    assert_eq!(
        (kernel.cache_config(), device.bank_config()),
        (CacheConfig::NoPreference, BankConfig::Default)
    );
    for (cache, banks) in [
        (CacheConfig::PreferShared, BankConfig::EightBytes),
        (CacheConfig::PreferL1, BankConfig::FourBytes),
        (CacheConfig::PreferEqual, BankConfig::EightBytes),
        (CacheConfig::NoPreference, BankConfig::Default),
    ] {
        kernel.set_cache_config(cache).await?;
        device.set_bank_config(banks).await?;
        assert_eq!(
            (alias.cache_config(), cx.device().await?.bank_config()),
            (cache, banks)
        );
        assert_eq!(
            module.kernel("mirror").await?.cache_config(),
            CacheConfig::NoPreference
        );
        let data = device.alloc_from([5u32; 4]).await?;
        apply(&device.stream(), &kernel, &data)?;
        assert_eq!(read(&device, &data).await?, [5, 10, 15, 20]);
    }
    if cx.target == Target::Sim {
        let calls = ["cuFuncSetCacheConfig", "cuCtxSetSharedMemConfig"]
            .map(|name| sim::control().calls(name));
        assert_eq!(calls, [4, 4]);
    }
    Ok(())
}

async fn large_dynamic_shared_memory_needs_no_extra_call(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let kernel = load(&device).await?.kernel("mirror_many").await?;
    let most = device.description().max_shared_bytes();
    for bytes in [most.min(60 << 10), most, 1 << 10] {
        let mut expected = pattern(bytes / 4, 2);
        let data = device.alloc_from(expected.clone()).await?;
        let dims = LaunchDims::new(1, 128).shared_bytes(bytes);
        // SAFETY: the buffer and the shared memory both have `n` words.
        unsafe {
            device
                .stream()
                .launch(&kernel, dims, (data.len() as u32, &data))?
        };
        expected.reverse();
        assert_same(&read(&device, &data).await?, &expected);
    }
    Ok(())
}

async fn best_block_size_can_be_launched(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (module, most) = (
        load(&device).await?,
        device.description().max_shared_bytes(),
    );
    assert!((1..=64).contains(&module.kernel("mirror").await?.best_block_size(0).await?));
    let (kernel, data) = (
        module.kernel("mirror_many").await?,
        device.alloc_from([1u32, 2]).await?,
    );
    for bytes in [8, most] {
        let block = kernel.best_block_size(bytes).await?;
        assert!(block.is_multiple_of(32), "{block}");
        // SAFETY: the buffer and the shared memory both have two words.
        unsafe {
            device.stream().launch(
                &kernel,
                LaunchDims::new(1, block).shared_bytes(bytes),
                (2u32, &data),
            )?
        }
        .await?;
    }
    assert_error(
        kernel.best_block_size(most + 1).await,
        ErrorKind::InvalidArgument,
        &["mirror_many", &most.to_string()],
    );
    Ok(())
}

async fn symbols_are_buffers(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (module, second, stream) = (load(&device).await?, load(&device).await?, device.stream());
    let (kernel, data) = (
        module.kernel("apply").await?,
        device.alloc_from([1u32; 4]).await?,
    );
    let (factors, launches) = (
        module.symbol::<u32>("factors").await?,
        module.symbol::<u32>("launches").await?,
    );
    drop(module);
    assert_eq!(read(&device, &factors).await?, [1, 2, 3, 4]);
    stream.fill(&factors.slice(2..)?, 9)?;
    apply(&stream, &kernel, &data)?;
    stream.copy_to(&data, &factors)?;
    apply(&stream, &kernel, &data)?;
    drop(kernel);
    assert_eq!(read(&device, &data).await?, [1, 4, 81, 81]);
    assert_eq!(read(&device, &launches).await?, [2]);
    assert_eq!(
        read(&device, &second.symbol::<u32>("launches").await?).await?,
        [0]
    );
    Ok(())
}

async fn symbols_are_ordered_against_launches_on_other_streams(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let module = load(&device).await?;
    let (kernel, data) = (
        module.kernel("apply").await?,
        device.alloc_from([1u32; 4]).await?,
    );
    let first = device.stream();
    let gate = Gate::on(&first)?;
    apply(&first, &kernel, &data)?;
    // The variables are looked up only now, with a launch already queued.
    let (factors, launches) = (
        module.symbol::<u32>("factors").await?,
        module.symbol::<u32>("launches").await?,
    );
    let slow_reader = device.stream();
    let reader_gate = Gate::on(&slow_reader)?;
    let after_one = slow_reader.download(&launches)?;
    let mut upload = device.stream().upload(&factors, [10u32; 4])?;
    let mut second = apply(&device.stream(), &kernel, &data)?;
    let after_two = device.stream().download(&launches)?;
    settle().await;
    assert_pending(&mut upload);
    gate.open();
    upload.await?;
    settle().await;
    assert_pending(&mut second);
    reader_gate.open();
    assert_eq!((after_one.await?, after_two.await?), (vec![1], vec![2]));
    assert_eq!(read(&device, &data).await?, [10, 20, 30, 40]);
    Ok(())
}

async fn skipped_launch_poisons_no_symbol_but_a_skipped_upload_does(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let module = load(&device).await?;
    let (kernel, factors) = (
        module.kernel("apply").await?,
        module.symbol::<u32>("factors").await?,
    );
    let run = async || -> Result<Vec<u32>> {
        let data = device.alloc_from([1u32; 4]).await?;
        apply(&device.stream(), &kernel, &data)?;
        read(&device, &data).await
    };
    let stream = device.stream();
    let _gate = Gate::on(&stream)?;
    apply(&stream, &kernel, &device.alloc(4).await?)?;
    stream.download(&factors)?;
    stream.cancel();
    assert_eq!(run().await?, [1, 2, 3, 4]);

    let stream = device.stream();
    let _gate = Gate::on(&stream)?;
    stream.fill(&factors, 7)?;
    stream.cancel();
    assert_error(run().await, ErrorKind::Cancelled, &[]);
    device.stream().fill(&factors, 8)?;
    assert_eq!(run().await?, [8; 4]);
    Ok(())
}

async fn bad_symbols_are_refused(cx: Context) -> Outcome {
    let module = load(&cx.device().await?).await?;
    for name in ["missing", "", "mirror", "fac\0tors"] {
        assert_error(
            module.symbol::<u32>(name).await,
            ErrorKind::InvalidArgument,
            &[name, "variable"],
        );
    }
    assert_error(
        module.symbol::<u64>("launches").await,
        ErrorKind::InvalidArgument,
        &["launches", "4 bytes", "u64"],
    );
    Ok(())
}
