//! The forward pass, written once for streams and for graphs.

use stream_executor::{
    Buffer, Commands, Device, Kernel, LaunchDims, Module, ModuleSpec, PlatformKind, Result,
};

use super::Shape;
use super::gemm::{Gemm, Layout, Product};
use super::shard::Shard;
use crate::model::weights::Affine;

/// Returns how many threads share a row, and how many rows a block has.
fn block(kind: PlatformKind) -> (usize, usize) {
    match kind {
        PlatformKind::Cuda => (32, 2),
        _ => (1, 16),
    }
}

pub(crate) fn spec(kind: PlatformKind) -> ModuleSpec {
    let source = ModuleSpec::cuda(include_str!("kernels.cu")).named("kernels.cu");
    source.define("LANES", block(kind).0)
}

pub(super) struct Kernels {
    block: (usize, usize),
    embed: Kernel,
    add_and_norm: Kernel,
    add_bias: Kernel,
    add_bias_and_gelu: Kernel,
    softmax: Kernel,
    add_tokens: Kernel,
    normalize: Kernel,
}

impl Kernels {
    pub(super) async fn of(device: &Device, module: &Module) -> Result<Self> {
        Ok(Self {
            block: block(device.kind()),
            embed: module.kernel("embed").await?,
            add_and_norm: module.kernel("add_and_norm").await?,
            add_bias: module.kernel("add_bias").await?,
            add_bias_and_gelu: module.kernel("add_bias_and_gelu").await?,
            softmax: module.kernel("softmax").await?,
            add_tokens: module.kernel("add_tokens").await?,
            normalize: module.kernel("normalize").await?,
        })
    }

    fn for_rows(&self, rows: usize) -> LaunchDims {
        LaunchDims::new(rows.div_ceil(self.block.1), self.block)
    }
}

/// The memory that one batch needs on one device.
///
/// A pass writes each element before it reads it, padding included. So no batch can see anything of the
/// one before, and one that fails leaves no poison to the next.
pub(super) struct Activations {
    input: Buffer<i32>,
    x: Buffer<f32>,
    /// What is about to be added to `x`.
    y: Buffer<f32>,
    query_key_value: Buffer<f32>,
    scores: Buffer<f32>,
    context: Buffer<f32>,
    inner: Buffer<f32>,
    gemm: Gemm,
}

impl Activations {
    /// Makes room for a batch of `tokens`, in sentences of up to `length`.
    pub(super) async fn new(shard: &Shard, tokens: usize, length: usize) -> Result<Self> {
        let (device, hidden) = (&shard.device, shard.config.hidden);
        let own = shard.heads * shard.config.head_size();
        Ok(Self {
            input: device.alloc(2 * tokens).await?,
            x: device.alloc(tokens * hidden).await?,
            y: device.alloc(tokens * hidden).await?,
            query_key_value: device.alloc(tokens * 3 * own).await?,
            scores: device.alloc(tokens * shard.heads * length).await?,
            context: device.alloc(tokens * own).await?,
            inner: device.alloc(tokens * shard.inner).await?,
            gemm: Gemm::new(device).await?,
        })
    }

    /// Returns where a pass finds the length of each sentence, and then the tokens.
    pub(super) fn input(&self, shape: Shape) -> Result<Buffer<i32>> {
        self.input.slice(..shape.sentences + shape.tokens())
    }

    /// Returns where a pass leaves the embeddings of its first `sentences`.
    pub(super) fn output(&self, shard: &Shard, sentences: usize) -> Result<Buffer<f32>> {
        self.y.slice(..sentences * shard.config.hidden)
    }
}

impl Shard {
    /// Adds the pass to `to`. `add_ranks` must add up a buffer over all the shards.
    ///
    /// # Safety
    /// Whenever it runs, the input has lengths from 1 to that of `shape`, which the model has positions for,
    /// and tokens that the model has words for. No activation has more elements than an `i32` can count.
    pub(super) unsafe fn forward<C: Commands>(
        &self,
        to: &mut C,
        (on, shape): (&Activations, Shape),
        add_ranks: impl Fn(&mut C, &Buffer<f32>) -> Result<()>,
    ) -> Result<()> {
        let (kernels, gemm, tokens) = (&self.kernels, &on.gemm, shape.tokens());
        let (hidden, own) = (self.config.hidden, self.heads * self.config.head_size());
        let matrix = |buffer: &Buffer<f32>, width| buffer.slice(..tokens * width);
        let (input, x, y) = (
            on.input(shape)?,
            matrix(&on.x, hidden)?,
            matrix(&on.y, hidden)?,
        );
        let (three, context) = (
            matrix(&on.query_key_value, 3 * own)?,
            matrix(&on.context, own)?,
        );
        let (inner, output) = (
            matrix(&on.inner, self.inner)?,
            on.output(self, shape.sentences)?,
        );
        let (each_token, rows, width) = (kernels.for_rows(tokens), tokens as i32, hidden as i32);

        let linear = |to: &mut C, layer: &Affine<_>, from: &Buffer<f32>, into: &Buffer<f32>| {
            let product = Product::linear(tokens, from.len() / tokens, into.len() / tokens);
            gemm.add(to, product, [from, &layer.weight, into])
        };
        let with_bias = |to: &mut C, kernel, bias: &Buffer<f32>, x: &Buffer<f32>| {
            // SAFETY: `x` has a row for each token, which is as wide as `bias`.
            unsafe { to.add_launch(kernel, each_token, (rows, bias.len() as i32, bias, x)) }
        };
        let add_and_norm = |to: &mut C, bias: &Buffer<f32>, norm: &Affine<Buffer<f32>>| {
            let args = (
                rows,
                width,
                self.config.epsilon,
                &y,
                bias,
                &norm.weight,
                &norm.bias,
                &x,
            );
            // SAFETY: `x` and `y` have a row for each token, and the rest are one such row.
            unsafe { to.add_launch(&kernels.add_and_norm, each_token, args) }
        };

        let sentences = shape.sentences as i32;
        let args = (
            rows,
            width,
            sentences,
            &input,
            &self.words,
            &self.positions,
            x.as_write(),
            y.as_write(),
        );
        // SAFETY: the caller's promise; and it writes a row of `x` and `y` for each token.
        unsafe { to.add_launch(&kernels.embed, each_token, args)? };
        add_and_norm(to, &self.token_type, &self.norm)?;
        for layer in &self.layers {
            linear(to, &layer.query_key_value, &x, &three)?;
            with_bias(to, &kernels.add_bias, &layer.query_key_value.bias, &three)?;
            // SAFETY: the caller's promise.
            unsafe { self.attend(to, (on, shape), &three, &context)? };
            linear(to, &layer.projection, &context, &y)?;
            add_ranks(to, &y)?;
            add_and_norm(to, &layer.projection.bias, &layer.attention_norm)?;

            linear(to, &layer.up, &x, &inner)?;
            with_bias(to, &kernels.add_bias_and_gelu, &layer.up.bias, &inner)?;
            linear(to, &layer.down, &inner, &y)?;
            add_ranks(to, &y)?;
            add_and_norm(to, &layer.down.bias, &layer.output_norm)?;
        }
        let args = (output.len() as i32, width, &input, &x, output.as_write());
        // SAFETY: no length is over the shape's, and `output` has a row for each sentence.
        unsafe {
            to.add_launch(&kernels.add_tokens, LaunchDims::for_len(output.len()), args)?;
            to.add_launch(
                &kernels.normalize,
                kernels.for_rows(shape.sentences),
                (sentences, width, &output),
            )
        }
    }

    /// Adds attention for each head of each sentence, from the queries, keys and values in `three`.
    ///
    /// # Safety
    /// As for [`forward`](Self::forward).
    unsafe fn attend(
        &self,
        to: &mut impl Commands,
        (on, shape): (&Activations, Shape),
        three: &Buffer<f32>,
        context: &Buffer<f32>,
    ) -> Result<()> {
        let (size, length, count) = (
            self.config.head_size(),
            shape.length,
            shape.sentences * self.heads,
        );
        let side_by_side = |width| Layout {
            pitch: count * width,
            stride: width,
        };
        let squares = Layout {
            pitch: length,
            stride: length * length,
        };
        let scores = on.scores.slice(..count * length * length)?;
        let (keys, values) = (three.slice(size..)?, three.slice(2 * size..)?);
        let compare = Product {
            count,
            m: length,
            n: length,
            k: size,
            a: side_by_side(3 * size),
            b: side_by_side(3 * size),
            c: squares,
            scale: (size as f32).sqrt().recip(),
            is_b_transposed: 1,
        };
        on.gemm.add(to, compare, [three, &keys, &scores])?;

        let (rows, rows_each) = (count * length, self.heads * length);
        let args = (
            rows as i32,
            length as i32,
            rows_each as i32,
            on.input(shape)?,
            &scores,
        );
        // SAFETY: the caller's promise; and `scores` has that many rows of that length.
        unsafe { to.add_launch(&self.kernels.softmax, self.kernels.for_rows(rows), args)? };

        let mix = Product {
            n: size,
            k: length,
            a: squares,
            c: side_by_side(size),
            scale: 1.0,
            is_b_transposed: 0,
            ..compare
        };
        on.gemm.add(to, mix, [&scores, &values, context])
    }
}
