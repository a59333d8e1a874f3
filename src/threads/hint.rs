//! A setting that a driver is told of, and that callers read without waiting for the driver.

use std::sync::Mutex;

use super::lock;
use crate::types::error::Result;

#[derive(Debug, Default)]
pub(crate) struct Hint<T> {
    value: Mutex<T>,
    /// Held across the driver call, so that the value kept is the one that the driver got last.
    changing: Mutex<()>,
}

impl<T: Copy> Hint<T> {
    pub(crate) fn get(&self) -> T {
        *lock(&self.value)
    }

    /// Keeps `value` if `tell` succeeds. Blocks.
    pub(crate) fn set(&self, value: T, tell: impl FnOnce() -> Result<()>) -> Result<()> {
        let _changing = lock(&self.changing);
        tell()?;
        *lock(&self.value) = value;
        Ok(())
    }
}
