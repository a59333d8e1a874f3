//! One rank's side of one communicator: its [`Protocol`] under a lock, and carrying out the effects.
//!
//! Effects must happen in the order in which they arose, and outside the lock. So one thread at a time
//! carries them out, and does so for the threads that add more meanwhile.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Weak};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Notify;

use super::clock::Alarm;
use super::engine::{Board, Engine, Reports, Seat, Workshop};
use super::mesh::{Member, Mesh, Urgency};
use super::message::{Message, Note, View};
use super::protocol::{Effect, Protocol};
use super::signature::Signature;
use super::task::{Span, Task};
use crate::runtime::ops::{Collective, Communicating, Ticket};
use crate::runtime::{DeviceCore, Oneshot, OpFuture, Refusal, StreamCore};
use crate::threads::{caught, foreign, fork, lock, shielded};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Access;
use crate::types::title::Name;

pub(super) struct Group {
    pub(super) view: View,
    /// By rank, its number in the job.
    pub(super) members: Vec<usize>,
    pub(super) rank: usize,
    mesh: Arc<Mesh>,
    engine: Box<dyn Engine>,
    board: Arc<Board>,
    /// It is held while a call is queued, so that calls have one order here and in their streams.
    order: Mutex<()>,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    protocol: Protocol,
    /// Whether a thread is carrying out effects.
    is_acting: bool,
    /// When the protocol next wants to be looked at.
    due: Option<Duration>,
    /// When the alarm rings. It is not moved to a later time, since setting one wakes a thread.
    alarm: Option<(Duration, Alarm)>,
    /// The group itself, until the engine has stopped.
    lifeline: Option<Arc<Group>>,
    /// It wakes [`OnLoss`].
    device_watch: Option<BoxFuture<'static, Error>>,
}

impl Group {
    /// Makes the group of `view`, which begins to join. [`formed`](Self::formed) gives the outcome, and
    /// it must be [released](Self::release) in any case.
    pub(super) fn new(
        mesh: &Arc<Mesh>,
        view: View,
        workshop: &Workshop,
        timeout: Duration,
    ) -> Arc<Self> {
        let members = mesh.members(&view);
        let rank = members
            .binary_search(&mesh.rank)
            .expect("a rank is in the view that it has agreed to");
        let board = Arc::new(Board::default());
        let group = Arc::new_cyclic(|group: &Weak<Self>| {
            let seat = Seat {
                rank,
                size: members.len(),
                timeout,
                board: board.clone(),
                group: group.clone(),
            };
            Self {
                engine: workshop.engine(seat, (&view, &mesh.clock)),
                state: Mutex::new(State {
                    protocol: Protocol::new(rank, members.len()),
                    is_acting: false,
                    due: None,
                    alarm: None,
                    lifeline: None,
                    device_watch: None,
                }),
                view,
                members,
                rank,
                mesh: mesh.clone(),
                board,
                order: Mutex::new(()),
                changed: Notify::new(),
            }
        });
        let device = workshop.device.clone();
        let mut lost = async move { device.lost().await }.boxed();
        let waker = Waker::from(Arc::new(OnLoss(
            Arc::downgrade(&group),
            workshop.device.clone(),
        )));
        let _ = lost.poll_unpin(&mut Context::from_waker(&waker));
        let mut state = lock(&group.state);
        (state.lifeline, state.device_watch) = (Some(group.clone()), Some(lost));
        drop(state);
        group.change(|protocol| {
            let _ = protocol.add(Arc::new(Task::bare(Signature::JOIN)), None, timeout);
            protocol.announce();
        });
        mesh.install(&group.view, &(group.clone() as Arc<dyn Member>));
        waker.wake();
        group
    }

    pub(super) async fn formed(&self) -> Result<()> {
        self.until(|protocol| match protocol.has_formed() {
            true => Some(Ok(())),
            false => protocol.failure().cloned().map(Err),
        })
        .await
    }

    /// Fails the group unless it has failed, and waits for its engine to stop. Gives the number in the job
    /// of the rank that is to blame.
    pub(super) async fn end(self: &Arc<Self>) -> Option<usize> {
        self.change(|protocol| protocol.overtake(self.rank));
        let culprit = |it: &Protocol| it.culprit().map(|rank| self.members[rank]);
        self.until(|it| it.has_stopped().then(|| culprit(it))).await
    }

    /// Has the group leave once its calls have ended. Its engine then waits up to `linger` for the peers.
    pub(super) fn release(self: &Arc<Self>, linger: Duration) {
        if fork::check().is_ok() {
            self.change(|protocol| protocol.release(linger));
        }
    }

    pub(super) fn check(&self, signature: &Signature) -> Result<()> {
        self.engine.check(signature)
    }

    /// Queues `task` in `stream`.
    pub(super) fn enqueue(
        self: &Arc<Self>,
        stream: &StreamCore,
        task: Task,
        timeout: Duration,
    ) -> Result<OpFuture<()>, Refusal> {
        static NAMES: LazyLock<[Name; Signature::NAMES.len()]> =
            LazyLock::new(|| Signature::NAMES.map(Name::of));
        fork::check().map_err(Refusal::Closed)?;
        let (task, answer) = (Arc::new(task), Oneshot::unit());
        let reads = task.inputs.iter().map(|span| (span.place(), Access::Read));
        let writes = task
            .outputs
            .iter()
            .map(|span| (span.place(), Access::Overwrite));
        let accesses = smallvec::SmallVec::<[_; 2]>::from_iter(reads.chain(writes));

        let order = lock(&self.order);
        let added = self
            .state()
            .protocol
            .add(task.clone(), Some(answer.clone()), timeout);
        let call = (
            self.clone() as Arc<dyn Communicating>,
            added.map_err(Refusal::Failed)?,
        );
        let title = (NAMES[task.signature.name_index()], task.bytes());
        let (number, collective) = (
            call.1,
            Collective::new(call, stream.timeline().clone(), title),
        );
        // A subscriber to the operation's span may panic.
        let added = scopeguard::guard(self, |group| group.state().protocol.withdraw());
        let (queued, ticket) = stream.enqueue_collective(collective, &accesses, answer)?;
        scopeguard::ScopeGuard::into_inner(added);
        // As an effect this could be put off, and fall behind the caller's next call on another group.
        self.engine.expect();
        self.change(|protocol| {
            protocol.announce();
            drop(order);
            if let Some(ticket) = ticket {
                protocol.begin(number, ticket, Ok(()));
            }
        });
        Ok(queued)
    }

    async fn until<T>(&self, look: impl Fn(&Protocol) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&lock(&self.state).protocol) {
                return found;
            }
            shielded(changed).await;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        state.protocol.set_time(self.mesh.clock.now());
        state
    }

    /// Makes `change` under the lock, and then does all that follows from it.
    fn change(self: &Arc<Self>, change: impl FnOnce(&mut Protocol)) {
        let mut state = self.state();
        let advanced = caught(|| {
            change(&mut state.protocol);
            state.protocol.advance()
        });
        state.due = advanced.unwrap_or_else(|panic| {
            state.protocol.fail_here("has failed", &internal(&panic));
            state.protocol.advance()
        });
        if std::mem::replace(&mut state.is_acting, true) {
            return;
        }
        let mut effects = Vec::new();
        loop {
            std::mem::swap(&mut effects, &mut state.protocol.effects);
            if effects.is_empty() && !self.is_alarm_wrong(&state) {
                break;
            }
            let resets = self
                .is_alarm_wrong(&state)
                .then(|| (state.alarm.take(), state.due));
            drop(state);
            let acted = effects.drain(..).map(|effect| caught(|| self.act(effect)));
            let panic = acted.fold(Ok(()), Result::and).err();
            let alarm = resets.and_then(|(_, due)| Some((due?, self.set_alarm(due?))));
            state = self.state();
            if let Some(alarm) = alarm {
                state.alarm = Some(alarm);
                // It may have rung already.
                state.due = state.protocol.advance();
            }
            if let Some(panic) = panic {
                state.protocol.fail_here("has failed", &internal(&panic));
                state.due = state.protocol.advance();
            }
        }
        state.is_acting = false;
        state.protocol.effects = effects;
        let has_stopped = state.protocol.has_stopped();
        let lifeline = state.lifeline.take_if(|_| has_stopped);
        drop(state);
        drop(lifeline);
    }

    fn is_alarm_wrong(&self, state: &State) -> bool {
        match (state.due, &state.alarm) {
            (Some(due), Some((set, _))) => due < *set || *set <= state.protocol.now(),
            (Some(_), None) => true,
            // An alarm that is left would move a Mock's time.
            (None, Some(_)) => self.mesh.clock.is_virtual() || state.protocol.has_stopped(),
            (None, None) => false,
        }
    }

    fn set_alarm(self: &Arc<Self>, due: Duration) -> Alarm {
        let (group, clock) = (Arc::downgrade(self), &self.mesh.clock);
        let ring = move || {
            group
                .upgrade()
                .iter()
                .for_each(|group| group.change(|_| ()))
        };
        clock.set_alarm(due.saturating_sub(clock.now()), ring)
    }

    fn act(&self, effect: Effect) {
        match effect {
            Effect::Send(to, note, urgency) => self.send(to, note, urgency),
            Effect::Start(task) => self.engine.start(task),
            Effect::Stop => {
                self.board.close();
                self.engine.stop();
            }
            Effect::Resign => self.mesh.resign(&self.view),
            Effect::Fail(ticket, error) => ticket.fail(error),
            Effect::Answer(answer, error) => answer.fail(error),
            Effect::Quarantine(task, fault) => {
                let leave = |spans: &[Span], writes| {
                    spans
                        .iter()
                        .for_each(|span| span.storage.leave_to_engine(writes, &fault))
                };
                leave(&task.inputs, false);
                leave(&task.outputs, true);
            }
            Effect::Conclude(task, ticket) => {
                drop(task);
                ticket.into_iter().for_each(Ticket::conclude);
            }
            Effect::Changed => drop(foreign(|| self.changed.notify_waiters())),
        }
    }

    fn send(&self, to: usize, note: Note, urgency: Urgency) {
        (self.mesh).send(
            self.members[to],
            Message::Group(self.view.id(), note),
            urgency,
        );
    }

    /// Has `change` take in news of the rank that has this `number` in the job, if that is a member.
    fn change_for(self: &Arc<Self>, number: usize, change: impl FnOnce(&mut Protocol, usize)) {
        if let Ok(rank) = self.members.binary_search(&number) {
            self.change(|protocol| change(protocol, rank));
        }
    }
}

fn internal(panic: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("internal error: {panic}"))
}

impl Communicating for Group {
    fn begin(self: Arc<Self>, number: u64, ticket: Ticket, admitted: Result<()>) {
        self.change(|protocol| protocol.begin(number, ticket, admitted));
    }

    fn skip(self: Arc<Self>, number: u64, cause: Error) {
        self.change(|protocol| protocol.skip(number, cause));
    }

    fn interrupt(self: Arc<Self>, number: u64, cause: Error) {
        self.change(|protocol| protocol.interrupt(number, &cause));
    }
}

impl Member for Group {
    fn hear(self: Arc<Self>, from: usize, note: Note) {
        match note {
            Note::Publish(key, value) => self.board.put(key, value),
            note => self.change_for(from, |protocol, from| protocol.hear(from, note)),
        }
    }

    fn lose(self: Arc<Self>, rank: usize) {
        self.change_for(rank, Protocol::lose);
    }

    fn overtake(self: Arc<Self>, rank: usize) {
        self.change_for(rank, Protocol::overtake);
    }
}

impl Reports for Group {
    fn publish(&self, key: &str, value: &[u8]) {
        self.board.put(key.into(), value.into());
        for rank in (0..self.members.len()).filter(|&rank| rank != self.rank) {
            self.send(rank, Note::Publish(key.into(), value.into()), Urgency::Now);
        }
    }

    fn finished(self: Arc<Self>, count: usize) {
        self.change(|protocol| protocol.finished(count));
    }

    fn failed(self: Arc<Self>, error: Error) {
        self.change(|protocol| protocol.engine_failed(error));
    }

    fn stopped(self: Arc<Self>) {
        self.change(Protocol::stopped);
    }
}

/// Fails a group if its device is lost, so that the other ranks need not wait for a deadline.
struct OnLoss(Weak<Group>, Arc<DeviceCore>);

impl Wake for OnLoss {
    fn wake(self: Arc<Self>) {
        if let (Some(group), Err(fault)) = (self.0.upgrade(), self.1.check()) {
            group.change(|protocol| protocol.lose_device(&fault));
        }
    }
}
