//! The native queue of Mock. It runs each command at once, and adds the virtual time that the
//! command should have taken to a [`Bill`].

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use super::program::Skipped;
use super::script::Script;
use crate::backend::{Command, Fence, Function, NativeQueue, Route, Timestamp, own};
use crate::threads::{foreign, lock};
use crate::types::dims::LaunchShape;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::mock::MockLink;
use crate::types::region::Block;

thread_local! {
    /// The bill of the operation that this thread is running, which may use several devices'
    /// queues.
    static BILL: RefCell<Option<Bill>> = const { RefCell::new(None) };
}

/// The virtual time that one operation costs. Bytes are summed before they are turned into time, so
/// a copy costs the same however it is split.
#[derive(Default)]
struct Bill {
    kernels: Duration,
    /// Each bandwidth, with the bytes that have moved at it.
    transfers: Vec<(u64, u128)>,
}

impl Bill {
    fn nanos(&self) -> u64 {
        let time = |&(rate, bytes): &(u64, u128)| (bytes * 1_000_000_000).div_ceil(rate.into());
        let total = self.kernels.as_nanos() + self.transfers.iter().map(time).sum::<u128>();
        total.try_into().unwrap_or(u64::MAX)
    }
}

/// Runs `operation`, and also gives the nanoseconds that its commands on Mock devices cost.
pub(crate) fn billed<T>(operation: impl FnOnce() -> T) -> (T, u64) {
    let outer = BILL.replace(Some(Bill::default()));
    let result = operation();
    (result, BILL.replace(outer).map_or(0, |bill| bill.nanos()))
}

fn charge(change: impl FnOnce(&mut Bill)) {
    BILL.with_borrow_mut(|bill| bill.as_mut().map(change));
}

fn charge_bytes(bandwidth: Option<u64>, len: usize) {
    let Some(rate) = bandwidth else { return };
    charge(
        |bill| match bill.transfers.iter_mut().find(|(known, _)| *known == rate) {
            Some((_, bytes)) => *bytes += len as u128,
            None => bill.transfers.push((rate, len as u128)),
        },
    );
}

pub(super) struct MockQueue {
    pub(super) host: Box<dyn NativeQueue>,
    pub(super) ordinal: usize,
    pub(super) script: Arc<Script>,
}

impl MockQueue {
    fn charge_launch(&self, function: &dyn Function, shape: LaunchShape) -> Result<()> {
        let Some(time) = self.script.time_of(function.info()) else {
            return Ok(());
        };
        let time = foreign(move || time(shape)).map_err(|panic| {
            let message = format!("the closure that gives its duration panicked: {panic}");
            Error::new(ErrorKind::Callback, message)
        })?;
        charge(|bill| bill.kernels = bill.kernels.saturating_add(time));
        Ok(())
    }

    /// Returns the ordinal of another device that owns one of `blocks`, if there is one.
    fn peer(&self, blocks: [Block; 2]) -> Option<usize> {
        let owners = lock(&self.script.owners);
        let owner = |block: Block| {
            let (_, &(end, ordinal)) = owners.range(..=block).next_back()?;
            (block < end).then_some(ordinal)
        };
        blocks
            .into_iter()
            .filter_map(owner)
            .find(|&owner| owner != self.ordinal)
    }
}

impl NativeQueue for MockQueue {
    unsafe fn submit(&mut self, command: Command<'_>) -> Result<()> {
        let hardware = &self.script.hardware;
        match command {
            Command::Launch {
                function, shape, ..
            } => {
                self.charge_launch(function, shape)?;
                if (function as &dyn Any).is::<Skipped>() {
                    return Ok(());
                }
            }
            Command::Fill { dst, .. } => charge_bytes(hardware.memory_bandwidth, dst.len),
            Command::Copy {
                route: Route::Upload(_) | Route::Download(_),
                dst,
                ..
            } => charge_bytes(hardware.host_bandwidth, dst.bytes()),
            Command::Copy {
                route: Route::OnDevice,
                src,
                dst,
            } => match self.peer([src.block, dst.block]) {
                None => charge_bytes(hardware.memory_bandwidth, dst.bytes()),
                Some(peer) => {
                    charge_bytes(hardware.link_bandwidth(self.ordinal, peer), dst.bytes());
                    if hardware.link(self.ordinal, peer) == MockLink::Corrupting {
                        return Ok(());
                    }
                }
            },
        }
        // SAFETY: the caller's promise. Every region of a Mock is host memory, and every function
        // that is not skipped is Host's.
        unsafe { self.host.submit(command) }
    }

    fn fence(&mut self) -> Result<Option<Arc<dyn Fence>>> {
        Ok(None)
    }

    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
        let spent = BILL.with_borrow(|bill| bill.as_ref().map_or(0, Bill::nanos));
        Ok(Box::new(Nanos(self.script.now().saturating_add(spent))))
    }
}

struct Nanos(u64);

impl Timestamp for Nanos {
    fn since(&self, start: &dyn Timestamp) -> Result<Duration> {
        let start = own::<Self>(start);
        Ok(Duration::from_nanos(self.0.saturating_sub(start.0)))
    }
}
