//! One device's share of the weights. With tensor parallelism that is some heads of each attention layer,
//! and some of each feed-forward layer's inner values; otherwise it is all of them.

use futures::future::try_join_all;
use stream_executor::{Buffer, Device, Module, Rect, Result};

use super::forward::Kernels;
use crate::model::weights::{self, Affine, Tensor};
use crate::model::{Config, Model};

pub(super) struct Layer {
    /// Each head has its query, key and value side by side, so that one product makes them all.
    pub(super) query_key_value: Affine<Buffer<f32>>,
    pub(super) projection: Affine<Buffer<f32>>,
    pub(super) attention_norm: Affine<Buffer<f32>>,
    pub(super) up: Affine<Buffer<f32>>,
    pub(super) down: Affine<Buffer<f32>>,
    pub(super) output_norm: Affine<Buffer<f32>>,
}

pub(super) struct Shard {
    pub(super) device: Device,
    pub(super) config: Config,
    /// How many heads and inner values it has.
    pub(super) heads: usize,
    pub(super) inner: usize,
    pub(super) kernels: Kernels,
    pub(super) words: Buffer<f32>,
    pub(super) positions: Buffer<f32>,
    pub(super) token_type: Buffer<f32>,
    pub(super) norm: Affine<Buffer<f32>>,
    pub(super) layers: Vec<Layer>,
}

impl Shard {
    /// Loads share number `rank` of `ranks`, which divide the model's heads and its inner size.
    pub(super) async fn load(
        model: &Model,
        (device, module): (&Device, &Module),
        (rank, ranks): (usize, usize),
    ) -> Result<Self> {
        let (config, weights) = (model.config.clone(), &model.weights);
        let heads = config.heads / ranks;
        let loader = Loader {
            device,
            rank,
            ranks,
            heads,
        };
        Ok(Self {
            device: device.clone(),
            heads,
            inner: config.inner / ranks,
            kernels: Kernels::of(device, module).await?,
            words: device.alloc_read_only(weights.words.clone()).await?,
            positions: device.alloc_read_only(weights.positions.clone()).await?,
            token_type: device.alloc_read_only(weights.token_type.clone()).await?,
            norm: loader.whole(&weights.norm).await?,
            layers: try_join_all(weights.layers.iter().map(|it| loader.layer(it))).await?,
            config,
        })
    }
}

struct Loader<'a> {
    device: &'a Device,
    rank: usize,
    ranks: usize,
    heads: usize,
}

impl Loader<'_> {
    async fn layer(&self, layer: &weights::Layer) -> Result<Layer> {
        let three = layer.query_key_value.each_ref();
        Ok(Layer {
            query_key_value: Affine {
                weight: self.interleaved(three.map(|it| &it.weight)).await?,
                bias: self.interleaved(three.map(|it| &it.bias)).await?,
            },
            projection: self.own_inputs(&layer.projection).await?,
            attention_norm: self.whole(&layer.attention_norm).await?,
            up: self
                .whole(&Affine {
                    weight: self.own(&layer.up.weight),
                    bias: self.own(&layer.up.bias),
                })
                .await?,
            down: self.own_inputs(&layer.down).await?,
            output_norm: self.whole(&layer.output_norm).await?,
        })
    }

    /// Returns this rank's rows.
    fn own(&self, tensor: &Tensor) -> Tensor {
        tensor.part(self.rank, self.ranks)
    }

    /// On the CPU, this takes no copy.
    async fn whole(&self, affine: &Affine) -> Result<Affine<Buffer<f32>>> {
        Ok(Affine {
            weight: self.device.alloc_read_only(affine.weight.clone()).await?,
            bias: self.device.alloc_read_only(affine.bias.clone()).await?,
        })
    }

    /// Loads this rank's columns of the weight, and all the bias. The ranks' products add up to the layer's.
    async fn own_inputs(&self, linear: &Affine) -> Result<Affine<Buffer<f32>>> {
        if self.ranks == 1 {
            return self.whole(linear).await;
        }
        let outputs = linear.bias.as_ref().len();
        let inputs = linear.weight.as_ref().len() / outputs;
        let share = inputs / self.ranks;
        let own = Rect::new(
            0..outputs,
            self.rank * share..(self.rank + 1) * share,
            inputs,
        );
        let weight = self.device.alloc(outputs * share).await?;
        (self
            .device
            .stream()
            .upload_2d(&weight, own.packed(), linear.weight.clone(), own)?)
        .await?;
        let bias = self.device.alloc_read_only(linear.bias.clone()).await?;
        Ok(Affine { weight, bias })
    }

    /// Loads this rank's heads of three tensors: the first head of each, then the second of each, and so on.
    async fn interleaved(&self, tensors: [&Tensor; 3]) -> Result<Buffer<f32>> {
        let (tensors, stream) = (tensors.map(|it| self.own(it)), self.device.stream());
        let width = tensors[0].as_ref().len() / self.heads;
        let all = stream.alloc(3 * self.heads * width).await?;
        for (index, tensor) in tensors.into_iter().enumerate() {
            let to = Rect::new(0..self.heads, index * width..(index + 1) * width, 3 * width);
            stream.upload_2d(&all, to, tensor, to.packed())?;
        }
        stream.synchronize().await.map(|()| all)
    }
}
