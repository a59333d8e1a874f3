//! A module of PTX, and its kernels.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use crate::address::DECLARED_SHARED;
use crate::alu::DefaultFloatMode;
use crate::decode::decode;
use crate::error::{Error, ErrorKind, Result};
use crate::image::Image;
use crate::link::link;
use crate::program::Program;
use crate::signature::Signature;
use crate::storage::{Area, Owner};

/// A module of PTX, with one copy of its variables. Clones share that copy.
#[derive(Clone, Debug)]
pub struct Module(Arc<Contents>);

#[derive(Debug)]
struct Contents {
    image: Arc<Image>,
    signatures: Vec<Signature>,
    /// By the index of each kernel in the outline.
    kernels: HashMap<usize, Entry>,
}

#[derive(Debug)]
struct Entry {
    /// The index of its signature.
    signature: usize,
    decoded: OnceLock<Result<Kernel>>,
}

/// A `.global` or `.const` variable. Its memory lives as long as the module or any of its kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable {
    /// Its address in this process.
    pub address: usize,
    /// Its size in bytes.
    pub size: usize,
    /// Whether it is `.const`, which only the host may write.
    pub is_constant: bool,
}

impl Variable {
    fn of(area: &Area) -> Self {
        Self {
            address: area.start as usize,
            size: area.size as usize,
            is_constant: !area.is_writable,
        }
    }
}

impl Module {
    /// Reads the declarations of `ptx`, and initialises its variables. The text ends at the first
    /// NUL, if it has one. The body of a function is not parsed until a kernel needs it.
    pub fn open(ptx: &str) -> Result<Self> {
        let _mode = DefaultFloatMode::enter();
        let image = Arc::new(Image::open(ptx)?);
        let (mut signatures, mut kernels) = (Vec::new(), HashMap::new());
        for (index, function) in image.outline.functions.iter().enumerate() {
            if function.is_kernel && function.body.is_some() {
                let (signature, decoded) = (signatures.len(), OnceLock::new());
                kernels.insert(index, Entry { signature, decoded });
                signatures.push(Signature::of(function)?);
            }
        }
        Ok(Self(Arc::new(Contents {
            image,
            signatures,
            kernels,
        })))
    }

    /// Returns the signatures of the kernels, in the order of the text.
    pub fn signatures(&self) -> &[Signature] {
        &self.0.signatures
    }

    /// Returns the `.global` and `.const` variables, with their names as the PTX has them.
    pub fn variables(&self) -> Vec<(&str, Variable)> {
        let areas = self.0.image.areas.iter();
        Vec::from_iter(areas.filter_map(|area| match &area.owner {
            Owner::Variable(name) => Some((&**name, Variable::of(area))),
            _ => None,
        }))
    }

    /// Finds a `.global` or `.const` variable by its name in the PTX.
    pub fn variable(&self, name: &str) -> Option<Variable> {
        self.0.image.variable(name).map(Variable::of)
    }

    /// Decodes a kernel and the functions that it can reach. The result is kept for the next call.
    ///
    /// # Errors
    /// Names the first instruction that is malformed or unsupported, and its line.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let Contents {
            image,
            signatures,
            kernels,
        } = &*self.0;
        let (&index, entry) = (image.outline.function_names.get(name))
            .and_then(|index| kernels.get_key_value(index))
            .ok_or_else(|| {
                Error::new(ErrorKind::NotFound, format!("there is no kernel `{name}`"))
            })?;
        let decode = || {
            let _mode = DefaultFloatMode::enter();
            let signature = &signatures[entry.signature];
            let program = link(image.clone(), decode(image, index, signature)?)?;
            Ok(Kernel(Arc::new((signature.clone(), program))))
        };
        entry.decoded.get_or_init(decode).clone()
    }
}

/// A kernel that is ready to launch. It is cheap to clone, and keeps its module's variables alive.
#[derive(Clone)]
pub struct Kernel(Arc<(Signature, Program)>);

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Kernel").field(self.signature()).finish()
    }
}

impl Kernel {
    pub(crate) fn program(&self) -> &Program {
        &self.0.1
    }

    /// Returns what the kernel declares.
    pub fn signature(&self) -> &Signature {
        &self.0.0
    }

    /// Returns the size of the `.shared` variables that the kernel can reach.
    pub fn static_shared_bytes(&self) -> usize {
        let variables = self.program().shared[DECLARED_SHARED..].iter();
        variables.fold(0, |end: usize, it| end.next_multiple_of(it.align) + it.size)
    }

    /// Returns the size of the kernel's own local memory for each thread. Calls add to it.
    pub fn local_bytes(&self) -> usize {
        self.program().functions[0].frame_bytes
    }

    /// Whether it is proved that the kernel writes through no pointer that comes from the
    /// parameter at `index`, counted from 0, and stores no such pointer. Nothing is proved of a
    /// kernel that writes through a pointer which it finds in memory or in a struct.
    pub fn only_reads(&self, index: usize) -> bool {
        self.program().only_reads.get(index) == Some(&true)
    }
}
