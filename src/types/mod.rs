//! Plain values that all layers share.

pub(crate) mod dims;
pub(crate) mod error;
pub(crate) mod signature;
pub(crate) mod source;
