//! Choosing the best form of a module, and giving it to the driver.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::CUjit_option::{
    CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
};

use super::context::{Context, Shared};
use super::driver::cu;
use super::module::{Contents, CudaModule, Loaded};
use crate::compile::{nvrtc, ptx};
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
) -> Result<CudaModule> {
    let mut ranked: Vec<(u8, &Form)> = forms
        .iter()
        .filter_map(|form| match form {
            Form::Cubin(_) => Some((0, form)),
            Form::Fatbin(_) => Some((1, form)),
            Form::Cuda(_) => Some((2, form)),
            Form::Ptx(_) => Some((3, form)),
            _ => None,
        })
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);

    let mut passed_over: Option<Error> = None;
    for (_, form) in ranked {
        let error = match Image::of(form, device) {
            Ok(image) => match load(context, device, &image.bytes) {
                Ok(loaded) => {
                    return CudaModule::new(loaded, image.contents, device.limits.shared_bytes);
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::Compile | ErrorKind::Unsupported) =>
                {
                    error
                }
                Err(error) => return Err(error),
            },
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            Err(error) => return Err(error),
        };
        tracing::debug!(?form, %error, "passing over a form of the module");
        passed_over = Some(match passed_over {
            Some(earlier) => error.during(format!("{earlier}; and of the next form")),
            None => error,
        });
    }
    Err(passed_over.unwrap_or_else(|| Form::none_runs(forms, "CUDA C, PTX, a cubin or a fatbin")))
}

/// What the driver is given, with its kernels and variables where the form tells of them.
struct Image<'a> {
    bytes: Cow<'a, [u8]>,
    contents: Option<Contents>,
}

impl<'a> Image<'a> {
    fn of(form: &'a Form, device: &DeviceDescription) -> Result<Self> {
        // The driver tells forms apart by their first bytes, and is given no length.
        let binary = |bytes: &'a [u8], magic| match bytes.starts_with(magic) {
            true => Ok(Self {
                bytes: bytes.into(),
                contents: None,
            }),
            false => Err(Error::invalid(format!(
                "the image does not begin as {form:?} does"
            ))),
        };
        match form {
            Form::Cubin(bytes) => binary(bytes, ELF_MAGIC),
            Form::Fatbin(bytes) => binary(bytes, FATBIN_MAGIC),
            Form::Cuda(source) => {
                let capability = device.compute_capability.unwrap_or_default();
                let nvrtc::Compiled {
                    image,
                    kernels,
                    globals,
                } = nvrtc::compile(source, capability)?;
                Ok(Self {
                    bytes: image.into(),
                    contents: Some(Contents { kernels, globals }),
                })
            }
            Form::Ptx(text) => {
                let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
                if !text.trim_start().starts_with(['/', '.', '#']) || text.contains('\0') {
                    let message = "the text is not PTX, which begins with `.version` or a comment and has no NUL";
                    return Err(Error::new(ErrorKind::Compile, message));
                }
                let contents = Contents {
                    kernels: ptx::kernels(text),
                    globals: ptx::globals(text),
                };
                Ok(Self {
                    bytes: [text.as_bytes(), &[0]].concat().into(),
                    contents: Some(contents),
                })
            }
            _ => unreachable!("only ranked forms are prepared"),
        }
    }
}

fn load(context: &'static Context, device: &DeviceDescription, image: &[u8]) -> Result<Loaded> {
    let mut log = vec![0u8; JIT_LOG_BYTES + 1];
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), JIT_LOG_BYTES as *mut c_void];
    let mut raw = null_mut();
    context.bind()?;
    // SAFETY: PTX ends in a NUL, and whoever gave a binary image has vouched for it. The log has
    // the stated size.
    let loaded = unsafe {
        cu!(cuModuleLoadDataEx(
            &mut raw,
            image.as_ptr().cast(),
            2,
            options.as_mut_ptr(),
            values.as_mut_ptr()
        ))
    };
    loaded.map(|()| Loaded { context, raw: Shared(raw) }).map_err(|failure| {
        let (major, minor) = context.driver.version();
        let (sm_major, sm_minor) = device.compute_capability.unwrap_or_default();
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let message = format!("{failure} (the driver is of CUDA {major}.{minor}, the GPU is sm_{sm_major}{sm_minor})\n{log}");
        Error::new(failure.kind(), message.trim_end())
    })
}
