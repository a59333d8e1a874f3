//! Choosing the best form of a module, and finding its kernels.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cuda_c::mangling;

use super::build::{self, Built};
use super::context::Context;
use super::kernel::{Arguments, OpenClFunction};
use super::layout::{self, Layout};
use super::signature::{self, Declared, Passing};
use crate::backend::{Function, Program, no_such_kernel};
use crate::threads::{DropOnWorker, lock};
use crate::types::description::DeviceDescription;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::Form;
use crate::types::kind::PlatformKind;
use crate::types::signature::KernelInfo;

pub(super) struct OpenClModule {
    built: DropOnWorker<Built>,
    /// Only the names are filled in. A kernel's signature is queried when it is looked up.
    kernels: Vec<KernelInfo>,
    /// What the compiler was given, unless the module is from a binary.
    text: Option<String>,
    /// The types that the compiler has been asked about.
    layouts: Mutex<HashMap<String, Option<Layout>>>,
    /// The device's limit on a block's local memory.
    max_shared_bytes: u32,
}

impl OpenClModule {
    /// Loads the first binary that the driver accepts, or else the first source.
    pub(super) fn load(
        context: &'static Context,
        device: &DeviceDescription,
        forms: &[Form],
    ) -> Result<Self> {
        let mut passed_over: Option<Error> = None;
        let after = |earlier: Option<Error>, error: Error| match earlier {
            Some(earlier) => error.during(format!("{earlier}; and of the next form")),
            None => error,
        };
        for form in forms {
            let Form::OpenClBinary(binary) = form else {
                continue;
            };
            // SAFETY: whoever made the form has vouched for it.
            match unsafe { Built::from_binary(context, binary) } {
                Ok(built) => return Self::new(built, None, device),
                Err(error) if error.kind() == ErrorKind::DeviceLost => return Err(error),
                Err(error) => {
                    tracing::debug!(?form, %error, "passing over a form of the module");
                    passed_over = Some(after(passed_over, error));
                }
            }
        }
        // Compiling for an FPGA takes hours, and its driver has no compiler.
        let (compiles, needs) = match device.kind {
            PlatformKind::OpenClAltera => (false, "an OpenCL binary"),
            PlatformKind::OpenCl => (true, "OpenCL C or an OpenCL binary"),
            PlatformKind::Cuda | PlatformKind::Host | PlatformKind::Mock => {
                unreachable!("the device is of an OpenCL platform")
            }
        };
        let source = forms.iter().find_map(|form| match form {
            Form::OpenCl(source) if compiles => Some(source),
            _ => None,
        });
        let Some(source) = source else {
            return Err(passed_over.unwrap_or_else(|| Form::none_runs(forms, needs)));
        };
        let text = build::prepare(source, context.is_cpu)?;
        let built = Built::from_text(context, &text).map_err(|error| after(passed_over, error))?;
        Self::new(built, Some(text), device)
    }

    fn new(built: Built, text: Option<String>, device: &DeviceDescription) -> Result<Self> {
        let names = built.kernel_names()?;
        let describe = |name: &String| mangling::describe(name, None);
        Ok(Self {
            built: DropOnWorker::new(built),
            kernels: names.iter().map(describe).collect(),
            text,
            layouts: Mutex::default(),
            max_shared_bytes: device.limits.shared_bytes,
        })
    }

    /// The layout of each parameter's value or pointee, where it can be had.
    fn layouts(&self, declared: &[Declared]) -> Vec<Option<Layout>> {
        let mut known = lock(&self.layouts);
        let unknown = |only_values: bool| -> Vec<&str> {
            let wanted = declared.iter();
            wanted
                .filter(|param| !only_values || param.passing == Passing::Value)
                .filter_map(|param| param.type_name.as_deref())
                .filter(|name| Layout::built_in(name).is_none() && !known.contains_key(*name))
                .collect()
        };
        // A pointee may be an incomplete type, which must not cost the values their check.
        let mut attempts = vec![unknown(false), unknown(true)];
        attempts.dedup();
        for names in attempts.iter().filter(|names| !names.is_empty()) {
            let Some(text) = &self.text else { break };
            known.extend(names.iter().map(|&name| (name.to_owned(), None)));
            match layout::measure(self.built.context, text, names) {
                Ok(layouts) => {
                    let pairs = names.iter().zip(layouts);
                    known.extend(pairs.map(|(&name, layout)| (name.to_owned(), layout)));
                    break;
                }
                Err(error) => tracing::debug!(?names, %error, "types go unchecked"),
            }
        }
        let layout = |param: &Declared| {
            let name = param.type_name.as_deref()?;
            Layout::built_in(name).or_else(|| *known.get(name)?)
        };
        declared.iter().map(layout).collect()
    }
}

impl Program for OpenClModule {
    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn Function>> {
        let found = self.kernels.iter().find(|kernel| kernel.symbol == name);
        let mut info = (found.cloned()).ok_or_else(|| no_such_kernel(self.kernels.iter()))?;
        let (context, kernel) = (self.built.context, self.built.kernel(name)?);
        let (max_threads, static_bytes) = signature::resources(context, &kernel)?;
        let declared = signature::declarations(&kernel)?;
        let params = declared.iter().zip(self.layouts(&declared));
        info.params = Some(params.filter_map(|(of, layout)| of.param(layout)).collect());
        info.required_block = signature::required_block(context, &kernel)?;
        let required = info
            .required_block
            .map(|axes| axes.into_iter().fold(1, u32::saturating_mul));
        info.max_threads = Some(max_threads.min(required.unwrap_or(u32::MAX)));
        info.static_shared_bytes = Some(static_bytes);
        Ok(Arc::new(OpenClFunction {
            context,
            info,
            passing: declared.iter().map(|param| param.passing).collect(),
            max_shared_bytes: self.max_shared_bytes.saturating_sub(static_bytes),
            variants: Default::default(),
            kernel: DropOnWorker::new(Mutex::new(Arguments::new(kernel, declared.len()))),
        }))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        self.built.binary()
    }
}
