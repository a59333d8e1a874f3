//! Opening one device: afresh, as the one that the process shares, or in place of a lost one.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use crate::backend::mock::MockDevice;
use crate::backend::{Backend, cuda, host, opencl};
use crate::runtime::{self, DeviceCore, Dispatcher, Journal, Simulation};
use crate::threads::lock;
use crate::types::config::DeviceConfig;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::kind::PlatformKind;

/// What is to happen if the device is lost.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    Open,
    Reopen,
}

impl fmt::Display for Intent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open => "opening",
            Self::Reopen => "reopening",
        })
    }
}

/// An intent, with the settings of the lost device if that is at hand.
type Request = (Intent, Option<DeviceConfig>);

/// Fails if `outcome` is the fault of a device of a platform that cannot replace it.
pub(super) fn check_replaceable<T>(kind: PlatformKind, outcome: Result<T>) -> Result<()> {
    let is_fault = |error: &Error| error.kind() == ErrorKind::DeviceLost;
    match (kind, outcome.err().filter(is_fault)) {
        (PlatformKind::Cuda, Some(fault)) => {
            let message = format!(
                "CUDA keeps a GPU lost until the process ends, so a new process is needed: {fault}"
            );
            Err(fault.recast(ErrorKind::Unsupported, message))
        }
        (PlatformKind::Cuda, None) | (PlatformKind::Host | PlatformKind::Mock, _) => Ok(()),
        (PlatformKind::OpenCl | PlatformKind::OpenClAltera, _) => Ok(()),
    }
}

pub(super) fn inherit(new: &Arc<Dispatcher>, settings: Option<DeviceConfig>) {
    settings.inspect(|settings| new.configure(settings));
}

pub(super) fn open_mock(
    (simulation, log): &(Arc<Simulation>, Arc<Journal>),
    ordinal: usize,
) -> Result<Arc<Dispatcher>> {
    let backend = Arc::new(MockDevice::open(ordinal, simulation.script.clone()));
    let dispatcher = simulation.open(backend)?;
    dispatcher.device.journals.attach(log, ordinal);
    Ok(dispatcher)
}

/// Blocks.
pub(super) fn open_fresh(
    kind: PlatformKind,
    ordinal: usize,
    (intent, settings): Request,
) -> Result<Arc<Dispatcher>> {
    let renews = intent == Intent::Reopen;
    let backend: Result<Arc<dyn Backend>> = match kind {
        PlatformKind::Cuda => cuda::open(ordinal),
        PlatformKind::OpenCl | PlatformKind::OpenClAltera => opencl::open(kind, ordinal, renews),
        PlatformKind::Host => Ok(Arc::new(host::HostDevice::open(ordinal))),
        PlatformKind::Mock => unreachable!("a Mock opens its own devices"),
    };
    if renews {
        check_replaceable(kind, backend.clone())?;
    }
    runtime::on_workers(DeviceCore::new(backend?)).inspect(|new| inherit(new, settings))
}

/// Returns the device that is already open in this process, or opens it if there is none or it is
/// lost. A lost Host device is thus replaced, while a GPU's driver gives the fault again. Blocks.
pub(super) fn open_shared(
    kind: PlatformKind,
    ordinal: usize,
    request: Request,
) -> Result<Arc<Dispatcher>> {
    type Cell = Arc<Mutex<(Weak<DeviceCore>, Weak<Dispatcher>)>>;
    static OPEN: LazyLock<Mutex<HashMap<(PlatformKind, usize), Cell>>> =
        LazyLock::new(Mutex::default);
    let cell = lock(&OPEN).entry((kind, ordinal)).or_default().clone();
    let mut shared = lock(&cell);
    // Buffers and modules keep a device open, but not its dispatcher.
    let dispatcher = match shared.0.upgrade().filter(|core| !core.is_lost()) {
        Some(core) => (shared.1.upgrade()).map_or_else(|| runtime::on_workers(core), Ok)?,
        None => open_fresh(kind, ordinal, request)?,
    };
    *shared = (
        Arc::downgrade(&dispatcher.device),
        Arc::downgrade(&dispatcher),
    );
    Ok(dispatcher)
}
