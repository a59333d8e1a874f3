//! What the bodies share: gates, assertions, and ways to watch a process from inside.

mod asserts;
mod gate;
mod log;
pub(crate) mod pictures;
pub(crate) mod usage;
mod witness;

pub(crate) use asserts::{
    assert_error, assert_pending, assert_same, eventually, failure_of, poll_once, settle,
};
pub(crate) use gate::Gate;
pub(crate) use log::Log;
pub(crate) use witness::{Journal, Witness};

use stream_executor::{Buffer, Device, Platform, Result};

/// The contents of `buffer`, read on a stream of its own.
pub(crate) async fn read<T>(device: &Device, buffer: &Buffer<T>) -> Result<Vec<T>>
where
    T: bytemuck::Pod + Send + Sync,
{
    device.stream().download(buffer)?.await
}

/// Values that differ from place to place and from salt to salt, so that a shifted, repeated or
/// stale chunk shows.
pub(crate) fn pattern(len: usize, salt: u32) -> Vec<u32> {
    let value = |index: u32| (index ^ salt.rotate_left(20)).wrapping_mul(2_654_435_761) | 1;
    (0..len as u32).map(value).collect()
}

/// A Host device that shares nothing with the device under test.
pub(crate) async fn other_device() -> Result<Device> {
    Platform::host(1)?.device(0).await
}
