//! Describing a Mock's hardware.

use std::collections::HashMap;
use std::sync::Arc;

use super::Mock;
use crate::api::platform::{MAX_VIRTUAL_DEVICES, Platform};
use crate::backend::mock::{Hardware, Script};
use crate::runtime::Simulation;
use crate::threads;
use crate::types::dims::LaunchLimits;
use crate::types::error::{Error, Result};
use crate::types::mock::MockLink;

/// The hardware of a [`Mock`], from [`Mock::builder`].
///
/// By default there is one device with 16 GiB and the limits of an H100. Every link works, and
/// nothing takes any time. Bandwidths are in bytes a second; each transfer gets the whole of one,
/// whatever else is under way, and its time is rounded up to a nanosecond.
///
/// ```
/// use stream_executor::{Mock, MockLink};
///
/// # fn main() -> stream_executor::Result<()> {
/// let mock = Mock::builder()
///     .devices(3)
///     .memory_bytes(64 << 20)
///     .host_bandwidth(25_000_000_000)
///     .link(1, 0, MockLink::Absent) // 0 reaches 1, but not the other way
///     .link(0, 2, MockLink::Corrupting)
///     .seed(7)
///     .build()?;
/// assert_eq!(mock.platform().device_count(), 3);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MockBuilder {
    devices: usize,
    seed: u64,
    hardware: Hardware,
}

impl MockBuilder {
    pub(crate) fn new() -> Self {
        Self {
            devices: 1,
            seed: 0,
            hardware: Hardware {
                memory_bytes: 16 << 30,
                limits: LaunchLimits::SM_90,
                submits_ahead: 0,
                host_bandwidth: None,
                memory_bandwidth: None,
                peer_bandwidth: None,
                link_bandwidths: HashMap::new(),
                links: HashMap::new(),
            },
        }
    }

    /// How many devices there are, from 1 to 256.
    pub fn devices(mut self, count: usize) -> Self {
        self.devices = count;
        self
    }

    /// Picks among the legal interleavings of streams. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Each device's memory. Only what buffers use is taken from the system.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.hardware.memory_bytes = bytes;
        self
    }

    /// The most threads in a block, from 1 to 1,024.
    pub fn max_threads_per_block(mut self, threads: u32) -> Self {
        self.hardware.limits.threads_per_block = threads;
        self
    }

    /// The most blocks along each axis of a grid, from 1 to the default.
    pub fn max_grid(mut self, blocks: [u32; 3]) -> Self {
        self.hardware.limits.grid = blocks;
        self
    }

    /// The most shared memory of a block, up to the default of 227 KiB.
    pub fn max_shared_bytes(mut self, bytes: u32) -> Self {
        self.hardware.limits.shared_bytes = bytes;
        self
    }

    /// The speed of uploads and downloads. A copy between devices with no peer access is one of each.
    pub fn host_bandwidth(mut self, bytes_per_second: u64) -> Self {
        self.hardware.host_bandwidth = Some(bytes_per_second);
        self
    }

    /// The speed of fills, and of copies within a device.
    pub fn memory_bandwidth(mut self, bytes_per_second: u64) -> Self {
        self.hardware.memory_bandwidth = Some(bytes_per_second);
        self
    }

    /// The speed of copies over every link that has no [speed of its own](Self::link_bandwidth).
    pub fn peer_bandwidth(mut self, bytes_per_second: u64) -> Self {
        self.hardware.peer_bandwidth = Some(bytes_per_second);
        self
    }

    /// The speed of the copies that device `from` makes, either way, over its link to device `to`.
    pub fn link_bandwidth(mut self, from: usize, to: usize, bytes_per_second: u64) -> Self {
        let bandwidths = &mut self.hardware.link_bandwidths;
        bandwidths.insert((from, to), bytes_per_second);
        self
    }

    /// What access device `from` can have to the memory of device `to`. The other direction stays as
    /// it is.
    pub fn link(mut self, from: usize, to: usize, link: MockLink) -> Self {
        self.hardware.links.insert((from, to), link);
        self
    }

    /// Has a [cancel](crate::Stream::cancel) come too late for up to this many `operations` behind the
    /// one that a stream is running. The default is 0, and a GPU is given up to 256.
    ///
    /// As on a GPU, those operations run and keep their real outcome. They end at a callback, or at work
    /// that waits for another device or for work that has not started.
    ///
    /// ```
    /// use stream_executor::Mock;
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> stream_executor::Result<()> {
    /// let device = Mock::builder().submit_ahead(256).build()?.device(0).await?;
    /// let (stream, x) = (device.stream(), device.alloc::<u32>(1).await?);
    /// let fill = stream.fill(&x, 7)?;
    /// let callback = stream.then_do_host_callback(|| ())?;
    /// stream.cancel();
    /// assert!(fill.await.is_ok() && callback.await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn submit_ahead(mut self, operations: usize) -> Self {
        self.hardware.submits_ahead = operations;
        self
    }

    /// Makes the Mock, which shares nothing with any other. Its clock starts now, at zero.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a value out of range, a bandwidth
    /// of 0, or a link that does not join two of the devices.
    pub fn build(self) -> Result<Mock> {
        self.check().map_err(|error| error.during("opening Mock"))?;
        threads::start()?;
        let simulation = Simulation::new(Arc::new(Script::new(self.hardware)), self.seed);
        Mock::of(&Platform::of_mock(self.devices, simulation)?)
    }

    fn check(&self) -> Result<()> {
        let within = |name: &str, value: u64, least: u64, most: u64| {
            if (least..=most).contains(&value) {
                return Ok(());
            }
            let message = format!("{name} is {value}, but must be from {least} to {most}");
            Err(Error::invalid(message))
        };
        let (hardware, most) = (&self.hardware, LaunchLimits::SM_90);
        let limits = hardware.limits;
        let count = self.devices;
        within("devices", count as u64, 1, MAX_VIRTUAL_DEVICES as u64)?;
        let threads = (limits.threads_per_block, most.threads_per_block);
        within(
            "max_threads_per_block",
            threads.0.into(),
            1,
            threads.1.into(),
        )?;
        let shared = (limits.shared_bytes, most.shared_bytes);
        within("max_shared_bytes", shared.0.into(), 0, shared.1.into())?;
        for (blocks, most) in limits.grid.into_iter().zip(most.grid) {
            within("an axis of max_grid", blocks.into(), 1, most.into())?;
        }
        let bandwidths = [
            ("host_bandwidth", hardware.host_bandwidth),
            ("memory_bandwidth", hardware.memory_bandwidth),
            ("peer_bandwidth", hardware.peer_bandwidth),
            (
                "link_bandwidth",
                hardware.link_bandwidths.values().copied().min(),
            ),
        ];
        if let Some((name, _)) = bandwidths.iter().find(|(_, rate)| *rate == Some(0)) {
            let message = format!("{name} is 0, but must be at least 1 byte a second");
            return Err(Error::invalid(message));
        }
        let pairs = hardware.links.keys().chain(hardware.link_bandwidths.keys());
        let stray = pairs.filter(|&&(from, to)| from == to || from.max(to) >= count);
        match stray.min() {
            None => Ok(()),
            Some((from, to)) => Err(Error::invalid(format!(
                "a link from {from} to {to} does not join two of the devices 0 to {}",
                count - 1
            ))),
        }
    }
}
