//! The controls of a Mock platform.

pub(crate) mod builder;
pub(crate) mod hold;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::builder::MockBuilder;
use self::hold::Hold;
use crate::api::device::Device;
use crate::api::module::spec::ModuleSpec;
use crate::api::platform::Platform;
use crate::api::stream::Stream;
use crate::backend::mock::Script;
use crate::runtime::ops::{AsyncCallback, Work};
use crate::runtime::{DeviceCore, Journal, Simulation};
use crate::types::config::DeviceConfig;
use crate::types::dims::LaunchShape;
use crate::types::error::{Error, Result};
use crate::types::form::Form;
use crate::types::mock::MockStep;
use crate::types::operation::Operation;

/// A platform for tests, with its controls: real results, virtual time, and faults on demand.
///
/// It runs Rust kernels and CUDA C as Host does, with every memory access of CUDA C checked. Work
/// takes only the time that the test gives it, on Tokio's clock, so under `start_paused` an hour
/// passes at once. Unlike other platforms it works on the runtime's own threads, and so needs the
/// runtime to keep running, with its timers enabled.
///
/// On a current-thread runtime, with callbacks that do not block, one
/// [seed](MockBuilder::seed) gives one history. A clone is the same Mock.
///
/// ```
/// use std::time::Duration;
/// use stream_executor::{LaunchShape, Mock, ModuleSpec};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> stream_executor::Result<()> {
/// let mock = Mock::builder().build()?;
/// mock.kernel_time("train", Duration::from_secs(3600));
/// let device = mock.device(0).await?;
/// let spec = ModuleSpec::rust("train", |_: LaunchShape| {});
/// let train = device.load(spec).await?.kernel("train").await?;
///
/// let stream = device.stream();
/// let timer = stream.start_timer()?;
/// // SAFETY: the kernel touches no memory.
/// unsafe { stream.launch(&train, (1, 1), ())? };
/// assert_eq!(timer.stop()?.await?, Duration::from_secs(3600));
/// assert_eq!(mock.log()[0].label(), "train");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Mock {
    platform: Platform,
    simulation: Arc<Simulation>,
    log: Arc<Journal>,
}

impl Mock {
    /// Describes a new Mock. [`Platform::mock`] is a shorter way to one with the defaults.
    pub fn builder() -> MockBuilder {
        MockBuilder::new()
    }

    /// The controls of `platform`.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if it is not a Mock.
    pub fn of(platform: &Platform) -> Result<Self> {
        let Some((simulation, log)) = platform.mock_parts() else {
            let message = format!("the platform is {}, not Mock", platform.kind());
            return Err(Error::invalid(message));
        };
        Ok(Self {
            platform: platform.clone(),
            simulation,
            log,
        })
    }

    /// The platform, to give to the code under test.
    pub fn platform(&self) -> Platform {
        self.platform.clone()
    }

    /// Opens a device of the platform.
    ///
    /// # Errors
    /// As for [`Platform::device`].
    pub async fn device(&self, config: impl Into<DeviceConfig>) -> Result<Device> {
        self.platform.device(config).await
    }

    /// Makes each launch of `kernel` that starts from now on take `time`. The default is none.
    ///
    /// Here and below, a kernel is named as for [`Module::kernel`](crate::Module::kernel). A
    /// misspelt name is reported by [`assert_no_leaks`](Self::assert_no_leaks).
    pub fn kernel_time(&self, kernel: &str, time: Duration) {
        self.kernel_time_with(kernel, move |_| time);
    }

    /// Like [`kernel_time`](Self::kernel_time), for a time that depends on the launch.
    pub fn kernel_time_with(
        &self,
        kernel: &str,
        time: impl Fn(LaunchShape) -> Duration + Send + Sync + 'static,
    ) {
        self.simulation.script.set_time(kernel, Arc::new(time));
    }

    /// In modules that are loaded from now on, replaces each kernel that has the name of one of the
    /// [Rust kernels](ModuleSpec::rust) of `spec`. The module may then be one that Host cannot run,
    /// such as PTX; looking up another of its kernels gives the reason.
    ///
    /// The replaced kernel's signature and limits still hold. Looking up a stand-in whose parameters
    /// differ from them is an error.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `spec` has no Rust kernel.
    pub fn stand_in(&self, spec: ModuleSpec) -> Result<()> {
        let mut outcome = Err(Error::invalid(
            "a stand-in on Mock: the spec has no Rust kernel",
        ));
        for form in spec.forms().iter().rev() {
            if let Form::Rust(closure) = form {
                let script = &self.simulation.script;
                script.set_stand_in(&closure.info.name, Some(closure.clone()));
                outcome = Ok(());
            }
        }
        outcome
    }

    /// Like [`stand_in`](Self::stand_in), with a kernel that takes its time and changes nothing.
    /// Its arguments are still checked, as far as the module tells its parameters.
    pub fn skip_kernel(&self, kernel: &str) {
        self.simulation.script.set_stand_in(kernel, None);
    }

    /// Makes the `nth` such step from now fail, once, on whichever device takes it. The next is 1.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `nth` is 0.
    pub fn fail_nth(&self, step: MockStep, nth: u64) -> Result<()> {
        self.simulation.script.fail_nth(step, counted(nth)?);
        Ok(())
    }

    /// How many such steps have been taken, so that a test can fail each of them in turn.
    pub fn steps(&self, step: MockStep) -> u64 {
        self.simulation.script.steps_taken(step)
    }

    /// Loses a device now. What it is running or holding fails with it.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if there is no such device.
    pub fn lose(&self, device: usize) -> Result<()> {
        self.core(device)?.lose(Script::fault());
        Ok(())
    }

    /// Loses a device as it starts its `nth` operation from now, of those that the
    /// [log](Self::log) shows. The next is 1.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if there is no such device, or `nth`
    /// is 0.
    pub fn lose_at(&self, device: usize, nth: u64) -> Result<()> {
        self.core(device)?;
        self.simulation.script.lose_at(device, counted(nth)?);
        Ok(())
    }

    /// Makes each launch of `kernel` that starts from now on hang, until the hold is dropped.
    ///
    /// Such a launch has been submitted: it holds a native queue, and a cancel does not end it.
    pub fn hold_kernel(&self, kernel: &str) -> Hold {
        let hold = Hold::new(self.simulation.clone());
        self.simulation.script.note_name(kernel);
        self.simulation.hold_kernel(kernel, hold.latch.clone());
        hold
    }

    /// Keeps whatever is queued on `stream` from now on from starting, until the hold is dropped or
    /// the stream is cancelled.
    ///
    /// # Errors
    /// As for [any operation](Stream#errors), and if the stream is not this Mock's.
    pub fn hold_stream(&self, stream: &Stream) -> Result<Hold> {
        if !(self.platform.opened()).any(|core| Arc::ptr_eq(&core, stream.0.device())) {
            let error = Error::invalid("the stream belongs to another platform");
            return Err(stream.refuse("hold", error));
        }
        let hold = Hold::new(self.simulation.clone());
        let latch = hold.latch.clone();
        let work = Work::AsyncCallback(AsyncCallback {
            future: Box::pin(async move {
                latch.pass().await;
                Ok(())
            }),
            runtime: tokio::runtime::Handle::try_current().ok(),
            is_hold: true,
        });
        let queued = stream.0.enqueue_unanswered(work, None);
        queued.map_err(|refusal| stream.explain("hold", refusal))?;
        Ok(hold)
    }

    /// The virtual time since the Mock was built.
    pub fn now(&self) -> Duration {
        self.simulation.now()
    }

    /// Returns the newest 100,000 operations that have ended, in the order of their ends. Skipped
    /// operations, waits and timers are left out. An operation is listed before its future resolves
    /// with success.
    pub fn log(&self) -> Vec<Operation> {
        self.log.read()
    }

    /// Gives the [log](Self::log), and empties it.
    pub fn take_log(&self) -> Vec<Operation> {
        self.log.take()
    }

    /// Lets all work run that can, then asserts that no buffer is left, on a device or pinned.
    ///
    /// # Panics
    /// If a buffer is left, because a handle keeps it, or work that is held or behind a callback
    /// does. The message gives the count and the bytes for each device.
    ///
    /// Also if a name fits no kernel that has been loaded, and either was given to
    /// [`kernel_time`](Self::kernel_time), or was given to a stand-in, a skip or a hold and is one
    /// edit away from the name of such a kernel. Names are not checked once a step has failed or a
    /// device is lost, since the test may then have stopped before a load.
    pub async fn assert_no_leaks(&self) {
        self.simulation.settled().await;
        let mut leaks = Vec::new();
        for core in self.platform.opened() {
            for (pool, kind) in [
                (&core.pool, "device"),
                (&core.pinned_pool, "pinned"),
                (&core.host_pool, "host"),
            ] {
                let stats = pool.stats();
                let (count, bytes) = (stats.count(), stats.in_use());
                if count > 0 {
                    leaks.push(format!("{count} in {kind} memory of {core}, {bytes} bytes"));
                }
            }
        }
        assert!(leaks.is_empty(), "leaked buffers: {}", leaks.join("; "));
        if !self.platform.has_lost_a_device() {
            let misspelt = self.simulation.script.misspelt_names();
            assert!(misspelt.is_empty(), "{}", misspelt.join("; "));
        }
    }

    fn core(&self, device: usize) -> Result<Arc<DeviceCore>> {
        self.platform.opened().nth(device).ok_or_else(|| {
            let last = self.platform.device_count() - 1;
            Error::invalid(format!(
                "Mock has no device {device}; the ordinals are 0 to {last}"
            ))
        })
    }
}

fn counted(nth: u64) -> Result<u64> {
    match nth {
        0 => Err(Error::invalid(
            "a fault on Mock: `nth` is 0, but the next step is number 1",
        )),
        _ => Ok(nth),
    }
}

impl fmt::Debug for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mock")
            .field("devices", &self.platform.device_count())
            .finish_non_exhaustive()
    }
}
