//! Communicators, on every engine.

mod bad_calls;
mod example;
mod failures;
mod joining;
mod nccl;
mod ordering;
mod processes;
mod survivors;
mod team;
mod values;

use crate::harness::Case;

pub(crate) fn cases() -> Vec<Case> {
    let on_every_engine = [
        values::cases,
        ordering::cases,
        bad_calls::cases,
        failures::cases,
        survivors::cases,
    ];
    let on_every_engine = on_every_engine.into_iter().flat_map(team::on_every_engine);
    let others = [
        joining::cases(),
        nccl::cases(),
        processes::cases(),
        example::cases(),
    ];
    on_every_engine
        .chain(others.into_iter().flatten())
        .collect()
}
