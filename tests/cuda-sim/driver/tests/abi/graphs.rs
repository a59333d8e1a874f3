//! Building, updating and launching graphs.

use cuda_sim::{Config, Schedule, code};

use crate::gpu::*;
use crate::harness::*;

fn create() -> Handle {
    get!(Handle, cuGraphCreate(0))
}

fn instantiate(graph: Handle) -> Handle {
    get!(Handle, cuGraphInstantiateWithFlags(graph, 0))
}

/// A fill of `count` elements of `size` bytes. The structures are given as words, as `cuda.h` lays
/// them out.
fn add_memset(
    gpu: Gpu,
    graph: Handle,
    after: &[Handle],
    [to, value, size, count]: [u64; 4],
) -> Handle {
    let params = [to, 0, size << 32 | value, count, 1];
    get!(
        Handle,
        cuGraphAddMemsetNode(
            graph,
            after.as_ptr(),
            after.len(),
            params.as_ptr(),
            gpu.context
        )
    )
}

/// A fill of four bytes.
fn add_fill(gpu: Gpu, graph: Handle, after: &[Handle], to: u64, value: u8) -> Handle {
    add_memset(gpu, graph, after, [to, value.into(), 1, 4])
}

/// A copy of four bytes.
fn add_copy(gpu: Gpu, graph: Handle, after: &[Handle], [to, from, pitch]: [u64; 3]) -> Handle {
    let end = |address| [0, 0, 0, 0, 2, 0, address, 0, 0, pitch, 1];
    let params = [&end(from)[..], &end(to), &[4, 1, 1]].concat();
    get!(
        Handle,
        cuGraphAddMemcpyNode(
            graph,
            after.as_ptr(),
            after.len(),
            params.as_ptr(),
            gpu.context
        )
    )
}

/// Lends `take` the description of a launch of one block, and then wipes its arguments.
fn describe<T>(
    function: Handle,
    threads: u64,
    args: &[u64],
    take: impl FnOnce(*const u64) -> T,
) -> T {
    let mut args = args.to_vec();
    let list = Vec::from_iter(args.iter().map(std::ptr::from_ref));
    let (ones, block) = (1 << 32 | 1, threads << 32 | 1);
    let params = [
        function,
        ones,
        block,
        ones,
        0,
        list.as_ptr() as u64,
        0,
        0,
        0,
    ];
    let taken = take(params.as_ptr());
    std::hint::black_box(&mut args).fill(0);
    taken
}

fn add_kernel(
    graph: Handle,
    after: &[Handle],
    function: Handle,
    threads: u64,
    args: &[u64],
) -> Handle {
    describe(function, threads, args, |params| {
        get!(
            Handle,
            cuGraphAddKernelNode_v2(graph, after.as_ptr(), after.len(), params)
        )
    })
}

fn add_pause(gpu: Gpu, graph: Handle, after: &[Handle], milliseconds: u64, code: u32) -> Handle {
    let pause = gpu.function(c"probe_pause");
    add_kernel(graph, after, pause, 1, &[milliseconds, code.into()])
}

fn set_kernel(exec: Handle, node: Handle, function: Handle, args: &[u64]) {
    describe(function, 1, args, |params| {
        ok!(cuGraphExecKernelNodeSetParams_v2(exec, node, params));
    });
}

fn run(graph: Handle, stream: Handle) {
    ok!(cuGraphLaunch(instantiate(graph), stream));
    sync(stream);
}

/// An executable graph that fills four bytes at `to` with 7.
fn filler(gpu: Gpu, to: u64) -> Handle {
    let graph = create();
    add_fill(gpu, graph, &[], to, 7);
    instantiate(graph)
}

violations! {
    a_graph_is_stale: "is not a live graph", |_| {
        let graph = create();
        ok!(cuGraphDestroy(graph));
        instantiate(graph);
    };
    an_executable_is_stale: "is not a live executable graph", |gpu| {
        let exec = filler(gpu, alloc(4));
        ok!(cuGraphExecDestroy(exec));
        ok!(cuGraphLaunch(exec, gpu.a));
    };
    a_graph_is_launched_uninstantiated: "is not a live executable graph", |gpu| {
        ok!(cuGraphLaunch(create(), gpu.a));
    };
    a_dependency_is_of_another_graph: "is not a live node of this graph", |gpu| {
        add_pause(gpu, create(), &[add_pause(gpu, create(), &[], 0, 0)], 0, 0);
    };
    a_dependency_is_repeated: "listed twice", |gpu| {
        let graph = create();
        add_pause(gpu, graph, &[add_pause(gpu, graph, &[], 0, 0); 2], 0, 0);
    };
    a_kernel_node_is_over_its_bounds: "is over 128", |gpu| {
        add_kernel(create(), &[], gpu.function(c"probe_pause"), 129, &[0, 0]);
    };
    a_fill_node_is_empty: "the node is empty", |gpu| {
        add_memset(gpu, create(), &[], [alloc(8), 0, 1, 0]);
    };
    a_fill_node_has_wide_elements: "not 1, 2 or 4", |gpu| {
        add_memset(gpu, create(), &[], [alloc(8), 0, 8, 1]);
    };
    a_fill_node_is_misaligned: "misaligned", |gpu| {
        add_memset(gpu, create(), &[], [alloc(8) + 1, 0, 4, 1]);
    };
    a_copy_node_is_out_of_bounds: "out of bounds", |gpu| {
        add_copy(gpu, create(), &[], [alloc(3), alloc(4), 0]);
    };
    a_copy_node_has_too_wide_a_pitch: "a pitch of 2147483648", |gpu| {
        add_copy(gpu, create(), &[], [alloc(4), alloc(4), 1 << 31]);
    };
    a_copy_node_lacks_peer_access: "without peer access", |gpu| {
        let (graph, near) = (create(), alloc(4));
        Gpu::open(1);
        let far = alloc(4);
        gpu.bind();
        add_copy(gpu, graph, &[], [near, far, 0]);
        run(graph, gpu.a);
    };
    a_graph_runs_on_another_device: "wrong context: the executable graph", |gpu| {
        let exec = filler(gpu, alloc(4));
        ok!(cuGraphLaunch(exec, Gpu::open(1).a));
    };
    two_roots_race: "race", |gpu| {
        let (graph, data) = (create(), alloc(4));
        add_fill(gpu, graph, &[], data, 1);
        add_fill(gpu, graph, &[], data, 2);
        run(graph, gpu.a);
    };
    two_branches_race: "race", |gpu| {
        let (graph, data) = (create(), alloc(4));
        let root = add_fill(gpu, graph, &[], data, 1);
        add_copy(gpu, graph, &[root], [alloc(4), data, 0]);
        add_fill(gpu, graph, &[root], data, 2);
        run(graph, gpu.a);
    };
    a_node_races_with_another_stream: "race", |gpu| {
        let data = alloc(4);
        ok!(cuGraphLaunch(filler(gpu, data), gpu.a));
        fill(gpu.b, data, 1, 4);
        sync(gpu.b);
        sync(gpu.a);
    };
    two_executables_of_one_graph_race: "race", |gpu| {
        let graph = create();
        add_fill(gpu, graph, &[], alloc(4), 1);
        ok!(cuGraphLaunch(instantiate(graph), gpu.a));
        run(graph, gpu.b);
        sync(gpu.a);
    };
    a_nodes_memory_is_gone: "has been freed", |gpu| {
        let data = alloc(4);
        let exec = filler(gpu, data);
        ok!(cuMemFree_v2(data));
        ok!(cuGraphLaunch(exec, gpu.a));
    };
    a_nodes_module_is_gone: "is not a live module", |gpu| {
        let graph = create();
        add_pause(gpu, graph, &[], 0, 0);
        ok!(cuModuleUnload(gpu.module));
        run(graph, gpu.a);
    };
    an_executable_is_destroyed_in_flight: "the executable graph is released while in use", |gpu| {
        let exec = filler(gpu, alloc(4));
        ok!(cuGraphLaunch(exec, gpu.a));
        ok!(cuGraphExecDestroy(exec));
    };
    an_update_outlives_the_graph: "is not a live graph", |gpu| {
        let graph = create();
        let node = add_pause(gpu, graph, &[], 0, 0);
        let exec = instantiate(graph);
        ok!(cuGraphDestroy(graph));
        set_kernel(exec, node, gpu.function(c"probe_pause"), &[0, 0]);
    };
    an_update_names_a_fill: "is not a kernel node", |gpu| {
        let graph = create();
        let node = add_fill(gpu, graph, &[], alloc(4), 1);
        set_kernel(instantiate(graph), node, gpu.function(c"probe_pause"), &[0, 0]);
    };
}

/// Two threads launch into full streams, so the first is still in its call when the second comes.
#[test]
fn two_threads_use_one_executable() {
    let machine = Config::default().queue_depth(1);
    violates_on([machine], "not thread-safe", || {
        let gpu = Gpu::open(0);
        let exec = filler(gpu, alloc(4));
        std::thread::scope(|scope| {
            for stream in [gpu.a, gpu.b] {
                scope.spawn(move || {
                    gpu.bind();
                    gpu.pause(stream, 60_000, 0);
                    ok!(cuGraphLaunch(exec, stream));
                });
            }
        });
    });
}

#[test]
fn launches_of_one_executable_are_ordered_across_streams_and_threads() {
    passes(|| {
        let (gpu, data) = (Gpu::open(0), alloc(4));
        let exec = filler(gpu, data);
        ok!(cuGraphLaunch(exec, gpu.a));
        let elsewhere = std::thread::spawn(move || {
            gpu.bind();
            ok!(cuGraphLaunch(exec, gpu.b));
        });
        elsewhere.join().unwrap();
        assert_eq!(download(gpu.b, data, 4), [7; 4]);
        ok!(cuGraphExecDestroy(exec));
        assert_eq!(control().live().graphs, 1);
    });
}

#[test]
fn every_branch_runs_between_the_work_before_and_after() {
    passes(|| {
        let (gpu, graph, data) = (Gpu::open(0), create(), alloc(16));
        let root = add_memset(gpu, graph, &[], [data, 0x0201, 2, 2]);
        let left = add_copy(gpu, graph, &[root], [data + 4, data, 0]);
        let right = add_copy(gpu, graph, &[root], [data + 8, data, 4]);
        add_fill(gpu, graph, &[left, right], data, 3);
        add_fill(gpu, graph, &[], data + 12, 4);
        let exec = instantiate(graph);
        // Neither of these reaches the executable.
        add_fill(gpu, graph, &[], data, 9);
        ok!(cuGraphDestroy(graph));
        for _ in 0..2 {
            fill(gpu.a, data, 0, 16);
            ok!(cuGraphLaunch(exec, gpu.a));
            let expected = [[3; 4], [1, 2, 1, 2], [1, 2, 1, 2], [4; 4]];
            assert_eq!(download(gpu.a, data, 16), expected.concat());
        }
        run(create(), gpu.a);
    });
}

#[test]
fn arguments_are_copied_and_an_update_reaches_only_later_launches() {
    passes(|| {
        let (gpu, graph, data) = (Gpu::open(0), create(), alloc(8));
        let saxpy = gpu.function(c"_Z5saxpyifPKfPf");
        let args = |a: f32| [1, a.to_bits().into(), data, data + 4];
        let ones = add_memset(gpu, graph, &[], [data, 1f32.to_bits().into(), 4, 1]);
        let node = add_kernel(graph, &[ones], saxpy, 1, &args(1.0));
        let exec = instantiate(graph);
        fill(gpu.a, data, 0, 8);
        ok!(cuGraphLaunch(exec, gpu.a));
        set_kernel(exec, node, saxpy, &args(10.0));
        ok!(cuGraphLaunch(exec, gpu.a));
        ok!(cuGraphLaunch(exec, gpu.a));
        // The graph's own node is as it was.
        run(graph, gpu.a);
        assert_eq!(download(gpu.a, data + 4, 4), 22f32.to_le_bytes());
    });
}

#[test]
fn a_failed_call_does_nothing_and_a_faulting_node_fails_the_device() {
    passes(|| {
        let (gpu, data) = (Gpu::open(0), alloc(4));
        let exec = filler(gpu, data);
        control().fail_call("cuGraphLaunch", 1, code::OUT_OF_MEMORY);
        assert_eq!(status!(cuGraphLaunch(exec, gpu.a)), code::OUT_OF_MEMORY);
        assert_eq!(control().items(), 0);

        let graph = create();
        let trap = add_pause(gpu, graph, &[], 5, code::ILLEGAL_ADDRESS);
        add_fill(gpu, graph, &[trap], data, 1);
        ok!(cuGraphLaunch(instantiate(graph), gpu.a));
        assert_eq!(status!(cuStreamSynchronize(gpu.a)), code::ILLEGAL_ADDRESS);
        assert_eq!(status!(cuGraphLaunch(exec, gpu.b)), code::ILLEGAL_ADDRESS);
    });
}

#[test]
fn a_planted_fault_counts_nodes_and_stops_the_rest() {
    let machine = Config::default().schedule(Schedule::Eager);
    passes_on([machine.fault_at(2, code::ILLEGAL_ADDRESS)], || {
        let (gpu, graph, data) = (Gpu::open(0), create(), alloc(4));
        let mut last = Vec::new();
        for value in 0..4 {
            last = vec![add_fill(gpu, graph, &last, data, value)];
        }
        ok!(cuGraphLaunch(instantiate(graph), gpu.a));
        assert_eq!(status!(cuStreamSynchronize(gpu.a)), code::ILLEGAL_ADDRESS);
        assert_eq!(control().items(), 2);
    });
}
