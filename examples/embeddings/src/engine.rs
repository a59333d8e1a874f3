//! The devices: giving each batch to one with room, and replacing those that are lost.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use futures::future::join_all;
use stream_executor::{
    Device, DeviceConfig, DevicePool, ErrorKind, Module, Platform, PlatformKind, PoolLease, Result,
};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::batcher::{Batcher, Job};
use crate::encoder::{Limits, Replica, Workspace, spec};
use crate::metrics::Metrics;
use crate::model::Model;
use crate::settings::Settings;

/// Each loss leaks a little, so a device that is lost again and again is not reopened at once.
const RECOVERY_PAUSE: Duration = Duration::from_secs(1);

/// No more streams than this run at once on a device.
const MAX_LANES: usize = 128;

pub(crate) struct Engine {
    pub(crate) batcher: Batcher,
    pub(crate) limits: Limits,
    pub(crate) metrics: Metrics,
    /// A replica that is split over several devices is here as the first of them. They are lost together.
    pool: DevicePool<Replica>,
    platform: Platform,
    /// A batch has ended, or a replica has come back.
    has_room: Notify,
}

impl Engine {
    /// Loads the model. The engine works for as long as the tasks that this also returns are kept.
    pub(crate) async fn start(
        platform: &Platform,
        model: &Arc<Model>,
        settings: &Settings,
    ) -> anyhow::Result<(Arc<Self>, JoinSet<()>)> {
        let devices = open(platform, settings.tensor_parallel).await?;
        let count = devices.len();
        let ranks = if settings.tensor_parallel { count } else { 1 };
        let limits = limits(model, settings, &devices, ranks)?;
        let prepare = {
            let (platform, model, watchdog) = (platform.clone(), model.clone(), settings.watchdog);
            move |first, module| {
                let (platform, model) = (platform.clone(), model.clone());
                async move {
                    let all = with_other_ranks((first, module), &platform, ranks).await?;
                    let replica = Replica::load(&model, &all, limits).await?;
                    // The watchdog starts only now, since cuBLAS may take longer than its limit to load.
                    for (device, _) in all {
                        let config = DeviceConfig::new(device.ordinal()).watchdog(watchdog);
                        platform
                            .device(config.lanes(limits.in_flight.max(8)))
                            .await?;
                    }
                    Ok(replica)
                }
            }
        };
        let firsts = devices.iter().step_by(ranks).cloned();
        let engine = Arc::new(Self {
            batcher: Batcher::new(limits, settings.batch_delay),
            limits,
            metrics: Metrics::new(),
            pool: DevicePool::with_state(firsts, spec(platform.kind()), prepare).await?,
            platform: platform.clone(),
            has_room: Notify::new(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(engine.clone().dispatch());
        for index in 0..count / ranks {
            tasks.spawn(engine.clone().recover(index));
        }
        Ok((engine, tasks))
    }

    pub(crate) fn devices(&self) -> &[Device] {
        self.pool.devices()
    }

    /// Chooses each batch only when a device has room for it, so batches grow with the load.
    async fn dispatch(self: Arc<Self>) {
        loop {
            self.batcher.wait().await;
            let on = match self.pool.lease() {
                Ok(on) => on,
                Err(fault) => {
                    for job in self.batcher.take() {
                        let _ = job.answer.send(Err(fault.clone()));
                    }
                    continue;
                }
            };
            let Some(workspace) = on.state().workspace() else {
                // Another device may have room first.
                drop(on);
                self.has_room.notified().await;
                continue;
            };
            let (engine, batch) = (self.clone(), self.batcher.take());
            // A batch is never cancelled, since other callers may share it.
            tokio::spawn(async move {
                engine.run(&on, &workspace, batch).await;
                drop((workspace, on));
                engine.has_room.notify_one();
            });
        }
    }

    async fn run(&self, on: &PoolLease<Replica>, workspace: &Workspace, batch: Vec<Job>) {
        if batch.is_empty() {
            return;
        }
        let sentences = Vec::from_iter(batch.iter().map(|job| &job.tokens[..]));
        let error = match on.state().embed(on.stream(), workspace, &sentences).await {
            Ok((embeddings, shape)) => {
                self.metrics.count_batch(&sentences, shape.tokens());
                let each = embeddings.chunks(embeddings.len() / batch.len());
                for (job, embedding) in batch.into_iter().zip(each) {
                    let _ = job.answer.send(Ok((embedding.to_vec(), job.permit)));
                }
                return;
            }
            Err(error) => error,
        };
        eprintln!("embeddings: a batch failed: {error}");
        if on.state().is_split() {
            // A communicator does not outlive a failure, so the replica is built anew.
            on.device().abandon(&error.to_string());
        }
        // The batch is not tried on another device, since it may be what caused the fault.
        for job in batch {
            let _ = job.answer.send(Err(error.clone()));
        }
    }

    /// Replaces replica number `index` each time that it is lost. It ends if the platform cannot do that.
    async fn recover(self: Arc<Self>, index: usize) {
        loop {
            eprintln!("embeddings: {}", self.devices()[index].lost().await);
            tokio::time::sleep(RECOVERY_PAUSE).await;
            let replace = async {
                let device = self
                    .platform
                    .reopen(self.devices()[index].ordinal())
                    .await?;
                self.pool.replace(index, device).await
            };
            match replace.await {
                Ok(()) => {
                    eprintln!("embeddings: {} is back", self.devices()[index]);
                    self.has_room.notify_one();
                }
                Err(error) => {
                    eprintln!("embeddings: {error}");
                    if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Shutdown) {
                        return;
                    }
                }
            }
        }
    }
}

/// Opens the devices that work, of which there must be one, or all if the model `is_split`.
async fn open(platform: &Platform, is_split: bool) -> anyhow::Result<Vec<Device>> {
    let mut devices = Vec::new();
    for opened in join_all((0..platform.device_count()).map(|it| platform.device(it))).await {
        match opened {
            Ok(device) => devices.push(device),
            Err(error) if is_split => bail!(error),
            Err(error) => eprintln!("embeddings: {error}"),
        }
    }
    ensure!(!devices.is_empty(), "no device could be opened");
    Ok(devices)
}

/// Returns the devices of a replica that has `ranks`, each with its module.
async fn with_other_ranks(
    first: (Device, Module),
    platform: &Platform,
    ranks: usize,
) -> Result<Vec<(Device, Module)>> {
    let mut all = vec![first];
    for ordinal in 1..ranks {
        let device = platform.reopen(ordinal).await?;
        let module = device.load(spec(platform.kind())).await?;
        all.push((device, module));
    }
    if ranks > 1 {
        platform.enable_peer_access().await?;
        platform
            .share_failure_domain(&Vec::from_iter(0..ranks))
            .await?;
    }
    Ok(all)
}

fn limits(
    model: &Model,
    settings: &Settings,
    devices: &[Device],
    ranks: usize,
) -> anyhow::Result<Limits> {
    let (config, description) = (&model.config, devices[0].description());
    // A GPU takes about as long for 500 tokens as for one, and needs a second batch to stay busy.
    let (tokens, free_padding, in_flight) = match devices[0].kind() {
        PlatformKind::Cuda => (8192, 512, 2),
        _ => (1024, 8, description.compute_units().div_ceil(devices.len())),
    };
    let length = settings.max_tokens.get().min(config.positions);
    let tokens = settings
        .batch_tokens
        .map_or(tokens.max(length), usize::from);
    ensure!(
        tokens >= length,
        "`--batch-tokens` is {tokens}, but one input may have {length}; lower `--max-tokens`"
    );
    let widest = (3 * config.hidden)
        .max(config.inner)
        .max(config.heads * length);
    let most = i32::MAX as usize / 2 / widest;
    ensure!(
        tokens <= most,
        "`--batch-tokens` is {tokens}, over this model's limit of {most}"
    );
    let (heads, inner) = (config.heads, config.inner);
    ensure!(
        heads.is_multiple_of(ranks) && inner.is_multiple_of(ranks),
        "{ranks} devices cannot share {heads} heads and {inner} inner values equally"
    );
    let in_flight = match ranks {
        1 => settings
            .in_flight
            .map_or(in_flight, usize::from)
            .min(MAX_LANES),
        // Every rank must make its collective calls in the same order.
        _ => 1,
    };
    Ok(Limits {
        length,
        tokens,
        free_padding,
        in_flight,
    })
}
