//! The engines, which carry the data, and choosing among them.
//!
//! An engine checks nothing. It is given only calls that every rank has agreed on, in their order, and
//! each has its memory to itself until the engine reports that it has finished or stopped.

#[cfg(feature = "gloo")]
mod gloo;
mod local;
#[cfg(feature = "cuda")]
mod nccl;
mod plan;
mod seat;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use self::local::Hubs;
pub(super) use self::seat::{Board, Engine, Reports, Seat};
use super::clock::Clock;
use super::message::View;
use crate::runtime::DeviceCore;
use crate::threads::foreign;
use crate::types::collective_engine::CollectiveEngine;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::kind::PlatformKind;

/// What it takes to make one rank's engine, for each communicator that the rank comes to be in.
#[derive(Clone)]
pub(super) struct Workshop {
    pub(super) device: Arc<DeviceCore>,
    pub(super) kind: CollectiveEngine,
    /// The address by which the other ranks reach this one.
    #[cfg_attr(not(feature = "gloo"), allow(dead_code, reason = "only Gloo needs it"))]
    host: IpAddr,
    hubs: Arc<Hubs>,
}

impl Workshop {
    pub(super) fn across(device: &Arc<DeviceCore>, kind: CollectiveEngine, host: IpAddr) -> Self {
        Self {
            device: device.clone(),
            kind,
            host,
            hubs: Arc::default(),
        }
    }

    /// For a rank that reaches no other process.
    pub(super) fn alone(device: &Arc<DeviceCore>, kind: CollectiveEngine) -> Self {
        Self::across(device, kind, Ipv4Addr::LOCALHOST.into())
    }

    pub(super) fn engine(&self, seat: Seat, (view, clock): (&View, &Clock)) -> Box<dyn Engine> {
        match self.kind {
            CollectiveEngine::Local => Box::new(self.hubs.engine(seat, view, clock)),
            #[cfg(feature = "cuda")]
            CollectiveEngine::Nccl => Box::new(nccl::NcclEngine::new(seat, self.device.clone())),
            #[cfg(feature = "gloo")]
            CollectiveEngine::Gloo => {
                Box::new(gloo::GlooEngine::new(seat, self.device.clone(), self.host))
            }
            #[cfg(not(feature = "cuda"))]
            CollectiveEngine::Nccl => unreachable!("it is never available"),
            #[cfg(not(feature = "gloo"))]
            CollectiveEngine::Gloo => unreachable!("it is never available"),
        }
    }
}

/// A workshop for each of `devices`, whose ranks are all in this process.
pub(super) async fn for_one_process(devices: &[Arc<DeviceCore>]) -> Vec<Workshop> {
    let is_first = |(index, device)| {
        !devices[..index]
            .iter()
            .any(|other| Arc::ptr_eq(other, device))
    };
    // NCCL takes one rank for each GPU.
    let suits_nccl =
        devices.iter().all(|it| is_cuda(it)) && devices.iter().enumerate().all(is_first);
    let mut kind = CollectiveEngine::Local;
    if suits_nccl {
        match check(CollectiveEngine::Nccl, &devices[0]).await {
            Ok(()) => kind = CollectiveEngine::Nccl,
            Err(error) => warn_of_detour(&error),
        }
    }
    let first = Workshop::alone(&devices[0], kind);
    let on = |device: &Arc<DeviceCore>| Workshop {
        device: device.clone(),
        ..first.clone()
    };
    devices.iter().map(on).collect()
}

/// The engines with which `device` can join `size` ranks, best first. There is one at least.
pub(super) async fn for_processes(
    device: &DeviceCore,
    size: usize,
    wanted: Option<CollectiveEngine>,
) -> Result<Vec<CollectiveEngine>> {
    use CollectiveEngine::{Gloo, Local, Nccl};
    let candidates = match wanted {
        Some(Local) if size > 1 => {
            return Err(Error::invalid(
                "the local engine does not reach other processes",
            ));
        }
        Some(wanted) => vec![wanted],
        None if size == 1 => vec![Local],
        None if is_cuda(device) => vec![Nccl, Gloo],
        None => vec![Gloo],
    };
    let (mut engines, mut trouble) = (Vec::new(), None);
    for engine in candidates {
        match check(engine, device).await {
            Ok(()) => engines.push(engine),
            Err(error) => trouble = Some(error.after(trouble, "otherwise")),
        }
    }
    match (trouble, engines.first()) {
        (Some(error), None) => return Err(error),
        (Some(error), Some(Gloo)) => warn_of_detour(&error),
        _ => {}
    }
    Ok(engines)
}

fn is_cuda(device: &DeviceCore) -> bool {
    device.backend.description().kind == PlatformKind::Cuda
}

fn warn_of_detour(error: &Error) {
    let _ = foreign(|| tracing::warn!(%error, "collectives go through the host, which is slow"));
}

/// Fails unless `engine` is there for `device`.
async fn check(engine: CollectiveEngine, device: &DeviceCore) -> Result<()> {
    match engine {
        #[cfg(feature = "cuda")]
        CollectiveEngine::Nccl if is_cuda(device) => {
            crate::threads::call(|| crate::backend::cuda::nccl::Nccl::get().map(drop)).await
        }
        CollectiveEngine::Nccl => Err(Error::new(
            ErrorKind::Unsupported,
            format!("NCCL does not work on {device}"),
        )),
        CollectiveEngine::Gloo if !cfg!(feature = "gloo") => {
            let message = "ranks in other processes need Gloo: install it (`libgloo-dev` on Debian), and \
                build stream-executor with its `gloo` feature";
            Err(Error::new(ErrorKind::Unavailable, message))
        }
        CollectiveEngine::Gloo | CollectiveEngine::Local => Ok(()),
    }
}
