//! The entries of a stream, and what running each one does.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cuda_sim::code::Code;
use cuda_sim::twin::{Dims, Launch};

use crate::access::Accessor;
use crate::clock::{Clock, Tick};
use crate::kernel::Body;
use crate::nccl::Task;
use crate::state::{Handle, Record, State};

/// Who makes an access, and what that is ordered after.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(crate) tick: Tick,
    /// Fixed at submission, which makes every verdict independent of the schedule.
    pub(crate) clock: Clock,
    pub(crate) device: usize,
    pub(crate) items_before: u64,
    pub(crate) label: Arc<str>,
}

#[derive(Debug)]
pub(crate) struct Item {
    pub(crate) origin: Origin,
    pub(crate) work: Work,
    pub(crate) progress: Progress,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    Held,
    Released(Instant),
    /// An entry of NCCL has started, and waits for its peers.
    Meeting,
    Running {
        end: Instant,
        fault: Option<Code>,
    },
}

#[derive(Debug)]
pub(crate) enum Work {
    Record(Arc<Record>),
    Wait(Arc<Record>),
    Copy {
        to: u64,
        from: u64,
        len: usize,
    },
    Rows(Copy),
    /// From pageable memory, which the call has already read.
    Upload {
        to: u64,
        bytes: Vec<u8>,
    },
    /// To pageable memory, which the call writes once this has run.
    Download {
        from: u64,
        len: usize,
        bytes: Arc<OnceLock<Vec<u8>>>,
    },
    Fill(Fill),
    /// A word that the host may be polling.
    Flag {
        to: u64,
        value: u32,
    },
    Kernel(Kernel),
    /// The operations of one NCCL call or group, which progress together.
    Nccl(Vec<Task>),
    /// Of the block at this address.
    Free(u64),
    /// Takes the place of the item at which the test wants a fault.
    Fault(Code),
}

/// A copy of `rows` runs of `width` bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Copy {
    pub(crate) to: Pitched,
    pub(crate) from: Pitched,
    pub(crate) width: usize,
    pub(crate) rows: usize,
}

/// One side of such a copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pitched {
    pub(crate) address: u64,
    pub(crate) pitch: usize,
}

impl Copy {
    pub(crate) fn of_one_row(to: u64, from: u64, width: usize) -> Self {
        let [to, from] = [to, from].map(|address| Pitched { address, pitch: 0 });
        Self {
            to,
            from,
            width,
            rows: 1,
        }
    }

    /// From the first byte of `side` to its last.
    pub(crate) fn span(&self, side: Pitched) -> usize {
        (self.rows - 1) * side.pitch + self.width
    }

    /// The destination and the source of each row.
    pub(crate) fn each(self) -> impl Iterator<Item = (u64, u64)> {
        let at = |side: Pitched, row: usize| side.address + (row * side.pitch) as u64;
        (0..self.rows).map(move |row| (at(self.to, row), at(self.from, row)))
    }
}

/// `rows` runs of `row_len` bytes, `pitch` bytes apart, each filled with `pattern`.
#[derive(Clone, Debug)]
pub(crate) struct Fill {
    pub(crate) to: u64,
    pub(crate) pattern: Vec<u8>,
    pub(crate) row_len: usize,
    pub(crate) rows: usize,
    pub(crate) pitch: usize,
}

impl Fill {
    /// From the first byte to the last, of a fill that has some.
    pub(crate) fn span(&self) -> usize {
        (self.rows - 1)
            .saturating_mul(self.pitch)
            .saturating_add(self.row_len)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    pub(crate) body: Body,
    pub(crate) module: Handle,
    pub(crate) dims: Dims,
    pub(crate) args: Vec<Vec<u8>>,
    /// How many such blocks the device can hold at once.
    pub(crate) max_resident_blocks: usize,
    pub(crate) is_cooperative: bool,
    /// The architecture that its PTX is for.
    pub(crate) target: u32,
}

impl Kernel {
    /// Every value in the arguments that could be a pointer.
    pub(crate) fn possible_pointers(&self) -> impl Iterator<Item = u64> {
        self.args
            .iter()
            .flat_map(|arg| arg.as_chunks().0)
            .map(|word| u64::from_ne_bytes(*word))
    }
}

impl State {
    /// Applies the effects of `item`, and says when it ends if it starts at `start`.
    pub(crate) fn run(&mut self, item: &Item, start: Instant) -> Progress {
        let began = Instant::now();
        let origin = &item.origin;
        let (mut stated, mut fault) = (Duration::ZERO, None);
        match &item.work {
            Work::Record(record) => {
                return Progress::Running {
                    end: *record.time.get_or_init(|| start),
                    fault,
                };
            }
            Work::Wait(record) => {
                let reached = record.time.get().copied().unwrap_or(began);
                return Progress::Running {
                    end: start.max(reached),
                    fault,
                };
            }
            Work::Copy { to, from, len } => self.copy(origin, *to, *from, *len),
            Work::Rows(copy) => {
                (copy.each()).for_each(|(to, from)| self.copy(origin, to, from, copy.width));
            }
            Work::Upload { to, bytes } => self.write(origin, *to, bytes, origin.device),
            Work::Download { from, len, bytes } => {
                bytes.get_or_init(|| self.read(origin, *from, *len).to_vec());
            }
            Work::Flag { to, value } => self.raise_flag(origin, *to, *value),
            Work::Fill(fill) => self.fill(origin, fill),
            Work::Kernel(kernel) => match &kernel.body {
                Body::Ptx(code) => fault = self.interpret(origin, code, kernel),
                Body::Twin(twin) => {
                    let mut device = Accessor {
                        state: self,
                        origin,
                    };
                    let mut launch = Launch::new(kernel.dims, &kernel.args, &mut device);
                    fault = (twin.run)(&mut launch).err().map(|trap| trap.0);
                    stated = launch.duration();
                }
            },
            Work::Nccl(tasks) => return self.arrive(origin, tasks, start),
            Work::Free(address) => self.free_in_order(origin, *address),
            Work::Fault(code) => fault = Some(*code),
        }
        Progress::Running {
            end: start + stated.max(began.elapsed()),
            fault,
        }
    }
}
