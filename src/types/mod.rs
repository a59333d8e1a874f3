//! Plain values that all layers share.

pub(crate) mod args;
pub(crate) mod backlog;
pub(crate) mod collective_engine;
pub(crate) mod config;
pub(crate) mod counters;
pub(crate) mod cpu_engine;
pub(crate) mod description;
pub(crate) mod dims;
pub(crate) mod error;
pub(crate) mod finding;
pub(crate) mod form;
pub(crate) mod hints;
pub(crate) mod kind;
pub(crate) mod mock;
pub(crate) mod operation;
pub(crate) mod peers;
pub(crate) mod poison;
pub(crate) mod rect;
pub(crate) mod region;
pub(crate) mod rows;
pub(crate) mod shutdown;
pub(crate) mod signature;
pub(crate) mod stats;
pub(crate) mod sync;
pub(crate) mod title;
pub(crate) mod variable;
