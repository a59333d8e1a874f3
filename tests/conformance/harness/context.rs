//! What a body knows about the process it runs in.

use std::path::PathBuf;
use std::sync::OnceLock;

use stream_executor::{Device, DeviceConfig, Mock, MockLink, Platform, Result};
use tokio::runtime::{Builder, Runtime};

use super::sim;
use super::target::Target;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Context {
    pub(crate) target: Target,
    /// Counts the processes of one case on one target, from 0.
    pub(crate) round: usize,
    /// Seeds the simulated driver and any random choices. Its parity picks the runtime.
    pub(crate) seed: u64,
}

impl Context {
    pub(crate) async fn device(self) -> Result<Device> {
        match self.target {
            Target::Mock => self.mock().device(0).await,
            _ => Device::open(self.target.device_name()).await,
        }
    }

    pub(crate) async fn platform(self) -> Result<Platform> {
        match self.target {
            Target::Mock => Ok(self.mock().platform()),
            _ => Platform::open(self.target.kind()).await,
        }
    }

    /// The `mock` target. Each Mock is fresh, so the bodies share this one as they would a GPU.
    pub(crate) fn mock(self) -> &'static Mock {
        static MOCK: OnceLock<Mock> = OnceLock::new();
        MOCK.get_or_init(|| {
            let mut builder = Mock::builder().devices(3).seed(self.seed);
            if self.seed % 4 < 2 {
                builder = builder.host_bandwidth(25 << 30).memory_bandwidth(1 << 40);
            }
            let builder = builder
                .link(1, 2, MockLink::Absent)
                .link(2, 0, MockLink::Absent)
                .link(2, 1, MockLink::Absent);
            builder.build().expect("the hardware is valid")
        })
    }

    pub(crate) async fn configured(self, config: DeviceConfig) -> Result<Device> {
        self.platform().await?.device(config).await
    }

    /// A new runtime of this process's flavour.
    pub(crate) fn runtime(self) -> Runtime {
        if self.is_multi_thread() {
            self.multi_thread_runtime()
        } else {
            self.current_thread_runtime()
        }
    }

    pub(crate) fn current_thread_runtime(self) -> Runtime {
        self.build(&mut Builder::new_current_thread())
    }

    pub(crate) fn multi_thread_runtime(self) -> Runtime {
        self.build(Builder::new_multi_thread().worker_threads(4))
    }

    /// On the simulated driver, makes any driver call from this thread end the process.
    pub(crate) fn forbid_driver_calls(self) {
        if self.target == Target::Sim {
            sim::control().mark_runtime_thread();
        }
    }

    /// Undoes [`Self::forbid_driver_calls`], for a thread that uses inline streams.
    pub(crate) fn allow_driver_calls(self) {
        if self.target == Target::Sim {
            sim::control().unmark_runtime_thread();
        }
    }

    /// An empty folder that is removed after the process ends.
    pub(crate) fn scratch(self) -> PathBuf {
        std::env::var_os(super::process::SCRATCH)
            .expect("the harness sets a scratch folder")
            .into()
    }

    pub(super) fn is_multi_thread(self) -> bool {
        self.seed % 2 == 1
    }

    fn build(self, builder: &mut Builder) -> Runtime {
        builder
            .enable_time()
            .on_thread_start(move || self.forbid_driver_calls())
            .build()
            .expect("a runtime can be built")
    }
}
