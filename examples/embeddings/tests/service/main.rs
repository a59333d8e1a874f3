//! The service on Mock, with a tiny model. No test here needs a download or a socket.

mod answers;
mod batching;
mod client;
mod faults;
mod model;
mod refusals;
