//! What a device's configuration says about the modules that it loads.

use crate::types::config::{DeviceConfig, KernelChecks};
use crate::types::cpu_engine::CpuEngine;

#[derive(Clone, Copy, Default)]
pub(super) struct Settings {
    checks: KernelChecks,
    pub(super) checks_overwrites: bool,
    /// `None` leaves the choice to the environment.
    pub(super) engine: Option<CpuEngine>,
}

impl Settings {
    /// Takes the settings that `config` gives, and keeps the others.
    pub(super) fn update(&mut self, config: &DeviceConfig) {
        self.checks = config.kernel_checks.unwrap_or(self.checks);
        self.checks_overwrites = config.check_overwrites.unwrap_or(self.checks_overwrites);
        self.engine = config.cpu_engine.or(self.engine);
    }

    /// The checks of accesses. Only those can tell what a kernel has written.
    pub(super) fn checks(&self) -> KernelChecks {
        match self.checks {
            KernelChecks::Off if self.checks_overwrites => KernelChecks::Memory,
            checks => checks,
        }
    }
}
