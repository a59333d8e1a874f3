//! Timing a stretch of a stream.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Stream;
use super::completion::Completion;
use crate::runtime::Oneshot;
use crate::runtime::ops::{StopTimer, TimerCell, Work};
use crate::types::error::Result;

/// A timestamp from the device's clock, taken when its stream reaches it.
///
/// The clock is that of CUDA events on a GPU, with a resolution of about 0.5 µs, and the monotonic
/// clock on Host.
///
/// ```
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let device = stream_executor::Device::open("host").await?;
/// # let (stream, buffer) = (device.stream(), device.alloc::<f32>(1024).await?);
/// let timer = stream.start_timer()?;
/// stream.fill(&buffer, 1.0)?;
/// let one_fill = timer.stop()?;
/// stream.fill(&buffer, 2.0)?;
/// let both_fills = timer.stop()?;
/// assert!(one_fill.await? <= both_fills.await?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a timer tells nothing until it is stopped"]
pub struct Timer {
    pub(crate) stream: Stream,
    pub(crate) start: Arc<TimerCell>,
}

impl Timer {
    /// Queues a second timestamp on the timer's stream, and gives the time between the two. That
    /// includes any time for which the stream was idle or waiting. Each call measures from the
    /// start.
    ///
    /// # Errors
    /// As for [any operation](Stream#errors). If the driver cannot give the timestamps once the stream
    /// has passed them, only this future fails.
    #[doc(alias = "ThenStopTimer")]
    pub fn stop(&self) -> Result<Completion<Duration>> {
        let oneshot = Oneshot::empty();
        let work = Work::StopTimer(StopTimer {
            start: self.start.clone(),
            end: None,
            elapsed: oneshot.clone(),
        });
        self.stream.enqueue("timer", || work, &[], oneshot)
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timer").field(&self.stream).finish()
    }
}
