//! A server of sentence embeddings. `docs/embeddings.md` in the library's repository describes it.
//!
//! A request passes down this list: [`http`] checks and tokenizes it, `batcher` groups its sentences with
//! others, `engine` finds a device with room, and `encoder` queues the forward pass there.

mod batcher;
mod encoder;
mod engine;
pub mod http;
mod metrics;
pub mod model;
pub mod settings;

/// Decodes UTF-8, or what a byte-order mark names.
fn decode(bytes: &[u8]) -> anyhow::Result<std::borrow::Cow<'_, str>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    anyhow::ensure!(!is_malformed, "it is not valid {}", encoding.name());
    Ok(text)
}
