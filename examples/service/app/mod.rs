//! The service, apart from its command line and signals, so that tests can give it any platform.
//!
//! A request takes a [`Slot`] before any of its body is read. Whatever costs memory or time on its
//! behalf holds that slot: the upload, the decoder, the device's work, the encoder and the answer.
//! Work that cannot be interrupted thus counts against the limit until it has really ended, even
//! when its client is long gone.

pub(crate) mod codec;
mod connection;
mod engine;
mod refusal;
mod routes;
mod settings;
mod upload;

use std::sync::Arc;

use axum::serve::Listener;
use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use hyper_util::server::graceful::GracefulShutdown;
use stream_executor::{Device, DeviceConfig, Platform};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::filter::picture::Result;
use codec::Codecs;
use engine::Engine;
pub(crate) use settings::Settings;

/// One of the `--limit` requests that may be in progress. It is free when its last clone is dropped.
type Slot = Arc<OwnedSemaphorePermit>;

/// What all requests share.
#[derive(Debug)]
pub(crate) struct Service {
    platform: Platform,
    settings: Settings,
    slots: Arc<Semaphore>,
    codecs: Codecs,
    engine: Engine,
}

impl Service {
    /// Loads the kernels and the weights on every device of `platform`.
    pub(crate) async fn new(platform: Platform, settings: Settings) -> Result<Self> {
        let open =
            |ordinal| platform.device(DeviceConfig::new(ordinal).watchdog(settings.watchdog));
        let devices = (0..platform.device_count()).map(open);
        let engine = Engine::new(try_join_all(devices).await?, settings.weights).await?;
        Ok(Self {
            slots: Arc::new(Semaphore::new(settings.limit.get().into())),
            codecs: Codecs::new(std::thread::available_parallelism()?.get()),
            platform,
            settings,
            engine,
        })
    }

    pub(crate) fn devices(&self) -> &[Device] {
        self.engine.devices()
    }

    /// Serves until `stop` resolves. Then takes no more connections, and finishes the requests that
    /// it has. Those left after `--grace` are cancelled, which is an error.
    pub(crate) async fn serve(self, mut listener: TcpListener, stop: impl Future) -> Result<()> {
        let service = Arc::new(self);
        let settings = &service.settings;
        let router = routes::router(service.clone());
        let (graceful, mut connections) = (GracefulShutdown::new(), JoinSet::new());
        let recover =
            |index| (service.engine).recover(&service.platform, index, settings.reopen_after);
        let mut recovery = join_all((0..service.devices().len()).map(recover)).fuse();
        tokio::pin!(stop);
        loop {
            tokio::select! {
                // This `accept` waits and tries again when the process is out of descriptors.
                (socket, _) = Listener::accept(&mut listener) => {
                    let (router, time_limit) = (router.clone(), settings.client_timeout);
                    let stop = graceful.watcher();
                    connections.spawn(connection::serve(socket, router, time_limit, stop));
                }
                Some(_) = connections.join_next() => {}
                _ = &mut recovery => {}
                _ = &mut stop => break,
            }
        }
        drop((listener, recovery));

        let drain = async {
            graceful.shutdown().await;
            drop(
                service
                    .slots
                    .acquire_many(settings.limit.get().into())
                    .await?,
            );
            Ok(service.platform.shutdown().await?)
        };
        let Ok(outcome) = timeout(settings.grace, drain).await else {
            let (busy, grace) = (service.busy(), settings.grace);
            connections.shutdown().await;
            for device in service.devices() {
                eprintln!("service: {}", device.backlog());
                device.abandon("the service is shutting down");
            }
            service.platform.force_shutdown().await?;
            return Err(format!("gave up after {grace:?}; requests in progress: {busy}").into());
        };
        outcome
    }

    /// How many slots are taken.
    fn busy(&self) -> usize {
        usize::from(self.settings.limit.get()) - self.slots.available_permits()
    }
}
