//! Opening platforms and devices.

use stream_executor::{
    Device, DeviceConfig, ErrorKind, KernelChecks, Platform, PlatformKind, QueueLimits,
};

use crate::harness::{Context, Outcome, Target, cases};
use crate::support::{Gate, assert_error, read};

cases![
    device_says_what_it_is,
    every_name_of_a_device_opens_the_same_one.except(&[Target::Mock], Target::FRESH),
    settings_belong_to_the_device,
    queue_limits_last_as_long_as_a_buffer_of_the_device.except(&[Target::Mock], Target::FRESH),
    only_the_cpu_accepts_kernel_checks,
    each_host_platform_is_fresh_and_isolated.only(&[Target::Host], "it is about Host itself"),
];

async fn device_says_what_it_is(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_eq!(device.kind(), cx.target.kind());
    assert_eq!(device.to_string(), cx.target.device_name());
    assert!(format!("{device:?}").contains(cx.target.device_name()));
    assert!(!device.description().name().is_empty());
    assert!(!device.is_lost());
    Ok(())
}

async fn every_name_of_a_device_opens_the_same_one(cx: Context) -> Outcome {
    let data = cx
        .platform()
        .await?
        .device(0)
        .await?
        .alloc_from([1u32])
        .await?;
    let names: &[&str] = match cx.target {
        Target::Host => &["auto", "host", "host:0"],
        Target::Mock => unreachable!("it is left out"),
        Target::OpenCl => &["opencl", "OpenCL:0", "/device:ACCELERATOR:0"],
        Target::Sim | Target::Cuda => &["auto", "gpu", "cuda", "cuda:0", "/device:GPU:0"],
    };
    for name in names {
        assert_eq!(
            read(&Device::open(name).await?, &data).await?,
            [1],
            "{name}"
        );
    }
    Ok(())
}

async fn queue_limits_last_as_long_as_a_buffer_of_the_device(cx: Context) -> Outcome {
    let open = async |config| Platform::open(cx.target.kind()).await?.device(config).await;
    let limits = QueueLimits::default().hard_operations(1);
    let buffer = open(DeviceConfig::new(0).queue_limits(limits))
        .await?
        .alloc::<u8>(0)
        .await?;
    // The worker that filled the buffer lets go of the device's scheduler meanwhile.
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    let stream = open(DeviceConfig::new(0)).await?.stream();
    let _gate = Gate::on(&stream)?;
    assert_error(
        stream.fill(&buffer, 0),
        ErrorKind::QueueFull,
        &["limit is 1"],
    );
    Ok(())
}

async fn settings_belong_to_the_device(cx: Context) -> Outcome {
    let earlier = cx.device().await?;
    let _configured = cx
        .configured(DeviceConfig::new(0).memory_limit(1 << 20))
        .await?;
    for device in [earlier, cx.device().await?] {
        assert_error(
            device.alloc::<u8>(2 << 20).await,
            ErrorKind::OutOfMemory,
            &["1048576"],
        );
    }
    Ok(())
}

async fn each_host_platform_is_fresh_and_isolated(cx: Context) -> Outcome {
    let (platform, another) = (Platform::host(3)?, Platform::host(3)?);
    assert_eq!(platform.device_count(), 3);
    let last = platform.device(2).await?;
    assert_eq!(
        (last.kind(), last.to_string()),
        (PlatformKind::Host, "host:2".into())
    );

    let data = platform.device(0).await?.alloc_from([1u32]).await?;
    assert_eq!(read(&platform.device(0).await?, &data).await?, [1]);
    for stranger in [last, another.device(0).await?, cx.device().await?] {
        assert_eq!(stranger.memory_stats().in_use(), 0);
        assert_error(
            read(&stranger, &data).await,
            ErrorKind::InvalidArgument,
            &[],
        );
    }
    Ok(())
}

async fn only_the_cpu_accepts_kernel_checks(cx: Context) -> Outcome {
    let with = |checks| cx.configured(DeviceConfig::new(0).kernel_checks(checks));
    with(KernelChecks::Off).await?;
    let result = with(KernelChecks::Memory).await;
    if matches!(cx.target.kind(), PlatformKind::Host | PlatformKind::Mock) {
        result?;
    } else {
        assert_error(
            result,
            ErrorKind::Unsupported,
            &["kernel_checks", "only Host and Mock"],
        );
    }
    Ok(())
}
