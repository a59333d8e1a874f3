//! A tiny model with random weights, and a plain forward pass in double precision to compare with.

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};

/// A head has 10 values, so that no width is a multiple of a warp or a vector.
pub(crate) const HIDDEN: usize = 40;
const HEADS: usize = 4;
const INNER: usize = 52;
const LAYERS: usize = 2;
pub(crate) const POSITIONS: usize = 48;
/// The words are `w0`, `w1` and so on, and their tokens come after three special ones.
const WORDS: usize = 50;

/// A text of `tokens`, the two special ones included. Texts with different salts differ.
pub(crate) fn text(tokens: usize, salt: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(salt);
    Vec::from_iter((2..tokens).map(|_| format!("w{}", rng.usize(..WORDS)))).join(" ")
}

pub(crate) struct Tiny {
    pub(crate) config: Value,
    pub(crate) tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Tiny {
    pub(crate) fn new() -> Self {
        let (mut rng, mut tensors) = (fastrand::Rng::with_seed(1), BTreeMap::new());
        let mut add = |name: String, shape: &[usize]| {
            let values = (0..shape.iter().product())
                .map(|_| rng.f32() - 0.5)
                .collect();
            tensors.insert(name, (shape.to_vec(), values));
        };
        for (name, rows) in [
            ("word", WORDS + 3),
            ("position", POSITIONS),
            ("token_type", 2),
        ] {
            add(
                format!("embeddings.{name}_embeddings.weight"),
                &[rows, HIDDEN],
            );
        }
        let mut affine = |name: String, shape: &[usize]| {
            add(format!("{name}.weight"), shape);
            add(format!("{name}.bias"), &shape[..1]);
        };
        affine("embeddings.LayerNorm".into(), &[HIDDEN]);
        for layer in 0..LAYERS {
            for (name, shape) in [
                ("attention.self.query", &[HIDDEN, HIDDEN][..]),
                ("attention.self.key", &[HIDDEN, HIDDEN]),
                ("attention.self.value", &[HIDDEN, HIDDEN]),
                ("attention.output.dense", &[HIDDEN, HIDDEN]),
                ("attention.output.LayerNorm", &[HIDDEN]),
                ("intermediate.dense", &[INNER, HIDDEN]),
                ("output.dense", &[HIDDEN, INNER]),
                ("output.LayerNorm", &[HIDDEN]),
            ] {
                affine(format!("encoder.layer.{layer}.{name}"), shape);
            }
        }
        let config = json!({
            "model_type": "bert", "hidden_act": "gelu", "layer_norm_eps": 1e-12,
            "vocab_size": WORDS + 3, "max_position_embeddings": POSITIONS, "type_vocab_size": 2,
            "hidden_size": HIDDEN, "intermediate_size": INNER,
            "num_attention_heads": HEADS, "num_hidden_layers": LAYERS,
        });
        Self { config, tensors }
    }

    pub(crate) fn save(&self, folder: &Path) {
        let views = self.tensors.iter().map(|(name, (shape, values))| {
            let bytes = bytemuck::cast_slice(values);
            (
                name,
                TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap(),
            )
        });
        safetensors::serialize_to_file(views, None, &folder.join("model.safetensors")).unwrap();
        std::fs::write(folder.join("config.json"), self.config.to_string()).unwrap();

        let special = ["[UNK]", "[CLS]", "[SEP]"].map(String::from);
        let words = special
            .into_iter()
            .chain((0..WORDS).map(|word| format!("w{word}")));
        let tokenizer = json!({
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": { "type": "BertPreTokenizer" },
            "post_processor": { "type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2] },
            "model": {
                "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
                "vocab": Map::from_iter(words.zip((0..).map(Value::from))),
            },
        });
        std::fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
    }

    fn values(&self, name: &str) -> Vec<f64> {
        self.tensors[name].1.iter().map(|&it| it.into()).collect()
    }

    fn linear(&self, name: &str, x: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let [weight, bias] = ["weight", "bias"].map(|part| self.values(&format!("{name}.{part}")));
        let apply = |x: &Vec<f64>| {
            let rows = weight.chunks(x.len()).zip(&bias);
            rows.map(|(row, bias)| dot(row, x) + bias).collect()
        };
        x.iter().map(apply).collect()
    }

    fn add_and_norm(&self, name: &str, x: &[Vec<f64>], y: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let [gain, shift] = ["weight", "bias"].map(|part| self.values(&format!("{name}.{part}")));
        let apply = |(x, y): (&Vec<f64>, &Vec<f64>)| {
            let mean = x.iter().chain(y).sum::<f64>() / HIDDEN as f64;
            let centred = Vec::from_iter(x.iter().zip(y).map(|(x, y)| x + y - mean));
            let deviation = (dot(&centred, &centred) / HIDDEN as f64).sqrt();
            (0..HIDDEN)
                .map(|at| centred[at] / deviation * gain[at] + shift[at])
                .collect()
        };
        x.iter().zip(y).map(apply).collect()
    }

    pub(crate) fn embed(&self, text: &str) -> Vec<f64> {
        let words = text
            .split(' ')
            .map(|word| word[1..].parse::<usize>().unwrap() + 3);
        let tokens = Vec::from_iter([1].into_iter().chain(words).chain([2]));
        let [words, positions, types] = ["word", "position", "token_type"]
            .map(|name| self.values(&format!("embeddings.{name}_embeddings.weight")));
        let row = |table: &[f64], row: usize| table[row * HIDDEN..][..HIDDEN].to_vec();
        let typed = |at| Vec::from_iter(row(&positions, at).iter().zip(&types).map(|(a, b)| a + b));
        let mut x = self.add_and_norm(
            "embeddings.LayerNorm",
            &Vec::from_iter(tokens.iter().map(|&token| row(&words, token))),
            &Vec::from_iter((0..tokens.len()).map(typed)),
        );
        for layer in 0..LAYERS {
            let name = |part: &str| format!("encoder.layer.{layer}.{part}");
            let three = ["query", "key", "value"]
                .map(|it| self.linear(&name(&format!("attention.self.{it}")), &x));
            let y = self.linear(&name("attention.output.dense"), &attend(&three));
            x = self.add_and_norm(&name("attention.output.LayerNorm"), &x, &y);
            let mut inner = self.linear(&name("intermediate.dense"), &x);
            for value in inner.iter_mut().flatten() {
                *value *= 0.5 * (1.0 + libm::erf(*value / 2f64.sqrt()));
            }
            x = self.add_and_norm(
                &name("output.LayerNorm"),
                &x,
                &self.linear(&name("output.dense"), &inner),
            );
        }
        let sum =
            Vec::from_iter((0..HIDDEN).map(|at| x.iter().map(|token| token[at]).sum::<f64>()));
        sum.iter()
            .map(|value| value / dot(&sum, &sum).sqrt())
            .collect()
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn attend([queries, keys, values]: &[Vec<Vec<f64>>; 3]) -> Vec<Vec<f64>> {
    const SIZE: usize = HIDDEN / HEADS;
    let mix = |query: &[f64], at: usize| {
        let head = at / SIZE * SIZE..(at / SIZE + 1) * SIZE;
        let score =
            |key: &Vec<f64>| dot(&query[head.clone()], &key[head.clone()]) / (SIZE as f64).sqrt();
        let weights = Vec::from_iter(keys.iter().map(|key| score(key).exp()));
        let column = Vec::from_iter(values.iter().map(|value| value[at]));
        dot(&weights, &column) / weights.iter().sum::<f64>()
    };
    Vec::from_iter(
        queries
            .iter()
            .map(|query| (0..HIDDEN).map(|at| mix(query, at)).collect()),
    )
}
