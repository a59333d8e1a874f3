//! Flags and host functions, which must reach the host with no further call. One thread delivers them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cuda_sim::code::Code;

use super::costs::{self, Cost};
use super::streams::Stream;
use super::{Call, Model, Nanos};
use crate::state::Handle;

/// The thread spins for this long before a signal is due, since a sleep ends about this late.
const WAKE_UP: Nanos = 30_000;

enum Action {
    Flag { to: u64, value: u32 },
    Function(extern "C" fn(usize), usize),
}

struct Signal {
    due: Nanos,
    stream: Arc<Stream>,
    action: Action,
}

impl Signal {
    fn deliver(self) {
        match self.action {
            Action::Flag { to, value } => {
                // SAFETY: by the C caller's promise the word is aligned and is the model's memory,
                // which is never unmapped.
                unsafe { AtomicU32::from_ptr(to as *mut u32) }.store(value, Release);
            }
            Action::Function(function, data) => function(data),
        }
        self.stream.signals.fetch_sub(1, AcqRel);
    }
}

fn deliver_for_ever(model: &Model, inbox: &Receiver<Signal>) {
    // SAFETY: it changes only how late this thread's sleeps may end, which is 50 µs by default.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };
    let mut waiting = VecDeque::<Signal>::new();
    loop {
        let now = model.now();
        while let Some(signal) = waiting.pop_front_if(|signal| signal.due <= now) {
            signal.deliver();
        }
        let arrived = match waiting.front().map(|next| next.due - now) {
            None => inbox.recv().ok(),
            Some(..=WAKE_UP) => inbox.try_recv().ok(),
            Some(left) => inbox
                .recv_timeout(Duration::from_nanos(left - WAKE_UP))
                .ok(),
        };
        if let Some(signal) = arrived {
            let place = waiting.partition_point(|other| other.due <= signal.due);
            waiting.insert(place, signal);
        }
    }
}

impl Call {
    fn signal(self, stream: Handle, action: Action, cost: Cost) -> Code {
        static OUTBOX: OnceLock<Sender<Signal>> = OnceLock::new();
        let outbox = OUTBOX.get_or_init(|| {
            let (outbox, inbox) = mpsc::channel();
            std::thread::spawn(move || deliver_for_ever(self.model, &inbox));
            outbox
        });
        let stream = self.stream(stream);
        stream.signals.fetch_add(1, AcqRel);
        let owner = stream.clone();
        self.in_order(&stream, move |stream| {
            let signal = Signal {
                due: self.queue_marker(stream, cost),
                stream: owner,
                action,
            };
            outbox.send(signal).expect("the thread never ends");
        });
        self.charge(cost)
    }

    pub(crate) fn write_flag(self, stream: Handle, to: u64, value: u32) -> Code {
        self.signal(stream, Action::Flag { to, value }, costs::RECORD)
    }

    /// The function takes none of its stream's time, so it does not hold back later work.
    pub(crate) fn launch_host_function(
        self,
        stream: Handle,
        function: Option<extern "C" fn(usize)>,
        data: usize,
    ) -> Code {
        let function = function.expect("the function is not null");
        self.signal(stream, Action::Function(function, data), costs::LAUNCH)
    }
}
