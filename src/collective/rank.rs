//! What the handles of one rank share, and making ranks: in one process, by joining, and by shrinking.

use std::sync::Arc;
use std::time::Duration;

use super::clock::Clock;
use super::engine::{self, Workshop};
use super::group::Group;
use super::mesh::Mesh;
use super::message::View;
use super::signature::Signature;
use super::task::Task;
use super::tcp::{self, Meeting};
use crate::runtime::{DeviceCore, Dispatcher, OpFuture, Refusal, StreamCore};
use crate::threads;
use crate::types::collective_engine::CollectiveEngine;
use crate::types::error::{Error, Result};

/// Dropping it leaves the communicator, once the calls that have been made have ended.
pub(crate) struct Rank {
    group: Arc<Group>,
    mesh: Arc<Mesh>,
    workshop: Workshop,
    timeout: Duration,
    /// Whether it has a successor. It is locked while it shrinks.
    has_shrunk: tokio::sync::Mutex<bool>,
}

impl Rank {
    /// The ranks of a communicator over `devices`, in their order.
    pub(crate) async fn local(devices: &[Arc<Dispatcher>], timeout: Duration) -> Result<Vec<Self>> {
        threads::start()?;
        let cores = Vec::from_iter(devices.iter().map(|it| it.device.clone()));
        let workshops = engine::for_one_process(&cores).await;
        let meshes = Mesh::in_process(devices.len(), &Clock::shared_by(devices));
        let begin =
            |(mesh, workshop)| Self::begin((mesh, View::default()), workshop, (timeout, timeout));
        let ranks = Vec::from_iter(meshes.into_iter().zip(workshops).map(begin));
        for rank in &ranks {
            rank.group.formed().await?;
        }
        Ok(ranks)
    }

    pub(crate) async fn join(device: &Arc<DeviceCore>, meeting: Meeting) -> Result<Self> {
        threads::start()?;
        let (began, timeout) = (Clock::Real.now(), meeting.timeout);
        let engines = engine::for_processes(device, meeting.size, meeting.engine).await?;
        let (mesh, workshop) = match meeting.size {
            1 => (
                Mesh::new(0, 1, Clock::Real),
                Workshop::alone(device, engines[0]),
            ),
            _ => {
                let network = tcp::connect(meeting, engines).await?;
                (
                    network.mesh,
                    Workshop::across(device, network.engine, network.host),
                )
            }
        };
        let left = timeout.saturating_sub(Clock::Real.now() - began);
        let rank = Self::begin((mesh, View::default()), workshop, (left, timeout));
        rank.group.formed().await?;
        Ok(rank)
    }

    /// A rank that has begun to join, with the time that it has for that and for later things.
    fn begin(
        (mesh, view): (Arc<Mesh>, View),
        workshop: Workshop,
        (joining, timeout): (Duration, Duration),
    ) -> Self {
        Self {
            group: Group::new(&mesh, view, &workshop, joining),
            mesh,
            workshop,
            timeout,
            has_shrunk: Default::default(),
        }
    }

    /// This rank in a new communicator of the ranks that are left.
    pub(crate) async fn shrink(&self, timeout: Duration) -> Result<Self> {
        threads::fork::check()?;
        let mut has_shrunk = self.has_shrunk.lock().await;
        if *has_shrunk {
            return Err(Error::invalid(
                "it has been shrunk already; use the communicator that this gave",
            ));
        }
        let mut failed = self.group.clone();
        loop {
            let culprit = failed.end().await;
            let lost = self.workshop.device.is_lost().then_some(self.mesh.rank);
            let view = self
                .mesh
                .agree(&failed.view, lost.or(culprit), timeout)
                .await;
            let view = self
                .workshop
                .device
                .check()
                .and(view.map_err(|error| error.blaming(Some(self.number()))))?;
            let next = Self::begin(
                (self.mesh.clone(), view),
                self.workshop.clone(),
                (timeout, timeout),
            );
            match next.group.formed().await {
                Ok(()) => {
                    *has_shrunk = true;
                    return Ok(next);
                }
                // Another rank has failed meanwhile.
                Err(error) if error.rank().is_some_and(|rank| rank != next.number()) => {}
                Err(_) if self.mesh.is_overtaken(&next.group.view) => {}
                Err(error) => return Err(error),
            }
            failed = next.group.clone();
        }
    }

    pub(crate) fn number(&self) -> usize {
        self.group.rank
    }

    /// By rank, its number in the communicator that it first joined.
    pub(crate) fn members(&self) -> &[usize] {
        &self.group.members
    }

    pub(crate) fn engine(&self) -> CollectiveEngine {
        self.workshop.kind
    }

    /// Fails if the engine cannot make such a call.
    pub(crate) fn check(&self, signature: &Signature) -> Result<()> {
        self.group.check(signature)
    }

    /// Queues `task` in `stream`, which is of this rank's device.
    pub(crate) fn enqueue(
        &self,
        stream: &StreamCore,
        task: Task,
        timeout: Duration,
    ) -> Result<OpFuture<()>, Refusal> {
        self.group.enqueue(stream, task, timeout)
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.group.release(self.timeout);
    }
}
