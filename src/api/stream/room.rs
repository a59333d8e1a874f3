//! Backpressure: waiting for room in a stream, and reserving it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::Stream;
use crate::runtime::ReservedRoom;
use crate::types::error::Result;

impl Stream {
    /// Waits while the stream or its device is at a [soft limit](crate::QueueLimits). Tasks pass in
    /// the order in which they began to wait. Await it before queueing, for backpressure.
    ///
    /// It holds no room, so tasks that await something else before they queue can all pass at once.
    /// [`reserve`](Self::reserve) prevents that.
    ///
    /// ```
    /// use stream_executor::{DeviceConfig, Platform, QueueLimits};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let limits = QueueLimits::default().stream_operations(8);
    /// let device = Platform::host(1)?.device(DeviceConfig::new(0).queue_limits(limits)).await?;
    /// let (stream, x) = (device.stream(), device.alloc::<u32>(1024).await?);
    /// for value in 0..100 {
    ///     stream.ready().await?;
    ///     stream.fill(&x, value)?;
    ///     assert!(device.counters().queued() <= 8);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The stream's failure, or [`Shutdown`](crate::ErrorKind::Shutdown), as soon as either happens.
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place in the wait queue. A future that is kept but not
    /// polled holds up those behind it for about half a second, and is then overtaken.
    pub async fn ready(&self) -> Result<()> {
        self.0.ready().await
    }

    /// Waits as [`ready`](Self::ready) does, and gives a permit that counts as one operation against
    /// the soft limits of the stream and of its device. Drop the permit once the work is queued, or
    /// hold it to count a whole request.
    ///
    /// The future borrows nothing and is `Unpin`, so a tower service can store it and poll it in
    /// `poll_ready`, as [the manual](crate::manual::operating#admission) shows.
    ///
    /// ```
    /// use futures::FutureExt;
    /// use stream_executor::{DeviceConfig, Platform, QueueLimits};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let limits = QueueLimits::default().device_operations(2);
    /// let device = Platform::host(1)?.device(DeviceConfig::new(0).queue_limits(limits)).await?;
    /// let first = device.stream().reserve().await?;
    /// let second = device.stream().reserve().await?;
    ///
    /// let mut third = device.stream().reserve();
    /// assert!((&mut third).now_or_never().is_none());
    /// first.stream().then_do_host_callback(|| ())?;
    /// drop(first);
    /// // The room comes back when the callback has ended too.
    /// third.await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`ready`](Self::ready).
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place, and gives back what it has reserved. One that is kept
    /// but not polled is overtaken, as for [`ready`](Self::ready). If it was waiting for the device,
    /// it still holds its room in the stream.
    #[doc(alias = "acquire", alias = "poll_ready")]
    pub fn reserve(&self) -> Reserve {
        Reserve(Some(Permit {
            room: self.0.reserve(),
            stream: self.clone(),
        }))
    }
}

/// Room for one operation in a stream and in its device, from [`Stream::reserve`]. Dropping it gives
/// the room back.
///
/// It holds up only those who await `ready` or `reserve`, and that includes its own holder. Calls that
/// queue work need no permit, and the hard limits do not count permits.
#[must_use = "dropping it gives the room back at once"]
pub struct Permit {
    // The room is dropped first, while the stream still has a handle.
    room: ReservedRoom,
    stream: Stream,
}

impl Permit {
    /// Returns the stream in which the room is reserved. [`Stream::reserve`] has an example.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }
}

/// The future of [`Stream::reserve`]. It joins the wait queue when it is first polled.
#[derive(Debug)]
#[must_use = "it does nothing unless it is polled"]
pub struct Reserve(Option<Permit>);

impl Future for Reserve {
    type Output = Result<Permit>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const ENDED: &str = "a `Reserve` was polled after it had resolved";
        let passed = ready!(self.0.as_mut().expect(ENDED).room.poll(cx));
        let permit = self.0.take().expect(ENDED);
        Poll::Ready(passed.map(|()| permit))
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Permit").field(&self.stream).finish()
    }
}
