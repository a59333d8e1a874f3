//! Runs PTX on the CPU, a warp at a time, and checks every access.
//!
//! Open a [`Module`], prepare one of its [`Kernel`]s, make a [`Launch`], and lend it threads.
//!
//! ```
//! use std::sync::atomic::AtomicBool;
//! use stream_executor_ptx::{Buffer, Launch, LaunchConfig, Module, Origin};
//!
//! let module = Module::open(
//!     ".version 8.0
//!      .target sm_80
//!      .address_size 64
//!      .entry count(.param .u64 total) {
//!          .reg .b64 %address;
//!          ld.param.u64 %address, [total];
//!          red.global.add.u32 [%address], 1;
//!      }",
//! )?;
//! let mut total = 0u32;
//! let address = &raw mut total as usize;
//! let config = LaunchConfig {
//!     grid: [3, 1, 1],
//!     block: [40, 1, 1],
//!     arguments: address.to_le_bytes().into(),
//!     buffers: vec![Buffer {
//!         address,
//!         size: 4,
//!         origin: Origin::Argument(1),
//!         is_writable: true,
//!         record_writes: false,
//!     }],
//!     ..LaunchConfig::default()
//! };
//! // SAFETY: `total` outlives the launch, and is not read until it has ended.
//! let launch = unsafe { Launch::new(&module.kernel("count")?, config) }?;
//! launch.work(&AtomicBool::new(false));
//! launch.finish().result?;
//! assert_eq!(total, 120);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Design
//!
//! | Step | Module | What it does |
//! |---|---|---|
//! | Open | `syntax`, `image` | Reads the declarations, skips the bodies, and makes the variables. |
//! | Decode | `decode`, `alu` | Parses a kernel and the functions that it reaches. Each modifier is honoured or refused. It also proves which pointers are only read. |
//! | Link | `link` | Orders the code so that lanes reconverge, and shares slots between registers by liveness. |
//! | Run | `run` | Runs each op on 32 lanes under a mask, with AVX2 if the CPU has it. |
//!
//! **Lanes.** A warp runs the lanes that are earliest in the code. Lanes meet at a warp operation
//! by its kind and mask, so the two arms of a branch may each have their own copy of it.
//!
//! **Waiting.** A warp gives way to the others of its block after some thousands of ops. It gives
//! way at once, to its own other lanes too, when a volatile or atomic read keeps seeing the same
//! value. A thread runs one block at a time, and starts more only while its blocks wait on global
//! memory. So a grid that would be resident on a GPU can synchronise even on one thread.
//!
//! **Addresses.** A global address is an address in this process, and is checked against the
//! launch's buffers, the module's variables and the blocks from `malloc`. Shared variables lie far
//! apart, so an overrun of one never reaches the next. A local address is checked against the part
//! of the thread's stack that is in use.
//!
//! # Differences from a GPU
//!
//! - `.approx` instructions and the sums of `mma` can differ in the last bits. A `mul` and an `add`
//!   are never fused.
//! - `cp.async` reads its source at once, and writes at the wait or at `cp.async.mbarrier.arrive`.
//! - `%clock` and `%globaltimer` advance only when they are read, and by `nanosleep`. There is one
//!   multiprocessor.
//! - The payload of a NaN can differ after `neg`, `abs`, a few conversions, and an f64 operation on
//!   several NaNs. The scalar video instructions follow the ISA where ptxas departs from it.
//! - A shuffle from a lane that takes no part gives 0.
//! - The ISA does not say which lane holds which element of a `wmma` fragment, so that can differ.
//! - Metadata of `mma.sp` that the ISA leaves undefined is a fault, unless its elements are zero.
//! - Textures, surfaces, `wgmma`, TMA and clusters are refused. So is `mma.sp` as `m16n8k8` of tf32,
//!   `m16n8k32` of 8-bit integers and `m16n8k64` of 4-bit integers.

mod address;
mod alu;
mod config;
mod decode;
mod error;
mod fatbin;
mod form;
mod fragment;
mod graph;
mod image;
mod lanes;
mod launch;
mod link;
mod module;
mod program;
mod run;
mod signature;
mod sparse;
mod storage;
mod syntax;

pub use config::{Buffer, BufferUse, LaunchConfig, Origin, Report};
pub use error::{Error, ErrorKind, Fault, FaultKind};
pub use fatbin::ptx_in_fatbin;
pub use image::MAX_MODULE_BYTES;
pub use launch::Launch;
pub use module::{Kernel, Module, Variable};
pub use run::max_resident_blocks;
pub use signature::{Parameter, Signature};

/// False if this crate was built with `opt-level = 0`, which makes it about 50 times slower.
pub const IS_OPTIMISED: bool = !cfg!(unoptimised);
