//! Await GPU kernels from Tokio, and run the same CUDA C on the CPU.
//!
//! A [`Stream`] is an ordered async queue on a [`Device`]. Launches, copies, timers and host
//! callbacks are queued at once and give a [`Completion`] to await, or to drop.
//!
//! ```
//! use stream_executor::{Device, LaunchDims, ModuleSpec};
//!
//! const DOUBLE: &str = "__global__ void twice(int n, float* x) {
//!     int i = blockIdx.x * blockDim.x + threadIdx.x;
//!     if (i < n) x[i] *= 2;
//! }";
//!
//! # #[tokio::main] async fn main() -> stream_executor::Result<()> {
//! let device = Device::open("auto").await?;
//! let twice = device.load(ModuleSpec::cuda(DOUBLE)).await?.kernel("twice").await?;
//!
//! let stream = device.stream();
//! let x = stream.alloc_from([1.0f32, 2.0, 3.0]).await?;
//! // SAFETY: the kernel touches the first 3 elements of `x`.
//! unsafe { stream.launch(&twice, LaunchDims::for_len(3), (3, &x))? };
//! assert_eq!(stream.download(&x)?.await?, [2.0, 4.0, 6.0]);
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Open a device | [`Device::open`], or [`Platform`] with a [`DeviceConfig`], or the [`Registry`] |
//! | See what is installed | [`Platform::diagnose`] |
//! | Load kernels | [`ModuleSpec`], [`Module`], [`Kernel`] |
//! | Hold data | [`Buffer`], [`HostBuffer`], [`Allocator`] |
//! | Use memory that is not ours | [`Device::borrow_memory`], [`Device::register`], [`Device::alloc_read_only`] |
//! | Queue work | [`Stream`], [`LaunchDims`], [`Arg`], [`Rect`] |
//! | Hold producers back | [`Stream::ready`], [`Stream::reserve`], [`QueueLimits`] |
//! | Order and time it | [`Event`], [`Timer`] |
//! | Record work once, and replay it | [`Device::graph`], [`Graph`], [`Commands`] |
//! | Use several devices | [`Platform::enable_peer_access`], [`DevicePool`] |
//! | Reduce and gather across GPUs and machines | [`Communicator`], [`Rendezvous`] |
//! | Handle failure | [`Error`], [`ErrorKind`], [`CancelOnDrop`] |
//! | Outlive a stuck kernel | [`DeviceConfig::watchdog`], [`Device::abandon`], [`Platform::reopen`] |
//! | See what happens | [`Timeline`], [`Counters`], [`Backlog`], and `tracing` spans |
//! | Test with no GPU | [`Mock`], [`KernelChecks`], [`CpuEngine`] |
//! | Call cuBLAS, or share work with [cudarc](https://docs.rs/cudarc) | `Stream::then_do_cuda`, `Device::adopt`, [`Device::dedicated_stream`] |
//!
//! No call blocks the caller's thread, except on a [`Mock`] or an [inline](StreamConfig::inline)
//! stream. Every handle works from any thread or runtime. The rules of ordering and failure are on
//! [`Stream`], and the [`manual`] has a page for each topic.

#![cfg_attr(
    not(feature = "cuda"),
    allow(
        dead_code,
        unused_imports,
        reason = "the shared layers have parts that only CUDA uses"
    )
)]

// Imports point down this list only.
mod api;

mod collective;

mod runtime;

mod scheduler;

mod memory;

mod backend;

mod threads;

mod types;

pub use api::collective::Communicator;
pub use api::collective::reduction::{ReduceOp, Reducible};
pub use api::collective::rendezvous::Rendezvous;
pub use api::collective::transfer::Transfer;
pub use api::device::Device;
pub use api::device::pool::DevicePool;
pub use api::device::pool::lease::PoolLease;
pub use api::graph::Graph;
pub use api::graph::builder::GraphBuilder;
pub use api::graph::commands::Commands;
pub use api::graph::variables::{GraphBuffer, GraphDims, GraphScalar, GraphValue};
#[cfg(feature = "cuda")]
pub use api::interop::{AdoptError, BufferView, BufferViewMut, CudaScope};
pub use api::memory::allocator::{Allocation, Allocator, AllocatorAttributes};
pub use api::memory::buffer::{Buffer, Element};
pub use api::memory::host_buffer::HostBuffer;
pub use api::memory::registered::Registered;
pub use api::mock::Mock;
pub use api::mock::builder::MockBuilder;
pub use api::mock::hold::Hold;
pub use api::module::Module;
pub use api::module::arg::{Arg, LaunchArgs, Null};
pub use api::module::kernel::Kernel;
pub use api::module::rust_kernel::RustKernel;
pub use api::module::spec::ModuleSpec;
pub use api::platform::Platform;
pub use api::platform::registry::{DeviceFactory, Listing, Registry};
pub use api::stream::Stream;
pub use api::stream::cancel_on_drop::CancelOnDrop;
pub use api::stream::completion::Completion;
pub use api::stream::event::Event;
pub use api::stream::room::{Permit, Reserve};
pub use api::stream::timer::Timer;
pub use api::timeline::Timeline;
/// The version of cudarc whose types this crate takes and gives.
#[cfg(feature = "cuda")]
pub use cudarc;
pub use types::backlog::{Backlog, OperationState, UnfinishedOperation};
pub use types::collective_engine::CollectiveEngine;
pub use types::config::{
    DeviceConfig, KernelChecks, Priority, QueueLimits, StreamConfig, WaitPolicy,
};
pub use types::counters::Counters;
pub use types::cpu_engine::CpuEngine;
pub use types::description::DeviceDescription;
pub use types::dims::{Extent, LaunchDims, LaunchShape};
pub use types::error::{Error, ErrorKind, Result};
pub use types::finding::Finding;
pub use types::hints::{BankConfig, CacheConfig};
pub use types::kind::PlatformKind;
pub use types::mock::{MockLink, MockStep};
pub use types::operation::{Operation, OperationKind};
pub use types::peers::{PeerAccessMap, PeerReport, PeerStatus};
pub use types::rect::Rect;
pub use types::stats::MemoryStats;

#[cfg(any(doc, doctest))]
pub mod manual {
    //! The manual, with a page for each topic. These modules hold no code.
    //!
    //! Start with [`installation`], then read [`ordering`] for the rules that every platform
    //! follows.

    // The pages are the files in `docs/`, and their Rust programs run as doc tests.
    //
    // A link between pages is written as `[text][page#heading]`. The end of the page defines that
    // label as a file, which works in the repository. `manual_links.md` defines it as a module, and
    // wins in rustdoc because it comes first. So a new label goes in both places.

    macro_rules! page {
        ($module:ident, $file:literal) => {
            #[doc = include_str!("manual_links.md")]
            #[doc = include_str!(concat!("../docs/", $file))]
            pub mod $module {}
        };
    }

    page!(installation, "installation.md");
    page!(ordering, "ordering.md");
    page!(multi_gpu, "multi-gpu.md");
    page!(collectives, "collectives.md");
    page!(memory, "memory.md");
    page!(graphs, "graphs.md");
    page!(kernels, "kernels.md");
    page!(ptx, "ptx.md");
    // The programs on this page need cudarc.
    #[cfg(any(feature = "cuda", not(doctest)))]
    page!(interop, "interop.md");
    page!(opencl, "opencl.md");
    page!(operating, "operating.md");
    page!(service, "service.md");
    page!(embeddings, "embeddings.md");
    page!(observing, "observing.md");
    page!(mock, "mock.md");
    page!(porting, "porting.md");
    page!(performance, "performance.md");
    page!(testing, "testing.md");
    page!(hardware, "hardware.md");
    page!(architecture, "architecture.md");

    #[cfg(doctest)]
    #[doc = include_str!("../README.md")]
    mod readme {}
}
