//! Messages as bytes: a length of 4 bytes, and then the message in postcard's format.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The most that is read from a peer that has not proved itself.
pub(super) const MAX_GREETING: usize = 4096;

/// The largest message is the table of Gloo's addresses, with about 140 bytes for each rank.
pub(super) const MAX_MESSAGE: usize = 1 << 20;

pub(super) fn append(bytes: &mut Vec<u8>, message: &impl Serialize) {
    let start = bytes.len();
    bytes.extend([0; 4]);
    *bytes = postcard::to_extend(message, std::mem::take(bytes)).expect("every message has a form");
    let len = (bytes.len() - start - 4) as u32;
    bytes[start..start + 4].copy_from_slice(&len.to_be_bytes());
}

pub(super) async fn write(stream: &mut TcpStream, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = Vec::new();
    append(&mut bytes, message);
    stream.write_all(&bytes).await
}

/// Reads one message of up to `limit` bytes, and no byte more.
pub(super) async fn read<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<T> {
    let rubbish = || {
        io::Error::new(
            io::ErrorKind::InvalidData,
            "it does not speak this library's protocol",
        )
    };
    let len = stream.read_u32().await? as usize;
    if len > limit {
        return Err(rubbish());
    }
    let mut bytes = vec![0; len];
    stream.read_exact(&mut bytes).await?;
    postcard::from_bytes(&bytes).map_err(|_| rubbish())
}
