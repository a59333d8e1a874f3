//! The bodies of OpenAI's embeddings API. A large one takes long to read or write, so these calls block.

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Map, Value};

use super::refusal::Refusal;
use crate::decode;
use crate::model::Model;

/// A text with more bytes than this for each token of the limit is refused without being tokenized. No token of
/// BERT's is that long.
const MAX_TOKEN_BYTES: usize = 128;

pub(super) struct Request {
    /// The tokens of each input.
    pub(super) inputs: Vec<Vec<u32>>,
    pub(super) wants_base64: bool,
}

impl Request {
    /// Reads and tokenizes a request that may have `max_inputs`, each of `max_tokens`. Its `model` and `user`
    /// are ignored.
    pub(super) fn read(
        body: &[u8],
        model: &Model,
        max_inputs: usize,
        max_tokens: usize,
    ) -> Result<Self, Refusal> {
        let fields = decode(body).and_then(|text| Ok(serde_json::from_str(&text)?));
        let fields: Map<String, Value> = fields.map_err(|error| {
            Refusal::new(
                StatusCode::BAD_REQUEST,
                format!("the body is not a JSON object: {error}"),
            )
        })?;
        let field = |name| fields.get(name).filter(|value| !value.is_null());
        let wants_base64 = match field("encoding_format").map(Value::as_str) {
            None | Some(Some("float")) => false,
            Some(Some("base64")) => true,
            Some(_) => {
                let message = "`encoding_format` must be \"float\" or \"base64\"";
                return Err(Refusal::invalid("encoding_format", message));
            }
        };
        let size = model.config.hidden;
        if field("dimensions").is_some_and(|value| value != size) {
            let message =
                format!("`dimensions` must be {size}, since this model has no shorter embeddings");
            return Err(Refusal::invalid("dimensions", message));
        }

        let refuse = |message: String| Refusal::invalid("input", message);
        let texts = match field("input") {
            Some(Value::Array(texts)) => &texts[..],
            Some(text) => std::slice::from_ref(text),
            None => return Err(refuse("`input` is missing".into())),
        };
        if !(1..=max_inputs).contains(&texts.len()) {
            let count = texts.len();
            return Err(refuse(format!(
                "`input` has {count} texts, but must have from 1 to {max_inputs}"
            )));
        }
        let max_bytes = max_tokens * MAX_TOKEN_BYTES;
        let tokenize = |(index, text): (usize, &Value)| {
            let refuse = |why: &str| refuse(format!("input {index} {why}"));
            let tokens = match text {
                Value::String(text) if text.is_empty() => return Err(refuse("is empty")),
                Value::String(text) if text.len() > max_bytes => {
                    let bytes = text.len();
                    return Err(refuse(&format!(
                        "has {bytes} bytes, far over the limit of {max_tokens} tokens"
                    )));
                }
                Value::String(text) => model.tokenize(text),
                Value::Number(_) | Value::Array(_) => {
                    return Err(refuse(
                        "is not a string; send text, since this model has tokens of its own",
                    ));
                }
                _ => return Err(refuse("is not a string")),
            };
            let tokens = tokens.map_err(|error| refuse(&format!("cannot be embedded: {error}")))?;
            match tokens.len() {
                count if count > max_tokens => Err(refuse(&format!(
                    "has {count} tokens, over the limit of {max_tokens}"
                ))),
                _ => Ok(tokens),
            }
        };
        let inputs = texts
            .iter()
            .enumerate()
            .map(tokenize)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            inputs,
            wants_base64,
        })
    }
}

#[derive(Serialize)]
#[serde(tag = "object", rename = "list")]
struct Answer<'a> {
    data: Vec<Embedding<'a>>,
    model: &'a str,
    usage: Usage,
}

#[derive(Serialize)]
#[serde(tag = "object", rename = "embedding")]
struct Embedding<'a> {
    index: usize,
    embedding: Numbers<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Numbers<'a> {
    Floats(&'a [f32]),
    Base64(String),
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

pub(super) fn answer(
    model: &Model,
    embeddings: &[Vec<f32>],
    tokens: usize,
    as_base64: bool,
) -> Result<Vec<u8>, Refusal> {
    let data = embeddings
        .iter()
        .enumerate()
        .map(|(index, numbers)| Embedding {
            index,
            embedding: match as_base64 {
                true => {
                    Numbers::Base64(BASE64_STANDARD.encode(bytemuck::cast_slice::<_, u8>(numbers)))
                }
                false => Numbers::Floats(numbers),
            },
        });
    let usage = Usage {
        prompt_tokens: tokens,
        total_tokens: tokens,
    };
    let answer = Answer {
        data: data.collect(),
        model: &model.name,
        usage,
    };
    serde_json::to_vec(&answer).map_err(Refusal::internal)
}
