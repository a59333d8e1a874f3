//! What the handles of one rank share, and making ranks: in one process, by joining, and by shrinking.

use std::sync::Arc;
use std::time::Duration;

use super::clock::Clock;
use super::engine::{self, Workshop};
use super::group::Group;
use super::in_process;
use super::mesh::Mesh;
use super::message::View;
use super::signature::Signature;
use super::task::Task;
use super::tcp::{self, Meeting};
use crate::runtime::{DeviceCore, Dispatcher, OpFuture, Refusal, StreamCore};
use crate::threads;
use crate::types::collective_engine::CollectiveEngine;
use crate::types::error::{Error, ErrorKind, Result};

/// Dropping it leaves the communicator, once the calls that have been made have ended.
pub(crate) struct Rank {
    group: Arc<Group>,
    mesh: Arc<Mesh>,
    workshop: Workshop,
    timeout: Duration,
    /// The group that a shrink goes on from, or `None` once one has succeeded. A shrink holds the lock.
    newest: tokio::sync::Mutex<Option<Arc<Group>>>,
}

impl Rank {
    /// The ranks of a communicator over `devices`, in their order.
    pub(crate) async fn local(devices: &[Arc<Dispatcher>], timeout: Duration) -> Result<Vec<Self>> {
        threads::start()?;
        let cores = Vec::from_iter(devices.iter().map(|it| it.device.clone()));
        let workshops = engine::for_one_process(&cores).await;
        let meshes = in_process::meshes(devices.len(), &Clock::shared_by(devices));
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
        let group = Group::new(&mesh, view, &workshop, joining);
        Self {
            newest: Some(group.clone()).into(),
            group,
            mesh,
            workshop,
            timeout,
        }
    }

    /// This rank in a new communicator of the ranks that are left.
    pub(crate) async fn shrink(&self, timeout: Duration) -> Result<Self> {
        threads::fork::check()?;
        let (mut newest, device) = (self.newest.lock().await, &self.workshop.device);
        while let Some(failed) = newest.clone() {
            let mut culprit = failed.end().await;
            if device.is_lost() {
                culprit = Some(self.mesh.rank);
            }
            let agreed = self.mesh.agree(&failed.view, culprit, timeout).await;
            // Once it has agreed, only the new group can tell the peers that the device is lost.
            let view = agreed.or_else(|error| {
                device.check()?;
                Err(error.blaming(Some(self.number())))
            })?;
            let next = Self::begin(
                (self.mesh.clone(), view),
                self.workshop.clone(),
                (timeout, timeout),
            );
            *newest = Some(next.group.clone());
            let Err(error) = next.group.formed().await else {
                *newest = None;
                return Ok(next);
            };
            // Another rank may have failed meanwhile, or have begun to shrink again.
            let is_anothers = match error.rank() {
                Some(culprit) => culprit != next.number(),
                None => error.kind() == ErrorKind::RankFailed,
            };
            if !is_anothers {
                return Err(error);
            }
        }
        Err(Error::invalid(
            "it has been shrunk already; use the communicator that this gave",
        ))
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
