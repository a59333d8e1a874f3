//! A pool of two Host devices beside the main work, which keep hanging and being replaced.
//!
//! They are Host devices whatever the main one is, because a GPU cannot be reopened.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use fastrand::Rng;
use stream_executor::{
    Buffer, Device, DeviceConfig, DevicePool, ErrorKind, Kernel, LaunchShape, Module, ModuleSpec,
    Platform, PoolLease, Result,
};

use super::Outcome;

const DEVICES: usize = 2;
const CLIENTS: u64 = 4;
const WEIGHT: u32 = 7;

/// A busy machine may keep a sound kernel from its core for this long. That only loses a device.
const WATCHDOG: Duration = Duration::from_millis(200);

/// What a lost device leaves behind, apart from its memory pools.
const BYTES_OF_A_HANDLE: usize = 64 << 10;

/// The kernel `hang` does not end while this is locked for writing.
static HANG: RwLock<()> = RwLock::new(());

struct Model {
    scale: Kernel,
    hang: Kernel,
    weights: Buffer<u32>,
}

pub(crate) struct Recovery {
    platform: Platform,
    pool: DevicePool<Model>,
    is_over: AtomicBool,
    right: AtomicU64,
    failed: AtomicU64,
    /// How many hangs have been made, and how many devices replaced.
    hangs: AtomicU64,
    replaced: AtomicU64,
    /// What the lost devices have leaked, as they are meant to.
    pub(crate) leaked: AtomicUsize,
}

impl Recovery {
    pub(crate) async fn new() -> Outcome<Arc<Self>> {
        let platform = Platform::host(DEVICES)?;
        let open = |at| platform.device(DeviceConfig::new(at).watchdog(WATCHDOG));
        let devices = futures::future::try_join_all((0..DEVICES).map(open)).await?;
        let scale = |_: LaunchShape, by: &[u32], x: &mut [u32]| x[0] = x[0].wrapping_mul(by[0]);
        let hang = |_: LaunchShape, _: &[u32]| drop(HANG.read());
        let spec = ModuleSpec::rust("scale", scale).with(ModuleSpec::rust("hang", hang));
        let prepare = |device: Device, module: Module| async move {
            Ok(Model {
                scale: module.kernel("scale").await?,
                hang: module.kernel("hang").await?,
                weights: device.alloc_from([WEIGHT]).await?,
            })
        };
        Ok(Arc::new(Self {
            pool: DevicePool::with_state(devices, spec, prepare).await?,
            platform,
            is_over: AtomicBool::new(false),
            right: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            hangs: AtomicU64::new(0),
            replaced: AtomicU64::new(0),
            leaked: AtomicUsize::new(0),
        }))
    }

    /// Serves requests and replaces lost devices, until [`stop`](Self::stop).
    pub(crate) async fn run(self: Arc<Self>, seed: u64) -> Outcome {
        let clients = (0..CLIENTS).map(|client| self.client(Rng::with_seed(seed ^ client)));
        let keepers = (0..DEVICES).map(|index| self.keep_replacing(index));
        tokio::select! {
            served = futures::future::try_join_all(clients) => served.map(drop),
            kept = futures::future::try_join_all(keepers) => kept.map(drop),
        }
    }

    async fn client(&self, mut rng: Rng) -> Outcome {
        while !self.is_over.load(Relaxed) {
            let value = rng.u32(..);
            let count = match self.pool.run(|on| scaled(on, value)).await {
                Ok(answer) if answer == value.wrapping_mul(WEIGHT) => &self.right,
                Ok(answer) => return Err(format!("the pool made {answer} of {value}").into()),
                Err(error) if error.kind() == ErrorKind::DeviceLost => &self.failed,
                Err(error) => return Err(error.into()),
            };
            count.fetch_add(1, Relaxed);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    async fn keep_replacing(&self, index: usize) -> Outcome {
        loop {
            let old = &self.pool.devices()[index];
            old.lost().await;
            match self
                .pool
                .replace(index, self.platform.reopen(index).await?)
                .await
            {
                Err(error) if error.kind() == ErrorKind::DeviceLost => continue,
                replaced => replaced?,
            }
            self.replaced.fetch_add(1, Relaxed);
            (self.leaked).fetch_add(old.memory_stats().reserved() + BYTES_OF_A_HANDLE, Relaxed);
        }
    }

    /// Makes a kernel hang until its device is lost: by the watchdog and by `abandon` in turn. Blocks.
    pub(crate) fn hang_once(&self) -> Outcome {
        let _until_lost = HANG.write();
        let hung = self.pool.run(|on| async move {
            let Model { hang, weights, .. } = on.state();
            // SAFETY: the kernel is safe Rust.
            let launch = unsafe { on.stream().launch(hang, (1, 1), (weights,))? };
            if self.hangs.load(Relaxed) % 2 == 1 {
                on.device().abandon("the soak gives up");
            }
            launch.await
        });
        self.hangs.fetch_add(1, Relaxed);
        match futures::executor::block_on(hung) {
            Err(error) if error.kind() == ErrorKind::DeviceLost => Ok(()),
            outcome => Err(format!("a kernel that hangs gave {outcome:?}").into()),
        }
    }

    pub(crate) fn hangs(&self) -> u64 {
        self.hangs.load(Relaxed)
    }

    pub(crate) fn stop(&self) {
        self.is_over.store(true, Relaxed);
    }

    /// Fails unless devices were replaced and requests served, and nothing is left that hangs.
    pub(crate) async fn finish(&self) -> Outcome {
        if self.replaced.load(Relaxed) == 0 || self.right.load(Relaxed) == 0 {
            return Err(format!("the pool was not tried: {self}").into());
        }
        Ok(self.platform.shutdown().await?)
    }
}

async fn scaled(on: PoolLease<Model>, value: u32) -> Result<u32> {
    let (Model { scale, weights, .. }, stream) = (on.state(), on.stream());
    let x = stream.alloc_from([value]).await?;
    // SAFETY: the kernel is safe Rust.
    unsafe { stream.launch(scale, (1, 1), (weights, &x))? };
    Ok(stream.download(&x)?.await?[0])
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [&self.right, &self.failed, &self.hangs, &self.replaced];
        let [right, failed, hangs, replaced] = counts.map(|count| count.load(Relaxed));
        write!(
            f,
            "pool: {right} answers checked, {failed} lost; {hangs} hangs, {replaced} replacements"
        )
    }
}
