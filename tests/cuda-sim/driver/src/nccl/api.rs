//! The exported functions of `nccl.h`.

use std::ffi::{CStr, c_char};

use cuda_sim::code::Code;
use cuda_sim::nccl;

use super::arithmetic::{Element, Reduction};
use super::call::{call, call_on, entering};
use super::communicator::{self, UniqueId};
use super::group;
use super::operation::{Kind, Operation};
use crate::call::Sim;
use crate::ffi::{In, Out};
use crate::state::Handle;
use crate::timing::timed;

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(out: Out<i32>) -> Code {
    call(c"ncclGetVersion", |sim, planted| {
        planted.map(|()| out.set(sim.config.nccl_version))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(out: Out<UniqueId>) -> Code {
    call(c"ncclGetUniqueId", |mut sim, planted| {
        planted.map(|()| out.set(sim.nccl.new_id()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankConfig(
    out: Out<Handle>,
    size: i32,
    id: UniqueId,
    rank: i32,
    config: In<u8>,
) -> Code {
    timed!(init_rank(out, id, rank, size));
    call(c"ncclCommInitRankConfig", |mut sim, planted| {
        out.set(0);
        planted?;
        out.set(sim.init_rank(id, rank, size, config)?);
        Err(nccl::IN_PROGRESS)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(handle: Handle, out: Out<Code>) -> Code {
    timed!(poll_communicator(handle, out));
    call_on(c"ncclCommGetAsyncError", handle, |mut sim, planted| {
        sim.nccl.communicator(handle);
        planted?;
        out.set(sim.poll_communicator(handle).err().unwrap_or(nccl::SUCCESS));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(handle: Handle) -> Code {
    timed!(abort_communicator(handle));
    call_on(c"ncclCommAbort", handle, |sim, planted| {
        communicator::abort(sim, handle, planted)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(code: Code) -> *const c_char {
    drop(Sim::enter(c"ncclGetErrorString"));
    let meaning = match code {
        nccl::SUCCESS => c"no error",
        nccl::UNHANDLED_CUDA_ERROR => c"a CUDA call failed",
        nccl::SYSTEM_ERROR => c"a system call failed",
        nccl::INTERNAL_ERROR => c"NCCL has a bug",
        nccl::INVALID_ARGUMENT => c"an argument is out of range",
        nccl::INVALID_USAGE => c"the calls do not fit together",
        nccl::REMOTE_ERROR => c"a peer or the network failed",
        nccl::IN_PROGRESS => c"the call is in progress",
        nccl::TIMEOUT => c"the call ran out of time",
        _ => c"no result has this code",
    };
    meaning.as_ptr()
}

/// The text is the process's latest, whatever the communicator, which may be null.
#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(handle: Handle) -> *const c_char {
    let mut sim = Sim::enter(c"ncclGetLastError");
    // The timing model keeps its communicators to itself.
    if handle != 0 && sim.config.timing.is_none() {
        sim.nccl.communicator(handle);
    }
    sim.nccl.last_error.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> Code {
    timed!(start_group());
    call(c"ncclGroupStart", |_, planted| {
        planted.map(|()| group::start())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> Code {
    timed!(end_group());
    call(c"ncclGroupEnd", |mut sim, planted| sim.end_group(planted))
}

/// `kind` runs once the call has its name, since it may report a violation.
fn operate(
    name: &'static CStr,
    kind: impl FnOnce() -> Kind,
    [send, receive]: [u64; 2],
    count: usize,
    element: u32,
    communicator: Handle,
    stream: Handle,
) -> Code {
    entering(name);
    let operation = Operation {
        communicator,
        stream,
        kind: kind(),
        element: Element::from_code(element),
        count,
        send,
        receive,
    };
    timed!(operate(operation));
    call_on(name, communicator, |mut sim, planted| {
        sim.operate(operation, planted)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    send: u64,
    receive: u64,
    count: usize,
    element: u32,
    reduction: u32,
    handle: Handle,
    stream: Handle,
) -> Code {
    let (name, buffers) = (c"ncclAllReduce", [send, receive]);
    let kind = || Kind::AllReduce(Reduction::from_code(reduction));
    operate(name, kind, buffers, count, element, handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduce(
    send: u64,
    receive: u64,
    count: usize,
    element: u32,
    reduction: u32,
    root: i32,
    handle: Handle,
    stream: Handle,
) -> Code {
    let (name, buffers) = (c"ncclReduce", [send, receive]);
    let kind = || Kind::Reduce {
        reduction: Reduction::from_code(reduction),
        root,
    };
    operate(name, kind, buffers, count, element, handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    send: u64,
    receive: u64,
    count: usize,
    element: u32,
    handle: Handle,
    stream: Handle,
) -> Code {
    let (name, buffers) = (c"ncclAllGather", [send, receive]);
    let kind = || Kind::AllGather;
    operate(name, kind, buffers, count, element, handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduceScatter(
    send: u64,
    receive: u64,
    count: usize,
    element: u32,
    reduction: u32,
    handle: Handle,
    stream: Handle,
) -> Code {
    let (name, buffers) = (c"ncclReduceScatter", [send, receive]);
    let kind = || Kind::ReduceScatter(Reduction::from_code(reduction));
    operate(name, kind, buffers, count, element, handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    send: u64,
    receive: u64,
    count: usize,
    element: u32,
    root: i32,
    handle: Handle,
    stream: Handle,
) -> Code {
    let (name, buffers) = (c"ncclBroadcast", [send, receive]);
    let kind = || Kind::Broadcast { root };
    operate(name, kind, buffers, count, element, handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(
    send: u64,
    count: usize,
    element: u32,
    peer: i32,
    handle: Handle,
    stream: Handle,
) -> Code {
    let (name, buffers) = (c"ncclSend", [send, 0]);
    let kind = || Kind::Send { peer };
    operate(name, kind, buffers, count, element, handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(
    receive: u64,
    count: usize,
    element: u32,
    peer: i32,
    handle: Handle,
    stream: Handle,
) -> Code {
    let (name, buffers) = (c"ncclRecv", [0, receive]);
    let kind = || Kind::Recv { peer };
    operate(name, kind, buffers, count, element, handle, stream)
}
