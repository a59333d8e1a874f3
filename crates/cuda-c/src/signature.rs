//! What a kernel takes, as far as its form tells.

/// A number type that both C and Rust have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant is the Rust type of its name")]
pub enum Scalar {
    Bool,
    /// Also plain `char`.
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Scalar {
    /// The bytes that a value takes.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether a value of this type may be passed for one of `taken`. Signedness may differ.
    pub fn passes_for(self, taken: Self) -> bool {
        self == taken || self.size() == taken.size() && !self.is_float() && !taken.is_float()
    }
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Param {
    /// The type as the kernel's author would write it, for messages: `const float*`.
    pub spelling: String,
    /// How an argument is passed for it.
    pub kind: ParamKind,
}

/// What is known of a parameter's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamKind {
    /// A number.
    Scalar(Scalar),
    /// A pointer.
    Pointer {
        /// `None` for `void` and for anything that is not a scalar.
        pointee: Option<Scalar>,
        /// The alignment that the pointee needs; 1 where it is not known.
        align: usize,
        /// Whether the pointee is `const`.
        constant: bool,
    },
    /// A struct, union, vector or enum, passed by value.
    Aggregate {
        /// In bytes.
        size: usize,
    },
    /// Passed by value, and nothing more is known.
    Opaque,
    /// Only the size is known: it may be a number, a pointer or a struct.
    Untyped {
        /// In bytes.
        size: usize,
    },
    /// Not even its size is known.
    Unknown,
}

impl ParamKind {
    /// The size of a pointer, on every target.
    pub const POINTER_BYTES: usize = 8;

    /// The bytes that an argument takes, where that is known.
    pub fn size(self) -> Option<usize> {
        match self {
            Self::Scalar(scalar) => Some(scalar.size()),
            Self::Pointer { .. } => Some(Self::POINTER_BYTES),
            Self::Aggregate { size } | Self::Untyped { size } => Some(size),
            Self::Opaque | Self::Unknown => None,
        }
    }
}

/// A kernel that a module holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    /// The C++ name, with namespaces and template arguments and without parameters: `ns::sgemm<32>`.
    pub name: String,
    /// The name in the compiled image.
    pub symbol: String,
    /// `None` where the form does not tell.
    pub params: Option<Vec<Param>>,
    /// Bytes of static `__shared__` memory, where known.
    pub static_shared_bytes: Option<u32>,
    /// The most threads that a block may have, where the kernel has a bound of its own.
    pub max_threads: Option<u32>,
    /// The one block that it can be launched with, if it has such a rule.
    pub required_block: Option<[u32; 3]>,
}

impl KernelInfo {
    /// A kernel of which nothing is known but a name, which is also its symbol.
    pub fn named(name: String) -> Self {
        Self {
            symbol: name.clone(),
            name,
            params: None,
            static_shared_bytes: None,
            max_threads: None,
            required_block: None,
        }
    }

    /// The positions of the parameters that may be pointers of an unknown type, and pass `test`.
    pub fn untyped_where(&self, mut test: impl FnMut(usize) -> bool) -> Vec<usize> {
        let size = ParamKind::POINTER_BYTES;
        let params = self.params.iter().flatten().enumerate();
        let untyped = params.filter(|(_, param)| param.kind == ParamKind::Untyped { size });
        untyped.map(|(at, _)| at).filter(|&at| test(at)).collect()
    }
}
