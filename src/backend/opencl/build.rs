//! Building a program, from source or from a binary.

use std::ffi::{CStr, CString};
use std::fmt::Write;
use std::ptr::null_mut;

use opencl3::kernel::{create_kernel, release_kernel};
use opencl3::program::*;

use super::Handle;
use super::context::Context;
use super::exit::hold_exit;
use super::status::Status;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::OpenClSource;

/// Warnings are off because some compilers count them on the process's standard error.
const OPTIONS: &CStr = c"-cl-kernel-arg-info -w";

/// The words with which source can make a loader run its code, with no launch.
///
/// A CPU driver loads what it compiles into this process; PoCL does so even to give a binary.
/// These are poisoned in the compiler's own preprocessor, so no macro or header gets around it.
const RUNS_ON_LOAD: &str = "constructor __constructor__ destructor __destructor__ ifunc __ifunc__ \
    section __section__ asm __asm __asm__ _init _fini redefine_extname";

/// A program that has been built for one device. Dropping it may block.
pub(super) struct Built {
    pub(super) context: &'static Context,
    raw: Handle,
}

/// A kernel object, which keeps its program alive. Dropping it may block.
pub(super) struct KernelObject(pub(super) Handle);

impl Built {
    /// `text` comes from [`prepare`].
    pub(super) fn from_text(context: &'static Context, text: &str) -> Result<Self> {
        let raw = create_program_with_source(context.raw.0, &[text]);
        Self::build(context, raw.of("clCreateProgramWithSource")?)
    }

    /// # Safety
    /// `binary` keeps the promise of `ModuleSpec::opencl_binary`.
    pub(super) unsafe fn from_binary(context: &'static Context, binary: &[u8]) -> Result<Self> {
        if binary.is_empty() {
            return Err(Error::invalid("the OpenCL binary is empty"));
        }
        let device = [context.device.0];
        // SAFETY: the caller's promise; there is one binary for the one device.
        let raw =
            hold_exit(|| unsafe { create_program_with_binary(context.raw.0, &device, &[binary]) });
        Self::build(context, raw.of("clCreateProgramWithBinary")?)
    }

    fn build(context: &'static Context, raw: cl_program) -> Result<Self> {
        let (device, program) = (context.device.0, Handle(raw));
        let program = Self {
            context,
            raw: program,
        };
        let built = hold_exit(|| build_program(raw, &[device], OPTIONS, None, null_mut()));
        let Err(error) = built.of("clBuildProgram") else {
            return Ok(program);
        };
        let log = get_program_build_info(raw, device, CL_PROGRAM_BUILD_LOG);
        let log = log.map(String::from).unwrap_or_default();
        let mut message = format!("{error}\n{}", log.trim()).trim_end().to_owned();
        if context.is_cpu && log.contains("poisoned identifier") {
            message += "\nnote: source for a CPU could run code as it loads with these words, so it may not use them: ";
            message += RUNS_ON_LOAD;
        }
        Err(Error::new(error.kind(), message))
    }

    pub(super) fn kernel_names(&self) -> Result<Vec<String>> {
        let names = get_program_info(self.raw.0, CL_PROGRAM_KERNEL_NAMES);
        let names = String::from(names.of("clGetProgramInfo")?);
        let names = names.split(';').map(str::trim);
        Ok(names.filter(|n| !n.is_empty()).map(Into::into).collect())
    }

    pub(super) fn kernel(&self, name: &str) -> Result<KernelObject> {
        let name = CString::new(name).map_err(|_| Error::invalid("the name has a NUL"))?;
        let raw = create_kernel(self.raw.0, &name).of("clCreateKernel")?;
        Ok(KernelObject(Handle(raw)))
    }

    pub(super) fn binary(&self) -> Result<Vec<u8>> {
        let binaries = hold_exit(|| get_program_info(self.raw.0, CL_PROGRAM_BINARIES));
        // Some drivers list every device of the context, and some only the one that was built for.
        let mut binaries = binaries.of("clGetProgramInfo")?.to_vec_vec_uchar();
        binaries.retain(|binary| !binary.is_empty());
        let none = || Error::new(ErrorKind::Unsupported, "the driver gives no binary");
        binaries.pop().ok_or_else(none)
    }
}

impl Drop for Built {
    fn drop(&mut self) {
        // SAFETY: the reference is ours. A failure only leaks.
        let _ = hold_exit(|| unsafe { release_program(self.raw.0) });
    }
}

impl Drop for KernelObject {
    fn drop(&mut self) {
        // SAFETY: likewise. The last kernel of a program frees that too.
        let _ = hold_exit(|| unsafe { release_kernel(self.0.0) });
    }
}

/// The text to give the compiler. Macros go in as lines of it, since drivers split their options
/// at spaces and disagree on quoting.
pub(super) fn prepare(source: &OpenClSource, is_cpu: bool) -> Result<String> {
    let OpenClSource { name, defines, .. } = source;
    let body = source.text.trim_start_matches('\u{feff}');
    if let Some(at) = body.find('\0') {
        let line = body[..at].matches('\n').count() + 1;
        let message = format!("{name}:{line}: the source has a NUL");
        return Err(Error::new(ErrorKind::Compile, message));
    }
    let mut text = String::new();
    if is_cpu {
        let _ = writeln!(text, "#pragma GCC poison {RUNS_ON_LOAD}");
    }
    for define @ (name, value) in defines {
        cuda_c::macro_option(define).map_err(Error::from_compiler)?;
        let _ = writeln!(text, "#define {name} {value}");
    }
    let name = name.replace(char::is_control, " ");
    let name = name.replace('\\', "\\\\").replace('"', "\\\"");
    let _ = write!(text, "#line 1 \"{name}\"\n{body}\n\n");
    Ok(text)
}
