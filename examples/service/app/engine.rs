//! The devices' share of a request.

use std::time::Duration;

use axum::http::StatusCode;
use futures::{StreamExt, TryStreamExt, stream};
use stream_executor::{
    Buffer, Device, DevicePool, ErrorKind, Kernel, Module, Platform, PoolLease, Result,
};

use super::Slot;
use super::codec::Tiles;
use super::refusal::Refusal;
use crate::filter::tile::Tile;
use crate::filter::{self, SOBEL_REACH};

/// Enough that the stream does not run dry between tiles. A cancel cannot take back what a device
/// has been given, so more would only be more to waste.
const TILES_AHEAD: usize = 2;

/// What each device has for all its requests.
struct Model {
    blur: Kernel,
    sobel: Kernel,
    /// Kernels take it as `const`, so no request waits for another on its account, and a request that
    /// fails or is cancelled cannot poison it.
    weights: Buffer<i32>,
}

#[derive(Debug)]
pub(super) struct Engine {
    pool: DevicePool<Model>,
}

impl Engine {
    pub(super) async fn new(devices: Vec<Device>, weights: [i32; 5]) -> Result<Self> {
        let prepare = move |device: Device, module: Module| async move {
            Ok(Model {
                blur: module.kernel("weighted_blur").await?,
                sobel: module.kernel("sobel").await?,
                weights: device.alloc_from(weights).await?,
            })
        };
        let pool = DevicePool::with_state(devices, filter::spec(), prepare).await?;
        Ok(Self { pool })
    }

    /// Replaces device number `index` of `platform` each time that it is lost. It ends only if the
    /// platform cannot do that.
    pub(super) async fn recover(&self, platform: &Platform, index: usize, pause: Duration) {
        loop {
            eprintln!("service: {}", self.devices()[index].lost().await);
            // Each loss leaks a little, so a request that causes one must not do so without pause.
            tokio::time::sleep(pause).await;
            let replace = async {
                self.pool
                    .replace(index, platform.reopen(index).await?)
                    .await
            };
            match replace.await {
                Ok(()) => eprintln!("service: {} is back", self.devices()[index]),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    return eprintln!("service: {error}");
                }
                Err(error) => eprintln!("service: {error}"),
            }
        }
    }

    pub(super) fn devices(&self) -> &[Device] {
        self.pool.devices()
    }

    /// Filters `tiles` on a new stream of the least busy device. Dropping the future cancels that
    /// stream.
    pub(super) async fn apply(&self, tiles: Tiles, slot: Slot) -> Result<Tiles, Refusal> {
        let on = self.pool.lease().map_err(|fault| {
            let reason = format!("every device is lost: {fault}");
            Refusal(StatusCode::SERVICE_UNAVAILABLE, reason)
        })?;
        // A kernel that has started outlasts a cancel. The slot lasts as long, so a stuck device
        // gathers no more than the limit.
        let _guard = on.stream().cancel_on_drop().keeping(slot);
        Ok(filter_tiles(&on, tiles).await?)
    }
}

/// The stream runs in order, so all tiles use the same three buffers.
async fn filter_tiles(on: &PoolLease<Model>, tiles: Tiles) -> Result<Tiles> {
    let Model {
        blur,
        sobel,
        weights,
    } = on.state();
    let largest = tiles.first().map_or(0, |(_, pixels)| pixels.len());
    let alloc = || on.stream().alloc::<u8>(largest);
    let (input, blurred, output) = tokio::try_join!(alloc(), alloc(), alloc())?;

    let queue = on.stream();
    let filter_tile = |(tile, pixels): (Tile, Vec<u8>)| {
        let (input, blurred, output) = (&input, &blurred, &output);
        async move {
            let (wide, size) = (tile.size_with(SOBEL_REACH), tile.size_with(0));
            let input = input.slice(..pixels.len())?;
            let blurred = blurred.slice(..wide.0 * wide.1)?;
            let output = output.slice(..size.0 * size.1)?;
            queue.upload(&input, pixels)?;
            let args = (wide.0 as i32, wide.1 as i32, weights, &input, &blurred);
            // SAFETY: there are five weights, and `input` is larger than `blurred` by the blur's reach.
            unsafe { queue.launch(blur, filter::dims(wide), args) }?;
            // SAFETY: `blurred` is larger than `output` by the reach of the Sobel operator.
            unsafe { filter::launch(queue, sobel, size, &blurred, &output) }?;
            Ok((tile, queue.download(&output)?.await?))
        }
    };
    let edges = stream::iter(tiles).map(filter_tile).buffered(TILES_AHEAD);
    edges.try_collect().await
}
