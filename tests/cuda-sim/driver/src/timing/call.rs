//! The model's clock, and the charging of a call's cost to its caller.

use cuda_sim::code::{self, Code};

use super::costs::{self, Cost};
use super::{MODEL, Model, Nanos};

impl Model {
    pub(super) fn now(&self) -> Nanos {
        self.started.elapsed().as_nanos() as Nanos
    }

    pub(super) fn spin_until(&self, time: Nanos) {
        while self.now() < time {}
    }
}

/// A driver call in progress. Its cost counts from its start, so it covers the model's own work.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(super) model: &'static Model,
    start: Nanos,
}

impl Call {
    /// Gives `None` if the model is off.
    pub(crate) fn begin() -> Option<Self> {
        let model = MODEL.as_ref()?;
        let start = model.now();
        Some(Self { model, start })
    }

    pub(super) fn scaled(self, cost: Cost) -> Nanos {
        (cost.0 * self.model.factor) as Nanos
    }

    /// When this call returns, if it has this cost.
    pub(super) fn end(self, cost: Cost) -> Nanos {
        self.start + self.scaled(cost)
    }

    /// The earliest start of the work that this call queues, if the call has this cost.
    pub(super) fn arrival(self, cost: Cost) -> Nanos {
        self.end(cost) + self.scaled(costs::LATENCY)
    }

    /// Spins for what is left of the cost, and gives success. The caller must hold no lock.
    pub(super) fn charge(self, cost: Cost) -> Code {
        self.model.spin_until(self.end(cost));
        code::SUCCESS
    }
}
