//! The service as a task of the test's runtime.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use clap::Parser;
use image::GrayImage;
use serde_json::Value;
use stream_executor::Platform;
use tokio::net::TcpSocket;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::Outcome;
use crate::app::{Service, Settings};
use crate::client::{Answer, Client, in_time, png};
use crate::pictures::{noise, reference};

/// No limit of time is reached by a slow machine, but only by a test that sets it.
const NO_HURRY: &str = "service --timeout 999 --client-timeout 999 --grace 999 \
    --watchdog 999 --reopen-after 999";

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    stop: Option<oneshot::Sender<()>>,
    task: JoinHandle<Outcome>,
}

impl Server {
    pub(crate) async fn on_host(options: &str) -> Outcome<Self> {
        Self::start(Platform::host(2)?, options).await
    }

    pub(crate) async fn start(platform: Platform, options: &str) -> Outcome<Self> {
        let words = NO_HURRY.split(' ').chain(options.split_whitespace());
        let service = Service::new(platform, Options::try_parse_from(words)?.settings).await?;
        let socket = TcpSocket::new_v4()?;
        // A small answer is then enough to stall on a client that does not read.
        socket.set_send_buffer_size(16 << 10)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (listener, (stop, stopped)) = (socket.listen(1024)?, oneshot::channel());
        Ok(Self {
            address: listener.local_addr()?,
            stop: Some(stop),
            task: tokio::spawn(service.serve(listener, stopped)),
        })
    }

    pub(crate) async fn connect(&self) -> io::Result<Client> {
        Client::connect(self.address).await
    }

    /// Posts `file` on a new connection.
    pub(crate) async fn post(&self, file: &[u8]) -> io::Result<Answer> {
        self.connect().await?.post(file).await
    }

    pub(crate) async fn assert_serves(&self) -> Outcome {
        let sample = Sample::small();
        sample.check(&self.post(&sample.file).await?);
        Ok(())
    }

    pub(crate) async fn health(&self) -> io::Result<(u16, Value)> {
        let answer = self.connect().await?.get("/health").await?;
        Ok((answer.status, serde_json::from_slice(&answer.body)?))
    }

    /// Waits until exactly `slots` are taken.
    pub(crate) async fn until_busy(&self, slots: usize) -> io::Result<()> {
        until(async || Ok(self.health().await?.1["busy"] == slots)).await
    }

    /// Starts the shutdown, and waits until the port is closed.
    pub(crate) async fn stop(&mut self) -> io::Result<()> {
        self.stop.take();
        until(async || Ok(self.connect().await.is_err())).await
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    pub(crate) async fn outcome(self) -> Outcome {
        in_time(async { Ok(self.task.await?) }).await?
    }
}

/// The settings, of which one may be given twice.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Options {
    #[command(flatten)]
    settings: Settings,
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> io::Result<bool>) -> io::Result<()> {
    let polling = async {
        while !holds().await? {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    };
    in_time(polling).await
}

/// A PNG, and the right answer to it.
pub(crate) struct Sample {
    pub(crate) file: Vec<u8>,
    pub(crate) width: u32,
    pub(crate) edges: Vec<u8>,
}

impl Sample {
    pub(crate) fn of(picture: &GrayImage) -> Self {
        Self {
            file: png(picture),
            width: picture.width(),
            edges: reference(picture),
        }
    }

    pub(crate) fn small() -> Self {
        Self::of(&noise(1, 40, 30))
    }

    #[track_caller]
    pub(crate) fn check(&self, answer: &Answer) {
        answer.assert_shows(self.width, &self.edges);
    }
}
