//! The exported functions of `nvrtc.h`, which replay what the real compiler answered.

mod program;
mod real;
mod recording;
mod request;
mod store;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use cuda_sim::DriverVersion;

use self::program::{Compiled, Source, architectures};
use crate::call::Sim;
use crate::ffi::{In, Out};
use crate::state::{Handle, stale};

/// An `nvrtcResult`.
type Status = u32;

const SUCCESS: Status = 0;
const INVALID_OPTION: Status = 5;
const COMPILATION: Status = 6;
const NO_NAME_EXPRESSIONS_AFTER_COMPILATION: Status = 8;
const NO_LOWERED_NAMES_BEFORE_COMPILATION: Status = 9;
const NAME_EXPRESSION_NOT_VALID: Status = 10;

#[derive(Debug)]
struct Program {
    source: Source,
    compiled: Option<Compiled>,
}

/// Each program has its own lock, so that one compile does not hold up another.
static PROGRAMS: Mutex<BTreeMap<Handle, Arc<Mutex<Program>>>> = Mutex::new(BTreeMap::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic in the simulator aborts")
}

/// Checks and counts the call, and does not keep the driver locked.
fn enter(name: &'static CStr) -> DriverVersion {
    Sim::enter(name).config.driver
}

fn with_program(
    name: &'static CStr,
    handle: Handle,
    body: impl FnOnce(&mut Program, DriverVersion) -> Status,
) -> Status {
    let version = enter(name);
    let program = lock(&PROGRAMS).get(&handle).cloned();
    let program = program.unwrap_or_else(|| stale("program", handle));
    body(&mut lock(&program), version)
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcVersion(major: Out<i32>, minor: Out<i32>) -> Status {
    let version = enter(c"nvrtcVersion").number();
    major.set(version / 1000);
    minor.set(version % 1000 / 10);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetNumSupportedArchs(count: Out<i32>) -> Status {
    count.set(architectures(enter(c"nvrtcGetNumSupportedArchs")).len() as i32);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetSupportedArchs(out: Out<u32>) -> Status {
    out.set_all(architectures(enter(c"nvrtcGetSupportedArchs")));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetErrorString(status: Status) -> *const c_char {
    enter(c"nvrtcGetErrorString");
    let name = match status {
        SUCCESS => c"NVRTC_SUCCESS",
        INVALID_OPTION => c"NVRTC_ERROR_INVALID_OPTION",
        COMPILATION => c"NVRTC_ERROR_COMPILATION",
        NO_NAME_EXPRESSIONS_AFTER_COMPILATION => {
            c"NVRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION"
        }
        NO_LOWERED_NAMES_BEFORE_COMPILATION => c"NVRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION",
        NAME_EXPRESSION_NOT_VALID => c"NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID",
        _ => c"NVRTC_ERROR unknown",
    };
    name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcCreateProgram(
    out: Out<Handle>,
    text: In<u8>,
    name: In<u8>,
    header_count: i32,
    headers: In<In<u8>>,
    header_names: In<In<u8>>,
) -> Status {
    static NEXT: AtomicUsize = AtomicUsize::new(0x7000_0000_0000);
    enter(c"nvrtcCreateProgram");
    let name = Some(name)
        .filter(|name| !name.is_null())
        .map(In::text)
        .filter(|name| !name.is_empty());
    let header = |index| (header_names.get(index).text(), headers.get(index).text());
    let source = Source {
        text: text.text(),
        name: name.unwrap_or_else(|| "default_program".to_owned()),
        headers: (0..header_count.max(0) as usize).map(header).collect(),
        expressions: Vec::new(),
    };
    let handle = NEXT.fetch_add(16, Ordering::Relaxed);
    lock(&PROGRAMS).insert(
        handle,
        Arc::new(Mutex::new(Program {
            source,
            compiled: None,
        })),
    );
    out.set(handle);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcDestroyProgram(program: Out<Handle>) -> Status {
    enter(c"nvrtcDestroyProgram");
    let handle = program.get(0);
    lock(&PROGRAMS)
        .remove(&handle)
        .unwrap_or_else(|| stale("program", handle));
    program.set(0);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcAddNameExpression(program: Handle, expression: In<u8>) -> Status {
    with_program(c"nvrtcAddNameExpression", program, |program, _| {
        if program.compiled.is_some() {
            return NO_NAME_EXPRESSIONS_AFTER_COMPILATION;
        }
        program.source.expressions.push(expression.text());
        SUCCESS
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcCompileProgram(program: Handle, count: i32, options: In<In<u8>>) -> Status {
    with_program(c"nvrtcCompileProgram", program, |program, version| {
        let time = Sim::lock().config.compile_time;
        std::thread::sleep(time);
        let options: Vec<String> = options
            .to_vec(count.max(0) as usize)
            .into_iter()
            .map(In::text)
            .collect();
        program
            .compiled
            .insert(program.source.compile(&options, version))
            .status
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetLoweredName(
    program: Handle,
    expression: In<u8>,
    out: Out<*const c_char>,
) -> Status {
    with_program(c"nvrtcGetLoweredName", program, |program, _| {
        let Some(compiled) = &program.compiled else {
            return NO_LOWERED_NAMES_BEFORE_COMPILATION;
        };
        let Some(name) = compiled.lowered.get(&expression.text()) else {
            return NAME_EXPRESSION_NOT_VALID;
        };
        out.set(name.as_ptr());
        SUCCESS
    })
}

macro_rules! outputs {
    ($($field:ident or $empty:literal: $get:ident $get_name:literal, $size:ident $size_name:literal;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $size(program: Handle, out: Out<usize>) -> Status {
            with_program($size_name, program, |program, _| {
                out.set(program.compiled.as_ref().map_or($empty.len(), |done| done.$field.len()));
                SUCCESS
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $get(program: Handle, out: Out<u8>) -> Status {
            with_program($get_name, program, |program, _| {
                out.set_all(program.compiled.as_ref().map_or($empty, |done| &done.$field));
                SUCCESS
            })
        }
    )*};
}

outputs! {
    log or b"\0": nvrtcGetProgramLog c"nvrtcGetProgramLog",
        nvrtcGetProgramLogSize c"nvrtcGetProgramLogSize";
    ptx or b"\0": nvrtcGetPTX c"nvrtcGetPTX", nvrtcGetPTXSize c"nvrtcGetPTXSize";
    cubin or b"": nvrtcGetCUBIN c"nvrtcGetCUBIN", nvrtcGetCUBINSize c"nvrtcGetCUBINSize";
}
