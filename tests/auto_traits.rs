//! Handles and futures have the auto traits that tasks need. Compiling is the test.

use std::cell::Cell;
use std::fmt::Debug;
use std::marker::PhantomPinned;

use stream_executor::{
    Buffer, Completion, Device, DeviceConfig, Error, Event, Kernel, LaunchDims, Module, ModuleSpec,
    Platform, PlatformKind, Result, Stream, Timer,
};

fn handle<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
fn movable<T: Debug + Send + 'static>() {}
fn owned_future<T: Future<Output = Result<Output>> + Send + Unpin + 'static, Output>() {}
fn standard_error<T: std::error::Error + Send + Sync + 'static>() {}
fn sendable(_: impl Future + Send) {}

#[test]
fn handles_are_clone_send_and_sync() {
    handle::<Platform>();
    handle::<Device>();
    handle::<Stream>();
    handle::<Buffer<f32>>();
    handle::<Module>();
    handle::<Kernel>();
    handle::<Event>();
    handle::<ModuleSpec>();
    handle::<DeviceConfig>();
    handle::<LaunchDims>();
    handle::<Error>();
    movable::<Timer>();
    standard_error::<Error>();
}

#[test]
fn completions_are_send_and_unpin_whatever_they_hold() {
    owned_future::<Completion<()>, _>();
    owned_future::<Completion<Cell<u8>>, _>();
    owned_future::<Completion<PhantomPinned>, _>();
    owned_future::<Event, _>();
}

#[test]
fn futures_of_async_methods_are_send() {
    sendable(Platform::open(PlatformKind::Host));
    sendable(Device::open("host"));
    let _ = |platform: Platform, device: Device, module: Module, stream: Stream| {
        sendable(platform.device(0));
        sendable(platform.shutdown());
        sendable(device.lost());
        sendable(device.trim());
        sendable(device.load(ModuleSpec::cuda("")));
        sendable(device.alloc::<u8>(1));
        sendable(device.alloc_from(NotSync(Cell::new(0))));
        sendable(module.kernel(""));
        sendable(stream.ready());
    };
}

/// Host data need only be `Send`.
struct NotSync(Cell<u8>);

impl AsRef<[u8]> for NotSync {
    fn as_ref(&self) -> &[u8] {
        &[0][..self.0.get().into()]
    }
}
