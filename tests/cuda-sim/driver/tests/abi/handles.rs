//! Threads, contexts, handles and versions.

use std::ffi::CStr;
use std::thread;

use cuda_sim::{Config, DriverVersion, Live, code};

use crate::gpu::*;
use crate::harness::*;

violations! {
    a_runtime_thread_may_not_call: "thread of the async runtime", |_| {
        control().mark_runtime_thread();
        alloc(4);
    };
    a_runtime_thread_may_not_compile: "thread of the async runtime", |_| {
        control().mark_runtime_thread();
        get!(i32, nvrtcGetNumSupportedArchs());
    };
    a_new_thread_has_no_context: "no current context", |_| {
        thread::spawn(|| alloc(4)).join().unwrap();
    };
    a_stream_needs_its_own_context: "wrong context: the stream", |gpu| {
        Gpu::open(1);
        fill(gpu.a, alloc(4), 0, 4);
    };
    a_record_needs_the_streams_context: "wrong context: the event", |_| {
        let event = get!(Handle, cuEventCreate(0));
        ok!(cuEventRecord(event, Gpu::open(1).a));
    };
    a_launch_needs_the_functions_context: "wrong context: the function", |gpu| {
        let function = gpu.function(c"probe_pause");
        launch(function, Gpu::open(1).a, [1, 1, 0], &[0, 0]);
    };
    a_free_needs_the_owners_context: "wrong context: the memory", |_| {
        let memory = alloc(4);
        Gpu::open(1);
        ok!(cuMemFree_v2(memory));
    };
    a_destroyed_stream_is_stale: "not a live stream", |gpu| {
        ok!(cuStreamDestroy_v2(gpu.a));
        get!(Handle, cuStreamCreate(1));
        record(gpu.a);
    };
    a_destroyed_event_is_stale: "not a live event", |gpu| {
        let event = record(gpu.a);
        ok!(cuEventDestroy_v2(event));
        poll(event);
    };
    a_function_goes_with_its_module: "not a live function", |gpu| {
        let function = gpu.function(c"probe_pause");
        ok!(cuModuleUnload(gpu.module));
        launch(function, gpu.a, [1, 1, 0], &[0, 0]);
    };
    a_released_context_is_stale: "not a live context", |_| {
        ok!(cuDevicePrimaryCtxRelease_v2(0));
        alloc(4);
    };
    the_last_release_destroys_what_the_context_owns: "not a live stream", |gpu| {
        ok!(cuDevicePrimaryCtxRelease_v2(0));
        Gpu::open(0);
        record(gpu.a);
    };
    a_stream_is_not_an_event: "not a live event", |gpu| ok!(cuEventSynchronize(gpu.a));
    the_default_stream_is_refused: "the default stream", |_| fill(0, alloc(4), 0, 4);
    a_stream_may_not_wait_for_an_unrecorded_event: "never been recorded", |gpu| {
        ok!(cuStreamWaitEvent(gpu.a, get!(Handle, cuEventCreate(0)), 0));
    };
    the_host_may_not_wait_for_an_unrecorded_event: "never been recorded", |_| {
        ok!(cuEventSynchronize(get!(Handle, cuEventCreate(0))));
    };
    the_host_may_not_poll_an_unrecorded_event: "never been recorded", |_| {
        poll(get!(Handle, cuEventCreate(0)));
    };
}

macro_rules! newer_calls {
    ($($name:ident: $version:literal, $call:expr;)*) => {$(
        #[test]
        fn $name() {
            let old = Config::default().driver(DriverVersion::V12_0);
            violates_on([old], concat!("needs driver ", $version), || {
                Gpu::open(0);
                $call;
            });
        }
    )*};
}

newer_calls! {
    function_names_need_12_3: "12030", status!(cuFuncGetName(0, 0));
    parameter_info_needs_12_4: "12040", status!(cuFuncGetParamInfo(0, 0, 0, 0));
    function_loads_need_12_4: "12040", status!(cuFuncLoad(0));
    function_counts_need_12_4: "12040", status!(cuModuleGetFunctionCount(0, 0));
    enumeration_needs_12_4: "12040", status!(cuModuleEnumerateFunctions(0, 0, 0));
    the_second_elapsed_time_needs_12_8: "12080", status!(cuEventElapsedTime_v2(0, 0, 0));
}

#[test]
fn marking_a_thread_leaves_the_others_free() {
    passes(|| {
        control().mark_runtime_thread();
        thread::spawn(|| Gpu::open(0)).join().unwrap();
        control().unmark_runtime_thread();
        assert_eq!(get!(Handle, cuCtxGetCurrent()), 0);
    });
}

#[test]
fn the_machine_is_the_configured_one() {
    passes_on(
        (0..8).map(|seed| Config::new(seed).memory(1000 + seed)),
        || {
            let config = Config::from_env().unwrap();
            assert_eq!(get!(i32, cuDriverGetVersion()), config.driver.number());
            assert_eq!(status!(cuDeviceGetCount(0)), code::NOT_INITIALIZED);
            Gpu::open(0);
            assert_eq!(get!(i32, cuDeviceGetCount()), config.devices as i32);
            assert_eq!(
                status!(cuDeviceGet(0, config.devices)),
                code::INVALID_DEVICE
            );
            assert_eq!(get!(u64, cuDeviceTotalMem_v2(0)), config.memory);
            assert_eq!(
                [75, 76, 1].map(|id| get!(i32, cuDeviceGetAttribute(id, 0))),
                [9, 0, 1024]
            );
            assert_eq!(&get!([u8; 10], cuDeviceGetName(10, 0)), b"Simulated\0");
            assert_eq!(
                &get!([u8; 13], cuDeviceGetPCIBusId(13, 0)),
                b"0000:1A:00.0\0"
            );
            assert_eq!(get!(i32, cuCtxGetStreamPriorityRange(0)), 0);
            ok!(cuCtxSetSharedMemConfig(2));
            assert_eq!(get!(u32, cuCtxGetSharedMemConfig()), 1);
        },
    );
}

#[test]
fn with_no_device_errors_still_have_names() {
    passes_on([Config::default().devices(0)], || {
        assert_eq!(status!(cuInit(0)), code::NO_DEVICE);
        let mut name = std::ptr::null::<std::ffi::c_char>();
        ok!(cuGetErrorName(code::NO_DEVICE, &raw mut name));
        // SAFETY: the call succeeded, so this is a static C string.
        assert_eq!(unsafe { CStr::from_ptr(name) }, c"CUDA_ERROR_NO_DEVICE");
        assert_eq!(
            status!(cuGetErrorString(12345, &raw mut name)),
            code::INVALID_VALUE
        );
        assert!(name.is_null());
    });
}

#[test]
fn counters_follow_the_calls() {
    passes(|| {
        let gpu = Gpu::open(0);
        let (memory, pinned, event) = (alloc(100), pin(30), record(gpu.a));
        let expected = Live {
            communicators: 0,
            device_bytes: 100,
            pinned_bytes: 30,
            streams: 2,
            events: 1,
            modules: 1,
            graphs: 0,
            context_retains: 1,
        };
        assert_eq!(control().live(), expected);
        ok!(cuEventSynchronize(event));
        let before = control().total_calls();
        ok!(cuMemFree_v2(memory));
        ok!(cuMemFreeHost(pinned));
        ok!(cuEventDestroy_v2(event));
        ok!(cuStreamDestroy_v2(gpu.a));
        ok!(cuStreamDestroy_v2(gpu.b));
        ok!(cuModuleUnload(gpu.module));
        assert_eq!(
            control().live(),
            Live {
                context_retains: 1,
                ..Live::default()
            }
        );
        assert_eq!(control().total_calls(), before + 6);
        assert_eq!(control().calls("cuStreamDestroy_v2"), 2);
        assert_eq!(control().calls("cuLaunchKernel"), 0);
        assert!(std::panic::catch_unwind(|| control().calls("cuMisspelt")).is_err());
    });
}
