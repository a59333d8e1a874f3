//! The library's guarantees, one module for each.

mod blocking;
mod bounds;
mod callbacks;
mod cancellation;
mod conflicts;
mod crowds;
mod driver_calls;
mod exit;
mod failure;
mod faults;
mod growth;
mod guards;
mod hangs;
mod inline;
mod limits;
mod loading;
mod missing;
mod ordering;
mod ownership;
mod permits;
mod poison;
mod priorities;
mod shutdown;
mod stacks;
mod threads;

pub(crate) fn cases() -> Vec<crate::harness::Case> {
    let modules = [
        ordering::cases(),
        blocking::cases(),
        ownership::cases(),
        conflicts::cases(),
        crowds::cases(),
        driver_calls::cases(),
        failure::cases(),
        poison::cases(),
        cancellation::cases(),
        guards::cases(),
        faults::cases(),
        callbacks::cases(),
        inline::cases(),
        limits::cases(),
        permits::cases(),
        priorities::cases(),
        growth::cases(),
        stacks::cases(),
        bounds::cases(),
        hangs::cases(),
        threads::cases(),
        shutdown::cases(),
        exit::cases(),
        loading::cases(),
        missing::cases(),
    ];
    modules.into_iter().flatten().collect()
}
