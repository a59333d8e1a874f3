//! What each call does with good input, and how it refuses bad input.

mod bad_launches;
mod bad_requests;
mod buffers;
mod devices;
mod foreign_memory;
mod graphs;
mod graphs_driver;
mod graphs_rules;
mod graphs_shapes;
mod launches;
mod modules;
mod observing;
mod printing;
mod profiler;
mod ptx;
mod rust_kernels;
mod scheduling;
mod stand_ins;
mod strided;
mod timers;
mod transfers;

pub(crate) fn cases() -> Vec<crate::harness::Case> {
    let modules = [
        devices::cases(),
        buffers::cases(),
        transfers::cases(),
        strided::cases(),
        modules::cases(),
        ptx::cases(),
        launches::cases(),
        scheduling::cases(),
        rust_kernels::cases(),
        stand_ins::cases(),
        printing::cases(),
        timers::cases(),
        observing::cases(),
        graphs::cases(),
        graphs_rules::cases(),
        graphs_shapes::cases(),
        graphs_driver::cases(),
        profiler::cases(),
        foreign_memory::cases(),
        bad_launches::cases(),
        bad_requests::cases(),
    ];
    modules.into_iter().flatten().collect()
}
