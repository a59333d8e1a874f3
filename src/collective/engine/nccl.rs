//! The NCCL engine.
//!
//! Three kinds of worker serve a communicator, and each only while it has something to do:
//! - The *launcher* of its GPU makes the calls of all that GPU's communicators, in the order in which the
//!   program made them. NCCL may deadlock if ranks launch in different orders.
//! - Its *waiter* waits for its fences.
//! - Joining and aborting block, so each has a worker of its own. Communicators that fail together are
//!   then all stopped before the freeing of any waits for the whole GPU.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::seat::{Engine, Seat, contained, stopping};
use crate::backend::Fence;
use crate::backend::common::finish;
use crate::backend::cuda::nccl::{Call, Elements, Nccl, NcclRank};
use crate::collective::signature::{DataType, Kind, Operator, Signature};
use crate::collective::task::{Span, Task};
use crate::memory::Lease;
use crate::runtime::DeviceCore;
use crate::threads::{self, lock, spin, timer};
use crate::types::error::{Error, ErrorKind, Result};

/// A CUDA launch blocks behind about a thousand entries, and a call with its events takes several.
const MAX_IN_FLIGHT: usize = 128;

/// With this many calls unfinished, the waiter naps between looks, and reports many calls at once.
const BACKLOG: usize = 32;

/// It naps this long for each, up to [`MAX_IN_FLIGHT`]: half the time of the shortest collective.
const NAP: Duration = Duration::from_micros(3);

/// How often a call that is in progress is asked about, once that has been tried without a pause.
const PROGRESS_POLL: Duration = Duration::from_micros(100);

/// How often NCCL is asked for an error while calls are in flight. Their kernels would wait for ever.
const ERROR_POLL: Duration = Duration::from_millis(200);

/// Up to this many ranks, each pair connects at the join. A connection takes memory on both GPUs.
const MAX_WARMED_PAIRWISE: usize = 16;

/// The calls that have been made on one GPU and not launched, each as its communicator.
#[derive(Default)]
struct Launcher {
    order: VecDeque<Arc<Shared>>,
    has_worker: bool,
}

pub(super) struct NcclEngine(Arc<Shared>);

struct Shared {
    seat: Seat,
    device: Arc<DeviceCore>,
    launcher: Arc<Mutex<Launcher>>,
    /// It is locked for each call of NCCL's, and the abort takes it.
    connection: Mutex<Option<Connection>>,
    /// It is locked after the launcher.
    calls: Mutex<Calls>,
    /// Whether it has failed or been stopped, so that nothing more is launched.
    has_ended: AtomicBool,
}

struct Connection {
    rank: NcclRank,
    /// Two bytes for each rank, for barriers and for warming up.
    scratch: Lease,
}

#[derive(Default)]
struct Calls {
    /// Those that have been started, and not launched.
    waiting: VecDeque<Arc<Task>>,
    in_flight: VecDeque<(Arc<Task>, Arc<dyn Fence>)>,
    has_waiter: bool,
    has_alarm: bool,
}

impl NcclEngine {
    pub(super) fn new(seat: Seat, device: Arc<DeviceCore>) -> Self {
        static LAUNCHERS: Mutex<BTreeMap<usize, Arc<Mutex<Launcher>>>> =
            Mutex::new(BTreeMap::new());
        let ordinal = device.backend.description().ordinal;
        Self(Arc::new(Shared {
            seat,
            device,
            launcher: lock(&LAUNCHERS).entry(ordinal).or_default().clone(),
            connection: Mutex::default(),
            calls: Mutex::default(),
            has_ended: AtomicBool::new(false),
        }))
    }
}

impl Engine for NcclEngine {
    fn check(&self, signature: &Signature) -> Result<()> {
        match signature {
            Signature::Collective(kind, shape) if kind.operator().is_some() => {
                data_type(shape.data).map(drop)
            }
            Signature::Collective(..) | Signature::Transfers(_) => Ok(()),
        }
    }

    fn expect(&self) {
        let mut launcher = lock(&self.0.launcher);
        (launcher.order).extend(self.0.check_going_on().ok().map(|()| self.0.clone()));
    }

    fn start(&self, task: Arc<Task>) {
        let shared = self.0.clone();
        if task.signature == Signature::JOIN {
            return threads::spawn(move || {
                shared.seat.report(contained(|| shared.join()).map(|()| 1))
            });
        }
        lock(&shared.calls).waiting.push_back(task);
        rouse(&shared.launcher);
    }

    fn stop(&self) {
        let shared = self.0.clone();
        shared.has_ended.store(true, Relaxed);
        rouse(&shared.launcher);
        threads::spawn(move || {
            let connection = lock(&shared.connection).take();
            if let Some(Connection { rank, scratch }) = connection
                && let Err(fault) = rank.abort()
            {
                scratch.abandon();
                shared.device.lose(fault);
            }
            let mut calls = lock(&shared.calls);
            let tasks = (
                std::mem::take(&mut calls.waiting),
                std::mem::take(&mut calls.in_flight),
            );
            drop((calls, tasks));
            shared.seat.stopped();
        });
    }
}

/// Gives `launcher` a worker, if it has none and a call can be launched.
fn rouse(launcher: &Arc<Mutex<Launcher>>) {
    let mut state = lock(launcher);
    if state.has_worker {
        return;
    }
    if let Some(first) = state.next() {
        state.has_worker = true;
        drop(state);
        let launcher = launcher.clone();
        threads::spawn(move || {
            let mut next = Some(first);
            while let Some((shared, task)) = next {
                let needs_waiter = shared.launch(task);
                let mut state = lock(&launcher);
                next = state.next();
                state.has_worker = next.is_some();
                drop(state);
                match (needs_waiter, &next) {
                    (true, Some(_)) => threads::spawn(move || shared.be_waiter()),
                    (true, None) => shared.be_waiter(),
                    (false, _) => {}
                }
            }
        });
    }
}

impl Launcher {
    /// Takes the oldest call, if that can be launched now.
    fn next(&mut self) -> Option<(Arc<Shared>, Arc<Task>)> {
        while self
            .order
            .pop_front_if(|it| it.has_ended.load(Relaxed))
            .is_some()
        {}
        let mut calls = lock(&self.order.front()?.calls);
        let has_room = calls.in_flight.len() < MAX_IN_FLIGHT;
        let task = calls.waiting.pop_front_if(|_| has_room)?;
        drop(calls);
        Some((self.order.pop_front()?, task))
    }
}

impl Shared {
    /// Connects, and makes the first calls. Those connect further, and have deadlocked with an
    /// application's allocations and loads. Blocks.
    fn join(&self) -> Result<()> {
        let (Seat { rank, size, .. }, backend) = (self.seat.clone(), &*self.device.backend);
        let failed = |error| self.device.failed("NCCL", error);
        let scratch = self.device.pool.allocate_now(2 * size).map_err(failed)?;
        if rank == 0 {
            self.seat
                .publish("id", &Nccl::get()?.unique_id(backend).map_err(failed)?);
        }
        let id = self.seat.board.get("id")?.try_into();
        let id = id.map_err(|_| Error::invalid("rank 0 has sent an id of the wrong length"))?;
        let address = scratch.region().address();
        {
            let mut connection = lock(&self.connection);
            self.check_going_on()?;
            let rank = NcclRank::new(backend, id, (rank, size)).map_err(failed)?;
            *connection = Some(Connection { rank, scratch });
        }
        self.until_ready()?;
        let each =
            |start: u64| Vec::from_iter((0..size).map(|peer| (start + peer as u64, 1, peer)));
        let (sends, receives) = (each(address), each(address + size as u64));
        let pairwise = (size <= MAX_WARMED_PAIRWISE).then_some(Call::Group { sends, receives });
        for call in pairwise.into_iter().chain([barrier(address)]) {
            // SAFETY: every rank makes these calls first, on its own scratch, which lasts until the abort.
            let fence = unsafe { self.call(|_| Ok(call)) }?;
            self.wait(&*fence)?;
        }
        Ok(())
    }

    fn check_going_on(&self) -> Result<()> {
        match self.has_ended.load(Relaxed) {
            true => Err(stopping()),
            false => Ok(()),
        }
    }

    /// Runs `work`, which the abort waits for, unless the engine has ended.
    fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let connection = lock(&self.connection);
        self.check_going_on()?;
        work(connection.as_ref().ok_or_else(stopping)?)
    }

    fn is_ready(&self) -> Result<bool> {
        self.with(|connection| connection.rank.is_ready())
    }

    fn until_ready(&self) -> Result<()> {
        let mut ready = Ok(false);
        spin::until(spin::WORKER_SPIN, || {
            ready = self.is_ready();
            !matches!(ready, Ok(false))
        });
        while !ready? {
            std::thread::sleep(PROGRESS_POLL);
            ready = self.is_ready();
        }
        Ok(())
    }

    /// Queues the kernel of the `call`, which is given the scratch's address. Gives a fence behind it.
    ///
    /// # Safety
    /// As for [`NcclRank::call`].
    unsafe fn call(&self, call: impl FnOnce(u64) -> Result<Call>) -> Result<Arc<dyn Fence>> {
        // SAFETY: the caller's promise.
        let is_queued =
            self.with(|it| unsafe { it.rank.call(&call(it.scratch.region().address())?) });
        if !is_queued.map_err(|error| self.device.failed("NCCL", error))? {
            self.until_ready()?;
        }
        self.with(|it| Ok(it.rank.fence()))?
            .map_err(|error| self.device.lose(error))
    }

    /// Launches `task`, and says whether the caller must see to it that there is a waiter.
    fn launch(self: &Arc<Self>, task: Arc<Task>) -> bool {
        let launch = || {
            // SAFETY: a GPU has one launcher, and each call leaves the communicator ready. The ranks have
            // agreed on the call, the API has checked its buffers, and they are its own until it is
            // reported as finished or the abort has ended.
            let fence = unsafe { self.call(|scratch| self.translate(&task, scratch)) }?;
            let mut calls = lock(&self.calls);
            self.check_going_on()?;
            calls.in_flight.push_back((task, fence));
            let needs_waiter = !std::mem::replace(&mut calls.has_waiter, true);
            self.watch(calls);
            Ok(needs_waiter)
        };
        contained(launch).map_err(|error| self.fail(error)) == Ok(true)
    }

    fn be_waiter(&self) {
        contained(|| self.see_through()).unwrap_or_else(|error| self.fail(error));
    }

    fn fail(&self, error: Error) {
        if !self.has_ended.swap(true, Relaxed) {
            self.seat.report(Err(error));
        }
    }

    /// Returns once `fence` is reached, and NCCL knows of no error that may have let it be.
    fn wait(&self, fence: &dyn Fence) -> Result<()> {
        let policy = lock(&self.device.settings).wait_policy.unwrap_or_default();
        finish(fence, policy).map_err(|error| self.device.lose(error))?;
        self.check_errors()
    }

    fn check_errors(&self) -> Result<()> {
        self.is_ready().map(drop)
    }

    /// The waiter's work: it reports the calls in flight as they end, until there is none.
    fn see_through(&self) -> Result<()> {
        let unfinished = |calls: &Calls| calls.waiting.len() + calls.in_flight.len();
        loop {
            let backlog = unfinished(&lock(&self.calls));
            if backlog >= BACKLOG {
                std::thread::sleep(NAP * backlog.min(MAX_IN_FLIGHT) as u32);
            }
            let mut calls = lock(&self.calls);
            calls.has_waiter = !calls.in_flight.is_empty();
            let fences = Vec::from_iter(calls.in_flight.iter().map(|(_, fence)| fence.clone()));
            drop(calls);
            let Some(oldest) = fences.first() else {
                return Ok(());
            };
            // The fences are reached in order, and a fault fails the wait below too.
            let reached = fences.partition_point(|fence| matches!(fence.poll(), Ok(true)));
            match reached {
                0 => self.wait(&**oldest)?,
                _ => self.check_errors()?,
            }
            let mut calls = lock(&self.calls);
            let count = reached.max(1).min(calls.in_flight.len());
            let ended = Vec::from_iter(calls.in_flight.drain(..count));
            drop((calls, ended));
            rouse(&self.launcher);
            self.seat.report(Ok(count));
        }
    }

    /// Has NCCL asked for errors at intervals, for as long as calls are in flight.
    fn watch(self: &Arc<Self>, mut calls: MutexGuard<'_, Calls>) {
        if calls.in_flight.is_empty() || std::mem::replace(&mut calls.has_alarm, true) {
            return;
        }
        drop(calls);
        let shared = Arc::downgrade(self);
        let look = move || {
            let Some(shared) = shared.upgrade() else {
                return;
            };
            if let Err(error) = shared.check_errors() {
                return shared.fail(error);
            }
            let mut calls = lock(&shared.calls);
            calls.has_alarm = false;
            shared.watch(calls);
        };
        timer::after(ERROR_POLL, move || threads::spawn(look));
    }

    fn translate(&self, task: &Task, scratch: u64) -> Result<Call> {
        let Signature::Collective(kind, shape) = task.signature else {
            let transfer =
                |(peer, span): (usize, &Span)| (span.region.address(), span.region.len, peer);
            let (sends, receives) = (
                task.sends().map(transfer).collect(),
                task.receives().map(transfer).collect(),
            );
            return Ok(Call::Group { sends, receives });
        };
        // A rank that lacks one of the buffers gives the other twice, as for a call in place.
        let address = |spans: &[Span]| spans.first().map(|span| span.region.address());
        let (src, dst) = (address(&task.inputs), address(&task.outputs));
        let buffers = [src.or(dst), dst.or(src)].map(Option::unwrap_or_default);
        let bytes = Elements(shape.bytes(), NcclRank::BYTES);
        let numbers = || data_type(shape.data).map(|data| Elements(shape.count, data));
        Ok(match kind {
            Kind::Join | Kind::Barrier => barrier(scratch),
            Kind::AllReduce(it) => Call::AllReduce(buffers, numbers()?, operator(it)),
            Kind::Reduce(it, root) => Call::Reduce(buffers, numbers()?, operator(it), root),
            Kind::ReduceScatter(it) => Call::ReduceScatter(buffers, numbers()?, operator(it)),
            Kind::AllGather => Call::AllGather(buffers, bytes),
            Kind::Broadcast(root) => Call::Broadcast(buffers, bytes, root),
            // NCCL has a call of its own for this only from 2.28.
            Kind::AllToAll => {
                let part =
                    |start: u64, peer: usize| (start + (peer * bytes.0) as u64, bytes.0, peer);
                let [sends, receives] = buffers
                    .map(|start| (0..self.seat.size).map(|peer| part(start, peer)).collect());
                Call::Group { sends, receives }
            }
        })
    }
}

fn barrier(scratch: u64) -> Call {
    Call::AllReduce(
        [scratch; 2],
        Elements(1, NcclRank::BYTES),
        operator(Operator::Max),
    )
}

/// Its `ncclRedOp_t`.
fn operator(operator: Operator) -> c_int {
    match operator {
        Operator::Sum => 0,
        Operator::Product => 1,
        Operator::Max => 2,
        Operator::Min => 3,
        Operator::Average => 4,
    }
}

/// Its `ncclDataType_t`.
fn data_type(data: DataType) -> Result<c_int> {
    Ok(match data {
        DataType::I8 => 0,
        DataType::U8 => 1,
        DataType::I32 => 2,
        DataType::U32 => 3,
        DataType::I64 => 4,
        DataType::U64 => 5,
        DataType::F16 => 6,
        DataType::F32 => 7,
        DataType::F64 => 8,
        DataType::Bf16 => 9,
        DataType::I16 | DataType::U16 | DataType::Opaque(_) => {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("NCCL does not reduce {data}"),
            ));
        }
    })
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    #[test]
    #[ignore = "it needs STREAM_EXECUTOR_NCCL to name the library in NVIDIA's wheel"]
    fn real_library_has_every_function_and_its_header_the_same_numbers() {
        assert_eq!(Nccl::get().err().map(|error| error.to_string()), None);
        let library = PathBuf::from(std::env::var_os("STREAM_EXECUTOR_NCCL").unwrap());
        let header = std::fs::read_to_string(library.with_file_name("../include/nccl.h")).unwrap();
        let header = String::from_iter(header.split_whitespace());
        let operators = [
            ("Sum", Operator::Sum),
            ("Prod", Operator::Product),
            ("Min", Operator::Min),
            ("Max", Operator::Max),
            ("Avg", Operator::Average),
        ];
        let types = [
            ("Int8", DataType::I8),
            ("Uint8", DataType::U8),
            ("Int32", DataType::I32),
            ("Uint32", DataType::U32),
            ("Int64", DataType::I64),
            ("Uint64", DataType::U64),
            ("Float16", DataType::F16),
            ("Bfloat16", DataType::Bf16),
            ("Float32", DataType::F32),
            ("Float64", DataType::F64),
        ];
        let operators = operators.map(|(name, it)| (name, operator(it)));
        let types = types.map(|(name, it)| (name, data_type(it).unwrap()));
        let others = [("Uint8", NcclRank::BYTES), ("InProgress", 7)];
        for (name, number) in operators.into_iter().chain(types).chain(others) {
            assert!(
                header.contains(&format!("nccl{name}={number},")),
                "nccl{name} is not {number}"
            );
        }
    }
}
