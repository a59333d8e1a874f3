//! The links between ranks in different processes.
//!
//! The ranks meet at the address of rank 0, and then each connects to every other. So each sees a death for
//! itself, a call is compared after one hop, and the job outlives rank 0. Nothing listens after the join.
//!
//! The links are served by a Tokio runtime of their own. The caller's may have no I/O driver, or be
//! blocked, and its peers must still get their answers.

mod door;
mod guest;
mod handshake;
mod host;
mod link;
mod meeting;
mod wire;

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::handshake::Card;
pub(crate) use self::meeting::Meeting;
use self::meeting::unavailable;
use super::clock::Clock;
use super::mesh::Mesh;
use crate::threads::{foreign, shielded};
use crate::types::collective_engine::CollectiveEngine;
use crate::types::error::{Error, ErrorKind, Result};

/// A longer timeout would overflow an `Instant`.
const MAX_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

pub(super) struct Network {
    pub(super) mesh: Arc<Mesh>,
    /// The best engine that every rank has.
    pub(super) engine: CollectiveEngine,
    /// The address by which the others reach this rank.
    pub(super) host: IpAddr,
}

/// Links this rank, which has these `engines`, to the others. Dropping the future gives up the join, and
/// dropping the mesh ends the links and their thread.
pub(super) async fn connect(meeting: Meeting, engines: Vec<CollectiveEngine>) -> Result<Network> {
    let (mut answer, answered) = oneshot::channel();
    let serve = move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("se-control")
            .build();
        let runtime = match runtime {
            Ok(runtime) => runtime,
            Err(error) => {
                return drop(
                    answer.send(Err(unavailable("cannot start the control plane", &error))),
                );
            }
        };
        runtime.block_on(async {
            let mut links = JoinSet::new();
            let formed = match select(
                pin!(form(&meeting, &engines, &mut links)),
                pin!(answer.closed()),
            )
            .await
            {
                Either::Left((formed, _)) => formed,
                Either::Right(_) => return,
            };
            let _ = foreign(|| drop(answer.send(formed)));
            while links.join_next().await.is_some() {}
        });
        // A lookup of a name cannot be stopped.
        runtime.shutdown_background();
    };
    let spawned = std::thread::Builder::new()
        .name("se-control".into())
        .spawn(serve);
    spawned.map_err(|error| unavailable("cannot start a thread for the control plane", &error))?;
    let panicked = |_| {
        Error::new(
            ErrorKind::Unavailable,
            "internal error: the control plane has panicked",
        )
    };
    shielded(answered).await.map_err(panicked)?
}

async fn form(
    meeting: &Meeting,
    engines: &[CollectiveEngine],
    links: &mut JoinSet<()>,
) -> Result<Network> {
    let deadline = Instant::now() + meeting.timeout.min(MAX_TIMEOUT);
    let own = Card {
        job: meeting.job.clone(),
        rank: meeting.rank,
        size: meeting.size,
        port: 0,
        has_nccl: engines.contains(&CollectiveEngine::Nccl),
        has_gloo: engines.contains(&CollectiveEngine::Gloo),
    };
    let (streams, engine) = match meeting.rank {
        0 => host::gather(meeting, own, deadline).await?,
        _ => guest::attend(meeting, own, deadline).await?,
    };
    // If some ranks are on other machines, the address that faces those serves for all.
    let near = streams
        .iter()
        .filter_map(|(_, stream)| Some(stream.local_addr().ok()?.ip().to_canonical()));
    let host = near.min_by_key(IpAddr::is_loopback);
    let host =
        host.ok_or_else(|| Error::new(ErrorKind::Unavailable, "this rank has no address"))?;
    let mesh = Mesh::new(meeting.rank, meeting.size, Clock::Real);
    for (rank, stream) in streams {
        links.spawn(link::attach(&mesh, rank, stream));
    }
    Ok(Network { mesh, engine, host })
}
