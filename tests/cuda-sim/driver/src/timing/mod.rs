//! The timing model, which `CUDA_SIM_TIMING` puts in the place of the strict driver.
//!
//! It checks nothing and runs no kernel. A call works out when its work will finish, stores that
//! time, and then spins until the call has taken what it costs. Calls that only describe a device or
//! load a module have no cost, and stay with the strict driver.
//!
//! - `costs` has the figures, and `call` charges them.
//! - `streams` has the finishing times, to which `events`, `kernels`, `transfers` and `graphs` add.
//! - `nccl` makes streams wait for their peers, and `backlog` keeps the work behind such a wait.
//! - `signals` has the model's one thread, which writes flags and calls host functions.

mod backlog;
mod call;
mod contexts;
mod costs;
mod events;
mod graphs;
mod kernels;
mod lock;
mod memory;
mod nccl;
mod signals;
mod streams;
mod transfers;

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use cuda_sim::{Config, MAX_DEVICES};

pub(crate) use call::Call;
pub(crate) use graphs::Node;
pub(crate) use kernels::note_function;
use lock::SpinLock;

/// A duration, or a time since the model started, in nanoseconds.
type Nanos = u64;

struct Model {
    started: Instant,
    /// What each cost is multiplied by.
    factor: f64,
    config: Config,
    devices: [streams::Device; MAX_DEVICES],
    default_streams: [Arc<streams::Stream>; MAX_DEVICES],
    pausing: SpinLock<kernels::Pausing>,
    memory: SpinLock<memory::Memory>,
    graphs: SpinLock<graphs::Graphs>,
    cliques: SpinLock<nccl::Cliques>,
    backlog: SpinLock<backlog::Backlog>,
}

/// The strict driver reports a malformed setting.
static MODEL: LazyLock<Option<Model>> = LazyLock::new(|| {
    let config = Config::from_env().ok()?;
    Some(Model {
        started: Instant::now(),
        factor: config.timing?,
        config,
        devices: Default::default(),
        default_streams: std::array::from_fn(streams::Stream::new),
        pausing: SpinLock::default(),
        memory: SpinLock::default(),
        graphs: SpinLock::default(),
        cliques: SpinLock::default(),
        backlog: SpinLock::default(),
    })
});

/// If the model is on, returns from the exported function with what this method of [`Call`] gives.
macro_rules! timed {
    ($method:ident($($argument:expr),*)) => {
        if let Some(call) = $crate::timing::Call::begin() {
            return call.$method($($argument),*);
        }
    };
}

pub(crate) use timed;
