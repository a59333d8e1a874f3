//! Keeping several devices busy.

pub(crate) mod lease;
mod roster;

use std::fmt;
use std::sync::Arc;

use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt};

use self::lease::{Item, PoolLease};
use self::roster::{Member, Roster};
use super::Device;
use crate::api::module::Module;
use crate::api::module::spec::ModuleSpec;
use crate::types::error::{Error, Result};

/// A set of devices, each with one module loaded, that hands each item of work to the device with
/// the fewest items in flight. It can keep a [state](Self::with_state) of type `S` for each.
///
/// An item is in flight until all that it has queued on its stream has ended, even if nobody waits for
/// it any more. A device whose work seems stuck is chosen only if all are. Work seems stuck once it has
/// run twice as long as any that has ended on the pool's devices, but for 50 ms at least, and after
/// 1 s at the latest.
///
/// When a device is lost, its items fail with the fault, and later ones go to the other devices until
/// it is [replaced](Self::replace). Once all are lost, every item fails. A clone is the same pool.
///
/// ```
/// use futures::{StreamExt, TryStreamExt, stream};
/// use stream_executor::{DevicePool, LaunchShape, ModuleSpec, Platform};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let platform = Platform::host(2)?;
/// let square = ModuleSpec::rust("square", |_: LaunchShape, x: &mut [u32]| x[0] *= x[0]);
/// let pool = DevicePool::new([platform.device(0).await?, platform.device(1).await?], square).await?;
///
/// let squares = pool.map(stream::iter(1..=4u32), 8, |on, number| async move {
///     let (kernel, x) = (on.module().kernel("square").await?, on.device().alloc_from([number]).await?);
///     // SAFETY: the kernel is safe Rust.
///     unsafe { on.stream().launch(&kernel, (1, 1), (&x,))? };
///     Ok(on.stream().download(&x)?.await?[0])
/// })?;
/// assert_eq!(squares.try_collect::<Vec<_>>().await?, [1, 4, 9, 16]);
/// # Ok(()) }
/// ```
pub struct DevicePool<S = ()>(Arc<Shared<S>>);

type Prepare<S> = dyn Fn(Device, Module) -> BoxFuture<'static, Result<S>> + Send + Sync;

struct Shared<S> {
    recipe: Recipe<S>,
    roster: Roster<S>,
}

/// How a device is made ready for the pool's work.
struct Recipe<S> {
    spec: ModuleSpec,
    prepare: Box<Prepare<S>>,
}

impl<S> Recipe<S> {
    async fn member(&self, device: Device) -> Result<Member<S>> {
        let module = device.load(self.spec.clone()).await?;
        let preparing = (self.prepare)(device.clone(), module.clone());
        let state = device.core.unless_lost(preparing).await?;
        Ok(Member::new(device, module, state))
    }
}

impl DevicePool {
    /// Loads `spec` on all of `devices` at once. They may be of different platforms.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if there are no devices, or the first
    /// error of [`Device::load`].
    pub async fn new(devices: impl IntoIterator<Item = Device>, spec: ModuleSpec) -> Result<Self> {
        Self::with_state(devices, spec, |_, _| async { Ok(()) }).await
    }
}

impl<S: Send + Sync + 'static> DevicePool<S> {
    /// Like [`new`](DevicePool::new), and has `prepare` make a state for each device, such as its
    /// weights and its graphs. It is called again for each [replacement](Self::replace).
    ///
    /// ```
    /// use stream_executor::{DevicePool, LaunchShape, ModuleSpec, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let spec = ModuleSpec::rust("nothing", |_: LaunchShape| ());
    /// let platform = Platform::host(1)?;
    /// let pool = DevicePool::with_state([platform.device(0).await?], spec, |device, _module| {
    ///     async move { device.alloc_from([1u32, 2, 3]).await }
    /// })
    /// .await?;
    ///
    /// pool.devices()[0].abandon("it has stopped answering");
    /// pool.replace(0, platform.reopen(0).await?).await?;
    /// let weights = pool.run(|on| async move { on.stream().download(on.state())?.await });
    /// assert_eq!(weights.await?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`new`](DevicePool::new), or the first error of `prepare`.
    pub async fn with_state<F>(
        devices: impl IntoIterator<Item = Device>,
        spec: ModuleSpec,
        prepare: impl Fn(Device, Module) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<S>> + Send + 'static,
    {
        let devices: Vec<Device> = devices.into_iter().collect();
        if devices.is_empty() {
            return Err(Error::invalid("a device pool needs at least one device"));
        }
        let prepare = Box::new(move |device, module| prepare(device, module).boxed());
        let recipe = Recipe { spec, prepare };
        let members = try_join_all(devices.into_iter().map(|device| recipe.member(device))).await?;
        let roster = Roster::new(members);
        Ok(Self(Arc::new(Shared { recipe, roster })))
    }

    /// Returns the devices that the pool has now, lost ones included, in the order given.
    pub fn devices(&self) -> &[Device] {
        self.0.roster.devices()
    }

    /// Loads the module and prepares the state on `device`, and then puts it in place of the device at
    /// `index`. Items that have begun go on with the old one. [`with_state`](Self::with_state) has an
    /// example.
    ///
    /// The old module and state are dropped with the last of those items. The pool keeps a handle of
    /// the old device, because [`devices`](Self::devices) may have lent it.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the pool has no such index, and else
    /// as for [`with_state`](Self::with_state). Nothing has changed then.
    ///
    /// # Cancel safety
    /// If the future is dropped, nothing has changed.
    pub async fn replace(&self, index: usize, device: Device) -> Result<()> {
        let last = self.devices().len() - 1;
        if index > last {
            let message =
                format!("a device pool has no index {index}; its indices are 0 to {last}");
            return Err(Error::invalid(message));
        }
        self.0
            .roster
            .replace(index, self.0.recipe.member(device).await?);
        Ok(())
    }

    /// Chooses a device now, for an item that is in flight until the lease and its clones are dropped,
    /// and the work that its stream has by then has ended.
    ///
    /// ```
    /// use stream_executor::{Device, DevicePool, LaunchShape, ModuleSpec};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let spec = ModuleSpec::rust("nothing", |_: LaunchShape| ());
    /// let pool = DevicePool::new([Device::open("host").await?], spec).await?;
    /// let on = pool.lease()?;
    /// let _guard = on.stream().cancel_on_drop();
    /// assert_eq!(on.stream().then_do_host_callback(|| 7)?.await?, 7);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The fault of one of the devices, if all are lost.
    pub fn lease(&self) -> Result<PoolLease<S>> {
        let (item, lease) = self.choose()?;
        Ok(lease.holding(item))
    }

    /// Chooses a device now, and calls `work` with it. The item is in flight until the future ends,
    /// and the work that its stream has by then has too.
    ///
    /// # Errors
    /// The work's own error, or the device's fault if that is lost before the work ends.
    ///
    /// # Cancel safety
    /// Dropping the future drops the work's future. What that has queued still runs.
    pub fn run<T, F, W>(&self, work: W) -> impl Future<Output = Result<T>> + use<S, T, F, W>
    where
        W: FnOnce(PoolLease<S>) -> F,
        F: Future<Output = Result<T>>,
    {
        supervise(self.choose().map(|(item, lease)| (item, work(lease))))
    }

    /// Runs `work` for each input, and gives the results in the order of the inputs.
    ///
    /// At most `in_flight` inputs are taken and not yet given back as results; two or three for each
    /// device keep them busy. An item's error is its result, and does not end the stream. Items make
    /// progress only while the stream is polled, though work that they have queued runs regardless.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `in_flight` is 0.
    pub fn map<I, T, F, W>(
        &self,
        inputs: I,
        in_flight: usize,
        work: W,
    ) -> Result<impl futures::Stream<Item = Result<T>> + use<S, I, T, F, W>>
    where
        I: futures::Stream,
        W: FnMut(PoolLease<S>, I::Item) -> F,
        F: Future<Output = Result<T>>,
    {
        Ok(self.items(inputs, in_flight, work)?.buffered(in_flight))
    }

    /// Like [`map`](Self::map), but gives each result as soon as it is ready, so that a slow item
    /// holds up no other.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `in_flight` is 0.
    pub fn map_unordered<I, T, F, W>(
        &self,
        inputs: I,
        in_flight: usize,
        work: W,
    ) -> Result<impl futures::Stream<Item = Result<T>> + use<S, I, T, F, W>>
    where
        I: futures::Stream,
        W: FnMut(PoolLease<S>, I::Item) -> F,
        F: Future<Output = Result<T>>,
    {
        Ok(self
            .items(inputs, in_flight, work)?
            .buffer_unordered(in_flight))
    }

    fn items<I, T, F, W>(
        &self,
        inputs: I,
        in_flight: usize,
        mut work: W,
    ) -> Result<
        impl futures::Stream<Item = impl Future<Output = Result<T>> + use<S, I, T, F, W>>
        + use<S, I, T, F, W>,
    >
    where
        I: futures::Stream,
        W: FnMut(PoolLease<S>, I::Item) -> F,
        F: Future<Output = Result<T>>,
    {
        if in_flight == 0 {
            return Err(Error::invalid(
                "a pool's `in_flight` is 0, but must be at least 1",
            ));
        }
        let pool = self.clone();
        Ok(inputs.map(move |input| {
            supervise(
                pool.choose()
                    .map(|(item, lease)| (item, work(lease, input))),
            )
        }))
    }

    fn choose(&self) -> Result<(Item, PoolLease<S>)> {
        let (index, member, booking) = self.0.roster.book();
        member.device.core.check()?;
        Ok(PoolLease::new(index, member, booking))
    }
}

/// Awaits an item's work, unless its device is lost first.
async fn supervise<T>(started: Result<(Item, impl Future<Output = Result<T>>)>) -> Result<T> {
    let (item, work) = started?;
    item.device().unless_lost(work).await
}

impl<S> Clone for DevicePool<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> fmt::Debug for DevicePool<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DevicePool")
            .field(&self.0.roster.devices())
            .finish()
    }
}
