//! What a kernel declares to those who launch it.

use crate::error::{Error, Result};
use crate::syntax::{Function, StateSpace};

/// The most bytes that a kernel's parameters may have, as on a GPU.
const MAX_PARAMETER_BYTES: usize = 32_764;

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

impl Signature {
    pub(crate) fn of(kernel: &Function) -> Result<Self> {
        let (mut parameters, mut end) = (Vec::new(), 0usize);
        for declared in &kernel.parameters {
            if declared.space != StateSpace::Param || declared.family.is_some() {
                let message = "a kernel's parameter must be a `.param` variable";
                return Err(Error::malformed(message).at(declared.line));
            }
            let (size, align) = (declared.size, declared.align);
            let offset = end.next_multiple_of(align);
            end = offset + size;
            if end > MAX_PARAMETER_BYTES {
                let message = format!("the parameters are over {MAX_PARAMETER_BYTES} bytes");
                return Err(Error::too_large(message).at(declared.line));
            }
            parameters.push(Parameter {
                offset,
                size,
                align,
            });
        }
        Ok(Self {
            name: kernel.name.to_string(),
            parameters,
            parameter_bytes: end,
            required_block: kernel.required_block,
            max_threads: (kernel.max_block).map(|it| it.into_iter().fold(1, u32::saturating_mul)),
        })
    }
}
