//! The weights, as parts of one mapped file. Their shapes have been checked against the model's sizes.

use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};
use bytes::Bytes;
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};

use super::Config;

/// Numbers that are stored row by row. A clone is the same memory.
#[derive(Clone)]
pub(crate) struct Tensor(Bytes);

impl Tensor {
    /// Returns part number `index` of `count` equal ones.
    pub(crate) fn part(&self, index: usize, count: usize) -> Self {
        let len = self.0.len() / count;
        Self(self.0.slice(index * len..(index + 1) * len))
    }
}

impl AsRef<[f32]> for Tensor {
    fn as_ref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }
}

/// A linear layer, whose weight has a row for each output, or a layer norm.
pub(crate) struct Affine<T = Tensor> {
    pub(crate) weight: T,
    pub(crate) bias: T,
}

pub(crate) struct Layer {
    pub(crate) query_key_value: [Affine; 3],
    pub(crate) projection: Affine,
    pub(crate) attention_norm: Affine,
    pub(crate) up: Affine,
    pub(crate) down: Affine,
    pub(crate) output_norm: Affine,
}

pub(crate) struct Weights {
    pub(crate) words: Tensor,
    pub(crate) positions: Tensor,
    /// The embedding of the first token type, which every token has.
    pub(crate) token_type: Tensor,
    pub(crate) norm: Affine,
    pub(crate) layers: Vec<Layer>,
}

/// Holds the numbers of a tensor that its file does not align.
struct Aligned(Vec<f32>);

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Weights {
    pub(super) fn map(file: &Path, config: &Config) -> Result<Self> {
        // SAFETY: a model's file is not changed while a server uses it.
        let all = Bytes::from_owner(unsafe { Mmap::map(&File::open(file)?)? });
        ensure!(
            !all.starts_with(b"version https://git-lfs"),
            "it is a Git LFS pointer; run `git lfs pull`"
        );
        let table = SafeTensors::deserialize(&all)?;
        let tensor = |name: &str, shape: &[usize]| {
            let view = table.tensor(name)?;
            let (kind, own, data) = (view.dtype(), view.shape(), view.data());
            ensure!(
                kind == Dtype::F32,
                "`{name}` is {kind}, and only F32 is supported"
            );
            ensure!(
                own == shape,
                "`{name}` has the shape {own:?}, but the config needs {shape:?}"
            );
            Ok(Tensor(match data.as_ptr().cast::<f32>().is_aligned() {
                true => all.slice_ref(data),
                false => Bytes::from_owner(Aligned(bytemuck::pod_collect_to_vec(data))),
            }))
        };
        let affine = |name: &str, shape: &[usize]| {
            anyhow::Ok(Affine {
                weight: tensor(&format!("{name}.weight"), shape)?,
                bias: tensor(&format!("{name}.bias"), &shape[..1])?,
            })
        };
        let Config {
            hidden,
            inner,
            types,
            ..
        } = *config;
        let layer = |index| {
            let part =
                |name, shape: &[usize]| affine(&format!("encoder.layer.{index}.{name}"), shape);
            let square = |name| part(name, &[hidden, hidden]);
            Ok(Layer {
                query_key_value: [
                    square("attention.self.query")?,
                    square("attention.self.key")?,
                    square("attention.self.value")?,
                ],
                projection: square("attention.output.dense")?,
                attention_norm: part("attention.output.LayerNorm", &[hidden])?,
                up: part("intermediate.dense", &[inner, hidden])?,
                down: part("output.dense", &[hidden, inner])?,
                output_norm: part("output.LayerNorm", &[hidden])?,
            })
        };
        let embeddings = |of, rows| {
            tensor(
                &format!("embeddings.{of}_embeddings.weight"),
                &[rows, hidden],
            )
        };
        Ok(Self {
            words: embeddings("word", config.words)?,
            positions: embeddings("position", config.positions)?,
            token_type: embeddings("token_type", types)?.part(0, types),
            norm: affine("embeddings.LayerNorm", &[hidden])?,
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
        })
    }
}
