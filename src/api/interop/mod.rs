//! Sharing a GPU with code that uses cudarc.

mod adopt;
mod capture;
mod import;
mod scope;
mod view;

pub use adopt::AdoptError;
pub use scope::CudaScope;
pub use view::{BufferView, BufferViewMut};
