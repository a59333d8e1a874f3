//! A recording of what devices did, and when.

mod json;

use std::fmt;
use std::sync::Arc;

use crate::api::device::Device;
use crate::runtime::Journal;
use crate::threads::Venue;
use crate::types::error::Result;
use crate::types::operation::Operation;

/// Records the operations of some devices, with the devices' own timestamps, until it is dropped.
///
/// A timeline keeps the newest 100,000 operations. While it records, each operation takes two more
/// timestamps from its device, which on CUDA are events. A clone is the same recording.
///
/// ```
/// use stream_executor::{Device, OperationKind, Timeline};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let device = Device::open("auto").await?;
/// let data = device.alloc::<u32>(1024).await?;
/// let timeline = Timeline::record([&device]);
/// device.stream().fill(&data, 7)?.await?;
///
/// let fill = &timeline.operations()[0];
/// assert_eq!((fill.kind(), fill.bytes()), (OperationKind::Fill, 4096));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Timeline {
    journal: Arc<Journal>,
    /// The devices' names, by the numbers that the journal has for them.
    devices: Arc<[String]>,
    venue: Venue,
}

impl Timeline {
    /// Starts to record what is queued on `devices` from now on, through any handle.
    pub fn record<'a>(devices: impl IntoIterator<Item = &'a Device>) -> Self {
        let (journal, mut venue) = (Arc::default(), Venue::Caller);
        let mut distinct: Vec<&Device> = Vec::new();
        for device in devices {
            let core = &device.core;
            if distinct.iter().any(|known| Arc::ptr_eq(&known.core, core)) {
                continue;
            }
            core.journals.attach(&journal, distinct.len());
            distinct.push(device);
            if matches!(core.venue, Venue::Worker(_)) {
                venue = Venue::worker();
            }
        }
        Self {
            journal,
            devices: distinct.iter().map(ToString::to_string).collect(),
            venue,
        }
    }

    /// Returns the operations that have ended, in the order of their ends. Skipped operations,
    /// waits and timers are left out. An operation is listed before its future resolves with
    /// success.
    pub fn operations(&self) -> Vec<Operation> {
        self.journal.read()
    }

    /// How many operations have been dropped to make room for newer ones.
    pub fn dropped(&self) -> u64 {
        self.journal.dropped()
    }

    /// The operations that have ended, as JSON in Chrome's Trace Event format, which Perfetto opens.
    ///
    /// Each device is a process, and each stream a track. The text is made on a worker, and takes
    /// about 200 bytes for each operation. The recording goes on.
    ///
    /// ```
    /// # use stream_executor::{Device, Timeline};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Device::open("auto").await?;
    /// let timeline = Timeline::record([&device]);
    /// device.stream().then_do_host_callback(|| ())?.await?;
    /// assert!(timeline.to_json().await?.contains("callback"));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if no worker thread can be started.
    pub async fn to_json(&self) -> Result<String> {
        let (journal, devices) = (self.journal.clone(), self.devices.clone());
        let render = move || {
            let (operations, dropped) = journal.snapshot();
            Ok(json::render(&devices, operations, dropped))
        };
        self.venue.call(render).await
    }
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeline").finish_non_exhaustive()
    }
}
