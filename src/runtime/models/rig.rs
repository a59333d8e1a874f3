//! Two devices for the models, whose work is to write its name into a journal.
//!
//! The journal is a loom cell, so two writes that nothing orders fail the model.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use loom::cell::UnsafeCell;
use smallvec::smallvec;

use crate::backend::host::{HostDevice, SystemHeap};
use crate::backend::{Backend, Command, Fence, Heap, NativeQueue, Program, Timestamp};
use crate::runtime::ops::{Fill, Work};
use crate::runtime::{
    DeviceCore, Dispatcher, Oneshot, OpFuture, Place, QueueClass, Refusal, Storage, StreamCore,
    on_workers,
};
use crate::threads::Interest;
use crate::threads::sync::model::{self, World, block_on};
use crate::types::config::StreamConfig;
use crate::types::description::DeviceDescription;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::Form;
use crate::types::region::{Access, Region};

/// The name of work that fails when it is run.
pub(super) const FAILS: u8 = b'!';

/// Follows the name of work that began while another queue's was unfinished.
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
    /// Not before someone sleeps on a fence behind it: the slowest that a GPU may be.
    WhenAwaited,
}

pub(super) const PACES: [Pace; 2] = [Pace::AtOnce, Pace::WhenAwaited];

pub(super) struct Rig {
    devices: [Arc<Dispatcher>; 2],
    board: Arc<Board>,
    buffers: [Arc<Storage>; 2],
}

/// Runs `body` with fresh devices and workers, under each schedule of so many `preemptions`.
pub(super) fn check(
    pace: Pace,
    preemptions: usize,
    body: impl Fn(&Arc<Rig>) + Send + Sync + 'static,
) {
    let world = World {
        preemptions: Some(preemptions),
        workers: 3,
        timeouts: false,
    };
    model::check(world, move || {
        let board = Arc::new(Board {
            pace,
            journal: UnsafeCell::default(),
            running: Default::default(),
        });
        let open = |()| on_workers(DeviceCore::new(Arc::new(Device(board.clone())))).unwrap();
        let devices = [(); 2].map(open);
        let buffers = [0, 1].map(|at| Storage::new(devices[at].device.clone(), None));
        let rig = Arc::new(Rig {
            devices,
            board,
            buffers,
        });
        body(&rig);
        // Giving the pools back takes more jobs, whose orders the pool's own models cover.
        loom::skip_branch();
    });
}

impl Rig {
    pub(super) fn stream(&self, device: usize) -> Arc<StreamCore> {
        let settings = Some((StreamConfig::new(), QueueClass::Shared));
        Arc::new(StreamCore::new(&self.devices[device], &Arc::default(), settings).unwrap())
    }

    pub(super) fn lose(&self, device: usize) {
        self.devices[device]
            .device
            .lose(Error::invalid("made to fault"));
    }

    pub(super) fn abandon(&self, device: usize) {
        self.devices[device].device.abandon("made to".to_owned());
    }

    /// Queues work of that `name`, which makes `accesses` to the buffers of those numbers.
    pub(super) fn queue(
        &self,
        stream: &StreamCore,
        name: u8,
        accesses: &[(usize, Access)],
    ) -> Answer {
        let place = |buffer| Place::new(&self.buffers[buffer], BYTE);
        let accesses = Vec::from_iter(accesses.iter().map(|&(at, access)| (place(at), access)));
        let (pattern, dst) = (smallvec![name], BYTE);
        let queued = stream.enqueue(
            || Work::Fill(Fill { pattern, dst }),
            &accesses,
            Oneshot::unit(),
        );
        Answer(queued.map_err(|(Refusal::Failed(error) | Refusal::Closed(error))| error))
    }

    /// The names of the work that has run, in order.
    pub(super) fn journal(&self) -> String {
        // SAFETY: loom fails the model before it allows a read that races with a write.
        self.board.journal.with(|text| unsafe { (*text).clone() })
    }
}

/// A refusal, or a future.
pub(super) struct Answer(pub(super) Result<OpFuture<()>>);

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
        false
    }

    fn is_synchronous(&self) -> bool {
        self.0.pace == Pace::AtOnce
    }

    fn load(&self, _: &[Form], _: &Interest) -> Result<Arc<dyn Program>> {
        unreachable!("the models load nothing")
    }

    fn native_queue(&self) -> Box<dyn NativeQueue> {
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

impl NativeQueue for Queue {
    unsafe fn submit(&mut self, command: Command<'_>) -> Result<()> {
        let Command::Fill {
            pattern: &[name], ..
        } = command
        else {
            unreachable!("the models only fill")
        };
        self.board.note(name.into());
        if self.board.pace == Pace::WhenAwaited {
            // The queue's own order covers its earlier work.
            self.last.iter().try_for_each(|last| last.wait())?;
            let finish = self.last.insert(Arc::default()).clone();
            let other = self.board.running.lock().unwrap().replace(finish);
            if other.is_some_and(|other| !other.0.load(Relaxed)) {
                self.board.note(OVERLAP);
            }
        }
        match name {
            FAILS => Err(Error::new(ErrorKind::Unsupported, "made to fail")),
            _ => Ok(()),
        }
    }

    fn fence(&mut self) -> Result<Option<Arc<dyn Fence>>> {
        Ok(self.last.clone().map(|finish| finish as _))
    }

    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
        unreachable!("the models time nothing")
    }
}

/// Whether a piece of work has finished.
#[derive(Default)]
struct Finish(AtomicBool);

impl Fence for Finish {
    fn poll(&self) -> Result<bool> {
        Ok(self.0.load(Relaxed))
    }

    fn wait(&self) -> Result<()> {
        self.0.store(true, Relaxed);
        Ok(())
    }
}
