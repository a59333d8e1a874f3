//! Serves a sentence encoder behind `POST /v1/embeddings`, on all GPUs or else on the CPU.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use clap::Parser;
use embeddings::model::{Model, hub};
use embeddings::settings::Settings;
use futures::FutureExt;
use stream_executor::{Platform, PlatformKind};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// A folder with config.json, model.safetensors and tokenizer.json, in place of a download
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
    /// Where to download the model from
    #[arg(long, env = "HF_ENDPOINT", default_value = "https://huggingface.co")]
    hub: String,
    /// Where to listen
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Use this many CPU devices, even if there is a GPU
    #[arg(long, value_name = "DEVICES")]
    host: Option<usize>,
    #[command(flatten)]
    settings: Settings,
}

async fn platform(host: Option<usize>) -> Result<Platform> {
    if host.is_none() {
        match Platform::open(PlatformKind::Cuda).await {
            Ok(gpus) => return Ok(gpus),
            Err(error) => eprintln!("embeddings: using the CPU ({error})"),
        }
    }
    Ok(Platform::host(host.unwrap_or(1))?)
}

async fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        model,
        hub,
        listen,
        host,
        settings,
    } = arguments;
    let listener = TcpListener::bind(listen).await;
    let listener = listener.with_context(|| format!("listening on {listen}"))?;
    let open = move || match model {
        Some(folder) => Model::open(&folder, &folder.display().to_string()),
        None => Model::open(&hub::fetch(&hub)?, hub::MODEL),
    };
    let model = tokio::task::spawn_blocking(open).await??;
    let platform = platform(host).await?;
    let timeout = settings.timeout;
    let routes = embeddings::http::routes(&platform, model, settings).await?;

    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    }
    .shared();
    println!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(move |connection| {
        // An answer must not wait for the client to acknowledge its first packet.
        let _ = connection.set_nodelay(true);
        // A client that stops reading would keep its share of admission for good.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&*connection).set_tcp_user_timeout(Some(timeout));
    });
    tokio::select! {
        served = axum::serve(listener, routes).with_graceful_shutdown(stop.clone()) => served?,
        () = stop.then(|()| tokio::time::sleep(timeout)) => {}
    }
    Ok(platform.force_shutdown().await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("embeddings: {error:#}");
            ExitCode::FAILURE
        }
    }
}
