//! A link to a rank in another process.

use std::io;
use std::net::Shutdown;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::select;
use socket2::SockRef;
use tokio::io::{BufReader, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::Notify;

use super::wire;
use crate::collective::mesh::{Link, Mesh, Urgency};
use crate::collective::message::Message;
use crate::threads::{fork, lock};

/// A link that has been dropped has this long to send what is left, and to see the other end close.
const LINGER: Duration = Duration::from_secs(2);

struct Outlet {
    socket: OwnedWriteHalf,
    /// The bytes that the system has not taken.
    unsent: Mutex<Vec<u8>>,
    has_work: Notify,
    dropped: Notify,
}

struct TcpLink(Arc<Outlet>);

impl Outlet {
    /// Gives the system as much of `unsent` as it takes now. On a broken socket the bytes are dropped.
    fn flush(&self, unsent: &mut Vec<u8>) -> io::Result<()> {
        while !unsent.is_empty() {
            match SockRef::from(self.socket.as_ref()).send_with_flags(unsent, libc::MSG_NOSIGNAL) {
                Ok(sent) => drop(unsent.drain(..sent)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(_) => unsent.clear(),
            }
        }
        Ok(())
    }

    async fn send_unsent(&self) {
        let flush = || self.flush(&mut lock(&self.unsent));
        let _ = self
            .socket
            .as_ref()
            .async_io(Interest::WRITABLE, flush)
            .await;
    }
}

impl Link for TcpLink {
    fn send(&self, message: Message, urgency: Urgency) {
        let unsent = &mut *lock(&self.0.unsent);
        let is_alone = unsent.is_empty();
        wire::append(unsent, &message);
        let is_sent = urgency == Urgency::Now && self.0.flush(unsent).is_ok();
        if !is_sent && is_alone {
            self.0.has_work.notify_one();
        }
    }
}

impl Drop for TcpLink {
    fn drop(&mut self) {
        if fork::check().is_ok() {
            self.0.dropped.notify_one();
        }
    }
}

/// Makes `stream` the link from `mesh` to `rank`, and gives the work that serves it until it ends.
pub(super) fn attach(
    mesh: &Arc<Mesh>,
    rank: usize,
    stream: TcpStream,
) -> impl Future<Output = ()> + use<> {
    let (inlet, socket) = stream.into_split();
    let (unsent, has_work, dropped) = Default::default();
    let outlet = Arc::new(Outlet {
        socket,
        unsent,
        has_work,
        dropped,
    });
    mesh.connect(rank, Box::new(TcpLink(outlet.clone())));
    let mesh = Arc::downgrade(mesh);
    async move {
        let reading = async {
            let mut inlet = BufReader::new(inlet);
            while let Ok(message) = wire::read(&mut inlet, wire::MAX_MESSAGE).await {
                if let Some(mesh) = mesh.upgrade() {
                    mesh.receive(rank, message);
                }
            }
            mesh.upgrade().inspect(|mesh| mesh.lose(rank));
        };
        let writing = async {
            let sending = async {
                loop {
                    outlet.has_work.notified().await;
                    outlet.send_unsent().await;
                }
            };
            select(pin!(sending), pin!(outlet.dropped.notified())).await;
            let _ = tokio::time::timeout(LINGER, outlet.send_unsent()).await;
            // To close a socket with bytes unread would reset it, and lose what is on its way.
            let _ = SockRef::from(outlet.socket.as_ref()).shutdown(Shutdown::Write);
            tokio::time::sleep(LINGER).await;
        };
        select(pin!(reading), pin!(writing)).await;
        let _ = SockRef::from(outlet.socket.as_ref()).shutdown(Shutdown::Both);
    }
}
