//! Short forms of the calls that most tests make.

use std::ffi::{CStr, CString};

pub(crate) type Handle = u64;

pub(crate) const BLOCKING_SYNC: u32 = 1;
pub(crate) const DISABLE_TIMING: u32 = 2;

pub(crate) const PTX: &str = ".version 8.0
.target sm_90
.address_size 64
.const .align 4 .b8 table[8] = {0, 0, 128, 63, 0, 0, 0, 64};
.visible .entry _Z5saxpyifPKfPf(.param .u32 n, .param .f32 a, .param .u64 x, .param .u64 y) {
    .reg .pred %past;
    .reg .u32 %r<5>;
    .reg .u64 %x, %y;
    .reg .f32 %f<3>;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.u32 %r3, %r0, %r1, %r2;
    ld.param.u32 %r4, [n];
    setp.ge.u32 %past, %r3, %r4;
    @%past ret;
    ld.param.f32 %f0, [a];
    ld.param.u64 %x, [x];
    ld.param.u64 %y, [y];
    mad.wide.u32 %x, %r3, 4, %x;
    mad.wide.u32 %y, %r3, 4, %y;
    ld.f32 %f1, [%x];
    ld.f32 %f2, [%y];
    fma.rn.f32 %f2, %f0, %f1, %f2;
    st.f32 [%y], %f2;
    ret;
}
.visible .entry probe_pause(.param .u32 ms, .param .u32 code) .maxntid 128, 1, 1 {
    .shared .align 4 .b8 tile[1024];
    st.shared.u32 [tile], 0;
    ret;
}
.visible .entry probe_global(.param .u64 out) {
    .reg .u32 %value;
    .reg .u64 %out;
    ld.param.u64 %out, [out];
    ld.const.u32 %value, [table+4];
    st.u32 [%out], %value;
    ret;
}
.visible .entry orphan() { ret; }
.visible .entry on_hopper() { wgmma.fence.sync.aligned; ret; }
";

/// A context with two streams and a module.
#[derive(Clone, Copy)]
pub(crate) struct Gpu {
    pub(crate) context: Handle,
    pub(crate) a: Handle,
    pub(crate) b: Handle,
    pub(crate) module: Handle,
}

impl Gpu {
    /// Leaves the context current.
    pub(crate) fn open(ordinal: i32) -> Self {
        ok!(cuInit(0));
        let context = get!(
            Handle,
            cuDevicePrimaryCtxRetain(get!(i32, cuDeviceGet(ordinal)))
        );
        ok!(cuCtxSetCurrent(context));
        let ptx = CString::new(PTX).unwrap();
        Self {
            context,
            a: get!(Handle, cuStreamCreate(1)),
            b: get!(Handle, cuStreamCreateWithPriority(1, -1i32)),
            module: get!(Handle, cuModuleLoadDataEx(ptx.as_ptr(), 0, 0, 0)),
        }
    }

    pub(crate) fn bind(self) {
        ok!(cuCtxSetCurrent(self.context));
    }

    pub(crate) fn function(self, name: &CStr) -> Handle {
        get!(Handle, cuModuleGetFunction(self.module, name.as_ptr()))
    }

    /// `y += 3 * x` over `n` floats.
    pub(crate) fn saxpy(self, stream: Handle, n: u64, x: u64, y: u64) {
        let function = self.function(c"_Z5saxpyifPKfPf");
        launch(
            function,
            stream,
            [n.div_ceil(64), 64, 0],
            &[n, 3f32.to_bits().into(), x, y],
        );
    }

    /// A kernel that takes `milliseconds`, and then fails with `code` unless that is 0.
    pub(crate) fn pause(self, stream: Handle, milliseconds: u64, code: u32) {
        launch(
            self.function(c"probe_pause"),
            stream,
            [1, 1, 0],
            &[milliseconds, code.into()],
        );
    }
}

/// Each argument is in the low bytes of its word.
pub(crate) fn launch(
    function: Handle,
    stream: Handle,
    [grid, block, shared]: [u64; 3],
    args: &[u64],
) {
    let args: Vec<*const u64> = args.iter().map(std::ptr::from_ref).collect();
    ok!(cuLaunchKernel(
        function,
        grid,
        1,
        1,
        block,
        1,
        1,
        shared,
        stream,
        args.as_ptr(),
        0
    ));
}

pub(crate) fn alloc(bytes: usize) -> u64 {
    get!(u64, cuMemAlloc_v2(bytes))
}

pub(crate) fn pin(bytes: usize) -> u64 {
    get!(u64, cuMemHostAlloc(bytes, 1))
}

/// Reads pinned memory as the host.
pub(crate) fn peek(pinned: u64) -> u8 {
    // SAFETY: the tests pass live pinned memory.
    unsafe { (pinned as *const u8).read() }
}

/// Writes pinned memory as the host.
pub(crate) fn poke(pinned: u64, value: u8) {
    // SAFETY: the tests pass live pinned memory.
    unsafe { (pinned as *mut u8).write(value) }
}

pub(crate) fn fill(stream: Handle, address: u64, value: u8, len: usize) {
    ok!(cuMemsetD8Async(address, value, len, stream));
}

pub(crate) fn record(stream: Handle) -> Handle {
    let event = get!(Handle, cuEventCreate(BLOCKING_SYNC));
    ok!(cuEventRecord(event, stream));
    event
}

pub(crate) fn sync(stream: Handle) {
    ok!(cuEventSynchronize(record(stream)));
}

/// Waits for `stream`, and gives the bytes.
pub(crate) fn download(stream: Handle, address: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0u8; len];
    ok!(cuMemcpyDtoHAsync_v2(
        bytes.as_mut_ptr(),
        address,
        len,
        stream
    ));
    sync(stream);
    bytes
}

/// Queries until the answer is not "not ready".
pub(crate) fn poll(event: Handle) -> u32 {
    let mut answers = std::iter::repeat_with(|| status!(cuEventQuery(event)));
    answers
        .find(|answer| *answer != cuda_sim::code::NOT_READY)
        .unwrap()
}
