//! How two processes find out that they are ranks of one job.
//!
//! Each proves that it knows the token by a keyed hash of a number that the other has drawn, so the token
//! itself is never sent. The side that accepts speaks first:
//! [`Challenge`], then [`Hello`], then a [`Reply`].

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use super::wire::{self, MAX_GREETING};
use crate::types::collective_engine::CollectiveEngine;

/// It changes with the meaning or the form of any message.
const PROTOCOL: &str = "stream-executor collectives 1";

/// A connection that has not got through its handshake in this time is closed.
const TIMEOUT: Duration = Duration::from_secs(10);

type Nonce = [u8; 32];

#[derive(Serialize, Deserialize)]
struct Challenge {
    protocol: String,
    nonce: Nonce,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    proof: [u8; 32],
    nonce: Nonce,
    card: Card,
}

/// What a rank says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) job: String,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// The port on which it waits for the ranks above it.
    pub(super) port: u16,
    pub(super) has_nccl: bool,
    pub(super) has_gloo: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Welcome([u8; 32]),
    Refused(String),
    /// Rank 0 sends this whenever it changes: the first ranks that have not come, and how many have not.
    Missing(Vec<usize>, usize),
    /// Rank 0 has waited for those in vain.
    TimedOut,
    /// No engine suits every rank, for this reason.
    NoEngine(String),
    /// All have come. The job has this name from now on, which no earlier one has had.
    Table {
        job: String,
        addresses: Vec<SocketAddr>,
        uses_nccl: bool,
    },
}

impl Card {
    pub(super) fn has(&self, engine: CollectiveEngine) -> bool {
        match engine {
            CollectiveEngine::Nccl => self.has_nccl,
            CollectiveEngine::Gloo => self.has_gloo,
            CollectiveEngine::Local => false,
        }
    }
}

/// What is derived from the token.
#[derive(Clone, Copy)]
pub(super) struct Key([u8; 32]);

impl Key {
    pub(super) fn of(token: &str) -> Self {
        Self(blake3::derive_key(
            "stream-executor collectives token",
            token.as_bytes(),
        ))
    }

    /// Its result compares in constant time.
    fn prove(self, side: &[u8], nonce: Nonce) -> blake3::Hash {
        blake3::keyed_hash(&self.0, &[side, &nonce].concat())
    }
}

pub(super) fn nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map_err(io::Error::other)?;
    Ok(nonce)
}

/// Has the process that `stream` has come from prove that it is another rank of the same job as `own`.
/// Any other is told why not.
pub(super) async fn accept(stream: &mut TcpStream, key: Key, own: &Card) -> io::Result<Card> {
    let exchange = async {
        let (protocol, nonce) = (PROTOCOL.into(), nonce()?);
        stream.set_nodelay(true)?;
        wire::write(stream, &Challenge { protocol, nonce }).await?;
        let hello: Hello = wire::read(stream, MAX_GREETING).await?;
        let Card {
            job, rank, size, ..
        } = &hello.card;
        let refusal = if key.prove(b"hello", nonce) != hello.proof {
            "its token is not the job's".to_owned()
        } else if *job != own.job {
            format!(
                "it is of the job {job:?}, but the job there is {:?}",
                own.job
            )
        } else if *size != own.size {
            format!(
                "it expects {size} ranks, but the job there has {}",
                own.size
            )
        } else if *rank <= own.rank || rank >= size {
            format!("rank {rank} is not expected there")
        } else {
            wire::write(
                stream,
                &Reply::Welcome(key.prove(b"welcome", hello.nonce).into()),
            )
            .await?;
            return Ok(hello.card);
        };
        wire::write(stream, &Reply::Refused(refusal.clone())).await?;
        Err(io::Error::other(refusal))
    };
    tokio::time::timeout(TIMEOUT, exchange).await?
}

/// Introduces the rank of `card` over `stream`. A refusal is an error of kind `PermissionDenied`.
pub(super) async fn introduce(stream: &mut TcpStream, key: Key, card: Card) -> io::Result<()> {
    let refused = |why: String| Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
    let exchange = async {
        stream.set_nodelay(true)?;
        let challenge: Challenge = wire::read(stream, MAX_GREETING).await?;
        if challenge.protocol != PROTOCOL {
            return refused(format!(
                "it speaks {PROTOCOL:?}, but the job there speaks {:?}",
                challenge.protocol
            ));
        }
        let (proof, nonce) = (key.prove(b"hello", challenge.nonce).into(), nonce()?);
        wire::write(stream, &Hello { proof, nonce, card }).await?;
        match wire::read(stream, MAX_GREETING).await? {
            Reply::Welcome(proof) if key.prove(b"welcome", nonce) == proof => Ok(()),
            Reply::Refused(why) => refused(why),
            _ => Err(io::Error::other("it does not know the job's token")),
        }
    };
    let silent = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            "it does not answer, so it may be another program",
        )
    };
    tokio::time::timeout(TIMEOUT, exchange)
        .await
        .map_err(silent)?
}
