//! Initialisation, calls in progress, waiting for peers, and the errors that a test plants.

use std::ffi::{CStr, c_char};
use std::thread;

use cuda_sim::{Config, Schedule, code, nccl};

use super::ranks::*;
use crate::gpu::*;
use crate::harness::*;

/// Calls `ncclGetErrorString` or `ncclGetLastError`.
fn text_of(name: &str, argument: u64) -> &'static str {
    // SAFETY: both take one word, and give a C string that is never freed.
    unsafe {
        let function = NCCL.get::<extern "C" fn(u64) -> *const c_char>(name);
        CStr::from_ptr(function.unwrap()(argument))
            .to_str()
            .unwrap()
    }
}

#[test]
fn the_version_is_the_settings_and_ids_differ() {
    passes_on([plain(), plain().nccl_version(21403)], || {
        let expected = Config::from_env().unwrap().nccl_version;
        assert_eq!(get!(i32, ncclGetVersion()), expected);
        assert_ne!(new_id(), new_id());
        assert_eq!(control().calls("ncclGetUniqueId"), 2);
    });
}

#[test]
fn a_config_is_read_as_far_as_its_size_and_version_go() {
    passes_on([plain()], || {
        Gpu::open(0);
        let result = |config: &[u32]| init_with(new_id(), 0, 1, config).0;
        let magic = SHORT_CONFIG[2];
        for refused in [
            [24, 0, 0, 21400, 0, 0, 0, 0],
            [8, 0, magic, 21400, 0, 0, 0, 0],
            [24, 0, magic, 21400, 2, 0, 0, 0],
            [32, 0, magic, 23207, 0, 0, 0, 0],
        ] {
            assert_eq!(result(&refused), nccl::INVALID_ARGUMENT);
            assert!(text_of("ncclGetLastError", 0).contains("config"));
        }
        assert_eq!(
            result(&[20, 0, magic, 23207, 0, 0, 0, 0]),
            nccl::IN_PROGRESS
        );
        assert_eq!(
            result(&[32, 0, magic, 21400, 0, 0, 0, 0]),
            nccl::IN_PROGRESS
        );
        assert_eq!(control().live().communicators, 2);
    });
}

#[test]
fn an_init_and_each_first_use_are_in_progress_until_the_peer_calls() {
    passes_on(clusters(), || {
        let id = new_id();
        let a = Rank::start(id, 0, 2, 0);
        assert_eq!(a.settle(), nccl::IN_PROGRESS);
        let b = Rank::start(id, 1, 2, 1);
        on_each([a, b], |_| nccl::IN_PROGRESS);
        let first_use = |first: &dyn Fn() -> u32, second: &dyn Fn() -> u32| {
            let items = control().items();
            assert_eq!([first(), a.settle(), second()], [nccl::IN_PROGRESS; 3]);
            assert_eq!(control().items(), items);
            on_each([a, b], |_| nccl::IN_PROGRESS);
            assert_eq!(control().items(), items + 2);
        };
        first_use(&|| a.sum(1), &|| b.sum(1));
        first_use(&|| a.send(0, 1, 1), &|| b.receive(0, 1, 0));
        first_use(&|| a.receive(0, 1, 1), &|| b.send(0, 1, 0));
    });
}

#[test]
fn later_calls_are_in_progress_at_times_but_never_on_seed_0() {
    passes_on(clusters(), || {
        let [rank] = connected();
        let results = [(); 40].map(|()| {
            let (items, result) = (control().items(), rank.sum(1));
            assert_eq!(
                control().items() - items,
                u64::from(result == nccl::SUCCESS)
            );
            rank.finish(result);
            result
        });
        let is_seeded = Config::from_env().unwrap().seed != 0;
        assert!(results.contains(&nccl::SUCCESS));
        assert_eq!(results.contains(&nccl::IN_PROGRESS), is_seeded);
    });
}

#[test]
fn a_call_on_a_full_stream_is_in_progress_until_there_is_room() {
    passes_on([plain().queue_depth(1).schedule(Schedule::Late)], || {
        let [a, b] = connected();
        assert_eq!(a.sum(1), nccl::SUCCESS);
        assert_eq!([a.sum(1), a.settle()], [nccl::IN_PROGRESS; 2]);
        b.finish(b.sum(1));
        assert_eq!(a.settle(), nccl::SUCCESS);
    });
}

#[test]
fn ranks_share_a_device_only_with_the_variable() {
    const VARIABLE: &str = "NCCL_MULTI_RANK_GPU_ENABLE";
    let is_child = ran_as_child(|| {
        let id = new_id();
        let ranks = [0, 1].map(|index| Rank::start(id, index, 2, 0));
        if std::env::var(VARIABLE).unwrap() == "0" {
            assert_eq!(ranks.map(Rank::settle), [nccl::INVALID_USAGE; 2]);
            return assert_eq!(ranks[0].sum(1), nccl::INVALID_USAGE);
        }
        on_each(ranks, |_| nccl::IN_PROGRESS);
        on_each(ranks, |rank| {
            rank.write(&[3]);
            rank.sum(1)
        });
        assert_eq!(ranks[0].read(0, 1), [6]);
    });
    if !is_child {
        for value in ["0", "1"] {
            assert_passed(child(&plain()).env(VARIABLE, value));
        }
    }
}

#[test]
fn a_sleeper_releases_a_peers_entry_that_comes_later() {
    passes_on(clusters(), || {
        let [a, b] = connected();
        a.write(&[1]);
        a.finish(a.sum(1));
        let (event, waits) = (a.record(), control().calls("cuEventSynchronize"));
        let sleeper = thread::spawn(move || {
            a.gpu.bind();
            status!(cuEventSynchronize(event))
        });
        await_calls("cuEventSynchronize", waits + 1);
        b.write(&[2]);
        b.gpu.pause(b.gpu.a, 2, 0);
        assert!(is_stuck(event));
        b.finish(b.sum(1));
        assert_eq!(sleeper.join().unwrap(), code::SUCCESS);
        assert_eq!(a.read(0, 1), [3]);
    });
}

#[test]
fn a_planted_error_hits_a_named_call_and_its_group_but_any_skips_nccl() {
    let config = plain().fail_call("ncclAllReduce", 2, nccl::SYSTEM_ERROR);
    passes_on([config], || {
        let [rank] = connected();
        let (calls, items) = (control().total_calls(), control().items());
        control().fail_any_call(1, code::UNKNOWN);
        assert_eq!(rank.sum(1), nccl::SYSTEM_ERROR);
        control().fail_call("ncclRecv", 1, nccl::INTERNAL_ERROR);
        group_start();
        assert_eq!(rank.send(0, 1, 0), nccl::SUCCESS);
        assert_eq!(
            [rank.receive(1, 1, 0), group_end()],
            [nccl::INTERNAL_ERROR; 2]
        );
        control().fail_call("ncclGroupEnd", 1, nccl::TIMEOUT);
        group_start();
        assert_eq!([rank.sum(1), group_end()], [nccl::SUCCESS, nccl::TIMEOUT]);
        rank.abort();
        assert_eq!((control().total_calls(), control().items()), (calls, items));
        assert_eq!(status!(cuStreamQuery(rank.gpu.a)), code::UNKNOWN);
    });
}

#[test]
fn an_asynchronous_error_stays_and_ends_a_call_in_progress() {
    passes_on([plain()], || {
        let [a, b] = joined();
        assert_eq!(a.sum(1), nccl::IN_PROGRESS);
        control().fail_communicators(0, nccl::REMOTE_ERROR);
        assert_eq!([a.state(), a.sum(1), a.state()], [nccl::REMOTE_ERROR; 3]);
        assert_eq!(b.state(), nccl::SUCCESS);
        assert_eq!(poll(a.record()), code::SUCCESS);
        assert!(text_of("ncclGetLastError", a.comm).contains("communicator"));
        assert!(text_of("ncclGetErrorString", nccl::REMOTE_ERROR.into()).contains("peer"));
    });
}
