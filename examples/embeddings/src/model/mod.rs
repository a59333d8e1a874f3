//! A BERT encoder's files: its sizes, its weights and its tokenizer.

pub mod hub;
pub(crate) mod weights;

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tokenizers::{EncodeOptions, Tokenizer};

use self::weights::Weights;
use crate::decode;

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";

/// The fields of `config.json` that the forward pass depends on.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Config {
    #[serde(rename = "vocab_size")]
    pub(crate) words: usize,
    #[serde(rename = "max_position_embeddings")]
    pub(crate) positions: usize,
    #[serde(rename = "type_vocab_size")]
    pub(crate) types: usize,
    #[serde(rename = "hidden_size")]
    pub(crate) hidden: usize,
    #[serde(rename = "intermediate_size")]
    pub(crate) inner: usize,
    #[serde(rename = "num_attention_heads")]
    pub(crate) heads: usize,
    #[serde(rename = "num_hidden_layers")]
    pub(crate) layers: usize,
    #[serde(rename = "layer_norm_eps")]
    pub(crate) epsilon: f32,
    model_type: String,
    hidden_act: String,
    position_embedding_type: Option<String>,
}

impl Config {
    fn read(file: &Path) -> Result<Self> {
        let config: Self = serde_json::from_str(&decode(&std::fs::read(file)?)?)?;
        let positions = config
            .position_embedding_type
            .as_deref()
            .unwrap_or("absolute");
        for (field, value, supported) in [
            ("model_type", &*config.model_type, "bert"),
            ("hidden_act", &config.hidden_act, "gelu"),
            ("position_embedding_type", positions, "absolute"),
        ] {
            ensure!(
                value == supported,
                "{field} is `{value}`, and only `{supported}` is supported"
            );
        }
        let Self {
            hidden,
            heads,
            inner,
            positions,
            types,
            ..
        } = config;
        ensure!(
            ![hidden, heads, inner, positions, types].contains(&0),
            "one of its sizes is 0"
        );
        ensure!(
            hidden.is_multiple_of(heads),
            "{heads} heads do not divide a hidden size of {hidden}"
        );
        Ok(config)
    }

    pub(crate) fn head_size(&self) -> usize {
        self.hidden / self.heads
    }
}

pub struct Model {
    pub(crate) name: String,
    pub(crate) config: Config,
    pub(crate) weights: Weights,
    tokenizer: Tokenizer,
}

impl Model {
    /// Reads the model in `folder`, which answers call `name`. Blocks.
    pub fn open(folder: &Path, name: &str) -> Result<Self> {
        fn read<T>(file: &Path, parse: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
            parse(file).with_context(|| format!("reading {}", file.display()))
        }
        let config = read(&folder.join(CONFIG), Config::read)?;
        let tokenizer = |file: &Path| {
            tokenizers::from_str(&decode(&std::fs::read(file)?)?).map_err(|error| anyhow!(error))
        };
        Ok(Self {
            name: name.to_owned(),
            weights: read(&folder.join(WEIGHTS), |file| Weights::map(file, &config))?,
            tokenizer: read(&folder.join(TOKENIZER), tokenizer)?,
            config,
        })
    }

    /// Returns all the tokens of `text`, each of which the model has an embedding for.
    pub(crate) fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        // The file asks for padding to 128 tokens, and for cutting longer texts short.
        let options = EncodeOptions::default()
            .without_padding()
            .without_truncation();
        let encoded = self.tokenizer.encode(text, &options).wait();
        let encodings = encoded.map_err(|error| anyhow!(error))?;
        let tokens = encodings.first().map_or(&[][..], |it| it.ids()).to_vec();
        ensure!(!tokens.is_empty(), "it has no tokens");
        if let Some(token) = tokens
            .iter()
            .find(|&&token| token as usize >= self.config.words)
        {
            anyhow::bail!(
                "it has token {token}, but the model has only {}",
                self.config.words
            );
        }
        Ok(tokens)
    }
}
