//! Access between devices.

use cuda_sim::{Config, Link, code};

use crate::gpu::*;
use crate::harness::*;

/// Device 1 and some memory on it. The context of `gpu` is current again afterwards.
fn peer_of(gpu: Gpu) -> (Gpu, u64) {
    let (peer, memory) = (Gpu::open(1), alloc(4));
    gpu.bind();
    (peer, memory)
}

violations! {
    a_kernel_lacks_the_grant: "without peer access", |gpu| {
        gpu.saxpy(gpu.a, 1, peer_of(gpu).1, alloc(4));
        sync(gpu.a);
    };
    a_grant_goes_one_way: "without peer access", |gpu| {
        let (near, (peer, far)) = (alloc(4), peer_of(gpu));
        ok!(cuCtxEnablePeerAccess(peer.context, 0));
        peer.bind();
        ok!(cuMemcpyDtoDAsync_v2(far, near, 4, peer.a));
    };
    a_grant_comes_after_the_launch: "without peer access", |gpu| {
        let (peer, far) = peer_of(gpu);
        gpu.saxpy(gpu.a, 1, far, alloc(4));
        ok!(cuCtxEnablePeerAccess(peer.context, 0));
        sync(gpu.a);
    };
    a_grant_is_withdrawn_under_a_fill: "access to device 1 is released while in use", |gpu| {
        let (peer, far) = peer_of(gpu);
        ok!(cuCtxEnablePeerAccess(peer.context, 0));
        fill(gpu.a, far, 0, 4);
        ok!(cuCtxDisablePeerAccess(peer.context));
    };
    a_peer_copy_swaps_its_contexts: "but the call names device", |gpu| {
        let (peer, far) = peer_of(gpu);
        ok!(cuMemcpyPeerAsync(far, gpu.context, alloc(4), peer.context, 4, gpu.a));
    };
    two_devices_race: "race on the allocation", |gpu| {
        let (peer, far) = peer_of(gpu);
        ok!(cuMemcpyPeerAsync(far, peer.context, alloc(4), gpu.context, 4, gpu.a));
        peer.bind();
        download(peer.a, far, 4);
        gpu.bind();
        sync(gpu.a);
    };
}

/// Sends `value` from one device to the other, ordered by an event, and says whether it arrived.
fn arrives(from: Gpu, to: Gpu, value: u8) -> bool {
    to.bind();
    let target = alloc(4);
    fill(to.a, target, 0, 4);
    sync(to.a);
    from.bind();
    let source = alloc(4);
    fill(from.a, source, value, 4);
    ok!(cuMemcpyPeerAsync(
        target,
        to.context,
        source,
        from.context,
        4,
        from.a
    ));
    let sent = record(from.a);
    to.bind();
    ok!(cuStreamWaitEvent(to.a, sent, 0));
    let bytes = download(to.a, target, 4);
    from.bind();
    bytes == [value; 4]
}

#[test]
fn every_pair_follows_its_link() {
    passes_on((1..5).map(|seed| Config::new(seed).devices(8)), || {
        let links = Config::from_env().unwrap().links;
        let gpus: Vec<Gpu> = (0..8).map(Gpu::open).collect();
        for (from, to) in (0..64).map(|pair| (pair / 8, pair % 8)) {
            gpus[from].bind();
            let linked = from != to && links[from][to] == Link::Working;
            assert_eq!(
                get!(i32, cuDeviceCanAccessPeer(from, to)),
                i32::from(linked)
            );
            let expected = match linked {
                true => [code::SUCCESS, code::PEER_ACCESS_ALREADY_ENABLED],
                false if from == to => [code::INVALID_CONTEXT; 2],
                false => [code::PEER_ACCESS_UNSUPPORTED; 2],
            };
            let peer = gpus[to].context;
            assert_eq!(
                [(); 2].map(|()| status!(cuCtxEnablePeerAccess(peer, 0))),
                expected
            );
            assert!(arrives(gpus[from], gpus[to], 7));
        }
    });
}

#[test]
fn a_bad_link_drops_writes_only_while_enabled_and_only_one_way() {
    passes_on(
        machines()
            .into_iter()
            .map(|config| config.link(0, 1, Link::DropsWrites)),
        || {
            let (gpu, peer) = (Gpu::open(0), Gpu::open(1));
            ok!(cuCtxEnablePeerAccess(gpu.context, 0));
            assert!(arrives(gpu, peer, 1));
            ok!(cuCtxEnablePeerAccess(peer.context, 0));
            assert!(arrives(peer, gpu, 2));
            assert!(!arrives(gpu, peer, 3));
            ok!(cuCtxDisablePeerAccess(peer.context));
            assert_eq!(
                status!(cuCtxDisablePeerAccess(peer.context)),
                code::PEER_ACCESS_NOT_ENABLED
            );
            assert!(arrives(gpu, peer, 4));
        },
    );
}
