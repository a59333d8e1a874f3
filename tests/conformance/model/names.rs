//! Platform kinds, device names and the registry.

use stream_executor::{
    Device, DeviceConfig, DeviceFactory, Error, ErrorKind, Platform, PlatformKind, Registry,
    WaitPolicy,
};

use super::uneven_links;
use crate::harness::{Context, Outcome, Target, cases};
use crate::kernels::{assert_advances, plain_spec};
use crate::support::assert_error;

const ALIKE: &str = "it does not depend on the platform";
const OVERRIDE: &str = "STREAM_EXECUTOR_DEVICE";

cases![
    kinds_print_and_parse_in_any_case.only(&[Target::Host], ALIKE),
    every_spelling_opens_the_same_gpu
        .only(&[Target::Sim], "it needs a known number of GPUs")
        .prepare(uneven_links),
    listing_has_every_platform_or_the_reason_for_its_absence.except(&[Target::Mock], Target::FRESH),
    best_available_factory_of_a_type_serves_it.only(&[Target::Host], ALIKE),
    factory_names_are_unambiguous.only(&[Target::Host], ALIKE),
    variable_overrides_auto_only.prepare(|environment| {
        environment.set(OVERRIDE, "/device:CPU:0");
        Ok(())
    }),
    bad_override_is_an_error_that_names_the_variable.prepare(|environment| {
        environment.set(OVERRIDE, "tpu:0");
        Ok(())
    }),
    every_wait_policy_gives_the_same_results,
];

fn kinds_print_and_parse_in_any_case(_: Context) -> Outcome {
    let kinds = [
        (PlatformKind::Cuda, "CUDA", true, true),
        (PlatformKind::OpenCl, "OpenCL", true, true),
        (PlatformKind::OpenClAltera, "OpenCL+Altera", false, false),
        (PlatformKind::Host, "Host", true, false),
        (PlatformKind::Mock, "Mock", false, false),
    ];
    for (kind, name, runnable, on_device) in kinds {
        assert_eq!(
            (
                kind.to_string(),
                kind.is_runnable(),
                kind.is_runnable_on_device()
            ),
            (name.to_owned(), runnable, on_device)
        );
        for spelling in [name.to_owned(), name.to_lowercase(), name.to_uppercase()] {
            assert_eq!(spelling.parse::<PlatformKind>()?, kind);
        }
    }
    let error = assert_error(
        "rocm".parse::<PlatformKind>(),
        ErrorKind::InvalidArgument,
        &kinds.map(|kind| kind.1),
    );
    assert!(error.to_string().contains("rocm"));
    Ok(())
}

async fn every_spelling_opens_the_same_gpu(cx: Context) -> Outcome {
    let second = cx.platform().await?.device(1).await?;
    for name in ["cuda:1", "CUDA:1", "gpu:1", "/gpu:1", "/device:GPU:1"] {
        assert_eq!(Device::open(name).await?, second);
    }
    assert_eq!(
        (second.to_string().as_str(), second.ordinal()),
        ("cuda:1", 1)
    );
    assert_eq!(Device::open("auto").await?, Device::open("/gpu:0").await?);
    assert_error(
        Device::open("/gpu:3").await,
        ErrorKind::InvalidArgument,
        &["3", "0 to 2"],
    );
    Ok(())
}

async fn listing_has_every_platform_or_the_reason_for_its_absence(cx: Context) -> Outcome {
    let (device, listings) = (cx.device().await?, Registry::global().list().await);
    let names = Vec::from_iter(listings.iter().map(|listing| listing.factory().name()));
    assert_eq!(names, ["cuda", "host", "opencl", "opencl+altera", "mock"]);
    for listing in &listings {
        let kind: PlatformKind = listing.factory().name().parse()?;
        match (listing.devices(), Platform::open(kind).await) {
            (Ok(devices), Ok(platform)) => {
                assert_eq!(devices.len(), platform.device_count());
                assert_eq!(devices.contains(&device), kind == device.kind());
            }
            (Err(why), Err(direct)) => assert_eq!(
                (why.kind(), why.to_string()),
                (ErrorKind::Unavailable, direct.to_string())
            ),
            (listed, direct) => return Err(format!("{listed:?} against {direct:?}").into()),
        }
    }
    Ok(())
}

/// A factory of two Host devices that can be told by their memory limit.
fn marked(name: &str, device_type: &str, priority: i32) -> DeviceFactory {
    DeviceFactory::new(name, device_type, priority, move || async move {
        let platform = Platform::host(2)?;
        let open =
            |ordinal| platform.device(DeviceConfig::new(ordinal).memory_limit(priority as usize));
        Ok(vec![open(0).await?, open(1).await?])
    })
}

async fn best_available_factory_of_a_type_serves_it(_: Context) -> Outcome {
    let registry = Registry::default();
    let open = async |name| -> Outcome<_> {
        let device = registry.open(name).await?;
        Ok((device.memory_stats().limit(), device.ordinal()))
    };
    registry.register(DeviceFactory::new("empty", "gpu", 900, || async {
        Ok(Vec::new())
    }))?;
    assert_error(
        registry.open("gpu").await,
        ErrorKind::Unavailable,
        &["empty", "CUDA"],
    );
    assert_eq!(registry.open("auto").await?, Device::open("host").await?);

    registry.register(marked("worse", "GPU", 10))?;
    registry.register(marked("Better", "GPU", 20))?;
    assert_eq!(
        [
            open("auto").await?,
            open("/gpu:1").await?,
            open("worse:1").await?,
            open("better").await?
        ],
        [(20, 0), (20, 1), (10, 1), (20, 0)]
    );
    assert_error(
        registry.open("gpu:2").await,
        ErrorKind::InvalidArgument,
        &["Better", "0 to 1"],
    );
    assert_error(
        Device::open("better").await,
        ErrorKind::InvalidArgument,
        &["better", "host"],
    );

    registry.register(DeviceFactory::new("broken", "GPU", 30, || async {
        Err(Error::other("bad config"))
    }))?;
    assert_error(
        registry.open("auto").await,
        ErrorKind::Callback,
        &["bad config"],
    );
    let listings = registry.list().await;
    let gpus = listings
        .iter()
        .filter(|listing| listing.factory().device_type() == "GPU");
    let gpus = Vec::from_iter(
        gpus.map(|listing| (listing.factory().priority(), listing.devices().is_ok())),
    );
    assert_eq!(
        gpus,
        [
            (900, false),
            (200, false),
            (30, false),
            (20, true),
            (10, true)
        ]
    );
    Ok(())
}

fn factory_names_are_unambiguous(_: Context) -> Outcome {
    let registry = Registry::default();
    for (name, device_type) in [
        ("CUDA", "GPU"),
        ("auto", "GPU"),
        ("cpu", "GPU"),
        ("tpu", "TPU"),
        ("a", "host"),
        ("a", "auto"),
        ("", "GPU"),
        ("a:1", "GPU"),
        ("a", "G/PU"),
    ] {
        assert_error(
            registry.register(marked(name, device_type, 1)),
            ErrorKind::InvalidArgument,
            &[name],
        );
    }
    Ok(registry.register(marked("a", "TPU", 1))?)
}

async fn variable_overrides_auto_only(cx: Context) -> Outcome {
    assert_eq!(Device::open("auto").await?.kind(), PlatformKind::Host);
    assert_eq!(cx.device().await?.kind(), cx.target.kind());
    Ok(())
}

async fn bad_override_is_an_error_that_names_the_variable(_: Context) -> Outcome {
    assert_error(
        Device::open("auto").await,
        ErrorKind::InvalidArgument,
        &[OVERRIDE, "tpu:0", "cuda"],
    );
    Ok(())
}

async fn every_wait_policy_gives_the_same_results(cx: Context) -> Outcome {
    for policy in [WaitPolicy::Spin, WaitPolicy::Sleep, WaitPolicy::Adaptive] {
        assert_advances(
            &cx.configured(DeviceConfig::new(0).wait_policy(policy))
                .await?,
            plain_spec(),
        )
        .await?;
    }
    Ok(())
}
