//! A device for the models, whose work is to write its name into a journal.
//!
//! The journal is a loom cell, so two writes that nothing orders fail the model.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use loom::cell::UnsafeCell;
use smallvec::smallvec;

use crate::backend::host::{HostDevice, SystemHeap};
use crate::backend::{Backend, Command, Heap, Lane, Mark, Program, Stamp};
use crate::queue::{DeviceCore, Op, Place, Refusal, Slot, Storage, StreamCore, Waiter, Work};
use crate::threads::sync::model::{self, World, block_on};
use crate::types::config::StreamConfig;
use crate::types::description::DeviceDescription;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::Form;
use crate::types::region::{Access, Region};

/// The name of work that fails when it is run.
pub(super) const FAILS: u8 = b'!';

/// Follows the name of work that began while another lane's was unfinished.
const OVERLAP: char = '#';

const BYTE: Region = Region {
    len: 1,
    ..Region::NULL
};

/// When work finishes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// As it is submitted, as on Host.
    AtOnce,
    /// Not before someone sleeps on a mark behind it: the slowest that a GPU may be.
    WhenAwaited,
}

pub(super) struct Rig {
    device: Arc<DeviceCore>,
    board: Arc<Board>,
    buffers: [Arc<Storage>; 2],
}

/// Runs `body` with a fresh machine, pool and device, under each schedule of so many `preemptions`.
pub(super) fn check(
    pace: Pace,
    preemptions: usize,
    body: impl Fn(&Arc<Rig>) + Send + Sync + 'static,
) {
    let world = World {
        preemptions: Some(preemptions),
        workers: 2,
        timeouts: false,
    };
    model::check(world, move || {
        let board = Arc::new(Board {
            pace,
            journal: UnsafeCell::default(),
            running: Default::default(),
        });
        let device = DeviceCore::new(Arc::new(Device(board.clone())));
        let buffers = [(); 2].map(|()| Storage::new(device.clone(), None));
        let rig = Arc::new(Rig {
            device,
            board,
            buffers,
        });
        body(&rig);
        // Giving the pools back takes more jobs, whose orders the pool's own models cover.
        loom::skip_branch();
    });
}

impl Rig {
    pub(super) fn stream(&self) -> Arc<StreamCore> {
        let stream = StreamCore::new(self.device.clone(), Arc::default(), StreamConfig::new());
        Arc::new(stream)
    }

    /// Queues work of that `name`, which makes `accesses` to the buffers of those numbers.
    pub(super) fn queue(
        &self,
        stream: &StreamCore,
        name: u8,
        accesses: &[(usize, Access)],
    ) -> Answer {
        let place = |buffer| Place {
            storage: &self.buffers[buffer],
            region: BYTE,
        };
        let accesses = Vec::from_iter(accesses.iter().map(|&(at, access)| (place(at), access)));
        let op = Op::new(Work::Fill {
            pattern: smallvec![name],
            dst: BYTE,
        });
        let queued = stream.submit(op, &accesses, Slot::new(Some(())));
        Answer(queued.map_err(|(Refusal::Failed(error) | Refusal::Closed(error))| error))
    }

    /// The names of the work that has run, in order.
    pub(super) fn journal(&self) -> String {
        // SAFETY: loom fails the model before it allows a read that races with a write.
        self.board.journal.with(|text| unsafe { (*text).clone() })
    }
}

/// A refusal, or a future.
pub(super) struct Answer(pub(super) Result<Waiter<()>>);

impl Answer {
    pub(super) fn wait(self) -> Result<(), ErrorKind> {
        super::kind(self.0.and_then(|mut waiter| block_on(|cx| waiter.poll(cx))))
    }
}

struct Board {
    pace: Pace,
    journal: UnsafeCell<String>,
    /// The last work that was submitted. loom does not see this lock, so it orders nothing.
    running: std::sync::Mutex<Option<Arc<Finish>>>,
}

// SAFETY: loom checks every access to the journal.
unsafe impl Sync for Board {}

impl Board {
    fn note(&self, entry: char) {
        // SAFETY: loom fails the model before it allows a write that races.
        self.journal.with_mut(|text| unsafe { (*text).push(entry) });
    }
}

struct Device(Arc<Board>);

impl Backend for Device {
    fn description(&self) -> &DeviceDescription {
        static HOST: LazyLock<HostDevice> = LazyLock::new(|| HostDevice::open(0));
        HOST.description()
    }

    fn heap(&self) -> Arc<dyn Heap> {
        Arc::new(SystemHeap)
    }

    fn is_host_memory(&self) -> bool {
        self.0.pace == Pace::AtOnce
    }

    fn load(&self, _: &[Form]) -> Result<Arc<dyn Program>> {
        unreachable!("the models load nothing")
    }

    fn lane(&self) -> Box<dyn Lane> {
        Box::new(Queue {
            board: self.0.clone(),
            last: None,
        })
    }

    fn can_access(&self, _: &dyn Backend) -> Result<bool> {
        Ok(false)
    }
}

struct Queue {
    board: Arc<Board>,
    last: Option<Arc<Finish>>,
}

impl Lane for Queue {
    unsafe fn submit(&mut self, command: Command<'_>) -> Result<()> {
        let Command::Fill {
            pattern: &[name], ..
        } = command
        else {
            unreachable!("the models only fill")
        };
        self.board.note(name.into());
        if self.board.pace == Pace::WhenAwaited {
            // The lane's own order covers its earlier work.
            self.last.iter().try_for_each(|last| last.wait())?;
            let finish = self.last.insert(Arc::default()).clone();
            let other = self.board.running.lock().unwrap().replace(finish);
            if other.is_some_and(|other| !other.0.load(Relaxed)) {
                // A panic here would be taken for a job's, and swallowed.
                self.board.note(OVERLAP);
            }
        }
        match name {
            FAILS => Err(Error::new(ErrorKind::Unsupported, "made to fail")),
            _ => Ok(()),
        }
    }

    fn mark(&mut self) -> Result<Option<Arc<dyn Mark>>> {
        Ok(self.last.clone().map(|finish| finish as _))
    }

    fn stamp(&mut self) -> Result<Box<dyn Stamp>> {
        unreachable!("the models time nothing")
    }
}

/// Whether a piece of work has finished.
#[derive(Default)]
struct Finish(AtomicBool);

impl Mark for Finish {
    fn poll(&self) -> Result<bool> {
        Ok(self.0.load(Relaxed))
    }

    fn wait(&self) -> Result<()> {
        self.0.store(true, Relaxed);
        Ok(())
    }
}
