//! Where and how the ranks of a job meet.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use crate::types::collective_engine::CollectiveEngine;
use crate::types::error::{Error, ErrorKind, Result};

/// The API has checked that the rank is below the size.
#[derive(Clone)]
pub(crate) struct Meeting {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// The host and the port of rank 0.
    pub(crate) address: String,
    /// It is empty if there is none.
    pub(crate) token: String,
    pub(crate) job: String,
    pub(crate) timeout: Duration,
    pub(crate) engine: Option<CollectiveEngine>,
}

impl Meeting {
    /// The addresses that rank 0 may have. Fails if one is beyond this machine, and there is no token.
    pub(super) async fn resolve(&self) -> Result<Vec<SocketAddr>> {
        let address = &self.address;
        let found = tokio::net::lookup_host(address)
            .await
            .map_err(|error| match error.kind() {
                io::ErrorKind::InvalidInput => {
                    Error::invalid(format!("{address:?} is not a host and a port"))
                }
                _ => unavailable(format_args!("cannot look up {address}"), &error),
            });
        let found = Vec::from_iter(found?);
        if found.iter().any(|it| it.port() == 0) {
            return Err(Error::invalid(format!(
                "{address} has port 0, which the other ranks cannot find"
            )));
        }
        if self.token.is_empty() && found.iter().any(|it| !it.ip().to_canonical().is_loopback()) {
            return Err(Error::invalid(format!(
                "{address} is not a loopback address, so the job needs a token: give every rank the same \
                 secret in STREAM_EXECUTOR_TOKEN, or by `Rendezvous::token`"
            )));
        }
        Ok(found)
    }

    /// The error of a join that has waited in vain for `total` ranks, of which these are the `first`.
    pub(super) fn missed(&self, first: &[usize], total: usize) -> Error {
        let listed = Vec::from_iter(first.iter().map(usize::to_string)).join(", ");
        let who = match total.saturating_sub(first.len()) {
            0 if total == 1 => format!("rank {listed} has"),
            0 => format!("ranks {listed} have"),
            more => format!("ranks {listed} and {more} more have"),
        };
        let message = format!(
            "{who} not joined at {} within {:?}",
            self.address, self.timeout
        );
        Error::new(ErrorKind::TimedOut, message).blaming(first.first().copied())
    }
}

pub(super) fn unavailable(action: impl std::fmt::Display, error: &io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("{action}: {error}"))
}

/// The error of a join whose connection to `rank` has broken.
pub(super) fn broken(rank: usize, error: &io::Error) -> Error {
    let message = format!("rank {rank} has died or given up ({error})");
    Error::new(ErrorKind::RankFailed, message).blaming(Some(rank))
}
