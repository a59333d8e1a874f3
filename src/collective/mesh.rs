//! One rank's links to the others of its job, and agreeing with them on who goes on.
//!
//! To shrink, each rank proposes a [`View`], and merges every proposal that it hears into its own. It
//! has agreed once all the ranks in its view have proposed that very view. Views only grow, so this
//! ends, whichever ranks die meanwhile; and no rank leads, so any may.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::Notify;

use super::clock::Clock;
use super::message::{Message, Note, View};
use crate::threads::{lock, shielded};
use crate::types::error::{Error, ErrorKind, Result};

/// The last part of the time that ranks have to propose. It is timed afresh.
const LAST_CALL: Duration = Duration::from_millis(250);

/// How soon a message should leave.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    /// On this thread, since a rank may be waiting for it.
    Now,
    /// On the link's thread, so that those of a chain of calls share a packet.
    Soon,
}

/// The way to another rank. Messages arrive in order, and dropping the link tells the other end.
pub(super) trait Link: Send + Sync {
    /// Does not block.
    fn send(&self, message: Message, urgency: Urgency);
}

/// The group that gets a mesh's news. Ranks are called by their numbers in the job.
pub(super) trait Member: Send + Sync {
    fn hear(self: Arc<Self>, from: usize, note: Note);

    /// The link to `rank` has ended.
    fn lose(self: Arc<Self>, rank: usize);

    /// `rank` has proposed a later view.
    fn overtake(self: Arc<Self>, rank: usize);
}

pub(super) struct Mesh {
    pub(super) rank: usize,
    pub(super) clock: Clock,
    /// By rank. This rank's own stays empty.
    links: Vec<OnceLock<Box<dyn Link>>>,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    /// What this rank has last proposed.
    view: View,
    /// By rank, what that has last proposed.
    proposals: Vec<View>,
    is_gone: Vec<bool>,
    /// The id of the last view that this rank has agreed to. Its group may not be the `member` yet.
    agreed: u64,
    /// The newest group, with its view.
    member: Option<(View, Weak<dyn Member>)>,
    /// Notes for a group that this rank has yet to make, each with its sender and its view's id.
    early: Vec<(usize, u64, Note)>,
}

impl Mesh {
    pub(super) fn new(rank: usize, size: usize, clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            rank,
            clock,
            links: Vec::from_iter((0..size).map(|_| OnceLock::new())),
            state: Mutex::new(State {
                view: View::default(),
                proposals: vec![View::default(); size],
                is_gone: vec![false; size],
                agreed: View::default().id(),
                member: None,
                early: Vec::new(),
            }),
            changed: Notify::new(),
        })
    }

    pub(super) fn connect(&self, rank: usize, link: Box<dyn Link>) {
        let _ = self.links[rank].set(link);
    }

    /// The ranks of `view`, in order.
    pub(super) fn members(&self, view: &View) -> Vec<usize> {
        Vec::from_iter((0..self.links.len()).filter(|rank| !view.excluded.contains(rank)))
    }

    pub(super) fn send(&self, to: usize, message: Message, urgency: Urgency) {
        if let Some(link) = self.links[to].get() {
            link.send(message, urgency);
        }
    }

    /// Takes a message from a link.
    pub(super) fn receive(&self, from: usize, message: Message) {
        let mut state = lock(&self.state);
        match message {
            Message::Group(id, note) => match &state.member {
                Some((view, member)) if view.id() == id => {
                    let member = member.clone();
                    drop(state);
                    if let Some(member) = member.upgrade() {
                        member.hear(from, note);
                    }
                }
                Some((view, _)) if view.id() > id => {}
                Some(_) | None => state.early.push((from, id, note)),
            },
            Message::Propose(proposed) => {
                let overtaken = state
                    .member
                    .clone()
                    .filter(|(view, _)| !view.covers(&proposed));
                // A resignation may overtake an earlier proposal, which another thread sends.
                state.proposals[from].merge(&proposed);
                drop(state);
                (overtaken
                    .and_then(|(_, member)| member.upgrade())
                    .into_iter())
                .for_each(|it| it.overtake(from));
                self.changed.notify_waiters();
            }
        }
    }

    /// Notes that the link to `rank` has ended.
    pub(super) fn lose(&self, rank: usize) {
        let mut state = lock(&self.state);
        state.is_gone[rank] = true;
        let member = state.member.clone();
        drop(state);
        (member.and_then(|(_, member)| member.upgrade()).into_iter()).for_each(|it| it.lose(rank));
        self.changed.notify_waiters();
    }

    /// Has the news of `view` go to `member`, beginning with what has come before.
    pub(super) fn install(&self, view: &View, member: &Arc<dyn Member>) {
        // Each round is passed on outside the lock, and later news is kept back until it has been.
        let mut state = lock(&self.state);
        while let early @ [_, ..] =
            &Vec::from_iter(state.early.extract_if(.., |it| it.1 <= view.id()))[..]
        {
            drop(state);
            for (from, _, note) in early.iter().filter(|it| it.1 == view.id()) {
                member.clone().hear(*from, note.clone());
            }
            state = lock(&self.state);
        }
        state.member = Some((view.clone(), Arc::downgrade(member)));
        let mut members = self.members(view);
        let overtaker =
            (members.iter().copied()).find(|&rank| !view.covers(&state.proposals[rank]));
        members.retain(|&rank| state.is_gone[rank]);
        drop(state);
        members
            .into_iter()
            .for_each(|rank| member.clone().lose(rank));
        overtaker
            .into_iter()
            .for_each(|rank| member.clone().overtake(rank));
    }

    fn propose(&self, view: &View) {
        for rank in 0..self.links.len() {
            self.send(rank, Message::Propose(view.clone()), Urgency::Soon);
        }
    }

    /// Proposes to go on without this rank, unless it has agreed to a later view than the `failed` one.
    /// The group of that view then has to tell its peers why, first.
    pub(super) fn resign(&self, failed: &View) {
        let mut state = lock(&self.state);
        if state.agreed <= failed.id() && state.view.excluded.insert(self.rank) {
            let view = state.view.clone();
            drop(state);
            self.propose(&view);
            self.changed.notify_waiters();
        }
    }

    /// Agrees on a view after that of the `failed` group. It leaves out the `culprit`, the ranks that are
    /// gone, and those that do not take part within `timeout`. The caller must make that view's group.
    pub(super) async fn agree(
        self: &Arc<Self>,
        failed: &View,
        culprit: Option<usize>,
        timeout: Duration,
    ) -> Result<View> {
        let (mut alarm, mut deadline, mut is_last_call) = (None, Duration::MAX, false);
        loop {
            let changed = self.changed.notified();
            let now = self.clock.now();
            let (view, is_new, is_agreed) =
                self.reconsider(failed, culprit, is_last_call && now >= deadline);
            if is_new {
                self.propose(&view);
            }
            if view.excluded.contains(&self.rank) {
                let message = "the other ranks go on without this one";
                return Err(Error::new(ErrorKind::RankFailed, message));
            }
            if is_agreed {
                return Ok(view);
            }
            if is_new || alarm.is_none() || now >= deadline {
                // This process may have been stopped, and must read its links before it blames anyone.
                is_last_call = !is_new && alarm.is_some();
                let last_call = (timeout / 2).min(LAST_CALL);
                let delay = if is_last_call {
                    last_call
                } else {
                    timeout - last_call
                };
                let mesh = Arc::downgrade(self);
                let ring = move || {
                    mesh.upgrade()
                        .iter()
                        .for_each(|it| it.changed.notify_waiters())
                };
                deadline = now.saturating_add(delay);
                alarm = Some(self.clock.set_alarm(delay, ring));
            }
            shielded(changed).await;
        }
    }

    /// Brings this rank's view up to date. Gives it, whether it has changed, and whether it is agreed.
    fn reconsider(
        &self,
        failed: &View,
        culprit: Option<usize>,
        is_late: bool,
    ) -> (View, bool, bool) {
        let mut state = lock(&self.state);
        let (before, mut view) = (state.view.clone(), state.view.clone());
        let others = |view: &View| {
            self.members(view)
                .into_iter()
                .filter(|&rank| rank != self.rank)
        };
        view.excluded.extend(culprit);
        for rank in others(&before) {
            let proposal = &state.proposals[rank];
            if !view.excluded.contains(&rank) {
                view.merge(proposal);
            }
            let is_absent = is_late && !proposal.covers(&before);
            view.excluded
                .extend((state.is_gone[rank] || is_absent).then_some(rank));
        }
        view.generation += u64::from(view == *failed);
        let is_agreed = others(&view).all(|rank| state.proposals[rank] == view);
        if is_agreed && !view.excluded.contains(&self.rank) {
            state.agreed = view.id();
        }
        state.view = view.clone();
        let is_new = view != before;
        (view, is_new, is_agreed)
    }
}
