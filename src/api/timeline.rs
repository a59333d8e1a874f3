//! A recording of what devices did, and when.

use std::fmt;
use std::sync::Arc;

use super::device::Device;
use crate::queue::Journal;
use crate::types::operation::Operation;

/// Records the operations of some devices, with the devices' own timestamps, until it is dropped.
///
/// It keeps the newest 100,000. While it records, each operation costs two more readings of its
/// device's clock, which on CUDA are events. A clone is the same recording.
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
pub struct Timeline(Arc<Journal>);

impl Timeline {
    /// Starts to record what is queued on `devices` from now on, through any handle.
    pub fn record<'a>(devices: impl IntoIterator<Item = &'a Device>) -> Self {
        let journal = Arc::default();
        for device in devices {
            device.core.journals.attach(&journal);
        }
        Self(journal)
    }

    /// The operations that have ended, in that order. Those that were skipped, and waits and timers,
    /// are left out. An operation is here before its future resolves with success.
    pub fn operations(&self) -> Vec<Operation> {
        self.0.read()
    }

    /// How many operations have been dropped to make room for newer ones.
    pub fn dropped(&self) -> u64 {
        self.0.dropped()
    }
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeline").finish_non_exhaustive()
    }
}
