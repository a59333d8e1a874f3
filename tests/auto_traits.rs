//! Handles and futures have the auto traits that tasks need. Compiling is the test.

use std::cell::Cell;
use std::fmt::Debug;
use std::marker::PhantomPinned;

use stream_executor::{
    Allocator, Buffer, Completion, Device, DeviceConfig, DeviceFactory, DevicePool, Error, Event,
    Graph, GraphBuilder, GraphScalar, GraphValue, HostBuffer, Kernel, KernelChecks, LaunchDims,
    Module, ModuleSpec, Platform, PlatformKind, PoolLease, Registry, Result, Stream, Timer,
};

fn handle<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
fn shared<T: Debug + Send + Sync + 'static>() {}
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
    handle::<KernelChecks>();
    handle::<LaunchDims>();
    handle::<Error>();
    handle::<DevicePool>();
    handle::<PoolLease>();
    handle::<Allocator>();
    handle::<DeviceFactory>();
    movable::<HostBuffer<f32>>();
    handle::<Graph>();
    handle::<stream_executor::Mock>();
    handle::<stream_executor::MockBuilder>();
    handle::<stream_executor::Timeline>();
    handle::<stream_executor::Operation>();
    handle::<stream_executor::Counters>();
    handle::<stream_executor::Backlog>();
    handle::<stream_executor::UnfinishedOperation>();
    handle::<stream_executor::Communicator>();
    handle::<stream_executor::Rendezvous>();
    handle::<stream_executor::Transfer>();
    handle::<DevicePool<Graph>>();
    handle::<PoolLease<Graph>>();
    movable::<stream_executor::Hold>();
    handle::<GraphScalar<i32>>();
    handle::<GraphValue>();
    handle::<stream_executor::GraphBuffer<i32>>();
    handle::<stream_executor::GraphDims>();
    handle::<stream_executor::Rect>();
    handle::<stream_executor::Registered<f32>>();
    movable::<GraphBuilder>();
    movable::<Timer>();
    shared::<stream_executor::Permit>();
    shared::<stream_executor::Reserve>();
    movable::<stream_executor::CancelOnDrop>();
    standard_error::<Error>();
}

#[test]
fn completions_are_send_and_unpin_whatever_they_hold() {
    owned_future::<Completion<()>, _>();
    owned_future::<Completion<Cell<u8>>, _>();
    owned_future::<Completion<PhantomPinned>, _>();
    owned_future::<Event, _>();
    owned_future::<stream_executor::Reserve, _>();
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
        sendable(device.graph().build());
        sendable(device.load(ModuleSpec::cuda("")));
        sendable(device.alloc::<u8>(1));
        sendable(device.alloc_from(NotSync(Cell::new(0))));
        sendable(device.alloc_read_only(NotSync(Cell::new(0))));
        sendable(device.register(NotSync(Cell::new(0))));
        sendable(device.register_mut(vec![0u8]));
        // SAFETY: it is never polled, and names no memory.
        sendable(unsafe { device.borrow_memory::<u8>(0, 0, Cell::new(0)) });
        sendable(module.kernel(""));
        sendable(stream.ready());
        sendable(platform.peer_access_map());
        sendable(platform.enable_peer_access());
        sendable(device.alloc_pinned::<u8>(1));
        sendable(device.scope(async {}));
        sendable(module.symbol::<u8>(""));
        sendable(Registry::global().list());
    };
    let _ = |pool: DevicePool, kernel: Kernel| {
        sendable(kernel.best_block_size(0));
        sendable(kernel.max_resident_blocks(32, 0));
        sendable(async move {
            let inputs = futures::stream::iter([1]);
            let results = pool.map(inputs, 1, |_, input| async move { Ok(input) })?;
            futures::TryStreamExt::try_collect::<Vec<_>>(results).await
        });
    };
}

#[test]
#[cfg(feature = "cuda")]
fn cudarc_interop_can_cross_tasks() {
    use std::sync::Arc;

    use stream_executor::cudarc::driver::{CudaEvent, CudaSlice, CudaStream};
    use stream_executor::{AdoptError, BufferView, BufferViewMut, CudaScope};

    standard_error::<AdoptError<f32>>();
    movable::<CudaScope>();
    movable::<BufferView<'static, f32>>();
    movable::<BufferViewMut<'static, f32>>();
    let _ =
        |device: Device, slice: CudaSlice<f32>, stream: Arc<CudaStream>, event: Arc<CudaEvent>| {
            sendable(device.cuda_context());
            sendable(device.import_cuda_stream(&stream));
            sendable(device.import_cuda_event(&event));
            sendable(device.adopt(slice));
        };
}

/// Host data need only be `Send`.
struct NotSync(Cell<u8>);

impl AsRef<[u8]> for NotSync {
    fn as_ref(&self) -> &[u8] {
        &[0][..self.0.get().into()]
    }
}
