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
