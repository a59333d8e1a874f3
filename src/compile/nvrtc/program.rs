//! A checked layer over NVRTC's C interface.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;
use std::sync::OnceLock;
use std::time::Instant;

use cudarc::nvrtc::sys;

use super::EXIT_PATIENCE;
use crate::compile::exit::{self, Chore};
use crate::compile::library;
use crate::types::error::{Error, ErrorKind, Result};

/// cudarc panics on a missing symbol, so each one that this file calls is looked up first.
const SYMBOLS: &[&str] = &[
    "nvrtcAddNameExpression",
    "nvrtcCompileProgram",
    "nvrtcCreateProgram",
    "nvrtcDestroyProgram",
    "nvrtcGetCUBIN",
    "nvrtcGetCUBINSize",
    "nvrtcGetErrorString",
    "nvrtcGetLoweredName",
    "nvrtcGetNumSupportedArchs",
    "nvrtcGetPTX",
    "nvrtcGetPTXSize",
    "nvrtcGetProgramLog",
    "nvrtcGetProgramLogSize",
    "nvrtcGetSupportedArchs",
    "nvrtcVersion",
];

type FlowCallback = extern "C" fn(*mut c_void, *mut c_void) -> c_int;
type SetFlowCallback = unsafe extern "C" fn(sys::nvrtcProgram, FlowCallback, *mut c_void) -> c_int;

/// NVRTC asks this between the steps of a compile, and stops at a 1.
extern "C" fn is_late(deadline: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: `compile` passes a deadline that outlives the program.
    c_int::from(Instant::now() >= unsafe { *deadline.cast::<Instant>() })
}

/// Proof that the library is loaded and complete.
#[derive(Debug)]
pub(super) struct Nvrtc {
    pub(super) path: PathBuf,
    pub(super) version: (i32, i32),
    /// The architectures that it can target: 90 for `sm_90`.
    pub(super) archs: Vec<u32>,
    /// From NVRTC 12.8 on.
    set_flow_callback: Option<SetFlowCallback>,
}

/// Everything that one compile is given.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) name: String,
    pub(super) text: String,
    /// As name and text.
    pub(super) headers: Vec<(String, String)>,
    pub(super) options: Vec<String>,
    pub(super) expressions: Vec<String>,
    pub(super) wants_cubin: bool,
    pub(super) deadline: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Output {
    pub(super) ptx: String,
    pub(super) cubin: Vec<u8>,
    /// The symbol that each expression names.
    pub(super) lowered: Vec<String>,
}

#[derive(Debug)]
pub(super) enum Failure {
    /// The program is at fault; this is the log.
    Rejected(String),
    Broken(Error),
}

impl Nvrtc {
    pub(super) fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Nvrtc> = OnceLock::new();
        if let Some(nvrtc) = LOADED.get() {
            return Ok(nvrtc);
        }
        let nvrtc = Self::load().map_err(|cause| {
            Error::new(
                ErrorKind::Unavailable,
                format!(
                    "compiling CUDA C for a GPU needs NVRTC ({cause}): install the CUDA toolkit, \
                     or the `nvidia-cuda-nvrtc` wheel, and put the folder that holds libnvrtc on \
                     LD_LIBRARY_PATH; PTX and cubins load without it"
                ),
            )
        })?;
        Ok(LOADED.get_or_init(|| nvrtc))
    }

    fn load() -> Result<Self, String> {
        let _listed = exit::list(Chore::Await(Instant::now() + EXIT_PATIENCE));
        let library = library::open(&["nvrtc"])?;
        exit::overtake_destructors();
        let mut address = ptr::null();
        for &name in SYMBOLS {
            // SAFETY: the symbol is only taken as an address.
            address = *unsafe { library.get::<*const c_void>(name) }
                .map_err(|_| format!("the installed one is too old to have `{name}`"))?;
        }
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the symbols exist, and each pointer is to as many integers as NVRTC writes.
        let archs = unsafe {
            check(sys::nvrtcVersion(&mut major, &mut minor))?;
            check(sys::nvrtcGetNumSupportedArchs(&mut count))?;
            let mut archs = vec![0; count.max(0) as usize];
            check(sys::nvrtcGetSupportedArchs(archs.as_mut_ptr()))?;
            archs
        };
        // SAFETY: this is its prototype in `nvrtc.h`, and the library is never unloaded.
        let set_flow_callback = unsafe { library.get::<SetFlowCallback>("nvrtcSetFlowCallback") };
        Ok(Self {
            set_flow_callback: set_flow_callback.ok().map(|symbol| *symbol),
            path: file_of(address).ok_or("its file cannot be found")?,
            version: (major, minor),
            archs: archs.into_iter().map(|arch| arch as u32).collect(),
        })
    }

    pub(super) fn compile(&self, request: &Request) -> Result<Output, Failure> {
        let broken = |cause| {
            let message = format!("NVRTC ({}) failed: {cause}", self.path.display());
            Failure::Broken(Error::new(ErrorKind::Unavailable, message))
        };
        let program = Program::create(request).map_err(broken)?;
        if let Some((set, deadline)) = self.set_flow_callback.zip(request.deadline.as_ref()) {
            // SAFETY: the program is live, and the request outlives it. If the call fails, a late compile
            // only runs on.
            unsafe {
                set(
                    program.0,
                    is_late,
                    ptr::from_ref(deadline).cast_mut().cast(),
                )
            };
        }
        let expressions = Strings::new(&request.expressions);
        for &expression in &expressions.pointers {
            // SAFETY: the program is live and the string ends in a NUL.
            check(unsafe { sys::nvrtcAddNameExpression(program.0, expression) }).map_err(broken)?;
        }
        let options = Strings::new(&request.options);
        // SAFETY: the program is live, and the count is that of the array.
        let status =
            unsafe { sys::nvrtcCompileProgram(program.0, options.len(), options.as_ptr()) };
        if let Err(cause) = check(status) {
            let log = program.text(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog);
            let log = log.unwrap_or_default();
            return Err(match status {
                sys::nvrtcResult::NVRTC_ERROR_COMPILATION => Failure::Rejected(log),
                _ => broken(format!("{cause}\n{log}")),
            });
        }
        program
            .output(&expressions, request.wants_cubin)
            .map_err(broken)
    }
}

fn check(status: sys::nvrtcResult) -> Result<(), String> {
    if status == sys::nvrtcResult::NVRTC_SUCCESS {
        return Ok(());
    }
    // SAFETY: a status comes from a loaded library, which describes any with a static string.
    let text = unsafe { CStr::from_ptr(sys::nvrtcGetErrorString(status)) };
    Err(text.to_string_lossy().into_owned())
}

/// The shared library that `address` lies in.
fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data. On success its name is a string that lives as long as the
    // library, which is never unloaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 || info.dli_fname.is_null() {
            return None;
        }
        Some(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

/// An array of C strings.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new<'a>(texts: impl IntoIterator<Item = &'a String>) -> Self {
        let c_string = |text: &String| CString::new(text.replace('\0', "?")).unwrap_or_default();
        let owned = Vec::from_iter(texts.into_iter().map(c_string));
        Self {
            pointers: owned.iter().map(|text| text.as_ptr()).collect(),
            _owned: owned,
        }
    }

    fn len(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}

struct Program(sys::nvrtcProgram);

type GetSize = unsafe fn(sys::nvrtcProgram, *mut usize) -> sys::nvrtcResult;
type GetBytes = unsafe fn(sys::nvrtcProgram, *mut c_char) -> sys::nvrtcResult;

impl Program {
    fn create(request: &Request) -> Result<Self, String> {
        let main = Strings::new([&request.text, &request.name]);
        let names = Strings::new(request.headers.iter().map(|(name, _)| name));
        let texts = Strings::new(request.headers.iter().map(|(_, text)| text));
        let mut program = ptr::null_mut();
        // SAFETY: the strings outlive the call, which copies them, and both arrays have the count.
        check(unsafe {
            sys::nvrtcCreateProgram(
                &mut program,
                main.pointers[0],
                main.pointers[1],
                texts.len(),
                texts.as_ptr(),
                names.as_ptr(),
            )
        })?;
        Ok(Self(program))
    }

    fn output(&self, expressions: &Strings, wants_cubin: bool) -> Result<Output, String> {
        let lowered = expressions.pointers.iter().map(|&expression| {
            let mut symbol = ptr::null();
            // SAFETY: on success `symbol` is a string that lives as long as the program.
            unsafe {
                check(sys::nvrtcGetLoweredName(self.0, expression, &mut symbol))?;
                Ok(CStr::from_ptr(symbol).to_string_lossy().into_owned())
            }
        });
        Ok(Output {
            lowered: lowered.collect::<Result<_, String>>()?,
            ptx: self.text(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)?,
            cubin: match wants_cubin {
                true => self.bytes(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)?,
                false => Vec::new(),
            },
        })
    }

    /// `get_size` and `get_bytes` must be a pair.
    fn bytes(&self, get_size: GetSize, get_bytes: GetBytes) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the program is live, and the buffer has the size that NVRTC asks for.
        unsafe {
            check(get_size(self.0, &mut size))?;
            let mut bytes = vec![0u8; size];
            check(get_bytes(self.0, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }

    fn text(&self, get_size: GetSize, get_bytes: GetBytes) -> Result<String, String> {
        let bytes = self.bytes(get_size, get_bytes)?;
        Ok(String::from_utf8_lossy(&bytes)
            .trim_end_matches('\0')
            .into())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is live, and nothing borrowed from it is left.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}
