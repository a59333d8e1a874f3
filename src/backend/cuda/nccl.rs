//! NCCL, which is loaded at run time. Its communicators are non-blocking, so that one can be aborted.
//!
//! cudarc's bindings do not serve here: they never try `libnccl.so.2`, which is the only name in
//! NVIDIA's wheel, and their results are a closed enum.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cuda_c::exit;
use cuda_c::library::{NotOpened, find, open_file};
use cudarc::driver::sys::CUstream;

use super::CudaDevice;
use super::context::{Context, Shared};
use super::driver::guarded_code;
use super::event::{Event, fatal};
use crate::backend::{Backend, Fence};
use crate::threads::foreign;
use crate::types::error::{Error, ErrorKind, Result};

/// The first release whose non-blocking calls may come from any thread, as NCCL numbers it. Earlier ones
/// keep a call's state in the thread that made it, and use that until the communicator's next call.
const MIN_VERSION: c_int = 22703;

/// Names the library's file, or turns NCCL off.
const VARIABLE: &str = "STREAM_EXECUTOR_NCCL";

const INSTALL: &str = "install NCCL 2.27.3 or later: `libnccl2` from NVIDIA's repository, or the wheel \
    `nvidia-nccl-cu13` (`nvidia-nccl-cu12` for a driver of CUDA 12)";

const SUCCESS: c_int = 0;
const IN_PROGRESS: c_int = 7;

type Comm = *mut c_void;

/// What every rank of a communicator is given, to find the others by.
pub(crate) type UniqueId = [u8; 128];

#[repr(C)]
struct PassedId(UniqueId);

/// `ncclConfig_t` as 2.14 has it. Later releases read only `size` bytes, and go by `version`.
#[repr(C)]
struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    /// A later release has a field here, which this leaves undefined.
    padding: c_int,
}

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, reason = "these are the names in `nccl.h`")]
        pub(crate) struct Nccl {
            $($name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Nccl {
            /// Finds each function, or else gives the name of the first that is missing.
            fn find_in(library: &'static cuda_c::library::Library) -> Result<Self, &'static str> {
                // SAFETY: the types are those of `nccl.h`, with integers for its enums.
                unsafe { Ok(Self { $($name: find(library, stringify!($name)).ok_or(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    ncclGetUniqueId(*mut UniqueId) -> c_int;
    ncclCommInitRankConfig(*mut Comm, c_int, PassedId, c_int, *mut Config) -> c_int;
    ncclCommGetAsyncError(Comm, *mut c_int) -> c_int;
    ncclCommAbort(Comm) -> c_int;
    ncclGetErrorString(c_int) -> *const c_char;
    ncclGetLastError(Comm) -> *const c_char;
    ncclGroupStart() -> c_int;
    ncclGroupEnd() -> c_int;
    ncclAllReduce(u64, u64, usize, c_int, c_int, Comm, CUstream) -> c_int;
    ncclReduce(u64, u64, usize, c_int, c_int, c_int, Comm, CUstream) -> c_int;
    ncclAllGather(u64, u64, usize, c_int, Comm, CUstream) -> c_int;
    ncclReduceScatter(u64, u64, usize, c_int, c_int, Comm, CUstream) -> c_int;
    ncclBroadcast(u64, u64, usize, c_int, c_int, Comm, CUstream) -> c_int;
    ncclSend(u64, usize, c_int, c_int, Comm, CUstream) -> c_int;
    ncclRecv(u64, usize, c_int, c_int, Comm, CUstream) -> c_int;
}

impl Nccl {
    /// Loads the library. Only success is remembered. Blocks.
    pub(crate) fn get() -> Result<&'static Self> {
        static NCCL: OnceLock<Nccl> = OnceLock::new();
        if let Some(nccl) = NCCL.get() {
            return Ok(nccl);
        }
        let nccl = exit::run_protected(Self::load).map_err(Error::from_compiler)??;
        Ok(NCCL.get_or_init(|| nccl))
    }

    fn load() -> Result<Self> {
        let unavailable = |message: String| Error::new(ErrorKind::Unavailable, message);
        if std::env::var_os("NCCL_COMM_BLOCKING").is_some_and(|value| value == "1") {
            return Err(unavailable(
                "NCCL_COMM_BLOCKING=1 makes calls of NCCL that cannot be aborted; unset it".into(),
            ));
        }
        let files = match std::env::var_os(VARIABLE).filter(|value| !value.is_empty()) {
            Some(value) if value == "off" => {
                return Err(unavailable(format!("NCCL is turned off by {VARIABLE}")));
            }
            Some(file) => vec![PathBuf::from(file)],
            None => cuda_c::nvrtc::places_of("libnccl.so.2"),
        };
        let (mut absence, mut troubles) = (String::new(), Vec::new());
        for file in files {
            match open_file(&file).map(Self::of) {
                Ok(Ok(nccl)) => return Ok(nccl),
                Ok(Err(why)) => troubles.push(format!("{} {why}", file.display())),
                Err(NotOpened::Broken(why)) => troubles.push(why),
                Err(NotOpened::Absent(why)) => absence = why,
            }
        }
        let why = if troubles.is_empty() {
            absence
        } else {
            troubles.join("; ")
        };
        Err(unavailable(format!("no usable NCCL ({why}): {INSTALL}")))
    }

    /// The functions of `library`, or else the end of a sentence that says why it will not do.
    fn of(library: &'static cuda_c::library::Library) -> Result<Self, String> {
        let mut version = 0;
        // SAFETY: the type is that of `nccl.h`, and the pointer is to a live integer.
        unsafe {
            let get_version =
                find::<unsafe extern "C" fn(*mut c_int) -> c_int>(library, "ncclGetVersion");
            get_version.ok_or("lacks `ncclGetVersion`")?(&mut version);
        }
        if version < MIN_VERSION {
            // Up to 2.8, a release had one digit fewer.
            let minor = version % if version < 10000 { 1000 } else { 10000 } / 100;
            return Err(format!("is release 2.{minor}.{}", version % 100));
        }
        Self::find_in(library).map_err(|name| format!("lacks `{name}`"))
    }

    /// Makes the call `name`, and says whether it is complete. If not, it is in progress.
    fn call(&self, name: &str, call: impl FnOnce() -> c_int) -> Result<bool> {
        // NCCL uses the CUDA runtime, which may change the thread's context.
        let code = guarded_code(|| foreign(call)).map_err(Error::invalid)?;
        if let SUCCESS | IN_PROGRESS = code {
            return Ok(code == SUCCESS);
        }
        // SAFETY: both give a string that outlives the call, or null, and take any argument.
        let texts = unsafe {
            let texts = [
                (self.ncclGetErrorString)(code),
                (self.ncclGetLastError)(null_mut()),
            ];
            texts.map(|text| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy()))
        };
        let texts = Vec::from_iter(texts.into_iter().flatten().filter(|text| !text.is_empty()));
        let message = format!("{name} gave NCCL error {code}: {}", texts.join(": "));
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Starts the search for the ranks of a new communicator. Blocks.
    pub(crate) fn unique_id(&self, backend: &dyn Backend) -> Result<UniqueId> {
        CudaDevice::of(backend)?.context.bind()?;
        let mut id = [0; 128];
        // SAFETY: the pointer is to a live id.
        self.call("ncclGetUniqueId", || unsafe {
            (self.ncclGetUniqueId)(&mut id)
        })?;
        Ok(id)
    }
}

/// A count of elements, and their `ncclDataType_t`.
#[derive(Clone, Copy)]
pub(crate) struct Elements(pub(crate) usize, pub(crate) c_int);

/// A call of NCCL's, with its parameters as `nccl.h` has them. Buffers are addresses, the source first.
pub(crate) enum Call {
    AllReduce([u64; 2], Elements, c_int),
    Reduce([u64; 2], Elements, c_int, usize),
    AllGather([u64; 2], Elements),
    ReduceScatter([u64; 2], Elements, c_int),
    Broadcast([u64; 2], Elements, usize),
    /// Sends and receives, each with an address, a count of bytes and a peer.
    Group {
        sends: Vec<(u64, usize, usize)>,
        receives: Vec<(u64, usize, usize)>,
    },
}

/// One rank's communicator, with a stream of its own. Only [`abort`](Self::abort) frees them.
pub(crate) struct NcclRank {
    nccl: &'static Nccl,
    context: &'static Context,
    stream: Shared<CUstream>,
    comm: Shared<Comm>,
}

impl NcclRank {
    /// `ncclUint8`.
    pub(crate) const BYTES: c_int = 1;

    /// Begins to join. The communicator can be used once it [is ready](Self::is_ready). Blocks.
    pub(crate) fn new(
        backend: &dyn Backend,
        id: UniqueId,
        (rank, size): (usize, usize),
    ) -> Result<Self> {
        let (nccl, context) = (Nccl::get()?, CudaDevice::of(backend)?.context);
        context.bind()?;
        // A collective holds up other GPUs while it waits, so it goes ahead of this one's kernels.
        let stream = context.take_stream(true)?;
        let mut config = Config {
            size: size_of::<Config>(),
            magic: 0xcafe_beef,
            version: 21400,
            blocking: 0,
            padding: c_int::MIN,
        };
        let mut comm = null_mut();
        // SAFETY: the pointers are to live values, which the call does not keep.
        let begun = nccl.call("ncclCommInitRankConfig", || unsafe {
            (nccl.ncclCommInitRankConfig)(
                &mut comm,
                size as c_int,
                PassedId(id),
                rank as c_int,
                &mut config,
            )
        });
        let comm = Shared(comm);
        let rank = Self {
            nccl,
            context,
            stream,
            comm,
        };
        match begun {
            Ok(_) => Ok(rank),
            Err(error) => rank.abort().and(Err(error)),
        }
    }

    /// Whether the last call is no longer in progress. Fails if the communicator has.
    pub(crate) fn is_ready(&self) -> Result<bool> {
        self.nccl.call("the communicator", || {
            let mut state = SUCCESS;
            // SAFETY: the communicator is live, and the pointer is to a live integer.
            match unsafe { (self.nccl.ncclCommGetAsyncError)(self.comm.0, &mut state) } {
                SUCCESS => state,
                code => code,
            }
        })
    }

    /// Makes `call`, and says whether its kernel is queued. If not, it is once the communicator is ready.
    ///
    /// # Safety
    /// - The communicator is ready, and no other thread is in this method.
    /// - Every rank makes the matching call.
    /// - The buffers are this device's and have the lengths that NCCL expects. They stay alive, and
    ///   free of conflicting accesses, until a later fence is reached or `abort` has succeeded.
    pub(crate) unsafe fn call(&self, call: &Call) -> Result<bool> {
        self.context.bind()?;
        let (nccl, comm, stream) = (self.nccl, self.comm.0, self.stream.0);
        // SAFETY: the caller's promise.
        unsafe {
            match *call {
                Call::AllReduce([src, dst], Elements(count, data), operator) => nccl
                    .call("ncclAllReduce", || {
                        (nccl.ncclAllReduce)(src, dst, count, data, operator, comm, stream)
                    }),
                Call::Reduce([src, dst], Elements(count, data), operator, root) => {
                    nccl.call("ncclReduce", || {
                        (nccl.ncclReduce)(
                            src,
                            dst,
                            count,
                            data,
                            operator,
                            root as c_int,
                            comm,
                            stream,
                        )
                    })
                }
                Call::AllGather([src, dst], Elements(count, data)) => nccl
                    .call("ncclAllGather", || {
                        (nccl.ncclAllGather)(src, dst, count, data, comm, stream)
                    }),
                Call::ReduceScatter([src, dst], Elements(count, data), operator) => nccl
                    .call("ncclReduceScatter", || {
                        (nccl.ncclReduceScatter)(src, dst, count, data, operator, comm, stream)
                    }),
                Call::Broadcast([src, dst], Elements(count, data), root) => nccl
                    .call("ncclBroadcast", || {
                        (nccl.ncclBroadcast)(src, dst, count, data, root as c_int, comm, stream)
                    }),
                Call::Group {
                    ref sends,
                    ref receives,
                } => {
                    nccl.call("ncclGroupStart", || (nccl.ncclGroupStart)())?;
                    let sends = sends.iter().map(|it| ("ncclSend", nccl.ncclSend, it));
                    let receives = receives.iter().map(|it| ("ncclRecv", nccl.ncclRecv, it));
                    let added = sends.chain(receives).try_for_each(
                        |(name, add, &(address, bytes, peer))| {
                            nccl.call(name, || {
                                add(address, bytes, Self::BYTES, peer as c_int, comm, stream)
                            })
                            .map(drop)
                        },
                    );
                    // The group belongs to this thread, and must end whatever has happened.
                    let ended = nccl.call("ncclGroupEnd", || (nccl.ncclGroupEnd)());
                    added.and(ended)
                }
            }
        }
    }

    /// A fence behind the calls so far, of which none may be in progress. Every error is fatal.
    pub(crate) fn fence(&self) -> Result<Arc<dyn Fence>> {
        // SAFETY: the stream is live and of the context, which is then current.
        let record = |()| unsafe { Event::record(self.context, self.stream.0, false) };
        Ok(Arc::new(
            self.context.bind().and_then(record).map_err(fatal)?,
        ))
    }

    /// Ends the communicator, and returns once its kernels have. It may never return. Every error is fatal.
    ///
    /// This is also how a sound communicator ends, because to destroy one waits for the other ranks.
    pub(crate) fn abort(self) -> Result<()> {
        let _ = self.context.bind();
        if !self.comm.0.is_null() {
            // SAFETY: the communicator is live, and nothing else has it.
            let _ = self.nccl.call("ncclCommAbort", || unsafe {
                (self.nccl.ncclCommAbort)(self.comm.0)
            });
        }
        self.fence()?.wait()?;
        self.context.return_stream(self.stream, true);
        Ok(())
    }
}
