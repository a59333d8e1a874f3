//! A checked layer over NVRTC's C interface.
//!
//! cudarc opens one library, by a name that depends on the build. Here the driver and the GPU decide
//! which one serves, so each has its own table of functions.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{fmt, ptr};

use crate::error::{Error, ErrorKind};
use crate::exit;
use crate::library::{self, NotOpened};
use crate::lock;
use crate::shortage::error_or_shortage;

/// An `nvrtcResult`.
type Status = c_int;
const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 1;
const INVALID_OPTION: Status = 5;
const COMPILATION: Status = 6;

type Handle = *mut c_void;
type Text = *const c_char;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> Status;
type GetBytes = unsafe extern "C" fn(Handle, *mut c_char) -> Status;
type FlowCallback = extern "C" fn(*mut c_void, *mut c_void) -> c_int;

/// The prototypes of `nvrtc.h`.
#[derive(Debug)]
struct Functions {
    describe: unsafe extern "C" fn(Status) -> Text,
    create:
        unsafe extern "C" fn(*mut Handle, Text, Text, c_int, *const Text, *const Text) -> Status,
    destroy: unsafe extern "C" fn(*mut Handle) -> Status,
    add_expression: unsafe extern "C" fn(Handle, Text) -> Status,
    compile: unsafe extern "C" fn(Handle, c_int, *const Text) -> Status,
    lowered_name: unsafe extern "C" fn(Handle, Text, *mut Text) -> Status,
    log: (GetSize, GetBytes),
    ptx: (GetSize, GetBytes),
    cubin: (GetSize, GetBytes),
    /// From NVRTC 12.8 on.
    set_flow_callback: Option<unsafe extern "C" fn(Handle, FlowCallback, *mut c_void) -> Status>,
    /// From NVRTC 13.3 on.
    install_headers: Option<unsafe extern "C" fn(Text, c_uint, *mut Text) -> Status>,
}

/// NVRTC asks this between the steps of a compile, and stops at a 1.
extern "C" fn is_stopped(flag: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: `compile` passes a flag that outlives the program.
    c_int::from(unsafe { &*flag.cast::<AtomicBool>() }.load(Relaxed))
}

/// A library that is loaded and complete. It prints as its version and its path.
#[derive(Debug)]
pub(super) struct Nvrtc {
    /// With no link in it, so that the rest of its installation is beside it.
    pub(super) path: PathBuf,
    pub(super) version: (u32, u32),
    /// The architectures that it can target: 90 for `sm_90`.
    pub(super) archs: Vec<u32>,
    /// The path by which it was found.
    shown: PathBuf,
    functions: Functions,
}

/// Everything that one compile is given.
#[derive(Clone, Debug, Default)]
pub(super) struct Request {
    pub(super) name: String,
    pub(super) text: String,
    /// As name and text.
    pub(super) headers: Vec<(String, String)>,
    pub(super) options: Vec<String>,
    pub(super) expressions: Vec<String>,
    pub(super) wants_cubin: bool,
    /// Once it is set, the compile ends after its current step.
    pub(super) stop: Arc<AtomicBool>,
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
    /// The library in `file`; `None` if there is no such file. Only success is remembered.
    pub(super) fn open(file: &Path) -> Result<Option<&'static Self>, String> {
        static OPENED: Mutex<BTreeMap<PathBuf, &'static Nvrtc>> = Mutex::new(BTreeMap::new());
        if let Some(nvrtc) = lock(&OPENED).get(file) {
            return Ok(Some(nvrtc));
        }
        let path = file.to_owned();
        let loaded =
            exit::run_protected(move || Self::load(&path)).map_err(|error| error.to_string())?;
        let loaded =
            loaded.map_err(|cause| format!("{} does not load ({cause})", file.display()))?;
        Ok(loaded.map(|nvrtc| {
            let mut opened = lock(&OPENED);
            *opened
                .entry(file.to_owned())
                .or_insert_with(|| Box::leak(Box::new(nvrtc)))
        }))
    }

    fn load(file: &Path) -> Result<Option<Self>, String> {
        let library = match library::open_file(file) {
            Ok(library) => library,
            Err(NotOpened::Absent(_)) => return Ok(None),
            Err(NotOpened::Broken(cause)) => return Err(cause),
        };
        macro_rules! require {
            ($name:literal) => {
                library::find(library, $name).ok_or(concat!("it lacks `", $name, "`"))?
            };
        }
        type GetNumbers = unsafe extern "C" fn(*mut c_uint) -> Status;
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: each type is its function's prototype in `nvrtc.h`, and each pointer is to as many
        // integers as NVRTC writes.
        let (functions, archs) = unsafe {
            let version: unsafe extern "C" fn(*mut c_uint, *mut c_uint) -> Status =
                require!("nvrtcVersion");
            let count_archs: GetNumbers = require!("nvrtcGetNumSupportedArchs");
            let list_archs: GetNumbers = require!("nvrtcGetSupportedArchs");
            let functions = Functions {
                describe: require!("nvrtcGetErrorString"),
                create: require!("nvrtcCreateProgram"),
                destroy: require!("nvrtcDestroyProgram"),
                add_expression: require!("nvrtcAddNameExpression"),
                compile: require!("nvrtcCompileProgram"),
                lowered_name: require!("nvrtcGetLoweredName"),
                log: (
                    require!("nvrtcGetProgramLogSize"),
                    require!("nvrtcGetProgramLog"),
                ),
                ptx: (require!("nvrtcGetPTXSize"), require!("nvrtcGetPTX")),
                cubin: (require!("nvrtcGetCUBINSize"), require!("nvrtcGetCUBIN")),
                set_flow_callback: library::find(library, "nvrtcSetFlowCallback"),
                install_headers: library::find(library, "nvrtcInstallBundledHeaders"),
            };
            functions.check(version(&mut major, &mut minor))?;
            functions.check(count_archs(&mut count))?;
            let mut archs = vec![0; count as usize];
            functions.check(list_archs(archs.as_mut_ptr()))?;
            (functions, archs)
        };
        let found = library::file_of(library, "nvrtcVersion").ok_or("its file cannot be found")?;
        let path = found.canonicalize().map_err(|error| error.to_string())?;
        // NVRTC opens this by name, and not every build of it looks beside itself. If it is not
        // there, a compile says so.
        let _ = library::open_file(
            &path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}")),
        );
        Ok(Some(Self {
            shown: if file.is_absolute() {
                file.to_owned()
            } else {
                found
            },
            path,
            version: (major, minor),
            archs,
            functions,
        }))
    }

    /// Has `folder` hold the headers that this NVRTC carries, and says whether it does.
    pub(super) fn unpack_headers(&self, folder: &Path) -> bool {
        let path = CString::new(folder.as_os_str().as_bytes()).ok();
        let Some((install, path)) = self.functions.install_headers.zip(path) else {
            return false;
        };
        // SAFETY: the path ends in a NUL, and the log is optional. With no flags it keeps what is
        // there already, and takes a lock against other processes.
        let status =
            exit::run_protected(move || unsafe { install(path.as_ptr(), 0, ptr::null_mut()) });
        status.is_ok_and(|status| status == SUCCESS)
    }

    pub(super) fn compile(&self, request: &Request) -> Result<Output, Failure> {
        let functions = &self.functions;
        let failed = |kind, cause: String| {
            Failure::Broken(error_or_shortage(
                kind,
                format!("{self} failed: {}", cause.trim_end()),
            ))
        };
        let broken = |cause| failed(ErrorKind::Unavailable, cause);
        let program = Program::create(functions, request).map_err(broken)?;
        if let Some(set) = functions.set_flow_callback {
            let flag = Arc::as_ptr(&request.stop).cast_mut().cast();
            // SAFETY: the program is live, and the request outlives it. If the call fails, a compile
            // that should stop only runs on.
            unsafe { set(program.handle, is_stopped, flag) };
        }
        let expressions = Strings::new(&request.expressions);
        for &expression in &expressions.pointers {
            // SAFETY: the program is live and the string ends in a NUL.
            let status = unsafe { (functions.add_expression)(program.handle, expression) };
            functions.check(status).map_err(broken)?;
        }
        let options = Strings::new(&request.options);
        // SAFETY: the program is live, and the count is that of the array.
        let status =
            unsafe { (functions.compile)(program.handle, options.len(), options.as_ptr()) };
        if let Err(cause) = functions.check(status) {
            let log = program.text(functions.log).unwrap_or_default();
            let kind = match status {
                COMPILATION => return Err(Failure::Rejected(log)),
                INVALID_OPTION => ErrorKind::InvalidArgument,
                OUT_OF_MEMORY => ErrorKind::OutOfMemory,
                _ => ErrorKind::Unavailable,
            };
            return Err(failed(kind, format!("{cause}\n{log}")));
        }
        let output = program
            .output(&expressions, request.wants_cubin)
            .map_err(broken)?;
        if output.ptx.is_empty() || request.wants_cubin && output.cubin.is_empty() {
            let cause = "with these options it makes no code that a driver can load";
            return Err(failed(ErrorKind::InvalidArgument, cause.to_owned()));
        }
        Ok(output)
    }
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.version;
        write!(f, "NVRTC {major}.{minor} ({})", self.shown.display())
    }
}

impl Functions {
    fn check(&self, status: Status) -> Result<(), String> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: NVRTC describes any status with a static string, and its stub with null.
        let text = unsafe {
            (self.describe)(status)
                .as_ref()
                .map(|text| CStr::from_ptr(text))
        };
        Err(text
            .unwrap_or(c"an unknown error")
            .to_string_lossy()
            .into_owned())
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

struct Program<'a> {
    functions: &'a Functions,
    handle: Handle,
}

impl<'a> Program<'a> {
    fn create(functions: &'a Functions, request: &Request) -> Result<Self, String> {
        let main = Strings::new([&request.text, &request.name]);
        let names = Strings::new(request.headers.iter().map(|(name, _)| name));
        let texts = Strings::new(request.headers.iter().map(|(_, text)| text));
        let mut handle = ptr::null_mut();
        // SAFETY: the strings outlive the call, which copies them, and both arrays have the count.
        functions.check(unsafe {
            (functions.create)(
                &mut handle,
                main.pointers[0],
                main.pointers[1],
                texts.len(),
                texts.as_ptr(),
                names.as_ptr(),
            )
        })?;
        Ok(Self { functions, handle })
    }

    fn output(&self, expressions: &Strings, wants_cubin: bool) -> Result<Output, String> {
        let functions = self.functions;
        let lowered = expressions.pointers.iter().map(|&expression| {
            let mut symbol = ptr::null();
            // SAFETY: on success `symbol` is a string that lives as long as the program.
            unsafe {
                functions.check((functions.lowered_name)(
                    self.handle,
                    expression,
                    &mut symbol,
                ))?;
                Ok(CStr::from_ptr(symbol).to_string_lossy().into_owned())
            }
        });
        Ok(Output {
            lowered: lowered.collect::<Result<_, String>>()?,
            ptx: self.text(functions.ptx)?,
            cubin: match wants_cubin {
                true => self.bytes(functions.cubin)?,
                false => Vec::new(),
            },
        })
    }

    fn bytes(&self, (get_size, get_bytes): (GetSize, GetBytes)) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the program is live, and the buffer has the size that NVRTC asks for.
        unsafe {
            self.functions.check(get_size(self.handle, &mut size))?;
            let mut bytes = vec![0u8; size];
            if size > 0 {
                self.functions
                    .check(get_bytes(self.handle, bytes.as_mut_ptr().cast()))?;
            }
            Ok(bytes)
        }
    }

    fn text(&self, getters: (GetSize, GetBytes)) -> Result<String, String> {
        let bytes = self.bytes(getters)?;
        Ok(String::from_utf8_lossy(&bytes)
            .trim_end_matches('\0')
            .into())
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is live, and nothing borrowed from it is left.
        unsafe { (self.functions.destroy)(&mut self.handle) };
    }
}
