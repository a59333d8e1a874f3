//! An HTTP service that runs the edge filter on all devices. `docs/service.md` describes it.
//!
//! ```sh
//! cargo run --release --example service
//! curl --fail-with-body --data-binary @photo.jpg -o edges.png http://127.0.0.1:8080/edges
//! ```

mod app;
#[allow(dead_code, reason = "this example queues the filter's kernels itself")]
#[path = "../filter/mod.rs"]
mod filter;

use std::net::Ipv4Addr;
use std::process::ExitCode;

use app::{Service, Settings};
use clap::Parser;
use filter::picture::Result;
use stream_executor::{Device, Platform};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// Serves POST /edges, which takes a PNG or JPEG and gives its edges, and GET /health.
#[derive(Debug, Parser)]
#[command(name = "service")]
struct Options {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Use N CPU devices [default: all devices of the platform that "auto" picks]
    #[arg(long, value_name = "N")]
    host: Option<usize>,
    #[command(flatten)]
    settings: Settings,
}

async fn serve(options: Options, stop: impl Future) -> Result<()> {
    let port = options.port;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .map_err(|error| format!("cannot listen on port {port}: {error}"))?;
    let platform = match options.host {
        Some(count) => Platform::host(count)?,
        None => Platform::open(Device::open("auto").await?.kind()).await?,
    };
    let service = Service::new(platform, options.settings).await?;
    for device in service.devices() {
        println!("device {device} ({})", device.description().name());
    }
    println!("listening on http://{}", listener.local_addr()?);
    service.serve(listener, stop).await
}

async fn run(options: Options) -> Result<()> {
    // Before any device is opened: PoCL's compiler adds handlers of its own, which pass a signal on
    // to those that were there first. With none there, they end the process.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut signalled = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let (stop, stopped) = oneshot::channel();
    let signalled_twice = async {
        signalled().await;
        stop.send(()).ok();
        signalled().await;
    };
    tokio::select! {
        outcome = serve(options, stopped) => outcome,
        () = signalled_twice => Err("a second signal cut the shutdown short".into()),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    if let Err(error) = run(Options::parse()).await {
        eprintln!("service: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
