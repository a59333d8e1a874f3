//! Which GPU a name opens, and what it tells of itself.

use cuda_sim::code;
use stream_executor::{Device, DeviceFactory, ErrorKind, PlatformKind, Registry};
use tracing::Level;

use super::{simulate, uneven_links};
use crate::harness::{Context, Environment, Need, Outcome, Target, cases, sim};
use crate::support::{Log, assert_error, other_device};

const SIM: &[Target] = &[Target::Sim];
const STEERED: &str = "it needs a known number of GPUs, which fail on demand";

cases![
    name_without_an_ordinal_passes_over_a_gpu_that_is_taken
        .only(SIM, STEERED)
        .prepare(uneven_links),
    auto_warns_when_every_gpu_is_taken
        .only(SIM, STEERED)
        .prepare(uneven_links),
    auto_warns_of_a_driver_that_fails.only(SIM, STEERED),
    auto_does_not_warn_where_there_is_no_driver
        .only(&[Target::Host], "it is about a machine with no CUDA")
        .needs(Need::NoDriver),
    gpu_opens_by_its_uuid_and_its_pci_address
        .only(&Target::CUDA_BACKEND, "only CUDA devices have such names")
        .prepare(uneven_links),
    id_that_fits_no_gpu_or_several_lists_them
        .only(SIM, STEERED)
        .prepare(uneven_links),
    mig_instance_opens_by_its_own_name
        .only(SIM, STEERED)
        .prepare(two_mig_instances),
    factory_keeps_a_name_that_looks_like_a_uuid.only(&[Target::Host], "it needs no GPU"),
    free_memory_falls_with_an_allocation,
];

/// Has the next `count` GPUs that are opened refuse.
fn take_gpus(count: u64) {
    for nth in 1..=count {
        sim::control().fail_call("cuDevicePrimaryCtxRetain", nth, code::DEVICE_UNAVAILABLE);
    }
}

async fn name_without_an_ordinal_passes_over_a_gpu_that_is_taken(_: Context) -> Outcome {
    let warnings = Log::collect(Level::WARN)?;
    for name in ["auto", "gpu", "cuda"] {
        take_gpus(1);
        assert_eq!(Device::open(name).await?.to_string(), "cuda:1");
        let warned = warnings.take();
        assert!(warned.len() == 1 && warned[0].contains("46"), "{warned:?}");
    }
    take_gpus(1);
    assert_error(
        Device::open("cuda:0").await,
        ErrorKind::Unavailable,
        &["46"],
    );

    // A listing opens its GPUs side by side, so the one that refuses must be the only one left.
    Device::open("cuda:2").await?;
    take_gpus(1);
    let listings = Registry::global().list().await;
    let listed = listings[0].devices()?.iter().map(Device::to_string);
    assert_eq!(Vec::from_iter(listed), ["cuda:1", "cuda:2"]);
    Ok(())
}

async fn auto_warns_when_every_gpu_is_taken(_: Context) -> Outcome {
    let warnings = Log::collect(Level::WARN)?;
    take_gpus(3);
    assert_eq!(Device::open("auto").await?.kind(), PlatformKind::Host);
    let warned = warnings.take().concat();
    assert!(
        warned.contains("device 2") && warned.contains("46"),
        "{warned}"
    );
    take_gpus(3);
    let words = ["device 0", "device 2", "46"];
    assert_error(Device::open("gpu").await, ErrorKind::Unavailable, &words);
    Ok(())
}

async fn auto_warns_of_a_driver_that_fails(_: Context) -> Outcome {
    let warnings = Log::collect(Level::WARN)?;
    sim::control().fail_call("cuInit", 1, code::SYSTEM_DRIVER_MISMATCH);
    assert_eq!(Device::open("auto").await?.kind(), PlatformKind::Host);
    let warned = warnings.take();
    assert!(warned.len() == 1 && warned[0].contains("803"), "{warned:?}");
    Ok(())
}

async fn auto_does_not_warn_where_there_is_no_driver(_: Context) -> Outcome {
    let warnings = Log::collect(Level::WARN)?;
    assert_eq!(Device::open("auto").await?.kind(), PlatformKind::Host);
    assert_eq!(warnings.take(), [""; 0]);
    Ok(())
}

async fn gpu_opens_by_its_uuid_and_its_pci_address(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let last = platform.device(platform.device_count() - 1).await?;
    let uuid = last.description().uuid().ok_or("it has no UUID")?;
    let groups = Vec::from_iter(uuid.split('-').map(str::len));
    assert_eq!(groups, [3, 8, 4, 4, 4, 12], "{uuid}");
    let mut names = vec![
        uuid.to_owned(),
        format!(" {}\n", uuid.to_uppercase()),
        format!("cuda:{}", &uuid[..12]),
    ];
    // The MIG instances of one card share its address.
    if let Some(address) = last
        .description()
        .pci_bus_id()
        .filter(|_| uuid.starts_with("GPU-"))
    {
        names.push(format!("gpu:{address}"));
        names.push(format!("0000{}", address.to_uppercase()));
        names.extend(address.strip_prefix("0000:").map(str::to_owned));
    }
    for name in names {
        assert_eq!(Device::open(&name).await?, last, "{name}");
    }
    if cx.target == Target::Sim {
        assert_eq!(
            sim::control().live().context_retains,
            1,
            "another GPU was opened"
        );
    }
    Ok(())
}

async fn id_that_fits_no_gpu_or_several_lists_them(cx: Context) -> Outcome {
    let third = cx.platform().await?.device(2).await?;
    let uuid = third.description().uuid().ok_or("it has no UUID")?;
    for (name, problem) in [
        ("GPU-ffff", "no GPU"),
        ("cuda:0000:ff:00.0", "no GPU"),
        (&uuid.replace("GPU", "MIG"), "no GPU"),
        (&uuid[..6], "several"),
    ] {
        let words = [name, problem, uuid, "0000:3a:00.0"];
        assert_error(Device::open(name).await, ErrorKind::InvalidArgument, &words);
    }
    Ok(())
}

fn two_mig_instances(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_MIG", "true");
    simulate(environment, "yn,ny")
}

async fn mig_instance_opens_by_its_own_name(cx: Context) -> Outcome {
    let second = cx.platform().await?.device(1).await?;
    let name = second.description().uuid().ok_or("it has no UUID")?;
    assert!(name.starts_with("MIG-"), "{name}");
    assert_eq!(Device::open(name).await?, second);
    for card in ["GPU-a0b1", "0000:1a:00.0"] {
        assert_error(
            Device::open(card).await,
            ErrorKind::InvalidArgument,
            &["several", name],
        );
    }
    Ok(())
}

async fn factory_keeps_a_name_that_looks_like_a_uuid(_: Context) -> Outcome {
    let registry = Registry::default();
    let open = || async { Ok(vec![other_device().await?]) };
    registry.register(DeviceFactory::new("gpu-a", "TEST", 1, open))?;
    for name in ["gpu-a", "GPU-A:0"] {
        assert_eq!(registry.open(name).await?.kind(), PlatformKind::Host);
    }
    Ok(())
}

async fn free_memory_falls_with_an_allocation(cx: Context) -> Outcome {
    const BYTES: usize = 64 << 20;
    let device = cx.device().await?;
    let (total, before) = (
        device.description().memory_bytes(),
        device.free_memory().await?,
    );
    let _buffer = device.alloc::<u8>(BYTES).await?;
    let after = device.free_memory().await?;
    assert!(
        before > BYTES && after <= total - BYTES,
        "{before}, then {after} of {total}"
    );
    // Elsewhere, other processes take and free memory meanwhile.
    if !matches!(cx.target, Target::Host | Target::Cuda) {
        assert_eq!((before, after), (total, total - BYTES));
    }
    if cx.target == Target::Sim {
        assert_eq!(
            sim::control().calls("cuMemGetInfo"),
            3,
            "the driver is not asked"
        );
    }
    Ok(())
}
