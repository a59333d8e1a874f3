//! The Gloo engine. Gloo's calls block, so each communicator has a thread that makes them.

mod calls;
mod shim;

use std::net::IpAddr;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use self::shim::Session;
use super::seat::{Engine, Seat, contained};
use crate::collective::signature::Signature;
use crate::collective::task::Task;
use crate::runtime::DeviceCore;
use crate::threads::lock;
use crate::types::error::{Error, ErrorKind, Result};

pub(super) struct GlooEngine {
    seat: Seat,
    device: Arc<DeviceCore>,
    host: IpAddr,
    /// It is there from the join until the engine is stopped.
    thread: Mutex<Option<Thread>>,
}

struct Thread {
    tasks: Sender<Arc<Task>>,
    session: Arc<Session>,
}

impl GlooEngine {
    pub(super) fn new(seat: Seat, device: Arc<DeviceCore>, host: IpAddr) -> Self {
        let thread = Mutex::default();
        Self {
            seat,
            device,
            host,
            thread,
        }
    }

    fn spawn(&self) -> Result<Thread> {
        let ((tasks, received), session) = (mpsc::channel(), Arc::new(Session::new()?));
        let (seat, device, host, shared) = (
            self.seat.clone(),
            self.device.clone(),
            self.host,
            session.clone(),
        );
        let builder = std::thread::Builder::new().name("se-gloo".into());
        let spawned = builder.spawn(move || serve(&shared, (&seat, &device, host), received));
        spawned.map_err(|error| {
            Error::new(
                ErrorKind::Unavailable,
                format!("cannot start a thread for Gloo: {error}"),
            )
        })?;
        Ok(Thread { tasks, session })
    }
}

impl Engine for GlooEngine {
    fn start(&self, task: Arc<Task>) {
        if task.signature == Signature::JOIN {
            match self.spawn() {
                Ok(thread) => *lock(&self.thread) = Some(thread),
                Err(error) => return self.seat.report(Err(error)),
            }
        }
        if let Some(thread) = &*lock(&self.thread) {
            let _ = thread.tasks.send(task);
        }
    }

    fn stop(&self) {
        let thread = lock(&self.thread).take();
        match thread {
            Some(thread) => thread.session.abort(),
            None => self.seat.stopped(),
        }
    }
}

/// Runs `tasks` until the engine is stopped. After an error it only drops them.
fn serve(
    session: &Session,
    (seat, device, host): (&Seat, &DeviceCore, IpAddr),
    tasks: Receiver<Arc<Task>>,
) {
    ignore_broken_pipes();
    let mut is_sound = true;
    for task in tasks {
        if !is_sound {
            continue;
        }
        // SAFETY: this thread makes every call, the join first and none after an error. The ranks have
        // agreed on the task, and it has its memory to itself until it is reported.
        let outcome = contained(|| unsafe {
            if task.signature == Signature::JOIN {
                session.connect(seat, host)?;
            }
            calls::run(session, &task, (seat, device))
        });
        drop(task);
        is_sound = outcome.is_ok();
        seat.report(outcome.map(|()| 1));
    }
    // SAFETY: this thread has made every other call.
    unsafe { session.disconnect() };
    seat.stopped();
}

/// Gloo writes to sockets in a way that raises SIGPIPE, which ends a process that does not ignore it.
/// The thread that Gloo starts inherits this thread's mask.
fn ignore_broken_pipes() {
    // SAFETY: a signal set is plain data, and the pointers are to a live one or null.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
}
