//! Seeing that a device is stuck, giving up on it, and going on with a new one.

mod abandoning;
mod backlog;
mod reopening;
mod watchdog;

use stream_executor::{Buffer, Completion, Device, OperationState, Stream, StreamConfig};

use crate::harness::{Case, Context, Outcome};
use crate::kernels::Trouble;
use crate::support::eventually;

pub(crate) fn cases() -> Vec<Case> {
    let modules = [
        backlog::cases(),
        abandoning::cases(),
        watchdog::cases(),
        reopening::cases(),
    ];
    modules.into_iter().flatten().collect()
}

/// A kernel that is running and does not end, on a stream labelled `stuck`.
pub(crate) struct Stuck {
    pub(crate) stream: Stream,
    pub(crate) launch: Completion<()>,
    /// What it should write.
    pub(crate) output: Buffer<u32>,
}

impl Stuck {
    pub(crate) async fn on(cx: Context, device: &Device) -> Outcome<Self> {
        Self::using(cx, device, &device.alloc(4).await?, device.alloc(4).await?).await
    }

    async fn using(
        cx: Context,
        device: &Device,
        input: &Buffer<u32>,
        output: Buffer<u32>,
    ) -> Outcome<Self> {
        let stream = device.stream_with(StreamConfig::new().label("stuck"));
        let launch = Trouble::load(cx, device)
            .await?
            .hang(&stream, input, &output)?;
        until_state(&stream, OperationState::Running).await;
        Ok(Self {
            stream,
            launch,
            output,
        })
    }
}

/// Waits until one of the operations of `stream` is in `state`.
async fn until_state(stream: &Stream, state: OperationState) {
    let holds = || {
        let backlog = stream.device().backlog();
        (backlog.operations().iter()).any(|it| (it.stream(), it.state()) == (stream.id(), state))
    };
    eventually(&format!("{stream:?} has work that is {state:?}"), holds).await;
}
