//! A module on Mock: what Host can run of it, and the test's stand-ins for the rest.

use std::sync::Arc;

use cuda_c::mangling::same_name;
use cuda_c::source::Text;

use super::script::Script;
use crate::backend::host::{HostDevice, HostFunction, HostProgram, Origin, resident_blocks};
use crate::backend::{Function, Program, find_kernel, no_such_kernel};
use crate::threads::Interest;
use crate::types::dims::LaunchShape;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::{Form, RustForm};
use crate::types::signature::KernelInfo;

pub(super) struct MockProgram {
    script: Arc<Script>,
    /// The module as Host has loaded it, or why Host could not.
    runnable: Result<Arc<HostProgram>>,
    /// The kernels that its PTX or its source declares.
    declared: Vec<KernelInfo>,
    /// Whether `declared` is from PTX, and so has every kernel.
    has_ptx: bool,
    /// The kernels that the test has replaced, by name, newest first. `None` means a skipped one.
    replaced: Vec<(String, Option<Arc<RustForm>>)>,
}

impl MockProgram {
    pub(super) fn load(
        host: &HostDevice,
        forms: &[Form],
        script: Arc<Script>,
        interest: &Interest,
    ) -> Result<Self> {
        let mut replaced = script.stand_ins();
        replaced.retain(|(name, _)| forms.iter().any(|form| may_have(form, name)));
        replaced.reverse();
        let runnable = host.program(forms, interest).map_err(with_ways_out);
        let has_ptx = forms.iter().any(|form| matches!(form, Form::Ptx(_)));
        let declared = match &runnable {
            Ok(host) if host.origin() == Some(Origin::Ptx) => host.listed().to_vec(),
            Ok(_) if !has_ptx => Vec::new(),
            _ => HostProgram::declared_in(forms),
        };
        script.note_kernels(
            runnable
                .iter()
                .flat_map(HostProgram::kernels)
                .chain(&declared),
        );
        if let (Err(error), true) = (&runnable, replaced.is_empty()) {
            return Err(error.clone());
        }
        // Nothing lists all the kernels of such a module, so it is taken to have those replaced.
        if runnable.is_err() && !has_ptx {
            let assumed = |(name, _): &(String, _)| KernelInfo::named(name.clone());
            script.note_kernels(&Vec::from_iter(replaced.iter().map(assumed)));
        }
        Ok(Self {
            script,
            runnable: runnable.map(Arc::new),
            declared,
            has_ptx,
            replaced,
        })
    }

    /// Describes the kernel as the module declares it. Fails if the module is known not to have it.
    fn describe(&self, name: &str, found: &Result<Arc<dyn Function>>) -> Result<KernelInfo> {
        let host = self.runnable.as_deref().ok();
        let listed = host.map_or(&[][..], HostProgram::listed);
        // A stand-in for a kernel of a fatbin is launched by its own signature.
        let of_code = |info: &KernelInfo| match host.and_then(HostProgram::origin) {
            Some(Origin::Fatbin) => KernelInfo {
                symbol: info.symbol.clone(),
                ..KernelInfo::named(info.name.clone())
            },
            _ => info.clone(),
        };
        let error = match (found, find_kernel(listed, name)) {
            (Ok(function), _) if function.as_rust().is_some() => {
                return Ok(function.info().clone());
            }
            (Ok(function), _) => return Ok(of_code(function.info())),
            // The kernel needs an instruction that the PTX engine lacks.
            (Err(error), Ok(Some(at))) if error.kind() != ErrorKind::InvalidArgument => {
                return Ok(of_code(&listed[at]));
            }
            (Err(error), _) => error,
        };
        let declared = |name| {
            find_kernel(&self.declared, name).map(|at| at.map(|at| self.declared[at].clone()))
        };
        if self.has_ptx {
            return declared(name)?.ok_or_else(|| no_such_kernel(self.declared.iter()));
        }
        // A fatbin's PTX need not have every kernel that its machine code has.
        let is_replaced = (self.replaced.iter()).any(|(replaced, _)| same_name(replaced, name));
        if host.is_some_and(|host| !(is_replaced && host.origin() == Some(Origin::Fatbin))) {
            return Err(error.clone());
        }
        // Source that was not compiled has a template in place of its instances, may have two
        // definitions under `#if`, and may hide a kernel in a macro.
        let named = KernelInfo::named(name.to_owned());
        Ok(match declared(name.split('<').next().unwrap_or(name)) {
            Ok(Some(kernel)) => KernelInfo {
                params: kernel.params,
                max_threads: kernel.max_threads,
                ..named
            },
            Ok(None) | Err(_) => named,
        })
    }
}

/// Adds to the error of something that Host cannot run how a test can do without it.
fn with_ways_out(error: Error) -> Error {
    const WAYS_OUT: &str = "before the load, call `Mock::stand_in` or `Mock::skip_kernel`";
    match error.kind() {
        ErrorKind::Unsupported if !error.to_string().ends_with(WAYS_OUT) => {
            Error::new(ErrorKind::Unsupported, format!("{error}; {WAYS_OUT}"))
        }
        _ => error,
    }
}

/// Whether `form` could hold a kernel of that name. A module that Host cannot load is accepted only
/// if it could hold a replaced kernel.
fn may_have(form: &Form, name: &str) -> bool {
    let plain = name.split('<').next().unwrap_or(name);
    let word = plain.rsplit("::").next().unwrap_or(plain).trim();
    match form {
        Form::Cuda(source) => match &source.text {
            Text::Inline(text) => {
                text.contains(word) || source.headers.iter().any(|(_, text)| text.contains(word))
            }
            Text::File(_) => true,
        },
        Form::OpenCl(source) => source.text.contains(word),
        Form::Ptx(text) => text.contains(word),
        Form::Rust(closure) => closure.info.name == name,
        Form::Cubin(_) | Form::Fatbin(_) | Form::OpenClBinary(_) => true,
    }
}

impl Program for MockProgram {
    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn Function>> {
        let found = self.runnable.clone().and_then(|host| host.function(name));
        let info = self.describe(name, &found)?;
        self.script.note_kernels([&info]);
        let replacement = self
            .replaced
            .iter()
            .find(|(replaced, _)| same_name(replaced, name) || Script::names(replaced, &info));
        match replacement {
            Some((_, Some(stand_in))) => HostFunction::rust(stand_in, Some(&info)),
            Some((_, None)) => Ok(Arc::new(Skipped(info))),
            None => found.map_err(with_ways_out),
        }
    }

    fn has_variables(&self) -> bool {
        self.runnable
            .as_ref()
            .is_ok_and(|host| host.has_variables())
    }

    fn variable(&self, name: &str) -> Result<Option<(u64, usize)>> {
        self.runnable.clone()?.variable(name)
    }
}

/// A kernel that takes its time and does nothing.
pub(super) struct Skipped(KernelInfo);

impl Function for Skipped {
    fn info(&self) -> &KernelInfo {
        &self.0
    }

    fn max_resident_blocks(&self, shape: LaunchShape) -> Result<u32> {
        Ok(resident_blocks(None, shape))
    }
}
