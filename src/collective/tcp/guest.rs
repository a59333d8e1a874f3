//! The part of every other rank in a join: it reports to rank 0, connects to the ranks below it, and waits
//! for those above.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::try_join_all;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout_at};

use super::door::Door;
use super::handshake::{self, Card, Key, Reply};
use super::meeting::{Meeting, broken, unavailable};
use super::wire;
use crate::types::collective_engine::CollectiveEngine;
use crate::types::error::{Error, ErrorKind, Result};

/// While rank 0 is not there, the time between tries doubles from the first of these to the second.
const RETRY: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(250)];

/// Gives the connection to each other rank, and the engine that all of them have.
pub(super) async fn attend(
    meeting: &Meeting,
    mut own: Card,
    deadline: Instant,
) -> Result<(Vec<(usize, TcpStream)>, CollectiveEngine)> {
    let key = Key::of(&meeting.token);
    let mut trouble = "no answer".to_owned();
    let reporting = timeout_at(deadline, report(meeting, (key, &own), &mut trouble)).await;
    let (mut host, listener) = reporting.unwrap_or_else(|_| {
        let (address, timeout) = (&meeting.address, meeting.timeout);
        let message =
            format!("rank 0 has not been found at {address} within {timeout:?} ({trouble})");
        Err(Error::new(ErrorKind::TimedOut, message).blaming(Some(0)))
    })?;

    let mut missing = (vec![0], 1);
    let (addresses, engine) = loop {
        let reply = timeout_at(deadline, wire::read(&mut host, wire::MAX_MESSAGE)).await;
        match reply
            .unwrap_or(Ok(Reply::TimedOut))
            .map_err(|error| broken(0, &error))?
        {
            Reply::Missing(first, total) => missing = (first, total),
            Reply::TimedOut => return Err(meeting.missed(&missing.0, missing.1)),
            Reply::Refused(why) => return Err(refused(meeting, why)),
            Reply::NoEngine(why) => return Err(Error::new(ErrorKind::Unavailable, why)),
            Reply::Welcome(_) => {}
            Reply::Table {
                job,
                addresses,
                uses_nccl,
            } => {
                own.job = job;
                break (
                    addresses,
                    if uses_nccl {
                        CollectiveEngine::Nccl
                    } else {
                        CollectiveEngine::Gloo
                    },
                );
            }
        }
    };

    let mut links = vec![(0, host)];
    let below = (1..own.rank).zip(addresses).map(|(rank, address)| {
        let own = own.clone();
        async move {
            let connected = timeout_at(deadline, async {
                let mut stream = TcpStream::connect(address).await?;
                handshake::introduce(&mut stream, key, own).await?;
                Ok((rank, stream))
            });
            let connected = connected.await.map_err(|_| meeting.missed(&[rank], 1))?;
            connected.map_err(|error| broken(rank, &error))
        }
    });
    let above = async {
        let mut door = Door::new(listener, key, own.clone());
        let (mut missing, mut links) = (Vec::from_iter(own.rank + 1..own.size), Vec::new());
        while let Some(&first) = missing.first() {
            let arrival = timeout_at(deadline, door.next()).await;
            let (card, stream) = arrival.map_err(|_| meeting.missed(&[first], missing.len()))?;
            if let Ok(index) = missing.binary_search(&card.rank) {
                links.push((missing.remove(index), stream));
            }
        }
        Ok(links)
    };
    let (below, above) = futures::future::try_join(try_join_all(below), above).await?;
    links.extend(below.into_iter().chain(above));
    Ok((links, engine))
}

/// Tries until rank 0 has let this rank in. Gives that connection, and a listener on the address from
/// which it was made. `trouble` says why the last try failed.
async fn report(
    meeting: &Meeting,
    (key, own): (Key, &Card),
    trouble: &mut String,
) -> Result<(TcpStream, TcpListener)> {
    let mut pause = RETRY[0];
    loop {
        match meeting.resolve().await {
            Ok(addresses) => {
                for address in addresses {
                    match knock(address, key, own.clone()).await {
                        Ok(found) => return Ok(found),
                        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                            return Err(refused(meeting, error));
                        }
                        Err(error) => *trouble = unavailable(address, &error).to_string(),
                    }
                }
            }
            // The name of a machine that is still starting may not be known yet.
            Err(error) if error.kind() == ErrorKind::Unavailable => *trouble = error.to_string(),
            Err(error) => return Err(error),
        }
        sleep(pause).await;
        pause = RETRY[1].min(2 * pause);
    }
}

async fn knock(
    address: SocketAddr,
    key: Key,
    mut own: Card,
) -> io::Result<(TcpStream, TcpListener)> {
    let mut stream = TcpStream::connect(address).await?;
    let mut near = stream.local_addr()?;
    // On loopback, a try from the very port that it is for connects to itself.
    if near == address {
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    near.set_port(0);
    let listener = TcpListener::bind(near).await?;
    own.port = listener.local_addr()?.port();
    handshake::introduce(&mut stream, key, own).await?;
    Ok((stream, listener))
}

fn refused(meeting: &Meeting, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "this rank is turned away at {}: {why}",
        meeting.address
    ))
}
