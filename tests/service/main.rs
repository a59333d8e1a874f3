//! The service example, over real HTTP on loopback. Each test serves on a port of its own.

#[path = "../../examples/service/app/mod.rs"]
mod app;
#[allow(dead_code, reason = "the service queues the filter's kernels itself")]
#[path = "../../examples/filter/mod.rs"]
mod filter;
#[path = "../conformance/support/pictures.rs"]
mod pictures;

mod client;
#[allow(dead_code, reason = "the conformance suite uses the rest")]
mod process;
mod server;

mod answers;
mod clients;
mod faults;
mod load;

type Outcome<T = ()> = filter::picture::Result<T>;
