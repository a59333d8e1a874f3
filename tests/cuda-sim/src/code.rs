//! The values of `CUresult` that the simulator knows.

/// A `CUresult`.
pub type Code = u32;

macro_rules! codes {
    ($($name:ident = $value:literal, $meaning:literal;)*) => {
        $(#[doc = concat!("Means: ", $meaning, ".")] pub const $name: Code = $value;)*

        /// The name and the meaning of `code`, each with a trailing NUL.
        pub fn describe(code: Code) -> Option<(&'static str, &'static str)> {
            match code {
                SUCCESS => Some(("CUDA_SUCCESS\0", "no error\0")),
                $($name => Some((
                    concat!("CUDA_ERROR_", stringify!($name), "\0"),
                    concat!($meaning, "\0"),
                )),)*
                _ => None,
            }
        }
    };
}

/// The call worked.
pub const SUCCESS: Code = 0;

codes! {
    INVALID_VALUE = 1, "an argument is out of range";
    OUT_OF_MEMORY = 2, "out of memory";
    NOT_INITIALIZED = 3, "the driver is not initialised";
    DEINITIALIZED = 4, "the driver is shutting down";
    DEVICE_UNAVAILABLE = 46, "another process has the device";
    NO_DEVICE = 100, "there is no device";
    INVALID_DEVICE = 101, "no device has this ordinal";
    INVALID_IMAGE = 200, "the module image is not valid";
    INVALID_CONTEXT = 201, "the context is not valid";
    NO_BINARY_FOR_GPU = 209, "the image has no code for this device";
    PEER_ACCESS_UNSUPPORTED = 217, "these devices cannot be peers";
    INVALID_PTX = 218, "the PTX does not compile";
    UNSUPPORTED_PTX_VERSION = 222, "the PTX is newer than the driver";
    JIT_COMPILATION_DISABLED = 223, "compiling PTX is switched off";
    CONTAINED = 226, "the device contained an exception";
    INVALID_HANDLE = 400, "the handle does not suit this call";
    ILLEGAL_STATE = 401, "the resource is in the wrong state";
    NOT_FOUND = 500, "no symbol has this name";
    NOT_READY = 600, "the work has not finished";
    ILLEGAL_ADDRESS = 700, "a kernel used an illegal address";
    LAUNCH_OUT_OF_RESOURCES = 701, "the launch needs too many resources";
    LAUNCH_TIMEOUT = 702, "a kernel ran out of time";
    PEER_ACCESS_ALREADY_ENABLED = 704, "peer access is already on";
    PEER_ACCESS_NOT_ENABLED = 705, "peer access is not on";
    ASSERT = 710, "an assertion failed in a kernel";
    TOO_MANY_PEERS = 711, "the device has too many peers";
    HARDWARE_STACK_ERROR = 714, "a kernel broke its stack";
    ILLEGAL_INSTRUCTION = 715, "a kernel ran an illegal instruction";
    MISALIGNED_ADDRESS = 716, "a kernel used a misaligned address";
    INVALID_ADDRESS_SPACE = 717, "a kernel used the wrong address space";
    INVALID_PC = 718, "a kernel jumped out of its code";
    LAUNCH_FAILED = 719, "a kernel trapped";
    COOPERATIVE_LAUNCH_TOO_LARGE = 720, "too many blocks in a cooperative launch";
    TENSOR_MEMORY_LEAK = 721, "a kernel leaked tensor memory";
    HOST_MEMORY_ALREADY_REGISTERED = 712, "the memory is pinned already";
    NOT_SUPPORTED = 801, "the operation is not supported";
    SYSTEM_DRIVER_MISMATCH = 803, "the kernel module does not match the driver";
    MPS_CLIENT_TERMINATED = 810, "the MPS server ended this client";
    STREAM_CAPTURE_UNSUPPORTED = 900, "the call is not allowed during a capture";
    STREAM_CAPTURE_INVALIDATED = 901, "an earlier call broke the capture";
    STREAM_CAPTURE_UNJOINED = 904, "the capture has work that its stream does not wait for";
    STREAM_CAPTURE_WRONG_THREAD = 908, "another thread began the capture";
    EXTERNAL_DEVICE = 911, "an external device failed";
    FUNCTION_NOT_LOADED = 913, "the function is not loaded";
    UNKNOWN = 999, "unknown error";
}

/// The errors after which every call on the device fails.
pub const STICKY: [Code; 13] = [
    CONTAINED,
    ILLEGAL_ADDRESS,
    LAUNCH_TIMEOUT,
    ASSERT,
    HARDWARE_STACK_ERROR,
    ILLEGAL_INSTRUCTION,
    MISALIGNED_ADDRESS,
    INVALID_ADDRESS_SPACE,
    INVALID_PC,
    LAUNCH_FAILED,
    TENSOR_MEMORY_LEAK,
    MPS_CLIENT_TERMINATED,
    EXTERNAL_DEVICE,
];
