//! Rank 0's part in a join: it waits for the others, and then tells each where the rest are.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;

use futures::future::{Either, select};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep_until};

use super::door::Door;
use super::handshake::{self, Card, Key, Reply};
use super::meeting::{Meeting, unavailable};
use super::wire;
use crate::types::collective_engine::CollectiveEngine;
use crate::types::error::{Error, ErrorKind, Result};

/// The guests are told which ranks are missing at most this often, and at most this many.
const REPORT_INTERVAL: std::time::Duration = std::time::Duration::from_millis(20);
const MAX_LISTED: usize = 8;

/// By rank, those that have come. The place of rank 0 stays empty.
type Guests = Vec<Option<(Card, TcpStream)>>;

/// Gives the connection to each other rank, and the engine that all of them have.
pub(super) async fn gather(
    meeting: &Meeting,
    own: Card,
    deadline: Instant,
) -> Result<(Vec<(usize, TcpStream)>, CollectiveEngine)> {
    let listener = TcpListener::bind(&meeting.resolve().await?[..]).await;
    let listener = listener.map_err(|error| {
        let hint = match error.kind() {
            io::ErrorKind::AddrInUse => ", where another job or another rank 0 may be",
            io::ErrorKind::AddrNotAvailable => ", which must be an address of rank 0's machine",
            _ => "",
        };
        unavailable(
            format_args!("cannot listen on {}{hint}", meeting.address),
            &error,
        )
    })?;
    let mut door = Door::new(listener, Key::of(&meeting.token), own.clone());
    let mut guests = Guests::from_iter((0..meeting.size).map(|_| None));
    let (mut report_at, mut reported) = (Instant::now(), Vec::new());
    loop {
        // A guest sends nothing more, so one that can be read from has gone. Its place is free again.
        guests
            .iter_mut()
            .for_each(|guest| drop(guest.take_if(|(_, stream)| is_readable(stream))));
        let missing = Vec::from_iter((1..meeting.size).filter(|&rank| guests[rank].is_none()));
        if missing.is_empty() {
            break;
        }
        let (first, is_late) = (
            &missing[..missing.len().min(MAX_LISTED)],
            Instant::now() >= deadline,
        );
        if missing != reported && (is_late || Instant::now() >= report_at) {
            tell(&mut guests, &Reply::Missing(first.into(), missing.len())).await;
            (report_at, reported) = (Instant::now() + REPORT_INTERVAL, missing.clone());
        }
        if is_late {
            tell(&mut guests, &Reply::TimedOut).await;
            return Err(meeting.missed(first, missing.len()));
        }
        let wake_at = if missing == reported {
            deadline
        } else {
            report_at.min(deadline)
        };
        if let Either::Left(((card, mut stream), _)) =
            select(pin!(door.next()), pin!(sleep_until(wake_at))).await
        {
            let rank = card.rank;
            if guests[rank]
                .as_ref()
                .is_some_and(|(_, first)| !is_readable(first))
            {
                let _ = wire::write(
                    &mut stream,
                    &Reply::Refused(format!("rank {rank} has joined already")),
                )
                .await;
            } else {
                guests[rank] = Some((card, stream));
                reported.clear();
            }
        }
    }
    // A rank that goes on to join another communicator here must find the port closed.
    drop(door);
    let engine = match common_engine(&own, &guests) {
        Ok(engine) => engine,
        Err(why) => {
            tell(&mut guests, &Reply::NoEngine(why.clone())).await;
            return Err(Error::new(ErrorKind::Unavailable, why));
        }
    };
    let table =
        table(&guests, engine).map_err(|error| unavailable("cannot list the ranks", &error))?;
    tell(&mut guests, &table).await;
    let links = guests
        .into_iter()
        .flatten()
        .map(|(card, stream)| (card.rank, stream));
    Ok((links.collect(), engine))
}

fn is_readable(stream: &TcpStream) -> bool {
    let peeked = SockRef::from(stream).peek(&mut [std::mem::MaybeUninit::uninit()]);
    !peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// A guest that cannot be told is found to be gone later.
async fn tell(guests: &mut Guests, reply: &Reply) {
    for (_, stream) in guests.iter_mut().flatten() {
        let _ = wire::write(stream, reply).await;
    }
}

fn common_engine(own: &Card, guests: &Guests) -> Result<CollectiveEngine, String> {
    let cards = || {
        [own]
            .into_iter()
            .chain(guests.iter().flatten().map(|guest| &guest.0))
    };
    let mut lacks = Vec::new();
    for engine in [CollectiveEngine::Nccl, CollectiveEngine::Gloo] {
        match cards().find(|card| !card.has(engine)) {
            Some(card) => lacks.push(format!("rank {} does not have {engine}", card.rank)),
            None => return Ok(engine),
        }
    }
    Err(format!(
        "the ranks have no engine in common: {}",
        lacks.join(", and ")
    ))
}

fn table(guests: &Guests, engine: CollectiveEngine) -> io::Result<Reply> {
    let address = |(card, stream): &(Card, TcpStream)| {
        let mut address: SocketAddr = stream.peer_addr()?;
        address.set_port(card.port);
        Ok(address)
    };
    Ok(Reply::Table {
        job: blake3::hash(&handshake::nonce()?).to_string(),
        addresses: guests
            .iter()
            .flatten()
            .map(address)
            .collect::<io::Result<_>>()?,
        uses_nccl: engine == CollectiveEngine::Nccl,
    })
}
