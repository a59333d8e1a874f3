//! Peer access is an async initialisation step, and copies are right on every route.

use cuda_sim::{Config, Link, code};
use futures::future::join_all;
use stream_executor::{Device, ErrorKind, PeerStatus, Platform};

use super::{Several, several, simulate, uneven_links};
use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::kernels::{Steps, stepped};
use crate::support::{assert_error, assert_same, other_device, pattern, poll_once, read};

const SIMULATED: &str = "only the simulated driver has links to order";

cases![
    map_and_report_cover_every_pair_and_agree.rounds(8),
    links_are_those_of_the_machine
        .only(&[Target::Sim], SIMULATED)
        .rounds(24),
    copies_are_the_same_before_and_after_enabling.on_several_devices(),
    enabling_from_many_tasks_enables_each_link_once.on_several_devices(),
    dropped_enabling_leaves_the_rest_to_the_next.on_several_devices(),
    kernel_takes_a_peers_buffer_only_over_an_enabled_link.on_several_devices(),
    copy_goes_directly_only_where_a_link_is_enabled
        .only(&[Target::Sim], SIMULATED)
        .prepare(uneven_links),
    link_that_drops_writes_is_reported_and_not_used
        .only(&[Target::Sim], SIMULATED)
        .prepare(|environment| simulate(environment, "yxy,nyy,yyy")),
    refused_link_stops_no_other_and_is_tried_again
        .only(&[Target::Sim], SIMULATED)
        .prepare(|environment| simulate(environment, "yyy,yyy,yyy")),
    lost_device_fails_only_its_own_links
        .only(&[Target::Sim], SIMULATED)
        .prepare(|environment| simulate(environment, "yyy,yyy,yyy")),
];

/// Copies between every two of `devices`, on a stream of each, at offsets within the buffers.
async fn assert_copies_are_right(devices: &[Device], len: usize) -> Outcome {
    let mut salt = 0;
    for pair in 0..devices.len().pow(2) {
        let (from, to) = (
            &devices[pair / devices.len()],
            &devices[pair % devices.len()],
        );
        for runner in [from, to, &devices[devices.len() - 1]] {
            salt += 1;
            let data = pattern(len + 1, salt);
            let (src, dst) = (
                from.alloc_from(data.clone()).await?,
                to.alloc::<u32>(len + 3).await?,
            );
            runner
                .stream()
                .copy_to(&src.slice(1..)?, &dst.slice(2..len + 2)?)?;
            assert_same(
                &read(to, &dst).await?,
                &[&[0, 0], &data[1..], &[0]].concat(),
            );
        }
    }
    Ok(())
}

async fn map_and_report_cover_every_pair_and_agree(cx: Context) -> Outcome {
    let platform = match cx.target {
        Target::Host => Platform::host(cx.round % 8 + 1)?,
        _ => cx.platform().await?,
    };
    let count = platform.device_count();
    let (map, report) = (
        platform.peer_access_map().await?,
        platform.enable_peer_access().await?,
    );
    assert_eq!(
        (map.iter().count(), report.iter().count()),
        (count * count, count * (count - 1))
    );
    for (from, to, can_access) in map.iter() {
        match report.status(from, to) {
            None => assert!(from == to && can_access),
            Some(PeerStatus::Unsupported) => assert!(!can_access),
            Some(status) => assert!(can_access && status.is_enabled(), "{status:?}"),
        }
    }
    assert!(!map.can_access(0, count) && report.status(count, 0).is_none());

    platform.shutdown().await?;
    assert_error(platform.peer_access_map().await, ErrorKind::Shutdown, &[]);
    assert_error(
        platform.enable_peer_access().await,
        ErrorKind::Shutdown,
        &[],
    );
    Ok(())
}

/// The seed picks from 1 to 8 devices, and each direction of each link.
async fn links_are_those_of_the_machine(cx: Context) -> Outcome {
    let machine = Config::from_env()?;
    let (platform, devices) = several(cx).await?;
    assert_eq!(devices.len(), machine.devices);
    for (from, to, status) in platform.enable_peer_access().await?.iter() {
        assert_eq!(
            status.is_enabled(),
            machine.links[from][to] == Link::Working,
            "{from} to {to}: {status:?}"
        );
    }
    assert_copies_are_right(&devices, 100).await
}

async fn copies_are_the_same_before_and_after_enabling(cx: Context) -> Outcome {
    let (platform, mut devices) = several(cx).await?;
    devices.truncate(3);
    devices.push(other_device().await?);
    for _ in 0..2 {
        assert_copies_are_right(&devices, 1000).await?;
        // Several pieces, the last of them short.
        assert_copies_are_right(
            &devices[devices.len() - 3..devices.len() - 1],
            (5 << 18) + 7,
        )
        .await?;
        platform.enable_peer_access().await?;
    }
    Ok(())
}

async fn enabling_from_many_tasks_enables_each_link_once(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    let map = platform.peer_access_map().await?;
    let tasks = (0..16).map(|_| {
        let platform = platform.clone();
        tokio::spawn(async move { platform.enable_peer_access().await })
    });
    for report in join_all(tasks).await {
        for (from, to, status) in report??.iter() {
            assert_eq!(status.is_enabled(), map.can_access(from, to), "{status:?}");
        }
    }
    if cx.target == Target::Sim {
        assert_eq!(sim::control().calls("cuCtxEnablePeerAccess"), 3);
    }
    assert_copies_are_right(&devices[..2], 100).await
}

async fn dropped_enabling_leaves_the_rest_to_the_next(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    for polls in 1..6 {
        let mut enabling = Box::pin(platform.enable_peer_access());
        for _ in 0..polls {
            if poll_once(&mut enabling).is_ready() {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    }
    let map = platform.peer_access_map().await?;
    for (from, to, status) in platform.enable_peer_access().await?.iter() {
        assert_eq!(status.is_enabled(), map.can_access(from, to), "{status:?}");
    }
    assert_copies_are_right(&devices[..2], 100).await
}

async fn kernel_takes_a_peers_buffer_only_over_an_enabled_link(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    let foreign = other_device().await?.alloc::<u32>(4).await?;
    let mut report = None;
    for _ in 0..2 {
        for (from, device) in devices.iter().enumerate() {
            let (steps, stream) = (Steps::load(device).await?, device.stream());
            assert_error(
                steps.advance(&stream, &foreign, 1),
                ErrorKind::InvalidArgument,
                &["peer access"],
            );
            for (to, peer) in devices.iter().enumerate().filter(|(to, _)| *to != from) {
                let data = peer.alloc_from([7u32; 4]).await?;
                let launched = steps.advance(&stream, &data, 5);
                let status = report
                    .as_ref()
                    .and_then(|report: &stream_executor::PeerReport| report.status(from, to));
                let expected = if status.is_some_and(PeerStatus::is_enabled) {
                    launched.map(|_| stepped(7, 5))?
                } else {
                    assert_error(
                        launched,
                        ErrorKind::InvalidArgument,
                        &["argument 3", &peer.to_string(), "peer access"],
                    );
                    7
                };
                assert_eq!(read(peer, &data).await?, [expected; 4]);
            }
        }
        report = Some(platform.enable_peer_access().await?);
    }
    Ok(())
}

async fn copy_goes_directly_only_where_a_link_is_enabled(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    let is_direct = async |from: usize, to: usize| -> Outcome<bool> {
        let (src, dst) = (
            devices[from].alloc::<u32>(64).await?,
            devices[to].alloc(64).await?,
        );
        let before = sim::control().calls("cuMemcpyDtoHAsync");
        devices[from].stream().copy_to(&src, &dst)?.await?;
        Ok(sim::control().calls("cuMemcpyDtoHAsync") == before)
    };
    assert!(!is_direct(0, 1).await?);
    platform.enable_peer_access().await?;
    // A one-way link serves both directions, since the device that has it can push or pull.
    for (from, to, direct) in [
        (0, 1, true),
        (1, 0, true),
        (0, 2, true),
        (2, 0, true),
        (1, 2, false),
        (2, 1, false),
    ] {
        assert_eq!(is_direct(from, to).await?, direct, "{from} to {to}");
    }
    Ok(())
}

async fn link_that_drops_writes_is_reported_and_not_used(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    assert!(platform.peer_access_map().await?.can_access(0, 1));
    for _ in 0..2 {
        let report = platform.enable_peer_access().await?;
        let Some(PeerStatus::Failed(why)) = report.status(0, 1) else {
            return Err(format!("{report:?}").into());
        };
        assert_error::<()>(
            Err(why.clone()),
            ErrorKind::Unsupported,
            &["cuda:0", "cuda:1", "corrupts"],
        );
        assert_eq!(
            report
                .iter()
                .filter(|(.., status)| status.is_enabled())
                .count(),
            4
        );
        assert_copies_are_right(&devices, 1000).await?;
    }
    assert_eq!(sim::control().calls("cuCtxEnablePeerAccess"), 5);
    Ok(())
}

async fn refused_link_stops_no_other_and_is_tried_again(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    sim::control().fail_call("cuCtxEnablePeerAccess", 2, code::TOO_MANY_PEERS);
    let report = platform.enable_peer_access().await?;
    let failed = Vec::from_iter(report.iter().filter(|(.., status)| !status.is_enabled()));
    assert!(
        matches!(failed[..], [(.., PeerStatus::Failed(why))] if why.to_string().contains("711")),
        "{failed:?}"
    );
    assert_copies_are_right(&devices, 100).await?;
    assert!(
        platform
            .enable_peer_access()
            .await?
            .iter()
            .all(|(.., status)| status.is_enabled())
    );
    Ok(())
}

async fn lost_device_fails_only_its_own_links(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    sim::control().fault_now(2, code::LAUNCH_FAILED);
    for (from, to, status) in platform.enable_peer_access().await?.iter() {
        match status {
            PeerStatus::Failed(why) => assert!(
                from.max(to) == 2 && why.kind() == ErrorKind::DeviceLost,
                "{why}"
            ),
            status => assert!(from.max(to) < 2 && status.is_enabled()),
        }
    }
    assert!(devices[2].is_lost() && !platform.peer_access_map().await?.can_access(0, 2));
    assert_copies_are_right(&devices[..2], 100).await
}
