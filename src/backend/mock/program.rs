//! A module on Mock: what Host can run of it, and the test's stand-ins for the rest.

use std::sync::Arc;

use super::script::Script;
use crate::backend::host::HostDevice;
use crate::backend::{Backend, Function, Program, find_kernel, no_such_kernel};
use crate::compile::mangling::same_name;
use crate::compile::ptx;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::Form;
use crate::types::signature::KernelInfo;
use crate::types::source::Text;

pub(super) struct MockProgram {
    /// The module as Host has loaded it, or why Host could not.
    runnable: Result<Arc<dyn Program>>,
    /// The kernels that its PTX declares, if it has PTX.
    declared: Option<Vec<KernelInfo>>,
    /// The kernels that the test has replaced, by name, newest first. `None` is skipped.
    replaced: Vec<(String, Option<Arc<dyn Function>>)>,
}

impl MockProgram {
    pub(super) fn load(host: &HostDevice, forms: &[Form], script: Arc<Script>) -> Result<Self> {
        let mut replaced = Vec::new();
        for (name, stand_in) in script.stand_ins().into_iter().rev() {
            if forms.iter().any(|form| may_have(form, &name)) {
                let load = |closure| host.load(&[Form::Rust(closure)])?.function(&name);
                let function = stand_in.map(load).transpose()?;
                replaced.push((name, function));
            }
        }
        let runnable = host.load(forms).map_err(|error| match error.kind() {
            ErrorKind::Unsupported => Error::new(
                ErrorKind::Unsupported,
                format!("{error}; before the load, call `Mock::stand_in` or `Mock::skip_kernel`"),
            ),
            _ => error,
        });
        if let (Err(error), true) = (&runnable, replaced.is_empty()) {
            return Err(error.clone());
        }
        let declared = forms.iter().find_map(|form| match form {
            Form::Ptx(text) => Some(ptx::kernels(text)),
            _ => None,
        });
        Ok(Self {
            runnable,
            declared,
            replaced,
        })
    }

    /// What the module itself says of the kernel, which it must have if that can be told.
    fn describe(&self, name: &str, found: &Result<Arc<dyn Function>>) -> Result<KernelInfo> {
        match (found, &self.declared) {
            (Ok(function), _) => Ok(function.info().clone()),
            (Err(_), Some(declared)) => match find_kernel(declared, name)? {
                Some(index) => Ok(declared[index].clone()),
                None => Err(no_such_kernel(declared.iter())),
            },
            (Err(error), None) if self.runnable.is_ok() => Err(error.clone()),
            (Err(_), None) => Ok(KernelInfo {
                name: name.to_owned(),
                symbol: name.to_owned(),
                params: None,
                static_shared_bytes: None,
                max_threads: None,
            }),
        }
    }
}

/// Whether `form` could hold a kernel of that name. Only a module that could is excused for not
/// loading on Host.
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
        let replacement = self
            .replaced
            .iter()
            .find(|(replaced, _)| same_name(replaced, name) || Script::names(replaced, &info));
        match replacement {
            Some((_, Some(stand_in))) => Ok(stand_in.clone()),
            Some((_, None)) => Ok(Arc::new(Skipped(info))),
            None => found,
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
}
