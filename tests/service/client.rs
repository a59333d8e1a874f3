//! An HTTP/1.1 client that sends exactly what it is told to, so that it can also misbehave.

use std::io::{self, Cursor};
use std::net::SocketAddr;
use std::time::Duration;

use image::{GrayImage, ImageFormat};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// Longer than any limit that the service is given here. A step that takes this long has hung.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Fails with `TimedOut` if `step` hangs.
pub(crate) async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(TIME_LIMIT, step).await?
}

pub(crate) fn png(picture: &GrayImage) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.write_to(&mut file, ImageFormat::Png).unwrap();
    file.into_inner()
}

#[derive(Debug)]
pub(crate) struct Client(BufReader<TcpStream>);

impl Client {
    pub(crate) async fn connect(address: SocketAddr) -> io::Result<Self> {
        Self::over(in_time(TcpStream::connect(address)).await?)
    }

    pub(crate) fn over(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    pub(crate) async fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        in_time(self.0.write_all(bytes.as_ref())).await
    }

    /// Sends the head of a post to `/edges`, with `headers` in it.
    pub(crate) async fn send_head(&mut self, headers: &str) -> io::Result<()> {
        let head = format!("POST /edges HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n");
        self.send(head).await
    }

    /// Sends the head of a post of `len` bytes, and returns once the service has given it a slot.
    pub(crate) async fn take_slot(&mut self, len: usize) -> io::Result<()> {
        let headers = format!("Content-Length: {len}\r\nExpect: 100-continue");
        self.send_head(&headers).await?;
        self.answer().await?.assert_is(100, "");
        Ok(())
    }

    pub(crate) async fn send_picture(&mut self, file: &[u8]) -> io::Result<()> {
        let length = format!("Content-Length: {}", file.len());
        self.send_head(&length).await?;
        self.send(file).await
    }

    /// Like most clients, it reads nothing until it has sent everything.
    pub(crate) async fn post(&mut self, file: &[u8]) -> io::Result<Answer> {
        self.send_picture(file).await?;
        self.answer().await
    }

    pub(crate) async fn get(&mut self, path: &str) -> io::Result<Answer> {
        let head = format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n");
        self.send(head).await?;
        self.answer().await
    }

    pub(crate) async fn answer(&mut self) -> io::Result<Answer> {
        let mut answer = self.answer_head().await?;
        let length = answer.header("content-length").unwrap_or("0");
        answer.body = vec![0; length.parse().map_err(io::Error::other)?];
        in_time(self.0.read_exact(&mut answer.body)).await?;
        Ok(answer)
    }

    /// Reads an answer up to its body.
    pub(crate) async fn answer_head(&mut self) -> io::Result<Answer> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if in_time(self.0.read_line(&mut head)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let status = head.split(' ').nth(1).unwrap_or_default();
        Ok(Answer {
            status: status.parse().map_err(io::Error::other)?,
            head,
            body: Vec::new(),
        })
    }

    /// Ends the connection, and returns once the service has noticed.
    pub(crate) async fn leave(mut self) -> io::Result<()> {
        self.0.shutdown().await?;
        assert_eq!(self.rest().await?, b"");
        Ok(())
    }

    /// Waits for the service to close the connection, and gives what came before that.
    pub(crate) async fn rest(mut self) -> io::Result<Vec<u8>> {
        let mut rest = Vec::new();
        match in_time(self.0.read_to_end(&mut rest)).await {
            Err(error) if error.kind() != io::ErrorKind::ConnectionReset => Err(error),
            _ => Ok(rest),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    head: String,
    pub(crate) body: Vec<u8>,
}

impl Answer {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let value = |line| str::strip_prefix(line, name)?.strip_prefix(": ");
        self.head.lines().find_map(value)
    }

    #[track_caller]
    pub(crate) fn assert_is(&self, status: u16, reason: &str) {
        let text = String::from_utf8_lossy(&self.body[..self.body.len().min(1000)]);
        assert_eq!(self.status, status, "{text}");
        assert!(text.contains(reason), "no `{reason}` in: {text}");
    }

    /// Whether it is a PNG of `width` columns with exactly these pixels.
    pub(crate) fn shows(&self, width: u32, pixels: &[u8]) -> bool {
        let picture = image::load_from_memory_with_format(&self.body, ImageFormat::Png);
        picture.is_ok_and(|picture| picture.width() == width && picture.as_bytes() == pixels)
    }

    #[track_caller]
    pub(crate) fn assert_shows(&self, width: u32, pixels: &[u8]) {
        self.assert_is(200, "PNG");
        assert_eq!(self.header("content-type"), Some("image/png"));
        assert!(self.shows(width, pixels), "the picture is wrong");
    }
}
