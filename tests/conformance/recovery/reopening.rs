//! A lost device is replaced where its driver allows, and a pool goes on with the replacement.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures::future::try_join_all;
use stream_executor::{
    Device, DeviceConfig, DevicePool, Error, ErrorKind, Platform, PoolLease, Result,
};
use tokio::time::timeout;

use super::Stuck;
use crate::harness::{Context, Outcome, Target, cases, pocl};
use crate::kernels::{Steps, Trouble, assert_advances, plain_spec, stepped};
use crate::model::{Several, several};
use crate::support::{Gate, assert_error, eventually, failure_of};

const FOR_GOOD: &str = "a GPU stays lost";

cases![
    device_that_has_faulted_is_replaced
        .except(&Target::CUDA_BACKEND, FOR_GOOD)
        .prepare(pocl::allow_faults),
    stuck_device_is_replaced_once_for_all_who_ask.except(&Target::CUDA_BACKEND, FOR_GOOD),
    gpu_needs_a_new_process
        .only(&Target::CUDA_BACKEND, "the others can be replaced")
        .rounds(2),
    pool_counts_an_item_until_its_work_has_ended.on_several_devices(),
    pool_avoids_a_device_whose_work_is_stuck.on_several_devices(),
    pool_prepares_a_replacement.except(&Target::CUDA_BACKEND, FOR_GOOD),
];

async fn device_that_has_faulted_is_replaced(cx: Context) -> Outcome {
    let platform = match cx.target {
        Target::Host => Platform::host(2)?,
        _ => cx.platform().await?,
    };
    let old = platform
        .device(DeviceConfig::new(0).memory_limit(1 << 20))
        .await?;
    assert_eq!(platform.reopen(0).await?, old);
    let data = old.alloc::<u32>(1).await?;
    let fault = Trouble::load(cx, &old).await?.fault(&old.stream())?.await;
    let fault = assert_error(fault, ErrorKind::DeviceLost, &[]);
    assert_error(platform.device(0).await, ErrorKind::DeviceLost, &[]);

    let new = platform.reopen(0).await?;
    assert!(new != old && platform.device(0).await? == new);
    assert_eq!(
        (new.to_string(), new.memory_stats().limit()),
        (old.to_string(), 1 << 20)
    );
    assert_advances(&new, plain_spec()).await?;
    assert_eq!(
        old.fault().map(|it| it.to_string()),
        Some(fault.to_string())
    );
    assert!(failure_of(new.stream().download(&data)).await.is_err());

    assert_error(
        platform.reopen(999).await,
        ErrorKind::InvalidArgument,
        &["reopening", "999"],
    );
    platform.shutdown().await?;
    assert_error(
        failure_of(new.stream().then_do_host_callback(|| ())).await,
        ErrorKind::Shutdown,
        &[],
    );
    assert_error(platform.reopen(0).await, ErrorKind::Shutdown, &[]);
    Ok(())
}

async fn stuck_device_is_replaced_once_for_all_who_ask(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let old = platform.device(0).await?;
    let _stuck = Stuck::on(cx, &old).await?;
    old.abandon("it hangs");
    drop(old);
    let new = try_join_all((0..8).map(|_| platform.reopen(0))).await?;
    assert!(new.iter().all(|device| *device == new[0]));
    // PoCL's stuck kernel has taken a thread that the new device's would need.
    match cx.target {
        Target::OpenCl => drop(new[0].load(plain_spec()).await?),
        _ => assert_advances(&new[0], plain_spec()).await?,
    }
    Ok(platform.shutdown().await?)
}

async fn gpu_needs_a_new_process(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let device = platform.device(0).await?;
    match cx.round % 2 {
        0 => device.abandon("it hangs"),
        _ => drop(
            Trouble::load(cx, &device)
                .await?
                .fault(&device.stream())?
                .await,
        ),
    }
    assert_error(
        platform.reopen(0).await,
        ErrorKind::Unsupported,
        &["new process"],
    );
    drop((platform, device));
    assert_error(
        cx.platform().await?.reopen(0).await,
        ErrorKind::Unsupported,
        &["new process"],
    );
    assert_error(Device::open("cuda:0").await, ErrorKind::DeviceLost, &[]);
    Ok(())
}

async fn index<S>(on: PoolLease<S>) -> Result<usize> {
    Ok(on.index())
}

async fn pool_counts_an_item_until_its_work_has_ended(cx: Context) -> Outcome {
    let (_platform, devices) = several(cx).await?;
    let pool = DevicePool::new(devices[..2].to_vec(), plain_spec()).await?;
    let (sender, mut gates) = tokio::sync::mpsc::unbounded_channel();
    let item = pool.run(|on| async move {
        drop(sender.send(Gate::on(on.stream())?));
        on.stream().synchronize().await
    });
    assert!(timeout(Duration::from_millis(10), item).await.is_err());
    for _ in 0..4 {
        assert_eq!(pool.run(index).await?, 1);
    }
    gates.recv().await.ok_or("no gate")?.open().await?;
    eventually("it is chosen again", || {
        pool.lease().is_ok_and(|on| on.index() == 0)
    })
    .await;
    Ok(())
}

async fn pool_avoids_a_device_whose_work_is_stuck(cx: Context) -> Outcome {
    let (_platform, devices) = several(cx).await?;
    let pool = DevicePool::new(devices[..2].to_vec(), plain_spec()).await?;
    let _stuck = Stuck::on(cx, &devices[0]).await?;
    let busy = [pool.lease()?, pool.lease()?]
        .into_iter()
        .filter(|on| on.index() == 1);
    let _busy = Vec::from_iter(busy);
    eventually("the busier one is chosen", || {
        pool.lease().is_ok_and(|on| on.index() == 1)
    })
    .await;
    let leases = Result::<Vec<_>>::from_iter((0..24).map(|_| pool.lease()))?;
    assert!(leases.iter().all(|on| on.index() == 1));
    // A stuck device is still better than a lost one.
    devices[1].abandon("it is broken");
    assert_eq!(pool.lease()?.index(), 0);
    Ok(())
}

async fn pool_prepares_a_replacement(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let calls = Arc::<AtomicU32>::default();
    let pool = DevicePool::with_state(
        [platform.device(0).await?],
        plain_spec(),
        move |device, module| {
            let call = calls.fetch_add(1, SeqCst);
            async move {
                match call {
                    1 => Err(Error::new(
                        ErrorKind::Unavailable,
                        "the weights cannot be read",
                    )),
                    _ => Ok((Steps::of(&module).await?, device.alloc_from([call]).await?)),
                }
            }
        },
    )
    .await?;
    let serve = || {
        pool.run(|on| async move {
            let ((steps, weights), data) = (on.state(), on.stream().alloc_from([1]).await?);
            steps.blend(on.stream(), weights, &data)?;
            on.stream().download(&data)?.await
        })
    };
    assert_eq!(serve().await?, [stepped(1, 0)]);
    let (before, waiting) = (
        pool.devices(),
        pool.run(|_| std::future::pending::<Result<()>>()),
    );
    before[0].abandon("it hangs");
    assert_error(waiting.await, ErrorKind::DeviceLost, &["it hangs"]);

    let new = platform.reopen(0).await?;
    assert_error(
        pool.replace(1, new.clone()).await,
        ErrorKind::InvalidArgument,
        &["0 to 0"],
    );
    assert_error(
        pool.replace(0, new.clone()).await,
        ErrorKind::Unavailable,
        &["weights"],
    );
    assert_error(serve().await, ErrorKind::DeviceLost, &["it hangs"]);
    pool.clone().replace(0, new.clone()).await?;
    assert_eq!(serve().await?, [stepped(1, 2)]);
    assert!(pool.devices() == [new] && before[0].is_lost());
    Ok(())
}
