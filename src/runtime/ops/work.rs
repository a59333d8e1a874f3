//! An operation of any kind, and its properties. No match here has a default arm, so the compiler
//! asks each question of a new kind.

use super::callback::{AsyncCallback, Callback};
use super::collective::Collective;
use super::copy::LocalCopy;
use super::download::Download;
use super::fill::Fill;
use super::launch::Launch;
use super::native::Native;
use super::peer_copy::PeerCopy;
use super::replay::Replay;
use super::timer::{StartTimer, StopTimer};
use super::upload::Upload;
use crate::backend::NativeQueue;
use crate::runtime::device::DeviceCore;
use crate::scheduler::{Class, Header};
use crate::types::error::Result;
use crate::types::operation::OperationKind as Kind;
use crate::types::signature::KernelInfo;
use crate::types::title::{Name, Title};

#[repr(u8)]
pub(crate) enum Work {
    /// Only a place in the order: a wait for an event, or a launch of no threads.
    Marker,
    Launch(Launch),
    Upload(Upload),
    Download(Download),
    Copy(LocalCopy),
    PeerCopy(PeerCopy),
    Fill(Fill),
    Replay(Replay),
    Native(Native),
    StartTimer(StartTimer),
    StopTimer(StopTimer),
    Callback(Callback),
    AsyncCallback(AsyncCallback),
    Collective(Collective),
}

impl Work {
    /// How the scheduler is to run it and count it.
    #[inline(always)]
    pub(in crate::runtime) fn header(&self) -> Header {
        let (class, kind, bytes) = match self {
            Self::Marker | Self::StartTimer(_) | Self::StopTimer(_) => (Class::Command, None, 0),
            Self::Launch(launch) => (launch.class(), Some(Kind::Launch), 0),
            Self::Upload(Upload { src, dst }) => (src.class(), Some(Kind::Upload), dst.bytes()),
            Self::Download(Download { src, dst }) => {
                (dst.class(), Some(Kind::Download), src.bytes())
            }
            Self::Copy(copy) => (Class::Command, Some(Kind::Copy), copy.dst.bytes()),
            Self::PeerCopy(copy) => (Class::Unordered, Some(Kind::Copy), copy.dst.1.bytes()),
            Self::Fill(fill) => (fill.class(), Some(Kind::Fill), fill.dst.len),
            Self::Replay(replay) => (replay.class(), Some(Kind::Replay), 0),
            Self::Native(_) => (Class::Blocking, Some(Kind::Native), 0),
            Self::Callback(_) => (Class::Callback, Some(Kind::Callback), 0),
            Self::AsyncCallback(hold) if hold.is_hold => (Class::AsyncCallback, None, 0),
            Self::AsyncCallback(_) => (Class::AsyncCallback, Some(Kind::Callback), 0),
            Self::Collective(it) => (Class::Collective, Some(Kind::Collective), it.bytes),
        };
        Header::new(
            class,
            Title {
                kind,
                name: self.name(),
            },
            bytes,
        )
    }

    /// What messages call its kernels, or its collective.
    #[inline(always)]
    fn name(&self) -> Name {
        match self {
            Self::Launch(launch) => launch.name,
            Self::Replay(replay) => replay.name(),
            Self::Collective(collective) => collective.name,
            Self::Upload(_) | Self::Download(_) | Self::Copy(_) | Self::PeerCopy(_) => {
                Name::default()
            }
            Self::Marker | Self::Fill(_) | Self::StartTimer(_) | Self::StopTimer(_) => {
                Name::default()
            }
            Self::Native(_) | Self::Callback(_) | Self::AsyncCallback(_) => Name::default(),
        }
    }

    /// Two numbers that work which takes equally long is likely to have in common.
    pub(in crate::runtime) fn traits(&self) -> [u64; 2] {
        match self {
            Self::Launch(launch) => launch.traits(),
            Self::Replay(replay) => [replay.id(), 0],
            Self::Upload(Upload { dst, .. }) => [1, dst.bytes() as u64],
            Self::Download(Download { src, .. }) => [2, src.bytes() as u64],
            Self::Copy(LocalCopy { dst, .. }) => [3, dst.bytes() as u64],
            Self::Fill(Fill { dst, .. }) => [3, dst.len as u64],
            Self::Marker | Self::StartTimer(_) | Self::StopTimer(_) | Self::Native(_) => [4, 0],
            Self::PeerCopy(_)
            | Self::Callback(_)
            | Self::AsyncCallback(_)
            | Self::Collective(_) => [5, 0],
        }
    }

    /// Whether it runs a kernel that is `chosen`.
    pub(in crate::runtime) fn runs_kernel(&self, chosen: impl Fn(&KernelInfo) -> bool) -> bool {
        match self {
            Self::Launch(launch) => chosen(launch.function.info()),
            Self::Replay(replay) => replay.kernels().any(chosen),
            Self::Upload(_) | Self::Download(_) | Self::Copy(_) | Self::PeerCopy(_) => false,
            Self::Marker | Self::Fill(_) | Self::StartTimer(_) | Self::StopTimer(_) => false,
            Self::Native(_) | Self::Callback(_) | Self::AsyncCallback(_) | Self::Collective(_) => {
                false
            }
        }
    }

    /// The name of its kernel, if it is a launch.
    pub(in crate::runtime) fn kernel_name(&self) -> Option<&str> {
        let Self::Launch(launch) = self else {
            return None;
        };
        Some(&launch.function.info().name)
    }

    /// The label of its graph, if it is a replay.
    pub(in crate::runtime) fn graph_label(&self) -> Option<&str> {
        let Self::Replay(replay) = self else {
            return None;
        };
        replay.label()
    }

    pub(in crate::runtime) fn as_replay(&mut self) -> Option<&mut Replay> {
        let Self::Replay(replay) = self else {
            return None;
        };
        Some(replay)
    }

    pub(in crate::runtime) fn as_collective(&self) -> Option<&Collective> {
        let Self::Collective(collective) = self else {
            return None;
        };
        Some(collective)
    }

    /// Gives it to `queue`. After an error, a part of it may be queued.
    ///
    /// # Safety
    /// `queue` is of `device`, against which the API has checked the work; a launch keeps the promises
    /// of `Stream::launch`. The work and its memory stay alive, and free of conflicting accesses,
    /// until a later fence of the queue is reached.
    pub(in crate::runtime) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        // SAFETY: the caller's promise, which is all that each of these asks for.
        unsafe {
            match self {
                Self::Marker => Ok(()),
                Self::Launch(launch) => launch.submit(queue, device),
                Self::Upload(upload) => upload.submit(queue, device),
                Self::Download(download) => download.submit(queue, device),
                Self::Copy(copy) => copy.submit(queue, device),
                Self::PeerCopy(copy) => copy.submit(queue, device),
                Self::Fill(fill) => fill.submit(queue, device),
                Self::Replay(replay) => device.making_room(|| replay.submit(queue, device)),
                Self::Native(native) => native.submit(queue, device),
                Self::StartTimer(start) => start.submit(queue, device),
                Self::StopTimer(stop) => stop.submit(queue, device),
                Self::Callback(_) | Self::AsyncCallback(_) | Self::Collective(_) => {
                    unreachable!("it needs no native queue")
                }
            }
        }
    }

    /// Gives its value to its future, if it has not done so as it ran.
    ///
    /// # Safety
    /// It has run to its end, and has succeeded.
    pub(in crate::runtime) unsafe fn deliver(&mut self, device: &DeviceCore) -> Result<()> {
        match self {
            // SAFETY: the caller's promise.
            Self::Upload(upload) => unsafe { upload.src.deliver(Kind::Upload) },
            // SAFETY: likewise.
            Self::Download(download) => unsafe { download.dst.deliver(Kind::Download) },
            Self::StopTimer(stop) => stop.deliver(device)?,
            Self::Launch(_) | Self::Replay(_) | Self::Copy(_) | Self::PeerCopy(_) => {}
            Self::Marker | Self::Fill(_) | Self::StartTimer(_) => {}
            Self::Native(_) | Self::Callback(_) | Self::AsyncCallback(_) | Self::Collective(_) => {}
        }
        Ok(())
    }

    /// Leaks whatever it owns that a faulted driver might still touch. If the device `is_running`
    /// still, that includes a user's value that lends it pinned memory.
    pub(in crate::runtime) fn abandon(&mut self, is_running: bool) {
        match self {
            Self::Launch(launch) => std::mem::forget(launch.function.clone()),
            Self::Upload(upload) => upload.src.abandon(is_running),
            Self::Download(download) => download.dst.abandon(is_running),
            Self::PeerCopy(copy) => copy.abandon(),
            Self::Replay(replay) => replay.abandon(),
            Self::Native(native) => native.abandon(),
            Self::Marker | Self::Copy(_) | Self::Fill(_) => {}
            Self::StartTimer(_)
            | Self::StopTimer(_)
            | Self::Callback(_)
            | Self::AsyncCallback(_)
            | Self::Collective(_) => {}
        }
    }
}
