//! Tests that step schedulers by hand. They start no thread, and read no clock.

mod properties;
mod scenarios;
mod world;
