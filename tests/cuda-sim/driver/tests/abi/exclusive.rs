//! The exclusive-process compute mode.

use std::fs;
use std::path::Path;

use cuda_sim::Config;

use crate::gpu::*;
use crate::harness::*;

const COMPUTE_MODE: u32 = 20;
const DEVICE_UNAVAILABLE: u32 = 46;

/// Set in the second process, to the status that it must get for the first device's context.
const EXPECTED: &str = "CUDA_SIM_SELF_TEST_EXPECTED";

#[test]
fn a_second_process_gets_a_device_only_once_the_first_lets_go() {
    let config = Config::default().devices(2);
    let second = |status: u32| assert_passed(child(&config).env(EXPECTED, status.to_string()));
    let body = || {
        ok!(cuInit(0));
        assert_eq!(get!(i32, cuDeviceGetAttribute(COMPUTE_MODE, 0)), 3);
        let mut context: Handle = 0;
        let status = status!(cuDevicePrimaryCtxRetain(&raw mut context, 0));
        if let Ok(expected) = std::env::var(EXPECTED) {
            assert_eq!(status.to_string(), expected);
            Gpu::open(1);
            return;
        }
        assert_eq!(status, 0);
        ok!(cuDevicePrimaryCtxRetain(&raw mut context, 0));
        for status in [DEVICE_UNAVAILABLE, 0] {
            ok!(cuDevicePrimaryCtxRelease_v2(0));
            second(status);
        }
    };
    if !ran_as_child(body) {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda-sim-exclusive");
        fs::create_dir_all(&folder).unwrap();
        assert_passed(child(&config).env("CUDA_SIM_EXCLUSIVE", folder));
    }
}
