//! Keeping several devices busy.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use futures::future::{Either, select, try_join_all};

use super::Device;
use crate::api::module::Module;
use crate::api::module::spec::ModuleSpec;
use crate::api::stream::Stream;
use crate::threads::lock;
use crate::types::error::{Error, Result};

/// A set of devices, each with one module loaded, that hands each item of work to the device with
/// the fewest items in flight.
///
/// When a device is lost, its items fail with the fault, and later ones go to the other devices.
/// Once all are lost, every item fails. A clone is the same pool.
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
#[derive(Clone, Debug)]
pub struct DevicePool(Arc<DevicePoolState>);

#[derive(Debug)]
struct DevicePoolState {
    devices: Vec<Device>,
    modules: Vec<Module>,
    loads: Mutex<Loads>,
}

#[derive(Debug)]
struct Loads {
    in_flight: Vec<usize>,
    /// Where the next search begins, so that equally loaded devices take turns.
    next: usize,
}

/// The device, module and stream that one item of a [`DevicePool`] runs on.
#[derive(Clone, Debug)]
pub struct PoolLease {
    pool: Arc<DevicePoolState>,
    index: usize,
    stream: Stream,
    /// Counts the item for a lease from `DevicePool::lease`. `run` and `map` count theirs in their
    /// futures.
    _item: Option<Arc<InFlight>>,
}

impl PoolLease {
    /// The device's place in [`DevicePool::devices`], to look up what you keep for each.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The device that was chosen.
    pub fn device(&self) -> &Device {
        &self.pool.devices[self.index]
    }

    /// The pool's module on that device.
    pub fn module(&self) -> &Module {
        &self.pool.modules[self.index]
    }

    /// Returns a stream of the chosen device for this item alone, so that one item's failure does
    /// not reach another.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }
}

/// Counts one item as in flight on a device.
#[derive(Debug)]
struct InFlight(Arc<DevicePoolState>, usize);

impl Drop for InFlight {
    fn drop(&mut self) {
        lock(&self.0.loads).in_flight[self.1] -= 1;
    }
}

impl DevicePool {
    /// Loads `spec` on all of `devices` at once. They may be of different platforms.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if there are no devices, or the first
    /// error of [`Device::load`].
    pub async fn new(devices: impl IntoIterator<Item = Device>, spec: ModuleSpec) -> Result<Self> {
        let devices: Vec<Device> = devices.into_iter().collect();
        if devices.is_empty() {
            return Err(Error::invalid("a device pool needs at least one device"));
        }
        let modules = try_join_all(devices.iter().map(|device| device.load(spec.clone()))).await?;
        let loads = Mutex::new(Loads {
            in_flight: vec![0; devices.len()],
            next: 0,
        });
        Ok(Self(Arc::new(DevicePoolState {
            devices,
            modules,
            loads,
        })))
    }

    /// Returns the pool's devices, lost ones included, in the order given.
    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }

    /// Chooses a device now, for an item that is in flight until the lease and its clones are dropped.
    ///
    /// Unlike [`run`](Self::run), this lets the item outlast its future. A lease that its stream
    /// [keeps](Stream::keep) makes a slow device look busy until the work has really ended, even when
    /// nobody waits for the result any more.
    ///
    /// ```
    /// use stream_executor::{Device, DevicePool, LaunchShape, ModuleSpec};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let spec = ModuleSpec::rust("nothing", |_: LaunchShape| ());
    /// let pool = DevicePool::new([Device::open("host").await?], spec).await?;
    /// let on = pool.lease()?;
    /// let _guard = on.stream().cancel_on_drop().keeping(on.clone());
    /// assert_eq!(on.stream().then_do_host_callback(|| 7)?.await?, 7);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The fault of one of the devices, if all are lost.
    pub fn lease(&self) -> Result<PoolLease> {
        let (item, lease) = self.choose()?;
        Ok(PoolLease {
            _item: Some(Arc::new(item)),
            ..lease
        })
    }

    /// Chooses a device now, and calls `work` with it. The item is in flight until the future ends.
    ///
    /// # Errors
    /// The work's own error, or the device's fault if that is lost before the work ends.
    ///
    /// # Cancel safety
    /// Dropping the future drops the work's future. What that has queued still runs.
    pub fn run<T, F, W>(&self, work: W) -> impl Future<Output = Result<T>> + use<T, F, W>
    where
        W: FnOnce(PoolLease) -> F,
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
    pub fn map<S, T, F, W>(
        &self,
        inputs: S,
        in_flight: usize,
        work: W,
    ) -> Result<impl futures::Stream<Item = Result<T>> + use<S, T, F, W>>
    where
        S: futures::Stream,
        W: FnMut(PoolLease, S::Item) -> F,
        F: Future<Output = Result<T>>,
    {
        Ok(self.items(inputs, in_flight, work)?.buffered(in_flight))
    }

    /// Like [`map`](Self::map), but gives each result as soon as it is ready, so that a slow item
    /// holds up no other.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `in_flight` is 0.
    pub fn map_unordered<S, T, F, W>(
        &self,
        inputs: S,
        in_flight: usize,
        work: W,
    ) -> Result<impl futures::Stream<Item = Result<T>> + use<S, T, F, W>>
    where
        S: futures::Stream,
        W: FnMut(PoolLease, S::Item) -> F,
        F: Future<Output = Result<T>>,
    {
        Ok(self
            .items(inputs, in_flight, work)?
            .buffer_unordered(in_flight))
    }

    fn items<S, T, F, W>(
        &self,
        inputs: S,
        in_flight: usize,
        mut work: W,
    ) -> Result<
        impl futures::Stream<Item = impl Future<Output = Result<T>> + use<S, T, F, W>> + use<S, T, F, W>,
    >
    where
        S: futures::Stream,
        W: FnMut(PoolLease, S::Item) -> F,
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

    fn choose(&self) -> Result<(InFlight, PoolLease)> {
        let DevicePoolState { devices, loads, .. } = &*self.0;
        let mut loads = lock(loads);
        let order = (0..devices.len()).map(|step| (loads.next + step) % devices.len());
        // A lost device is the last choice, which then gives its fault.
        let best = order.min_by_key(|&index| (devices[index].is_lost(), loads.in_flight[index]));
        let index = best.unwrap_or_default();
        loads.in_flight[index] += 1;
        loads.next = index + 1;
        drop(loads);
        let item = InFlight(self.0.clone(), index);
        devices[index].core.check()?;
        Ok((
            item,
            PoolLease {
                pool: self.0.clone(),
                index,
                stream: devices[index].stream(),
                _item: None,
            },
        ))
    }
}

/// Awaits an item's work, unless its device is lost first.
async fn supervise<T>(started: Result<(InFlight, impl Future<Output = Result<T>>)>) -> Result<T> {
    let (item, work) = started?;
    match select(pin!(work), pin!(item.0.devices[item.1].lost())).await {
        Either::Left((result, _)) => result,
        Either::Right((fault, _)) => Err(fault),
    }
}
