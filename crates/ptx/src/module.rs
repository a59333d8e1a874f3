//! A module of PTX, and its kernels.

use crate::error::{Error, Result};

/// The most bytes of PTX that a module may have.
pub const MAX_MODULE_BYTES: usize = 256 << 20;

/// Returns the PTX within a fatbin. Of several, it takes the newest that is not for a later GPU
/// than sm_89, or else the oldest.
pub fn ptx_in_fatbin(fatbin: &[u8]) -> Result<String> {
    Err(Error::unsupported("fatbins cannot be read yet"))
}

/// A module of PTX, with one copy of its variables. Clones share that copy.
#[derive(Clone, Debug)]
pub struct Module {
    signatures: Vec<Signature>,
}

/// What a kernel declares.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The name as the PTX has it, which may be mangled.
    pub name: String,
    /// The parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The size of all the parameters, with the padding between them.
    pub parameter_bytes: usize,
    /// The only shape of block that the kernel accepts (`.reqntid`).
    pub required_block: Option<[u32; 3]>,
    /// The most threads that a block may have (the product of `.maxntid`).
    pub max_threads: Option<u32>,
}

/// A parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Where it starts in [`LaunchConfig::arguments`](crate::LaunchConfig::arguments).
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
    /// Its alignment in bytes.
    pub align: usize,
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

impl Module {
    /// Reads the declarations of `ptx`, and initialises its variables. The text ends at the first
    /// NUL, if it has one. The body of a function is not parsed until a kernel needs it.
    pub fn open(ptx: &str) -> Result<Self> {
        Err(Error::unsupported("PTX cannot be read yet"))
    }

    /// Returns the signatures of the kernels, in the order of the text.
    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    /// Returns the `.global` and `.const` variables, with their names as the PTX has them.
    pub fn variables(&self) -> Vec<(&str, Variable)> {
        Vec::new()
    }

    /// Finds a `.global` or `.const` variable by its name in the PTX.
    pub fn variable(&self, name: &str) -> Option<Variable> {
        None
    }

    /// Decodes a kernel and the functions that it can reach. The result is kept for the next call.
    ///
    /// # Errors
    /// Names the first instruction that is malformed or unsupported, and its line.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Err(Error::unsupported("PTX cannot be decoded yet"))
    }
}

/// A kernel that is ready to launch. It is cheap to clone, and keeps its module's variables alive.
#[derive(Clone, Debug)]
pub struct Kernel {
    signature: Signature,
}

impl Kernel {
    /// Returns what the kernel declares.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Returns the size of the `.shared` variables that the kernel can reach.
    pub fn static_shared_bytes(&self) -> usize {
        0
    }

    /// Returns the size of a thread's local memory, without what recursion adds.
    pub fn local_bytes(&self) -> usize {
        0
    }

    /// Whether it is proved that the kernel writes through no pointer that comes from the
    /// parameter at `index`, counted from 0.
    pub fn only_reads(&self, index: usize) -> bool {
        false
    }
}
