//! Choosing the best form of a module, and giving it to the driver.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cuda_c::{cubin, nvrtc, ptx};
use cudarc::driver::sys::CUjit_option::{
    CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_GENERATE_LINE_INFO,
    CU_JIT_MAX_REGISTERS,
};

use super::context::{Context, Shared};
use super::driver::cu;
use super::module::{Contents, CudaModule, Loaded};
use crate::threads::Interest;
use crate::types::description::DeviceDescription;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::Form;

const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = &0xBA55_ED50_u32.to_le_bytes();
const JIT_LOG_BYTES: usize = 16 << 10;

/// Loads the form that is closest to machine code, passing over those that this GPU, this driver or
/// this installation cannot use. Source comes before PTX because it tells more about its kernels.
pub(super) fn best(
    context: &'static Context,
    device: &DeviceDescription,
    forms: &[Form],
    interest: &Interest,
) -> Result<CudaModule> {
    let mut ranked: Vec<(u8, &Form)> = forms
        .iter()
        .filter_map(|form| match form {
            Form::Cubin(_) => Some((0, form)),
            Form::Fatbin(_) => Some((1, form)),
            Form::Cuda(_) => Some((2, form)),
            Form::Ptx(_) => Some((3, form)),
            Form::OpenCl(_) | Form::OpenClBinary(_) | Form::Rust(_) => None,
        })
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);

    let mut passed_over: Option<Error> = None;
    for (_, form) in ranked {
        let error = match Image::of(form, context, device, interest) {
            Ok(image) => match load(context, device, &image) {
                Ok(loaded) => {
                    return CudaModule::new(loaded, image.contents, device);
                }
                Err(error)
                    if error.is_platform_limitation() || error.kind() == ErrorKind::Compile =>
                {
                    error
                }
                Err(error) => return Err(error),
            },
            Err(error) if error.is_platform_limitation() => error,
            Err(error) => return Err(error),
        };
        tracing::debug!(?form, %error, "passing over a form of the module");
        passed_over = Some(error.after(passed_over, "and of the next form"));
    }
    Err(passed_over.unwrap_or_else(|| Form::none_runs(forms, "CUDA C, PTX, a cubin or a fatbin")))
}

/// The bytes to give to the driver, and what is known about them before the load.
struct Image<'a> {
    bytes: Cow<'a, [u8]>,
    contents: Contents,
    /// The NVRTC that compiled the image, if the form was source.
    compiler: Option<String>,
    jit: nvrtc::JitOptions,
}

impl<'a> Image<'a> {
    fn of(
        form: &'a Form,
        context: &Context,
        device: &DeviceDescription,
        interest: &Interest,
    ) -> Result<Self> {
        // The driver tells forms apart by their first bytes, and is given no length.
        let binary = |bytes: &'a [u8], magic, prints| match bytes.starts_with(magic) {
            true => Ok(Self {
                contents: Contents {
                    is_binary: true,
                    prints,
                    required_blocks: cubin::required_blocks(bytes),
                    ..Contents::default()
                },
                bytes: bytes.into(),
                compiler: None,
                jit: Default::default(),
            }),
            false => Err(Error::invalid(format!(
                "the image does not begin as {form:?} does"
            ))),
        };
        let listed = |bytes: Vec<u8>, kernels, globals| Self {
            contents: Contents {
                kernels,
                globals,
                prints: calls_printf(&bytes),
                ..Contents::default()
            },
            bytes: bytes.into(),
            compiler: None,
            jit: Default::default(),
        };
        match form {
            Form::Cubin(bytes) => binary(bytes, ELF_MAGIC, calls_printf(bytes)),
            // A fatbin may be compressed, so it is assumed to print.
            Form::Fatbin(bytes) => binary(bytes, FATBIN_MAGIC, true),
            Form::Cuda(source) => {
                let gpu = nvrtc::Gpu {
                    driver: context.driver.version(),
                    capability: device.compute_capability.unwrap_or_default(),
                };
                let made = nvrtc::compile(source, gpu, &|| interest.is_alive())
                    .map_err(Error::from_compiler)?;
                Ok(Self {
                    compiler: Some(made.compiler),
                    jit: made.jit,
                    ..listed(made.image, made.kernels, made.globals)
                })
            }
            Form::Ptx(whole) => {
                let text = whole.trim_start_matches('\u{feff}').trim_end_matches('\0');
                if !text.trim_start().starts_with(['/', '.', '#']) || text.contains('\0') {
                    let message = "the text is not PTX, which begins with `.version` or a comment and has no NUL";
                    return Err(Error::new(ErrorKind::Compile, message));
                }
                let bytes = [text.as_bytes(), &[0]].concat();
                let mut image = listed(bytes, ptx::kernels(text), ptx::globals(text));
                image.contents.ptx = Some(whole.clone());
                Ok(image)
            }
            Form::OpenCl(_) | Form::OpenClBinary(_) | Form::Rust(_) => {
                unreachable!("only ranked forms are prepared")
            }
        }
    }
}

/// Both PTX and a cubin name the function that `printf` becomes.
fn calls_printf(image: &[u8]) -> bool {
    const NAME: &[u8] = b"vprintf";
    image.windows(NAME.len()).any(|window| window == NAME)
}

fn load(
    context: &'static Context,
    device: &DeviceDescription,
    image: &Image<'_>,
) -> Result<Loaded> {
    let mut log = vec![0u8; JIT_LOG_BYTES + 1];
    let mut options = vec![CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = vec![log.as_mut_ptr().cast(), JIT_LOG_BYTES as *mut c_void];
    for (option, number) in [
        (CU_JIT_MAX_REGISTERS, image.jit.max_registers),
        (CU_JIT_GENERATE_LINE_INFO, image.jit.line_info.then_some(1)),
    ] {
        if let Some(number) = number {
            options.push(option);
            values.push(number as usize as *mut c_void);
        }
    }
    let mut raw = null_mut();
    context.bind()?;
    // SAFETY: PTX ends in a NUL, and whoever gave a binary image has vouched for it. The log has
    // the stated size.
    let loaded = unsafe {
        cu!(cuModuleLoadDataEx(
            &mut raw,
            image.bytes.as_ptr().cast(),
            options.len() as u32,
            options.as_mut_ptr(),
            values.as_mut_ptr()
        ))
    };
    loaded.map(|()| Loaded { context, raw: Shared(raw) }).map_err(|failure| {
        let (major, minor) = context.driver.version();
        let (sm_major, sm_minor) = device.compute_capability.unwrap_or_default();
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let compiler = image.compiler.as_ref().map(|nvrtc| format!(", the code is from {nvrtc}")).unwrap_or_default();
        let message = format!("{failure} (the driver is of CUDA {major}.{minor}, the GPU is sm_{sm_major}{sm_minor}{compiler})\n{log}");
        Error::from(failure).recast(failure.kind(), message.trim_end().to_owned())
    })
}
