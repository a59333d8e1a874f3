//! An operation of any kind.

use super::async_callback::AsyncCallback;
use super::callback::Callback;
use super::copy::LocalCopy;
use super::download::Download;
use super::fill::Fill;
use super::kind::Kind;
use super::launch::Launch;
use super::marker::Marker;
use super::native::Native;
use super::peer_copy::PeerCopy;
use super::replay::Replay;
use super::timer::{StartTimer, StopTimer};
use super::upload::Upload;
use crate::backend::NativeQueue;
use crate::runtime::device::DeviceCore;
use crate::scheduler::Header;
use crate::types::error::Result;
use crate::types::signature::KernelInfo;

#[repr(u8)]
pub(crate) enum Work {
    Marker(Marker),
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
}

/// Evaluates `$body` with `$kind` bound to the content of `$work`, whatever its type.
macro_rules! with_kind {
    ($work:expr, $kind:ident => $body:expr) => {
        match $work {
            Work::Marker($kind) => $body,
            Work::Launch($kind) => $body,
            Work::Upload($kind) => $body,
            Work::Download($kind) => $body,
            Work::Copy($kind) => $body,
            Work::PeerCopy($kind) => $body,
            Work::Fill($kind) => $body,
            Work::Replay($kind) => $body,
            Work::Native($kind) => $body,
            Work::StartTimer($kind) => $body,
            Work::StopTimer($kind) => $body,
            Work::Callback($kind) => $body,
            Work::AsyncCallback($kind) => $body,
        }
    };
}

/// The methods without a comment are those of [`Kind`].
impl Work {
    pub(crate) const MARKER: Self = Self::Marker(Marker);

    pub(in crate::runtime) fn owns_user_values(&self) -> bool {
        fn of<K: Kind>(_: &K) -> bool {
            K::OWNS_USER_VALUES
        }
        with_kind!(self, kind => of(kind))
    }

    #[inline(always)]
    pub(in crate::runtime) fn header(&self) -> Header {
        with_kind!(self, kind => kind.header())
    }

    /// Whether it runs a kernel that is `chosen`.
    pub(in crate::runtime) fn runs_kernel(&self, chosen: impl Fn(&KernelInfo) -> bool) -> bool {
        with_kind!(self, kind => kind.kernels().any(chosen))
    }

    /// The name of its kernel, if it is a launch.
    pub(in crate::runtime) fn kernel_name(&self) -> Option<&str> {
        let Self::Launch(launch) = self else {
            return None;
        };
        Some(&launch.function.info().name)
    }

    /// # Safety
    /// As for [`Kind::submit`].
    pub(in crate::runtime) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { with_kind!(self, kind => kind.submit(queue, device)) }
    }

    pub(in crate::runtime) fn deliver(&mut self, device: &DeviceCore) -> Result<()> {
        with_kind!(self, kind => kind.deliver(device))
    }

    pub(in crate::runtime) fn abandon(&self) {
        with_kind!(self, kind => kind.abandon());
    }
}
