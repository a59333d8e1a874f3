//! What a device's configuration says about the modules that it loads.

use crate::types::config::{DeviceConfig, KernelChecks};
use crate::types::cpu_engine::CpuEngine;

#[derive(Clone, Copy, Default)]
pub(super) struct Settings {
    pub(super) checks: KernelChecks,
    /// `None` leaves the choice to the environment.
    pub(super) engine: Option<CpuEngine>,
}

impl Settings {
    /// Takes the settings that `config` gives, and keeps the others.
    pub(super) fn update(&mut self, config: &DeviceConfig) {
        self.checks = config.kernel_checks.unwrap_or(self.checks);
        self.engine = config.cpu_engine.or(self.engine);
    }
}
