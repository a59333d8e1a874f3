//! What the builder describes.

use stream_executor::ErrorKind::{InvalidArgument, OutOfMemory};
use stream_executor::{
    Device, LaunchDims, Mock, MockLink, PeerStatus, Platform, PlatformKind, Result,
};

use crate::{assert_error, counter};

#[tokio::test]
async fn each_mock_is_fresh_and_isolated() -> Result<()> {
    let (one, other) = (Device::open("mock").await?, Device::open("mock").await?);
    assert!(one != other && one.kind() == PlatformKind::Mock);
    let (lost, spared) = (
        Platform::mock(3)?,
        Platform::open(PlatformKind::Mock).await?,
    );
    assert_eq!((lost.device_count(), spared.device_count()), (3, 1));
    Mock::of(&lost)?.lose(0)?;
    assert!(lost.device(0).await.is_err());
    spared.device(0).await?.alloc::<u8>(1).await.map(drop)
}

#[tokio::test]
async fn memory_runs_out_where_the_builder_says() -> Result<()> {
    let device = Mock::builder()
        .memory_bytes(4096)
        .build()?
        .device(0)
        .await?;
    assert_eq!(device.description().memory_bytes(), 4096);
    let all = device.alloc::<u8>(4096).await?;
    assert_error(device.alloc::<u8>(1).await, OutOfMemory, &["4096"]);
    drop(all);
    device.alloc::<u8>(4096).await.map(drop)
}

#[tokio::test]
async fn launches_are_held_to_the_builders_limits() -> Result<()> {
    let builder = Mock::builder().max_threads_per_block(64);
    let mock = builder.max_grid([9, 8, 7]).max_shared_bytes(100).build()?;
    let device = mock.device(0).await?;
    let (kernel, data) = (
        counter(&device, "step").await?,
        device.alloc::<u32>(1).await?,
    );
    // SAFETY: the kernel is a Rust closure.
    let launch = |dims: LaunchDims| unsafe { device.stream().launch(&kernel, dims, (&data,)) };
    launch(LaunchDims::new((9, 8, 7), 64).shared_bytes(100))?.await?;
    for (dims, limit) in [
        (LaunchDims::new(1, 65), "limit of 64"),
        (LaunchDims::new((1, 9), 1), "from 1 to 8"),
        (LaunchDims::new(1, 1).shared_bytes(101), "limit of 100"),
    ] {
        assert_error(launch(dims), InvalidArgument, &[limit]);
    }
    Ok(())
}

#[tokio::test]
async fn bytes_arrive_whether_a_link_works_is_absent_or_corrupts() -> Result<()> {
    let mock = Mock::builder()
        .devices(3)
        .link(1, 0, MockLink::Absent)
        .link(0, 2, MockLink::Corrupting)
        .link(2, 0, MockLink::Corrupting)
        .build()?;
    let report = mock.platform().enable_peer_access().await?;
    for (from, to, status) in report.iter() {
        match ((from, to), status) {
            ((1, 0), PeerStatus::Unsupported) => {}
            ((0, 2) | (2, 0), PeerStatus::Failed(error)) => {
                assert!(error.to_string().contains("corrupts data"), "{error}");
            }
            ((0, 1) | (1, 2) | (2, 1), PeerStatus::Enabled) => {}
            other => panic!("{other:?}"),
        }
        let (from, to) = (mock.device(from).await?, mock.device(to).await?);
        let (src, dst) = (from.alloc_from([1u32, 2]).await?, to.alloc(2).await?);
        from.stream().copy_to(&src, &dst)?;
        assert_eq!(to.stream().download(&dst)?.await?, [1, 2]);
    }
    Ok(())
}

#[test]
fn hardware_that_cannot_be_is_refused() {
    let mock = Mock::builder;
    for (builder, words) in [
        (mock().devices(0), "devices is 0, but must be from 1 to 256"),
        (mock().devices(257), "devices is 257"),
        (mock().max_threads_per_block(0), "from 1 to 1024"),
        (mock().max_threads_per_block(2048), "is 2048"),
        (mock().max_shared_bytes(1 << 20), "max_shared_bytes"),
        (mock().max_grid([1, 0, 1]), "max_grid"),
        (mock().host_bandwidth(0), "host_bandwidth is 0"),
        (mock().devices(2).link_bandwidth(0, 1, 0), "link_bandwidth"),
        (mock().link(0, 1, MockLink::Absent), "from 0 to 1"),
        (mock().devices(2).link_bandwidth(1, 1, 5), "from 1 to 1"),
    ] {
        assert_error(builder.build(), InvalidArgument, &["opening Mock", words]);
    }
}
